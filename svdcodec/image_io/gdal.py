"""Georeferencing that only GDAL can interpret, translated to GeoTIFF's keys.

GDAL never sees the user's directory: it opens copies, in an empty one, with one named driver.
"""

import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from svdcodec.base.extras import require_extra
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.ifd import Ifd, IfdWriter, parse_exif
from svdcodec.image_io.tiff.photometric import SampleLayout
from svdcodec.image_io.tiff.segments import PageFormat, write_segments
from svdcodec.image_io.tiff.standard_fields import decode_geotiff_fields, encode_geotiff_fields
from svdcodec.image_io.tiff.tags import Photometric, Tag

_STEM = "image"
_GEOKEY_HEADER = (1, 1, 0, 3)
_USER_DEFINED_MODEL = (1024, 0, 1, 32767)
_RASTER_TYPE_KEY = 1025
_PROJECTED_CITATION_KEY = 3073


def read_crs(metadata: Metadata) -> str | None:
    """Return the WKT of the CRS that the GeoKeys describe."""
    with _open_copies({".tif": _create_stub(metadata)}, "GTiff") as dataset:
        crs = dataset.crs or dataset.gcps[1]
    return crs.to_wkt(version="WKT2_2019") if crs else None


def resolve_sidecars(metadata: Metadata, sidecars: Mapping[str, bytes]) -> Metadata:
    """Return the GeoTIFF metadata of a TIFF with this metadata and sidecars, whose keys are like ".tfw".

    As in ArcGIS, a ".prj" gives the CRS of an image that has no other.
    """
    with _open_copies({".tif": _create_stub(metadata), **sidecars}, "GTiff") as dataset:
        crs = dataset.crs or dataset.gcps[1]
        if not crs and ".prj" in sidecars:
            crs = require_extra("rasterio", "geo").CRS.from_wkt(sidecars[".prj"].decode("latin-1"))
        return _convert_to_geotiff(dataset, crs)


def read_jpeg2000_georeferencing(data: bytes) -> Metadata:
    with _open_copies({".jp2": data}, "JP2OpenJPEG") as dataset:
        return _convert_to_geotiff(dataset, dataset.crs or dataset.gcps[1])


@contextmanager
def _open_copies(files: Mapping[str, bytes], driver: str) -> Iterator[Any]:
    """Open the first of `files`, whose keys are their names without the stem."""
    rasterio = require_extra("rasterio", "geo")
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        for suffix, data in files.items():
            Path(directory, _STEM + suffix).write_bytes(data)
        path = Path(directory, _STEM + next(iter(files)))
        environment = rasterio.Env(GDAL_PAM_ENABLED=True, GDAL_DISABLE_READDIR_ON_OPEN=False)
        with environment, rasterio.open(path, driver=driver) as dataset:
            yield dataset


def _create_stub(metadata: Metadata) -> bytes:
    """Return a TIFF of one pixel with the metadata's georeferencing."""
    stream = BytesIO()
    ifd = Ifd(encode_geotiff_fields(metadata))
    writer = IfdWriter(stream, ifd)
    pixel = np.zeros((1, 1), np.uint8)
    layout = SampleLayout(pixel.dtype, 1, 8, Photometric.MIN_IS_BLACK, ())
    ifd.fields |= write_segments(writer, PageFormat(1, 1, layout), [pixel])
    writer.append_ifd(ifd)
    return stream.getvalue()


def _convert_to_geotiff(dataset: Any, crs: Any) -> Metadata:
    """Have GDAL write the dataset's georeferencing to a TIFF of one pixel, and read that file's fields."""
    rasterio = require_extra("rasterio", "geo")
    raster_type = dataset.tags().get("AREA_OR_POINT", "Area")
    control_points = dataset.gcps[0]
    position = {"gcps": control_points} if control_points else {"transform": dataset.transform}
    with rasterio.Env(GDAL_PAM_ENABLED=False), rasterio.MemoryFile() as memory_file:
        profile = {"driver": "GTiff", "width": 1, "height": 1, "count": 1, "dtype": "uint8"}
        if not control_points and dataset.transform.is_identity:
            position = {}
        with memory_file.open(**profile, **position, crs=crs or rasterio.CRS()) as output:
            output.update_tags(AREA_OR_POINT=raster_type)
            output.update_tags(ns="RPC", **dataset.tags(ns="RPC"))
        metadata = decode_geotiff_fields(parse_exif(bytes(memory_file.getbuffer())).fields)
        with memory_file.open(driver="GTiff") as output:
            is_crs_kept = (output.crs or output.gcps[1]) == crs
    return metadata | _embed_wkt(crs, raster_type) if crs and not is_crs_kept else metadata


def _embed_wkt(crs: Any, raster_type: str) -> Metadata:
    """GeoKeys cannot state every CRS, but GDAL reads any WKT from the citation in which ArcGIS puts its own."""
    citation = f"ESRI PE String = {crs.to_wkt(version='WKT2_2019')}|".encode()
    raster_type_key = (_RASTER_TYPE_KEY, 0, 1, 2 if raster_type == "Point" else 1)
    citation_key = (_PROJECTED_CITATION_KEY, Tag.GEO_ASCII_PARAMS.value, len(citation), 0)
    return {"geo_keys": _GEOKEY_HEADER + _USER_DEFINED_MODEL + raster_type_key + citation_key, "geo_ascii": citation}
