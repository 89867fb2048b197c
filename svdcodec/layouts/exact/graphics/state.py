"""The adaptive state of one tile's coder, and the geometry of its pixel buffer."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import CACHE_LINE_BYTES, Array

MAX_BYTES_PER_PIXEL = 4
PADDING_ROWS = 3
PADDING_COLUMNS = 4
OVERREAD_PIXELS = 32
"""Extra elements at the end of an array, for vector loads."""

PREDICTOR_COUNT = 8
PREDICTOR_STATE_COUNT = 64
STAGE_COUNT = 3
OUTCOME_CONTEXT_COUNT = 7
GATE_COUNT = 4096
SLOT_BYTES = 12

COUNTER_LANES = 4
COUNTER_INDEX_BITS = 15
CACHE_WEIGHT_SET = STAGE_COUNT * OUTCOME_CONTEXT_COUNT
RUN_WEIGHT_SET = CACHE_WEIGHT_SET + 4
BREAK_WEIGHT_SET = RUN_WEIGHT_SET + 8
WEIGHT_SET_COUNT = BREAK_WEIGHT_SET + 3

HISTOGRAM_LANES = 4
HISTOGRAM_CONTEXT_COUNT = 256
ACTIVITY_COUNT = 10
NODE_COUNT = 24
CACHE_INDEX_BITS = 14

STATE_DTYPE = np.dtype(
    [
        ("histograms", np.uint16, MAX_BYTES_PER_PIXEL * HISTOGRAM_LANES * HISTOGRAM_CONTEXT_COUNT * 256),
        ("counters", np.int32, COUNTER_LANES << COUNTER_INDEX_BITS),
        ("confidences", np.int32, OUTCOME_CONTEXT_COUNT * PREDICTOR_COUNT * PREDICTOR_STATE_COUNT),
        ("gates", np.int32, GATE_COUNT),
        ("neighbor_cache", np.uint32, 1 << CACHE_INDEX_BITS),
        ("recent_cache", np.uint32, 2 * 256),
        ("predictor_weights", np.float32, STAGE_COUNT * PREDICTOR_COUNT * 2 * PREDICTOR_COUNT),
        ("node_weights", np.float32, MAX_BYTES_PER_PIXEL * ACTIVITY_COUNT * NODE_COUNT * 2 * HISTOGRAM_LANES),
        ("channel_weights", np.float32, MAX_BYTES_PER_PIXEL * 2 * HISTOGRAM_LANES),
        ("lms_weights", np.float32, MAX_BYTES_PER_PIXEL * 16),
        ("counter_weights", np.float32, WEIGHT_SET_COUNT * COUNTER_LANES),
        # The range coder
        ("is_encoding", np.int64),
        ("low", np.int64),
        ("range", np.int64),
        ("byte_position", np.int64),
        # The tile
        ("stride", np.int64),
        ("origin", np.int64),
        ("bytes_per_pixel", np.int64),
        ("has_reference", np.int64),
        ("reference_distance", np.int64),
        ("slot_shift", np.int64),
        # Contexts that pass from pixel to pixel
        ("left_distance", np.int64),
        ("left_length", np.int64),
        ("cache_history", np.int64),
    ]
)
"""One record, so that a kernel reaches all of it through one pointer."""


class Buffers(NamedTuple):
    """The arrays whose size depends on the tile. Those by column are indexed by x + PADDING_COLUMNS."""

    pixels: Array
    """uint32: the padded reference tile, if there is one, then the padded tile."""
    slots: Array
    """uint32 pairs: a hashed context's tag and hit history, and the pixel that last followed it."""
    slot_positions: Array
    """int32: that pixel's index in `pixels`, from the tile's origin."""
    column_hashes: Array
    """int32 by column: a rolling hash of the 8 pixels above."""
    match_distances: Array
    """int32 by column: the distance of the match that continues from above."""
    match_lengths: Array
    outcomes: Array
    """int32 by column: 4 × (y + 1) + the outcome of the column's last fully modelled pixel."""


def get_stride(width: int) -> int:
    return width + 2 * PADDING_COLUMNS


def get_origin(width: int) -> int:
    """Return the index of the first tile's top left pixel in the pixel buffer."""
    return PADDING_ROWS * get_stride(width) + PADDING_COLUMNS


def create_state(
    height: int, width: int, bytes_per_pixel: int, has_reference: bool, is_encoding: bool
) -> tuple[Array, Buffers]:
    """Return the initial state, as an array of one record, and the buffers."""
    stride = get_stride(width)
    padded_size = (PADDING_ROWS + height) * stride
    slot_index_bits = min(max((height * width).bit_length(), 10), 17)
    slot_count = 1 << slot_index_bits
    table_size = SLOT_BYTES * slot_count
    # np.zeros maps pages on first use, which suits small tiles. For large ones, one allocation gets huge pages.
    memory = np.zeros(CACHE_LINE_BYTES + table_size + STATE_DTYPE.itemsize, np.uint8)
    offset = -memory.ctypes.data % CACHE_LINE_BYTES
    state = np.ndarray(1, STATE_DTYPE, memory, offset + table_size)
    state["is_encoding"] = is_encoding
    state["range"] = 1 << 32
    state["stride"] = stride
    state["origin"] = get_origin(width) + has_reference * padded_size
    state["bytes_per_pixel"] = bytes_per_pixel
    state["has_reference"] = has_reference
    state["reference_distance"] = padded_size if has_reference else 2 * stride
    state["slot_shift"] = 64 - slot_index_bits
    initial_distance = padded_size if has_reference else stride
    state["left_distance"] = initial_distance
    _initialize_weights(state[0])
    column_count = stride + OVERREAD_PIXELS
    return state, Buffers(
        pixels=np.zeros((1 + has_reference) * padded_size + OVERREAD_PIXELS, np.uint32),
        slots=np.ndarray(2 * slot_count, np.uint32, memory, offset),
        slot_positions=np.ndarray(slot_count, np.int32, memory, offset + 8 * slot_count),
        column_hashes=np.zeros(column_count, np.int32),
        match_distances=np.full(column_count, initial_distance, np.int32),
        match_lengths=np.zeros(column_count, np.int32),
        outcomes=np.zeros(column_count, np.int32),
    )


def _initialize_weights(state: np.void) -> None:
    state["counter_weights"] = 3 / 8
    state["counter_weights"][: CACHE_WEIGHT_SET * COUNTER_LANES] = 1 / 4
    state["predictor_weights"] = 1 / 8
    state["channel_weights"] = 3 / 16
    lms_weights = state["lms_weights"].reshape(MAX_BYTES_PER_PIXEL, 16)
    lms_weights[:, :4] = (5 / 8, 5 / 8, -3 / 8, 1 / 8)
    lms_weights[:, 8:12] = -lms_weights[:, :4]
