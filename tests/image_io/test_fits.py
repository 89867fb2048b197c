from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal
from support.rasters import make_samples, round_trip, write_file

from svdcodec.base.image_data import Volume
from svdcodec.base.raster import Raster
from svdcodec.base.rect import Rect
from svdcodec.image_io import lazy_arrays
from svdcodec.image_io.interface import UnsupportedImageError
from svdcodec.image_io.raster_metadata import resample_metadata
from svdcodec.image_io.reading import read_image

DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input.fits"


def write_stored_numbers(path, stored, **cards):
    hdu = fits.PrimaryHDU(stored)
    hdu.header.update(cards)
    hdu.writeto(path)


def read_with_astropy(path):
    values = fits.getdata(path, memmap=False)
    return values.astype(values.dtype.newbyteorder("="))


def create_table():
    return fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1.5, 2.5])])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(5, 7), (2, 3, 5, 7)])
def test_file_comes_back_byte_for_byte(dtype, shape, path):
    samples = make_samples(shape, dtype)
    fits.PrimaryHDU(samples, fits.Header({"OBJECT": "M 31", "HISTORY": "flat-fielded"})).writeto(path, checksum=True)
    assert_array_equal(read_image(path).samples, samples, strict=True)
    assert round_trip(path, "output.fits").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("dtype", "cards"),
    [
        ("i2", {"BSCALE": 0.01, "BZERO": 273.15}),
        ("i2", {"BSCALE": 2.5, "BLANK": 7}),
        ("i2", {"BLANK": 7}),
        ("i2", {"BZERO": 32768, "BLANK": 7}),
        ("u1", {"BZERO": 100}),
        ("i4", {"BSCALE": 1e-3, "BLANK": 7}),
        ("f4", {"BSCALE": 2.0}),
    ],
)
def test_scaled_values_are_astropys(dtype, cards, path):
    stored = make_samples((3, 5, 7), dtype)
    stored[0, 0, 0] = 7
    write_stored_numbers(path, stored, **cards)
    assert_array_equal(read_image(path).samples, read_with_astropy(path), strict=True)
    assert round_trip(path, "output.fits").read_bytes() == path.read_bytes()


def test_scaling_that_float32_would_blur_gives_float64(path):
    write_stored_numbers(path, make_samples((5, 7), "i2"), BSCALE=1e-4, BZERO=1e6)
    assert read_image(path).samples.dtype == np.float64
    assert round_trip(path, "output.fits").read_bytes() == path.read_bytes()


def test_changed_values_are_not_rounded_to_the_scaling(path):
    hdu = fits.PrimaryHDU(make_samples((5, 7), "f4"))
    hdu.scale("int16", bscale=0.5)
    hdu.writeto(path, checksum=True)
    raster = read_image(path)
    changed = replace(raster, samples=raster.samples + np.float32(0.125))
    with fits.open(write_file(changed, path.with_name("output.fits"))) as hdus:
        assert_array_equal(hdus[0].data, changed.samples)
        assert not {"CHECKSUM", "DATASUM", "BSCALE"} & set(hdus[0].header)


@pytest.mark.parametrize("image_shapes", [[(5, 7)], [(5, 7), (2, 2, 4, 6), (1, 4, 6), (4, 6)]])
def test_extensions_and_tables_come_back_byte_for_byte(image_shapes, path):
    images = [fits.ImageHDU(make_samples(shape, "u2"), name=f"CCD{index}") for index, shape in enumerate(image_shapes)]
    fits.HDUList([fits.PrimaryHDU(), create_table(), *images, create_table()]).writeto(path)
    assert round_trip(path, "output.fits").read_bytes() == path.read_bytes()
    assert round_trip(round_trip(path, "output.tif"), "second.fits").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("dtype", ["u2", "i2", "f4"])
def test_tile_compressed_image_is_read(dtype, path):
    fits.CompImageHDU(make_samples((20, 30), dtype), fits.Header({"OBJECT": "M 31"})).writeto(path)
    output_path = round_trip(path, "output.fits")
    assert_array_equal(read_with_astropy(output_path), read_with_astropy(path), strict=True)
    assert fits.getval(output_path, "OBJECT", 1) == "M 31"


@pytest.mark.parametrize("dtype", DTYPES)
def test_large_cube_is_read_and_written_in_blocks(dtype, path, monkeypatch):
    monkeypatch.setattr(lazy_arrays, "MAX_BLOCK_BYTES", 30)
    samples = make_samples((3, 5, 7), dtype)
    write_file(Volume(samples, "zyx"), path)
    assert_array_equal(read_with_astropy(path), samples, strict=True)
    volume = read_image(path)
    assert not isinstance(volume.samples, np.ndarray)
    assert_array_equal(volume.samples[1:, 2], samples[1:, 2], strict=True)


def test_nodata_becomes_blank(path):
    write_file(Raster(np.array([[1, -9]], "i2"), nodata=-9), path)
    assert_array_equal(read_with_astropy(path), [[1, np.nan]])


@pytest.mark.parametrize(
    "cards",
    [
        {"CD1_1": -1e-3, "CD1_2": 2e-4, "CD2_1": 2e-4, "CD2_2": 1e-3},
        {"CDELT1": -1e-3, "CDELT2": 1e-3, "PC1_1": 0.8, "PC1_2": 0.6, "PC2_1": -0.6, "PC2_2": 0.8},
        {"PC1_1": 1e-3, "PC1_2": 1e-4, "PC2_2": 1e-3},
        {"CDELT1": -1e-3, "CDELT2": 1e-3, "A_ORDER": 2, "B_ORDER": 2, "A_2_0": 1e-3, "B_1_1": 2e-3},
    ],
)
def test_region_keeps_its_sky_position(cards, path):
    projection = "-TAN-SIP" if "A_ORDER" in cards else "-TAN"
    axes = {"CTYPE1": "RA--" + projection, "CTYPE2": "DEC-" + projection, "CRPIX1": 3.0, "CRPIX2": 4, "CRVAL2": 41.0}
    write_stored_numbers(path, make_samples((20, 30), "i2"), **axes, **cards, DATAMAX=9)
    raster = read_image(path)
    metadata = resample_metadata(raster.metadata, (20, 30), Rect(6, 4, 30, 20), (3, 2))
    header = fits.getheader(write_file(Raster(raster.samples[4::2, 6::3], metadata=metadata), path.with_name("a.fits")))
    expected = WCS(fits.getheader(path)).all_pix2world(6 + 5 * 3 + 1, 4 + 7 * 2 + 0.5, 0)
    assert_allclose(WCS(header).all_pix2world(5, 7, 0), expected, rtol=1e-12)
    assert "DATAMAX" not in header


def test_table_alone_is_refused(path):
    create_table().writeto(path)
    with pytest.raises(UnsupportedImageError, match="tables"):
        read_image(path)


def test_truncated_file_raises_os_error(path):
    images = [fits.PrimaryHDU(make_samples((50, 70), "i2")), fits.ImageHDU(make_samples((50, 70), "i2"))]
    fits.HDUList([*images, create_table()]).writeto(path)
    data = path.read_bytes()
    for size in [100, 2880, 5000, 4 * 2880 + 100, 5 * 2880 + 100, 9 * 2880 + 2]:
        with pytest.raises(OSError):
            read_image(data[:size])
