"""The metadata key `validity_mask`: GDAL's mask band, as (height, width, band count, packed rows)."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.interface import UnsupportedImageError

_VALID = 255


def pack_validity_mask(mask: Array) -> Metadata:
    """`mask` is true where a sample is valid: (height, width) for all bands, or (height, width, bands)."""
    height, width, band_count = np.atleast_3d(mask).shape
    return {"validity_mask": (height, width, band_count, np.packbits(mask.reshape(height, -1), axis=1).tobytes())}


def unpack_validity_mask(metadata: Metadata) -> Array | None:
    """Return the bool array that `pack_validity_mask` took, or None if the image has no mask."""
    if "validity_mask" not in metadata:
        return None
    height, width, band_count, bits = metadata["validity_mask"]
    rows = np.frombuffer(bits, np.uint8).reshape(height, -1)
    mask = np.unpackbits(rows, axis=1, count=width * band_count).view(bool)
    return mask if band_count == 1 else mask.reshape(height, width, band_count)


def convert_mask_band(values: Array, image_shape: tuple[int, ...], name: str) -> Array:
    """Return a file's mask as bools. `image_shape` is (height, width, bands), and `name` is for errors."""
    values = np.atleast_3d(values)
    if values.shape not in (image_shape, (*image_shape[:2], 1)):
        raise UnsupportedImageError(f"{name} has the shape {values.shape}, and its image {image_shape}")
    mask = values != 0
    if values.dtype != bool and np.any(mask & (values != _VALID)):
        raise UnsupportedImageError(f"{name} has values other than 0 and {_VALID}, which is not supported")
    return mask
