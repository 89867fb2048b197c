"""Matrix products. Each sum is accumulated in ascending index order, so every CPU gives the same bits."""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.kernels.integer_simd import multiply_entries
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.simd import FLOAT32_LANES, cast_like, create_zeros, load, load_scalar, splat, store

type View = tuple[int, int]
"""A matrix's offset in a flat array, and its row stride."""

ROW_MULTIPLE = 8
COLUMN_MULTIPLE = 16
FIXED_POINT_NORM = 32000
"""Every entry of a vector that is scaled to this norm fits in int16."""
PANEL_WIDTH = 256
BLOCK_STRIDE = 32
BLOCK_AREA = BLOCK_STRIDE * BLOCK_STRIDE


@inline
def repeat_for_rows(vector: Any) -> tuple[Any, ...]:
    return vector, vector, vector, vector, vector, vector, vector, vector


@inline
def _multiply_by_entry(vector: Any, a: Array, index: int) -> Any:
    return multiply_entries(vector, cast_like(load_scalar(a, index), vector))


@inline
def add_products(
    sums: tuple[Any, ...], a: Array, a_view: View, a_column_stride: int, b: Array, b_view: View, depth: int
) -> tuple[Any, ...]:
    """Add ROW_MULTIPLE rows of `a` times one vector's columns of `b` to `sums`, which has a vector for each row."""
    a_index, a_stride = a_view
    b_index, b_stride = b_view
    sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7 = sums
    for _ in range(depth):
        b_row = load(b, b_index, sum0)
        sum0 += _multiply_by_entry(b_row, a, a_index)
        sum1 += _multiply_by_entry(b_row, a, a_index + a_stride)
        sum2 += _multiply_by_entry(b_row, a, a_index + 2 * a_stride)
        sum3 += _multiply_by_entry(b_row, a, a_index + 3 * a_stride)
        sum4 += _multiply_by_entry(b_row, a, a_index + 4 * a_stride)
        sum5 += _multiply_by_entry(b_row, a, a_index + 5 * a_stride)
        sum6 += _multiply_by_entry(b_row, a, a_index + 6 * a_stride)
        sum7 += _multiply_by_entry(b_row, a, a_index + 7 * a_stride)
        a_index += a_column_stride
        b_index += b_stride
    return sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7


@inline
def matmul(
    a: Array,
    a_view: View,
    a_column_stride: int,
    b: Array,
    b_view: View,
    output: Array,
    output_view: View,
    shape: tuple[int, int, int],
) -> None:
    """output = a @ b for `shape` (rows, depth, columns). Rows are rounded up to 8, and columns to FLOAT32_LANES.

    Both are float32, or both are int32 that hold two int16 of consecutive depth, which is twice as fast.
    """
    a_offset, a_stride = a_view
    b_offset, b_stride = b_view
    output_offset, output_stride = output_view
    row_count, depth, column_count = shape
    for y in range(0, row_count, ROW_MULTIPLE):
        for x in range(0, column_count, FLOAT32_LANES):
            zeros = repeat_for_rows(create_zeros(b, FLOAT32_LANES))
            a_rows = (a_offset + y * a_stride, a_stride)
            sums = add_products(zeros, a, a_rows, a_column_stride, b, (b_offset + x, b_stride), depth)
            for row in range(ROW_MULTIPLE):
                store(output, output_offset + (y + row) * output_stride + x, sums[row])


def pack_int16_pairs(values: Array) -> Array:
    """Round to int16, and join consecutive entries of the last axis into the int32 that `matmul` takes."""
    return copy_aligned(np.rint(values), "<i2").view("<i4")


@helper
def transform_2d(
    a: Array,
    a_view: View,
    a_column_stride: int,
    shape: tuple[int, int],
    basis: Array,
    basis_offset: int,
    size: int,
    scratch: Array,
) -> None:
    """Write Bᵀ a B to scratch[:1024], with a row stride of 32. B has `size` columns; `scratch` has 2,048 floats."""
    row_count, column_count = shape
    intermediate = (BLOCK_AREA, BLOCK_STRIDE)
    basis_view = (basis_offset, BLOCK_STRIDE)
    matmul(a, a_view, a_column_stride, basis, basis_view, scratch, intermediate, (row_count, column_count, size))
    matmul(
        basis,
        (basis_offset, 1),
        BLOCK_STRIDE,
        scratch,
        intermediate,
        scratch,
        (0, BLOCK_STRIDE),
        (size, row_count, size),
    )


@kernel
def _multiply_padded(a: Array, b: Array, output: Array) -> None:
    row_count, depth = a.shape
    column_count = b.shape[1]
    for x in range(0, column_count, PANEL_WIDTH):  # a panel of b stays in the cache
        shape = (row_count, depth, min(PANEL_WIDTH, column_count - x))
        matmul(a, (0, depth), 1, b, (x, column_count), output, (x, column_count), shape)


def multiply_matrices(a: Array, b: Array) -> Array:
    """Return a @ b in float32, for any 2-D shapes."""
    row_count, depth = a.shape
    column_count = b.shape[1]
    padded_a = np.zeros((row_count + -row_count % ROW_MULTIPLE, depth), np.float32)
    padded_b = np.zeros((depth, column_count + -column_count % COLUMN_MULTIPLE), np.float32)
    padded_a[:row_count] = a
    padded_b[:, :column_count] = b
    output = np.empty((len(padded_a), padded_b.shape[1]), np.float32)
    _multiply_padded(padded_a, padded_b, output)
    return output[:row_count, :column_count]


@kernel
def mix_planes(matrix: Array, planes: Array, output: Array) -> None:
    """output[i] = Σ matrix[i, k] × planes[k], for planes of a multiple of 64 samples."""
    plane_size = planes.size // len(planes)
    for offset in range(0, plane_size, 64):
        for i in range(len(matrix)):
            sums = splat(0, 64)
            for k in range(len(planes)):
                weight = matrix[i, k]
                if weight != 0:
                    sums += load(planes, k * plane_size + offset, 64) * weight
            store(output, i * plane_size + offset, sums)
