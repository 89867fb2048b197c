"""From a patch's row of UΣ to its DCT coefficients: Givens rotations, the basis's Vᵀ, and dequantization."""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.model import (
    BASIS_COUNT,
    ROTATION_COLUMN_COUNT,
    SECONDARY_TRANSFORM_SIZES,
    SIZE_OFFSETS,
    SYMMETRY_BITS,
    TOTAL_COLUMN_COUNT,
    VT_SCALE,
    VT_STRIDE,
)
from svdcodec.kernels.jit import inline
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import (
    absolute,
    cast_like,
    count_trailing_zeros,
    load,
    load_scalar,
    prefetch,
    reduce_sum,
    splat,
    store,
    to_bitmask,
    to_int16,
)
from svdcodec.layouts.patches.decoder.inverse_dct import COEFFICIENTS_OFFSET, DCT_SCRATCH_LENGTH
from svdcodec.layouts.patches.decoder.tables import ReconTables
from svdcodec.layouts.patches.syntax.tile import MAX_ROTATION_COUNT, Tile

ROW_OFFSET = DCT_SCRATCH_LENGTH
SECONDARY_OUTPUT_OFFSET = ROW_OFFSET + VT_STRIDE
SCRATCH_LENGTH = SECONDARY_OUTPUT_OFFSET + VT_STRIDE
"""After the inverse DCT's part, the scratch array holds a row of UΣ, and its product with Vᵀ. It starts as zeros."""
_LANES = 64


@inline
def load_rotated_row(tile: Tile, patch: Any, count: int, rotation_table: Array, scratch: Array) -> int:
    """Write the patch's first `count` coefficients to ROW_OFFSET, rotated from the matrix's V to the basis's.

    Return the length of the rotated row, which is followed by zeros.
    """
    first_column = get_record(tile.layout.matrix_info, patch.matrix_index).first_column
    row = patch.row
    store(scratch, ROW_OFFSET, splat(0, VT_STRIDE))
    for column in range(count):
        offset = load_scalar(tile.layout.column_offsets, first_column + column)
        store(scratch, ROW_OFFSET + column, load_scalar(tile.coefficients, offset + row))
    for index in range(load_scalar(tile.rotations.counts, patch.matrix_index) - 1, -1, -1):
        rotation = get_record(tile.rotations.entries, patch.matrix_index * MAX_ROTATION_COUNT + index)
        a = rotation.first_column
        b = rotation.second_column
        cos = load_scalar(rotation_table, 2 * rotation.angle_index)
        sin = load_scalar(rotation_table, 2 * rotation.angle_index + 1)
        x = load_scalar(scratch, ROW_OFFSET + a)
        y = load_scalar(scratch, ROW_OFFSET + b)
        store(scratch, ROW_OFFSET + a, cos * x - sin * y)
        store(scratch, ROW_OFFSET + b, sin * x + cos * y)
        count = max(count, max(a + 1, b + 1))
    return count


@inline
def _measure_row_energy(scratch: Array, row_length: int) -> np.float32:
    energies = splat(0, ROTATION_COLUMN_COUNT)
    for column in range(0, row_length, ROTATION_COLUMN_COUNT):
        coefficients = load(scratch, ROW_OFFSET + column, ROTATION_COLUMN_COUNT)
        energies += coefficients * coefficients
    return reduce_sum(energies)


@inline
def _add_vt_rows(sums: Any, vt: Array, vt_offset: int, row_length: int, scratch: Array) -> Any:
    """Add the row times Vᵀ to `sums`, in their type.

    Many coefficients are zero, in no pattern that a branch predictor could learn, so a bit mask drives the loop.
    """
    for first_column in range(0, row_length, _LANES):
        nonzero_mask = to_bitmask(absolute(load(scratch, ROW_OFFSET + first_column, _LANES)) > 0)
        while nonzero_mask:
            column = first_column + count_trailing_zeros(nonzero_mask)
            nonzero_mask &= nonzero_mask - 1
            vector = cast_like(load(vt, vt_offset + column * VT_STRIDE, sums), sums)
            sums += vector * load_scalar(scratch, ROW_OFFSET + column)
    return sums


