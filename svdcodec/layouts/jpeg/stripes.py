"""Stripes: runs of MCU rows, which the coefficient model codes independently.

A stripe is described by a `Frame` of its own height. Its coefficients are one int16 array [block, zigzag index]: the
blocks of each component in turn, in raster order.
"""

import math
from functools import lru_cache

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.layouts.jpeg.markers import COEFFICIENT_COUNT, Frame, UnsupportedJpegError

MAX_STRIPE_COUNT = 128
MAX_STRIPE_HEIGHT = 4096
MAX_STRIPE_BLOCK_COUNT = 1 << 19


def split_frame(frame: Frame, stripe_mcu_rows: int) -> list[Frame]:
    """Return the stripes of `frame`, top to bottom. Raise `UnsupportedJpegError` if they exceed a limit."""
    stripe_height = stripe_mcu_rows * frame.mcu_height
    tops = range(0, frame.height, stripe_height)
    if stripe_height > MAX_STRIPE_HEIGHT or len(tops) > MAX_STRIPE_COUNT:
        raise UnsupportedJpegError(f"{len(tops)} stripes of {stripe_height} rows exceed the limits")
    stripes = [frame._replace(height=min(stripe_height, frame.height - top)) for top in tops]
    if stripes[0].block_count > MAX_STRIPE_BLOCK_COUNT:
        raise UnsupportedJpegError(f"a stripe has {stripes[0].block_count} blocks, over {MAX_STRIPE_BLOCK_COUNT}")
    return stripes


def allocate_coefficients(stripe: Frame) -> Array:
    return np.zeros((stripe.block_count, COEFFICIENT_COUNT), np.int16)


def split_components(stripe: Frame, blocks: Array) -> list[Array]:
    """Return a view [block row, block column, ...] of `blocks` for each component."""
    views = []
    start = 0
    for row_count, column_count in stripe.block_shapes:
        end = start + row_count * column_count
        views.append(blocks[start:end].reshape(row_count, column_count, *blocks.shape[1:]))
        start = end
    return views


def _get_unpadded_shape(frame: Frame, component_index: int) -> tuple[int, int]:
    """Return the rows and columns of blocks in a non-interleaved scan, which omits those that only pad an MCU."""
    component = frame.components[component_index]
    row_count = -(-frame.height * component.vertical_factor // frame.mcu_height)
    column_count = -(-frame.width * component.horizontal_factor // frame.mcu_width)
    return row_count, column_count


@lru_cache(maxsize=8)
def build_scan_order(stripe: Frame, component_indices: tuple[int, ...]) -> Array:
    """Return the int32 [MCU, block of the MCU] indices of the blocks that a scan of these components codes."""
    grids = split_components(stripe, np.arange(stripe.block_count, dtype=np.int32))
    if len(component_indices) == 1:
        row_count, column_count = _get_unpadded_shape(stripe, component_indices[0])
        return np.ascontiguousarray(grids[component_indices[0]][:row_count, :column_count].reshape(-1, 1))
    columns = []
    for index in component_indices:
        vertical_factor = stripe.components[index].vertical_factor
        horizontal_factor = stripe.components[index].horizontal_factor
        for y, x in np.ndindex(vertical_factor, horizontal_factor):
            columns.append(grids[index][y::vertical_factor, x::horizontal_factor].ravel())
    return np.stack(columns, axis=1)


def count_scan_blocks(frame: Frame, component_indices: tuple[int, ...]) -> int:
    """Return the size of `build_scan_order(frame, component_indices)`."""
    if len(component_indices) == 1:
        return math.prod(_get_unpadded_shape(frame, component_indices[0]))
    return sum(math.prod(frame.block_shapes[index]) for index in component_indices)
