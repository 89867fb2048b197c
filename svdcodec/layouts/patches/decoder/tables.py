"""The model's tables that reconstruction needs, for one file's quantizer."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.format.model import (
    DCT_AREA,
    SIZE_INDEX_BY_COLUMN,
    SLOPE_CACHE_SIZE,
    Model,
    QuantMatrixSlopes,
    build_quant_matrices,
)


class ReconTables(NamedTuple):
    """`Model` documents the others."""

    vt: Array
    max_int16_energy: float
    """If a row's sum of squares is at most this, its product with Vᵀ fits in int16."""
    scan_order: Array
    nonzero_bounds: Array
    quant_steps: Array
    """float32 [component class, basis, size offset + scan position]"""
    dct_bases: Array
    """float32 [mirrored or not, size index, frequency, position]"""
    rotations: Array
    step_factors: Array
    cfl_alphas: Array
    postfilter_taps: Array
    restoration_weights: Array
    """[component class, cell class, term]"""


@lru_cache(2)
def _build_dct_bases(model: Model) -> Array:
    bases = copy_aligned(np.stack([model.dct_basis] * 2))
    bases[1, :, 1::2] *= -1
    return bases


@lru_cache(2)
def _compute_max_int16_energy(model: Model) -> float:
    """By the Cauchy-Schwarz inequality."""
    return float(np.iinfo(np.int16).max ** 2 // np.square(model.vt, dtype=np.int16).sum(2, np.int32).max())


def _build_quant_steps(model: Model, slopes: QuantMatrixSlopes) -> Array:
    quant_matrices = build_quant_matrices(model, slopes).reshape(len(slopes), -1)
    return copy_aligned(quant_matrices.take(model.scan_order + DCT_AREA * SIZE_INDEX_BY_COLUMN, 1))


@lru_cache(SLOPE_CACHE_SIZE)
def build_recon_tables(model: Model, slopes: QuantMatrixSlopes) -> ReconTables:
    return ReconTables(
        vt=model.vt,
        max_int16_energy=_compute_max_int16_energy(model),
        scan_order=model.scan_order,
        nonzero_bounds=model.nonzero_bounds,
        quant_steps=_build_quant_steps(model, slopes),
        dct_bases=_build_dct_bases(model),
        rotations=model.rotations,
        step_factors=model.step_factors,
        cfl_alphas=model.cfl_alphas,
        postfilter_taps=model.postfilter_taps,
        restoration_weights=model.restoration_weights[min(slopes[0], 1)],
    )
