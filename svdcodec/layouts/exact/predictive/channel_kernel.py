"""Code one channel along the wavefront. The same kernel encodes, decodes and collects training examples.

A linear predictor with transmitted weights comes first. Two adaptive filters, a slow and a fast one, predict its
error. The network mixes them, and gives the scale, the shape and the boosts of two candidates.
"""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import CACHE_LINE_BYTES, Array, allocate_aligned, copy_aligned
from svdcodec.entropy.batch_coder import BatchCoder, code_batch, is_past_end
from svdcodec.entropy.candidate_coder import CANDIDATE_COUNT, code_batch_with_candidates
from svdcodec.entropy.distribution import (
    FLOAT_ONE_BITS,
    LANE_COUNT,
    LANE_INDICES,
    LOG_SCALE,
    MAXIMUM,
    MEAN,
    MEAN_TERMS,
    MINIMUM,
    SHAPE,
    VALUE,
    compute_log2,
    create_batch,
)
from svdcodec.entropy.network import ACTIVATION_ONE, Network, apply_network, create_activations, store_feature_pair
from svdcodec.entropy.network_training import Examples, store_example
from svdcodec.kernels.jit import inline, kernel
from svdcodec.kernels.simd import (
    absolute,
    bitcast_to_int32,
    clamp,
    load,
    load_scalar,
    minimum,
    prefetch,
    rint,
    splat,
    store,
    to_float32,
    to_int32,
    where,
)
from svdcodec.layouts.exact.predictive.adaptive_filter import (
    INPUT_ONE,
    MAX_INPUT,
    apply_filters,
    create_filter_weights,
    update_filters,
)
from svdcodec.layouts.exact.predictive.taps import (
    DIFFERENCE_COUNT,
    SCALE_WEIGHTS,
    Taps,
)
from svdcodec.layouts.exact.predictive.wavefront import (
    LAG,
    MARGIN,
    ORIGIN,
    STEP_STRIDE,
    Wavefront,
    get_upper_lanes,
    store_step,
)

MEAN_TERM_COUNT = 2
TERM_COUNT = MEAN_TERM_COUNT + CANDIDATE_COUNT

# The first pair of each group of features. The differences, which come first, are also the adaptive filters' inputs.
_DIFFERENCE_PAIR_COUNT = 6
_MAGNITUDE_PAIRS = 6
_ACTIVITY_PAIR = 9
_FILTER_PAIR = 10
_LEVEL_PAIR = 11
_PARITY_PAIR = 12
_HIT_PAIR = 13
FEATURE_COUNT = 28
"""Without candidates, the last CANDIDATE_COUNT are absent."""

# The first row of each group of running averages.
_HIT_RATES = 0
_FAST_ACTIVITY = _HIT_RATES + CANDIDATE_COUNT
_SLOW_ACTIVITY = _FAST_ACTIVITY + 1

_CANDIDATES = MEAN_TERMS + MEAN_TERM_COUNT * LANE_COUNT
_MIN_SCALE = 0.25
_FAST_ACTIVITY_RATE = 0.25
_SLOW_ACTIVITY_RATE = 0.04
_HIT_RATE = 0.1
_MIN_AVERAGE = 2.0**-10
"""Keeps running averages from becoming subnormal, which is slow."""
_PREFETCH_DISTANCE = 12 * STEP_STRIDE
_MAX_LOG_SCALE_FEATURE = 6.0
_BASE_SHAPE = -2.5
_CACHE_BITS = 16
_CACHE_SIZE = 1 << _CACHE_BITS
_UNUSED_CACHE_INDEX = _CACHE_SIZE
_HASH_MULTIPLIER = 0x1E3779B1


class Channel(NamedTuple):
    taps: Taps
    """As offsets from a sample's index."""
    weights: Array
    """float32: of `taps.predictor`."""
    sample_start: int
    error_start: int
    """Where the channel's two planes start."""
    maximum: float
    """Samples are from 0 to this."""
    quant_step: float
    has_candidates: bool


class Scratch(NamedTuple):
    batch: Array
    activations: Array
    differences: Array
    """int32[pair, LANE_COUNT]."""
    filter_weights: Array
    averages: Array
    """float32[row, LANE_COUNT]: what each lane carries to its next sample and to the lane below."""
    cache: Array
    """uint16: for each hash of a context, the sample that last had it."""
    cache_indices: Array
    """int32[LANE_COUNT]: the hashes of the current contexts."""
    cache_values: Array


class _Prediction(NamedTuple):
    """Vectors that describe one step's samples before they are coded."""

    linear: Any
    anchor: Any
    """`linear`, rounded. Values are coded as quantizer steps from it."""
    scale: Any
    inverse_scale: Any
    slow_output: Any
    fast_output: Any
    inverse_energy: Any


