"""The chunks of the layout, other than coefficient streams. Reading them needs no numba.

A file has the primary image's record, one chunk for each of its stripes, and then one chunk for each part of the
trailer, which is whatever follows the primary image.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.errors import CorruptFileError
from svdcodec.format.byte_io import (
    ByteReader,
    compress_bytes,
    decompress_bytes,
    encode_byte_planes,
    encode_length_prefixed,
    encode_varints,
)
from svdcodec.format.container import SectionType, SvdiFile
from svdcodec.layouts.jpeg.markers import MAX_SCAN_COUNT
from svdcodec.layouts.jpeg.standard_tables import STANDARD_HUFFMAN_TABLES

MAX_RECORD_BYTES = 1 << 26
_RECORD_NAME = "a JPEG record"


class PartType(IntEnum):
    BYTES = 0
    IMAGE = 1


class Deviations(NamedTuple):
    """The nonzero deviations of a scan. `scan_state` defines them."""

    block_indices: Array
    values: Array


class ImageRecord(NamedTuple):
    size: int
    """Of the restored bytes: for the primary image, of the whole file."""
    checksum: int
    """The CRC-32 of those bytes."""
    stripe_mcu_rows: int
    """0 if the image is not modelled."""
    markers: bytes
    """The image without its scan data. If it is not modelled, only its leading segments."""
    weight_deltas: dict[int, Array]
    """`model.WeightDeltas`."""
    deviations: list[Deviations]
    """For each scan."""


def _serialize_markers(markers: bytes) -> bytes:
    """Cut out the standard Huffman tables, which zstd cannot compress."""
    positions = []
    for table in STANDARD_HUFFMAN_TABLES.values():
        positions.append(markers.find(table) + 1)
        markers = markers.replace(table, b"", 1)
    return encode_varints(*positions) + encode_length_prefixed(markers)


def _parse_markers(reader: ByteReader) -> bytes:
    positions = reader.read_varints(len(STANDARD_HUFFMAN_TABLES))
    markers = reader.read_length_prefixed()
    for position, table in reversed(list(zip(positions, STANDARD_HUFFMAN_TABLES.values(), strict=True))):
        if position > len(markers) + 1:
            raise CorruptFileError(f"{_RECORD_NAME} puts a Huffman table at the invalid position {position}")
        if position:
            markers = markers[: position - 1] + table + markers[position - 1 :]
    return markers


def serialize_record(record: ImageRecord) -> bytes:
    """Return the record before compression."""
    parts = [encode_varints(record.size, record.checksum, record.stripe_mcu_rows), _serialize_markers(record.markers)]
    parts.append(encode_varints(sum(1 << index for index in record.weight_deltas)))
    parts += [encode_length_prefixed(deltas.tobytes()) for _, deltas in sorted(record.weight_deltas.items())]
    for block_indices, values in record.deviations:
        gaps = np.diff(block_indices, prepend=-1).astype(np.uint32) - 1
        parts += [encode_varints(len(values)), encode_byte_planes(gaps), values.tobytes()]
    return b"".join(parts)


def compress_part(data: bytes) -> bytes:
    return compress_bytes(data, 9 if len(data) < 1 << 20 else 3)


def parse_record(chunk: bytes) -> ImageRecord:
    reader = ByteReader(decompress_bytes(chunk, MAX_RECORD_BYTES, _RECORD_NAME), _RECORD_NAME)
    size, checksum, stripe_mcu_rows = reader.read_varints(3)
    record = ImageRecord(size, checksum, stripe_mcu_rows, _parse_markers(reader), {}, [])
    tuned_mask = reader.read_varint()
    for index in range(tuned_mask.bit_length()):
        if tuned_mask >> index & 1:
            record.weight_deltas[index] = np.frombuffer(reader.read_length_prefixed(), np.int8)
    while reader.position < len(reader.data) and len(record.deviations) < MAX_SCAN_COUNT:
        count = reader.read_varint()
        block_indices = np.cumsum(reader.read_byte_planes(np.dtype(np.uint32), count).astype(np.int64) + 1) - 1
        record.deviations.append(Deviations(block_indices, np.frombuffer(reader.read_bytes(count), np.uint8)))
    reader.check_end()
    return record


def read_primary_record(file: SvdiFile) -> ImageRecord:
    return parse_record(file.read_chunk(file.find_sections(SectionType.JPEG)[0]))
