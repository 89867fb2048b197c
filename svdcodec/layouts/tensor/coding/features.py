"""The network's inputs for a group of samples. `spec/tensor_layer.md` lists them by index."""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import (
    absolute,
    approximate_log2,
    clamp,
    gather,
    minimum,
    splat,
    store,
    to_float32,
    to_int32,
    where,
)
from svdcodec.layouts.tensor.coding.network import LANE_COUNT, load_lanes
from svdcodec.layouts.tensor.coding.prediction import load_difference, locate_samples
from svdcodec.layouts.tensor.coding.state import (
    ACTIVITIES,
    FIRST_SIBLING,
    ORIENTATION,
    SECOND_SIBLING,
    SUBBAND_FIELD_COUNT,
    Group,
    Layer,
    Prediction,
    Subbands,
    Workspace,
)

_MAGNITUDE_FLOOR = 2.0**-5
_MAX_SIGNED_INPUT = 3


class Inputs(NamedTuple):
    """Where a group's inputs go, and the scales that they are relative to."""

    records: Array
    record: int
    log_scale: Any
    """log₂ of the base scale, which is a mean of the nearby magnitudes."""
    unit: Any
    """The unit of the network's correction of the mean."""
    inverse_unit: Any
    """The factor on signed inputs."""


@inline
def _store_input(inputs: Inputs, index: int, value: Any) -> None:
    store(inputs.records, inputs.record + index * LANE_COUNT, value)


@inline
def _store_magnitude(inputs: Inputs, index: int, magnitude: Any) -> None:
    _store_input(inputs, index, (approximate_log2(magnitude + _MAGNITUDE_FLOOR) - inputs.log_scale) * 0.5)


@inline
def _store_signed(inputs: Inputs, index: int, value: Any) -> None:
    _store_input(inputs, index, clamp(value * inputs.inverse_unit, -_MAX_SIGNED_INPUT, _MAX_SIGNED_INPUT))


@inline
def _load_magnitude(statistics: Array, index: int) -> Any:
    return absolute(load_lanes(statistics, index))


@inline
def load_activity(workspace: Workspace, group: Group) -> Any:
    """Return the mean of the activities to the left and to the upper right."""
    geometry = workspace.geometry
    statistics = workspace.statistics
    index = group.current + ACTIVITIES * geometry.size + group.cell
    above = index - geometry.row_step
    left = where(group.x > 0, load_lanes(statistics, index - geometry.column_step), load_lanes(statistics, above))
    has_upper_right = (group.y > 0) & (group.x < geometry.width - 1)
    return (left + where(has_upper_right, load_lanes(statistics, above + geometry.column_step), left)) * 0.5


@inline
def load_previous_activity(workspace: Workspace, group: Group) -> Any:
    """Return the previous plane's activity at each sample."""
    return load_lanes(workspace.statistics, group.previous + ACTIVITIES * workspace.geometry.size + group.cell)


@inline
def _locate_parents(workspace: Workspace, group: Group) -> Any:
    geometry = workspace.geometry
    return (
        (group.y >> 1) * geometry.row_step + (group.x >> 1) * geometry.column_step + (geometry.origin + group.current)
    )


@inline
def load_parent_activity(workspace: Workspace, group: Group) -> Any:
    """Return the activity to the lower right of the coefficients at half the coordinates."""
    geometry = workspace.geometry
    offset = ACTIVITIES * geometry.size + geometry.row_step + geometry.column_step
    return gather(workspace.statistics, _locate_parents(workspace, group) + offset)


@inline
def store_common_inputs(records: Array, record: int, workspace: Workspace, group: Group, activity: Any) -> Inputs:
    """Store inputs 0 to 7, from the residuals of this plane and of earlier ones."""
    statistics = workspace.statistics
    right = workspace.geometry.column_step
    down = workspace.geometry.row_step
    current = group.current + group.cell
    left = load_lanes(statistics, current - right)
    above = load_lanes(statistics, current - down)
    diagonals = _load_magnitude(statistics, current - down - right) + _load_magnitude(
        statistics, current - down + right
    )
    scale = (absolute(left) + absolute(above) + diagonals * 0.5) * 0.125 + activity * 0.625
    unit = scale + 0.25
    inputs = Inputs(records, record, approximate_log2(scale + _MAGNITUDE_FLOOR), unit, 0.5 / unit)
    _store_input(inputs, 0, splat(1, LANE_COUNT))
    _store_input(inputs, 1, minimum(inputs.log_scale, 4) * 0.25)
    _store_magnitude(inputs, 2, activity)
    _store_signed(inputs, 3, left)
    _store_signed(inputs, 4, above)
    if group.has_previous:
        previous = group.previous + group.cell
        ahead = _load_magnitude(statistics, previous + right) + _load_magnitude(statistics, previous + down)
        _store_magnitude(inputs, 5, (_load_magnitude(statistics, previous) + ahead * 0.5) * 0.5)
        _store_magnitude(inputs, 6, load_lanes(statistics, previous + ACTIVITIES * workspace.geometry.size - right))
        _store_magnitude(inputs, 7, load_lanes(statistics, group.history + group.cell))
    else:
        for index in range(5, 8):
            _store_input(inputs, index, splat(0, LANE_COUNT))
    return inputs


