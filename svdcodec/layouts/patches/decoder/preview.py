"""A tile at 1/8 scale, straight from the DC values and the first columns. It is close to the true average."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.format.model import (
    BASIS_COUNT,
    DCT_STRIDE,
    PATCH_SIZES,
    ROTATION_COLUMN_COUNT,
    SECONDARY_TRANSFORM_SIZES,
    SIZE_COUNT,
    SYMMETRY_COUNT,
    TRANSFORM_TYPE_COUNT,
    TRANSPOSE,
    VT_SCALE,
    Model,
    QuantMatrixSlopes,
    build_quant_matrices,
    get_size_slice,
    get_symmetry_signs,
)
from svdcodec.kernels.jit import inline, kernel
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import load, load_scalar, reduce_sum, splat, store
from svdcodec.layouts.patches.decoder.secondary_transform import ROW_OFFSET, SCRATCH_LENGTH, load_rotated_row
from svdcodec.layouts.patches.syntax.tile import (
    CELL_SIZE,
    CELLS_PER_SIDE,
    CELLS_PER_SUPERBLOCK,
    COEFFICIENT_UNIT,
    IDENTITY_INDEX,
    Tile,
    get_component_class,
)

_GRID_OFFSET = CELLS_PER_SUPERBLOCK
_GRID_STRIDE = 2 * CELLS_PER_SIDE
"""The scratch array starts with 4×4 cells, and then a grid that leaves a margin around a superblock's cells."""


class PreviewTables(NamedTuple):
    bases: Array
    """float32 [component class, size index, transform type, column, 4, 4]: the rows of Vᵀ, averaged over cells."""
    rotations: Array
    step_factors: Array
    cfl_alphas: Array


