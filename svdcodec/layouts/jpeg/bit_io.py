"""Big-endian bit access for kernels."""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import Vector, intrinsic, load, store

WORD_BYTES = 8


def _swap_to_big_endian(builder: Any, word: Any) -> Any:
    return builder.bswap(word) if sys.byteorder == "little" else word


@intrinsic
def _join_bytes(_: Any, octets: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _swap_to_big_endian(builder, builder.bitcast(args[0], ir.IntType(64)))

    return types.int64(octets), build


@intrinsic
def _split_bytes(_: Any, word: Any) -> Any:
    octets = Vector(types.uint8, WORD_BYTES)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(_swap_to_big_endian(builder, args[0]), context.get_value_type(octets))

    return octets(types.int64), build


@inline
def clear_lowest_bit(mask: int) -> int:
    """Unsigned, because signed overflow at bit 63 is undefined."""
    return mask & np.int64(np.uint64(mask) - np.uint64(1))  # type: ignore[return-value]


@inline
def peek_bits(data: Array, bit_position: int) -> int:
    """Return at least 57 bits from `bit_position`, left-aligned. Past the end, the last word of `data` repeats."""
    offset = min(bit_position >> 3, len(data) - WORD_BYTES)
    return _join_bytes(load(data, offset, WORD_BYTES)) << (bit_position & 7)


@inline
def get_top_bits(window: int, bit_count: int) -> int:
    """Return the highest `bit_count` bits of `window`, for 0 <= bit_count <= 63."""
    return np.int64(np.uint64(window) >> np.uint64(1)) >> (63 - bit_count)  # type: ignore[return-value]


@inline
def put_bits(output: Array, writer: tuple[int, int], bits: int, bit_count: int) -> tuple[int, int]:
    """Append 0 to 56 bits, and return the new `writer`: (the latest bits, the bit position in `output`)."""
    bit_buffer, bit_position = writer
    bit_buffer = bit_buffer << bit_count | bits
    store(output, bit_position >> 3, _split_bytes(bit_buffer << 1 << (63 - (bit_position & 7) - bit_count)))
    return bit_buffer, bit_position + bit_count
