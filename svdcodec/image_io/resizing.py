"""Scaling an image to a given width."""

from dataclasses import replace

import numpy as np
from PIL import Image

from svdcodec.base.arrays import Array
from svdcodec.base.image_data import ImageData
from svdcodec.base.raster import Raster, expand_raster
from svdcodec.base.rect import Rect
from svdcodec.image_io.metadata_edit import adjust_for_resampling
from svdcodec.image_io.orientation import get_shown_shape
from svdcodec.image_io.pillow_images import copy_samples, to_pillow
from svdcodec.image_io.sample_conversion import get_peak


def resize_to_width(raster: Raster, width: int) -> Raster:
    """Scale a raster so that it is shown `width` pixels wide, and adjust its metadata.

    Pictures are filtered. Measurements take the nearest sample, so that no value is invented.
    """
    source_height, source_width = raster.samples.shape[:2]
    factor = width / get_shown_shape(raster)[1]
    size = max(1, round(source_width * factor)), max(1, round(source_height * factor))
    if size == (source_width, source_height):
        return raster
    if raster.nodata is None:
        raster = expand_raster(raster)
    if (
        has_class_values(raster)
        or raster.nodata is not None
        or raster.colour == "bands"
        or raster.samples.dtype.char not in "BH"
    ):
        samples = _select_nearest(raster.samples, size)
    elif raster.samples.dtype == np.uint8 and raster.mode and "associated_alpha" not in raster.metadata:
        samples = copy_samples(to_pillow(raster).resize(size, Image.Resampling.LANCZOS))
        samples = np.minimum(samples, get_peak(raster))
    else:
        samples = _filter_channels(raster, size)
    scale = source_width / size[0], source_height / size[1]
    source_rect = Rect(0, 0, source_width, source_height)
    return adjust_for_resampling(replace(raster, samples=samples), source_rect.shape, source_rect, scale)


def has_class_values(image: ImageData) -> bool:
    """Return whether the samples index a colour table, and neither they nor their colours can be averaged."""
    if not isinstance(image, Raster):
        return False
    return "tiff_colormap" in image.metadata or (image.colour == "palette" and image.nodata is not None)


def find_nearest_indices(count: int, source_count: int) -> Array:
    """Return the source index at the centre of each of `count` equal cells."""
    return (2 * np.arange(count) + 1) * source_count // (2 * count)


def _select_nearest(samples: Array, size: tuple[int, int]) -> Array:
    rows, columns = map(find_nearest_indices, size[::-1], samples.shape[:2], strict=True)
    return samples[rows[:, None], columns]


def _filter_channels(raster: Raster, size: tuple[int, int]) -> Array:
    """Filter in float32, which is the only deep type that Pillow resizes, with colours weighted by alpha."""

    def resize_plane(plane: Array) -> Array:
        return np.asarray(Image.fromarray(plane.astype(np.float32)).resize(size, Image.Resampling.LANCZOS))

    planes = np.moveaxis(np.atleast_3d(raster.samples), 2, 0)
    if raster.alpha and "associated_alpha" not in raster.metadata:
        weights = planes[-1].astype(np.float32)
        alpha = resize_plane(weights)
        resized = [*(resize_plane(plane * weights) / np.maximum(alpha, 0.5) for plane in planes[:-1]), alpha]
    else:
        resized = [resize_plane(plane) for plane in planes]
    samples = np.rint(np.dstack(resized)).clip(0, get_peak(raster)).astype(raster.samples.dtype)
    return samples.reshape(*size[::-1], *raster.samples.shape[2:])
