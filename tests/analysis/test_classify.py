import numpy as np
import pytest
from PIL import Image, ImageDraw
from support.images import make_photo, make_screenshot

from svdcodec.analysis.classify import is_photo, is_photographic
from svdcodec.base.raster import Raster, create_raster

PHOTO = make_photo()


def make_class_map(class_count, cell_size):
    random = np.random.default_rng(0)
    labels = (
        random.integers(0, class_count, (256 // cell_size, 256 // cell_size)).repeat(cell_size, 0).repeat(cell_size, 1)
    )
    return random.integers(0, 256, (class_count, 3), np.uint8)[labels]


def make_screenshot_with_photo():
    pixels = make_screenshot(600, 600)
    pixels[88:, :512] = PHOTO
    return pixels


def make_antialiased_chart():
    image = Image.new("RGB", (1024, 1024), "white")
    for points in np.random.default_rng(0).integers(0, 1024, (60, 7)).tolist():
        ImageDraw.Draw(image).line(points[:4], tuple(value % 256 for value in points[4:]), 5)
    return np.asarray(image.reduce(4))


def make_gradient():
    y, x = np.mgrid[:256, :256]
    return np.dstack([x, np.hypot(x, y) / 1.5, 128 + 120 * np.sin(x / 40 + y / 23)]).astype(np.uint8)


@pytest.mark.parametrize("pixels", [PHOTO, make_photo(64, 64), make_photo(31, 200), make_photo(1500, 1100)])
def test_photos_are_photos(pixels):
    assert is_photo(create_raster(pixels))
    assert is_photo(Raster(np.asarray(Image.fromarray(pixels).convert("CMYK")), "cmyk"))


def test_hidden_pixels_do_not_count():
    pixels = np.zeros((512, 512, 4), np.uint8)
    pixels[:200, :200] = np.dstack([make_photo(200, 200), np.full((200, 200), 255)])
    assert is_photo(create_raster(pixels))


@pytest.mark.parametrize(
    "pixels",
    [
        make_screenshot(),
        make_screenshot_with_photo(),
        make_antialiased_chart(),
        make_gradient(),
        *(make_class_map(class_count, cell_size) for class_count in (100, 5000) for cell_size in (1, 2, 4, 32)),
        np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)[PHOTO[..., 0]],
        np.asarray(Image.fromarray(PHOTO).quantize(256).convert("RGB")),
        PHOTO[..., [0, 0, 0]],
        PHOTO[..., 0],
        PHOTO[:7],
        PHOTO.astype(np.uint16),
    ],
)
def test_all_else_is_not_a_photo(pixels):
    assert not is_photo(create_raster(pixels))


def test_a_grey_photo_is_photographic():
    assert is_photographic(create_raster(PHOTO[..., 0]))
    assert not is_photographic(create_raster(make_screenshot()[..., 0]))
