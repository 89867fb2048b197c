"""One pixel: a gated match, or else the predictions in order of confidence, or else a literal."""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import inline
from svdcodec.kernels.scatter import build_vector, scatter
from svdcodec.kernels.simd import gather, load, reduce_max, reduce_sum, store, to_bitmask, where
from svdcodec.layouts.exact.graphics.contexts import (
    MAX_MATCH_LENGTH,
    PIXEL_MASK,
    extend_hash,
    get_difference_bucket,
    get_difference_pair,
    get_first_shift,
    get_lane,
    get_length_bucket,
    hash_pair,
    load_int,
)
from svdcodec.layouts.exact.graphics.counters import (
    COUNT_BITS,
    HALF,
    TARGET,
    code_mixed_bit,
    get_log_probabilities,
    update_counters,
)
from svdcodec.layouts.exact.graphics.histograms import concatenate
from svdcodec.layouts.exact.graphics.literals import code_literal
from svdcodec.layouts.exact.graphics.predictors import Predictors, find_predictors, update_predictors
from svdcodec.layouts.exact.graphics.range_coder import code_bit
from svdcodec.layouts.exact.graphics.state import (
    OUTCOME_CONTEXT_COUNT,
    PADDING_COLUMNS,
    PREDICTOR_COUNT,
    PREDICTOR_STATE_COUNT,
    STAGE_COUNT,
    Buffers,
)

GATE_THRESHOLD = HALF - HALF // 16
"""From a hit probability of 31/32, a match is coded with its gate's counter alone."""
MIN_PRIORITY = HALF // 4 * PREDICTOR_COUNT
"""A prediction with a hit probability below 1/8 is not offered."""
LEARNING_RATE = np.float32(1 / 128)

NO_PIXEL = -1
AFTER_RUN_CONTEXT = 5
AFTER_GATE_CONTEXT = 6
LITERAL_OUTCOME = 2

_LANES = np.arange(PREDICTOR_COUNT, dtype=np.int32)


@inline
def _get_gate_index(state: Any, buffers: Buffers, position: int, column: int, match: int) -> int:
    pixels = buffers.pixels
    lengths = 16 * get_length_bucket(state.left_length) + get_length_bucket(load_int(buffers.match_lengths, column))
    equalities = (match == load_int(pixels, position - 1)) + 2 * (match == load_int(pixels, position - state.stride))
    equalities += 4 * (state.left_distance == load_int(buffers.match_distances, column))
    equalities += 8 * (match == load_int(pixels, position - state.reference_distance))
    return 16 * lengths + equalities


@inline
def _update_gate(state: Any, gate_index: int, is_hit: int) -> None:
    store(state.gates, gate_index, update_counters(load(state.gates, gate_index, 1), (2 * is_hit - 1) * TARGET))


@inline
def _hash_candidate_contexts(
    state: Any, pixels: Array, position: int, candidate: int, stage: int, outcome_context: int, agreement: int
) -> tuple[int, int, int, int]:
    stride = state.stride
    left = to_bitmask(load(pixels, position - 4, 4) == candidate)
    row1 = to_bitmask(load(pixels, position - stride - 4, 8) == candidate)
    row2 = to_bitmask(load(pixels, position - 2 * stride - 4, 8) == candidate)
    row3 = to_bitmask(load(pixels, position - 3 * stride - 4, 8) == candidate)
    shift = get_first_shift(state)
    value = candidate >> shift & 255
    west = load_int(pixels, position - 1) >> shift & 255
    north = load_int(pixels, position - stride) >> shift & 255
    north_west = load_int(pixels, position - stride - 1) >> shift & 255
    differences = 16 * get_difference_pair(value - west, value - north)
    differences += get_difference_bucket(value - west - north + north_west)
    stage_hash = hash_pair(stage, -3)
    return (
        extend_hash(stage_hash, (left >> 2) + (row1 & 0x7C) + ((row2 & 0x38) << 4) + (outcome_context << 10)),
        extend_hash(stage_hash, left + (row1 << 4) + (row2 << 12) + (row3 << 20)),
        extend_hash(stage_hash, agreement),
        extend_hash(stage_hash, differences),
    )


