"""Reading and editing Exif, without changing the fields that an edit is not about."""

from collections.abc import Collection, Mapping

from svdcodec.format.metadata import Metadata
from svdcodec.image_io import xmp
from svdcodec.image_io.ifd import (
    EXIF_IFD,
    GPS_IFD,
    INTEROPERABILITY_IFD,
    MAKER_NOTE,
    FieldType,
    Ifd,
    create_field,
    create_text_field,
    parse_exif,
    serialize_exif,
)

ORIENTATION = 0x0112

_WHITE_POINT = 0x013E
_PRIMARY_CHROMATICITIES = 0x013F
_COLOUR_SPACE = 0xA001
_GAMMA = 0xA500
_INTEROPERABILITY_INDEX = 0x0001
_ADOBE_RGB = 2
_SRGB = 1
_ADOBE_RGB_INDEX = b"R03"
_PIXEL_DIMENSIONS = (0xA002, 0xA003)
_SUBJECT_POSITIONS = (0x9214, 0xA214)
_EMBEDDED_METADATA = (0x02BC, 0x8649)  # XMP and Photoshop's resources, which have thumbnails of their own
_TEXT_TAGS = {"Description": 0x010E, "Software": 0x0131, "Author": 0x013B, "Copyright": 0x8298}


def load_exif(metadata: Metadata) -> Ifd:
    """Parse the `exif` key. Malformed Exif is common, and counts as empty."""
    try:
        return parse_exif(metadata["exif"]) if "exif" in metadata else Ifd()
    except OSError:
        return Ifd()


def get_orientation(metadata: Metadata) -> int:
    """Return the orientation, 1 to 8, in the Exif or else the XMP."""
    orientation = load_exif(metadata).get_number(ORIENTATION) or xmp.get_orientation(metadata.get("xmp", b""))
    return int(orientation) if orientation in range(1, 9) else 1


def set_orientation(metadata: Metadata, orientation: int) -> Metadata:
    if get_orientation(metadata) == orientation:
        return metadata
    ifd = load_exif(metadata)
    ifd.fields[ORIENTATION] = create_field(FieldType.SHORT, [orientation])
    if orientation == 1:
        del ifd.fields[ORIENTATION]
        ifd.thumbnail = None  # it is in the former stored orientation
    updated = _replace_exif(metadata, ifd)
    if "xmp" in updated:
        updated["xmp"] = xmp.remove_orientation(updated["xmp"])
    return updated


def is_adobe_rgb(metadata: Metadata) -> bool:
    """Return whether the Exif marks the colours as Adobe RGB, which cameras do without a profile."""
    exif_ifd = load_exif(metadata).children.get(EXIF_IFD, Ifd())
    index = exif_ifd.children.get(INTEROPERABILITY_IFD, Ifd()).fields.get(_INTEROPERABILITY_INDEX)
    return exif_ifd.get_number(_COLOUR_SPACE) == _ADOBE_RGB or bool(index and index.data.startswith(_ADOBE_RGB_INDEX))


def extract_essential_exif(metadata: Metadata) -> Metadata:
    """Return an `exif` key with only the orientation and the colour signalling, or nothing if both are the default."""
    ifd = load_exif(metadata)
    exif_ifd = ifd.children.get(EXIF_IFD, Ifd())
    essential = Ifd(byte_order=ifd.byte_order)
    if exif_ifd.get_number(_COLOUR_SPACE, _SRGB) != _SRGB or is_adobe_rgb(metadata):
        essential = _select_fields(ifd, (_WHITE_POINT, _PRIMARY_CHROMATICITIES))
        colour_ifd = essential.children[EXIF_IFD] = _select_fields(exif_ifd, (_COLOUR_SPACE, _GAMMA))
        if interoperability_ifd := exif_ifd.children.get(INTEROPERABILITY_IFD):
            colour_ifd.children[INTEROPERABILITY_IFD] = _select_fields(interoperability_ifd, (_INTEROPERABILITY_INDEX,))
    if (orientation := get_orientation(metadata)) != 1:
        essential.fields[ORIENTATION] = create_field(FieldType.SHORT, [orientation])
    return _replace_exif({}, essential)


def remove_source_details(metadata: Metadata) -> Metadata:
    """Remove from the Exif what would reveal more than a part shows: thumbnail, GPS and maker note."""
    ifd = load_exif(metadata)
    remove_source_fields(ifd)
    return _replace_exif(metadata, ifd)


def remove_source_fields(ifd: Ifd) -> None:
    """Do the same in place, to Exif or to a TIFF page."""
    ifd.thumbnail = None
    ifd.children.pop(GPS_IFD, None)
    for tag in _EMBEDDED_METADATA:
        ifd.fields.pop(tag, None)
    for tag in (MAKER_NOTE, *_PIXEL_DIMENSIONS, *_SUBJECT_POSITIONS):
        ifd.children.get(EXIF_IFD, Ifd()).fields.pop(tag, None)


def move_text_to_exif(metadata: Metadata) -> Metadata:
    """Move the PNG texts that have an Exif tag, such as the copyright, where the tag is free."""
    text: Mapping[str, str] = metadata.get("text", {})
    if text.keys().isdisjoint(_TEXT_TAGS):
        return metadata
    ifd = load_exif(metadata)
    moved_keywords = [keyword for keyword, tag in _TEXT_TAGS.items() if keyword in text and tag not in ifd.fields]
    for keyword in moved_keywords:
        ifd.fields[_TEXT_TAGS[keyword]] = create_text_field(text[keyword].encode())
    updated = _replace_exif(metadata, ifd)
    updated["text"] = {keyword: value for keyword, value in text.items() if keyword not in moved_keywords}
    if not updated["text"]:
        del updated["text"]
    return updated


def _select_fields(ifd: Ifd, tags: Collection[int]) -> Ifd:
    return Ifd({tag: field for tag, field in ifd.fields.items() if tag in tags}, byte_order=ifd.byte_order)


def _replace_exif(metadata: Metadata, ifd: Ifd) -> Metadata:
    updated = {key: value for key, value in metadata.items() if key != "exif"}
    if ifd.fields or ifd.children:
        updated["exif"] = serialize_exif(ifd)
    return updated
