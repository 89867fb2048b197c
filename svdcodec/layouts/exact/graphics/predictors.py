"""The eight predictors of a pixel: two matches, four hashed contexts, and two neighbours."""

from typing import Any, NamedTuple

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import inline
from svdcodec.kernels.scatter import build_vector
from svdcodec.kernels.simd import load, store, to_bitmask
from svdcodec.layouts.exact.graphics.contexts import (
    MAX_MATCH_LENGTH,
    extend_hash,
    get_length_bucket,
    hash_pair,
    load_int,
)
from svdcodec.layouts.exact.graphics.state import Buffers

HISTORY_BITS = 6
HISTORY_MASK = (1 << HISTORY_BITS) - 1
FULL_HISTORY = 1 << HISTORY_BITS - 1
"""A slot's history is a 1, then a bit for each of its last hits or misses. From this value up it has five."""
TAG_SHIFT = 14
TAG_MASK = 0xFFFFFFFF ^ HISTORY_MASK


class Slot(NamedTuple):
    """What the hash table holds for one context."""

    slot_index: int
    tag: int
    history: int
    """0 if the slot holds another context."""
    pixel: int


class Predictors(NamedTuple):
    pixels: Any
    """A vector of eight predictions."""
    states: Any
    """A vector of eight contexts below 64, each for one prediction's confidence."""
    slots: tuple[Slot, Slot, Slot, Slot]
    above_quality: int
    reference_pattern: int


@inline
def _find_slot(state: Any, slots: Array, digest: int) -> Slot:
    slot_index = digest >> state.slot_shift & len(slots) // 2 - 1
    tag = digest >> TAG_SHIFT & TAG_MASK
    stored = load_int(slots, 2 * slot_index)
    history = stored & HISTORY_MASK if stored & TAG_MASK == tag else 0
    return Slot(slot_index, tag, history, load_int(slots, 2 * slot_index + 1))


@inline
def _update_slot(slots: Array, slot: Slot, pixel: int) -> None:
    history = 2 * slot.history + (slot.pixel == pixel)
    history = history & HISTORY_MASK | history >> 1 & FULL_HISTORY
    store(slots, 2 * slot.slot_index, slot.tag + (history if slot.history else 1))
    store(slots, 2 * slot.slot_index + 1, pixel)


@inline
def _find_match_slots(state: Any, buffers: Buffers, position: int, column: int) -> tuple[Slot, Slot]:
    """Look up the large and the small context, whose slots also give a position."""
    large_hash = extend_hash(0, 1)
    for offset in range(-2, 3):
        large_hash = extend_hash(large_hash, load_int(buffers.column_hashes, column + offset))
    for offset in range(-3, 0):
        large_hash = extend_hash(large_hash, load_int(buffers.pixels, position + offset))
    small_hash = extend_hash(0, 2)
    for offset in range(-1, 2):
        small_hash = extend_hash(small_hash, load_int(buffers.pixels, position - state.stride + offset))
    small_hash = extend_hash(small_hash, load_int(buffers.pixels, position - 1))
    return _find_slot(state, buffers.slots, large_hash), _find_slot(state, buffers.slots, small_hash)


@inline
def index_reference_pixel(state: Any, buffers: Buffers, position: int, column: int) -> None:
    """Enter a pixel of the reference tile in the hash table, so that a match can follow moved content."""
    for slot in _find_match_slots(state, buffers, position, column):
        _update_slot(buffers.slots, slot, load_int(buffers.pixels, position))
        store(buffers.slot_positions, slot.slot_index, position - state.origin)


@inline
def _compare_neighbors(pixels: Array, position: int, distance: int, stride: int) -> int:
    """Return which of NW (1), N (2), NE (4) and W (8) equal the pixels `distance` before them."""
    above = position - stride - 1
    pattern = to_bitmask(load(pixels, above, 4) == load(pixels, above - distance, 4)) & 7
    return pattern + 8 * (load_int(pixels, position - 1) == load_int(pixels, position - 1 - distance))


@inline
def _get_match_quality(pixels: Array, position: int, distance: int, stride: int) -> int:
    """Rate a match from 0 to 3, by how much of the neighbourhood of `position` it reproduces."""
    pattern = _compare_neighbors(pixels, position, distance, stride)
    start = position - stride - 4
    window = to_bitmask(load(pixels, start, 8) == load(pixels, start - distance, 8))
    window &= to_bitmask(load(pixels, start - stride, 8) == load(pixels, start - stride - distance, 8))
    return (pattern & 10 == 10) + (pattern == 15) * (1 + (window == 255))


