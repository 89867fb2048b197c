"""tensor_block.md: the methods of a block, and a modeled block's header, keys and value map."""

import math
import struct
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from spec.reference_decoder.conventions import Array, ByteReader, open_compressed, require
from spec.reference_decoder.rans import RansDecoder
from spec.reference_decoder.tensor_layer import CLOSED_LOOP, TAPS, TRANSFORM, TRELLIS, Layer, LayerDecoder
from spec.reference_decoder.tensor_masks import decode_corrections, decode_mask
from spec.reference_decoder.tensor_network import BitReader
from spec.reference_decoder.tensor_transform import invert_matrix, invert_wavelet

MATRIX = 1
WAVELET = 2
CORRECTED_MAP = 1
CUMULATIVE_MAP = 2
FLOAT_BITS_MAP = 3


@dataclass
class Overlay:
    mask: Array
    values: Array


def read_varints(reader: ByteReader, count: int) -> list[int]:
    return [reader.read_varint() for _ in range(count)]


def read_integers(reader: ByteReader, count: int) -> Array:
    planes = [reader.read_bytes(count) for _ in range(reader.read_varint())]
    unsigned = [int.from_bytes([plane[index] for plane in planes], "little") for index in range(count)]
    return np.array([-(value + 1) // 2 if value % 2 else value // 2 for value in unsigned], np.int64)


def read_overlay(reader: ByteReader, stream: bytes, shape: tuple[int, int, int], dtype: np.dtype) -> Overlay:
    count, lag = read_varints(reader, 2)
    mask = decode_mask(stream, shape, lag) if count else np.zeros(shape, bool)
    return Overlay(mask, reader.read_byte_planes(dtype, count))


def read_matrix(reader: ByteReader, column_count: int, is_cumulative: bool) -> Array:
    row_count, *exponents = read_varints(reader, 1 + column_count)
    integers = read_integers(reader, row_count * column_count).reshape(column_count, row_count).T
    integers = integers.cumsum(0) if is_cumulative else integers
    return integers.astype(np.float32) * np.array([2.0**-exponent for exponent in exponents], np.float32)


def read_prediction(reader: ByteReader, layer: Layer) -> None:
    if layer.layer_type == CLOSED_LOOP:
        layer.step = reader.read_varint()
    layer.minimum = -reader.read_varint()
    layer.maximum = reader.read_varint()
    flags = reader.read_unsigned(9)
    layer.taps = [tap for index, tap in enumerate(TAPS) if flags >> index & 1]
    layer.run_length = reader.read_varint()
    layer.lags = list(accumulate(read_varints(reader, reader.read_varint())))
    layer.tap_weights = read_matrix(reader, len(layer.taps) + 3, is_cumulative=True)
    layer.lag_weights = read_matrix(reader, len(layer.lags), is_cumulative=False)


def read_transforms(reader: ByteReader, layer: Layer, shape: list[int]) -> dict[int, list[Array]]:
    """Fill in the layer's levels and extents. Return the vectors of each axis that has a matrix."""
    matrices = {}
    level_counts = [0] * len(shape)
    for axis, length in enumerate(shape):
        transform_type = reader.read_varint()
        if transform_type == WAVELET:
            level_counts[axis] = reader.read_varint()
        elif transform_type == MATRIX:
            stops = list(accumulate(length - index for index in range(reader.read_varint())))
            matrices[axis] = np.split(read_integers(reader, stops[-1]), stops[:-1]) if stops else []
    layer.level_shapes = [
        (
            math.ceil(shape[-2] / 2 ** min(level, level_counts[-2])),
            math.ceil(shape[-1] / 2 ** min(level, level_counts[-1])),
        )
        for level in range(max(level_counts) + 1)
    ]
    heights, widths = read_integers(reader, 2 * len(layer.extents)).reshape(2, -1).tolist()
    layer.extents = list(zip(heights, widths, strict=True))
    return matrices


def invert_transform(values: Array, layer: Layer, matrices: dict[int, list[Array]], shape: list[int]) -> Array:
    keys = values.astype(np.float32).reshape(shape)
    for axis in sorted(matrices, key=lambda axis: (-shape[axis], axis)):
        keys = invert_matrix(keys, axis, matrices[axis])
    keys = keys.reshape(values.shape)
    for plane in keys:
        invert_wavelet(plane, layer.level_shapes)
    return keys


def flip_ordinals(integers: Array, dtype: np.dtype) -> Array:
    """Turn the bits of samples, as signed integers of their width, into ordinals, or back."""
    if dtype.kind != "f":
        return integers
    return np.where(integers < 0, integers ^ np.iinfo(integers.dtype).max, integers)


def map_float_bits(reader: ByteReader, keys: Array, is_skipped: Array, bits: BitReader, dtype: np.dtype) -> Array:
    threshold, trailing_zero_count = read_varints(reader, 2)
    precision = np.finfo(dtype).nmant - trailing_zero_count
    ordinals = np.zeros(keys.shape, np.uint64)
    for index in map(tuple, np.argwhere(~is_skipped)):
        key = int(keys[index])
        magnitude = key if key >= 0 else -1 - key
        if magnitude:
            count = min(max(precision + 1 - magnitude.bit_length(), 0), threshold - 1)
            magnitude = magnitude * 2**count + bits.read_bits(count) + (threshold - 1 - count) * 2**precision
            magnitude *= 2**trailing_zero_count
        ordinals[index] = (magnitude if key >= 0 else -1 - magnitude) % 2**64
    return flip_ordinals(ordinals.astype(f"i{dtype.itemsize}"), dtype).view(dtype)


def map_linearly(reader: ByteReader, keys: Array, dtype: np.dtype, nodata: Any) -> Array:
    offset, scale = struct.unpack("<2d", reader.read_bytes(16))
    minimum, maximum = reader.read_byte_planes(dtype, 2).astype(np.float64)
    values = np.clip(keys.astype(np.float64) * scale + offset, minimum, maximum)
    samples = (values if dtype.kind == "f" else np.rint(values)).astype(dtype)
    if nodata is not None and minimum < nodata < maximum:
        nodata = dtype.type(nodata)
        samples[samples == nodata] = np.nextafter(nodata, dtype.type(np.inf)) if dtype.kind == "f" else nodata + 1
    return samples


def correct_samples(samples: Array, corrections: Array) -> Array:
    integer_type = f"i{samples.itemsize}"
    ordinals = flip_ordinals(samples.view(integer_type), samples.dtype) + corrections.astype(integer_type)
    return flip_ordinals(ordinals, samples.dtype).view(samples.dtype)


def decode_modeled_block(payload: bytes, block_shape: tuple[int, ...], dtype: np.dtype, nodata: Any) -> Array:
    fields = ByteReader(payload)
    reader = open_compressed(fields.read_length_prefixed())
    skip_stream, token_stream, bit_stream, correction_stream, patch_stream = (
        fields.read_length_prefixed() for _ in range(5)
    )
    *axis_order, fold_width, training_interval = read_varints(reader, len(block_shape) + 2)
    lengths = [block_shape[axis] for axis in axis_order]
    shape = [*lengths[:-1], math.ceil(lengths[-1] / fold_width), fold_width] if fold_width else lengths
    planes_shape = (math.prod(shape[:-2]), shape[-2], shape[-1])
    skipped = read_overlay(reader, skip_stream, planes_shape, dtype)
    patched = read_overlay(reader, patch_stream, planes_shape, dtype)
    (key_offset,) = read_integers(reader, 1)
    low_bit_count = reader.read_varint()
    layer = Layer(reader.read_varint(), training_interval, [planes_shape[1:]] * planes_shape[0])

    bits = BitReader(bit_stream)
    values = keys = np.zeros(planes_shape, np.int64)
    if layer.layer_type == TRANSFORM:
        (correction_step,) = np.frombuffer(reader.read_bytes(4), "<f4")
        matrices = read_transforms(reader, layer, shape)
        values = decode_layer(layer, np.zeros(planes_shape, bool), token_stream, bits)
        keys = invert_transform(values, layer, matrices, shape)
        if correction_step:
            keys += decode_corrections(correction_stream, planes_shape).astype(np.float32) * correction_step
    elif layer.layer_type in (CLOSED_LOOP, TRELLIS):
        read_prediction(reader, layer)
        values = decode_layer(layer, skipped.mask, token_stream, bits)
        keys = (values + key_offset) * 2**low_bit_count
        keys[~skipped.mask] += np.array([bits.read_bits(low_bit_count) for _ in keys[~skipped.mask]], np.int64)

    map_type = reader.read_varint()
    if map_type == FLOAT_BITS_MAP:
        samples = map_float_bits(reader, keys, skipped.mask, bits, dtype)
    else:
        samples = map_linearly(reader, keys, dtype, nodata)
    if map_type in (CORRECTED_MAP, CUMULATIVE_MAP):
        table = read_integers(reader, layer.maximum - layer.minimum + 1)
        samples = correct_samples(
            samples, (table.cumsum() if map_type == CUMULATIVE_MAP else table)[values - layer.minimum]
        )
    if layer.layer_type:
        bits.check_end()
    require(not reader.read_remaining() and not fields.read_remaining(), "bytes after the end of a block")
    for overlay in (skipped, patched):
        samples[overlay.mask] = overlay.values
    return samples.reshape(*lengths[:-1], -1)[..., : lengths[-1]].transpose(np.argsort(axis_order))


def decode_layer(layer: Layer, is_skipped: Array, token_stream: bytes, bits: BitReader) -> Array:
    tokens = RansDecoder(token_stream)
    values = LayerDecoder(layer, is_skipped, tokens, bits).decode_planes()
    tokens.check_end()
    return values


def decode_split_block(payload: bytes, shape: tuple[int, ...], dtype: np.dtype, nodata: Any) -> Array:
    reader = ByteReader(payload)
    axis, count = read_varints(reader, 2)
    parts = []
    for index in range(count):
        length = (index + 1) * shape[axis] // count - index * shape[axis] // count
        parts.append(
            decode_block(reader.read_length_prefixed(), (*shape[:axis], length, *shape[axis + 1 :]), dtype, nodata)
        )
    return np.concatenate(parts, axis)


def decode_block(chunk: bytes, shape: tuple[int, ...], dtype: np.dtype, nodata: Any) -> Array:
    if dtype.kind == "b":
        return decode_block(chunk, shape, np.dtype(np.uint8), None) != 0
    method = chunk[0]
    require(method <= 3, f"unknown block method {method}")
    if method == 0:
        return np.frombuffer(open_compressed(chunk[1:]).read_remaining(), dtype).reshape(shape)
    if method == 1:
        return open_compressed(chunk[1:]).read_byte_planes(dtype).reshape(shape)
    return (decode_modeled_block if method == 2 else decode_split_block)(chunk[1:], shape, dtype, nodata)
