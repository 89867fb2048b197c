"""Checking an .svdi file against its source and its target. This shares no arithmetic with the encoder."""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from svdcodec.api.info import Info, info
from svdcodec.base.arrays import Array, cast_to_sample, find_invalid_samples
from svdcodec.base.image_data import ArraySource, FrameSequence, ImageData, Volume
from svdcodec.base.options import EncodeOptions
from svdcodec.base.raster import Raster, expand_raster
from svdcodec.cli.conversion import OutputMismatchError
from svdcodec.cli.streams import Source
from svdcodec.format.chunk_grid import find_channel_axis
from svdcodec.format.container import open_svdi
from svdcodec.format.metadata import Metadata, serialize_metadata
from svdcodec.ndarray.image import decode_image
from svdcodec.ndarray.lazy_array import open_array

_BLOCK_SAMPLE_COUNT = 1 << 20
_ROUNDING_TOLERANCE = 1e-9
"""Relative, for the order of summation in an RMSE."""


class _Comparison(NamedTuple):
    expected: ArraySource
    decoded: ArraySource
    channel_axis: int | None
    alpha: bool
    nodata: np.generic | float | None


def verify_image(image: ImageData, output: Source, options: EncodeOptions, thread_count: int) -> None:
    """Decode `output`, and raise OutputMismatchError unless it keeps the target of `options` and its own claims."""
    file_info = info(output)
    if options.lossless and not file_info.exact:
        raise OutputMismatchError("it is lossy, and the target is exact")
    if options.size and file_info.size > options.size:
        raise OutputMismatchError(f"it has {file_info.size:,} bytes, over --size {options.size}")
    for comparison in _iter_comparisons(image, output, file_info, thread_count):
        _check_equal("shape", tuple(comparison.decoded.shape), tuple(comparison.expected.shape))
        _check_equal("sample type", comparison.decoded.dtype.name, comparison.expected.dtype.name)
        if file_info.exact:
            _check_bits(comparison)
        else:
            _check_errors(comparison, options)


def _iter_comparisons(image: ImageData, output: Source, file_info: Info, thread_count: int) -> Iterator[_Comparison]:
    """Check the metadata, and yield the samples of each frame."""
    if isinstance(image, Volume):
        decoded = open_array(output, palette_indices=True, max_pixels=sys.maxsize, threads=thread_count)
        _check_metadata(decoded.metadata, image.metadata)
        yield _Comparison(image.samples, decoded, find_channel_axis(decoded.axes), file_info.alpha, file_info.nodata)
        return
    with open_svdi(output) as file:
        decoded_image = decode_image(file, max_pixels=sys.maxsize, threads=thread_count)
        decoded_frames = _list_frames(decoded_image)
        expected_frames = _list_frames(image)
        _check_equal("frame count", len(decoded_frames), len(expected_frames))
        if isinstance(image, FrameSequence):
            _check_metadata(decoded_image.metadata, image.metadata)
        yield from map(_compare_rasters, expected_frames, decoded_frames, strict=True)


def _list_frames(image: ImageData) -> Sequence[Raster]:
    if isinstance(image, Volume):
        raise OutputMismatchError(f"it holds an array of shape {image.samples.shape}")
    return image.frames if isinstance(image, FrameSequence) else [image]


def _compare_rasters(expected: Raster, decoded: Raster) -> _Comparison:
    if _describe_samples(decoded) != _describe_samples(expected):
        expected = expand_raster(expected)  # as a lossy target does
    _check_equal("colour", (decoded.colour, decoded.alpha), (expected.colour, expected.alpha))
    _check_metadata(decoded.metadata, expected.metadata)
    return _Comparison(
        np.atleast_3d(expected.samples), np.atleast_3d(decoded.samples), 2, decoded.alpha, decoded.nodata
    )


def _describe_samples(raster: Raster) -> tuple[object, ...]:
    return raster.colour, raster.alpha, raster.samples.dtype


