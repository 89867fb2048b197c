"""The start of a tile's stream: superblock parameters, splits, coefficient counts, transform types and DC values."""

from functools import lru_cache
from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.context_mixing import (
    NO_RAW_BITS,
    UNUSED_ROW,
    Mixer,
    code_mixed_symbol,
    code_mixed_token,
    code_simple_token,
    prefetch_rows,
)
from svdcodec.entropy.rans import MAX_MAGNITUDE, RAW_BIT_COUNTS, WRITING, assemble_value, get_raw_bits, get_token
from svdcodec.format.model import (
    BASIS_COUNT,
    DC_ONLY,
    FLIP,
    MIRROR,
    PATCH_SIZES,
    SIZE_COUNT,
    SLOPE_CACHE_SIZE,
    SYMMETRY_BITS,
    SYMMETRY_COUNT,
    TRANSPOSE,
    Model,
    QuantMatrixSlopes,
    build_quant_matrices,
)
from svdcodec.kernels.jit import inline, monomorphic_kernel
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import load_scalar, store
from svdcodec.layouts.patches.syntax import context_rows
from svdcodec.layouts.patches.syntax.context_rows import (
    ACTIVITY_COUNT,
    COARSE_ACTIVITY_COUNT,
    COMPONENT_GROUP_COUNT,
    COUNT_TOKEN_COUNT,
    GRADIENT_BUCKET_COUNT,
    LOG_BUCKET_COUNT,
    NEIGHBOR_COUNT,
    QUADRANT_COUNT,
    TRANSFORM_CONTEXT_COUNT,
    TRANSFORM_CONTEXTS_PER_SIZE,
)
from svdcodec.layouts.patches.syntax.neighbors import (
    CellGrid,
    Node,
    NodeContext,
    create_cell_grid,
    fill_cells,
    gather_context,
    get_cell_index,
    get_log_bucket,
)
from svdcodec.layouts.patches.syntax.tile import (
    CELL_SIZE,
    CELLS_PER_SIDE,
    CELLS_PER_SUPERBLOCK,
    IDENTITY_INDEX,
    INDEX_COUNT,
    SUPERBLOCK_SIZE_INDEX,
    Partition,
    get_component_class,
    get_matrix_index,
)

COUNT_BASES = np.array(
    [*range(7), 8, 10, *(mantissa << shift for shift in range(2, 8) for mantissa in (3, 4, 5)), 768, 1024]
)
"""The smallest coefficient count of each node token."""
COUNT_RAW_BIT_COUNTS = np.array([*(int(width).bit_length() - 1 for width in np.diff(COUNT_BASES)), 0, 0, 0, 0])
TOKEN_BY_COUNT = np.repeat(np.arange(COUNT_TOKEN_COUNT), np.diff(COUNT_BASES))
MAX_COUNT_TOKENS = TOKEN_BY_COUNT[[size**2 - 1 for size in PATCH_SIZES]]
SPLIT_TOKEN = 31
DC_NEIGHBOR_COUNT = 4
DC_ROUNDING_OFFSET = 0.42
MAX_DC = 1e9
INVALID = -1


@lru_cache(SLOPE_CACHE_SIZE)
def build_dc_steps(model: Model, slopes: QuantMatrixSlopes) -> Array:
    """Return float32 [component class, size index, step index]: the step of a DC value, in quantizer steps."""
    dc_scales = build_quant_matrices(model, slopes)[:, :, 0, :1]
    return dc_scales / np.array(PATCH_SIZES, np.float32)[:, None] * model.step_factors


@inline
def _get_component_group(component: int) -> int:
    return min(component, COMPONENT_GROUP_COUNT - 1)


@inline
def _get_adaptive_index(node: Node) -> int:
    return _get_component_group(node.component) * SIZE_COUNT + node.size_index


@inline
def _get_class_and_size_index(node: Node) -> int:
    return get_component_class(node.component) * SIZE_COUNT + node.size_index


@inline
def _code_superblock_params_flag(mixer: Mixer, params: Array, component: int) -> int:
    """Write or read whether any of a component's superblock parameters differs from IDENTITY_INDEX."""
    superblock_count = params.shape[1] * params.shape[2]
    has_params = 0
    for index in range(component * superblock_count, (component + 1) * superblock_count):
        has_params |= load_scalar(params, index) != IDENTITY_INDEX
    return code_simple_token(mixer, context_rows.ADAPTIVE_HAS_PARAMETERS, UNUSED_ROW, has_params)


