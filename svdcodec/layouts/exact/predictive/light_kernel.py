"""The light mode's kernels: the median predictor, and scales from errors that are not in the same row and channel.

A row's errors so do not depend on each other, and are decoded 32 at a time before any of its samples is known.
"""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.batch_coder import BatchCoder, is_past_end
from svdcodec.entropy.centered_coder import MAX_SCALE, code_centered_batch
from svdcodec.entropy.distribution import LANE_COUNT, LANE_INDICES
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.simd import (
    absolute,
    extract_lane,
    gather,
    load,
    load_scalar,
    make_shuffle,
    maximum,
    minimum,
    store,
    to_float32,
    to_int32,
)

GROUP_SIZE = 4
"""The channels of a pixel are the lanes of one vector, so this many are coded together."""

_MARGIN = 8
_CODING_ORDER = (1, 0, 2, 3)
_HISTORY_RATE = 0.25
# The constant of a scale, and its weights of the history and of the row above: without a guide, and with one.
_SCALE_WEIGHTS = np.array([[0.625, 2.75, 1.5], [0.25, 1.875, 0.375]], np.float32)
_GUIDE_FLOOR = 0.375
_GUIDE_OFFSET = 0.875
_GREEN_MASKS = np.array([[0, 0, 0, 0], [-1, 0, -1, 0]], np.int32)

_broadcast_green = make_shuffle(lambda count: [1] * count)


class Rows(NamedTuple):
    """The state of a group of channels. The first three arrays are [channel, _MARGIN + column]."""

    errors: Array
    """int32: of the current row."""
    magnitudes: Array
    """float32: the absolute errors of each channel's latest row."""
    history: Array
    """float32: a running average of the smoothed magnitudes in each column."""
    pixels: Array
    """int32[column, channel]: the row above, after the colour transform."""


class Group(NamedTuple):
    width: int
    channel_count: int
    span: int
    """The largest unsigned sample."""
    subtracts_green: bool


def create_rows(width: int, initial_magnitudes: list[int]) -> Rows:
    """`initial_magnitudes` has one for each channel of the group."""
    shape = (2, GROUP_SIZE, width + -width % LANE_COUNT + 2 * _MARGIN)
    errors, pixels = np.zeros(shape, np.int32)
    averages = np.empty(shape, np.float32)
    averages[:, : len(initial_magnitudes)] = np.array(initial_magnitudes, np.float32)[:, None]
    return Rows(errors, averages[0], averages[1], pixels)


@inline
def _load_smoothed(values: Array, index: int) -> Any:
    center = load(values, index, LANE_COUNT)
    return (load(values, index - 1, LANE_COUNT) + load(values, index + 1, LANE_COUNT) + (center + center)) * 0.25


@helper
def _code_errors(coder: BatchCoder, rows: Rows, channel: int, guide: int, width: int, span: int) -> None:
    """Code a channel's row of errors. `guide` is the channel that was coded before it, or -1."""
    stride = rows.errors.shape[1]
    start = channel * stride + _MARGIN
    weight_index = _SCALE_WEIGHTS.shape[1] * (guide >= 0)
    for x in range(0, width, LANE_COUNT):
        above = _load_smoothed(rows.magnitudes, start + x)
        history = load(rows.history, start + x, LANE_COUNT)
        history += (above + 2.0**-10 - history) * _HISTORY_RATE  # the offset prevents subnormal numbers, which are slow
        store(rows.history, start + x, history)
        scales = history * load_scalar(_SCALE_WEIGHTS, weight_index + 1) + load_scalar(_SCALE_WEIGHTS, weight_index)
        scales += above * load_scalar(_SCALE_WEIGHTS, weight_index + 2)
        if guide >= 0:
            guide_index = guide * stride + _MARGIN + x
            guide_history = load(rows.history, guide_index, LANE_COUNT) + _GUIDE_FLOOR
            scales = scales * (
                (_load_smoothed(rows.magnitudes, guide_index) + _GUIDE_FLOOR) / guide_history + _GUIDE_OFFSET
            )
        spans = (load(LANE_INDICES, 0, LANE_COUNT) + (x - width) >> 31) & span
        code_centered_batch(coder, minimum(scales, MAX_SCALE), spans, rows.errors, start + x)
    for index in range(start, start + width, LANE_COUNT):
        store(rows.magnitudes, index, absolute(to_float32(load(rows.errors, index, LANE_COUNT))))


@inline
def _predict_pixel(left: Any, above: Any, above_left: Any) -> Any:
    """Return the median of `left`, `above` and their gradient."""
    return maximum(minimum(left, above), minimum(maximum(left, above), left + (above - above_left)))


@inline
def _compute_errors(rows: Rows, samples: Array, start: int, group: Group, green_mask: Any) -> None:
    """Fill `rows.errors` from the row of `samples` at `start`."""
    half = group.span + 1 >> 1
    left = load(rows.pixels, 0, GROUP_SIZE)
    above_left = left
    for x in range(group.width):
        pixel = to_int32(load(samples, start + x * group.channel_count, GROUP_SIZE))
        pixel = pixel - (_broadcast_green(pixel, pixel) - half & green_mask) & group.span
        above = load(rows.pixels, x * GROUP_SIZE, GROUP_SIZE)
        errors = (pixel - _predict_pixel(left, above, above_left) + half & group.span) - half
        for channel in range(GROUP_SIZE):
            store(rows.errors, channel * rows.errors.shape[1] + _MARGIN + x, extract_lane(errors, channel))
        store(rows.pixels, x * GROUP_SIZE, pixel)
        left = pixel
        above_left = above


@inline
def _reconstruct_row(rows: Rows, samples: Array, start: int, group: Group, green_mask: Any) -> None:
    """Fill the row of `samples` at `start` from `rows.errors`. Each pixel overwrites the unused lanes of the last."""
    half = group.span + 1 >> 1
    error_starts = load(LANE_INDICES, 0, GROUP_SIZE) * rows.errors.shape[1] + _MARGIN
    left = load(rows.pixels, 0, GROUP_SIZE)
    above_left = left
    for x in range(group.width):
        above = load(rows.pixels, x * GROUP_SIZE, GROUP_SIZE)
        errors = gather(rows.errors, error_starts + x)
        left = _predict_pixel(left, above, above_left) + errors & group.span
        above_left = above
        store(rows.pixels, x * GROUP_SIZE, left)
        store(samples, start + x * group.channel_count, left + (_broadcast_green(left, left) - half & green_mask))


@kernel
def code_group(coder: BatchCoder, group: Group, rows: Rows, samples: Array) -> None:
    """Encode or decode unsigned, interleaved `samples`, a flat array with GROUP_SIZE entries of padding."""
    green_mask = load(_GREEN_MASKS, GROUP_SIZE * group.subtracts_green, GROUP_SIZE)
    row_length = group.width * group.channel_count
    for start in range(0, len(samples) - GROUP_SIZE, row_length):
        if coder.is_encoder:
            _compute_errors(rows, samples, start, group, green_mask)
        guide = -1
        for channel in _CODING_ORDER:
            if channel < group.channel_count:
                _code_errors(coder, rows, channel, guide, group.width, group.span)
                guide = channel
        if is_past_end(coder):
            return
        if not coder.is_encoder:
            _reconstruct_row(rows, samples, start, group, green_mask)
