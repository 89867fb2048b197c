"""Other codecs for measurements and volumes, each on one thread. Their setting is an error bound."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import zstandard

from svdcodec.analysis.source import SourceImage
from svdcodec.base.arrays import Array, cast_to_sample
from svdcodec.base.extras import require_extra
from svdcodec.base.image_data import Volume
from svdcodec.bench.codec import Codec
from svdcodec.bench.config import has_bench_extra
from svdcodec.bench.images import BenchmarkImage
from svdcodec.bench.picture_peers import JPEG_XL_EFFORT

BOUNDED_PEERS = ("SPERR", "SZ3", "zfp", "LERC")
REVERSIBLE_PEERS = ("zfp", "LERC")
"""The bounded peers that are lossless at a bound of 0."""
_ZSTD_LEVEL = 9
_MASK_ZSTD_LEVEL = 19
_OFFSET_DTYPE = np.dtype(np.uint32)


class SampleCube:
    """An array as the peers see it: [row, column, band], with the invalid samples inpainted.

    The bands of a volume are all of its axes but y and x, flattened.
    """

    def __init__(self, image: BenchmarkImage) -> None:
        self._axes = image.data.axes.lower() if isinstance(image.data, Volume) else None
        self.samples = self.reshape(image.samples)
        nodata = cast_to_sample(getattr(image.data, "nodata", None), self.samples.dtype)
        source = SourceImage(self.samples, nodata)
        mask = source.find_mask(self.samples)
        self.is_valid = np.ones(self.samples.shape, bool) if mask is None else ~mask
        self.compressed_mask = b"" if mask is None else _compress_mask(mask)
        self.inpainted = source.inpainted
        self.valid_values = self.samples[self.is_valid]
        self.value_range = float(source.maxima.max() - source.minima.min())
        self.is_integer = self.samples.dtype.kind != "f"

    def reshape(self, samples: Array) -> Array:
        """Take an array of the image's shape to [row, column, band]."""
        if self._axes is None:
            return np.atleast_3d(samples)
        plane_axes = [self._axes.find("y"), self._axes.find("x")]
        planes = np.moveaxis(samples, plane_axes if min(plane_axes) >= 0 else [-2, -1], [0, 1])
        return planes.reshape(*planes.shape[:2], -1)

    def widen_bound(self, bound: float) -> float:
        """Return the widest bound for a peer that still keeps `bound` once its output is rounded to the sample type."""
        return int(bound) + 0.499 if self.is_integer else bound


def _compress_mask(mask: Array) -> bytes:
    return zstandard.compress(np.packbits(np.moveaxis(mask, 2, 0)).tobytes(), _MASK_ZSTD_LEVEL)


class _Arrangement(NamedTuple):
    split: Callable[[Array], list[Array]]
    """From [row, column, band] to the arrays that a peer compresses."""
    join: Callable[[list[Array]], Array]


_BAND_BY_BAND = "band by band"
_ARRANGEMENTS = {
    _BAND_BY_BAND: _Arrangement(lambda cube: list(np.moveaxis(cube, 2, 0)), lambda parts: np.stack(parts, 2)),
    "3-D, bands first": _Arrangement(lambda cube: [np.moveaxis(cube, 2, 0)], lambda parts: np.moveaxis(parts[0], 0, 2)),
    "3-D, bands last": _Arrangement(lambda cube: [cube], lambda parts: parts[0]),
}


class _Compressor(NamedTuple):
    compress: Callable[[Array, Array, float], bytes]
    """Takes an array, its validity mask and an error bound."""
    decompress: Callable[[bytes, Array], Array]
    """Takes the bytes, and an array of the output's shape and type."""


def _get_compressor(name: str, minimizes_rmse: bool) -> _Compressor:
    imagecodecs = require_extra("imagecodecs", "bench")

    def compress_sperr(array: Array, _: Array, bound: float) -> bytes:
        options: dict[str, Any] = {"numthreads": 1, "chunks": array.shape[::-1] if array.ndim == 3 else None}
        if minimizes_rmse and (peak := float(np.ptp(array))):
            # Its PSNR mode spends nothing on outliers.
            return imagecodecs.sperr_encode(array, max(20 * np.log10(4 * peak / bound), 1), "psnr", **options)
        return imagecodecs.sperr_encode(array, bound, "pwe", **options)

    def compress_zfp(array: Array, _: Array, bound: float) -> bytes:
        modes = imagecodecs.ZFP.MODE
        return imagecodecs.zfp_encode(array, bound, mode=modes.FIXED_ACCURACY if bound else modes.REVERSIBLE)

    def compress_lerc(array: Array, is_valid: Array, bound: float) -> bytes:
        return imagecodecs.lerc_encode(array, bound, masks=None if is_valid.all() else is_valid, compression="zstd")

    compressors = {
        "SPERR": _Compressor(compress_sperr, lambda data, _: imagecodecs.sperr_decode(data, numthreads=1)),
        "SZ3": _Compressor(
            lambda array, _, bound: imagecodecs.sz3_encode(array, imagecodecs.SZ3.MODE.ABS, bound),
            lambda data, template: imagecodecs.sz3_decode(data, template.shape, template.dtype),
        ),
        "zfp": _Compressor(compress_zfp, lambda data, _: imagecodecs.zfp_decode(data)),
        "LERC": _Compressor(
            compress_lerc, lambda data, template: imagecodecs.lerc_decode(data).reshape(template.shape)
        ),
    }
    return compressors[name]


