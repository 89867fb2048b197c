"""Take .svdi files apart, and rebuild them with valid checksums."""

import struct
import zlib

from svdcodec.format.byte_io import ByteReader, encode_length_prefixed
from svdcodec.format.container import CHECKSUM_SIZE, SIGNATURE, open_svdi


def split_file(data):
    """Return the header, and each section's type and chunks."""
    with open_svdi(data) as file:
        return file.header, [
            (section.section_type, [file.read_chunk(section, index) for index in range(len(section.lengths))])
            for section in file.sections
        ]


def get_header_block(data):
    return ByteReader(data[len(SIGNATURE) :], "the header block").read_length_prefixed()


def replace_header_block(data, header_block):
    body = data[len(SIGNATURE) + len(encode_length_prefixed(get_header_block(data))) + CHECKSUM_SIZE :]
    prefixed = encode_length_prefixed(header_block)
    return SIGNATURE + prefixed + struct.pack("<I", zlib.crc32(prefixed)) + body
