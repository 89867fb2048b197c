"""What the encoder derives from a model. Unlike the decoder's tables, these need not be the same on every CPU."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.entropy.rans import PROBABILITY_BITS, RAW_BIT_COUNTS, TOKEN_BY_MAGNITUDE
from svdcodec.format.model import (
    BASIS_COUNT,
    DCT_AREA,
    DCT_STRIDE,
    PATCH_SIZES,
    SECONDARY_TRANSFORM_SIZES,
    SIZE_COUNT,
    VT_SCALE,
    VT_STRIDE,
    Model,
    get_size_slice,
)
from svdcodec.kernels.matmul import pack_int16_pairs
from svdcodec.layouts.patches.syntax.tile import ROW_BATCH

BATCH_COLUMN_OFFSETS = ROW_BATCH * np.arange(DCT_AREA, dtype=np.int32)
"""The column offsets of a matrix of ROW_BATCH rows."""
FIXED_POINT_V_SCALE = 30000
VALUE_BITS_STRIDE = 32
NONZERO_BITS_INDEX = VALUE_BITS_STRIDE - 1


class EncoderTables(NamedTuple):
    v: Array
    """[size index, basis, column, scan position]: the transposed inverse of the rounded Vᵀ."""
    fixed_point_v: Array
    """The same times FIXED_POINT_V_SCALE, from `pack_int16_pairs`."""
    scan_orders: Array
    """[transposed or not, basis, size offset + scan position]"""
    required_counts: Array
    """[size index, transposed or not, basis, DCT position]: the coefficient count that reaches the position."""
    context_terms: Array
    value_bits: Array
    """[table, magnitude]. At NONZERO_BITS_INDEX are the negative bits of knowing that a value is not zero."""
    rotations: Array
    count_bits: Array
    """[component class, size index, coefficient count]"""
    transform_type_bits: Array
    """[size index, transform type]"""


class AnalysisTables(NamedTuple):
    transposed_dct_basis: Array
    """[size index, position, frequency]"""
    prefilter_taps: Array
    step_factors: Array
    cfl_alphas: Array


def _compute_value_bits(model: Model) -> Array:
    probabilities = model.arrays["frequency_tables"] / (1 << PROBABILITY_BITS)
    tokens = TOKEN_BY_MAGNITUDE[:VALUE_BITS_STRIDE]
    bits = RAW_BIT_COUNTS[tokens] - np.log2(probabilities[:, tokens])
    bits[:, NONZERO_BITS_INDEX] = np.log2(1 - probabilities[:, 0])
    return copy_aligned(bits)


@lru_cache(2)
def build_encoder_tables(model: Model) -> EncoderTables:
    u, v = np.divmod(model.scan_order, DCT_STRIDE)
    scan_orders = np.stack([model.scan_order, v * DCT_STRIDE + u])
    inverses = np.zeros((SIZE_COUNT, BASIS_COUNT, VT_STRIDE, VT_STRIDE), np.float32)
    required_counts = np.zeros((SIZE_COUNT, len(scan_orders), BASIS_COUNT, DCT_AREA), np.int16)
    for size_index, size in enumerate(PATCH_SIZES):
        length = min(SECONDARY_TRANSFORM_SIZES[size_index], size**2 - 1)
        vt = model.vt[size_index, :, :length, :length].astype(np.float32) / VT_SCALE
        inverses[size_index, :, :length, :length] = np.linalg.inv(vt).swapaxes(1, 2)
        positions = scan_orders[..., get_size_slice(size_index)][..., :-1]
        np.put_along_axis(required_counts[size_index], positions, np.arange(1, size**2), 2)
    return EncoderTables(
        v=copy_aligned(inverses),
        fixed_point_v=pack_int16_pairs(inverses * FIXED_POINT_V_SCALE),
        scan_orders=scan_orders,
        required_counts=copy_aligned(required_counts, np.int16),
        context_terms=model.context_terms,
        value_bits=_compute_value_bits(model),
        rotations=model.rotations,
        count_bits=model.read_fixed_point("count_bits", 8),
        transform_type_bits=model.read_fixed_point("transform_type_bits", 8),
    )


@lru_cache(2)
def build_analysis_tables(model: Model) -> AnalysisTables:
    # The filter multiplies the differences by I + 2 × taps.
    identity = np.eye(len(model.postfilter_taps))
    prefilter_taps = (np.linalg.inv(identity + 2 * model.postfilter_taps) - identity) / 2
    return AnalysisTables(
        transposed_dct_basis=copy_aligned(model.dct_basis.swapaxes(1, 2)),
        prefilter_taps=copy_aligned(prefilter_taps),
        step_factors=model.step_factors,
        cfl_alphas=model.cfl_alphas,
    )
