"""The metadata in the items and properties of a HEIF or AVIF file."""

import struct
from collections.abc import Collection

from svdcodec.format.metadata import Metadata
from svdcodec.image_io.colour_space import HDR_TRANSFERS, create_cicp
from svdcodec.image_io.exif import get_orientation
from svdcodec.image_io.heif_container import HeifContainer, Item, ItemProperty, serialize_container
from svdcodec.image_io.ifd import EXIF_PREFIX
from svdcodec.image_io.pillow_images import add_exif_prefix

_IMAGE_TYPES = (b"av01", b"hvc1", b"avc1", b"vvc1", b"jpeg", b"j2k1", b"unci", b"grid", b"iden", b"iovl")
_ALPHA_URNS = (b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha", b"urn:mpeg:hevc:2015:auxid:1")
_XMP_DESCRIPTION = b"\0application/rdf+xml\0"
_NCLX = struct.Struct(">4sHHH")  # "nclx", primaries, transfer, matrix
_IDENTITY_MATRIX = 0
_PNG_LUMINANCE_SCALE = 10_000
_PRIMARY_SIZE = 4
_MDCV_SIZE = 24
# The anticlockwise quarter turns and the mirror axis of each Exif orientation
_TRANSFORMS = {2: (0, 1), 3: (2, None), 4: (0, 0), 5: (1, 0), 6: (3, None), 7: (3, 0), 8: (1, None)}


def list_picture_ids(container: HeifContainer) -> list[int]:
    """Return the items that a viewer shows, the primary one first."""
    tile_ids = {tile_id for item in container.items.values() for tile_id in item.references.get(b"dimg", ())}
    other_ids = [
        item_id
        for item_id, item in container.items.items()
        if item.item_type in _IMAGE_TYPES
        and not (item.is_hidden or item_id in tile_ids or item.references.keys() & {b"thmb", b"auxl"})
        and item_id != container.primary_id
    ]
    return [container.primary_id, *other_ids]


def find_properties(container: HeifContainer, item_id: int, box_type: bytes) -> list[bytes]:
    """Return the bodies of an item's properties of one type, or else of those of its first tile."""
    item = container.items.get(item_id, Item(b""))
    tiles = [container.items[tile_id] for tile_id in item.references.get(b"dimg", ())[:1]]
    bodies = ([prop.body for prop in owner.properties if prop.box_type == box_type] for owner in (item, *tiles))
    return next(filter(None, bodies), [])


def has_rgb_planes(container: HeifContainer, item_id: int) -> bool:
    """Return whether the item is coded without a colour matrix, which is how encoders store lossless files."""
    bodies = find_properties(container, item_id, b"colr")
    return any(body.startswith(b"nclx") and _NCLX.unpack_from(body)[-1] == _IDENTITY_MATRIX for body in bodies)


def parse_item_metadata(container: HeifContainer, item_id: int) -> Metadata:
    """Return the colour signalling, Exif and XMP of an image item. The Exif orientation is as stored."""
    metadata = _parse_colour(find_properties(container, item_id, b"colr"))
    for body in find_properties(container, item_id, b"mdcv"):  # from green, blue, red to PNG's order
        metadata["mdcv"] = _rotate_primaries(body, 2)
    for body in find_properties(container, item_id, b"clli"):
        metadata["clli"] = struct.pack(">II", *(nits * _PNG_LUMINANCE_SCALE for nits in struct.unpack(">HH", body)))
    for body in find_properties(container, item_id, b"pasp"):
        if len(set(spacings := struct.unpack(">II", body))) > 1:
            metadata["aspect"] = spacings[::-1]  # `aspect` is a ratio of densities
    for item in _find_metadata_items(container, item_id).values():
        if item.item_type == b"Exif":
            metadata["exif"] = parse_exif_block(item.data)
        else:
            metadata["xmp"] = item.data
    return metadata


def parse_exif_block(block: bytes) -> bytes:
    """Return the Exif in HEIF's and JPEG XL's block, which starts with the offset of the TIFF header."""
    return add_exif_prefix(block[4 + int.from_bytes(block[:4]) :])


def collect_other_content(container: HeifContainer, picture_ids: Collection[int]) -> Metadata:
    """Return as metadata all but the pictures, their alpha, thumbnails, Exif and XMP, and an animation's tracks."""
    used_ids = set(picture_ids)
    for item_id, item in container.items.items():
        is_alpha = any(body[4:].startswith(_ALPHA_URNS) for body in find_properties(container, item_id, b"auxC"))
        owner_ids = item.references.get(b"auxl" if is_alpha else b"thmb", ())
        if any(owner_id in picture_ids for owner_id in owner_ids):
            used_ids.add(item_id)
    pending_ids = list(used_ids & container.items.keys())
    while pending_ids:
        tile_ids = set(container.items[pending_ids.pop()].references.get(b"dimg", ())) - used_ids
        used_ids |= tile_ids
        pending_ids += tile_ids & container.items.keys()
    for picture_id in picture_ids:
        used_ids |= _find_metadata_items(container, picture_id).keys()
    blocks = tuple(box.serialize() for box in container.other_boxes if box.box_type != b"moov")
    content: Metadata = {"unparsed_blocks": blocks, "trailer": container.trailer}
    if other_items := {item_id: item for item_id, item in container.items.items() if item_id not in used_ids}:
        content["heif_attachments"] = _serialize_attachments(container.brands, other_items)
    return {key: value for key, value in content.items() if value}


def add_item_metadata(container: HeifContainer, metadata: Metadata) -> None:
    """Describe the primary item of a file that an encoder wrote without metadata."""
    primary = container.items[container.primary_id]
    if "cicp" in metadata:
        primary.properties = [_replace_cicp(prop, metadata["cicp"]) for prop in primary.properties]
    if len(metadata.get("mdcv", b"")) == _MDCV_SIZE:
        primary.properties.append(ItemProperty(b"mdcv", _rotate_primaries(metadata["mdcv"], 1)))
    if len(metadata.get("clli", b"")) == 8:
        levels = (min(level // _PNG_LUMINANCE_SCALE, 0xFFFF) for level in struct.unpack(">II", metadata["clli"]))
        primary.properties.append(ItemProperty(b"clli", struct.pack(">HH", *levels)))
    if "aspect" in metadata:
        primary.properties.append(ItemProperty(b"pasp", struct.pack(">II", *metadata["aspect"][::-1])))
    quarter_turns, mirror_axis = _TRANSFORMS.get(get_orientation(metadata), (0, None))
    for item in container.items.values():  # alpha has the transforms of its picture
        if quarter_turns:
            item.properties.append(ItemProperty(b"irot", bytes([quarter_turns]), is_essential=True))
        if mirror_axis is not None:
            item.properties.append(ItemProperty(b"imir", bytes([mirror_axis]), is_essential=True))
    references = {b"cdsc": [container.primary_id]}
    if "exif" in metadata:
        block = bytes(4) + metadata["exif"].removeprefix(EXIF_PREFIX)
        container.items[max(container.items) + 1] = Item(b"Exif", block, references=references)
    if "xmp" in metadata:
        xmp_item = Item(b"mime", metadata["xmp"], _XMP_DESCRIPTION, references=references)
        container.items[max(container.items) + 1] = xmp_item


def _parse_colour(bodies: list[bytes]) -> Metadata:
    """A profile takes precedence over CICP, except for HDR, which a profile cannot describe."""
    profiles = [body[4:] for body in bodies if body.startswith((b"prof", b"rICC"))]
    metadata: Metadata = {"icc_profile": profiles[0]} if profiles else {}
    for body in bodies:
        if body.startswith(b"nclx"):
            _, primaries, transfer, _ = _NCLX.unpack_from(body)
            if "icc_profile" not in metadata or transfer in HDR_TRANSFERS:
                metadata |= create_cicp(primaries, transfer)
    return metadata


def _replace_cicp(prop: ItemProperty, cicp: bytes) -> ItemProperty:
    if prop.box_type != b"colr" or not prop.body.startswith(b"nclx"):
        return prop
    matrix = _NCLX.unpack_from(prop.body)[-1]
    return prop._replace(body=_NCLX.pack(b"nclx", *cicp[:2], matrix) + prop.body[_NCLX.size :])


def _rotate_primaries(mdcv: bytes, shift: int) -> bytes:
    primaries = mdcv[: 3 * _PRIMARY_SIZE]
    return primaries[shift * _PRIMARY_SIZE :] + primaries[: shift * _PRIMARY_SIZE] + mdcv[len(primaries) :]


def _find_metadata_items(container: HeifContainer, item_id: int) -> dict[int, Item]:
    """Return the first Exif and the first XMP item that describe an image item."""
    first_ids: dict[bytes, int] = {}
    for metadata_id, item in container.items.items():
        is_xmp = item.item_type == b"mime" and item.description.rstrip(b"\0").endswith(b"\0application/rdf+xml")
        if (is_xmp or item.item_type == b"Exif") and item_id in item.references.get(b"cdsc", ()):
            first_ids.setdefault(item.item_type, metadata_id)
    return {metadata_id: container.items[metadata_id] for metadata_id in first_ids.values()}


def _serialize_attachments(brands: bytes, items: dict[int, Item]) -> bytes:
    """Return a HEIF file whose primary item is the first gain map, depth map or matte."""
    container = HeifContainer(brands, 0, items)
    for item in items.values():
        item.is_hidden = False
    container.primary_id = [*list_picture_ids(container)[1:], *items][0]
    return serialize_container(container)
