"""Synthetic tiles for the predictive exact method."""

import numpy as np


def make_textured_tile(shape, dtype=np.uint8, noise=0.01, seed=0):
    """Return waves with correlated channels, which are clipped at both ends of the range of `dtype`."""
    random = np.random.default_rng(seed)
    y, x, channel = np.indices(shape)
    values = 0.5 + 0.4 * np.sin(x / 7 + channel / 3) * np.cos(y / 5) + 0.2 * np.sin((x + 2 * y) / 11)
    values += random.normal(0, noise, (*shape[:2], 1)) + random.normal(0, noise / 3, shape)
    limits = np.iinfo(dtype)
    return np.rint(values.clip(0, 1) * (limits.max - limits.min) + limits.min).astype(dtype)


def make_coarse_chroma_tile(height, width):
    """Return an RGB tile whose colour differences are multiples of 5, which candidates exploit."""
    tile = make_textured_tile((height, width, 3)).astype(int)
    green = tile[..., 1:2]
    return (green + (tile - green) // 5 * 5).clip(0, 255).astype(np.uint8)
