"""Overviews come back at their sizes, as GDAL and tifffile read them."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from PIL import Image
from rasterio.enums import Resampling
from support.command import run_svdi
from support.pictures import save_bytes
from support.rasters import (
    GEOREFERENCING,
    create_with_gdal,
    make_samples,
    open_with_gdal,
    read_with_gdal,
    read_with_tifffile,
    round_trip,
)

from svdcodec import info
from svdcodec.image_io import lazy_arrays
from svdcodec.image_io.reading import read_image

BANDS = make_samples((3, 64, 96), "u2")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input.tif"


def create_pyramid(path, bands, factors=(2, 4), resampling=Resampling.average, mask=None, **profile):
    with create_with_gdal(path, bands, **GEOREFERENCING, **profile) as dataset:
        if mask is not None:
            dataset.write_mask(mask)
    with open_with_gdal(path, "r+") as dataset:
        dataset.build_overviews(list(factors), resampling)
    return path


def read_overviews(path):
    with open_with_gdal(path) as dataset:
        level_count = len(dataset.overviews(1))
    levels = []
    for index in range(level_count):
        with open_with_gdal(path, overview_level=index) as dataset:
            levels.append(dataset.read(masked=True))
    assert levels
    return levels


def list_level_shapes(path):
    with tifffile.TiffFile(path) as tiff:
        return [[level.shape for level in series.levels] for series in tiff.series]


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
@pytest.mark.parametrize("is_external", [False, True])
def test_averaged_overviews_match_gdals(is_external, dtype, interleave, path):
    with rasterio.Env(TIFF_USE_OVR=is_external):
        create_pyramid(path, make_samples(BANDS.shape, dtype), interleave=interleave)
    assert path.with_suffix(".tif.ovr").exists() == is_external
    output_path = round_trip(path)
    assert_equal(read_with_gdal(output_path), read_with_gdal(path))
    for level, expected in zip(read_overviews(output_path), read_overviews(path), strict=True):
        assert_allclose(level, expected, atol=1e-3 if dtype == "f4" else 2)


@pytest.mark.parametrize("uses_mask", [False, True])
def test_invalid_samples_are_not_averaged_in(uses_mask, path):
    is_valid = make_samples((64, 96), "?")
    bands = np.where(is_valid, BANDS // 100 + 1000, 7).astype("u2")
    create_pyramid(path, bands, **{"mask": is_valid} if uses_mask else {"nodata": 7})
    levels = read_overviews(round_trip(path))
    assert all(level.min() >= 1000 for level in levels)
    assert levels[0].mask.any()
    assert np.abs(levels[0].astype(int) - read_overviews(path)[0]).max() <= 1


@pytest.mark.parametrize("resampling", [Resampling.nearest, Resampling.mode])
@pytest.mark.parametrize("shape", [(1, 64, 96), (1, 301, 267)])
def test_a_class_map_gains_no_classes(shape, resampling, path):
    create_pyramid(path, make_samples(shape, bit_depth=2) * 50, (2, 3, 16), resampling)
    for level, expected in zip(read_overviews(round_trip(path)), read_overviews(path), strict=True):
        assert level.shape == expected.shape
        assert set(np.unique(level).tolist()) == {0, 50, 100, 150}


def test_a_cloud_optimized_geotiff_keeps_its_levels_but_a_region_does_not(path, tmp_path):
    with create_with_gdal(tmp_path / "plain.tif", make_samples((3, 523, 601)), **GEOREFERENCING):
        pass
    rasterio.shutil.copy(tmp_path / "plain.tif", path, driver="COG", blocksize=128)
    run_svdi(f"encode {path} --verify")
    run_svdi(f"decode {tmp_path}/input.svdi -o {tmp_path}/output.tif")
    run_svdi(f"decode {tmp_path}/input.svdi -o {tmp_path}/part.tif --region 0,0,400,300")
    assert list_level_shapes(tmp_path / "output.tif") == list_level_shapes(path)
    assert len(read_overviews(tmp_path / "output.tif")) == 3
    assert list_level_shapes(tmp_path / "part.tif") == [[(300, 400, 3)]]
    assert info(tmp_path / "input.svdi").metadata["tiff_overviews"]["resampling"] == "mean"


@pytest.mark.parametrize("max_block_bytes", [2000, 1 << 20])
@pytest.mark.parametrize("options", [{"ome": True}, {"ome": True, "bigtiff": True, "byteorder": ">"}, {}])
@pytest.mark.parametrize("axes", ["YX", "CYX", "ZYX", "TCYX"])
def test_a_pyramid_in_subifds_round_trips(axes, options, max_block_bytes, path, monkeypatch, caplog):
    monkeypatch.setattr(lazy_arrays, "MAX_BLOCK_BYTES", max_block_bytes)
    samples = make_samples((2, 3, 32, 48)[-len(axes) :], "i2").astype("f4")
    means = samples.reshape(*samples.shape[:-2], 16, 2, 24, 2).mean((-3, -1))
    with tifffile.TiffWriter(path, **options) as tiff:
        tiff.write(samples, subifds=2, photometric="minisblack", metadata={"axes": axes})
        for level in (means, samples.reshape(*samples.shape[:-2], 8, 4, 12, 4).mean((-3, -1))):
            tiff.write(level, subfiletype=1, photometric="minisblack", metadata={"axes": axes})
    output_path = round_trip(path)
    assert_equal(read_with_tifffile(output_path)[0], read_with_tifffile(path)[0])
    assert list_level_shapes(output_path) == list_level_shapes(path)
    with tifffile.TiffFile(output_path) as tiff:
        assert_array_equal([page.pages[0].asarray() for page in tiff.pages], means.reshape(-1, 16, 24))
    assert read_image(output_path).metadata["tiff_overviews"] == read_image(path).metadata["tiff_overviews"]
    assert not caplog.records


def test_each_page_keeps_its_own_overviews(path):
    with tifffile.TiffWriter(path) as tiff:
        for samples, factors in ((BANDS[0], (2, 8)), (BANDS[1, :40], ()), (BANDS[2, :20], (4,))):
            tiff.write(samples, metadata=None)
            for factor in factors:
                tiff.write(samples[factor // 2 :: factor, factor // 2 :: factor], subfiletype=1, metadata=None)
    with tifffile.TiffFile(round_trip(path)) as output, tifffile.TiffFile(path) as source:
        for page, expected in zip(output.pages, source.pages, strict=True):
            assert page.subfiletype == expected.subfiletype
            assert_array_equal(page.asarray(), expected.asarray())


def test_a_corrupt_overview_sidecar_is_named(path):
    tifffile.imwrite(path, BANDS[0])
    path.with_suffix(".tif.ovr").write_bytes(b"not a TIFF")
    with pytest.raises(OSError, match=r"input\.tif\.ovr cannot be read"):
        read_image(path)


def test_dds_mipmaps_become_overviews(tmp_path):
    picture = Image.fromarray(make_samples((8, 16, 3)))
    levels = [picture.reduce(factor) for factor in (1, 2, 4)]
    data = bytearray(save_bytes(picture, "DDS") + b"".join(level.tobytes("raw", "BGR") for level in levels[1:]))
    data[28] = len(levels)
    (tmp_path / "a.dds").write_bytes(data)
    run_svdi(f"encode {tmp_path}/a.dds --lossless")
    run_svdi(f"decode {tmp_path}/a.svdi")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        for level, expected in zip(tiff.series[0].levels, levels, strict=True):
            assert_allclose(level.asarray(), np.asarray(expected), atol=1)
