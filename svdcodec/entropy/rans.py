"""rANS with four interleaved states. A symbol is one of 32 tokens, followed by raw bits.

A table is a row of 32 cumulative int16 frequencies on a scale of 2¹⁵, so one vector comparison finds a token.
rANS encodes in reverse order, so an encoder only records its symbols until `flush_encoder`.
"""

import struct
from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.errors import CorruptFileError
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.simd import find_first_true, load, load_scalar, select_unpredictable, store

STATE_COUNT = 4
# The entries of `RansCoder.state` after the four rANS states.
POSITION = 4
WRITING = 5
STATE_INDEX = 6
RANS_LOWER_BOUND = 1 << 32
TOKEN_COUNT = 32
_HALF_TABLE = TOKEN_COUNT // 2
PROBABILITY_BITS = 15
PROBABILITY_MASK = (1 << PROBABILITY_BITS) - 1
WORDS_PER_RECORD = 2
_INITIAL_WORD_COUNT = 2 * STATE_COUNT
_INITIAL_STATES = struct.Struct(f"<{STATE_COUNT}q")

TOKEN_BASES = np.array(
    [*range(8), *(mantissa << shift for shift in range(2, 12) for mantissa in (2, 3)), *(1 << n for n in range(13, 18))]
)
"""The smallest magnitude of each token: 0 to 7 have their own, then come two tokens an octave, then one."""
RAW_BIT_COUNTS = np.array([0, *(int(width).bit_length() for width in np.diff(TOKEN_BASES)[1:])])
"""Of each token, the sign included."""
_TOKEN_FIELDS = (2 * TOKEN_BASES[:TOKEN_COUNT] << 8 | RAW_BIT_COUNTS).astype(np.int32)
"""Both in one load, for the decoder's inner loop."""
MAX_MAGNITUDE = int(TOKEN_BASES[TOKEN_COUNT]) - 1
_LOOKUP_SIZE = 8192
TOKEN_BY_MAGNITUDE = np.repeat(np.arange(TOKEN_COUNT, dtype=np.uint8), np.diff(TOKEN_BASES))[:_LOOKUP_SIZE].copy()

type Interval = tuple[int, int]
"""A token's cumulative frequency and its frequency."""


class RansCoder(NamedTuple):
    state: Array
    """int64: the four rANS states, the position in `words`, whether this is an encoder, and the next state's index."""
    words: Array
    """uint32: a decoder's stream, or an encoder's records."""


def create_decoder(chunks: list[bytes]) -> RansCoder:
    data = bytearray().join(chunks)
    if len(data) < 4 * _INITIAL_WORD_COUNT or len(data) % 4:
        raise CorruptFileError(f"a rANS stream cannot have {len(data)} bytes")
    state = np.array((*_INITIAL_STATES.unpack_from(data), _INITIAL_WORD_COUNT, False, 0), np.int64)
    return RansCoder(state, np.frombuffer(data, "<u4"))


def create_encoder(symbol_capacity: int) -> RansCoder:
    state = np.zeros(STATE_INDEX + 1, np.int64)
    state[WRITING] = 1
    return RansCoder(state, np.empty(WORDS_PER_RECORD * symbol_capacity, np.uint32))


def count_symbols(encoder: RansCoder) -> int:
    return int(encoder.state[POSITION]) // WORDS_PER_RECORD


def is_overrun(decoder: RansCoder) -> bool:
    """Return whether the decoder has read past the end of its stream."""
    return decoder.state.item(POSITION) > len(decoder.words)


def check_end(decoder: RansCoder) -> None:
    if decoder.state.tolist()[: POSITION + 1] != [RANS_LOWER_BOUND] * STATE_COUNT + [len(decoder.words)]:
        raise CorruptFileError("a rANS stream does not end in its final state")


@inline
def get_token(magnitude: int) -> int:
    if magnitude < _LOOKUP_SIZE:
        return np.int64(load_scalar(TOKEN_BY_MAGNITUDE, magnitude))  # type: ignore[return-value]
    return 28 + (magnitude >= 1 << 14) + (magnitude >= 1 << 15) + (magnitude >= 1 << 16)


@inline
def get_raw_bits(value: int, token: int) -> int:
    return (abs(value) - load_scalar(TOKEN_BASES, token)) << 1 | (value < 0)


@inline
def _unfold_sign(folded: Any) -> Any:
    """Convert 2 × magnitude + sign bit to a signed value."""
    sign_bit = folded & 1
    return (folded >> 1 ^ 0 - sign_bit) + sign_bit


@inline
def assemble_value(token: int, raw_bits: int) -> int:
    return _unfold_sign(2 * load_scalar(TOKEN_BASES, token) + raw_bits)


