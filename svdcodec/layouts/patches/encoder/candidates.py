"""A candidate is a node with a transform type. Those of one matrix are projected on its V in batches."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, allocate_aligned
from svdcodec.format.model import (
    BASIS_COUNT,
    DCT_AREA,
    DCT_STRIDE,
    FLIP,
    MIRROR,
    SECONDARY_TRANSFORM_SIZES,
    SIZE_OFFSETS,
    SYMMETRY_BITS,
    TOTAL_COLUMN_COUNT,
    TRANSPOSE,
    VT_STRIDE,
)
from svdcodec.kernels.integer_simd import pack_pairs
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.matmul import FIXED_POINT_NORM, matmul
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import (
    absolute,
    load,
    load_scalar,
    maximum,
    reduce_max,
    rint,
    splat,
    sqrt,
    store,
    to_int32,
    view_as_int32,
    where,
)
from svdcodec.layouts.patches.encoder.tables import FIXED_POINT_V_SCALE, EncoderTables
from svdcodec.layouts.patches.syntax.tile import CELL_SIZE, MATRICES_PER_COMPONENT, ROW_BATCH, get_matrix_index

CANDIDATE = np.dtype(
    [
        ("offset", "i4"),  # of the node's DCT coefficients
        ("transform_type", "i4"),
        ("matrix_index", "i4"),
        ("max_count", "i4"),  # the highest coefficient count that could pay
    ],
    align=True,
)
MIN_CODED_MAGNITUDE = 0.72
"""Beyond the secondary transform, no smaller DCT coefficient is worth extending a row for."""
MAX_MAGNITUDE_CLASS = 31
_SORT_KEYS_PER_MATRIX = 64
LANE_INDICES = np.arange(ROW_BATCH, dtype=np.int32)

# Offsets in a batch's values, each an array of [column, ROW_BATCH].
PROJECTED_OFFSET = 0
UNPROJECTED_OFFSET = ROW_BATCH * DCT_AREA
_SIGNS_OFFSET = UNPROJECTED_OFFSET + ROW_BATCH * VT_STRIDE
_PAIRS_OFFSET = _SIGNS_OFFSET + ROW_BATCH * TRANSPOSE
BATCH_VALUE_COUNT = _PAIRS_OFFSET + ROW_BATCH * VT_STRIDE // 2
_PROJECTED_VIEW = (PROJECTED_OFFSET, ROW_BATCH)
_UNPROJECTED_VIEW = (UNPROJECTED_OFFSET, ROW_BATCH)


class Batch(NamedTuple):
    """A run of up to ROW_BATCH entries of a candidate order, all of one matrix."""

    start: int
    length: int


def allocate_batch_values() -> Array:
    values = allocate_aligned(BATCH_VALUE_COUNT)
    values.fill(0)
    return values


@inline
def _find_max_count(dct_coefficients: Array, offset: int, size_index: int, transform_type: int, counts: Array) -> int:
    size = CELL_SIZE << size_index
    if size_index == 0:
        return size * size - 1
    is_transposed = transform_type & TRANSPOSE != 0
    table_offset = ((2 * size_index + is_transposed) * BASIS_COUNT + (transform_type >> SYMMETRY_BITS)) * DCT_AREA
    max_counts = to_int32(splat(VT_STRIDE, 16))
    for u in range(size):
        for position in range(u * DCT_STRIDE, u * DCT_STRIDE + size, 16):
            is_coded = absolute(load(dct_coefficients, offset + position, 16)) > MIN_CODED_MAGNITUDE
            max_counts = maximum(where(is_coded, to_int32(load(counts, table_offset + position, 16)), 0), max_counts)
    return reduce_max(max_counts)


@kernel
def _fill_candidates(
    dct_coefficients: Array,
    offsets: Array,
    transform_types: Array,
    components: Array,
    size_index: int,
    required_counts: Array,
    candidates: Array,
) -> None:
    node_count, types_per_node = transform_types.shape
    for node in range(node_count):
        offset = load_scalar(offsets, node)
        for index in range(node * types_per_node, (node + 1) * types_per_node):
            transform_type = load_scalar(transform_types, index)
            candidate = get_record(candidates, index)
            candidate.offset = offset
            candidate.transform_type = transform_type
            candidate.matrix_index = get_matrix_index(load_scalar(components, node), size_index, transform_type)
            candidate.max_count = _find_max_count(dct_coefficients, offset, size_index, transform_type, required_counts)


def list_candidates(
    dct_coefficients: Array,
    offsets: Array,
    transform_types: Array,
    components: Array,
    size_index: int,
    tables: EncoderTables,
) -> Array:
    """Return a CANDIDATE for each of uint8 `transform_types` [node, type]. `offsets` and `components` are by node."""
    candidates = np.empty(transform_types.size, CANDIDATE)
    counts = tables.required_counts
    _fill_candidates(dct_coefficients, offsets, transform_types, components, size_index, counts, candidates)
    return candidates


def sort_candidates(candidates: Array, magnitude_classes: Array) -> Array:
    """Return an order by matrix, and then by likely coefficient count, so that a batch's rows have similar lengths."""
    keys = np.maximum(candidates["max_count"] >> 5, 3) + magnitude_classes
    keys += candidates["matrix_index"] * _SORT_KEYS_PER_MATRIX
    is_short = keys.max(initial=0) <= np.iinfo(np.uint16).max  # numpy has a radix sort for 16 bits
    return np.argsort(keys.astype(np.uint16) if is_short else keys, kind="stable")


