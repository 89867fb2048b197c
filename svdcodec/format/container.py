"""The file: a signature, a checksummed header block with a table of contents, and the checksummed chunks."""

import io
import os
import struct
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import IO, NamedTuple

from svdcodec.base.text import Option, OptionMessage
from svdcodec.errors import CorruptFileError, ImageTooLargeError, NewerFormatError, NotSvdiError, TruncatedFileError
from svdcodec.format.byte_io import (
    ByteReader,
    compress_bytes,
    decompress_bytes,
    encode_length_prefixed,
    encode_varints,
)
from svdcodec.format.header import Header, parse_header
from svdcodec.format.metadata import Metadata, parse_metadata, serialize_metadata
from svdcodec.format.sections import FIRST_OPTIONAL_TYPE, KNOWN_SECTION_TYPES, REPEATABLE_SECTION_TYPES
from svdcodec.format.sections import Sections as Sections
from svdcodec.format.sections import SectionType as SectionType

SIGNATURE = b"\x89SVDI"
MAX_SECTIONS = 256
MAX_CHUNKS = 1 << 22
MAX_HEADER_BLOCK_BYTES = 1 << 25
MAX_METADATA_BYTES = 1 << 27
CHECKSUM_SIZE = 4
_MIN_FILE_SIZE = 16
_LENGTH_FORMATS = "BHIQ"
_CRC_RESIDUE = 0x2144DF1C
"""The CRC-32 of any bytes followed by their own CRC-32."""

FileSource = bytes | bytearray | memoryview | str | os.PathLike[str] | IO[bytes]


class Section(NamedTuple):
    section_type: int
    lengths: tuple[int, ...]
    """Of each chunk, without its checksum."""
    offsets: list[int]
    """Where each chunk starts in the file, and then where the section ends."""

    @property
    def end(self) -> int:
        return self.offsets[-1]


def _serialize_header_block(header: Header, toc: Sequence[tuple[int, Sequence[int]]]) -> bytes:
    block = header.to_bytes() + encode_varints(len(toc))
    for section_type, lengths in toc:
        length_size_log2 = sum(max(lengths) >= 1 << bits for bits in (8, 16, 32))
        block += encode_varints(section_type << 2 | length_size_log2)
        block += struct.pack(f"<{len(lengths)}{_LENGTH_FORMATS[length_size_log2]}", *lengths)
    block = encode_length_prefixed(block)
    return SIGNATURE + block + struct.pack("<I", zlib.crc32(block))


def serialize_file(header: Header, sections: Iterable[tuple[int, Iterable[bytes]]]) -> bytes:
    """Build a file. If the chunks come from a generator, memory holds only one copy of them."""
    stream = io.BytesIO()
    toc = []
    for section_type, chunks in sections:
        lengths = []
        for chunk in chunks:
            lengths.append(stream.write(chunk))
            if chunk:
                stream.write(struct.pack("<I", zlib.crc32(chunk)))
        toc.append((section_type, lengths))
    header_block = _serialize_header_block(header, toc)
    body_size = stream.tell()
    stream.write(header_block)
    with stream.getbuffer() as buffer:
        buffer[len(header_block) :] = buffer[:body_size]
        buffer[: len(header_block)] = header_block
    return stream.getvalue()


def compress_metadata(data: bytes) -> bytes:
    if len(data) > MAX_METADATA_BYTES:
        raise ValueError(f"the metadata takes {len(data):,} bytes; the limit is {MAX_METADATA_BYTES:,}")
    return compress_bytes(data, 15 if len(data) < 1 << 16 else 6)


def build_metadata_sections(metadata: Metadata) -> Sections:
    data = serialize_metadata(metadata)
    return [(SectionType.METADATA, [compress_metadata(data)])] if data else []


