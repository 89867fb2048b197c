"""Hashes and quantizers that turn pixels into contexts."""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import extract_lane, load_scalar

HASH_MULTIPLIER = np.uint64(0x2545F4914F6CDD1D)
PIXEL_MASK = 0xFFFFFFFF
MAX_MATCH_LENGTH = 255

_MAX_DIFFERENCE = 512
_DIFFERENCES = np.arange(-_MAX_DIFFERENCE, _MAX_DIFFERENCE)
_DIFFERENCE_MAGNITUDES = np.digitize(abs(_DIFFERENCES), (1, 2, 4, 9, 21, 49, 111))
_DIFFERENCE_BUCKETS = (7 + np.sign(_DIFFERENCES) * _DIFFERENCE_MAGNITUDES).astype(np.int8)
_LENGTH_THRESHOLDS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 160, 255)
_LENGTH_BUCKETS = np.digitize(np.arange(MAX_MATCH_LENGTH + 1), _LENGTH_THRESHOLDS).astype(np.int8)


@inline
def load_int(array: Array, index: int) -> Any:
    return np.int64(load_scalar(array, index))


@inline
def get_lane(vector: Any, lane: int) -> Any:
    """Return an int32 lane, sign-extended."""
    return np.int64(extract_lane(vector, lane))


@inline
def extend_hash(digest: int, value: int) -> Any:
    """Return a 64-bit hash of `digest` and `value`. Its high bits are the well mixed ones."""
    return np.int64(np.uint64(digest ^ value) * HASH_MULTIPLIER)  # in numba, only unsigned products wrap around


@inline
def hash_pair(first: int, second: int) -> int:
    return extend_hash(extend_hash(0, first), second)


@inline
def get_high_bits(digest: int, bit_count: int) -> int:
    return digest >> 64 - bit_count & (1 << bit_count) - 1


@inline
def get_difference_bucket(difference: int) -> int:
    """Quantize a `difference` from −512 to 511 to 0 to 14. Zero gives 7."""
    return load_int(_DIFFERENCE_BUCKETS, difference + _MAX_DIFFERENCE)


@inline
def get_difference_pair(first: int, second: int) -> int:
    """Quantize two differences to one context below 256."""
    return 16 * get_difference_bucket(first) + get_difference_bucket(second)


@inline
def get_length_bucket(match_length: int) -> int:
    """Quantize a `match_length` from 0 to 255 to 0 to 15."""
    return load_int(_LENGTH_BUCKETS, match_length)


@inline
def get_first_shift(state: Any) -> int:
    """Return the bit offset of the channel that is coded first: green in a colour pixel."""
    return 8 if state.bytes_per_pixel >= 3 else 0
