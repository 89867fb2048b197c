"""A block as the encoder sees it: a stack of planes, with a mask of the samples that are stored as they are."""

import math
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, find_invalid_samples
from svdcodec.layouts.tensor.arrangement import Arrangement
from svdcodec.layouts.tensor.block_header import MIN_PLANE_SIDE
from svdcodec.layouts.tensor.chunking import find_plane_axes

_MIN_HINTED_PLANE_AREA = 400
"""Smaller planes leave most lanes of a wavefront idle."""
_MIN_SPATIAL_LENGTH = 24
_PATTERN_LINE_COUNT = 100
_MIN_BAND_PATTERN = 0.1
_MIN_PATTERN_RATIO = 4
_MIN_FOLDED_LENGTH = 64
_FOLDED_ROW_COUNT = 16
_SAMPLED_COUNT = 8192
_MIN_SAMPLED_ROW_COUNT = 13
_MIN_BACKGROUND_FRACTION = 0.02
_EXTREME_RATIO = 1 << 12
_MIN_JUMP_RATIO = 2
_MAX_SMOOTH_JUMP = 8
"""In error bounds. One distribution cannot expect both the background and a value that is further away."""


class Source(NamedTuple):
    arrangement: Arrangement
    planes: Array
    """[plane, row, column] in the block's type."""
    skip_mask: Array | None
    nodata: np.generic | None
    valid_count: int
    """The number of samples that count in an RMSE. Some of them may be skipped."""
    minimum: float
    maximum: float
    """The range of the samples that are not skipped."""

    def get_coded_samples(self) -> Array:
        return self.planes.reshape(-1) if self.skip_mask is None else self.planes[~self.skip_mask]

    def count_coded_samples(self) -> int:
        return self.planes.size - (0 if self.skip_mask is None else int(np.count_nonzero(self.skip_mask)))

    def sample_values(self) -> Array:
        """Return the samples that are not skipped in some rows. There may be none."""
        rows = sample_rows(self.planes)
        return rows.reshape(-1) if self.skip_mask is None else rows[~sample_rows(self.skip_mask)]

    def skip_samples(self, mask: Array | None) -> Source:
        """Return this source with the samples of `mask` skipped as well."""
        if mask is not None and self.skip_mask is not None:
            mask = mask | self.skip_mask
        source = self._replace(skip_mask=self.skip_mask if mask is None else mask)
        samples = source.get_coded_samples()
        if not samples.size:
            return source._replace(minimum=0, maximum=0)
        return source._replace(minimum=samples.min().item(), maximum=samples.max().item())


def _measure_pattern(block: Array, axis: int) -> float:
    """Return from 0 to 1 how far all lines along `axis` bend alike, as spectra do and the rows of an image do not."""
    lines = sample_rows(np.moveaxis(block, axis, -1), _PATTERN_LINE_COUNT * min(block.shape[axis], 256))[:, :256]
    with np.errstate(invalid="ignore", over="ignore"):
        bends = np.diff(lines.astype(np.float64), 2)
    return float(np.square(((bends > 0).sum(0) - (bends < 0).sum(0)) / len(lines)).mean())


def _find_spatial_axes(block: Array, axes: str) -> list[int]:
    """Return the hinted axes of a plane, with another axis in the place of one that behaves like bands."""
    plane_axes = find_plane_axes(block.shape, axes)
    others = [
        axis for axis, length in enumerate(block.shape) if axis not in plane_axes and length >= _MIN_SPATIAL_LENGTH
    ]
    if not others or min(block.shape[axis] for axis in plane_axes) < MIN_PLANE_SIDE:
        return plane_axes
    pattern, weakest_axis = max((_measure_pattern(block, axis), axis) for axis in plane_axes)
    if pattern > _MIN_BAND_PATTERN:
        other_pattern, other_axis = min((_measure_pattern(block, axis), axis) for axis in others)
        if _MIN_PATTERN_RATIO * other_pattern < pattern:
            return [other_axis if axis == weakest_axis else axis for axis in plane_axes]
    return plane_axes


