"""The target of an encode that was given none: only a photograph, or what was lossy already, is coded lossily."""

from collections.abc import Sequence
from typing import NamedTuple

from svdcodec.analysis.classify import is_photo
from svdcodec.base.image_data import FrameSequence, ImageData
from svdcodec.base.options import DEFAULT_QUALITY, EncodeOptions
from svdcodec.base.raster import Raster
from svdcodec.format.metadata_keys.pictures import SAMPLE_MEANING_KEYS
from svdcodec.format.metadata_keys.rasters import is_georeferenced


class ResolvedOptions(NamedTuple):
    options: EncodeOptions
    """With a target."""
    size_cap: int | None = None
    """The size of a lossy source, in bytes. A larger file is to be encoded again with that `size`."""


def resolve_defaults(image: ImageData, options: EncodeOptions) -> ResolvedOptions:
    if options.target:
        return ResolvedOptions(options)
    lossy_options = options.replace_target(quality=DEFAULT_QUALITY)
    rasters: Sequence[Raster] = [image] if isinstance(image, Raster) else ()
    if isinstance(image, FrameSequence):
        rasters = image.frames
    if rasters and all(map(_is_lossy_picture, rasters)):
        return ResolvedOptions(lossy_options, sum(raster.lossy_source_size or 0 for raster in rasters))
    has_plain_samples = image.metadata.keys().isdisjoint(SAMPLE_MEANING_KEYS)
    if isinstance(image, Raster) and has_plain_samples and _is_picture(image) and is_photo(image):
        return ResolvedOptions(lossy_options)
    return ResolvedOptions(options.replace_target(lossless=True))


def _is_picture(raster: Raster) -> bool:
    has_invalid_samples = raster.nodata is not None or "validity_mask" in raster.metadata
    return raster.is_picture and not has_invalid_samples and not is_georeferenced(raster.metadata)


def _is_lossy_picture(raster: Raster) -> bool:
    has_quality_scale = raster.colour in ("grey", "rgb", "cmyk", "ycbcr") and raster.samples.dtype.char in "BH"
    return raster.lossy_source_size is not None and has_quality_scale and _is_picture(raster)
