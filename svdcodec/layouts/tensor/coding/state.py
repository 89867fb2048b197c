"""The arrays and parameters that the layer kernel works on."""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.layouts.tensor.coding.network import Network
from svdcodec.layouts.tensor.coding.surface import SurfaceGeometry
from svdcodec.layouts.tensor.coding.symbols import AdaptiveTables

STATE_TRANSITIONS = np.array([[0, 2], [5, 7], [1, 3], [6, 4], [2, 0], [4, 6], [3, 1], [7, 5]], np.int32)
"""[state, parity of the index]: the next state of the trellis. Odd states use the quantizer of odd values."""
OUTSIDE = -(1 << 31)
"""The value of a border cell in a surface of samples."""

# The surfaces of one plane's statistics, by index. Both are in quantizer steps.
RESIDUALS = 0
ACTIVITIES = 1
"""A running mean of the residuals' magnitudes up to each sample."""
STATISTIC_COUNT = 2

# The columns of `Subbands.table`.
FIRST_SIBLING = 0
SECOND_SIBLING = 1
ORIENTATION = 2
SUBBAND_FIELD_COUNT = 3


class Predictors(NamedTuple):
    """The linear predictors of a layer. Each applies to a run of planes."""

    indices: Array
    """int64[plane]: each plane's row of `tap_weights`."""
    tap_offsets: Array
    """int64: the surface offsets of the taps in the current plane, then the previous plane, then the guide."""
    previous_tap_start: int
    guide_tap_start: int
    tap_weights: Array
    """float32[predictor, tap + 3]: the last three weights apply to the anchors of the three planes."""
    lags: Array
    """int64: the distances to the planes whose weighted sum is the guide."""
    lag_weights: Array
    """float32[plane, lag]. The last row also applies to all later planes."""


class Subbands(NamedTuple):
    """The wavelet subbands of a plane."""

    indices: Array
    """A uint8 surface of row indices in `table`."""
    table: Array
    """int32[subband, field]: surface offsets to two subbands of the same level, and ±1 or 0."""


class Layer(NamedTuple):
    """A layer holds either samples, which `predictors` predict, or coefficients in `subbands`."""

    values: Array
    """int32[plane, row, column]. A decoder fills it, and an encoder replaces it with what the decoder will get."""
    skip_mask: Array
    """uint8, of the same shape or empty: 1 where a sample is not coded and takes the value of its prediction."""
    extents: Array
    """int64[plane, 2]: the rows and columns that are coded. Coefficients outside are zero."""
    has_subbands: bool
    has_trellis: bool
    step: int
    minimum: int
    maximum: int
    predictors: Predictors
    subbands: Subbands


class Model(NamedTuple):
    """What adapts while a layer is coded."""

    network: Network
    tables: AdaptiveTables
    max_interval: int
    """The network trains on at least one group in so many."""


class Workspace(NamedTuple):
    geometry: SurfaceGeometry
    samples: Array
    """int32: two surfaces of values, between which the planes alternate."""
    guide: Array
    """float32: the surface of the weighted sum of earlier planes."""
    guide_plane: Array
    statistics: Array
    """float32: two sets of statistics, between which the planes alternate, and the mean of all earlier magnitudes."""
    states: Array
    """int32[row]: the trellis state."""
    lanes: Array
    """int32 scratch space."""


class Group(NamedTuple):
    """Up to `LANE_COUNT` consecutive samples of a wavefront. Idle lanes repeat the last sample's coordinates."""

    plane: int
    has_previous: bool
    cell: int
    """The first sample's index in a surface."""
    current: int
    previous: int
    history: int
    """Where the statistics of this plane, of the previous one and of all earlier ones start."""
    y: Any
    x: Any
    lane_count: int
    is_active: Any
    is_coded: Any


class Prediction(NamedTuple):
    anchor: Any
    """int32 lanes."""
    difference: Any
    """The prediction less the anchor."""
