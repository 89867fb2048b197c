"""The planes under reconstruction, and the scratch arrays of each stage."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, allocate_aligned
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.layouts.patches.decoder.restoration import FIXED_POINT_MARGIN, SCRATCH_PER_SUPERBLOCK, TAP_RADIUS
from svdcodec.layouts.patches.decoder.secondary_transform import SCRATCH_LENGTH

FILTER_RADIUS = 8
"""Through the post-filter and restoration, a pixel depends on inverse-transformed samples up to this far away."""
ROW_PADDING = 48
"""Each row of the planes has this many extra samples: vectors may overrun, and rows then use different cache sets."""
FIXED_POINT_ROW_COUNT = SUPERBLOCK_SIZE + 2 * TAP_RADIUS


class ReconBuffers(NamedTuple):
    planes: Array
    """float32 [component, row, column], in quantizer steps: FILTER_RADIUS rows, and then the superblock rows."""
    filter_strengths: Array
    """float32 [component, superblock row, superblock column]: the factor on restoration's limits, or 0 to skip it."""
    noise_levels: Array
    """uint8 [superblock row, superblock column]"""
    transform_scratch: Array
    fixed_point_samples: Array
    """int16 [restored component, FIXED_POINT_ROW_COUNT, column]: the input of restoration."""
    restoration_scratch: Array


def allocate_buffers(shape: tuple[int, int, int], restored_component_count: int, is_streaming: bool) -> ReconBuffers:
    """`shape` is (components, superblock rows, superblock columns).

    If `is_streaming`, the planes hold one superblock row at a time, so that they stay in the cache.
    """
    component_count, row_count, column_count = shape
    height = SUPERBLOCK_SIZE * (1 if is_streaming else row_count)
    width = SUPERBLOCK_SIZE * column_count
    transform_scratch = allocate_aligned(SCRATCH_LENGTH)
    transform_scratch.fill(0)
    fixed_point_shape = (restored_component_count, FIXED_POINT_ROW_COUNT, width + 2 * FIXED_POINT_MARGIN)
    return ReconBuffers(
        planes=allocate_aligned((component_count, FILTER_RADIUS + height, width + ROW_PADDING)),
        filter_strengths=np.empty(shape, np.float32),
        noise_levels=np.empty((row_count, column_count), np.uint8),
        transform_scratch=transform_scratch,
        fixed_point_samples=allocate_aligned(fixed_point_shape, np.int16),
        restoration_scratch=allocate_aligned(SCRATCH_PER_SUPERBLOCK * column_count, np.int16),
    )
