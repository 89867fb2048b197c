"""The marker segments of ITU-T T.81, for the JPEG layout and for the JPEG reader."""

import re
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

START_OF_IMAGE = b"\xff\xd8"
END_OF_IMAGE = b"\xff\xd9"
JPEG_SIGNATURE = START_OF_IMAGE + b"\xff"
SEGMENT_HEADER_SIZE = 4
"""The marker and the length field."""
_MARKER_PATTERN = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
"""Matches EOI and every marker that has a length field."""


class Marker(IntEnum):
    SOF_BASELINE = 0xC0
    SOF_EXTENDED = 0xC1
    SOF_PROGRESSIVE = 0xC2
    DHT = 0xC4
    EOI = 0xD9
    SOS = 0xDA
    DQT = 0xDB
    DRI = 0xDD
    APP0 = 0xE0
    APP1 = 0xE1
    APP2 = 0xE2
    APP13 = 0xED
    APP14 = 0xEE
    APP15 = 0xEF
    COM = 0xFE


class Segment(NamedTuple):
    marker: int
    payload: bytes
    start: int
    """The offset of the marker."""
    end: int
    """The offset after the payload."""
    next_start: int
    """The offset of the next segment, or the length of the data."""
    has_valid_length: bool = True


def scan_segments(data: bytes, start: int = 0) -> Iterator[Segment]:
    """Yield the segments of the JPEG at `start`, up to EOI or the end of `data`. Other bytes are skipped."""
    match = _MARKER_PATTERN.search(data, start)
    while match:
        marker = match[0][1]
        segment_start = match.start()
        if marker == Marker.EOI:
            yield Segment(marker, b"", segment_start, match.end(), match.end())
            return
        payload_start = segment_start + SEGMENT_HEADER_SIZE
        declared_end = match.end() + int.from_bytes(data[match.end() : payload_start])
        end = max(payload_start, declared_end)
        match = _MARKER_PATTERN.search(data, end)
        next_start = match.start() if match else len(data)
        has_valid_length = payload_start <= declared_end <= len(data)
        yield Segment(marker, data[payload_start:end], segment_start, end, next_start, has_valid_length)


def is_metadata_marker(marker: int) -> bool:
    return Marker.APP0 <= marker <= Marker.APP15 or marker == Marker.COM


def build_segment(marker: int, payload: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload
