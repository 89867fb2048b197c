"""The streams of a modeled block to its planes."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.rans import check_end, create_decoder
from svdcodec.errors import CorruptFileError
from svdcodec.layouts.tensor.block_format import ModeledBlock
from svdcodec.layouts.tensor.block_header import (
    MAX_TABLE_LENGTH,
    BlockHeader,
    FloatBitsMap,
    LinearMap,
    MapType,
    Overlay,
    PredictiveLayer,
    TransformLayer,
)
from svdcodec.layouts.tensor.coding.bit_stream import BitStream, check_bit_reader_end, code_fields, create_bit_reader
from svdcodec.layouts.tensor.coding.driver import code_coefficients, code_samples, create_model
from svdcodec.layouts.tensor.coding.sparse import (
    check_binary_decoder_end,
    code_corrections,
    code_mask,
    create_binary_decoder,
)
from svdcodec.layouts.tensor.coding.symbols import Streams
from svdcodec.layouts.tensor.transform import invert_transform
from svdcodec.layouts.tensor.value_map import (
    apply_linear_map,
    assemble_floats,
    build_value_table,
    count_extra_bits,
    get_field_widths,
    iterate_slabs,
)


def _decode_mask(stream: bytes, overlay: Overlay, shape: tuple[int, int, int]) -> Array | None:
    if not len(overlay.values):
        return None
    mask = np.zeros(shape, bool)
    coder = create_binary_decoder(stream)
    code_mask(coder, mask, overlay.lag)
    check_binary_decoder_end(coder)
    if len(overlay.values) not in (1, count := np.count_nonzero(mask)):
        raise CorruptFileError(f"a block has {len(overlay.values):,} verbatim samples for {count:,} positions")
    return mask


def _read_fields(bits: BitStream, widths: Array) -> Array:
    fields = np.zeros(len(widths), np.int64)
    code_fields(bits, fields, widths)
    return fields


def _map_wide_keys(
    values: Array, mask: Array | None, bits: BitStream, header: BlockHeader, dtype: np.dtype, nodata: np.generic | None
) -> Array:
    """Complete a layer's integers with the raw bits that follow them, and map them."""
    key_offset, low_bit_count = header.key_coding
    keys = values.reshape(-1).astype(np.int64) + key_offset << low_bit_count
    if low_bit_count:
        keys |= _read_fields(bits, get_field_widths(low_bit_count, mask, len(keys)))
    if isinstance(header.value_map, LinearMap):
        return apply_linear_map(keys, header.value_map, dtype, nodata).reshape(values.shape)
    samples = np.empty(len(keys), dtype)
    is_coded = get_field_widths(1, mask, len(keys))
    for slab in iterate_slabs(len(keys)):
        counts = count_extra_bits(keys[slab], header.value_map, dtype) * is_coded[slab]
        samples[slab] = assemble_floats(keys[slab], _read_fields(bits, counts), counts, header.value_map, dtype)
    return samples.reshape(values.shape)


