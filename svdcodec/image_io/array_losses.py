"""What a format of bare arrays, .npy or FITS, loses of an image."""

import math
from collections.abc import Collection

from svdcodec.base.image_data import ImageData, Volume
from svdcodec.base.raster import Raster, expand_raster, get_transparency, make_nodata_transparent
from svdcodec.format.metadata_keys.rasters import is_georeferenced
from svdcodec.image_io.interface import Losses, merge_metadata
from svdcodec.image_io.orientation import apply_orientation

# Without these, the same values would be taken for something else.
_OBSTACLES = {
    "validity_mask": "validity mask",
    "icc_profile": "colour profile",
    "associated_alpha": "associated alpha",
}
_APPLIED_KEYS = ("palette", "transparency")


def find_array_losses(image: ImageData, held_keys: Collection[str] = ()) -> Losses:
    metadata = merge_metadata(image)
    if is_georeferenced(metadata):
        return Losses("georeferencing")
    for key, name in _OBSTACLES.items():
        if key in metadata:
            return Losses(name)
    for part in list_parts(image):
        if part.colour in ("cmyk", "ycbcr", "lab"):
            return Losses(f"{part.colour.upper()} colour")
    return Losses(dropped_keys=tuple(key for key in metadata if key not in (*held_keys, *_APPLIED_KEYS)))


def list_parts(image: ImageData) -> Collection[Raster | Volume]:
    return [image] if isinstance(image, Raster | Volume) else image.frames


def has_nodata_value(image: Raster | Volume) -> bool:
    """NaN needs no declaration."""
    return image.nodata is not None and not math.isnan(image.nodata)


def apply_display_metadata(raster: Raster) -> Raster:
    """Return the samples as a viewer shows them: upright, and with colours in place of a palette or colour key."""
    if raster.colour == "palette" or get_transparency(raster) is not None:
        raster = expand_raster(make_nodata_transparent(raster))
    return apply_orientation(raster)
