"""A perceptron with one hidden layer that learns while it codes: it corrects each sample's mean and log scale.

Encoder and decoder make the same float32 operations in the same order, so their weights stay equal on every CPU.
"""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.kernels.jit import helper, inline
from svdcodec.kernels.matmul import add_products, repeat_for_rows
from svdcodec.kernels.simd import (
    bitcast_to_float32,
    clamp,
    extract_lane,
    load,
    load_scalar,
    maximum,
    reduce_sum,
    rint,
    splat,
    sqrt,
    store,
    to_int32,
    where,
)

LANE_COUNT = 16
"""The number of samples in a group, which the network evaluates together."""
LANE_INDICES = np.arange(LANE_COUNT, dtype=np.int32)
INPUT_COUNT = 16
BANK_SIZE = 8
"""The hidden units come in banks of this many."""
MAX_BANK_COUNT = 2
BATCH_GROUP_COUNT = 4
"""The number of groups in one gradient step."""
SCALE_WEIGHTS = INPUT_COUNT * BANK_SIZE
MEAN_WEIGHTS = SCALE_WEIGHTS + BANK_SIZE
BANK_WEIGHT_COUNT = MEAN_WEIGHTS + BANK_SIZE
"""A bank's weights are [input, unit], then [unit] for the log scale, then [unit] for the mean."""

# A group's record holds its inputs and then these vectors, by offset.
_SCALE_GRADIENT = INPUT_COUNT * LANE_COUNT
_MEAN_GRADIENT = _SCALE_GRADIENT + LANE_COUNT
_ACTIVATIONS = _MEAN_GRADIENT + LANE_COUNT
RECORD_SIZE = _ACTIVATIONS + MAX_BANK_COUNT * BANK_SIZE * LANE_COUNT

_ACTIVATION_FLOORS = np.array([-1024.0] * 2 + [0.0] * (MAX_BANK_COUNT * BANK_SIZE - 2), np.float32)
"""Two units are linear in effect, and the others are rectified."""
_FINAL_RATE = 2.0**-11
_RATE_HALF_LIFE = 300
_MOMENT_DECAY = 1 - 2.0**-6
_MOMENT_FLOOR = 2.0**-10
_MAX_EDGE = 12.0
_LOG2_E = 1.442695


class Network(NamedTuple):
    weights: Array
    """float32[bank, BANK_WEIGHT_COUNT]."""
    moments: Array
    """The same shape: the running mean of each weight's squared gradient."""
    records: Array
    """float32[BATCH_GROUP_COUNT * RECORD_SIZE]: the inputs, output gradients and activations of a batch."""
    scratch: Array
    """float32: the gradient of each weight of a bank, then of each of its units in each sample of the batch."""


def create_network(weights: Array, moments: Array) -> Network:
    records = np.zeros(BATCH_GROUP_COUNT * RECORD_SIZE)
    scratch = np.zeros(BANK_WEIGHT_COUNT + BATCH_GROUP_COUNT * LANE_COUNT * BANK_SIZE)
    return Network(copy_aligned(weights), copy_aligned(moments), copy_aligned(records), copy_aligned(scratch))


@inline
def load_lanes(array: Array, index: int) -> Any:
    return load(array, index, LANE_COUNT)


@inline
def approximate_exp2(exponent: Any) -> Any:
    """2 to a power between -126 and 126, within 0.1%."""
    integer = rint(exponent)
    fraction = exponent - integer
    power = bitcast_to_float32(to_int32(integer) + 127 << 23)
    return (((fraction * 0.0555 + 0.2402) * fraction + 0.6931) * fraction + 1) * power


@helper
def _activate_units(weights: Array, records: Array, record: int, lane_count: int) -> None:
    """Store the activations of the first `lane_count` lanes, rounded up to a multiple of 8."""
    for bank in range(len(weights)):
        for first_lane in range(record, record + lane_count, 8):
            zeros = repeat_for_rows(splat(0, 8))
            weight_view = (bank * BANK_WEIGHT_COUNT, 1)
            sums = add_products(zeros, weights, weight_view, BANK_SIZE, records, (first_lane, LANE_COUNT), INPUT_COUNT)
            for offset in range(BANK_SIZE):
                unit = bank * BANK_SIZE + offset
                activation = maximum(sums[offset], load_scalar(_ACTIVATION_FLOORS, unit))
                store(records, first_lane + _ACTIVATIONS + unit * LANE_COUNT, activation)


@inline
def apply_network(network: Network, record: int, lane_count: int) -> tuple[Any, Any]:
    """Return the corrections of the log scale and of the mean for the inputs at `records[record]`."""
    _activate_units(network.weights, network.records, record, lane_count)
    scale_output = splat(0, LANE_COUNT)
    mean_output = splat(0, LANE_COUNT)
    for bank in range(len(network.weights)):
        for offset in range(BANK_SIZE):
            activation = load_lanes(network.records, record + _ACTIVATIONS + (bank * BANK_SIZE + offset) * LANE_COUNT)
            scale_output += activation * load_scalar(network.weights, bank * BANK_WEIGHT_COUNT + SCALE_WEIGHTS + offset)
            mean_output += activation * load_scalar(network.weights, bank * BANK_WEIGHT_COUNT + MEAN_WEIGHTS + offset)
    return scale_output, mean_output


