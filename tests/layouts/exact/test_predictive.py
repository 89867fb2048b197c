"""The predictive method's payloads, against their sources and the reference decoder."""

import numpy as np
import pytest
from support.predictive_tiles import make_coarse_chroma_tile, make_textured_tile

from spec.reference_decoder.predictive import decode_tile
from svdcodec.errors import CorruptFileError, NewerFormatError
from svdcodec.format.byte_io import ByteReader, decompress_bytes
from svdcodec.layouts.exact.predictive.decoder import decode_predictive_tile
from svdcodec.layouts.exact.predictive.encoder import encode_predictive_tile
from svdcodec.layouts.exact.predictive.modes import LIGHT_MODE_MINUS_GREEN, NETWORK_MODE
from svdcodec.layouts.exact.predictive.syntax import read_model, read_range

DTYPES = [np.uint8, np.int8, np.uint16, np.int16]


def round_trip(tile, effort, max_error=0):
    payload = encode_predictive_tile(tile, effort, max_error)
    decoded = decode_predictive_tile(payload, tile.shape, tile.dtype)
    assert decoded.dtype == tile.dtype
    assert decoded.shape == tile.shape
    assert np.abs(decoded.astype(int) - tile).max() <= max_error
    return payload, decoded


def read_channel_parameters(payload, tile):
    reader = ByteReader(payload[2:], "payload")
    fields = ByteReader(decompress_bytes(reader.read_length_prefixed(), 1 << 20, "parameters"), "parameters")
    return [(read_range(fields, tile.dtype), read_model(fields, rank)) for rank in range(tile.shape[2])]


@pytest.mark.parametrize("effort", [0, 7])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 70, 3), (70, 1, 2), (16, 16, 4), (32, 91, 3), (33, 20, 5)])
def test_both_decoders_restore_the_tile(shape, dtype, effort):
    tile = make_textured_tile(shape, dtype)
    payload, _ = round_trip(tile, effort)
    assert (payload[0] == NETWORK_MODE) == (effort > 0 and min(shape[:2]) >= 16)
    if dtype in (np.uint8, np.int16):
        np.testing.assert_array_equal(decode_tile(payload, shape, tile.dtype), tile)


@pytest.mark.parametrize("effort", [0, 7])
@pytest.mark.parametrize("dtype", DTYPES)
def test_noise_and_extreme_values_round_trip(dtype, effort):
    random = np.random.default_rng(0)
    limits = np.iinfo(dtype)
    shape = (40, 100, 3)
    noise = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    payload, _ = round_trip(noise, effort)
    assert len(payload) < 1.15 * noise.nbytes
    round_trip(random.choice([limits.min, limits.max], shape).astype(dtype), effort)
    round_trip(np.where(random.random(shape) < 0.002, noise, 7).astype(dtype), effort)
    round_trip(np.full(shape, limits.max, dtype), effort)


def test_strided_and_read_only_source_round_trips():
    tile = make_textured_tile((80, 90, 4), np.int16)
    tile.flags.writeable = False
    for effort in (0, 1):
        round_trip(tile[::-1, :, ::2].transpose(1, 0, 2), effort)


def test_constant_channel_costs_only_its_range():
    tile = make_textured_tile((70, 70, 3))
    with_alpha = np.dstack([tile, np.full((70, 70), 255, np.uint8)])
    assert len(round_trip(with_alpha, 1)[0]) <= len(round_trip(tile, 1)[0]) + 8


@pytest.mark.parametrize("factor", [257, 15.7])
def test_scaled_samples_cost_about_as_much_as_their_source(factor):
    tile = make_textured_tile((70, 70, 1))
    scaled = np.rint(tile * float(factor)).astype(np.uint16)
    payload, _ = round_trip(scaled, 1)
    assert len(payload) < len(round_trip(tile, 1)[0]) + 100
    np.testing.assert_array_equal(decode_tile(payload, scaled.shape, scaled.dtype), scaled)


def test_candidates_and_deltas_are_used_and_match_the_reference_decoder():
    tile = make_coarse_chroma_tile(64, 128)
    payload, _ = round_trip(tile, 9)
    _, last_model = read_channel_parameters(payload, tile)[2]
    assert last_model.has_candidates
    assert last_model.delta_shift > 0
    np.testing.assert_array_equal(decode_tile(payload, tile.shape, tile.dtype), tile)


def test_higher_effort_gives_a_smaller_payload():
    tile = make_textured_tile((200, 200, 3))
    light, untuned, tuned = (round_trip(tile, effort)[0] for effort in (0, 1, 7))
    assert light[0] == LIGHT_MODE_MINUS_GREEN
    assert len(light) > len(untuned) > len(tuned)


@pytest.mark.parametrize("max_error", [1, 4, 100, 32767])
@pytest.mark.parametrize("dtype", DTYPES)
def test_bounded_error_stays_within_the_source_range(dtype, max_error):
    tile = make_textured_tile((40, 50, 3), dtype, noise=0.03) // 2
    payload, decoded = round_trip(tile, 7, max_error)
    assert (tile.min((0, 1)) <= decoded.min((0, 1))).all()
    assert (decoded.max((0, 1)) <= tile.max((0, 1))).all()
    assert len(payload) < len(encode_predictive_tile(tile, 7))
    if max_error == 4:
        np.testing.assert_array_equal(decode_tile(payload, tile.shape, tile.dtype), decoded)


@pytest.mark.parametrize("effort", [0, 7])
def test_truncated_or_extended_payload_raises_corrupt_file_error(effort):
    tile = make_textured_tile((20, 20, 3))
    payload = encode_predictive_tile(tile, effort)
    for damaged in [payload + b"\0\0", *(payload[:length] for length in range(0, len(payload), 7))]:
        with pytest.raises(CorruptFileError):
            decode_predictive_tile(damaged, tile.shape, tile.dtype)


def test_unknown_mode_raises_newer_format_error():
    with pytest.raises(NewerFormatError, match="predictive mode 3"):
        decode_predictive_tile(b"\3", (1, 1, 1), np.dtype(np.uint8))


def test_invalid_arguments_raise_value_error():
    with pytest.raises(ValueError, match="float32"):
        encode_predictive_tile(np.zeros((4, 4, 1), np.float32), 5)
    with pytest.raises(ValueError, match=r"max_error.*-1"):
        encode_predictive_tile(np.zeros((4, 4, 1), np.uint8), 5, max_error=-1)
