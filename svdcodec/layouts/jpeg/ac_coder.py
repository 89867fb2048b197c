"""Codes a component's AC coefficients, one frequency at a time across all blocks.

Each frequency takes two *passes*: the blocks of parity 0, then those of parity 1 (see `block_order`). So a block knows
the lower frequencies of its four neighbors, and in the second pass their current frequency too. A pass first absorbs
what the neighbors coded in the pass before, into rows of per-lane state.

The *mismatch* at a side of a block is the neighbor's edge pixels minus the block's own, as far as the known
coefficients give them, for each frequency along that edge. Later coefficients tend to cancel it.
"""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, allocate_aligned
from svdcodec.entropy.batch_coder import is_past_end
from svdcodec.entropy.distribution import LANE_COUNT, LOG_SCALE, MAXIMUM, MEAN, MINIMUM, SHAPE, VALUE
from svdcodec.entropy.network import Network, store_feature_pair
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.simd import absolute, load, load_scalar, reduce_sum, splat, store, to_float32, where
from svdcodec.layouts.jpeg.batch_context import (
    LANE_INDICES,
    MAX_COEFFICIENT,
    BatchContext,
    code_modelled_batch,
    load_term,
    store_log_features,
    store_term,
    to_linear_feature,
    to_log_feature,
    to_log_scale,
)
from svdcodec.layouts.jpeg.block_order import SIDE_COUNT, BlockOrder, build_block_order, copy_ac_coefficients
from svdcodec.layouts.jpeg.guides import MAX_GUIDE_COUNT, CodedComponent, Guide
from svdcodec.layouts.jpeg.markers import BLOCK_SIZE, COEFFICIENT_COUNT
from svdcodec.layouts.jpeg.zigzag import DIAGONAL_COUNT, DIAGONAL_ENDS, ZIGZAG_INDICES

AC_FEATURE_COUNT = 18
AC_TERM_COUNT = 8
"""Each guide adds two features and two terms."""
AC_NETWORK_COUNT = 6
"""For u = 0, for v = 0 and for the other frequencies, one for each parity."""

_EDGE_WEIGHTS = np.array([181, 251, 237, 213, 181, 142, 98, 50], np.float32) / 256
"""Each DCT basis function at the first pixel."""
_SIGNS = np.array([1, -1] * 4, np.float32)
_FIRST_HORIZONTAL_SIDE = 2
_FIRST_LOWER_TERM = 4
_NO_GUIDE = np.zeros((0, 0, 0), np.float32)

# Moving sums over the latest batches, through which the model adapts to the image.
_ACTUAL_SUM = 0
_ESTIMATE_SUM = 1
_LANE_SUM = 2
_AGREEMENT_SUMS = 3
"""For each axis: the correlation of the coefficients with their mismatches."""
_SUM_COUNT = _AGREEMENT_SUMS + 2
_MAGNITUDE_PRIOR = np.float32(4)
_LANE_PRIOR = np.float32(32)
_BATCH_DECAY = np.float32(15 / 16)
_FREQUENCY_DECAY = np.float32(1 / 16)

# The rows of the state. Coefficients and their magnitudes are dequantized.
_LATEST = 0
"""The coefficient of the lane's latest pass, which its neighbors gather. It is first, so a lane is its flat index."""
_EXTENT = 1
_OPEN_DIAGONAL = 2
"""The block's extent while its last diagonal has had only zeros; 0 after that."""
_RECENT = 3
"""A moving average of the block's magnitudes."""
_CORRELATIONS = 4
"""Of each coefficient with the one below it in u, then in v."""
_SIDE_RECENT = _CORRELATIONS + 2
_OWN_ENERGY = _SIDE_RECENT + SIDE_COUNT
_GUIDE_PRODUCTS = _OWN_ENERGY + 1
_GUIDE_ENERGIES = _GUIDE_PRODUCTS + MAX_GUIDE_COUNT
_MISMATCHES = _GUIDE_ENERGIES + MAX_GUIDE_COUNT
"""By side, then by the frequency along the edge."""
_ROW_COUNT = _MISMATCHES + SIDE_COUNT * BLOCK_SIZE


