"""Vectorized rANS for batches of 32 integers, each with its own distribution and its own 32-bit state.

An encoder only records slot ranges, because rANS encodes backwards: `flush_batch_encoder` makes the bytes.
"""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.entropy.distribution import (
    ESCAPE_SLOT,
    LANE_COUNT,
    MINIMUM,
    PROBABILITY_BITS,
    VALUE,
    Distribution,
    compute_slot_range,
    estimate_bins,
    load_distribution,
)
from svdcodec.errors import CorruptFileError
from svdcodec.kernels.integer_simd import divide_unsigned, permute_lanes
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.simd import (
    bitcast_to_int32,
    clamp,
    load,
    load_scalar,
    maximum,
    minimum,
    store,
    to_bitmask,
    to_float32,
    to_int32,
    where,
)

STATE_BYTE_COUNT = 4 * LANE_COUNT
"""The size of a stream without any batch."""

_WORD_BITS = 16
_WORD_MASK = (1 << _WORD_BITS) - 1
_INITIAL_STATE = 1 << _WORD_BITS
_SLOT_MASK = (1 << PROBABILITY_BITS) - 1
_QUOTIENT_MASK = (1 << 32 - PROBABILITY_BITS) - 1
_RECORD_SIZE = 2 * LANE_COUNT
_MAX_RECORDS_PER_BATCH = 4
_JUMP_FLAG = 1 << PROBABILITY_BITS
"""Set in the starts of a record that holds the jumps of the record after it."""
_PADDING = LANE_COUNT + 1
_GROUP_SIZE = 8
_GROUP_MASKS = np.arange(1 << _GROUP_SIZE)[:, None] >> np.arange(_GROUP_SIZE) & 1
_WORD_INDICES = (np.cumsum(_GROUP_MASKS, 1) - _GROUP_MASKS).astype(np.uint8)
"""For each mask of the lanes in a group that read a word: the index of each lane's word."""
_WORD_COUNTS = _GROUP_MASKS.sum(1).astype(np.uint8)


class BatchCoder(NamedTuple):
    is_encoder: bool
    states: Array
    """int32[LANE_COUNT], read as unsigned."""
    position: Array
    """int64[1]: the next index in `words`."""
    words: Array
    """uint16: a decoder's stream with padding, or an encoder's records of LANE_COUNT starts and frequencies."""


def create_batch_encoder(max_batch_count: int) -> BatchCoder:
    words = np.empty(max_batch_count * _MAX_RECORDS_PER_BATCH * _RECORD_SIZE, np.uint16)
    return BatchCoder(True, np.full(LANE_COUNT, _INITIAL_STATE, np.int32), np.zeros(1, np.int64), words)


def create_batch_decoder(stream: bytes | memoryview) -> BatchCoder:
    if len(stream) < STATE_BYTE_COUNT or len(stream) % 2:
        raise CorruptFileError(f"a batch stream has {len(stream)} bytes, not an even number from {STATE_BYTE_COUNT}")
    padded = bytearray().join((stream, bytes(2 * _PADDING)))
    states = copy_aligned(np.frombuffer(padded, "<i4", LANE_COUNT), np.int32)
    return BatchCoder(False, states, np.zeros(1, np.int64), np.frombuffer(padded, "<u2", offset=STATE_BYTE_COUNT))


def check_batch_decoder_position(coder: BatchCoder) -> None:
    if coder.position[0] > len(coder.words) - _PADDING:
        raise CorruptFileError("a batch stream ends before its last batch")


def check_batch_decoder_end(coder: BatchCoder) -> None:
    if coder.position[0] != len(coder.words) - _PADDING or coder.states.tolist() != [_INITIAL_STATE] * LANE_COUNT:
        raise CorruptFileError("a batch stream does not end after its last batch")


@inline
def is_past_end(coder: BatchCoder) -> bool:
    """Whether a decoder has read beyond its stream. It stays in bounds, so this only lets a caller stop early."""
    return not coder.is_encoder and load_scalar(coder.position, 0) > len(coder.words) - _PADDING


