"""The modes of a payload, and the samples that they accept."""

import numpy as np

from svdcodec.base.arrays import Array

LIGHT_MODE = 0
LIGHT_MODE_MINUS_GREEN = 1
NETWORK_MODE = 2

MIN_NETWORK_SIDE = 16
"""The wavefront has many idle lanes in a narrow tile. This bounds their time and memory."""
MAX_ERROR_LIMIT = 32767


def is_supported_dtype(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize <= 2


def flip_sign_bit(unsigned: Array, dtype: np.dtype) -> Array:
    """Convert between the unsigned view of samples of `dtype` and their offsets from that type's minimum."""
    return unsigned ^ 1 << 8 * dtype.itemsize - 1 if dtype.kind == "i" else unsigned
