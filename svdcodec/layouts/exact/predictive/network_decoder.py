"""Decode the network mode."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.batch_coder import check_batch_decoder_end, check_batch_decoder_position, create_batch_decoder
from svdcodec.errors import CorruptFileError
from svdcodec.format.byte_io import ByteReader, decompress_bytes
from svdcodec.layouts.exact.predictive.modes import MAX_ERROR_LIMIT, MIN_NETWORK_SIDE
from svdcodec.layouts.exact.predictive.syntax import ChannelRange, get_channel_order, read_model, read_range
from svdcodec.layouts.exact.predictive.tile_planes import TilePlanes

_MAX_MODEL_BYTE_COUNT = 2048


def _restore_samples(indices: Array, channel_range: ChannelRange, dtype: np.dtype) -> Array:
    positions = np.arange(channel_range.max_index + 1)
    if channel_range.gaps is not None:
        positions[1:] += np.cumsum(channel_range.gaps, dtype=np.int64)
    offsets = np.minimum(channel_range.minimum + positions * channel_range.stride, channel_range.maximum)
    return (offsets + np.iinfo(dtype).min).astype(dtype).take(indices)


def decode_with_network(reader: ByteReader, shape: tuple[int, int, int], dtype: np.dtype) -> Array:
    height, width, channel_count = shape
    if min(height, width) < MIN_NETWORK_SIDE:
        raise CorruptFileError(f"a tile of {width}×{height} pixels is too narrow for the predictive network")
    max_error = reader.read_varint()
    if max_error > MAX_ERROR_LIMIT:
        raise CorruptFileError(f"a predictive tile has max_error={max_error}, over {MAX_ERROR_LIMIT}")
    name = "a predictive tile's parameter block"
    max_length = channel_count * (_MAX_MODEL_BYTE_COUNT + 2 * height * width)
    parameters = ByteReader(decompress_bytes(reader.read_length_prefixed(), max_length, name), name)
    coder = create_batch_decoder(reader.read_remaining())
    planes = TilePlanes(height, width, channel_count, max_error)
    samples = np.empty(shape, dtype)
    for channel in get_channel_order(channel_count):
        channel_range = read_range(parameters, dtype)
        indices = np.zeros(1, np.uint16)
        if channel_range.max_index:
            planes.code_channel(coder, channel_range.max_index, read_model(parameters, planes.rank))
            check_batch_decoder_position(coder)
            indices = planes.get_indices()
            planes.finish_channel()
        samples[..., channel] = _restore_samples(indices, channel_range, dtype)
    check_batch_decoder_end(coder)
    parameters.check_end()
    return samples