@inline
def get_interval(tables: Array, entry: int) -> Interval:
    """`entry` is a token's flat index in `tables`."""
    cumulative = np.int64(load_scalar(tables, entry))
    return cumulative, (load_scalar(tables, entry + 1) - cumulative) & PROBABILITY_MASK  # type: ignore[return-value]


@inline
def _record_symbol(coder: RansCoder, interval: Interval, raw_bit_count: int, raw_bits: int) -> None:
    cumulative, frequency = interval
    position = load_scalar(coder.state, POSITION)
    store(coder.words, position, cumulative | frequency << 16)
    store(coder.words, position + 1, raw_bits << 8 | raw_bit_count)
    store(coder.state, POSITION, position + WORDS_PER_RECORD)


@inline
def find_token(x: int, tables: Array, offset: int) -> int:
    """Return the token that the state `x` holds in the table at `offset`. The first half nearly always has it."""
    slot = x & PROBABILITY_MASK
    token = find_first_true(load(tables, offset + 1, _HALF_TABLE) > slot)
    if token == _HALF_TABLE:
        token = _HALF_TABLE - 1 + find_first_true(load(tables, offset + _HALF_TABLE, _HALF_TABLE) > slot)
    return token


@inline
def advance_state(x: int, interval: Interval, raw_bit_count: int, word: int) -> tuple[int, ...]:
    """Remove a symbol from the state `x`. Return (state, raw bits, 1 if renormalization consumed `word` or else 0)."""
    cumulative, frequency = interval
    x = frequency * np.int64(np.uint64(x) >> np.uint64(PROBABILITY_BITS)) + ((x & PROBABILITY_MASK) - cumulative)  # type: ignore[assignment]
    raw_bits = x & ((1 << raw_bit_count) - 1)
    x = np.int64(np.uint64(x) >> np.uint64(raw_bit_count))  # type: ignore[assignment]
    needs_word = x >> 32 == 0
    return select_unpredictable(needs_word, x << 32 | word, x), raw_bits, np.int64(needs_word)  # type: ignore[return-value]


@inline
def load_word(decoder: RansCoder, position: int) -> int:
    """Past the end, the last word repeats."""
    return load_scalar(decoder.words, min(position, len(decoder.words) - 1))


@inline
def peek_slot(decoder: RansCoder) -> int:
    """Return the cumulative frequency that lies in the next token's interval."""
    return load_scalar(decoder.state, load_scalar(decoder.state, STATE_INDEX)) & PROBABILITY_MASK


@inline
def code_interval(coder: RansCoder, interval: Interval, raw_bit_count: int, raw_bits: int) -> int:
    """Write a token, or consume the one that a decoder has found with `peek_slot`. Return its raw bits."""
    state = coder.state
    if load_scalar(state, WRITING):
        _record_symbol(coder, interval, raw_bit_count, raw_bits)
        return raw_bits
    state_index = load_scalar(state, STATE_INDEX)
    position = load_scalar(state, POSITION)
    word = load_word(coder, position)
    x, raw_bits, word_count = advance_state(load_scalar(state, state_index), interval, raw_bit_count, word)
    store(state, state_index, x)
    store(state, STATE_INDEX, state_index + 1 & STATE_COUNT - 1)
    store(state, POSITION, position + word_count)
    return raw_bits


@inline
def code_token(coder: RansCoder, table: Array, token: int) -> int:
    """Write or read a token without raw bits."""
    if not load_scalar(coder.state, WRITING):
        token = find_token(peek_slot(coder), table, 0)
    code_interval(coder, get_interval(table, token), 0, 0)
    return token


@inline
def load_states(decoder: RansCoder) -> tuple[int, ...]:
    """Return the four states, the next one first, and then the position, for a loop that keeps them in registers."""
    state = decoder.state
    first = load_scalar(state, STATE_INDEX)
    return (
        load_scalar(state, first),
        load_scalar(state, first + 1 & 3),
        load_scalar(state, first + 2 & 3),
        load_scalar(state, first + 3 & 3),
        load_scalar(state, POSITION),
    )


@inline
def store_states(decoder: RansCoder, x0: int, x1: int, x2: int, x3: int, position: int) -> None:
    for index, field in enumerate((x0, x1, x2, x3, position)):
        store(decoder.state, index, field)
    store(decoder.state, STATE_INDEX, 0)


@inline
def _find_entry(x: int, tables: Array, table_indices: Array, index: int) -> int:
    offset = load_scalar(table_indices, index) * TOKEN_COUNT
    return offset + find_token(x, tables, offset)


