"""Masks and outlier corrections, under an adaptive binary range coder."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.errors import CorruptFileError
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.simd import load_scalar, store

MAX_CORRECTION = 127

_LOW, _HIGH, _CODE, _POSITION = range(4)
_STATE_BYTE_COUNT = 4
_COUNT_BITS = 10
_COUNT_MASK = (1 << _COUNT_BITS) - 1
_PROBABILITY_BITS = 21
_RATES = (1 << 17) // (2 * np.arange(_COUNT_MASK + 1) + 3)
"""65,536 / (count + 1.5): a counter is the running mean of its bits."""
_MAX_BYTES_PER_BIT = 4

_ROW_CONTEXT_COUNT = 2
_MASK_CONTEXT_COUNT = 1 << 12
_CELL_WIDTH = 8
_DENSITY_CLASSES = np.searchsorted([1, 2, 4, 8, 16, 32, 64], np.arange(257), "right")
"""The class, 0 to 7, of a density in 256ths."""
_POSITION_CONTEXTS = _ROW_CONTEXT_COUNT + 8 * 8
_SIGN_CONTEXTS = _POSITION_CONTEXTS + (_CELL_WIDTH + 2) * 4 * 2
_MAGNITUDE_CONTEXTS = _SIGN_CONTEXTS + 27
_MAGNITUDE_CONTEXT_COUNT = 4


class BinaryCoder(NamedTuple):
    is_encoder: bool
    state: Array
    """int64: the interval's inclusive bounds, a decoder's 32 bits of code, and the position in `data`."""
    data: Array
    """uint8. A decoder reads the last byte, a zero, for ever."""


def create_binary_encoder(max_bit_count: int) -> BinaryCoder:
    data = np.empty(_MAX_BYTES_PER_BIT * max_bit_count + 1, np.uint8)
    return BinaryCoder(True, np.array([0, 0xFFFFFFFF, 0, 0], np.int64), data)


def flush_binary_encoder(coder: BinaryCoder) -> bytes:
    """End with the top byte of the interval's upper bound: followed by zeros, it lies in the interval."""
    return coder.data[: coder.state[_POSITION]].tobytes() + bytes([coder.state[_HIGH] >> 24])


def create_binary_decoder(data: bytes) -> BinaryCoder:
    padded = bytearray(data) + bytes(_STATE_BYTE_COUNT)
    state = np.array([0, 0xFFFFFFFF, int.from_bytes(padded[:_STATE_BYTE_COUNT]), _STATE_BYTE_COUNT], np.int64)
    return BinaryCoder(False, state, np.frombuffer(padded, np.uint8))


def check_binary_decoder_end(coder: BinaryCoder) -> None:
    if coder.state[_POSITION] != len(coder.data) - 1:
        raise CorruptFileError("a block's mask or corrections do not end with their stream")


def _create_counters(count: int) -> Array:
    """A counter holds the probability of a 1 above the number of bits that it has seen."""
    return np.full(count, 1 << _PROBABILITY_BITS - 1 + _COUNT_BITS, np.int32)


@helper
def _shift_bytes(coder: BinaryCoder) -> None:
    state = coder.state
    while state[_LOW] >> 24 == state[_HIGH] >> 24:
        index = min(state[_POSITION], len(coder.data) - 1)
        if coder.is_encoder:
            coder.data[index] = state[_LOW] >> 24
        state[_POSITION] += 1
        state[_CODE] = state[_CODE] << 8 & 0xFFFFFFFF | coder.data[index]
        state[_LOW] = state[_LOW] << 8 & 0xFFFFFFFF
        state[_HIGH] = state[_HIGH] << 8 & 0xFFFFFFFF | 255


