"""The coder of a layer: an int32 array of [plane, row, column], in wavefront order, under a learning network."""

from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.simd import (
    absolute,
    clamp,
    count_true,
    gather,
    load_scalar,
    minimum,
    rint,
    splat,
    store,
    to_int32,
    where,
)
from svdcodec.layouts.tensor.coding.features import load_activity
from svdcodec.layouts.tensor.coding.group import classify_quietness, code_group, code_quiet_flag
from svdcodec.layouts.tensor.coding.network import (
    BATCH_GROUP_COUNT,
    LANE_COUNT,
    LANE_INDICES,
    RECORD_SIZE,
    load_lanes,
    train_network,
)
from svdcodec.layouts.tensor.coding.prediction import build_guide, locate_samples, predict_samples
from svdcodec.layouts.tensor.coding.state import (
    ACTIVITIES,
    STATE_TRANSITIONS,
    STATISTIC_COUNT,
    Group,
    Layer,
    Model,
    Prediction,
    Workspace,
)
from svdcodec.layouts.tensor.coding.symbols import Streams

_ACTIVITY_RATE = 0.125
_MIN_HISTORY_RATE = 0.125
_MEAN_FLOOR = np.float32(2.0**-20)
"""Keeps a decaying mean from becoming subnormal, which is slow."""
_STEPS_PER_INTERVAL = 100
"""The interval between training groups starts at 1, and grows by 1 after each so many gradient steps."""


@helper
def _start_plane(workspace: Workspace, coded_plane_count: int, has_subbands: bool) -> None:
    """Fold the previous plane's magnitudes into the history, and prepare the next plane's statistics."""
    geometry = workspace.geometry
    statistics = workspace.statistics
    current = (coded_plane_count & 1) * STATISTIC_COUNT * geometry.size
    previous = STATISTIC_COUNT * geometry.size - current
    history = 2 * STATISTIC_COUNT * geometry.size
    rate = np.float32(max(1 / coded_plane_count, _MIN_HISTORY_RATE))
    for cell in range(geometry.size):
        mean = load_scalar(statistics, history + cell)
        magnitude = abs(load_scalar(statistics, previous + cell))
        store(statistics, history + cell, mean + (magnitude + _MEAN_FLOOR - mean) * rate)
    if has_subbands:  # only their inputs read cells that may not be coded yet
        for cell in range(current, current + STATISTIC_COUNT * geometry.size):
            store(statistics, cell, 0)
    first_activity = abs(load_scalar(statistics, previous + geometry.origin + geometry.column_step))
    store(statistics, current + ACTIVITIES * geometry.size + geometry.origin - geometry.row_step, first_activity)


@inline
def _locate_values(workspace: Workspace, plane: int, y: Any, x: Any) -> Any:
    return (y + plane * workspace.geometry.height) * workspace.geometry.width + x


@inline
def _make_group(
    layer: Layer, workspace: Workspace, plane: int, coded_plane_count: int, first_y: int, first_x: int, lane_count: int
) -> Group:
    """Return the group of the samples (first_y + lane, first_x - 2 × lane)."""
    geometry = workspace.geometry
    is_active = load_lanes(LANE_INDICES, 0) < lane_count
    lanes = minimum(load_lanes(LANE_INDICES, 0), lane_count - 1)
    y = first_y + lanes
    x = first_x - lanes * 2
    is_coded = is_active
    if layer.skip_mask.size:
        is_coded = is_active & (to_int32(gather(layer.skip_mask, _locate_values(workspace, plane, y, x))) == 0)
    cell = geometry.origin + first_y * geometry.row_step + first_x * geometry.column_step
    set_size = STATISTIC_COUNT * geometry.size
    current = (coded_plane_count & 1) * set_size
    return Group(
        plane,
        coded_plane_count > 0,
        cell,
        current,
        set_size - current,
        2 * set_size,
        y,
        x,
        lane_count,
        is_active,
        is_coded,
    )


@inline
def _store_active(array: Array, index: int, group: Group, value: Any) -> None:
    """Store the lanes that are not idle. Restoring the cells after them is faster than AMD's masked store."""
    following = load_lanes(array, index + group.lane_count)
    store(array, index, value)
    store(array, index + group.lane_count, following)