@inline
def _multiply_by_vt(
    tables: ReconTables, vt_offset: int, row_length: int, output_count: int, is_rotated: bool, scratch: Array
) -> None:
    """Write the row times Vᵀ to SECONDARY_OUTPUT_OFFSET. Small integers give the same sums in int16, and faster."""
    if is_rotated or _measure_row_energy(scratch, row_length) > tables.max_int16_energy:
        for first_output in range(0, output_count, _LANES):
            sums = _add_vt_rows(splat(0, _LANES), tables.vt, vt_offset + first_output, row_length, scratch)
            store(scratch, SECONDARY_OUTPUT_OFFSET + first_output, sums)
    elif output_count == _LANES:
        short_sums = _add_vt_rows(to_int16(splat(0, _LANES)), tables.vt, vt_offset, row_length, scratch)
        store(scratch, SECONDARY_OUTPUT_OFFSET, short_sums)
    else:
        long_sums = _add_vt_rows(to_int16(splat(0, VT_STRIDE)), tables.vt, vt_offset, row_length, scratch)
        store(scratch, SECONDARY_OUTPUT_OFFSET, long_sums)


@inline
def compute_dct_coefficients(
    tile: Tile, patch: Any, tables: ReconTables, component_class: int, scale: np.float32, scratch: Array
) -> tuple[int, int]:
    """Write the patch's DCT coefficients to COEFFICIENTS_OFFSET, without its symmetry. Return their bounding shape.

    `scale` is the value of a coefficient of 1, in quantizer steps.
    """
    size_index = patch.size_index
    coefficient_count = np.int64(patch.coefficient_count)
    basis_index = patch.transform_type >> SYMMETRY_BITS
    secondary_size = load_scalar(SECONDARY_TRANSFORM_SIZES, size_index)
    scan_offset = basis_index * TOTAL_COLUMN_COUNT + load_scalar(SIZE_OFFSETS, size_index)
    step_offset = scan_offset + component_class * BASIS_COUNT * TOTAL_COLUMN_COUNT
    prefetch(tables.nonzero_bounds, scan_offset + coefficient_count - 1)
    for scan_index in range(0, secondary_size, 32):
        prefetch(tables.scan_order, scan_offset + scan_index)
        prefetch(tables.quant_steps, step_offset + scan_index)
        prefetch(tables.quant_steps, step_offset + scan_index + 16)
    row_length = load_rotated_row(tile, patch, min(coefficient_count, secondary_size), tables.rotations, scratch)
    vt_offset = (size_index * BASIS_COUNT + basis_index) * VT_STRIDE * VT_STRIDE
    is_rotated = load_scalar(tile.rotations.counts, patch.matrix_index) > 0
    _multiply_by_vt(tables, vt_offset, row_length, secondary_size, is_rotated, scratch)
    for scan_index in range(0, secondary_size, _LANES):
        values = load(scratch, SECONDARY_OUTPUT_OFFSET + scan_index, _LANES) * (scale * np.float32(1 / VT_SCALE))
        steps = load(tables.quant_steps, step_offset + scan_index, _LANES)
        store(scratch, SECONDARY_OUTPUT_OFFSET + scan_index, values * steps)

    bounds = get_record(tables.nonzero_bounds, scan_offset + max(row_length, coefficient_count) - 1)
    for scan_index in range(bounds.secondary_count):
        position = load_scalar(tables.scan_order, scan_offset + scan_index)
        store(scratch, COEFFICIENTS_OFFSET + position, load_scalar(scratch, SECONDARY_OUTPUT_OFFSET + scan_index))
    first_column = get_record(tile.layout.matrix_info, patch.matrix_index).first_column
    row = patch.row
    for scan_index in range(secondary_size, coefficient_count):
        position = load_scalar(tables.scan_order, scan_offset + scan_index)
        offset = load_scalar(tile.layout.column_offsets, first_column + scan_index)
        value = np.float32(load_scalar(tile.coefficients, offset + row)) * scale
        store(
            scratch, COEFFICIENTS_OFFSET + position, value * load_scalar(tables.quant_steps, step_offset + scan_index)
        )
    return bounds.height, bounds.width
