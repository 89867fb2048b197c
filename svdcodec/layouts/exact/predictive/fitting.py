"""Choose a channel's parameters: its range, its predictor's weights, and the changes to its network."""

from collections.abc import Sequence

import numpy as np

from svdcodec.base.arrays import Array, sample_grid_positions
from svdcodec.entropy.candidate_coder import CANDIDATE_COUNT
from svdcodec.entropy.distribution import LANE_COUNT
from svdcodec.entropy.network_training import Examples, measure_code_length, train_layers
from svdcodec.format.byte_io import compress_bytes, encode_byte_planes
from svdcodec.layouts.exact.predictive.model import get_layers
from svdcodec.layouts.exact.predictive.syntax import WEIGHT_ONE, ChannelModel, ChannelRange, get_anchor_indices
from svdcodec.layouts.exact.predictive.taps import TAPS_BY_RANK
from svdcodec.layouts.exact.predictive.wavefront import MARGIN

_MIN_GAP_GAIN = 0.02
"""The bits for each sample that skipping unused values must save, since it makes the samples less linear."""
_PREDICTOR_SAMPLE_COUNT = 10000
_REWEIGHTING_COUNT = 3
_BATCHES_PER_STEP = 4
_LEARNING_RATE = 0.007
_VALIDATION_BATCH_COUNT = 512
_DELTA_SHIFTS = (6, 7, 8, 9)


def _count_wasted_bits(counts: Array, gaps: Array) -> float:
    """Estimate the bits that go to unused values, from the `counts` of the used ones and the `gaps` between those."""
    spacings = np.pad(gaps + 1.0, 1, "edge")
    smaller = np.minimum(spacings[:-1], spacings[1:])
    # A wide gap on one side, as next to nodata, is mostly beyond the reach of a prediction's error.
    larger = np.minimum(np.maximum(spacings[:-1], spacings[1:]), 2 * smaller)
    return float((counts - 1) @ np.log2((smaller + larger) / 2))


def fit_range(samples: Array, lattice_step: int, allows_skipping: bool) -> tuple[ChannelRange, Array]:
    """Return the range of one channel's [row, column] samples, and the samples as its uint16 indices.

    Samples are rounded to multiples of the odd `lattice_step`. With `allows_skipping`, unused values may get no index.
    """
    minimum = int(samples.min()) - np.iinfo(samples.dtype).min
    indices = (samples - samples.min()).view(f"u{samples.itemsize}").astype(np.uint16)
    maximum = minimum + int(indices.max())
    if lattice_step > 1:
        indices = ((indices + np.uint32(lattice_step // 2)) // lattice_step).astype(np.uint16)
    channel_range = ChannelRange(minimum, maximum, lattice_step, int(indices.max()), None)
    if not allows_skipping or channel_range.max_index == 0:
        return channel_range, indices
    counts = np.bincount(indices.ravel())
    values = np.flatnonzero(counts)
    divisor = int(np.gcd.reduce(values)) if lattice_step == 1 else 1
    channel_range = channel_range._replace(stride=lattice_step * divisor, max_index=channel_range.max_index // divisor)
    gaps = (np.diff(values) // divisor - 1).astype(np.uint16)
    gap_bit_count = 8 * len(compress_bytes(encode_byte_planes(gaps), 1))
    if _count_wasted_bits(counts[values], gaps) < gap_bit_count + _MIN_GAP_GAIN * indices.size:
        return channel_range, indices // divisor
    ranks = (np.cumsum(counts > 0) - 1).astype(np.uint16)
    return channel_range._replace(max_index=len(gaps), gaps=gaps), ranks.take(indices)


def fit_predictor(planes: Sequence[Array], target: Array) -> Array:
    """Return the stored weights that predict `target` from `planes`: its own channel, then up to two earlier ones."""
    rank = len(planes) - 1
    height, width = target.shape
    y, x = sample_grid_positions(_PREDICTOR_SAMPLE_COUNT, height - MARGIN - 1, width - 2 * MARGIN)
    positions = np.sort((y + MARGIN) * width + x + MARGIN)
    taps = TAPS_BY_RANK[rank].predictor
    values = np.array([planes[plane].take(positions + dy * width + dx) for plane, dy, dx in taps], np.float64)
    anchor_indices = get_anchor_indices(rank)
    terms = (values - values[anchor_indices])[anchor_indices != np.arange(len(taps))]
    differences = target.take(positions) - values[0]
    activity = np.abs(terms[:3]).mean(0)
    error_floor = 1 + np.median(activity) / 8
    errors = activity
    # Weighting by the inverse error minimizes the errors' logarithms, which is close to the code length.
    for _ in range(_REWEIGHTING_COUNT):
        weighted_terms = terms / (error_floor + errors + activity / 4)
        gram = weighted_terms @ terms.T + error_floor * np.eye(len(terms))
        weights = np.linalg.solve(gram, weighted_terms @ differences)
        errors = np.abs(differences - weights @ terms)
    return np.rint(weights * WEIGHT_ONE).clip(-32767, 32767).astype(np.int16)


def remove_candidates(examples: Examples) -> Examples:
    """Return the examples for a network without candidates, whose features and fields are a prefix of the others'."""
    features = examples.features[:, : -CANDIDATE_COUNT // 2 * LANE_COUNT]
    return Examples(features.copy(), examples.batches[:, : -CANDIDATE_COUNT * LANE_COUNT].copy())


def _measure_batch_bits(layers: Sequence[Array], examples: Examples, has_candidates: bool) -> float:
    return measure_code_length(layers, examples, CANDIDATE_COUNT * has_candidates) / len(examples.batches)


def _select_validation_set(examples: Examples) -> Examples:
    stride = len(examples.batches) // _VALIDATION_BATCH_COUNT | 1
    return Examples(examples.features[::stride].copy(), examples.batches[::stride].copy())


def measure_candidate_gain(examples: Examples, rank: int) -> float:
    """Return the bits that candidates save on each sample, with the built-in networks."""
    subset = _select_validation_set(examples)
    plain_bits = _measure_batch_bits(get_layers(rank, False), remove_candidates(subset), False)
    return (plain_bits - _measure_batch_bits(get_layers(rank, True), subset, True)) / LANE_COUNT


def tune_model(
    model: ChannelModel, rank: int, examples: Examples, seen_batch_count: int, batch_count: int
) -> ChannelModel:
    """Fine-tune the network on `seen_batch_count` batches. Return `model` with the deltas that pay on `batch_count`."""
    layers = get_layers(rank, model.has_candidates)
    if not model.has_candidates:
        examples = remove_candidates(examples)
    tuned = train_layers(
        layers,
        examples,
        step_count=seen_batch_count // _BATCHES_PER_STEP,
        random=np.random.default_rng(0),
        batches_per_step=_BATCHES_PER_STEP,
        learning_rate=_LEARNING_RATE,
        candidate_count=CANDIDATE_COUNT * model.has_candidates,
    )
    changes = np.concatenate([(new.astype(np.int32) - old).ravel() for new, old in zip(tuned, layers, strict=True)])
    subset = _select_validation_set(examples)

    def count_bits(option: ChannelModel) -> float:
        batch_bits = _measure_batch_bits(option.create_layers(rank), subset, model.has_candidates)
        return batch_bits * batch_count + 8 * len(compress_bytes(option.deltas.tobytes(), 1))

    options = [
        model._replace(delta_shift=shift, deltas=np.rint(changes / 2**shift).clip(-128, 127).astype(np.int8))
        for shift in _DELTA_SHIFTS
    ]
    return min([model, *options], key=count_bits)
