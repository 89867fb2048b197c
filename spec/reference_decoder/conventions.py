"""README.md, "Conventions": the primitives that every page uses."""

from typing import Any

import numpy as np
import zstandard

type Array = np.ndarray[Any, Any]
type Float = Any
"""A float32 scalar."""

SUPERBLOCK_SIZE = 32


def require(condition: object, subject: str) -> None:
    if not condition:
        raise ValueError(f"invalid .svdi file: {subject}")


def float_to_bits(value: Float) -> int:
    return int(np.float32(value).view(np.int32))


def bits_to_float(bits: int | Array) -> Array:
    return np.asarray(bits, np.int32).view(np.float32)


def count_superblocks(pixel_count: int) -> int:
    return -(-pixel_count // SUPERBLOCK_SIZE)


def get_shifted_view(padded_plane: Array, margin: int, dy: int, dx: int) -> Array:
    """Return the samples at the offset (dy, dx), from a plane that is padded by `margin` on every side."""
    height, width = padded_plane.shape
    return padded_plane[margin + dy : height - margin + dy, margin + dx : width - margin + dx]


class ByteReader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def read_bytes(self, size: int) -> bytes:
        self.position += size
        require(self.position <= len(self.data), "a field ends after its data")
        return self.data[self.position - size : self.position]

    def read_remaining(self) -> bytes:
        return self.read_bytes(len(self.data) - self.position)

    def read_unsigned(self, size: int = 1) -> int:
        return int.from_bytes(self.read_bytes(size), "little")

    def read_varint(self) -> int:
        byte = self.read_unsigned()
        return byte if byte < 128 else byte - 128 + 128 * self.read_varint()

    def read_length_prefixed(self) -> bytes:
        return self.read_bytes(self.read_varint())

    def read_byte_planes(self, dtype: Any, count: int | None = None) -> Array:
        """Read `count` elements or, by default, all that remain."""
        item_size = np.dtype(dtype).itemsize
        data = self.read_remaining() if count is None else self.read_bytes(item_size * count)
        planes = np.frombuffer(data, np.uint8).reshape(item_size, len(data) // item_size)
        return np.frombuffer(planes.T.tobytes(), dtype)


def open_compressed(data: bytes) -> ByteReader:
    """Return a reader of the content of compressed bytes."""
    return ByteReader(zstandard.decompress(data[1:]) if data[0] else data[1:])
