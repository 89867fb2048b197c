"""A distribution of integers with a mean, a scale and a shape, whose CDF has a closed-form inverse.

The mass beyond a distance d from the mean, on one side, is 2^-(1 + w + 3w²/8), where w = log₂(1 + s d / scale) / s
and s = 2^shape. Logarithms and powers are piecewise quadratic, and all arithmetic is float32 in a fixed order, so the
bits are the same on every CPU. `spec/distribution.md` is the definition.
"""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import (
    absolute,
    bitcast_to_float32,
    bitcast_to_int32,
    clamp,
    load,
    maximum,
    sqrt,
    to_float32,
    to_int32,
    where,
)

LANE_COUNT = 32
"""The number of integers in a batch."""
LANE_INDICES = np.arange(LANE_COUNT, dtype=np.int32)

# A batch is a flat float32 array of fields, each with one entry for each lane. These are the fields' offsets.
VALUE = 0 * LANE_COUNT
"""The integer that is coded."""
MINIMUM = 1 * LANE_COUNT
MAXIMUM = 2 * LANE_COUNT
"""The inclusive bounds of the value, at most 65,535 apart. A lane whose bounds are equal costs no bits."""
MEAN = 3 * LANE_COUNT
LOG_SCALE = 4 * LANE_COUNT
"""log₂ of the scale, which is about 1.2 times the standard deviation of a Gaussian."""
SHAPE = 5 * LANE_COUNT
"""-5 is close to a Gaussian, -1 to a Laplacian, and 2 has very heavy tails."""
MEAN_TERMS = 6 * LANE_COUNT
"""The first of the terms that a network weights and adds to the mean. The coder does not read them."""

MIN_LOG_SCALE = -8.0
MAX_LOG_SCALE = 15.0
MIN_SHAPE = -5.0
MAX_SHAPE = 2.0
QUADRATIC_WEIGHT = 0.375
PROBABILITY_BITS = 15
ESCAPE_SLOT = (1 << PROBABILITY_BITS) - 1
"""The last rANS slot. It stands for any value whose bin has no slot."""
MANTISSA_ONE = 1 << 23
MANTISSA_MASK = MANTISSA_ONE - 1
FLOAT_ONE_BITS = 127 * MANTISSA_ONE

_LOG_HALF_SLOT_COUNT = 14 - 2.0**-13
_MAX_BIN_LOG_SCALE = 3
_MAX_CENTER = float(1 << 18)


class Distribution(NamedTuple):
    """Vectors that describe each lane's distribution over bins. Bin b holds the values with offset >> shift == b."""

    span: Any
    """int32: the maximum minus the minimum."""
    shift: Any
    """int32: how many low bits of a value are coded raw, so that a scale is under 16 bins."""
    center: Any
    """The mean, on an axis where bin b covers [b, b + 1)."""
    rate: Any
    """s over the scale in bins."""
    inverse_shape: Any
    """1 / s."""


def create_batch(mean_term_count: int = 0) -> Array:
    return copy_aligned(np.zeros(MEAN_TERMS + mean_term_count * LANE_COUNT))


@inline
def _compute_curvature(fixed_point: Any) -> Any:
    """Return f (1 - f) / 3 for the fraction f of int32 lanes with 23 fractional bits, in the same format."""
    fraction = to_float32(fixed_point & MANTISSA_MASK)
    return to_int32(fraction * (MANTISSA_ONE - fraction) * (1 / (3 * MANTISSA_ONE)))


@inline
def compute_log2(values: Any) -> Any:
    """Approximate log₂ of positive float32 lanes within 0.01, monotonically and with a continuous slope."""
    fixed_point = bitcast_to_int32(values) - FLOAT_ONE_BITS
    return to_float32(fixed_point + _compute_curvature(fixed_point)) * (1 / MANTISSA_ONE)


@inline
def compute_exp2(exponents: Any) -> Any:
    """Approximate 2^exponents within 0.4%, for float32 lanes in [-126, 127]."""
    fixed_point = to_int32(exponents * MANTISSA_ONE)
    return bitcast_to_float32(fixed_point - _compute_curvature(fixed_point) + FLOAT_ONE_BITS)


