"""One tile's patches and matrices, as kernels see them."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.format.model import BASIS_COUNT, PATCH_SIZES, SIZE_COUNT, SYMMETRY_BITS
from svdcodec.kernels.jit import inline

CELL_SIZE = PATCH_SIZES[0]
"""A cell is the area of the smallest patch."""
CELLS_PER_SIDE = SUPERBLOCK_SIZE // CELL_SIZE
CELLS_PER_SUPERBLOCK = CELLS_PER_SIDE**2
SUPERBLOCK_AREA = SUPERBLOCK_SIZE**2
SUPERBLOCK_SIZE_INDEX = SIZE_COUNT - 1
MATRICES_PER_COMPONENT = SIZE_COUNT * BASIS_COUNT

INDEX_COUNT = 32
IDENTITY_INDEX = 16
"""The step index, gain index or alpha index that changes nothing."""
MAX_ROTATION_COUNT = 31
MIN_ROWS_FOR_ROTATIONS = 16
"""A matrix with fewer rows keeps the V of its basis."""
OCTAVE_COUNT = 10
"""Column j is in the octave floor(log2(j + 1))."""
COEFFICIENT_UNIT = 0.625
"""The value of a coefficient of 1, in quantizer steps."""
ROW_BATCH = 16
"""Kernels process this many rows of a matrix at once, so arrays by row have as much padding."""

PATCH_INFO = np.dtype(
    [
        ("y", "i4"),  # in pixels from the tile's corner
        ("x", "i4"),
        ("size_index", "i4"),
        ("coefficient_count", "i4"),
        ("transform_type", "i4"),
        ("matrix_index", "i4"),
        ("row", "i4"),  # in its matrix
        ("dc", "f4"),  # the mean, in quantizer steps
    ],
    align=True,
)
MATRIX_INFO = np.dtype(
    [("row_count", "i4"), ("column_count", "i4"), ("first_row", "i4"), ("first_column", "i4")], align=True
)
ROTATION = np.dtype([("first_column", "u1"), ("second_column", "u1"), ("angle_index", "u1")])


class Partition(NamedTuple):
    """The patches, by component, then by superblock in raster order, then in Z order."""

    patch_info: Array
    """PATCH_INFO [patch], with unused capacity at the end."""
    superblock_offsets: Array
    """int32: the index of each superblock's first patch, and then the patch count."""
    superblock_params: Array
    """uint8 [component, superblock row, superblock column]: step indices in component 0, alpha indices elsewhere."""

    @property
    def patches(self) -> Array:
        """The used part of `patch_info`."""
        return self.patch_info[: self.superblock_offsets[-1]]


class MatrixLayout(NamedTuple):
    """Where each entry of each UΣ is. Rows are sorted by descending length, so a column holds a prefix of them."""

    matrix_info: Array
    """MATRIX_INFO [matrix]"""
    coefficient_counts: Array
    """float32 [a matrix's first_row + row]"""
    column_offsets: Array
    """int32 [a matrix's first_column + column]: the index of the column's first coefficient."""
    column_heights: Array
    """int32 [a matrix's first_column + column]: its number of coefficients."""
    matrix_order: Array
    """int32 [size index]: the matrix indices by descending column count, terminated by -1."""
    schedule_offsets: Array
    """int32: the index of the first coefficient of each entry of the column order, and then the total."""


class Rotations(NamedTuple):
    """The Givens rotations that take each basis's V to the matrix's own."""

    counts: Array
    """int32 [matrix]"""
    entries: Array
    """ROTATION [matrix, MAX_ROTATION_COUNT]"""


class Tile(NamedTuple):
    partition: Partition
    layout: MatrixLayout
    rotations: Rotations
    coefficients: Array
    """int32: the entries of every UΣ in coding order, in COEFFICIENT_UNITs."""
    noise_levels: Array
    """uint8 [superblock row, superblock column]"""


def allocate_partition(superblock_params: Array) -> Partition:
    superblock_count = superblock_params.size
    patch_info = np.empty(CELLS_PER_SUPERBLOCK * superblock_count, PATCH_INFO)
    return Partition(patch_info, np.empty(superblock_count + 1, np.int32), superblock_params)


def create_rotations(matrix_count: int) -> Rotations:
    """Return no rotations for each matrix."""
    return Rotations(np.zeros(matrix_count, np.int32), np.empty((matrix_count, MAX_ROTATION_COUNT), ROTATION))


def create_identity_indices(shape: tuple[int, ...]) -> Array:
    indices = np.empty(shape, np.uint8)
    indices.fill(IDENTITY_INDEX)  # np.full takes microseconds, which small images notice
    return indices


def create_gain_indices(component_count: int) -> Array:
    """Return uint8 [component, size index, octave] of IDENTITY_INDEX."""
    return create_identity_indices((component_count, SIZE_COUNT, OCTAVE_COUNT))


@inline
def get_component_class(component: int) -> int:
    """Return 0 for the first component, and 1 for the others."""
    return 1 if component else 0


@inline
def get_matrix_index(component: int, size_index: int, transform_type: int) -> int:
    """A DC_ONLY patch gets the index for basis 0, but is no row of that matrix."""
    return (component * SIZE_COUNT + size_index) * BASIS_COUNT + (transform_type >> SYMMETRY_BITS & BASIS_COUNT - 1)
