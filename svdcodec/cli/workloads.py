"""Small jobs that between them call every kernel of the codec with every argument type, for `svdi compile`."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from svdcodec.api.codec import decode, encode
from svdcodec.api.factors import factors
from svdcodec.api.truncate import truncate
from svdcodec.base.arrays import Array
from svdcodec.base.image_data import FrameSequence
from svdcodec.base.raster import RASTER_DTYPE_CODES, create_raster
from svdcodec.decoder.options import REDUCTION_FACTORS
from svdcodec.sample import PHOTO
lazy from svdcodec.api.jpeg import decode_jpeg, encode_jpeg
lazy from svdcodec.kernels.jit import is_cache_writable
lazy from svdcodec.kernels.matmul import mix_planes

_EFFORTS = (0, 5, 9)


def _load_photo(side: int = 256) -> Array:
    with Image.open(PHOTO) as picture:
        return np.array(picture.convert("RGB").resize((side, side)))


def _make_measurements(dtype_code: str) -> Array:
    """Return [row, column, band] samples that use much of the type's range, with a gap if they are floats."""
    samples = _load_photo(96) * np.random.default_rng(0).uniform(0.99, 1, (96, 96, 3))
    dtype = np.dtype(dtype_code)
    if dtype.kind == "f":
        samples[8:24, 8:24] = np.nan
    elif dtype.kind != "b":
        samples *= np.iinfo(dtype).max / 256
    return samples > 128 if dtype.kind == "b" else samples.astype(dtype)


def _round_trip(image: Any, **options: Any) -> bytes:
    data = encode(image, threads=1, **options)
    for factor in REDUCTION_FACTORS:
        decode(data, reduce=factor, threads=1)
    decode(data, region=(1, 1, 9, 9), bands=[0], threads=1)
    return data


def _run_photos() -> None:
    photo = _load_photo()
    for effort in _EFFORTS:
        data = _round_trip(photo, quality=80, effort=effort)
    encode(decode(data), quality=80)  # a picture that is saved again takes its own path
    Image.open(io.BytesIO(data)).load()
    transparent = np.dstack([photo, np.where(photo[..., 0] < 64, 0, photo[..., 1])])
    for pixels in (photo[..., 0], transparent, photo * np.uint16(257)):
        _round_trip(pixels, quality=80)
    for layout in ("patches", "plane"):
        data = _round_trip(photo, psnr=35, layout=layout)
        factors(truncate(data, len(data) * 3 // 4))
        decode(data, rank=2)
        for dtype_code in ("u1", "u2", "f4", "f8"):
            _round_trip(_make_measurements(dtype_code), max_error=1, layout=layout)
            _round_trip(_make_measurements(dtype_code), lossless=True, layout=layout)
    _round_trip(photo, rank=8)


def _run_exact_images() -> None:
    photo = _load_photo()
    graphic = np.tile(_load_photo(32) & 0xC0, (8, 8, 1))
    many_colour_graphic = np.where(graphic.any(2, keepdims=True), 255, photo)
    for effort in _EFFORTS:
        for pixels in (photo, photo[..., 0], graphic, graphic[..., 0] > 0, many_colour_graphic):
            _round_trip(pixels, lossless=True, effort=effort)
    for pixels in (photo, graphic):
        frames = [create_raster(pixels), create_raster(np.vstack([pixels[:200], pixels[:56]]))]
        decode(encode(FrameSequence(frames), lossless=True))


def _run_arrays() -> None:
    for dtype_code in RASTER_DTYPE_CODES:
        samples = _make_measurements(dtype_code)
        volume = np.stack([samples, samples[::-1]]).transpose(0, 3, 1, 2)
        value_range = float(np.nanmax(samples))
        for target in ({}, {"max_error": value_range / 100}, {"rmse": value_range / 100}):
            _round_trip(samples[..., 0], **target)
            _round_trip(volume, axes="tzyx", **target)
    _round_trip(volume, axes="tzyx", max_error=1, effort=9)
    _round_trip(_load_photo()[..., 0].astype(np.float32), rmse=8)
    smooth_volume = np.stack([_load_photo()[..., 0]] * 4).astype(np.float32).cumsum(1).cumsum(2)
    for fraction in (1e-2, 1e-4):  # a transform leaves outliers to correct
        _round_trip(smooth_volume, axes="zyx", max_error=fraction * float(smooth_volume.max()))


def _run_jpeg() -> None:
    picture = Image.fromarray(_load_photo())
    for mode, is_progressive, effort in (("RGB", False, 5), ("RGB", True, 9), ("L", False, 0)):
        file = io.BytesIO()
        picture.convert(mode).save(file, "JPEG", progressive=is_progressive)
        decode_jpeg(encode_jpeg(file.getvalue(), effort=effort, threads=1), threads=1)


WORKLOADS: dict[str, Callable[[], None]] = {
    "photos": _run_photos,
    "arrays": _run_arrays,
    "exact images": _run_exact_images,
    "JPEG files": _run_jpeg,
}
"""The slowest first. They share few kernels, so that they can compile in parallel."""


def run_workload(name: str) -> None:
    if not is_cache_writable(mix_planes):
        raise OSError("the kernel cache is not writable: set NUMBA_CACHE_DIR to a directory that is")
    WORKLOADS[name]()
