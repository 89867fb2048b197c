"""Huffman encoding of sequential and progressive scans, one stripe at a time.

Any int16 coefficients are memory-safe. A symbol that its table lacks is written as no bits.
"""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.simd import count_trailing_zeros, get_bit_length, load_scalar, store
from svdcodec.layouts.jpeg.bit_io import clear_lowest_bit, put_bits
from svdcodec.layouts.jpeg.markers import COEFFICIENT_COUNT, Frame, Scan
from svdcodec.layouts.jpeg.scan_state import (
    CODE_OFFSET,
    EOB_RUN_BREAK,
    MAX_EOB_RUN,
    PADDING_MASK,
    TABLE_SIZE,
    ZERO_RUN_SYMBOL,
    ScanCoder,
    ScanState,
    find_magnitudes_above,
    get_ac_band_mask,
    start_interval,
)
from svdcodec.layouts.jpeg.stripes import build_scan_order

MAX_BLOCK_BYTES = 264
"""64 codes of 16 bits with amplitudes of 15, an EOB run, padding and a restart marker."""
_MAX_MCU_BLOCKS = 64
_FLUSH_BYTES = 4096
_FIRST_RESTART_MARKER = 0xD0

type BitWriter = tuple[int, int]


class _Buffers(NamedTuple):
    tables: Array
    unstuffed: Array
    """uint8: the bits that have not yet been copied to the output."""
    corrections: Array
    """int64: the correction bits of each block in the pending EOB run, below a leading 1 bit."""


@inline
def _put_symbol(
    buffers: _Buffers, writer: BitWriter, table_offset: int, symbol: int, bits: int, bit_count: int
) -> BitWriter:
    """Append the code of `symbol`, then the lowest `bit_count` bits of `bits`."""
    entry = np.int64(load_scalar(buffers.tables, table_offset + CODE_OFFSET + symbol))
    code_and_bits = entry >> 8 << bit_count | bits & ~(-1 << bit_count)
    return put_bits(buffers.unstuffed, writer, code_and_bits, (entry & 255) + bit_count)


@inline
def _put_amplitude(buffers: _Buffers, writer: BitWriter, table_offset: int, run: int, value: int) -> BitWriter:
    size = get_bit_length(abs(value) & 0x7FFF)
    return _put_symbol(buffers, writer, table_offset, run << 4 | size, value + (value >> 63), size)


@inline
def _put_corrections(buffers: _Buffers, writer: BitWriter, corrections: int) -> BitWriter:
    """Append the 0 to 63 bits below the leading 1 bit of `corrections`."""
    bit_count = get_bit_length(corrections) - 1
    if bit_count > 32:
        writer = put_bits(buffers.unstuffed, writer, corrections >> 32 & ~(-1 << (bit_count - 32)), bit_count - 32)
        bit_count = 32
    return put_bits(buffers.unstuffed, writer, corrections & ~(-1 << bit_count), bit_count)


@helper
def _flush_eob_run(state: ScanState, buffers: _Buffers, writer: BitWriter) -> BitWriter:
    """Write the pending EOB run of a progressive AC scan, which is not empty."""
    exponent = get_bit_length(state.eob_run) - 1
    writer = _put_symbol(buffers, writer, TABLE_SIZE, exponent << 4, state.eob_run, exponent)
    for index in range(state.eob_run * state.is_refinement):
        writer = _put_corrections(buffers, writer, load_scalar(buffers.corrections, index))
    state.eob_run = 0
    return writer


@inline
def _write_dc(state: ScanState, buffers: _Buffers, writer: BitWriter, component: int, coefficient: int) -> BitWriter:
    value = coefficient >> state.point_transform
    if state.is_refinement:
        return put_bits(buffers.unstuffed, writer, value & 1, 1)
    difference = value - state.dc_predictors[component]
    state.dc_predictors[component] = value
    return _put_amplitude(buffers, writer, 2 * component * TABLE_SIZE, 0, difference)


@inline
def _write_ac_first(
    state: ScanState, buffers: _Buffers, writer: BitWriter, table_offset: int, coefficients: Array, offset: int
) -> BitWriter:
    point_transform = state.point_transform
    threshold = (1 << point_transform) - 1
    nonzero = find_magnitudes_above(coefficients, offset, threshold) & get_ac_band_mask(state)
    if state.eob_run and nonzero:
        writer = _flush_eob_run(state, buffers, writer)
    next_index = max(state.spectral_start, 1)
    while nonzero:
        index = count_trailing_zeros(nonzero)
        nonzero = clear_lowest_bit(nonzero)
        run = index - next_index
        next_index = index + 1
        while run > 15:
            writer = _put_symbol(buffers, writer, table_offset, ZERO_RUN_SYMBOL, 0, 0)
            run -= 16
        coefficient = np.int64(load_scalar(coefficients, offset + index))
        value = (coefficient + (coefficient >> 63 & threshold)) >> point_transform  # rounds toward zero
        writer = _put_amplitude(buffers, writer, table_offset, run, value)
    if next_index <= state.spectral_end:
        if state.spectral_start == 0:
            return _put_symbol(buffers, writer, table_offset, 0, 0, 0)
        state.eob_run += 1
    return writer


