"""A page's IFD to metadata, and back. What has no key of its own stays a field, in `tiff_tags`."""

from typing import NamedTuple

import numpy as np

from svdcodec.format.metadata import Metadata, parse_metadata, serialize_metadata
from svdcodec.image_io.exif import get_orientation
from svdcodec.image_io.ifd import (
    EXIF_IFD,
    EXIF_PREFIX,
    GPS_IFD,
    Field,
    FieldType,
    Ifd,
    create_field,
    create_text_field,
    parse_exif,
    serialize_exif,
)
from svdcodec.image_io.tiff.descriptions import DESCRIPTION_KINDS, classify_description, remove_truncation_flag
from svdcodec.image_io.tiff.nodata import Nodata, format_nodata, parse_nodata
from svdcodec.image_io.tiff.photometric import Interpretation, SampleLayout, convert_to_palette, interpret_layout
from svdcodec.image_io.tiff.standard_fields import GROUPS, SHARED_GROUPS, Fields, remove_compression_items
from svdcodec.image_io.tiff.tags import INSTRUMENT_POINTER_TAGS, STORAGE_TAGS, Photometric, Tag

type FileShape = tuple[int, int, int, int]
"""(page count, height, width, samples per pixel)"""

# Document, description, make, model, orientation, page name, software, time, artist, host, ratings, copyright
# and Windows' text tags: what other formats keep in Exif.
_EXIF_TAGS = frozenset({269, 270, 271, 272, 274, 285, 305, 306, 315, 316, 18246, 18249, 33432, *range(40091, 40096)})
_YCBCR_TAGS = (Tag.YCBCR_COEFFICIENTS, Tag.REFERENCE_BLACK_WHITE)
# Grey response, inks, dot range, indexed colour and its decoding: what gives meaning to "bands".
_BAND_COLOUR_TAGS = (290, 291, Tag.INK_SET, 333, 334, 336, 346, 433)
_FULL_RANGE_YCBCR = create_field(FieldType.RATIONAL, [0, 1, 255, 1, 128, 1, 255, 1, 128, 1, 255, 1])
_PRIVATE_TAGS = (Tag.SVDI_PAGE_METADATA, Tag.SVDI_FILE_METADATA)
_PRIVATE_PREFIX = b"svdcodec\0"
_THUMBNAIL_KEY = "svdcodec:exif_thumbnail"
"""Only in the private tag. In a TIFF, Exif's second IFD would be a page."""
SHARED_TAGS = frozenset(
    {
        *(tag for group in SHARED_GROUPS for tag in group.tags),
        *_YCBCR_TAGS,
        Tag.ORIENTATION,
        Tag.TRANSFER_FUNCTION,
        Tag.COLOR_MAP,
        Tag.GDAL_NODATA,
    }
)
"""The tags of a stack's first page that hold for all of its pages."""
STANDARD_KEYS = frozenset({*(key for group in GROUPS for key in group.keys), "exif"})
# These are in the page's fields, elsewhere in the file, or beside it.
_STORED_KEYS = STANDARD_KEYS | {
    "palette",
    "sidecars",
    "tiff_colormap",
    "tiff_colour_tags",
    "tiff_complex_integers",
    "tiff_layout",
    "tiff_overviews",
    "tiff_page_tags",
    "tiff_planar",
    "tiff_tags",
    "tiff_trailer",
    "validity_mask",
}


class PageProperties(NamedTuple):
    interpretation: Interpretation
    nodata: Nodata


def pack_tags(ifd: Ifd) -> bytes:
    """Return the IFD as a TIFF structure without samples."""
    return serialize_exif(ifd).removeprefix(EXIF_PREFIX)


def unpack_tags(data: bytes | None) -> Ifd:
    return remove_storage_fields(parse_exif(data, skips_corrupt_fields=False)) if data else Ifd()


def remove_storage_fields(ifd: Ifd) -> Ifd:
    """Return a copy without the fields that are valid only in their own file."""

    def is_portable(tag: int) -> bool:
        return tag not in STORAGE_TAGS and tag not in INSTRUMENT_POINTER_TAGS

    return Ifd(
        {tag: field for tag, field in ifd.fields.items() if is_portable(tag)},
        {tag: child for tag, child in ifd.children.items() if is_portable(tag)},
        [(tag, field) for tag, field in ifd.repeated_fields if is_portable(tag)],
        ifd.byte_order,
    )


def decode_private_field(ifd: Ifd, tag: Tag) -> Metadata:
    data = ifd.fields[tag].data if tag in ifd.fields else b""
    return parse_metadata(data.removeprefix(_PRIVATE_PREFIX)) if data.startswith(_PRIVATE_PREFIX) else {}


