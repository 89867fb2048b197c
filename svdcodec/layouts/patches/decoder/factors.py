"""A tile's matrices as arrays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.factors import Factors, normalize_factors
from svdcodec.base.rect import SUPERBLOCK_SIZE, Rect
from svdcodec.format.model import (
    BASIS_COUNT,
    DCT_STRIDE,
    PATCH_SIZES,
    SECONDARY_TRANSFORM_SIZES,
    SIZE_COUNT,
    SYMMETRY_COUNT,
    VT_SCALE,
    Model,
    QuantMatrixSlopes,
    build_quant_matrices,
    get_size_slice,
)
from svdcodec.layouts.patches.syntax.tile import COEFFICIENT_UNIT, Tile

ABSENT = -1


class MatrixFactors(NamedTuple):
    factors: Factors
    rotation_count: int
    """The Givens rotations that the file stores for this matrix. With none, its V is a built-in basis."""


class _StoredMatrix(NamedTuple):
    matrix_index: int
    patches: Array
    """PATCH_INFO [row]"""
    offsets: Array
    """[row, column]: each entry's index in the tile's coefficients, or ABSENT."""
    u_sigma: Array
    """[row, column], in quantizer steps."""


def _iter_matrices(tile: Tile, model: Model) -> Iterator[_StoredMatrix]:
    patches = tile.partition.patches
    patches = patches[patches["coefficient_count"] > 0]
    patches = patches[np.lexsort((patches["row"], patches["matrix_index"]))]
    layout = tile.layout
    step_factors = model.step_factors[tile.partition.superblock_params[0]]
    for matrix_index in np.flatnonzero(layout.matrix_info["row_count"]):
        matrix = layout.matrix_info[matrix_index]
        row_patches = patches[matrix["first_row"] :][: matrix["row_count"]]
        columns = slice(matrix["first_column"], matrix["first_column"] + matrix["column_count"])
        rows = np.arange(len(row_patches))[:, None]
        offsets = np.where(rows < layout.column_heights[columns], layout.column_offsets[columns] + rows, ABSENT)
        row_factors = step_factors[row_patches["y"] // SUPERBLOCK_SIZE, row_patches["x"] // SUPERBLOCK_SIZE]
        u_sigma = np.where(offsets == ABSENT, 0, tile.coefficients[offsets]) * COEFFICIENT_UNIT * row_factors[:, None]
        yield _StoredMatrix(int(matrix_index), row_patches, offsets, u_sigma)


def truncate_rank(tile: Tile, rank: int, model: Model) -> None:
    """Zero all but the `rank` columns of the largest norm in each matrix, and remove the noise."""
    tile.noise_levels.fill(0)
    for matrix in _iter_matrices(tile, model):
        column_order = np.argsort(-(matrix.u_sigma**2).sum(0), kind="stable")
        dropped_offsets = matrix.offsets[:, column_order[rank:]]
        tile.coefficients[dropped_offsets[dropped_offsets != ABSENT]] = 0


def _build_vt(
    rotations: Array, size_index: int, basis_index: int, rank: int, quant_matrix: Array, model: Model
) -> Array:
    """Return the first `rank` rows of a matrix's Vᵀ, each a patch of samples before the post-filter."""
    secondary_size = SECONDARY_TRANSFORM_SIZES[size_index]
    vt = model.vt[size_index, basis_index, :secondary_size, :secondary_size] / VT_SCALE
    for a, b, angle_index in rotations.tolist():
        cos, sin = model.rotations[angle_index]
        vt[a], vt[b] = cos * vt[a] + sin * vt[b], cos * vt[b] - sin * vt[a]
    positions = model.scan_order[basis_index, get_size_slice(size_index)][: max(rank, secondary_size)]
    u, v = np.divmod(positions, DCT_STRIDE)
    dct_basis = model.dct_basis[size_index, :, : PATCH_SIZES[size_index]].astype(float)
    dct_patches = (dct_basis[u, :, None] * dct_basis[v, None, :]).reshape(len(positions), -1)
    dct_patches *= quant_matrix[u, v, None]
    return np.vstack([vt[:rank] @ dct_patches[:secondary_size], dct_patches[secondary_size:rank]])


def iter_tile_factors(
    tile: Tile, tile_rect: Rect, model: Model, slopes: QuantMatrixSlopes, component_scales: Array
) -> Iterator[MatrixFactors]:
    """`component_scales` takes each component from quantizer steps to the units of the result."""
    for matrix_index, patches, _, u_sigma in _iter_matrices(tile, model):
        group, basis_index = divmod(matrix_index, BASIS_COUNT)
        component, size_index = divmod(group, SIZE_COUNT)
        rotations = tile.rotations.entries[matrix_index, : tile.rotations.counts[matrix_index]]
        quant_matrix = build_quant_matrices(model, slopes)[min(component, 1), size_index]
        vt = _build_vt(rotations, size_index, basis_index, u_sigma.shape[1], quant_matrix, model)
        scale = component_scales[component]
        u, sigma, vt = normalize_factors(u_sigma * scale, vt)
        factors = Factors(
            channel=component,
            u=u,
            sigma=sigma,
            vt=vt,
            mean=patches["dc"].astype(float) * scale,
            positions=np.add(np.column_stack([patches["y"], patches["x"]]), (tile_rect.top, tile_rect.left)),
            size=PATCH_SIZES[size_index],
            reference=basis_index,
            ranks=patches["coefficient_count"].copy(),
            symmetries=patches["transform_type"] % SYMMETRY_COUNT,
        )
        yield MatrixFactors(factors, len(rotations))
