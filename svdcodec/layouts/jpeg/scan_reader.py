"""Huffman decoding of sequential and progressive scans, one stripe at a time.

The input is hostile. The kernels are memory-safe and do bounded work for each block, but they do not detect every
violation of T.81: the encoder accepts a scan only if `scan_writer` reproduces its bytes.
"""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.simd import count_trailing_zeros, load_scalar, store
from svdcodec.layouts.jpeg.bit_io import WORD_BYTES, clear_lowest_bit, get_top_bits, peek_bits
from svdcodec.layouts.jpeg.markers import COEFFICIENT_COUNT, Frame, Scan, UnsupportedJpegError
from svdcodec.layouts.jpeg.scan_state import (
    CODE_END_OFFSET,
    EOB_RUN_BREAK,
    LOOKUP_BITS,
    LOOKUP_OFFSET,
    MAX_CODE_LENGTH,
    SYMBOL_OFFSET,
    TABLE_SIZE,
    ZERO_RUN_SYMBOL,
    ScanCoder,
    ScanState,
    find_magnitudes_above,
    get_ac_band_mask,
    start_interval,
)
from svdcodec.layouts.jpeg.stripes import allocate_coefficients, build_scan_order

_INVALID_POSITION = 1 << 60
"""A bit position past the end of any data, which marks a decoding error."""
_RESTART_MARKER_BITS = 16


@inline
def _decode_symbol(tables: Array, table_offset: int, window: int) -> tuple[int, int]:
    """Return the symbol at the top of `window` and its code length. An unassigned code gives (0, 0)."""
    entry = np.int64(load_scalar(tables, table_offset + LOOKUP_OFFSET + get_top_bits(window, LOOKUP_BITS)))
    if entry & 255 == 0:
        index = table_offset + (entry >> 8)
        while get_top_bits(window, MAX_CODE_LENGTH) >= load_scalar(tables, CODE_END_OFFSET + index):
            index += 1
        entry = np.int64(load_scalar(tables, SYMBOL_OFFSET + index))
    return entry >> 8, entry & 255  # type: ignore[return-value]


@inline
def _decode_amplitude(window: int, size: int) -> int:
    """T.81 F.2.2.1: EXTEND of the top `size` bits."""
    return get_top_bits(window, size) - (~window >> 63 & (1 << size) - 1)


@inline
def _start_eob_run(state: ScanState, deviations: Array, window: int, exponent: int, is_block_empty: bool) -> None:
    """Read an EOB run's length from `window`, and record whether the previous run could have included this block."""
    if is_block_empty and state.is_run_extensible:
        store(deviations, state.block_index, EOB_RUN_BREAK)
    state.eob_run = (1 << exponent) + get_top_bits(window, exponent)
    state.is_run_extensible = state.eob_run < state.max_eob_run


@inline
def _read_dc(state: ScanState, data: Array, tables: Array, component: int, coefficients: Array, offset: int) -> None:
    window = peek_bits(data, state.bit_position)
    if state.is_refinement:
        store(coefficients, offset, load_scalar(coefficients, offset) | (window < 0) << state.point_transform)
        state.bit_position += 1
        return
    symbol, length = _decode_symbol(tables, 2 * component * TABLE_SIZE, window)
    size = symbol & 15
    state.dc_predictors[component] += _decode_amplitude(window << length, size)
    store(coefficients, offset, state.dc_predictors[component] << state.point_transform)
    state.bit_position = state.bit_position + length + size if length else _INVALID_POSITION


@inline
def _read_ac_first(
    state: ScanState, data: Array, tables: Array, table_offset: int, deviations: Array, coefficients: Array, offset: int
) -> None:
    first_index = max(state.spectral_start, 1)
    last_index = state.spectral_end
    point_transform = state.point_transform
    position = state.bit_position
    window = peek_bits(data, position)
    index = first_index
    while index <= last_index:
        # Reloading from the old position keeps the load off the dependency chain of the table lookup.
        refilled_window = peek_bits(data, position)
        symbol, length = _decode_symbol(tables, table_offset, window)
        size = symbol & 15
        if size == 0 and symbol != ZERO_RUN_SYMBOL:
            _start_eob_run(state, deviations, refilled_window << length, symbol >> 4, index == first_index)
            state.bit_position = position + length + (symbol >> 4) if length else _INVALID_POSITION
            return
        index += symbol >> 4
        amplitude = _decode_amplitude(refilled_window << length, size)
        store(coefficients, offset + min(index, last_index), amplitude << point_transform)
        index += 1
        window = refilled_window << (length + size)
        position += length + size
    state.is_run_extensible = 0
    state.bit_position = position


