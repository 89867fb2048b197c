"""What a file gets with no target, from the file to the result."""

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from support.images import assert_same_bits, make_photo, make_screenshot
from support.pictures import open_bytes, save_bytes

from svdcodec import decode, encode
from svdcodec.image_io import read_image

PHOTO = make_photo(96, 128)


@pytest.mark.parametrize("pixels", [PHOTO, PHOTO[..., 0], np.dstack([PHOTO, PHOTO[..., 0]])])
def test_an_array_is_exact(pixels):
    assert_same_bits(decode(encode(pixels)), pixels)


@pytest.mark.parametrize(
    "source",
    [
        save_bytes(PHOTO, "TIFF"),
        save_bytes(PHOTO, "TIFF", compression="jpeg"),
        save_bytes(PHOTO[..., 0], "PNG"),
        save_bytes(Image.fromarray(PHOTO).quantize(), "PNG"),
        save_bytes(make_screenshot(), "PNG"),
        imagecodecs.png_encode(PHOTO.astype(np.uint16) * 257),
        b"P6 128 96 254\n" + np.minimum(PHOTO, 254).tobytes(),
    ],
    ids=["TIFF", "JPEG in TIFF", "grey", "palette", "screenshot", "16-bit", "maxval"],
)
def test_all_but_a_colour_photo_is_exact(source):
    assert encode(read_image(source)) == encode(open_bytes(source)) == encode(read_image(source), lossless=True)


@pytest.mark.parametrize("pixels", [PHOTO, np.dstack([PHOTO, PHOTO[..., 0] | 1])])
def test_a_colour_photo_gets_quality_80(pixels):
    expected = encode(pixels, quality=80)
    assert encode(read_image(save_bytes(pixels, "PNG"))) == encode(Image.fromarray(pixels)) == expected


def test_nodata_makes_a_photo_exact():
    assert_same_bits(decode(encode(Image.fromarray(PHOTO), nodata=0)), PHOTO)


@pytest.mark.parametrize(
    "source",
    [
        save_bytes(PHOTO[..., 0], "JPEG", quality=20),
        save_bytes(make_screenshot(), "WEBP", quality=20),
        save_bytes(PHOTO, "WEBP", quality=20, append_images=[Image.fromarray(PHOTO[::-1])]),
        imagecodecs.avif_encode(PHOTO.astype(np.uint16) * 4, 30, bitspersample=10, speed=10),
        imagecodecs.jpegxl_encode(PHOTO, 30),
    ],
    ids=["grey JPEG", "WebP", "animated WebP", "10-bit AVIF", "JPEG XL"],
)
def test_a_lossy_source_never_grows(source):
    assert len(encode(read_image(source))) <= len(source)


def test_a_large_lossy_source_gets_quality_80():
    raster = read_image(save_bytes(PHOTO[..., 0], "JPEG", quality=100))
    assert encode(raster) == encode(raster, quality=80)
