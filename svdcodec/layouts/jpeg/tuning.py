"""Samples the networks' inputs from an image, and fine-tunes the built-in weights on them."""

from collections.abc import Iterator

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.batch_coder import create_batch_encoder
from svdcodec.entropy.distribution import LANE_COUNT, MEAN_TERMS
from svdcodec.entropy.network_training import Examples, measure_code_length, shuffle_examples, train_layers
from svdcodec.layouts.jpeg.batch_context import create_batch_context, create_trace
from svdcodec.layouts.jpeg.coefficients import ComponentModel, code_stripe, prepare_source
from svdcodec.layouts.jpeg.markers import Frame
from svdcodec.layouts.jpeg.model import (
    DELTA_UNIT,
    NETWORK_COUNT,
    Layers,
    WeightDeltas,
    add_deltas,
    build_constant_features,
    get_input_counts,
    load_model,
)

_BATCHES_PER_STEP = 8
_LEARNING_RATE = 0.005
_MIN_STEP_COUNT = 100
_MIN_BATCH_COUNT = 32
_BITS_PER_DELTA = 5
"""About what a delta takes in the compressed record."""
_VALIDATION_INTERVAL = 8


def sample_examples(
    stripe: Frame, models: list[ComponentModel], coefficients: Array, batch_count: int
) -> tuple[list[Examples], int]:
    """Return about `batch_count` batches of examples, by network, and the interval at which they were taken."""
    source = prepare_source(stripe, coefficients)
    max_batch_count = source.count_max_batches()
    interval = max_batch_count // batch_count | 1
    trace = create_trace(max_batch_count // interval + 1, sampling_interval=interval)
    code_stripe(create_batch_context(create_batch_encoder(0), trace), stripe, models, source)
    component_indices, indices_in_set, context_indices = trace.tags[: trace.row_count].T
    first_indices = np.array([model.params.first_network_index for model in models])
    network_indices = first_indices[component_indices] + indices_in_set
    constant_pairs = np.stack([build_constant_features(model.params) for model in models]).view(np.int32)
    examples = []
    for network_index in range(NETWORK_COUNT):
        rows = np.flatnonzero(network_indices == network_index)
        feature_count, term_count = get_input_counts(network_index)
        constants = np.repeat(constant_pairs[component_indices[rows], context_indices[rows]], LANE_COUNT, axis=1)
        features = np.hstack([trace.features[rows, : feature_count // 2 * LANE_COUNT], constants])
        examples.append(Examples(features, trace.batches[rows, : MEAN_TERMS + term_count * LANE_COUNT]))
    return examples, interval


def merge_examples(parts: list[list[Examples]], random: np.random.Generator) -> Iterator[Examples]:
    """Yield each network's shuffled examples from several results of `sample_examples`."""
    for network_parts in zip(*parts, strict=True):
        yield shuffle_examples(network_parts, random)


def _tune_network(
    layers: Layers, examples: Examples, weight: float, epoch_count: int, random: np.random.Generator
) -> Array | None:
    """Return deltas if they save more than they cost. An example stands for `weight` coded values."""
    batch_count = len(examples.batches)
    if batch_count < _MIN_BATCH_COUNT:
        return None
    # If the examples are all of the image, fitting their noise is a real gain. If not, it takes others to tell.
    held_out_count = batch_count // _VALIDATION_INTERVAL if weight > 1 else 0
    training = Examples(*(array[held_out_count:] for array in examples))
    validation = Examples(*(array[: held_out_count or None] for array in examples))
    step_count = max(epoch_count * batch_count // _BATCHES_PER_STEP, _MIN_STEP_COUNT)
    tuned = train_layers(layers, training, step_count, random, _BATCHES_PER_STEP, _LEARNING_RATE)
    differences = np.concatenate([(new.astype(int) - old).ravel() for new, old in zip(tuned, layers, strict=True)])
    deltas = np.rint(differences / DELTA_UNIT).clip(-128, 127).astype(np.int8)
    saved_bits = measure_code_length(layers, validation) - measure_code_length(add_deltas(layers, deltas), validation)
    return (
        deltas if saved_bits * weight * batch_count / len(validation.batches) > _BITS_PER_DELTA * len(deltas) else None
    )


def tune_model(samples: list[tuple[list[Examples], int]], epoch_count: int) -> WeightDeltas:
    """Return the deltas that pay for an image, given the result of `sample_examples` for each of its stripes."""
    random = np.random.default_rng(0)
    weight = float(np.mean([interval for _, interval in samples]))
    all_examples = merge_examples([examples for examples, _ in samples], random)
    all_deltas = {}
    for index, (layers, examples) in enumerate(zip(load_model(), all_examples, strict=True)):
        if (deltas := _tune_network(layers, examples, weight, epoch_count, random)) is not None:
            all_deltas[index] = deltas
    return all_deltas
