"""Encode a tile within an error bound. The exact tile decoder reads it."""

from svdcodec.base.arrays import Array
from svdcodec.layouts.exact import methods
from svdcodec.layouts.exact.predictive.encoder import encode_predictive_tile
from svdcodec.layouts.exact.predictive.modes import MAX_ERROR_LIMIT


def encode_near_lossless_tile(samples: Array, effort: int, max_error: float) -> bytes:
    """`samples` is [row, column, channel] integers of 8 or 16 bits."""
    return bytes([methods.PREDICTIVE]) + encode_predictive_tile(samples, effort, min(int(max_error), MAX_ERROR_LIMIT))
