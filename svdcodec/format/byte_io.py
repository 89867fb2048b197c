"""Varints, byte planes, and zstd with a size limit."""

import numpy as np
import zstandard

from svdcodec.base.arrays import Array
from svdcodec.errors import CorruptFileError

MAX_VARINT_LENGTH = 8
_STORED_PREFIX = b"\0"
_ZSTD_PREFIX = b"\1"


def encode_varints(*values: int) -> bytes:
    """Encode as unsigned LEB128."""
    output = bytearray()
    for value in map(int, values):
        while value > 127:
            output.append(value & 127 | 128)
            value >>= 7
        output.append(value)
    return bytes(output)


def encode_length_prefixed(data: bytes) -> bytes:
    return encode_varints(len(data)) + data


def encode_byte_planes(array: Array) -> bytes:
    """Emit the lowest byte of every element, then the next byte of every element, which compresses better."""
    little_endian = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return little_endian.reshape(-1, 1).view(np.uint8).T.tobytes()


class ByteReader:
    """Reads what the functions above wrote. Reading past the end raises a CorruptFileError that includes `name`."""

    def __init__(self, data: bytes, name: str) -> None:
        self.data = data
        self.name = name
        self.position = 0

    def read_bytes(self, length: int) -> bytes:
        start = self.position
        self.position += length
        if self.position > len(self.data):
            raise CorruptFileError(f"{self.name} ends early")
        return self.data[start : self.position]

    def read_varint(self) -> int:
        value = 0
        shift = 0
        for byte in self.data[self.position : self.position + MAX_VARINT_LENGTH]:
            self.position += 1
            if byte < 128:
                return value | byte << shift
            value |= (byte & 127) << shift
            shift += 7
        raise CorruptFileError(f"{self.name} has an unterminated varint")

    def read_varints(self, count: int) -> list[int]:
        run = self.data[self.position : self.position + count]
        if len(run) == count and run.isascii():  # all are single bytes
            self.position += count
            return list(run)
        return [self.read_varint() for _ in range(count)]

    def read_length_prefixed(self) -> bytes:
        return self.read_bytes(self.read_varint())

    def read_byte_planes(self, dtype: np.dtype | str, count: int) -> Array:
        dtype = np.dtype(dtype)
        planes = self.read_bytes(count * dtype.itemsize)
        if dtype.itemsize == 1:
            return np.frombuffer(planes, dtype)
        elements = bytearray(len(planes))
        for index in range(dtype.itemsize):
            elements[index :: dtype.itemsize] = planes[index * count : (index + 1) * count]
        return np.frombuffer(elements, dtype.newbyteorder("<")).astype(dtype, copy=False)

    def read_remaining(self) -> bytes:
        return self.read_bytes(len(self.data) - self.position)

    def check_end(self) -> None:
        if self.position != len(self.data):
            raise CorruptFileError(f"{self.name} has {len(self.data) - self.position:,} trailing bytes")


def compress_bytes(data: bytes, level: int = 19) -> bytes:
    """Return a prefix byte and a zstd frame or, if that is no smaller, `data` itself."""
    frame = zstandard.compress(data, level)
    return _ZSTD_PREFIX + frame if len(frame) < len(data) else _STORED_PREFIX + data


def decompress_bytes(data: bytes, max_length: int, name: str) -> bytes:
    prefix = data[:1]
    payload = data[1:]
    if prefix == _STORED_PREFIX and len(payload) <= max_length:
        return payload
    try:
        if prefix == _ZSTD_PREFIX and 0 <= zstandard.frame_content_size(payload) <= max_length:
            return zstandard.ZstdDecompressor().decompress(payload, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise CorruptFileError(f"{name} does not decompress ({error})") from None
    raise CorruptFileError(f"{name} does not decompress to {max_length:,} bytes or fewer")
