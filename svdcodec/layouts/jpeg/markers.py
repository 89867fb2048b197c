"""The marker syntax of ITU-T T.81: segments, the frame header, tables and scan headers.

Scan data contains no marker but RSTn, so a JPEG parses to the same structure with or without it.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from svdcodec.format.jpeg_markers import Marker, Segment, build_segment, scan_segments
from svdcodec.layouts.jpeg.standard_tables import STANDARD_HUFFMAN_TABLES

BLOCK_SIZE = 8
COEFFICIENT_COUNT = 64
MAX_SEGMENT_COUNT = 1 << 14
MAX_TABLE_COUNT = 1 << 10
MAX_SCAN_COUNT = 64
MAX_BLOCKS_PER_BYTE = 8
"""A block takes at least one bit. Checking that keeps the time linear in the size of the JPEG."""
MAX_COMPONENT_COUNT = 4
MAX_SAMPLING_FACTOR = 4
MAX_POINT_TRANSFORM = 13
AC_TABLE_CLASS = 0x10

_FRAME_HEADER = struct.Struct(">BHHB")


FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {Marker.DHT, 0xC8, 0xCC}


class UnsupportedJpegError(ValueError):
    """The JPEG is malformed, exceeds a limit, or uses a coding process that the layout does not model."""


class Component(NamedTuple):
    identifier: int
    horizontal_factor: int
    vertical_factor: int
    quant_table_index: int


class Frame(NamedTuple):
    marker: int
    precision: int
    width: int
    height: int
    components: tuple[Component, ...]

    @property
    def mcu_width(self) -> int:
        """In pixels."""
        return BLOCK_SIZE * max(component.horizontal_factor for component in self.components)

    @property
    def mcu_height(self) -> int:
        """In pixels."""
        return BLOCK_SIZE * max(component.vertical_factor for component in self.components)

    @property
    def mcu_column_count(self) -> int:
        return -(-self.width // self.mcu_width)

    @property
    def mcu_row_count(self) -> int:
        return -(-self.height // self.mcu_height)

    @property
    def block_shapes(self) -> list[tuple[int, int]]:
        """Each component's rows and columns of blocks, padded to whole MCUs."""
        return [
            (self.mcu_row_count * component.vertical_factor, self.mcu_column_count * component.horizontal_factor)
            for component in self.components
        ]

    @property
    def block_count(self) -> int:
        return sum(row_count * column_count for row_count, column_count in self.block_shapes)


PLACEHOLDER_FRAME = Frame(Marker.SOF_BASELINE, 8, 1, 1, (Component(1, 1, 1, 0),))


class Scan(NamedTuple):
    component_indices: tuple[int, ...]
    huffman_tables: tuple[bytes, ...]
    """The DC table and the AC table of each component in turn: 16 code counts, then the symbols."""
    spectral_start: int = 0
    spectral_end: int = COEFFICIENT_COUNT - 1
    """Inclusive."""
    is_refinement: bool = False
    point_transform: int = 0
    restart_interval: int = 0
    """In MCUs; 0 for none."""
    data_start: int = 0
    data_end: int = 0


class JpegStructure(NamedTuple):
    frame: Frame
    scans: list[Scan]
    quant_tables: list[tuple[int, ...]]
    """For each component, the 64 steps in zigzag order that were in effect at its first scan."""
    end: int
    """The offset after EOI, or the length of the data if there is none."""


def iter_segments(data: bytes, start: int = 0) -> Iterator[Segment]:
    """Like `scan_segments`, but raise at an invalid length or past the limit."""
    for index, segment in enumerate(scan_segments(data, start)):
        if index == MAX_SEGMENT_COUNT:
            raise UnsupportedJpegError(f"the segment count exceeds the limit of {MAX_SEGMENT_COUNT}")
        if not segment.has_valid_length:
            raise UnsupportedJpegError(f"the segment at offset {segment.start} has an invalid length")
        yield segment


