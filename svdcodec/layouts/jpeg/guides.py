"""Guides: components that are already coded, resampled in the DCT domain to the blocks of the next one."""

from functools import cache
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, allocate_aligned
from svdcodec.kernels.jit import inline, kernel
from svdcodec.kernels.simd import absolute, load, load_scalar, reduce_sum, store, to_float32
from svdcodec.layouts.jpeg.markers import BLOCK_SIZE, COEFFICIENT_COUNT
from svdcodec.layouts.jpeg.zigzag import ZIGZAG_INDICES

MAX_GUIDE_COUNT = 2

_RATIOS = (1, 2, 4)
_MATRIX_UNIT = 1024
_IS_AC = np.minimum(np.arange(COEFFICIENT_COUNT, dtype=np.float32), 1)


class CodedComponent(NamedTuple):
    coefficients: Array
    """int16[row, column, zigzag index]."""
    extents: Array
    """float32[row, column]."""
    steps: Array
    """float32[8 u + v]: the quantizer steps."""


class Guide(NamedTuple):
    coefficients: Array
    """float32[row, column, 8 u + v], dequantized."""
    extents: Array
    """float32[row, column]: the mean over the source blocks."""
    magnitudes: Array
    """float32[row, column]: the sum of the magnitudes of the AC coefficients."""


def _build_dct_matrix(size: int) -> Array:
    matrix = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5)) * np.sqrt(2 / size)
    matrix[0] /= np.sqrt(2)
    return matrix


@cache
def _build_merge_matrix(ratio: int) -> Array:
    """Return the 8x8 matrix from the lowest 8 / ratio frequencies of `ratio` adjacent blocks to one block's."""
    inverse = np.kron(np.eye(ratio), _build_dct_matrix(BLOCK_SIZE // ratio))
    matrix = inverse @ _build_dct_matrix(BLOCK_SIZE).T / np.sqrt(ratio)
    # Rounding makes the entries the same on every platform.
    return (np.rint(matrix * _MATRIX_UNIT) / _MATRIX_UNIT + 0.0).astype(np.float32)


class _MergeTables(NamedTuple):
    """For each entry of the 8x8 matrix that holds the source blocks' lowest frequencies side by side."""

    offsets: Array
    """int64: into the source's coefficients, from those of the first source block."""
    steps: Array
    vertical_matrix: Array
    horizontal_matrix: Array


@inline
def _multiply_matrices(left: Array, right: Array, output: Array, output_offset: int) -> None:
    """Multiply flat 8x8 matrices. `output` must not overlap `right`."""
    for row in range(0, COEFFICIENT_COUNT, BLOCK_SIZE):
        sums = load(right, 0, BLOCK_SIZE) * load_scalar(left, row)
        for index in range(1, BLOCK_SIZE):
            sums += load(right, index * BLOCK_SIZE, BLOCK_SIZE) * load_scalar(left, row + index)
        store(output, output_offset + row, sums)


@kernel
def _merge_blocks(source: CodedComponent, tables: _MergeTables, guide: Guide, gathered: Array, scratch: Array) -> None:
    row_count, column_count = guide.extents.shape
    source_row_count, source_column_count = source.extents.shape
    vertical_ratio = source_row_count // row_count
    horizontal_ratio = source_column_count // column_count
    for row in range(row_count):
        for column in range(column_count):
            first_block = row * vertical_ratio * source_column_count + column * horizontal_ratio
            block = row * column_count + column
            offset = block * COEFFICIENT_COUNT
            for index in range(COEFFICIENT_COUNT):
                source_offset = first_block * COEFFICIENT_COUNT + load_scalar(tables.offsets, index)
                store(gathered, index, load_scalar(source.coefficients, source_offset))
            values = to_float32(load(gathered, 0, COEFFICIENT_COUNT)) * load(tables.steps, 0, COEFFICIENT_COUNT)
            if horizontal_ratio > 1:
                store(scratch, 0, values)
                _multiply_matrices(scratch, tables.horizontal_matrix, guide.coefficients, offset)
                values = load(guide.coefficients, offset, COEFFICIENT_COUNT)
            if vertical_ratio > 1:
                store(scratch, 0, values)
                _multiply_matrices(tables.vertical_matrix, scratch, guide.coefficients, offset)
                values = load(guide.coefficients, offset, COEFFICIENT_COUNT)
            store(guide.coefficients, offset, values)
            store(guide.magnitudes, block, reduce_sum(absolute(values) * load(_IS_AC, 0, COEFFICIENT_COUNT)))
            extent_sum = 0.0
            for y in range(vertical_ratio):
                for x in range(horizontal_ratio):
                    extent_sum += load_scalar(source.extents, first_block + y * source_column_count + x)
            store(guide.extents, block, extent_sum / (vertical_ratio * horizontal_ratio))


def _build_merge_tables(source: CodedComponent, vertical_ratio: int, horizontal_ratio: int) -> _MergeTables:
    y, u = np.divmod(np.arange(BLOCK_SIZE)[:, None], BLOCK_SIZE // vertical_ratio)
    x, v = np.divmod(np.arange(BLOCK_SIZE), BLOCK_SIZE // horizontal_ratio)
    natural_indices = u * BLOCK_SIZE + v
    offsets = (y * source.extents.shape[1] + x) * COEFFICIENT_COUNT + ZIGZAG_INDICES[natural_indices]
    vertical_matrix = _build_merge_matrix(vertical_ratio).T.copy()
    return _MergeTables(offsets, source.steps[natural_indices], vertical_matrix, _build_merge_matrix(horizontal_ratio))


def build_guide(source: CodedComponent, shape: tuple[int, int]) -> Guide:
    """Resample `source` to `shape` blocks. The guide is zero unless each ratio of sizes is 1, 2 or 4."""
    coefficients = allocate_aligned((*shape, COEFFICIENT_COUNT))
    guide = Guide(coefficients, np.zeros(shape, np.float32), np.zeros(shape, np.float32))
    ratios = [source_count / count for source_count, count in zip(source.extents.shape, shape, strict=True)]
    if all(ratio in _RATIOS for ratio in ratios):
        tables = _build_merge_tables(source, *map(int, ratios))
        _merge_blocks(source, tables, guide, np.empty(COEFFICIENT_COUNT, np.int16), allocate_aligned(COEFFICIENT_COUNT))
    else:
        coefficients.fill(0)
    return guide
