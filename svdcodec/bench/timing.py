"""The one timer of `svdi bench` and `benchmarks/`."""

from collections.abc import Callable, Sequence
from timeit import timeit

_SHORT_CALL_SECONDS = 0.02
_SHORT_CALL_REPEAT_COUNT = 5
"""Short calls are noisier, and more of them cost little."""


def time_interleaved(calls: Sequence[Callable[[], object]], repeat_count: int = 3) -> list[float]:
    """Return each call's minimum wall time in seconds, after a warm-up call that may compile or fill caches.

    The calls alternate, so that a change in the machine's load affects all of them alike.
    """
    warm_up_seconds = [timeit(call, number=1) for call in calls]
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(repeat_count):
        for call, warm_up, seconds in zip(calls, warm_up_seconds, samples, strict=True):
            call_count = _SHORT_CALL_REPEAT_COUNT if warm_up < _SHORT_CALL_SECONDS else 1
            seconds.extend(timeit(call, number=1) for _ in range(call_count))
    return [min(seconds) for seconds in samples]
