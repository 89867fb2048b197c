"""The decisions for a block to its chunk."""

import math
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.rans import create_encoder, flush_encoder
from svdcodec.layouts.tensor.analysis.source import Source
from svdcodec.layouts.tensor.block_format import ModeledBlock, encode_modeled_block
from svdcodec.layouts.tensor.block_header import (
    BlockHeader,
    FloatBitsMap,
    KeyCoding,
    LinearMap,
    Overlay,
    PredictiveLayer,
    TransformLayer,
)
from svdcodec.layouts.tensor.coding.bit_stream import code_fields, create_bit_writer, flush_bit_writer
from svdcodec.layouts.tensor.coding.driver import Model, code_coefficients, code_samples, create_model
from svdcodec.layouts.tensor.coding.sparse import (
    MAX_CORRECTION,
    code_corrections,
    code_mask,
    create_binary_encoder,
    flush_binary_encoder,
)
from svdcodec.layouts.tensor.coding.symbols import Streams
from svdcodec.layouts.tensor.value_map import get_field_widths

_MAX_TOKENS_PER_SAMPLE = 2
"""A group may have one sample, and a flag."""
_MAX_FIELDS_PER_SAMPLE = 5
"""In 32-bit words: a token's raw bits, a key's low bits, and the bits below a float's key."""


class Effort(NamedTuple):
    training_interval: int
    """The network learns from one group of samples in so many. Decoding takes as much longer as encoding does."""
    is_exhaustive: bool
    """Whether to try the methods that are unlikely to win as well."""


class BlockPlan(NamedTuple):
    """A layer, and what turns it into samples."""

    source: Source
    layer: PredictiveLayer | TransformLayer | None
    values: Array
    """int32[plane, row, column]: the layer's integers."""
    value_map: LinearMap | FloatBitsMap
    key_coding: KeyCoding = KeyCoding()
    corrections: Array | None = None
    """int8[plane, row, column]: the outlier corrections of a transform layer."""
    wide_keys: Array | None = None
    """int64[plane, row, column]: the whole keys, if they have low bits."""
    sampled_errors: Array | None = None
    """The errors of a predictor on a sample, in quantizer steps."""


def run_layer_encoder(plan: BlockPlan, model: Model) -> Streams:
    """Code the layer of `plan`, and leave in `plan.values` what a decoder gets."""
    size = plan.values.size
    streams = Streams(create_encoder(_MAX_TOKENS_PER_SAMPLE * size), create_bit_writer(_MAX_FIELDS_PER_SAMPLE * size))
    if isinstance(plan.layer, TransformLayer):
        code_coefficients(streams, model, plan.values, plan.layer)
    elif plan.layer:
        code_samples(streams, model, plan.values, plan.source.skip_mask, plan.layer)
    if plan.wide_keys is not None:
        widths = get_field_widths(plan.key_coding.low_bit_count, plan.source.skip_mask, plan.values.size)
        code_fields(streams.bits, plan.wide_keys.flatten(), widths)
    return streams


def encode_layer(plan: BlockPlan, training_interval: int) -> Streams:
    """Run the layer encoder from the format's initial model."""
    if plan.layer is None:
        return Streams(create_encoder(0), create_bit_writer(0))
    return run_layer_encoder(plan, create_model(plan.layer, training_interval))


def _choose_mask_lag(mask: Array, stack_shape: tuple[int, ...]) -> int:
    """Return the stride of the stack axis along which the mask changes least."""
    lags = [math.prod(stack_shape[axis + 1 :]) for axis, length in enumerate(stack_shape) if length > 1]
    if len(lags) < 2:
        return 1
    return min(
        lags, key=lambda lag: np.count_nonzero(mask[lag:] != mask[:-lag]) + np.count_nonzero(np.diff(mask[:lag]))
    )


def _encode_overlay(source: Source, mask: Array | None) -> tuple[Overlay, bytes]:
    if mask is None or not mask.any():
        return Overlay(np.zeros(0, source.planes.dtype)), b""
    values = source.planes[mask]
    patterns = values.view(f"u{values.itemsize}")
    overlay = Overlay(
        values[:1] if (patterns == patterns[0]).all() else values, _choose_mask_lag(mask, source.arrangement.shape[:-2])
    )
    coder = create_binary_encoder(2 * mask.size)
    code_mask(coder, mask, overlay.lag)
    return overlay, flush_binary_encoder(coder)


def _encode_corrections(corrections: Array | None) -> bytes:
    if corrections is None:
        return b""
    coder = create_binary_encoder(3 * corrections.size + (MAX_CORRECTION + 1) * int(np.count_nonzero(corrections)))
    code_corrections(coder, corrections)
    return flush_binary_encoder(coder)


def assemble_chunk(plan: BlockPlan, streams: Streams, patch_mask: Array | None, training_interval: int) -> bytes:
    """Return the chunk of a plan whose layer is in `streams`. The samples of `patch_mask` are stored as they are."""
    source = plan.source
    skipped, mask_stream = _encode_overlay(source, source.skip_mask)
    patched, patch_stream = _encode_overlay(source, patch_mask)
    header = BlockHeader(
        source.arrangement, skipped, patched, plan.value_map, plan.key_coding, training_interval, plan.layer
    )
    token_stream = b"".join(flush_encoder(streams.tokens)) if plan.layer else b""
    block = ModeledBlock(
        header,
        mask_stream,
        token_stream,
        flush_bit_writer(streams.bits),
        _encode_corrections(plan.corrections),
        patch_stream,
    )
    return encode_modeled_block(block)


def encode_plan(plan: BlockPlan, patch_mask: Array | None, training_interval: int) -> bytes:
    return assemble_chunk(plan, encode_layer(plan, training_interval), patch_mask, training_interval)
