"""Lossless coding of integer planes: residuals, and the plane layout's vectors.

A value's prediction and the scale of its error are both weighted sums of its neighbourhood. A row's errors are coded
before any of its values is known: the even columns, then the odd ones, whose scales also weigh the even errors.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy import rans
from svdcodec.entropy.tables import MAGNITUDE_BUCKET_COUNT, RESIDUAL_TABLE_OFFSET, get_magnitude_bucket
from svdcodec.errors import CorruptFileError
from svdcodec.kernels.jit import helper, inline, kernel
from svdcodec.kernels.simd import absolute, load, load_scalar, make_shuffle, rint, splat, store, to_float32, where

DIGIT_BITS = 17
MAX_DIGIT_COUNT = 4
MAX_PREDICTION = (1 << DIGIT_BITS - 1) - 1
"""A larger prediction is replaced by 0, so that every error has a token."""
TABLE_SET_COUNT = 3

# The context planes. ACTIVITY is the base layer's gradient magnitude, or negative where the sample is masked.
CURRENT, PREVIOUS, SECOND_PREVIOUS, CURRENT_ERROR, PREVIOUS_ERROR, BASE_LAYER, ACTIVITY = range(7)
CONTEXT_PLANE_COUNT = 7
TOP_MARGIN = 3
LEFT_MARGIN = 16
RIGHT_MARGIN = 36


def _list_taps(plane: int, *offsets: tuple[int, int]) -> list[tuple[int, int, int]]:
    return [(plane, dy, dx) for dy, dx in offsets]


PREDICTION_TAPS = np.array(
    _list_taps(CURRENT, (0, -1), (0, -2), (-1, 0), (-1, -1), (-1, 1), (-2, 0))
    + _list_taps(PREVIOUS, (0, 0), (0, -1), (-1, 0), (-1, -1), (-1, 1), (0, 1), (1, 0))
    + _list_taps(SECOND_PREVIOUS, (0, 0), (0, -1), (-1, 0))
    + _list_taps(BASE_LAYER, (0, -1), (-1, 0), (0, 1), (1, 0), (0, 0))
)
"""(plane, dy, dx). The last weight is not stored: it makes the base layer's weights sum to zero."""
SERIAL_TAP_COUNT = 2
"""The leading taps lie in the current row."""
SCALE_TAP_GROUPS = (
    _list_taps(CURRENT_ERROR, (-1, 0)),
    _list_taps(CURRENT_ERROR, (-1, -1), (-1, 1)),
    _list_taps(CURRENT_ERROR, (-1, -3), (-1, -2), (-1, 2), (-1, 3), *((-2, dx) for dx in range(-2, 3)), (-3, 0)),
    _list_taps(PREVIOUS_ERROR, (0, 0)),
    _list_taps(PREVIOUS_ERROR, (-1, 0), (0, -1), (0, 1), (1, 0), (1, -1), (1, 1)),
    _list_taps(ACTIVITY, (0, 0)),
)
"""The taps of a group share one weight."""
SCALE_TAPS = np.array([tap for group in SCALE_TAP_GROUPS for tap in group])
GROUP_BY_SCALE_TAP = np.repeat(np.arange(len(SCALE_TAP_GROUPS)), [len(group) for group in SCALE_TAP_GROUPS])

# A plane's parameters, which are coded as one array.
PREDICTION_WEIGHTS = slice(0, 20)
"""In 64ths."""
SCALE_WEIGHT_INDICES = slice(20, 27)
"""One for each group, and one for a constant."""
TABLE_SET = 27
NEIGHBOR_WEIGHT = 28
"""The 16ths of an odd column's scale that come from the errors on either side."""
PARAMETER_COUNT = 29
_MIN_PARAMETERS = np.array([-1000] * 20 + [0] * 9)
_MAX_PARAMETERS = np.array([1000] * 20 + [63] * 7 + [TABLE_SET_COUNT - 1, 15])
_PARAMETER_TABLE_OFFSET = RESIDUAL_TABLE_OFFSET + MAGNITUDE_BUCKET_COUNT * (TABLE_SET_COUNT - 1)
_INITIAL_PARAMETER_BUCKET = 48
_UNCHANGED_PARAMETER_BUCKET = 38
_CHANGED_PARAMETER_BUCKET = 46

_select_even = make_shuffle(lambda n: range(0, n, 2))
_select_odd = make_shuffle(lambda n: range(1, n, 2))


