"""A finished call frees its buffers at once. In a reference cycle they would stay until a collection."""

import gc
import io

import numpy as np
import pytest
from PIL import Image

import svdcodec
from svdcodec.sample import PHOTO


def encode_as_jpeg(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG")
    return svdcodec.encode_jpeg(file.getvalue())


ENCODERS = {
    "lossy": lambda pixels: svdcodec.encode(pixels, quality=80),
    "lossless": lambda pixels: svdcodec.encode(pixels, lossless=True),
    "bounded": lambda pixels: svdcodec.encode(pixels.astype(np.float32), max_error=1),
    "JPEG": encode_as_jpeg,
}


@pytest.mark.parametrize("name", ENCODERS)
def test_decoding_leaves_no_garbage(name):
    with Image.open(PHOTO) as picture:
        data = ENCODERS[name](np.array(picture.convert("RGB"))[:96, :96])
    svdcodec.decode(data, threads=1)  # compiling makes cycles
    gc.collect()
    gc.disable()
    try:
        svdcodec.decode(data, threads=1)
        assert gc.collect() == 0
    finally:
        gc.enable()
