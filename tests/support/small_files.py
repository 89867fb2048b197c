"""A small file of each kind, for tests that visit every byte."""

import io
from functools import cache

import numpy as np
from PIL import Image

from support.images import make_field, make_photo, make_screenshot
from support.volumes import make_volume
from svdcodec import encode, encode_jpeg, truncate
from svdcodec.base.image_data import FrameSequence
from svdcodec.base.options import EncodeOptions
from svdcodec.base.raster import Raster
from svdcodec.encoder.input import EncoderInput
from svdcodec.encoder.selection import encode_raster


def encode_rgba_with_metadata():
    image = Image.fromarray(np.dstack([make_photo(20, 24), np.tri(20, 24, dtype=np.uint8) * 255]))
    image.info |= {"dpi": (72, 72), "icc_profile": b"profile", "Title": "a face"}
    return encode(image, quality=50, layout="patches")


def encode_palette():
    image = Image.fromarray(make_photo(12, 12)).quantize(5)
    image.info["transparency"] = 2
    return encode(image)


def encode_masked():
    samples = make_field((12, 14), "float32")
    samples[2:5, 3:9] = -9999
    samples[7, 7] = np.nan
    return encode(samples, max_error=2, nodata=-9999, layout="patches")


def encode_tiles():
    options = EncodeOptions(psnr=24, layout="patches", max_tile_area=32 * 32)
    return encode_raster(EncoderInput(Raster(make_photo(50, 60), "rgb")), options)


def encode_reversible():
    stream = io.BytesIO()
    Image.fromarray(make_photo(24, 32)).save(stream, "JPEG", quality=50)
    return encode_jpeg(stream.getvalue())


def encode_animation():
    frames = np.tile(make_screenshot(10, 12), (3, 1, 1, 1))
    frames[1:, 2:4, 3:6] = 7
    return encode(FrameSequence([Raster(frame, "rgb", metadata={"duration": 40.0}) for frame in frames]))


ENCODERS = {
    "patches": lambda: encode(make_photo(32, 40), psnr=34, layout="patches"),
    "perceptual": encode_rgba_with_metadata,
    "bounded": encode_masked,
    "lossless": lambda: encode(make_photo(8, 10), lossless=True, layout="patches"),
    "plane": lambda: encode(make_photo(20, 24)[..., 0], rank=3),
    "exact": lambda: encode(make_screenshot(10, 12), lossless=True),
    "palette": encode_palette,
    "truncated": lambda: truncate(get_small_file("patches"), len(get_small_file("patches")) * 3 // 4),
    "tiles": encode_tiles,
    "near-lossless": lambda: encode(make_field((16, 20), "u1", noise=0.05), max_error=2),
    "jpeg": encode_reversible,
    "tensor": lambda: encode(make_volume((4, 8, 9), "u1"), axes="zyx", chunks=(2, 8, 9), max_error=2),
    "frames": encode_animation,
}


@cache
def get_small_file(name):
    return ENCODERS[name]()
