import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps
from support.pictures import make_camera_exif, make_noise, open_bytes, save_bytes

from svdcodec.base.raster import Raster, create_raster, expand_raster
from svdcodec.image_io.pillow_images import from_memory, to_pillow


def make_image(mode):
    image = Image.frombytes(mode, (7, 5), np.random.default_rng(1).bytes(200))
    if mode in ("P", "PA"):
        image.putpalette(np.random.default_rng(2).bytes(768))
    return image


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr", "LAB", "I", "F", "I;16"])
def test_modes_round_trip(mode):
    image = make_image(mode)
    raster = from_memory(image)
    actual = to_pillow(raster)
    assert_array_equal(raster.samples, np.asarray(image))
    assert (actual.mode, actual.tobytes(), actual.getpalette()) == (mode, image.tobytes(), image.getpalette())


@pytest.mark.parametrize(("mode", "stored_mode"), [("RGBX", "RGB"), ("HSV", "RGB"), ("RGBa", "RGBA"), ("La", "LA")])
def test_working_modes_are_converted(mode, stored_mode):
    assert to_pillow(from_memory(make_image(mode))).tobytes() == make_image(mode).convert(stored_mode).tobytes()


@pytest.mark.parametrize(("mode", "dtype"), [("I;16B", ">u2"), ("I;16L", "<u2"), ("I;16N", "=u2")])
def test_byte_orders_keep_their_values(mode, dtype):
    expected = make_noise(dtype="u2")
    samples = from_memory(Image.frombytes(mode, (7, 5), expected.astype(dtype).tobytes())).samples
    assert_array_equal(samples, expected, strict=True)


def test_booleans_are_zero_and_one():
    assert from_memory(make_image("1")).samples.view(np.uint8).max() == 1


def test_an_image_of_several_strips_is_copied_whole():
    pixels = np.random.default_rng(0).integers(0, 256, (1100, 1001), np.uint8)
    assert_array_equal(from_memory(Image.fromarray(pixels)).samples, pixels)


@pytest.mark.parametrize("channels", [slice(3), slice(1, 4)])
def test_a_view_of_rgbx_pixels_is_never_written_to(channels):
    padded = make_noise(4)
    image = to_pillow(Raster(padded[..., channels], "rgb"))
    assert_array_equal(np.asarray(image), padded[..., channels])
    image.paste("red", (0, 0, 7, 5))
    assert_array_equal(padded, make_noise(4))


def test_info_round_trips_and_pillow_acts_on_it():
    image = make_image("RGB")
    image.info = {"exif": make_camera_exif(6), "dpi": (300, 300), "Title": "Noise", "icc_profile": b"icc", "jfif": 1}
    raster = from_memory(image)
    actual = to_pillow(raster)
    assert set(raster.metadata) == {"exif", "dpi", "text", "icc_profile"}
    assert from_memory(actual).metadata == raster.metadata
    assert actual.info["Title"] == "Noise"
    assert ImageOps.exif_transpose(actual).size == (5, 7)


@pytest.mark.parametrize(
    ("mode", "key"), [("P", 255), ("P", bytes(range(200))), ("L", 255), ("1", 0), ("RGB", (1, 2, 3))]
)
def test_expansion_matches_pillow(mode, key):
    image = make_image(mode)
    image.putpixel((0, 0), 7 if isinstance(key, bytes) else key)
    image = open_bytes(save_bytes(image, "PNG", transparency=key))
    raster = expand_raster(from_memory(image))
    assert (raster.alpha, raster.metadata) == (True, {})
    assert to_pillow(raster).convert("RGBA").tobytes() == image.convert("RGBA").tobytes()


def test_a_16_bit_colour_key_expands():
    raster = expand_raster(Raster(np.array([[300, 44]], np.uint16), "grey", metadata={"transparency": 300}))
    assert raster.samples.tolist() == [[[300, 0], [44, 65535]]]


def test_samples_without_a_mode_raise():
    with pytest.raises(ValueError, match="no mode"):
        to_pillow(create_raster(make_noise(3, dtype="u2")))
