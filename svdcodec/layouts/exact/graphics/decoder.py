"""Decode a tile of the graphics method."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.errors import CorruptFileError
from svdcodec.format.byte_io import ByteReader, decompress_bytes, encode_varints
from svdcodec.layouts.exact.graphics import modes
from svdcodec.layouts.exact.graphics.state import MAX_BYTES_PER_PIXEL
from svdcodec.layouts.exact.graphics.stream import decode_pixels
from svdcodec.layouts.exact.methods import TileShape
from svdcodec.layouts.exact.palette import MAX_COLOUR_COUNT, apply_palette, get_index_dtype, read_palette


def decode_graphics_tile(payload: bytes, shape: TileShape, dtype: np.dtype, reference: Array | None = None) -> Array:
    """Return [row, column, channel] in the unsigned `dtype`, which `reference` has too."""
    height, width, channel_count = shape
    bytes_per_pixel = channel_count * dtype.itemsize
    reader = ByteReader(payload, "a graphics tile")
    (mode,) = reader.read_bytes(1)
    if mode == modes.WITH_PALETTE:
        max_colour_count = min(height * width, MAX_COLOUR_COUNT)
        max_size = len(encode_varints(max_colour_count)) + max_colour_count * bytes_per_pixel
        palette_bytes = decompress_bytes(reader.read_length_prefixed(), max_size, "a tile's palette")
        palette_reader = ByteReader(palette_bytes, "a tile's palette")
        palette = read_palette(palette_reader, channel_count, dtype)
        palette_reader.check_end()
        indices = decode_pixels(reader.read_remaining(), (height, width, 1), get_index_dtype(len(palette)), None)
        return apply_palette(palette, indices)
    if mode not in (modes.DIRECT, modes.WITH_REFERENCE) or bytes_per_pixel > MAX_BYTES_PER_PIXEL:
        raise CorruptFileError(f"a graphics tile has mode {mode} with {bytes_per_pixel} bytes a pixel")
    if mode == modes.WITH_REFERENCE and reference is None:
        raise CorruptFileError("a graphics tile needs a reference tile, but has none")
    return decode_pixels(reader.read_remaining(), shape, dtype, reference if mode == modes.WITH_REFERENCE else None)