def create_scratch(network: Network) -> Scratch:
    return Scratch(
        batch=create_batch(TERM_COUNT + CANDIDATE_COUNT),
        activations=create_activations(network),
        differences=allocate_aligned(DIFFERENCE_COUNT // 2 * LANE_COUNT, np.int32),
        filter_weights=create_filter_weights(DIFFERENCE_COUNT),
        averages=copy_aligned(np.zeros((_SLOW_ACTIVITY + 1) * LANE_COUNT)),
        cache=np.zeros(_UNUSED_CACHE_INDEX + 1, np.uint16),
        cache_indices=allocate_aligned(LANE_COUNT, np.int32),
        cache_values=allocate_aligned(LANE_COUNT, np.uint16),
    )


# Most loops below take their bounds from array shapes. With constant bounds LLVM unrolls them, and then a step no
# longer fits in the CPU's cache of decoded operations.


@inline
def _load_row(rows: Array, row: int) -> Any:
    return load(rows, row * LANE_COUNT, LANE_COUNT)


@inline
def _store_row(rows: Array, row: int, values: Any) -> None:
    store(rows, row * LANE_COUNT, values)


@inline
def _load_tap(planes: Array, index: int, offsets: Array, tap_index: int) -> Any:
    return load(planes, index + load_scalar(offsets, tap_index), LANE_COUNT)


@inline
def _prefetch_planes(wavefront: Wavefront, planes: Array, index: int) -> None:
    for start in range(0, len(planes), wavefront.plane_size):
        for offset in range(0, STEP_STRIDE, CACHE_LINE_BYTES // 4):
            prefetch(planes, start + index + _PREFETCH_DISTANCE + offset)


@inline
def _predict_linearly(channel: Channel, planes: Array, index: int) -> tuple[Any, Any]:
    """Return the prediction and the local scale of its error."""
    prediction = splat(0, LANE_COUNT)
    for tap in range(len(channel.weights)):
        prediction += _load_tap(planes, index, channel.taps.predictor, tap) * load_scalar(channel.weights, tap)
    scale = splat(_MIN_SCALE * channel.quant_step, LANE_COUNT)
    for tap in range(len(channel.taps.scale)):
        scale += absolute(_load_tap(planes, index, channel.taps.scale, tap)) * load_scalar(SCALE_WEIGHTS, tap)
    return clamp(prediction, 0, channel.maximum), scale


@inline
def _find_candidates(taps: Taps, planes: Array, index: int, is_active: Any, scratch: Scratch) -> None:
    """Store the first candidate in the batch and the second in `cache_values`, and their hit rates as features."""
    candidate = _load_tap(planes, index, taps.candidate, 0) + _load_tap(planes, index, taps.candidate, 1)
    store(scratch.batch, _CANDIDATES, candidate - _load_tap(planes, index, taps.candidate, 2))
    key = to_int32(splat(0, LANE_COUNT))
    for tap in range(len(taps.cache_key)):
        key = (key + to_int32(_load_tap(planes, index, taps.cache_key, tap))) * _HASH_MULTIPLIER
    store(scratch.cache_indices, 0, where(is_active, (key >> 32 - _CACHE_BITS) & _CACHE_SIZE - 1, _UNUSED_CACHE_INDEX))
    for lane in range(len(scratch.cache_indices)):
        store(scratch.cache_values, lane, load_scalar(scratch.cache, load_scalar(scratch.cache_indices, lane)))
    first_rate = _load_row(scratch.averages, _HIT_RATES)
    _store_features(scratch, _HIT_PAIR, first_rate * 4 - 1, _load_row(scratch.averages, _HIT_RATES + 1) * 4 - 1)


@inline
def _load_difference(taps: Taps, planes: Array, index: int, row: int, factor: Any) -> Any:
    difference = _load_tap(planes, index, taps.differences, 2 * row)
    difference = difference - _load_tap(planes, index, taps.differences, 2 * row + 1)
    return to_int32(clamp(difference * factor, -MAX_INPUT * INPUT_ONE, MAX_INPUT * INPUT_ONE))


@inline
def _compute_differences(taps: Taps, planes: Array, index: int, inverse_scale: Any, scratch: Scratch) -> None:
    factor = inverse_scale * INPUT_ONE
    for pair in range(len(taps.differences) // 2):
        first = _load_difference(taps, planes, index, 2 * pair, factor)
        second = _load_difference(taps, planes, index, 2 * pair + 1, factor)
        store_feature_pair(scratch.differences, pair, first, second)
        if pair < _DIFFERENCE_PAIR_COUNT:
            store_feature_pair(scratch.activations, pair, first, second)


@inline
def _store_features(scratch: Scratch, pair: int, first: Any, second: Any) -> None:
    store_feature_pair(scratch.activations, pair, to_int32(first * ACTIVATION_ONE), to_int32(second * ACTIVATION_ONE))


@inline
def _compute_log_ratio(ratio: Any) -> Any:
    """Return about 0.5 log₂(ratio + 1/8), as a feature."""
    return bitcast_to_int32(ratio + 0.125) - FLOAT_ONE_BITS >> 16


@inline
def _sum_magnitudes(taps: Taps, planes: Array, index: int, row: int) -> Any:
    first = absolute(_load_tap(planes, index, taps.magnitudes, 2 * row))
    return first + absolute(_load_tap(planes, index, taps.magnitudes, 2 * row + 1))


@inline
def _compute_context_features(taps: Taps, planes: Array, index: int, inverse_scale: Any, scratch: Scratch) -> None:
    """Fill the features that describe the neighbors' errors and the lane's history."""
    factor = inverse_scale * 0.5
    for pair in range(len(taps.magnitudes) // 2):
        first = _compute_log_ratio(_sum_magnitudes(taps, planes, index, 2 * pair) * factor)
        second = _compute_log_ratio(_sum_magnitudes(taps, planes, index, 2 * pair + 1) * factor)
        store_feature_pair(scratch.activations, _MAGNITUDE_PAIRS + pair, first, second)
    first = _compute_log_ratio(_load_row(scratch.averages, _FAST_ACTIVITY) * inverse_scale)
    second = _compute_log_ratio(_load_row(scratch.averages, _SLOW_ACTIVITY) * inverse_scale)
    store_feature_pair(scratch.activations, _ACTIVITY_PAIR, first, second)


@inline
def _quantize_batch(channel: Channel, scratch: Scratch, samples: Any, anchor: Any, is_active: Any) -> None:
    """Set the value, its bounds and the candidates, all as quantizer steps from `anchor`."""
    batch = scratch.batch
    inverse_step = where(is_active, np.float32(1) / np.float32(channel.quant_step), 0)
    store(batch, VALUE, rint((samples - anchor) * inverse_step))
    store(batch, MINIMUM, rint((0 - anchor) * inverse_step))
    store(batch, MAXIMUM, rint((channel.maximum - anchor) * inverse_step))
    if channel.has_candidates:
        store(batch, _CANDIDATES, rint((load(batch, _CANDIDATES, LANE_COUNT) - anchor) * inverse_step))
        cached = to_float32(load(scratch.cache_values, 0, LANE_COUNT))
        store(batch, _CANDIDATES + LANE_COUNT, rint((cached - anchor) * inverse_step))


@inline
def _update_average(averages: Array, row: int, target: Any, rate: float, is_active: Any) -> None:
    """Move each lane's average toward `target`, and mix it with that of the lane above."""
    own = _load_row(averages, row)
    mixed = (own + get_upper_lanes(own)) * 0.5
    _store_row(averages, row, where(is_active, mixed + (target - own) * rate, mixed))


@inline
def _update_candidates(scratch: Scratch, samples: Any, is_active: Any) -> None:
    """Update the hit rates and the cache with the new `samples`."""
    value = load(scratch.batch, VALUE, LANE_COUNT)
    for row in range(CANDIDATE_COUNT):
        is_hit = load(scratch.batch, _CANDIDATES + row * LANE_COUNT, LANE_COUNT) == value
        _update_average(scratch.averages, _HIT_RATES + row, where(is_hit, 1, _MIN_AVERAGE), _HIT_RATE, is_active)
    store(scratch.cache_values, 0, to_int32(samples))
    for lane in range(len(scratch.cache_values)):
        store(scratch.cache, load_scalar(scratch.cache_indices, lane), load_scalar(scratch.cache_values, lane))


@inline
def _predict_step(channel: Channel, planes: Array, index: int, is_active: Any, scratch: Scratch) -> _Prediction:
    """Predict the samples at `index`, which this overwrites, and find their candidates."""
    linear, scale = _predict_linearly(channel, planes, index)
    store(planes, channel.sample_start + index, linear)
    store(planes, channel.error_start + index, splat(0, LANE_COUNT))
    inverse_scale = 1 / scale
    if channel.has_candidates:
        _find_candidates(channel.taps, planes, index, is_active, scratch)
    _compute_differences(channel.taps, planes, index, inverse_scale, scratch)
    slow_output, fast_output, inverse_energy = apply_filters(scratch.filter_weights, scratch.differences)
    return _Prediction(linear, rint(linear), scale, inverse_scale, slow_output, fast_output, inverse_energy)


@inline
def _prepare_network_input(channel: Channel, scratch: Scratch, prediction: _Prediction, x: Any, y: Any) -> None:
    """Fill the distribution that the network refines, and the features of the prediction and of the position."""
    inverse_step = np.float32(1) / np.float32(channel.quant_step)
    scale_in_steps = prediction.scale * inverse_step
    log_scale = compute_log2(scale_in_steps)
    level = prediction.linear * (np.float32(2) / np.float32(channel.maximum)) - 1
    _store_features(scratch, _FILTER_PAIR, prediction.slow_output, prediction.fast_output)
    _store_features(scratch, _LEVEL_PAIR, minimum(log_scale, _MAX_LOG_SCALE_FEATURE) * 0.5, level)
    store_feature_pair(scratch.activations, _PARITY_PAIR, _compute_parity_feature(x), _compute_parity_feature(y))
    linear_mean = (prediction.linear - prediction.anchor) * inverse_step
    store(scratch.batch, MEAN, linear_mean + prediction.slow_output * scale_in_steps)
    store(scratch.batch, LOG_SCALE, log_scale)
    store(scratch.batch, SHAPE, splat(_BASE_SHAPE, LANE_COUNT))
    store(scratch.batch, MEAN_TERMS, scale_in_steps)
    store(scratch.batch, MEAN_TERMS + LANE_COUNT, (prediction.fast_output - prediction.slow_output) * scale_in_steps)


@inline
def _compute_parity_feature(coordinates: Any) -> Any:
    return (coordinates & 1) * ACTIVATION_ONE - ACTIVATION_ONE // 2


@inline
def _adapt_to_error(scratch: Scratch, prediction: _Prediction, error: Any, is_active: Any) -> None:
    """Update the filters and the activities with the linear prediction's `error`."""
    slow_error = error * prediction.inverse_scale - prediction.slow_output
    fast_error = error * prediction.inverse_scale - prediction.fast_output
    update_filters(
        scratch.filter_weights, scratch.differences, prediction.inverse_energy, slow_error, fast_error, is_active
    )
    magnitude = absolute(error - prediction.slow_output * prediction.scale) + _MIN_AVERAGE
    _update_average(scratch.averages, _FAST_ACTIVITY, magnitude, _FAST_ACTIVITY_RATE, is_active)
    _update_average(scratch.averages, _SLOW_ACTIVITY, magnitude, _SLOW_ACTIVITY_RATE, is_active)


@kernel
def code_channel(
    coder: BatchCoder,
    wavefront: Wavefront,
    channel: Channel,
    network: Network,
    planes: Array,
    scratch: Scratch,
    examples: Examples,
    example_period: int,
) -> None:
    """Fill the channel's two planes. An encoder's sample plane must hold the source, and gets the reconstruction.

    With a positive `example_period`, code nothing, and store one example for each so many steps.
    """
    batch = scratch.batch
    y = load(LANE_INDICES, 0, LANE_COUNT)
    x = 0 - MARGIN - y * LAG
    for step in range(wavefront.step_count):
        index = ORIGIN + step * STEP_STRIDE
        _prefetch_planes(wavefront, planes, index)
        is_active = (x > -1) & (x < wavefront.width) & (y < wavefront.height)
        samples = load(planes, channel.sample_start + index, LANE_COUNT)
        prediction = _predict_step(channel, planes, index, is_active, scratch)
        _quantize_batch(channel, scratch, samples, prediction.anchor, is_active)

        if example_period == 0 or step % example_period == 0:
            _compute_context_features(channel.taps, planes, index, prediction.inverse_scale, scratch)
            _prepare_network_input(channel, scratch, prediction, x, y)
            if example_period:
                store_example(examples, step // example_period, scratch.activations, batch)
            else:
                apply_network(network, 0, scratch.activations, batch)
                if channel.has_candidates:
                    code_batch_with_candidates(coder, batch, _CANDIDATES)
                else:
                    code_batch(coder, batch)
                if is_past_end(coder):
                    return

        samples = clamp(prediction.anchor + load(batch, VALUE, LANE_COUNT) * channel.quant_step, 0, channel.maximum)
        error = samples - prediction.linear
        store_step(wavefront, planes, channel.sample_start, step, samples, x, y)
        store_step(wavefront, planes, channel.error_start, step, error, x, y)
        _adapt_to_error(scratch, prediction, error, is_active)
        if channel.has_candidates:
            _update_candidates(scratch, samples, is_active)
        is_row_end = x == wavefront.period - MARGIN - 1
        y = where(is_row_end, y + LANE_COUNT, y)
        x = where(is_row_end, -MARGIN, x + 1)
