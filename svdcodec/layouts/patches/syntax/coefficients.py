"""The rest of a tile's stream: every UΣ, column by column, with trellis-coded quantization.

One entry of the column order codes the same column of all matrices of one patch size. Its contexts depend only on
earlier columns, so they are computed for a vector of rows at once, and only the rANS step is serial.
"""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.rans import POSITION, WRITING, RansCoder, code_values
from svdcodec.entropy.tables import MAGNITUDE_BUCKET_COUNT, get_magnitude_bucket
from svdcodec.format.model import (
    BASIS_COUNT,
    CONSTANT_WEIGHT,
    CONTEXT_COLUMN_COUNT,
    CONTEXT_TERM_COUNT,
    CONTEXT_WEIGHT_COUNT,
    FIRST_COLUMN_WEIGHT,
    LINEAR_WEIGHT,
    MEAN_MAGNITUDE_WEIGHT,
    QUADRATIC_WEIGHT,
    SIZE_INDEX_BY_COLUMN,
    SIZE_OFFSETS,
    Model,
)
from svdcodec.kernels.jit import inline, monomorphic_kernel
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import (
    FLOAT32_LANES,
    absolute,
    bitcast_to_int32,
    clamp,
    load,
    load_scalar,
    maximum,
    prefetch,
    splat,
    store,
    to_float32,
    to_int32,
    where,
)
from svdcodec.layouts.patches.syntax.matrix_params import OCTAVE_BY_COLUMN
from svdcodec.layouts.patches.syntax.tile import OCTAVE_COUNT, ROW_BATCH, MatrixLayout

QUANTIZER_COUNT = 2
"""In an even trellis state the value k stands for the coefficient 2k; in an odd one, for 2k - sign(k)."""
TABLE_SET_SIZE = QUANTIZER_COUNT * MAGNITUDE_BUCKET_COUNT
LAST_COEFFICIENT_TABLES = 3 * TABLE_SET_SIZE
"""The table set for a row's last coefficient, which is never zero."""
STATE_TRANSITIONS = np.array([(0, 2), (7, 5), (1, 3), (6, 4), (2, 0), (5, 7), (3, 1), (4, 6)])
"""[state, parity of the value]"""
STATE_COUNT = len(STATE_TRANSITIONS)
STATE_BITS = 3
MIN_MEAN_UPDATE_RATE = 1 / 16
COLUMN_TERM_STRIDE = BASIS_COUNT * CONTEXT_TERM_COUNT
"""The distance between columns in `Model.context_terms`."""


def pack_transitions(transitions: Array) -> tuple[int, ...]:
    """Pack [state, parity] into an integer for each parity, for `look_up_states`."""
    return tuple(int((column << STATE_BITS * np.arange(STATE_COUNT)).sum()) for column in transitions.T)


_PACKED_TRANSITIONS = pack_transitions(STATE_TRANSITIONS)


class CoefficientTables(NamedTuple):
    column_order: Array
    context_terms: Array
    rans_tables: Array
    gains: Array


class CoefficientScratch(NamedTuple):
    mean_magnitudes: Array
    """float32 [row], with ROW_BATCH of padding after each matrix."""
    trellis_states: Array
    """int32, likewise."""
    values: Array
    """int32: the coded values of the current entry of the column order."""
    table_indices: Array
    """int16 [coefficient]"""
    expected_magnitudes: Array
    """float32 [coefficient], or empty if the caller does not need them."""


def get_coefficient_tables(model: Model) -> CoefficientTables:
    return CoefficientTables(model.column_order, model.context_terms, model.rans_tables, model.gains)


def create_coefficient_scratch(
    layout: MatrixLayout, coefficient_count: int, keeps_expected_magnitudes: bool = False
) -> CoefficientScratch:
    row_capacity = len(layout.coefficient_counts) + ROW_BATCH * len(layout.matrix_info)
    return CoefficientScratch(
        mean_magnitudes=np.zeros(row_capacity, np.float32),
        trellis_states=np.zeros(row_capacity, np.int32),
        values=np.empty(row_capacity, np.int32),
        table_indices=np.empty(coefficient_count, np.int16),
        expected_magnitudes=np.empty(coefficient_count * keeps_expected_magnitudes, np.float32),
    )


