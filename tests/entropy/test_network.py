"""The integer network against the reference decoder, and its trainer on data with a known entropy."""

import numpy as np
import pytest
from numba import njit

from spec.reference_decoder import distribution as reference
from svdcodec.entropy.candidate_coder import CANDIDATE_COUNT
from svdcodec.entropy.distribution import LANE_COUNT, create_batch
from svdcodec.entropy.network import apply_network, create_activations, create_network
from svdcodec.entropy.network_training import create_examples, initialize_layers, measure_code_length, train_layers


@njit
def run_network(network, context_index, activations, batch):
    apply_network(network, context_index, activations, batch)


def pack_features(features):
    """Convert int16[..., feature, lane] to the flat pairs of the network."""
    pairs = features.astype("<i2").reshape(*features.shape[:-2], -1, 2, LANE_COUNT).swapaxes(-1, -2)
    return np.ascontiguousarray(pairs).view("<i4").reshape(*features.shape[:-2], -1)


@pytest.mark.parametrize("limit", [500, 32767])
def test_network_matches_reference_decoder_also_when_sums_wrap(limit):
    random = np.random.default_rng(0)
    layers = [random.integers(-limit, limit, shape, np.int16) for shape in [(14, 8), (9, 6), (7, 4)]]
    constant_features = random.integers(-limit, limit, (2, 3), np.int16)
    features = random.integers(-limit, limit, (10, LANE_COUNT))
    network = create_network(layers, constant_features)
    activations = create_activations(network)
    activations[: 5 * LANE_COUNT] = pack_features(features)
    batch = create_batch(2)
    fields = batch.reshape(-1, LANE_COUNT)
    fields[:] = random.normal(size=fields.shape)
    all_features = np.vstack([features, np.tile(constant_features[1, :, None], LANE_COUNT)])
    expected = reference.apply_network(layers, all_features, fields[6:], reference.Parameters(*fields[1:6]))
    run_network(network, 1, activations, batch)
    np.testing.assert_array_equal(fields[3:6], [expected.mean, expected.log_scale, expected.shape])


@pytest.mark.parametrize("repeat_rate", [0, 0.5])
def test_training_approaches_the_entropy(repeat_rate):
    """The features set a Gaussian's mean and scale. At `repeat_rate`, a candidate replaces the value."""
    random = np.random.default_rng(0)
    size = (1000, LANE_COUNT)
    features = random.normal(size=(size[0], 2, LANE_COUNT))
    deviations = 2 ** (2 + features[:, 1] / 2)
    values, candidates = np.rint(5 * np.abs(features[:, 0]) + random.normal(size=(2, *size)) * deviations)
    values = np.where(random.random(size) < repeat_rate, candidates, values)
    gaussian = (
        np.exp(-(((values - 5 * np.abs(features[:, 0])) / deviations) ** 2) / 2) / deviations / np.sqrt(2 * np.pi)
    )
    entropy = -np.log2((1 - repeat_rate) * gaussian + repeat_rate * (values == candidates)).mean()
    examples = create_examples(size[0], 2, 2 + CANDIDATE_COUNT)
    examples.features[:] = pack_features(np.rint(features * 256))
    fields = examples.batches.reshape(size[0], -1, LANE_COUNT)
    fields[:] = np.array([0, -1000, 1000, 0, 2, -2, 4, 0, 0, 0])[:, None]
    fields[:, 0] = values
    fields[:, 8] = candidates
    layers = initialize_layers([2, 16, 4 + CANDIDATE_COUNT], random)
    trained = train_layers(layers, examples, 2000, random, 8, 0.01, CANDIDATE_COUNT)
    assert measure_code_length(layers, examples, CANDIDATE_COUNT) / values.size > entropy + 0.3
    assert measure_code_length(trained, examples, CANDIDATE_COUNT) / values.size == pytest.approx(entropy, abs=0.1)