def get_scale_weights(indices: Array) -> Array:
    """Return about 2 ** (index / 2 - 15), and 0 for index 0."""
    return np.ldexp((2 + indices % 2) * (indices > 0), indices // 2 - 16).astype(np.float32)


class ContextPlanes(NamedTuple):
    buffers: Array
    """float32 [buffer, row, column], with margins."""
    buffer_indices: Array
    """The buffer of each context plane. They rotate from one band to the next, so that nothing is copied."""
    shape: tuple[int, int]

    def get_plane(self, plane: int) -> Array:
        height, width = self.shape
        buffer = self.buffers[self.buffer_indices[plane]]
        return buffer[TOP_MARGIN : TOP_MARGIN + height, LEFT_MARGIN : LEFT_MARGIN + width]

    def get_offsets(self, taps: Array) -> Array:
        """Return the flat offset of each (plane, dy, dx), for the sample at row 0 and column 0."""
        _, height, stride = self.buffers.shape
        planes, dy, dx = taps.T
        return (self.buffer_indices[planes] * height + dy + TOP_MARGIN) * stride + dx + LEFT_MARGIN

    def rotate_buffers(self) -> None:
        sources = [SECOND_PREVIOUS, CURRENT, PREVIOUS, PREVIOUS_ERROR, CURRENT_ERROR]
        self.buffer_indices[: len(sources)] = self.buffer_indices[sources]


class _Filter(NamedTuple):
    offsets: Array
    weights: Array


class _RowScratch(NamedTuple):
    partial_predictions: Array
    scales: Array
    """[parity, column // 2]"""
    table_indices: Array
    errors: Array
    """[parity, column // 2]"""


@inline
def _apply_filter(buffers: Array, position: int, taps: _Filter, first_tap: int, constant: float) -> Any:
    sums = splat(constant, 32)
    for tap in range(first_tap, len(taps.offsets)):
        weight = load_scalar(taps.weights, tap)
        if weight:
            sums += load(buffers, position + load_scalar(taps.offsets, tap), 32) * weight
    return sums


@helper
def _code_row_errors(
    coder: rans.RansCoder, tables: Array, table_offset: int, neighbor_weight: int, width: int, scratch: _RowScratch
) -> None:
    errors = scratch.errors
    for parity in range(min(width, 2)):
        count = (width + 1 - parity) >> 1
        weight = np.float32(parity * neighbor_weight / 32)
        for x in range(0, count, 16):
            scale = load(scratch.scales[parity], x, 16)
            neighbor_sum = absolute(to_float32(load(errors, x, 16))) + absolute(to_float32(load(errors, x + 1, 16)))
            scale = where(scale < 0, 0, scale * (1 - 2 * weight) + neighbor_sum * weight)
            store(scratch.table_indices, x, get_magnitude_bucket(scale) + table_offset)
        rans.code_values(coder, tables, scratch.table_indices, errors[parity], count)
        errors[parity, count] = 0


@kernel
def _code_rows(
    coder: rans.RansCoder,
    buffers: Array,
    shape: tuple[int, int],
    plane_offsets: Array,
    predictor: _Filter,
    scale_filter: _Filter,
    tables: Array,
    table_offset: int,
    neighbor_weight: int,
    scratch: _RowScratch,
) -> None:
    """With a negative `table_offset`, an encoder only computes the errors."""
    height, width = shape
    value_offset, error_offset, activity_offset = plane_offsets[:3]
    left_weight = predictor.weights[0]
    second_left_weight = predictor.weights[1]
    is_writing = load_scalar(coder.state, rans.WRITING)
    stride = buffers.shape[2]
    errors = scratch.errors
    for row in range(0, height * stride, stride):
        for x in range(0, width, 32):
            store(scratch.partial_predictions, x, _apply_filter(buffers, row + x, predictor, SERIAL_TAP_COUNT, 0))
            scale = _apply_filter(buffers, row + x, scale_filter, 0, scale_filter.weights[-1])
            scale = where(load(buffers, activity_offset + row + x, 32) < 0, -1, scale)
            store(scratch.scales[0], x >> 1, _select_even(scale, scale))
            store(scratch.scales[1], x >> 1, _select_odd(scale, scale))
        if not is_writing:
            _code_row_errors(coder, tables, table_offset, neighbor_weight, width, scratch)
            if load_scalar(coder.state, rans.POSITION) > len(coder.words):
                return
        left = second_left = np.float32(0)
        for x in range(width):
            prediction = load_scalar(scratch.partial_predictions, x) + second_left_weight * second_left
            prediction += left_weight * left
            is_usable = abs(prediction) <= MAX_PREDICTION and load_scalar(buffers, activity_offset + row + x) >= 0
            prediction = rint(prediction) if is_usable else np.float32(0)
            second_left = left
            error_index = (x & 1) * errors.shape[1] + (x >> 1)
            if is_writing:
                left = load_scalar(buffers, value_offset + row + x)
                store(errors, error_index, left - prediction)
            else:
                left = prediction + np.float32(load_scalar(errors, error_index))
                store(buffers, value_offset + row + x, left)
            store(buffers, error_offset + row + x, absolute(np.float32(load_scalar(errors, error_index))))
        if is_writing and table_offset >= 0:
            _code_row_errors(coder, tables, table_offset, neighbor_weight, width, scratch)


def code_plane(
    coder: rans.RansCoder, context: ContextPlanes, parameters: Array, tables: Array, errors_only: bool = False
) -> None:
    stored_weights = parameters[PREDICTION_WEIGHTS]
    prediction_weights = (np.append(stored_weights, -stored_weights[-4:].sum()) / 64).astype(np.float32)
    scale_weights = get_scale_weights(parameters[SCALE_WEIGHT_INDICES])[np.append(GROUP_BY_SCALE_TAP, -1)]
    table_offset = RESIDUAL_TABLE_OFFSET + MAGNITUDE_BUCKET_COUNT * int(parameters[TABLE_SET])
    stride = context.buffers.shape[2]
    scratch = _RowScratch(
        partial_predictions=np.empty(stride, np.float32),
        scales=np.empty((2, stride), np.float32),
        table_indices=np.empty(stride, np.int16),
        errors=np.zeros((2, stride), np.int32),
    )
    _code_rows(
        coder,
        context.buffers,
        context.shape,
        context.get_offsets(np.array([(CURRENT, 0, 0), (CURRENT_ERROR, 0, 0), (ACTIVITY, 0, 0)])),
        _Filter(context.get_offsets(PREDICTION_TAPS), prediction_weights),
        _Filter(context.get_offsets(SCALE_TAPS), scale_weights),
        tables,
        -1 if errors_only else table_offset,
        int(parameters[NEIGHBOR_WEIGHT]),
        scratch,
    )


@kernel
def _code_parameter_deltas(coder: rans.RansCoder, tables: Array, table_indices: Array, deltas: Array) -> None:
    rans.code_values(coder, tables, table_indices, deltas, len(deltas))


def _set_base_layer(context: ContextPlanes, base_layer: Array | None, mask: Array | None) -> None:
    activity = context.get_plane(ACTIVITY)
    if base_layer is None:
        activity[:] = 0
    else:
        height, width = context.shape
        rows = slice(TOP_MARGIN - 1, TOP_MARGIN + height + 1)
        padded = context.buffers[BASE_LAYER, rows, LEFT_MARGIN - 1 : LEFT_MARGIN + width + 1]
        padded[1:-1, 1:-1] = base_layer
        padded[0] = padded[1]
        padded[-1] = padded[-2]
        padded[:, 0] = padded[:, 1]
        padded[:, -1] = padded[:, -2]
        horizontal_gradient = np.abs(padded[1:-1, 2:] - padded[1:-1, :-2])
        np.add(horizontal_gradient, np.abs(padded[2:, 1:-1] - padded[:-2, 1:-1]), out=activity)
    if mask is not None:
        activity[mask] = -1


def code_integer_planes(
    coder: rans.RansCoder,
    digits: Array,
    tables: Array,
    base_layer: Array | None = None,
    mask: Array | None = None,
    fit_parameters: Callable[[ContextPlanes, Array], Array] | None = None,
) -> None:
    """Write or read int32 `digits` [digit, band, row, column]. `base_layer` and `mask` are [band, row, column].

    An encoder passes `fit_parameters`, which chooses a plane's parameters given the previous plane's.
    """
    height, width = digits.shape[2:]
    buffer_shape = (CONTEXT_PLANE_COUNT, TOP_MARGIN + height + 1, LEFT_MARGIN + width + RIGHT_MARGIN)
    context = ContextPlanes(np.zeros(buffer_shape, np.float32), np.arange(CONTEXT_PLANE_COUNT), (height, width))
    parameters = np.zeros(PARAMETER_COUNT, np.int32)
    table_indices = np.full(PARAMETER_COUNT, _PARAMETER_TABLE_OFFSET + _INITIAL_PARAMETER_BUCKET, np.int16)
    for digit, band in np.ndindex(digits.shape[:2]):
        context.rotate_buffers()
        _set_base_layer(context, None if base_layer is None else base_layer[band], None if mask is None else mask[band])
        deltas = np.zeros_like(parameters)
        if fit_parameters:
            context.get_plane(CURRENT)[:] = digits[digit, band]
            deltas = fit_parameters(context, parameters) - parameters
        _code_parameter_deltas(coder, tables, table_indices, deltas)
        buckets = np.where(deltas == 0, _UNCHANGED_PARAMETER_BUCKET, _CHANGED_PARAMETER_BUCKET)
        table_indices[:] = _PARAMETER_TABLE_OFFSET + buckets
        parameters += deltas
        if ((parameters < _MIN_PARAMETERS) | (parameters > _MAX_PARAMETERS)).any():
            raise CorruptFileError("a plane of integers has a parameter out of range")
        code_plane(coder, context, parameters, tables)
        if not fit_parameters:
            if rans.is_overrun(coder):
                raise CorruptFileError("a stream of integers ends early")
            digits[digit, band] = context.get_plane(CURRENT)