@helper
def _write_ac_refinement(
    state: ScanState, buffers: _Buffers, writer: BitWriter, coefficients: Array, offset: int
) -> BitWriter:
    point_transform = state.point_transform
    band = get_ac_band_mask(state)
    nonzero = find_magnitudes_above(coefficients, offset, (1 << point_transform) - 1) & band
    newly_nonzero = nonzero & ~find_magnitudes_above(coefficients, offset, (2 << point_transform) - 1)
    if state.eob_run and newly_nonzero:
        writer = _flush_eob_run(state, buffers, writer)
    has_eob = get_bit_length(newly_nonzero) <= state.spectral_end
    next_index = state.spectral_start
    run = 0
    corrections = 1
    while nonzero:
        index = count_trailing_zeros(nonzero)
        nonzero = clear_lowest_bit(nonzero)
        run += index - next_index
        next_index = index + 1
        while run > 15 and newly_nonzero >> index:
            writer = _put_symbol(buffers, writer, TABLE_SIZE, ZERO_RUN_SYMBOL, 0, 0)
            writer = _put_corrections(buffers, writer, corrections)
            corrections = 1
            run -= 16
        coefficient = np.int64(load_scalar(coefficients, offset + index))
        if newly_nonzero >> index & 1:
            writer = _put_symbol(buffers, writer, TABLE_SIZE, run << 4 | 1, ~coefficient >> 63, 1)
            writer = _put_corrections(buffers, writer, corrections)
            corrections = 1
            run = 0
        else:
            corrections = corrections << 1 | abs(coefficient) >> point_transform & 1
    if has_eob:
        store(buffers.corrections, state.eob_run, corrections)
        state.eob_run += 1
    return writer


@helper
def _stuff_bytes(unstuffed: Array, byte_count: int, output: Array, output_size: int) -> int:
    """Append `byte_count` bytes to `output`, with a zero after each 0xFF. Return the new `output_size`."""
    for index in range(byte_count):
        byte = load_scalar(unstuffed, index)
        store(output, output_size, byte)
        store(output, output_size + 1, 0)
        output_size += 1 + (byte == 0xFF)
    return output_size


@kernel
def _write_blocks(
    states: Array,
    buffers: _Buffers,
    mcu_components: Array,
    scan_order: Array,
    deviations: Array,
    coefficients: Array,
    output: Array,
) -> int:
    """Encode the blocks in `scan_order`. Return the number of complete bytes in `output`."""
    state = states[0]
    writer = (state.bit_buffer, state.bit_position)
    output_size = 0
    for mcu_index in range(len(scan_order)):
        deviation = 0
        for slot in range(len(mcu_components)):
            component = load_scalar(mcu_components, slot)
            offset = load_scalar(scan_order, mcu_index * len(mcu_components) + slot) * COEFFICIENT_COUNT
            deviation = load_scalar(deviations, state.block_index)
            state.block_index += 1
            if state.eob_run and (deviation & EOB_RUN_BREAK or state.eob_run == state.max_eob_run):
                writer = _flush_eob_run(state, buffers, writer)
            if state.spectral_start == 0:
                writer = _write_dc(state, buffers, writer, component, load_scalar(coefficients, offset))
            if state.spectral_end == 0:
                continue
            if state.is_refinement:
                writer = _write_ac_refinement(state, buffers, writer, coefficients, offset)
            else:
                writer = _write_ac_first(state, buffers, writer, (2 * component + 1) * TABLE_SIZE, coefficients, offset)
        is_interval_end = state.block_index == state.interval_end
        if is_interval_end:
            if state.eob_run:
                writer = _flush_eob_run(state, buffers, writer)
            padding_count = -writer[1] & 7
            padding = ~deviation & PADDING_MASK & ~(-1 << padding_count)
            writer = put_bits(buffers.unstuffed, writer, padding, padding_count)
        bit_buffer, bit_position = writer
        if is_interval_end or bit_position > 8 * _FLUSH_BYTES or mcu_index == len(scan_order) - 1:
            output_size = _stuff_bytes(buffers.unstuffed, bit_position >> 3, output, output_size)
            writer = (bit_buffer, bit_position & 7)
        if is_interval_end and state.block_index < state.block_count:
            interval_index = state.block_index // state.interval_block_count - 1
            store(output, output_size, 0xFF)
            store(output, output_size + 1, _FIRST_RESTART_MARKER + (interval_index & 7))
            output_size += 2
            start_interval(state)
    state.bit_buffer, state.bit_position = writer
    return output_size


class ScanWriter(ScanCoder):
    def __init__(self, frame: Frame, scan: Scan, deviations: Array) -> None:
        """`deviations` has a uint8 for each block of the scan."""
        super().__init__(frame, scan)
        self.deviations = deviations
        corrections = np.empty(min(self.block_count, MAX_EOB_RUN) if scan.is_refinement else 0, np.int64)
        unstuffed = np.empty(_FLUSH_BYTES + (_MAX_MCU_BLOCKS + 1) * MAX_BLOCK_BYTES + corrections.nbytes, np.uint8)
        self.buffers = _Buffers(self.tables, unstuffed, corrections)

    def write_stripe(self, stripe: Frame, coefficients: Array) -> bytes:
        """Return the scan's next bytes. Bits of an incomplete byte or EOB run follow with the next stripe."""
        scan_order = build_scan_order(stripe, self.component_indices)
        output = np.empty(2 * (scan_order.size * MAX_BLOCK_BYTES + len(self.buffers.unstuffed)), np.uint8)
        arguments = (self.state, self.buffers, self.mcu_components, scan_order, self.deviations, coefficients)
        return output[: _write_blocks(*arguments, output)].tobytes()