@inline
def store_sample_inputs(
    inputs: Inputs, layer: Layer, workspace: Workspace, group: Group, prediction: Prediction, is_quiet: bool
) -> None:
    """Store inputs 8 to 15 of samples."""
    right = workspace.geometry.column_step
    down = workspace.geometry.row_step
    current, _ = locate_samples(group, workspace.geometry)
    difference = prediction.difference
    half_inverse_step = np.float32(0.5 / layer.step)
    above = load_difference(workspace.samples, current - down, prediction.anchor)
    upper_right = load_difference(workspace.samples, current - down + right, prediction.anchor)
    _store_signed(inputs, 8, difference * half_inverse_step)
    _store_signed(inputs, 9, (difference - above) * half_inverse_step)
    _store_signed(inputs, 10, (difference - upper_right) * half_inverse_step)
    residuals = group.current + group.cell - down
    diagonals = load_lanes(workspace.statistics, residuals - right) + load_lanes(
        workspace.statistics, residuals + right
    )
    _store_signed(inputs, 11, diagonals * 0.5)
    gradient = absolute(above) + absolute(upper_right - above) + absolute(difference)
    _store_magnitude(inputs, 12, gradient * half_inverse_step * 0.5)
    inverse_range = np.float32(1 / (layer.maximum - layer.minimum + 1))
    intensity = clamp((to_float32(prediction.anchor - layer.minimum) + difference) * inverse_range, 0, 1)
    _store_input(inputs, 13, intensity * 2 - 1)
    _store_input(inputs, 14, approximate_log2(intensity + 2.0**-12) * 0.25 + 1)
    _store_input(inputs, 15, where(minimum(group.y, group.x) == 0, 1, 0) - 2 * is_quiet)


@inline
def store_subband_inputs(
    inputs: Inputs, subbands: Subbands, workspace: Workspace, group: Group, quantizers: Any, is_quiet: bool
) -> None:
    """Store inputs 8 to 15 of coefficients."""
    statistics = workspace.statistics
    geometry = workspace.geometry
    right = geometry.column_step
    down = geometry.row_step
    _store_magnitude(inputs, 8, _load_magnitude(statistics, group.current + group.cell - right))
    _store_magnitude(inputs, 9, _load_magnitude(statistics, group.current + group.cell - down))
    _store_input(inputs, 15, to_float32(quantizers) - 2 * is_quiet)
    if len(subbands.table) == 1:
        for index in range(10, 15):
            _store_input(inputs, index, splat(0, LANE_COUNT))
        return
    rows = where(group.is_active, to_int32(load_lanes(subbands.indices, group.cell)) * SUBBAND_FIELD_COUNT, 0)
    cells = group.y * down + group.x * right + (geometry.origin + group.current)
    siblings = absolute(gather(statistics, cells + gather(subbands.table, rows + FIRST_SIBLING)))
    siblings += absolute(gather(statistics, cells + gather(subbands.table, rows + SECOND_SIBLING)))
    orientation = to_float32(gather(subbands.table, rows + ORIENTATION))
    _store_magnitude(inputs, 10, absolute(gather(statistics, _locate_parents(workspace, group))))
    _store_magnitude(inputs, 11, load_parent_activity(workspace, group))
    _store_magnitude(inputs, 12, siblings)
    _store_input(inputs, 13, load_lanes(inputs.records, inputs.record + 3 * LANE_COUNT) * orientation)
    _store_input(inputs, 14, load_lanes(inputs.records, inputs.record + 4 * LANE_COUNT) * orientation)
