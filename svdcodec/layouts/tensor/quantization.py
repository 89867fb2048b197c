"""Lossy plans for each of the three types of layer, and the measurement of their errors."""

import math
from typing import NamedTuple

import numpy as np

from svdcodec.analysis.inpaint import inpaint_plane
from svdcodec.base.arrays import Array
from svdcodec.layouts.tensor.analysis.exact_keys import estimate_lattice
from svdcodec.layouts.tensor.analysis.predictor_fit import fit_predictor
from svdcodec.layouts.tensor.analysis.source import Source
from svdcodec.layouts.tensor.analysis.transform_choice import transform_block
from svdcodec.layouts.tensor.analysis.trellis import quantize_trellis
from svdcodec.layouts.tensor.block_header import (
    MAX_MAGNITUDE,
    AxisTransform,
    LinearMap,
    PredictiveLayer,
    TransformLayer,
)
from svdcodec.layouts.tensor.coding.sparse import MAX_CORRECTION
from svdcodec.layouts.tensor.exact_encoder import plan_prediction
from svdcodec.layouts.tensor.modeled_decoder import add_corrections, map_layer_values
from svdcodec.layouts.tensor.modeled_encoder import BlockPlan, assemble_chunk, encode_layer
from svdcodec.layouts.tensor.predictor import ANCHOR_PREDICTOR
from svdcodec.layouts.tensor.transform import invert_transform
from svdcodec.layouts.tensor.value_map import apply_linear_map, iterate_slabs

_SUBSTEP_COUNT = 63
"""Floats are first rounded to this fraction of the quantizer step, so that the closed loop runs on integers."""
_MAX_LATTICE_SPAN = 1 << 50
_MAX_FLOAT32_SPAN = 1 << 19
_MAX_LATTICE_RADIUS = 16
"""A bound of more lattice spacings gains too little from the lattice."""


class Errors(NamedTuple):
    """How decoded samples differ from their source."""

    violations: Array | None
    """The mask of the samples beyond the maximum error."""
    squared_sum: float
    """Of all other samples."""


class TransformedBlock(NamedTuple):
    offset: float
    unit: float
    values: Array
    """float32[plane, row, column]: the samples less `offset`, over `unit`, with skipped ones inpainted."""
    transforms: tuple[AxisTransform, ...]
    coefficients: Array


def fits_float32(source: Source, tolerance: float) -> bool:
    """Return whether float32 is precise enough for a transform or a trellis of the block's range."""
    return source.maximum - source.minimum < _MAX_FLOAT32_SPAN * tolerance


def measure_errors(source: Source, decoded: Array, max_error: float, *, needs_sum: bool) -> Errors:
    flat_samples = source.planes.reshape(-1)
    flat_decoded = decoded.reshape(-1)
    violations = None
    squared_sum = 0.0
    for slab in iterate_slabs(decoded.size):
        errors = flat_decoded[slab].astype(np.float64)
        with np.errstate(invalid="ignore"):
            errors -= flat_samples[slab]
        if source.skip_mask is not None:
            errors[source.skip_mask.reshape(-1)[slab]] = 0
        if max_error < math.inf and np.abs(errors, out=errors).max() > max_error:
            if violations is None:
                violations = np.zeros(decoded.shape, bool)
            violations.reshape(-1)[slab] = errors > max_error
            errors[errors > max_error] = 0
        if needs_sum:
            squared_sum += float(errors @ errors)
    return Errors(violations, squared_sum)


def get_safe_error(source: Source, max_error: float) -> float:
    """Return the bound on an error before the cast to the block's type that gives `max_error` after it."""
    dtype = source.planes.dtype
    if dtype.kind != "f":
        return math.floor(max_error) + 0.4999
    _, exponent = math.frexp(max(-source.minimum, source.maximum, float(np.finfo(dtype).smallest_normal)))
    rounding_error = math.ldexp(1 if dtype.itemsize < 8 else 4, exponent - np.finfo(dtype).nmant - 2)
    # The cast at most doubles an error, since the source is one of the values that it chooses from.
    return max(max_error - rounding_error, max_error / 2) * (1 - 2.0**-30)


