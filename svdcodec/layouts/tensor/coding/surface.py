"""Planes stored by diagonals, so that the samples of a wavefront are consecutive and a neighbour is a fixed offset.

The wavefront with index x + 2y holds samples that do not depend on each other. The sample (y, x) is at
`origin + y * row_step + x * column_step`, and each plane has a border of `BORDER` cells that are never written.
"""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array

BORDER = 3
_TRAILING_CELL_COUNT = 32
"""A vector may start at a plane's last cell, or after it."""


class SurfaceGeometry(NamedTuple):
    height: int
    width: int
    row_step: int
    column_step: int
    origin: int
    size: int


def compute_surface_geometry(height: int, width: int) -> SurfaceGeometry:
    # Two cells could share an address only if they were column_step rows and row_step columns apart.
    column_step = min(height + 2 * BORDER, width // 2 + BORDER) | 1
    row_step = 2 * column_step + 1
    origin = BORDER * (row_step + column_step)
    size = 2 * origin + height * row_step + width * column_step + _TRAILING_CELL_COUNT
    return SurfaceGeometry(height, width, row_step, column_step, origin, size)


def view_surface(surface: Array, geometry: SurfaceGeometry) -> Array:
    """Return the [row, column] view of a flat surface."""
    strides = (geometry.row_step * surface.itemsize, geometry.column_step * surface.itemsize)
    shape = (geometry.height, geometry.width)
    return np.ndarray(shape, surface.dtype, surface, geometry.origin * surface.itemsize, strides)
