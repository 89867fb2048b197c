"""exact.md: independently coded lossless tiles."""

from collections.abc import Callable

import numpy as np

from spec.reference_decoder import graphics, predictive
from spec.reference_decoder.container import Header, Sections, SectionType
from spec.reference_decoder.conventions import Array, ByteReader, open_compressed, require

type TileShape = tuple[int, int, int]

DELTA_VERTICAL = 1
PLANAR = 8
PALETTE = 16
FIRST_BIT_PACKED_METHOD = 32
GRAPHICS_METHOD = 128
PREDICTIVE_METHOD = 129
REFERENCE_DELTA_METHOD = 130

METHOD_DECODERS: dict[int, Callable[[bytes, TileShape, np.dtype], Array]] = {PREDICTIVE_METHOD: predictive.decode_tile}
"""The methods that have their own page and use no reference tile. Each takes the bytes after the method byte."""


def decode_image(header: Header, sections: Sections) -> Array:
    require(header.model_number == 0, "unknown model")
    samples = np.zeros((header.height, header.width, header.channel_count), header.dtype)
    for tile_slices, chunk in zip(header.tile_slices, sections[SectionType.SAMPLES][0], strict=True):
        height, width, channel_count = samples[tile_slices].shape
        samples[tile_slices] = decode_tile(chunk, (height, width, channel_count), header.dtype)
    return samples


def decode_tile(chunk: bytes, shape: TileShape, dtype: np.dtype, reference: Array | None = None) -> Array:
    """Return one tile's samples, as [row, column, channel]."""
    method = chunk[0]
    payload = chunk[1:]
    if method in METHOD_DECODERS:
        return METHOD_DECODERS[method](payload, shape, dtype)
    unsigned_dtype = np.dtype(f"<u{dtype.itemsize}")
    reference = None if reference is None else reference.view(unsigned_dtype)
    if method == GRAPHICS_METHOD:
        samples = graphics.decode_tile(payload, shape, unsigned_dtype, reference)
    elif method == REFERENCE_DELTA_METHOD and reference is not None:
        bias = 2 ** (8 * dtype.itemsize - 1)
        samples = reference + decode_tile(payload, shape, unsigned_dtype) - bias if payload else reference
    else:
        require(method < GRAPHICS_METHOD, f"exact method {method}")
        samples = decode_zstd_method(method, open_compressed(payload), shape, unsigned_dtype)
    return samples != 0 if dtype.kind == "b" else samples.view(dtype)


def decode_zstd_method(method: int, reader: ByteReader, shape: TileShape, unsigned_dtype: np.dtype) -> Array:
    if not method & PALETTE:
        return read_values(method, reader, shape, unsigned_dtype).astype(unsigned_dtype)
    height, width, channel_count = shape
    colour_count = reader.read_varint()
    palette = reader.read_byte_planes(unsigned_dtype, colour_count * channel_count).reshape(colour_count, channel_count)
    index_dtype = np.dtype("u1" if colour_count <= 256 else "<u2")
    return palette[read_values(method, reader, (height, width, 1), index_dtype)[..., 0]]


def read_values(method: int, reader: ByteReader, shape: TileShape, dtype: np.dtype) -> Array:
    height, width, channel_count = shape
    if method >= FIRST_BIT_PACKED_METHOD:
        bit_depth = 2 ** (method // FIRST_BIT_PACKED_METHOD - 1)
        rows = np.frombuffer(reader.read_remaining(), np.uint8).reshape(height, -1)
        if method & DELTA_VERTICAL:
            rows = np.bitwise_xor.accumulate(rows)
        bits = np.unpackbits(rows, axis=1, count=width * channel_count * bit_depth)
        return bits.reshape(*shape, bit_depth) @ 2 ** np.arange(bit_depth)[::-1]
    if method & PLANAR:
        values = reader.read_byte_planes(dtype).reshape(channel_count, height, width).transpose(1, 2, 0)
    else:
        values = np.frombuffer(reader.read_remaining(), dtype).reshape(shape)
    for axis in range(3):
        if method & 2**axis:
            values = np.cumsum(values, axis, dtype)
    return values
