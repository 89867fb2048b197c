"""The choice of an image's tile size."""

import math
from dataclasses import replace

from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.format.header import Header

COMPONENT_TILE_AREA = 768 * 768
PREDICTED_TILE_AREA = 1024 * 1024
GRAPHICS_TILE_AREA = 2048 * 2048
"""Repeats are found only within a tile."""
MAX_TILE_SAMPLE_COUNT = 1 << 23


def choose_tile_shape(height: int, width: int, channel_count: int, max_area: int) -> tuple[int, int]:
    """Return the (height, width) of equal tiles of about `max_area` pixels at most, square unless the image is thin."""
    superblock_count = max(min(max_area, MAX_TILE_SAMPLE_COUNT // channel_count) // SUPERBLOCK_SIZE**2, 1)
    image_row_count = -(-height // SUPERBLOCK_SIZE)
    image_column_count = -(-width // SUPERBLOCK_SIZE)
    max_column_count = max(math.isqrt(superblock_count), superblock_count // image_row_count)
    column_count = _divide_evenly(image_column_count, max_column_count)
    row_count = _divide_evenly(image_row_count, superblock_count // column_count)
    return SUPERBLOCK_SIZE * row_count, SUPERBLOCK_SIZE * column_count


def _divide_evenly(length: int, max_part_length: int) -> int:
    return math.ceil(length / math.ceil(length / max_part_length))


def replace_tile_shape(header: Header, max_area: int) -> Header:
    tile_height, tile_width = choose_tile_shape(header.height, header.width, header.channels, max_area)
    return replace(header, tile_width=tile_width, tile_height=tile_height)
