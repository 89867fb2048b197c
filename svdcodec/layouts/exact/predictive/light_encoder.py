"""Encode the light mode."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.batch_coder import create_batch_encoder, flush_batch_encoder
from svdcodec.entropy.distribution import LANE_COUNT
from svdcodec.format.byte_io import encode_varints
from svdcodec.layouts.exact.predictive.light_kernel import GROUP_SIZE, Group, code_group, create_rows
from svdcodec.layouts.exact.predictive.modes import LIGHT_MODE, LIGHT_MODE_MINUS_GREEN, flip_sign_bit

_SAMPLED_ROW_COUNT = 16


def _analyze_samples(samples: Array) -> tuple[bool, list[int]]:
    """Return whether to subtract green, and each channel's typical error, from horizontal differences in some rows."""
    rows = samples[:: len(samples) // _SAMPLED_ROW_COUNT + 1].transpose(2, 0, 1).astype(np.int32, order="C")
    differences = np.diff(rows, prepend=rows[..., :1]).reshape(len(rows), -1)
    log_magnitudes = np.log1p(np.abs(differences)).mean(1)
    subtracts_green = False
    if len(rows) >= 3:
        transformed = np.log1p(np.abs(differences[[0, 2]] - differences[1])).mean(1)
        subtracts_green = bool(transformed.sum() < log_magnitudes[[0, 2]].sum())
        if subtracts_green:
            log_magnitudes[[0, 2]] = transformed
    return subtracts_green, np.rint(np.expm1(log_magnitudes)).astype(int).tolist()


def encode_light(samples: Array) -> bytes:
    height, width, channel_count = samples.shape
    unsigned = flip_sign_bit(samples.view(f"u{samples.itemsize}"), samples.dtype)
    subtracts_green, magnitudes = _analyze_samples(unsigned)
    coder = create_batch_encoder(height * channel_count * -(-width // LANE_COUNT))
    for first in range(0, channel_count, GROUP_SIZE):
        channels = unsigned[..., first : first + GROUP_SIZE]
        group = Group(width, channels.shape[2], np.iinfo(unsigned.dtype).max, subtracts_green and first == 0)
        padded = np.concatenate([channels.ravel(), np.zeros(GROUP_SIZE, unsigned.dtype)])
        code_group(coder, group, create_rows(width, magnitudes[first : first + GROUP_SIZE]), padded)
    mode = LIGHT_MODE_MINUS_GREEN if subtracts_green else LIGHT_MODE
    return encode_varints(mode, *magnitudes) + flush_batch_encoder(coder)
