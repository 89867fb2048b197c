"""Code a token whose distribution is the product of several contexts' distributions.

Each context selects a row of 32 trained logits, and the rows' sum gives the rANS table. The first context also has
adaptive logits, which start at zero in each tile.

Each token waits for the one before, so latency sets the speed. The tokens are spread over the lanes in an order that
needs few shuffles across registers.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import CACHE_LINE_BYTES, Array, copy_aligned
from svdcodec.entropy.rans import PROBABILITY_BITS, TOKEN_COUNT, WRITING, RansCoder, code_interval, peek_slot
from svdcodec.format.model import Model
from svdcodec.kernels.integer_simd import join_pairs, pack_pairs, split_pairs
from svdcodec.kernels.jit import helper, inline
from svdcodec.kernels.simd import (
    bitcast_to_float32,
    clamp,
    concatenate,
    count_true,
    load,
    load_scalar,
    make_lane_swap,
    make_shuffle,
    prefetch,
    splat,
    store,
    take_high_half,
    take_low_half,
    to_float32,
    to_int32,
    where,
)

CONTEXT_COUNT = 7
ADAPTIVE_ROW_COUNT = 64
UNUSED_ROW = 63
"""A row of zeros, for a token that has fewer than CONTEXT_COUNT contexts."""
MIN_FREQUENCY = 2
FREQUENCY_SCALE = (1 << PROBABILITY_BITS) - MIN_FREQUENCY * TOKEN_COUNT
LEARNING_RATE = 1 / 256
"""A token of probability zero raises its adaptive logit by 1/32."""
MAX_LOGIT = 8192
MAX_ADAPTIVE_LOGIT = 30000
LOG_ENTRY_LENGTH = CONTEXT_COUNT + 1
_ROWS_PER_CACHE_LINE = CACHE_LINE_BYTES // TOKEN_COUNT

NO_RAW_BITS = np.zeros(TOKEN_COUNT, np.int64)
NO_LOG = np.zeros(0, np.int32)

_TOKEN_BY_LOGIT_LANE = np.arange(TOKEN_COUNT).reshape(-1, 2, 2).swapaxes(0, 1).ravel()
_TOKEN_BY_LANE = _TOKEN_BY_LOGIT_LANE.reshape(-1, 2).T.ravel().astype(np.int32)
"""Of the float32 weights, which are the even int16 logits and then the odd ones."""
_LANE_BY_TOKEN = np.argsort(_TOKEN_BY_LANE)
_TABLE_INDICES = np.r_[TOKEN_COUNT, _LANE_BY_TOKEN[:-1], TOKEN_COUNT + 1]
"""[token]: where its cumulative frequency is in `Mixer.table`."""
_LANES_PER_GROUP = TOKEN_COUNT // 4
"""Each group of lanes holds the tokens that are equal modulo 4."""


def _make_token_shift(distance: int) -> Any:
    """Return a shuffle that gives each token the value of the token `distance` before it, or else of its filler."""
    sources = _TOKEN_BY_LANE - distance
    return make_shuffle(lambda count: np.where(sources < 0, count, _LANE_BY_TOKEN[sources]).tolist())


_shift1, _shift2, _shift4, _shift8, _shift16 = map(_make_token_shift, (1, 2, 4, 8, 16))
_swap1, _swap2, _swap4 = map(make_lane_swap, (1, 2, 4))
_take_last_group = make_shuffle(lambda count: range(count - _LANES_PER_GROUP, count))
_repeat_group = make_shuffle(lambda count: (lane % count for lane in range(TOKEN_COUNT)))


class Mixer(NamedTuple):
    coder: RansCoder
    logits: Array
    """int8 [row, logit lane], base 2, in 16ths."""
    adaptive_logits: Array
    """int16 [row, logit lane], base 2, in 4096ths."""
    table: Array
    """int32 [lane]: where each token's interval ends. Then come the start and the end of the whole range."""
    token_log: Array
    """Empty, except in training: int32 entries of each token's rows and value. Entry 0 starts with their count."""


@lru_cache(2)
def _arrange_logits(model: Model) -> Array:
    return copy_aligned(model.arrays["logits"].take(_TOKEN_BY_LOGIT_LANE, 1), np.int8)


def create_mixer(coder: RansCoder, model: Model, token_log: Array = NO_LOG) -> Mixer:
    adaptive_logits = np.zeros((ADAPTIVE_ROW_COUNT, TOKEN_COUNT), np.int16)
    table = np.zeros(TOKEN_COUNT + 2, np.int32)
    table[-1] = 1 << PROBABILITY_BITS
    return Mixer(coder, _arrange_logits(model), adaptive_logits, table, token_log)


