"""Which neighbors the predictor and the network's features read. `spec/predictive.md` has the same lists.

A tap is (plane, dy, dx). A channel's rank is the number of channels that were coded before it, up to 2.
"""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array

type Tap = tuple[int, int, int]

RANK_COUNT = 3
# Plane p < RANK_COUNT holds the samples of the channel that was coded p channels earlier. The prediction errors follow.
ERRORS = RANK_COUNT

CAUSAL_OFFSETS = (
    (0, -1), (-1, 0), (-1, -1), (-1, 1), (0, -2), (-2, 0), (-1, -2), (-1, 2), (-2, -1), (-2, 1), (-2, -2), (-2, 2),
    (0, -3), (-3, 0), (-1, -3), (-3, -1), (-3, 1), (-2, -3), (-2, 3), (-3, -2), (-3, 2), (-3, -3), (-3, 3),
)  # fmt: skip
BOX_OFFSETS = ((0, 0), (0, -1), (-1, 0), (0, 1), (1, 0), (-1, -1), (-1, 1), (1, -1), (1, 1))
SCALE_WEIGHTS = np.array([3, 3, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1], np.float32) / 18

# While a sample is predicted, its own position holds the prediction in plane 0, and zero among the errors.
ZERO = (ERRORS, 0, 0)
LEFT = (0, 0, -1)
ABOVE = (0, -1, 0)
ABOVE_RIGHT = (0, -1, 1)
PREVIOUS = (1, 0, 0)
PREVIOUS_LEFT = (1, 0, -1)

DIFFERENCE_COUNT = 16


class Taps(NamedTuple):
    """Arrays whose last axis is (plane, dy, dx) or, without that axis, offsets in the planes."""

    predictor: Array
    """The terms of the linear prediction, plane by plane. Each plane's first weight follows from its others."""
    scale: Array
    """The errors that SCALE_WEIGHTS apply to."""
    differences: Array
    """[DIFFERENCE_COUNT, (minuend, subtrahend)]: the inputs of the adaptive filters."""
    magnitudes: Array
    """[6, 2]: errors whose mean magnitude is a feature."""
    candidate: Array
    """The first candidate is the first of these plus the second minus the third."""
    cache_key: Array
    """The context under which the cache holds the second candidate."""


def _list_causal(plane: int, start: int, stop: int) -> list[Tap]:
    return [(plane, *offset) for offset in CAUSAL_OFFSETS[start:stop]]


def _list_box(plane: int, start: int, stop: int) -> list[Tap]:
    return [(plane, *offset) for offset in BOX_OFFSETS[start:stop]]


def _list_differences(rank: int) -> list[tuple[Tap, Tap]]:
    groups = (
        [_list_causal(0, 0, 6), _list_causal(ERRORS, 0, 6), _list_causal(0, 6, 10)],
        [_list_causal(0, 0, 4), _list_causal(ERRORS, 0, 3), _list_box(ERRORS + 1, 0, 5), _list_box(1, 1, 5)],
        [
            _list_causal(0, 0, 4),
            _list_causal(ERRORS, 0, 4),
            _list_box(ERRORS + 1, 0, 3),
            _list_box(ERRORS + 2, 0, 1),
            _list_box(1, 1, 5),
        ],
    )[rank]
    return [(tap, ZERO if tap[0] >= ERRORS else (tap[0], 0, 0)) for group in groups for tap in group]


def _list_magnitudes(rank: int) -> list[list[Tap]]:
    nearest = [_list_causal(ERRORS, 0, 1) * 2, _list_causal(ERRORS, 1, 2) * 2, _list_causal(ERRORS, 2, 4)]
    if rank == 0:
        return [*nearest, _list_causal(ERRORS, 4, 6), _list_causal(ERRORS, 6, 8), _list_causal(ERRORS, 8, 10)]
    last = _list_box(ERRORS + 1, 1, 3) if rank == 1 else _list_box(ERRORS + 2, 0, 1) * 2
    return [*nearest, _list_box(ERRORS + 1, 0, 1) * 2, _list_box(ERRORS + 1, 3, 5), last]


def _create_taps(rank: int) -> Taps:
    predictor = _list_causal(0, 0, 18 if rank else len(CAUSAL_OFFSETS))
    for plane in range(1, rank + 1):
        predictor += _list_box(plane, 0, len(BOX_OFFSETS))
    cache_keys = ([LEFT, ABOVE, ABOVE_RIGHT], [PREVIOUS, LEFT, PREVIOUS_LEFT], [PREVIOUS, (2, 0, 0)])
    return Taps(
        predictor=np.array(predictor),
        scale=np.array(_list_causal(ERRORS, 0, len(SCALE_WEIGHTS))),
        differences=np.array(_list_differences(rank)),
        magnitudes=np.array(_list_magnitudes(rank)),
        candidate=np.array([LEFT, PREVIOUS, PREVIOUS_LEFT] if rank else [LEFT, ZERO, ZERO]),
        cache_key=np.array(cache_keys[rank]),
    )


TAPS_BY_RANK = tuple(map(_create_taps, range(RANK_COUNT)))
