"""The coding of a block within a maximum error."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.layouts.tensor.analysis.source import Source
from svdcodec.layouts.tensor.modeled_encoder import Effort, encode_plan
from svdcodec.layouts.tensor.quantization import (
    encode_closed_loop,
    fits_float32,
    get_safe_error,
    measure_errors,
    plan_closed_loop,
    plan_transform,
    transform_source,
)

_STEP = 1.35
"""The quantizer step of a transform, in error bounds. A few percent of the samples then need a correction."""
_RATE_WEIGHT = 0.42
_MIN_UNIFORM_ERROR = 0.03
_MAX_UNIFORM_SPREAD = 6
_MAX_TRANSFORM_ACTIVITY = 0.3
_MAX_UNIFORM_ACTIVITY = 0.35
"""A transform is tried below the first activity or, if the errors of prediction are uniform, below the second."""
_MIN_CLOSED_LOOP_ACTIVITY = 0.14
"""Below this, a transform beats the closed loop wherever the errors are uniform."""


def encode_by_transform(
    source: Source, max_error: float, training_interval: int, has_wavelet: bool | None = None
) -> bytes:
    """Encode by a transform with outlier corrections."""
    block = transform_source(source, get_safe_error(source, max_error), _STEP, has_wavelet)
    plan, decoded = plan_transform(source, block, _STEP, _RATE_WEIGHT, max_error)
    return encode_plan(plan, measure_errors(source, decoded, max_error, needs_sum=False).violations, training_interval)


def _measure_activity(errors: Array) -> float:
    """Return the mean of log₂(1 + (1.5 error)²) / 2: high where the signal, not the quantizer, limits prediction."""
    return float(np.log2(1 + np.square(1.5 * errors)).mean()) / 2


def _is_uniform(errors: Array) -> bool:
    """Return whether the errors lack both the flat areas and the edges that favour prediction over a transform."""
    coded_errors = np.sort(errors[errors > 0])
    if len(coded_errors) < len(errors) / 2:
        return False
    median = coded_errors[len(coded_errors) // 2]
    return bool(
        median > _MIN_UNIFORM_ERROR and coded_errors[len(coded_errors) * 99 // 100] < _MAX_UNIFORM_SPREAD * median
    )


def encode_within_bound(source: Source, max_error: float, effort: Effort) -> list[bytes]:
    """Return a chunk for each promising method, or none if `max_error` is too small for the block's range."""
    plan = plan_closed_loop(source, max_error)
    if plan is None:
        return []
    assert plan.sampled_errors is not None
    activity = _measure_activity(plan.sampled_errors)
    is_uniform = _is_uniform(plan.sampled_errors)
    activity_limit = 1 if effort.is_exhaustive else _MAX_UNIFORM_ACTIVITY if is_uniform else _MAX_TRANSFORM_ACTIVITY
    chunks = []
    if activity < activity_limit and fits_float32(source, max_error):
        chunks.append(encode_by_transform(source, max_error, effort.training_interval))
    if not chunks or effort.is_exhaustive or activity > _MIN_CLOSED_LOOP_ACTIVITY or not is_uniform:
        chunks.append(encode_closed_loop(plan, max_error, effort.training_interval, needs_sum=False)[0])
    return chunks