def _build_preview_bases(model: Model, slopes: QuantMatrixSlopes) -> Array:
    cell_shape = (CELLS_PER_SIDE, CELLS_PER_SIDE)
    shape = (len(slopes), SIZE_COUNT, BASIS_COUNT, SYMMETRY_COUNT, ROTATION_COLUMN_COUNT, *cell_shape)
    bases = np.zeros(shape, np.float32)
    for size_index in range(1, SIZE_COUNT):  # the only cell of an 8×8 patch is its DC value
        size = PATCH_SIZES[size_index]
        cell_means = model.dct_basis[size_index, :, :size].reshape(DCT_STRIDE, -1, CELL_SIZE).mean(2)
        cell_means = np.pad(cell_means, ((0, 0), (0, CELLS_PER_SIDE - size // CELL_SIZE)))
        positions = model.scan_order[:, get_size_slice(size_index)][:, : SECONDARY_TRANSFORM_SIZES[size_index]]
        u, v = np.divmod(positions, DCT_STRIDE)
        dct_cells = (cell_means[u, :, None] * cell_means[v, None, :]).reshape(BASIS_COUNT, -1, CELLS_PER_SUPERBLOCK)
        vt = model.vt[size_index, :, :ROTATION_COLUMN_COUNT].astype(np.float32)
        for component_class, sign_index in np.ndindex(len(slopes), TRANSPOSE):
            steps = build_quant_matrices(model, slopes)[component_class, size_index, u, v]
            scales = (steps * get_symmetry_signs(u, v, sign_index))[..., None] * np.float32(COEFFICIENT_UNIT / VT_SCALE)
            cells = (vt @ (dct_cells * scales)).reshape(BASIS_COUNT, -1, *cell_shape)
            bases[component_class, size_index, :, sign_index] = cells
            bases[component_class, size_index, :, sign_index | TRANSPOSE] = cells.swapaxes(2, 3)
    return copy_aligned(bases)


@lru_cache(4)
def _build_preview_tables(model: Model, slopes: QuantMatrixSlopes) -> PreviewTables:
    bases = _build_preview_bases(model, slopes)
    return PreviewTables(bases, model.rotations, model.step_factors, model.cfl_alphas)


@inline
def _compute_patch_cells(tile: Tile, patch: Any, tables: PreviewTables, component: int, scratch: Array) -> Any:
    """Return the patch's AC signal as 4×4 cells, of which a smaller patch uses the top left."""
    cells = splat(0, CELLS_PER_SUPERBLOCK)
    if patch.size_index and patch.coefficient_count:
        table_index = (get_component_class(component) * SIZE_COUNT + patch.size_index) * TRANSFORM_TYPE_COUNT
        first_vector = (table_index + patch.transform_type) * ROTATION_COLUMN_COUNT
        for column in range(load_rotated_row(tile, patch, patch.coefficient_count, tables.rotations, scratch)):
            vector = load(tables.bases, (first_vector + column) * CELLS_PER_SUPERBLOCK, CELLS_PER_SUPERBLOCK)
            cells += vector * load_scalar(scratch, ROW_OFFSET + column)
    return cells


@inline
def _compute_superblock_cells(
    tile: Tile, superblock_index: int, tables: PreviewTables, component: int, step_factor: np.float32, scratch: Array
) -> Any:
    offsets = tile.partition.superblock_offsets
    for patch_index in range(load_scalar(offsets, superblock_index), load_scalar(offsets, superblock_index + 1)):
        patch = get_record(tile.partition.patch_info, patch_index)
        store(scratch, 0, _compute_patch_cells(tile, patch, tables, component, scratch) * step_factor + patch.dc)
        top = (patch.y & SUPERBLOCK_SIZE - 1) // CELL_SIZE
        left = (patch.x & SUPERBLOCK_SIZE - 1) // CELL_SIZE
        for y in range(CELLS_PER_SIDE):  # later patches overwrite the cells outside this one
            cell_row = load(scratch, y * CELLS_PER_SIDE, CELLS_PER_SIDE)
            store(scratch, _GRID_OFFSET + (top + y) * _GRID_STRIDE + left, cell_row)
    for y in range(CELLS_PER_SIDE):
        store(scratch, y * CELLS_PER_SIDE, load(scratch, _GRID_OFFSET + y * _GRID_STRIDE, CELLS_PER_SIDE))
    return load(scratch, 0, CELLS_PER_SUPERBLOCK)


@kernel
def _render_cells(tile: Tile, tables: PreviewTables, output: Array, scratch: Array) -> None:
    params = tile.partition.superblock_params
    component_count, row_count, column_count = params.shape
    _, height, stride = output.shape
    for position in range(row_count * column_count):
        corner = CELLS_PER_SIDE * (position // column_count * stride + position % column_count)
        step_factor = load_scalar(tables.step_factors, load_scalar(params, position))
        luma_ac = splat(0, CELLS_PER_SUPERBLOCK)
        for component in range(component_count):
            superblock_index = component * row_count * column_count + position
            cells = _compute_superblock_cells(tile, superblock_index, tables, component, step_factor, scratch)
            alpha_index = load_scalar(params, superblock_index)
            if component == 0:
                luma_ac = cells - reduce_sum(cells) / CELLS_PER_SUPERBLOCK
            elif alpha_index != IDENTITY_INDEX:
                store(scratch, 0, cells + luma_ac * load_scalar(tables.cfl_alphas, alpha_index))
            for y in range(CELLS_PER_SIDE):
                cell_row = load(scratch, y * CELLS_PER_SIDE, CELLS_PER_SIDE)
                store(output, (component * height + y) * stride + corner, cell_row)


def render_preview(tile: Tile, model: Model, slopes: QuantMatrixSlopes) -> Array:
    """Return float32 [component, cell row, cell column], with the rows padded to a multiple of 16.

    No patch of `tile` may have more than ROTATION_COLUMN_COUNT coefficients.
    """
    component_count, row_count, column_count = tile.partition.superblock_params.shape
    width = CELLS_PER_SIDE * column_count
    output = np.zeros((component_count, CELLS_PER_SIDE * row_count, width + -width % 16), np.float32)
    _render_cells(tile, _build_preview_tables(model, slopes), output, np.zeros(SCRATCH_LENGTH, np.float32))
    return output
