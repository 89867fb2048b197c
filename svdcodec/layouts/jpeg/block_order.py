"""The order in which the AC coder visits a component's blocks.

A block's *extent* is the last diagonal on which it has a nonzero AC coefficient, or 0. Its *parity* is that of
`row + column`, so its four neighbors have the other parity. Blocks are sorted by parity, then by falling extent: the
blocks of one parity that reach a diagonal are then a contiguous run of *lanes*.
"""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.distribution import LANE_COUNT
from svdcodec.kernels.jit import inline, kernel
from svdcodec.kernels.simd import get_bit_length, load_scalar, store
from svdcodec.layouts.jpeg.markers import COEFFICIENT_COUNT
from svdcodec.layouts.jpeg.scan_state import find_magnitudes_above
from svdcodec.layouts.jpeg.zigzag import DIAGONAL_COUNT, DIAGONAL_ENDS, DIAGONALS

SIDE_COUNT = 4
"""A block's neighbors are above, below, left and right, in that order."""


class BlockOrder(NamedTuple):
    lane_starts: Array
    """int64[parity]: the first lane, a multiple of LANE_COUNT."""
    lane_ends: Array
    """int64[parity, diagonal]: the end of the lanes whose extent is at least that diagonal."""
    blocks: Array
    """int32[lane]: the raster index of the block, or 0 for a padding lane."""
    neighbors: Array
    """int32[side, lane]: the neighbor's lane. The last lane is padding, and stands for a missing neighbor."""


@kernel
def measure_extents(coefficients: Array, extents: Array) -> None:
    """Fill `extents` [row, column] from int16 `coefficients` [row, column, zigzag index]."""
    for block in range(extents.size):
        nonzero = find_magnitudes_above(coefficients, block * COEFFICIENT_COUNT, 0)
        store(extents, block, load_scalar(DIAGONALS, get_bit_length(nonzero | 1) - 1))


@inline
def _get_bucket(extents: Array, row: int, column: int) -> int:
    return (row + column & 1) * DIAGONAL_COUNT + int(load_scalar(extents, row * extents.shape[1] + column))


@kernel
def _sort_blocks(extents: Array, order: BlockOrder, lanes: Array) -> None:
    """A counting sort. `lanes` is a grid with a margin of one block, filled with the last lane."""
    row_count, column_count = extents.shape
    lane_starts, lane_ends, blocks, neighbors = order
    for row in range(row_count):
        for column in range(column_count):
            bucket = _get_bucket(extents, row, column)
            store(lane_ends, bucket, load_scalar(lane_ends, bucket) + 1)
    next_lane = 0
    for parity in range(2):
        next_lane += -next_lane % LANE_COUNT
        store(lane_starts, parity, next_lane)
        for bucket in range((parity + 1) * DIAGONAL_COUNT - 1, parity * DIAGONAL_COUNT - 1, -1):
            block_count = load_scalar(lane_ends, bucket)
            store(lane_ends, bucket, next_lane)
            next_lane += block_count
    stride = column_count + 2
    for row in range(row_count):
        for column in range(column_count):
            bucket = _get_bucket(extents, row, column)
            lane = load_scalar(lane_ends, bucket)
            store(lane_ends, bucket, lane + 1)
            store(blocks, lane, row * column_count + column)
            store(lanes, (row + 1) * stride + column + 1, lane)
    for row in range(row_count):
        for center in range((row + 1) * stride + 1, (row + 2) * stride - 1):
            lane = load_scalar(lanes, center)
            store(neighbors, lane, load_scalar(lanes, center - stride))
            store(neighbors, lane + len(blocks), load_scalar(lanes, center + stride))
            store(neighbors, lane + 2 * len(blocks), load_scalar(lanes, center - 1))
            store(neighbors, lane + 3 * len(blocks), load_scalar(lanes, center + 1))


def build_block_order(extents: Array) -> BlockOrder:
    """Sort the blocks of a float32 [row, column] grid of extents."""
    # An odd number of batches keeps the rows of a workspace in different cache sets.
    lane_count = (extents.size // LANE_COUNT + 3 | 1) * LANE_COUNT
    order = BlockOrder(
        np.zeros(2, np.int64),
        np.zeros((2, DIAGONAL_COUNT), np.int64),
        np.zeros(lane_count, np.int32),
        np.full((SIDE_COUNT, lane_count), lane_count - 1, np.int32),
    )
    row_count, column_count = extents.shape
    _sort_blocks(extents, order, np.full((row_count + 2, column_count + 2), lane_count - 1, np.int32))
    return order


@kernel
def copy_ac_coefficients(order: BlockOrder, coefficients: Array, planes: Array, is_to_planes: bool) -> None:
    """Copy each block's AC coefficients up to its extent, between [block, zigzag index] and [zigzag index, lane]."""
    lane_count = len(order.blocks)
    for parity in range(2):
        lane_start = load_scalar(order.lane_starts, parity)
        for extent in range(DIAGONAL_COUNT - 1, 0, -1):
            lane_end = load_scalar(order.lane_ends, parity * DIAGONAL_COUNT + extent)
            index_end = load_scalar(DIAGONAL_ENDS, extent)
            for lane in range(lane_start, lane_end):
                offset = load_scalar(order.blocks, lane) * COEFFICIENT_COUNT
                if is_to_planes:
                    for index in range(1, index_end):
                        store(planes, index * lane_count + lane, load_scalar(coefficients, offset + index))
                else:
                    for index in range(1, index_end):
                        store(coefficients, offset + index, load_scalar(planes, index * lane_count + lane))
            lane_start = lane_end
