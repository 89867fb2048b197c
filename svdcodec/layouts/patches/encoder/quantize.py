"""Rate-distortion quantization of candidates: each one's coefficient count, coefficients and cost."""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, allocate_aligned
from svdcodec.entropy.rans import MAX_MAGNITUDE
from svdcodec.format.model import (
    BASIS_COUNT,
    CONTEXT_TERM_COUNT,
    DCT_AREA,
    DCT_STRIDE,
    SECONDARY_TRANSFORM_SIZES,
    SIZE_COUNT,
    SIZE_OFFSETS,
    TRANSFORM_TYPE_COUNT,
)
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import (
    absolute,
    approximate_log2,
    bitcast_to_int32,
    extract_lane,
    load,
    load_scalar,
    maximum,
    minimum,
    reduce_max,
    rint,
    splat,
    store,
    to_float32,
    to_int32,
    where,
)
from svdcodec.layouts.patches.encoder.candidates import (
    LANE_INDICES,
    PROJECTED_OFFSET,
    UNPROJECTED_OFFSET,
    allocate_batch_values,
    find_batch,
    project_batch,
    rotate_vectors,
)
from svdcodec.layouts.patches.encoder.tables import BATCH_COLUMN_OFFSETS, EncoderTables
from svdcodec.layouts.patches.encoder.trellis import (
    INFINITE_COST,
    RateContext,
    TrellisScratch,
    allocate_trellis_scratch,
    search_trellis,
)
from svdcodec.layouts.patches.syntax.coefficients import (
    COLUMN_TERM_STRIDE,
    approximate_log_count_ratio,
    predict_magnitudes,
    update_mean_magnitudes,
)
from svdcodec.layouts.patches.syntax.tile import (
    CELL_SIZE,
    COEFFICIENT_UNIT,
    MATRICES_PER_COMPONENT,
    MAX_ROTATION_COUNT,
    ROW_BATCH,
    Rotations,
    get_component_class,
)

ZERO_BITS = 0.17
NONZERO_BITS = 3.1
"""For the first estimate of a coefficient count. Both are low, since later passes can only shorten a row."""
CONTEXT_GAIN_BITS = 0.4
"""What a unit of magnitude saves later coefficients by informing their contexts."""
MIN_EXPECTED_MAGNITUDE = 0.03


class QuantizerScratch(NamedTuple):
    values: Array
    """From `allocate_batch_values`."""
    magnitudes: Array
    """int32 [column, row]"""
    trellis: TrellisScratch


class QuantizedRows(NamedTuple):
    costs: Array
    """float32 [candidate], in bits, relative to no coefficients."""
    coefficient_counts: Array
    """int32 [candidate]"""
    coefficients: Array
    """int32, indexed by `get_coefficient_offset`; or empty if only the costs are needed."""


def allocate_quantizer_scratch() -> QuantizerScratch:
    magnitudes = allocate_aligned(ROW_BATCH * DCT_AREA, np.int32)
    magnitudes.fill(0)
    return QuantizerScratch(allocate_batch_values(), magnitudes, allocate_trellis_scratch())


@inline
def get_coefficient_offset(node_offset: int, size_index: int, column: int) -> int:
    """A row of UΣ fills its node's square in raster order, in an array that is shaped like the DCT coefficients."""
    return node_offset + (column >> 3 + size_index) * DCT_STRIDE + (column & (CELL_SIZE << size_index) - 1)


@inline
def _measure_projection_gain(values: Array, column_count: int) -> Any:
    """Return the energy that the projection added. V is rounded, and in a strong patch that outweighs many bits."""
    gain = splat(0, ROW_BATCH)
    for column in range(column_count):
        before = load(values, UNPROJECTED_OFFSET + ROW_BATCH * column, ROW_BATCH)
        after = load(values, PROJECTED_OFFSET + ROW_BATCH * column, ROW_BATCH)
        gain += after * after - before * before
    return gain


@inline
def _apply_rotations(rotations: Rotations, matrix_index: int, rotation_table: Array, values: Array) -> None:
    for index in range(load_scalar(rotations.counts, matrix_index)):
        rotation = get_record(rotations.entries, matrix_index * MAX_ROTATION_COUNT + index)
        rotate_vectors(
            values,
            PROJECTED_OFFSET + ROW_BATCH * rotation.first_column,
            PROJECTED_OFFSET + ROW_BATCH * rotation.second_column,
            load_scalar(rotation_table, 2 * rotation.angle_index),
            load_scalar(rotation_table, 2 * rotation.angle_index + 1),
        )


@inline
def _compute_log2(x: Any) -> Any:
    """`approximate_log2`, with a quadratic correction."""
    fraction = to_float32(bitcast_to_int32(x) & 0x7FFFFF) * 2.0**-23
    return approximate_log2(x) + fraction * (1 - fraction) * 0.346


@inline
def _estimate_counts(values: Array, max_count: int, rd_lambdas: Any) -> Any:
    """Return the best coefficient counts if zeros and non-zeros took fixed numbers of bits."""
    gains = best_gains = counts = splat(0, ROW_BATCH)
    zero_costs = rd_lambdas * ZERO_BITS
    nonzero_costs = rd_lambdas * NONZERO_BITS
    for column in range(max_count):
        targets = absolute(load(values, PROJECTED_OFFSET + ROW_BATCH * column, ROW_BATCH))
        gains += maximum(minimum(targets * targets, targets + targets - 1) - nonzero_costs, 0) - zero_costs
        counts = where(gains > best_gains, column + 1, counts)
        best_gains = maximum(gains, best_gains)
    return counts


