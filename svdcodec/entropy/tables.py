"""Selection of a static rANS table by the expected magnitude of a value."""

from typing import Any

from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import bitcast_to_int32, maximum, minimum

MAGNITUDE_BUCKET_COUNT = 112
"""A table set has four tables for each octave of the expected magnitude, from 2⁻¹¹."""
RESIDUAL_TABLE_OFFSET = 8 * MAGNITUDE_BUCKET_COUNT
"""The index of the model's first table for integer planes."""
_FIRST_BUCKET_BITS = 4 * (127 - 11)
"""The top 11 bits of the float32 2⁻¹¹."""


@inline
def get_magnitude_bucket(expected_magnitudes: Any) -> Any:
    buckets = (bitcast_to_int32(maximum(expected_magnitudes, 2.0**-11)) >> 21) - _FIRST_BUCKET_BITS
    return minimum(buckets, MAGNITUDE_BUCKET_COUNT - 1)