def map_layer_values(
    values: Array,
    layer: PredictiveLayer,
    key_offset: int,
    value_map: LinearMap,
    dtype: np.dtype,
    nodata: np.generic | None,
) -> Array:
    """Map the integers of a layer that has no raw bits."""
    table_length = layer.maximum - layer.minimum + 1
    if value_map.map_type == MapType.LINEAR and table_length > min(values.size // 4, MAX_TABLE_LENGTH):
        return apply_linear_map(values + np.int64(key_offset) if key_offset else values, value_map, dtype, nodata)
    table = build_value_table(np.arange(layer.minimum, layer.maximum + 1) + key_offset, value_map, dtype, nodata)
    flat_values = values.reshape(-1)
    samples = np.empty(values.size, dtype)
    if dtype.kind != "f" and dtype.itemsize < 4 and (np.diff(table.astype(int)) == 1).all():
        return np.add(flat_values, int(table[0]) - layer.minimum, out=samples, casting="unsafe").reshape(values.shape)
    for slab in iterate_slabs(values.size):
        table.take(np.subtract(flat_values[slab], layer.minimum, dtype=np.intp), out=samples[slab], mode="clip")
    return samples.reshape(values.shape)


def add_corrections(keys: Array, corrections: Array, step: float) -> None:
    positions = np.flatnonzero(corrections != 0)
    keys.reshape(-1)[positions] += corrections.reshape(-1)[positions] * np.float32(step)


def _select_planes(planes: Array, header: BlockHeader, positions: Array | None) -> Array:
    """Return the planes at `positions` along the first axis of the stack, of which `planes` may lack the end."""
    if positions is None:
        return planes
    return planes.reshape(-1, *header.arrangement.shape[1:])[positions].reshape(-1, *planes.shape[1:])


def _check_end(streams: Streams, block: ModeledBlock) -> None:
    check_end(streams.tokens)
    check_bit_reader_end(streams.bits, len(block.bit_stream))


def _decode_transform_keys(
    block: ModeledBlock, layer: TransformLayer, streams: Streams, positions: Array | None
) -> Array:
    header = block.header
    shape = header.arrangement.planes_shape
    coefficients = np.zeros(shape, np.int32)
    code_coefficients(streams, create_model(layer, header.training_interval), coefficients, layer)
    _check_end(streams, block)
    keys = invert_transform(coefficients.reshape(header.arrangement.shape), layer, positions).reshape(-1, *shape[1:])
    if layer.correction_step:
        corrections = np.zeros(shape, np.int8)
        coder = create_binary_decoder(block.correction_stream)
        code_corrections(coder, corrections)
        check_binary_decoder_end(coder)
        add_corrections(keys, _select_planes(corrections, header, positions), layer.correction_step)
    return keys


def _decode_predictive(
    block: ModeledBlock,
    layer: PredictiveLayer,
    streams: Streams,
    mask: Array | None,
    dtype: np.dtype,
    nodata: np.generic | None,
    positions: Array | None,
) -> Array:
    header = block.header
    value_map = header.value_map
    plane_count, height, width = header.arrangement.planes_shape
    has_raw_bits = header.key_coding.low_bit_count > 0 or isinstance(value_map, FloatBitsMap)
    # Raw bits follow the last plane, so they cannot be reached without it.
    if positions is not None and not has_raw_bits:
        plane_count = plane_count // header.arrangement.shape[0] * (int(positions.max()) + 1)
    values = np.zeros((plane_count, height, width), np.int32)
    code_samples(streams, create_model(layer, header.training_interval), values, mask, layer)
    if isinstance(value_map, LinearMap) and not has_raw_bits:
        selected = _select_planes(values, header, positions)
        samples = map_layer_values(selected, layer, header.key_coding.offset, value_map, dtype, nodata)
    else:
        samples = _select_planes(_map_wide_keys(values, mask, streams.bits, header, dtype, nodata), header, positions)
    if values.shape == header.arrangement.planes_shape:
        _check_end(streams, block)
    return samples


def _decode_layer(
    block: ModeledBlock, mask: Array | None, dtype: np.dtype, nodata: np.generic | None, positions: Array | None
) -> Array:
    header = block.header
    if header.layer is None:
        keys = _select_planes(np.zeros(header.arrangement.planes_shape, np.int8), header, positions)
    else:
        streams = Streams(create_decoder([block.token_stream]), create_bit_reader(block.bit_stream))
        if isinstance(header.layer, PredictiveLayer):
            return _decode_predictive(block, header.layer, streams, mask, dtype, nodata, positions)
        keys = _decode_transform_keys(block, header.layer, streams, positions)
    assert isinstance(header.value_map, LinearMap)
    return apply_linear_map(keys, header.value_map, dtype, nodata)


def _apply_overlay(samples: Array, overlay: Overlay, mask: Array, header: BlockHeader, positions: Array | None) -> None:
    values = overlay.values
    if len(values) > 1:
        values = np.empty(mask.shape, samples.dtype)
        values[mask] = overlay.values
        values = _select_planes(values, header, positions)
    np.copyto(samples, values, where=_select_planes(mask, header, positions))


def decode_planes(block: ModeledBlock, dtype: np.dtype, nodata: np.generic | None, positions: Array | None) -> Array:
    """Return [plane, row, column]: all planes, or those at `positions` along the first axis of the stack."""
    header = block.header
    shape = header.arrangement.planes_shape
    skip_mask = _decode_mask(block.mask_stream, header.skipped, shape)
    patch_mask = _decode_mask(block.patch_stream, header.patched, shape)
    samples = _decode_layer(block, skip_mask, dtype, nodata, positions)
    for mask, overlay in ((skip_mask, header.skipped), (patch_mask, header.patched)):
        if mask is not None:
            _apply_overlay(samples, overlay, mask, header, positions)
    return samples
