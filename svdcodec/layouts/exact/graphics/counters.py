"""Adaptive bit probabilities, and a logistic mixer of four hashed ones.

A counter is an int32: 256 × (its probability − 1/2) × 2²³, plus its count of updates, which stops at 255.
"""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import inline
from svdcodec.kernels.scatter import build_vector, scatter
from svdcodec.kernels.simd import approximate_log2, gather, load, minimum, reduce_sum, store, to_float32, to_int32
from svdcodec.layouts.exact.graphics.contexts import get_high_bits
from svdcodec.layouts.exact.graphics.range_coder import code_logit
from svdcodec.layouts.exact.graphics.state import COUNTER_INDEX_BITS, COUNTER_LANES

COUNT_BITS = 8
MAX_COUNT = 255
HALF = 1 << 22
"""A probability of 1/2, in a counter's units."""
TARGET = HALF - 64
"""A counter moves toward TARGET after a 1, and toward −TARGET after a 0."""
LEARNING_RATE = np.float32(1 / 128)


@inline
def update_counters(counters: Any, targets: Any) -> Any:
    counts = counters & MAX_COUNT
    values = counters >> COUNT_BITS
    values += to_int32(to_float32(targets - values) / (to_float32(counts) + 1.5))
    return values << COUNT_BITS | minimum(counts + 1, MAX_COUNT)


@inline
def get_log_probabilities(counters: Any) -> tuple[Any, Any]:
    """Return log₂ of the probabilities of a 1 and of a 0."""
    centered = to_float32(counters >> COUNT_BITS) * (0.5 / HALF)
    return approximate_log2(0.5 + centered), approximate_log2(0.5 - centered)


@inline
def code_mixed_bit(
    state: Any, data: Array, bit: int, hashes: tuple[int, int, int, int], weight_set: int, bias: Any
) -> tuple[int, Any]:
    """Code one bit from the counters of four context `hashes`, with `bias` added to their mixed logit.

    Return the bit and the prediction error.
    """
    table_size = 1 << COUNTER_INDEX_BITS
    indices = build_vector(
        (
            get_high_bits(hashes[0], COUNTER_INDEX_BITS),
            get_high_bits(hashes[1], COUNTER_INDEX_BITS) + table_size,
            get_high_bits(hashes[2], COUNTER_INDEX_BITS) + 2 * table_size,
            get_high_bits(hashes[3], COUNTER_INDEX_BITS) + 3 * table_size,
        )
    )
    counters = gather(state.counters, indices)
    counts = to_float32(counters & MAX_COUNT)
    log_ones, log_zeros = get_log_probabilities(counters)
    inputs = (log_ones - log_zeros) * (counts / (counts + 1.0))
    weight_offset = COUNTER_LANES * weight_set
    weights = load(state.counter_weights, weight_offset, COUNTER_LANES)
    bit, error = code_logit(state, data, bit, reduce_sum(inputs * weights) + bias)
    store(state.counter_weights, weight_offset, weights + inputs * (error * LEARNING_RATE))
    scatter(state.counters, indices, update_counters(counters, (2 * bit - 1) * TARGET))
    return bit, error
