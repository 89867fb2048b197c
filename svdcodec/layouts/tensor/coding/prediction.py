"""The linear prediction of a group of samples, from differences to an anchor sample in each of three planes."""

from typing import Any

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import helper, inline
from svdcodec.kernels.simd import clamp, load_scalar, splat, store, to_float32, to_int32, where
from svdcodec.layouts.tensor.coding.guide import mix_earlier_planes
from svdcodec.layouts.tensor.coding.network import LANE_COUNT, load_lanes
from svdcodec.layouts.tensor.coding.state import OUTSIDE, Group, Layer, Prediction, Predictors, Workspace
from svdcodec.layouts.tensor.coding.surface import SurfaceGeometry
from svdcodec.layouts.tensor.predictor import ANCHOR_WEIGHT_COUNT

_MAX_PREDICTION = 2.0**30


@helper
def build_guide(layer: Layer, workspace: Workspace, plane: int) -> None:
    """Fill the surface of the guide."""
    geometry = workspace.geometry
    sums = workspace.guide_plane
    mix_earlier_planes(layer.values, plane, layer.predictors.lags, layer.predictors.lag_weights, sums)
    for y in range(geometry.height):
        for x in range(geometry.width):
            cell = geometry.origin + y * geometry.row_step + x * geometry.column_step
            store(workspace.guide, cell, max(load_scalar(sums, y * geometry.width + x), -_MAX_PREDICTION))


@inline
def locate_samples(group: Group, geometry: SurfaceGeometry) -> tuple[int, int]:
    """Return the group's indices in the surfaces of the current and the previous plane's values."""
    current = (group.plane & 1) * geometry.size
    return current + group.cell, geometry.size - current + group.cell


@inline
def _load_anchor(surface: Array, index: int, geometry: SurfaceGeometry, fallback: Any) -> Any:
    """Return the left neighbour; in the first column the upper one; at the origin, `fallback`."""
    left = load_lanes(surface, index - geometry.column_step)
    above = load_lanes(surface, index - geometry.row_step)
    return where(left > OUTSIDE, left, where(above > OUTSIDE, above, fallback))


@inline
def load_difference(surface: Array, index: int, anchor: Any) -> Any:
    """Return the samples at `index` less `anchor`, or zero outside the plane."""
    samples = load_lanes(surface, index)
    return where(samples > OUTSIDE, to_float32(samples - anchor), 0)


@inline
def _sum_taps(surface: Array, index: int, anchor: Any, predictors: Predictors, row: int, taps: tuple[int, int]) -> Any:
    """Return the weighted sum of a range of taps. Alternate taps go to separate sums, to shorten the dependency."""
    first_sum = splat(0, LANE_COUNT)
    second_sum = splat(0, LANE_COUNT)
    for tap in range(taps[0], taps[1]):
        difference = load_difference(surface, index + load_scalar(predictors.tap_offsets, tap), anchor)
        updated_sum = first_sum + difference * load_scalar(predictors.tap_weights, row + tap)
        first_sum = second_sum
        second_sum = updated_sum
    return first_sum + second_sum


@inline
def predict_samples(predictors: Predictors, workspace: Workspace, group: Group) -> Prediction:
    geometry = workspace.geometry
    samples = workspace.samples
    weights = predictors.tap_weights
    current, previous = locate_samples(group, geometry)
    tap_count = len(predictors.tap_offsets)
    row = load_scalar(predictors.indices, group.plane) * (tap_count + ANCHOR_WEIGHT_COUNT)
    stack_term = splat(0, LANE_COUNT)
    previous_center = load_lanes(samples, previous) if group.has_previous else to_int32(stack_term)
    anchor = _load_anchor(samples, current, geometry, previous_center)
    level = to_float32(anchor)
    plane_term = _sum_taps(samples, current, anchor, predictors, row, (0, predictors.previous_tap_start))
    plane_term += level * load_scalar(weights, row + tap_count)
    if group.has_previous:
        previous_anchor = _load_anchor(samples, previous, geometry, previous_center)
        taps = (predictors.previous_tap_start, predictors.guide_tap_start)
        stack_term = _sum_taps(samples, previous, previous_anchor, predictors, row, taps)
        stack_term += to_float32(previous_anchor - anchor) * load_scalar(weights, row + tap_count + 1)
    if group.has_previous and len(predictors.lags):
        guide = workspace.guide
        guide_anchor = _load_anchor(guide, group.cell, geometry, load_lanes(guide, group.cell))
        stack_term += _sum_taps(
            guide, group.cell, guide_anchor, predictors, row, (predictors.guide_tap_start, tap_count)
        )
        stack_term += (guide_anchor - level) * load_scalar(weights, row + tap_count + 2)
    return Prediction(anchor, clamp(plane_term + stack_term, -_MAX_PREDICTION, _MAX_PREDICTION))
