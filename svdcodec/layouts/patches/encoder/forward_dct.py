"""From a tile's planes to the DCT coefficients of quadtree nodes, in quantizer steps."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, allocate_aligned, copy_aligned
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.format.model import DCT_AREA, DCT_STRIDE, SIZE_COUNT, Model, QuantMatrixSlopes, build_quant_matrices
from svdcodec.kernels.jit import inline, kernel
from svdcodec.kernels.matmul import transform_2d
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import absolute, approximate_log2, load, load_scalar, reduce_sum, splat, store, where
from svdcodec.layouts.patches.decoder.chroma_from_luma import apply_cfl
from svdcodec.layouts.patches.decoder.lapped_transform import filter_split_edges
from svdcodec.layouts.patches.encoder.planes import MARGIN
from svdcodec.layouts.patches.encoder.quadtree import NODE_COUNT, NODE_OFFSETS, NODE_SIZE_INDICES, SUBTREE_NODE_COUNTS
from svdcodec.layouts.patches.encoder.tables import AnalysisTables, build_analysis_tables
from svdcodec.layouts.patches.syntax.tile import CELL_SIZE, IDENTITY_INDEX, get_component_class

NODE_STATS = np.dtype(
    [
        ("dc", "f4"),  # in DC steps
        ("energy", "f4"),
        ("significant_energy", "f4"),  # of the coefficients above SIGNIFICANT_MAGNITUDE
        ("estimated_bits", "f4"),
    ],
    align=True,
)
SIGNIFICANT_MAGNITUDE = 0.25
MIN_ENERGY_TO_SPLIT = 2.5
_SAMPLES_OFFSET = 2 * DCT_AREA
"""After the part that `transform_2d` uses, the scratch array holds one superblock's samples."""
_LANES = 8


class NodeTransforms(NamedTuple):
    dct_coefficients: Array
    """float32 [superblock, size index or 0, 32 × 32]: each node's AC coefficients, where its samples were."""
    node_stats: Array
    """NODE_STATS [superblock, node]"""


@lru_cache(2)
def build_inverse_steps(model: Model, slopes: QuantMatrixSlopes, quant_step: float) -> Array:
    """Return float32 [component class, size index, u, v]: the reciprocal of each DCT coefficient's step."""
    quant_matrices = build_quant_matrices(model, slopes)
    zeros = np.zeros_like(quant_matrices)
    return copy_aligned(np.divide(1 / quant_step, quant_matrices, zeros, where=quant_matrices > 0))


