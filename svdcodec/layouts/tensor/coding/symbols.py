"""Unsigned integers as one of 32 tokens and raw bits, under rANS tables that adapt to the tokens that they code."""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, allocate_aligned
from svdcodec.entropy.rans import (
    PROBABILITY_BITS,
    TOKEN_COUNT,
    RansCoder,
    advance_state,
    code_token,
    find_token,
    get_interval,
    load_states,
    load_word,
    store_states,
)
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.simd import count_true, gather, load, load_scalar, minimum, store, to_int32, where
from svdcodec.layouts.tensor.coding.bit_stream import BitStream, code_bits
from svdcodec.layouts.tensor.coding.network import LANE_COUNT

_MAX_WIDTH = 31
_LAST_PLAIN_TOKEN = 15
RAW_WIDTHS = np.array([0] * 16 + [1] * 8 + [2, 3, 4, 5, 7, 9, 12, _MAX_WIDTH], np.int32)
TOKEN_STARTS = np.cumsum([0, *(1 << RAW_WIDTHS[:-1])], dtype=np.int32)
"""The smallest integer of each token."""
COUNT_UNIT = 64
"""What one token adds to its count. Initial counts may stand for fractions of a token."""

_ESCAPE_START = int(TOKEN_STARTS[-1])
_TOKENS = (np.searchsorted(TOKEN_STARTS, np.arange(_ESCAPE_START + 1), "right") - 1).astype(np.uint8)
_SHARED_SLOT_COUNT = (1 << PROBABILITY_BITS) - TOKEN_COUNT
_MAX_TOTAL = COUNT_UNIT << 16
_REBUILD_INTERVAL_SHIFT = 10
"""A table is rebuilt when its total count has grown by about a sixteenth."""

# The vectors in the scratch space of `code_signed`, by offset.
_CONTEXT = 0 * LANE_COUNT
_TOKEN = 1 * LANE_COUNT
_WIDTH = 2 * LANE_COUNT
_FIELD = 3 * LANE_COUNT
LANE_SCRATCH_SIZE = 4 * LANE_COUNT


class Streams(NamedTuple):
    """The two streams that all layers of a block share."""

    tokens: RansCoder
    bits: BitStream


class AdaptiveTables(NamedTuple):
    counts: Array
    """int32[context, token]."""
    starts: Array
    """Flat int16[context, token] and a last 0: the rANS tables. The 0 that starts each one also ends the one before."""
    countdowns: Array
    """int32[context]: how many more tokens each table codes before it is rebuilt."""


def create_tables(initial_counts: Array) -> AdaptiveTables:
    """Start from `initial_counts`[context, token], each row of which has a positive sum."""
    context_count = len(initial_counts)
    starts = allocate_aligned(context_count * TOKEN_COUNT + 1, np.int16)
    starts[-1] = 0
    tables = AdaptiveTables(initial_counts.astype(np.int32), starts, np.empty(context_count, np.int32))
    _build_tables(tables)
    return tables


@helper
def _rebuild_table(counts: Array, starts: Array, context: int) -> int:
    """Scale a context's counts to rANS slots, at least one for each token. Return the next countdown."""
    first = context * TOKEN_COUNT
    total = 0
    for index in range(first, first + TOKEN_COUNT):
        total += load_scalar(counts, index)
    factor = (_SHARED_SLOT_COUNT << 32) // total
    decay_shift = np.int64(total > _MAX_TOTAL)
    cumulative = 0
    for token in range(TOKEN_COUNT):
        count = load_scalar(counts, first + token)
        store(starts, first + token, token + (cumulative * factor + (1 << 31) >> 32))
        store(counts, first + token, count >> decay_shift)
        cumulative += count
    return 1 + (total >> _REBUILD_INTERVAL_SHIFT)


@kernel
def _build_tables(tables: AdaptiveTables) -> None:
    for context in range(len(tables.countdowns)):
        store(tables.countdowns, context, _rebuild_table(tables.counts, tables.starts, context))


