"""Recognize the format's own noise in a picture that was decoded before.

Recompression removes that noise and stores its levels again. Otherwise each generation would code a part of it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from svdcodec.base.arrays import Array
from svdcodec.base.rect import SUPERBLOCK_SIZE, Rect
from svdcodec.layouts.patches.decoder.noise import TEMPLATE_SIZE, build_noise_template, get_window_offset
from svdcodec.layouts.patches.encoder.planes import MARGIN
from svdcodec.layouts.patches.syntax.noise_levels import NOISE_LEVEL_COUNT
from svdcodec.layouts.patches.syntax.tile import CELL_SIZE, CELLS_PER_SIDE, CELLS_PER_SUPERBLOCK

MIN_SIGNIFICANCE = 8
"""Without the noise, a superblock's significance has a standard deviation of about 1.4."""
ROUNDING_ENERGY = 1
"""What rounding to 8 bits leaves in a mixed difference, in squared normalized units."""


def _get_windows(tops: Array, lefts: Array) -> Array:
    windows = sliding_window_view(build_noise_template(), (SUPERBLOCK_SIZE, SUPERBLOCK_SIZE))
    return windows[*np.divmod(get_window_offset(tops, lefts), TEMPLATE_SIZE)]


def _compute_mixed_differences(superblocks: Array) -> Array:
    """Return [superblock, cell, difference]. A decoded picture has little but noise at these frequencies."""
    cells = superblocks.reshape(-1, CELLS_PER_SIDE, CELL_SIZE, CELLS_PER_SIDE, CELL_SIZE)
    differences = np.diff(np.diff(cells, axis=2), axis=4)
    return differences.swapaxes(2, 3).reshape(len(cells), CELLS_PER_SUPERBLOCK, -1)


def estimate_noise_levels(superblocks: Array, tops: Array, lefts: Array) -> Array:
    """Return the noise level of each of the first component's [superblock, y, x], or 0 if it is not significant.

    `tops` and `lefts` are the superblocks' positions in the image, in pixels.
    """
    signal = _compute_mixed_differences(superblocks)
    noise = _compute_mixed_differences(_get_windows(tops, lefts))
    weights = 1 / (np.vecdot(signal, signal) / signal.shape[2] + ROUNDING_ENERGY)
    information = np.vecdot(weights, np.vecdot(noise, noise))
    levels = np.vecdot(weights, np.vecdot(signal, noise)) / information
    is_significant = levels * np.sqrt(information) > MIN_SIGNIFICANCE
    return np.rint(levels * is_significant).clip(0, NOISE_LEVEL_COUNT - 1)


def remove_noise(first_component: Array, extent: Rect, image_rect: Rect) -> Array:
    """Subtract the noise from a tile's plane, which covers `extent`. Return the levels inside its MARGIN."""
    row_count, column_count = extent.superblock_shape
    superblocks = first_component.reshape(row_count, SUPERBLOCK_SIZE, column_count, SUPERBLOCK_SIZE).swapaxes(1, 2)
    rows, columns = np.indices((row_count, column_count))
    tops = extent.top + SUPERBLOCK_SIZE * rows
    lefts = extent.left + SUPERBLOCK_SIZE * columns
    is_inside = (tops >= 0) & (lefts >= 0) & (tops < image_rect.bottom) & (lefts < image_rect.right)
    tops = tops[is_inside]
    lefts = lefts[is_inside]
    levels = np.zeros((row_count, column_count), np.float32)
    levels[is_inside] = estimate_noise_levels(superblocks[is_inside], tops, lefts)
    superblocks[is_inside] -= levels[is_inside, None, None] * _get_windows(tops, lefts)
    margin = MARGIN // SUPERBLOCK_SIZE
    return levels[margin:-margin, margin:-margin]
