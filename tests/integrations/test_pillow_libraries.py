"""The libraries that read and write through Pillow."""

import imageio.v3 as iio
import matplotlib.image
import numpy as np
import pytest
import skimage.io
from support.images import assert_same_bits, make_field, make_photo

from svdcodec import decode, encode

PHOTO = make_photo(64, 96)


@pytest.mark.parametrize("imread", [iio.imread, skimage.io.imread, matplotlib.image.imread])
@pytest.mark.parametrize("pixels", [PHOTO, PHOTO[..., 0], np.dstack([PHOTO, PHOTO[..., 0]]), make_field((9, 11), "u2")])
def test_imread(imread, pixels, tmp_path):
    (path := tmp_path / "a.svdi").write_bytes(encode(pixels))
    assert_same_bits(imread(str(path)), decode(path))


def test_imageio_reads_bytes():
    assert_same_bits(iio.imread(encode(PHOTO, lossless=True)), PHOTO)


def test_imageio_writes(tmp_path):
    iio.imwrite(tmp_path / "a.svdi", PHOTO, plugin="pillow", quality=50)
    assert (tmp_path / "a.svdi").read_bytes() == encode(PHOTO, quality=50)
