"""Samples of any type and any number of bands, as a picture for the screen."""

import numpy as np
from PIL import Image

from svdcodec.base.arrays import Array
from svdcodec.report.analysis import ImageAnalysis

_PILLOW_MODES = {"grey": "L", "rgb": "RGB", "cmyk": "CMYK", "ycbcr": "YCbCr", "lab": "LAB"}
_PERCENTILE_SAMPLE_COUNT = 100_000


def select_preview_bands(analysis: ImageAnalysis) -> list[int]:
    band_count = analysis.source.bands
    if analysis.raster.colour != "bands" or band_count == 3:
        return list(range(band_count))
    return [0] if band_count < 3 else [band_count * sixths // 6 for sixths in (5, 3, 1)]


def _compute_display_range(analysis: ImageAnalysis, bands: list[int]) -> Array:
    """Return the values to show as black and as white. They come from the original, so that all ranks match."""
    source = analysis.source
    if analysis.raster.colour != "bands":
        return np.array([0.0, source.maxima.max() if source.samples.itemsize > 1 else 255])
    stride = source.height * source.width // _PERCENTILE_SAMPLE_COUNT + 1
    pixels = source.inpainted[..., bands].reshape(-1, len(bands))[::stride]
    percentiles = np.percentile(pixels.astype(float), (1, 99), 0)
    return np.where(percentiles[0] < percentiles[1], percentiles, [source.minima[bands], source.maxima[bands]])


def render_preview(analysis: ImageAnalysis, samples: Array) -> Image.Image:
    """Convert the analysed samples, or an approximation of them, to RGBA. Invalid samples are transparent."""
    bands = select_preview_bands(analysis)
    black, white = _compute_display_range(analysis, bands)
    values = samples[..., bands]
    opacity = np.ones(samples.shape[:2])
    if (mask := analysis.source.find_mask(values)) is not None:
        values = np.where(mask, black, values)
        opacity[mask.any(2)] = 0
    if analysis.raster.alpha:
        opaque_value = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
        opacity *= np.nan_to_num(samples[..., -1] / opaque_value).clip(0, 1)
    levels = np.rint((values - black) * (255 / np.where(white > black, white - black, 1))).clip(0, 255)
    mode = _PILLOW_MODES.get(analysis.raster.colour, "L" if len(bands) == 1 else "RGB")
    picture = Image.frombytes(mode, samples.shape[1::-1], levels.astype(np.uint8).tobytes()).convert("RGB")
    picture.putalpha(Image.fromarray(np.rint(opacity * 255).astype(np.uint8)))
    return picture
