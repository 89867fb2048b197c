"""Two normalized least-mean-squares filters in int16, a slow and a fast one, which share their inputs.

Each lane has its own weights. After each step it averages them with those of the lane above, so a filter adapts to the
samples on its left and to those above it. An int32 lane holds a pair of inputs or of weights.
"""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.entropy.distribution import LANE_COUNT
from svdcodec.kernels.integer_simd import (
    broadcast_int32,
    join_pairs,
    multiply_add_pairs,
    multiply_high,
    pack_pairs,
    split_pairs,
)
from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import clamp, load, store, to_float32, to_int32, where
from svdcodec.layouts.exact.predictive.wavefront import get_upper_lanes

INPUT_ONE = 1 << 7
"""The integer that stands for one local scale in an input."""
MAX_INPUT = 6.0
"""The bound of inputs and outputs, in local scales."""

_WEIGHT_ONE = 1 << 13
_MAX_ERROR = 3.0
_MIN_ENERGY = 20 * INPUT_ONE**2
_SLOW_RATE = 0.15
_FAST_RATE = 0.7
_INPUT_SHIFT = 5
"""In an update, the inputs are shifted to fill 16 bits, so that the gain fits in 16 bits too."""
_GAIN_UNIT = 2 * _WEIGHT_ONE * INPUT_ONE << 16 - _INPUT_SHIFT

# Offsets in the array of weights. With the gains in registers, LLVM would split `multiply_high` across its loop.
_SLOW_GAIN = 0 * LANE_COUNT
_FAST_GAIN = 1 * LANE_COUNT
_SLOW_WEIGHTS = 2 * LANE_COUNT
_FAST_WEIGHTS = 3 * LANE_COUNT


def create_filter_weights(input_count: int) -> Array:
    """Return int32 rows of LANE_COUNT: the two gains, then the slow and the fast weights of each pair of inputs."""
    return copy_aligned(np.zeros((input_count + 2) * LANE_COUNT), np.int32)


@inline
def apply_filters(weights: Array, inputs: Array) -> tuple[Any, Any, Any]:
    """Return the slow and the fast filter's outputs in local scales, and the inverse energy of `inputs`."""
    energy = broadcast_int32(_MIN_ENERGY, load(inputs, 0, LANE_COUNT))
    slow_sum = broadcast_int32(0, energy)
    fast_sum = slow_sum
    for index in range(0, len(weights) // 2 - LANE_COUNT, LANE_COUNT):
        pairs = load(inputs, index, LANE_COUNT)
        slow_sum += multiply_add_pairs(pairs, load(weights, 2 * index + _SLOW_WEIGHTS, LANE_COUNT))
        fast_sum += multiply_add_pairs(pairs, load(weights, 2 * index + _FAST_WEIGHTS, LANE_COUNT))
        energy += multiply_add_pairs(pairs, pairs)
    slow_output = clamp(to_float32(slow_sum) * (1 / (INPUT_ONE * _WEIGHT_ONE)), -MAX_INPUT, MAX_INPUT)
    fast_output = clamp(to_float32(fast_sum) * (1 / (INPUT_ONE * _WEIGHT_ONE)), -MAX_INPUT, MAX_INPUT)
    return slow_output, fast_output, 1 / to_float32(energy)


@inline
def _compute_gain(error: Any, factor: Any) -> Any:
    gain = to_int32(clamp(error, -_MAX_ERROR, _MAX_ERROR) * factor)
    return pack_pairs(gain, gain)


@inline
def _update_row(weights: Array, index: int, shifted_inputs: Any, gain_index: int) -> None:
    doubled_changes = multiply_high(shifted_inputs, split_pairs(load(weights, gain_index, LANE_COUNT)))
    own = load(weights, index, LANE_COUNT)
    total = split_pairs(own) + split_pairs(get_upper_lanes(own))
    # The 1 cancels the bias of both truncations.
    store(weights, index, join_pairs(total + doubled_changes + 1 >> 1))


@inline
def update_filters(
    weights: Array, inputs: Array, inverse_energy: Any, slow_error: Any, fast_error: Any, is_active: Any
) -> None:
    """Adapt the filters to their errors, which are in local scales."""
    factor = where(is_active, inverse_energy * _GAIN_UNIT, 0)
    store(weights, _SLOW_GAIN, _compute_gain(slow_error, factor * _SLOW_RATE))
    store(weights, _FAST_GAIN, _compute_gain(fast_error, factor * _FAST_RATE))
    for index in range(0, len(weights) // 2 - LANE_COUNT, LANE_COUNT):
        shifted_inputs = split_pairs(load(inputs, index, LANE_COUNT)) << _INPUT_SHIFT
        _update_row(weights, 2 * index + _SLOW_WEIGHTS, shifted_inputs, _SLOW_GAIN)
        _update_row(weights, 2 * index + _FAST_WEIGHTS, shifted_inputs, _FAST_GAIN)
