"""A trained nonlinear filter on the components. The direction and activity of each 4×4 cell select its weights.

It reads fixed-point samples: 32nds of a quantizer step, wrapped to int16, which doubles the lanes of a vector.
"""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.kernels.jit import inline
from svdcodec.kernels.matmul import View
from svdcodec.kernels.simd import (
    FLOAT32_LANES,
    clamp,
    concatenate,
    load,
    load_scalar,
    make_lane_swap,
    make_shuffle,
    maximum,
    minimum,
    store,
    to_float32,
    to_int32,
    where,
)

FIXED_POINT_SCALE = 32
FIXED_POINT_MARGIN = 32
"""A row of fixed-point samples has this many extra columns on each side."""
INT16_LANES = 2 * FLOAT32_LANES
FILTER_CELL_SIZE = 4

TAP_RADIUS = 3
TAP_OFFSETS = np.array([(0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0), (0, 3), (3, 0)])
"""[tap pair, (dy, dx)]. A pair is the two samples at plus and minus the offset."""
TAP_PAIR_COUNTS = (8, 4)
"""By component class."""
TAP_LIMITS = np.array([(12, 128), (4, 64), (6, 64)], np.float32)
"""(difference limit, sum limit) for the first component's pairs 0 to 3, for its pairs 4 to 7, and for the others."""
TERM_COUNT = 2 * len(TAP_OFFSETS)
WEIGHT_SCALE = 256

ACTIVITY_THRESHOLDS = np.array([60, 140, 300, 600, 1200, 2400, 4800], np.float32)
DIRECTION_CLASS_COUNT = 9
"""None, four weak directions and four strong ones."""
CELL_CLASS_COUNT = DIRECTION_CLASS_COUNT * (len(ACTIVITY_THRESHOLDS) + 1)

_CELLS_PER_ROW = SUPERBLOCK_SIZE // FILTER_CELL_SIZE
_WEIGHTS_OFFSET = SUPERBLOCK_SIZE
_WEIGHTS_PER_PAIR = 2 * _CELLS_PER_ROW
SCRATCH_PER_SUPERBLOCK = _WEIGHTS_OFFSET + _CELLS_PER_ROW * TERM_COUNT
"""Each column's cell class, and then the weights as [tap pair, cell, term]."""