class _Workspace(NamedTuple):
    order: BlockOrder
    state: Array
    """float32[row, lane]."""
    planes: Array
    """int16[zigzag index, lane]; row 0 is zero. Contexts read only the rows that earlier passes have written."""
    guides: tuple[Array, ...]
    guide_count: int
    steps: Array
    sums: Array
    """float32[_SUM_COUNT]."""
    gathered: Array
    """float32[LANE_COUNT]."""


class _Pass(NamedTuple):
    u: int
    v: int
    parity: int
    absorbed_u: int
    absorbed_v: int
    """The frequency that the other parity coded last."""
    remaining_count: int
    """The frequencies of the diagonal, from this one on."""
    inverse_step: np.float32


@inline
def _load_row(state: Array, row: int, lane: int) -> Any:
    return load(state, row * state.shape[1] + lane, LANE_COUNT)


@inline
def _store_row(state: Array, row: int, lane: int, values: Any) -> None:
    store(state, row * state.shape[1] + lane, values)


@inline
def _add_to_row(state: Array, row: int, lane: int, values: Any) -> None:
    _store_row(state, row, lane, _load_row(state, row, lane) + values)


@inline
def _update_average(state: Array, row: int, lane: int, values: Any, weight: float) -> Any:
    averages = _load_row(state, row, lane)
    averages += (values - averages) * weight
    _store_row(state, row, lane, averages)
    return averages


@inline
def _gather(source: Array, stride: int, offset: int, indices: Array, first_index: int, output: Array) -> Any:
    """Return source[indices * stride + offset] for a batch of indices. Scalar copies beat vector inserts."""
    for lane in range(LANE_COUNT):
        store(output, lane, load_scalar(source, load_scalar(indices, first_index + lane) * stride + offset))
    return load(output, 0, LANE_COUNT)


@inline
def _is_neighbor_missing(neighbors: Array, side: int, lane: int) -> Any:
    return load(neighbors, side * neighbors.shape[1] + lane, LANE_COUNT) == neighbors.shape[1] - 1


@inline
def _get_mismatch_row(side: int, u: int, v: int) -> int:
    return _MISMATCHES + side * BLOCK_SIZE + (v if side < _FIRST_HORIZONTAL_SIDE else u)


@inline
def _get_edge_weight(side: int, u: int, v: int) -> np.float32:
    """Return the value of a basis function at the block's edge on `side`."""
    frequency = u if side < _FIRST_HORIZONTAL_SIDE else v
    return load_scalar(_EDGE_WEIGHTS, frequency) * load_scalar(_SIGNS, frequency & side & 1)


@inline
def _update_regression(state: Array, guide: int, lane: int, values: Any, guide_values: Any) -> None:
    _update_average(state, _GUIDE_PRODUCTS + guide, lane, values * guide_values, 0.25)
    _update_average(state, _GUIDE_ENERGIES + guide, lane, guide_values * guide_values, 0.25)


@helper
def _gather_dc_differences(order: BlockOrder, dc_values: Array, side: int, lane: int, output: Array) -> None:
    """Set `output` to the neighbor's entry minus the block's, in a [row, column] grid; to 0 for a missing neighbor."""
    lane_count = len(order.blocks)
    block_offset = (dc_values.shape[1] if side < _FIRST_HORIZONTAL_SIDE else 1) * (1 if side & 1 else -1)
    for index in range(LANE_COUNT):
        block = load_scalar(order.blocks, lane + index)
        is_present = load_scalar(order.neighbors, side * lane_count + lane + index) != lane_count - 1
        store(output, index, load_scalar(dc_values, block + block_offset * is_present) - load_scalar(dc_values, block))


