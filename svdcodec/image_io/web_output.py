"""Preparing an image for lossy output: a quality asks for a picture to look at, not for the stored values."""

from dataclasses import replace
from io import BytesIO

import numpy as np
lazy from PIL import ImageCms

from svdcodec.base.raster import Raster, expand_raster
from svdcodec.format.metadata_keys.pictures import COLOUR_SPACE_KEYS, SAMPLE_MEANING_KEYS
from svdcodec.format.metadata_keys.rasters import GEOREFERENCING_KEYS
from svdcodec.image_io.pillow_images import copy_samples, to_pillow
from svdcodec.image_io.sample_conversion import (
    add_alpha,
    get_peak,
    has_intensities,
    invert_min_is_white,
    remove_keys,
    scale_to_depth,
    unassociate_alpha,
)
from svdcodec.image_io.validity_mask import pack_validity_mask, unpack_validity_mask
lazy from svdcodec.image_io.tiff.photometric import convert_to_palette

MAP_KEYS = (*GEOREFERENCING_KEYS, "geo_doubles", "geo_ascii", "gdal_metadata", "sidecars")
"""A web image goes without them."""


def convert_for_web(raster: Raster, max_bit_depth: int, holds_cmyk: bool) -> Raster:
    """Return a picture of at most `max_bit_depth`, without `MAP_KEYS`, whose invalid pixels are transparent."""
    raster = _look_up_colour_table(raster)
    if raster.colour == "bands" or raster.samples.dtype.char not in "?BH":
        return raster
    raster = replace(raster, metadata=remove_keys(raster.metadata, *MAP_KEYS))
    raster = unassociate_alpha(_hide_invalid_pixels(raster))
    if has_intensities(raster) and get_peak(raster).bit_length() > max_bit_depth:
        raster = scale_to_depth(raster, max_bit_depth)
    return _convert_cmyk_to_srgb(raster) if raster.mode == "CMYK" and not holds_cmyk else raster


def _look_up_colour_table(raster: Raster) -> Raster:
    """Convert a band that has a TIFF colour table, but is no 8-bit palette image, to the colours that GDAL shows."""
    if "tiff_colormap" not in raster.metadata or raster.channels > 1 or raster.samples.dtype.char not in "BH":
        return raster
    table = np.frombuffer(convert_to_palette(raster.metadata["tiff_colormap"]), np.uint8).reshape(-1, 3)
    indices = raster.samples.reshape(raster.samples.shape[:2])
    metadata = remove_keys(raster.metadata, "tiff_colormap", "tiff_layout", *SAMPLE_MEANING_KEYS)
    if raster.nodata is not None and "validity_mask" not in metadata:
        metadata |= pack_validity_mask(indices != raster.nodata)
    return Raster(table.take(indices, axis=0, mode="clip"), "rgb", metadata=metadata)


def _hide_invalid_pixels(raster: Raster) -> Raster:
    """A pixel is invalid if all of its bands are."""
    mask = unpack_validity_mask(raster.metadata)
    if mask is None and raster.nodata is None:
        return raster
    colours = np.atleast_3d(raster.samples)[..., : raster.channels - raster.alpha]
    is_valid = (colours != raster.nodata if mask is None else np.atleast_3d(mask)).any(axis=2)
    raster = replace(raster, metadata=remove_keys(raster.metadata, "validity_mask"), nodata=None)
    if is_valid.all():
        return raster
    raster = expand_raster(invert_min_is_white(raster))
    raster = replace(raster, samples=raster.samples.copy()) if raster.alpha else add_alpha(raster)
    raster.samples[~is_valid, -1] = 0
    return raster


def _convert_cmyk_to_srgb(raster: Raster) -> Raster:
    image = to_pillow(raster)
    if profile := raster.metadata.get("icc_profile"):
        try:
            transform = ImageCms.buildTransform(BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB")
        except ImageCms.PyCMSError as error:
            raise ValueError(f"the CMYK profile cannot be converted to sRGB ({error}): use .jpg or .tif") from None
        image = transform.apply(image)
    metadata = remove_keys(raster.metadata, *COLOUR_SPACE_KEYS)
    return replace(raster, samples=copy_samples(image.convert("RGB")), colour="rgb", metadata=metadata)
