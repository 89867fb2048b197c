"""Encode one exact tile, by the method that suits its content."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.layouts.exact import methods
from svdcodec.layouts.exact.graphics.state import MAX_BYTES_PER_PIXEL
from svdcodec.layouts.exact.methods import get_delta_bias, view_unsigned
from svdcodec.layouts.exact.predictive.encoder import encode_predictive_tile
from svdcodec.layouts.exact.selection import (
    MIN_GRAPHICS_EFFORT,
    Coder,
    choose_coder,
    estimate_delta_size,
    is_tiny,
    list_coders,
)
from svdcodec.layouts.exact.zstd_encoder import encode_zstd_tile
lazy from svdcodec.layouts.exact.graphics.encoder import encode_graphics_tile

MIN_EXHAUSTIVE_EFFORT = 8
"""From this effort, every coder that applies is run."""
ZSTD_ESTIMATE_MARGIN = 1.2
"""The estimate uses zstd's fastest level and only two methods."""
MAX_SETTLED_BITS_PER_PIXEL = 1
"""Graphics with a reference tile that take no more than this are not compared with other methods."""


def encode_exact_tile(samples: Array, effort: int, reference: Array | None = None) -> bytes:
    """Return the chunk for `samples` [row, column, channel], at an `effort` from 0 to 9.

    `reference` is the previous frame's tile, with the same shape and type. The decoder then needs it too.
    """
    samples = _normalize_bools(samples)
    if reference is not None:
        return _encode_with_reference(samples, effort, _normalize_bools(reference))
    coders = list_coders(samples, effort) if effort >= MIN_EXHAUSTIVE_EFFORT else [choose_coder(samples, effort)]
    chunks = [chunk for coder in coders if (chunk := _run_coder(coder, samples, effort))]
    if Coder.ZSTD not in coders and (not chunks or _can_zstd_win(samples, effort, len(chunks[0]))):
        chunks.append(encode_zstd_tile(view_unsigned(samples), max(effort, 1)))
    return min(chunks, key=len)


def _normalize_bools(samples: Array) -> Array:
    """Store true as 1, as the decoder's reference tile has it. Pillow's bilevel arrays hold 255."""
    return view_unsigned(samples) != 0 if samples.dtype == bool else samples


def _can_zstd_win(samples: Array, effort: int, chunk_size: int) -> bool:
    if chunk_size >= samples.nbytes:
        return True
    return (effort > 0 or is_tiny(samples)) and estimate_delta_size(samples) < ZSTD_ESTIMATE_MARGIN * chunk_size


def _run_coder(coder: Coder, samples: Array, effort: int) -> bytes | None:
    match coder:
        case Coder.ZSTD:
            return encode_zstd_tile(view_unsigned(samples), effort)
        case Coder.GRAPHICS:
            return _encode_graphics_chunk(samples, None)
        case Coder.PREDICTIVE:
            return bytes([methods.PREDICTIVE]) + encode_predictive_tile(samples, effort)


def _encode_graphics_chunk(samples: Array, reference: Array | None) -> bytes | None:
    payload = encode_graphics_tile(view_unsigned(samples), None if reference is None else view_unsigned(reference))
    return None if payload is None else bytes([methods.GRAPHICS]) + payload


def _encode_with_reference(samples: Array, effort: int, reference: Array) -> bytes:
    unsigned_samples = view_unsigned(samples)
    if np.array_equal(unsigned_samples, view_unsigned(reference)):
        return bytes([methods.REFERENCE_DELTA])
    chunks = []
    is_narrow = samples[0, 0].nbytes <= MAX_BYTES_PER_PIXEL  # wider pixels use a palette, and no reference
    if effort >= MIN_GRAPHICS_EFFORT and is_narrow and (chunk := _encode_graphics_chunk(samples, reference)):
        is_settled = 8 * len(chunk) <= MAX_SETTLED_BITS_PER_PIXEL * samples[..., 0].size
        if not is_tiny(samples) and (is_settled or choose_coder(samples, effort) == Coder.GRAPHICS):
            return chunk
        chunks.append(chunk)
    delta = unsigned_samples - view_unsigned(reference) + get_delta_bias(samples.dtype)
    chunks.append(encode_exact_tile(samples, effort))
    chunks.append(bytes([methods.REFERENCE_DELTA]) + encode_exact_tile(delta, effort))
    return min(chunks, key=len)
