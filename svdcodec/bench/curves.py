"""Size at equal quality, from two rate-distortion curves."""

from collections.abc import Sequence

import numpy as np

from svdcodec.base.arrays import Array

Curve = Sequence[tuple[int, float]]
"""(bytes, score) points, where a higher score is better."""
_INTEGRATION_POINT_COUNT = 1000
_MIN_SECANT = 1e-12


def compute_size_ratio(curve: Curve, reference: Curve, score_range: tuple[float, float]) -> float | None:
    """Return Bjøntegaard's mean ratio of sizes over the part of `score_range` that both curves reach, if any."""
    scores, log_sizes = _find_pareto_front(curve)
    reference_scores, reference_log_sizes = _find_pareto_front(reference)
    low = max(score_range[0], scores[0], reference_scores[0])
    high = min(score_range[1], scores[-1], reference_scores[-1])
    if low >= high:
        return None
    midpoints = low + (high - low) * (np.arange(_INTEGRATION_POINT_COUNT) + 0.5) / _INTEGRATION_POINT_COUNT
    log_ratios = _interpolate_pchip(scores, log_sizes, midpoints)
    log_ratios -= _interpolate_pchip(reference_scores, reference_log_sizes, midpoints)
    return float(np.exp(log_ratios.mean()))


def _find_pareto_front(curve: Curve) -> tuple[Array, Array]:
    """Return the scores and log sizes of the points that no smaller file outscores."""
    sizes, scores = np.array(sorted(curve), float).T
    _, indices = np.unique(np.maximum.accumulate(scores), return_index=True)
    return scores[indices], np.log(sizes[indices])


def _interpolate_pchip(x: Array, y: Array, queries: Array) -> Array:
    """Evaluate the monotone cubic through ascending points. scipy has it too, but only the extra installs scipy."""
    widths = np.diff(x)
    secants = np.maximum(np.diff(y) / widths, _MIN_SECANT)
    slopes = _compute_pchip_slopes(widths, secants)
    intervals = np.searchsorted(x, queries) - 1
    offsets = queries - x[intervals]
    t = offsets / widths[intervals]
    start_excess = slopes[intervals] - secants[intervals]
    end_excess = slopes[intervals + 1] - secants[intervals]
    return y[intervals] + offsets * (secants[intervals] + (1 - t) * (start_excess * (1 - t) - end_excess * t))


def _compute_pchip_slopes(widths: Array, secants: Array) -> Array:
    """Fritsch and Butland's weighted harmonic mean inside, and a three-point estimate at each end."""
    slopes = np.full(len(widths) + 1, secants[0])
    if len(widths) == 1:
        return slopes
    left_weights = 2 * widths[1:] + widths[:-1]
    right_weights = widths[1:] + 2 * widths[:-1]
    slopes[1:-1] = (left_weights + right_weights) / (left_weights / secants[:-1] + right_weights / secants[1:])
    for end, inner in ((0, 1), (-1, -2)):
        correction = (secants[end] - secants[inner]) * widths[end] / (widths[end] + widths[inner])
        slopes[end] = max(secants[end] + correction, 0)
    return slopes
