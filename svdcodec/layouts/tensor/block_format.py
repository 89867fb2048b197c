"""The parts of a block's chunk."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from svdcodec.errors import CorruptFileError, NewerFormatError
from svdcodec.format.byte_io import ByteReader, compress_bytes, decompress_bytes, encode_length_prefixed, encode_varints
from svdcodec.layouts.tensor.block_header import BlockHeader, BlockMethod, encode_block_header, read_block_header

_MAX_PARAMETER_BYTES = 1 << 24
"""What a header may hold besides its verbatim samples and its extents."""
_MAX_PART_COUNT = 16
_MAX_SMALL_HEADER_BYTES = 1 << 16


class BlockPart(NamedTuple):
    chunk: bytes
    start: int
    """The part's first position along the axis of the split."""
    shape: tuple[int, ...]


class ModeledBlock(NamedTuple):
    header: BlockHeader
    mask_stream: bytes
    """The range-coded mask of the skipped samples."""
    token_stream: bytes
    bit_stream: bytes
    correction_stream: bytes
    """The range-coded outlier corrections."""
    patch_stream: bytes
    """The range-coded mask of the patched samples."""


def get_storage_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def read_block_method(chunk: bytes) -> BlockMethod:
    if not chunk:
        raise CorruptFileError("a block is empty")
    if chunk[0] > max(BlockMethod):
        raise NewerFormatError(f"block method {chunk[0]}")
    return BlockMethod(chunk[0])


def encode_modeled_block(block: ModeledBlock) -> bytes:
    header = encode_block_header(block.header)
    compressed = compress_bytes(header, 12 if len(header) < _MAX_SMALL_HEADER_BYTES else 5)
    return bytes([BlockMethod.MODELED]) + b"".join(map(encode_length_prefixed, (compressed, *block[1:])))


def read_modeled_block(chunk: bytes, shape: tuple[int, ...], dtype: np.dtype) -> ModeledBlock:
    reader = ByteReader(chunk[1:], "a block")
    compressed, *streams = (reader.read_length_prefixed() for _ in ModeledBlock._fields)
    reader.check_end()
    max_length = 2 * math.prod(shape) * (dtype.itemsize + 1) + _MAX_PARAMETER_BYTES
    header = read_block_header(decompress_bytes(compressed, max_length, "a block's header"), shape, dtype)
    return ModeledBlock(header, *streams)


def split_positions(length: int, part_count: int) -> list[int]:
    """Return the start of each part, and then `length`."""
    return [index * length // part_count for index in range(part_count + 1)]


def encode_split_block(axis: int, chunks: list[bytes]) -> bytes:
    return encode_varints(BlockMethod.SPLIT, axis, len(chunks)) + b"".join(map(encode_length_prefixed, chunks))


def read_split_block(chunk: bytes, shape: tuple[int, ...]) -> tuple[int, list[BlockPart]]:
    """Return the axis of the split, and the parts."""
    reader = ByteReader(chunk[1:], "a block")
    axis, part_count = reader.read_varints(2)
    if axis >= len(shape) or not 2 <= part_count <= min(shape[axis], _MAX_PART_COUNT):
        raise CorruptFileError(f"a block of shape {shape} has {part_count} parts along axis {axis}")
    parts = [
        BlockPart(reader.read_length_prefixed(), start, (*shape[:axis], stop - start, *shape[axis + 1 :]))
        for start, stop in pairwise(split_positions(shape[axis], part_count))
    ]
    reader.check_end()
    if any(read_block_method(part.chunk) == BlockMethod.SPLIT for part in parts):
        raise CorruptFileError("a part of a block is split again")
    return axis, parts