@inline
def _store_statistics(workspace: Workspace, group: Group, activity: Any, residuals: Any) -> None:
    index = group.current + group.cell
    size = workspace.geometry.size
    magnitudes = where(group.is_coded, absolute(residuals), activity)
    activity += (magnitudes + _MEAN_FLOOR - activity) * _ACTIVITY_RATE
    _store_active(workspace.statistics, index, group, residuals)
    _store_active(workspace.statistics, index + ACTIVITIES * size, group, activity)


@inline
def _advance_wavefront(
    streams: Streams,
    model: Model,
    layer: Layer,
    workspace: Workspace,
    group: Group,
    first_y: int,
    record: int,
    is_training: bool,
) -> tuple[Any, bool]:
    """Code a group and update the surfaces. Return its values, and whether the network was evaluated."""
    residuals = splat(0, LANE_COUNT)
    parities = to_int32(residuals)
    prediction = Prediction(parities, residuals)
    if not layer.has_subbands:
        prediction = predict_samples(layer.predictors, workspace, group)
    values = clamp(prediction.anchor + to_int32(rint(prediction.difference)), layer.minimum, layer.maximum)
    activity = load_activity(workspace, group)
    states = load_lanes(workspace.states, first_y)
    is_evaluated = count_true(group.is_coded) > 0
    if is_evaluated:
        originals = values
        if streams.bits.is_encoder:
            originals = gather(layer.values, _locate_values(workspace, group.plane, group.y, group.x))
        quiet_class = classify_quietness(layer, workspace, group, activity)
        if quiet_class >= 0:
            is_evaluated = not code_quiet_flag(streams, model, layer, group, quiet_class, originals - values)
        if is_evaluated:
            coded = code_group(
                streams,
                model,
                layer,
                workspace,
                group,
                prediction,
                activity,
                states & 1,
                originals,
                quiet_class >= 0,
                record,
                is_training,
            )
            values = where(group.is_coded, coded.values, values)
            residuals = where(group.is_coded, coded.residuals, 0)
            parities = where(group.is_coded, coded.parities, 0)
    _store_statistics(workspace, group, activity, residuals)
    if layer.has_trellis:
        _store_active(workspace.states, first_y, group, gather(STATE_TRANSITIONS, states * 2 + parities))
    if not layer.has_subbands:
        _store_active(workspace.samples, locate_samples(group, workspace.geometry)[0], group, values)
    return values, is_evaluated


@kernel
def code_layer(streams: Streams, model: Model, layer: Layer, workspace: Workspace) -> None:
    """Write or read all planes of `layer`."""
    coded_plane_count = 0
    recorded_count = 0
    countdown = 0
    step_count = 0
    for plane in range(len(layer.values)):
        height = load_scalar(layer.extents, 2 * plane)
        width = load_scalar(layer.extents, 2 * plane + 1)
        if height * width == 0:
            continue
        if coded_plane_count:
            _start_plane(workspace, coded_plane_count, layer.has_subbands)
            if len(layer.predictors.lags):
                build_guide(layer, workspace, plane)
        workspace.states[:] = 0
        for wavefront in range(width + 2 * height - 2):
            stop_y = min(wavefront // 2 + 1, height)
            for y in range(max(wavefront - width + 2, 0) // 2, stop_y, LANE_COUNT):
                x = wavefront - 2 * y
                lane_count = min(stop_y - y, LANE_COUNT)
                group = _make_group(layer, workspace, plane, coded_plane_count, y, x, lane_count)
                record = recorded_count * RECORD_SIZE
                values, is_evaluated = _advance_wavefront(
                    streams, model, layer, workspace, group, y, record, countdown == 0
                )
                store(workspace.lanes, 0, values)
                position = _locate_values(workspace, plane, y, x)
                for lane in range(lane_count):
                    store(
                        layer.values,
                        position + lane * (workspace.geometry.width - 2),
                        load_scalar(workspace.lanes, lane),
                    )
                if is_evaluated and countdown:
                    countdown -= 1
                elif is_evaluated:
                    countdown = min(step_count // _STEPS_PER_INTERVAL, model.max_interval - 1)
                    recorded_count = (recorded_count + 1) % BATCH_GROUP_COUNT
                    if recorded_count == 0:
                        train_network(model.network, step_count)
                        step_count += 1
        coded_plane_count += 1