@inline
def _initialize_lanes(workspace: _Workspace, lane: int, lane_end: int, extents: Array, dc_grids: Array) -> None:
    """Derive a batch's state from the extents and from the dequantized DC of the component, then of its guides."""
    state = workspace.state
    gathered = workspace.gathered
    own_extents = _gather(extents, 1, 0, workspace.order.blocks, lane, gathered)
    own_extents = where(load(LANE_INDICES, 0, LANE_COUNT) < lane_end - lane, own_extents, 0)
    _store_row(state, _EXTENT, lane, own_extents)
    _store_row(state, _OPEN_DIAGONAL, lane, own_extents)
    for row in range(_RECENT, _MISMATCHES if workspace.guide_count else _SIDE_RECENT):
        _store_row(state, row, lane, splat(0, LANE_COUNT))
    for side in range(SIDE_COUNT):
        _gather_dc_differences(workspace.order, dc_grids[0], side, lane, gathered)
        differences = load(gathered, 0, LANE_COUNT)
        _store_row(state, _get_mismatch_row(side, 0, 0), lane, differences * load_scalar(_EDGE_WEIGHTS, 0))
        differences = differences * 0.25
        _store_row(state, _SIDE_RECENT + side, lane, absolute(differences))
        _add_to_row(state, _RECENT, lane, absolute(differences) * 0.25)
        if workspace.guide_count:
            _update_average(state, _OWN_ENERGY, lane, differences * differences, 0.25)
        for guide in range(workspace.guide_count):
            _gather_dc_differences(workspace.order, dc_grids[1 + guide], side, lane, gathered)
            _update_regression(state, guide, lane, differences, load(gathered, 0, LANE_COUNT) * 0.25)


@inline
def _absorb_neighbor(workspace: _Workspace, current: _Pass, side: int, lane: int) -> tuple[Any, Any]:
    """Add the latest coefficient of the neighbor on `side` to the state.

    Return the side's mismatch and the neighbor's recent magnitude, in quantizer steps.
    """
    state = workspace.state
    neighbors = workspace.order.neighbors
    values = _gather(state, 1, 0, neighbors, side * state.shape[1] + lane, workspace.gathered)
    weight = _get_edge_weight(side ^ 1, current.absorbed_u, current.absorbed_v)
    _add_to_row(state, _get_mismatch_row(side, current.absorbed_u, current.absorbed_v), lane, values * weight)
    recent = _update_average(state, _SIDE_RECENT + side, lane, absolute(values), 0.25)
    mismatch = _load_row(state, _get_mismatch_row(side, current.u, current.v), lane)
    mismatch = mismatch * (current.inverse_step * np.float32(0.25))
    return where(_is_neighbor_missing(neighbors, side, lane), 0, mismatch), recent * current.inverse_step


@inline
def _load_lower(workspace: _Workspace, current: _Pass, axis: int, distance: int, lane: int) -> Any:
    """Return the block's AC coefficient at `distance` below the current one along `axis`, in quantizer steps, or 0."""
    u = current.u - (0 if axis else distance)
    v = current.v - (distance if axis else 0)
    natural_index = u * BLOCK_SIZE + v if min(u, v) >= 0 else 0
    values = to_float32(_load_row(workspace.planes, load_scalar(ZIGZAG_INDICES, natural_index), lane))
    return values * (load_scalar(workspace.steps, natural_index) * current.inverse_step)


@inline
def _store_axis_inputs(context: BatchContext, workspace: _Workspace, current: _Pass, axis: int, lane: int) -> Any:
    """Set three feature pairs and four terms for the vertical axis 0 or the horizontal axis 1.

    Return the sum of the two neighbors' recent magnitudes.
    """
    first_mismatch, first_recent = _absorb_neighbor(workspace, current, 2 * axis, lane)
    second_mismatch, second_recent = _absorb_neighbor(workspace, current, 2 * axis + 1, lane)
    second_mismatch = second_mismatch * load_scalar(_SIGNS, current.v if axis else current.u)
    lower = _load_lower(workspace, current, axis, 1, lane)
    store_term(context.batch, 2 * axis, first_mismatch)
    store_term(context.batch, 2 * axis + 1, second_mismatch)
    store_term(context.batch, _FIRST_LOWER_TERM + axis, lower)
    store_term(context.batch, _FIRST_LOWER_TERM + 2 + axis, _load_lower(workspace, current, axis, 2, lane))
    features = context.activations
    store_log_features(features, 3 * axis, first_mismatch + second_mismatch, first_mismatch - second_mismatch)
    store_log_features(features, 3 * axis + 1, first_recent, second_recent)
    correlation = to_linear_feature(_load_row(workspace.state, _CORRELATIONS + axis, lane), 8)
    store_feature_pair(features, 3 * axis + 2, to_log_feature(lower), correlation)
    return first_recent + second_recent