def normalize_samples(source: Source, offset: float, unit: float, dtype: type) -> Array:
    """Return (samples - offset) / unit, rounded for an integer `dtype`, and 0 where a sample is skipped."""
    flat_samples = source.planes.reshape(-1)
    output: Array = np.empty(source.planes.size, dtype)
    for slab in iterate_slabs(output.size):
        with np.errstate(invalid="ignore"):
            values = flat_samples[slab].astype(np.float64)
        if source.skip_mask is not None:
            values[source.skip_mask.reshape(-1)[slab]] = offset
        values -= offset
        values /= unit
        output[slab] = values if dtype is np.float32 else np.rint(values, out=values)
    return output.reshape(source.planes.shape)


def _plan_on_lattice(source: Source, max_error: float) -> BlockPlan | None:
    """If the samples lie on a coarse lattice, a step of whole lattice points may be wider than twice the bound."""
    sampled = source.sample_values()
    values = np.unique(sampled).astype(float)
    is_integer = source.planes.dtype.kind != "f"
    if not 2 < len(values) < len(sampled) / 2 or np.median(np.diff(values)) <= max(
        max_error / _MAX_LATTICE_RADIUS, is_integer
    ):
        return None
    lattice = estimate_lattice(values)
    if lattice is None or (source.maximum - source.minimum) / lattice[1] >= MAX_MAGNITUDE - 2:
        return None
    origin, spacing = lattice
    safe_error = get_safe_error(source, max_error)
    deviation = np.abs((values - origin + spacing / 2) % spacing - spacing / 2).max()
    step = 2 * math.floor((safe_error - 2 * deviation) / spacing) + 1
    if not 2.02 * safe_error < step * spacing:
        return None
    value_map = LinearMap(origin, spacing, source.minimum, source.maximum)
    return plan_prediction(source, normalize_samples(source, origin, spacing, np.int32), value_map, step)


def plan_closed_loop(source: Source, max_error: float) -> BlockPlan | None:
    """Plan prediction from decoded samples, or return None if the range has too many quantizer steps."""
    span = source.maximum - source.minimum
    if lattice_plan := _plan_on_lattice(source, max_error):
        return lattice_plan
    if source.planes.dtype.kind != "f":
        step = 2 * math.floor(max_error) + 1
        if span < MAX_MAGNITUDE:
            keys = source.planes.astype(np.int32 if source.planes.itemsize < 4 else np.int64)
            return plan_prediction(
                source, keys, LinearMap(0, 1, source.minimum, source.maximum), min(step, MAX_MAGNITUDE)
            )
        quant_step = step - 0.0002
    else:
        quant_step = 2 * get_safe_error(source, max_error)
    if not span < _MAX_LATTICE_SPAN * quant_step:
        return None
    step = _SUBSTEP_COUNT if span * (_SUBSTEP_COUNT + 1) < MAX_MAGNITUDE * quant_step else 1
    value_map = LinearMap(source.minimum, quant_step / step, source.minimum, source.maximum)
    keys = normalize_samples(source, value_map.offset, value_map.scale, np.int32 if step > 1 else np.int64)
    return plan_prediction(source, keys, value_map, step)


def estimate_mean(source: Source) -> float:
    sampled = source.sample_values()
    return float(sampled.mean(dtype=float)) if sampled.size else source.minimum


def transform_source(source: Source, unit: float, step: float, has_wavelet: bool | None = None) -> TransformedBlock:
    """Transform the samples in units of `unit`, for a quantizer step of about `step` such units."""
    offset = estimate_mean(source)
    values = normalize_samples(source, offset, unit, np.float32)
    if source.skip_mask is not None:
        values[source.skip_mask] = np.nan
        for plane in values:
            inpaint_plane(plane)
    arrangement = source.arrangement
    transforms, coefficients = transform_block(
        values.reshape(arrangement.shape), step, is_folded=arrangement.fold_width > 0, has_wavelet=has_wavelet
    )
    return TransformedBlock(offset, unit, values, transforms, coefficients.reshape(values.shape))


