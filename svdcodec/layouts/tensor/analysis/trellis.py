"""Trellis-coded quantization: Viterbi's search along each row, eight rows at a time."""

from functools import cache
from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.simd import (
    absolute,
    bitcast_to_int32,
    clamp,
    gather,
    load,
    load_scalar,
    maximum,
    minimum,
    splat,
    store,
    to_float32,
    to_int32,
    where,
)
from svdcodec.layouts.tensor.coding.state import STATE_TRANSITIONS

_LANE_COUNT = 8
_LANES = np.arange(_LANE_COUNT, dtype=np.int32)
_STATE_COUNT = len(STATE_TRANSITIONS)
_PREDECESSORS = np.argsort(STATE_TRANSITIONS, 0).T.astype(np.int32, order="C")
"""[parity, state]: the state that leads here."""
_TRAIL_SIZE = 5 * _LANE_COUNT
"""For each column: the four candidates by quantizer and parity, and a bit for each state's parity."""
_UNREACHABLE = 1e30

_BUCKET_COUNT = 48
_MIN_SCALE_EXPONENT = -6
_MAGNITUDE_COUNT = 32
_TAIL_WEIGHT = 6
_SCALE_FLOOR = 0.15
_DEADZONE = np.float32(0.8)
"""A neighbour of fewer steps counts as 0."""


@cache
def _build_rate_table() -> Array:
    """Return bits[bucket of the neighbours' magnitude, quantizer, magnitude] under a generalized Pareto density."""
    scales = 2 ** (_MIN_SCALE_EXPONENT + (np.arange(_BUCKET_COUNT) + 0.5) / 4)[:, None, None] + _SCALE_FLOOR
    magnitudes = np.arange(1024)
    bits = _TAIL_WEIGHT * np.log2(1 + magnitudes / (_TAIL_WEIGHT * scales))
    multiplicities = np.where(magnitudes == 0, 1, 2 * (magnitudes % 2 == np.arange(2)[:, None]))
    bits = bits + np.log2((multiplicities * np.exp2(-bits)).sum(2, keepdims=True))
    return bits[:, :, :_MAGNITUDE_COUNT].astype(np.float32, order="C")


@inline
def _evaluate_quantizer(
    magnitude: Any, quantizer: int, costs: Array, row: Any, trail: Array, index: int
) -> tuple[Any, Any]:
    """Store the quantizer's best values of even and of odd index in `trail`, and return their costs."""
    row += quantizer * _MAGNITUDE_COUNT
    lower_index = to_int32((minimum(magnitude, 2.0**28) + quantizer) * 0.5)
    even_value = maximum((lower_index + 1 & -2) * 2 - quantizer, 0)
    odd_value = (lower_index | 1) * 2 - quantizer
    even_error = magnitude - to_float32(even_value)
    odd_error = magnitude - to_float32(odd_value)
    even_cost = even_error * even_error + gather(costs, row + minimum(even_value, _MAGNITUDE_COUNT - 1))
    odd_cost = odd_error * odd_error + gather(costs, row + minimum(odd_value, _MAGNITUDE_COUNT - 1))
    zero_cost = magnitude * magnitude + gather(costs, row)
    store(trail, index, where(zero_cost < even_cost, 0, even_value))
    store(trail, index + _LANE_COUNT, odd_value)
    is_coded = magnitude < _UNREACHABLE
    return where(is_coded, minimum(zero_cost, even_cost), 0), where(is_coded, odd_cost, _UNREACHABLE)


@helper
def _search_rows(
    coefficients: Array,
    scales: Array,
    row_starts: Any,
    width: int,
    gain: float,
    costs: Array,
    trail: Array,
    path_costs: Array,
) -> Any:
    """Run the forward pass over eight rows of a plane. Return each row's best last state."""
    for state in range(_STATE_COUNT):
        store(path_costs, state * _LANE_COUNT, splat(_UNREACHABLE if state else 0, _LANE_COUNT))
    old = 0
    for x in range(width):
        magnitude = absolute(gather(coefficients, row_starts + x)) * gain
        bucket = (bitcast_to_int32(gather(scales, row_starts + x)) >> 21) - 4 * (127 + _MIN_SCALE_EXPONENT)
        row = clamp(bucket, 0, _BUCKET_COUNT - 1) * (2 * _MAGNITUDE_COUNT)
        index = x * _TRAIL_SIZE
        branches = (
            _evaluate_quantizer(magnitude, 0, costs, row, trail, index),
            _evaluate_quantizer(magnitude, 1, costs, row, trail, index + 2 * _LANE_COUNT),
        )
        new = _STATE_COUNT * _LANE_COUNT - old
        parities = row * 0
        for state in range(_STATE_COUNT):
            even_source = load_scalar(_PREDECESSORS, state)
            odd_source = load_scalar(_PREDECESSORS, _STATE_COUNT + state)
            even_cost = load(path_costs, old + even_source * _LANE_COUNT, _LANE_COUNT) + branches[even_source & 1][0]
            odd_cost = load(path_costs, old + odd_source * _LANE_COUNT, _LANE_COUNT) + branches[odd_source & 1][1]
            store(path_costs, new + state * _LANE_COUNT, minimum(even_cost, odd_cost))
            parities = where(odd_cost < even_cost, parities | 1 << state, parities)
        store(trail, index + 4 * _LANE_COUNT, parities)
        old = new
    best_cost = splat(_UNREACHABLE, _LANE_COUNT)
    best_state = row_starts * 0
    for state in range(_STATE_COUNT):
        cost = load(path_costs, old + state * _LANE_COUNT, _LANE_COUNT)
        best_state = where(cost < best_cost, state, best_state)
        best_cost = minimum(cost, best_cost)
    return best_state


