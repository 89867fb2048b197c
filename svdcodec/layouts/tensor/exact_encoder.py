"""The coding of a block that keeps its bits, and of any integer keys."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.layouts.tensor.analysis.exact_keys import ExactKeys, compute_exact_keys
from svdcodec.layouts.tensor.analysis.predictor_fit import fit_predictor
from svdcodec.layouts.tensor.analysis.source import Source
from svdcodec.layouts.tensor.block_header import MAX_MAGNITUDE, FloatBitsMap, KeyCoding, LinearMap, PredictiveLayer
from svdcodec.layouts.tensor.coding.bit_stream import code_fields
from svdcodec.layouts.tensor.modeled_encoder import BlockPlan, assemble_chunk, encode_layer, encode_plan
from svdcodec.layouts.tensor.value_map import count_extra_bits, get_field_widths


def plan_prediction(source: Source, keys: Array, value_map: LinearMap | FloatBitsMap, step: int) -> BlockPlan:
    """Center integer `keys`, split off the low bits that a layer cannot hold, and fit a predictor.

    Keys that are quantized to a `step` above 1 must span less than `MAX_MAGNITUDE`. The plan may own `keys` afterwards.
    """
    coded_keys = keys.reshape(-1) if source.skip_mask is None else keys[~source.skip_mask]
    minimum = int(coded_keys.min())
    maximum = int(coded_keys.max())
    low_bit_count = ((maximum - minimum) // MAX_MAGNITUDE).bit_length()
    minimum >>= low_bit_count
    maximum >>= low_bit_count
    offset = min(max(round(coded_keys[::61].mean()) >> low_bit_count, minimum), maximum)
    values = ((keys >> low_bit_count if low_bit_count else keys) - offset).astype(np.int32, copy=False)
    if source.skip_mask is not None:
        values[source.skip_mask] = 0
    predictor, errors = fit_predictor(values, source.skip_mask, source.arrangement.shape[:-2], step)
    layer = PredictiveLayer(False, step, minimum - offset, maximum - offset, predictor)
    return BlockPlan(
        source,
        layer,
        values,
        value_map,
        KeyCoding(offset, low_bit_count),
        wide_keys=keys if low_bit_count else None,
        sampled_errors=errors,
    )


def _is_constant(source: Source) -> bool:
    """Return whether all samples that are not skipped have the same bits, which a linear map can give."""
    if source.minimum != source.maximum:
        return False
    return source.minimum != 0 or source.planes.dtype.kind != "f" or not np.signbit(source.get_coded_samples()).any()


def _encode_keys(source: Source, exact: ExactKeys, training_interval: int) -> bytes:
    if exact.failures is not None and exact.failures.any():
        source = source.skip_samples(exact.failures)
    plan = plan_prediction(source, exact.keys, exact.value_map, 1)
    streams = encode_layer(plan, training_interval)
    keys = exact.keys.reshape(-1)
    if isinstance(exact.value_map, FloatBitsMap) and exact.extra_bits is not None:
        widths = get_field_widths(
            count_extra_bits(keys, exact.value_map, source.planes.dtype), source.skip_mask, keys.size
        )
        code_fields(streams.bits, exact.extra_bits.reshape(-1), widths)
    return assemble_chunk(plan, streams, None, training_interval)


def encode_exact(source: Source, training_interval: int) -> bytes:
    if _is_constant(source):
        value_map = LinearMap(source.minimum + 0.0, 0, source.minimum, source.maximum)
        return encode_plan(BlockPlan(source, None, np.zeros(0, np.int32), value_map), None, training_interval)
    return _encode_keys(source, compute_exact_keys(source), training_interval)
