"""The robust least-squares fit of a layer's linear predictor, from a sample of its values."""

import math
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import kernel
from svdcodec.kernels.simd import load_scalar, store
from svdcodec.layouts.tensor.analysis.guide_fit import fit_guide
from svdcodec.layouts.tensor.analysis.least_squares import (
    compute_energies,
    compute_grams,
    quantize_solutions,
    select_variables,
    solve_grams,
)
from svdcodec.layouts.tensor.coding.guide import mix_earlier_planes
from svdcodec.layouts.tensor.predictor import (
    ANCHOR_PREDICTOR,
    ANCHOR_WEIGHT_COUNT,
    GUIDE_PLANE,
    PREVIOUS_PLANE,
    TAPS,
    Predictor,
    WeightMatrix,
    get_run_indices,
)

_MIN_SAMPLE_COUNT = 64
_MAX_SAMPLED_PLANE_COUNT = 16
"""In each run. Every sampled plane needs its guide."""
_CELL_STRIDE = 1_000_003
_BITS_PER_WEIGHT = 8
_MAX_FLOAT32_RATIO = 50
"""Up to this ratio of the differences to the errors of their prediction, float32 sums are precise enough."""
_SELECTION_ROW_COUNT = 4096
_MIN_TAP_GAIN = 0.0025
"""The fraction of the residual energy that a tap must remove to be worth its decoding time."""
_RUN_SAMPLE_COUNT = 32000
_SAMPLES_PER_FITTED_ROW = 32
_MIN_FITTED_ROW_COUNT = 6144
_WEIGHT_COARSENESS = 8


class PredictorFit(NamedTuple):
    predictor: Predictor
    errors: Array
    """A sample of the errors of prediction, in quantizer steps. It is 0 for skipped samples."""


class _Problem(NamedTuple):
    targets: Array
    values: Array
    """What prediction will read of `targets`."""
    skip_mask: Array | None
    step: int
    lags: Array
    lag_weights: WeightMatrix


@kernel
def _simulate_decoding(targets: Array, skip_mask: Array, step: int, values: Array) -> None:
    """Imitate what prediction will read: rounded to the step, and with the last coded value in skipped samples."""
    inverse_step = 1 / step
    for index in range(targets.size):
        store(values, index, np.int32(np.rint(load_scalar(targets, index) * inverse_step) * step))
    last_value = 0
    for index in range(skip_mask.size):
        if load_scalar(skip_mask, index):
            store(values, index, last_value)
        last_value = load_scalar(values, index)


@kernel
def _gather_rows(
    values: Array,
    targets: Array,
    taps: Array,
    lags: Array,
    lag_weights: Array,
    positions: Array,
    guide: Array,
    rows: Array,
) -> None:
    """Fill `rows`[position, variable] with the inputs of `taps` and of the anchors, and then the target."""
    _, height, width = values.shape
    guide_plane = -1
    for row in range(len(positions)):
        plane, center = divmod(load_scalar(positions, row), height * width)
        y, x = divmod(center, width)
        if plane != guide_plane:
            mix_earlier_planes(values, plane, lags, lag_weights, guide)
            guide_plane = plane
        anchor = center - 1 if x else max(center - width, 0)
        current = plane * height * width
        previous = max(plane - 1, 0) * height * width
        first = row * rows.shape[1]
        for tap in range(len(taps)):
            tap_plane = load_scalar(taps, 3 * tap)
            tap_y = y + load_scalar(taps, 3 * tap + 1)
            tap_x = x + load_scalar(taps, 3 * tap + 2)
            if not (0 <= tap_y < height and 0 <= tap_x < width and tap_plane <= 2 * plane):
                store(rows, first + tap, 0)
            elif tap_plane == GUIDE_PLANE:
                store(rows, first + tap, load_scalar(guide, tap_y * width + tap_x) - load_scalar(guide, anchor))
            else:
                start = previous if tap_plane == PREVIOUS_PLANE else current
                store(
                    rows,
                    first + tap,
                    load_scalar(values, start + tap_y * width + tap_x) - load_scalar(values, start + anchor),
                )
        first += len(taps)
        level = load_scalar(values, current + anchor)
        store(rows, first, level)
        store(rows, first + 1, load_scalar(values, previous + anchor) - level)
        store(rows, first + 2, load_scalar(guide, anchor) - level if plane and len(lags) else 0)
        store(rows, first + 3, load_scalar(targets, current + center) - level)


