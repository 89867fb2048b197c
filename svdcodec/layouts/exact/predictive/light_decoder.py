"""Decode the light mode."""

import math

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.batch_coder import check_batch_decoder_end, check_batch_decoder_position, create_batch_decoder
from svdcodec.errors import CorruptFileError
from svdcodec.format.byte_io import ByteReader
from svdcodec.layouts.exact.predictive.light_kernel import GROUP_SIZE, Group, code_group, create_rows
from svdcodec.layouts.exact.predictive.modes import flip_sign_bit


def decode_light(reader: ByteReader, shape: tuple[int, int, int], dtype: np.dtype, subtracts_green: bool) -> Array:
    height, width, channel_count = shape
    span = (1 << 8 * dtype.itemsize) - 1
    magnitudes = reader.read_varints(channel_count)
    if max(magnitudes) > span:
        raise CorruptFileError(f"a predictive tile of {dtype} has an initial error magnitude of {max(magnitudes)}")
    if subtracts_green and channel_count < 3:
        raise CorruptFileError(f"a predictive tile with {channel_count} channels has no green to subtract")
    coder = create_batch_decoder(reader.read_remaining())
    groups = []
    for first in range(0, channel_count, GROUP_SIZE):
        group = Group(width, min(channel_count - first, GROUP_SIZE), span, subtracts_green and first == 0)
        group_shape = (height, width, group.channel_count)
        samples = np.empty(math.prod(group_shape) + GROUP_SIZE, f"u{dtype.itemsize}")
        code_group(coder, group, create_rows(width, magnitudes[first : first + GROUP_SIZE]), samples)
        check_batch_decoder_position(coder)
        groups.append(samples[:-GROUP_SIZE].reshape(group_shape))
    check_batch_decoder_end(coder)
    return flip_sign_bit(groups[0] if len(groups) == 1 else np.concatenate(groups, axis=2), dtype).view(dtype)
