"""Train a network with Adam, to minimize the code length of batches. The result is the same on every CPU.

The examples are snapshots of `activations` and `batch` that a codec takes just before `apply_network`, with the
VALUE field filled. So the features that a network is trained on are computed by the code that uses it.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.entropy.candidate_coder import (
    DECAY_EXPONENT,
    DISTANCE_WEIGHT,
    MAX_LOG_BOOST,
    compute_decay_base,
    compute_mass,
)
from svdcodec.entropy.distribution import (
    FLOAT_ONE_BITS,
    LANE_COUNT,
    LOG_SCALE,
    MANTISSA_MASK,
    MANTISSA_ONE,
    MAX_LOG_SCALE,
    MAX_SHAPE,
    MEAN,
    MEAN_TERMS,
    MIN_LOG_SCALE,
    MIN_SHAPE,
    QUADRATIC_WEIGHT,
    SHAPE,
    VALUE,
    Distribution,
    compute_exp2,
    compute_log2,
    create_batch,
    get_bins,
    load_distribution,
)
from svdcodec.entropy.network import ACTIVATION_ONE, FIRST_MEAN_OUTPUT, WEIGHT_ONE
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.simd import (
    absolute,
    bitcast_to_float32,
    bitcast_to_int32,
    clamp,
    load,
    load_scalar,
    maximum,
    reduce_sum,
    splat,
    sqrt,
    store,
    to_float32,
    where,
)

_LN2 = 0.6931471805599453
_MIN_PROBABILITY = 2.0**-22
"""About the cost of an escape."""
_MAX_WEIGHT = 32767 / WEIGHT_ONE
_MAX_DELTA = 16.0
_MOMENTUM_DECAY = 0.9
_VARIANCE_DECAY = 0.99
_WARMUP_FRACTION = 0.05


class Examples(NamedTuple):
    features: Array
    """int32[batch_count, feature_count / 2 × LANE_COUNT]."""
    batches: Array
    """float32[batch_count, batch size]."""


class _Workspace(NamedTuple):
    widths: Array
    weights: Array
    """float32: the layers one after another, each [input_count + 1, output_count]."""
    gradients: Array
    """float32[len(weights), 8]: partial sums of the gradient."""
    activations: Array
    """float32[row, LANE_COUNT]: each layer's inputs followed by a row of ones, then the outputs."""
    deltas: Array
    """The gradient with respect to each row of `activations`."""
    batch: Array
    mean_term_count: int


