"""Decode mutated payloads of the predictive exact method."""

from contextlib import suppress
from functools import cache

import numpy as np
from support.predictive_tiles import make_coarse_chroma_tile, make_textured_tile

from svdcodec.errors import SvdiError
from svdcodec.format.byte_io import encode_length_prefixed, encode_varints
from svdcodec.layouts.exact.predictive.decoder import decode_predictive_tile
from svdcodec.layouts.exact.predictive.encoder import encode_predictive_tile
from svdcodec.layouts.exact.predictive.model import count_parameters, get_layers
from svdcodec.layouts.exact.predictive.modes import NETWORK_MODE
from svdcodec.layouts.exact.predictive.taps import RANK_COUNT, TAPS_BY_RANK


@cache
def _encode_seeds():
    tiles = [
        make_textured_tile((5, 40, 5), np.int16),
        make_textured_tile((17, 16, 1), np.uint16) // 64 * 64,
        make_textured_tile((34, 20, 2), np.int8),
        make_coarse_chroma_tile(16, 24),
    ]
    settings = [(0, 0), (7, 0), (7, 2)]
    return [(tile, encode_predictive_tile(tile, *setting)) for tile in tiles for setting in settings]


def _mutate_bytes(data, random):
    mutated = bytearray(data)
    for _ in range(random.integers(1, 4)):
        position = int(len(mutated) * random.random() ** 3)
        mutated[position : position + random.choice([0, 1, 1, 1, 50])] = random.bytes(random.choice([0, 1, 1, 1, 2]))
    return bytes(mutated)


def _generate_network_payload(tile, stream, random):
    """Return valid parameters with extreme weights and deltas, before a stream that does not fit them."""
    span = (1 << 8 * tile.itemsize) - 1
    parameters = b""
    for channel in range(tile.shape[2]):
        rank = min(channel, RANK_COUNT - 1)
        has_candidates = bool(random.integers(2))
        parameters += encode_varints(0, span, random.choice([1, 65535]), random.choice([1, 100, span]), 0)
        parameters += random.bytes(2 * (len(TAPS_BY_RANK[rank].predictor) - rank - 1))
        parameters += encode_varints(has_candidates, random.integers(1, 13))
        parameters += random.bytes(count_parameters(get_layers(rank, has_candidates)))
    if random.integers(4) == 0:
        parameters = _mutate_bytes(parameters, random)
    header = encode_varints(NETWORK_MODE, random.choice([0, 0, 3, 32767]))
    return header + encode_length_prefixed(b"\0" + parameters) + stream


def run_case(random: np.random.Generator) -> None:
    seeds = _encode_seeds()
    tile, payload = seeds[random.integers(len(seeds))]
    shape = tile.shape
    match random.integers(4):
        case 0:
            payload = _generate_network_payload(tile, random.bytes(2 * random.integers(64, 2000)), random)
        case 1:
            shape = (*random.integers(1, 100, 2).tolist(), tile.shape[2])
        case _:
            payload = _mutate_bytes(payload, random)
    with suppress(SvdiError):
        assert decode_predictive_tile(payload, shape, tile.dtype).shape == shape