class SvdiFile:
    """Parses the header block on construction, and reads each chunk on demand. Threads may share one."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self._base_offset = stream.tell()
        self._lock = threading.Lock()
        self.cached_metadata: Metadata | None = None
        self.size = stream.seek(0, os.SEEK_END) - self._base_offset
        """The bytes that are present."""
        reader = self._read_header_block()
        self.header = parse_header(reader)
        self.sections = self._parse_toc(reader)
        self._check_section_types()
        first_payload = self.find_sections(self.header.layout_spec.payload_type)[0]
        if 0 in first_payload.lengths:
            raise CorruptFileError(f"tile {first_payload.lengths.index(0)} has no data")
        self._first_layer_end = first_payload.end
        self.end = self.sections[-1].end
        """The size of the complete file."""
        if self.size > self.end:
            raise CorruptFileError(f"{self.size - self.end:,} trailing bytes follow its last chunk")

    def _read_header_block(self) -> ByteReader:
        prefix = self._read_range(0, min(self.size, _MIN_FILE_SIZE))
        if not prefix or not SIGNATURE.startswith(prefix[: len(SIGNATURE)]):
            raise NotSvdiError
        self._check_size(_MIN_FILE_SIZE)
        reader = ByteReader(prefix[len(SIGNATURE) :], "the header block")
        length = reader.read_varint()
        if length > MAX_HEADER_BLOCK_BYTES:
            raise CorruptFileError(f"its header block declares {length:,} bytes")
        reader.data = self._read_checked(len(SIGNATURE), reader.position + length, "the header block")
        return reader

    def _parse_toc(self, reader: ByteReader) -> list[Section]:
        section_count = reader.read_varint()
        tile_count = self.header.tile_count
        if section_count > MAX_SECTIONS or section_count * tile_count > MAX_CHUNKS:
            raise ImageTooLargeError(
                f"the file has {section_count:,} sections of {tile_count:,} tiles, over the format's limits"
            )
        sections = []
        offset = len(SIGNATURE) + len(reader.data) + CHECKSUM_SIZE
        for _ in range(section_count):
            section_type, length_size_log2 = divmod(reader.read_varint(), 4)
            if section_type < FIRST_OPTIONAL_TYPE and section_type not in KNOWN_SECTION_TYPES:
                raise NewerFormatError(f"a section of type {section_type}")
            chunk_count = tile_count if section_type & 1 else 1
            length_format = f"<{chunk_count}{_LENGTH_FORMATS[length_size_log2]}"
            lengths = struct.unpack(length_format, reader.read_bytes(chunk_count << length_size_log2))
            offsets = list(accumulate([length and length + CHECKSUM_SIZE for length in lengths], initial=offset))
            sections.append(Section(section_type, lengths, offsets))
            offset = offsets[-1]
        reader.check_end()
        return sections

    def _check_section_types(self) -> None:
        header = self.header
        spec = header.layout_spec
        required = {spec.payload_type, *spec.required_types}
        optional = {SectionType.METADATA}
        if spec.has_components:
            required.add(SectionType.BAND_TRANSFORM)
            optional |= {SectionType.MASK, SectionType.RESIDUAL}
            if header.alpha:
                required.add(SectionType.ALPHA)
                optional.add(SectionType.TRANSPARENT_COLOUR)
            if header.fidelity != "lossy":
                required.add(SectionType.RESIDUAL)
        types = [section.section_type for section in self.sections if section.section_type < FIRST_OPTIONAL_TYPE]
        unrepeatable = [section_type for section_type in types if section_type not in REPEATABLE_SECTION_TYPES]
        is_ordered = types == sorted(types) and len(unrepeatable) == len(set(unrepeatable))
        if not (is_ordered and required <= set(types) <= required | optional):
            raise CorruptFileError(f"the sections {types} do not suit the {header.layout} layout")

    def _check_size(self, required_size: int) -> None:
        if required_size > self.size:
            raise TruncatedFileError(
                f"the file is truncated: it has {self.size:,} bytes and needs at least {required_size:,}"
            )

    def _read_range(self, offset: int, length: int) -> bytes:
        with self._lock:
            self.stream.seek(self._base_offset + offset)
            return self.stream.read(length)

    def _read_checked(self, offset: int, length: int, name: str) -> bytes:
        self._check_size(offset + length + CHECKSUM_SIZE)
        data = self._read_range(offset, length + CHECKSUM_SIZE)
        if zlib.crc32(data) != _CRC_RESIDUE:
            raise CorruptFileError(f"the checksum of {name} is wrong")
        return data[:length]

    @property
    def is_complete(self) -> bool:
        return self.size == self.end

    def check_complete(self) -> None:
        if not self.is_complete:
            message = t"the file is truncated: it has {self.size:,} of its {self.end:,} bytes"
            if self.header.layout_spec.has_components and self._first_layer_end <= self.size:
                message += t"; {Option('partial', True)} decodes those at a lower quality"
            raise TruncatedFileError(OptionMessage(message))

    def check_first_layer(self) -> None:
        self._check_size(self._first_layer_end)

    def read_all(self) -> bytes:
        return self._read_range(0, self.size)

    def find_sections(self, section_type: int) -> list[Section]:
        return [section for section in self.sections if section.section_type == section_type]

    def read_chunk(self, section: Section, tile_index: int = 0) -> bytes:
        length = section.lengths[tile_index]
        name = f"chunk {tile_index} of the section of type {section.section_type}"
        return self._read_checked(section.offsets[tile_index], length, name) if length else b""

    def read_chunks(self, section_type: int, tile_index: int = 0) -> list[bytes]:
        """Return a tile's chunks of one type that are present. All up to the end of the first layer must be."""
        self.check_first_layer()
        return [
            self.read_chunk(section, tile_index)
            for section in self.sections
            if section.section_type == section_type and section.offsets[tile_index + 1] <= self.size
        ]

    def verify(self, section_types: Iterable[int] | None = None) -> None:
        """Check the checksums of the chunks that are present, in all sections or in those of `section_types`."""
        selected_types = None if section_types is None else set(section_types)
        for section in self.sections:
            if selected_types is None or section.section_type in selected_types:
                for tile_index in range(len(section.lengths)):
                    if section.offsets[tile_index + 1] <= self.size:
                        self.read_chunk(section, tile_index)

    def verify_optional_sections(self) -> None:
        """Check the sections that decoding never reads."""
        if types := [section.section_type for section in self.sections if section.section_type >= FIRST_OPTIONAL_TYPE]:
            self.verify(types)

    def read_metadata(self) -> Metadata:
        """Parse the metadata section. `layouts.registry.read_metadata` adds what a layout keeps in its payload."""
        for section in self.find_sections(SectionType.METADATA):
            return parse_metadata(decompress_bytes(self.read_chunk(section), MAX_METADATA_BYTES, "the metadata"))
        return {}


@contextmanager
def translate_memory_error() -> Iterator[None]:
    """A file within all limits can still need more memory than this process may allocate."""
    try:
        yield
    except MemoryError:
        raise ImageTooLargeError("there is not enough memory to read the file") from None


@contextmanager
def open_svdi(source: FileSource) -> Iterator[SvdiFile]:
    if isinstance(source, bytes | bytearray | memoryview):
        yield SvdiFile(io.BytesIO(source))
    elif isinstance(source, str | os.PathLike):
        with open(source, "rb") as stream, open_svdi(stream) as file:
            yield file
    elif hasattr(source, "read") and not isinstance(source, io.TextIOBase):
        is_seekable = hasattr(source, "seekable") and source.seekable()
        yield SvdiFile(source if is_seekable else io.BytesIO(source.read()))
    else:
        raise TypeError(f"expected bytes, a path or a binary file, not {type(source).__name__}")
