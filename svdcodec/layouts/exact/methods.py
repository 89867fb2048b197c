"""The method byte that starts each chunk of exact samples."""

import numpy as np

from svdcodec.base.arrays import Array

type TileShape = tuple[int, int, int]
"""Height, width and channel count."""

# A method below GRAPHICS is a sum of these flags, and its payload is compressed by zstd.
DELTA_VERTICAL = 1
DELTA_HORIZONTAL = 2
DELTA_CHANNEL = 4
PLANAR = 8
PALETTE = 16
BIT_PACKED_METHODS = {1: 32, 2: 64, 4: 96}
"""By bits per sample."""
DELTA_FLAGS = (DELTA_VERTICAL, DELTA_HORIZONTAL, DELTA_CHANNEL)
"""By axis."""

GRAPHICS = 128
PREDICTIVE = 129
REFERENCE_DELTA = 130


def get_packed_bit_depth(method: int) -> int:
    """Return a zstd method's bits per sample, or 0 if it is not bit-packed."""
    return 1 << (method >> 5) >> 1


def get_unsigned_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}")


def view_unsigned(samples: Array) -> Array:
    return samples.view(get_unsigned_dtype(samples.dtype))


def get_delta_bias(dtype: np.dtype) -> int:
    """Return what REFERENCE_DELTA stores for an unchanged sample: the middle of the range, far from wrapping around."""
    return 1 << 8 * dtype.itemsize - 1
