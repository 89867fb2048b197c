"""The metadata of a `jpeg` file, which stays in the JPEG's own marker segments."""

import io
import struct
from contextlib import suppress
from typing import Any

lazy from PIL import JpegImagePlugin

from svdcodec.format.container import SvdiFile
from svdcodec.format.jpeg_markers import START_OF_IMAGE, Marker, build_segment, is_metadata_marker
from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys import KEYS
from svdcodec.layouts.jpeg.markers import FRAME_MARKERS, PLACEHOLDER_FRAME, iter_leading_segments, serialize_frame
from svdcodec.layouts.jpeg.records import read_primary_record

PILLOW_ERRORS = (OSError, SyntaxError, ValueError, IndexError, TypeError, struct.error)
"""What Pillow's JPEG reader raises on a file that it does not accept."""

_METADATA_KEYS = ("icc_profile", "exif", "xmp", "comment", "dpi", "photoshop")
_SIGNATURE_SIZES = {b"JFIF": 7, b"Adobe": 7, b"ICC_PROFILE\0": 14}
"""Pillow rejects the whole file if a segment with one of these signatures is shorter."""


def _is_readable(payload: bytes) -> bool:
    return all(len(payload) >= size for name, size in _SIGNATURE_SIZES.items() if payload.startswith(name))


def parse_pillow_info(jpeg: bytes) -> dict[Any, Any]:
    """Return Pillow's `info` for `jpeg`, even if Pillow cannot decode its frame."""
    parts = [START_OF_IMAGE]
    frame = PLACEHOLDER_FRAME
    for segment in iter_leading_segments(jpeg):
        if segment.marker in FRAME_MARKERS:
            frame = frame._replace(marker=segment.marker)
        elif is_metadata_marker(segment.marker) and _is_readable(segment.payload):
            parts.append(jpeg[segment.start : segment.end])
    parts += [serialize_frame(frame), build_segment(Marker.SOS, b"")]
    with suppress(*PILLOW_ERRORS), JpegImagePlugin.JpegImageFile(io.BytesIO(b"".join(parts))) as image:
        return image.info
    return {}


def parse_jpeg_metadata(jpeg: bytes) -> Metadata:
    """Return what Pillow finds in the segments before the first scan."""
    info = parse_pillow_info(jpeg)
    metadata = {key: info[key] for key in _METADATA_KEYS if info.get(key)}
    if "dpi" in metadata:
        metadata["dpi"] = tuple(map(float, metadata["dpi"]))
    if "photoshop" in metadata:
        # Pillow parses one resource, the resolution, into a dictionary.
        metadata["photoshop"] = {code: data for code, data in info["photoshop"].items() if isinstance(data, bytes)}
    return {key: value for key, value in metadata.items() if value and KEYS[key].is_valid(value)}


def read_metadata(file: SvdiFile) -> Metadata:
    return parse_jpeg_metadata(read_primary_record(file).markers) | file.read_metadata()