@inline
def _read_folded_value(
    x: int, tables: Array, entry: int, words: Array, position: int, values: Array, index: int
) -> tuple[int, int]:
    """Set values[index] to 2 × magnitude + sign bit. Return the new state and position."""
    token_fields = np.int64(load_scalar(_TOKEN_FIELDS, entry & TOKEN_COUNT - 1))
    interval = get_interval(tables, entry)
    x, raw_bits, word_count = advance_state(x, interval, token_fields & 63, load_scalar(words, position))
    store(values, index, (token_fields >> 8) + raw_bits)
    return x, position + word_count


@inline
def _read_value_groups(decoder: RansCoder, tables: Array, table_indices: Array, values: Array, count: int) -> int:
    """Read a value from each state in turn, while neither `count` nor the stream could run out. Return how many."""
    words = decoder.words
    x0, x1, x2, x3, position = load_states(decoder)
    group_end = max(min(count, len(words) - position), 0) & -STATE_COUNT
    if group_end == 0:
        return 0
    # Table lookups run two symbols ahead, which hides their latency.
    entry0 = _find_entry(x0, tables, table_indices, 0)
    entry1 = _find_entry(x1, tables, table_indices, 1)
    for index in range(0, group_end, STATE_COUNT):
        next_index = min(index + STATE_COUNT, group_end - 2)
        entry2 = _find_entry(x2, tables, table_indices, index + 2)
        x0, position = _read_folded_value(x0, tables, entry0, words, position, values, index)
        entry3 = _find_entry(x3, tables, table_indices, index + 3)
        x1, position = _read_folded_value(x1, tables, entry1, words, position, values, index + 1)
        entry0 = _find_entry(x0, tables, table_indices, next_index)
        x2, position = _read_folded_value(x2, tables, entry2, words, position, values, index + 2)
        entry1 = _find_entry(x1, tables, table_indices, next_index + 1)
        x3, position = _read_folded_value(x3, tables, entry3, words, position, values, index + 3)
    for index in range(0, group_end, STATE_COUNT):
        store(values, index, _unfold_sign(load(values, index, STATE_COUNT)))
    store_states(decoder, x0, x1, x2, x3, position)
    return group_end


@helper
def code_values(coder: RansCoder, tables: Array, table_indices: Array, values: Array, count: int) -> None:
    """Write or read the signed values[:count], each with its table of `table_indices`."""
    if load_scalar(coder.state, WRITING):
        for i in range(count):
            value = np.int64(load_scalar(values, i))
            token = get_token(abs(value))
            interval = get_interval(tables, load_scalar(table_indices, i) * TOKEN_COUNT + token)
            _record_symbol(coder, interval, load_scalar(RAW_BIT_COUNTS, token), get_raw_bits(value, token))
        return
    for i in range(_read_value_groups(coder, tables, table_indices, values, count), count):
        entry = _find_entry(peek_slot(coder), tables, table_indices, i)
        token = entry & TOKEN_COUNT - 1
        raw_bits = code_interval(coder, get_interval(tables, entry), load_scalar(RAW_BIT_COUNTS, token), 0)
        store(values, i, assemble_value(token, raw_bits))


@kernel
def _encode_symbols(records: Array, start: int, stop: int, states: Array, output: Array, position: int) -> int:
    """Encode the symbols from `stop` back to `start` into output[:position]. Return the index of the first word."""
    uint64 = np.uint64
    for i in range(stop - 1, start - 1, -1):
        interval = uint64(load_scalar(records, WORDS_PER_RECORD * i))
        raw_field = uint64(load_scalar(records, WORDS_PER_RECORD * i + 1))
        cumulative = interval & uint64(0xFFFF)
        frequency = interval >> uint64(16)
        raw_bit_count = raw_field & uint64(255)
        x = load_scalar(states, i & 3)
        emits_word = x >> (uint64(64 - PROBABILITY_BITS) - raw_bit_count) >= frequency
        store(output, position - 1, x)
        position -= emits_word
        x = (x >> (uint64(emits_word) << uint64(5))) << raw_bit_count | raw_field >> uint64(8)
        store(states, i & 3, (x // frequency << uint64(PROBABILITY_BITS)) + x % frequency + cumulative)
    return position


def flush_encoder(encoder: RansCoder, leading_symbol_count: int = 0) -> tuple[bytes, bytes]:
    """Encode the recorded symbols. Return the bytes that the leading symbols need, and the remaining bytes."""
    symbol_count = count_symbols(encoder)
    states = np.full(STATE_COUNT, RANS_LOWER_BOUND, np.uint64)
    words = np.empty(symbol_count + _INITIAL_WORD_COUNT + 1, "<u4")
    split = _encode_symbols(encoder.words, leading_symbol_count, symbol_count, states, words, len(words))
    start = _encode_symbols(encoder.words, 0, leading_symbol_count, states, words, split)
    return states.astype("<u8").tobytes() + words[start:split].tobytes(), words[split:].tobytes()
