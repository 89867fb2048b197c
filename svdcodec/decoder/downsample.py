"""Downsample an image by averaging square cells."""

from dataclasses import replace

import numpy as np
from PIL import Image

from svdcodec.base.arrays import Array, find_invalid_samples
from svdcodec.base.raster import Raster

_STRIP_SAMPLE_COUNT = 1 << 18


def _sum_cells(values: Array, factor: int, dtype: type = float) -> Array:
    for axis in (0, 1):
        lines = np.moveaxis(values, axis, 0)
        sums: Array = lines[::factor].astype(dtype)
        for offset in range(1, factor):
            sums[: len(lines[offset::factor])] += lines[offset::factor]
        values = np.moveaxis(sums, 0, axis)
    return values


def _replace_false_nodata(means: Array, is_false_nodata: Array, samples: Array, is_valid: Array, factor: int) -> None:
    """Give a mean that happens to equal nodata the value of a valid sample of its cell."""
    for y, x in np.ndindex(factor, factor):
        candidates = samples[y::factor, x::factor]
        window = np.s_[: candidates.shape[0], : candidates.shape[1]]
        np.copyto(means[window], candidates, where=is_false_nodata[window] & is_valid[y::factor, x::factor])


@np.errstate(over="ignore", invalid="ignore")
def _downsample_strip(samples: Array, raster: Raster, factor: int) -> Array:
    dtype = samples.dtype
    if dtype.char == "B" and raster.channels in (1, 3) and raster.nodata is None and not raster.alpha:
        image = Image.fromarray(samples if raster.channels == 3 else samples[..., 0])
        return np.atleast_3d(np.asarray(image.reduce(factor)))  # several times faster than numpy
    is_invalid = find_invalid_samples(samples, raster.nodata)
    is_valid = np.ones(samples.shape, bool) if is_invalid is None else ~is_invalid
    if raster.alpha or is_invalid is not None:
        weights = is_valid / factor**2
        if raster.alpha:  # transparent pixels' colours count only in a wholly transparent cell
            weights[..., :-1] *= np.nan_to_num(samples[..., -1:].astype(float)).clip(0, 1e9) + 1e-9
        sums = _sum_cells(np.where(is_valid, samples, 0) * weights, factor)
        weight_sums = _sum_cells(weights, factor)
    else:
        sums = _sum_cells(samples, factor, np.float32 if dtype.kind != "f" and dtype.itemsize <= 2 else float)
        weight_sums = _sum_cells(is_valid[..., :1], factor, np.float32)
    means = sums / weight_sums
    means = (means if dtype.kind == "f" else np.rint(means)).astype(dtype)
    if raster.nodata is not None and (is_false_nodata := (means == raster.nodata) & (weight_sums > 0)).any():
        _replace_false_nodata(means, is_false_nodata, samples, is_valid, factor)
    return means if weight_sums.all() else np.where(weight_sums > 0, means, samples[::factor, ::factor])


def downsample_raster(raster: Raster, factor: int) -> Raster:
    """Average the valid samples of each cell of [row, column, channel]. A cell without any keeps its first sample."""
    samples = raster.samples
    row_count = factor * max(1, _STRIP_SAMPLE_COUNT // (factor * samples[0].size))
    strips = (samples[top : top + row_count] for top in range(0, len(samples), row_count))
    return replace(raster, samples=np.concatenate([_downsample_strip(strip, raster, factor) for strip in strips]))