@helper
def _estimate_scales(coefficients: Array, gain: float, padded: Array, scales: Array) -> None:
    """Set `scales` to a mean of the neighbours' magnitudes, as they will roughly be after quantization."""
    height, width = coefficients.shape
    stride = width + 4
    for y in range(height):
        for x in range(width):
            magnitude = abs(load_scalar(coefficients, y * width + x)) * gain
            store(padded, (y + 2) * stride + x + 2, magnitude if magnitude > _DEADZONE else np.float32(0))
    for y in range(height):
        for x in range(width):
            center = (y + 2) * stride + x + 2
            near = load_scalar(padded, center - 1) + load_scalar(padded, center + 1)
            near += load_scalar(padded, center - stride) + load_scalar(padded, center + stride)
            far = load_scalar(padded, center - stride - 1) + load_scalar(padded, center - stride + 1)
            far += load_scalar(padded, center + stride - 1) + load_scalar(padded, center + stride + 1)
            far += load_scalar(padded, center - 2) + load_scalar(padded, center + 2)
            far += load_scalar(padded, center - 2 * stride) + load_scalar(padded, center + 2 * stride)
            store(scales, y * width + x, near * np.float32(0.125) + far * np.float32(0.0625))


@kernel
def _quantize_planes(
    coefficients: Array,
    gain: float,
    costs: Array,
    values: Array,
    padded: Array,
    scales: Array,
    trail: Array,
    path_costs: Array,
) -> None:
    plane_count, height, width = coefficients.shape
    lanes = load(_LANES, 0, _LANE_COUNT)
    for plane in range(plane_count):
        source = coefficients[plane]
        _estimate_scales(source, gain, padded, scales)
        for y in range(0, height, _LANE_COUNT):
            row_starts = minimum(lanes + y, height - 1) * width
            state = _search_rows(source, scales, row_starts, width, gain, costs, trail, path_costs)
            for x in range(width - 1, -1, -1):
                parity = load(trail, x * _TRAIL_SIZE + 4 * _LANE_COUNT, _LANE_COUNT) >> state & 1
                state = gather(_PREDECESSORS, parity * _STATE_COUNT + state)
                candidates = lanes + ((state & 1) * 2 + parity) * _LANE_COUNT + x * _TRAIL_SIZE
                store(trail, x * _TRAIL_SIZE, gather(trail, candidates))
            for lane in range(min(height - y, _LANE_COUNT)):
                for x in range(width):
                    index = (y + lane) * width + x
                    magnitude = load_scalar(trail, x * _TRAIL_SIZE + lane)
                    store(
                        values,
                        plane * height * width + index,
                        -magnitude if load_scalar(source, index) < 0 else magnitude,
                    )


def quantize_trellis(coefficients: Array, step: float, rate_weight: float) -> Array:
    """Return the int32 multiples of `step` on each row's cheapest path, for float32[plane, row, column].

    A bit costs `rate_weight` squared steps. A NaN stands for a skipped sample, and gets an arbitrary value.
    """
    _, height, width = coefficients.shape
    values = np.empty(coefficients.shape, np.int32)
    costs = _build_rate_table() * np.float32(rate_weight)
    padded = np.zeros((height + 4, width + 4), np.float32)
    scales = np.empty((height, width), np.float32)
    trail = np.empty(width * _TRAIL_SIZE, np.int32)
    path_costs = np.empty(2 * _STATE_COUNT * _LANE_COUNT, np.float32)
    _quantize_planes(
        coefficients,
        np.float32(1 / step),
        costs,
        values,
        padded,
        scales,
        trail,
        path_costs,
    )
    return values
