"""Train the network that ranks transform types, from the cost that every type would have had."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.model import FLIP, MIRROR, SYMMETRY_COUNT, TRANSFORM_TYPE_COUNT, TRANSPOSE, get_symmetry_signs

HIDDEN_SIZES = (128, 96)
BATCH_SIZE = 512
PEAK_LEARNING_RATE = 0.004
WARMUP_STEP_COUNT = 60
WEIGHT_DECAY = 0.02
MAX_LOGIT_RANGE = 30


class Examples(NamedTuple):
    inputs: Array
    """[node, DCT coefficient]"""
    regrets: Array
    """[node, transform type]: the bits that each type loses to the best."""


def concatenate_examples(parts: list[Examples]) -> Examples:
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def _apply_symmetry(examples: Examples, symmetry: int) -> Examples:
    """Return the examples for the same nodes mirrored, flipped and then transposed."""
    side = round(examples.inputs.shape[1] ** 0.5)
    u, v = np.ogrid[:side, :side]
    inputs = examples.inputs.reshape(-1, side, side) * get_symmetry_signs(u, v, symmetry)
    types = np.arange(TRANSFORM_TYPE_COUNT)
    exchanged_bits = (symmetry & MIRROR) << 1 | (symmetry & FLIP) >> 1
    regrets = examples.regrets[:, types ^ np.where(types & TRANSPOSE, exchanged_bits, symmetry & (MIRROR | FLIP))]
    if symmetry & TRANSPOSE:
        inputs = inputs.swapaxes(1, 2)
        regrets = regrets[:, types ^ TRANSPOSE]
    return Examples(inputs.reshape(len(inputs), -1), regrets)


def _apply_layer(inputs: Array, layer: Array) -> Array:
    return inputs @ layer[:-1] + layer[-1]


def _compute_softmax(logits: Array) -> Array:
    weights = np.exp(np.maximum(logits - logits.max(1, keepdims=True), -MAX_LOGIT_RANGE))
    return weights / weights.sum(1, keepdims=True)


class ClassifierTrainer:
    def __init__(self, input_count: int) -> None:
        self.random = np.random.default_rng(0)
        self.layers = [
            (self.random.standard_normal((inputs + 1, outputs)) / inputs**0.5 / 2).astype(np.float32)
            for inputs, outputs in pairwise((input_count, *HIDDEN_SIZES, TRANSFORM_TYPE_COUNT))
        ]
        """[input, output], with the bias as the last row."""
        self.history: list[Examples] = []

    def _compute_gradients(self, batch: Examples) -> list[Array]:
        """Differentiate the cross-entropy with a softmax of the regrets."""
        first_layer, second_layer, third_layer = self.layers
        temperatures = 1 + 0.04 * batch.regrets.mean(1, keepdims=True)
        projections = _apply_layer(batch.inputs, first_layer)
        log_energies = np.log2(1 + projections * projections)
        hidden = np.maximum(_apply_layer(log_energies, second_layer), 0)
        probabilities = _compute_softmax(_apply_layer(hidden, third_layer))
        third_delta = probabilities - _compute_softmax(-batch.regrets / temperatures)
        second_delta = third_delta @ third_layer[:-1].T * (hidden > 0)
        slopes = np.float32(2 / np.log(2)) * projections / (1 + projections * projections)
        first_delta = second_delta @ second_layer[:-1].T * slopes
        pairs = ((batch.inputs, first_delta), (log_energies, second_delta), (hidden, third_delta))
        return [np.vstack([inputs.T @ delta, delta.sum(0)]) for inputs, delta in pairs]

    def train(self, examples: Examples, step_count: int, history_length: int) -> None:
        """Run AdamW on these examples and on those of the last `history_length` calls."""
        self.history = [examples, *self.history[:history_length]]
        inputs, regrets = concatenate_examples(self.history)
        if not len(inputs):
            return
        first_moments = [np.zeros_like(layer) for layer in self.layers]
        second_moments = [np.zeros_like(layer) for layer in self.layers]
        for step in range(step_count):
            indices = self.random.integers(len(inputs), size=BATCH_SIZE)
            batch = Examples(inputs[indices].astype(np.float32), regrets[indices].astype(np.float32))
            gradients = self._compute_gradients(_apply_symmetry(batch, step % SYMMETRY_COUNT))
            learning_rate = PEAK_LEARNING_RATE * min(1, (step + 1) / WARMUP_STEP_COUNT) * (1 - step / step_count)
            for layer, gradient, mean, square in zip(
                self.layers, gradients, first_moments, second_moments, strict=True
            ):
                mean += 0.1 * (gradient - mean)
                square += max(0.01, 1 / (step + 1)) * (gradient * gradient - square)
                layer -= learning_rate * (mean / (np.sqrt(square) + 1e-4) + WEIGHT_DECAY * layer)