def _find_extents(values: Array) -> Array:
    is_nonzero = values != 0
    extents = np.empty((len(values), 2), np.int64)
    for column, is_used in enumerate((is_nonzero.any(2), is_nonzero.any(1))):
        extents[:, column] = (is_used * np.arange(1, is_used.shape[1] + 1)).max(1)
    return extents


def plan_transform(
    source: Source, block: TransformedBlock, step: float, rate_weight: float, max_error: float
) -> tuple[BlockPlan, Array]:
    """Quantize the coefficients to `step`, and correct errors over `max_error`. Also return the decoded samples."""
    values = quantize_trellis(block.coefficients, step, rate_weight)
    layer = TransformLayer(block.transforms, _find_extents(values), 0)
    keys = invert_transform(values.reshape(source.arrangement.shape), layer).reshape(values.shape)
    value_map = LinearMap(block.offset, step * block.unit, source.minimum, source.maximum)
    corrections = None
    if max_error < math.inf:
        correction_step = np.float32(min(2 * get_safe_error(source, max_error) / value_map.scale, 2**20))
        correction_step -= min(np.spacing(np.abs(keys).max()) * 4, correction_step / 8)
        low, high = ((limit - block.offset) / value_map.scale for limit in (source.minimum, source.maximum))
        errors = block.values * np.float32(1 / step)
        is_outlier = np.abs(errors - keys.clip(low, high)) > correction_step / 2
        if source.skip_mask is not None:
            is_outlier &= ~source.skip_mask
        positions = np.flatnonzero(is_outlier)
        if positions.size:
            corrections = np.zeros(values.shape, np.int8)
            quotients = np.rint((errors.take(positions) - keys.take(positions)) / correction_step)
            corrections.put(positions, quotients.clip(-MAX_CORRECTION, MAX_CORRECTION))
            layer = layer._replace(correction_step=float(correction_step))
            add_corrections(keys, corrections, layer.correction_step)
    decoded = apply_linear_map(keys, value_map, source.planes.dtype, source.nodata)
    return BlockPlan(source, layer, values, value_map, corrections=corrections), decoded


def plan_trellis(source: Source, values: Array, offset: float, unit: float, step: float) -> tuple[BlockPlan, Array]:
    """Quantize float32 `values`, NaN where skipped. The plan lacks a predictor. Also return the decoded samples."""
    keys = quantize_trellis(values, step, 0)
    if source.skip_mask is not None:
        keys[source.skip_mask] = 0
    layer = PredictiveLayer(True, 2, min(int(keys.min()), 0), max(int(keys.max()), 0), ANCHOR_PREDICTOR)
    value_map = LinearMap(offset, step * unit, source.minimum, source.maximum)
    return BlockPlan(source, layer, keys, value_map), map_layer_values(
        keys, layer, 0, value_map, source.planes.dtype, source.nodata
    )


def fit_trellis_plan(plan: BlockPlan) -> BlockPlan:
    assert isinstance(plan.layer, PredictiveLayer)
    predictor, errors = fit_predictor(plan.values, plan.source.skip_mask, plan.source.arrangement.shape[:-2], 1)
    return plan._replace(layer=plan.layer._replace(predictor=predictor), sampled_errors=errors)


def encode_closed_loop(
    plan: BlockPlan, max_error: float, training_interval: int, *, needs_sum: bool
) -> tuple[bytes, float]:
    """Return the chunk, and the sum of the squared errors if it is needed."""
    source = plan.source
    assert isinstance(plan.layer, PredictiveLayer) and isinstance(plan.value_map, LinearMap)
    streams = encode_layer(plan, training_interval)
    if plan.wide_keys is None:
        decoded = map_layer_values(
            plan.values, plan.layer, plan.key_coding.offset, plan.value_map, source.planes.dtype, source.nodata
        )
    else:
        decoded = apply_linear_map(plan.wide_keys, plan.value_map, source.planes.dtype, source.nodata)
    errors = measure_errors(source, decoded, max_error, needs_sum=needs_sum)
    return assemble_chunk(plan, streams, errors.violations, training_interval), errors.squared_sum
