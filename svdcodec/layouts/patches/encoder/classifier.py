"""A small trained network that ranks a node's transform types from its lowest DCT coefficients."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, allocate_aligned, copy_aligned
from svdcodec.format.model import CLASSIFIER_LAYER_COUNT, DCT_STRIDE, SIZE_COUNT, TRANSFORM_TYPE_COUNT, Model
from svdcodec.kernels.jit import inline, kernel
from svdcodec.kernels.matmul import FIXED_POINT_NORM, matmul, pack_int16_pairs
from svdcodec.kernels.simd import (
    approximate_log2,
    clamp,
    load,
    load_scalar,
    reduce_max,
    reduce_sum,
    rint,
    splat,
    store,
    to_int32,
    where,
)

INPUT_SIDES = (8, 16, 16)
"""By size index: the side of the square of DCT coefficients that the network reads."""
WEIGHT_FRACTION_BITS = 9
BATCH_SIZE = 64
_ACTIVATION_SCALE = 512
"""Hidden activations are int16, in these fractions."""
_TRANSFORM_TYPES = np.arange(TRANSFORM_TYPE_COUNT, dtype=np.int32)
_LANES = 16


class _Layer(NamedTuple):
    weights: Array
    """int32 [input pair, output], from `pack_int16_pairs`."""
    biases: Array


class _Scratch(NamedTuple):
    activations: Array
    """int16 [node, input] of the current layer."""
    activation_pairs: Array
    """The same memory as int32."""
    units: Array
    """float32 [node]: the value of an activation of 1."""
    outputs: Array
    """float32 [node, output]"""


def load_classifier(model: Model, size_index: int) -> tuple[Array, ...]:
    """Return each layer as [input, output], with the bias as its last row."""
    names = (f"classifier_{size_index}_{layer}" for layer in range(CLASSIFIER_LAYER_COUNT))
    return tuple(model.read_fixed_point(name, WEIGHT_FRACTION_BITS) for name in names)


@lru_cache(2 * SIZE_COUNT)
def _pack_layers(model: Model, size_index: int) -> tuple[_Layer, ...]:
    return tuple(
        _Layer(copy_aligned(pack_int16_pairs(layer[:-1].T * 2**WEIGHT_FRACTION_BITS).T, np.int32), layer[-1])
        for layer in load_classifier(model, size_index)
    )


@inline
def _load_inputs(dct_coefficients: Array, offset: int, side: int, row: int, scratch: _Scratch) -> None:
    """Scale a node's coefficients to a norm that fits in int16."""
    energies = splat(1, 8)
    for u in range(side):
        for v in range(0, side, 8):
            inputs = load(dct_coefficients, offset + u * DCT_STRIDE + v, 8)
            energies += inputs * inputs
    scale = np.float32(FIXED_POINT_NORM) / np.sqrt(reduce_sum(energies))
    store(scratch.units, row, 1 / scale)
    for u in range(side):
        for v in range(0, side, 8):
            inputs = load(dct_coefficients, offset + u * DCT_STRIDE + v, 8)
            store(scratch.activations, (row * side + u) * side + v, to_int32(rint(inputs * scale)))


@inline
def _apply_layer(layer: _Layer, layer_index: int, row_count: int, scratch: _Scratch) -> None:
    """The first layer's activation is log2(1 + x²), the second's is ReLU, and the last has none."""
    pair_count, output_count = layer.weights.shape
    output_view = (0, output_count)
    shape = (row_count, pair_count, output_count)
    matmul(
        scratch.activation_pairs, (0, pair_count), 1, layer.weights, output_view, scratch.outputs, output_view, shape
    )
    for row in range(row_count):
        unit = load_scalar(scratch.units, row) if layer_index == 0 else np.float32(1 / _ACTIVATION_SCALE)
        unit *= np.float32(2.0**-WEIGHT_FRACTION_BITS)
        for column in range(0, output_count, _LANES):
            offset = row * output_count + column
            x = load(scratch.outputs, offset, _LANES) * unit + load(layer.biases, column, _LANES)
            if layer_index == CLASSIFIER_LAYER_COUNT - 1:
                store(scratch.outputs, offset, x)
                continue
            if layer_index == 0:
                x = approximate_log2(x * x + 1)
            store(scratch.activations, offset, to_int32(clamp(x * _ACTIVATION_SCALE + 0.5, 0, (1 << 15) - 1)))


@inline
def _select_highest(outputs: Array, score_offset: int, output: Array, output_row: int) -> None:
    scores = clamp(load(outputs, score_offset, TRANSFORM_TYPE_COUNT), -1000, 1000)
    keys = to_int32(scores * 4096) << 8 | load(_TRANSFORM_TYPES, 0, TRANSFORM_TYPE_COUNT)
    for rank in range(output.shape[1]):
        best_key = reduce_max(keys)
        store(output, output_row * output.shape[1] + rank, best_key & TRANSFORM_TYPE_COUNT - 1)
        keys = where(keys == best_key, -(1 << 31), keys)


@kernel
def _classify(
    dct_coefficients: Array, offsets: Array, side: int, layers: tuple[_Layer, ...], output: Array, scratch: _Scratch
) -> None:
    for first in range(0, len(offsets), BATCH_SIZE):
        count = min(BATCH_SIZE, len(offsets) - first)
        for row in range(count):
            _load_inputs(dct_coefficients, load_scalar(offsets, first + row), side, row, scratch)
        for layer_index in range(CLASSIFIER_LAYER_COUNT):
            _apply_layer(layers[layer_index], layer_index, count, scratch)
        for row in range(count):
            _select_highest(scratch.outputs, row * TRANSFORM_TYPE_COUNT, output, first + row)


def predict_candidates(dct_coefficients: Array, offsets: Array, size_index: int, count: int, model: Model) -> Array:
    """Return uint8 [node, count]: the likeliest transform types, best first, of the nodes at `offsets`."""
    transform_types = np.empty((len(offsets), count), np.uint8)
    activations = allocate_aligned(BATCH_SIZE * TRANSFORM_TYPE_COUNT, np.int16)
    scratch = _Scratch(
        activations, activations.view(np.int32), allocate_aligned(BATCH_SIZE), allocate_aligned(len(activations))
    )
    layers = _pack_layers(model, size_index)
    _classify(dct_coefficients, offsets, INPUT_SIDES[size_index], layers, transform_types, scratch)
    return transform_types
