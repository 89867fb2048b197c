"""One byte, coded as a binary search whose decisions mix four adaptive histograms.

A histogram counts (value − its prediction) mod 256, cumulatively. So any interval of values has a count in every
histogram, whichever prediction that one is relative to.
"""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import (
    approximate_log2,
    gather,
    get_bit_length,
    load,
    make_shuffle,
    reduce_sum,
    store,
    to_float32,
    to_int32,
)
from svdcodec.layouts.exact.graphics.contexts import get_lane, load_int
from svdcodec.layouts.exact.graphics.range_coder import code_logit
from svdcodec.layouts.exact.graphics.state import ACTIVITY_COUNT, HISTOGRAM_LANES, NODE_COUNT

PRIOR_COUNT = 3 / 16
CONFIDENT_COUNT = 8.0
MAX_TOTAL = 2048
LEARNING_RATE = np.float32(1 / 128)
INPUT_COUNT = 2 * HISTOGRAM_LANES
BISECTION_NODE = 15

_UNIT_STEP = np.repeat(np.array([0, 1], np.uint16), 256)
concatenate = make_shuffle(lambda lane_count: range(2 * lane_count))


@inline
def _count_up_to(state: Any, offsets: Any, predictions: Any, totals: Any, value: int) -> Any:
    """Return each histogram's cumulative count at `value`. Only differences between these have a meaning."""
    differences = value - predictions
    wrapped_counts = totals & differences >> 31
    return to_int32(gather(state.histograms, offsets + (differences & 255))) - wrapped_counts


@inline
def _add_to_histogram(state: Any, offset: int, symbol: int) -> None:
    histograms = state.histograms
    if load_int(histograms, offset + 255) >= MAX_TOTAL:
        for index in range(offset, offset + 256, 16):
            store(histograms, index, load(histograms, index, 16) >> 1)
    for index in range(0, 256, 64):
        increments = load(_UNIT_STEP, 256 - symbol + index, 64)
        store(histograms, offset + index, load(histograms, offset + index, 64) + increments)


@inline
def code_byte(
    state: Any,
    data: Array,
    value: int,
    histogram_indices: Any,
    predictions: Any,
    center: int,
    activity: int,
    channel: int,
) -> int:
    """Code a `value` from 0 to 255. The search gallops away from `center`, and then bisects."""
    offsets = histogram_indices << 8
    totals = to_int32(gather(state.histograms, offsets + 255))
    counts_below = _count_up_to(state, offsets, predictions, totals, -1)
    counts_through = counts_below + totals
    first_node = (channel * ACTIVITY_COUNT + activity) * NODE_COUNT
    channel_weights = load(state.channel_weights, channel * INPUT_COUNT, INPUT_COUNT)
    low = 0
    high = 255
    threshold = min(center, 254)
    step = 1 << max(activity - 3, 0)
    node = 0
    depth = 0
    direction = 0
    while low < high:
        counts_to_threshold = _count_up_to(state, offsets, predictions, totals, threshold)
        upper_counts = to_float32(counts_through - counts_to_threshold)
        lower_counts = to_float32(counts_to_threshold - counts_below)
        logits = approximate_log2(upper_counts + PRIOR_COUNT) - approximate_log2(lower_counts + PRIOR_COUNT)
        counts = to_float32(counts_through - counts_below)
        inputs = concatenate(logits, logits * (counts / (counts + CONFIDENT_COUNT)))
        weight_offset = (first_node + node) * INPUT_COUNT
        node_weights = load(state.node_weights, weight_offset, INPUT_COUNT)
        bit, error = code_logit(state, data, value > threshold, reduce_sum(inputs * (node_weights + channel_weights)))
        gradient = inputs * (error * LEARNING_RATE)
        store(state.node_weights, weight_offset, node_weights + gradient)
        channel_weights += gradient * 0.5
        if bit:
            low = threshold + 1
            counts_below = counts_to_threshold
        else:
            high = threshold
            counts_through = counts_to_threshold

        direction = bit if depth == 0 or direction == bit else -1
        depth += 1
        if direction >= 0 and 2 * step <= high - low:
            threshold = low + step - 1 if direction else high - step
            step *= 2 if depth > 1 else 1
            node = 2 * min(depth, 7) - direction
        else:
            threshold = low + high >> 1
            node = BISECTION_NODE + get_bit_length(high - low)
    store(state.channel_weights, channel * INPUT_COUNT, channel_weights)
    symbols = low - predictions & 255
    for lane in range(HISTOGRAM_LANES):
        _add_to_histogram(state, get_lane(offsets, lane), get_lane(symbols, lane))
    return low
