"""Multigrid inpainting, so that masked areas cost few bits and do not ring into their neighbours."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import kernel

RELAXATION_SWEEP_COUNT = 4


@kernel
def _downsample_valid(fine: Array, coarse: Array) -> None:
    """Average each 2×2 cell's samples that are not NaN."""
    for y in range(coarse.shape[0]):
        for x in range(coarse.shape[1]):
            total = 0.0
            count = 0
            for fine_y in range(2 * y, min(2 * y + 2, fine.shape[0])):
                for fine_x in range(2 * x, min(2 * x + 2, fine.shape[1])):
                    if not np.isnan(fine[fine_y, fine_x]):
                        total += fine[fine_y, fine_x]
                        count += 1
            coarse[y, x] = total / count if count else np.nan


@kernel
def _relax_holes(fine: Array, holes: Array, coarse: Array) -> None:
    """Initialize the holes from the coarser plane, then run Gauss-Seidel sweeps of Laplace's equation."""
    height, width = fine.shape
    for sweep in range(1 + RELAXATION_SWEEP_COUNT):
        for y in range(height):
            for x in range(width):
                if holes[y, x] and sweep:
                    horizontal_sum = fine[y, max(x - 1, 0)] + fine[y, min(x + 1, width - 1)]
                    vertical_sum = fine[max(y - 1, 0), x] + fine[min(y + 1, height - 1), x]
                    fine[y, x] = (horizontal_sum + vertical_sum) / 4
                elif holes[y, x]:
                    fine[y, x] = coarse[y // 2, x // 2]


def inpaint_plane(plane: Array) -> None:
    """Replace each NaN of a 2-D float32 array, in place."""
    holes = np.isnan(plane)
    if holes.all():
        plane[:] = 0
    elif holes.any():
        coarse = np.empty([(length + 1) // 2 for length in plane.shape], np.float32)
        _downsample_valid(plane, coarse)
        inpaint_plane(coarse)
        _relax_holes(plane, holes, coarse)
