"""The table of frames that the frames layout's encoder and decoder share."""

from enum import IntEnum
from typing import NamedTuple

from svdcodec.errors import CorruptFileError, NewerFormatError
from svdcodec.format.byte_io import ByteReader, decompress_bytes, encode_length_prefixed, encode_varints
from svdcodec.format.container import MAX_METADATA_BYTES, compress_metadata


class FrameType(IntEnum):
    KEY = 0
    """A nested file that holds the whole frame."""
    REPLACEMENT = 1
    """A rectangle, and a nested file that replaces that part of the previous frame."""
    DELTA = 2
    """A rectangle, and an exact tile that is coded against that part of the previous frame."""
    REPEAT = 3
    """The previous frame again."""


class FrameEntry(NamedTuple):
    frame_type: FrameType
    serialized_metadata: bytes


def serialize_frame_table(entries: list[FrameEntry]) -> bytes:
    records = (encode_varints(frame_type) + encode_length_prefixed(metadata) for frame_type, metadata in entries)
    return compress_metadata(b"".join(records))


def parse_frame_table(chunk: bytes, frame_count: int) -> list[FrameEntry]:
    reader = ByteReader(decompress_bytes(chunk, MAX_METADATA_BYTES, "the frame table"), "the frame table")
    entries = []
    for _ in range(frame_count):
        frame_type = reader.read_varint()
        if frame_type not in FrameType:
            raise NewerFormatError(f"frame type {frame_type}")
        entries.append(FrameEntry(FrameType(frame_type), reader.read_length_prefixed()))
    reader.check_end()
    if entries[0].frame_type != FrameType.KEY:
        raise CorruptFileError("its first frame is not a key frame")
    return entries
