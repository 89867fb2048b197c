"""Files that rasterio, tifffile and imagecodecs write with random options come back as those libraries read them.

SVDI_TEST_COMBINATIONS sets the number of files for each library. With `pytest -s`, the counts are printed.
"""

import os
import warnings
from collections import Counter

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_equal
from rasterio.control import GroundControlPoint
from support.rasters import (
    TRANSFORM,
    make_samples,
    open_with_gdal,
    read_with_gdal,
    read_with_tifffile,
    round_trip,
)

from svdcodec.image_io.interface import UnsupportedImageError

FILE_COUNT = int(os.environ.get("SVDI_TEST_COMBINATIONS", "40"))
INTEGER_DTYPES = ["u1"] * 6 + ["u2"] * 3 + ["i1", "i2", "u4", "i4", "i8", "u8"]
DTYPES = [*INTEGER_DTYPES, "f4", "f4", "f8", "c8"]
EQUAL_EARTH = "+proj=eqearth +lon_0=11 +datum=WGS84"


def choose(random, options):
    return options[random.integers(len(options))]


def choose_bit_depth(random, dtype):
    ranges = {"u1": (1, 8), "u2": (9, 16), "u4": (17, 32)}
    return int(random.integers(*ranges[dtype])) if dtype in ranges and random.random() < 0.2 else None


def choose_gdal_profile(random):
    dtype = choose(random, DTYPES)
    count = choose(random, [1, 1, 1, 2, 3, 3, 4, 4, 6])
    compressions = [None, "lzw", "deflate", "packbits", "zstd", "lzma", "lerc", "lerc_zstd", "lerc_deflate"]
    if dtype == "u1":
        compressions += ["jpeg", "jpeg"] + ["webp"] * (count in (3, 4))
    profile = {
        "dtype": np.dtype(dtype).name,
        "count": count,
        "height": int(random.integers(1, 40)),
        "width": int(random.integers(1, 40)),
        "nbits": choose_bit_depth(random, dtype),
        "compress": choose(random, compressions),
        "interleave": choose(random, ["pixel", "band"]),
        "photometric": choose(random, [None, None, "minisblack", "miniswhite", "rgb", "cmyk", "ycbcr", "palette"]),
        "alpha": choose(random, [None, None, "yes", "premultiplied"]),
        "endianness": choose(random, ["little", "little", "big"]),
        "bigtiff": choose(random, ["no", "no", "yes"]),
        "sparse_ok": choose(random, [None, True]),
        "nodata": choose(random, [None, None, 0, 1, *([-9999, np.nan, -3.4e38] if dtype[0] == "f" else [])]),
        "profile": choose(random, [None] * 5 + ["baseline", "geotiff"]),
    }
    profile |= choose(random, [{}, {"blockysize": 16}, {"tiled": True, "blockxsize": 16, "blockysize": 16}])
    if profile["compress"] in ("lzw", "deflate", "zstd") and not profile["nbits"] and dtype[0] != "c":
        profile["predictor"] = choose(random, [1, 3 if dtype[0] == "f" else 2])
    if profile["nbits"] == 1 and count == 1:
        profile["compress"] = choose(random, [profile["compress"], "ccittfax3", "ccittfax4", "ccittrle"])
    if profile["compress"] == "webp":
        profile["interleave"] = "pixel"
    if dtype == "c8" and random.random() < 0.5:
        profile["dtype"] = "complex_int16"
    control_points = [GroundControlPoint(row, row * 2, row + 5.5, 40.0 - row, 1.0) for row in range(3)]
    rotated = TRANSFORM @ rasterio.Affine.rotation(30)
    position = choose(random, [{}, {"transform": TRANSFORM}, {"transform": rotated}, {"gcps": control_points}])
    if position:
        profile |= position | {"crs": choose(random, ["EPSG:32633", "EPSG:4326", EQUAL_EARTH])}
        profile["tfw"] = choose(random, [None, None, "yes"])
    return {name: value for name, value in profile.items() if value is not None}


def write_with_rasterio(random, path):
    profile = choose_gdal_profile(random)
    dtype = profile["dtype"].replace("complex_int16", "complex64")
    shape = (profile["count"], profile["height"], profile["width"])
    bands = make_samples(shape, dtype, random, profile.get("nbits"))
    if bands.dtype.kind == "f" and random.random() < 0.5:
        bands[np.broadcast_to(random.random(choose(random, [shape, shape[1:]])) < 0.2, shape)] = np.nan
    if bands.dtype == np.uint8 and "nbits" not in profile and random.random() < 0.5:
        bands[-1] = np.where(bands[-1] < 100, 0, 255)
    if "sparse_ok" in profile:
        bands[:, :16] = profile.get("nodata", 0)
    environment = rasterio.Env(GDAL_TIFF_INTERNAL_MASK=choose(random, [True, False]))
    with environment, open_with_gdal(path, "w", **profile) as dataset:
        if profile.get("photometric") == "palette":
            dataset.write_colormap(1, {index: (index * 50, 7, 9, 255) for index in range(2)})
        if random.random() < 0.3:
            dataset.update_tags(AREA_OR_POINT=choose(random, ["Area", "Point"]), SENSOR="Zoë & <co>")
            dataset.set_band_description(1, "0.8 µm")
            dataset.scales = [0.5] * dataset.count
        dataset.write(bands)
        if random.random() < 0.25:
            dataset.write_mask(random.random(shape[1:]) < 0.7)
        # GDAL 3.12 crashes as it builds overviews of CMYK with extra bands.
        if random.random() < 0.15 and profile.get("photometric") != "cmyk":
            dataset.build_overviews([2])
    return profile