def _check_equal(name: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise OutputMismatchError(f"its {name} is {actual}, not {expected}")


def _check_metadata(actual: Metadata, expected: Metadata) -> None:
    def serialize_entry(metadata: Metadata, key: str) -> bytes:
        return serialize_metadata({key: metadata[key]} if key in metadata else {})

    if keys := [key for key in expected | actual if serialize_entry(actual, key) != serialize_entry(expected, key)]:
        raise OutputMismatchError(f"its metadata differs in {', '.join(keys)}")


def _iter_blocks(comparison: _Comparison) -> Iterator[tuple[Array, Array]]:
    """Yield (expected, decoded) blocks as [pixel, channel] in native byte order, so that memory stays bounded."""
    shape = comparison.expected.shape
    row_count = max(1, _BLOCK_SAMPLE_COUNT // math.prod(shape[1:]))
    block_shape = list(getattr(comparison.decoded, "chunks", (row_count, *shape[1:])))
    channel_axis = comparison.channel_axis
    if channel_axis is not None:
        block_shape[channel_axis] = shape[channel_axis]

    def read_block(array: ArraySource, slices: tuple[slice, ...]) -> Array:
        block = np.asarray(array[slices])
        block = block[..., None] if channel_axis is None else np.moveaxis(block, channel_axis, -1)
        return np.ascontiguousarray(block, block.dtype.newbyteorder("=")).reshape(-1, block.shape[-1])

    for starts in itertools.product(*map(range, itertools.repeat(0), shape, block_shape)):
        slices = tuple(slice(start, start + length) for start, length in zip(starts, block_shape, strict=True))
        yield read_block(comparison.expected, slices), read_block(comparison.decoded, slices)


def _check_bits(comparison: _Comparison) -> None:
    if any(expected.tobytes() != decoded.tobytes() for expected, decoded in _iter_blocks(comparison)):
        raise OutputMismatchError("its samples differ from the source's")


class _ErrorStatistics:
    """Of the valid samples of each band."""

    def __init__(self, band_count: int) -> None:
        self.sample_counts = np.zeros(band_count)
        self.squared_error_sums = np.zeros(band_count)
        self.max_errors = np.zeros(band_count)
        self.minimum = math.inf
        self.maximum = -math.inf

    def add_block(self, expected: Array, decoded: Array, is_valid: Array) -> None:
        errors = np.abs(np.subtract(decoded, expected, np.zeros(expected.shape), where=is_valid, dtype=float))
        self.sample_counts += is_valid.sum(0)
        self.squared_error_sums += np.einsum("pb,pb->b", errors, errors)
        self.max_errors = np.maximum(self.max_errors, errors.max(0))
        if is_valid.any():
            values = expected[is_valid]
            self.minimum = min(self.minimum, float(values.min()))
            self.maximum = max(self.maximum, float(values.max()))

    def compute_rmse(self, per_band: bool) -> Array:
        if per_band:
            return np.sqrt(self.squared_error_sums / np.maximum(self.sample_counts, 1))
        return np.sqrt(self.squared_error_sums.sum(keepdims=True) / max(self.sample_counts.sum(), 1))


def _measure_errors(comparison: _Comparison) -> _ErrorStatistics:
    """Check alpha and the invalid samples, which must be exact, and measure the rest."""
    channel_axis = comparison.channel_axis
    band_count = 1 if channel_axis is None else comparison.expected.shape[channel_axis] - comparison.alpha
    nodata = cast_to_sample(comparison.nodata, comparison.expected.dtype)
    statistics = _ErrorStatistics(band_count)
    for expected, decoded in _iter_blocks(comparison):
        if expected[:, band_count:].tobytes() != decoded[:, band_count:].tobytes():
            raise OutputMismatchError("its alpha differs from the source's")
        expected_bands = expected[:, :band_count]
        decoded_bands = decoded[:, :band_count]
        is_valid = np.ones(expected_bands.shape, bool)
        for bands in (expected_bands, decoded_bands):
            if (is_invalid := find_invalid_samples(bands, nodata)) is not None:
                is_valid &= ~is_invalid
        if not np.array_equal(expected_bands[~is_valid], decoded_bands[~is_valid], equal_nan=True):
            raise OutputMismatchError("its NaN, infinite or nodata samples differ from the source's")
        statistics.add_block(expected_bands, decoded_bands, is_valid)
    return statistics


def _check_errors(comparison: _Comparison, options: EncodeOptions) -> None:
    statistics = _measure_errors(comparison)
    if options.max_error is not None:
        _check_bounds("maximum error", statistics.max_errors, np.asarray(options.max_error))
    if options.rmse is not None:
        bounds = np.asarray(options.rmse) * (1 + _ROUNDING_TOLERANCE)
        _check_bounds("RMSE", statistics.compute_rmse(per_band=bounds.ndim > 0), bounds)
    if options.psnr is not None and (rmse := statistics.compute_rmse(per_band=False).item()):
        peak = 255 if comparison.expected.dtype == np.uint8 else statistics.maximum - statistics.minimum
        psnr = 20 * math.log10(peak / rmse) if peak else -math.inf
        if psnr < options.psnr * (1 - _ROUNDING_TOLERANCE):
            raise OutputMismatchError(f"its PSNR is {psnr:.3f} dB, under --psnr {options.psnr:g}")


def _check_bounds(name: str, errors: Array, bounds: Array) -> None:
    """`bounds` is a scalar, or has a value for each band and perhaps one for alpha."""
    for error, bound in zip(errors, bounds if bounds.ndim else itertools.repeat(bounds), strict=False):
        if not error <= bound:
            raise OutputMismatchError(f"its {name} is {error:.6g}, over the bound of {bound:.6g}")
