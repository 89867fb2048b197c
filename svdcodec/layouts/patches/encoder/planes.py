"""From a tile of the image to its components, pre-filtered across superblock edges."""

import numpy as np

from svdcodec.analysis.source import SourceImage, normalize_samples
from svdcodec.base.arrays import Array, allocate_aligned
from svdcodec.base.rect import SUPERBLOCK_SIZE, Rect
from svdcodec.format.band_transform import Normalization
from svdcodec.format.header import Header
from svdcodec.kernels.jit import kernel
from svdcodec.kernels.matmul import mix_planes
from svdcodec.layouts.patches.decoder.lapped_transform import filter_superblock_edges

MARGIN = SUPERBLOCK_SIZE
"""A tile's planes have this border on each side. Only its inner four samples affect the tile."""


def get_plane_extent(tile_rect: Rect) -> Rect:
    """Return the tile, rounded up to whole superblocks, with its margin."""
    row_count, column_count = tile_rect.superblock_shape
    right = tile_rect.left + SUPERBLOCK_SIZE * column_count
    bottom = tile_rect.top + SUPERBLOCK_SIZE * row_count
    return Rect(tile_rect.left, tile_rect.top, right, bottom).expand(MARGIN)


def _mirror_outside(lines: Array, inside: slice) -> None:
    padding = (inside.start, len(lines) - inside.stop)
    sources = np.pad(np.arange(inside.start, inside.stop), padding, "symmetric")
    lines[: inside.start] = lines[sources[: inside.start]]
    lines[inside.stop :] = lines[sources[inside.stop :]]


def _apply_overshoot(bands: Array, dtype: np.dtype, normalization: Normalization | None, overshoot: float) -> None:
    limits = np.array([[0], [np.iinfo(dtype).max]]).repeat(len(bands), 1)
    for band, (black, white) in zip(bands, normalize_samples(limits, normalization), strict=True):
        band[band == black] = black - overshoot
        band[band == white] = white + overshoot


def read_tile_bands(
    source: SourceImage, header: Header, tile_rect: Rect, normalization: Normalization | None, overshoot: float
) -> Array:
    """Return normalized float32 [band, row, column] over `get_plane_extent`, mirrored past the image's edges.

    In a picture, pure black and white are moved `overshoot` out of range.
    """
    extent = get_plane_extent(tile_rect)
    inside = extent.intersect(header.rect)
    rows, columns = inside.to_slices(extent)
    bands = allocate_aligned((source.bands, *extent.shape))
    bands[:, rows, columns] = normalize_samples(source.inpainted[inside.to_slices()], normalization)
    _mirror_outside(bands.transpose(2, 0, 1), columns)
    _mirror_outside(bands.transpose(1, 0, 2), rows)
    if header.colour != "bands":
        _apply_overshoot(bands, header.dtype, normalization, overshoot)
    return bands


def combine_bands(matrix: Array, bands: Array) -> Array:
    """Return float32 [matrix row, row, column]."""
    planes = allocate_aligned((len(matrix), *bands.shape[1:]))
    mix_planes(matrix, bands, planes)
    return planes


@kernel
def _filter_window(planes: Array, window: Rect, taps: Array) -> None:
    component_count, height, stride = planes.shape
    for component in range(component_count):
        for y in range(window.top, window.bottom, SUPERBLOCK_SIZE):
            offset = (component * height + y) * stride + window.left
            filter_superblock_edges(planes, offset, stride, window.right - window.left, y > window.top, taps)


def filter_tile_edges(planes: Array, tile_rect: Rect, image_rect: Rect, taps: Array) -> None:
    """Apply a lapped filter to each edge of a tile's superblocks that is not an edge of the image."""
    _, height, width = planes.shape
    window = Rect(
        MARGIN * (tile_rect.left == image_rect.left),
        MARGIN * (tile_rect.top == image_rect.top),
        width - MARGIN * (tile_rect.right == image_rect.right),
        height - MARGIN * (tile_rect.bottom == image_rect.bottom),
    )
    _filter_window(planes, window, taps)
