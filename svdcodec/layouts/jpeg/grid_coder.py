"""Codes one integer for each block, the extent or the DC coefficient, from the blocks above and to the left.

The blocks with the same `column + 2 * row` form a wavefront, and are coded together. Planes are stored skewed, as
[wavefront, row], so that each neighbor of a batch is one vector load.
"""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.distribution import (
    LANE_COUNT,
    LOG_SCALE,
    MAXIMUM,
    MEAN,
    MINIMUM,
    SHAPE,
    VALUE,
)
from svdcodec.entropy.network import Network, store_feature_pair
from svdcodec.kernels.jit import inline, kernel
from svdcodec.kernels.simd import absolute, load, splat, store, where
from svdcodec.layouts.jpeg.batch_context import (
    LANE_INDICES,
    BatchContext,
    code_modelled_batch,
    store_log_features,
    store_term,
    to_linear_feature,
    to_log_feature,
    to_log_scale,
)
from svdcodec.layouts.jpeg.guides import MAX_GUIDE_COUNT

GRID_FEATURE_COUNT = 12
GRID_TERM_COUNT = 6
"""Each guide adds two features and two terms."""

# The planes of the workspace.
_SOURCE = 0
_DECODED = 1
_ACTIVITY = 2
_LOCAL_MEAN = 3
_SIDE = 4
_GUIDES = 5
_GUIDE_PRODUCTS = _GUIDES + MAX_GUIDE_COUNT
_GUIDE_ENERGIES = _GUIDE_PRODUCTS + MAX_GUIDE_COUNT

_MARGIN = 4
"""Wavefronts before the first and after the last, and rows above the first."""


class GridRange(NamedTuple):
    minimum: float
    maximum: float
    level_factor: float
    """Scales a value to a feature."""


class _Cursor(NamedTuple):
    planes: Array
    offset: int
    """Of the batch's first block, in a plane."""
    rows: Any
    columns: Any
    column_count: int


class _Neighbors(NamedTuple):
    west: Any
    north: Any
    north_west: Any
    north_east: Any
    far_west: Any
    far_north: Any


@inline
def _load_plane(cursor: _Cursor, plane: int, row_offset: int, column_offset: int) -> Any:
    _, wavefront_count, stride = cursor.planes.shape
    wavefront = plane * wavefront_count + column_offset + 2 * row_offset
    return load(cursor.planes, cursor.offset + wavefront * stride + row_offset, LANE_COUNT)


@inline
def _store_plane(cursor: _Cursor, plane: int, values: Any) -> None:
    _, wavefront_count, stride = cursor.planes.shape
    store(cursor.planes, cursor.offset + plane * wavefront_count * stride, values)


@inline
def _load_neighbors(cursor: _Cursor, plane: int) -> _Neighbors:
    """A neighbor outside the grid is replaced by a nearer one. Those of the first block are 0."""
    above = _load_plane(cursor, plane, -1, 0)
    west = where(cursor.columns > 0, _load_plane(cursor, plane, 0, -1), above)
    north = where(cursor.rows > 0, above, west)
    north_west = where(cursor.rows * cursor.columns > 0, _load_plane(cursor, plane, -1, -1), north)
    has_north_east = cursor.rows * (cursor.column_count - 1 - cursor.columns) > 0
    north_east = where(has_north_east, _load_plane(cursor, plane, -1, 1), north)
    far_west = where(cursor.columns > 1, _load_plane(cursor, plane, 0, -2), west)
    far_north = where(cursor.rows > 1, _load_plane(cursor, plane, -2, 0), north)
    return _Neighbors(west, north, north_west, north_east, far_west, far_north)


@inline
def _predict(neighbors: _Neighbors) -> Any:
    return (neighbors.west + neighbors.north) * 0.625 - neighbors.north_west * 0.25


@inline
def _load_average(cursor: _Cursor, plane: int) -> Any:
    """Return the value of a plane of moving averages before the block's own term is added."""
    neighbors = _load_neighbors(cursor, plane)
    return (neighbors.west + neighbors.north_east) * 0.5


@inline
def _update_average(cursor: _Cursor, plane: int, values: Any) -> None:
    # The offset keeps a decaying average from becoming subnormal, which is slow.
    _store_plane(cursor, plane, _load_average(cursor, plane) * 0.75 + (values * 0.25 + 2.0**-20))


@inline
def _load_residual(cursor: _Cursor, plane: int) -> Any:
    return _load_plane(cursor, plane, 0, 0) - _predict(_load_neighbors(cursor, plane))


