"""The fit of the guide: which earlier planes predict a plane, and with which weights."""

import math

import numpy as np

from svdcodec.base.arrays import Array, sample_grid_positions
from svdcodec.kernels.jit import kernel
from svdcodec.layouts.tensor.analysis.least_squares import (
    compute_energies,
    compute_grams,
    quantize_solutions,
    select_variables,
    solve_grams,
    take_variables,
)
from svdcodec.layouts.tensor.predictor import NO_INDICES, WeightMatrix, make_zero_weights

_NEARBY_LAG_COUNT = 32
_STRIDE_LAGS = ((1, -1), (1, 0), (1, 1), (2, 0), (3, 0), (4, 0))
"""For each outer axis of the stack: multiples of its stride, and offsets from them."""
_MAX_PLANE_COUNT = 256
"""Of a longer stack, only so many planes are sampled, and all share their weights."""
_MAX_POSITION_COUNT = 4096
_MIN_LAG_GAIN = 0.0005
_BITS_PER_WEIGHT = 4
_MIN_SAVED_BITS_PER_SAMPLE = 0.005
_NEIGHBORS = np.array([(-1, 0), (-1, -1), (-1, 1), (0, -2), (-2, 0), (0, 0)])


@kernel
def _gather_neighbors(values: Array, ys: Array, xs: Array, rows: Array) -> None:
    """Fill `rows`[plane, position, neighbour] with differences from the left neighbour."""
    for plane in range(len(values)):
        for position in range(len(ys)):
            y = ys[position]
            x = xs[position]
            for neighbor in range(len(_NEIGHBORS)):
                value = values[plane, y + _NEIGHBORS[neighbor, 0], x + _NEIGHBORS[neighbor, 1]]
                rows[plane, position, neighbor] = value - values[plane, y, x - 1]


def _sample_innovations(values: Array, skip_mask: Array | None, count: int) -> Array:
    """Return [plane, position]: the errors of a small spatial predictor, weighted to equal variance by position."""
    plane_count, height, width = values.shape
    ys, xs = sample_grid_positions(count, height - 2, width - 3)
    ys, xs = np.divmod(np.sort((ys + 2) * width + xs + 2), width)
    rows = np.empty((plane_count, len(ys), len(_NEIGHBORS)), np.float32)
    _gather_neighbors(values, ys, xs, rows)
    if skip_mask is not None:
        rows[skip_mask[:, ys, xs] | skip_mask[:, ys, xs - 1] | skip_mask[:, ys - 1, xs]] = 0
    flat_rows = rows.reshape(-1, len(_NEIGHBORS))
    weights = solve_grams(compute_grams(flat_rows[:: len(flat_rows) // _MAX_POSITION_COUNT | 1]))
    innovations = (flat_rows @ weights.astype(np.float32)).reshape(plane_count, -1)
    energies = np.square(innovations)
    position_energies = (1 / (energies.mean(1) + 1e-9)) @ energies / plane_count
    return innovations / np.sqrt(position_energies + 0.1)


def _list_lags(stack_shape: tuple[int, ...], max_lag: int) -> Array:
    strides = [math.prod(stack_shape[axis:]) for axis in range(1, len(stack_shape))][-2:]
    lags = {stride * multiple + offset for stride in strides for multiple, offset in _STRIDE_LAGS}
    return np.array([lag for lag in sorted(lags.union(range(_NEARBY_LAG_COUNT + 1))) if 0 < lag <= max_lag], np.int64)


def fit_guide(values: Array, skip_mask: Array | None, stack_shape: tuple[int, ...]) -> tuple[Array, WeightMatrix]:
    """Return the lags and their weights: one row for all planes or, where that pays, one for each."""
    plane_count, height, width = values.shape
    plane_size = height * width
    lags = _list_lags(stack_shape, plane_count - 1)
    if len(lags) < 2 or min(height, width) < 4:
        return NO_INDICES, make_zero_weights(0)
    is_long = plane_count > _MAX_PLANE_COUNT
    count = 1 + min(plane_size // (64 if is_long else 6), _MAX_POSITION_COUNT)
    innovations = _sample_innovations(values, skip_mask, count).astype(np.float64)
    planes = np.arange(1, plane_count, -(-plane_count // (4 * _MAX_PLANE_COUNT)))
    sources = np.maximum(planes[:, None] - np.append(lags, 0), 0)
    if is_long or innovations.shape[1] < 12 * len(lags):
        grams = None
        observations = innovations[:, : 1 + (1 << 14) // len(planes)]
        scales = 1 / np.sqrt(np.square(observations[planes]).mean(1) + np.square(observations).mean() + 1e-9)
        shared_gram = compute_grams((observations[sources.T] * scales[:, None]).reshape(len(lags) + 1, -1).T)
        observation_count = len(planes) * observations.shape[1]
    else:
        grams = compute_grams(innovations.T)[sources[:, :, None], sources[:, None, :]]
        grams += np.eye(len(lags) + 1) * grams * 1e-10
        shared_gram = (grams / grams[:, -1:, -1:]).sum(0)
        observation_count = innovations.size
    kept = select_variables(shared_gram, max(_MIN_LAG_GAIN, 3 / observation_count, 14 / values.size))
    shared = quantize_solutions(take_variables(shared_gram, kept)[None], values.size)
    if grams is None:
        return lags[kept], shared
    shared_energies = compute_energies(take_variables(grams, kept), np.append(shared.dequantize()[0], -1))
    is_used = np.append(lags, 0) <= planes[:, None]
    grams *= (is_used[:, :, None] & is_used[:, None, :]) | np.eye(len(lags) + 1, dtype=bool)
    used_counts = is_used.sum(1)
    gains = np.log2(shared_energies / compute_energies(grams, solve_grams(grams))) / 2
    gains -= used_counts / innovations.shape[1] * math.log2(math.e)  # the expected overfit
    if (gains * plane_size - used_counts * _BITS_PER_WEIGHT).sum() < _MIN_SAVED_BITS_PER_SAMPLE * values.size:
        return lags[kept], shared
    integers, exponents = quantize_solutions(grams, innovations.shape[1] / 8)
    return lags, WeightMatrix(np.pad(integers, ((1, 0), (0, 0))), exponents)
