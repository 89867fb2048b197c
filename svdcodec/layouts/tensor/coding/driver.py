"""The allocation of everything that the layer kernel needs, and the model that it starts from."""

from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.layouts.tensor.block_header import MAX_MAGNITUDE, PredictiveLayer, TransformLayer
from svdcodec.layouts.tensor.coding.layer import code_layer
from svdcodec.layouts.tensor.coding.network import LANE_COUNT, create_network
from svdcodec.layouts.tensor.coding.state import (
    OUTSIDE,
    STATISTIC_COUNT,
    SUBBAND_FIELD_COUNT,
    Layer,
    Model,
    Predictors,
    Subbands,
    Workspace,
)
from svdcodec.layouts.tensor.coding.surface import SurfaceGeometry, compute_surface_geometry, view_surface
from svdcodec.layouts.tensor.coding.symbols import LANE_SCRATCH_SIZE, Streams, create_tables
from svdcodec.layouts.tensor.predictor import (
    ANCHOR_PREDICTOR,
    GUIDE_PLANE,
    PREVIOUS_PLANE,
    TAPS,
    Predictor,
    get_run_indices,
)
from svdcodec.layouts.tensor.wavelet import list_level_shapes

MODEL_PATH = Path(__file__).with_name("tensor-model-1.npz")

_NO_MASK = np.zeros((0, 0, 0), np.uint8)

_NO_SUBBANDS = Subbands(np.zeros(0, np.uint8), np.zeros((0, SUBBAND_FIELD_COUNT), np.int32))


@cache
def _load_model_arrays() -> dict[str, Array]:
    with np.load(MODEL_PATH) as archive:
        return dict(archive)


def get_model_name(layer: PredictiveLayer | TransformLayer) -> str:
    if isinstance(layer, TransformLayer):
        return "wavelet" if any(layer.level_counts) else "spectrum"
    return "trellis" if layer.has_trellis else "closed_loop"


def create_model(layer: PredictiveLayer | TransformLayer, max_interval: int) -> Model:
    """Return the initial state for a layer, which trains on at least one group in `max_interval`."""
    name = get_model_name(layer)
    arrays = _load_model_arrays()
    network = create_network(arrays[f"{name}_weights"], arrays[f"{name}_moments"])
    return Model(network, create_tables(arrays[f"{name}_counts"]), max_interval)


def _create_workspace(geometry: SurfaceGeometry, plane_count: int, has_subbands: bool, has_guide: bool) -> Workspace:
    sample_surface_count = 0 if has_subbands else min(plane_count, 2)
    return Workspace(
        geometry=geometry,
        samples=np.full(sample_surface_count * geometry.size, OUTSIDE, np.int32),
        guide=np.full(has_guide * geometry.size, OUTSIDE, np.float32),
        guide_plane=np.empty(has_guide * geometry.height * geometry.width, np.float32),
        statistics=np.zeros((2 * STATISTIC_COUNT + 1) * geometry.size, np.float32),
        states=np.zeros(geometry.height + LANE_COUNT, np.int32),
        lanes=np.zeros(LANE_SCRATCH_SIZE, np.int32),
    )


def _lay_out_predictor(predictor: Predictor, geometry: SurfaceGeometry, plane_count: int) -> Predictors:
    planes, rows, columns = TAPS[predictor.taps].T
    tap_weights = predictor.tap_weights.dequantize()
    return Predictors(
        indices=np.minimum(get_run_indices(plane_count, predictor.run_length), len(tap_weights) - 1),
        tap_offsets=rows * geometry.row_step + columns * geometry.column_step,
        previous_tap_start=int(np.searchsorted(planes, PREVIOUS_PLANE)),
        guide_tap_start=int(np.searchsorted(planes, GUIDE_PLANE)),
        tap_weights=tap_weights,
        lags=predictor.lags,
        lag_weights=predictor.lag_weights.dequantize(),
    )


def _lay_out_subbands(geometry: SurfaceGeometry, level_counts: tuple[int, int]) -> Subbands:
    indices = np.zeros(geometry.size, np.uint8)
    view = view_surface(indices, geometry)
    shapes = list_level_shapes((geometry.height, geometry.width), level_counts)
    table = [(0, 0, 0)]
    for (height, width), (low_height, low_width) in pairwise(shapes):
        is_split_twice = low_height < height and low_width < width
        down = low_height * geometry.row_step * is_split_twice
        right = low_width * geometry.column_step * is_split_twice
        view[:low_height, low_width:width] = len(table)
        view[low_height:height, :low_width] = len(table) + 1
        view[low_height:height, low_width:width] = len(table) + 2
        table += [
            (down - right, 0, 1),
            (right - down, 0, -1),
            (-down, -right, 0),
        ]
    return Subbands(indices, np.array(table, np.int32))


def code_samples(
    streams: Streams, model: Model, values: Array, skip_mask: Array | None, layer: PredictiveLayer
) -> None:
    """Write or read the C-contiguous int32 `values`[plane, row, column], and leave in them what a decoder gets."""
    plane_count, height, width = values.shape
    geometry = compute_surface_geometry(height, width)
    extents = np.tile(np.array([height, width]), (plane_count, 1))
    mask = _NO_MASK if skip_mask is None else skip_mask.view(np.uint8)
    predictors = _lay_out_predictor(layer.predictor, geometry, plane_count)
    arrays = Layer(
        values,
        mask,
        extents,
        False,
        layer.has_trellis,
        layer.step,
        layer.minimum,
        layer.maximum,
        predictors,
        _NO_SUBBANDS,
    )
    workspace = _create_workspace(geometry, plane_count, has_subbands=False, has_guide=len(layer.predictor.lags) > 0)
    code_layer(streams, model, arrays, workspace)


def code_coefficients(streams: Streams, model: Model, values: Array, layer: TransformLayer) -> None:
    """Write or read the trellis-quantized int32 `values`[plane, row, column]. A decoder passes zeros."""
    plane_count, height, width = values.shape
    geometry = compute_surface_geometry(height, width)
    predictors = _lay_out_predictor(ANCHOR_PREDICTOR, geometry, plane_count)
    subbands = _lay_out_subbands(geometry, layer.level_counts)
    arrays = Layer(values, _NO_MASK, layer.extents, True, True, 2, -MAX_MAGNITUDE, MAX_MAGNITUDE, predictors, subbands)
    code_layer(streams, model, arrays, _create_workspace(geometry, plane_count, has_subbands=True, has_guide=False))
