"""Converting stored samples to the plain form that picture formats hold: full range, black at zero, straight alpha."""

from dataclasses import replace

import numpy as np
from PIL import ImageColor

from svdcodec.base.arrays import Array
from svdcodec.base.raster import Raster, expand_raster, get_white_level
from svdcodec.base.text import Option, OptionMessage
from svdcodec.format.metadata import Metadata

DEPTH_KEYS = ("bit_depth", "max_value")


def remove_keys(metadata: Metadata, *keys: str) -> Metadata:
    return {key: value for key, value in metadata.items() if key not in keys}


def get_peak(raster: Raster) -> int:
    """Return the value of white, for boolean or unsigned samples."""
    if raster.samples.dtype == bool:
        return 1
    type_peak = np.iinfo(raster.samples.dtype).max
    return min(get_white_level(raster.metadata) or type_peak, type_peak)


def has_intensities(raster: Raster) -> bool:
    """Return whether the samples are levels from 0 to `get_peak`, and not indices or signed measurements."""
    return raster.samples.dtype.char in "?BH" and raster.colour != "palette"


def scale_to_depth(raster: Raster, bit_depth: int) -> Raster:
    """Scale 8- or 16-bit intensities so that white is 2**bit_depth - 1."""
    dtype = np.dtype(np.uint8 if bit_depth <= 8 else np.uint16)
    metadata = remove_keys(raster.metadata, *DEPTH_KEYS)
    if bit_depth != 8 * dtype.itemsize:
        metadata["bit_depth"] = bit_depth
    source_peak = get_peak(raster)
    peak = 2**bit_depth - 1
    if source_peak == peak and raster.samples.dtype == dtype:
        return replace(raster, metadata=metadata)
    table = np.rint(np.arange(np.iinfo(raster.samples.dtype).max + 1) * (peak / source_peak)).clip(0, peak)
    raster = expand_raster(raster)  # a colour key would not survive the scaling
    metadata.pop("transparency", None)
    return replace(raster, samples=table.astype(dtype)[raster.samples], metadata=metadata)


def invert_min_is_white(raster: Raster) -> Raster:
    if "min_is_white" not in raster.metadata or not has_intensities(raster):
        return raster
    peak = get_peak(raster)
    samples = ~raster.samples if raster.samples.dtype == bool else peak - np.minimum(raster.samples, peak)
    if raster.alpha:
        samples[..., -1] = raster.samples[..., -1]
    return replace(raster, samples=samples, metadata=remove_keys(raster.metadata, "min_is_white"))


def unassociate_alpha(raster: Raster) -> Raster:
    """Divide the colours by alpha, rounding down as Pillow does."""
    if "associated_alpha" not in raster.metadata or not has_intensities(raster):
        return raster
    samples = raster.samples.copy()
    if raster.alpha:
        peak = get_peak(raster)
        colours = samples[..., :-1].astype(np.uint32) * peak // np.maximum(samples[..., -1:], 1)
        samples[..., :-1] = np.minimum(colours, peak)
    return replace(raster, samples=samples, metadata=remove_keys(raster.metadata, "associated_alpha"))


def expand_grey(raster: Raster) -> Raster:
    planes = np.atleast_3d(raster.samples)
    return replace(raster, samples=planes[..., [0, 0, 0, 1] if raster.alpha else [0, 0, 0]], colour="rgb")


def add_alpha(raster: Raster) -> Raster:
    alpha = np.full(raster.samples.shape[:2], get_peak(raster), raster.samples.dtype)
    return replace(raster, samples=np.dstack([raster.samples, alpha]), alpha=True)


def flatten_alpha(raster: Raster, background: str) -> Raster:
    """Composite a picture over `background`, a CSS colour."""
    try:
        background_rgb = ImageColor.getrgb(background)[:3]
    except ValueError:
        message = t"{Option('background')} must be a CSS colour, such as white or #ffcc00, not {background!r}"
        raise ValueError(OptionMessage(message)) from None
    if not raster.alpha and "transparency" not in raster.metadata:
        return raster
    raster = unassociate_alpha(invert_min_is_white(expand_raster(raster)))
    if raster.colour not in ("grey", "rgb") or not has_intensities(raster):
        description = f"{raster.colour} samples of type {raster.samples.dtype}"
        raise ValueError(OptionMessage(t"{Option('background')} is for grey and RGB pictures, not for {description}"))
    if not raster.alpha:
        return raster
    if raster.colour == "grey" and len(set(background_rgb)) > 1:
        raster = replace(expand_grey(raster), metadata=remove_keys(raster.metadata, "icc_profile"))
    peak = get_peak(raster)
    backdrop = np.array(background_rgb[: raster.channels - 1], np.uint32) * peak // 255
    samples = np.empty_like(raster.samples[..., :-1])
    for row, source_row in zip(samples, raster.samples, strict=True):
        row[:] = _blend_row(source_row.astype(np.uint32), backdrop, peak)
    return replace(raster, samples=samples[..., 0] if raster.colour == "grey" else samples, alpha=False)


def _blend_row(row: Array, backdrop: Array, peak: int) -> Array:
    alpha = np.minimum(row[:, -1:], peak)
    return (row[:, :-1] * alpha + backdrop * (peak - alpha) + peak // 2) // peak


def create_picture(samples: Array, metadata: Metadata) -> Raster:
    """Describe a decoder's output whose 1 to 4 channels are grey or RGB, and then alpha."""
    channel_count = np.atleast_3d(samples).shape[2]
    samples = np.ascontiguousarray(samples.reshape(samples.shape[:2]) if channel_count == 1 else samples)
    has_alpha = channel_count % 2 == 0
    if samples.dtype.char not in "?BH":
        return Raster(samples, "bands", has_alpha, metadata)
    return Raster(samples, "grey" if channel_count < 3 else "rgb", has_alpha, metadata, is_picture=True)


def convert_for_display(raster: Raster) -> Raster:
    """Convert stored values as Pillow's readers do. Like its TIFF reader, this keeps 9- to 15-bit values unscaled."""
    raster = unassociate_alpha(invert_min_is_white(raster))
    is_scaled = raster.samples.dtype == np.uint8 or "max_value" in raster.metadata
    if is_scaled and has_intensities(raster) and raster.nodata is None and "transparency" not in raster.metadata:
        return scale_to_depth(raster, 8 * raster.samples.itemsize)
    return raster