@helper
def _quantize_greedily(
    values: Array, magnitudes: Array, max_counts: Any, tables: EncoderTables, context: RateContext, rd_lambdas: Any
) -> tuple[Any, Any]:
    """Like `search_trellis`, but with one uniform quantizer and a geometric distribution of magnitudes."""
    means = costs = best_costs = best_counts = splat(0, ROW_BATCH)
    shift_per_bit = rd_lambdas * 0.5
    for column in range(reduce_max(to_int32(max_counts))):
        targets = minimum(absolute(load(values, PROJECTED_OFFSET + ROW_BATCH * column, ROW_BATCH)), MAX_MAGNITUDE)
        term_offset = context.term_offset + column * COLUMN_TERM_STRIDE
        ratios = maximum(approximate_log_count_ratio(max_counts, column), 0)
        expected = predict_magnitudes(
            tables.context_terms, term_offset, magnitudes, BATCH_COLUMN_OFFSETS, 0, 0, ratios, means
        )
        expected = maximum(expected * COEFFICIENT_UNIT, MIN_EXPECTED_MAGNITUDE)
        zero_bits = _compute_log2(expected + 1)
        bits_per_level = zero_bits - _compute_log2(expected)
        sign_bits = where(targets < 1.4, 1.0, 0.0)  # only rounding to zero saves the sign
        levels = rint(targets - (bits_per_level - CONTEXT_GAIN_BITS + sign_bits) * shift_per_bit)
        levels = where(max_counts > column, maximum(levels, 0), 0)
        coefficients = rint(levels * (1 / COEFFICIENT_UNIT))
        store(magnitudes, ROW_BATCH * column, coefficients)
        means = update_mean_magnitudes(means, coefficients, column)
        bits = zero_bits + levels * bits_per_level + minimum(levels, 1)
        costs += levels * (levels - targets - targets) + bits * rd_lambdas
        count_bits = load_scalar(tables.count_bits, context.count_bits_offset + column + 1)
        final_costs = where(levels > 0, costs + (count_bits - bits_per_level) * rd_lambdas, INFINITE_COST)
        best_counts = where(final_costs < best_costs, column + 1, best_counts)
        best_costs = minimum(final_costs, best_costs)
    return best_costs, best_counts


@inline
def _get_rate_context(matrix_index: int, size_index: int) -> RateContext:
    component_class = get_component_class(matrix_index // MATRICES_PER_COMPONENT)
    return RateContext(
        load_scalar(SIZE_OFFSETS, size_index) * COLUMN_TERM_STRIDE + matrix_index % BASIS_COUNT * CONTEXT_TERM_COUNT,
        (component_class * SIZE_COUNT + size_index) * DCT_AREA,
    )


@inline
def _store_row(scratch: QuantizerScratch, row: int, count: int, offset: int, size_index: int, output: Array) -> None:
    for column in range(count):
        magnitude = load_scalar(scratch.magnitudes, ROW_BATCH * column + row)
        is_negative = load_scalar(scratch.values, PROJECTED_OFFSET + ROW_BATCH * column + row) < 0
        store(output, get_coefficient_offset(offset, size_index, column), -magnitude if is_negative else magnitude)


@kernel
def quantize_candidates(
    dct_coefficients: Array,
    candidates: Array,
    order: Array,
    rd_lambdas: Array,
    rotations: Rotations,
    trellis_pass_count: int,
    tables: EncoderTables,
    scratch: QuantizerScratch,
    output: QuantizedRows,
) -> None:
    """Fill `output` for the candidates in `order`, which comes from `sort_candidates`. `rd_lambdas` is by candidate."""
    values = scratch.values
    lanes = load(LANE_INDICES, 0, ROW_BATCH)
    position = 0
    while position < len(order):
        batch = find_batch(candidates, order, position)
        position += batch.length
        max_count = 0
        batch_lambdas = splat(0, ROW_BATCH)
        for row in range(batch.length):
            index = load_scalar(order, batch.start + row)
            max_count = max(max_count, get_record(candidates, index).max_count)
            batch_lambdas = where(lanes < row, batch_lambdas, load_scalar(rd_lambdas, index))
        matrix_index = get_record(candidates, load_scalar(order, batch.start)).matrix_index
        size_index = matrix_index // BASIS_COUNT % SIZE_COUNT

        project_batch(
            dct_coefficients, candidates, order, batch, tables, max_count, len(output.coefficients) == 0, values
        )
        secondary_count = min(load_scalar(SECONDARY_TRANSFORM_SIZES, size_index), max_count)
        projection_gains = _measure_projection_gain(values, secondary_count)
        _apply_rotations(rotations, matrix_index, tables.rotations, values)
        counts = where(lanes < batch.length, _estimate_counts(values, max_count, batch_lambdas), 0)
        context = _get_rate_context(matrix_index, size_index)
        costs, counts = _quantize_greedily(values, scratch.magnitudes, counts, tables, context, batch_lambdas)
        for _ in range(trellis_pass_count):
            costs, counts = search_trellis(
                values, scratch.magnitudes, counts, tables, context, batch_lambdas, scratch.trellis
            )
        bit_costs = (costs + projection_gains) / batch_lambdas

        for row in range(batch.length):
            index = load_scalar(order, batch.start + row)
            candidate = get_record(candidates, index)
            type_index = size_index * TRANSFORM_TYPE_COUNT + candidate.transform_type
            cost = extract_lane(bit_costs, row) + load_scalar(tables.transform_type_bits, type_index)
            count = np.int64(extract_lane(counts, row)) if cost < 0 else 0
            store(output.costs, index, cost if cost < 0 else 0)
            store(output.coefficient_counts, index, count)
            if len(output.coefficients):
                _store_row(scratch, row, count, candidate.offset, size_index, output.coefficients)
