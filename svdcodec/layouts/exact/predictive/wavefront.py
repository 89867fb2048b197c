"""The order in which the samples of a channel are coded, and the skewed planes that make neighbors contiguous.

Lane r codes rows r, r + 32, r + 64 and so on, each lane LAG columns behind the one before it. A plane has one line of
STEP_STRIDE floats for each step, so a neighbor of all 32 lanes is one vector at a constant offset. Beside the lanes,
a line has copies of the three rows above lane 0 and of the row below lane 31.
"""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.distribution import LANE_COUNT
from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import load, load_scalar, make_shuffle, store, where

LAG = 3
MARGIN = 3
"""How far a tap can reach to the left, to the right and upward. Rows are padded by as many columns on each side."""
STEP_STRIDE = 40
ORIGIN = (LAG + 1) * MARGIN * STEP_STRIDE + 8
"""The index of lane 0 at step 0, after the lines that its taps reach."""

_STRIP_LAG = LAG * LANE_COUNT
_ABOVE = -LAG * STEP_STRIDE - 1
_LEFT = -STEP_STRIDE
_TOP_SHIFT = MARGIN + 1
"""The rows above the tile repeat its first row, shifted this far to the right so that every tap is causal."""

_shift_lanes = make_shuffle(lambda count: [0, *range(count - 1)])


class Wavefront(NamedTuple):
    height: int
    width: int
    period: int
    """The number of steps in which a lane codes one row."""
    step_count: int
    plane_size: int


def create_wavefront(height: int, width: int) -> Wavefront:
    padded_width = width + 2 * MARGIN
    period = max(padded_width, _STRIP_LAG)
    last_strip, last_lane = divmod(height - 1, LANE_COUNT)
    step_count = last_strip * period + padded_width + LAG * min(last_lane + 1, LANE_COUNT - 1)
    line_count = (last_strip + 2) * period + _STRIP_LAG + (LAG + 1) * MARGIN
    return Wavefront(height, width, period, step_count, line_count * STEP_STRIDE)


def get_tap_offset(dy: Array, dx: Array) -> Array:
    return -_ABOVE * dy - _LEFT * dx


def view_strips(wavefront: Wavefront, plane: Array) -> Array:
    """Return a plane's samples as [strip, row in the strip, column]. The last strip can reach below the tile."""
    shape = (-(-wavefront.height // LANE_COUNT), LANE_COUNT, wavefront.width)
    strides = tuple(stride * plane.itemsize for stride in (wavefront.period * STEP_STRIDE, -_ABOVE, -_LEFT))
    return np.ndarray(shape, plane.dtype, plane, (ORIGIN - MARGIN * _LEFT) * plane.itemsize, strides)


@inline
def get_upper_lanes(values: Any) -> Any:
    """Return, in each lane, the value of the lane that codes the row above. Lane 0 keeps its own."""
    return _shift_lanes(values, values)


@inline
def store_step(wavefront: Wavefront, planes: Array, start: int, step: int, values: Any, x: Any, y: Any) -> None:
    """Write one step's `values` to the plane at `start`. Lanes outside the tile copy a neighbor instead."""
    index = start + ORIGIN + step * STEP_STRIDE
    values = where(x < wavefront.width, values, load(planes, index + _LEFT, LANE_COUNT))
    values = where(x < 0, load(planes, index + _ABOVE - _LEFT, LANE_COUNT), values)
    store(planes, index, where(y < wavefront.height, values, load(planes, index + _ABOVE, LANE_COUNT)))
    # Seen from lane 0, lane 31 is one row up and this much earlier than in the same strip.
    strip_offset = (wavefront.period - _STRIP_LAG) * STEP_STRIDE - LANE_COUNT
    first_value = load_scalar(planes, index)
    for distance in range(1, MARGIN + 1):
        lane = LANE_COUNT - distance
        if step >= LAG * lane:
            store(planes, index + lane + strip_offset, load_scalar(planes, index + lane))
        if step < wavefront.period - _TOP_SHIFT:
            store(planes, index + distance * _ABOVE - _TOP_SHIFT * _LEFT, first_value)
    # The row below a strip repeats the strip's last row, until the next strip replaces it.
    store(planes, index + LANE_COUNT - 1 - _ABOVE, load_scalar(planes, index + LANE_COUNT - 1))
    if step >= wavefront.period:
        store(planes, index - strip_offset, first_value)
