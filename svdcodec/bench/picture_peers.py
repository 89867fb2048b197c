"""Other codecs for 8-bit pictures, each on one thread."""

import io
from typing import Any

import numpy as np
from PIL import AvifImagePlugin, Image

from svdcodec.base.arrays import Array
from svdcodec.base.extras import require_extra
from svdcodec.bench.codec import Codec
from svdcodec.bench.config import has_bench_extra
from svdcodec.bench.images import BenchmarkImage
from svdcodec.image_io.pillow_images import to_pillow

PSNR_TUNED_PEERS = ("AVIF-psnr", "JPEG-2000")
PERCEPTUALLY_TUNED_PEERS = ("JPEG", "WebP", "AVIF", "JPEG-XL")
JPEG_XL_EFFORT = 7
"""libjxl's default. That of imagecodecs is 5."""
_JPEG_XL_SWEEP = (5, 25, 55, 78, 90, 96)
_AVIF_SWEEP = (15, 32, 50, 68, 84, 94)
_AVIF_PSNR_OPTIONS = {"subsampling": "4:4:4", "advanced": {"tune": "psnr"}}


def decode_with_pillow(file: bytes) -> Image.Image:
    """Open and load a file. Pillow's AVIF decoder takes its thread count from a module global."""
    saved_thread_count = AvifImagePlugin.DEFAULT_MAX_THREADS
    AvifImagePlugin.DEFAULT_MAX_THREADS = 1
    try:
        picture = Image.open(io.BytesIO(file))
        picture.load()
        return picture
    finally:
        AvifImagePlugin.DEFAULT_MAX_THREADS = saved_thread_count


def _create_pillow_codec(
    image: BenchmarkImage, name: str, format_name: str, sweep: tuple[int, ...] = (), **options: Any
) -> Codec:
    picture = to_pillow(image.raster)
    expected_mode = Image.fromarray(image.samples[:1, :1]).mode

    def encode(quality: int | None) -> bytes:
        file = io.BytesIO()
        picture.save(file, format_name, **options, **({"quality": quality} if sweep else {}))
        return file.getvalue()

    def decode(file: bytes) -> Array:
        decoded = decode_with_pillow(file)
        return np.asarray(decoded if decoded.mode == expected_mode else decoded.convert(expected_mode))

    return Codec(name, encode, decode, sweep)


def _create_imagecodecs_codec(
    image: BenchmarkImage, name: str, prefix: str, sweep: tuple[int, ...] = (), **options: Any
) -> Codec:
    imagecodecs = require_extra("imagecodecs", "bench")
    encode = getattr(imagecodecs, f"{prefix}_encode")
    decode = getattr(imagecodecs, f"{prefix}_decode")
    return Codec(
        name,
        lambda level: encode(image.samples, level, numthreads=1, **options),
        lambda file: decode(file, numthreads=1),
        sweep,
    )


def create_lossy_peers(image: BenchmarkImage) -> dict[str, Codec]:
    peers = [
        _create_pillow_codec(image, "JPEG", "JPEG", (8, 20, 45, 75, 90, 96), optimize=True),
        _create_pillow_codec(image, "WebP", "WEBP", (3, 20, 50, 80, 92, 98)),
        _create_pillow_codec(image, "AVIF", "AVIF", _AVIF_SWEEP, max_threads=1),
        _create_pillow_codec(image, "AVIF-psnr", "AVIF", _AVIF_SWEEP, max_threads=1, **_AVIF_PSNR_OPTIONS),
    ]
    if has_bench_extra():
        peers += [
            _create_imagecodecs_codec(
                image, "JPEG-XL", "jpegxl", _JPEG_XL_SWEEP, lossless=False, effort=JPEG_XL_EFFORT
            ),
            _create_imagecodecs_codec(image, "JPEG-2000", "jpeg2k", (22, 27, 31, 35, 39, 44, 50), reversible=False),
        ]
    return {peer.name: peer for peer in peers}


def create_lossless_peers(image: BenchmarkImage) -> dict[str, Codec]:
    peers = [
        _create_pillow_codec(image, "PNG", "PNG", optimize=True),
        _create_pillow_codec(image, "WebP", "WEBP", lossless=True, exact=True),
    ]
    if has_bench_extra():
        peers += [
            _create_imagecodecs_codec(image, "JPEG-XL", "jpegxl", lossless=True, effort=JPEG_XL_EFFORT),
            _create_imagecodecs_codec(image, "JPEG-2000", "jpeg2k", reversible=True),
        ]
    return {peer.name: peer for peer in peers}
