"""Trellis-coded quantization: a Viterbi search through the two quantizers, for ROW_BATCH rows at once."""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, allocate_aligned
from svdcodec.entropy.rans import MAX_MAGNITUDE
from svdcodec.entropy.tables import get_magnitude_bucket
from svdcodec.format.model import DCT_AREA
from svdcodec.kernels.jit import helper, inline
from svdcodec.kernels.simd import (
    absolute,
    gather,
    load,
    load_scalar,
    maximum,
    minimum,
    reduce_max,
    splat,
    store,
    to_float32,
    to_int32,
    where,
)
from svdcodec.layouts.patches.encoder.tables import (
    BATCH_COLUMN_OFFSETS,
    NONZERO_BITS_INDEX,
    VALUE_BITS_STRIDE,
    EncoderTables,
)
from svdcodec.layouts.patches.syntax.coefficients import (
    COLUMN_TERM_STRIDE,
    QUANTIZER_COUNT,
    STATE_COUNT,
    STATE_TRANSITIONS,
    approximate_log_count_ratio,
    get_table_set_offset,
    look_up_states,
    pack_transitions,
    predict_magnitudes,
    update_mean_magnitudes,
)
from svdcodec.layouts.patches.syntax.tile import COEFFICIENT_UNIT, ROW_BATCH

INFINITE_COST = 1e30
PREDECESSORS = np.argsort(STATE_TRANSITIONS, 0)
"""[state, parity of the value]: the state before."""
_PACKED_PREDECESSORS = pack_transitions(PREDECESSORS)

# The vectors in a column's backpointers: each quantizer's best even and odd value, then a parity bit for each state.
_EVEN_VALUE = 0
_ODD_VALUE = ROW_BATCH
_QUANTIZER_STRIDE = 2 * ROW_BATCH
_PARITY_BITS = QUANTIZER_COUNT * _QUANTIZER_STRIDE
_BACKPOINTER_STRIDE = _PARITY_BITS + ROW_BATCH
_PATH_COST_STRIDE = STATE_COUNT * ROW_BATCH


class TrellisScratch(NamedTuple):
    path_costs: Array
    """float32 [parity of the column, state, row]"""
    backpointers: Array
    """int32 [column, _BACKPOINTER_STRIDE]"""


class RateContext(NamedTuple):
    """Where one matrix's entries are in `EncoderTables`."""

    term_offset: int
    count_bits_offset: int


class _Branches(NamedTuple):
    """What one quantizer offers in one column. Costs are relative to a zero that takes no bits."""

    even_cost: Any
    odd_cost: Any
    final_cost: Any
    """Of the best value that is not zero, if the row ends with it."""
    final_value: Any


def allocate_trellis_scratch() -> TrellisScratch:
    return TrellisScratch(
        allocate_aligned(2 * _PATH_COST_STRIDE), allocate_aligned(DCT_AREA * _BACKPOINTER_STRIDE, np.int32)
    )


@inline
def _compute_cost(targets: Any, values: Any, quantizer: int, tables: Any, value_bits: Array, rd_lambdas: Any) -> Any:
    coefficients = to_float32(maximum(values + values - quantizer, 0))
    distortions = coefficients * (coefficients - targets - targets) * COEFFICIENT_UNIT**2
    return distortions + gather(value_bits, tables + minimum(values, NONZERO_BITS_INDEX - 1)) * rd_lambdas


@inline
def _evaluate_branches(
    targets: Any, quantizer: int, tables: Any, value_bits: Array, rd_lambdas: Any, backpointers: Array, offset: int
) -> _Branches:
    """Find one quantizer's best even and odd magnitudes, and write them to the column's backpointers at `offset`."""
    tables = tables + quantizer * VALUE_BITS_STRIDE
    lower_values = to_int32((targets + quantizer) * 0.5)
    even_values = (lower_values + 1) & -2
    odd_values = lower_values | 1
    even_costs = _compute_cost(targets, even_values, quantizer, tables, value_bits, rd_lambdas)
    odd_costs = _compute_cost(targets, odd_values, quantizer, tables, value_bits, rd_lambdas)
    zero_costs = gather(value_bits, tables) * rd_lambdas
    offset += quantizer * _QUANTIZER_STRIDE
    store(backpointers, offset + _EVEN_VALUE, where(zero_costs < even_costs, 0, even_values))
    store(backpointers, offset + _ODD_VALUE, odd_values)
    nonzero_even_costs = where(even_values > 0, even_costs, INFINITE_COST)
    return _Branches(
        minimum(zero_costs, even_costs),
        odd_costs,
        minimum(nonzero_even_costs, odd_costs) + gather(value_bits, tables + NONZERO_BITS_INDEX) * rd_lambdas,
        where(nonzero_even_costs < odd_costs, even_values, odd_values),
    )


