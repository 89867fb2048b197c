"""Fit the predictor of each column's magnitude, and the rANS tables for each expected magnitude."""

import math
from functools import cache
from itertools import pairwise

import numpy as np

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.entropy.integer_planes import TABLE_SET_COUNT
from svdcodec.entropy.rans import PROBABILITY_BITS, TOKEN_BASES, TOKEN_COUNT
from svdcodec.entropy.tables import MAGNITUDE_BUCKET_COUNT, RESIDUAL_TABLE_OFFSET
from svdcodec.format.model import (
    BASIS_COUNT,
    CONTEXT_COLUMN_COUNT,
    CONTEXT_WEIGHT_COUNT,
    FIRST_COLUMN_WEIGHT,
    PATCH_SIZES,
    SIZE_COUNT,
    SIZE_OFFSETS,
    TOTAL_COLUMN_COUNT,
    Model,
    get_size_slice,
)
from svdcodec.kernels.jit import kernel
from svdcodec.layouts.patches.encoder.gains import compute_contexts
from svdcodec.layouts.patches.syntax.coefficients import (
    LAST_COEFFICIENT_TABLES,
    TABLE_SET_SIZE,
    CoefficientTables,
    get_coefficient_tables,
)
from svdcodec.layouts.patches.syntax.tile import MatrixLayout, Tile

TABLE_COUNT = RESIDUAL_TABLE_OFFSET + TABLE_SET_COUNT * MAGNITUDE_BUCKET_COUNT
_TARGET = CONTEXT_WEIGHT_COUNT
EQUATIONS_SHAPE = (TOTAL_COLUMN_COUNT, BASIS_COUNT, _TARGET + 1, _TARGET + 1)
"""Normal equations. The last row is the right-hand side, and its last entry is the sample count."""
COLUMN_GROUP_STARTS = np.unique(np.geomspace(1, 1024, 24).astype(int)) - 1
INITIAL_WEIGHTS = np.array([0.13, 0.16, 0.05, 0.3, *[0.06] * CONTEXT_COLUMN_COUNT])
COEFFICIENT_TAIL_WEIGHT = 0.4
RESIDUAL_TAIL_WEIGHTS = (0.15, 0.4, 0.8)
PRIOR_TOKEN_COUNT = 200


def build_feature_tables(model: Model) -> list[CoefficientTables]:
    """Return tables with which the codec's own predictor, being linear, gives each feature; then the real tables."""
    tables = get_coefficient_tables(model)
    feature_tables = []
    for unit_weights in np.eye(CONTEXT_WEIGHT_COUNT):
        terms = copy_aligned(model.context_terms)
        terms[..., :CONTEXT_WEIGHT_COUNT] = unit_weights
        feature_tables.append(tables._replace(context_terms=terms))
    return [*feature_tables, tables]


