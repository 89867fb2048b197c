"""A range-coded stream of pixels, to and from unsigned arrays [row, column, channel] with 1 to 4 bytes a pixel."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.errors import CorruptFileError
from svdcodec.layouts.exact.graphics.range_coder import flush_encoder, is_at_end, start_decoder
from svdcodec.layouts.exact.graphics.rows import code_rows, copy_pixels, index_reference
from svdcodec.layouts.exact.graphics.state import MAX_BYTES_PER_PIXEL, Buffers, create_state, get_origin, get_stride
from svdcodec.layouts.exact.methods import TileShape


def encode_pixels(samples: Array, reference: Array | None, max_size: int) -> bytes | None:
    """Return the stream, or None if it would be longer than `max_size` bytes."""
    height, width, _ = samples.shape
    state, buffers = _start_tile(height, width, samples[0, 0].nbytes, reference, is_encoding=True)
    _load_tile(buffers, state["origin"].item(), samples)
    data = np.zeros(max_size, np.uint8)
    code_rows(state, data, buffers, height, width)
    return flush_encoder(state, data) if state["byte_position"].item() < max_size else None


def decode_pixels(stream: bytes, shape: TileShape, dtype: np.dtype, reference: Array | None) -> Array:
    height, width, channel_count = shape
    bytes_per_pixel = channel_count * dtype.itemsize
    state, buffers = _start_tile(height, width, bytes_per_pixel, reference, is_encoding=False)
    start_decoder(state, stream)
    code_rows(state, np.frombuffer(bytearray(stream), np.uint8), buffers, height, width)
    if not is_at_end(state, stream):
        raise CorruptFileError(f"a graphics stream of {len(stream):,} bytes does not end with its tile")
    samples = np.empty(shape, dtype.newbyteorder("<"))
    source = _get_padded_rows(buffers, state["origin"].item(), height, width)
    _copy_rows(source, MAX_BYTES_PER_PIXEL, _get_byte_rows(samples), bytes_per_pixel, width)
    return samples.astype(dtype, copy=False)


def _start_tile(
    height: int, width: int, bytes_per_pixel: int, reference: Array | None, is_encoding: bool
) -> tuple[Array, Buffers]:
    state, buffers = create_state(height, width, bytes_per_pixel, reference is not None, is_encoding)
    if reference is not None:
        _load_tile(buffers, get_origin(width), reference)
        index_reference(state, buffers, height, width)
        buffers.column_hashes[:] = 0
    return state, buffers


def _load_tile(buffers: Buffers, origin: int, samples: Array) -> None:
    height, width, _ = samples.shape
    source = _get_byte_rows(np.ascontiguousarray(samples, samples.dtype.newbyteorder("<")))
    target = _get_padded_rows(buffers, origin, height, width)
    _copy_rows(source, samples[0, 0].nbytes, target, MAX_BYTES_PER_PIXEL, width)


def _get_byte_rows(samples: Array) -> Array:
    return samples.reshape(len(samples), -1).view(np.uint8)


def _get_padded_rows(buffers: Buffers, origin: int, height: int, width: int) -> Array:
    """Return a uint8 view [row, byte] of the pixel buffer from `origin`. Each row ends with padding."""
    return _get_byte_rows(buffers.pixels[origin : origin + height * get_stride(width)].reshape(height, -1))


def _copy_rows(source: Array, source_step: int, target: Array, target_step: int, width: int) -> None:
    source.flags.writeable = False  # so that writable and read-only inputs share one compiled kernel
    copy_pixels(source, source_step, target, target_step, len(source), width, min(source_step, target_step))