@inline
def find_batch(candidates: Array, order: Array, start: int) -> Batch:
    matrix_index = get_record(candidates, load_scalar(order, start)).matrix_index
    max_length = min(ROW_BATCH, len(order) - start)
    length = 1
    while (
        length < max_length and get_record(candidates, load_scalar(order, start + length)).matrix_index == matrix_index
    ):
        length += 1
    return Batch(start, length)


@inline
def _project_in_fixed_point(
    fixed_point_v: Array, basis_number: int, shape: tuple[int, int, int], values: Array
) -> None:
    output_count, input_count, row_count = shape
    energies = splat(1, ROW_BATCH)
    for column in range(input_count):
        inputs = load(values, UNPROJECTED_OFFSET + ROW_BATCH * column, ROW_BATCH)
        energies += inputs * inputs
    norms = sqrt(energies)
    scales = FIXED_POINT_NORM / norms
    pairs = view_as_int32(values)
    for pair_index in range(input_count >> 1):
        offset = UNPROJECTED_OFFSET + 2 * ROW_BATCH * pair_index
        first = to_int32(rint(load(values, offset, ROW_BATCH) * scales))
        second = to_int32(rint(load(values, offset + ROW_BATCH, ROW_BATCH) * scales))
        store(pairs, _PAIRS_OFFSET + ROW_BATCH * pair_index, pack_pairs(first, second))
    v_view = (basis_number * VT_STRIDE * VT_STRIDE >> 1, VT_STRIDE >> 1)
    pair_shape = (output_count, input_count >> 1, row_count)
    matmul(fixed_point_v, v_view, 1, pairs, (_PAIRS_OFFSET, ROW_BATCH), values, _PROJECTED_VIEW, pair_shape)
    inverse_scales = norms * (1 / (FIXED_POINT_NORM * FIXED_POINT_V_SCALE))
    is_used = load(LANE_INDICES, 0, ROW_BATCH) < row_count
    for offset in range(PROJECTED_OFFSET, PROJECTED_OFFSET + ROW_BATCH * output_count, ROW_BATCH):
        store(values, offset, load(values, offset, ROW_BATCH) * where(is_used, inverse_scales, 0))


@helper
def project_batch(
    dct_coefficients: Array,
    candidates: Array,
    order: Array,
    batch: Batch,
    tables: EncoderTables,
    column_count: int,
    is_approximate: bool,
    values: Array,
) -> None:
    """Write the first `column_count` columns of A V to PROJECTED_OFFSET, where A has a row for each candidate.

    If `is_approximate`, this is twice as fast, with errors of about 10⁻⁵ of a row's norm.
    """
    basis_number = get_record(candidates, load_scalar(order, batch.start)).matrix_index % MATRICES_PER_COMPONENT
    size_index = basis_number // BASIS_COUNT
    secondary_size = load_scalar(SECONDARY_TRANSFORM_SIZES, size_index)
    scan_offset = basis_number % BASIS_COUNT * TOTAL_COLUMN_COUNT + load_scalar(SIZE_OFFSETS, size_index)
    for row in range(batch.length):
        candidate = get_record(candidates, load_scalar(order, batch.start + row))
        offset = candidate.offset
        transform_type = candidate.transform_type
        for parities in range(TRANSPOSE):  # MIRROR for an odd v, and FLIP for an odd u
            is_negated = 0 < transform_type & parities < MIRROR | FLIP
            store(values, _SIGNS_OFFSET + ROW_BATCH * parities + row, -1 if is_negated else 1)
        row_scan_offset = scan_offset + (transform_type & TRANSPOSE != 0) * BASIS_COUNT * TOTAL_COLUMN_COUNT
        for column in range(secondary_size):
            value = load_scalar(dct_coefficients, offset + load_scalar(tables.scan_orders, row_scan_offset + column))
            store(values, UNPROJECTED_OFFSET + ROW_BATCH * column + row, value)
        for column in range(secondary_size, column_count):
            value = load_scalar(dct_coefficients, offset + load_scalar(tables.scan_orders, row_scan_offset + column))
            store(values, PROJECTED_OFFSET + ROW_BATCH * column + row, value)
    for column in range(max(secondary_size, column_count)):
        position = load_scalar(tables.scan_orders, scan_offset + column)
        parities = MIRROR * (position & 1) | FLIP * (position // DCT_STRIDE & 1)
        signs = load(values, _SIGNS_OFFSET + ROW_BATCH * parities, ROW_BATCH)
        index = ROW_BATCH * column + (UNPROJECTED_OFFSET if column < secondary_size else PROJECTED_OFFSET)
        store(values, index, load(values, index, ROW_BATCH) * signs)
    shape = (min(column_count, secondary_size), secondary_size, batch.length)
    if is_approximate:
        _project_in_fixed_point(tables.fixed_point_v, basis_number, shape, values)
    else:
        v_view = (basis_number * VT_STRIDE * VT_STRIDE, VT_STRIDE)
        matmul(tables.v, v_view, 1, values, _UNPROJECTED_VIEW, values, _PROJECTED_VIEW, shape)


@inline
def rotate_vectors(array: Array, first_offset: int, second_offset: int, cos: np.float32, sin: np.float32) -> None:
    """Apply a Givens rotation to two vectors of ROW_BATCH."""
    x = load(array, first_offset, ROW_BATCH)
    y = load(array, second_offset, ROW_BATCH)
    store(array, first_offset, x * cos + y * sin)
    store(array, second_offset, y * cos - x * sin)
