"""Applying the Exif orientation to the samples, for outputs that cannot hold the tag."""

from dataclasses import replace

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.raster import Raster
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.exif import get_orientation, set_orientation
from svdcodec.image_io.validity_mask import pack_validity_mask, unpack_validity_mask

TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)

_VERTICAL_FLIPS = (3, 4, 7, 8)
_HORIZONTAL_FLIPS = (2, 3, 6, 7)


def orient_samples(samples: Array, orientation: int) -> Array:
    """Convert (height, width, ...) samples from stored order to the order in which a viewer shows them."""
    if orientation in TRANSPOSING_ORIENTATIONS:
        samples = samples.swapaxes(0, 1)
    if orientation in _VERTICAL_FLIPS:
        samples = samples[::-1]
    if orientation in _HORIZONTAL_FLIPS:
        samples = samples[:, ::-1]
    return np.ascontiguousarray(samples)


def get_shown_shape(raster: Raster) -> tuple[int, int]:
    """Return the (height, width) at which a viewer shows the raster."""
    height, width = raster.samples.shape[:2]
    return (width, height) if get_orientation(raster.metadata) in TRANSPOSING_ORIENTATIONS else (height, width)


def apply_orientation(raster: Raster) -> Raster:
    orientation = get_orientation(raster.metadata)
    if orientation == 1:
        return raster
    samples = orient_samples(raster.samples, orientation)
    return replace(raster, samples=samples, metadata=remove_orientation(raster.metadata))


def remove_orientation(metadata: Metadata) -> Metadata:
    """Return the metadata of the samples after their orientation has been applied."""
    updated = set_orientation(metadata, 1)
    if (mask := unpack_validity_mask(metadata)) is not None:
        updated = updated | pack_validity_mask(orient_samples(mask, get_orientation(metadata)))
    if get_orientation(metadata) in TRANSPOSING_ORIENTATIONS:
        if overviews := updated.get("tiff_overviews"):
            shapes = tuple(shape[::-1] for shape in overviews["shapes"])
            updated = updated | {"tiff_overviews": overviews | {"shapes": shapes}}
        return updated | {key: updated[key][::-1] for key in ("dpi", "resolution", "aspect") if key in updated}
    return updated
