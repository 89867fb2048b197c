"""The batch coder and its distribution, against the reference decoder."""

import numpy as np
import pytest
from numba import njit

from spec.reference_decoder import distribution as reference
from svdcodec.entropy import batch_coder
from svdcodec.entropy.distribution import LANE_COUNT
from svdcodec.errors import CorruptFileError


@njit
def code_batches(coder, batches):
    for index in range(len(batches)):
        batch_coder.code_batch(coder, batches[index])


def encode_fields(fields):
    """`fields` is [batch, (value, minimum, maximum, mean, log scale, shape), lane]."""
    coder = batch_coder.create_batch_encoder(len(fields))
    code_batches(coder, fields.reshape(len(fields), -1).copy())
    return batch_coder.flush_batch_encoder(coder)


def decode_values(stream, fields):
    coder = batch_coder.create_batch_decoder(stream)
    decoded = fields.copy()
    decoded[:, 0] = 0
    code_batches(coder, decoded.reshape(len(fields), -1))
    return decoded[:, 0], coder


def make_extreme_fields(batch_count):
    random = np.random.default_rng(1)
    size = (batch_count, LANE_COUNT)
    minimum = random.integers(-40000, 40000, size)
    span = random.choice([0, 1, 7, 255, 4000, 65535], size)
    mean = minimum + span * random.uniform(-0.3, 1.3, size)
    log_scale = random.uniform(-10, 17, size)
    value = np.clip(np.rint(mean + random.standard_cauchy(size) * 2**log_scale), minimum, minimum + span)
    return np.stack([value, minimum, minimum + span, mean, log_scale, random.uniform(-6, 3, size)], 1, dtype=np.float32)


def test_extreme_parameters_round_trip():
    fields = make_extreme_fields(5000)
    values, coder = decode_values(encode_fields(fields), fields)
    batch_coder.check_batch_decoder_end(coder)
    np.testing.assert_array_equal(values, fields[:, 0])


def test_reference_decoder_reads_the_same_values():
    fields = make_extreme_fields(200)
    reader = reference.BatchReader(encode_fields(fields))
    for expected, *parameters in fields:
        np.testing.assert_array_equal(reader.read_batch(reference.Parameters(*parameters)), expected)
    reader.check_end()


@pytest.mark.parametrize("deviation", [2, 30, 3000])
def test_gaussian_values_cost_their_entropy(deviation):
    fields = np.zeros((4000, 6, LANE_COUNT), np.float32)
    fields[:, 1:] = np.array([-32768, 32767, 0, np.log2(deviation * 1.23), -5])[:, None]
    fields[:, 0] = np.rint(np.random.default_rng(2).normal(0, deviation, fields[:, 0].shape))
    entropy = np.log2(2 * np.pi * np.e * (deviation**2 + 1 / 12)) / 2
    assert len(encode_fields(fields)) * 8 / fields[:, 0].size == pytest.approx(entropy, abs=0.025)


def test_inactive_lanes_cost_no_words():
    fields = make_extreme_fields(1000)
    fields[:, 2] = fields[:, 1]
    assert len(encode_fields(fields)) == batch_coder.STATE_BYTE_COUNT


def test_random_stream_gives_values_in_bounds_and_raises_corrupt_file_error():
    fields = make_extreme_fields(500)
    values, coder = decode_values(np.random.default_rng(3).bytes(5000), fields)
    assert ((fields[:, 1] <= values) & (values <= fields[:, 2])).all()
    with pytest.raises(CorruptFileError):
        batch_coder.check_batch_decoder_end(coder)


@pytest.mark.parametrize("byte_count", [0, 126, 129])
def test_invalid_stream_length_raises_corrupt_file_error(byte_count):
    with pytest.raises(CorruptFileError, match=f"{byte_count} bytes"):
        batch_coder.create_batch_decoder(bytes(byte_count))
