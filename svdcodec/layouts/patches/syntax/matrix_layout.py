"""From a partition to the order of its coefficients. The stream does not store this order; both sides derive it."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.model import BASIS_COUNT, SIZE_COUNT, SIZE_OFFSETS, TOTAL_COLUMN_COUNT
from svdcodec.kernels.jit import inline, monomorphic_kernel
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import load_scalar, store
from svdcodec.layouts.patches.syntax.tile import (
    MATRICES_PER_COMPONENT,
    MATRIX_INFO,
    ROW_BATCH,
    SUPERBLOCK_AREA,
    MatrixLayout,
    Partition,
)


@inline
def _post_increment(array: Array, index: int, increment: int) -> int:
    value = load_scalar(array, index)
    store(array, index, value + increment)
    return value


@inline
def _sort_patches(patches: Array, histogram: Array, patch_order: Array) -> int:
    """Counting sort by descending coefficient count. Return how many patches have coefficients."""
    for patch_index in range(len(patches)):
        _post_increment(histogram, get_record(patches, patch_index).coefficient_count, 1)
    offset = 0
    for coefficient_count in range(SUPERBLOCK_AREA - 1, -1, -1):
        patch_count = load_scalar(histogram, coefficient_count)
        store(histogram, coefficient_count, offset)
        offset += patch_count
    row_count = load_scalar(histogram, 0)
    for patch_index in range(len(patches)):
        position = _post_increment(histogram, get_record(patches, patch_index).coefficient_count, 1)
        store(patch_order, position, patch_index)
    return row_count


@inline
def _assign_rows(
    patches: Array, patch_order: Array, row_count: int, layout: MatrixLayout, order_lengths: Array
) -> None:
    """Append each patch to its matrix. `column_heights` gets the number of rows that end in each column."""
    order_stride = layout.matrix_order.shape[1]
    column_total = 0
    for position in range(row_count):
        patch = get_record(patches, load_scalar(patch_order, position))
        matrix = get_record(layout.matrix_info, patch.matrix_index)
        if matrix.row_count == 0:
            matrix.column_count = patch.coefficient_count
            matrix.first_column = column_total
            column_total += patch.coefficient_count
            for column in range(matrix.first_column, column_total):
                store(layout.column_heights, column, 0)
            order_index = _post_increment(order_lengths, patch.size_index, 1)
            store(layout.matrix_order, patch.size_index * order_stride + order_index, patch.matrix_index)
        patch.row = matrix.row_count
        matrix.row_count += 1
        _post_increment(layout.column_heights, matrix.first_column + patch.coefficient_count - 1, 1)
    for size_index in range(SIZE_COUNT):
        store(layout.matrix_order, size_index * order_stride + load_scalar(order_lengths, size_index), -1)


@inline
def _measure_columns(layout: MatrixLayout, column_totals: Array) -> None:
    """Set each `first_row` and the column heights, and add the heights to `column_totals` [size offset + column]."""
    row_total = 0
    for matrix_index in range(len(layout.matrix_info)):
        matrix = get_record(layout.matrix_info, matrix_index)
        matrix.first_row = row_total
        row_total += matrix.row_count
        size_offset = load_scalar(SIZE_OFFSETS, matrix_index // BASIS_COUNT % SIZE_COUNT)
        height = 0
        for column in range(matrix.column_count - 1, -1, -1):
            height += load_scalar(layout.column_heights, matrix.first_column + column)
            store(layout.column_heights, matrix.first_column + column, height)
            _post_increment(column_totals, size_offset + column, height)


@inline
def _assign_offsets(layout: MatrixLayout, column_order: Array, column_totals: Array) -> None:
    """Turn `column_totals` into offsets in coding order, and give each matrix its part of each."""
    offset = 0
    for schedule_index in range(len(column_order)):
        column = load_scalar(column_order, schedule_index)
        coefficient_count = load_scalar(column_totals, column)
        store(column_totals, column, offset)
        store(layout.schedule_offsets, schedule_index, offset)
        offset += coefficient_count
    store(layout.schedule_offsets, len(column_order), offset)
    for size_index in range(SIZE_COUNT):
        size_offset = load_scalar(SIZE_OFFSETS, size_index)
        order_index = size_index * layout.matrix_order.shape[1]
        while load_scalar(layout.matrix_order, order_index) >= 0:
            matrix = get_record(layout.matrix_info, load_scalar(layout.matrix_order, order_index))
            order_index += 1
            for column in range(matrix.column_count):
                height = load_scalar(layout.column_heights, matrix.first_column + column)
                offset = _post_increment(column_totals, size_offset + column, height)
                store(layout.column_offsets, matrix.first_column + column, offset)


@monomorphic_kernel
def _fill_layout(
    patches: Array,
    column_order: Array,
    layout: MatrixLayout,
    patch_order: Array,
    histogram: Array,
    order_lengths: Array,
    column_totals: Array,
) -> None:
    row_count = _sort_patches(patches, histogram, patch_order)
    _assign_rows(patches, patch_order, row_count, layout, order_lengths)
    _measure_columns(layout, column_totals)
    for position in range(row_count):
        patch = get_record(patches, load_scalar(patch_order, position))
        first_row = get_record(layout.matrix_info, patch.matrix_index).first_row
        store(layout.coefficient_counts, first_row + patch.row, patch.coefficient_count)
    _assign_offsets(layout, column_order, column_totals)


def allocate_matrix_layout(partition: Partition, column_order: Array) -> MatrixLayout:
    component_count = len(partition.superblock_params)
    sample_count = SUPERBLOCK_AREA * partition.superblock_params.size
    column_capacity = min(component_count * BASIS_COUNT * TOTAL_COLUMN_COUNT, sample_count)
    return MatrixLayout(
        matrix_info=np.zeros(component_count * MATRICES_PER_COMPONENT, MATRIX_INFO),
        coefficient_counts=np.empty(len(partition.patches) + ROW_BATCH, np.float32),
        column_offsets=np.empty(column_capacity, np.int32),
        column_heights=np.empty(column_capacity, np.int32),
        matrix_order=np.empty((SIZE_COUNT, component_count * BASIS_COUNT + 1), np.int32),
        schedule_offsets=np.empty(len(column_order) + 1, np.int32),
    )


def build_matrix_layout(partition: Partition, column_order: Array) -> MatrixLayout:
    """Return the layout of the coefficients, and set each patch's `row`."""
    patches = partition.patches
    layout = allocate_matrix_layout(partition, column_order)
    _fill_layout(
        patches,
        column_order,
        layout,
        np.empty(len(patches), np.int32),
        np.zeros(SUPERBLOCK_AREA, np.int32),
        np.zeros(SIZE_COUNT, np.int32),
        np.zeros(TOTAL_COLUMN_COUNT, np.int32),
    )
    return layout