@inline
def _count_token(tables: AdaptiveTables, context: int, token: int) -> None:
    index = context * TOKEN_COUNT + token
    store(tables.counts, index, load_scalar(tables.counts, index) + COUNT_UNIT)
    countdown = load_scalar(tables.countdowns, context) - 1
    if countdown == 0:
        countdown = _rebuild_table(tables.counts, tables.starts, context)
    store(tables.countdowns, context, countdown)


@inline
def code_adaptive_token(coder: RansCoder, tables: AdaptiveTables, context: int, token: int) -> int:
    """Write or read a token, and count it."""
    token = code_token(coder, tables.starts[np.uint64(context * TOKEN_COUNT) :], token)
    _count_token(tables, context, token)
    return token


@helper
def _decode_tokens(coder: RansCoder, tables: AdaptiveTables, lanes: Array, lane_count: int) -> None:
    """Do what `code_adaptive_token` does for each lane that has a context, with the rANS states in registers."""
    x0, x1, x2, x3, position = load_states(coder)
    for lane in range(lane_count):
        context = load_scalar(lanes, _CONTEXT + lane)
        if context >= 0:
            token = find_token(x0, tables.starts, context * TOKEN_COUNT)
            interval = get_interval(tables.starts, context * TOKEN_COUNT + token)
            x, _, word_count = advance_state(x0, interval, 0, load_word(coder, position))
            position += word_count
            x0, x1, x2, x3 = x1, x2, x3, x
            store(lanes, _TOKEN + lane, token)
            _count_token(tables, context, token)
    store_states(coder, x0, x1, x2, x3, position)


@inline
def _encode_tokens(coder: RansCoder, tables: AdaptiveTables, lanes: Array, lane_count: int) -> None:
    for lane in range(lane_count):
        context = load_scalar(lanes, _CONTEXT + lane)
        if context >= 0:
            code_adaptive_token(coder, tables, context, load_scalar(lanes, _TOKEN + lane))


@helper
def _code_raw_bits(bits: BitStream, lanes: Array, lane_count: int) -> None:
    for lane in range(lane_count):
        field = np.int64(load_scalar(lanes, _FIELD + lane)) & 0xFFFFFFFF
        store(lanes, _FIELD + lane, code_bits(bits, field, load_scalar(lanes, _WIDTH + lane)))


@inline
def code_signed(
    streams: Streams, tables: AdaptiveTables, lanes: Array, lane_count: int, contexts: Any, shifts: Any, values: Any
) -> Any:
    """Write or read a vector of integers below 2³⁰ in magnitude, whose lowest `shifts` bits are raw.

    A lane whose context is negative is not coded, and its shift and value are 0. `lanes` is int32 scratch space.
    """
    low_masks = (1 << shifts) - 1
    halves = low_masks + 1 >> 1
    tokens = values * 0
    fields = tokens
    if streams.bits.is_encoder:
        quotients = values + halves >> shifts
        ranks = where(quotients > 0, quotients * 2 - 1, quotients * -2)  # 0, 1, -1, 2, -2, ...
        tokens = ranks
        fields = values + halves & low_masks
        if count_true(ranks > _LAST_PLAIN_TOKEN):
            tokens = to_int32(gather(_TOKENS, minimum(ranks, _ESCAPE_START)))
            fields = fields | ranks - gather(TOKEN_STARTS, tokens) << shifts
    store(lanes, _CONTEXT, contexts)
    store(lanes, _TOKEN, tokens)
    if streams.bits.is_encoder:
        _encode_tokens(streams.tokens, tables, lanes, lane_count)
    else:
        _decode_tokens(streams.tokens, tables, lanes, lane_count)
    tokens = load(lanes, _TOKEN, LANE_COUNT)
    ranks = tokens
    if count_true((shifts > 0) | (tokens > _LAST_PLAIN_TOKEN)):
        store(lanes, _WIDTH, minimum(gather(RAW_WIDTHS, tokens) + shifts, _MAX_WIDTH))
        store(lanes, _FIELD, fields)
        _code_raw_bits(streams.bits, lanes, lane_count)
        fields = load(lanes, _FIELD, LANE_COUNT)
        ranks = gather(TOKEN_STARTS, tokens) + (fields >> shifts)
    quotients = (ranks >> 1 ^ (ranks & 1) - 1) + 1
    return (quotients << shifts) + (fields & low_masks) - halves
