"""Encode the network mode."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.batch_coder import create_batch_encoder, flush_batch_encoder
from svdcodec.format.byte_io import compress_bytes, encode_length_prefixed, encode_varints
from svdcodec.layouts.exact.predictive.fitting import fit_predictor, fit_range, measure_candidate_gain, tune_model
from svdcodec.layouts.exact.predictive.modes import NETWORK_MODE
from svdcodec.layouts.exact.predictive.syntax import (
    ChannelModel,
    ChannelRange,
    get_channel_order,
    write_model,
    write_range,
)
from svdcodec.layouts.exact.predictive.tile_planes import TilePlanes

_TUNING_EPOCHS = (0, 0, 0, 0.15, 0.35, 0.7, 1, 2, 4, 8)
"""By effort: how many examples fine-tuning sees, for each sample."""
_MIN_CANDIDATE_GAINS = (0.05,) * 7 + (0.0,) * 3
"""By effort: the bits that candidates must save on each sample, since they add 20% to the decoding time."""
_MIN_TUNING_BATCH_COUNT = 320
_MAX_EXAMPLE_BATCH_COUNT = 1 << 14


class PreparedChannel(NamedTuple):
    range: ChannelRange
    indices: Array
    weights: Array
    """Empty if the channel is constant, and so is not coded."""


def iter_channels(samples: Array, planes: TilePlanes, lattice_step: int = 1) -> Iterator[PreparedChannel]:
    """Yield the channels in coding order. The caller must run each one that is not constant through `planes`."""
    earlier_planes: list[Array] = []
    random = np.random.default_rng(0)
    for channel in get_channel_order(samples.shape[2]):
        channel_range, indices = fit_range(samples[..., channel], lattice_step, allows_skipping=planes.max_error == 0)
        if channel_range.max_index == 0:
            yield PreparedChannel(channel_range, indices, np.zeros(0, np.int16))
            continue
        # The taps will read reconstructed samples. For the channel's own, noise stands in for the quantization error.
        neighbors = indices
        if planes.max_error:
            neighbors = indices + random.integers(-planes.max_error, planes.max_error + 1, indices.shape, np.int32)
        yield PreparedChannel(channel_range, indices, fit_predictor([neighbors, *earlier_planes], indices))
        earlier_planes = [planes.get_indices() if planes.max_error else indices, *earlier_planes[:1]]
        planes.finish_channel()


def _choose_model(planes: TilePlanes, channel: PreparedChannel, effort: int) -> ChannelModel:
    batch_count = planes.wavefront.step_count
    seen_batch_count = int(batch_count * _TUNING_EPOCHS[effort])
    example_count = min(max(seen_batch_count, _MIN_TUNING_BATCH_COUNT), _MAX_EXAMPLE_BATCH_COUNT)
    planes.load_source(channel.indices)
    # An odd period visits both parities of the columns.
    examples = planes.collect_examples(channel.range.max_index, channel.weights, batch_count // example_count | 1)
    has_candidates = measure_candidate_gain(examples, planes.rank) > _MIN_CANDIDATE_GAINS[effort]
    model = ChannelModel(channel.weights, has_candidates, 0, np.zeros(0, np.int8))
    if seen_batch_count < _MIN_TUNING_BATCH_COUNT:
        return model
    return tune_model(model, planes.rank, examples, seen_batch_count, batch_count)


def encode_with_network(samples: Array, effort: int, max_error: int) -> bytes:
    height, width, channel_count = samples.shape
    # At the rates of deep samples, a fixed lattice is as good as quantized errors, and keeps equal samples equal.
    loop_error = max_error if samples.itemsize == 1 else 0
    planes = TilePlanes(height, width, channel_count, loop_error)
    coder = create_batch_encoder(channel_count * planes.wavefront.step_count)
    parameters = bytearray()
    for channel in iter_channels(samples, planes, lattice_step=2 * (max_error - loop_error) + 1):
        parameters += write_range(channel.range)
        if channel.range.max_index:
            model = _choose_model(planes, channel, effort)
            parameters += write_model(model)
            planes.load_source(channel.indices)
            planes.code_channel(coder, channel.range.max_index, model)
    header = encode_varints(NETWORK_MODE, loop_error) + encode_length_prefixed(compress_bytes(bytes(parameters)))
    return header + flush_batch_encoder(coder)
