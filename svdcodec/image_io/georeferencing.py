"""Map coordinates and the coordinate reference system (CRS) that an image's GeoTIFF metadata states."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.metadata import Metadata
lazy from svdcodec.image_io import gdal

TIEPOINT_LENGTH = 6
"""A tiepoint is a raster position (I, J, K) and its map position (X, Y, Z)."""

_MODEL_TYPE_KEY = 1024
_RASTER_TYPE_KEY = 1025
_GEOGRAPHIC_CRS_KEY = 2048
_PROJECTED_CRS_KEY = 3072
_VERTICAL_CRS_KEY = 4096
_GEOGRAPHIC_MODEL = 2
_PIXEL_IS_POINT = 2
_USER_DEFINED = 32767
_KEY_ENTRY_LENGTH = 4
_MATRIX_LENGTH = 16
_RPC_LENGTH = 92
# SAMP_OFF and LINE_OFF; SAMP_SCALE and LINE_SCALE.
_RPC_OFFSETS = [3, 2]
_RPC_SCALES = [8, 7]


class AffineTransform(NamedTuple):
    """From (column, row), with (0, 0) at the first pixel's outer corner, to map (x, y). In rasterio's order."""

    x_per_column: float
    x_per_row: float
    x_origin: float
    y_per_column: float
    y_per_row: float
    y_origin: float


def is_pixel_point(metadata: Metadata) -> bool:
    """Return whether raster position (0, 0) is the first pixel's centre, and not its outer corner."""
    return _get_short_keys(metadata).get(_RASTER_TYPE_KEY) == _PIXEL_IS_POINT


def get_affine_transform(metadata: Metadata) -> AffineTransform | None:
    """Return None for an image that has no position, or only control points or RPCs."""
    scale = metadata.get("geo_scale", ())
    tiepoints = metadata.get("geo_tiepoints", ())
    if len(scale) >= 2 and all(scale[:2]) and len(tiepoints) >= TIEPOINT_LENGTH:
        column, row, _, x, y, _ = tiepoints[:TIEPOINT_LENGTH]
        y_per_row = -abs(scale[1])  # GDAL ignores the sign too
        matrix = np.array([[scale[0], 0, x - column * scale[0]], [0, y_per_row, y - row * y_per_row]])
    elif len(metadata.get("geo_transform", ())) == _MATRIX_LENGTH:
        matrix = np.reshape(metadata["geo_transform"], (4, 4))[:2, [0, 1, 3]]
    else:
        return None
    if is_pixel_point(metadata):
        matrix[:, 2] -= matrix[:, :2].sum(axis=1) / 2
    return AffineTransform(*matrix.ravel().tolist())


def compute_coordinates(metadata: Metadata, height: int, width: int) -> tuple[Array, Array] | None:
    """Return the map y of each row's centre and the map x of each column's, or None if the grid is rotated."""
    transform = get_affine_transform(metadata)
    if transform is None or transform.x_per_row or transform.y_per_column:
        return None
    y = transform.y_origin + (np.arange(height) + 0.5) * transform.y_per_row
    x = transform.x_origin + (np.arange(width) + 0.5) * transform.x_per_column
    return y, x


def get_crs(metadata: Metadata) -> str | None:
    """Return the CRS as "EPSG:32633", or as WKT if it has no code. Only WKT needs the `geo` extra."""
    keys = _get_short_keys(metadata)
    if not keys.keys() - {_RASTER_TYPE_KEY}:
        return None
    is_geographic = keys.get(_MODEL_TYPE_KEY) == _GEOGRAPHIC_MODEL
    code = keys.get(_GEOGRAPHIC_CRS_KEY if is_geographic else _PROJECTED_CRS_KEY, _USER_DEFINED)
    if 0 < code < _USER_DEFINED and _VERTICAL_CRS_KEY not in keys:
        return f"EPSG:{code}"
    return gdal.read_crs(metadata)


def _get_short_keys(metadata: Metadata) -> dict[int, int]:
    """Return the GeoKeys whose values stand in the key directory itself."""
    directory = metadata.get("geo_keys", ())
    starts = range(_KEY_ENTRY_LENGTH, len(directory) - _KEY_ENTRY_LENGTH + 1, _KEY_ENTRY_LENGTH)
    entries = (directory[start : start + _KEY_ENTRY_LENGTH] for start in starts)
    return {key: value for key, location, _, value in entries if location == 0}


def resample_georeferencing(metadata: Metadata, corner: tuple[int, int], scale: tuple[float, float]) -> Metadata:
    """Return the keys that change for an image that starts at source pixel `corner`, with pixels `scale` as large.

    Both are (x, y).
    """
    factors = np.array(scale, float)
    first_centre = corner + (factors - 1) / 2
    origin = first_centre if is_pixel_point(metadata) else np.array(corner, float)
    changed = {}
    tiepoints = np.array(metadata.get("geo_tiepoints", ()))
    tiepoints = tiepoints[: len(tiepoints) - len(tiepoints) % TIEPOINT_LENGTH].reshape(-1, TIEPOINT_LENGTH)
    if len(tiepoints):
        tiepoints[:, :2] = (tiepoints[:, :2] - origin) / factors
        changed["geo_tiepoints"] = tiepoints
    if len(pixel_size := np.array(metadata.get("geo_scale", ()))) >= 2:
        pixel_size[:2] *= factors
        changed["geo_scale"] = pixel_size
        if len(tiepoints) and pixel_size[:2].all():  # some readers ignore I and J, so move X and Y instead
            tiepoints[0, 3:5] -= tiepoints[0, :2] * (pixel_size[0], -abs(pixel_size[1]))
            tiepoints[0, :2] = 0
    if len(metadata.get("geo_transform", ())) == _MATRIX_LENGTH:
        matrix = np.reshape(metadata["geo_transform"], (4, 4))
        matrix[:, 3] += matrix[:, :2] @ origin
        matrix[:, :2] *= factors
        changed["geo_transform"] = matrix
    if len(rpc := np.array(metadata.get("geo_rpc", ()))) == _RPC_LENGTH:  # these count from pixel centres
        rpc[_RPC_OFFSETS] = (rpc[_RPC_OFFSETS] - first_centre) / factors
        rpc[_RPC_SCALES] /= factors
        changed["geo_rpc"] = rpc
    return {key: tuple(values.ravel().tolist()) for key, values in changed.items()}
