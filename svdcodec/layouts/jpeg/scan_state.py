"""What the reader and the writer of a scan share: Huffman tables, parameters, and the state between stripes.

A scan's *deviations* are one byte for each of its blocks, and hold the choices that T.81 leaves to an encoder.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.jpeg_markers import Marker
from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import load, maximum, to_bitmask
from svdcodec.layouts.jpeg.markers import COEFFICIENT_COUNT, MAX_COMPONENT_COUNT, Frame, Scan
from svdcodec.layouts.jpeg.stripes import count_scan_blocks

PADDING_MASK = 0x7F
"""In a deviation: the inverse of the padding bits after the block, if it ends a restart interval or the scan."""
EOB_RUN_BREAK = 0x80
"""In a deviation: the pending EOB run ends before the block, although the block could extend it."""

ZERO_RUN_SYMBOL = 0xF0
MAX_CODE_LENGTH = 16
MAX_EOB_RUN = (1 << 15) - 1
LOOKUP_BITS = 10

# A Huffman table is an int32 row of four parts. An entry is `value << 8 | code length`.
LOOKUP_OFFSET = 0
"""By the next `LOOKUP_BITS` bits: a symbol's entry, or for a longer code the first candidate's index and length 0."""
CODE_END_OFFSET = LOOKUP_OFFSET + (1 << LOOKUP_BITS)
"""By code index: the first 16-bit prefix after the code. A sentinel follows the last code."""
SYMBOL_OFFSET = CODE_END_OFFSET + 257
"""By code index: the symbol's entry. The sentinel's is 0."""
CODE_OFFSET = SYMBOL_OFFSET + 257
"""By symbol: the code's entry, or 0."""
TABLE_SIZE = CODE_OFFSET + 256

SCAN_STATE = np.dtype(
    [
        ("spectral_start", np.int64),
        ("spectral_end", np.int64),
        ("is_refinement", np.int64),
        ("point_transform", np.int64),
        ("max_eob_run", np.int64),
        ("block_count", np.int64),
        ("interval_block_count", np.int64),
        ("block_index", np.int64),
        ("interval_end", np.int64),
        ("bit_position", np.int64),
        ("bit_buffer", np.int64),
        ("eob_run", np.int64),
        ("is_run_extensible", np.int64),
        ("dc_predictors", np.int64, (MAX_COMPONENT_COUNT,)),
    ]
)
type ScanState = Any
"""A record of `SCAN_STATE`."""


@lru_cache(maxsize=64)
def build_huffman_table(definition: bytes) -> Array:
    """Expand 16 code counts and the symbols, which `markers` has validated, to a row of `TABLE_SIZE` entries."""
    fields = np.frombuffer(definition, np.uint8).astype(np.int32)
    symbols = fields[MAX_CODE_LENGTH:]
    lengths = np.repeat(np.arange(1, MAX_CODE_LENGTH + 1), fields[:MAX_CODE_LENGTH])
    code_ends = np.cumsum(1 << (MAX_CODE_LENGTH - lengths))
    codes = (code_ends >> (MAX_CODE_LENGTH - lengths)) - 1
    table = np.zeros(TABLE_SIZE, np.int32)
    table[CODE_END_OFFSET:SYMBOL_OFFSET] = 1 << MAX_CODE_LENGTH
    table[CODE_END_OFFSET : CODE_END_OFFSET + len(symbols)] = code_ends
    table[SYMBOL_OFFSET : SYMBOL_OFFSET + len(symbols)] = symbols << 8 | lengths
    table[CODE_OFFSET + symbols] = codes << 8 | lengths
    prefixes = np.arange(1 << LOOKUP_BITS) << (MAX_CODE_LENGTH - LOOKUP_BITS)
    code_indices = np.searchsorted(code_ends, prefixes, side="right")
    is_short = code_indices < fields[:LOOKUP_BITS].sum()
    table[LOOKUP_OFFSET:CODE_END_OFFSET] = np.where(is_short, table[SYMBOL_OFFSET + code_indices], code_indices << 8)
    return table


def _find_max_eob_run(frame: Frame, scan: Scan) -> int:
    """Return the longest EOB run for which the scan's AC table has a symbol."""
    if frame.marker != Marker.SOF_PROGRESSIVE:
        return 1
    symbols = scan.huffman_tables[1][MAX_CODE_LENGTH:]
    exponent = max((symbol >> 4 for symbol in symbols if symbol & 15 == 0 and symbol != ZERO_RUN_SYMBOL), default=0)
    return (2 << exponent) - 1


class ScanCoder:
    """The arguments of a scan's kernel that persist from stripe to stripe."""

    def __init__(self, frame: Frame, scan: Scan) -> None:
        self.component_indices = scan.component_indices
        self.tables = np.stack([build_huffman_table(definition) for definition in scan.huffman_tables])
        components = [frame.components[index] for index in scan.component_indices]
        block_counts = [component.horizontal_factor * component.vertical_factor for component in components]
        self.mcu_components = np.repeat(np.arange(len(components)), block_counts if len(components) > 1 else 1)
        """For each block of an MCU, the position of its component in the scan."""
        self.block_count = count_scan_blocks(frame, scan.component_indices)
        self.state = np.zeros(1, SCAN_STATE)
        self.state["spectral_start"] = scan.spectral_start
        self.state["spectral_end"] = scan.spectral_end
        self.state["is_refinement"] = scan.is_refinement
        self.state["point_transform"] = scan.point_transform
        self.state["max_eob_run"] = _find_max_eob_run(frame, scan)
        self.state["block_count"] = self.block_count
        interval_block_count = scan.restart_interval * len(self.mcu_components) or self.block_count
        self.state["interval_block_count"] = interval_block_count
        self.state["interval_end"] = min(interval_block_count, self.block_count)


@inline
def start_interval(state: ScanState) -> None:
    """Reset what a restart marker resets."""
    state.interval_end = min(state.interval_end + state.interval_block_count, state.block_count)
    state.eob_run = 0
    state.is_run_extensible = 0
    for component in range(MAX_COMPONENT_COUNT):
        state.dc_predictors[component] = 0


@inline
def get_ac_band_mask(state: ScanState) -> int:
    """Return a bit for each AC coefficient of the scan."""
    return (-1 << max(state.spectral_start, 1)) & ~(-2 << state.spectral_end)


@inline
def find_magnitudes_above(coefficients: Array, block_offset: int, threshold: int) -> int:
    """Return a bit for each coefficient of the block whose magnitude exceeds `threshold`."""
    block = load(coefficients, block_offset, COEFFICIENT_COUNT)
    return to_bitmask(maximum(block, 0 - block) > threshold)
