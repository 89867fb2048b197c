"""Encode a tile by the zstd method that compresses an excerpt best. This needs no numba."""

from typing import NamedTuple

import numpy as np
import zstandard

from svdcodec.base.arrays import Array
from svdcodec.format.byte_io import compress_bytes, encode_byte_planes
from svdcodec.layouts.exact.methods import (
    BIT_PACKED_METHODS,
    DELTA_CHANNEL,
    DELTA_FLAGS,
    DELTA_HORIZONTAL,
    DELTA_VERTICAL,
    PALETTE,
    PLANAR,
    get_packed_bit_depth,
)
from svdcodec.layouts.exact.palette import find_palette, serialize_palette

ZSTD_LEVELS = (2, 3, 5, 7, 9, 12, 15, 17, 19, 19)
"""By effort."""
TRIAL_LEVEL = 3
EXCERPT_BYTES = 1 << 18
STRIP_HEIGHT = 24
SMALL_TILE_BYTES = 1 << 18
"""Up to this size, the default effort tries more methods, at zstd's highest level."""
MAX_BIT_PACKED_VALUES = 16
FAST_EXCERPT_WIDTH = 256
MAX_FAST_DELTA_RATIO = 0.85
"""Deltas cost time, and break matches that an excerpt is too small to show, so they must win clearly."""


class Representation(NamedTuple):
    """A tile as its samples, or as a palette and indices."""

    palette_flag: int
    palette_bytes: bytes
    values: Array


class Trial(NamedTuple):
    estimated_size: float
    method: int
    representation: Representation


def serialize_samples(samples: Array, method: int) -> bytes:
    """Return the bytes that zstd compresses, for unsigned `samples` [row, column, channel]."""
    if get_packed_bit_depth(method):
        return _pack_bits(samples, method)
    if method & PLANAR:
        samples = np.ascontiguousarray(samples.transpose(2, 0, 1)).transpose(1, 2, 0)
    for axis, flag in enumerate(DELTA_FLAGS):
        if method & flag:
            deltas = samples.copy("K")
            np.moveaxis(deltas, axis, 0)[1:] -= np.moveaxis(samples, axis, 0)[:-1]
            samples = deltas
    if method & PLANAR:
        return encode_byte_planes(samples.transpose(2, 0, 1))
    return samples.astype(samples.dtype.newbyteorder("<"), copy=False).tobytes()


def _pack_bits(samples: Array, method: int) -> bytes:
    height, width, channel_count = samples.shape
    bit_depth = get_packed_bit_depth(method)
    samples_per_byte = 8 // bit_depth
    rows = samples.reshape(height, width * channel_count).astype(np.uint8, copy=False)
    packed = np.zeros((height, (rows.shape[1] * bit_depth + 7) // 8), np.uint8)
    for index in range(samples_per_byte):
        columns = rows[:, index::samples_per_byte]
        packed[:, : columns.shape[1]] |= columns << 8 - bit_depth * (index + 1)
    if method & DELTA_VERTICAL:
        packed[1:] ^= packed[:-1].copy()
    return packed.tobytes()


def _list_methods(values: Array) -> list[int]:
    maximum = values.max()
    if maximum < MAX_BIT_PACKED_VALUES:
        bit_packed = BIT_PACKED_METHODS[1 if maximum < 2 else 2 if maximum < 4 else 4]
        return [bit_packed, bit_packed | DELTA_VERTICAL, 0, *([DELTA_VERTICAL] if maximum > 1 else [])]
    spatial_deltas = [DELTA_VERTICAL, DELTA_HORIZONTAL, DELTA_VERTICAL | DELTA_HORIZONTAL]
    if values.shape[2] > 1:
        channel_deltas = [delta | DELTA_CHANNEL | planar for delta in spatial_deltas for planar in (0, PLANAR)]
        return [0, DELTA_VERTICAL, DELTA_CHANNEL, *channel_deltas, PLANAR, PLANAR | DELTA_VERTICAL]
    return [0, *([PLANAR] if values.itemsize > 1 else []), *(delta | PLANAR for delta in spatial_deltas)]


def _list_representations(samples: Array) -> list[Representation]:
    direct = Representation(0, b"", samples)
    max_colour_count = 256 if samples[0, 0].nbytes <= 2 else min(4096, max(256, samples.size // 64))
    palette_and_indices = find_palette(samples, max_colour_count)
    if palette_and_indices is None:
        return [direct]
    palette, indices = palette_and_indices
    indexed = Representation(PALETTE, serialize_palette(palette), indices)
    return [indexed] if len(palette) <= MAX_BIT_PACKED_VALUES and samples.size > 256 else [direct, indexed]


def extract_strips(values: Array, period: int) -> Array:
    """Return one in `period` strips of rows. Within a strip, a coder can still use the rows above."""
    period = max(1, period)
    strip_count = -(-len(values) // STRIP_HEIGHT)
    return values[np.arange(len(values)) // STRIP_HEIGHT % period == period // 2 % strip_count]


def _rank_methods(samples: Array) -> list[Trial]:
    trials = []
    for representation in _list_representations(samples):
        values = representation.values
        excerpt = extract_strips(values, values.nbytes // EXCERPT_BYTES)
        for method in _list_methods(values):
            excerpt_size = len(zstandard.compress(serialize_samples(excerpt, method), TRIAL_LEVEL))
            estimated_size = excerpt_size * len(values) / max(len(excerpt), 1) + len(representation.palette_bytes)
            trials.append(Trial(estimated_size, representation.palette_flag | method, representation))
    return sorted(trials, key=lambda trial: (trial.estimated_size, trial.method))


def _choose_fast_method(samples: Array) -> int:
    """Choose between two methods from a few rows, in a fraction of the time that zstd takes for the tile."""
    bit_packed = _list_methods(samples)[0] if samples.shape[2] == 1 else 0
    if bit_packed:
        return bit_packed
    excerpt = extract_strips(samples, len(samples) // (2 * STRIP_HEIGHT))
    excerpt = excerpt[:, samples.shape[1] // 4 :][:, :FAST_EXCERPT_WIDTH]
    delta_method = DELTA_VERTICAL | (PLANAR if samples.itemsize > 1 else 0)
    direct_size = len(zstandard.compress(serialize_samples(excerpt, 0), 1))
    delta_size = len(zstandard.compress(serialize_samples(excerpt, delta_method), 1))
    return delta_method if delta_size < MAX_FAST_DELTA_RATIO * direct_size else 0


def encode_zstd_tile(samples: Array, effort: int) -> bytes:
    """Return the chunk, with its method byte, for unsigned `samples` [row, column, channel]."""
    if effort == 0:
        method = _choose_fast_method(samples)
        return bytes([method]) + compress_bytes(serialize_samples(samples, method), ZSTD_LEVELS[0])
    trials = _rank_methods(samples)
    is_small = samples.nbytes <= SMALL_TILE_BYTES
    finalist_count = 1 + effort // 4 * (3 if is_small else 1)
    max_estimated_size = trials[0].estimated_size * (1.5 if is_small else 1.15)
    chunks = []
    for estimated_size, method, representation in trials[:finalist_count]:
        if estimated_size <= max_estimated_size:
            data = representation.palette_bytes + serialize_samples(representation.values, method)
            level = ZSTD_LEVELS[-1 if len(data) <= SMALL_TILE_BYTES and effort >= 5 else effort]
            chunks.append(bytes([method]) + compress_bytes(data, level))
    return min(chunks, key=len)
