"""Array allocation, sample ranges and index arithmetic."""

import math
from ctypes import addressof, c_char
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

CACHE_LINE_BYTES = 64
SLAB_SAMPLE_COUNT = 1 << 16
MARKER_MAGNITUDE = 1e30
"""Floats from here up are markers, such as an undeclared nodata value of -3.4e38, and are kept exactly."""
_SAMPLING_STRIDE = 1_000_003  # prime, so that it visits each position of a smaller grid once


def allocate_aligned(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Allocate an uninitialized array that starts on a cache line, so that no SIMD vector straddles two."""
    element_count = shape if isinstance(shape, int) else math.prod(shape)
    buffer = np.empty(element_count * np.dtype(dtype).itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -addressof(c_char.from_buffer(buffer)) % CACHE_LINE_BYTES)


def copy_aligned(array: Array, dtype: DTypeLike = np.float32) -> Array:
    """Cast `array` into a new array that starts on a cache line."""
    output = allocate_aligned(array.shape, dtype)
    output[...] = array
    return output


def get_sample_range(dtype: np.dtype) -> tuple[float, float]:
    """Return the smallest and largest finite values of `dtype`."""
    if dtype.kind == "b":
        return 0, 1
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return float(limits.min), float(limits.max)


def cast_to_sample(value: np.generic | float | None, dtype: np.dtype) -> np.generic | None:
    """Cast a nodata value to `dtype`. Return None if `dtype` cannot represent it."""
    if value is None or dtype.kind == "b":
        return None
    if dtype.kind in "fc":
        with np.errstate(over="ignore"):
            return dtype.type(value)
    if not float(value).is_integer():
        return None
    limits = np.iinfo(dtype)
    return dtype.type(int(value)) if limits.min <= int(value) <= limits.max else None


def check_nodata(nodata: object, dtype: np.dtype) -> None:
    if not isinstance(nodata, Real):
        raise TypeError(f"nodata must be a number, not {nodata!r}")
    if cast_to_sample(nodata, dtype) is None:  # type: ignore[arg-type]
        raise ValueError(f"nodata={nodata} is not a value of {dtype}")


def fill_masked_array(array: np.ma.MaskedArray, nodata: float | None) -> Array:
    """Replace the masked samples by `nodata` or, without it, by NaN."""
    if not np.ma.is_masked(array):
        return array.data
    if nodata is None and array.dtype.kind not in "fc":
        raise ValueError(f"a masked array of {array.dtype} needs nodata, the value to store where it is masked")
    return array.filled(np.nan if nodata is None else nodata)


def split_into_slabs(shape: tuple[int, ...]) -> list[slice]:
    """Split the bands of a [band, row, column] array into runs whose numpy temporaries stay in the cache."""
    band_count, height, width = shape
    slab_length = max(1, SLAB_SAMPLE_COUNT // (height * width))
    return [slice(start, start + slab_length) for start in range(0, band_count, slab_length)]


def sample_grid_positions(count: int, row_count: int, column_count: int) -> tuple[Array, Array]:
    """Return the rows and columns of at most `count` evenly distributed positions in a grid."""
    position_count = row_count * column_count
    indices = np.arange(min(count, position_count)) * _SAMPLING_STRIDE % position_count
    return np.divmod(indices, column_count)


def find_markers(samples: Array) -> Array:
    """Return where float `samples` are NaN, infinite or at least MARKER_MAGNITUDE in magnitude."""
    return ~(np.abs(samples) < MARKER_MAGNITUDE) if samples.itemsize > 2 else ~np.isfinite(samples)


def find_invalid_samples(samples: Array, *invalid_values: np.generic | float | None) -> Array | None:
    """Return where `samples` are markers or equal one of `invalid_values`, or None if none do."""
    mask = find_markers(samples) if samples.dtype.kind == "f" else None
    for value in invalid_values:
        if value is not None:
            mask = (samples == value) if mask is None else mask | (samples == value)
    return mask if mask is not None and mask.any() else None