def encode_private_field(metadata: Metadata, tag: Tag) -> Fields:
    return {tag: Field(FieldType.UNDEFINED, _PRIVATE_PREFIX + serialize_metadata(metadata))} if metadata else {}


def decode_page(source_ifd: Ifd, layout: SampleLayout, shape: FileShape, allows_colour: bool) -> PageProperties:
    """Each step takes the fields that it converts out of a copy of `source_ifd`."""
    ifd = remove_storage_fields(source_ifd)
    ifd.fields = remove_compression_items(ifd.fields)
    interpretation = interpret_layout(layout, allows_colour)
    metadata = interpretation.metadata
    _extract_private_metadata(ifd, metadata)
    _extract_standard_fields(ifd, metadata)
    _extract_colour_fields(ifd, layout, interpretation)
    _extract_descriptions(ifd, shape, metadata)
    _extract_exif(ifd, metadata)
    nodata = _extract_nodata(ifd, layout.dtype)
    if not ifd.get_number(Tag.NEW_SUBFILE_TYPE):
        ifd.fields.pop(Tag.NEW_SUBFILE_TYPE, None)
    if ifd.fields or ifd.children or ifd.repeated_fields:
        metadata["tiff_tags"] = pack_tags(ifd)
    return PageProperties(interpretation, nodata)


def encode_page(properties: PageProperties, layout: SampleLayout, shape: FileShape) -> Ifd:
    """Return every field of a page but those of `STORAGE_TAGS`."""
    metadata = properties.interpretation.metadata
    private_metadata = {key: value for key, value in metadata.items() if key not in _STORED_KEYS}
    for key, value in interpret_layout(layout).metadata.items():
        if private_metadata.get(key) == value:
            del private_metadata[key]
    ifd = unpack_tags(metadata.get("tiff_tags"))
    source_fields = dict(ifd.fields)
    for group in GROUPS:
        ifd.fields = {tag: field for tag, field in ifd.fields.items() if tag not in group.tags}
        ifd.fields |= group.encode(metadata, source_fields)
    try:
        private_metadata |= _insert_exif(ifd, metadata)
    except OSError:
        private_metadata["exif"] = metadata["exif"]
    _insert_colour_fields(ifd, layout, properties.interpretation)
    _insert_nodata(ifd, properties.nodata)
    if "max_value" in metadata:
        ifd.fields[Tag.MAX_SAMPLE_VALUE] = create_field(FieldType.SHORT, [metadata["max_value"]] * layout.channel_count)
    if metadata.get("tiff_series", {}).get("shape") == shape:
        _insert_descriptions(ifd, private_metadata.pop("tiff_series"))
    ifd.fields |= encode_private_field(private_metadata, Tag.SVDI_PAGE_METADATA)
    return ifd


def add_description(ifd: Ifd, text: bytes, is_first: bool = False) -> None:
    field = create_text_field(text)
    if Tag.IMAGE_DESCRIPTION not in ifd.fields:
        ifd.fields[Tag.IMAGE_DESCRIPTION] = field
    elif is_first:
        ifd.repeated_fields.insert(0, (Tag.IMAGE_DESCRIPTION, ifd.fields[Tag.IMAGE_DESCRIPTION]))
        ifd.fields[Tag.IMAGE_DESCRIPTION] = field
    else:
        ifd.repeated_fields.append((Tag.IMAGE_DESCRIPTION, field))


def _extract_private_metadata(ifd: Ifd, metadata: Metadata) -> None:
    metadata |= decode_private_field(ifd, Tag.SVDI_PAGE_METADATA)
    for tag in _PRIVATE_TAGS:
        if tag in ifd.fields and ifd.fields[tag].data.startswith(_PRIVATE_PREFIX):
            del ifd.fields[tag]


def _extract_standard_fields(ifd: Ifd, metadata: Metadata) -> None:
    """A group's fields stay in the IFD too if its keys would not give them back as they are."""
    for group in GROUPS:
        values = group.decode(ifd.fields)
        metadata |= values
        if (fields := group.encode(values, {})) == group.select_fields(ifd.fields):
            for tag in fields:
                del ifd.fields[tag]


def _extract_colour_fields(ifd: Ifd, layout: SampleLayout, interpretation: Interpretation) -> None:
    has_8_bit_entries = all(value % 0x101 == 0 for value in layout.color_map)
    if interpretation.colour != "palette" or has_8_bit_entries:
        ifd.fields.pop(Tag.COLOR_MAP, None)
    colour_tags: list[int] = [Tag.TRANSFER_FUNCTION]
    if interpretation.colour == "bands":
        colour_tags += _BAND_COLOUR_TAGS
    if layout.photometric == Photometric.YCBCR:
        colour_tags += _YCBCR_TAGS
        if ifd.fields.get(Tag.REFERENCE_BLACK_WHITE) == _FULL_RANGE_YCBCR:
            del ifd.fields[Tag.REFERENCE_BLACK_WHITE]
    if fields := {tag: ifd.fields.pop(tag) for tag in colour_tags if tag in ifd.fields}:
        interpretation.metadata["tiff_colour_tags"] = pack_tags(Ifd(fields))


