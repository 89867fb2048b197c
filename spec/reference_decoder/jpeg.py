"""jpeg.md: from the chunks of the jpeg layout to the bytes of the JPEG file."""

import zlib
from collections.abc import Callable, Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np

from spec.reference_decoder.container import Header, Sections, SectionType
from spec.reference_decoder.conventions import Array, ByteReader, open_compressed, require
from spec.reference_decoder.jpeg_coefficients import Component, load_networks, read_stripe

SOF0, SOF1, SOF2, DHT, EOI, SOS, DQT, DRI = 0xC0, 0xC1, 0xC2, 0xC4, 0xD9, 0xDA, 0xDB, 0xDD
ZRL = 0xF0
ZIGZAG = sorted(np.ndindex(8, 8), key=lambda uv: (sum(uv), uv[0] if sum(uv) % 2 else uv[1]))


def complete_ac_table(counts: str, short_symbols: str) -> bytes:
    """In K.3's AC tables, the symbols with 16-bit codes are all the others, in ascending order."""
    all_symbols = {0, ZRL} | {16 * run + size for run in range(16) for size in range(1, 11)}
    return bytes.fromhex(counts + short_symbols) + bytes(sorted(all_symbols - set(bytes.fromhex(short_symbols))))


STANDARD_TABLES = {
    0x00: bytes.fromhex("00010501010101010100000000000000") + bytes(range(12)),
    0x10: complete_ac_table(
        "0002010303020403050504040000017d",
        "01020300041105122131410613516107227114328191a1082342b1c11552d1f02433627282",
    ),
    0x01: bytes.fromhex("00030101010101010101010000000000") + bytes(range(12)),
    0x11: complete_ac_table(
        "00020102040403040705040400010277",
        "000102031104052131061241510761711322328108144291a1b1c109233352f0156272d10a162434e125f1",
    ),
}


class Record:
    def __init__(self, chunk: bytes) -> None:
        reader = open_compressed(chunk)
        self.size = reader.read_varint()
        self.checksum = reader.read_varint()
        self.stripe_rows = reader.read_varint()
        positions = [reader.read_varint() for _ in STANDARD_TABLES]
        self.markers = reader.read_length_prefixed()
        for position, table in zip(positions[::-1], reversed(STANDARD_TABLES.values()), strict=True):
            if position:
                self.markers = self.markers[: position - 1] + table + self.markers[position - 1 :]
        tuned_networks = reader.read_varint()
        tuned_indices = [index for index in range(tuned_networks.bit_length()) if tuned_networks >> index & 1]
        self.deltas = {index: np.frombuffer(reader.read_length_prefixed(), np.int8) for index in tuned_indices}
        self.deviations = []
        while reader.position < len(reader.data):
            count = reader.read_varint()
            numbers = np.cumsum(reader.read_byte_planes("<u4", count) + 1) - 1
            self.deviations.append(dict(zip(numbers.tolist(), reader.read_bytes(count), strict=True)))

    def check_output(self, output: bytes) -> bytes:
        require((len(output), zlib.crc32(output)) == (self.size, self.checksum), "a JPEG's size and checksum")
        return output