@inline
def _read_corrections(state: ScanState, data: Array, coefficients: Array, offset: int, mask: int) -> None:
    """Read one more magnitude bit for each coefficient in `mask`."""
    position = state.bit_position
    while mask:
        index = offset + count_trailing_zeros(mask)
        value = load_scalar(coefficients, index)
        increment = get_top_bits(peek_bits(data, position), 1) << state.point_transform
        store(coefficients, index, value + (increment if value > 0 else -increment))
        position += 1
        mask = clear_lowest_bit(mask)
    state.bit_position = position


@helper
def _read_ac_refinement(
    state: ScanState, data: Array, tables: Array, deviations: Array, coefficients: Array, offset: int
) -> None:
    band = get_ac_band_mask(state)
    nonzero = find_magnitudes_above(coefficients, offset, 0)
    remaining = band
    while remaining and state.eob_run == 0:
        window = peek_bits(data, state.bit_position)
        symbol, length = _decode_symbol(tables, TABLE_SIZE, window)
        window <<= length
        size = symbol & 15
        if size == 0 and symbol != ZERO_RUN_SYMBOL:
            _start_eob_run(state, deviations, window, symbol >> 4, remaining == band)
            state.bit_position = state.bit_position + length + (symbol >> 4) if length else _INVALID_POSITION
            break
        zeros = remaining & ~nonzero
        for _ in range(symbol >> 4):
            zeros = clear_lowest_bit(zeros)
        if zeros == 0:
            state.bit_position = _INVALID_POSITION
            return
        index = count_trailing_zeros(zeros)
        state.bit_position += length + size
        state.is_run_extensible = 0
        _read_corrections(state, data, coefficients, offset, remaining & nonzero & ~(-1 << index))
        store(coefficients, offset + index, _decode_amplitude(window, size) << state.point_transform)
        remaining &= -2 << index
    _read_corrections(state, data, coefficients, offset, remaining & nonzero)


@inline
def _end_interval(state: ScanState, data: Array, deviations: Array) -> None:
    """Record the padding bits after the last block, and skip the restart marker, if one follows."""
    padding_count = -state.bit_position & 7
    inverse_padding = get_top_bits(~peek_bits(data, state.bit_position), padding_count)
    store(deviations, state.block_index - 1, load_scalar(deviations, state.block_index - 1) | inverse_padding)
    state.bit_position += padding_count
    if state.block_index < state.block_count:
        state.bit_position += _RESTART_MARKER_BITS
        start_interval(state)


@kernel
def _read_blocks(
    states: Array,
    data: Array,
    tables: Array,
    mcu_components: Array,
    scan_order: Array,
    deviations: Array,
    coefficients: Array,
) -> bool:
    """Decode the blocks in `scan_order`. Return False at an invalid code or at the end of `data`."""
    state = states[0]
    bit_count = 8 * (len(data) - WORD_BYTES)
    for mcu_index in range(len(scan_order)):
        for slot in range(len(mcu_components)):
            component = load_scalar(mcu_components, slot)
            offset = load_scalar(scan_order, mcu_index * len(mcu_components) + slot) * COEFFICIENT_COUNT
            if state.spectral_start == 0:
                _read_dc(state, data, tables, component, coefficients, offset)
            if state.spectral_end > 0:
                if state.is_refinement:
                    _read_ac_refinement(state, data, tables, deviations, coefficients, offset)
                elif state.eob_run == 0:
                    _read_ac_first(
                        state, data, tables, (2 * component + 1) * TABLE_SIZE, deviations, coefficients, offset
                    )
                state.eob_run = max(state.eob_run - 1, 0)
            state.block_index += 1
        if state.block_index == state.interval_end:
            _end_interval(state, data, deviations)
        if state.bit_position > bit_count:
            return False
    return True


class ScanReader(ScanCoder):
    def __init__(self, frame: Frame, scan: Scan, jpeg: bytes) -> None:
        super().__init__(frame, scan)
        # Restart markers need no escape here, because their positions follow from the block count.
        unstuffed = jpeg[scan.data_start : scan.data_end].replace(b"\xff\x00", b"\xff")
        self.data = np.frombuffer(unstuffed + bytes(WORD_BYTES), np.uint8)
        self.deviations = np.zeros(self.block_count, np.uint8)

    def read_stripe(self, stripe: Frame, coefficients: Array) -> None:
        """Add this scan's part of the next stripe to `coefficients`, and to `self.deviations`."""
        scan_order = build_scan_order(stripe, self.component_indices)
        arguments = (self.state, self.data, self.tables, self.mcu_components, scan_order, self.deviations)
        if not _read_blocks(*arguments, coefficients):
            raise UnsupportedJpegError(f"the scan data is invalid or ends at block {self.state['block_index'][0]}")


def read_coefficients(readers: list[ScanReader], stripe: Frame) -> Array:
    """Return the next stripe's coefficients, given a reader for each scan."""
    coefficients = allocate_coefficients(stripe)
    for reader in readers:
        reader.read_stripe(stripe, coefficients)
    return coefficients