_swap_lanes = make_lane_swap(1)
_swap_lane_pairs = make_lane_swap(2)
_group_by_pair = make_shuffle(
    lambda count: np.arange(2 * count).reshape(_CELLS_PER_ROW, -1, 2).swapaxes(0, 1).ravel().tolist()
)
_repeat_difference_weights = make_shuffle(lambda count: (lane // FILTER_CELL_SIZE * 2 for lane in range(2 * count)))
_repeat_sum_weights = make_shuffle(lambda count: (lane // FILTER_CELL_SIZE * 2 + 1 for lane in range(2 * count)))


class TapPair(NamedTuple):
    offset: int
    difference_limit: int
    sum_limit: int


@inline
def convert_to_fixed_point(plane: Array, offset: int, width: int, samples: Array, row_offset: int) -> None:
    """Convert one row to the row of `samples` at `row_offset`, and replicate its ends into the margins."""
    first = row_offset + FIXED_POINT_MARGIN
    for x in range(0, width, SUPERBLOCK_SIZE):
        scaled = load(plane, offset + x, SUPERBLOCK_SIZE) * FIXED_POINT_SCALE
        store(samples, first + x, to_int32(clamp(scaled, -1e9, 1e9)))
    last = first + width - 1
    for distance in range(1, TAP_RADIUS + 1):
        store(samples, first - distance, load_scalar(samples, first))
        store(samples, last + distance, load_scalar(samples, last))


@inline
def _sum_laplacians(samples: Array, offset: int, stride: int, tap_offset: int) -> Any:
    """Return, in each lane, its cell's sum of absolute second differences along `tap_offset`."""
    sums = load(samples, offset, INT16_LANES) * 0
    for y in range(FILTER_CELL_SIZE):
        centre = offset + y * stride
        neighbors = load(samples, centre + tap_offset, INT16_LANES) + load(samples, centre - tap_offset, INT16_LANES)
        laplacian = _limit_magnitude(neighbors - load(samples, centre, INT16_LANES) * 2, 255)
        sums += maximum(laplacian, 0 - laplacian)
    sums += _swap_lanes(sums, sums)
    return sums + _swap_lane_pairs(sums, sums)


@inline
def classify_cells(samples: Array, offset: int, stride: int, filter_strength: np.float32) -> Any:
    """Return the cell class of each of the INT16_LANES columns from samples[offset], a cell's corner."""
    horizontal = _sum_laplacians(samples, offset, stride, 1)
    vertical = _sum_laplacians(samples, offset, stride, stride)
    diagonal = _sum_laplacians(samples, offset, stride, stride + 1) * 3 >> 2
    antidiagonal = _sum_laplacians(samples, offset, stride, stride - 1) * 3 >> 2
    smallest = minimum(minimum(horizontal, vertical), minimum(diagonal, antidiagonal))
    largest = maximum(maximum(horizontal, vertical), maximum(diagonal, antidiagonal))
    direction = where(diagonal == smallest, 3, smallest * 0 + 4)
    direction = where(horizontal == smallest, 1, where(vertical == smallest, 2, direction))
    classes = where(largest > smallest * 3, direction + 4, where(largest * 4 > smallest * 7, direction, 0))
    activity = horizontal + vertical + diagonal + antidiagonal
    for index in range(len(ACTIVITY_THRESHOLDS)):
        threshold = np.int64(load_scalar(ACTIVITY_THRESHOLDS, index) * filter_strength)
        classes = where(activity > threshold, classes + DIRECTION_CLASS_COUNT, classes)
    return classes


@inline
def get_tap_pair(stride: int, component_class: int, pair_index: int, filter_strength: np.float32) -> TapPair:
    limit_offset = 4 * component_class + 2 * (pair_index >> 2)
    return TapPair(
        load_scalar(TAP_OFFSETS, 2 * pair_index) * stride + load_scalar(TAP_OFFSETS, 2 * pair_index + 1),
        int(load_scalar(TAP_LIMITS, limit_offset) * filter_strength),
        int(load_scalar(TAP_LIMITS, limit_offset + 1) * filter_strength),
    )


@inline
def _limit_magnitude(values: Any, limit: int) -> Any:
    return clamp(values, -limit, limit)


@inline
def compute_terms(samples: Array, offset: int, pair: TapPair) -> tuple[Any, Any]:
    """Return a pair's sum of clamped differences from the centre, and its clamped sum of differences."""
    centre = load(samples, offset, INT16_LANES)
    a = load(samples, offset + pair.offset, INT16_LANES) - centre
    b = load(samples, offset - pair.offset, INT16_LANES) - centre
    difference_term = _limit_magnitude(a, pair.difference_limit) + _limit_magnitude(b, pair.difference_limit)
    return difference_term, _limit_magnitude(a + b, pair.sum_limit)


@inline
def _weigh_terms(samples: Array, offset: int, pair: TapPair, weights: Any) -> Any:
    difference_term, sum_term = compute_terms(samples, offset, pair)
    difference_weights = _repeat_difference_weights(weights, weights)
    return difference_term * difference_weights + sum_term * _repeat_sum_weights(weights, weights)


@inline
def _add_pair(
    sums: tuple[Any, ...],
    samples: Array,
    offset: int,
    component_class: int,
    pair_index: int,
    filter_strength: np.float32,
    scratch: Array,
    weight_offset: int,
) -> tuple[Any, ...]:
    """Add one tap pair to the `sums` of a cell's four rows."""
    stride = samples.shape[-1]
    pair = get_tap_pair(stride, component_class, pair_index, filter_strength)
    weights = load(scratch, weight_offset + pair_index * _WEIGHTS_PER_PAIR, FLOAT32_LANES)
    return (
        sums[0] + _weigh_terms(samples, offset, pair, weights),
        sums[1] + _weigh_terms(samples, offset + stride, pair, weights),
        sums[2] + _weigh_terms(samples, offset + 2 * stride, pair, weights),
        sums[3] + _weigh_terms(samples, offset + 3 * stride, pair, weights),
    )


@inline
def _compute_corrections(
    samples: Array, offset: int, component_class: int, strength: np.float32, scratch: Array, weight_offset: int
) -> tuple[Any, ...]:
    """Return the corrections to four rows. The pairs are unrolled, so that their tap offsets are constants."""
    zeros = load(samples, offset, INT16_LANES) * 0
    sums = (zeros, zeros, zeros, zeros)
    sums = _add_pair(sums, samples, offset, component_class, 0, strength, scratch, weight_offset)
    sums = _add_pair(sums, samples, offset, component_class, 1, strength, scratch, weight_offset)
    sums = _add_pair(sums, samples, offset, component_class, 2, strength, scratch, weight_offset)
    sums = _add_pair(sums, samples, offset, component_class, 3, strength, scratch, weight_offset)
    if component_class == 0:
        sums = _add_pair(sums, samples, offset, 0, 4, strength, scratch, weight_offset)
        sums = _add_pair(sums, samples, offset, 0, 5, strength, scratch, weight_offset)
        sums = _add_pair(sums, samples, offset, 0, 6, strength, scratch, weight_offset)
        sums = _add_pair(sums, samples, offset, 0, 7, strength, scratch, weight_offset)
    return sums


@inline
def _load_two_cells(weights: Array, table_offset: int, scratch: Array, class_offset: int) -> Any:
    first = table_offset + TERM_COUNT * load_scalar(scratch, class_offset)
    second = table_offset + TERM_COUNT * load_scalar(scratch, class_offset + FILTER_CELL_SIZE)
    return concatenate(load(weights, first, TERM_COUNT), load(weights, second, TERM_COUNT))


@inline
def _gather_weights(weights: Array, component_class: int, scratch: Array, offset: int) -> None:
    """Look up the weights of a superblock's row of cells, whose classes are at scratch[offset]."""
    table_offset = component_class * CELL_CLASS_COUNT * TERM_COUNT
    cells01 = _load_two_cells(weights, table_offset, scratch, offset)
    cells23 = _load_two_cells(weights, table_offset, scratch, offset + 2 * FILTER_CELL_SIZE)
    cells45 = _load_two_cells(weights, table_offset, scratch, offset + 4 * FILTER_CELL_SIZE)
    cells67 = _load_two_cells(weights, table_offset, scratch, offset + 6 * FILTER_CELL_SIZE)
    grouped = _group_by_pair(concatenate(cells01, cells23), concatenate(cells45, cells67))
    store(scratch, offset + _WEIGHTS_OFFSET, grouped)


@inline
def _add_correction(plane: Array, offset: int, correction: Any) -> None:
    change = to_float32(correction) * (1 / (FIXED_POINT_SCALE * WEIGHT_SCALE))
    store(plane, offset, load(plane, offset, INT16_LANES) + change)


@inline
def restore_cell_row(
    samples: Array,
    sample_offset: int,
    plane: Array,
    plane_view: View,
    filter_strengths: Array,
    strength_offset: int,
    component_class: int,
    weights: Array,
    scratch: Array,
) -> None:
    """Restore four rows of `plane`, except in superblocks whose filter strength is 0.

    There are three loops, so that none loads what it has just stored.
    """
    plane_offset, stride = plane_view
    superblock_count = filter_strengths.shape[-1]
    for column in range(superblock_count):
        strength = load_scalar(filter_strengths, strength_offset + column)
        for x in range(0, SUPERBLOCK_SIZE * (strength != 0), INT16_LANES):
            classes = classify_cells(samples, sample_offset + SUPERBLOCK_SIZE * column + x, samples.shape[-1], strength)
            store(scratch, SCRATCH_PER_SUPERBLOCK * column + x, classes)
    for column in range(superblock_count):
        if load_scalar(filter_strengths, strength_offset + column) != 0:
            _gather_weights(weights, component_class, scratch, SCRATCH_PER_SUPERBLOCK * column)
    for column in range(superblock_count):
        strength = load_scalar(filter_strengths, strength_offset + column)
        for x in range(0, SUPERBLOCK_SIZE * (strength != 0), INT16_LANES):
            left = SUPERBLOCK_SIZE * column + x
            weight_offset = SCRATCH_PER_SUPERBLOCK * column + _WEIGHTS_OFFSET + (x >> 1)
            rows = _compute_corrections(
                samples, sample_offset + left, component_class, strength, scratch, weight_offset
            )
            _add_correction(plane, plane_offset + left, rows[0])
            _add_correction(plane, plane_offset + left + stride, rows[1])
            _add_correction(plane, plane_offset + left + 2 * stride, rows[2])
            _add_correction(plane, plane_offset + left + 3 * stride, rows[3])