@inline
def _apply_sigmoid(value: Any) -> Any:
    return 1 / (approximate_exp2(value * -_LOG2_E) + 1)


@inline
def record_gradients(
    network: Network, record: int, residual: Any, log_scale: Any, mean_unit: Any, is_coded: Any
) -> None:
    """Store the gradients of the log likelihood of a logistic distribution's bin of width 1 around `residual`."""
    bin_width = approximate_exp2(0 - log_scale)
    lower_edge = clamp((residual - 0.5) * bin_width, -_MAX_EDGE, _MAX_EDGE)
    upper_edge = clamp((residual + 0.5) * bin_width, -_MAX_EDGE, _MAX_EDGE)
    mass_below = _apply_sigmoid(lower_edge)
    mass_above = _apply_sigmoid(0 - upper_edge)
    limited_width = maximum(bin_width, 2.0**-5)
    width_term = limited_width / (approximate_exp2(limited_width * _LOG2_E) - 1)
    scale_gradient = lower_edge * mass_below - upper_edge * mass_above - width_term
    mean_gradient = (mass_below - mass_above) * bin_width * mean_unit
    store(network.records, record + _SCALE_GRADIENT, where(is_coded, scale_gradient, 0))
    store(network.records, record + _MEAN_GRADIENT, where(is_coded, clamp(mean_gradient, -_MAX_EDGE, _MAX_EDGE), 0))


@inline
def _backpropagate_outputs(network: Network, bank: int) -> None:
    """Store the gradients of a bank's output weights, and of its units as [sample, unit]."""
    records = network.records
    scratch = network.scratch
    for offset in range(BANK_SIZE):
        unit = bank * BANK_SIZE + offset
        scale_weight = load_scalar(network.weights, bank * BANK_WEIGHT_COUNT + SCALE_WEIGHTS + offset)
        mean_weight = load_scalar(network.weights, bank * BANK_WEIGHT_COUNT + MEAN_WEIGHTS + offset)
        scale_sum = splat(0, LANE_COUNT)
        mean_sum = splat(0, LANE_COUNT)
        for group in range(BATCH_GROUP_COUNT):
            record = group * RECORD_SIZE
            activation = load(records, record + _ACTIVATIONS + unit * LANE_COUNT, LANE_COUNT)
            scale_gradient = load(records, record + _SCALE_GRADIENT, LANE_COUNT)
            mean_gradient = load(records, record + _MEAN_GRADIENT, LANE_COUNT)
            scale_sum += activation * scale_gradient
            mean_sum += activation * mean_gradient
            gradient = scale_gradient * scale_weight + mean_gradient * mean_weight
            gradient = where(activation > load_scalar(_ACTIVATION_FLOORS, unit), gradient, 0)
            for lane in range(LANE_COUNT):
                sample = group * LANE_COUNT + lane
                store(scratch, BANK_WEIGHT_COUNT + sample * BANK_SIZE + offset, extract_lane(gradient, lane))
        store(scratch, SCALE_WEIGHTS + offset, reduce_sum(scale_sum))
        store(scratch, MEAN_WEIGHTS + offset, reduce_sum(mean_sum))


@inline
def _backpropagate_units(network: Network) -> None:
    """Store the gradients of a bank's input weights."""
    for first_input in range(0, INPUT_COUNT, 8):
        sums = repeat_for_rows(splat(0, 8))
        for group in range(BATCH_GROUP_COUNT):
            input_view = (group * RECORD_SIZE + first_input * LANE_COUNT, LANE_COUNT)
            gradient_view = (BANK_WEIGHT_COUNT + group * LANE_COUNT * BANK_SIZE, BANK_SIZE)
            sums = add_products(sums, network.records, input_view, 1, network.scratch, gradient_view, LANE_COUNT)
        for offset in range(8):
            store(network.scratch, (first_input + offset) * BANK_SIZE, sums[offset])


@helper
def train_network(network: Network, step_count: int) -> None:
    """Make one RMSprop step on the recorded batch, after `step_count` earlier ones."""
    learning_rate = np.float32(_FINAL_RATE + 1 / (_RATE_HALF_LIFE + step_count))
    for bank in range(len(network.weights)):
        _backpropagate_outputs(network, bank)
        _backpropagate_units(network)
        for offset in range(0, BANK_WEIGHT_COUNT, LANE_COUNT):
            index = bank * BANK_WEIGHT_COUNT + offset
            gradient = load(network.scratch, offset, LANE_COUNT)
            energy = gradient * gradient + _MOMENT_FLOOR
            moment = (load(network.moments, index, LANE_COUNT) - energy) * _MOMENT_DECAY + energy
            store(network.moments, index, moment)
            change = gradient * learning_rate / sqrt(moment)
            store(network.weights, index, load(network.weights, index, LANE_COUNT) + change)
