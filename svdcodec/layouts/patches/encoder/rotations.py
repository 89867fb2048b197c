"""The image's own SVD: Jacobi rotations move each basis's V towards its matrix's, while they save bits."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.model import ROTATION_COLUMN_COUNT
from svdcodec.kernels.jit import inline, kernel
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import extract_lane, load, load_scalar, minimum, splat, sqrt, store
from svdcodec.layouts.patches.encoder.candidates import (
    PROJECTED_OFFSET,
    UNPROJECTED_OFFSET,
    find_batch,
    project_batch,
    rotate_vectors,
)
from svdcodec.layouts.patches.encoder.tables import EncoderTables
from svdcodec.layouts.patches.syntax.tile import MAX_ROTATION_COUNT, MIN_ROWS_FOR_ROTATIONS, ROW_BATCH, Rotations

ROTATION_BITS = 20.0
FREE_VARIANCE = 0.12
"""A column's variance up to this, in squared steps, costs no bits."""
MAX_COEFFICIENT_ENERGY = 400
_ORDER = ROTATION_COLUMN_COUNT
"""Of the Gram matrix."""
_SCALED_ROWS_OFFSET = UNPROJECTED_OFFSET


@inline
def _add_to_gram(values: Array, row_count: int, gram: Array) -> float:
    """Add a projected batch, each row normalized so that a few strong patches do not decide V. Return its weight."""
    energies = splat(0, ROW_BATCH)
    for column in range(_ORDER):
        entries = load(values, PROJECTED_OFFSET + ROW_BATCH * column, ROW_BATCH)
        energies += minimum(entries * entries, MAX_COEFFICIENT_ENERGY)
    scales = 1 / sqrt(energies * (1 / _ORDER) + 0.3)
    weight = 0.0
    for row in range(row_count):
        scale = extract_lane(scales, row)
        weight += scale * scale
        for column in range(_ORDER):
            entry = load_scalar(values, PROJECTED_OFFSET + ROW_BATCH * column + row)
            store(values, _SCALED_ROWS_OFFSET + row * _ORDER + column, entry * scale)
    for column in range(_ORDER):
        sums = load(gram, column * _ORDER, _ORDER)
        for row in range(row_count):
            offset = _SCALED_ROWS_OFFSET + row * _ORDER
            sums += load(values, offset, _ORDER) * load_scalar(values, offset + column)
        store(gram, column * _ORDER, sums)
    return weight


@inline
def _get_entry(gram: Array, row: int, column: int) -> np.float32:
    return load_scalar(gram, row * _ORDER + column)


@inline
def _find_most_correlated_pair(gram: Array, variance_floor: float) -> tuple[int, int]:
    best_correlation = 0.0
    first_column = second_column = 0
    for b in range(_ORDER):
        for a in range(b):
            squared_covariance = _get_entry(gram, b, a) * _get_entry(gram, b, a)
            variance_product = (_get_entry(gram, b, b) + variance_floor) * (_get_entry(gram, a, a) + variance_floor)
            if squared_covariance > best_correlation * variance_product:
                best_correlation = squared_covariance / variance_product
                first_column = a
                second_column = b
    return first_column, second_column


@inline
def _find_best_angle(gram: Array, a: int, b: int, variance_floor: float, rotation_table: Array) -> tuple[int, float]:
    """Return the angle index that minimizes the product of two columns' variances, and the factor that it saves."""
    a_variance = _get_entry(gram, a, a)
    b_variance = _get_entry(gram, b, b)
    initial_product = best_product = (a_variance + variance_floor) * (b_variance + variance_floor)
    best_index = 0
    for angle_index in range(len(rotation_table)):
        cos = load_scalar(rotation_table, 2 * angle_index)
        sin = load_scalar(rotation_table, 2 * angle_index + 1)
        transfer = 2 * cos * sin * _get_entry(gram, a, b) + sin * sin * (b_variance - a_variance)
        product = (a_variance + transfer + variance_floor) * (b_variance - transfer + variance_floor)
        if product < best_product:
            best_product = product
            best_index = angle_index
    return best_index, initial_product / best_product


@inline
def _rotate_gram(gram: Array, a: int, b: int, cos: np.float32, sin: np.float32) -> None:
    for column in range(0, _ORDER, ROW_BATCH):
        rotate_vectors(gram, a * _ORDER + column, b * _ORDER + column, cos, sin)
    for row in range(_ORDER):
        x = _get_entry(gram, row, a)
        y = _get_entry(gram, row, b)
        store(gram, row * _ORDER + a, cos * x + sin * y)
        store(gram, row * _ORDER + b, cos * y - sin * x)


@inline
def _run_jacobi(gram: Array, weight: float, row_count: int, rotation_table: Array, entries: Array, offset: int) -> int:
    """Write rotations to entries.flat[offset:], and return their count."""
    variance_floor = FREE_VARIANCE * weight
    for count in range(MAX_ROTATION_COUNT):
        a, b = _find_most_correlated_pair(gram, variance_floor)
        angle_index, variance_ratio = _find_best_angle(gram, a, b, variance_floor, rotation_table)
        if not row_count / 2 * np.log2(variance_ratio) > ROTATION_BITS:
            return count
        rotation = get_record(entries, offset + count)
        rotation.first_column = a
        rotation.second_column = b
        rotation.angle_index = angle_index
        cos = load_scalar(rotation_table, 2 * angle_index)
        sin = load_scalar(rotation_table, 2 * angle_index + 1)
        _rotate_gram(gram, a, b, cos, sin)
    return MAX_ROTATION_COUNT


@kernel
def _fit_matrices(
    dct_coefficients: Array,
    candidates: Array,
    order: Array,
    tables: EncoderTables,
    rotations: Rotations,
    values: Array,
    gram: Array,
) -> None:
    end = 0
    while end < len(order):
        start = end
        matrix_index = get_record(candidates, load_scalar(order, start)).matrix_index
        while end < len(order) and get_record(candidates, load_scalar(order, end)).matrix_index == matrix_index:
            end += 1
        if end - start < MIN_ROWS_FOR_ROTATIONS:
            continue
        for row in range(_ORDER):
            store(gram, row * _ORDER, splat(0, _ORDER))
        weight = 0.0
        for position in range(start, end, ROW_BATCH):
            batch = find_batch(candidates, order, position)
            project_batch(dct_coefficients, candidates, order, batch, tables, _ORDER, False, values)
            weight += _add_to_gram(values, batch.length, gram)
        offset = matrix_index * MAX_ROTATION_COUNT
        count = _run_jacobi(gram, weight, end - start, tables.rotations, rotations.entries, offset)
        store(rotations.counts, matrix_index, count)


def fit_rotations(
    dct_coefficients: Array, candidates: Array, order: Array, tables: EncoderTables, rotations: Rotations, values: Array
) -> None:
    """Fill `rotations` for each matrix that the candidates form. `values` is from `allocate_batch_values`."""
    gram = np.empty((_ORDER, _ORDER), np.float32)
    _fit_matrices(dct_coefficients, candidates, order, tables, rotations, values, gram)