def create_examples(batch_count: int, feature_count: int, mean_term_count: int) -> Examples:
    features = np.zeros((batch_count, feature_count // 2 * LANE_COUNT), np.int32)
    return Examples(features, np.zeros((batch_count, MEAN_TERMS + mean_term_count * LANE_COUNT), np.float32))


@helper
def store_example(examples: Examples, index: int, activations: Array, batch: Array) -> None:
    feature_size = examples.features.shape[1]
    for offset in range(0, feature_size, LANE_COUNT):
        store(examples.features, index * feature_size + offset, load(activations, offset, LANE_COUNT))
    for offset in range(0, examples.batches.shape[1], LANE_COUNT):
        store(examples.batches, index * examples.batches.shape[1] + offset, load(batch, offset, LANE_COUNT))


def shuffle_examples(parts: Sequence[Examples], random: np.random.Generator) -> Examples:
    """Concatenate `parts`, and shuffle each lane on its own, so that a batch mixes unrelated examples."""
    examples = Examples(*map(np.concatenate, zip(*parts, strict=True)))
    for lane in range(LANE_COUNT):
        order = random.permutation(len(examples.batches))
        for array in examples:
            array[:, lane::LANE_COUNT] = np.ascontiguousarray(array[:, lane::LANE_COUNT])[order]
    return examples


def initialize_layers(widths: Sequence[int], random: np.random.Generator) -> list[Array]:
    """Return random int16 layers for `widths`, the numbers of features and of each layer's outputs."""
    layers = []
    for input_count, output_count in pairwise(widths):
        layer = np.zeros((input_count + 1, output_count), np.int16)
        layer[:-1] = random.normal(0, WEIGHT_ONE / np.sqrt(input_count), layer[:-1].shape)
        layers.append(layer)
    layers[-1] //= 8
    return layers


@inline
def _differentiate_cdf(distribution: Distribution, position: Any, weight: Any) -> tuple[Any, Any, Any, Any]:
    """Return `weight` times the CDF minus its step at the center, and the derivatives of that product.

    They are with respect to the center, the log scale and the shape.
    """
    offset = position - distribution.center
    distance = absolute(offset) * distribution.rate
    warped = compute_log2(distance + 1) * distribution.inverse_shape
    tail = compute_exp2(maximum(-1 - warped * (warped * QUADRATIC_WEIGHT + 1), -60)) * weight
    signed_tail = where(offset < 0, tail, 0 - tail)
    bits = bitcast_to_int32(distance + 1)
    log_slope = 4 / 3 - to_float32(bits & MANTISSA_MASK) * (2 / 3 / MANTISSA_ONE)
    warp_slope = (
        log_slope * bitcast_to_float32(2 * FLOAT_ONE_BITS - (bits & -MANTISSA_ONE)) * distribution.inverse_shape
    )
    decay = (warped * (2 * QUADRATIC_WEIGHT) + 1) * _LN2
    by_center = 0 - tail * decay * warp_slope * distribution.rate
    by_log_scale = signed_tail * decay * warp_slope * distance * _LN2
    return signed_tail, by_center, by_log_scale, signed_tail * decay * warped * _LN2 - by_log_scale


@inline
def _mask_outward_gradient(gradient: Any, values: Any, lower: float, upper: float) -> Any:
    return where((values - clamp(values, lower, upper)) * gradient < 0, 0, gradient)


@inline
def _apply_outputs(workspace: _Workspace, output_start: int) -> None:
    batch = workspace.batch
    outputs = workspace.activations
    store(batch, LOG_SCALE, load(batch, LOG_SCALE, LANE_COUNT) + load(outputs, output_start, LANE_COUNT))
    store(batch, SHAPE, load(batch, SHAPE, LANE_COUNT) + load(outputs, output_start + LANE_COUNT, LANE_COUNT))
    for offset in range(0, workspace.mean_term_count * LANE_COUNT, LANE_COUNT):
        weight = load(outputs, output_start + FIRST_MEAN_OUTPUT * LANE_COUNT + offset, LANE_COUNT)
        store(batch, MEAN, load(batch, MEAN, LANE_COUNT) + load(batch, MEAN_TERMS + offset, LANE_COUNT) * weight)


@inline
def _differentiate_candidate(
    workspace: _Workspace, distribution: Distribution, output_start: int, offset: int
) -> tuple[Any, Any, Any, Any]:
    """For the candidate at `offset` among the terms: its bin, its mass, its distance z, and -d log(mass) / dz."""
    bins = get_bins(distribution, workspace.batch, MEAN_TERMS + offset)
    log_boost = load(workspace.activations, output_start + FIRST_MEAN_OUTPUT * LANE_COUNT + offset, LANE_COUNT)
    distance, decay_base = compute_decay_base(distribution, bins)
    slope = distance * (2 * DECAY_EXPONENT * DISTANCE_WEIGHT) / (distance * distance * DISTANCE_WEIGHT + 1)
    return bins, compute_mass(decay_base, log_boost), distance, slope


@helper
def _differentiate_loss(workspace: _Workspace, output_start: int) -> float:
    """Apply the outputs to the batch, store the outputs' deltas, and return the code length in bits."""
    _apply_outputs(workspace, output_start)
    batch = workspace.batch
    distribution = load_distribution(batch)
    bins = get_bins(distribution, batch, VALUE)
    has_start = where(bins == 0, 0, 1)
    has_end = where(bins == distribution.span >> distribution.shift, 0, 1)
    start = _differentiate_cdf(distribution, to_float32(bins), has_start)
    end = _differentiate_cdf(distribution, to_float32(bins + 1), has_end)
    start_step = where(to_float32(bins) < distribution.center, 0, has_start)
    end_step = where(to_float32(bins + 1) < distribution.center, 1 - has_end, 1)
    mass = maximum(end_step - start_step + end[0] - start[0], 0)
    total_mass = splat(1, LANE_COUNT)
    candidate_offsets = range(workspace.mean_term_count * LANE_COUNT, len(batch) - MEAN_TERMS, LANE_COUNT)
    for offset in candidate_offsets:
        candidate_bins, candidate_mass, _, _ = _differentiate_candidate(workspace, distribution, output_start, offset)
        mass += where(candidate_bins == bins, candidate_mass, 0)
        total_mass += candidate_mass
    mass += total_mass * _MIN_PROBABILITY
    by_mass = -1 / mass
    by_center = (end[1] - start[1]) * by_mass
    by_log_scale = (end[2] - start[2]) * by_mass
    by_shape = (end[3] - start[3]) * by_mass
    term_start = output_start + FIRST_MEAN_OUTPUT * LANE_COUNT
    for offset in candidate_offsets:
        candidate_bins, candidate_mass, distance, slope = _differentiate_candidate(
            workspace, distribution, output_start, offset
        )
        by_candidate = where(candidate_bins == bins, by_mass, 0) + 1 / total_mass + by_mass * _MIN_PROBABILITY
        by_log_mass = candidate_mass * by_candidate
        by_center += by_log_mass * slope * (distribution.rate * distribution.inverse_shape)
        by_log_scale += by_log_mass * slope * distance * _LN2
        log_boost = load(workspace.activations, term_start + offset, LANE_COUNT)
        by_log_boost = _mask_outward_gradient(by_log_mass * _LN2, log_boost, -MAX_LOG_BOOST, MAX_LOG_BOOST)
        store(workspace.deltas, term_start + offset, by_log_boost)
    log_scale = load(batch, LOG_SCALE, LANE_COUNT)
    store(workspace.deltas, output_start, _mask_outward_gradient(by_log_scale, log_scale, MIN_LOG_SCALE, MAX_LOG_SCALE))
    by_shape = _mask_outward_gradient(by_shape, load(batch, SHAPE, LANE_COUNT), MIN_SHAPE, MAX_SHAPE)
    store(workspace.deltas, output_start + LANE_COUNT, by_shape)
    by_mean = by_center / to_float32(1 << distribution.shift)
    for offset in range(0, workspace.mean_term_count * LANE_COUNT, LANE_COUNT):
        by_weight = by_mean * load(batch, MEAN_TERMS + offset, LANE_COUNT)
        store(workspace.deltas, term_start + offset, clamp(by_weight, -_MAX_DELTA, _MAX_DELTA))
    return reduce_sum(to_float32(distribution.shift) - compute_log2(mass / total_mass))


@inline
def _combine_rows(
    rows: Array, row_start: int, row_count: int, weights: Array, weight_index: int, row_stride: int, pair_stride: int
) -> tuple[Any, Any]:
    """Return two weighted sums of `rows`. The second one's weights are `pair_stride` after the first one's."""
    first = splat(0, LANE_COUNT)
    second = splat(0, LANE_COUNT)
    for row_index in range(row_count):
        row = load(rows, row_start + row_index * LANE_COUNT, LANE_COUNT)
        first += row * load_scalar(weights, weight_index + row_index * row_stride)
        second += row * load_scalar(weights, weight_index + row_index * row_stride + pair_stride)
    return first, second


@helper
def _run_forward(workspace: _Workspace, examples: Examples, index: int) -> float:
    """Evaluate one batch of examples, and return its code length in bits."""
    widths = workspace.widths
    activations = workspace.activations
    feature_size = examples.features.shape[1]
    for offset in range(0, feature_size, LANE_COUNT):
        pairs = load(examples.features, index * feature_size + offset, LANE_COUNT)
        store(activations, 2 * offset, to_float32(pairs << 16 >> 16) * (1 / ACTIVATION_ONE))
        store(activations, 2 * offset + LANE_COUNT, to_float32(pairs >> 16) * (1 / ACTIVATION_ONE))
    for offset in range(0, len(workspace.batch), LANE_COUNT):
        store(workspace.batch, offset, load(examples.batches, index * len(workspace.batch) + offset, LANE_COUNT))
    input_start = 0
    weight_start = 0
    for layer_index in range(1, len(widths)):
        row_count = load_scalar(widths, layer_index - 1) + 1
        output_count = load_scalar(widths, layer_index)
        output_start = input_start + row_count * LANE_COUNT
        floor = 0.0 if layer_index < len(widths) - 1 else -np.inf
        for unit in range(0, output_count, 2):
            sums = _combine_rows(
                activations, input_start, row_count, workspace.weights, weight_start + unit, output_count, 1
            )
            store(activations, output_start + unit * LANE_COUNT, maximum(sums[0], floor))
            store(activations, output_start + (unit + 1) * LANE_COUNT, maximum(sums[1], floor))
        input_start = output_start
        weight_start += row_count * output_count
    return _differentiate_loss(workspace, input_start)


@inline
def _accumulate_gradients(
    workspace: _Workspace, input_index: int, output_start: int, output_count: int, index: int
) -> None:
    """Add the products of one input row and each output's deltas to the partial sums from `index` on."""
    activations = workspace.activations
    deltas = workspace.deltas
    inputs0 = load(activations, input_index, 8)
    inputs1 = load(activations, input_index + 8, 8)
    inputs2 = load(activations, input_index + 16, 8)
    inputs3 = load(activations, input_index + 24, 8)
    for unit in range(output_count):
        offset = output_start + unit * LANE_COUNT
        low_sum = inputs0 * load(deltas, offset, 8) + inputs1 * load(deltas, offset + 8, 8)
        high_sum = inputs2 * load(deltas, offset + 16, 8) + inputs3 * load(deltas, offset + 24, 8)
        store(
            workspace.gradients,
            8 * (index + unit),
            load(workspace.gradients, 8 * (index + unit), 8) + (low_sum + high_sum),
        )


@helper
def _run_backward(workspace: _Workspace) -> None:
    widths = workspace.widths
    activations = workspace.activations
    deltas = workspace.deltas
    output_start = len(activations) - load_scalar(widths, len(widths) - 1) * LANE_COUNT
    weight_start = len(workspace.weights)
    for layer_index in range(len(widths) - 1, 0, -1):
        input_count = load_scalar(widths, layer_index - 1)
        output_count = load_scalar(widths, layer_index)
        input_start = output_start - (input_count + 1) * LANE_COUNT
        weight_start -= (input_count + 1) * output_count
        for row in range(input_count + 1):
            _accumulate_gradients(
                workspace, input_start + row * LANE_COUNT, output_start, output_count, weight_start + row * output_count
            )
        for row in range(0, input_count if layer_index > 1 else 0, 2):
            sums = _combine_rows(
                deltas,
                output_start,
                output_count,
                workspace.weights,
                weight_start + row * output_count,
                1,
                output_count,
            )
            offset = input_start + row * LANE_COUNT
            store(deltas, offset, where(load(activations, offset, LANE_COUNT) > 0, sums[0], 0))
            offset += LANE_COUNT
            store(deltas, offset, where(load(activations, offset, LANE_COUNT) > 0, sums[1], 0))
        output_start = input_start


@kernel
def _run_adam(
    workspace: _Workspace, examples: Examples, schedule: Array, learning_rates: Array, moments: Array
) -> None:
    """Take a step for each row of `schedule`, which lists batch indices. `moments` is float32[3, weight_count]."""
    weights = workspace.weights
    variance_bias = 1.0
    for step in range(len(schedule)):
        for index in schedule[step]:
            _run_forward(workspace, examples, index)
            _run_backward(workspace)
        variance_bias *= _VARIANCE_DECAY
        for index in range(len(weights)):
            store(moments, 2 * len(weights) + index, reduce_sum(load(workspace.gradients, 8 * index, 8)))
            store(workspace.gradients, 8 * index, splat(0, 8))
        for index in range(0, len(weights), 2):
            gradient = load(moments, 2 * len(weights) + index, 2)
            momentum = load(moments, index, 2) * _MOMENTUM_DECAY + gradient * (1 - _MOMENTUM_DECAY)
            variance = load(moments, len(weights) + index, 2) * _VARIANCE_DECAY + gradient * gradient * (
                1 - _VARIANCE_DECAY
            )
            # The offsets keep the moments of a dead unit from becoming subnormal, which is slow.
            store(moments, index, momentum + 1e-20)
            store(moments, len(weights) + index, variance + 1e-12)
            change = momentum * learning_rates[step] / sqrt(variance * (1 / (1 - variance_bias)) + 1e-6)
            store(weights, index, clamp(load(weights, index, 2) - change, -_MAX_WEIGHT, _MAX_WEIGHT))


@kernel
def _sum_code_lengths(workspace: _Workspace, examples: Examples) -> float:
    bit_count = 0.0
    for index in range(len(examples.batches)):
        bit_count += _run_forward(workspace, examples, index)
    return bit_count


def _create_workspace(layers: Sequence[Array], candidate_count: int) -> _Workspace:
    widths = np.array([len(layer) - 1 for layer in layers] + [layers[-1].shape[1]], np.int64)
    weights = np.concatenate([layer.ravel() for layer in layers]).astype(np.float32) / WEIGHT_ONE
    activations = copy_aligned(np.ones((widths.sum() + len(layers)) * LANE_COUNT))
    gradients = copy_aligned(np.zeros((len(weights), 8)))
    term_count = layers[-1].shape[1] - FIRST_MEAN_OUTPUT
    batch = create_batch(term_count)
    return _Workspace(
        widths, weights, gradients, activations, copy_aligned(activations), batch, term_count - candidate_count
    )


def measure_code_length(layers: Sequence[Array], examples: Examples, candidate_count: int = 0) -> float:
    """Return the bits that `examples` take under int16 `layers`, to within about 0.01 a value."""
    return _sum_code_lengths(_create_workspace(layers, candidate_count), examples)


def train_layers(
    layers: Sequence[Array],
    examples: Examples,
    step_count: int,
    random: np.random.Generator,
    batches_per_step: int = 32,
    learning_rate: float = 0.005,
    candidate_count: int = 0,
) -> list[Array]:
    """Return int16 `layers` after `step_count` steps. The rate rises to `learning_rate`, then falls linearly to 0."""
    workspace = _create_workspace(layers, candidate_count)
    batch_count = len(examples.batches)
    epoch_count = -(-step_count * batches_per_step // batch_count)
    order = np.concatenate([random.permutation(batch_count) for _ in range(epoch_count)])
    schedule = order[: step_count * batches_per_step].reshape(step_count, batches_per_step)
    progress = (np.arange(step_count) + 0.5) / step_count
    learning_rates = learning_rate * np.minimum(progress / _WARMUP_FRACTION, 1 - progress)
    _run_adam(workspace, examples, schedule, learning_rates, np.zeros((3, len(workspace.weights)), np.float32))
    weights = np.rint(workspace.weights * WEIGHT_ONE).astype(np.int16)
    parts = np.split(weights, np.cumsum([layer.size for layer in layers[:-1]]))
    return [part.reshape(layer.shape) for part, layer in zip(parts, layers, strict=True)]