@inline
def _code_superblock_param(mixer: Mixer, params: Array, cells: Array, index: int, root: Node) -> None:
    """Write or read params.flat[index], a step index or an alpha index."""
    _, row_count, column_count = params.shape
    left = above = previous = IDENTITY_INDEX
    if root.y:
        left = above = load_scalar(params, index - column_count)
    if root.x:
        left = load_scalar(params, index - 1)
        above = above if root.y else left
    if root.component > 1:
        previous = load_scalar(params, index - row_count * column_count)
    activity = ACTIVITY_COUNT - 1
    if root.component:
        activity = get_record(cells, get_cell_index(cells, root.component - 1, root.y + 1, root.x + 1)).activity
    first_row = context_rows.PARAMETER_NEIGHBORS + get_component_class(root.component) * NEIGHBOR_COUNT * INDEX_COUNT
    rows = (
        context_rows.ADAPTIVE_PARAMETER + _get_component_group(root.component),
        first_row + above,
        first_row + INDEX_COUNT + left,
        first_row + 2 * INDEX_COUNT + previous,
        context_rows.PARAMETER_ACTIVITY + activity,
        UNUSED_ROW,
        UNUSED_ROW,
    )
    store(params, index, code_mixed_token(mixer, rows, load_scalar(params, index)))


@inline
def _code_node(mixer: Mixer, cells: Array, node: Node, context: NodeContext, patch: Any) -> tuple[int, int]:
    """Write or read a split, or else a coefficient count. Return the token and its raw bits."""
    size_index = node.size_index
    token = raw_bits = 0
    if load_scalar(mixer.coder.state, WRITING):
        token = SPLIT_TOKEN
        if patch.size_index == size_index:
            token = load_scalar(TOKEN_BY_COUNT, patch.coefficient_count)
            raw_bits = patch.coefficient_count - load_scalar(COUNT_BASES, token)
    above_size_index = get_record(cells, context.above_cell).size_index
    left_size_index = get_record(cells, context.left_cell).size_index
    previous_size_index = get_record(cells, context.previous_cell).size_index
    sizes = (size_index * SIZE_COUNT + above_size_index) * SIZE_COUNT + left_size_index
    quadrant = 2 * ((node.y & CELLS_PER_SIDE - 1) >> size_index & 1) + ((node.x & CELLS_PER_SIDE - 1) >> size_index & 1)
    adaptive_index = _get_adaptive_index(node)
    previous_index = (adaptive_index * SIZE_COUNT + previous_size_index) * ACTIVITY_COUNT + context.previous_activity
    activity_index = _get_class_and_size_index(node) * ACTIVITY_COUNT + context.neighbor_activity
    rows = (
        context_rows.ADAPTIVE_NODE + adaptive_index,
        context_rows.NODE_ABOVE + size_index * ACTIVITY_COUNT + context.above_activity,
        context_rows.NODE_LEFT + size_index * ACTIVITY_COUNT + context.left_activity,
        context_rows.NODE_SIZES + sizes * QUADRANT_COUNT + quadrant,
        context_rows.NODE_PREVIOUS_COMPONENT + previous_index,
        context_rows.NODE_DC_ERROR + size_index * LOG_BUCKET_COUNT + context.dc_error_context,
        context_rows.NODE_NEIGHBOR_ACTIVITY + activity_index,
    )
    return code_mixed_symbol(mixer, rows, COUNT_RAW_BIT_COUNTS, token, raw_bits)


@inline
def _get_gradient_bucket(dc_difference_sum: np.float32, inverse_dc_step: np.float32) -> int:
    """Return 0 to 6 for the signed mean of two DC differences."""
    gradient = dc_difference_sum * np.float32(0.5) * inverse_dc_step
    magnitude = abs(gradient)
    bucket = (magnitude > 0.5) + (magnitude > 2) + (magnitude > 6)
    return int(3 - bucket if gradient < 0 else 3 + bucket)


