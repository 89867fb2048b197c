"""Computing a page's overviews."""

from collections.abc import Iterator, Sequence

import numpy as np

from svdcodec.base.arrays import Array, cast_to_sample
from svdcodec.base.image_data import ArraySource
from svdcodec.base.raster import Raster
from svdcodec.image_io.resizing import find_nearest_indices
from svdcodec.image_io.tiff.nodata import Nodata
lazy from svdcodec.decoder.downsample import downsample_raster

type Shape = tuple[int, int]

_BLOCK_HEIGHT = 256


def sample_nearest(plane: ArraySource, shape: Shape) -> Array:
    """Return (height, width, channels), from the pixel at the centre of each cell."""
    rows, columns = map(find_nearest_indices, shape, plane.shape[:2], strict=True)
    blocks = (
        block[rows[(rows >= top) & (rows < top + len(block))] - top][:, columns]
        for top, block in _iter_blocks(plane, _BLOCK_HEIGHT)
    )
    return np.concatenate(list(blocks))


def iter_mean_levels(
    plane: ArraySource, shapes: Sequence[Shape], has_alpha: bool, nodata: Nodata, mask: Array | None
) -> Iterator[Array]:
    """Yield the means of the valid samples for each of `shapes`, which descend. Each level comes from the last."""
    nodata = cast_to_sample(nodata, plane.dtype.newbyteorder("="))
    for shape in shapes:
        factor = max(round(max(plane.shape[:2]) / max(shape)), 1)
        blocks = [
            _average_block(block, factor, has_alpha, nodata, None if mask is None else mask[top : top + len(block)])
            for top, block in _iter_blocks(plane, factor * -(-_BLOCK_HEIGHT // factor))
        ]
        means = np.concatenate(blocks)
        is_rounded_size = all(0 <= length - count <= 1 for count, length in zip(shape, means.shape, strict=False))
        level = means[: shape[0], : shape[1]] if is_rounded_size else sample_nearest(means, shape)
        yield level
        plane = level
        mask = None if mask is None else sample_nearest(mask, shape)


def _iter_blocks(plane: ArraySource, block_height: int) -> Iterator[tuple[int, Array]]:
    """Yield each block's first row index and its (height, width, channels) samples, so a lazy plane stays lazy."""
    for top in range(0, plane.shape[0], block_height):
        block = np.asarray(plane[top : top + block_height], plane.dtype.newbyteorder("="))
        yield top, block.reshape(*block.shape[:2], -1)


def _average_block(block: Array, factor: int, has_alpha: bool, nodata: Nodata, mask: Array | None) -> Array:
    if mask is None:
        return downsample_raster(Raster(block, alpha=has_alpha, nodata=nodata), factor).samples
    # NaN keeps the masked samples out of the means.
    values = np.where(np.atleast_3d(mask), block.astype(float), np.nan)
    means = downsample_raster(Raster(values, alpha=has_alpha, nodata=nodata), factor).samples
    means = np.where(np.isnan(means), block[::factor, ::factor], means if block.dtype.kind == "f" else np.rint(means))
    return means.astype(block.dtype)
