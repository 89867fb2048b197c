"""Batches whose distributions have extra mass at two candidate values.

Exact repeats of a neighbor or of an earlier colour are far more frequent in some images than any smooth distribution
allows. The candidates' slots come first, and the smooth distribution shrinks into the rest. A bin that is a candidate
so has two ranges of slots, which count as one symbol.
"""

from typing import Any, NamedTuple

from svdcodec.base.arrays import Array
from svdcodec.entropy.batch_coder import (
    BatchCoder,
    correct_bins,
    load_offsets,
    load_slots,
    read_offsets,
    record_jumps,
    record_offsets,
)
from svdcodec.entropy.distribution import (
    ESCAPE_SLOT,
    FLOAT_ONE_BITS,
    LANE_COUNT,
    MANTISSA_ONE,
    MINIMUM,
    PROBABILITY_BITS,
    VALUE,
    Distribution,
    compute_slot_range,
    estimate_bins,
    get_bins,
    load_distribution,
)
from svdcodec.kernels.jit import helper, inline
from svdcodec.kernels.simd import (
    bitcast_to_float32,
    bitcast_to_int32,
    clamp,
    load,
    maximum,
    minimum,
    store,
    to_float32,
    to_int32,
    where,
)

CANDIDATE_COUNT = 2
MAX_LOG_BOOST = 24.0
DISTANCE_WEIGHT = 0.25
DECAY_EXPONENT = 3

_MAX_DECAY_BASE = 256.0


class _Candidates(NamedTuple):
    """Each candidate's bins, and where its slots end. If both are equal, the first has all the slots."""

    first_bins: Any
    second_bins: Any
    first_end: Any
    second_end: Any


@inline
def compute_decay_base(distribution: Distribution, bins: Any) -> tuple[Any, Any]:
    """Return each bin's signed distance z from the center in scales, and 1 + DISTANCE_WEIGHT z², up to a limit."""
    distance = (to_float32(bins) - (distribution.center - 0.5)) * (distribution.rate * distribution.inverse_shape)
    return distance, minimum(distance * distance * DISTANCE_WEIGHT + 1, _MAX_DECAY_BASE)


@inline
def compute_mass(decay_base: Any, log_boost: Any) -> Any:
    """Approximate 2^log_boost / decay_base^DECAY_EXPONENT: a candidate's mass, over the smooth distribution's."""
    log_decay = (bitcast_to_int32(decay_base) - FLOAT_ONE_BITS) * DECAY_EXPONENT
    return bitcast_to_float32(
        to_int32(clamp(log_boost, -MAX_LOG_BOOST, MAX_LOG_BOOST) * MANTISSA_ONE) + FLOAT_ONE_BITS - log_decay
    )


@inline
def _load_candidate(distribution: Distribution, batch: Array, field: int) -> tuple[Any, Any]:
    bins = get_bins(distribution, batch, field)
    log_boost = load(batch, field + CANDIDATE_COUNT * LANE_COUNT, LANE_COUNT)
    return bins, compute_mass(compute_decay_base(distribution, bins)[1], log_boost)


@inline
def _allocate_slots(distribution: Distribution, batch: Array, first_field: int) -> _Candidates:
    first_bins, first_mass = _load_candidate(distribution, batch, first_field)
    second_bins, second_mass = _load_candidate(distribution, batch, first_field + LANE_COUNT)
    slots_per_mass = (ESCAPE_SLOT - 1) / (first_mass + second_mass + 1)
    first_end = to_int32(first_mass * slots_per_mass)
    second_end = first_end + to_int32(second_mass * slots_per_mass)
    return _Candidates(first_bins, second_bins, where(first_bins == second_bins, second_end, first_end), second_end)


@inline
def _select_range(candidates: _Candidates, bins: Any) -> tuple[Any, Any]:
    """Return the start and the length of the candidate range of `bins`. The length is 0 if they are no candidate."""
    start = where(bins == candidates.first_bins, 0, candidates.first_end)
    return start, where(bins == candidates.second_bins, candidates.second_end, candidates.first_end) - start


@helper
def code_batch_with_candidates(coder: BatchCoder, batch: Array, first_field: int) -> None:
    """Encode or decode the VALUE field, as `code_batch` does.

    From the offset `first_field`, the batch has the candidates and then their log boosts.
    """
    distribution = load_distribution(batch)
    candidates = _allocate_slots(distribution, batch, first_field)
    smooth_start = candidates.second_end
    slot_count = ESCAPE_SLOT - smooth_start
    fraction = to_float32(slot_count) * 2.0**-PROBABILITY_BITS
    if coder.is_encoder:
        offsets = load_offsets(batch, distribution)
        bins = offsets >> distribution.shift
        starts, ends = compute_slot_range(distribution, bins, slot_count, fraction)
        first_start, first_length = _select_range(candidates, bins)
        record_jumps(coder, first_length, smooth_start + starts - first_start - first_length)
        record_offsets(coder, distribution, offsets, first_start, first_start + first_length + ends - starts)
        return
    slots = load_slots(coder)
    is_smooth = smooth_start <= slots
    smooth_slots = maximum(slots - smooth_start, 0)
    hit_bins = where(slots < candidates.first_end, candidates.first_bins, candidates.second_bins)
    bins = where(is_smooth, estimate_bins(distribution, smooth_slots, slot_count, fraction), hit_bins)
    while True:
        starts, ends = compute_slot_range(distribution, bins, slot_count, fraction)
        bins, is_found = correct_bins(bins, smooth_slots, where(is_smooth, starts, 0), where(is_smooth, ends, 1))
        if is_found:
            break
    first_start, first_length = _select_range(candidates, bins)
    # Both ranges are numbered as if the other one were adjacent.
    joined_start = where(is_smooth, smooth_start + starts - first_length, first_start)
    offsets = read_offsets(coder, distribution, bins, joined_start, joined_start + first_length + ends - starts)
    store(batch, VALUE, to_float32(offsets) + load(batch, MINIMUM, LANE_COUNT))
