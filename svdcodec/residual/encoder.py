"""Encode the residual that brings a lossy tile within a bound, or back to the same bits."""

from typing import NamedTuple

import numpy as np

from svdcodec.analysis.source import SourceImage
from svdcodec.base.arrays import Array
from svdcodec.base.rect import Rect
from svdcodec.entropy.integer_encoder import encode_integer_planes
from svdcodec.format.byte_io import compress_bytes, encode_byte_planes, encode_length_prefixed, encode_varints
from svdcodec.format.verbatim import encode_verbatim_samples
from svdcodec.residual.quantizer import ResidualMode, ResidualQuantizer, clamp_samples


class ResidualTarget(NamedTuple):
    quantizer: ResidualQuantizer
    bounds: Array | None
    """The largest error in each band, or None for the same bits."""


def choose_bounded_quantizer(source: SourceImage, bounds: Array) -> ResidualQuantizer:
    """Return the largest steps that keep each band's bound."""
    dtype = source.samples.dtype
    if dtype.kind != "f":
        return ResidualQuantizer(ResidualMode.CENTRED, (2 * bounds).clip(1, 2.0**35)[:, None, None])
    # Leave a margin for rounding to the type. A bound below the type's spacing is met by whatever rounds back.
    spacing = np.maximum(abs(source.minima), abs(source.maxima)) * float(np.finfo(dtype).eps)
    min_steps = np.maximum(spacing / 1024 if dtype.itemsize < 8 else spacing / 4, 1e-300)
    steps = np.maximum(2 * np.minimum(bounds, 1e307) - np.minimum(spacing, bounds), min_steps)
    mantissas, exponents = np.frexp(steps)
    steps = np.ldexp(np.floor(mantissas * 1024) / 1024, exponents)
    return ResidualQuantizer(ResidualMode.CENTRED, steps[:, None, None])


def choose_exact_quantizer(source: SourceImage, residual_step: float | None) -> ResidualQuantizer:
    """Use the coarsest lattice that the samples lie on. Any that lie off it are stored verbatim."""
    step = source.find_common_divisor() if residual_step is None else residual_step
    mode = ResidualMode.LATTICE if step else ResidualMode.FLOAT_BITS
    return ResidualQuantizer(mode, np.full((1, 1, 1), float(step or 1)))


def _find_outliers(decoded: Array, samples: Array, bounds: Array | None, nodata: np.generic | None) -> Array:
    if bounds is None:
        unsigned = f"u{samples.itemsize}"
        return decoded.view(unsigned) != samples.view(unsigned)
    is_outlier = ~(abs(np.subtract(decoded, samples, dtype=float)) <= bounds[:, None, None])
    return is_outlier if nodata is None else is_outlier | (decoded == nodata)


@np.errstate(over="ignore", invalid="ignore")
def encode_residual(source: SourceImage, rect: Rect, base_layer: Array, target: ResidualTarget, tables: Array) -> bytes:
    """`base_layer` is the lossy tile `rect`, as [band, row, column]."""
    samples, mask = source.read_tile(rect)
    if mask is not None:
        samples = np.where(mask, base_layer, samples)
    quantizer, bounds = target
    sample_range = np.array(source.valid_range, samples.dtype)
    needs_clamping = False
    residuals = []
    is_outlier = np.empty(samples.shape, bool)
    for slab, slab_quantizer in quantizer.iter_slabs(samples.shape):
        residuals.append(slab_quantizer.quantize(samples[slab], base_layer[slab]))
        decoded = slab_quantizer.reconstruct(base_layer[slab], residuals[-1])
        if bounds is not None and (decoded.min() < sample_range[0] or decoded.max() > sample_range[1]):
            needs_clamping = True
            clamp_samples(decoded, sample_range)
        slab_bounds = None if bounds is None else bounds[slab]
        is_outlier[slab] = _find_outliers(decoded, samples[slab], slab_bounds, source.nodata)
    if mask is not None:
        is_outlier &= ~mask
    steps = quantizer.steps.ravel()
    stored_steps = steps[:1] if (steps == steps[0]).all() else steps
    return (
        encode_varints(ResidualMode.CLAMPED if needs_clamping else quantizer.mode)
        + encode_length_prefixed(compress_bytes(encode_byte_planes(stored_steps)))
        + (encode_byte_planes(sample_range) if needs_clamping else b"")
        + encode_length_prefixed(encode_verbatim_samples(is_outlier, samples))
        + encode_integer_planes(np.concatenate(residuals), tables, quantizer.scale_base_layer(base_layer), mask)
    )
