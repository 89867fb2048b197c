"""Telling colour photographs from graphics, by a grid of sampled blocks. Doubt means that it is not a photograph."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from svdcodec.base.arrays import Array
from svdcodec.base.raster import Raster

_BLOCK_SIZE = 8
_GRID_SIZE = 24
_MIN_BLOCK_COUNT = 32
"""An icon is too small to judge."""
_PALETTE_SIZE = 256
_MAX_GREY_CLASS_COUNT = 64

# The thresholds were tuned on the training photos and the graphics corpus.
_MAX_FLAT_FRACTION = 0.2
_MAX_HARD_EDGE_FRACTION = 0.035
_MIN_TEXTURED_FRACTION = 0.1
_HARD_EDGE_CONTRAST = 48
_HARD_EDGE_REPEAT_FRACTION = 0.6
_TEXTURED_PIXEL_FRACTION = 0.1
_MAX_ROUNDING_CURVATURE = 1
"""The mixed second difference that rounding alone gives a smooth function."""
_MAX_ROUGHNESS = 0.75


def is_photo(raster: Raster) -> bool:
    """Return whether the samples are those of an 8-bit RGB or CMYK photograph. The cost is independent of the size."""
    return raster.colour in ("rgb", "cmyk") and _classify(raster, allows_grey=False)


def is_photographic(raster: Raster) -> bool:
    """Return whether the samples are those of an 8-bit photograph, in colour or grey."""
    return raster.colour in ("grey", "rgb", "cmyk") and _classify(raster, allows_grey=True)


def _classify(raster: Raster, allows_grey: bool) -> bool:
    if raster.samples.dtype != np.uint8:
        return False
    blocks = _sample_visible_blocks(raster)
    if len(blocks) < _MIN_BLOCK_COUNT:
        return False
    colours = np.zeros((len(blocks), _BLOCK_SIZE, _BLOCK_SIZE), np.uint32)
    for channel in range(blocks.shape[1]):
        colours = colours << 8 | blocks[:, channel]
    is_grey = (blocks[:, :1] == blocks[:, 1:3]).all()
    if is_grey and not allows_grey:
        return False
    # Class maps and colour-mapped data have at most a palette's worth of colours.
    colour_count = 1 + np.count_nonzero(np.diff(np.sort(colours, axis=None)))
    has_many_colours = colour_count > min(_MAX_GREY_CLASS_COUNT if is_grey else _PALETTE_SIZE, colours.size // 2)
    return bool(has_many_colours and not _has_graphics(blocks, colours) and _has_natural_texture(blocks))


def _sample_visible_blocks(raster: Raster) -> Array:
    """Return uint8 (block, colour channel, y, x), without the blocks that have a fully transparent pixel."""
    samples = np.atleast_3d(raster.samples)
    height, width, channel_count = samples.shape
    if min(height, width) < _BLOCK_SIZE:
        return np.empty((0, channel_count, _BLOCK_SIZE, _BLOCK_SIZE), np.uint8)
    rows, columns = (
        np.linspace(0, side - _BLOCK_SIZE, min(_GRID_SIZE, side // _BLOCK_SIZE)).astype(int) for side in (height, width)
    )
    windows = sliding_window_view(samples, (_BLOCK_SIZE, _BLOCK_SIZE), (0, 1))
    blocks = np.ascontiguousarray(windows[rows[:, None], columns]).reshape(-1, channel_count, _BLOCK_SIZE, _BLOCK_SIZE)
    return blocks[blocks[:, -1].all((1, 2)), :-1] if raster.alpha else blocks


def _has_graphics(blocks: Array, colours: Array) -> bool:
    """Graphics have areas of exactly one colour, and strong edges between such areas."""
    pixels = colours[:, 1:, 1:]
    repeat_fractions = ((pixels == colours[:, 1:, :-1]) | (pixels == colours[:, :-1, 1:])).mean((1, 2))
    is_flat = (colours == colours[:, :1, :1]).all((1, 2))
    contrasts = np.ptp(blocks[repeat_fractions > _HARD_EDGE_REPEAT_FRACTION], (2, 3)).max(1)
    hard_edge_count = np.count_nonzero(contrasts > _HARD_EDGE_CONTRAST)
    return bool(is_flat.mean() > _MAX_FLAT_FRACTION or hard_edge_count > _MAX_HARD_EDGE_FRACTION * len(blocks))


def _has_natural_texture(blocks: Array) -> bool:
    """A rendered gradient has no texture that all channels share, and in noise a pixel is unlike its neighbour."""
    samples = blocks[:, :3].astype(np.int16)
    horizontal_differences = np.diff(samples, axis=3)
    is_curved = np.abs(np.diff(horizontal_differences, axis=2)).min(axis=1) > _MAX_ROUNDING_CURVATURE
    is_textured = is_curved.mean((1, 2)) > _TEXTURED_PIXEL_FRACTION
    distant_difference = np.abs(samples - np.roll(samples, len(samples) // 2 + 1, axis=0)).mean()
    is_noise = np.abs(horizontal_differences).mean() > _MAX_ROUGHNESS * distant_difference
    return bool(not is_noise and is_textured.mean() >= _MIN_TEXTURED_FRACTION)
