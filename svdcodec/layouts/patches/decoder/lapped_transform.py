"""The lapped transform's filter across patch edges. It mixes the four differences between mirrored samples.

`taps` holds what each difference adds to each sample, so the same code applies the pre-filter and the post-filter.
"""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.kernels.jit import helper, inline
from svdcodec.kernels.simd import concatenate, load, load_scalar, make_lane_swap, make_shuffle, store

OVERLAP = 4
"""The filter changes this many samples on each side of an edge."""
LINE_LENGTH = 2 * OVERLAP
_LANES = 16
_LINES_PER_VECTOR = _LANES // OVERLAP


def _make_line_broadcast(index: int) -> Any:
    return make_shuffle(lambda count: (lane & -OVERLAP | index for lane in range(count)))


def _make_line_selector(index: int) -> Any:
    return make_shuffle(lambda _: range(index * OVERLAP, (index + 1) * OVERLAP))


_mirror_lines = make_lane_swap(OVERLAP - 1)
_broadcast0, _broadcast1, _broadcast2, _broadcast3 = map(_make_line_broadcast, range(OVERLAP))
_take_line0, _take_line1, _take_line2, _take_line3 = map(_make_line_selector, range(_LINES_PER_VECTOR))


def expand_filter_taps(taps: Array) -> Array:
    """Expand [difference, sample] weights from the samples before an edge to the whole line across it."""
    return np.hstack([taps, -taps[:, ::-1]])


@inline
def _load_half_lines(array: Array, offset: int, stride: int) -> Any:
    first = concatenate(load(array, offset, OVERLAP), load(array, offset + stride, OVERLAP))
    second = concatenate(load(array, offset + 2 * stride, OVERLAP), load(array, offset + 3 * stride, OVERLAP))
    return concatenate(first, second)


@inline
def _store_half_lines(array: Array, offset: int, stride: int, lines: Any) -> None:
    store(array, offset, _take_line0(lines, lines))
    store(array, offset + stride, _take_line1(lines, lines))
    store(array, offset + 2 * stride, _take_line2(lines, lines))
    store(array, offset + 3 * stride, _take_line3(lines, lines))


@inline
def _filter_vertical_edge(plane: Array, offset: int, stride: int, height: int, taps: Array) -> None:
    """The edge lies left of plane[offset]. `height` is a multiple of 4."""
    taps0 = _load_half_lines(taps, 0, 0)
    taps1 = _load_half_lines(taps, OVERLAP, 0)
    taps2 = _load_half_lines(taps, 2 * OVERLAP, 0)
    taps3 = _load_half_lines(taps, 3 * OVERLAP, 0)
    for y in range(0, height, _LINES_PER_VECTOR):
        edge = offset + y * stride
        left = _load_half_lines(plane, edge - OVERLAP, stride)
        right = _load_half_lines(plane, edge, stride)
        differences = left - _mirror_lines(right, right)
        correction = (
            _broadcast0(differences, differences) * taps0
            + _broadcast1(differences, differences) * taps1
            + _broadcast2(differences, differences) * taps2
            + _broadcast3(differences, differences) * taps3
        )
        _store_half_lines(plane, edge - OVERLAP, stride, left + correction)
        _store_half_lines(plane, edge, stride, right - _mirror_lines(correction, correction))


@inline
def _filter_horizontal_edge(plane: Array, offset: int, stride: int, width: int, taps: Array) -> None:
    """The edge lies above plane[offset]. `width` is a multiple of 16."""
    for x in range(0, width, _LANES):
        top = offset - OVERLAP * stride + x
        bottom = top + (LINE_LENGTH - 1) * stride
        difference0 = load(plane, top, _LANES) - load(plane, bottom, _LANES)
        difference1 = load(plane, top + stride, _LANES) - load(plane, bottom - stride, _LANES)
        difference2 = load(plane, top + 2 * stride, _LANES) - load(plane, bottom - 2 * stride, _LANES)
        difference3 = load(plane, top + 3 * stride, _LANES) - load(plane, bottom - 3 * stride, _LANES)
        for row in range(OVERLAP):
            correction = (
                difference0 * load_scalar(taps, row)
                + difference1 * load_scalar(taps, OVERLAP + row)
                + difference2 * load_scalar(taps, 2 * OVERLAP + row)
                + difference3 * load_scalar(taps, 3 * OVERLAP + row)
            )
            store(plane, top + row * stride, load(plane, top + row * stride, _LANES) + correction)
            store(plane, bottom - row * stride, load(plane, bottom - row * stride, _LANES) - correction)


@inline
def filter_split_edges(plane: Array, offset: int, stride: int, size: int, taps: Array) -> None:
    """Filter the two edges that split the square of `size` at plane[offset] into quadrants."""
    _filter_vertical_edge(plane, offset + (size >> 1), stride, size, taps)
    _filter_horizontal_edge(plane, offset + (size >> 1) * stride, stride, size, taps)


@helper
def filter_superblock_edges(
    plane: Array, offset: int, stride: int, width: int, has_row_above: bool, taps: Array
) -> None:
    """Filter the edges between the superblocks of the row at plane[offset], and then the edge above that row."""
    for x in range(SUPERBLOCK_SIZE, width, SUPERBLOCK_SIZE):
        _filter_vertical_edge(plane, offset + x, stride, SUPERBLOCK_SIZE, taps)
    if has_row_above:
        _filter_horizontal_edge(plane, offset, stride, width, taps)
