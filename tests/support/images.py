"""Test images, and measures of them."""

from functools import cache

import numpy as np
from PIL import Image

from svdcodec.sample import PHOTO


@cache
def _load_photo():
    return np.asarray(Image.open(PHOTO).convert("RGB"))


def make_photo(height=512, width=512):
    """The sample photo: the face if small, and mirrored outward if large."""
    top, left = (40, 150) if max(height, width) <= 256 else (0, 0)
    pixels = np.pad(_load_photo(), ((0, max(height - 512, 0)), (0, max(width - 512, 0)), (0, 0)), "symmetric")
    return pixels[top : top + height, left : left + width].copy()


def make_field(shape, dtype, seed=0, noise=0.01):
    """Smooth, correlated bands and some noise, over much of the type's range."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    y, x = np.ogrid[: shape[0], : shape[1]]
    waves = np.stack([np.sin(y * a + x * b + c) for a, b, c in random.normal(0, 0.15, (4, 3))], -1)
    values = waves @ random.dirichlet(np.ones(4), shape[2] if len(shape) == 3 else 1).T
    values = (values + noise * random.standard_normal(values.shape)).reshape(shape).clip(-1, 1)
    if dtype.kind == "b":
        return values > 0
    if dtype.kind == "f":
        return (values * 100 + 20).astype(dtype)
    limits = np.iinfo(dtype)
    return np.rint((values + 1) / 2 * (float(limits.max) - limits.min) + limits.min).astype(dtype)


def make_screenshot(height=200, width=300):
    random = np.random.default_rng(0)
    glyphs = random.integers(0, 2, (12, 10, 6, 1)) * random.integers(0, 200, (12, 10, 6, 3))
    page = glyphs[random.integers(0, 12, (height // 10, width // 6))].swapaxes(1, 2).reshape(height, width, 3)
    page[np.arange(height) // 10 % 2 == 0] = 0
    return (255 - page).astype(np.uint8)


def make_motifs(side):
    """One smooth motif at random strengths: many like rows for a matrix, whose own Vᵀ then pays."""
    random = np.random.default_rng(2)
    cosines = np.cos(np.outer(np.arange(4), np.arange(side) + 0.5) * np.pi / side)
    motif = cosines.T @ np.append(0, random.normal(0, 1, 15)).reshape(4, 4) @ cosines
    strengths = random.uniform(60, 120, (256 // side, 256 // side))
    return (128 + np.kron(strengths, motif / abs(motif).max())).astype(np.uint8)


def compute_rmse(a, b, axis=None):
    return np.sqrt(np.mean((a.astype(float) - b) ** 2, axis))


def compute_psnr(a, b, peak=255):
    return 20 * np.log10(peak / max(compute_rmse(a, b), 1e-300))


def assert_same_bits(a, b):
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    assert a.tobytes() == b.tobytes()
