"""Fit the restoration filter's weights by least squares."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.format.band_transform import QuantizerParams
from svdcodec.kernels.jit import inline, kernel
from svdcodec.kernels.simd import store
from svdcodec.layouts.patches.decoder.restoration import (
    CELL_CLASS_COUNT,
    FILTER_CELL_SIZE,
    FIXED_POINT_MARGIN,
    FIXED_POINT_SCALE,
    INT16_LANES,
    TAP_PAIR_COUNTS,
    TERM_COUNT,
    classify_cells,
    compute_terms,
    convert_to_fixed_point,
    get_tap_pair,
)

_TARGET = TERM_COUNT
_CELL_CLASS = TERM_COUNT + 1
"""The rows of the scratch array after the terms."""
EQUATIONS_SHAPE = (2, len(TAP_PAIR_COUNTS), CELL_CLASS_COUNT, TERM_COUNT + 1, TERM_COUNT + 1)
"""[whether the quant matrix has a slope, component class, cell class]: the Gram matrix of the terms and the error."""
SAMPLING_STRIDE = 3
DETAIL_GAIN = 0.4
"""The fraction of faint detail that the perceptual filter learns to add. Least squares alone would smooth it away."""
RIDGE = 3e4


@inline
def _add_outer_product(columns: Array, lane: int, gram: Array) -> None:
    """Add to the lower triangle only."""
    for a in range(TERM_COUNT + 1):
        for b in range(a + 1):
            gram[a, b] += columns[a, lane] * columns[b, lane]


@kernel
def _add_plane(
    plane: Array,
    errors: Array,
    component_class: int,
    filter_strengths: Array,
    samples: Array,
    columns: Array,
    equations: Array,
) -> None:
    height, width = plane.shape
    stride = samples.shape[1]
    for y in range(height):
        convert_to_fixed_point(plane, y * width, width, samples, y * stride)
    for y in range(FILTER_CELL_SIZE, height - FILTER_CELL_SIZE):
        for x in range(0, width, INT16_LANES):
            strength = filter_strengths[y // SUPERBLOCK_SIZE, x // SUPERBLOCK_SIZE]
            if strength == 0:
                continue
            cell_offset = (y & -FILTER_CELL_SIZE) * stride + FIXED_POINT_MARGIN + x
            store(columns, _CELL_CLASS * INT16_LANES, classify_cells(samples, cell_offset, stride, strength))
            for pair_index in range(TAP_PAIR_COUNTS[component_class]):
                pair = get_tap_pair(stride, component_class, pair_index, strength)
                difference_term, sum_term = compute_terms(samples, y * stride + FIXED_POINT_MARGIN + x, pair)
                store(columns, 2 * pair_index * INT16_LANES, difference_term)
                store(columns, (2 * pair_index + 1) * INT16_LANES, sum_term)
            for lane in range(y % SAMPLING_STRIDE, INT16_LANES, SAMPLING_STRIDE):
                columns[_TARGET, lane] = FIXED_POINT_SCALE * errors[y, x + lane]
                _add_outer_product(columns, lane, equations[int(columns[_CELL_CLASS, lane])])


def _blur(plane: Array) -> Array:
    """Apply three box filters along each axis."""
    for _ in range(6):
        padded = np.pad(plane.T, ((1, 1), (0, 0)), "edge")
        plane = (padded[:-2] + padded[1:-1] + padded[2:]) / 3
    return plane


def _enhance_faint_detail(plane: Array) -> Array:
    detail = plane - _blur(plane)
    return plane + DETAIL_GAIN * detail / (1 + _blur(detail * detail) / 100)


def add_restoration_equations(
    decoded: Array, original: Array, filter_strengths: Array, quantizer: QuantizerParams, equations: Array
) -> None:
    """Both pictures are [component, row, column]. `decoded` is in quantizer steps, and is not restored."""
    has_slope = quantizer.quant_matrix_slopes[0] > 0
    for component in range(len(TAP_PAIR_COUNTS)):
        plane = np.ascontiguousarray(decoded[component])
        target = _enhance_faint_detail(original[0]) if has_slope and component == 0 else original[component]
        errors = np.ascontiguousarray(target / quantizer.quant_step - plane)
        samples = np.zeros((len(plane), plane.shape[1] + 2 * FIXED_POINT_MARGIN), np.int16)
        columns = np.zeros((_CELL_CLASS + 1, INT16_LANES), np.float32)
        strengths = filter_strengths[component]
        _add_plane(plane, errors, component, strengths, samples, columns, equations[int(has_slope), component])


def fit_restoration_weights(equations: Array) -> Array:
    symmetric = equations + np.tril(equations, -1).swapaxes(-1, -2)
    gram = symmetric[..., :_TARGET, :_TARGET] + RIDGE * np.eye(TERM_COUNT)
    return np.linalg.solve(gram, symmetric[..., :_TARGET, _TARGET:])[..., 0]
