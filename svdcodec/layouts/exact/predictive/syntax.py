"""The parameters that the network mode stores for each channel."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.errors import CorruptFileError
from svdcodec.format.byte_io import ByteReader, encode_byte_planes, encode_varints
from svdcodec.layouts.exact.predictive.model import add_deltas, count_parameters, get_layers
from svdcodec.layouts.exact.predictive.taps import TAPS_BY_RANK

WEIGHT_ONE = 1 << 10
"""The integer that stands for 1.0 in a predictor's weight."""
MAX_DELTA_SHIFT = 12


class ChannelRange(NamedTuple):
    """How a channel's samples map to the integers from 0 to `max_index` that are coded."""

    minimum: int
    maximum: int
    """The smallest and the largest sample, minus the smallest value of their type."""
    stride: int
    """The distance between the values that samples can have. The last one is lowered to `maximum`."""
    max_index: int
    gaps: Array | None
    """uint16[max_index]: how many values are skipped after each index, if any are."""


class ChannelModel(NamedTuple):
    weights: Array
    """int16: one for each predictor tap but the first of each plane."""
    has_candidates: bool
    delta_shift: int
    """0 if the built-in network is unchanged."""
    deltas: Array
    """int8: one for each parameter of the network, or none."""

    def create_layers(self, rank: int) -> list[Array]:
        layers = get_layers(rank, self.has_candidates)
        return add_deltas(layers, self.deltas, self.delta_shift) if self.delta_shift else layers


def get_channel_order(channel_count: int) -> list[int]:
    """Return the channels in coding order, in which green is first."""
    return [1, 0, *range(2, channel_count)] if channel_count >= 3 else list(range(channel_count))


def get_anchor_indices(rank: int) -> Array:
    """Return, for each predictor tap, the index of the first tap of its plane."""
    planes = TAPS_BY_RANK[rank].predictor[:, 0]
    return np.searchsorted(planes, planes)


def write_range(channel_range: ChannelRange) -> bytes:
    minimum, maximum, stride, max_index, gaps = channel_range
    fields = encode_varints(minimum, maximum, stride, max_index, gaps is not None)
    return fields if gaps is None else fields + encode_byte_planes(gaps)


def read_range(reader: ByteReader, dtype: np.dtype) -> ChannelRange:
    minimum, maximum, stride, max_index, has_gaps = reader.read_varints(5)
    span = (1 << 8 * dtype.itemsize) - 1
    if not (minimum <= maximum <= span and max_index <= maximum - minimum and 1 <= stride <= 0xFFFF and has_gaps <= 1):
        raise CorruptFileError(
            f"a predictive tile of {dtype} has {minimum=}, {maximum=}, {stride=}, {max_index=} and {has_gaps=}"
        )
    gaps = reader.read_byte_planes("u2", max_index) if has_gaps else None
    return ChannelRange(minimum, maximum, stride, max_index, gaps)


def write_model(model: ChannelModel) -> bytes:
    return (
        encode_byte_planes(model.weights)
        + encode_varints(model.has_candidates, model.delta_shift)
        + model.deltas.tobytes()
    )


def read_model(reader: ByteReader, rank: int) -> ChannelModel:
    weights = reader.read_byte_planes("i2", len(TAPS_BY_RANK[rank].predictor) - rank - 1)
    has_candidates, delta_shift = reader.read_varints(2)
    if has_candidates > 1 or delta_shift > MAX_DELTA_SHIFT:
        raise CorruptFileError(f"a predictive tile has has_candidates={has_candidates} and delta_shift={delta_shift}")
    deltas = reader.read_bytes(count_parameters(get_layers(rank, bool(has_candidates))) if delta_shift else 0)
    return ChannelModel(weights, bool(has_candidates), delta_shift, np.frombuffer(deltas, np.int8))
