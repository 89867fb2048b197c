"""The built-in networks of the coefficient model, and their inputs that depend only on the quantizer."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import batched, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.distribution import FLOAT_ONE_BITS
from svdcodec.entropy.network import ACTIVATION_ONE, Network, create_network
from svdcodec.errors import CorruptFileError
from svdcodec.layouts.jpeg.ac_coder import AC_FEATURE_COUNT, AC_NETWORK_COUNT, AC_TERM_COUNT
from svdcodec.layouts.jpeg.batch_context import LOG_FEATURE_SHIFT
from svdcodec.layouts.jpeg.grid_coder import GRID_FEATURE_COUNT, GRID_TERM_COUNT
from svdcodec.layouts.jpeg.guides import MAX_GUIDE_COUNT
from svdcodec.layouts.jpeg.markers import BLOCK_SIZE, COEFFICIENT_COUNT
from svdcodec.layouts.jpeg.zigzag import ZIGZAG_INDICES

MODEL_NUMBER = 1
"""The value of the header's `model` field."""
MODEL_PATH = Path(__file__).with_name("model.npz")
DELTA_UNIT = 64

# A model has a set of networks for each number of guides.
EXTENT_NETWORK = 0
DC_NETWORK = 1
FIRST_AC_NETWORK = 2
SET_SIZE = FIRST_AC_NETWORK + AC_NETWORK_COUNT
NETWORK_COUNT = (MAX_GUIDE_COUNT + 1) * SET_SIZE
CONSTANT_FEATURE_COUNT = 12

type Layers = list[Array]
"""One network, as `create_network` takes it."""
type WeightDeltas = dict[int, Array]
"""From a network's index to one int8 for each of its weights, in units of `DELTA_UNIT`."""


class ComponentParams(NamedTuple):
    index: int  # type: ignore[assignment]
    quant_table: tuple[int, ...]
    """In zigzag order."""
    blocks_per_mcu: int
    first_blocks_per_mcu: int
    """Of component 0."""

    @property
    def first_network_index(self) -> int:
        return min(self.index, MAX_GUIDE_COUNT) * SET_SIZE

    @property
    def steps(self) -> Array:
        """float32[8 u + v], each at least 1."""
        return np.maximum(np.array(self.quant_table, np.float32)[ZIGZAG_INDICES], 1)


def get_input_counts(network_index: int) -> tuple[int, int]:
    """Return the numbers of a network's per-lane features and of its mean terms."""
    guide_count, index = divmod(network_index, SET_SIZE)
    if index < FIRST_AC_NETWORK:
        return GRID_FEATURE_COUNT + 2 * guide_count, GRID_TERM_COUNT + 2 * guide_count
    return AC_FEATURE_COUNT + 2 * guide_count, AC_TERM_COUNT + 2 * guide_count


def _to_log_feature(values: Array | float) -> Array:
    return (np.asarray(values, np.float32).view(np.int32) - FLOAT_ONE_BITS) >> LOG_FEATURE_SHIFT


def build_constant_features(params: ComponentParams) -> Array:
    """Return int16[8 u + v, feature]. The extents and the DC coefficients use the first row."""
    u, v = np.divmod(np.arange(COEFFICIENT_COUNT), BLOCK_SIZE)
    log_steps = _to_log_feature(params.steps).reshape(BLOCK_SIZE, BLOCK_SIZE)
    columns = [
        u * (ACTIVATION_ONE // 4),
        v * (ACTIVATION_ONE // 4),
        (u == 1) * ACTIVATION_ONE,
        (v == 1) * ACTIVATION_ONE,
        (u == 2) * ACTIVATION_ONE,
        (v == 2) * ACTIVATION_ONE,
        log_steps[u, v] - 2 * ACTIVATION_ONE,
        2 * (log_steps[u, v] - log_steps[np.maximum(u - 1, 0), v]),
        2 * (log_steps[u, v] - log_steps[u, np.maximum(v - 1, 0)]),
        log_steps[u, v] - log_steps[3, 3],
        (u + v == 1) * ACTIVATION_ONE,
        _to_log_feature(params.first_blocks_per_mcu) - _to_log_feature(params.blocks_per_mcu),
    ]
    return np.stack(np.broadcast_arrays(*columns), axis=1).astype(np.int16)


def save_model(model: list[Layers], path: Path) -> None:
    """Store each network's layer widths, and all weights as one vector."""
    widths = [[len(layers[0]) - 1, *(layer.shape[1] for layer in layers)] for layers in model]
    weights = np.concatenate([layer.ravel() for layers in model for layer in layers])
    np.savez_compressed(path, widths=np.array(widths, "<i2"), weights=weights.astype("<i2"))


def _split_weights(weights: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    parts = np.split(weights, np.cumsum([math.prod(shape) for shape in shapes[:-1]]))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


@cache
def load_model() -> list[Layers]:
    with np.load(MODEL_PATH) as arrays:
        all_widths = arrays["widths"].tolist()
        shapes = [(input_count + 1, count) for widths in all_widths for input_count, count in pairwise(widths)]
        layers = _split_weights(arrays["weights"], shapes)
    return [list(network_layers) for network_layers in batched(layers, len(layers) // NETWORK_COUNT, strict=True)]


def add_deltas(layers: Layers, deltas: Array) -> Layers:
    """The sums wrap around to int16."""
    weights = np.concatenate([layer.ravel() for layer in layers])
    if len(deltas) != len(weights):
        raise CorruptFileError(f"it has {len(deltas)} deltas for a network of {len(weights)} weights")
    return _split_weights(weights + deltas.astype(np.int16) * DELTA_UNIT, [layer.shape for layer in layers])


def _create_networks(params: ComponentParams, deltas: WeightDeltas) -> tuple[Network, ...]:
    constant_features = build_constant_features(params)
    networks = []
    for index in range(params.first_network_index, params.first_network_index + SET_SIZE):
        layers = load_model()[index]
        networks.append(
            create_network(add_deltas(layers, deltas[index]) if index in deltas else layers, constant_features)
        )
    return tuple(networks)


@lru_cache(maxsize=32)
def _get_builtin_networks(params: ComponentParams) -> tuple[Network, ...]:
    return _create_networks(params, {})


def get_networks(params: ComponentParams, deltas: WeightDeltas) -> tuple[Network, ...]:
    """Return the `SET_SIZE` networks of a component."""
    return _create_networks(params, deltas) if deltas else _get_builtin_networks(params)