@inline
def _count_bits(values: Any) -> Any:
    """Return the bit length of non-negative int32 lanes below 2²⁴."""
    return maximum((bitcast_to_int32(to_float32(values)) >> 23) - 126, 0)


@inline
def _append_record(coder: BatchCoder, starts: Any, frequencies: Any) -> None:
    position = load_scalar(coder.position, 0)
    store(coder.words, position, starts)
    store(coder.words, position + LANE_COUNT, frequencies)
    store(coder.position, 0, position + _RECORD_SIZE)


@inline
def record_jumps(coder: BatchCoder, first_lengths: Any, jumps: Any) -> None:
    """Split the slot ranges that are recorded next: after `first_lengths` slots, `jumps` slots are skipped."""
    _append_record(coder, first_lengths | _JUMP_FLAG, jumps)


@inline
def load_offsets(batch: Array, distribution: Distribution) -> Any:
    """Clamp the batch's VALUE field to its bounds in place, and return the values minus their minimum."""
    lower_bound = load(batch, MINIMUM, LANE_COUNT)
    offsets = to_int32(clamp(load(batch, VALUE, LANE_COUNT) - lower_bound, 0, to_float32(distribution.span)))
    store(batch, VALUE, to_float32(offsets) + lower_bound)
    return offsets


@inline
def record_offsets(coder: BatchCoder, distribution: Any, offsets: Any, starts: Any, ends: Any) -> None:
    """Record `offsets`, whose bins have the slots from `starts` up to `ends`."""
    is_escape = starts == ends
    _append_record(coder, where(is_escape, ESCAPE_SLOT, starts), maximum(ends - starts, 1))
    remaining_bits = where(is_escape, _count_bits(distribution.span), distribution.shift)
    while to_bitmask(remaining_bits > 0):
        bit_counts = minimum(remaining_bits, PROBABILITY_BITS)
        remaining_bits = remaining_bits - bit_counts
        unused_bits = PROBABILITY_BITS - bit_counts
        _append_record(coder, (offsets >> remaining_bits << unused_bits) & _SLOT_MASK, 1 << unused_bits)


@helper
def encode_batch(coder: BatchCoder, batch: Array) -> None:
    """Record the batch's VALUE field, which is first clamped to its bounds in place."""
    distribution = load_distribution(batch)
    offsets = load_offsets(batch, distribution)
    starts, ends = compute_slot_range(distribution, offsets >> distribution.shift, ESCAPE_SLOT, 1.0)
    record_offsets(coder, distribution, offsets, starts, ends)


@inline
def _advance_states(coder: BatchCoder, starts: Any, frequencies: Any) -> None:
    """Remove one symbol from each state. Then each state below 2¹⁶ reads a word, in lane order."""
    states = load(coder.states, 0, LANE_COUNT)
    quotients = (states >> PROBABILITY_BITS) & _QUOTIENT_MASK
    store(coder.states, 0, quotients * frequencies + (states & _SLOT_MASK) - starts)
    position = load_scalar(coder.position, 0)
    for lane in range(0, LANE_COUNT, _GROUP_SIZE):
        group = load(coder.states, lane, _GROUP_SIZE)
        needs_word = group >> _WORD_BITS == 0
        mask = to_bitmask(needs_word)
        words = to_int32(load(coder.words, position, _GROUP_SIZE))
        words = permute_lanes(words, to_int32(load(_WORD_INDICES, mask * _GROUP_SIZE, _GROUP_SIZE)))
        store(coder.states, lane, where(needs_word, group << _WORD_BITS | words, group))
        position += load_scalar(_WORD_COUNTS, mask)
    store(coder.position, 0, min(position, len(coder.words) - LANE_COUNT))


@inline
def load_slots(coder: BatchCoder) -> Any:
    """Return the slot of each lane's next symbol. The escape counts as the slot before it."""
    return minimum(load(coder.states, 0, LANE_COUNT) & _SLOT_MASK, ESCAPE_SLOT - 1)


@inline
def correct_bins(bins: Any, slots: Any, starts: Any, ends: Any) -> tuple[Any, bool]:
    """Move each bin one step toward its slot. Also return whether every bin had its slot already."""
    corrections = ((slots - starts) >> 31) - ((ends - 1 - slots) >> 31)
    return bins + corrections, to_bitmask(corrections == 0) == (1 << LANE_COUNT) - 1