@inline
def _code_predicted_pixel(
    state: Any,
    data: Array,
    pixels: Array,
    position: int,
    predictors: Predictors,
    confidences: Any,
    excluded: int,
    outcome_context: int,
) -> tuple[int, int, Any]:
    """Offer the distinct predictions but `excluded`, the most confident first.

    Return the accepted one or NO_PIXEL, the count of rejected offers, and the priorities, which are 0 where rejected.
    """
    predictions = predictors.pixels
    log_hits, log_misses = get_log_probabilities(confidences)
    votes = (log_hits - log_misses) * 0.5 + 1.0
    # The low bits break ties in favour of the first lane.
    priorities = ((confidences >> COUNT_BITS) + HALF) * PREDICTOR_COUNT + (PREDICTOR_COUNT - 1)
    priorities = priorities - load(_LANES, 0, PREDICTOR_COUNT)
    is_excluding = excluded != NO_PIXEL
    if is_excluding:
        priorities = where(predictions == excluded, 0, priorities)
    attempt = 0
    while True:
        best_priority = np.int64(reduce_max(priorities))
        if best_priority < MIN_PRIORITY:
            return NO_PIXEL, attempt, priorities
        best_lane = ~best_priority & PREDICTOR_COUNT - 1
        candidate = get_lane(predictions, best_lane) & PIXEL_MASK
        is_agreeing = predictions == candidate
        priorities = where(is_agreeing, 0, priorities)
        inputs = concatenate(where(is_agreeing, votes, 0), where(priorities > 0, log_misses, 0))
        stage = min(attempt + is_excluding, STAGE_COUNT - 1)
        weight_offset = (stage * PREDICTOR_COUNT + best_lane) * 2 * PREDICTOR_COUNT
        weights = load(state.predictor_weights, weight_offset, 16)
        agreement = to_bitmask(is_agreeing) + 256 * predictors.reference_pattern
        hashes = _hash_candidate_contexts(state, pixels, position, candidate, stage, outcome_context, agreement)
        is_hit, error = code_mixed_bit(
            state,
            data,
            load_int(pixels, position) == candidate,
            hashes,
            stage * OUTCOME_CONTEXT_COUNT + outcome_context,
            reduce_sum(inputs * weights),
        )
        store(state.predictor_weights, weight_offset, weights + inputs * (error * LEARNING_RATE))
        if is_hit:
            return candidate, attempt, priorities
        attempt += 1


@inline
def _load_neighbors(state: Any, buffers: Buffers, position: int, column: int) -> Any:
    pixels = buffers.pixels
    above = position - state.stride
    return build_vector(
        (
            load_int(pixels, position - 1),
            load_int(pixels, above),
            load_int(pixels, above - 1),
            load_int(pixels, above + 1),
            load_int(pixels, position - 2),
            load_int(pixels, above - state.stride),
            load_int(pixels, position - load_int(buffers.match_distances, column)),
            load_int(pixels, position - state.reference_distance),
        )
    )


@inline
def _code_modelled_pixel(
    state: Any, data: Array, buffers: Buffers, position: int, column: int, excluded: int, outcome_context: int
) -> int:
    """Code the pixel at `position` with all predictors. Return its outcome: 0, 1 or LITERAL_OUTCOME."""
    predictors = find_predictors(state, buffers, position, column)
    first_lane = outcome_context * PREDICTOR_COUNT
    indices = (load(_LANES, 0, PREDICTOR_COUNT) + first_lane) * PREDICTOR_STATE_COUNT + predictors.states
    confidences = gather(state.confidences, indices)
    pixel, rejected_count, priorities = _code_predicted_pixel(
        state, data, buffers.pixels, position, predictors, confidences, excluded, outcome_context
    )
    outcome = min(rejected_count, 1)
    if pixel == NO_PIXEL:
        outcome = LITERAL_OUTCOME
        neighbors = _load_neighbors(state, buffers, position, column)
        hint = 4 * min(load_int(buffers.match_lengths, column), 3) + predictors.above_quality
        rejected_lanes = to_bitmask(priorities == 0)
        true_pixel = load_int(buffers.pixels, position)
        pixel = code_literal(state, data, true_pixel, neighbors, predictors.pixels, rejected_lanes, hint)
    store(buffers.pixels, position, pixel)
    targets = (predictors.pixels & 0) - TARGET
    targets = where(predictors.pixels == pixel, TARGET, targets)
    scatter(state.confidences, indices, update_counters(confidences, targets))
    update_predictors(state, buffers, predictors, position, column)
    return outcome


@inline
def code_pixel(state: Any, data: Array, buffers: Buffers, position: int, x: int, y: int, is_after_break: bool) -> None:
    """Code the pixel at `position`. If `is_after_break`, it ends a run, so it differs from its left neighbour."""
    pixels = buffers.pixels
    column = x + PADDING_COLUMNS
    match = load_int(pixels, position - state.left_distance)
    excluded = load_int(pixels, position - 1) if is_after_break else NO_PIXEL
    gate_index = -1
    if not is_after_break and match == load_int(pixels, position - load_int(buffers.match_distances, column)):
        gate_index = _get_gate_index(state, buffers, position, column, match)
        gate = load_int(state.gates, gate_index) >> COUNT_BITS
        if gate >= GATE_THRESHOLD:
            if code_bit(state, data, load_int(pixels, position) == match, gate + HALF >> 7):
                store(pixels, position, match)
                state.left_length = min(state.left_length + 1, MAX_MATCH_LENGTH)
                store(buffers.match_lengths, column, min(load_int(buffers.match_lengths, column) + 1, MAX_MATCH_LENGTH))
                _update_gate(state, gate_index, 1)
                return
            excluded = match

    if excluded == NO_PIXEL:
        # Outcomes that earlier rows stored give a negative difference.
        outcome_context = max(load_int(buffers.outcomes, column - 1) - 4 * (y + 1), 0)
        outcome_context += max(load_int(buffers.outcomes, column) - 4 * y, 0)
    else:
        outcome_context = AFTER_RUN_CONTEXT if is_after_break else AFTER_GATE_CONTEXT
    outcome = _code_modelled_pixel(state, data, buffers, position, column, excluded, outcome_context)
    store(buffers.outcomes, column, 4 * (y + 1) + outcome)
    if gate_index >= 0:
        _update_gate(state, gate_index, load_int(pixels, position) == match)