@inline
def _get_relative_context(transform_context: int, symmetry: int) -> int:
    """Return a neighbour's transform context in the orientation of a patch that has `symmetry`."""
    transform_type = transform_context % TRANSFORM_CONTEXTS_PER_SIZE
    if (transform_type ^ symmetry) & TRANSPOSE:
        symmetry = symmetry & TRANSPOSE | (symmetry & MIRROR) << 1 | (symmetry & FLIP) >> 1
    if transform_type == DC_ONLY:
        return transform_context
    return transform_context - transform_type + (transform_type ^ symmetry)


@inline
def _get_neighbor_transform_contexts(cells: Array, context: NodeContext) -> tuple[int, ...]:
    return (
        np.int64(get_record(cells, context.above_cell).transform_context),
        np.int64(get_record(cells, context.left_cell).transform_context),
        np.int64(get_record(cells, context.previous_cell).transform_context),
    )  # type: ignore[return-value]


@inline
def _get_neighbor_rows(first_row: int, size_index: int, above: int, left: int, previous: int) -> tuple[int, ...]:
    first_row += size_index * NEIGHBOR_COUNT * TRANSFORM_CONTEXT_COUNT
    return (
        first_row + above,
        first_row + TRANSFORM_CONTEXT_COUNT + left,
        first_row + 2 * TRANSFORM_CONTEXT_COUNT + previous,
    )


@inline
def _prefetch_symmetry_rows(mixer: Mixer, cells: Array, node: Node, context: NodeContext) -> None:
    above, left, previous = _get_neighbor_transform_contexts(cells, context)
    for row in _get_neighbor_rows(context_rows.SYMMETRY_NEIGHBORS, node.size_index, above, left, previous):
        prefetch_rows(mixer, row, 1)


@inline
def _prefetch_basis_rows(mixer: Mixer, size_index: int, above: int, left: int, previous: int) -> None:
    """Prefetch the neighbours' rows for every symmetry that the patch may turn out to have."""
    above -= above % TRANSFORM_CONTEXTS_PER_SIZE & SYMMETRY_COUNT - 1
    left -= left % TRANSFORM_CONTEXTS_PER_SIZE & SYMMETRY_COUNT - 1
    previous -= previous % TRANSFORM_CONTEXTS_PER_SIZE & SYMMETRY_COUNT - 1
    rows = _get_neighbor_rows(context_rows.BASIS_NEIGHBORS, size_index, above, left, previous)
    transposed_rows = _get_neighbor_rows(context_rows.BASIS_NEIGHBORS, size_index, left, above, previous)
    for row in (rows[0], rows[1], rows[2], transposed_rows[0], transposed_rows[1]):
        prefetch_rows(mixer, row, SYMMETRY_COUNT)


@inline
def _code_transform_type(
    mixer: Mixer, cells: Array, node: Node, context: NodeContext, count_token: int, transform_type: int
) -> int:
    """Write or read a symmetry and then a basis index. Return the transform type, or INVALID."""
    size_index = node.size_index
    above, left, previous = _get_neighbor_transform_contexts(cells, context)
    _prefetch_basis_rows(mixer, size_index, above, left, previous)
    d0, d1, d2, d3 = context.dc_differences
    above_gradient = _get_gradient_bucket(d0 + d1, context.inverse_dc_step)
    left_gradient = _get_gradient_bucket(d2 + d3, context.inverse_dc_step)
    gradient_offset = size_index * GRADIENT_BUCKET_COUNT * GRADIENT_BUCKET_COUNT

    neighbor_rows = _get_neighbor_rows(context_rows.SYMMETRY_NEIGHBORS, size_index, above, left, previous)
    rows = (
        context_rows.ADAPTIVE_SYMMETRY + _get_adaptive_index(node),
        neighbor_rows[0],
        neighbor_rows[1],
        neighbor_rows[2],
        context_rows.SYMMETRY_COUNT_TOKEN + size_index * COUNT_TOKEN_COUNT + count_token,
        context_rows.SYMMETRY_GRADIENT + gradient_offset + above_gradient * GRADIENT_BUCKET_COUNT + left_gradient,
        UNUSED_ROW,
    )
    symmetry = code_mixed_symbol(mixer, rows, NO_RAW_BITS, transform_type & SYMMETRY_COUNT - 1, 0)[0]
    if symmetry >= SYMMETRY_COUNT:
        return INVALID

    if symmetry & TRANSPOSE:
        above, left = left, above
        above_gradient, left_gradient = left_gradient, above_gradient
    above = _get_relative_context(above, symmetry)
    left = _get_relative_context(left, symmetry)
    previous = _get_relative_context(previous, symmetry)
    neighbor_rows = _get_neighbor_rows(context_rows.BASIS_NEIGHBORS, size_index, above, left, previous)
    symmetry_index = size_index * SYMMETRY_COUNT + symmetry
    rows = (
        context_rows.ADAPTIVE_BASIS + _get_adaptive_index(node),
        neighbor_rows[0],
        neighbor_rows[1],
        neighbor_rows[2],
        context_rows.BASIS_COUNT_TOKEN + _get_class_and_size_index(node) * COUNT_TOKEN_COUNT + count_token,
        context_rows.BASIS_GRADIENT + gradient_offset + above_gradient * GRADIENT_BUCKET_COUNT + left_gradient,
        context_rows.BASIS_ACTIVITY + symmetry_index * COARSE_ACTIVITY_COUNT + (context.neighbor_activity >> 2),
    )
    basis_index = code_mixed_symbol(mixer, rows, NO_RAW_BITS, transform_type >> SYMMETRY_BITS, 0)[0]
    return basis_index << SYMMETRY_BITS | symmetry


