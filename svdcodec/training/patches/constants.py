"""The parts of a model that are designed, not trained."""

import numpy as np
from numpy.typing import ArrayLike

from svdcodec.base.arrays import Array
from svdcodec.format.model import DCT_STRIDE, PATCH_SIZES, SIZE_COUNT, SIZE_OFFSETS
from svdcodec.layouts.patches.decoder.lapped_transform import LINE_LENGTH, OVERLAP, expand_filter_taps
from svdcodec.layouts.patches.syntax.tile import IDENTITY_INDEX, INDEX_COUNT

PREFILTER = np.array([
    [0.9550, 0.7833, 0.3548, 0.2391],
    [-0.5520, 0.9008, 0.6188, 0.2354],
    [0.1123, -0.3646, 1.0916, 0.3904],
    [-0.0295, 0.0081, -0.1196, 1.1879],
])  # fmt: skip
"""Tran, Liang and Tu's pre-filter for 8 points. It acts on the differences across an edge, nearest first."""
PREFILTER_EXPONENT = 0.62
"""The format uses this power of that matrix."""
COLUMN_INTERVALS = (8, 3, 1)
"""By size index: the relative distance between successive columns in the column order."""


def to_fixed_point(values: ArrayLike, fraction_bits: int, dtype: type = np.int32) -> Array:
    limits = np.iinfo(dtype)
    return np.rint(np.asarray(values) * 2.0**fraction_bits).clip(limits.min, limits.max).astype(dtype)


def make_dct_basis(size: int) -> Array:
    """Return the orthonormal [frequency, position]."""
    u, x = np.ogrid[:size, :size]
    return np.cos(np.pi * u * (x + 0.5) / size) * np.sqrt(np.where(u, 2, 1) / size)


def get_frequencies(size_index: int) -> tuple[Array, Array]:
    """Return u and v of a patch's DCT coefficients in raster order."""
    size = PATCH_SIZES[size_index]
    return np.divmod(np.arange(size**2), size)


def _design_postfilter_taps() -> Array:
    eigenvalues, eigenvectors = np.linalg.eig(PREFILTER)
    inverse = (eigenvectors * eigenvalues**-PREFILTER_EXPONENT @ np.linalg.inv(eigenvectors)).real
    return (inverse[::-1, ::-1] - np.eye(OVERLAP)).T / 2


def _measure_dct_norms(size: int, postfilter_taps: Array) -> Array:
    """Return the norm of each DCT basis function after the post-filter on both its edges."""
    corrections = expand_filter_taps(postfilter_taps)
    postfilter = np.eye(LINE_LENGTH) + np.vstack([corrections, -corrections[::-1]])
    functions = np.pad(make_dct_basis(size), ((0, 0), (OVERLAP, OVERLAP)))
    functions[:, :LINE_LENGTH] @= postfilter
    functions[:, -LINE_LENGTH:] @= postfilter
    return np.linalg.norm(functions, axis=1)


def _design_column_order() -> Array:
    entries = [
        (COLUMN_INTERVALS[size_index] * (column + 1), SIZE_OFFSETS[size_index] + column)
        for size_index, size in enumerate(PATCH_SIZES)
        for column in range(size**2 - 1)
    ]
    return np.array([table_column for _, table_column in sorted(entries)], np.int16)


def build_constant_arrays() -> dict[str, Array]:
    postfilter_taps = _design_postfilter_taps()
    dct_basis = np.zeros((SIZE_COUNT, DCT_STRIDE, DCT_STRIDE))
    dct_norms = np.ones((SIZE_COUNT, DCT_STRIDE))
    for size_index, size in enumerate(PATCH_SIZES):
        dct_basis[size_index, :size, :size] = make_dct_basis(size)
        dct_norms[size_index, :size] = _measure_dct_norms(size, postfilter_taps)
    offsets = np.arange(INDEX_COUNT) - IDENTITY_INDEX
    angles = (offsets + 0.5) * np.pi / (2 * INDEX_COUNT)
    step_factors = 2 ** (offsets / 4)
    gains = 2 ** (offsets / 8)
    cfl_alphas = offsets * (8 + abs(offsets)) / 256
    return {
        "dct_basis": to_fixed_point(dct_basis, 24),
        "dct_norms": to_fixed_point(dct_norms, 16),
        "postfilter_taps": to_fixed_point(postfilter_taps, 16),
        "rotations": to_fixed_point(np.column_stack([np.cos(angles), np.sin(angles)]), 24),
        "index_tables": to_fixed_point([step_factors, gains, cfl_alphas], 16),
        "column_order": _design_column_order(),
    }
