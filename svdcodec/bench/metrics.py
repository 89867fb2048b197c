"""Distances between an image and its decoded copy."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from svdcodec.base.arrays import Array
from svdcodec.base.extras import require_extra

_MIN_RMSE = 1e-5
"""Gives an exact copy a finite PSNR."""


def compute_rmse(original: Array, decoded: Array) -> float:
    return float(np.sqrt(np.mean(np.subtract(original, decoded, dtype=float) ** 2)))


def compute_max_error(original: Array, decoded: Array) -> float:
    return float(np.abs(np.subtract(original, decoded, dtype=float)).max())


def compute_psnr(original: Array, decoded: Array) -> float:
    """In dB, over all samples of an 8-bit picture."""
    return float(20 * np.log10(255 / max(compute_rmse(original, decoded), _MIN_RMSE)))


def compute_ssim(original: Array, decoded: Array) -> float:
    metrics = require_extra("skimage.metrics", "bench")
    pair = np.atleast_3d(original, decoded)
    return float(metrics.structural_similarity(*pair, data_range=255, channel_axis=2))


def compute_ssimulacra2(original: Array, decoded: Array) -> float:
    ssimulacra2 = require_extra("ssimulacra2", "bench")
    return float(ssimulacra2.compute_ssimulacra2(_to_ppm_file(original), _to_ppm_file(decoded)))


def _to_ppm_file(pixels: Array) -> io.BytesIO:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PPM")
    return file


class Metric(NamedTuple):
    label: str
    compute_score: Callable[[Array, Array], float]


METRICS = {
    "psnr": Metric("PSNR", compute_psnr),
    "ssim": Metric("SSIM", compute_ssim),
    "ssimulacra2": Metric("SSIMULACRA 2", compute_ssimulacra2),
}