@inline
def _store_inputs(context: BatchContext, cursor: _Cursor, level_factor: float) -> Any:
    """Set the features, the mean terms and the base distribution, and return the prediction."""
    near = _load_neighbors(cursor, _DECODED)
    prediction = _predict(near)
    activity = _load_average(cursor, _ACTIVITY)
    local_offset = _load_average(cursor, _LOCAL_MEAN) - prediction
    earlier_side = _load_plane(cursor, _SIDE, 0, -1) + _load_plane(cursor, _SIDE, -1, 0)
    later_side = _load_plane(cursor, _SIDE, 0, 1) + _load_plane(cursor, _SIDE, 1, 0)
    features = context.activations
    store_log_features(features, 0, near.west - near.north_west, near.north - near.north_west)
    store_log_features(features, 1, near.north - near.north_east, near.west - near.north)
    store_log_features(features, 2, near.west - near.far_west, near.north - near.far_north)
    store_log_features(features, 3, activity, local_offset)
    store_log_features(features, 4, _load_plane(cursor, _SIDE, 0, 0), earlier_side)
    store_feature_pair(features, 5, to_log_feature(later_side), to_linear_feature(prediction, level_factor))
    batch = context.batch
    store_term(batch, 0, near.west - near.north)
    store_term(batch, 1, near.north_west - prediction)
    store_term(batch, 2, near.north_east - prediction)
    store_term(batch, 3, (near.far_west - near.west) + (near.far_north - near.north))
    store_term(batch, 4, local_offset)
    store_term(batch, 5, splat(1, LANE_COUNT))
    store(batch, MEAN, prediction)
    store(batch, LOG_SCALE, to_log_scale(activity))
    store(batch, SHAPE, splat(-1, LANE_COUNT))
    return prediction


@inline
def _store_guide_inputs(context: BatchContext, cursor: _Cursor, guide: int, level_factor: float) -> None:
    residual = _load_residual(cursor, _GUIDES + guide)
    energy = _load_average(cursor, _GUIDE_ENERGIES + guide) + residual * residual * 0.125 + 0.5
    regression = residual * _load_average(cursor, _GUIDE_PRODUCTS + guide) / energy
    store_term(context.batch, GRID_TERM_COUNT + 2 * guide, residual)
    store_term(context.batch, GRID_TERM_COUNT + 2 * guide + 1, regression)
    level = to_linear_feature(_load_plane(cursor, _GUIDES + guide, 0, 0), level_factor)
    store_feature_pair(context.activations, GRID_FEATURE_COUNT // 2 + guide, to_log_feature(residual), level)


@kernel
def _code_wavefronts(
    context: BatchContext,
    network: Network,
    network_index: int,
    planes: Array,
    shape: tuple[int, int],
    value_range: GridRange,
    guide_count: int,
) -> None:
    row_count, column_count = shape
    batch = context.batch
    for wavefront in range(column_count + 2 * row_count - 2):
        row_end = min(wavefront // 2 + 1, row_count)
        for first_row in range(max(wavefront - column_count + 2, 0) // 2, row_end, LANE_COUNT):
            rows = load(LANE_INDICES, 0, LANE_COUNT) + first_row
            offset = (wavefront + _MARGIN) * planes.shape[2] + _MARGIN + first_row
            cursor = _Cursor(planes, offset, rows, wavefront - rows * 2, column_count)
            prediction = _store_inputs(context, cursor, value_range.level_factor)
            for guide in range(guide_count):
                _store_guide_inputs(context, cursor, guide, value_range.level_factor)
            store(batch, MINIMUM, where(rows < row_end, value_range.minimum, 0))
            store(batch, MAXIMUM, where(rows < row_end, value_range.maximum, 0))
            store(batch, VALUE, _load_plane(cursor, _SOURCE, 0, 0))
            code_modelled_batch(context, network, network_index, 0)
            values = load(batch, VALUE, LANE_COUNT)
            _store_plane(cursor, _DECODED, values)
            _update_average(cursor, _ACTIVITY, absolute(values - prediction))
            _update_average(cursor, _LOCAL_MEAN, values)
            for guide in range(guide_count):
                residual = _load_residual(cursor, _GUIDES + guide)
                _update_average(cursor, _GUIDE_PRODUCTS + guide, residual * (values - prediction))
                _update_average(cursor, _GUIDE_ENERGIES + guide, residual * residual)


def count_grid_batches(shape: tuple[int, int]) -> int:
    """Return an upper bound on the batches that `code_grid` codes."""
    row_count, column_count = shape
    return row_count * column_count // LANE_COUNT + column_count + 2 * row_count


def code_grid(
    context: BatchContext,
    network: Network,
    network_index: int,
    value_range: GridRange,
    source: Array,
    side: Array | float,
    guides: list[Array],
) -> Array:
    """Code a [row, column] grid, and return what a decoder gets, as float32. A decoder ignores `source`'s values.

    `side` is a grid of magnitudes that both ends know. `guides` are the same quantity in other components.
    """
    row_count, column_count = source.shape
    plane_count = _GUIDE_ENERGIES + MAX_GUIDE_COUNT if guides else _GUIDES
    stride = _MARGIN + row_count + LANE_COUNT
    planes = np.zeros((plane_count, column_count + 2 * row_count + 2 * _MARGIN, stride), np.float32)
    plane_stride, wavefront_stride, row_stride = planes.strides
    grids = np.ndarray(
        (plane_count, row_count, column_count),
        np.float32,
        planes,
        _MARGIN * (wavefront_stride + row_stride),
        (plane_stride, 2 * wavefront_stride + row_stride, wavefront_stride),
    )
    grids[_SOURCE] = source
    grids[_SIDE] = side
    for index, guide in enumerate(guides):
        grids[_GUIDES + index] = guide
    _code_wavefronts(context, network, network_index, planes, source.shape, value_range, len(guides))
    return np.ascontiguousarray(grids[_DECODED])