@inline
def _predict_dc(context: NodeContext, dc_weights: Array, transform_context: int) -> np.float32:
    d0, d1, d2, d3 = context.dc_differences
    offset = transform_context * DC_NEIGHBOR_COUNT
    total = load_scalar(dc_weights, offset) * d0 + load_scalar(dc_weights, offset + 1) * d1
    total += load_scalar(dc_weights, offset + 2) * d2
    total += load_scalar(dc_weights, offset + 3) * d3
    return context.corner_dc + total


@inline
def _quantize_dc_residual(residual: np.float32) -> int:
    """`residual` is in DC steps."""
    magnitude = min(int(abs(residual) + DC_ROUNDING_OFFSET), MAX_MAGNITUDE)
    return magnitude if residual > 0 else -magnitude


@inline
def _code_dc_residual(
    mixer: Mixer, cells: Array, node: Node, context: NodeContext, count_token: int, transform_type: int, residual: int
) -> int:
    size_index = node.size_index
    previous_residual = get_record(cells, context.previous_cell).abs_dc_residual * context.inverse_dc_step
    previous_index = _get_component_group(node.component) * LOG_BUCKET_COUNT + get_log_bucket(previous_residual)
    rows = (
        context_rows.ADAPTIVE_DC + _get_adaptive_index(node),
        context_rows.DC_ERROR + size_index * LOG_BUCKET_COUNT + context.dc_error_context,
        context_rows.DC_COUNT_TOKEN + size_index * COUNT_TOKEN_COUNT + count_token,
        context_rows.DC_PREVIOUS_COMPONENT + previous_index,
        context_rows.DC_DIFFERENCE + size_index * LOG_BUCKET_COUNT + get_log_bucket(context.neighbor_dc_difference),
        context_rows.DC_BASIS + size_index * (BASIS_COUNT + 1) + (transform_type >> SYMMETRY_BITS),
        context_rows.DC_ACTIVITY + size_index * ACTIVITY_COUNT + context.neighbor_activity,
    )
    token = get_token(abs(residual))
    token, raw_bits = code_mixed_symbol(mixer, rows, RAW_BIT_COUNTS, token, get_raw_bits(residual, token))
    return assemble_value(token, raw_bits)


