import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.rasters import make_samples, round_trip, write_file

from svdcodec.base.image_data import FrameSequence
from svdcodec.base.raster import Raster, expand_raster
from svdcodec.image_io import lazy_arrays
from svdcodec.image_io.interface import UnsupportedImageError
from svdcodec.image_io.reading import read_image
from svdcodec.image_io.validity_mask import pack_validity_mask


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input.npy"


@pytest.mark.parametrize("max_block_bytes", [30, 1 << 20])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "dtype"), [((5, 7), "?"), ((5, 7), "i8"), ((5, 7, 4), "u1"), ((5, 7, 6), ">f4"), ((2, 3, 5, 7), "c8")]
)
def test_array_round_trips(shape, dtype, order, max_block_bytes, path, monkeypatch):
    monkeypatch.setattr(lazy_arrays, "MAX_BLOCK_BYTES", max_block_bytes)
    samples = make_samples(shape, dtype)
    np.save(path, np.asarray(samples, order=order))
    output = np.load(round_trip(path, "output.npy"))
    assert_array_equal(output, samples)
    assert output.dtype.name == samples.dtype.name


@pytest.mark.parametrize("shape", [(9, 9, 9), (2, 9, 9, 9)])
def test_large_array_is_memory_mapped(shape, path, monkeypatch):
    monkeypatch.setattr(lazy_arrays, "MAX_BLOCK_BYTES", 30)
    np.save(path, make_samples(shape))
    assert isinstance(read_image(path).samples, np.memmap)


@pytest.mark.parametrize("array", [np.array([["a"]]), np.zeros((0, 3)), np.zeros((2, 2), "i2, f4"), np.array(1)])
def test_array_that_is_no_image_is_refused(array, path):
    np.save(path, array)
    with pytest.raises(UnsupportedImageError, match="not an image"):
        read_image(path)


def test_pickle_is_never_loaded(path):
    np.save(path, np.array([[{}]]))
    with pytest.raises(OSError, match="pickle"):
        read_image(path)


def test_second_array_is_not_skipped(path):
    with open(path, "wb") as file:
        np.save(file, np.zeros((2, 2)))
        np.save(file, np.ones((2, 2)))
    with pytest.raises(UnsupportedImageError, match="further arrays"):
        read_image(path)


def test_frames_are_stacked_with_their_colours(path):
    palette = {"palette": bytes(range(256)) * 3}
    frames = [Raster(make_samples((5, 7), seed=index), "palette", metadata=palette) for index in range(2)]
    expected = [expand_raster(frame).samples for frame in frames]
    assert_array_equal(np.load(write_file(FrameSequence(frames), path)), expected)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (Raster(make_samples((5, 7)), metadata={"geo_scale": (1.0, 1.0, 0.0)}), "georeferencing"),
        (Raster(make_samples((5, 7)), metadata=pack_validity_mask(make_samples((5, 7), "?"))), "validity mask"),
        (Raster(make_samples((5, 7, 4)), "cmyk"), "CMYK"),
        (FrameSequence([Raster(make_samples((5, 7))), Raster(make_samples((7, 5)))]), "different sizes"),
    ],
)
def test_output_that_would_change_meaning_is_refused(image, message, path):
    with pytest.raises(ValueError, match=message):
        write_file(image, path)
