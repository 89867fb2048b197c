"""What follows the image in the formats that Pillow reads without telling where they end."""

import struct
from collections.abc import Callable

_QOI_HEADER_SIZE = 14
_QOI_END_MARKER = bytes(7) + b"\1"
_ICO_HEADER_SIZE = 6
_ICO_ENTRY = struct.Struct("<8xII")  # size, offset
_TGA_HEADER = struct.Struct("<BxB2xHB4xHHBx")
_TGA_RUN_LENGTH_FLAG = 8
_TGA_RUN_PACKET_FLAG = 0x80
_TGA_EMPTY_FOOTER = bytes(8) + b"TRUEVISION-XFILE.\0"


def find_trailer(format_name: str, data: bytes) -> bytes:
    """Return the bytes after the image, such as a TGA file's extension area, unless they are padding."""
    trailer = data[END_FINDERS[format_name](data) :]
    return trailer if trailer.strip(b"\0") and trailer != _TGA_EMPTY_FOOTER else b""


def _find_bmp_end(data: bytes) -> int:
    """Some writers declare no file size, or one that does not reach the pixels."""
    file_size, pixel_offset = struct.unpack_from("<2xI4xI", data)
    return file_size if file_size > pixel_offset else len(data)


def _find_qoi_end(data: bytes) -> int:
    offset = data.find(_QOI_END_MARKER, _QOI_HEADER_SIZE)
    return len(data) if offset < 0 else offset + len(_QOI_END_MARKER)


def _find_ico_end(data: bytes) -> int:
    entry_count = int.from_bytes(data[4:_ICO_HEADER_SIZE], "little")
    entries = data[_ICO_HEADER_SIZE : _ICO_HEADER_SIZE + entry_count * _ICO_ENTRY.size]
    return max(map(sum, _ICO_ENTRY.iter_unpack(entries)))


def _find_tga_end(data: bytes) -> int:
    id_size, image_type, entry_count, entry_bits, width, height, pixel_bits = _TGA_HEADER.unpack_from(data)
    offset: int = _TGA_HEADER.size + id_size + entry_count * -(-entry_bits // 8)
    if not image_type & _TGA_RUN_LENGTH_FLAG:
        return offset + int(height * -(-width * pixel_bits // 8))
    pixel_size = -(-pixel_bits // 8)
    remaining_count = width * height
    while remaining_count > 0 and offset < len(data):
        is_run, last_index = divmod(data[offset], _TGA_RUN_PACKET_FLAG)
        offset += 1 + pixel_size * (1 if is_run else last_index + 1)
        remaining_count -= last_index + 1
    return offset


END_FINDERS: dict[str, Callable[[bytes], int]] = {
    "BMP": _find_bmp_end,
    "QOI": _find_qoi_end,
    "ICO": _find_ico_end,
    "TGA": _find_tga_end,
}