@inline
def _load_superblock(planes: Array, params: Array, superblock_index: int, cfl_alphas: Array, scratch: Array) -> None:
    """Copy a superblock to _SAMPLES_OFFSET, less its prediction from the first component."""
    _, row_count, column_count = params.shape
    _, height, stride = planes.shape
    component = superblock_index // (row_count * column_count)
    top = MARGIN + SUPERBLOCK_SIZE * (superblock_index // column_count % row_count)
    luma_offset = top * stride + MARGIN + SUPERBLOCK_SIZE * (superblock_index % column_count)
    offset = luma_offset + component * height * stride
    for y in range(SUPERBLOCK_SIZE):
        store(scratch, _SAMPLES_OFFSET + y * DCT_STRIDE, load(planes, offset + y * stride, SUPERBLOCK_SIZE))
    alpha_index = load_scalar(params, superblock_index)
    if component and alpha_index != IDENTITY_INDEX:
        cfl_alpha = load_scalar(cfl_alphas, alpha_index)
        apply_cfl(planes, (luma_offset, stride), -cfl_alpha, scratch, (_SAMPLES_OFFSET, DCT_STRIDE))


@inline
def _scale_coefficients(
    scratch: Array,
    size: int,
    inverse_steps: Array,
    step_offset: int,
    inverse_step_factor: np.float32,
    output: Array,
    output_offset: int,
    stats: Any,
) -> None:
    """Divide the DCT coefficients at the start of `scratch` by their steps, and measure them."""
    stats.dc = load_scalar(scratch, 0) * load_scalar(inverse_steps, step_offset) * inverse_step_factor
    store(scratch, 0, 0)
    energy = significant_energy = estimated_bits = splat(0, _LANES)
    for u in range(size):
        for position in range(u * DCT_STRIDE, u * DCT_STRIDE + size, _LANES):
            values = load(scratch, position, _LANES) * load(inverse_steps, step_offset + position, _LANES)
            values = values * inverse_step_factor
            store(output, output_offset + position, values)
            squares = values * values
            energy += squares
            significant_energy += where(absolute(values) > SIGNIFICANT_MAGNITUDE, squares, 0)
            estimated_bits += approximate_log2(squares * 10 + 1)
    stats.energy = reduce_sum(energy)
    stats.significant_energy = reduce_sum(significant_energy)
    stats.estimated_bits = reduce_sum(estimated_bits)


@kernel
def _transform_superblocks(
    planes: Array,
    params: Array,
    first_superblock: int,
    is_selected: Array,
    inverse_steps: Array,
    tables: AnalysisTables,
    output: NodeTransforms,
    scratch: Array,
) -> None:
    superblocks_per_component = params.shape[1] * params.shape[2]
    stored_size_count = output.dct_coefficients.shape[1]
    for index in range(len(is_selected)):
        superblock_index = first_superblock + index
        _load_superblock(planes, params, superblock_index, tables.cfl_alphas, scratch)
        component_class = get_component_class(superblock_index // superblocks_per_component)
        step_index = load_scalar(params, superblock_index % superblocks_per_component)
        inverse_step_factor = np.float32(1) / load_scalar(tables.step_factors, step_index)
        root = index * NODE_COUNT
        end_node = NODE_COUNT
        while not load_scalar(is_selected, root + end_node - 1):
            end_node -= 1
        for node in range(end_node):
            size_index = load_scalar(NODE_SIZE_INDICES, node)
            size = CELL_SIZE << size_index
            node_offset = load_scalar(NODE_OFFSETS, node)
            sample_offset = _SAMPLES_OFFSET + node_offset
            if load_scalar(is_selected, root + node):
                basis = tables.transposed_dct_basis
                view = (sample_offset, DCT_STRIDE)
                transform_2d(scratch, view, 1, (size, size), basis, size_index * DCT_AREA, size, scratch)
                stats = get_record(output.node_stats, root + node)
                _scale_coefficients(
                    scratch,
                    size,
                    inverse_steps,
                    (component_class * SIZE_COUNT + size_index) * DCT_AREA,
                    inverse_step_factor,
                    output.dct_coefficients,
                    (index * stored_size_count + size_index % stored_size_count) * DCT_AREA + node_offset,
                    stats,
                )
                if stored_size_count > 1 and stats.significant_energy < MIN_ENERGY_TO_SPLIT:
                    for descendant in range(node + 1, node + load_scalar(SUBTREE_NODE_COUNTS, size_index)):
                        store(is_selected, root + descendant, False)
            if size_index and node + 1 < end_node and (node == 0 or load_scalar(is_selected, root + node + 1)):
                filter_split_edges(scratch, sample_offset, DCT_STRIDE, size, tables.prefilter_taps)


def transform_nodes(
    planes: Array,
    superblock_params: Array,
    is_selected: Array,
    inverse_steps: Array,
    model: Model,
    first_superblock: int = 0,
    may_overlap: bool = False,
) -> NodeTransforms:
    """Transform the nodes that `is_selected` [superblock, node] marks, in the superblocks from `first_superblock`.

    If they `may_overlap`, each size has its own output, and the descendants of smooth nodes are deselected.
    """
    superblock_count = len(is_selected)
    output = NodeTransforms(
        allocate_aligned((superblock_count, SIZE_COUNT if may_overlap else 1, DCT_AREA)),
        np.zeros((superblock_count, NODE_COUNT), NODE_STATS),
    )
    scratch = copy_aligned(np.zeros(_SAMPLES_OFFSET + DCT_AREA))
    tables = build_analysis_tables(model)
    flags = is_selected.view(np.uint8)
    _transform_superblocks(planes, superblock_params, first_superblock, flags, inverse_steps, tables, output, scratch)
    return output
