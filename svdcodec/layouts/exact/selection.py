"""Choose a tile's coder from a sample of its rows."""

from enum import Enum, auto

import numpy as np
import zstandard

from svdcodec.base.arrays import Array
from svdcodec.layouts.exact.methods import DELTA_HORIZONTAL, DELTA_VERTICAL, PLANAR, view_unsigned
from svdcodec.layouts.exact.palette import MAX_PIXEL_BYTES
from svdcodec.layouts.exact.predictive.encoder import encode_predictive_tile
from svdcodec.layouts.exact.predictive.modes import is_supported_dtype
from svdcodec.layouts.exact.zstd_encoder import STRIP_HEIGHT, extract_strips, serialize_samples
lazy from svdcodec.layouts.exact.graphics.encoder import encode_graphics_tile

MAX_TINY_PIXEL_COUNT = 64 * 64
"""Graphics up to this size use zstd, which starts faster and needs no numba."""
MIN_PREDICTIVE_SAMPLE_COUNT = 1024
"""Below this, the predictive coder's parameters outweigh its gain."""
MIN_GRAPHICS_EFFORT = 2
SAMPLED_PIXEL_COUNT = 1 << 15
EXCERPT_PIXEL_COUNT = 1 << 17
MAX_EXCERPT_FRACTION = 8

FLAT_REPEAT_FRACTION = 0.85
"""From this fraction of pixels that equal a neighbour, the graphics coder wins."""
MIN_REPEAT_FRACTION = 0.5
"""Where prediction does not apply, the graphics coder needs this fraction to be worth its time."""
PHOTO_RATIO_SLOPE = 0.7
"""The predictive coder wins once plain zstd's size over its fastest mode's is 1 + this × the repeat fraction."""
MAX_TRIAL_RATIO = 0.95
"""An excerpt favours the graphics coder, which has no parameters to store."""


class Coder(Enum):
    ZSTD = auto()
    GRAPHICS = auto()
    PREDICTIVE = auto()


def is_tiny(samples: Array) -> bool:
    return samples[..., 0].size <= MAX_TINY_PIXEL_COUNT


def list_coders(samples: Array, effort: int) -> list[Coder]:
    """Return the coders that apply to `samples` [row, column, channel]."""
    coders = [Coder.ZSTD]
    if effort >= MIN_GRAPHICS_EFFORT and samples[0, 0].nbytes <= MAX_PIXEL_BYTES and not is_tiny(samples):
        coders.append(Coder.GRAPHICS)
    if is_supported_dtype(samples.dtype) and samples.size >= MIN_PREDICTIVE_SAMPLE_COUNT:
        coders.append(Coder.PREDICTIVE)
    return coders


def measure_repeat_fraction(samples: Array) -> float:
    """Return the fraction of pixels that equal their left or their upper neighbour, in a sample of rows."""
    height, width, channel_count = samples.shape
    row_step = max(1, min(height * width // SAMPLED_PIXEL_COUNT, height // 8)) | 1
    row_indices = np.arange(row_step // 2, height, row_step)
    rows = samples[row_indices]
    rows_above = samples[row_indices - 1]
    equals_left = np.ones(rows.shape[:2], bool)
    equals_left[:, 0] = False
    equals_above = np.full(rows.shape[:2], height > 1)
    for channel in range(channel_count):
        equals_left[:, 1:] &= rows[:, 1:, channel] == rows[:, :-1, channel]
        equals_above &= rows[..., channel] == rows_above[..., channel]
    return np.count_nonzero(equals_left | equals_above) / equals_left.size


def _is_constant(samples: Array) -> bool:
    # numpy compares whole rows several times faster than it broadcasts one pixel.
    return bool((samples[0] == samples[0, 0]).all() and (samples == samples[0]).all())


def _extract_excerpt(samples: Array) -> Array:
    height, width, _ = samples.shape
    period = max(height * width // EXCERPT_PIXEL_COUNT, MAX_EXCERPT_FRACTION)
    return extract_strips(samples, min(period, height // (2 * STRIP_HEIGHT)))


def estimate_delta_size(samples: Array) -> float:
    """Estimate zstd's size after deltas, which reduce a synthetic gradient to almost nothing."""
    excerpt = view_unsigned(_extract_excerpt(samples))
    delta_methods = (DELTA_VERTICAL, DELTA_VERTICAL | DELTA_HORIZONTAL | PLANAR)
    size = min(len(zstandard.compress(serialize_samples(excerpt, method), 1)) for method in delta_methods)
    return size * len(samples) / len(excerpt)


def choose_coder(samples: Array, effort: int) -> Coder:
    """Return the coder that is likely to give the smallest chunk, in a small fraction of its time."""
    coders = list_coders(samples, effort)
    if coders == [Coder.ZSTD]:
        return Coder.ZSTD
    unsigned_samples = view_unsigned(samples)
    repeat_fraction = measure_repeat_fraction(unsigned_samples)
    if repeat_fraction == 1 and _is_constant(unsigned_samples):
        return Coder.ZSTD  # opaque alpha, for one, then decodes without numba
    flat_coder = Coder.GRAPHICS if Coder.GRAPHICS in coders else Coder.ZSTD
    if Coder.PREDICTIVE not in coders:
        return flat_coder if repeat_fraction >= MIN_REPEAT_FRACTION else Coder.ZSTD
    if repeat_fraction >= (MIN_REPEAT_FRACTION if is_tiny(samples) else FLAT_REPEAT_FRACTION):
        return flat_coder

    excerpt = _extract_excerpt(samples)
    zstd_ratio = len(zstandard.compress(excerpt.tobytes(), 1)) / len(encode_predictive_tile(excerpt, 0))
    if flat_coder == Coder.ZSTD or zstd_ratio >= 1 + PHOTO_RATIO_SLOPE * repeat_fraction:
        return Coder.PREDICTIVE if zstd_ratio > 1 else Coder.ZSTD
    payload = encode_graphics_tile(view_unsigned(excerpt))
    is_smaller = payload is not None and len(payload) < MAX_TRIAL_RATIO * len(encode_predictive_tile(excerpt, effort))
    return Coder.GRAPHICS if is_smaller else Coder.PREDICTIVE
