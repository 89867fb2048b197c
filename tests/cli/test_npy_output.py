"""What gives samples their meaning survives .npy output, which has no metadata of its own."""

import io
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from support.command import list_files, run_python, run_svdi
from support.rasters import create_with_gdal, make_samples, open_with_gdal

from svdcodec import info

HEIGHTS = np.where(make_samples((2, 9, 11), "?"), -9999, make_samples((2, 9, 11), "f4"))


def convert_to_npy(name):
    run_svdi(f"encode {name} -o a.svdi")
    run_svdi("decode a.svdi -o b.npy")
    return np.load("b.npy")


def convert_npy_to_tiff(options=""):
    run_svdi(f"encode b.npy --verify {options}")
    run_svdi("decode b.svdi -o c.tif")


def test_nodata_goes_to_a_sidecar_and_is_read_again(capsys):
    np.save("a.npy", HEIGHTS)
    assert_array_equal(convert_to_npy("a.npy --nodata -9999 --channel-axis 0"), HEIGHTS, strict=True)
    assert "left out" not in capsys.readouterr().err
    assert ElementTree.parse("b.npy.aux.xml").findtext(".//MDI[@key='nodata']") == "-9999"
    convert_npy_to_tiff("--channel-axis 0")
    with open_with_gdal("c.tif") as dataset:
        assert_array_equal(dataset.read_masks() == 0, HEIGHTS == -9999)


def test_bit_depth_goes_to_a_sidecar_and_is_read_again():
    samples = make_samples((1, 9, 11), "u2", bit_depth=12)
    with create_with_gdal("a.tif", samples, nbits=12):
        pass
    assert_array_equal(convert_to_npy("a.tif"), samples[0], strict=True)
    convert_npy_to_tiff()
    with tifffile.TiffFile("c.tif") as tiff:
        assert tiff.pages.first.bitspersample == 12


def test_a_plain_array_has_no_sidecar_and_removes_a_stale_one():
    np.save("a.npy", HEIGHTS)
    convert_to_npy("a.npy --nodata -9999")
    run_svdi("encode a.npy --force")
    run_svdi("decode a.svdi -o b.npy --force")
    assert list_files() == ["a.npy", "a.svdi", "b.npy"]


def test_a_pipe_gets_the_array_and_nodata_is_named():
    np.save("a.npy", HEIGHTS)
    run_svdi("encode a.npy --nodata -9999")
    process = run_python("-m", "svdcodec", "decode", "a.svdi", "--format", "npy", "-o", "-", check=True)
    assert_array_equal(np.load(io.BytesIO(process.stdout)), HEIGHTS)
    assert b"cannot hold: nodata" in process.stderr


@pytest.mark.parametrize("dtype", ["?", "u1"])
@pytest.mark.parametrize("page_count", [1, 2])
def test_min_is_white_is_inverted_as_pillow_inverts_it(dtype, page_count):
    with tifffile.TiffWriter("a.tif") as tiff:
        for seed in range(page_count):
            tiff.write(make_samples((9, 11), dtype, seed), photometric="miniswhite", metadata=None)
    output = convert_to_npy("a.tif").reshape(page_count, 9, 11)
    with Image.open("a.tif") as image:
        for index, page in enumerate(output):
            image.seek(index)
            assert_array_equal(page, np.asarray(image), strict=True)
    assert not Path("b.npy.aux.xml").exists()


def test_nodata_is_inverted_with_its_samples():
    samples = make_samples((9, 11), "u2", bit_depth=2)
    tifffile.imwrite("a.tif", samples, photometric="miniswhite", extratags=[(42113, "s", 0, "1")])
    assert_array_equal(convert_to_npy("a.tif"), 65535 - samples)
    convert_npy_to_tiff()
    with open_with_gdal("c.tif") as dataset:
        assert_array_equal(dataset.read_masks(1) == 0, samples == 1)


def test_min_is_white_floats_keep_their_values_and_their_flag():
    tifffile.imwrite("a.tif", HEIGHTS[0], photometric="miniswhite")
    assert_array_equal(convert_to_npy("a.tif"), HEIGHTS[0])
    convert_npy_to_tiff()
    with tifffile.TiffFile("c.tif") as tiff:
        assert tiff.pages.first.photometric == tifffile.PHOTOMETRIC.MINISWHITE


def test_the_nodata_entry_of_a_palette_becomes_transparent():
    with create_with_gdal("a.tif", make_samples((1, 9, 11), bit_depth=2), nodata=1, photometric="palette") as dataset:
        dataset.write_colormap(1, dict.fromkeys(range(4), (0, 0, 0)))
    with open_with_gdal("a.tif") as dataset:
        assert_array_equal(convert_to_npy("a.tif")[..., 3], dataset.read_masks(1))
    assert info("a.svdi").nodata == 1
