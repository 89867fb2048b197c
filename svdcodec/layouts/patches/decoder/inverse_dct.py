"""The inverse DCT of one patch, as two matrix products that skip the zero rows and columns.

Even frequencies are symmetric and odd ones antisymmetric, so their two sums give a sample and its mirror image.
"""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.model import DCT_AREA, DCT_STRIDE, FLIP, MIRROR, SIZE_COUNT, TRANSPOSE
from svdcodec.kernels.jit import inline
from svdcodec.kernels.matmul import View
from svdcodec.kernels.simd import FLOAT32_LANES, load, load_scalar, make_shuffle, splat, store, take_low_half
from svdcodec.layouts.patches.syntax.tile import CELL_SIZE

INTERMEDIATE_OFFSET = 0
COEFFICIENTS_OFFSET = DCT_AREA
DCT_SCRATCH_LENGTH = 2 * DCT_AREA
"""The scratch array holds the result of the horizontal pass, and the DCT coefficients. Both have DCT_STRIDE."""
_ROWS_PER_PRODUCT = 4

type ParitySums = tuple[Any, Any]
"""The sums over the even and over the odd frequencies."""

_reverse_lanes = make_shuffle(lambda count: range(count - 1, -1, -1))


@inline
def _multiply_by_parity(
    a: Array, a_offset: int, row_stride: int, column_stride: int, b: Array, b_offset: int, depth: int
) -> tuple[ParitySums, ...]:
    """Multiply four rows of `a` by FLOAT32_LANES columns of `b`. `depth` is rounded up to an even number."""
    even0 = even1 = even2 = even3 = odd0 = odd1 = odd2 = odd3 = splat(0, FLOAT32_LANES)
    for _ in range(depth + 1 >> 1):
        even_row = load(b, b_offset, FLOAT32_LANES)
        odd_row = load(b, b_offset + DCT_STRIDE, FLOAT32_LANES)
        odd_offset = a_offset + column_stride
        even0 += even_row * load_scalar(a, a_offset)
        odd0 += odd_row * load_scalar(a, odd_offset)
        even1 += even_row * load_scalar(a, a_offset + row_stride)
        odd1 += odd_row * load_scalar(a, odd_offset + row_stride)
        even2 += even_row * load_scalar(a, a_offset + 2 * row_stride)
        odd2 += odd_row * load_scalar(a, odd_offset + 2 * row_stride)
        even3 += even_row * load_scalar(a, a_offset + 3 * row_stride)
        odd3 += odd_row * load_scalar(a, odd_offset + 3 * row_stride)
        a_offset += 2 * column_stride
        b_offset += 2 * DCT_STRIDE
    return (even0, odd0), (even1, odd1), (even2, odd2), (even3, odd3)


@inline
def _store_intermediate(scratch: Array, left_offset: int, right_offset: int, sums: ParitySums) -> None:
    even, odd = sums
    store(scratch, left_offset, even + odd)
    store(scratch, right_offset, _reverse_lanes(even - odd, even))


@inline
def _store_samples(
    output: Array, top_offset: int, bottom_offset: int, sums: ParitySums, dc: np.float32, size: int
) -> None:
    even, odd = sums
    top = even + odd + dc
    bottom = even - odd + dc
    if size >= FLOAT32_LANES or FLOAT32_LANES == CELL_SIZE:
        store(output, top_offset, top)
        store(output, bottom_offset, bottom)
    else:
        store(output, top_offset, take_low_half(top, top))
        store(output, bottom_offset, take_low_half(bottom, bottom))


@inline
def _transform_rows(
    scratch: Array, is_transposed: int, height: int, width: int, dct_basis: Array, basis_offset: int, size: int
) -> None:
    for u in range(0, height, _ROWS_PER_PRODUCT):
        for x in range(0, size >> 1, FLOAT32_LANES):
            if is_transposed:  # two calls, so that each has constant strides
                offset = COEFFICIENTS_OFFSET + u
                sums = _multiply_by_parity(scratch, offset, 1, DCT_STRIDE, dct_basis, basis_offset + x, width)
            else:
                offset = COEFFICIENTS_OFFSET + u * DCT_STRIDE
                sums = _multiply_by_parity(scratch, offset, DCT_STRIDE, 1, dct_basis, basis_offset + x, width)
            left = INTERMEDIATE_OFFSET + u * DCT_STRIDE + x
            # If one vector covers the patch, the mirror image goes to unused columns.
            right = INTERMEDIATE_OFFSET + u * DCT_STRIDE + max(size - FLOAT32_LANES - x, FLOAT32_LANES)
            _store_intermediate(scratch, left, right, sums[0])
            _store_intermediate(scratch, left + DCT_STRIDE, right + DCT_STRIDE, sums[1])
            _store_intermediate(scratch, left + 2 * DCT_STRIDE, right + 2 * DCT_STRIDE, sums[2])
            _store_intermediate(scratch, left + 3 * DCT_STRIDE, right + 3 * DCT_STRIDE, sums[3])


@inline
def apply_inverse_dct(
    scratch: Array,
    symmetry: int,
    nonzero_shape: tuple[int, int],
    dct_bases: Array,
    size_index: int,
    dc: np.float32,
    output: Array,
    output_view: View,
) -> None:
    """Transform the coefficients at COEFFICIENTS_OFFSET, which are zero outside `nonzero_shape`, and add `dc`.

    Bases with negated odd frequencies mirror and flip the patch.
    """
    size = CELL_SIZE << size_index
    is_transposed = symmetry & TRANSPOSE
    row_basis_offset = (size_index + SIZE_COUNT * (symmetry & MIRROR > 0)) * DCT_AREA
    basis_offset = (size_index + SIZE_COUNT * (symmetry & FLIP > 0)) * DCT_AREA
    height, width = nonzero_shape
    if is_transposed:
        height, width = width, height
        basis_offset, row_basis_offset = row_basis_offset, basis_offset
    _transform_rows(scratch, is_transposed, height, width, dct_bases, row_basis_offset, size)
    offset, stride = output_view
    for y in range(0, size >> 1, _ROWS_PER_PRODUCT):
        for x in range(0, size, FLOAT32_LANES):
            column = INTERMEDIATE_OFFSET + x
            sums = _multiply_by_parity(dct_bases, basis_offset + y, 1, DCT_STRIDE, scratch, column, height)
            top = offset + y * stride + x
            bottom = offset + (size - 1 - y) * stride + x
            _store_samples(output, top, bottom, sums[0], dc, size)
            _store_samples(output, top + stride, bottom - stride, sums[1], dc, size)
            _store_samples(output, top + 2 * stride, bottom - 2 * stride, sums[2], dc, size)
            _store_samples(output, top + 3 * stride, bottom - 3 * stride, sums[3], dc, size)
