"""Validation of the options of `decode`."""

import operator
from collections.abc import Sequence

from svdcodec.base.options import check_integer
from svdcodec.base.rect import Rect

REDUCTION_FACTORS = (1, 2, 4, 8)


def resolve_region(region: Sequence[int] | None, image_rect: Rect) -> Rect:
    if region is None:
        return image_rect
    edges = tuple(map(operator.index, region))
    if len(edges) == 4:
        rect = Rect(*edges)
        if min(rect.shape) > 0 and rect.intersect(image_rect) == rect:
            return rect
    raise ValueError(
        f"region must be (left, top, right, bottom) with 0 <= left < right <= {image_rect.right} "
        f"and 0 <= top < bottom <= {image_rect.bottom}, not {edges}"
    )


def resolve_bands(bands: Sequence[int] | None, channel_count: int) -> Sequence[int]:
    """Return non-negative channel indices."""
    if bands is None:
        return range(channel_count)
    channels = [check_integer("a band", band, -channel_count, channel_count - 1) % channel_count for band in bands]
    if not channels:
        raise ValueError(f"bands must name at least one band, from 0 to {channel_count - 1}")
    return channels


def check_reduction(reduce: int) -> None:
    if check_integer("reduce", reduce, 1, max(REDUCTION_FACTORS)) not in REDUCTION_FACTORS:
        raise ValueError(f"reduce must be 1, 2, 4 or 8, not {reduce}")