@inline
def _approximate_exp2(logits: Any) -> Any:
    """Move logits in 256ths into the exponent field of a float32, whose mantissa interpolates linearly."""
    pairs = join_pairs(clamp(logits, -MAX_LOGIT, MAX_LOGIT) + 127 * 256)
    return bitcast_to_float32(concatenate(pairs & 0xFFFF, pairs >> 16 & 0xFFFF) << 15)


@inline
def _accumulate_weights(weights: Any) -> tuple[Any, Any]:
    """Return the prefix sums, added in the format's order, and the last of them in each lane of a group."""
    zeros = splat(0, TOKEN_COUNT)
    sums = weights + _shift1(weights, zeros)
    sums += _shift2(sums, zeros)
    totals = _take_last_group(sums, sums)
    totals += _swap1(totals, totals)
    totals += _swap2(totals, totals)
    sums += _shift4(sums, zeros)
    sums += _shift8(sums, zeros)
    return sums + _shift16(sums, zeros), totals + _swap4(totals, totals)


@inline
def _log_token(token_log: Array, rows: tuple[int, ...], token: int) -> None:
    entry_index = load_scalar(token_log, 0) + 1
    store(token_log, 0, entry_index)
    offset = entry_index * LOG_ENTRY_LENGTH
    for row in rows:
        store(token_log, offset, row)
        offset += 1
    store(token_log, offset, token)


@inline
def prefetch_rows(mixer: Mixer, first_row: int, row_count: int) -> None:
    """Start to load rows that a later token may need. The logits do not fit in the L2 cache."""
    for row in range(0, row_count, _ROWS_PER_CACHE_LINE):
        prefetch(mixer.logits, (first_row + row) * TOKEN_COUNT)


@inline
def code_mixed_symbol(
    mixer: Mixer, rows: tuple[int, ...], raw_bit_counts: Array, token: int, raw_bits: int
) -> tuple[int, int]:
    """Write or read a token and its raw bits. `rows` has CONTEXT_COUNT entries; the first is an adaptive row."""
    adaptive_offset = rows[0] * TOKEN_COUNT
    adaptive_logits = load(mixer.adaptive_logits, adaptive_offset, TOKEN_COUNT)
    trained_logits = adaptive_logits * 0
    for row in rows:
        trained_logits += load(mixer.logits, row * TOKEN_COUNT, TOKEN_COUNT)
    weights = _approximate_exp2((trained_logits << 4) + (adaptive_logits >> 4))
    cumulative_weights, totals = _accumulate_weights(weights)
    group_scale = FREQUENCY_SCALE / totals
    scale = _repeat_group(group_scale, group_scale)
    tokens = load(_TOKEN_BY_LANE, 0, TOKEN_COUNT)
    scaled_sums = cumulative_weights * scale
    reserved_slots = (tokens + 1) * MIN_FREQUENCY
    if not load_scalar(mixer.coder.state, WRITING):
        # The next symbol waits for this token, so it is found without the latency of building the table.
        is_passed = scaled_sums < to_float32(peek_slot(mixer.coder) + 1 - reserved_slots)
        token = min(count_true(is_passed), TOKEN_COUNT - 1)
    store(mixer.table, 0, to_int32(scaled_sums) + reserved_slots)
    start = load_scalar(mixer.table, load_scalar(_TABLE_INDICES, token))
    end = load_scalar(mixer.table, load_scalar(_TABLE_INDICES, token + 1))
    raw_bits = code_interval(mixer.coder, (start, end - start), load_scalar(raw_bit_counts, token), raw_bits)

    gradient = where(tokens == token, FREQUENCY_SCALE, 0) - weights * scale
    changes = to_int32(gradient * LEARNING_RATE)
    adaptive_logits += split_pairs(pack_pairs(take_low_half(changes, changes), take_high_half(changes, changes)))
    adaptive_logits = clamp(adaptive_logits, -MAX_ADAPTIVE_LOGIT, MAX_ADAPTIVE_LOGIT)
    store(mixer.adaptive_logits, adaptive_offset, adaptive_logits)
    if len(mixer.token_log):
        _log_token(mixer.token_log, rows, token)
    return token, raw_bits


@helper
def code_mixed_token(mixer: Mixer, rows: tuple[int, ...], token: int) -> int:
    """Write or read a token without raw bits. It is not inlined, so it suits infrequent syntax elements."""
    return code_mixed_symbol(mixer, rows, NO_RAW_BITS, token, 0)[0]


@inline
def code_simple_token(mixer: Mixer, adaptive_row: int, context_row: int, token: int) -> int:
    """Write or read a token with one context."""
    rows = (adaptive_row, context_row, UNUSED_ROW, UNUSED_ROW, UNUSED_ROW, UNUSED_ROW, UNUSED_ROW)
    return code_mixed_token(mixer, rows, token)
