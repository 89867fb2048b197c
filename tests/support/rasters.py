"""Round trips of raster files, and what GDAL and tifffile read from them."""

import warnings
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
import rasterio
import tifffile

import svdcodec
from svdcodec.format.container import SvdiFile
from svdcodec.image_io.reading import read_image
from svdcodec.image_io.writing import write_image
from svdcodec.ndarray.image import decode_image

TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)
GEOREFERENCING = {"crs": "EPSG:32633", "transform": TRANSFORM}


def make_samples(shape, dtype="u1", seed=0, bit_depth=None):
    random = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if dtype.kind == "c":
        return (random.integers(-99, 99, shape) + 1j * random.integers(-99, 99, shape)).astype(dtype)
    if dtype.kind == "f":
        return random.normal(0, 100, shape).astype(dtype)
    maximum = (1 << bit_depth) - 1 if bit_depth else np.iinfo(dtype).max
    return random.integers(np.iinfo(dtype).min, maximum, shape, dtype.newbyteorder("="), endpoint=True).astype(dtype)


def write_file(image, path, suffix=None):
    with open(path, "wb") as file:
        result = write_image(image, file, suffix or "".join(path.suffixes))
    for sidecar_suffix, data in result.sidecars.items():
        Path(f"{path}{sidecar_suffix}").write_bytes(data)
    return path


def round_trip(path, output_name="output.tif"):
    """Read, encode, decode and write."""
    data = svdcodec.encode(read_image(path), threads=1)
    return write_file(decode_image(SvdiFile(BytesIO(data)), threads=1), path.with_name(output_name))


@contextmanager
def open_with_gdal(path, mode="r", driver="GTiff", **profile):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with rasterio.open(path, mode, driver=driver, **profile) as dataset:
            yield dataset


@contextmanager
def create_with_gdal(path, bands, **profile):
    """`bands` is (count, height, width)."""
    count, height, width = bands.shape
    profile = {"dtype": bands.dtype, **profile}
    with open_with_gdal(path, "w", count=count, height=height, width=width, **profile) as dataset:
        yield dataset
        dataset.write(bands)


def read_with_gdal(path, driver="GTiff"):
    with open_with_gdal(path, driver=driver) as dataset:
        control_points, control_point_crs = dataset.gcps
        tags = dataset.tags()
        return {
            "samples": dataset.read(),
            "dtypes": dataset.dtypes,
            "masks": dataset.read_masks(),
            "mask_flags": dataset.mask_flag_enums,
            "nodata": dataset.nodatavals,
            "crs": dataset.crs or control_point_crs,
            "transform": tuple(dataset.transform),
            "control_points": [(point.row, point.col, point.x, point.y, point.z) for point in control_points],
            "rpcs": dataset.rpcs and dataset.rpcs.to_dict(),
            "colour": dataset.colorinterp,
            "colour_table": _read_colour_table(dataset),
            "descriptions": dataset.descriptions,
            "scaling": (dataset.scales, dataset.offsets, dataset.units),
            "tags": {"AREA_OR_POINT": "Area"} | tags,
            "band_tags": [dataset.tags(index) for index in dataset.indexes],
            "bit_depth": dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS"),
        }


def _read_colour_table(dataset):
    try:
        return np.array(list(dataset.colormap(1).values()))
    except ValueError:
        return None


def _get_decoded_photometric(page):
    is_converted = page.photometric == tifffile.PHOTOMETRIC.YCBCR and page.compression == tifffile.COMPRESSION.JPEG
    return tifffile.PHOTOMETRIC.RGB if is_converted else page.photometric


def read_with_tifffile(path):
    with tifffile.TiffFile(path) as tiff:
        return [
            {
                "samples": series.asarray(),
                "dtype": str(series.dtype),
                "axes": series.axes,
                "bit_depth": series.keyframe.bitspersample,
                "extra_samples": series.keyframe.extrasamples,
                "photometric": _get_decoded_photometric(series.keyframe),
                "colormap": series.keyframe.colormap,
                "descriptions": (series.keyframe.description, series.keyframe.description1),
                "resolution": (series.keyframe.resolution, series.keyframe.resolutionunit),
                "imagej": tiff.imagej_metadata,
            }
            for series in tiff.series
        ]
