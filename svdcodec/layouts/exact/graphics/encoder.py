"""Encode a tile by the graphics method."""

from svdcodec.base.arrays import Array
from svdcodec.format.byte_io import compress_bytes, encode_length_prefixed
from svdcodec.layouts.exact.graphics import modes
from svdcodec.layouts.exact.graphics.state import MAX_BYTES_PER_PIXEL
from svdcodec.layouts.exact.graphics.stream import encode_pixels
from svdcodec.layouts.exact.palette import MAX_COLOUR_COUNT, find_palette, serialize_palette

PALETTE_ZSTD_LEVEL = 9


def encode_graphics_tile(samples: Array, reference: Array | None = None) -> bytes | None:
    """Return the payload for unsigned `samples` [row, column, channel].

    Return None if the stream would be larger than the samples, or if wide pixels have too many colours for a palette.
    """
    if samples[0, 0].nbytes <= MAX_BYTES_PER_PIXEL:
        prefix = bytes([modes.DIRECT if reference is None else modes.WITH_REFERENCE])
        stream = encode_pixels(samples, reference, max_size=samples.nbytes)
    elif palette_and_indices := find_palette(samples, MAX_COLOUR_COUNT):
        palette, indices = palette_and_indices
        compressed_palette = compress_bytes(serialize_palette(palette), PALETTE_ZSTD_LEVEL)
        prefix = bytes([modes.WITH_PALETTE]) + encode_length_prefixed(compressed_palette)
        stream = encode_pixels(indices, None, max_size=samples.nbytes)
    else:
        return None
    return None if stream is None else prefix + stream
