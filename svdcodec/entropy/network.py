"""A small multilayer perceptron in 16-bit integers that refines the distributions of a batch.

An int32 lane holds two int16 inputs, so that one x86 instruction makes 16 multiply-adds. Sums wrap around, so they
do not depend on their order. `spec/distribution.md` is the definition.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.entropy.distribution import LANE_COUNT, LOG_SCALE, MEAN, MEAN_TERMS, SHAPE
from svdcodec.kernels.integer_simd import broadcast_int32, multiply_add_pairs, pack_pairs, rectify_pairs
from svdcodec.kernels.jit import helper, inline
from svdcodec.kernels.simd import load, load_scalar, store, to_float32

ACTIVATION_ONE = 1 << 8
"""The integer that stands for 1.0 in a feature or a hidden activation."""
WEIGHT_BITS = 12
WEIGHT_ONE = 1 << WEIGHT_BITS
"""The integer that stands for 1.0 in a weight or a bias, so that both lie in [-8, 8)."""
FIRST_MEAN_OUTPUT = 2
"""The outputs are corrections of the log scale and of the shape, then a weight for each mean term, and then a
log boost for each candidate."""

_OUTPUT_UNIT = 1 / (ACTIVATION_ONE * WEIGHT_ONE)
_NO_CONSTANT_FEATURES = np.zeros((1, 0), np.int16)


class Network(NamedTuple):
    widths: Array
    """int64: the number of features that vary by lane, and of each layer's outputs. All are even."""
    weights: Array
    """int32: for each pair of outputs and then each pair of inputs, a pair of int16 for either output."""
    biases: Array
    """int32[context_count, unit_count]."""
    mean_term_count: int


def create_network(
    layers: Sequence[Array], constant_features: Array = _NO_CONSTANT_FEATURES, candidate_count: int = 0
) -> Network:
    """Pack layers, each int16[input_count + 1, output_count] with the biases in its last row.

    `constant_features` is int16[context_count, count]: the first layer's last inputs in each context. They are folded
    into its biases, so they take no time.
    """
    context_count, constant_count = constant_features.shape
    feature_count = len(layers[0]) - 1 - constant_count
    matrices = [layers[0][:feature_count], *(layer[:-1] for layer in layers[1:])]
    weights = [matrix.reshape(len(matrix) // 2, 2, -1, 2).transpose(2, 0, 3, 1).ravel() for matrix in matrices]
    biases = np.tile(
        np.concatenate([layer[-1] for layer in layers], dtype=np.int32) * ACTIVATION_ONE, (context_count, 1)
    )
    biases[:, : layers[0].shape[1]] += constant_features.astype(np.int32) @ layers[0][feature_count:-1]
    widths = np.array([feature_count, *(layer.shape[1] for layer in layers)], np.int64)
    mean_term_count = layers[-1].shape[1] - FIRST_MEAN_OUTPUT - candidate_count
    return Network(widths, np.concatenate(weights, dtype="<i2").view("<i4"), biases, mean_term_count)


def create_activations(network: Network) -> Array:
    """Return the scratch array of one batch. It starts with the features, which `apply_network` leaves unchanged."""
    widths = network.widths.tolist()
    return copy_aligned(np.zeros((sum(widths) + widths[-1]) // 2 * LANE_COUNT), np.int32)


@inline
def store_feature_pair(activations: Array, pair_index: int, first: Any, second: Any) -> None:
    """Set features 2 × pair_index and the next from int32 lanes, which wrap around to int16."""
    store(activations, pair_index * LANE_COUNT, pack_pairs(first, second))


@helper
def apply_network(network: Network, context_index: int, activations: Array, batch: Array) -> None:
    """Refine the batch's LOG_SCALE, SHAPE and MEAN, from the features in `activations`.

    In the batch, the mean terms are followed by any candidates, and those by the log boosts, which this fills.
    """
    widths, weights, biases, mean_term_count = network
    mean = load(batch, MEAN, LANE_COUNT)
    weight_index = 0
    bias_index = context_index * biases.shape[1]
    input_start = 0
    for layer_index in range(1, len(widths)):
        input_end = input_start + load_scalar(widths, layer_index - 1) * (LANE_COUNT // 2)
        for pair_index in range(load_scalar(widths, layer_index) >> 1):
            first = broadcast_int32(load_scalar(biases, bias_index), mean)
            second = broadcast_int32(load_scalar(biases, bias_index + 1), mean)
            bias_index += 2
            input_index = input_start
            while input_index < input_end:
                inputs = load(activations, input_index, LANE_COUNT)
                first += multiply_add_pairs(inputs, broadcast_int32(load_scalar(weights, weight_index), mean))
                second += multiply_add_pairs(inputs, broadcast_int32(load_scalar(weights, weight_index + 1), mean))
                weight_index += 2
                input_index += LANE_COUNT
            if layer_index < len(widths) - 1:
                outputs = rectify_pairs(pack_pairs(first >> WEIGHT_BITS, second >> WEIGHT_BITS))
                store(activations, input_end + pair_index * LANE_COUNT, outputs)
            else:
                store(activations, input_end + 2 * pair_index * LANE_COUNT, first)
                store(activations, input_end + (2 * pair_index + 1) * LANE_COUNT, second)
        input_start = input_end
    store(batch, LOG_SCALE, load(batch, LOG_SCALE, LANE_COUNT) + _load_output(activations, input_start, 0))
    store(batch, SHAPE, load(batch, SHAPE, LANE_COUNT) + _load_output(activations, input_start, 1))
    for term_index in range(mean_term_count):
        term = load(batch, MEAN_TERMS + term_index * LANE_COUNT, LANE_COUNT)
        mean += term * _load_output(activations, input_start, FIRST_MEAN_OUTPUT + term_index)
    store(batch, MEAN, mean)
    term_count = load_scalar(widths, len(widths) - 1) - FIRST_MEAN_OUTPUT
    for term_index in range(mean_term_count, term_count):
        log_boost = _load_output(activations, input_start, FIRST_MEAN_OUTPUT + term_index)
        store(batch, MEAN_TERMS + (term_count + term_index - mean_term_count) * LANE_COUNT, log_boost)


@inline
def _load_output(activations: Array, output_start: int, output_index: int) -> Any:
    return to_float32(load(activations, output_start + output_index * LANE_COUNT, LANE_COUNT)) * _OUTPUT_UNIT