@inline
def _invert_log2(logarithms: Any) -> Any:
    fixed_point = to_int32(logarithms * MANTISSA_ONE)
    mantissa = 3 - sqrt(4 - to_float32(fixed_point & MANTISSA_MASK) * (3 / MANTISSA_ONE))
    return bitcast_to_float32(bitcast_to_int32(mantissa) + (fixed_point & -MANTISSA_ONE))


@inline
def _invert_exp2(powers: Any) -> Any:
    bits = bitcast_to_int32(powers)
    return to_float32((bits >> 23) - 128) + sqrt(1 + to_float32(bits & MANTISSA_MASK) * (3 / MANTISSA_ONE))


@inline
def load_distribution(batch: Array) -> Distribution:
    lower_bound = load(batch, MINIMUM, LANE_COUNT)
    span = to_int32(load(batch, MAXIMUM, LANE_COUNT) - lower_bound)
    log_scale = clamp(load(batch, LOG_SCALE, LANE_COUNT), MIN_LOG_SCALE, MAX_LOG_SCALE)
    shape = clamp(load(batch, SHAPE, LANE_COUNT), MIN_SHAPE, MAX_SHAPE)
    shift = where(span == 0, 0, maximum(to_int32(log_scale) - _MAX_BIN_LOG_SCALE, 0))
    center = clamp(load(batch, MEAN, LANE_COUNT) - lower_bound + 0.5, -_MAX_CENTER, _MAX_CENTER)
    bins_per_value = bitcast_to_float32(FLOAT_ONE_BITS - (shift << 23))
    rate = compute_exp2(shape - log_scale + to_float32(shift))
    return Distribution(span, shift, center * bins_per_value, rate, compute_exp2(0 - shape))


@inline
def get_bins(distribution: Distribution, batch: Array, field: int) -> Any:
    """Return the bins of the integers in a `field` of the batch, after clamping them to their bounds."""
    offsets = load(batch, field, LANE_COUNT) - load(batch, MINIMUM, LANE_COUNT)
    return to_int32(clamp(offsets, 0, to_float32(distribution.span))) >> distribution.shift


@inline
def _count_slots_below(distribution: Distribution, boundary: Any, slot_count: Any, fraction: Any) -> Any:
    offset = to_float32(boundary) - distribution.center
    warped = compute_log2(absolute(offset) * distribution.rate + 1) * distribution.inverse_shape
    exponent = _LOG_HALF_SLOT_COUNT - warped * (warped * QUADRATIC_WEIGHT + 1)
    tail_count = to_int32(compute_exp2(maximum(exponent, -1)) * fraction)
    return where(offset < 0, tail_count, slot_count - tail_count)


@inline
def compute_slot_range(distribution: Distribution, bins: Any, slot_count: Any, fraction: Any) -> tuple[Any, Any]:
    """Return the first slot of each bin and the slot after its last. The outer bins include the tails.

    The bins share `slot_count` slots, and `fraction` scales the tails. Without candidates, they are ESCAPE_SLOT and 1.
    """
    start = where(bins == 0, 0, _count_slots_below(distribution, bins, slot_count, fraction))
    is_last = bins == distribution.span >> distribution.shift
    return start, where(is_last, slot_count, _count_slots_below(distribution, bins + 1, slot_count, fraction))


@inline
def estimate_bins(distribution: Distribution, slots: Any, slot_count: Any, fraction: Any) -> Any:
    """Invert `compute_slot_range` for `slots` below `slot_count`. Rounding can give a neighbor of the right bin."""
    is_below = slots + slots < slot_count
    tail_count = to_float32(where(is_below, slots + 1, slot_count - slots)) / fraction
    exponent = maximum(_LOG_HALF_SLOT_COUNT - _invert_exp2(tail_count), 0)
    warped = (sqrt(exponent * (4 * QUADRATIC_WEIGHT) + 1) - 1) * (0.5 / QUADRATIC_WEIGHT / distribution.inverse_shape)
    distance = (_invert_log2(warped) - 1) * (1 / distribution.rate)
    position = distribution.center + where(is_below, 0 - distance, distance)
    return to_int32(clamp(position, 0, to_float32(distribution.span >> distribution.shift)))
