"""The built-in networks, two for each channel rank, and the changes that a tile makes to them."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from svdcodec.base.arrays import Array

MODEL_PATH = Path(__file__).with_name("predictive-1.npz")
LAYER_NAMES = {False: ("hidden", "output"), True: ("candidate_hidden", "candidate_output")}
"""The model's arrays, without and with candidates. Each is int16[rank, input_count + 1, output_count]."""


@cache
def _load_arrays() -> dict[str, Array]:
    with np.load(MODEL_PATH) as archive:
        return dict(archive)


def get_layers(rank: int, has_candidates: bool) -> list[Array]:
    return [_load_arrays()[name][rank] for name in LAYER_NAMES[has_candidates]]


def count_parameters(layers: Sequence[Array]) -> int:
    return sum(layer.size for layer in layers)


def add_deltas(layers: Sequence[Array], deltas: Array, shift: int) -> list[Array]:
    """Add the flat int8 `deltas` << `shift` to the layers, which wrap around."""
    parts = np.split(deltas.astype(np.int16) << shift, np.cumsum([layer.size for layer in layers[:-1]]))
    return [layer + part.reshape(layer.shape) for layer, part in zip(layers, parts, strict=True)]
