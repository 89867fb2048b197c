"""The choice of an array's chunk shape."""

import math

TARGET_SAMPLE_COUNT = 1 << 22
MAX_SAMPLE_COUNT = 1 << 24
"""The format's limit on the samples of one block."""
_MIN_DEPTH = 16
"""Planes that a chunk spans, if the array has them, before its planes may grow. Fewer lose their correlation."""
_MAX_UNDIVIDED_COUNT = TARGET_SAMPLE_COUNT * 5 // 4


def find_plane_axes(shape: tuple[int, ...], axes: str) -> list[int]:
    """Return the indices of y and x, or else of the last two axes that are not c (one index for a 1-D array)."""
    ranking = sorted(range(len(shape)), key=lambda axis: (axes[axis] in "yx", axes[axis] != "c", axis))
    return sorted(ranking[-2:])


def choose_chunk_shape(shape: tuple[int, ...], axes: str) -> tuple[int, ...]:
    """Return a chunk shape of about `TARGET_SAMPLE_COUNT` samples that divides each axis into near-equal parts."""
    lengths = [max(length, 1) for length in shape]
    plane_axes = find_plane_axes(shape, axes)
    stack_axes = [axis for axis in range(len(shape)) if axis not in plane_axes]
    part_counts = [1] * len(shape)

    def get_extent(axis: int) -> int:
        return -(-lengths[axis] // part_counts[axis])

    def count_samples(selected_axes: list[int]) -> int:
        return math.prod(map(get_extent, selected_axes))

    if math.prod(lengths) <= _MAX_UNDIVIDED_COUNT:
        return tuple(lengths)
    while count_samples(plane_axes) * count_samples(stack_axes) > TARGET_SAMPLE_COUNT:
        # Bands are the most strongly correlated planes, so they are the last to be separated.
        divisible_axes = [axis for axis in stack_axes if axes[axis] != "c" and get_extent(axis) > 1]
        if divisible_axes and count_samples(divisible_axes) > _MIN_DEPTH:
            axis = max(divisible_axes, key=get_extent)
        elif count_samples(plane_axes) > count_samples(stack_axes):
            axis = max(plane_axes, key=get_extent)
        else:
            axis = max(stack_axes, key=get_extent)
        part_counts[axis] = -(-lengths[axis] // (get_extent(axis) - 1))
    return tuple(map(get_extent, range(len(shape))))
