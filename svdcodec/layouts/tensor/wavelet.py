"""The dyadic CDF 9/7 wavelet transform of planes, by lifting in float32, with the low band first on each axis."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import helper, kernel
from svdcodec.kernels.simd import load_scalar, store

LIFTING_WEIGHTS = np.array([-1.586134342, -0.05298011854, 0.8829110762, 0.4435068522], np.float32)
LOW_GAIN = np.float32(1.149604398)
HIGH_GAIN = np.float32(0.869864452)
_ROWS_PER_STRIP = 8
_COLUMNS_PER_STRIP = 64


def list_level_shapes(shape: tuple[int, int], level_counts: tuple[int, int]) -> list[tuple[int, int]]:
    """Return the shape of the low band before the first level and after each. An axis stops at its level count."""
    height, width = shape
    row_levels, column_levels = level_counts
    return [
        (-(-height >> min(level, row_levels)), -(-width >> min(level, column_levels)))
        for level in range(max(level_counts) + 1)
    ]


@helper
def _lift(line: Array, length: int, item_size: int, stage: int, weight: float) -> None:
    """Add `weight` times both neighbours to each high item (even `stage`) or low item (odd). The ends mirror."""
    low_size = (length + 1) // 2 * item_size
    high_size = length // 2 * item_size
    target = low_size
    target_size = high_size
    source = 0
    source_size = low_size
    lead = 0
    if stage & 1:
        target = 0
        target_size = low_size
        source = low_size
        source_size = high_size
        lead = item_size
    inner_stop = min(target_size, source_size - item_size + lead)
    for index in range(lead):
        neighbor = load_scalar(line, source + index)
        store(line, target + index, load_scalar(line, target + index) + (neighbor + neighbor) * weight)
    for index in range(lead, inner_stop):
        neighbors = load_scalar(line, source + index - lead) + load_scalar(line, source + index - lead + item_size)
        store(line, target + index, load_scalar(line, target + index) + neighbors * weight)
    for index in range(inner_stop, target_size):
        neighbor = load_scalar(line, source + index - lead)
        store(line, target + index, load_scalar(line, target + index) + (neighbor + neighbor) * weight)


@helper
def _copy_strip(
    planes: Array,
    view: tuple[int, int, int],
    shape: tuple[int, int],
    strip: Array,
    start: int,
    gain: float,
    is_to_strip: bool,
) -> None:
    """Copy [item, element] times `gain` between `strip`, from `start` on, and a view of `planes`.

    The view is its first index, and the distances between its items and between an item's elements.
    """
    first, item_step, element_step = view
    item_count, item_size = shape
    for item in range(item_count):
        plane_index = first + item * item_step
        strip_index = start + item * item_size
        if is_to_strip:
            for element in range(item_size):
                store(strip, strip_index + element, load_scalar(planes, plane_index + element * element_step) * gain)
        else:
            for element in range(item_size):
                store(planes, plane_index + element * element_step, load_scalar(strip, strip_index + element) * gain)


@helper
def _transform_strip(
    planes: Array, view: tuple[int, int, int], length: int, item_size: int, is_inverse: bool, strip: Array
) -> None:
    """Transform `item_size` parallel lines of `length` samples, which a view of `planes` addresses."""
    first, item_step, element_step = view
    low_count = (length + 1) // 2
    low_shape = (low_count, item_size)
    high_shape = (length // 2, item_size)
    high_start = low_count * item_size
    high_view = (first + low_count * item_step, item_step, element_step)
    even_view = (first, 2 * item_step, element_step)
    odd_view = (first + item_step, 2 * item_step, element_step)
    one = np.float32(1)
    if is_inverse:
        _copy_strip(planes, view, low_shape, strip, 0, HIGH_GAIN, True)
        _copy_strip(planes, high_view, high_shape, strip, high_start, LOW_GAIN, True)
        for stage in range(3, -1, -1):
            _lift(strip, length, item_size, stage, -LIFTING_WEIGHTS[stage])
        _copy_strip(planes, even_view, low_shape, strip, 0, one, False)
        _copy_strip(planes, odd_view, high_shape, strip, high_start, one, False)
    else:
        _copy_strip(planes, even_view, low_shape, strip, 0, one, True)
        _copy_strip(planes, odd_view, high_shape, strip, high_start, one, True)
        for stage in range(4):
            _lift(strip, length, item_size, stage, LIFTING_WEIGHTS[stage])
        _copy_strip(planes, view, low_shape, strip, 0, LOW_GAIN, False)
        _copy_strip(planes, high_view, high_shape, strip, high_start, HIGH_GAIN, False)


@kernel
def _transform_planes(planes: Array, shapes: Array, is_inverse: bool, strip: Array) -> None:
    plane_count, plane_height, plane_width = planes.shape
    pass_count = 2 * (len(shapes) - 1)
    for plane in range(plane_count):
        start = plane * plane_height * plane_width
        for index in range(pass_count):
            pass_index = pass_count - 1 - index if is_inverse else index
            level = pass_index >> 1
            height = shapes[level, 0]
            width = shapes[level, 1]
            if pass_index & 1 == 0 and shapes[level + 1, 1] < width:
                for y in range(0, height, _ROWS_PER_STRIP):
                    view = (start + y * plane_width, 1, plane_width)
                    _transform_strip(planes, view, width, min(height - y, _ROWS_PER_STRIP), is_inverse, strip)
            if pass_index & 1 and shapes[level + 1, 0] < height:
                for x in range(0, width, _COLUMNS_PER_STRIP):
                    view = (start + x, plane_width, 1)
                    _transform_strip(planes, view, height, min(width - x, _COLUMNS_PER_STRIP), is_inverse, strip)


def transform_wavelet(planes: Array, level_counts: tuple[int, int], *, is_inverse: bool) -> None:
    """Transform the C-contiguous float32 `planes`[plane, row, column] in place."""
    _, height, width = planes.shape
    shapes = np.array(list_level_shapes((height, width), level_counts))
    strip_size = max(height * min(width, _COLUMNS_PER_STRIP), width * min(height, _ROWS_PER_STRIP))
    _transform_planes(planes, shapes, is_inverse, np.empty(strip_size, np.float32))
