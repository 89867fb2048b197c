"""A stream of raw bits, the lowest first, in little-endian 32-bit words."""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.errors import CorruptFileError
from svdcodec.kernels.jit import inline, kernel
from svdcodec.kernels.simd import load_scalar, store

MAX_FIELD_WIDTH = 32
_PADDING_WORD_COUNT = 2


class BitStream(NamedTuple):
    is_encoder: bool
    position: Array
    """int64[1]: the index of the next bit."""
    words: Array
    """uint32, with `_PADDING_WORD_COUNT` words after the last field."""


def create_bit_writer(max_field_count: int) -> BitStream:
    return BitStream(True, np.zeros(1, np.int64), np.zeros(max_field_count + _PADDING_WORD_COUNT, np.uint32))


def create_bit_reader(data: bytes) -> BitStream:
    words = np.zeros(len(data) // 4 + 1 + _PADDING_WORD_COUNT, np.uint32)
    words.view(np.uint8)[: len(data)] = np.frombuffer(data, np.uint8)
    return BitStream(False, np.zeros(1, np.int64), words)


def get_byte_count(stream: BitStream) -> int:
    return (int(stream.position[0]) + 7) // 8


def flush_bit_writer(stream: BitStream) -> bytes:
    return stream.words.view(np.uint8)[: get_byte_count(stream)].tobytes()


def check_bit_reader_end(stream: BitStream, byte_count: int) -> None:
    if get_byte_count(stream) != byte_count:
        raise CorruptFileError(f"a block has {byte_count} bytes of raw bits, but uses {get_byte_count(stream)}")


@inline
def code_bits(stream: BitStream, value: int, width: int) -> int:
    """Write or read an unsigned field of 0 to `MAX_FIELD_WIDTH` bits. Past the end, a reader gets arbitrary bits."""
    position = load_scalar(stream.position, 0)
    store(stream.position, 0, position + width)
    index = min(position >> 5, len(stream.words) - _PADDING_WORD_COUNT)
    low_word = np.int64(load_scalar(stream.words, index))
    if stream.is_encoder:
        shifted = value << (position & 31)
        store(stream.words, index, low_word | shifted)
        store(stream.words, index + 1, shifted >> 32)
        return value
    window = low_word | np.int64(load_scalar(stream.words, index + 1)) << 32
    return window >> (position & 31) & (1 << width) - 1


@kernel
def code_fields(stream: BitStream, values: Array, widths: Array) -> None:
    """Write or read int64 `values`, each of uint8 `widths` bits, 63 at most."""
    for index in range(values.size):
        value = load_scalar(values, index)
        width: Any = np.int64(load_scalar(widths, index))
        low_width = min(width, MAX_FIELD_WIDTH)
        field = code_bits(stream, value & (1 << low_width) - 1, low_width)
        if width > low_width:
            field |= code_bits(stream, (value & (1 << width) - 1) >> low_width, width - low_width) << low_width
        store(values, index, field)