@inline
def find_predictors(state: Any, buffers: Buffers, position: int, column: int) -> Predictors:
    pixels = buffers.pixels
    stride = state.stride
    west = load_int(pixels, position - 1)
    west_west = load_int(pixels, position - 2)
    north = load_int(pixels, position - stride)
    north_west = load_int(pixels, position - stride - 1)
    north_east = load_int(pixels, position - stride + 1)
    north_north = load_int(pixels, position - 2 * stride)
    reference = load_int(pixels, position - state.reference_distance)

    horizontal_hash = extend_hash(hash_pair(3, reference if state.has_reference else west_west), west)
    vertical_hash = extend_hash(hash_pair(4, north_north), north)
    large, small = _find_match_slots(state, buffers, position, column)
    horizontal = _find_slot(state, buffers.slots, horizontal_hash)
    vertical = _find_slot(state, buffers.slots, vertical_hash)

    above_distance = load_int(buffers.match_distances, column)
    above_quality = _get_match_quality(pixels, position, above_distance, stride)
    left_quality = _get_match_quality(pixels, position, state.left_distance, stride)
    equalities = (west == north) + 2 * (west == north_west) + 4 * (north == north_west) + 8 * (north == north_east)
    equalities += 16 * (west == west_west) + 32 * (north == north_north)
    sixth_pixel = vertical.pixel
    sixth_state = vertical.history
    reference_pattern = 0
    if state.has_reference:
        source = position - state.reference_distance
        reference_pattern = _compare_neighbors(pixels, position, state.reference_distance, stride)
        sixth_pixel = reference
        sixth_state = reference_pattern + 16 * (reference == load_int(pixels, source - 1))
        sixth_state += 32 * (reference == load_int(pixels, source - stride))
    predictions = (
        load_int(pixels, position - state.left_distance),
        load_int(pixels, position - above_distance),
        large.pixel,
        small.pixel,
        horizontal.pixel,
        sixth_pixel,
        west,
        north_east if north == west else north,
    )
    states = (
        4 * get_length_bucket(state.left_length) + left_quality,
        4 * get_length_bucket(load_int(buffers.match_lengths, column)) + above_quality,
        large.history,
        small.history,
        horizontal.history,
        sixth_state,
        equalities,
        equalities,
    )
    slots = (large, small, horizontal, vertical)
    return Predictors(build_vector(predictions), build_vector(states), slots, above_quality, reference_pattern)


@inline
def _find_new_distance(state: Any, buffers: Buffers, predictors: Predictors, position: int, pixel: int) -> int:
    """Return the distance of an earlier `pixel` in a similar context or, if none is known, the left distance."""
    is_unchanged = state.has_reference and load_int(buffers.pixels, position - state.reference_distance) == pixel
    if is_unchanged and predictors.reference_pattern == 15:
        return state.reference_distance
    for slot in predictors.slots[:2]:
        if slot.history and slot.pixel == pixel:
            return position - state.origin - load_int(buffers.slot_positions, slot.slot_index)
    return state.reference_distance if is_unchanged else state.left_distance


@inline
def update_predictors(state: Any, buffers: Buffers, predictors: Predictors, position: int, column: int) -> None:
    """Learn the pixel at `position`, and extend or replace the two matches."""
    pixels = buffers.pixels
    pixel = load_int(pixels, position)
    above_distance = load_int(buffers.match_distances, column)
    is_above_hit = load_int(pixels, position - above_distance) == pixel
    if load_int(pixels, position - state.left_distance) == pixel:
        state.left_length = min(state.left_length + 1, MAX_MATCH_LENGTH)
    else:
        state.left_length = 0
        state.left_distance = (
            above_distance if is_above_hit else _find_new_distance(state, buffers, predictors, position, pixel)
        )
    above_length = min(load_int(buffers.match_lengths, column) + 1, MAX_MATCH_LENGTH)
    store(buffers.match_lengths, column, above_length if is_above_hit else 0)
    store(buffers.match_distances, column, above_distance if is_above_hit else state.left_distance)
    for slot in predictors.slots:
        _update_slot(buffers.slots, slot, pixel)
    for slot in predictors.slots[:2]:
        store(buffers.slot_positions, slot.slot_index, position - state.origin)
