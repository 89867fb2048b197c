"""Metadata that stays true of a changed image: stripped, cropped, reduced, resized, or with fewer bands."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.raster import Colour, Raster
from svdcodec.base.rect import Rect
from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys import KEYS
from svdcodec.format.metadata_keys.pictures import COLOUR_SPACE_KEYS
from svdcodec.image_io import exif, photoshop, xmp
from svdcodec.image_io.lazy_arrays import LazyList
from svdcodec.image_io.raster_metadata import (
    remove_gdal_exif,
    remove_tiff_source_details,
    resample_metadata,
    select_band_metadata,
)

_OPAQUE_KEYS = (
    "jpeg_attachments",
    "jpeg_segments",
    "heif_attachments",
    "png_chunks",
    "unparsed_blocks",
    "trailer",
    "tiff_trailer",
)
"""They may show the whole source, and cannot be adjusted."""
_ALL_BAND_KEYS = (*COLOUR_SPACE_KEYS, "icc_profile_name", "transparency", "significant_bits", "associated_alpha")
_EDITED_IMAGE_KEYS = (*COLOUR_SPACE_KEYS, "palette", "transparency", "aspect", "dpi", "resolution")
_RAW_PROFILE_PREFIX = "Raw profile type"


def strip_metadata(metadata: Metadata) -> Metadata:
    """Keep only what makes the image look, and its samples mean, the same."""
    kept = {key: value for key, value in metadata.items() if key in KEYS and KEYS[key].role}
    return remove_gdal_exif(kept) | exif.extract_essential_exif(metadata)


def strip_image[T: ImageData](image: T) -> T:
    """Apply `strip_metadata` to the image and to its frames."""
    if isinstance(image, FrameSequence):
        frames = image.frames
        image = replace(image, frames=LazyList(len(frames), lambda index: strip_image(frames[index])))
    return replace(image, metadata=strip_metadata(image.metadata))


def select_edited_metadata(metadata: Metadata) -> Metadata:
    """Keep what is true after any edit of the pixels: colour signalling, density and orientation."""
    kept = {key: value for key, value in metadata.items() if key in _EDITED_IMAGE_KEYS}
    return kept | exif.extract_essential_exif(metadata)


def remove_source_details(metadata: Metadata) -> Metadata:
    """Remove thumbnails, GPS positions and attachments. Credits and capture settings stay."""
    kept = {key: value for key, value in metadata.items() if key not in _OPAQUE_KEYS}
    kept = remove_tiff_source_details(exif.remove_source_details(kept))
    if "xmp" in kept:
        kept["xmp"] = xmp.remove_source_details(kept["xmp"])
    if iptc := kept.pop("photoshop", {}).get(photoshop.IPTC):
        kept["photoshop"] = {photoshop.IPTC: iptc}
    text = kept.pop("text", {})
    if text := {key: value for key, value in text.items() if not key.startswith((_RAW_PROFILE_PREFIX, "exif:"))}:
        kept["text"] = text
    return kept


def adjust_for_bands[T: (Raster, Volume)](image: T, bands: Sequence[int] | None, band_count: int) -> T:
    """Describe an image that holds only `bands`, of `band_count`. One makes a grey picture and three a colour one."""
    if bands is None:
        return image
    band_indices = [band % band_count for band in bands]
    stale_keys = (*_ALL_BAND_KEYS, *_OPAQUE_KEYS, "palette")
    metadata = {key: value for key, value in image.metadata.items() if key not in stale_keys}
    metadata = select_band_metadata(metadata, band_indices, band_count)
    colours: dict[int, Colour] = {1: "grey", 3: "rgb"} if image.samples.dtype.char in "BH" else {}
    if isinstance(image, Raster) and len(bands) == 1:
        image = replace(image, samples=np.atleast_3d(image.samples)[..., 0])
    return replace(image, colour=colours.get(len(bands), "bands"), alpha=False, metadata=metadata)


def adjust_for_region[T: (Raster, Volume)](
    image: T, source_shape: tuple[int, int], region: Sequence[int] | None, reduce: int = 1
) -> T:
    """Describe an image that was decoded with `region` and `reduce` from an image of (height, width) `source_shape`."""
    if region is None and reduce == 1:
        return image
    rect = Rect(*region) if region else Rect(0, 0, source_shape[1], source_shape[0])
    return adjust_for_resampling(image, source_shape, rect, (reduce, reduce))


def adjust_for_resampling[T: (Raster, Volume)](
    image: T, source_shape: tuple[int, int], region: Rect, scale: tuple[float, float]
) -> T:
    """Keep the pixels where they were on the map, and as large on paper. `scale` is a pixel's (x, y) source size."""
    metadata = remove_source_details(image.metadata)
    for key in metadata.keys() & {"dpi", "resolution"}:
        metadata[key] = tuple(density / factor for density, factor in zip(metadata[key], scale, strict=True))
    if scale != (1, 1):
        metadata.pop("significant_bits", None)
    return replace(image, metadata=resample_metadata(metadata, source_shape, region, scale))
