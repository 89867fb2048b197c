"""Encode a tile with the predictive method."""

from svdcodec.base.arrays import Array
from svdcodec.layouts.exact.predictive.modes import MAX_ERROR_LIMIT, MIN_NETWORK_SIDE, is_supported_dtype
lazy from svdcodec.layouts.exact.predictive.light_encoder import encode_light
lazy from svdcodec.layouts.exact.predictive.network_encoder import encode_with_network

MAX_LIGHT_PIXEL_COUNT = 64 * 64
"""Up to this size, efforts below 7 use the light mode: the network's fixed costs would dominate decoding."""

_MIN_EXHAUSTIVE_EFFORT = 7


def encode_predictive_tile(samples: Array, effort: int, max_error: int = 0) -> bytes:
    """Return the payload for [row, column, channel] integers of 8 or 16 bits, at an `effort` from 0 to 9.

    Each decoded sample is within `max_error` of its source, and within its channel's range.
    """
    if not (is_supported_dtype(samples.dtype) and samples.dtype.isnative):
        raise ValueError(f"samples must be native integers of 8 or 16 bits, not {samples.dtype}")
    if not 0 <= max_error <= MAX_ERROR_LIMIT:
        raise ValueError(f"max_error must be from 0 to {MAX_ERROR_LIMIT}, not {max_error}")
    height, width, _ = samples.shape
    is_small = height * width <= MAX_LIGHT_PIXEL_COUNT and effort < _MIN_EXHAUSTIVE_EFFORT
    if min(height, width) < MIN_NETWORK_SIDE or (max_error == 0 and (effort == 0 or is_small)):
        return encode_light(samples)
    return encode_with_network(samples, effort, max_error)