@inline
def look_up_states(packed_transitions: tuple[int, ...], states: Any, is_odd: Any) -> Any:
    shifts = states * STATE_BITS
    return where(is_odd, packed_transitions[1] >> shifts, packed_transitions[0] >> shifts) & STATE_COUNT - 1


@inline
def get_table_set_offset(column: int) -> int:
    return 0 if column < 3 else TABLE_SET_SIZE if column < 15 else 2 * TABLE_SET_SIZE


@inline
def approximate_log_count_ratio(coefficient_counts: Any, column: int) -> Any:
    """Approximate log2(coefficient_counts / (column + 1)) from float32 bit patterns."""
    return to_float32(bitcast_to_int32(coefficient_counts) - bitcast_to_int32(np.float32(column + 1))) * 2.0**-23


@inline
def update_mean_magnitudes(mean_magnitudes: Any, magnitudes: Any, column: int) -> Any:
    """Add the magnitudes of `column` to the moving averages of their rows."""
    rate = np.float32(1) / np.float32(column + 1)
    if rate < MIN_MEAN_UPDATE_RATE:
        rate = np.float32(MIN_MEAN_UPDATE_RATE)
    return mean_magnitudes + (magnitudes - mean_magnitudes) * rate


@inline
def predict_magnitudes(
    terms: Array,
    term_offset: int,
    coefficients: Array,
    column_offsets: Array,
    first_column: int,
    row: int,
    log_count_ratios: Any,
    mean_magnitudes: Any,
) -> Any:
    """Return the expected magnitudes of a vector of rows from `row`, in the column whose terms are at `term_offset`."""
    expected = log_count_ratios * load_scalar(terms, term_offset + QUADRATIC_WEIGHT)
    expected = (expected + load_scalar(terms, term_offset + LINEAR_WEIGHT)) * log_count_ratios
    expected += load_scalar(terms, term_offset + CONSTANT_WEIGHT)
    for tap in range(CONTEXT_COLUMN_COUNT):
        context_column = bitcast_to_int32(load_scalar(terms, term_offset + CONTEXT_WEIGHT_COUNT + tap))
        offset = load_scalar(column_offsets, first_column + context_column) + row
        magnitudes = absolute(to_float32(load(coefficients, offset, mean_magnitudes)))
        expected += magnitudes * load_scalar(terms, term_offset + FIRST_COLUMN_WEIGHT + tap)
    return expected + mean_magnitudes * load_scalar(terms, term_offset + MEAN_MAGNITUDE_WEIGHT)


@inline
def _select_tables(
    layout: MatrixLayout,
    matrix_index: int,
    column: int,
    coefficients: Array,
    terms: Array,
    term_offset: int,
    gain: np.float32,
    scratch: CoefficientScratch,
) -> None:
    """Advance each row's state past the previous column, and set the table indices of `column` in one matrix."""
    matrix = get_record(layout.matrix_info, matrix_index)
    first_column = matrix.first_column
    first_row = matrix.first_row
    offset = load_scalar(layout.column_offsets, first_column + column)
    table_set_offset = to_int32(splat(get_table_set_offset(column), FLOAT32_LANES))
    for row in range(0, load_scalar(layout.column_heights, first_column + column), FLOAT32_LANES):
        state_offset = first_row + ROW_BATCH * matrix_index + row
        counts = load(layout.coefficient_counts, first_row + row, FLOAT32_LANES)
        means = load(scratch.mean_magnitudes, state_offset, FLOAT32_LANES)
        states = load(scratch.trellis_states, state_offset, FLOAT32_LANES)
        if column:
            previous_offset = load_scalar(layout.column_offsets, first_column + column - 1) + row
            previous = load(coefficients, previous_offset, FLOAT32_LANES)
            magnitudes = maximum(previous, 0 - previous)
            means = update_mean_magnitudes(means, to_float32(magnitudes), column - 1)
            states = look_up_states(_PACKED_TRANSITIONS, states, (magnitudes + 1 & 2) > 0)
            store(scratch.mean_magnitudes, state_offset, means)
            store(scratch.trellis_states, state_offset, states)
        ratios = approximate_log_count_ratio(counts, column)
        expected = predict_magnitudes(
            terms, term_offset, coefficients, layout.column_offsets, first_column, row, ratios, means
        )
        expected = expected * gain
        table_sets = where(counts == column + 1, LAST_COEFFICIENT_TABLES, table_set_offset)
        table_indices = table_sets + get_magnitude_bucket(expected) * QUANTIZER_COUNT + (states & 1)
        store(scratch.table_indices, offset + row, table_indices)
        if len(scratch.expected_magnitudes):
            store(scratch.expected_magnitudes, offset + row, expected)