@inline
def _store_guide_inputs(context: BatchContext, workspace: _Workspace, current: _Pass, guide: int, lane: int) -> None:
    state = workspace.state
    natural_index = current.u * BLOCK_SIZE + current.v
    blocks = workspace.order.blocks
    values = _gather(workspace.guides[guide], COEFFICIENT_COUNT, natural_index, blocks, lane, workspace.gathered)
    product = _load_row(state, _GUIDE_PRODUCTS + guide, lane)
    slope = product / (_load_row(state, _GUIDE_ENERGIES + guide, lane) + values * values * 0.0625 + 1)
    explained_fraction = to_linear_feature(slope * product / (_load_row(state, _OWN_ENERGY, lane) + 1), 2)
    values = values * current.inverse_step
    store_term(context.batch, AC_TERM_COUNT + 2 * guide, values)
    store_term(context.batch, AC_TERM_COUNT + 2 * guide + 1, slope * values)
    store_feature_pair(context.activations, AC_FEATURE_COUNT // 2 + guide, to_log_feature(values), explained_fraction)


@inline
def _correlate(first: Any, second: Any) -> Any:
    return first * second / (first * first + second * second + 1)


@inline
def _absorb_values(context: BatchContext, workspace: _Workspace, current: _Pass, lane: int, values: Any) -> None:
    """Add the batch's own quantized coefficients to the state."""
    state = workspace.state
    u = current.u
    v = current.v
    step = load_scalar(workspace.steps, u * BLOCK_SIZE + v)
    dequantized = values * step
    _store_row(state, _LATEST, lane, dequantized)
    _update_average(state, _RECENT, lane, absolute(dequantized), 0.25)
    for side in range(SIDE_COUNT):
        _add_to_row(state, _get_mismatch_row(side, u, v), lane, dequantized * -_get_edge_weight(side, u, v))
    for axis in range(2):
        lower = load_term(context.batch, _FIRST_LOWER_TERM + axis)
        _update_average(state, _CORRELATIONS + axis, lane, _correlate(values, lower), 0.0625)
    if workspace.guide_count:
        _update_average(state, _OWN_ENERGY, lane, dequantized * dequantized, 0.25)
    for guide in range(workspace.guide_count):
        _update_regression(state, guide, lane, dequantized, load_term(context.batch, AC_TERM_COUNT + 2 * guide) * step)


@inline
def _divide_sums(
    sums: Array, dividend: int, dividend_prior: np.float32, divisor: int, divisor_prior: np.float32
) -> Any:
    quotient = (load_scalar(sums, dividend) + dividend_prior) / (load_scalar(sums, divisor) + divisor_prior)
    return splat(quotient, LANE_COUNT)


@inline
def _store_inputs(context: BatchContext, workspace: _Workspace, current: _Pass, lane: int, needs_nonzero: Any) -> Any:
    """Set the features, the terms and the base scale. Return the magnitudes that the contexts alone suggest."""
    state = workspace.state
    neighbor_sum = _store_axis_inputs(context, workspace, current, 0, lane)
    neighbor_sum += _store_axis_inputs(context, workspace, current, 1, lane)
    for guide in range(workspace.guide_count):
        _store_guide_inputs(context, workspace, current, guide, lane)
    recent = _load_row(state, _RECENT, lane) * current.inverse_step
    estimate = recent * 0.5 + neighbor_sum * 0.125 + 0.125
    ratio = _divide_sums(workspace.sums, _ACTUAL_SUM, _MAGNITUDE_PRIOR, _ESTIMATE_SUM, _MAGNITUDE_PRIOR)
    store_log_features(context.activations, 6, recent, _load_row(state, _EXTENT, lane) - (current.u + current.v))
    hazard = to_linear_feature(needs_nonzero, 2 / current.remaining_count)
    store_feature_pair(context.activations, 7, hazard, to_log_feature(ratio) * 2)
    vertical = _divide_sums(workspace.sums, _AGREEMENT_SUMS, np.float32(0), _LANE_SUM, _LANE_PRIOR)
    horizontal = _divide_sums(workspace.sums, _AGREEMENT_SUMS + 1, np.float32(0), _LANE_SUM, _LANE_PRIOR)
    store_feature_pair(context.activations, 8, to_linear_feature(vertical, 8), to_linear_feature(horizontal, 8))
    store(context.batch, LOG_SCALE, to_log_scale(estimate * ratio))
    store(context.batch, SHAPE, splat(-2, LANE_COUNT))
    return estimate


@inline
def _add_to_sum(sums: Array, index: int, values: Any) -> None:
    store(sums, index, load_scalar(sums, index) * _BATCH_DECAY + reduce_sum(values))


@inline
def _update_sums(sums: Array, batch: Array, values: Any, estimate: Any, is_active: Any) -> None:
    weights = is_active / (estimate + 0.5)
    _add_to_sum(sums, _ACTUAL_SUM, absolute(values) * weights)
    _add_to_sum(sums, _ESTIMATE_SUM, estimate * weights)
    _add_to_sum(sums, _LANE_SUM, is_active)
    for axis in range(2):
        mismatch = load_term(batch, 2 * axis) + load_term(batch, 2 * axis + 1)
        _add_to_sum(sums, _AGREEMENT_SUMS + axis, _correlate(values, mismatch))


@inline
def _code_pass(
    context: BatchContext, workspace: _Workspace, current: _Pass, network: Network, network_index: int
) -> None:
    state = workspace.state
    batch = context.batch
    diagonal = current.u + current.v
    natural_index = current.u * BLOCK_SIZE + current.v
    plane = load_scalar(ZIGZAG_INDICES, natural_index)
    lane_end = load_scalar(workspace.order.lane_ends, current.parity * DIAGONAL_COUNT + diagonal)
    for lane in range(load_scalar(workspace.order.lane_starts, current.parity), lane_end, LANE_COUNT):
        needs_nonzero = where(_load_row(state, _OPEN_DIAGONAL, lane) == diagonal, 1, 0)
        estimate = _store_inputs(context, workspace, current, lane, needs_nonzero)
        # A coefficient that cannot be 0 is coded with its negative values moved up by 1.
        is_forced = needs_nonzero * int(current.remaining_count == 1)
        is_active = where(_load_row(state, _EXTENT, lane) < diagonal, 0, 1)
        source = to_float32(_load_row(workspace.planes, plane, lane)) * is_active
        store(batch, VALUE, source + where(source < 0, is_forced, 0))
        store(batch, MINIMUM, is_forced - is_active * MAX_COEFFICIENT)
        store(batch, MAXIMUM, is_active * MAX_COEFFICIENT)
        store(batch, MEAN, is_forced * 0.5)
        code_modelled_batch(context, network, network_index, natural_index)
        values = load(batch, VALUE, LANE_COUNT)
        values = values - where(values < 1, is_forced, 0)
        _store_row(workspace.planes, plane, lane, values)
        open_diagonals = where(values * needs_nonzero == 0, _load_row(state, _OPEN_DIAGONAL, lane), 0)
        _store_row(state, _OPEN_DIAGONAL, lane, open_diagonals)
        _absorb_values(context, workspace, current, lane, values)
        _update_sums(workspace.sums, batch, values, estimate, is_active)


@inline
def _start_diagonal(workspace: _Workspace, diagonal: int, parity: int) -> None:
    """Clear the latest values of the blocks that have ended, and the mismatches that this diagonal uses first."""
    state = workspace.state
    lane_end = load_scalar(workspace.order.lane_ends, parity * DIAGONAL_COUNT + diagonal)
    for lane in range(lane_end, load_scalar(workspace.order.lane_ends, parity * DIAGONAL_COUNT + diagonal - 1)):
        store(state, lane, 0)
    for side in range(SIDE_COUNT if diagonal < BLOCK_SIZE else 0):
        for lane in range(load_scalar(workspace.order.lane_starts, parity), lane_end, LANE_COUNT):
            _store_row(state, _get_mismatch_row(side, diagonal, diagonal), lane, splat(0, LANE_COUNT))


@kernel
def _code_frequencies(
    context: BatchContext,
    workspace: _Workspace,
    networks: tuple[Network, ...],
    first_network_index: int,
    extents: Array,
    dc_grids: Array,
) -> None:
    order = workspace.order
    for parity in range(2):
        lane_end = load_scalar(order.lane_ends, parity * DIAGONAL_COUNT + 1)
        for lane in range(load_scalar(order.lane_starts, parity), lane_end, LANE_COUNT):
            _initialize_lanes(workspace, lane, lane_end, extents, dc_grids)
    absorbed_u = 0
    absorbed_v = 0
    for diagonal in range(1, DIAGONAL_COUNT):
        u_start = max(diagonal - BLOCK_SIZE + 1, 0)
        u_end = min(diagonal + 1, BLOCK_SIZE)
        for u in range(u_start, u_end):
            if is_past_end(context.coder):
                return
            v = diagonal - u
            inverse_step = np.float32(1) / load_scalar(workspace.steps, u * BLOCK_SIZE + v)
            store(workspace.sums, 0, load(workspace.sums, 0, _SUM_COUNT) * _FREQUENCY_DECAY)
            for parity in range(2):
                if u == u_start:
                    _start_diagonal(workspace, diagonal, parity)
                current = _Pass(u, v, parity, absorbed_u, absorbed_v, u_end - u, inverse_step)
                index = 2 * (0 if u == 0 else 1 if v == 0 else 2) + parity
                _code_pass(context, workspace, current, networks[index], first_network_index + index)
                absorbed_u = u
                absorbed_v = v


def count_ac_batches(extents: Array) -> int:
    """Return an upper bound on the batches that `code_ac_coefficients` codes."""
    coefficient_count = np.bincount(extents.ravel(), minlength=DIAGONAL_COUNT) @ (DIAGONAL_ENDS - 1)
    return int(coefficient_count) // LANE_COUNT + 2 * COEFFICIENT_COUNT


def code_ac_coefficients(
    context: BatchContext,
    networks: tuple[Network, ...],
    first_network_index: int,
    component: CodedComponent,
    dc_grids: Array,
    guides: list[Guide],
    source: Array | None,
) -> None:
    """Code the AC coefficients of `source`, and store what a decoder gets in `component.coefficients`.

    `dc_grids` is float32[1 + guide, row, column]: the dequantized DC of the component, then of each guide.
    """
    order = build_block_order(component.extents)
    state = allocate_aligned((_ROW_COUNT, len(order.blocks)))
    state[_LATEST] = 0
    planes = allocate_aligned((COEFFICIENT_COUNT, len(order.blocks)), np.int16)
    planes[0] = 0
    if source is not None:
        copy_ac_coefficients(order, source, planes, True)
    guide_coefficients = (*(guide.coefficients for guide in guides), _NO_GUIDE, _NO_GUIDE)[:MAX_GUIDE_COUNT]
    sums = np.zeros(_SUM_COUNT, np.float32)
    gathered = allocate_aligned(LANE_COUNT)
    workspace = _Workspace(order, state, planes, guide_coefficients, len(guides), component.steps, sums, gathered)
    _code_frequencies(context, workspace, networks, first_network_index, component.extents, dc_grids)
    copy_ac_coefficients(order, component.coefficients, planes, False)
