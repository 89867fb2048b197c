"""A jpeg file decodes to what Pillow gives for the JPEG."""

import io
from functools import cache

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from support.containers import split_file
from support.images import assert_same_bits, make_photo
from support.jpegs import make_jpeg, make_mpo, make_unusual_jpeg, read_pixels, save_jpeg

import svdcodec
from svdcodec.format.container import serialize_file

STRIPE_HEIGHT = 4096
TALL_JPEG_OPTIONS = {
    "420": {},
    "422 progressive": {"subsampling": 1, "progressive": True},
    "rgb with restarts": {"keep_rgb": True, "subsampling": 0, "optimize": True, "restart_marker_rows": 1},
    "grey": {"mode": "L", "optimize": True},
    "cmyk": {"mode": "CMYK"},
}


@cache
def make_tall_jpeg(name):
    """Three stripes, of which the last has three rows."""
    return save_jpeg(np.tile(make_photo(250, 45), (33, 1, 1))[: 2 * STRIPE_HEIGHT + 3], **TALL_JPEG_OPTIONS[name])


@pytest.mark.parametrize(
    "make",
    [
        make_jpeg,
        make_mpo,
        lambda: make_jpeg(mode="L"),
        lambda: make_jpeg(mode="CMYK"),
        lambda: make_jpeg(77, 131, progressive=True),
        lambda: make_unusual_jpeg([(4, 1), (2, 1), (1, 1)]),
        lambda: make_jpeg(8, 8, optimize=True),
    ],
)
@pytest.mark.parametrize("reduce", [1, 2, 4, 8])
def test_decode_matches_pillow(make, reduce):
    jpeg = make()
    pixels = svdcodec.decode(svdcodec.encode_jpeg(jpeg), reduce=reduce)
    assert_same_bits(pixels, read_pixels(jpeg, reduce))
    assert pixels.flags.writeable


@pytest.mark.parametrize("name", TALL_JPEG_OPTIONS)
@pytest.mark.parametrize("reduce", [1, 2, 8])
def test_region_matches_pillow(name, reduce):
    jpeg = make_tall_jpeg(name)
    svdi = svdcodec.encode_jpeg(jpeg)
    expected = read_pixels(jpeg, reduce)
    for top, bottom in [(0, 40), (4056, 4096), (4096, 4104), (4112, 4200), (8192, 8195)]:
        pixels = svdcodec.decode(svdi, region=(8, top, 45, bottom), reduce=reduce)
        assert_same_bits(pixels, expected[top // reduce : -(-bottom // reduce), 8 // reduce :])


def test_region_reads_only_its_stripes():
    jpeg = make_tall_jpeg("420")
    header, sections = split_file(svdcodec.encode_jpeg(jpeg))
    sections[1] = (sections[1][0], [b"invalid"])
    pixels = svdcodec.decode(serialize_file(header, sections), region=(0, 5000, 45, 5100))
    assert_same_bits(pixels, read_pixels(jpeg)[5000:5100])


def test_region_of_an_incomplete_progression_matches_pillow():
    jpeg = make_tall_jpeg("422 progressive")
    jpeg = b"\xff\xda".join(jpeg.split(b"\xff\xda")[:4]) + b"\xff\xd9"
    pixels = svdcodec.decode(svdcodec.encode_jpeg(jpeg), region=(0, 5000, 45, 5100))
    assert_same_bits(pixels, read_pixels(jpeg)[5000:5100])


def test_unaligned_reduced_region_is_the_mean_of_its_pixels():
    jpeg = make_jpeg()
    expected = Image.fromarray(read_pixels(jpeg)).reduce(4, (3, 5, 67, 69))
    assert_same_bits(svdcodec.decode(svdcodec.encode_jpeg(jpeg), region=(3, 5, 67, 69), reduce=4), np.asarray(expected))


def test_image_smaller_than_the_factor_reduces_to_one_pixel():
    assert svdcodec.decode(svdcodec.encode_jpeg(make_jpeg(3, 5)), reduce=8).shape == (1, 1, 3)


def test_bands_select_channels():
    jpeg = make_jpeg()
    assert_same_bits(svdcodec.decode(svdcodec.encode_jpeg(jpeg), bands=[2, 0]), read_pixels(jpeg)[..., [2, 0]])


def test_pillow_plugin_matches_the_jpeg_plugin():
    jpeg = make_jpeg(400, 500)
    svdi = svdcodec.encode_jpeg(jpeg)
    with Image.open(io.BytesIO(svdi)) as image:
        assert_same_bits(np.asarray(image), read_pixels(jpeg))
    with Image.open(io.BytesIO(svdi)) as image, Image.open(io.BytesIO(jpeg)) as expected:
        image.thumbnail((50, 50))
        expected.thumbnail((50, 50))
        assert_same_bits(np.asarray(image), np.asarray(expected))


@pytest.mark.parametrize("reduce", [1, 4])
def test_stored_lossless_jpeg_decodes(reduce):
    pixels = make_photo(64, 64)[..., 0].copy()
    svdi = svdcodec.encode_jpeg(bytes(imagecodecs.jpeg8_encode(pixels, lossless=True)))
    assert_same_bits(svdcodec.decode(svdi, reduce=reduce), np.asarray(Image.fromarray(pixels).reduce(reduce)))


@pytest.mark.parametrize(
    "jpeg", [make_jpeg()[:2000], b"\xff\xd8\xff", bytes(imagecodecs.jpeg8_encode(np.zeros((8, 8), np.uint16)))]
)
def test_undecodable_jpeg_raises_svdi_error(jpeg):
    with pytest.raises(svdcodec.SvdiError, match="decode_jpeg restores its bytes"):
        svdcodec.decode(svdcodec.encode_jpeg(jpeg))