def _sample_rows(problem: _Problem, taps: Array, run_starts: Array, count: int, dtype: type) -> Array:
    """Return [run, count, variable] from the runs of planes that start at `run_starts`. Skipped samples give zeros."""
    plane_count, height, width = problem.values.shape
    lengths = np.diff(run_starts, append=plane_count)[:, None]
    sampled_counts = np.minimum(lengths, _MAX_SAMPLED_PLANE_COUNT)
    planes = run_starts[:, None] + (2 * (np.arange(count) * sampled_counts // count) + 1) * lengths // (
        2 * sampled_counts
    )
    cells = np.arange(planes.size).reshape(planes.shape) * _CELL_STRIDE % (height * width)
    positions = np.sort((planes * (height * width) + cells).astype(np.int32)).reshape(-1)
    rows = np.empty((len(positions), len(taps) + ANCHOR_WEIGHT_COUNT + 1), np.float32)
    guide = np.empty(height * width if len(problem.lags) else 0, np.float32)
    _gather_rows(
        problem.values,
        problem.targets,
        TAPS[taps],
        problem.lags,
        problem.lag_weights.dequantize(),
        positions,
        guide,
        rows,
    )
    if problem.skip_mask is not None:
        rows[problem.skip_mask.take(positions)] = 0
    return rows.astype(dtype, copy=False).reshape(len(run_starts), count, -1)


def _compute_robust_grams(rows: Array, weights: Array, step: int) -> tuple[Array, Array]:
    """Return the Gram matrices with less weight on rows that `weights` predict badly, and those errors."""
    errors = np.abs(rows @ weights.astype(rows.dtype))
    scales = errors.mean(-1, keepdims=True) + step / 4
    rows *= (1 / np.sqrt(scales * (errors + scales)))[..., None]
    return compute_grams(rows), errors


def _select_taps(problem: _Problem) -> tuple[Array, Array, type]:
    """Return the taps that pay for themselves, first weights for them, and the type that their sums need."""
    plane_count = len(problem.values)
    last_plane = GUIDE_PLANE if len(problem.lags) else min(plane_count - 1, PREVIOUS_PLANE)
    taps = np.flatnonzero(TAPS[:, 0] <= last_plane)
    count = min(_SELECTION_ROW_COUNT, problem.values.size)
    rows = _sample_rows(problem, taps, np.array([min(plane_count - 1, 1)]), count, np.float32)[0]
    gram = compute_grams(rows[::2])
    if gram.diagonal()[: len(taps)].max() > _MAX_FLOAT32_RATIO**2 * compute_energies(gram, solve_grams(gram)):
        rows = rows.astype(np.float64)
        gram = compute_grams(rows[::2])
    gram, _ = _compute_robust_grams(rows, solve_grams(gram), problem.step)
    kept = select_variables(gram, max(_MIN_TAP_GAIN, 20 / problem.values.size))
    kept = kept[kept < len(taps)]
    variables = np.append(kept, np.arange(len(taps), len(gram)))
    return taps[kept], solve_grams(gram[np.ix_(variables, variables)]), rows.dtype.type


def fit_predictor(targets: Array, skip_mask: Array | None, stack_shape: tuple[int, ...], step: int) -> PredictorFit:
    """Fit a predictor of int32 `targets`[plane, row, column] from neighbours that are quantized to `step`."""
    plane_count, height, width = targets.shape
    if targets.size < _MIN_SAMPLE_COUNT:
        return PredictorFit(ANCHOR_PREDICTOR, targets / step)
    values = np.empty_like(targets)
    flat_mask = np.zeros(0, bool) if skip_mask is None else skip_mask.reshape(-1)
    _simulate_decoding(targets, flat_mask.view(np.uint8), step, values)
    problem = _Problem(targets, values, skip_mask, step, *fit_guide(values, skip_mask, stack_shape))
    taps, first_weights, dtype = _select_taps(problem)

    run_length = -(-_RUN_SAMPLE_COUNT // (height * width))
    run_length = min(run_length, plane_count)
    run_size = run_length * height * width
    run_starts = np.flatnonzero(np.diff(get_run_indices(plane_count, run_length), prepend=-1))
    count = min(max(targets.size // _SAMPLES_PER_FITTED_ROW, _MIN_FITTED_ROW_COUNT) // len(run_starts), run_size)
    grams, errors = _compute_robust_grams(_sample_rows(problem, taps, run_starts, count, dtype), first_weights, step)
    if len(grams) > 2:
        shared_gram = grams[1:].sum(0)
        gains = (
            np.log2(
                compute_energies(grams[1:], solve_grams(shared_gram))
                / compute_energies(grams[1:], solve_grams(grams[1:]))
            )
            / 2
        )
        gain = gains.mean() - len(first_weights) / count * math.log2(math.e)  # less the expected overfit
        if gain * run_size > _BITS_PER_WEIGHT * len(first_weights):
            grams[1:] += shared_gram * (2 * len(first_weights) / count / len(grams))
        else:
            grams = np.stack([grams[0], shared_gram])
            run_size = targets.size
    tap_weights = quantize_solutions(grams, run_size / _WEIGHT_COARSENESS)
    predictor = Predictor(taps, run_length, tap_weights, problem.lags, problem.lag_weights)
    return PredictorFit(predictor, errors[len(errors) > 1 :].reshape(-1) / step)