def _insert_colour_fields(ifd: Ifd, layout: SampleLayout, interpretation: Interpretation) -> None:
    metadata = interpretation.metadata
    if layout.photometric == Photometric.YCBCR:
        ifd.fields[Tag.REFERENCE_BLACK_WHITE] = _FULL_RANGE_YCBCR
    ifd.fields |= unpack_tags(metadata.get("tiff_colour_tags")).fields
    source_map = ifd.get_numbers(Tag.COLOR_MAP)
    ifd.fields.pop(Tag.COLOR_MAP, None)
    if layout.color_map:
        is_same_size = len(source_map) == len(layout.color_map) and len(source_map) % 3 == 0
        is_current = is_same_size and convert_to_palette(source_map) == metadata.get("palette")
        ifd.fields[Tag.COLOR_MAP] = create_field(FieldType.SHORT, source_map if is_current else layout.color_map)


def _extract_descriptions(ifd: Ifd, shape: FileShape, metadata: Metadata) -> None:
    if Tag.IMAGE_DESCRIPTION not in ifd.fields:
        return
    descriptions = [ifd.fields.pop(Tag.IMAGE_DESCRIPTION)]
    descriptions += [field for tag, field in ifd.repeated_fields if tag == Tag.IMAGE_DESCRIPTION]
    ifd.repeated_fields = [(tag, field) for tag, field in ifd.repeated_fields if tag != Tag.IMAGE_DESCRIPTION]
    series = {}
    for field in descriptions:
        text = field.data.rstrip(b"\0")
        if (kind := classify_description(text)) and kind not in series:
            series[kind] = remove_truncation_flag(text) if kind == "shaped" else text
        else:
            add_description(ifd, field.data.removesuffix(b"\0"))
    if series:
        metadata.setdefault("tiff_series", series | {"shape": shape})


def _insert_descriptions(ifd: Ifd, series: Metadata) -> None:
    for kind in DESCRIPTION_KINDS:
        if kind in series:
            add_description(ifd, series[kind], is_first=kind == "ome")


def _extract_exif(ifd: Ifd, metadata: Metadata) -> None:
    fields = {tag: ifd.fields.pop(tag) for tag in sorted(_EXIF_TAGS & ifd.fields.keys())}
    children = {tag: ifd.children.pop(tag) for tag in (EXIF_IFD, GPS_IFD) if tag in ifd.children}
    thumbnail = parse_exif(metadata.pop(_THUMBNAIL_KEY)).thumbnail if _THUMBNAIL_KEY in metadata else None
    if fields or children or thumbnail:
        exif = Ifd(fields, children, byte_order=ifd.byte_order, thumbnail=thumbnail)
        metadata.setdefault("exif", serialize_exif(exif))


def _insert_exif(ifd: Ifd, metadata: Metadata) -> Metadata:
    """Return what has no field: the thumbnail. Raises OSError if the Exif cannot be parsed."""
    if (orientation := get_orientation(metadata)) != 1:
        ifd.fields[Tag.ORIENTATION] = create_field(FieldType.SHORT, [orientation])
    if "exif" not in metadata:
        return {}
    source_exif = parse_exif(metadata["exif"])
    exif = remove_storage_fields(source_exif)
    # In a TIFF these would say that the page is another kind of image, or mark its samples.
    reserved_tags = (Tag.NEW_SUBFILE_TYPE, Tag.SUBFILE_TYPE, Tag.DNG_VERSION, Tag.GDAL_NODATA, *_PRIVATE_TAGS)
    exif_fields = {tag: field for tag, field in exif.fields.items() if tag not in reserved_tags}
    ifd.fields = exif_fields | ifd.fields
    ifd.children |= exif.children
    if "tiff_tags" not in metadata:
        ifd.byte_order = exif.byte_order
    return {_THUMBNAIL_KEY: serialize_exif(Ifd(thumbnail=source_exif.thumbnail))} if source_exif.thumbnail else {}


def _extract_nodata(ifd: Ifd, dtype: np.dtype) -> Nodata:
    """A value that no sample can have stays a field."""
    nodata = parse_nodata(ifd.fields[Tag.GDAL_NODATA].data, dtype) if Tag.GDAL_NODATA in ifd.fields else None
    if nodata is not None:
        del ifd.fields[Tag.GDAL_NODATA]
    return nodata


def _insert_nodata(ifd: Ifd, nodata: Nodata) -> None:
    if nodata is not None:
        ifd.fields[Tag.GDAL_NODATA] = create_text_field(format_nodata(nodata))