def iter_segments(markers: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Yield each segment's marker, payload and end offset."""
    offset = 0
    while offset + 1 < len(markers) and markers[offset : offset + 2] != bytes([0xFF, EOI]):
        marker = markers[offset + 1]
        if markers[offset] != 0xFF or marker in (0, 1, *range(0xD0, 0xD9), 0xFF):
            offset += 1
            continue
        end = offset + 2 + int.from_bytes(markers[offset + 2 : offset + 4])
        yield marker, markers[offset + 4 : end], end
        offset = end


def build_codes(table: bytes) -> dict[int, str]:
    """Return each symbol's code as a string of 0 and 1."""
    codes = {}
    symbols = iter(table[16:])
    code = 0
    for length, count in enumerate(table[:16], 1):
        for _ in range(count):
            codes[next(symbols)] = format(code, f"0{length}b")
            code += 1
        code *= 2
    return codes


class ScanComponent(NamedTuple):
    component_index: int
    dc_codes: dict[int, str]
    ac_codes: dict[int, str]


class Scan(NamedTuple):
    offset: int
    components: list[ScanComponent]
    restart_interval: int
    start: int
    end: int
    is_refinement: bool
    shift: int


class Markers:
    def __init__(self, markers: bytes) -> None:
        self.huffman_tables = dict(STANDARD_TABLES)
        self.quantization_tables = dict[int, Array]()
        self.steps = dict[int, Array]()
        self.restart_interval = 0
        self.scans = list[Scan]()
        for marker, payload, end in iter_segments(markers):
            if marker in (SOF0, SOF1, SOF2):
                self.is_progressive = marker == SOF2
                self.read_frame(payload)
            elif marker in (DHT, DQT):
                self.read_tables(marker, ByteReader(payload))
            elif marker == DRI:
                self.restart_interval = int.from_bytes(payload[:2])
            elif marker == SOS:
                self.read_scan(payload, end)

    def read_frame(self, payload: bytes) -> None:
        self.height = int.from_bytes(payload[1:3])
        self.width = int.from_bytes(payload[3:5])
        self.identifiers = payload[6::3]
        self.table_indices = payload[8::3]
        self.factors = [(byte % 16, byte // 16) if payload[5] > 1 else (1, 1) for byte in payload[7::3]]
        """Vertical and horizontal."""
        self.mcu_height, self.mcu_width = (8 * np.max(self.factors, axis=0)).tolist()
        self.mcu_shape = (-(-self.height // self.mcu_height), -(-self.width // self.mcu_width))

    def read_tables(self, marker: int, reader: ByteReader) -> None:
        while reader.position < len(reader.data):
            selector = reader.read_unsigned()
            if marker == DHT:
                counts = reader.read_bytes(16)
                self.huffman_tables[selector] = counts + reader.read_bytes(sum(counts))
                continue
            table = np.zeros((8, 8), np.float32)
            for frequency in ZIGZAG:
                table[frequency] = max(int.from_bytes(reader.read_bytes(2 if selector // 16 else 1)), 1)
            self.quantization_tables[selector % 16] = table

    def read_scan(self, payload: bytes, offset: int) -> None:
        components = list[ScanComponent]()
        for identifier, selectors in batched(payload[1:-3], 2, strict=True):
            used_indices = [component.component_index for component in components]
            index = next(i for i, other in enumerate(self.identifiers) if other == identifier and i not in used_indices)
            self.steps.setdefault(index, self.quantization_tables[self.table_indices[index]])
            dc_codes = build_codes(self.huffman_tables.get(selectors // 16, b""))
            ac_codes = build_codes(self.huffman_tables.get(16 + selectors % 16, b""))
            components.append(ScanComponent(index, dc_codes, ac_codes))
        start, end, approximation = payload[-3:] if self.is_progressive else (0, 63, 0)
        is_refinement = approximation >= 16
        self.scans.append(
            Scan(offset, components, self.restart_interval, start, end, is_refinement, approximation % 16)
        )

    def iter_mcus(self, scan: Scan) -> Iterator[list[tuple[ScanComponent, int, int]]]:
        """Yield the component, row and column of each block in each MCU."""
        if len(scan.components) == 1:
            vertical, horizontal = self.factors[scan.components[0].component_index]
            shape = (-(-self.height * vertical // self.mcu_height), -(-self.width * horizontal // self.mcu_width))
            yield from ([(scan.components[0], row, column)] for row, column in np.ndindex(shape))
            return
        for row, column in np.ndindex(self.mcu_shape):
            mcu = []
            for component in scan.components:
                vertical, horizontal = self.factors[component.component_index]
                mcu += [
                    (component, row * vertical + y, column * horizontal + x)
                    for y, x in np.ndindex(vertical, horizontal)
                ]
            yield mcu


def get_low_bits(value: int, count: int) -> str:
    return format(value % 2**count + 2**count, "b")[1:]


class IntervalWriter:
    """Writes one restart interval."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.bits = ""
        self.predictors = dict[int, int]()
        self.eob_run = 0
        self.run_corrections = ""
        self.eob_codes = scan.components[0].ac_codes
        exponents = [exponent for exponent in range(15) if 16 * exponent in self.eob_codes]
        self.max_eob_run = 2 ** (max(exponents, default=0) + 1) - 1

    def write_eob_run(self) -> None:
        if self.eob_run:
            exponent = self.eob_run.bit_length() - 1
            self.bits += self.eob_codes[16 * exponent] + get_low_bits(self.eob_run, exponent) + self.run_corrections
        self.eob_run = 0
        self.run_corrections = ""

    def write_value(self, codes: dict[int, str], run: int, value: int) -> None:
        self.write_eob_run()
        size = abs(value).bit_length()
        self.bits += codes[16 * run + size] + get_low_bits(value - (value < 0), size)

    def write_dc(self, component: ScanComponent, value: int) -> None:
        if self.scan.is_refinement:
            self.bits += get_low_bits(value, 1)
        else:
            self.write_value(component.dc_codes, 0, value - self.predictors.get(component.component_index, 0))
            self.predictors[component.component_index] = value

    def write_ac(self, codes: dict[int, str], values: list[int]) -> None:
        is_new = [abs(value) == 1 if self.scan.is_refinement else value != 0 for value in values]
        run = 0
        corrections = ""
        for index, value in enumerate(values):
            if value == 0:
                run += 1
                continue
            while run > 15 and any(is_new[index:]):
                self.write_value(codes, 15, 0)
                self.bits += corrections
                corrections = ""
                run -= 16
            if is_new[index]:
                self.write_value(codes, run, value)
                self.bits += corrections
                corrections = ""
                run = 0
            else:
                corrections += get_low_bits(abs(value), 1)
        if is_new[-1]:
            return
        if self.scan.start == 0:
            self.write_value(codes, 0, 0)
        else:
            self.eob_run += 1
            self.run_corrections += corrections

    def write_block(self, component: ScanComponent, block: Array, deviation: int) -> None:
        scan = self.scan
        if deviation >= 128 or self.eob_run == self.max_eob_run:
            self.write_eob_run()
        if scan.start == 0:
            self.write_dc(component, int(block[0, 0]) >> scan.shift)
        if scan.end > 0:
            frequencies = ZIGZAG[max(scan.start, 1) : scan.end + 1]
            self.write_ac(component.ac_codes, [int(block[frequency] / 2**scan.shift) for frequency in frequencies])

    def finish_bytes(self, deviation: int) -> bytes:
        self.write_eob_run()
        bits = self.bits + get_low_bits(~deviation, -len(self.bits) % 8)
        return bytes(int(bits[start : start + 8], 2) for start in range(0, len(bits), 8)).replace(b"\xff", b"\xff\0")


def write_scan(markers: Markers, scan: Scan, coefficients: list[Array], deviations: dict[int, int]) -> bytes:
    mcus = list(markers.iter_mcus(scan))
    output = b""
    block_number = 0
    for index, interval in enumerate(batched(mcus, scan.restart_interval or len(mcus), strict=False)):
        if index:
            output += bytes([0xFF, 0xD0 + (index - 1) % 8])
        writer = IntervalWriter(scan)
        for mcu in interval:
            for component, row, column in mcu:
                block = coefficients[component.component_index][row, column]
                writer.write_block(component, block, deviations.get(block_number, 0))
                block_number += 1
        output += writer.finish_bytes(deviations.get(block_number - 1, 0))
    return output


def read_coefficients(record: Record, markers: Markers, read_stream: Callable[[], bytes]) -> list[Array]:
    networks = load_networks(record.deltas)
    shapes = [np.multiply(markers.mcu_shape, factors) for factors in markers.factors]
    coefficients = [np.zeros((*shape, 8, 8), np.float32) for shape in shapes]
    for first_row in range(0, markers.mcu_shape[0], record.stripe_rows):
        components = []
        for index, (vertical, horizontal) in enumerate(markers.factors):
            blocks = coefficients[index][first_row * vertical : (first_row + record.stripe_rows) * vertical]
            extents = np.zeros(blocks.shape[:2], np.float32)
            components.append(Component(markers.steps[index], vertical * horizontal, blocks, extents))
        read_stripe(read_stream(), networks, components)
    return coefficients


def restore_image(record: Record, read_stream: Callable[[], bytes]) -> bytes:
    output = record.markers
    if record.stripe_rows:
        markers = Markers(record.markers)
        coefficients = read_coefficients(record, markers, read_stream)
        for scan, deviations in zip(markers.scans[::-1], record.deviations[::-1], strict=True):
            output = output[: scan.offset] + write_scan(markers, scan, coefficients, deviations) + output[scan.offset :]
    return output


def restore_part(reader: ByteReader) -> bytes:
    if reader.read_varint() == 0:
        return open_compressed(reader.read_remaining()).read_remaining()
    record = Record(reader.read_length_prefixed())
    return record.check_output(restore_image(record, reader.read_length_prefixed))


def decode_image(header: Header, sections: Sections) -> Array:
    """Return the bytes of the JPEG file, as uint8."""
    require(header.model_number == 1, "unknown JPEG model")
    chunks = (section[0] for section in sections[SectionType.JPEG])
    record = Record(next(chunks))
    output = restore_image(record, lambda: next(chunks))
    output += b"".join(restore_part(ByteReader(chunk)) for chunk in chunks)
    return np.frombuffer(record.check_output(output), np.uint8)
