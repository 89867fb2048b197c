"""Removes a JPEG's metadata segments and its trailer. The scans stay as they are."""

import math
import struct

from svdcodec.format.jpeg_markers import (
    END_OF_IMAGE,
    START_OF_IMAGE,
    Marker,
    Segment,
    build_segment,
    is_metadata_marker,
)
from svdcodec.layouts.jpeg.markers import iter_segments

_JFIF = struct.Struct(">7sBHHBB")
_ADOBE_SIZE = 12


def _strip_jfif(payload: bytes) -> bytes:
    """Reduce the density to the pixel aspect ratio, and drop the thumbnail."""
    signature_and_version, _, x_density, y_density, _, _ = _JFIF.unpack_from(payload)
    divisor = math.gcd(x_density, y_density) or 1
    return _JFIF.pack(signature_and_version, 0, x_density // divisor, y_density // divisor, 0, 0)


def _strip_segment(jpeg: bytes, segment: Segment) -> bytes:
    """Return what decoding and colour management need of `segment`."""
    marker = segment.marker
    payload = segment.payload
    if marker == Marker.SOS:
        return jpeg[segment.start : segment.next_start]
    if marker == Marker.EOI:
        return END_OF_IMAGE
    if marker == Marker.APP0 and payload.startswith(b"JFIF\0") and len(payload) >= _JFIF.size:
        return build_segment(marker, _strip_jfif(payload))
    if marker == Marker.APP14 and payload.startswith(b"Adobe"):
        return build_segment(marker, payload[:_ADOBE_SIZE])
    is_profile = marker == Marker.APP2 and payload.startswith(b"ICC_PROFILE\0")
    return jpeg[segment.start : segment.end] if is_profile or not is_metadata_marker(marker) else b""


def strip_segments(jpeg: bytes, exif: bytes | None) -> bytes:
    """Return `jpeg` with `exif` as its only metadata. Raise `UnsupportedJpegError` if a segment is malformed."""
    pieces = list(filter(None, (_strip_segment(jpeg, segment) for segment in iter_segments(jpeg))))
    if exif:
        has_jfif = bool(pieces) and pieces[0][1] == Marker.APP0
        pieces.insert(has_jfif, build_segment(Marker.APP1, exif))
    return START_OF_IMAGE + b"".join(pieces)
