"""Decode the zstd methods: a palette, deltas or bit packing, and zstd. This needs no numba."""

import math

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.byte_io import ByteReader, decompress_bytes
from svdcodec.layouts.exact.methods import DELTA_FLAGS, DELTA_VERTICAL, PALETTE, PLANAR, TileShape, get_packed_bit_depth
from svdcodec.layouts.exact.palette import apply_palette, get_index_dtype, read_palette

MIN_SLICE_SIZE = 256
"""From this many samples, adding whole slices is several times faster than np.cumsum along an outer or a short axis."""


def decode_zstd_tile(method: int, payload: bytes, shape: TileShape, dtype: np.dtype) -> Array:
    """Return [row, column, channel] in the unsigned `dtype`."""
    height, width, channel_count = shape
    max_size = 8 + height * width * (2 + channel_count * dtype.itemsize)
    reader = ByteReader(decompress_bytes(payload, max_size, "a tile's samples"), "a tile's samples")
    if not method & PALETTE:
        return _read_samples(reader, method, shape, dtype)
    palette = read_palette(reader, channel_count, dtype)
    return apply_palette(palette, _read_samples(reader, method, (height, width, 1), get_index_dtype(len(palette))))


def _read_samples(reader: ByteReader, method: int, shape: TileShape, dtype: np.dtype) -> Array:
    height, width, channel_count = shape
    sample_count = math.prod(shape)
    if get_packed_bit_depth(method):
        samples = (
            _read_bit_packed(reader, method, height, width * channel_count).astype(dtype, copy=False).reshape(shape)
        )
    elif method & PLANAR:
        planes = reader.read_byte_planes(dtype, sample_count).reshape(channel_count, height, width)
        samples = _undo_deltas(planes.transpose(1, 2, 0), method)
    else:
        deltas = np.frombuffer(reader.read_bytes(sample_count * dtype.itemsize), dtype.newbyteorder("<"))
        samples = _undo_deltas(deltas.reshape(shape), method)
    reader.check_end()
    return samples


def _read_bit_packed(reader: ByteReader, method: int, row_count: int, row_length: int) -> Array:
    bit_depth = get_packed_bit_depth(method)
    row_size = (row_length * bit_depth + 7) // 8
    rows = np.frombuffer(reader.read_bytes(row_count * row_size), np.uint8).reshape(row_count, row_size)
    if method & DELTA_VERTICAL:
        rows = np.bitwise_xor.accumulate(rows)
    shifts = np.arange(8 - bit_depth, -1, -bit_depth).astype(np.uint8)
    samples_by_byte = np.arange(256, dtype=np.uint8)[:, None] >> shifts & (1 << bit_depth) - 1
    return samples_by_byte.view(f"u{8 // bit_depth}").take(rows).view(np.uint8)[:, :row_length]


def _undo_deltas(deltas: Array, method: int) -> Array:
    axes = [axis for axis, flag in enumerate(DELTA_FLAGS) if method & flag]
    samples = deltas.copy("K") if axes else deltas
    for axis in axes:
        slices = np.moveaxis(samples, axis, 0)
        if axis == 1 or slices[0].size < MIN_SLICE_SIZE:
            np.cumsum(samples, axis, samples.dtype, samples)
        else:
            for index in range(1, len(slices)):
                slices[index] += slices[index - 1]
    return samples
