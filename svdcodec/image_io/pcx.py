"""Where a PCX image ends. Pillow takes a file's last bytes for the palette, so it must not see a trailer."""

import struct

import numpy as np

_HEADER = struct.Struct("<3xB2xH2xH53xBH60x")  # bits, top, bottom, plane count, bytes in a plane's row
_RUN_FLAG = 0xC0
_PALETTE_MARKER = b"\x0c"
_PALETTE_SIZE = 769
_BLOCK_SIZE = 1 << 20


def split_trailer(data: bytes) -> tuple[bytes, bytes]:
    """Return the file without the bytes that are neither pixels nor the palette, and those bytes."""
    bit_depth, top, bottom, plane_count, row_size = _HEADER.unpack_from(data)
    end = _find_runs_end(data, _HEADER.size, (bottom - top + 1) * plane_count * row_size)
    pixels = data[:end]
    remainder = data[end:]
    if (bit_depth, plane_count) == (8, 1) and len(remainder) >= _PALETTE_SIZE:
        if remainder.startswith(_PALETTE_MARKER):
            return pixels + remainder[:_PALETTE_SIZE], remainder[_PALETTE_SIZE:]
        if remainder[-_PALETTE_SIZE:].startswith(_PALETTE_MARKER):
            return pixels + remainder[-_PALETTE_SIZE:], remainder[:-_PALETTE_SIZE]
    return pixels, remainder


def _find_runs_end(data: bytes, offset: int, decoded_size: int) -> int:
    """Return the offset after the run-length codes that give `decoded_size` bytes, or else the size of `data`."""
    while len(codes := np.frombuffer(data[offset : offset + _BLOCK_SIZE], np.uint8)):
        indices = np.arange(len(codes))
        is_flagged = codes >= _RUN_FLAG
        # Consecutive flagged bytes are a count and its value in turn.
        is_count = (indices - np.maximum.accumulate(np.where(is_flagged, -1, indices))) % 2 == 1
        is_value = np.concatenate([[False], is_count[:-1]])
        sizes = np.cumsum(np.where(is_count, codes & 0x3F, ~is_value))
        last_index = min(int(np.searchsorted(sizes, decoded_size)), len(codes) - 1)
        offset += last_index + 1 + int(is_count[last_index])
        decoded_size -= int(sizes[last_index])
        if decoded_size <= 0:
            break
    return min(offset, len(data))
