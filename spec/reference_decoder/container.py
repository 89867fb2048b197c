"""container.md: the header block, the table of contents and the chunks."""

import itertools
import struct
import zlib
from enum import IntEnum

import numpy as np

from spec.reference_decoder.conventions import SUPERBLOCK_SIZE, ByteReader, require

SIGNATURE = b"\x89SVDI"
SAMPLE_TYPES = ("?", "u1", "i1", "<u2", "<i2", "<u4", "<i4", "<f2", "<f4", "<f8", "<i8", "<u8", "<c8", "<c16")
GRID_LAYOUTS = (4, 5)
JPEG_LAYOUT = 3
ALPHA_FLAG = 1
BOUNDED_FIDELITY = 1
FIRST_OPTIONAL_SECTION_TYPE = 64


class SectionType(IntEnum):
    METADATA = 0
    BAND_TRANSFORM = 2
    MASK = 3
    ALPHA = 5
    TRANSPARENT_COLOUR = 6
    SAMPLES = 7
    VECTORS = 8
    LAYER = 9
    RESIDUAL = 11
    JPEG = 12
    BLOCK = 13
    FRAME_METADATA = 14
    FRAME = 15


type Sections = dict[int, list[list[bytes]]]
"""Chunks, indexed by section type, section and tile."""


class Header:
    def __init__(self, reader: ByteReader) -> None:
        require(reader.read_varint() == 1, "unknown format version")
        self.width = reader.read_varint()
        self.height = reader.read_varint()
        self.channel_count = reader.read_varint()
        self.dtype = np.dtype(SAMPLE_TYPES[reader.read_varint()])
        self.colour_space = reader.read_varint()
        self.layout = reader.read_varint()
        self.fidelity = reader.read_varint()
        self.flags = reader.read_varint()
        self.tile_width = SUPERBLOCK_SIZE * reader.read_varint()
        self.tile_height = SUPERBLOCK_SIZE * reader.read_varint()
        self.model_number = reader.read_varint()
        self.ranks = [reader.read_varint() for _ in range(reader.read_varint())]
        self.nodata = np.frombuffer(reader.read_length_prefixed(), self.dtype)
        self.max_error = struct.unpack("<d", reader.read_bytes(8))[0] if self.fidelity == BOUNDED_FIDELITY else None

        self.has_alpha = bool(self.flags & ALPHA_FLAG)
        self.band_count = self.channel_count - self.has_alpha
        self.axes = ""
        self.shape = [self.height, self.width]
        chunk_shape = self.shape if self.layout == JPEG_LAYOUT else [self.tile_height, self.tile_width]
        if self.layout in GRID_LAYOUTS:
            self.axes = reader.read_length_prefixed().decode("ascii").lower()
            self.shape = [reader.read_varint() for _ in self.axes]
            chunk_shape = [reader.read_varint() for _ in self.axes]
        slices_by_axis = [
            [slice(start, min(start + step, length)) for start in range(0, length, step)]
            for length, step in zip(self.shape, chunk_shape, strict=True)
        ]
        self.tile_slices = list(itertools.product(*slices_by_axis))


def parse_container(data: bytes) -> tuple[Header, Sections]:
    file = ByteReader(data)
    require(file.read_bytes(len(SIGNATURE)) == SIGNATURE, "signature")
    header_block = ByteReader(file.read_length_prefixed())
    require(zlib.crc32(data[len(SIGNATURE) : file.position]) == file.read_unsigned(4), "the header block's checksum")
    header = Header(header_block)
    sections: Sections = {}
    for _ in range(header_block.read_varint()):
        section_type, log_length_size = divmod(header_block.read_varint(), 4)
        require(section_type >= FIRST_OPTIONAL_SECTION_TYPE or section_type in SectionType, "unknown section type")
        chunks = []
        for _ in range(len(header.tile_slices) if section_type % 2 else 1):
            chunk = file.read_bytes(header_block.read_unsigned(2**log_length_size))
            require(not chunk or zlib.crc32(chunk) == file.read_unsigned(4), "a chunk's checksum")
            chunks.append(chunk)
        sections.setdefault(section_type, []).append(chunks)
    require(not file.read_remaining(), "bytes after the last chunk")
    return header, sections