def choose_arrangement(block: Array, axes: str) -> Arrangement:
    """Make planes of the spatial axes if they are large enough, else of the two longest, else of the longest one."""
    shape = block.shape
    plane_axes = _find_spatial_axes(block, axes)
    lengths = [shape[axis] for axis in plane_axes]
    if min(lengths) < MIN_PLANE_SIDE or math.prod(lengths) < _MIN_HINTED_PLANE_AREA:
        plane_axes = sorted(range(len(shape)), key=shape.__getitem__)[-2:]
    fold_width = 0
    longest = shape[plane_axes[-1]]
    if len(shape) == 1 or (shape[plane_axes[0]] < MIN_PLANE_SIDE and longest >= _MIN_FOLDED_LENGTH):
        plane_axes = plane_axes[-1:]
        fold_width = -(-longest // _FOLDED_ROW_COUNT) if longest >= _MIN_FOLDED_LENGTH else longest
    stack_axes = sorted(set(range(len(shape))) - set(plane_axes), key=lambda axis: (axes[axis] == "c", axis))
    return Arrangement(shape, (*stack_axes, *sorted(plane_axes)), fold_width)


def sample_rows(array: Array, sample_count: int = _SAMPLED_COUNT) -> Array:
    """Return [row, column]: the starts of evenly spaced lines along the last axis, about `sample_count` in all."""
    *outer_shape, width = array.shape
    row_count = math.prod(outer_shape)
    count = min(max(sample_count // width, _MIN_SAMPLED_ROW_COUNT) | 1, row_count)
    return array[(*np.unravel_index(np.arange(count) * row_count // count, outer_shape), slice(sample_count))]


def _find_background(source: Source, tolerance: float) -> Array | None:
    """Return the mask of a frequent value whose regions end in jumps, such as a fill value that was not declared."""
    rows = sample_rows(source.planes)
    is_coded = np.ones(rows.shape, bool) if source.skip_mask is None else ~sample_rows(source.skip_mask)
    is_pair = is_coded[:, 1:] & is_coded[:, :-1]
    left = rows[:, :-1][is_pair]
    right = rows[:, 1:][is_pair]
    values, counts = np.unique(left[left == right], return_counts=True)
    if counts.max(initial=0) <= _MIN_BACKGROUND_FRACTION * rows.size:
        return None
    background = values[counts.argmax()]
    background_counts = (left == background).astype(int) + (right == background)
    jumps = np.abs(left.astype(float) - right)
    edge_jumps = jumps[background_counts == 1]
    inner_jumps = jumps[background_counts == 0]
    inner_jump = np.median(inner_jumps) if inner_jumps.size else 0
    smooth_jump = min(_MIN_JUMP_RATIO * (inner_jump + tolerance), _MAX_SMOOTH_JUMP * tolerance)
    # A sample of nothing but the background means that the other values are sparse.
    has_jumps = np.median(edge_jumps) > smooth_jump if edge_jumps.size else not inner_jumps.size
    if not has_jumps:
        return None
    return source.planes == background


def _find_extremes(source: Source, tolerance: float) -> Array | None:
    """Return the mask of a few samples so far from the others that they would exhaust the range of a layer."""
    sampled = np.sort(source.sample_values())
    if not sampled.size:
        return None
    tail_count = len(sampled) // 200
    low = float(sampled[tail_count])
    high = float(sampled[-1 - tail_count])
    margin = _EXTREME_RATIO * (high - low + tolerance)
    if not margin or (source.minimum >= low - margin and source.maximum <= high + margin):
        return None
    return (source.planes < np.float64(low - margin)) | (source.planes > np.float64(high + margin))


def create_source(block: Array, axes: str, nodata: np.generic | None, tolerance: float) -> Source:
    """Arrange `block`, and skip its invalid samples and its background. `tolerance` is the error bound, or 0."""
    arrangement = choose_arrangement(block, axes)
    planes = arrangement.arrange_block(block)
    if planes.dtype.kind == "b":
        return Source(arrangement, planes.view(np.uint8), planes.copy(), None, block.size, 0, 0)
    invalid_mask = find_invalid_samples(planes, nodata)
    invalid_count = 0 if invalid_mask is None else int(np.count_nonzero(arrangement.restore_block(invalid_mask)))
    source = Source(arrangement, planes, invalid_mask, nodata, block.size - invalid_count, 0, 0)
    tolerance = max(tolerance, planes.dtype.kind != "f")
    source = source.skip_samples(_find_background(source, tolerance))
    extremes = _find_extremes(source, tolerance)
    return source if extremes is None else source.skip_samples(extremes)
