"""Noise substitution: the first component gets noise in place of the faint texture that quantization removed.

Each superblock adds a window of one fixed template, scaled by its level. The window depends only on the superblock's
position in the image, so every region decodes to the same samples.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from svdcodec.base.arrays import Array, copy_aligned
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import load, load_scalar, store

WINDOW_POSITION_COUNT = 64
TEMPLATE_SIZE = WINDOW_POSITION_COUNT + SUPERBLOCK_SIZE
TEMPLATE_SCALE = 2.0**-12
TEMPLATE_DEVIATION = 0.64
"""In normalized units. For each noise level, that is 0.37 of 255 in R, G and B."""
_HASH_MULTIPLIER = 0x2C1B3C6D


class NoiseParams(NamedTuple):
    template: Array
    quant_step: float
    top: int
    """The position in the image of a plane's first superblock, in pixels."""
    left: int


@register_jitable
def hash_integers(values: Any) -> Any:
    """Map an integer, or an int64 array, to pseudo-random uint32 values. No product exceeds 63 bits."""
    values = (values + 1 & 0xFFFFFFFF) * _HASH_MULTIPLIER & 0xFFFFFFFF
    values = (values ^ values >> 15) * _HASH_MULTIPLIER & 0xFFFFFFFF
    values = (values ^ values >> 15) * _HASH_MULTIPLIER & 0xFFFFFFFF
    return values ^ values >> 15


@cache
def build_noise_template() -> Array:
    """Return float32 [TEMPLATE_SIZE, TEMPLATE_SIZE]: nearly Gaussian noise, slightly low-pass filtered."""
    side = TEMPLATE_SIZE + 2
    random_bytes = hash_integers(np.arange(side * side, dtype=np.int64)).astype(np.uint32).view(np.uint8)
    noise = random_bytes.reshape(side, side, 4).sum(2, np.int32) - 2 * 255
    for _ in range(2):
        noise = (noise[:-2] + 4 * noise[1:-1] + noise[2:]).T
    return copy_aligned(noise * TEMPLATE_SCALE)


@register_jitable
def get_window_offset(y: Any, x: Any) -> Any:
    """Return the flat offset in the template of the window for the superblock at (y, x) in the image, in pixels."""
    bits = hash_integers((y // SUPERBLOCK_SIZE << 16) + x // SUPERBLOCK_SIZE)
    return bits // WINDOW_POSITION_COUNT % WINDOW_POSITION_COUNT * TEMPLATE_SIZE + bits % WINDOW_POSITION_COUNT


@inline
def add_noise_rows(plane: Array, origin: int, top: int, bottom: int, levels: Array, params: NoiseParams) -> None:
    """Add noise to the rows from `top` to `bottom` of the plane whose row 0 is at `origin`."""
    stride = plane.shape[-1]
    column_count = levels.shape[1]
    while top < bottom:
        end = min((top | SUPERBLOCK_SIZE - 1) + 1, bottom)
        for column in range(column_count):
            level = load_scalar(levels, top // SUPERBLOCK_SIZE * column_count + column)
            if level == 0:
                continue
            amplitude = np.float32(level) / np.float32(params.quant_step)
            window_offset = get_window_offset(params.top + top, params.left + SUPERBLOCK_SIZE * column)
            for y in range(top, end):
                template_offset = window_offset + (y & SUPERBLOCK_SIZE - 1) * TEMPLATE_SIZE
                noise = load(params.template, template_offset, SUPERBLOCK_SIZE)
                offset = origin + y * stride + SUPERBLOCK_SIZE * column
                store(plane, offset, load(plane, offset, SUPERBLOCK_SIZE) + noise * amplitude)
        top = end