@inline
def _code_patch(
    mixer: Mixer,
    grid: CellGrid,
    node: Node,
    context: NodeContext,
    count_token: int,
    dc_weights: Array,
    dc_step: np.float32,
    patch: Any,
) -> bool:
    """Write or read a leaf's transform type and DC value. Return whether they are valid."""
    transform_type = DC_ONLY
    activity = 0
    if count_token:
        transform_type = _code_transform_type(mixer, grid.cells, node, context, count_token, patch.transform_type)
        if transform_type == INVALID:
            return False
        activity = count_token + 3 * (SUPERBLOCK_SIZE_INDEX - node.size_index)
    transform_context = node.size_index * TRANSFORM_CONTEXTS_PER_SIZE + transform_type
    prediction = _predict_dc(context, dc_weights, transform_context)
    residual = 0
    if load_scalar(mixer.coder.state, WRITING):
        residual = _quantize_dc_residual((patch.dc - prediction) * context.inverse_dc_step)
    residual = _code_dc_residual(mixer, grid.cells, node, context, count_token, transform_type, residual)
    correction = np.float32(residual) * dc_step
    dc = prediction + correction

    patch.y = CELL_SIZE * node.y
    patch.x = CELL_SIZE * node.x
    patch.size_index = node.size_index
    patch.transform_type = transform_type
    patch.matrix_index = get_matrix_index(node.component, node.size_index, transform_type)
    patch.dc = dc
    fill_cells(grid, node, dc, abs(correction), activity, transform_context)
    return abs(dc) < MAX_DC


@inline
def _code_quadtree(
    mixer: Mixer,
    grid: CellGrid,
    root: Node,
    step_index: int,
    dc_weights: Array,
    dc_steps: Array,
    patch_info: Array,
    patch_index: int,
) -> int:
    """Write or read a superblock's patches, from `patch_index`. Return the index after them, or INVALID."""
    z_index = 0
    size_index = root.size_index
    while z_index < CELLS_PER_SUPERBLOCK:
        y = root.y + (z_index >> 1 & 1) + (z_index >> 2 & 2)
        x = root.x + (z_index & 1) + (z_index >> 1 & 2)
        node = Node(root.component, y, x, size_index)
        dc_step = load_scalar(dc_steps, _get_class_and_size_index(node) * INDEX_COUNT + step_index)
        context = gather_context(grid.cells, node, dc_step)
        _prefetch_symmetry_rows(mixer, grid.cells, node, context)
        patch = get_record(patch_info, patch_index)
        token, raw_bits = _code_node(mixer, grid.cells, node, context, patch)
        if token == SPLIT_TOKEN and size_index:
            size_index -= 1
            continue
        if token > load_scalar(MAX_COUNT_TOKENS, size_index):
            return INVALID
        patch.coefficient_count = load_scalar(COUNT_BASES, token) + raw_bits
        if not _code_patch(mixer, grid, node, context, token, dc_weights, dc_step, patch):
            return INVALID
        patch_index += 1
        z_index += 1 << 2 * size_index
        size_index = 0 if z_index & QUADRANT_COUNT - 1 else 1
    return patch_index


@monomorphic_kernel
def _code_superblocks(mixer: Mixer, partition: Partition, grid: CellGrid, dc_weights: Array, dc_steps: Array) -> bool:
    params = partition.superblock_params
    component_count, row_count, column_count = params.shape
    superblock_index = patch_index = 0
    for component in range(component_count):
        has_params = _code_superblock_params_flag(mixer, params, component)
        for row in range(row_count):
            for column in range(column_count):
                root = Node(component, CELLS_PER_SIDE * row, CELLS_PER_SIDE * column, SUPERBLOCK_SIZE_INDEX)
                if has_params:
                    _code_superblock_param(mixer, params, grid.cells, superblock_index, root)
                store(partition.superblock_offsets, superblock_index, patch_index)
                superblock_index += 1
                step_index = load_scalar(params, row * column_count + column)
                patch_index = _code_quadtree(
                    mixer, grid, root, step_index, dc_weights, dc_steps, partition.patch_info, patch_index
                )
                if patch_index == INVALID:
                    return False
    store(partition.superblock_offsets, superblock_index, patch_index)
    return True


def code_partition(mixer: Mixer, partition: Partition, model: Model, slopes: QuantMatrixSlopes) -> bool:
    """Write or read all patches, and return whether they are valid.

    An encoder supplies each patch's size index, coefficient count, transform type and exact DC value. Afterwards its
    partition equals the decoder's.
    """
    grid = create_cell_grid(*partition.superblock_params.shape[1:])
    return _code_superblocks(mixer, partition, grid, model.dc_weights, build_dc_steps(model, slopes))
