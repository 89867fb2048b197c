"""Decode one exact tile, by the method that its first byte names."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.errors import CorruptFileError, NewerFormatError
from svdcodec.layouts.exact import methods
from svdcodec.layouts.exact.methods import TileShape, get_delta_bias, get_unsigned_dtype, view_unsigned
from svdcodec.layouts.exact.predictive.decoder import decode_predictive_tile
from svdcodec.layouts.exact.zstd_decoder import decode_zstd_tile
lazy from svdcodec.layouts.exact.graphics.decoder import decode_graphics_tile


def decode_exact_tile(chunk: bytes, shape: TileShape, dtype: np.dtype, reference: Array | None = None) -> Array:
    """Return [row, column, channel]. `reference` is the previous frame's tile, with the same shape and type."""
    if not chunk:
        raise CorruptFileError("a tile's chunk of samples is empty")
    method = chunk[0]
    payload = chunk[1:]
    if method == methods.PREDICTIVE:
        return decode_predictive_tile(payload, shape, dtype)
    unsigned_dtype = get_unsigned_dtype(dtype)
    unsigned_reference = None if reference is None else view_unsigned(reference)
    if method < methods.GRAPHICS:
        samples = decode_zstd_tile(method, payload, shape, unsigned_dtype)
    elif method == methods.GRAPHICS:
        samples = decode_graphics_tile(payload, shape, unsigned_dtype, unsigned_reference)
    elif method == methods.REFERENCE_DELTA:
        samples = _decode_reference_delta(payload, shape, unsigned_reference)
    else:
        raise NewerFormatError(f"exact method {method}")
    return samples != 0 if dtype.kind == "b" else samples.view(dtype)


def _decode_reference_delta(payload: bytes, shape: TileShape, reference: Array | None) -> Array:
    if reference is None:
        raise CorruptFileError("a tile is a delta to a reference tile, but has none")
    if not payload:
        return reference.copy()
    return decode_exact_tile(payload, shape, reference.dtype) + reference - get_delta_bias(reference.dtype)