def write_with_tifffile(random, path):
    dtype = choose(random, [*DTYPES, "?", "?", "f2", "c16"])
    photometric, channel_count = choose(
        random, [("minisblack", 1)] * 4 + [("miniswhite", 1), ("rgb", 3), ("rgb", 3), ("separated", 4), ("cielab", 3)]
    )
    extra_samples = choose(random, [(), (), (), (1,), (2,), (0,), (0, 0), (2, 0)])
    channel_count += len(extra_samples)
    compressions = [None, None, "zlib", "lzw", "packbits", "zstd", "lzma"]
    if dtype in ("u1", "u2"):
        compressions += ["jpeg", "png", "jpeg2000", "jpegxl", "webp", "lerc"]
    options = {
        "photometric": photometric,
        "extrasamples": extra_samples or None,
        "planarconfig": choose(random, ["contig", "separate"]) if channel_count > 1 else None,
        "compression": choose(random, compressions),
        "byteorder": choose(random, "<<>"),
        "bigtiff": choose(random, [False, False, True]),
        "resolution": choose(random, [None, (72, 72), ((10, 3), (7, 1))]),
        "resolutionunit": choose(random, [None, "centimeter"]),
    }
    options |= choose(random, [{}, {}, {"tile": (16, 16)}, {"rowsperstrip": 3}])
    variants = [{}, {}, {"metadata": None}, {"description": "text"}, {"ome": True}]
    if channel_count == 1 or (photometric == "rgb" and not extra_samples):
        variants += [{"imagej": True}] * 2
    options |= choose(random, variants)
    if options["compression"] is None:
        options["bitspersample"] = choose_bit_depth(random, dtype)
    elif options["compression"] in ("zlib", "lzw", "zstd"):
        options["predictor"] = choose(random, [None, True])
    if dtype in ("u1", "u2") and channel_count == 1 and not options.get("bitspersample") and random.random() < 0.15:
        options |= {"photometric": "palette", "colormap": make_samples((3, 256 ** int(dtype[1])), "u2", random)}
    sides = tuple(random.integers(1, 40, 2).tolist())
    page_shapes = {None: sides, "contig": (*sides, channel_count), "separate": (channel_count, *sides)}
    shape = choose(random, [(), (), (), (3,), (2, 3), (2, 1, 2)]) + page_shapes[options["planarconfig"]]
    tifffile.imwrite(path, make_samples(shape, dtype, random, options.get("bitspersample")), **options)
    options.pop("colormap", None)
    return options | {"shape": shape, "dtype": dtype}


def write_with_imagecodecs(random, path):
    dtype = choose(random, [*DTYPES, "?"])
    photometric, channel_count = choose(random, [("minisblack", 1), ("minisblack", 2), ("rgb", 3), ("rgb", 4)])
    options = {
        "photometric": photometric,
        "planarconfig": choose(random, ["contig", "separate"]) if channel_count > 1 else None,
        "extrasample": choose(random, [0, 1, 2]) if channel_count in (2, 4) else None,
        "compression": choose(random, [None, "deflate", "lzw", "packbits", "zstd", "lzma", "lerc", "jpeg", "webp"]),
        "tile": choose(random, [None, (16, 16)]),
        "byteorder": choose(random, "<<>"),
        "bigtiff": choose(random, [False, False, True]),
    }
    sides = tuple(random.integers(2, 40, 2).tolist())
    page_shapes = {None: sides, "contig": (*sides, channel_count), "separate": (channel_count, *sides)}
    shape = choose(random, [(), (), (3,)]) + page_shapes[options["planarconfig"]]
    path.write_bytes(imagecodecs.tiff_encode(make_samples(shape, dtype, random), **options))
    return options | {"shape": shape, "dtype": dtype}


def read_with_imagecodecs(path):
    samples = imagecodecs.tiff_decode(path.read_bytes(), index=None)
    return {"samples": samples, "dtype": str(samples.dtype)}


LIBRARIES = {
    "rasterio": (write_with_rasterio, read_with_gdal),
    "tifffile": (write_with_tifffile, read_with_tifffile),
    "imagecodecs": (write_with_imagecodecs, read_with_imagecodecs),
}


def create_case(library, seed, directory):
    """Return the options and the library's own reading, or None if it cannot write and read such a file."""
    write, read = LIBRARIES[library]
    for path in directory.iterdir():
        path.unlink()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            options = write(np.random.default_rng(seed), directory / "input.tif")
            return options, read(directory / "input.tif")
    except Exception:
        return None


def check_case(library, options, expected, directory):
    """Return "equal", or the cause of the refusal."""
    try:
        output_path = round_trip(directory / "input.tif")
    except UnsupportedImageError as error:
        return f"refused: {error}"
    assert_equal(LIBRARIES[library][1](output_path), expected)
    return "equal"


@pytest.mark.parametrize("library", LIBRARIES)
def test_random_files_come_back_equal_or_are_refused(library, tmp_path):
    outcomes = Counter()
    seed = 0
    while outcomes.total() < FILE_COUNT:
        seed += 1
        assert seed < 10 * FILE_COUNT, f"{library} writes too few of the combinations"
        if case := create_case(library, seed, tmp_path):
            try:
                outcomes[check_case(library, *case, tmp_path)] += 1
            except Exception as error:
                error.add_note(f"seed={seed} options={case[0]}")
                raise
    print(library, f"{seed - FILE_COUNT} combinations that it rejects;", dict(outcomes))
    assert outcomes["equal"] > 0.98 * FILE_COUNT
