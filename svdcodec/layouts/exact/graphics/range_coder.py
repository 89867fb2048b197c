"""A binary range coder. Each function both reads and writes: in decoding, the argument `bit` is ignored."""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import helper, inline
from svdcodec.kernels.simd import bitcast_to_float32, load_scalar, store

PROBABILITY_BITS = 16
MIN_RANGE = 1 << 24
CODE_BYTES = 4
MAX_LOGIT = np.float32(15)


@inline
def code_bit(state: Any, data: Array, bit: int, probability: int) -> int:
    """Code one bit. `probability` is that of a 1, from 1 to 65,535."""
    split = state.range * probability >> PROBABILITY_BITS
    if state.is_encoding:
        state.low += 0 if bit else split
    else:
        bit = int(state.low < split)
        state.low -= 0 if bit else split
    state.range = split if bit else state.range - split
    if state.range < MIN_RANGE:
        _renormalize(state, data)
    return bit


@helper
def _renormalize(state: Any, data: Array) -> None:
    """Shift whole bytes out or in. Past the end of `data`, writes are dropped and reads give 0."""
    while state.range < MIN_RANGE:
        index = state.byte_position
        is_inside = index < len(data)
        if state.is_encoding:
            carry = state.low >> 24 if is_inside else 0
            while carry:
                carry += load_scalar(data, index)
                store(data, index, carry)
                carry >>= 8
                index -= 1
            state.low = (state.low & MIN_RANGE - 1) << 8
        else:
            state.low = (state.low << 8) + (np.int64(load_scalar(data, index)) if is_inside else 0)
        state.byte_position += 1
        state.range <<= 8


@inline
def code_logit(state: Any, data: Array, bit: int, logit: Any) -> tuple[int, Any]:
    """Code one bit whose base-2 log odds are `logit`. Return the bit, and the bit minus its probability."""
    logit = min(max(logit, -MAX_LOGIT), MAX_LOGIT)
    inverse_odds = bitcast_to_float32(np.int32((127 << 23) - np.int32(logit * np.float32(1 << 23))))
    probability = np.float32(1 << PROBABILITY_BITS) / (np.float32(1) + inverse_odds)
    bit = code_bit(state, data, bit, np.int32(probability))
    return bit, np.float32(bit) - probability * np.float32(2.0**-PROBABILITY_BITS)


def start_decoder(state: Array, data: bytes) -> None:
    state["low"] = int.from_bytes(data[:CODE_BYTES].ljust(CODE_BYTES, b"\0"))
    state["byte_position"] = CODE_BYTES


def is_at_end(state: Array, data: bytes) -> bool:
    """Return whether the decoder has read all of `data`, and the zeros that `flush_encoder` omits."""
    return state["byte_position"].item() == len(data) + CODE_BYTES - 1


def flush_encoder(state: Array, data: Array) -> bytes:
    """Return the stream. One more byte names a point of the final range, because the decoder pads with zeros."""
    byte_count = state["byte_position"].item()
    last_byte = -(-state["low"].item() // MIN_RANGE)
    return ((int.from_bytes(data[:byte_count].tobytes()) << 8) + last_byte).to_bytes(byte_count + 1)