@inline
def read_offsets(coder: BatchCoder, distribution: Any, bins: Any, starts: Any, ends: Any) -> Any:
    """Consume the symbols of `bins` and their raw bits, and return the values minus their minimum."""
    is_escape = load(coder.states, 0, LANE_COUNT) & _SLOT_MASK == ESCAPE_SLOT
    _advance_states(coder, where(is_escape, ESCAPE_SLOT, starts), where(is_escape, 1, ends - starts))
    offsets = where(is_escape, 0, bins)
    remaining_bits = where(is_escape, _count_bits(distribution.span), distribution.shift)
    while to_bitmask(remaining_bits > 0):
        bit_counts = minimum(remaining_bits, PROBABILITY_BITS)
        remaining_bits = remaining_bits - bit_counts
        unused_bits = PROBABILITY_BITS - bit_counts
        raw_bits = (load(coder.states, 0, LANE_COUNT) & _SLOT_MASK) >> unused_bits
        _advance_states(coder, raw_bits << unused_bits, 1 << unused_bits)
        offsets = offsets << bit_counts | raw_bits
    return minimum(offsets, distribution.span)


@helper
def decode_batch(coder: BatchCoder, batch: Array) -> None:
    """Fill the batch's VALUE field. Whatever the stream holds, each value is within its bounds."""
    distribution = load_distribution(batch)
    slots = load_slots(coder)
    bins = estimate_bins(distribution, slots, ESCAPE_SLOT, 1.0)
    while True:
        starts, ends = compute_slot_range(distribution, bins, ESCAPE_SLOT, 1.0)
        bins, is_found = correct_bins(bins, slots, starts, ends)
        if is_found:
            break
    offsets = read_offsets(coder, distribution, bins, starts, ends)
    store(batch, VALUE, to_float32(offsets) + load(batch, MINIMUM, LANE_COUNT))


@inline
def code_batch(coder: BatchCoder, batch: Array) -> None:
    """Encode or decode a batch. Either way, its VALUE field then holds what a decoder gets."""
    if coder.is_encoder:
        encode_batch(coder, batch)
    else:
        decode_batch(coder, batch)


@kernel
def _encode_records(records: Array, states: Array, words: Array) -> int:
    """Encode `records` backwards into the end of `words`, and return the index of the first word."""
    position = len(words)
    index = len(records) - _RECORD_SIZE
    while index >= 0:
        frequencies = to_int32(load(records, index + LANE_COUNT, LANE_COUNT))
        current = load(states, 0, LANE_COUNT)
        is_full = frequencies <= (current >> 32 - PROBABILITY_BITS) & _SLOT_MASK
        mask = to_bitmask(is_full)
        for lane in range(LANE_COUNT - 1, -1, -1):
            store(words, position - 1, load_scalar(states, lane))
            position -= mask >> lane & 1
        current = where(is_full, (current >> _WORD_BITS) & _WORD_MASK, current)
        quotients = divide_unsigned(current, frequencies)
        starts = to_int32(load(records, index, LANE_COUNT))
        remainders = current - quotients * frequencies
        index -= _RECORD_SIZE
        if index >= 0 and load_scalar(records, index) & _JUMP_FLAG:
            first_lengths = to_int32(load(records, index, LANE_COUNT)) & _SLOT_MASK
            is_before_jump = (remainders < first_lengths) | (starts == ESCAPE_SLOT)
            starts += where(is_before_jump, 0, to_int32(load(records, index + LANE_COUNT, LANE_COUNT)))
            index -= _RECORD_SIZE
        store(states, 0, (quotients << PROBABILITY_BITS) + starts + remainders)
    return position


def flush_batch_encoder(coder: BatchCoder) -> bytes:
    records = coder.words[: coder.position[0]]
    states = coder.states.copy()
    words = np.empty(len(records) // 2 + 1, "<u2")
    first_index = _encode_records(records, states, words)
    return states.astype("<i4").tobytes() + words[first_index:].tobytes()
