"""What makes a matrix's SVD its own: the Givens rotations of V, and the gains on Σ."""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.context_mixing import Mixer, code_simple_token
from svdcodec.format.model import BASIS_COUNT
from svdcodec.kernels.jit import inline, monomorphic_kernel
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import load_scalar, store
from svdcodec.layouts.patches.syntax.context_rows import (
    ADAPTIVE_GAIN,
    ADAPTIVE_ROTATION_COUNT,
    ADAPTIVE_ROTATION_FIELD,
    PREVIOUS_GAIN,
    ROTATION_COUNT,
    ROTATION_FIELD,
)
from svdcodec.layouts.patches.syntax.tile import (
    IDENTITY_INDEX,
    MAX_ROTATION_COUNT,
    MIN_ROWS_FOR_ROTATIONS,
    OCTAVE_COUNT,
    SUPERBLOCK_AREA,
    Rotations,
)

OCTAVE_BY_COLUMN = np.array([(column + 1).bit_length() - 1 for column in range(SUPERBLOCK_AREA - 1)], np.uint8)


@inline
def _code_rotation(mixer: Mixer, rotation: Any) -> None:
    rotation.first_column = code_simple_token(mixer, ADAPTIVE_ROTATION_FIELD, ROTATION_FIELD, rotation.first_column)
    rotation.second_column = code_simple_token(
        mixer, ADAPTIVE_ROTATION_FIELD + 1, ROTATION_FIELD + 1, rotation.second_column
    )
    rotation.angle_index = code_simple_token(
        mixer, ADAPTIVE_ROTATION_FIELD + 2, ROTATION_FIELD + 2, rotation.angle_index
    )


@inline
def _code_rotations(mixer: Mixer, rotations: Rotations, matrix_index: int) -> None:
    count = load_scalar(rotations.counts, matrix_index)
    count = code_simple_token(mixer, ADAPTIVE_ROTATION_COUNT, ROTATION_COUNT, count)
    store(rotations.counts, matrix_index, count)
    for index in range(count):
        _code_rotation(mixer, get_record(rotations.entries, matrix_index * MAX_ROTATION_COUNT + index))


@inline
def _code_gains(mixer: Mixer, gain_indices: Array, offset: int, column_count: int) -> None:
    gain_index = IDENTITY_INDEX
    for index in range(offset, offset + load_scalar(OCTAVE_BY_COLUMN, column_count - 1) + 1):
        context_row = PREVIOUS_GAIN + gain_index
        gain_index = code_simple_token(mixer, ADAPTIVE_GAIN, context_row, load_scalar(gain_indices, index))
        store(gain_indices, index, gain_index)


@monomorphic_kernel
def code_matrix_params(mixer: Mixer, matrix_info: Array, rotations: Rotations, gain_indices: Array) -> None:
    """Write or read the rotations and gains. The matrices of one component and patch size share their gains."""
    for group in range(len(matrix_info) // BASIS_COUNT):
        column_count = 0
        for matrix_index in range(group * BASIS_COUNT, (group + 1) * BASIS_COUNT):
            matrix = get_record(matrix_info, matrix_index)
            if matrix.column_count > column_count:
                column_count = matrix.column_count
            if matrix.row_count >= MIN_ROWS_FOR_ROTATIONS:
                _code_rotations(mixer, rotations, matrix_index)
        if column_count:
            _code_gains(mixer, gain_indices, group * OCTAVE_COUNT, column_count)
