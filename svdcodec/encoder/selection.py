"""The choice of a Raster's layout."""

import numpy as np

from svdcodec.analysis.source import SourceImage
from svdcodec.base.arrays import Array, cast_to_sample, sample_grid_positions
from svdcodec.base.options import EncodeOptions, PerBand
from svdcodec.base.raster import Raster, expand_raster, make_nodata_transparent
from svdcodec.base.text import Option, OptionMessage
from svdcodec.encoder.image import ImageEncoder, has_many_repeats
from svdcodec.encoder.input import EncoderInput
from svdcodec.encoder.volume import VolumeEncoder
from svdcodec.format.header import MAX_BANDS

SMALL_SAMPLE_COUNT = 1 << 14
"""With this few samples, trying two layouts takes no noticeable time."""
MAX_GRAPHICS_COLOUR_COUNT = 64
SAMPLED_PIXEL_COUNT = 2048
MAX_PREDICTED_CHANNEL_COUNT = 8
"""With more bands, the tensor layout is smaller and faster than the exact one."""
MAX_NEAR_LOSSLESS_ERROR = 4
"""In 8-bit levels."""
MIN_NEAR_LOSSLESS_RATE = 1
"""In bits per sample. From this rate up, prediction beats a transform."""
MAX_PIXELS_PER_BYTE = 800
"""No lossy file is smaller than an exact one that has this many pixels for each byte."""


def _has_few_colours(samples: Array) -> bool:
    height, width, _ = samples.shape
    pixels = np.ascontiguousarray(samples[sample_grid_positions(SAMPLED_PIXEL_COUNT, height, width)])
    return len(set(pixels.view(f"V{pixels[0].nbytes}").ravel().tolist())) <= MAX_GRAPHICS_COLOUR_COUNT


def _may_be_smaller_exact(samples: Array) -> bool:
    """Photos and measurements repeat few pixels, and skip the trial of the exact layout."""
    if samples.shape[2] > MAX_BANDS:
        return False
    return samples.size <= SMALL_SAMPLE_COUNT or has_many_repeats(samples) or _has_few_colours(samples)


def _suits_exact_layout(samples: Array) -> bool:
    is_predictable = samples.dtype.kind in "biu" and samples.itemsize <= 2
    return is_predictable and samples.shape[2] <= MAX_PREDICTED_CHANNEL_COUNT


def _suits_tensor_layout(raster: Raster, options: EncodeOptions) -> bool:
    """For a lossy target. The patch layout has the perceptual tuning, and weighs bands against each other."""
    samples = np.atleast_3d(raster.samples)
    height, width, channel_count = samples.shape
    if options.quality is not None or options.tune == "perceptual":
        return False
    if channel_count > min(MAX_BANDS, max(height * width, MAX_PREDICTED_CHANNEL_COUNT)):
        return True  # the band matrix would outweigh the image
    is_measurement = raster.colour == "bands" or samples.itemsize > 1
    if not is_measurement or options.has_band_targets or raster.alpha or options.size is not None:
        return False
    if options.max_error is not None or channel_count == 1:
        return True
    return not SourceImage(samples, cast_to_sample(raster.nodata, samples.dtype)).has_mixed_units


def _encode_by_transform(encoder_input: EncoderInput, options: EncodeOptions) -> bytes:
    if options.lossless or _suits_tensor_layout(encoder_input.raster, options):
        return VolumeEncoder(encoder_input.to_volume(), options).encode()
    return ImageEncoder(encoder_input, options).encode_components()


def _suits_near_lossless_layout(raster: Raster, max_error: PerBand | None) -> bool:
    if max_error is None or np.ndim(max_error) or raster.alpha or raster.nodata is not None:
        return False
    is_8_bit = raster.samples.itemsize == 1
    is_picture = raster.colour != "bands" and (is_8_bit or raster.channels > 1)
    return is_picture and bool(np.less_equal(max_error, MAX_NEAR_LOSSLESS_ERROR * (1 if is_8_bit else 257)))


def _encode_at_target(encoder_input: EncoderInput, options: EncodeOptions) -> bytes:
    raster = encoder_input.raster
    if not _suits_near_lossless_layout(raster, options.max_error):
        return _encode_by_transform(encoder_input, options)
    predicted = ImageEncoder(encoder_input, options).encode_near_lossless(float(np.asarray(options.max_error)))
    if 8 * len(predicted) >= MIN_NEAR_LOSSLESS_RATE * raster.samples.size:
        return predicted
    return min(predicted, _encode_by_transform(encoder_input, options), key=len)


def _encode_smallest(encoder_input: EncoderInput, options: EncodeOptions) -> bytes:
    samples = np.atleast_3d(encoder_input.raster.samples)
    is_bilevel = samples.dtype.kind == "b"
    if _suits_exact_layout(samples) and (options.lossless or is_bilevel):
        return ImageEncoder(encoder_input, options).encode_exact()
    if is_bilevel:
        return VolumeEncoder(encoder_input.to_volume(), options).encode()
    if not _may_be_smaller_exact(samples):
        return _encode_at_target(encoder_input, options)
    exact = ImageEncoder(encoder_input, options).encode_exact()
    if len(exact) <= (options.size or samples[..., 0].size / MAX_PIXELS_PER_BYTE):
        return exact
    return min(exact, _encode_at_target(encoder_input, options), key=len)


def check_perceptual_options(colour: str, channel_count: int, dtype: np.dtype, options: EncodeOptions) -> None:
    if colour == "bands" and (options.quality is not None or options.tune == "perceptual"):
        option = Option("tune", "perceptual") if options.quality is None else Option("quality")
        raise ValueError(
            OptionMessage(
                t"{option} is for 8- and 16-bit pictures, not for {channel_count} band(s) of {dtype}: "
                t"use {Option('rmse')} or {Option('max_error')}"
            )
        )


def prepare_raster(raster: Raster, options: EncodeOptions) -> Raster:
    """A lossy target applies to colours, not to palette indices or a colour key."""
    return raster if options.lossless else expand_raster(make_nodata_transparent(raster))


def encode_raster(encoder_input: EncoderInput, options: EncodeOptions) -> bytes:
    """`options` must have a target. A `size` that nothing meets gives the smallest file."""
    raster = prepare_raster(encoder_input.raster, options)
    check_perceptual_options(raster.colour, raster.channels, raster.samples.dtype, options)
    encoder_input = encoder_input._replace(raster=raster)
    if options.chunks is not None:
        return VolumeEncoder(encoder_input.to_volume(), options).encode()
    if options.factor_layout:
        return ImageEncoder(encoder_input, options).encode_components()
    if options.has_exact_bound(raster.samples.dtype, raster.channels - raster.alpha, raster.channels):
        options = options.replace_target(lossless=True)
    return _encode_smallest(encoder_input, options)
