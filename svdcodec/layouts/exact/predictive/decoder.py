"""Decode the payload of a predictive tile."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.errors import CorruptFileError, NewerFormatError
from svdcodec.format.byte_io import ByteReader
from svdcodec.layouts.exact.predictive.modes import LIGHT_MODE_MINUS_GREEN, NETWORK_MODE, is_supported_dtype
lazy from svdcodec.layouts.exact.predictive.light_decoder import decode_light
lazy from svdcodec.layouts.exact.predictive.network_decoder import decode_with_network


def decode_predictive_tile(payload: bytes, shape: tuple[int, int, int], dtype: np.dtype) -> Array:
    """Return the tile as [row, column, channel]."""
    if not is_supported_dtype(dtype):
        raise CorruptFileError(f"a predictive tile cannot hold samples of {dtype}")
    reader = ByteReader(payload, "a predictive tile")
    mode = reader.read_varint()
    if mode > NETWORK_MODE:
        raise NewerFormatError(f"predictive mode {mode}")
    if mode == NETWORK_MODE:
        return decode_with_network(reader, shape, dtype)
    return decode_light(reader, shape, dtype, subtracts_green=mode == LIGHT_MODE_MINUS_GREEN)