@inline
def _code_bit(coder: BinaryCoder, counters: Array, context: int, bit: bool) -> bool:
    counter = np.int64(load_scalar(counters, context))
    probability = counter >> _COUNT_BITS
    count = counter & _COUNT_MASK
    low = load_scalar(coder.state, _LOW)
    high = load_scalar(coder.state, _HIGH)
    middle = low + ((high - low) * probability >> _PROBABILITY_BITS)
    if not coder.is_encoder:
        bit = load_scalar(coder.state, _CODE) <= middle
    rate = load_scalar(_RATES, count)
    if bit:
        high = middle
        probability += ((1 << _PROBABILITY_BITS) - 1 - probability) * rate >> 16
    else:
        low = middle + 1
        probability -= probability * rate >> 16
    store(counters, context, probability << _COUNT_BITS | min(count + 1, _COUNT_MASK))
    store(coder.state, _LOW, low)
    store(coder.state, _HIGH, high)
    if low >> 24 == high >> 24:
        _shift_bytes(coder)
    return bit


@inline
def _get_cell(planes: Array, plane: int, y: int, x: int) -> int:
    """Return a cell, or 0 outside the array."""
    _, height, width = planes.shape
    if plane < 0 or not 0 <= y < height or not 0 <= x < width:
        return 0
    return np.int64(load_scalar(planes, (plane * height + y) * width + x))  # type: ignore[return-value]


@kernel
def _code_mask(coder: BinaryCoder, counters: Array, mask: Array, lag: int) -> None:
    plane_count, height, width = mask.shape
    is_copy = False
    for plane in range(plane_count):
        reference = plane - lag
        for y in range(height):
            # A row may repeat that of the reference plane or, without one, the row above.
            start = (plane * height + y) * width
            source_plane = reference if reference >= 0 else plane
            source_y = y if reference >= 0 else y - 1
            context = np.int64(is_copy)
            is_copy = True
            for x in range(width * coder.is_encoder):
                is_copy &= load_scalar(mask, start + x) == _get_cell(mask, source_plane, source_y, x)
            is_copy = _code_bit(coder, counters, context, is_copy)
            if is_copy:
                for x in range(width):
                    store(mask, start + x, _get_cell(mask, source_plane, source_y, x))
                continue
            left = 0
            above = _get_cell(mask, plane, y - 1, 0) << 1 | _get_cell(mask, plane, y - 1, 1)
            behind = _get_cell(mask, reference, y, 0)
            for x in range(width):
                above = above << 1 & 15 | _get_cell(mask, plane, y - 1, x + 2)
                behind = behind << 1 & 7 | _get_cell(mask, reference, y, x + 1)
                context = left | above << 2 | behind << 6 | _get_cell(mask, plane, y - 2, x) << 9
                context |= _get_cell(mask, reference, y - 1, x) << 10 | _get_cell(mask, reference, y + 1, x) << 11
                bit = _code_bit(coder, counters, _ROW_CONTEXT_COUNT + context, load_scalar(mask, start + x) != 0)
                store(mask, start + x, bit)
                left = left << 1 & 3 | bit


def code_mask(coder: BinaryCoder, mask: Array, lag: int) -> None:
    """Write or read the C-contiguous bool `mask`[plane, row, column], given the plane `lag` before each."""
    _code_mask(coder, _create_counters(_ROW_CONTEXT_COUNT + _MASK_CONTEXT_COUNT), mask.view(np.uint8), lag)


@helper
def _code_correction(coder: BinaryCoder, counters: Array, corrections: Array, plane: int, y: int, x: int) -> int:
    """Write or read a correction that is not zero: its sign, then its magnitude in unary."""
    value = _get_cell(corrections, plane, y, x)
    context = (
        13 + np.sign(_get_cell(corrections, plane, y, x - 1)) + 3 * np.sign(_get_cell(corrections, plane, y - 1, x))
    )
    context += 9 * np.sign(_get_cell(corrections, plane - 1, y, x))
    is_negative = _code_bit(coder, counters, _SIGN_CONTEXTS + context, value < 0)
    magnitude = 1
    while magnitude < MAX_CORRECTION:
        context = _MAGNITUDE_CONTEXTS + min(magnitude, _MAGNITUDE_CONTEXT_COUNT) - 1
        if not _code_bit(coder, counters, context, abs(value) > magnitude):
            break
        magnitude += 1
    return -magnitude if is_negative else magnitude


