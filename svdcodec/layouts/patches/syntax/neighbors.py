"""What a quadtree node knows about the patches around it, through a grid with a cell for each 8×8 pixels."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, allocate_aligned
from svdcodec.format.model import DC_ONLY
from svdcodec.kernels.jit import inline
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import bitcast_to_int32, load, store, where
from svdcodec.layouts.patches.syntax.context_rows import LOG_BUCKET_COUNT
from svdcodec.layouts.patches.syntax.tile import CELLS_PER_SIDE

WORDS_PER_CELL = 8
CELL = np.dtype(
    {
        "names": ["dc", "abs_dc_residual", "activity", "size_index", "transform_context"],
        "formats": ["f4", "f4", "i4", "i4", "i4"],
        "itemsize": 4 * WORDS_PER_CELL,
    },
    align=True,
)
_WORDS_PER_STORE = CELLS_PER_SIDE * WORDS_PER_CELL
_FIELD_BY_WORD = np.arange(_WORDS_PER_STORE, dtype=np.int32) % WORDS_PER_CELL
DEFAULT_CELL = 0
"""The index of the cell that stands in for missing neighbours. The grids start after its row."""
_DEFAULT_CELL_WORDS = np.array([0, 0, 0, 0, DC_ONLY, 0, 0, 0], np.int32)


class CellGrid(NamedTuple):
    cells: Array
    """CELL [row, column]: the default cell's row, then a grid for the even components and one for the odd."""
    words: Array
    """The same memory as int32, for vector stores."""


class Node(NamedTuple):
    component: int
    y: int
    """In cells from the tile's corner."""
    x: int
    size_index: int


class NodeContext(NamedTuple):
    above_cell: int
    """An index in the grid, as are the next two."""
    left_cell: int
    previous_cell: int
    """In the previous component."""
    above_activity: int
    left_activity: int
    previous_activity: int
    neighbor_activity: int
    corner_dc: np.float32
    dc_differences: tuple[np.float32, ...]
    """From `corner_dc` to the first and last cells above, and the first and last cells to the left."""
    inverse_dc_step: np.float32
    neighbor_dc_difference: np.float32
    dc_error_context: int


def create_cell_grid(superblock_row_count: int, superblock_column_count: int) -> CellGrid:
    """Each grid has a margin of a superblock, for `fill_cells`."""
    row_count = CELLS_PER_SIDE * (superblock_row_count + 1)
    shape = (1 + 2 * row_count, CELLS_PER_SIDE * (superblock_column_count + 1))
    words = allocate_aligned(shape[0] * shape[1] * WORDS_PER_CELL, np.int32)
    words[:WORDS_PER_CELL] = _DEFAULT_CELL_WORDS
    return CellGrid(np.ndarray(shape, CELL, words), words)


@inline
def get_cell_index(cells: Array, component: int, y: int, x: int) -> int:
    row_count, column_count = cells.shape
    return (1 + (component & 1) * (row_count >> 1) + y) * column_count + x


@inline
def get_log_bucket(value: np.float32) -> int:
    """Return the half octaves of 1 + 3 × value."""
    bits = bitcast_to_int32(np.float32(1) + np.float32(3) * value)
    return min((bits >> 22 & 511) - 2 * 127, LOG_BUCKET_COUNT - 1)


@inline
def gather_context(cells: Array, node: Node, dc_step: np.float32) -> NodeContext:
    stride = cells.shape[1]
    last = (1 << node.size_index) - 1
    origin = get_cell_index(cells, node.component, node.y, node.x)
    above = origin - stride
    above_end = above + last
    left = origin - 1
    left_end = left + last * stride
    corner = above - 1
    if node.y == 0:
        corner = above = above_end = left if node.x else DEFAULT_CELL
    if node.x == 0:
        corner = left = left_end = above
    previous = previous_end = DEFAULT_CELL
    if node.component:
        previous = get_cell_index(cells, node.component - 1, node.y, node.x)
        previous_end = previous + last * (stride + 1)

    above_first = get_record(cells, above)
    above_last = get_record(cells, above_end)
    left_first = get_record(cells, left)
    left_last = get_record(cells, left_end)
    corner_dc = get_record(cells, corner).dc
    d0 = above_first.dc - corner_dc
    d1 = above_last.dc - corner_dc
    d2 = left_first.dc - corner_dc
    d3 = left_last.dc - corner_dc
    inverse_dc_step = np.float32(1) / dc_step
    neighbor_dc_difference = (abs(d1 - d3) + abs(d0 - d2)) * np.float32(0.5) * inverse_dc_step
    above_residuals = above_first.abs_dc_residual + above_last.abs_dc_residual
    left_residuals = left_first.abs_dc_residual + left_last.abs_dc_residual
    quarter = np.float32(0.25)
    dc_error = (above_residuals + left_residuals) * quarter * inverse_dc_step + neighbor_dc_difference * quarter
    above_activity = above_first.activity + above_last.activity
    left_activity = left_first.activity + left_last.activity
    return NodeContext(
        above,
        left,
        previous,
        above_activity >> 1,
        left_activity >> 1,
        (get_record(cells, previous).activity + get_record(cells, previous_end).activity) >> 1,
        (above_activity + left_activity + get_record(cells, corner).activity) // 5,
        corner_dc,
        (d0, d1, d2, d3),
        inverse_dc_step,
        neighbor_dc_difference,
        get_log_bucket(dc_error),
    )


@inline
def fill_cells(
    grid: CellGrid, node: Node, dc: np.float32, abs_dc_residual: np.float32, activity: int, transform_context: int
) -> None:
    """Write 4×4 cells whatever the patch size: later patches overwrite those outside it."""
    field = load(_FIELD_BY_WORD, 0, _WORDS_PER_STORE)
    words = where(field == 0, bitcast_to_int32(dc), field)
    words = where(field == 1, bitcast_to_int32(abs_dc_residual), words)
    words = where(field == 2, activity, words)
    words = where(field == 3, node.size_index, words)
    words = where(field == 4, transform_context, words)
    for y in range(node.y, node.y + CELLS_PER_SIDE):
        store(grid.words, get_cell_index(grid.cells, node.component, y, node.x) * WORDS_PER_CELL, words)
