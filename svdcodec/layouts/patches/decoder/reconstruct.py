"""Reconstruct a superblock: each patch's inverse transform, the post-filter inside it, and chroma from luma."""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.format.model import DCT_STRIDE
from svdcodec.kernels.jit import inline
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import load_scalar, splat, store
from svdcodec.layouts.patches.decoder.buffers import ReconBuffers
from svdcodec.layouts.patches.decoder.chroma_from_luma import apply_cfl
from svdcodec.layouts.patches.decoder.inverse_dct import COEFFICIENTS_OFFSET, apply_inverse_dct
from svdcodec.layouts.patches.decoder.lapped_transform import filter_split_edges
from svdcodec.layouts.patches.decoder.secondary_transform import compute_dct_coefficients
from svdcodec.layouts.patches.decoder.tables import ReconTables
from svdcodec.layouts.patches.syntax.tile import (
    CELL_SIZE,
    COEFFICIENT_UNIT,
    IDENTITY_INDEX,
    Tile,
    get_component_class,
)

MIN_COEFFICIENTS_FOR_RESTORATION = 12
"""A superblock that is one patch with fewer coefficients is too smooth to gain from restoration."""
MAX_FILTER_STRENGTH = 2


@inline
def _fill_patch(planes: Array, offset: int, stride: int, size_index: int, dc: np.float32) -> None:
    for y in range(CELL_SIZE << size_index):
        if size_index == 2:
            store(planes, offset + y * stride, splat(dc, 32))
        elif size_index == 1:
            store(planes, offset + y * stride, splat(dc, 16))
        else:
            store(planes, offset + y * stride, splat(dc, 8))


@inline
def _reconstruct_patch(
    tile: Tile,
    patch: Any,
    tables: ReconTables,
    component: int,
    step_factor: np.float32,
    planes: Array,
    offset: int,
    scratch: Array,
) -> None:
    stride = planes.shape[2]
    if patch.coefficient_count == 0:
        _fill_patch(planes, offset, stride, patch.size_index, patch.dc)
        return
    scale = step_factor * np.float32(COEFFICIENT_UNIT)
    shape = compute_dct_coefficients(tile, patch, tables, get_component_class(component), scale, scratch)
    view = (offset, stride)
    apply_inverse_dct(scratch, patch.transform_type, shape, tables.dct_bases, patch.size_index, patch.dc, planes, view)
    for u in range(shape[0]):
        store(scratch, COEFFICIENTS_OFFSET + u * DCT_STRIDE, splat(0, DCT_STRIDE))


@inline
def reconstruct_superblock(
    tile: Tile, superblock_index: int, tables: ReconTables, buffers: ReconBuffers, offset: int, buffer_index: int
) -> None:
    """Write all components of a tile's superblock to `offset` in each plane, and copy what postprocessing needs.

    `superblock_index` is its raster index in the tile, and `buffer_index` that in `buffers.filter_strengths`.
    """
    patch_info, superblock_offsets, params = tile.partition
    planes = buffers.planes
    component_count, height, stride = planes.shape
    step_factor = load_scalar(tables.step_factors, load_scalar(params, superblock_index))
    filter_strength = step_factor if step_factor < MAX_FILTER_STRENGTH else np.float32(MAX_FILTER_STRENGTH)
    store(buffers.noise_levels, buffer_index, load_scalar(tile.noise_levels, superblock_index))
    for component in range(component_count):
        origin = offset + component * height * stride
        first_patch = load_scalar(superblock_offsets, superblock_index)
        end_patch = load_scalar(superblock_offsets, superblock_index + 1)
        for patch_index in range(first_patch, end_patch):
            patch = get_record(patch_info, patch_index)
            patch_offset = origin + (patch.y & SUPERBLOCK_SIZE - 1) * stride + (patch.x & SUPERBLOCK_SIZE - 1)
            scratch = buffers.transform_scratch
            _reconstruct_patch(tile, patch, tables, component, step_factor, planes, patch_offset, scratch)
            if patch.size_index == 0 and patch.y & patch.x & CELL_SIZE:  # the last quadrant of a 16×16 node
                node_offset = patch_offset - CELL_SIZE * stride - CELL_SIZE
                filter_split_edges(planes, node_offset, stride, 2 * CELL_SIZE, tables.postfilter_taps)
        is_split = end_patch - first_patch > 1
        if is_split:
            filter_split_edges(planes, origin, stride, SUPERBLOCK_SIZE, tables.postfilter_taps)
        alpha_index = load_scalar(params, superblock_index)
        if component and alpha_index != IDENTITY_INDEX:
            cfl_alpha = load_scalar(tables.cfl_alphas, alpha_index)
            apply_cfl(planes, (offset, stride), cfl_alpha, planes, (origin, stride))
        is_restored = (
            is_split or get_record(patch_info, first_patch).coefficient_count >= MIN_COEFFICIENTS_FOR_RESTORATION
        )
        store(buffers.filter_strengths, buffer_index, filter_strength * np.float32(is_restored))
        superblock_index += params.shape[1] * params.shape[2]
        buffer_index += buffers.filter_strengths.shape[1] * buffers.filter_strengths.shape[2]