@inline
def _extend_paths(branches: tuple[_Branches, ...], column: int, scratch: TrellisScratch) -> None:
    """Keep the cheaper of the two paths into each state."""
    source = _PATH_COST_STRIDE * (column & 1)
    target = _PATH_COST_STRIDE - source
    parity_bits = to_int32(splat(0, ROW_BATCH))
    for state in range(STATE_COUNT):
        even_state = load_scalar(PREDECESSORS, 2 * state)
        odd_state = load_scalar(PREDECESSORS, 2 * state + 1)
        even_costs = load(scratch.path_costs, source + ROW_BATCH * even_state, ROW_BATCH)
        even_costs += branches[even_state & 1].even_cost
        odd_costs = load(scratch.path_costs, source + ROW_BATCH * odd_state, ROW_BATCH)
        odd_costs += branches[odd_state & 1].odd_cost
        store(scratch.path_costs, target + ROW_BATCH * state, minimum(odd_costs, even_costs))
        parity_bits = where(odd_costs < even_costs, parity_bits | 1 << state, parity_bits)
    store(scratch.backpointers, _BACKPOINTER_STRIDE * column + _PARITY_BITS, parity_bits)


@inline
def _trace_back(
    backpointers: Array, column_count: int, counts: Any, final_states: Any, final_values: Any, magnitudes: Array
) -> None:
    states = final_states
    for column in range(column_count - 1, -1, -1):
        offset = _BACKPOINTER_STRIDE * column
        is_inside = counts > column + 1
        is_odd = (load(backpointers, offset + _PARITY_BITS, ROW_BATCH) >> states & 1) > 0
        states = where(is_inside, look_up_states(_PACKED_PREDECESSORS, states, is_odd), final_states)
        quantizers = states & 1
        first_values = where(
            is_odd,
            load(backpointers, offset + _ODD_VALUE, ROW_BATCH),
            load(backpointers, offset + _EVEN_VALUE, ROW_BATCH),
        )
        second_values = where(
            is_odd,
            load(backpointers, offset + _QUANTIZER_STRIDE + _ODD_VALUE, ROW_BATCH),
            load(backpointers, offset + _QUANTIZER_STRIDE + _EVEN_VALUE, ROW_BATCH),
        )
        values = where(quantizers > 0, second_values, first_values)
        values = where(is_inside, values, where(counts > column, final_values, 0))
        store(magnitudes, ROW_BATCH * column, maximum(values + values - quantizers, 0))


@helper
def search_trellis(
    projected: Array,
    magnitudes: Array,
    max_counts: Any,
    tables: EncoderTables,
    context: RateContext,
    rd_lambdas: Any,
    scratch: TrellisScratch,
) -> tuple[Any, Any]:
    """Replace `magnitudes` [column, row], which supply the contexts, with the cheapest ones for `projected`.

    Return each row's cost, relative to a row of no coefficients, and its coefficient count.
    """
    for state in range(STATE_COUNT):
        store(scratch.path_costs, ROW_BATCH * state, splat(INFINITE_COST if state else 0, ROW_BATCH))
    means = best_costs = splat(0, ROW_BATCH)
    best_counts = best_states = best_values = to_int32(best_costs)
    column_count = reduce_max(to_int32(max_counts))
    for column in range(column_count):
        targets = absolute(load(projected, ROW_BATCH * column, ROW_BATCH)) * (1 / COEFFICIENT_UNIT)
        targets = minimum(targets, 2 * MAX_MAGNITUDE - 4)
        term_offset = context.term_offset + column * COLUMN_TERM_STRIDE
        ratios = maximum(approximate_log_count_ratio(max_counts, column), 0)
        expected = predict_magnitudes(
            tables.context_terms, term_offset, magnitudes, BATCH_COLUMN_OFFSETS, 0, 0, ratios, means
        )
        means = update_mean_magnitudes(means, to_float32(load(magnitudes, ROW_BATCH * column, ROW_BATCH)), column)
        table_indices = get_magnitude_bucket(expected) * QUANTIZER_COUNT + get_table_set_offset(column)
        table_offsets = table_indices * VALUE_BITS_STRIDE
        offset = _BACKPOINTER_STRIDE * column
        branches = (
            _evaluate_branches(targets, 0, table_offsets, tables.value_bits, rd_lambdas, scratch.backpointers, offset),
            _evaluate_branches(targets, 1, table_offsets, tables.value_bits, rd_lambdas, scratch.backpointers, offset),
        )
        count_bits = load_scalar(tables.count_bits, context.count_bits_offset + column + 1)
        count_costs = where(max_counts > column, count_bits * rd_lambdas, INFINITE_COST)
        for state in range(STATE_COUNT):
            path_costs = load(scratch.path_costs, _PATH_COST_STRIDE * (column & 1) + ROW_BATCH * state, ROW_BATCH)
            final_costs = path_costs + branches[state & 1].final_cost + count_costs
            is_better = final_costs < best_costs
            best_costs = minimum(final_costs, best_costs)
            best_counts = where(is_better, column + 1, best_counts)
            best_states = where(is_better, state, best_states)
            best_values = where(is_better, branches[state & 1].final_value, best_values)
        _extend_paths(branches, column, scratch)
    _trace_back(scratch.backpointers, column_count, best_counts, best_states, best_values, magnitudes)
    return best_costs, to_float32(best_counts)
