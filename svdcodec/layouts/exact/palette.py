"""Palettes: a tile's distinct pixels, as unsigned [colour, channel], and each pixel's index among them."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.errors import CorruptFileError
from svdcodec.format.byte_io import ByteReader, encode_byte_planes, encode_varints

MAX_COLOUR_COUNT = 1 << 16
MAX_PIXEL_BYTES = 8
SAMPLE_GRID_SIZE = 48


def get_index_dtype(colour_count: int) -> np.dtype:
    return np.dtype(np.uint8 if colour_count <= 256 else np.uint16)


def pack_pixels(samples: Array) -> Array:
    """Return each pixel of `samples` [row, column, channel] as one integer, in raster order."""
    bytes_per_pixel = samples.shape[2] * samples.itemsize
    pixel_bytes = np.ascontiguousarray(samples).view(np.uint8).reshape(-1, bytes_per_pixel)
    word_size = 1 << (bytes_per_pixel - 1).bit_length()
    words = np.zeros(len(pixel_bytes), f"<u{word_size}")
    for index in range(bytes_per_pixel):
        words.view(np.uint8)[index::word_size] = pixel_bytes[:, index]
    return words


def find_palette(samples: Array, max_colour_count: int) -> tuple[Array, Array] | None:
    """Return the palette and the indices [row, column, 1], or None if there are over `max_colour_count` colours."""
    height, width, channel_count = samples.shape
    bytes_per_pixel = channel_count * samples.itemsize
    if bytes_per_pixel > MAX_PIXEL_BYTES:
        return None
    grid = samples[:: height // SAMPLE_GRID_SIZE + 1, :: width // SAMPLE_GRID_SIZE + 1]
    if len(np.unique(pack_pixels(grid))) > max_colour_count:
        return None
    words = pack_pixels(samples)
    run_starts = np.flatnonzero(np.r_[True, words[1:] != words[:-1]])  # only the first of each run needs sorting
    run_words = words[run_starts]
    sorted_words = np.sort(run_words)  # np.unique hashes, which is far slower when most values are distinct
    colour_words = sorted_words[np.r_[True, sorted_words[1:] != sorted_words[:-1]]]
    if len(colour_words) > max_colour_count:
        return None
    run_indices = np.searchsorted(colour_words, run_words).astype(get_index_dtype(len(colour_words)))
    indices = np.repeat(run_indices, np.diff(run_starts, append=len(words)))
    palette = colour_words[:, None].view(np.uint8)[:, :bytes_per_pixel].copy().view(samples.dtype)
    return palette, indices.reshape(height, width, 1)


def serialize_palette(palette: Array) -> bytes:
    return encode_varints(len(palette)) + encode_byte_planes(palette)


def read_palette(reader: ByteReader, channel_count: int, dtype: np.dtype) -> Array:
    colour_count = reader.read_varint()
    if not 1 <= colour_count <= MAX_COLOUR_COUNT:
        raise CorruptFileError(f"a tile's palette has {colour_count:,} colours, outside 1 to {MAX_COLOUR_COUNT:,}")
    return reader.read_byte_planes(dtype, colour_count * channel_count).reshape(colour_count, channel_count)


def apply_palette(palette: Array, indices: Array) -> Array:
    """Return [row, column, channel] for `indices` [row, column, 1]."""
    max_index = indices.max()
    if max_index >= len(palette):
        raise CorruptFileError(f"a tile has palette index {max_index}, but only {len(palette)} colours")
    return palette.take(indices[..., 0], 0)
