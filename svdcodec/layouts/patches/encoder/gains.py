"""The image's own Σ: the factor by which each octave of columns is larger than its basis expects."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy import rans
from svdcodec.format.model import BASIS_COUNT
from svdcodec.kernels.jit import kernel
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import load_scalar, store
from svdcodec.layouts.patches.syntax.coefficients import (
    CoefficientScratch,
    CoefficientTables,
    code_coefficients,
    create_coefficient_scratch,
)
from svdcodec.layouts.patches.syntax.matrix_params import OCTAVE_BY_COLUMN
from svdcodec.layouts.patches.syntax.tile import (
    IDENTITY_INDEX,
    INDEX_COUNT,
    MATRICES_PER_COMPONENT,
    OCTAVE_COUNT,
    MatrixLayout,
    create_gain_indices,
)

GAIN_INDICES_PER_OCTAVE = 8
PRIOR_WEIGHT = 60.0
"""Both sums start at this, so that a few coefficients leave the gain near 1."""
MIN_EXPECTED_MAGNITUDE = np.float32(0.02)


def compute_contexts(layout: MatrixLayout, coefficients: Array, tables: CoefficientTables) -> CoefficientScratch:
    """Return each coefficient's expected magnitude and table index, at a gain of 1."""
    scratch = create_coefficient_scratch(layout, len(coefficients), keeps_expected_magnitudes=True)
    gain_indices = create_gain_indices(len(layout.matrix_info) // MATRICES_PER_COMPONENT)
    coder = rans.create_encoder(len(coefficients))
    code_coefficients(coder, layout, gain_indices, coefficients, tables, scratch, len(tables.column_order))
    return scratch


@kernel
def _sum_magnitudes(
    layout: MatrixLayout, coefficients: Array, expected_magnitudes: Array, actual_sums: Array, expected_sums: Array
) -> None:
    """Add to [component, size index, octave], with weights that keep large coefficients from dominating."""
    for matrix_index in range(len(layout.matrix_info)):
        matrix = get_record(layout.matrix_info, matrix_index)
        for column in range(matrix.column_count):
            offset = load_scalar(layout.column_offsets, matrix.first_column + column)
            actual_sum = expected_sum = np.float32(0)
            for index in range(offset, offset + load_scalar(layout.column_heights, matrix.first_column + column)):
                expected = max(load_scalar(expected_magnitudes, index), MIN_EXPECTED_MAGNITUDE)
                actual_sum += np.float32(abs(load_scalar(coefficients, index))) / (1 + expected)
                expected_sum += expected / (1 + expected)
            sum_index = matrix_index // BASIS_COUNT * OCTAVE_COUNT + load_scalar(OCTAVE_BY_COLUMN, column)
            store(actual_sums, sum_index, load_scalar(actual_sums, sum_index) + actual_sum)
            store(expected_sums, sum_index, load_scalar(expected_sums, sum_index) + expected_sum)


def fit_gain_indices(layout: MatrixLayout, coefficients: Array, tables: CoefficientTables) -> Array:
    """Return uint8 [component, size index, octave]."""
    gain_indices = create_gain_indices(len(layout.matrix_info) // MATRICES_PER_COMPONENT)
    actual_sums, expected_sums = np.full((2, *gain_indices.shape), PRIOR_WEIGHT)
    expected_magnitudes = compute_contexts(layout, coefficients, tables).expected_magnitudes
    _sum_magnitudes(layout, coefficients, expected_magnitudes, actual_sums, expected_sums)
    offsets = np.rint(GAIN_INDICES_PER_OCTAVE * np.log2(actual_sums / expected_sums))
    gain_indices[:] = (IDENTITY_INDEX + offsets).clip(0, INDEX_COUNT - 1)
    return gain_indices
