"""The colour signalling and nodata value that Pillow leaves out of `info`, which is all that a crop inherits."""

import struct
from contextlib import suppress
from io import SEEK_CUR
from typing import IO, Any

from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys.pictures import COLOUR_SPACE_KEYS
lazy from svdcodec.image_io import heif_container, heif_metadata, jpeg2000, pillow_formats
lazy from svdcodec.image_io.boxes import find_body, list_boxes

_GDAL_NODATA_TAG = 42113
_PNG_SIGNATURE_SIZE = 8
_PNG_CHECKSUM_SIZE = 4
_PNG_COLOUR_CHUNKS = {b"cICP": "cicp", b"mDCV": "mdcv", b"cLLI": "clli"}
_MAX_PNG_COLOUR_CHUNK_SIZE = 24
_MAX_JP2_HEADER_SIZE = 1 << 22


def read_unexposed_info(image: Any) -> Metadata:
    """Read from the headers of a file that Pillow has just opened. A corrupt one is left for Pillow to judge."""
    with suppress(OSError, ValueError, LookupError, TypeError, struct.error):
        if image.format == "TIFF":
            return _parse_nodata(image)
        if image.format in _READERS and image.fp:
            position = image.fp.tell()
            try:
                image.fp.seek(0)
                metadata = _READERS[image.format](image.fp)
            finally:
                image.fp.seek(position)
            return {key: metadata[key] for key in COLOUR_SPACE_KEYS if key in metadata}
    return {}


def _parse_nodata(image: Any) -> Metadata:
    return {"nodata": float(image.tag_v2[_GDAL_NODATA_TAG])} if _GDAL_NODATA_TAG in image.tag_v2 else {}


def _read_png(stream: IO[bytes]) -> Metadata:
    metadata: Metadata = {}
    stream.seek(_PNG_SIGNATURE_SIZE)
    while True:
        size, chunk_type = struct.unpack(">I4s", stream.read(8))
        if chunk_type == b"IDAT":
            return metadata
        body = stream.read(min(size, _MAX_PNG_COLOUR_CHUNK_SIZE))
        if chunk_type in _PNG_COLOUR_CHUNKS:
            metadata.setdefault(_PNG_COLOUR_CHUNKS[chunk_type], body)
        stream.seek(size - len(body) + _PNG_CHECKSUM_SIZE, SEEK_CUR)


def _read_heif(stream: IO[bytes]) -> Metadata:
    """Pillow has read the whole file too."""
    container = heif_container.parse_container(stream.read())
    return heif_metadata.parse_item_metadata(container, container.primary_id)


def _read_jpeg2000(stream: IO[bytes]) -> Metadata:
    return jpeg2000.parse_profile(list_boxes(find_body(list_boxes(stream.read(_MAX_JP2_HEADER_SIZE)), b"jp2h")))


def _read_bmp(stream: Any) -> Metadata:
    return pillow_formats.read_bmp_colour(stream, pillow_formats.BMP_FILE_HEADER_SIZE)


_READERS = {"PNG": _read_png, "AVIF": _read_heif, "HEIF": _read_heif, "JPEG2000": _read_jpeg2000, "BMP": _read_bmp}