@inline
def _count_corrections(corrections: Array, start: int, count: int) -> int:
    total = 0
    for index in range(start, start + count):
        total += load_scalar(corrections, index) != 0
    return total


@helper
def _code_cell(
    coder: BinaryCoder, counters: Array, corrections: Array, history: Array, plane: int, y: int, first_x: int
) -> int:
    """Write or read the corrections of a cell that has some. Return their number."""
    _, height, width = corrections.shape
    stop = min(first_x + _CELL_WIDTH, width)
    count = 0
    is_corrected = False
    for x in range(first_x, stop):
        index = (plane * height + y) * width + x
        context = _CELL_WIDTH + is_corrected if count else stop - 1 - x
        context = context * 4 + (load_scalar(_DENSITY_CLASSES, load_scalar(history, y * width + x) >> 8) >> 1)
        context = context * 2 + (y > 0 and load_scalar(corrections, index - width) != 0)
        is_corrected = _code_bit(coder, counters, _POSITION_CONTEXTS + context, load_scalar(corrections, index) != 0)
        if is_corrected:
            store(corrections, index, _code_correction(coder, counters, corrections, plane, y, x))
            count += 1
    return count


@kernel
def _code_corrections(coder: BinaryCoder, counters: Array, corrections: Array, history: Array, nearby: Array) -> None:
    """Code cells of `_CELL_WIDTH` samples. Densities are in 65,536ths.

    `history`[row, column] is the density in earlier planes, padded by a cell. `nearby`[cell] is that in this plane.
    """
    plane_count, height, width = corrections.shape
    is_empty = False
    for plane in range(plane_count):
        nearby[:] = 0
        for y in range(height):
            start = (plane * height + y) * width
            is_empty = _code_bit(
                coder,
                counters,
                np.int64(is_empty),
                coder.is_encoder and _count_corrections(corrections, start, width) == 0,
            )
            density = np.int64(load_scalar(nearby, 0))
            for cell in range(0 if is_empty else len(nearby)):
                x = cell * _CELL_WIDTH
                density = (
                    density + 2 * load_scalar(nearby, cell) + load_scalar(nearby, min(cell + 1, len(nearby) - 1)) >> 2
                )
                earlier_density = 0
                for offset in range(_CELL_WIDTH):
                    earlier_density += load_scalar(history, y * width + x + offset)
                context = load_scalar(_DENSITY_CLASSES, earlier_density >> 11) * 8 + load_scalar(
                    _DENSITY_CLASSES, density >> 8
                )
                has_some = (
                    coder.is_encoder and _count_corrections(corrections, start + x, min(width - x, _CELL_WIDTH)) > 0
                )
                count = 0
                if _code_bit(coder, counters, _ROW_CONTEXT_COUNT + context, has_some):
                    count = _code_cell(coder, counters, corrections, history, plane, y, x)
                density += (count << 13) - density >> 2
                store(nearby, cell, density)
        rate = np.int32(256 // min(plane + 4, 32))
        for index in range(height * width):
            target = 1 << 16 if load_scalar(corrections, plane * height * width + index) else 0
            store(
                history,
                index,
                load_scalar(history, index)
                + np.int32(np.int32(np.int32(target - load_scalar(history, index)) * rate) >> 8),
            )


def code_corrections(coder: BinaryCoder, corrections: Array) -> None:
    """Write or read the C-contiguous int8 `corrections`[plane, row, column]. A decoder passes zeros."""
    _, height, width = corrections.shape
    counters = _create_counters(_MAGNITUDE_CONTEXTS + _MAGNITUDE_CONTEXT_COUNT)
    history = np.zeros(height * width + _CELL_WIDTH, np.int32)
    _code_corrections(coder, counters, corrections, history, np.zeros(-(-width // _CELL_WIDTH), np.int32))
