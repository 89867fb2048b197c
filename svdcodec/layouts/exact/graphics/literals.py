"""Literals: pixels that no predictor gave. The first channel is coded, then a cached colour or the other channels."""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import helper, inline
from svdcodec.kernels.scatter import build_vector
from svdcodec.kernels.simd import (
    count_trailing_zeros,
    get_bit_length,
    load,
    reduce_max,
    reduce_sum,
    store,
    to_bitmask,
    to_float32,
)
from svdcodec.layouts.exact.graphics.contexts import (
    PIXEL_MASK,
    extend_hash,
    get_difference_bucket,
    get_difference_pair,
    get_first_shift,
    get_high_bits,
    get_lane,
    hash_pair,
    load_int,
)
from svdcodec.layouts.exact.graphics.counters import code_mixed_bit
from svdcodec.layouts.exact.graphics.histograms import code_byte, concatenate
from svdcodec.layouts.exact.graphics.state import (
    ACTIVITY_COUNT,
    CACHE_INDEX_BITS,
    CACHE_WEIGHT_SET,
    HISTOGRAM_CONTEXT_COUNT,
    HISTOGRAM_LANES,
)

WEST, NORTH, NORTH_WEST, NORTH_EAST, WEST_WEST, NORTH_NORTH, MATCH, REFERENCE = range(8)
"""The lanes of a vector of neighbours."""
LMS_RATE = np.float32(1 / 64)
LMS_REGULARIZER = np.float32(48)
NOT_CACHED = -1

_HISTOGRAM_OFFSETS = np.arange(HISTOGRAM_LANES, dtype=np.int32) * HISTOGRAM_CONTEXT_COUNT


@inline
def _get_activity(values: Any) -> int:
    """Quantize the local gradients of a vector of neighbours."""
    west = get_lane(values, WEST)
    north = get_lane(values, NORTH)
    north_west = get_lane(values, NORTH_WEST)
    near = abs(west - north_west) + abs(north - north_west) + abs(north - get_lane(values, NORTH_EAST))
    far = abs(west - get_lane(values, WEST_WEST)) + abs(north - get_lane(values, NORTH_NORTH))
    return min(get_bit_length(near + (far >> 1)), ACTIVITY_COUNT - 1)


@inline
def _interpolate_channel(values: Any, previous_values: Any, previous_value: int, default: int) -> int:
    """Predict a channel on the line through the neighbours whose previous channel is lowest and highest.

    An anti-aliased pixel lies on the line between the foreground and the background colour.
    """
    keys = previous_values << 8 | values
    highest = np.int64(reduce_max(keys))
    lowest = -np.int64(reduce_max(0 - keys))
    span = (highest >> 8) - (lowest >> 8)
    if span == 0:
        return min(max(default, 0), 255)
    rise = (previous_value - (lowest >> 8)) * ((highest & 255) - (lowest & 255))
    value = np.float32(lowest & 255) + np.float32(rise) / np.float32(span)
    return _round_to_byte(value)


@inline
def _round_to_byte(value: Any) -> Any:
    return np.int64(min(max(value, np.float32(0)), np.float32(255)) + np.float32(0.5))


@inline
def _code_channel(
    state: Any,
    data: Array,
    value: int,
    neighbors: Any,
    known: int,
    channel: int,
    shift: int,
    previous_shift: int,
    hint: int,
) -> tuple[int, int]:
    """Code the byte at `shift` of a pixel whose earlier channels are in `known`.

    `hint` is a context below 16. Return the byte, and the hint for the next channel.
    """
    values = neighbors >> shift & 255
    previous_values = neighbors >> previous_shift & 255
    previous_value = known >> previous_shift & 255
    previous_differences = previous_values - previous_value & -min(channel, 1)
    west = get_lane(values, WEST)
    north = get_lane(values, NORTH)
    mean = np.float32(west + north) * np.float32(0.5)
    lms_inputs = concatenate(to_float32(values) - mean, to_float32(previous_differences))
    lms_weights = load(state.lms_weights, 16 * channel, 16)
    estimate = mean + reduce_sum(lms_inputs * lms_weights)
    center = _round_to_byte(estimate)

    adjusted_values = values - previous_differences
    activity = _get_activity(adjusted_values)
    if channel == 0:
        match = get_lane(values, REFERENCE if state.has_reference else MATCH)
        north_west = get_lane(values, NORTH_WEST)
        gradient = min(max(west + north - north_west, min(west, north)), max(west, north))
        contexts = build_vector(
            (
                16 * activity + get_difference_bucket(gradient - center),
                get_difference_pair(west - north_west, north - get_lane(values, NORTH_NORTH)),
                west,
                16 * get_difference_bucket(match - center) + hint,
            )
        )
        predictions = build_vector((center, north, 0, match))
    else:
        interpolated = _interpolate_channel(values, previous_values, previous_value, get_lane(adjusted_values, WEST))
        contexts = build_vector(
            (
                16 * activity + hint,
                previous_value,
                west if channel == 1 else get_high_bits(hash_pair(known, 0), 8),
                16 * activity + get_difference_bucket(interpolated - center),
            )
        )
        predictions = build_vector((center, 0, 0, interpolated))
    first_histogram = channel * HISTOGRAM_LANES * HISTOGRAM_CONTEXT_COUNT
    histogram_indices = contexts + load(_HISTOGRAM_OFFSETS, 0, HISTOGRAM_LANES) + first_histogram
    value = code_byte(state, data, value, histogram_indices, predictions, center, activity, channel)

    step = (np.float32(value) - estimate) * LMS_RATE / (reduce_sum(lms_inputs * lms_inputs) + LMS_REGULARIZER)
    store(state.lms_weights, 16 * channel, lms_weights + lms_inputs * step)
    return value, get_bit_length(abs(value - center))


