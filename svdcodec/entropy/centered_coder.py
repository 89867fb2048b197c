"""Batches of errors around zero, under a distribution that has only a scale. It takes half the time of the general one.

The mass beyond z scales from zero, on one side, is 1 / (2 (1 + z + z²)⁴).
"""

from typing import Any, NamedTuple

from svdcodec.base.arrays import Array
from svdcodec.entropy.batch_coder import BatchCoder, correct_bins, load_slots, read_offsets, record_offsets
from svdcodec.entropy.distribution import ESCAPE_SLOT, FLOAT_ONE_BITS, LANE_COUNT
from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import (
    absolute,
    bitcast_to_float32,
    bitcast_to_int32,
    clamp,
    load,
    maximum,
    sqrt,
    store,
    to_float32,
    to_int32,
    where,
)

MAX_SCALE = 2.0**17

_ROOT_OF_HALF_SLOT_COUNT = 11.3125
"""Its fourth power is just under 16,384."""
_MAX_BIN_LOG_SCALE = 5


class _Distribution(NamedTuple):
    """The first three fields are those of the general distribution."""

    span: Any
    shift: Any
    center: Any
    rate: Any
    scale: Any
    """In bins, and 1 / rate."""


@inline
def _create_distribution(scales: Any, spans: Any) -> _Distribution:
    shift = where(spans == 0, 0, maximum((bitcast_to_int32(scales) >> 23) - (127 + _MAX_BIN_LOG_SCALE), 0))
    bins_per_value = bitcast_to_float32(FLOAT_ONE_BITS - (shift << 23))
    center = (to_float32(spans + 1 >> 1) + 0.5) * bins_per_value
    bin_scales = scales * bins_per_value
    return _Distribution(spans, shift, center, 1 / bin_scales, bin_scales)


@inline
def _count_slots_below(distribution: _Distribution, boundary: Any) -> Any:
    offset = to_float32(boundary) - distribution.center
    distance = absolute(offset) * distribution.rate
    root = _ROOT_OF_HALF_SLOT_COUNT / (distance * (distance + 1) + 1)
    square = root * root
    tail_count = to_int32(square * square)
    return where(offset < 0, tail_count, ESCAPE_SLOT - tail_count)


@inline
def _compute_slot_range(distribution: _Distribution, bins: Any) -> tuple[Any, Any]:
    start = where(bins == 0, 0, _count_slots_below(distribution, bins))
    is_last = bins == distribution.span >> distribution.shift
    return start, where(is_last, ESCAPE_SLOT, _count_slots_below(distribution, bins + 1))


@inline
def _estimate_bins(distribution: _Distribution, slots: Any) -> Any:
    is_below = slots < ESCAPE_SLOT // 2 + 1
    tail_count = to_float32(where(is_below, slots + 1, ESCAPE_SLOT - slots))
    distance = maximum(sqrt(_ROOT_OF_HALF_SLOT_COUNT / sqrt(sqrt(tail_count)) - 0.75) - 0.5, 0) * distribution.scale
    position = distribution.center + where(is_below, 0 - distance, distance)
    return to_int32(clamp(position, 0, to_float32(distribution.span >> distribution.shift)))


@inline
def code_centered_batch(coder: BatchCoder, scales: Any, spans: Any, errors: Array, index: int) -> None:
    """Encode or decode LANE_COUNT int32 `errors` from `index` on, each in [-(span + 1) / 2, span / 2].

    `scales` are float32 lanes in [2⁻⁸, MAX_SCALE].
    """
    distribution = _create_distribution(scales, spans)
    zero_offsets = spans + 1 >> 1
    if coder.is_encoder:
        offsets = load(errors, index, LANE_COUNT) + zero_offsets
        starts, ends = _compute_slot_range(distribution, offsets >> distribution.shift)
        record_offsets(coder, distribution, offsets, starts, ends)
        return
    slots = load_slots(coder)
    bins = _estimate_bins(distribution, slots)
    while True:
        starts, ends = _compute_slot_range(distribution, bins)
        bins, is_found = correct_bins(bins, slots, starts, ends)
        if is_found:
            break
    store(errors, index, read_offsets(coder, distribution, bins, starts, ends) - zero_offsets)
