"""The stored form of a layer's linear predictor."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array

CURRENT_PLANE = 0
PREVIOUS_PLANE = 1
GUIDE_PLANE = 2
ANCHOR_WEIGHT_COUNT = 3
MAX_LAG_COUNT = 64
MAX_WEIGHT_ROW_COUNT = 4096
MAX_WEIGHT_EXPONENT = 24

_CAUSAL_OFFSETS = [(y, x) for y in range(-3, 1) for x in range(-3, 4) if x + 2 * y < 0 and (y, x) != (0, -1)]
_SURROUNDING_OFFSETS = [(y, x) for y in range(-2, 3) for x in range(-2, 3) if (y, x) != (0, -1)]
TAPS = np.array(
    [(CURRENT_PLANE, *offset) for offset in _CAUSAL_OFFSETS]
    + [(plane, *offset) for plane in (PREVIOUS_PLANE, GUIDE_PLANE) for offset in _SURROUNDING_OFFSETS]
)
"""int64[tap, 3]: the plane, row offset and column offset of each tap that a predictor may use."""


class WeightMatrix(NamedTuple):
    """Weights in fixed point."""

    integers: Array
    """int64[row, column]."""
    exponents: Array
    """int64[column]: a weight is its integer times 2 to the negative of this."""

    def dequantize(self) -> Array:
        return np.ldexp(self.integers.astype(np.float32), -self.exponents, order="C")


class Predictor(NamedTuple):
    taps: Array
    """int64: rising indices in `TAPS`."""
    run_length: int
    """The first plane has the first row of `tap_weights`, and each further row applies to so many planes."""
    tap_weights: WeightMatrix
    """[run, tap + ANCHOR_WEIGHT_COUNT]. The last row also applies to all later planes."""
    lags: Array
    """int64: the distances to the planes whose weighted sum is the guide."""
    lag_weights: WeightMatrix
    """[plane, lag]. The last row also applies to all later planes."""


def make_zero_weights(column_count: int) -> WeightMatrix:
    return WeightMatrix(np.zeros((1, column_count), np.int64), np.zeros(column_count, np.int64))


NO_INDICES = np.zeros(0, np.int64)
ANCHOR_PREDICTOR = Predictor(NO_INDICES, 1, make_zero_weights(ANCHOR_WEIGHT_COUNT), NO_INDICES, make_zero_weights(0))
"""Predicts each sample as its left neighbour."""


def get_run_indices(plane_count: int, run_length: int) -> Array:
    return (np.arange(plane_count) + run_length - 1) // run_length