def iter_leading_segments(data: bytes) -> Iterator[Segment]:
    """Yield the segments up to and including the first scan header, as far as they are well-formed."""
    with suppress(UnsupportedJpegError):
        for segment in iter_segments(data):
            yield segment
            if segment.marker == Marker.SOS:
                return


def parse_frame(segment: Segment) -> Frame:
    """Parse an SOFn segment of any coding process."""
    fields = segment.payload[_FRAME_HEADER.size :]
    if not fields or len(fields) != 3 * segment.payload[_FRAME_HEADER.size - 1]:
        raise UnsupportedJpegError(f"the frame header has an invalid length of {len(segment.payload)} bytes")
    precision, height, width, component_count = _FRAME_HEADER.unpack_from(segment.payload)
    if width == 0 or height == 0 or component_count > MAX_COMPONENT_COUNT:
        raise UnsupportedJpegError(f"the frame has the unsupported size {width}x{height}x{component_count}")
    components = []
    for identifier, sampling, quant_table_index in struct.iter_unpack("3B", fields):
        # T.81 A.2.2: the MCU of a single component is one block, whatever its factors.
        factors = divmod(sampling, 16) if component_count > 1 else (1, 1)
        if min(factors) < 1 or max(factors) > MAX_SAMPLING_FACTOR:
            raise UnsupportedJpegError(f"component {identifier} has the invalid sampling factors {factors}")
        components.append(Component(identifier, factors[0], factors[1], quant_table_index))
    return Frame(segment.marker, precision, width, height, tuple(components))


def serialize_frame(frame: Frame) -> bytes:
    payload = _FRAME_HEADER.pack(frame.precision, frame.height, frame.width, len(frame.components))
    for component in frame.components:
        sampling = 16 * component.horizontal_factor + component.vertical_factor
        payload += bytes([component.identifier, sampling, component.quant_table_index])
    return build_segment(frame.marker, payload)


