"""The choice of each superblock's noise level, from the texture that its first component has lost."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.rect import SUPERBLOCK_SIZE, Rect
from svdcodec.format.band_transform import QuantizerParams
from svdcodec.format.model import Model
from svdcodec.kernels.jit import kernel
from svdcodec.kernels.simd import load, load_scalar, reduce_sum, splat, store
from svdcodec.layouts.patches.decoder.buffers import FILTER_RADIUS
from svdcodec.layouts.patches.decoder.noise import TEMPLATE_DEVIATION
from svdcodec.layouts.patches.decoder.pipeline import render_rect
from svdcodec.layouts.patches.encoder.planes import MARGIN
from svdcodec.layouts.patches.syntax.tile import CELL_SIZE, CELLS_PER_SIDE, CELLS_PER_SUPERBLOCK, Tile

# Energies are in squared normalized units, of which one level of 8-bit grey is √3.
INVISIBLE_ENERGY = 0.75
"""An RMS of half a level is not texture: a clean sky has that much from its sensor and from rounding."""
MAX_FAINT_ENERGY = 75
"""Stronger texture masks its own errors."""
MIN_FAINT_CELL_COUNT = 3
MAX_CHOSEN_LEVEL = 5
_CELL_AREA = CELL_SIZE * CELL_SIZE
_RAMP = np.arange(CELL_SIZE, dtype=np.float32) - (CELL_SIZE - 1) / 2
_RAMP_ENERGY = float(CELL_SIZE * _RAMP @ _RAMP)


@kernel
def _fill_texture_energies(plane: Array, origin: int, energies: Array) -> None:
    stride = plane.shape[1]
    row_count, column_count, _ = energies.shape
    for index in range(row_count * column_count * CELLS_PER_SUPERBLOCK):
        superblock = index // CELLS_PER_SUPERBLOCK
        top = SUPERBLOCK_SIZE * (superblock // column_count) + CELL_SIZE * (index // CELLS_PER_SIDE % CELLS_PER_SIDE)
        left = SUPERBLOCK_SIZE * (superblock % column_count) + CELL_SIZE * (index % CELLS_PER_SIDE)
        offset = origin + top * stride + left
        first_sample = load_scalar(plane, offset)  # subtracted for precision
        sums = squares = vertical_moments = splat(0, CELL_SIZE)
        for y in range(CELL_SIZE):
            samples = load(plane, offset + y * stride, CELL_SIZE) - first_sample
            sums += samples
            squares += samples * samples
            vertical_moments += samples * load_scalar(_RAMP, y)
        total = reduce_sum(sums)
        vertical = reduce_sum(vertical_moments)
        horizontal = reduce_sum(sums * load(_RAMP, 0, CELL_SIZE))
        explained = total * total / _CELL_AREA + (vertical * vertical + horizontal * horizontal) * (1 / _RAMP_ENERGY)
        store(energies, index, (reduce_sum(squares) - explained) / _CELL_AREA)


def measure_texture_energies(plane: Array, top: int, left: int, superblock_shape: tuple[int, int]) -> Array:
    """Return [superblock row, superblock column, cell]: the mean square around each cell's best-fitting plane."""
    energies = np.empty((*superblock_shape, CELLS_PER_SUPERBLOCK), np.float32)
    _fill_texture_energies(plane, top * plane.shape[1] + left, energies)
    return energies


def measure_original_texture(first_component: Array, tile_rect: Rect) -> Array:
    """`first_component` has a MARGIN, and no pre-filter."""
    energies = measure_texture_energies(first_component, MARGIN, MARGIN, tile_rect.superblock_shape)
    return np.maximum(energies - INVISIBLE_ENERGY, 0)


def _measure_decoded_texture(tile: Tile, tile_rect: Rect, model: Model, quantizer: QuantizerParams) -> Array:
    first_component = tile.partition._replace(superblock_params=tile.partition.superblock_params[:1])
    quantizer = quantizer._replace(restored_component_count=min(quantizer.restored_component_count, 1))
    tiles = {tile_rect: tile._replace(partition=first_component)}
    buffers, _ = render_rect(tile_rect, tile_rect, tiles, model, quantizer)
    energies = measure_texture_energies(buffers.planes[0], FILTER_RADIUS, 0, tile_rect.superblock_shape)
    return energies * quantizer.quant_step**2


def choose_noise_levels(
    tile: Tile, original_energies: Array, tile_rect: Rect, model: Model, quantizer: QuantizerParams, retention: float
) -> Array:
    """Return the levels that bring the faint cells of `tile` up to `retention` of their original amplitude."""
    is_faint = original_energies < MAX_FAINT_ENERGY
    faint_counts = is_faint.sum(2, keepdims=True)
    missing = retention**2 * original_energies - _measure_decoded_texture(tile, tile_rect, model, quantizer)
    median_missing = np.take_along_axis(np.sort(np.where(is_faint, missing, np.inf)), faint_counts // 2, 2)
    # The noise covers the whole superblock, so it must not exceed the texture of its cleanest cell.
    energies = np.minimum(median_missing, original_energies.min(2, keepdims=True)).clip(0)
    energies[faint_counts < MIN_FAINT_CELL_COUNT] = 0
    return np.minimum(np.rint(np.sqrt(energies[..., 0]) / TEMPLATE_DEVIATION), MAX_CHOSEN_LEVEL)