@kernel
def _add_equations(
    layout: MatrixLayout, coefficients: Array, features: Array, table_indices: Array, equations: Array
) -> None:
    """`features` is [coefficient, feature], followed by the current prediction, which weights each sample."""
    for matrix_index in range(len(layout.matrix_info)):
        matrix = layout.matrix_info[matrix_index]
        size_offset = SIZE_OFFSETS[matrix_index // BASIS_COUNT % SIZE_COUNT]
        for column in range(matrix.column_count):
            offset = layout.column_offsets[matrix.first_column + column]
            sums = equations[size_offset + column, matrix_index % BASIS_COUNT]
            for index in range(offset, offset + layout.column_heights[matrix.first_column + column]):
                if table_indices[index] >= LAST_COEFFICIENT_TABLES:
                    continue
                expected = max(features[index, _TARGET], 0.08)
                weight = 1 / (expected * (expected + 1.6))
                target = min(abs(coefficients[index]), 12 * expected + 5)
                for a in range(CONTEXT_WEIGHT_COUNT):
                    for b in range(CONTEXT_WEIGHT_COUNT):
                        sums[a, b] += weight * features[index, a] * features[index, b]
                    sums[_TARGET, a] += weight * features[index, a] * target
                sums[_TARGET, _TARGET] += 1


def add_context_equations(tile: Tile, feature_tables: list[CoefficientTables], equations: Array) -> None:
    contexts = [compute_contexts(tile.layout, tile.coefficients, tables) for tables in feature_tables]
    features = np.column_stack([context.expected_magnitudes for context in contexts])
    _add_equations(tile.layout, tile.coefficients, features, contexts[-1].table_indices, equations)


def _solve_with_prior(equations: Array, prior: Array, typical_gram: Array, prior_count: float) -> Array:
    """Least squares, as if `prior_count` typical samples that agree with `prior` had been seen too."""
    regularizer = prior_count * typical_gram
    targets = equations[..., _TARGET, :_TARGET, None] + regularizer @ prior[..., None]
    return np.linalg.solve(equations[..., :_TARGET, :_TARGET] + regularizer, targets)[..., 0]


def fit_context_weights(equations: Array) -> Array:
    """Each column is regularized towards its group of columns, and each group towards that of all bases."""
    weights = np.zeros((TOTAL_COLUMN_COUNT, BASIS_COUNT, CONTEXT_WEIGHT_COUNT))
    for size_index, size in enumerate(PATCH_SIZES):
        column_count = size**2 - 1
        pooled_weights = INITIAL_WEIGHTS
        for start, end in pairwise([*COLUMN_GROUP_STARTS[column_count > COLUMN_GROUP_STARTS], column_count]):
            group = equations[get_size_slice(size_index)][start:end].astype(float)
            is_used = np.arange(CONTEXT_WEIGHT_COUNT) < FIRST_COLUMN_WEIGHT + start  # column j has j earlier columns
            group[..., :_TARGET, :_TARGET] *= is_used * is_used[:, None]
            group[..., _TARGET, :_TARGET] *= is_used
            pooled = group.sum((0, 1))
            typical_gram = pooled[:_TARGET, :_TARGET] / (pooled[_TARGET, _TARGET] + 1) + 0.02 * np.eye(_TARGET)
            pooled_weights = _solve_with_prior(pooled, pooled_weights, typical_gram, 100)
            basis_weights = _solve_with_prior(group.sum(0), pooled_weights, typical_gram, 400)
            column_weights = _solve_with_prior(group, basis_weights, typical_gram, 800)
            weights[get_size_slice(size_index)][start:end] = column_weights * is_used
    return weights


def count_tokens(table_indices: Array, coefficients: Array) -> Array:
    """Return [table, token]."""
    tokens = np.searchsorted(TOKEN_BASES, (np.abs(coefficients) + 1) // 2, "right") - 1
    entries = table_indices.astype(np.int64) * TOKEN_COUNT + tokens
    return np.bincount(entries, minlength=TABLE_COUNT * TOKEN_COUNT).reshape(TABLE_COUNT, TOKEN_COUNT)


def _model_token_probabilities(mean_magnitudes: Array, tail_weight: float) -> Array:
    """Return [mean magnitude, token] for a rounded scale mixture of Gaussians."""
    deviations = np.linspace(-3, 3, 13)
    relative_scales = np.exp(tail_weight * deviations)
    mixture_weights = np.exp(-(deviations**2) / 2)
    boundaries = np.maximum(TOKEN_BASES - 0.5, 0)
    token_means = (TOKEN_BASES[:-1] + TOKEN_BASES[1:] - 1) / 2

    def compute_probabilities(scales: Array) -> Array:
        tails = np.vectorize(math.erfc)(boundaries[:, None] / scales[:, None, None] / relative_scales)
        return np.maximum(-np.diff(tails @ mixture_weights / mixture_weights.sum()), 1e-9)

    grid_scales = np.geomspace(0.02, 1e5, 300)
    grid_means = np.maximum.accumulate(compute_probabilities(grid_scales) @ token_means)
    return compute_probabilities(np.exp(np.interp(np.log(mean_magnitudes), np.log(grid_means), np.log(grid_scales))))


@cache
def _build_prior_tables() -> Array:
    magnitudes = 2.0 ** ((np.arange(MAGNITUDE_BUCKET_COUNT) + 0.5) / 4 - 11)
    even_means = magnitudes / 2 + 0.01
    odd_means = magnitudes / 2 + np.minimum(magnitudes / 3, 0.1) + 0.01
    quantizers = [_model_token_probabilities(means, COEFFICIENT_TAIL_WEIGHT) for means in (even_means, odd_means)]
    table_set = np.stack(quantizers, 1).reshape(TABLE_SET_SIZE, TOKEN_COUNT)
    coefficient_tables = np.tile(table_set, (RESIDUAL_TABLE_OFFSET // TABLE_SET_SIZE, 1))
    coefficient_tables[LAST_COEFFICIENT_TABLES:, 0] = 0
    residual_tables = [_model_token_probabilities(magnitudes, tail_weight) for tail_weight in RESIDUAL_TAIL_WEIGHTS]
    tables = np.vstack([coefficient_tables, *residual_tables])
    return tables / tables.sum(1, keepdims=True)


def fit_frequency_tables(token_counts: Array) -> Array:
    """Return positive frequencies that sum to 2¹⁵. A rarely used table, or one for residuals, keeps its prior."""
    total = 1 << PROBABILITY_BITS
    counts = token_counts + PRIOR_TOKEN_COUNT * _build_prior_tables()
    frequencies = np.maximum(np.rint(counts / counts.sum(1, keepdims=True) * total), 1).astype(np.int32)
    frequencies[np.arange(TABLE_COUNT), frequencies.argmax(1)] += total - frequencies.sum(1)
    return frequencies.astype(np.uint16)
