"""The choice of each superblock's alpha indices."""

import numpy as np

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.format.model import DCT_AREA, DCT_STRIDE
from svdcodec.kernels.jit import inline, kernel
from svdcodec.kernels.simd import absolute, load, load_scalar, minimum, reduce_sum, splat, sqrt, store, where
from svdcodec.layouts.patches.encoder.forward_dct import build_inverse_steps, transform_nodes
from svdcodec.layouts.patches.encoder.params import EncoderParams
from svdcodec.layouts.patches.encoder.quadtree import NODE_COUNT, ROOT
from svdcodec.layouts.patches.syntax.tile import IDENTITY_INDEX, INDEX_COUNT, create_identity_indices

NEW_INDEX_BITS = 6.0
NEIGHBOR_INDEX_BITS = 2.5
COARSE_INDICES = np.array([4, 9, 13, 19, 23, 28])
REFINEMENT_OFFSETS = np.array([-2, 2, -1, 1])
"""A superblock tries the identity, its two neighbours' indices, the coarse ones, and these offsets from its best."""
_FIRST_COARSE_TRIAL = 3
_FIRST_REFINEMENT_TRIAL = _FIRST_COARSE_TRIAL + len(COARSE_INDICES)
_TRIAL_COUNT = _FIRST_REFINEMENT_TRIAL + len(REFINEMENT_OFFSETS)
LUMA_DEAD_ZONE = 0.7
_LANES = 16


@inline
def _estimate_cost(
    coefficients: Array, luma_offset: int, chroma_offset: int, cfl_alpha: np.float32, rd_lambda: np.float32
) -> np.float32:
    """Return the cost of the chroma residual's lower frequencies, each either dropped or coded."""
    costs = splat(0, _LANES)
    for u in range(24):
        for position in range(u * DCT_STRIDE, u * DCT_STRIDE + (32 if u < 8 else 16), _LANES):
            luma = load(coefficients, luma_offset + position, _LANES)
            prediction = where(absolute(luma) > LUMA_DEAD_ZONE, luma, 0) * cfl_alpha
            residual = absolute(load(coefficients, chroma_offset + position, _LANES) - prediction)
            costs += minimum(residual * residual, (sqrt(residual) * 3.4 + 2.5) * rd_lambda)
    return reduce_sum(costs)


@inline
def _get_trial_index(trial: int, left: int, above: int, best: int) -> int:
    if trial < _FIRST_COARSE_TRIAL:
        return IDENTITY_INDEX if trial == 0 else left if trial == 1 else above
    if trial < _FIRST_REFINEMENT_TRIAL:
        return load_scalar(COARSE_INDICES, trial - _FIRST_COARSE_TRIAL)
    return min(max(best + load_scalar(REFINEMENT_OFFSETS, trial - _FIRST_REFINEMENT_TRIAL), 0), INDEX_COUNT - 1)


@kernel
def _search_alpha_indices(coefficients: Array, cfl_alphas: Array, rd_lambda: np.float32, params: Array) -> None:
    _, row_count, column_count = params.shape
    superblocks_per_component = row_count * column_count
    for index in range(superblocks_per_component, params.size):
        position = index % superblocks_per_component
        left = load_scalar(params, index - 1) if position % column_count else IDENTITY_INDEX
        above = load_scalar(params, index - column_count) if position >= column_count else IDENTITY_INDEX
        best_index = IDENTITY_INDEX
        best_cost = np.inf
        for trial in range(_TRIAL_COUNT):
            alpha_index = _get_trial_index(trial, left, above, best_index)
            bits = NEW_INDEX_BITS
            if alpha_index == IDENTITY_INDEX:
                bits = 0
            elif (alpha_index == left) | (alpha_index == above):
                bits = NEIGHBOR_INDEX_BITS
            cfl_alpha = load_scalar(cfl_alphas, alpha_index)
            cost = _estimate_cost(coefficients, position * DCT_AREA, index * DCT_AREA, cfl_alpha, rd_lambda)
            cost += rd_lambda * bits
            if cost < best_cost:
                best_cost = cost
                best_index = alpha_index
            if best_cost < rd_lambda * NEIGHBOR_INDEX_BITS:
                break
        store(params, index, best_index)


def choose_superblock_params(planes: Array, step_indices: Array, params: EncoderParams) -> Array:
    """Return uint8 [component, superblock row, superblock column]: `step_indices`, and then the alpha indices."""
    superblock_params = create_identity_indices((len(planes), *step_indices.shape))
    superblock_params[0] = step_indices
    if len(planes) > 1 and params.effort.stage1_count and params.tools.chroma_from_luma:
        is_root = np.tile(np.arange(NODE_COUNT) == ROOT, (superblock_params.size, 1))
        # The first component is measured in the others' steps too, since it is subtracted from them.
        inverse_steps = build_inverse_steps(params.model, params.tune.quant_matrix_slopes, params.quant_step)[[1, 1]]
        roots = transform_nodes(planes, superblock_params, is_root, copy_aligned(inverse_steps), params.model)
        rd_lambda = np.float32(params.tune.rd_lambda)
        _search_alpha_indices(roots.dct_coefficients, params.model.cfl_alphas, rd_lambda, superblock_params)
    return superblock_params