@inline
def _get_chroma(pixel: int) -> int:
    return (pixel >> 8 & 255) - (pixel & 255)


@inline
def _get_cache_index(neighbor: int, first_value: int) -> int:
    return get_high_bits(hash_pair(neighbor, first_value), CACHE_INDEX_BITS)


@inline
def _code_cached_colour(
    state: Any, data: Array, pixel: int, first_value: int, west: int, north: int, predictions: Any, rejected_lanes: int
) -> int:
    """Offer the cached colours whose first channel is `first_value`. Return the accepted one, or NOT_CACHED."""
    colours = build_vector(
        (
            load_int(state.neighbor_cache, _get_cache_index(west, first_value)),
            load_int(state.neighbor_cache, _get_cache_index(north, first_value + 256)),
            load_int(state.recent_cache, 2 * first_value),
            load_int(state.recent_cache, 2 * first_value + 1),
        )
    )
    valid_lanes = to_bitmask((colours >> get_first_shift(state) & 255) == first_value)
    remaining_lanes = valid_lanes
    attempt = 0
    while remaining_lanes:
        colour = get_lane(colours, count_trailing_zeros(remaining_lanes)) & PIXEL_MASK
        agreeing_lanes = to_bitmask(colours == colour)
        remaining_lanes &= ~agreeing_lanes
        if to_bitmask(predictions == colour) & rejected_lanes:
            continue
        chroma = _get_chroma(colour)
        attempt_hash = hash_pair(attempt, -2)
        hashes = (
            extend_hash(attempt_hash, (state.cache_history * 16 + valid_lanes) * 16 + agreeing_lanes),
            extend_hash(attempt_hash, get_difference_pair(chroma - _get_chroma(west), chroma - _get_chroma(north))),
            extend_hash(attempt_hash, colour),
            extend_hash(attempt_hash, agreeing_lanes),
        )
        if code_mixed_bit(state, data, pixel == colour, hashes, CACHE_WEIGHT_SET + attempt, np.float32(0))[0]:
            return colour
        attempt += 1
    return NOT_CACHED


@inline
def _update_cache(state: Any, pixel: int, west: int, north: int) -> None:
    first_value = pixel >> get_first_shift(state) & 255
    store(state.neighbor_cache, _get_cache_index(west, first_value), pixel)
    store(state.neighbor_cache, _get_cache_index(north, first_value + 256), pixel)
    most_recent = load_int(state.recent_cache, 2 * first_value)
    if most_recent != pixel:
        store(state.recent_cache, 2 * first_value + 1, most_recent)
        store(state.recent_cache, 2 * first_value, pixel)


@helper
def code_literal(
    state: Any, data: Array, pixel: int, neighbors: Any, predictions: Any, rejected_lanes: int, hint: int
) -> int:
    """Code `pixel`, which differs from the `rejected_lanes` of `predictions`. `hint` rates the match from 0 to 15."""
    west = get_lane(neighbors, WEST) & PIXEL_MASK
    north = get_lane(neighbors, NORTH) & PIXEL_MASK
    shift = get_first_shift(state)
    previous_shift = shift
    known = 0
    for channel in range(state.bytes_per_pixel):
        value, hint = _code_channel(
            state, data, pixel >> shift & 255, neighbors, known, channel, shift, previous_shift, hint
        )
        known |= value << shift
        if channel == 0 and state.bytes_per_pixel > 1:
            colour = _code_cached_colour(state, data, pixel, value, west, north, predictions, rejected_lanes)
            state.cache_history = (2 * state.cache_history + (colour != NOT_CACHED)) & 15
            if colour != NOT_CACHED:
                known = colour
                break
        previous_shift = shift
        shift = 8 - shift if channel == 0 else 8 * (channel + 1)
    if state.bytes_per_pixel > 1:
        _update_cache(state, known, west, north)
    return known
