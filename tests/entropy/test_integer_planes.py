"""The integer plane coder and its rANS, judged by the reference decoder and by the entropy."""

import numpy as np
import pytest

from spec.reference_decoder import conventions
from spec.reference_decoder.integer_planes import read_integers
from svdcodec.entropy import rans
from svdcodec.entropy.integer_decoder import decode_integer_planes
from svdcodec.entropy.integer_encoder import encode_integer_planes
from svdcodec.format.byte_io import ByteReader
from svdcodec.format.model import load_model

TABLES = load_model().rans_tables


@pytest.mark.parametrize("magnitude", [0, 1, 300, rans.MAX_MAGNITUDE, 1 << 40, (1 << 63) - 1])
def test_both_decoders_read_integers_of_any_size(magnitude):
    random = np.random.default_rng(0)
    values = random.integers(-magnitude, magnitude, (2, 9, 45), endpoint=True)
    values[0, 0, :2] = magnitude, -magnitude
    base_layer = random.normal(0, 30, values.shape).astype(np.float32)
    mask = random.random(values.shape) < 0.1
    values[mask] = 0
    data = encode_integer_planes(values, TABLES, base_layer, mask)
    decoded = decode_integer_planes(ByteReader(data, "test"), values.shape, TABLES, base_layer, mask)
    np.testing.assert_array_equal(decoded, values)
    np.testing.assert_array_equal(read_integers(conventions.ByteReader(data), base_layer, mask), values)


def test_integers_cost_little_more_than_their_entropy():
    values = np.rint(np.random.default_rng(0).normal(0, 5, (1, 200, 200))).astype(int)
    probabilities = np.unique(values, return_counts=True)[1] / values.size
    entropy = -(probabilities @ np.log2(probabilities))
    assert 8 * len(encode_integer_planes(values, TABLES)) < 1.02 * values.size * entropy