@inline
def _convert_to_values(coefficients: Array, start: int, count: int, values: Array) -> None:
    for index in range(0, count, ROW_BATCH):
        batch = load(coefficients, start + index, ROW_BATCH)
        store(values, index, where(batch > 0, batch + 1, batch) >> 1)


@inline
def _convert_to_coefficients(values: Array, table_indices: Array, start: int, count: int, coefficients: Array) -> None:
    for index in range(0, count, ROW_BATCH):
        batch = load(values, index, ROW_BATCH)
        quantizers = to_int32(load(table_indices, start + index, ROW_BATCH)) & 1
        store(coefficients, start + index, batch + batch - clamp(batch, -1, 1) * quantizers)


@monomorphic_kernel
def code_coefficients(
    coder: RansCoder,
    layout: MatrixLayout,
    gain_indices: Array,
    coefficients: Array,
    tables: CoefficientTables,
    scratch: CoefficientScratch,
    schedule_length: int,
) -> int:
    """Write or read the first `schedule_length` entries of the column order. Return how many the stream held."""
    is_writing = load_scalar(coder.state, WRITING)
    for schedule_index in range(schedule_length):
        start = load_scalar(layout.schedule_offsets, schedule_index)
        count = load_scalar(layout.schedule_offsets, schedule_index + 1) - start
        if count == 0:
            continue
        table_column = load_scalar(tables.column_order, schedule_index)
        size_index = load_scalar(SIZE_INDEX_BY_COLUMN, table_column)
        column = table_column - load_scalar(SIZE_OFFSETS, size_index)
        octave = load_scalar(OCTAVE_BY_COLUMN, column)
        order_index = size_index * layout.matrix_order.shape[1]
        while True:
            matrix_index = load_scalar(layout.matrix_order, order_index)
            order_index += 1
            if matrix_index < 0 or get_record(layout.matrix_info, matrix_index).column_count <= column:
                break
            term_offset = table_column * COLUMN_TERM_STRIDE + (matrix_index & BASIS_COUNT - 1) * CONTEXT_TERM_COUNT
            prefetch(tables.context_terms, term_offset + 2 * COLUMN_TERM_STRIDE)
            gain_index = load_scalar(gain_indices, matrix_index // BASIS_COUNT * OCTAVE_COUNT + octave)
            gain = load_scalar(tables.gains, gain_index)
            _select_tables(layout, matrix_index, column, coefficients, tables.context_terms, term_offset, gain, scratch)
        if is_writing:
            _convert_to_values(coefficients, start, count, scratch.values)
        code_values(coder, tables.rans_tables, scratch.table_indices[start:], scratch.values, count)
        if not is_writing:
            if load_scalar(coder.state, POSITION) > len(coder.words):
                return schedule_index
            _convert_to_coefficients(scratch.values, scratch.table_indices, start, count, coefficients)
    return schedule_length
