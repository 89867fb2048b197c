"""The coding of one group of samples: from its prediction and the network's outputs to symbols, and back."""

from typing import Any, NamedTuple

import numpy as np

from svdcodec.kernels.integer_simd import broadcast_int32, divide_unsigned
from svdcodec.kernels.jit import inline
from svdcodec.kernels.simd import (
    absolute,
    bitcast_to_int32,
    clamp,
    count_true,
    maximum,
    minimum,
    reduce_max,
    rint,
    to_float32,
    to_int32,
    where,
)
from svdcodec.layouts.tensor.coding.features import (
    load_parent_activity,
    load_previous_activity,
    store_common_inputs,
    store_sample_inputs,
    store_subband_inputs,
)
from svdcodec.layouts.tensor.coding.network import apply_network, record_gradients
from svdcodec.layouts.tensor.coding.state import Group, Layer, Model, Prediction, Workspace
from svdcodec.layouts.tensor.coding.symbols import Streams, code_adaptive_token, code_signed

BUCKETS_PER_OCTAVE = 8
MIN_LOG_SCALE = -4.5
SCALE_BUCKET_COUNT = 48
OFFSET_CLASS_COUNT = 4
CONTEXTS_PER_QUANTIZER = SCALE_BUCKET_COUNT * OFFSET_CLASS_COUNT
QUIET_CLASS_COUNT = 6
"""The contexts of the flag that tells whether a quiet group has a symbol other than 0 follow those of the symbols."""

_MAX_LOG_SCALE = 28.0
_QUIET_EXPONENT = 127 - 6
"""A group is quiet if all activities around it are below 2⁻⁶."""


class CodedGroup(NamedTuple):
    """Lanes that are not coded are arbitrary."""

    values: Any
    residuals: Any
    """In quantizer steps."""
    parities: Any
    """Of the trellis indices."""


@inline
def _quantize_differences(differences: Any, step: int) -> Any:
    """Divide by `step`, to the nearest integer."""
    if step == 1:
        return differences
    quotients = divide_unsigned(maximum(differences, 0 - differences) + (step >> 1), broadcast_int32(step, differences))
    return where(differences < 0, 0 - quotients, quotients)


@inline
def classify_quietness(layer: Layer, workspace: Workspace, group: Group, activity: Any) -> int:
    """Return the context class of a quiet group, or a negative number for any other."""
    if layer.has_trellis and not layer.has_subbands:
        return -1
    if group.has_previous:
        activity = maximum(activity, load_previous_activity(workspace, group))
    exponent = reduce_max(bitcast_to_int32(where(group.is_coded, activity, 0))) >> 23
    if exponent < _QUIET_EXPONENT and len(layer.subbands.table) > 1:
        parent_activity = where(group.is_coded, load_parent_activity(workspace, group) * 0.125, 0)
        exponent = max(exponent, reduce_max(bitcast_to_int32(parent_activity)) >> 23)
    return min(_QUIET_EXPONENT - 1 - exponent >> 1, QUIET_CLASS_COUNT - 1)


@inline
def code_quiet_flag(streams: Streams, model: Model, layer: Layer, group: Group, quiet_class: int, errors: Any) -> bool:
    """Write or read whether all of a group's `errors` of prediction quantize to 0."""
    tolerance = 0 if layer.has_subbands else layer.step - 1 >> 1
    has_symbols = count_true(group.is_coded & (maximum(errors, 0 - errors) > tolerance)) > 0
    context = 2 * CONTEXTS_PER_QUANTIZER + quiet_class
    return code_adaptive_token(streams.tokens, model.tables, context, np.int64(has_symbols)) == 0


@inline
def _code_symbols(
    streams: Streams,
    model: Model,
    workspace: Workspace,
    group: Group,
    log_scale: Any,
    offset: Any,
    quantizers: Any,
    symbols: Any,
) -> Any:
    """Write or read integers whose means are `offset`, at most 0.5 in magnitude."""
    is_coded = group.is_coded
    bucket = to_int32((log_scale - MIN_LOG_SCALE) * BUCKETS_PER_OCTAVE)
    shift = maximum(bucket - (SCALE_BUCKET_COUNT - BUCKETS_PER_OCTAVE), 0) >> 3
    offset_class = minimum(to_int32(absolute(offset) * (2 * OFFSET_CLASS_COUNT)), OFFSET_CLASS_COUNT - 1)
    context = (bucket - shift * BUCKETS_PER_OCTAVE) * OFFSET_CLASS_COUNT + where(shift > 0, 0, offset_class)
    context = where(is_coded, context + quantizers * CONTEXTS_PER_QUANTIZER, -1)
    is_mirrored = offset < 0
    symbols = where(is_coded, where(is_mirrored, 0 - symbols, symbols), 0)
    symbols = code_signed(
        streams, model.tables, workspace.lanes, group.lane_count, context, where(is_coded, shift, 0), symbols
    )
    return where(is_mirrored, 0 - symbols, symbols)


@inline
def code_group(
    streams: Streams,
    model: Model,
    layer: Layer,
    workspace: Workspace,
    group: Group,
    prediction: Prediction,
    activity: Any,
    quantizers: Any,
    originals: Any,
    is_quiet: bool,
    record: int,
    is_training: bool,
) -> CodedGroup:
    """Write `originals`, or read values, under the network, whose inputs go to its records at `record`."""
    inputs = store_common_inputs(model.network.records, record, workspace, group, activity)
    if layer.has_subbands:
        store_subband_inputs(inputs, layer.subbands, workspace, group, quantizers, is_quiet)
    else:
        store_sample_inputs(inputs, layer, workspace, group, prediction, is_quiet)
    scale_output, mean_output = apply_network(model.network, record, group.lane_count)
    log_scale = clamp(inputs.log_scale + scale_output, MIN_LOG_SCALE, _MAX_LOG_SCALE)
    anchor = prediction.anchor
    mean = prediction.difference + mean_output * inputs.unit * np.float32(layer.step)
    mean = clamp(mean, to_float32(layer.minimum - anchor), to_float32(layer.maximum - anchor))

    symbols = originals
    if layer.has_trellis:
        mean += to_float32(anchor)
        mean_index = (mean + clamp(mean, -1, 1) * to_float32(quantizers)) * 0.5
        center = to_int32(rint(mean_index))
        offset = mean_index - rint(mean_index)
        symbols = (originals + where(originals > 0, quantizers, 0) >> 1) - center
    else:
        center = clamp(anchor + to_int32(rint(mean)), layer.minimum, layer.maximum)
        offset = (mean - rint(mean)) * np.float32(1 / layer.step)
        if streams.bits.is_encoder:
            symbols = _quantize_differences(originals - center, layer.step)
    symbols = _code_symbols(streams, model, workspace, group, log_scale, offset, quantizers, symbols)
    residuals = to_float32(symbols) - offset
    if is_training:
        record_gradients(model.network, record, residuals, log_scale, inputs.unit, group.is_coded)

    indices = center + symbols
    if layer.has_trellis:
        values = clamp(indices * 2 - clamp(indices, -1, 1) * quantizers, layer.minimum, layer.maximum)
        residuals = (to_float32(values - anchor) - prediction.difference) * 0.5
    else:
        values = clamp(center + symbols * layer.step, layer.minimum, layer.maximum)
        if layer.step > 1:
            residuals = to_float32(symbols)
    return CodedGroup(values, residuals, indices & 1)
