"""Runs: where the row above is flat, one length stands for all pixels that repeat their left neighbour."""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import helper, inline
from svdcodec.kernels.simd import count_trailing_zeros, get_bit_length, load, to_bitmask
from svdcodec.layouts.exact.graphics.contexts import extend_hash, get_length_bucket, hash_pair, load_int
from svdcodec.layouts.exact.graphics.counters import code_mixed_bit
from svdcodec.layouts.exact.graphics.state import BREAK_WEIGHT_SET, PADDING_COLUMNS, RUN_WEIGHT_SET, Buffers

MAX_RUN_LENGTH = 4096
"""Each run scans up to its limit, so without a maximum the time would be quadratic in the width."""
MIN_MATCH_LENGTH = 4
"""A match this long ends a run where its source changes."""
ENDS_AT_ROW_END = 1
ENDS_AT_MATCH = 2

COMPLETE_NODE = 1
SIDE_NODE = 2
EXPONENT_NODE = 4
MANTISSA_NODE = 64


class RunContext(NamedTuple):
    limit: int
    """The longest possible run."""
    run_type: int
    """What sets the limit, plus 4 if the left pixel equals the one above, plus 8 if that equals the one above it."""
    start_hash: int
    end_hash: int


@inline
def count_equal(pixels: Array, start: int, pixel: int, limit: int) -> int:
    """Count the leading pixels from `start` that equal `pixel`, up to `limit`."""
    count = 0
    while count < limit:
        differences = to_bitmask(load(pixels, start + count, 16) == pixel) ^ 0xFFFF
        if differences:
            return min(count + count_trailing_zeros(differences), limit)
        count += 16
    return limit


@inline
def is_flat(pixels: Array, position: int, stride: int) -> bool:
    """Return whether the two pixels left of `position` are equal, and so are the five above it."""
    north = load_int(pixels, position - stride)
    is_left_flat = load_int(pixels, position - 1) == load_int(pixels, position - 2)
    return is_left_flat and to_bitmask(load(pixels, position - stride - 2, 8) == north) & 31 == 31


@inline
def get_run_context(
    state: Any, buffers: Buffers, position: int, x: int, width: int, previous_length: int
) -> RunContext:
    pixels = buffers.pixels
    west = load_int(pixels, position - 1)
    north = load_int(pixels, position - state.stride)
    limit = count_equal(pixels, position - state.stride + 2, north, min(width - x, MAX_RUN_LENGTH))
    run_type = ENDS_AT_ROW_END if limit == width - x else 0
    distance = state.reference_distance if state.has_reference else state.left_distance
    is_matching = state.has_reference or state.left_length >= MIN_MATCH_LENGTH
    if is_matching and load_int(pixels, position - distance - 1) == west:
        source_length = min(limit, distance)  # the pixels from `position` on are not decoded yet
        equal_count = count_equal(pixels, position - distance, west, source_length)
        if equal_count < source_length:
            limit = equal_count
            run_type = ENDS_AT_MATCH
    run_type += 4 * (west == north) + 8 * (north == load_int(pixels, position - 2 * state.stride))
    column = x + PADDING_COLUMNS
    hashes = buffers.column_hashes
    start_hash = hash_pair(previous_length, load_int(hashes, column - 3))
    end_hash = hash_pair(load_int(hashes, column + limit), load_int(hashes, column + limit + 2))
    return RunContext(limit, run_type, start_hash, end_hash)


@helper
def _code_run_bit(state: Any, data: Array, bit: int, context: RunContext, node: int, weight_set: int) -> int:
    node_hash = hash_pair(node, -1)
    type_hash = extend_hash(node_hash, context.run_type)
    limit_bits = get_bit_length(context.limit)
    hashes = (
        extend_hash(type_hash, limit_bits),
        extend_hash(type_hash, 16 * (limit_bits >> 1) + get_length_bucket(state.left_length)),
        extend_hash(extend_hash(node_hash, context.limit), context.start_hash),
        extend_hash(type_hash, context.end_hash),
    )
    return code_mixed_bit(state, data, bit, hashes, weight_set, np.float32(0))[0]


@inline
def code_run_length(state: Any, data: Array, length: int, context: RunContext) -> int:
    """Code a `length` from 0 to the limit. A shorter one is an Elias gamma code of its distance from the nearer end."""
    limit = context.limit
    if _code_run_bit(state, data, length == limit, context, COMPLETE_NODE, RUN_WEIGHT_SET + (context.run_type & 7)):
        return limit
    half = limit + 1 >> 1
    is_from_end = _code_run_bit(state, data, length >= half, context, SIDE_NODE, BREAK_WEIGHT_SET) if limit > 1 else 0
    max_distance = limit - half if is_from_end else half
    true_distance = limit - length if is_from_end else length + 1
    exponent = 0
    while 2 << exponent <= max_distance:
        node = EXPONENT_NODE + 2 * exponent + is_from_end
        if not _code_run_bit(state, data, true_distance >= 2 << exponent, context, node, BREAK_WEIGHT_SET + 1):
            break
        exponent += 1
    distance = 1 << exponent
    for bit_index in range(exponent - 1, -1, -1):
        threshold = distance + (1 << bit_index)
        node = MANTISSA_NODE + 2 * threshold + is_from_end
        if threshold <= max_distance and _code_run_bit(
            state, data, true_distance >= threshold, context, node, BREAK_WEIGHT_SET + 2
        ):
            distance = threshold
    return limit - distance if is_from_end else distance - 1
