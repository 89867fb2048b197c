"""The step that every part of the coefficient model ends with: refine a batch by a network, and code it."""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.entropy.batch_coder import BatchCoder, code_batch
from svdcodec.entropy.distribution import FLOAT_ONE_BITS, LANE_COUNT, MEAN_TERMS, create_batch
from svdcodec.entropy.network import ACTIVATION_ONE, Network, apply_network, store_feature_pair
from svdcodec.kernels.jit import helper, inline
from svdcodec.kernels.simd import absolute, bitcast_to_int32, load, load_scalar, store, to_float32, to_int32

MAX_COEFFICIENT = 2047
MAX_FEATURE_COUNT = 22
MAX_TERM_COUNT = 12
MAX_UNIT_COUNT = 32
"""Of the hidden and the output layer together."""
LOG_FEATURE_SHIFT = 16
"""Takes the bits of a float32 to half its logarithm, in the network's fixed point."""
LANE_INDICES = np.arange(LANE_COUNT, dtype=np.float32)
_LOG_FLOOR = 0.125


class Trace(NamedTuple):
    """A record of batches, in coding order. A decoder's has no rows."""

    sampling_interval: int
    """0 to record the distributions of every coded batch. Otherwise nothing is coded, and the network's inputs are
    recorded for one batch in this many."""
    batch_count: Array
    """int64[1]: the batches so far."""
    component_index: Array
    """int64[1]: of the component that is being coded."""
    tags: Array
    """int64[row, 3]: the component, the network's index in its set, and the context index."""
    features: Array
    """int32[row, feature pair * LANE_COUNT]."""
    batches: Array
    """float32[row, field * LANE_COUNT]."""

    @property
    def row_count(self) -> int:
        return -(-int(self.batch_count[0]) // max(self.sampling_interval, 1))


class BatchContext(NamedTuple):
    coder: BatchCoder
    activations: Array
    batch: Array
    trace: Trace


def create_trace(max_row_count: int, sampling_interval: int = 0) -> Trace:
    feature_size = MAX_FEATURE_COUNT // 2 * LANE_COUNT if sampling_interval else 0
    batch_size = MEAN_TERMS + (MAX_TERM_COUNT * LANE_COUNT if sampling_interval else 0)
    return Trace(
        sampling_interval,
        np.zeros(1, np.int64),
        np.zeros(1, np.int64),
        np.empty((max_row_count, 3), np.int64),
        np.empty((max_row_count, feature_size), np.int32),
        np.empty((max_row_count, batch_size), np.float32),
    )


def create_batch_context(coder: BatchCoder, trace: Trace) -> BatchContext:
    activations = copy_aligned(np.zeros((MAX_FEATURE_COUNT + MAX_UNIT_COUNT) * LANE_COUNT), np.int32)
    return BatchContext(coder, activations, create_batch(MAX_TERM_COUNT), trace)


@inline
def to_log_feature(values: Any) -> Any:
    """Return about log₂(|values| + 1/8) / 2, in the network's fixed point."""
    return (bitcast_to_int32(absolute(values) + _LOG_FLOOR) - FLOAT_ONE_BITS) >> LOG_FEATURE_SHIFT


@inline
def to_log_scale(magnitudes: Any) -> Any:
    return to_float32(to_log_feature(magnitudes)) * (2 / ACTIVATION_ONE)


@inline
def to_linear_feature(values: Any, factor: float) -> Any:
    return to_int32(values * (factor * ACTIVATION_ONE))


@inline
def store_log_features(activations: Array, pair_index: int, first: Any, second: Any) -> None:
    store_feature_pair(activations, pair_index, to_log_feature(first), to_log_feature(second))


@inline
def store_term(batch: Array, term_index: int, values: Any) -> None:
    store(batch, MEAN_TERMS + term_index * LANE_COUNT, values)


@inline
def load_term(batch: Array, term_index: int) -> Any:
    return load(batch, MEAN_TERMS + term_index * LANE_COUNT, LANE_COUNT)


@inline
def _copy_row(source: Array, destination: Array, row: int) -> None:
    row_size = destination.shape[1]
    for offset in range(0, row_size, LANE_COUNT):
        store(destination, row * row_size + offset, load(source, offset, LANE_COUNT))


@helper
def code_modelled_batch(context: BatchContext, network: Network, network_index: int, context_index: int) -> None:
    """Code `context.batch`, given the features in `context.activations`."""
    trace = context.trace
    row = load_scalar(trace.batch_count, 0)
    store(trace.batch_count, 0, row + 1)
    if trace.sampling_interval == 0:
        apply_network(network, context_index, context.activations, context.batch)
        code_batch(context.coder, context.batch)
    elif row % trace.sampling_interval:
        return
    else:
        row //= trace.sampling_interval
    if row < len(trace.batches):
        store(trace.tags, 3 * row, load_scalar(trace.component_index, 0))
        store(trace.tags, 3 * row + 1, network_index)
        store(trace.tags, 3 * row + 2, context_index)
        _copy_row(context.activations, trace.features, row)
        _copy_row(context.batch, trace.batches, row)