class _StructureParser:
    """Tracks the tables in effect, segment by segment."""

    def __init__(self) -> None:
        self.frame: Frame | None = None
        self.scans = list[Scan]()
        self.huffman_tables = dict(STANDARD_HUFFMAN_TABLES)
        self.quant_tables = dict[int, tuple[int, ...]]()
        self.component_quant_tables = dict[int, tuple[int, ...]]()
        self.restart_interval = 0
        self.table_count = 0

    def add_segment(self, segment: Segment) -> None:
        if segment.marker in FRAME_MARKERS:
            self._set_frame(parse_frame(segment))
        elif segment.marker == Marker.DHT:
            self._add_huffman_tables(segment.payload)
        elif segment.marker == Marker.DQT:
            self._add_quant_tables(segment.payload)
        elif segment.marker == Marker.DRI:
            self.restart_interval = int.from_bytes(segment.payload[:2])
        elif segment.marker == Marker.SOS:
            self._add_scan(segment)

    def _set_frame(self, frame: Frame) -> None:
        if self.frame is not None:
            raise UnsupportedJpegError("there are two frame headers")
        if frame.marker > Marker.SOF_PROGRESSIVE or frame.precision != 8:
            raise UnsupportedJpegError(f"SOF marker {frame.marker:#x} with precision {frame.precision} is not modelled")
        self.frame = frame

    def _count_table(self) -> None:
        self.table_count += 1
        if self.table_count > MAX_TABLE_COUNT:
            raise UnsupportedJpegError(f"the table count exceeds the limit of {MAX_TABLE_COUNT}")

    def _add_huffman_tables(self, payload: bytes) -> None:
        while payload:
            self._count_table()
            code_counts = payload[1:17]
            end = 17 + sum(code_counts)
            code_space = sum(count << (15 - index) for index, count in enumerate(code_counts))
            if end > len(payload) or sum(code_counts) > 256 or code_space > 1 << 16:
                raise UnsupportedJpegError(f"Huffman table {payload[0]:#x} is invalid")
            self.huffman_tables[payload[0]] = payload[1:end]
            payload = payload[end:]

    def _add_quant_tables(self, payload: bytes) -> None:
        while payload:
            self._count_table()
            is_16_bit, index = divmod(payload[0], 16)
            table_format = struct.Struct(">64H" if is_16_bit else "64B")
            if len(payload) <= table_format.size:
                raise UnsupportedJpegError(f"quantization table {index} is truncated")
            self.quant_tables[index] = table_format.unpack_from(payload, 1)
            payload = payload[1 + table_format.size :]

    def _add_scan(self, segment: Segment) -> None:
        payload = segment.payload
        if self.frame is None or len(payload) < 6 or len(payload) != 4 + 2 * payload[0]:
            raise UnsupportedJpegError(f"the scan header at offset {segment.start} is invalid")
        if len(self.scans) == MAX_SCAN_COUNT:
            raise UnsupportedJpegError(f"the scan count exceeds the limit of {MAX_SCAN_COUNT}")
        component_indices = _find_components(self.frame, payload[1:-3:2])
        for index in component_indices:
            quant_table = self.quant_tables.get(self.frame.components[index].quant_table_index)
            if quant_table is None:
                raise UnsupportedJpegError(f"component {index} has no quantization table")
            self.component_quant_tables.setdefault(index, quant_table)
        # A progressive scan may name a table that it does not use and that is not defined.
        huffman_tables = tuple(
            self.huffman_tables.get(selector, bytes(16))
            for selectors in payload[2:-3:2]
            for selector in (selectors >> 4, AC_TABLE_CLASS | selectors & 15)
        )
        scan = Scan(
            component_indices,
            huffman_tables,
            restart_interval=self.restart_interval,
            data_start=segment.end,
            data_end=segment.next_start,
        )
        self.scans.append(_set_progression(scan, payload[-3:]) if self.frame.marker == Marker.SOF_PROGRESSIVE else scan)


def _find_components(frame: Frame, identifiers: bytes) -> tuple[int, ...]:
    """Return, for each identifier, the index of the first component that has it and is not yet in the scan."""
    unused = {index: component.identifier for index, component in enumerate(frame.components)}
    indices = []
    for identifier in identifiers:
        index = next((index for index in unused if unused[index] == identifier), None)
        if index is None:
            raise UnsupportedJpegError(f"a scan names the unknown component {identifier}")
        del unused[index]
        indices.append(index)
    return tuple(indices)


def _set_progression(scan: Scan, fields: bytes) -> Scan:
    start, end, approximation = fields
    previous_point_transform, point_transform = divmod(approximation, 16)
    is_ac_band = 0 < start <= end < COEFFICIENT_COUNT and len(scan.component_indices) == 1
    if not (end == start == 0 or is_ac_band) or point_transform > MAX_POINT_TRANSFORM:
        raise UnsupportedJpegError(f"a scan has the invalid progression Ss={start}, Se={end}, Al={point_transform}")
    return scan._replace(
        spectral_start=start,
        spectral_end=end,
        is_refinement=previous_point_transform > 0,
        point_transform=point_transform,
    )


def parse_structure(data: bytes, start: int = 0) -> JpegStructure:
    """Parse the 8-bit, Huffman-coded DCT JPEG at `start`. Raise `UnsupportedJpegError` for anything else."""
    parser = _StructureParser()
    end = start
    for segment in iter_segments(data, start):
        parser.add_segment(segment)
        end = segment.next_start
    if parser.frame is None or len(parser.component_quant_tables) < len(parser.frame.components):
        raise UnsupportedJpegError("there is no frame, or a component has no scan")
    quant_tables = [table for _, table in sorted(parser.component_quant_tables.items())]
    return JpegStructure(parser.frame, parser.scans, quant_tables, end)