def _concatenate_parts(parts: list[bytes]) -> bytes:
    """Return the parts after a table of their end offsets."""
    end_offsets = _OFFSET_DTYPE.itemsize * len(parts) + np.cumsum([len(part) for part in parts])
    return b"".join([end_offsets.astype(_OFFSET_DTYPE).tobytes(), *parts])


def _split_parts(file: bytes, part_count: int) -> list[bytes]:
    offsets = [_OFFSET_DTYPE.itemsize * part_count, *np.frombuffer(file, _OFFSET_DTYPE, part_count)]
    return [file[start:end] for start, end in pairwise(offsets)]


def _create_arranged_peer(name: str, cube: SampleCube, arrangement_name: str, minimizes_rmse: bool) -> Codec:
    arrangement = _ARRANGEMENTS[arrangement_name]
    compressor = _get_compressor(name, minimizes_rmse)
    dtype = cube.samples.dtype
    is_lerc = name == "LERC"  # the only peer that takes integers and a mask
    peer_dtype = dtype if is_lerc and cube.is_integer else np.promote_types(dtype, np.float32)
    arrays = [np.ascontiguousarray(array, peer_dtype) for array in arrangement.split(cube.inpainted)]
    masks = [np.ascontiguousarray(mask) for mask in arrangement.split(cube.is_valid)]
    separate_mask = b"" if is_lerc else cube.compressed_mask

    def encode(bound: float) -> bytes:
        parts = [compressor.compress(array, mask, bound) for array, mask in zip(arrays, masks, strict=True)]
        return _concatenate_parts(parts) + separate_mask

    def decode(file: bytes) -> Array:
        samples = arrangement.join(
            list(map(compressor.decompress, _split_parts(file, len(arrays)), arrays, strict=True))
        )
        if cube.is_integer and peer_dtype != dtype:
            return np.rint(samples).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        return samples

    notes = [arrangement_name] if cube.samples.shape[2] > 1 else []
    if separate_mask:
        notes.append(f"invalid samples inpainted, and {len(separate_mask):,} bytes counted for their mask")
    return Codec(name, encode, decode, note="; ".join(notes))


def create_bounded_peer(name: str, cube: SampleCube, trial_bound: float, minimizes_rmse: bool = False) -> Codec:
    """Return the peer with the arrangement of bands that gives its smallest file at `trial_bound`."""
    is_planar = cube.samples.shape[2] == 1 or (name == "LERC" and cube.compressed_mask)  # LERC's mask is 2-D
    arrangement_names = [_BAND_BY_BAND] if is_planar else list(_ARRANGEMENTS)
    codecs = [_create_arranged_peer(name, cube, arrangement, minimizes_rmse) for arrangement in arrangement_names]
    return min(codecs, key=lambda codec: codec.get_size(trial_bound))


def create_lossless_array_peers(image: BenchmarkImage, cube: SampleCube) -> list[Codec]:
    """Return the peers that store every bit, invalid samples included. They decode to [row, column, band]."""
    samples = np.ascontiguousarray(image.samples)

    def restore_cube(flat: bytes | Array) -> Array:
        return cube.reshape(np.frombuffer(flat, samples.dtype).reshape(samples.shape))

    def compress_byte_planes(_: None) -> bytes:
        return zstandard.compress(samples.reshape(-1, 1).view(np.uint8).T.tobytes(), _ZSTD_LEVEL)

    def decompress_byte_planes(file: bytes) -> Array:
        byte_planes = np.frombuffer(zstandard.decompress(file), np.uint8).reshape(samples.itemsize, -1)
        return restore_cube(byte_planes.T.tobytes())

    peers = [
        Codec(
            "zstd",
            lambda _: zstandard.compress(samples.tobytes(), _ZSTD_LEVEL),
            lambda file: restore_cube(zstandard.decompress(file)),
        )
    ]
    if samples.itemsize > 1:
        peers.append(Codec("zstd-shuffle", compress_byte_planes, decompress_byte_planes))
    if samples.itemsize > 1 and has_bench_extra():
        imagecodecs = require_extra("imagecodecs", "bench")
        pcodec = Codec(
            "pcodec",
            lambda _: imagecodecs.pcodec_encode(samples.ravel()),
            lambda file: restore_cube(imagecodecs.pcodec_decode(file, (samples.size,), samples.dtype)),
        )
        peers.append(pcodec)
    if cube.is_integer and samples.itemsize <= 2 and has_bench_extra():
        peers.append(_create_jpeg_xl_peer(cube))
    return peers


def _create_jpeg_xl_peer(cube: SampleCube) -> Codec:
    """Lossless JPEG XL, band by band. It takes unsigned samples, so the minimum is subtracted."""
    imagecodecs = require_extra("imagecodecs", "bench")
    minimum = cube.samples.min()
    planes = np.moveaxis(cube.samples - minimum, 2, 0).astype(f"u{cube.samples.itemsize}", order="C")

    def encode(_: None) -> bytes:
        options = {"lossless": True, "effort": JPEG_XL_EFFORT, "numthreads": 1}
        return _concatenate_parts([imagecodecs.jpegxl_encode(plane, **options) for plane in planes])

    def decode(file: bytes) -> Array:
        decoded = [imagecodecs.jpegxl_decode(part, numthreads=1) for part in _split_parts(file, len(planes))]
        return np.stack(decoded, 2).astype(cube.samples.dtype) + minimum

    return Codec("JPEG-XL", encode, decode)
