"""Rate control: a bracketed secant search for the quantizer step that just meets a target."""

import math
from collections.abc import Callable
from typing import NamedTuple

MAX_ITERATION_COUNT = 14
MAX_BRACKET_RESET_COUNT = 2
MAX_LOG_STEP_CHANGE = 2.5
MIN_BRACKET_RATIO = 1.0003
SIZE_TOLERANCE = 0.017
"""How far below a `size` target, as a log ratio, a file may be."""


class RateSample(NamedTuple):
    quant_step: float
    log_ratio: float
    """The log of the measured size or error over its target. The target is met at 0 and below."""
    data: bytes


class StepSearch(NamedTuple):
    encode_at_step: Callable[[float], RateSample]
    initial_step: float
    step_range: tuple[float, float]
    slope: float
    """The expected derivative of `log_ratio` by the log of the step."""


def _clamp(value: float, minimum: float, maximum: float) -> float:
    return min(max(value, minimum), maximum)


def _update_slope(slope: float, previous: RateSample, sample: RateSample) -> float:
    """Return the secant's slope, with the sign of `slope` and a bounded magnitude."""
    rise = sample.log_ratio - previous.log_ratio
    if previous.quant_step == sample.quant_step or not math.isfinite(rise):
        return slope
    secant_slope = rise / math.log(sample.quant_step / previous.quant_step)
    return math.copysign(_clamp(secant_slope / slope * abs(slope), 0.05, 4), slope)


def search_quant_step(search: StepSearch, tolerance: float) -> RateSample | None:
    """Return the sample that meets the target most closely, or None. Stop at a `log_ratio` above `-tolerance`."""
    best = previous = None
    bracket = dict[bool, float]()  # the latest step that missed the target, and the latest that met it
    remaining_resets = MAX_BRACKET_RESET_COUNT
    slope = search.slope
    quant_step = _clamp(search.initial_step, *search.step_range)
    for _ in range(MAX_ITERATION_COUNT):
        sample = search.encode_at_step(quant_step)
        is_miss = sample.log_ratio > 0
        bracket[is_miss] = quant_step
        if not is_miss and (best is None or sample.log_ratio >= best.log_ratio):
            best = sample
        if best and best.log_ratio > -tolerance:
            break
        if previous:
            slope = _update_slope(slope, previous, sample)
        is_same_side = previous is not None and (previous.log_ratio > 0) == is_miss
        previous = sample
        log_change = (-tolerance / 2 - sample.log_ratio) / slope
        quant_step *= math.exp(_clamp(log_change, -MAX_LOG_STEP_CHANGE, MAX_LOG_STEP_CHANGE))
        lower = min(bracket.values())
        upper = max(bracket.values())
        if len(bracket) == 2 and not lower < quant_step < upper:
            if is_same_side and remaining_resets:  # the other end may predate the layout's latest decisions
                bracket = {is_miss: sample.quant_step}
                remaining_resets -= 1
            elif upper / lower < MIN_BRACKET_RATIO:
                break
            else:
                quant_step = math.sqrt(lower * upper)
        quant_step = _clamp(quant_step, *search.step_range)
        if quant_step == previous.quant_step:
            break
    return best
