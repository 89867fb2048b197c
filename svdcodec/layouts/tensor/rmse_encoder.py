"""The coding of a block to a root-mean-square error, and perhaps within a maximum error too."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from svdcodec.analysis.rate_control import RateSample, StepSearch, search_quant_step
from svdcodec.base.arrays import Array
from svdcodec.layouts.tensor.analysis.source import Source
from svdcodec.layouts.tensor.analysis.trellis import quantize_trellis
from svdcodec.layouts.tensor.modeled_encoder import BlockPlan, Effort, encode_plan
from svdcodec.layouts.tensor.quantization import (
    TransformedBlock,
    encode_closed_loop,
    estimate_mean,
    fit_trellis_plan,
    fits_float32,
    measure_errors,
    normalize_samples,
    plan_closed_loop,
    plan_transform,
    plan_trellis,
    transform_source,
)

_RATE_WEIGHT = 0.27
_TYPICAL_STEP = 2.2
_HIGH_RATE_STEP = 1.88
"""Steps are in units of the RMSE. This one gives it when no coefficient is near 0."""
_STEP_RANGE = (0.25, 1e6)
_TOLERANCE = 0.007
"""How far below the target, as a log ratio, the RMSE may be."""
_BAND_HEIGHT = 8
_SEARCH_SAMPLE_COUNT = 1 << 15
_MIN_TRELLIS_DENSITY = 0.62
"""If more of the coefficients are not 0, prediction codes the samples in fewer bits than a transform does."""
_MIN_FLAT_FRACTION = 0.3
_MIN_OUTLIER_RATIO = 3
"""A maximum error of fewer RMSEs needs so many corrections that a closed loop may do better."""


class _Bounds(NamedTuple):
    rmse: float
    max_error: float


class _StepEstimate(NamedTuple):
    step: float
    slope: float
    """The derivative of the RMSE's log by the step's."""
    density: float
    """The number of coefficients that are not 0, over that of the coded samples."""


def _compute_log_ratio(source: Source, squared_sum: float, rmse: float) -> float:
    """Return the log of the RMSE over its target, with a margin for the rounding of the sum."""
    return math.log(max(math.sqrt(squared_sum / source.valid_count) / rmse, 1e-3)) + 1e-9


def _get_target_energy(source: Source, rmse: float) -> float:
    """Return the mean squared error, in squared RMSEs, that the coded samples may have before their cast."""
    energy = source.valid_count / source.count_coded_samples()
    if source.planes.dtype.kind != "f":
        return energy - min(1 / (12 * rmse**2), energy / 2)  # rounding adds its own error
    return energy


def _estimate_step(source: Source, coefficients: Array, rmse: float) -> _StepEstimate:
    """Search on a sample of the rows of `coefficients`, which needs no inverse transform."""
    rows = coefficients.reshape(-1, coefficients.shape[-1])
    band_count = max(len(rows) // _BAND_HEIGHT, 1)
    stride = min(rows.size // _SEARCH_SAMPLE_COUNT, band_count // 8) | 1
    bands = rows[: band_count * _BAND_HEIGHT].reshape(band_count, -1, rows.shape[1])[stride // 2 :: stride].copy()
    coded_fraction = source.count_coded_samples() / source.planes.size
    energy = _get_target_energy(source, rmse)
    trials = list[tuple[RateSample, float]]()

    def try_step(step: float) -> RateSample:
        values = quantize_trellis(bands, step, _RATE_WEIGHT)
        errors = (values.astype(np.float32) * np.float32(step) - bands).reshape(-1)
        log_ratio = math.log(max(float(errors @ errors) / len(errors) / energy / math.sqrt(coded_fraction), 1e-6)) / 2
        trials.append((RateSample(step, log_ratio, b""), np.count_nonzero(values) / values.size / coded_fraction))
        return RateSample(step, -_TOLERANCE / 2 if abs(log_ratio) < 0.02 and len(trials) > 1 else log_ratio, b"")

    search_quant_step(StepSearch(try_step, _TYPICAL_STEP * math.sqrt(energy), _STEP_RANGE, 0.7), _TOLERANCE)
    last, density = trials[-1]
    slope = 0.7
    if len(trials) > 1:
        other = trials[-2][0]
        slope = min(max((last.log_ratio - other.log_ratio) / math.log(last.quant_step / other.quant_step), 0.05), 1)
    return _StepEstimate(
        last.quant_step * math.exp(-max(last.log_ratio + _TOLERANCE / 2, -0.05) / slope), slope, density
    )


def _search_plan(
    source: Source,
    make_plan: Callable[[float], tuple[BlockPlan, Array]],
    initial_step: float,
    slope: float,
    bounds: _Bounds,
) -> tuple[BlockPlan, Array | None] | None:
    """Return the plan that comes closest to the RMSE from below, and the mask of the samples that it must patch."""
    best: tuple[BlockPlan, Array | None] | None = None
    best_ratio = -math.inf

    def try_step(step: float) -> RateSample:
        nonlocal best, best_ratio
        plan, decoded = make_plan(step)
        errors = measure_errors(source, decoded, bounds.max_error, needs_sum=True)
        log_ratio = _compute_log_ratio(source, errors.squared_sum, bounds.rmse)
        if best_ratio <= log_ratio <= 0:
            best = (plan, errors.violations)
            best_ratio = log_ratio
        is_empty = log_ratio <= 0 and not plan.values.any()  # then no larger step changes anything
        return RateSample(step, 0 if is_empty else log_ratio, b"")

    search_quant_step(StepSearch(try_step, initial_step, _STEP_RANGE, slope), _TOLERANCE)
    return best


def _encode_by_transform(
    source: Source, block: TransformedBlock, estimate: _StepEstimate, bounds: _Bounds, training_interval: int
) -> bytes | None:
    def make_plan(step: float) -> tuple[BlockPlan, Array]:
        return plan_transform(source, block, step, _RATE_WEIGHT, bounds.max_error)

    result = _search_plan(source, make_plan, estimate.step, estimate.slope, bounds)
    return result and encode_plan(*result, training_interval)


def _encode_by_trellis(source: Source, bounds: _Bounds, training_interval: int) -> bytes | None:
    """Quantize the samples themselves, and then predict them."""
    offset = estimate_mean(source)
    values = normalize_samples(source, offset, bounds.rmse, np.float32)
    if source.skip_mask is not None:
        values[source.skip_mask] = np.nan
    initial_step = _HIGH_RATE_STEP * math.sqrt(_get_target_energy(source, bounds.rmse))
    result = _search_plan(
        source, lambda step: plan_trellis(source, values, offset, bounds.rmse, step), initial_step, 1, bounds
    )
    return result and encode_plan(fit_trellis_plan(result[0]), result[1], training_interval)


def _encode_by_closed_loop(source: Source, bounds: _Bounds, training_interval: int) -> bytes | None:
    """Search for the maximum error, in RMSEs, that gives the RMSE. Uniform errors would give it at √3."""
    samples = dict[float, RateSample]()

    def try_bound(ratio: float) -> RateSample:
        bound = min(ratio * bounds.rmse, bounds.max_error)
        bound = bound if source.planes.dtype.kind == "f" else math.floor(bound)
        if bound not in samples and (plan := plan_closed_loop(source, bound)):
            chunk, squared_sum = encode_closed_loop(plan, bound, training_interval, needs_sum=True)
            samples[bound] = RateSample(ratio, _compute_log_ratio(source, squared_sum, bounds.rmse), chunk)
        return samples.get(bound, RateSample(ratio, 0, b""))._replace(quant_step=ratio)

    max_ratio = min(bounds.max_error, source.maximum - source.minimum) / bounds.rmse
    best = search_quant_step(StepSearch(try_bound, 1.72, (0.5, max_ratio), 0.9), 3 * _TOLERANCE)
    return best.data if best else None


def _has_flat_areas(source: Source) -> bool:
    """Return whether many samples have the same value, which a closed loop keeps and a transform disturbs."""
    _, counts = np.unique(source.sample_values(), return_counts=True)
    return bool(counts.max(initial=0) > _MIN_FLAT_FRACTION * counts.sum())


def encode_to_rmse(source: Source, rmse: float, max_error: float, effort: Effort) -> list[bytes]:
    """Return a chunk for each promising method that meets the bounds. `max_error` may be infinite."""
    bounds = _Bounds(rmse, max_error)
    interval = effort.training_interval
    chunks = list[bytes | None]()
    if fits_float32(source, rmse):
        block = transform_source(source, rmse, _TYPICAL_STEP)
        estimate = _estimate_step(source, block.coefficients, rmse)
        is_dense = estimate.density > _MIN_TRELLIS_DENSITY * (0.7 if effort.is_exhaustive else 1)
        if is_dense and max_error > 2 * _HIGH_RATE_STEP * rmse:
            chunks.append(_encode_by_trellis(source, bounds, interval))
        if not any(chunks) or effort.is_exhaustive:
            chunks.append(_encode_by_transform(source, block, estimate, bounds, interval))
    if not any(chunks) or max_error < _MIN_OUTLIER_RATIO * rmse or _has_flat_areas(source):
        chunks.append(_encode_by_closed_loop(source, bounds, interval))
    return [chunk for chunk in chunks if chunk]
