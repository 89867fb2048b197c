"""The guide of a plane: a weighted sum of earlier planes, which prediction reads as a third plane."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import helper
from svdcodec.kernels.simd import load_scalar, store


@helper
def mix_earlier_planes(values: Array, plane: int, lags: Array, lag_weights: Array, guide: Array) -> None:
    """Set the float32 `guide` to Σ weight × values[plane - lag]. The first plane stands in for those before it."""
    first_weight = min(plane, len(lag_weights) - 1) * len(lags)
    for index in range(guide.size):
        store(guide, index, 0)
    for lag_index in range(len(lags)):
        weight = load_scalar(lag_weights, first_weight + lag_index)
        if weight != 0:
            source = max(plane - load_scalar(lags, lag_index), 0) * guide.size
            for index in range(guide.size):
                store(
                    guide, index, load_scalar(guide, index) + np.float32(load_scalar(values, source + index)) * weight
                )
