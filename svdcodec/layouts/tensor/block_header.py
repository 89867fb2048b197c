"""The parameters of a block, and their serialization."""

import struct
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.errors import CorruptFileError
from svdcodec.format.byte_io import ByteReader, encode_byte_planes, encode_varints
from svdcodec.layouts.tensor.arrangement import Arrangement
from svdcodec.layouts.tensor.axis_basis import MAX_SVD_LENGTH, MAX_VECTOR_MAGNITUDE
from svdcodec.layouts.tensor.predictor import (
    ANCHOR_WEIGHT_COUNT,
    MAX_LAG_COUNT,
    MAX_WEIGHT_EXPONENT,
    MAX_WEIGHT_ROW_COUNT,
    TAPS,
    Predictor,
    WeightMatrix,
)

MAX_MAGNITUDE = (1 << 29) - 1
"""The limit on the integers of a layer."""
MAX_LOW_BIT_COUNT = 34
MAX_TABLE_LENGTH = 1 << 20
MAX_TRAINING_INTERVAL = 64
MIN_PLANE_SIDE = 8
MAX_THIN_PLANE_AREA = 1 << 16
"""A larger plane has `MIN_PLANE_SIDE` rows and columns at least, which bounds the memory of its borders."""

_MAX_WEIGHT_INTEGER = 1 << 40
_MAX_WEIGHT = 2.0**16


class BlockMethod(IntEnum):
    """A block's first byte."""

    SAMPLE_BYTES = 0
    BYTE_PLANES = 1
    MODELED = 2
    SPLIT = 3
    """Parts along one axis, each a block of another method."""


class LayerType(IntEnum):
    CONSTANT = 0
    CLOSED_LOOP = 1
    TRELLIS = 2
    TRANSFORM = 3


class MapType(IntEnum):
    LINEAR = 0
    CORRECTED = 1
    """Linear, then moved by a stored number of representable values for each key."""
    CUMULATIVE = 2
    """The same, but each correction adds to the one before."""
    FLOAT_BITS = 3


class TransformType(IntEnum):
    NONE = 0
    MATRIX = 1
    WAVELET = 2


class Overlay(NamedTuple):
    """Samples that are stored as they are. Their mask is in the binary stream."""

    values: Array
    """One for each position of the mask, or one for all; none if there is no mask."""
    lag: int = 1
    """The distance to the plane that predicts each plane of the mask."""


class LinearMap(NamedTuple):
    """A sample is offset + scale × key, clipped to the inclusive range, in the block's type."""

    offset: float
    scale: float
    minimum: float
    maximum: float
    map_type: MapType = MapType.LINEAR
    corrections: Array = np.zeros(0, np.int64)


class FloatBitsMap(NamedTuple):
    """A key is a float's sign and magnitude, in fixed point below an exponent and logarithmic above it."""

    threshold_exponent: int
    trailing_zero_count: int


class KeyCoding(NamedTuple):
    """A key is a layer's integer plus `offset`, followed by `low_bit_count` raw bits."""

    offset: int = 0
    low_bit_count: int = 0


class PredictiveLayer(NamedTuple):
    has_trellis: bool
    step: int
    minimum: int
    maximum: int
    predictor: Predictor


class AxisTransform(NamedTuple):
    transform_type: TransformType
    level_count: int = 0
    vectors: tuple[Array, ...] = ()
    """The singular vectors of a matrix, as `build_axis_basis` takes them."""


class TransformLayer(NamedTuple):
    transforms: tuple[AxisTransform, ...]
    """One for each axis of the arrangement."""
    extents: Array
    """int64[plane, 2]: the rows and columns outside which all coefficients are zero."""
    correction_step: float
    """What an outlier correction of 1 adds to a key, or 0 without corrections."""

    @property
    def level_counts(self) -> tuple[int, int]:
        return self.transforms[-2].level_count, self.transforms[-1].level_count


class BlockHeader(NamedTuple):
    arrangement: Arrangement
    skipped: Overlay
    """Samples that the layer does not code."""
    patched: Overlay
    """Samples that replace what the layer gives."""
    value_map: LinearMap | FloatBitsMap
    key_coding: KeyCoding
    training_interval: int
    layer: PredictiveLayer | TransformLayer | None


def _encode_integers(values: Array) -> bytes:
    """Return a byte count, and that many byte planes of the integers in the order 0, -1, 1, -2, ..."""
    signed = np.asarray(values, np.int64).ravel()
    unsigned = (signed << 1 ^ signed >> 63).view(np.uint64)
    byte_count = (int(unsigned.max(initial=0)).bit_length() + 7) // 8
    return bytes([byte_count]) + encode_byte_planes(unsigned)[: byte_count * len(unsigned)]


def _encode_weights(weights: WeightMatrix) -> bytes:
    integers = _encode_integers(weights.integers.T)
    return encode_varints(len(weights.integers), *weights.exponents) + integers


def _encode_predictor(predictor: Predictor) -> bytes:
    is_used = np.zeros(len(TAPS), bool)
    is_used[predictor.taps] = True
    differences = predictor.tap_weights._replace(integers=np.diff(predictor.tap_weights.integers, axis=0, prepend=0))
    return (
        np.packbits(is_used, bitorder="little").tobytes()
        + encode_varints(predictor.run_length, len(predictor.lags), *np.diff(predictor.lags, prepend=0))
        + _encode_weights(differences)
        + _encode_weights(predictor.lag_weights)
    )


def _encode_layer(layer: PredictiveLayer | TransformLayer | None) -> bytes:
    if layer is None:
        return encode_varints(LayerType.CONSTANT)
    if isinstance(layer, PredictiveLayer):
        start = (
            encode_varints(LayerType.TRELLIS)
            if layer.has_trellis
            else encode_varints(LayerType.CLOSED_LOOP, layer.step)
        )
        return start + encode_varints(-layer.minimum, layer.maximum) + _encode_predictor(layer.predictor)
    parts = [encode_varints(LayerType.TRANSFORM), struct.pack("<f", layer.correction_step)]
    for transform in layer.transforms:
        parts.append(encode_varints(transform.transform_type))
        if transform.transform_type != TransformType.NONE:
            parts.append(encode_varints(transform.level_count or len(transform.vectors)))
        if transform.vectors:
            parts.append(_encode_integers(np.concatenate(transform.vectors)))
    return b"".join(parts) + _encode_integers(layer.extents.T)


def _encode_value_map(value_map: LinearMap | FloatBitsMap, dtype: np.dtype) -> bytes:
    if isinstance(value_map, FloatBitsMap):
        return encode_varints(MapType.FLOAT_BITS, *value_map)
    return (
        encode_varints(value_map.map_type)
        + struct.pack("<2d", value_map.offset, value_map.scale)
        + encode_byte_planes(np.array([value_map.minimum, value_map.maximum], dtype))
        + (_encode_integers(value_map.corrections) if value_map.map_type != MapType.LINEAR else b"")
    )


def encode_block_header(header: BlockHeader) -> bytes:
    parts = [encode_varints(*header.arrangement.axis_order, header.arrangement.fold_width, header.training_interval)]
    for overlay in (header.skipped, header.patched):
        parts += [encode_varints(len(overlay.values), overlay.lag), encode_byte_planes(overlay.values)]
    parts += [_encode_integers(np.array(header.key_coding.offset)), encode_varints(header.key_coding.low_bit_count)]
    parts += [_encode_layer(header.layer), _encode_value_map(header.value_map, header.skipped.values.dtype)]
    return b"".join(parts)


def _read_bounded(reader: ByteReader, name: str, minimum: int, maximum: int) -> int:
    value = reader.read_varint()
    if not minimum <= value <= maximum:
        raise CorruptFileError(f"a block's {name} is {value}, outside {minimum} to {maximum}")
    return value


def _read_integers(reader: ByteReader, name: str, count: int, max_magnitude: int = 1 << 63) -> Array:
    byte_count = _read_bounded(reader, f"byte count of {name}", 0, 8)
    planes = np.frombuffer(reader.read_bytes(byte_count * count), np.uint8).reshape(byte_count, count)
    unsigned = np.zeros(count, "<u8")
    unsigned.view(np.uint8).reshape(count, 8)[:, :byte_count] = planes.T
    values = (unsigned >> 1 ^ -(unsigned & 1)).view(np.int64)
    if max(-int(values.min(initial=0)), int(values.max(initial=0))) > max_magnitude:
        raise CorruptFileError(f"a block's {name} exceed {max_magnitude} in magnitude")
    return values


def _read_arrangement(reader: ByteReader, block_shape: tuple[int, ...]) -> Arrangement:
    axis_order = tuple(reader.read_varints(len(block_shape)))
    if sorted(axis_order) != list(range(len(block_shape))):
        raise CorruptFileError(f"a block's axis order {axis_order} is no permutation")
    fold_width = _read_bounded(reader, "fold width", int(len(block_shape) == 1), block_shape[axis_order[-1]])
    arrangement = Arrangement(block_shape, axis_order, fold_width)
    _, height, width = arrangement.planes_shape
    if min(height, width) < MIN_PLANE_SIDE and height * width > MAX_THIN_PLANE_AREA:
        raise CorruptFileError(f"a block's planes of {height}×{width} are too thin")
    return arrangement


def _read_overlay(reader: ByteReader, arrangement: Arrangement, dtype: np.dtype) -> Overlay:
    plane_count, height, width = arrangement.planes_shape
    count = _read_bounded(reader, "count of verbatim samples", 0, plane_count * height * width)
    lag = _read_bounded(reader, "mask lag", 1, plane_count)
    return Overlay(reader.read_byte_planes(dtype, count), lag)


def _read_weights(reader: ByteReader, plane_count: int, column_count: int, *, is_cumulative: bool) -> WeightMatrix:
    row_count = _read_bounded(reader, "count of weight rows", 1, min(plane_count, MAX_WEIGHT_ROW_COUNT))
    exponents = np.array(reader.read_varints(column_count), np.int64)
    integers = _read_integers(reader, "weights", row_count * column_count, _MAX_WEIGHT_INTEGER)
    integers = integers.reshape(column_count, row_count).T
    weights = WeightMatrix(integers.cumsum(0) if is_cumulative else integers, exponents)
    if exponents.max(initial=0) > MAX_WEIGHT_EXPONENT or np.abs(weights.dequantize()).max(initial=0) > _MAX_WEIGHT:
        raise CorruptFileError("a block's predictor has a weight or an exponent out of range")
    return weights


def _read_predictor(reader: ByteReader, plane_count: int) -> Predictor:
    flags = np.frombuffer(reader.read_bytes((len(TAPS) + 7) // 8), np.uint8)
    taps = np.flatnonzero(np.unpackbits(flags, count=len(TAPS), bitorder="little"))
    run_length = _read_bounded(reader, "run length", 1, plane_count)
    lag_count = _read_bounded(reader, "lag count", 0, MAX_LAG_COUNT)
    lags = np.cumsum([_read_bounded(reader, "lag", 1, plane_count) for _ in range(lag_count)], dtype=np.int64)
    tap_weights = _read_weights(reader, plane_count, len(taps) + ANCHOR_WEIGHT_COUNT, is_cumulative=True)
    return Predictor(
        taps, run_length, tap_weights, lags, _read_weights(reader, plane_count, lag_count, is_cumulative=False)
    )


def _read_axis_transform(reader: ByteReader, length: int, *, is_plane_axis: bool) -> AxisTransform:
    last_type = TransformType.WAVELET if is_plane_axis else TransformType.MATRIX
    transform_type = TransformType(_read_bounded(reader, "transform type", 0, last_type))
    if transform_type == TransformType.NONE:
        return AxisTransform(transform_type)
    if transform_type == TransformType.WAVELET:
        return AxisTransform(transform_type, _read_bounded(reader, "wavelet level count", 1, (length - 1).bit_length()))
    vector_count = _read_bounded(reader, "singular vector count", 0, length - 1 if length <= MAX_SVD_LENGTH else 0)
    if not vector_count:
        return AxisTransform(transform_type)
    stops = np.cumsum(length - np.arange(vector_count))
    vectors = tuple(
        np.split(_read_integers(reader, "singular vectors", int(stops[-1]), MAX_VECTOR_MAGNITUDE), stops[:-1])
    )
    if not all(vector[0] >= 0 and vector.any() for vector in vectors):
        raise CorruptFileError("a block has a singular vector that is zero or starts with a negative number")
    return AxisTransform(transform_type, 0, vectors)


def _read_transform_layer(reader: ByteReader, arrangement: Arrangement) -> TransformLayer:
    (correction_step,) = struct.unpack("<f", reader.read_bytes(4))
    if not 0 <= correction_step <= MAX_MAGNITUDE:
        raise CorruptFileError(f"a block's correction step is {correction_step}")
    shape = arrangement.shape
    transforms = tuple(
        _read_axis_transform(reader, length, is_plane_axis=axis >= len(shape) - 2) for axis, length in enumerate(shape)
    )
    plane_count = arrangement.planes_shape[0]
    extents = _read_integers(reader, "extents", 2 * plane_count).reshape(2, plane_count).T.copy()
    if extents.min() < 0 or (extents > shape[-2:]).any():
        raise CorruptFileError(f"a block's extents are outside its planes of {shape[-2]}×{shape[-1]}")
    return TransformLayer(transforms, extents, correction_step)


def _read_layer(reader: ByteReader, arrangement: Arrangement) -> PredictiveLayer | TransformLayer | None:
    layer_type = _read_bounded(reader, "layer type", 0, max(LayerType))
    if layer_type == LayerType.CONSTANT:
        return None
    if layer_type == LayerType.TRANSFORM:
        return _read_transform_layer(reader, arrangement)
    has_trellis = layer_type == LayerType.TRELLIS
    step = 2 if has_trellis else _read_bounded(reader, "step", 1, MAX_MAGNITUDE)
    minimum = -_read_bounded(reader, "negated minimum", 0, MAX_MAGNITUDE)
    maximum = _read_bounded(reader, "maximum", 0, MAX_MAGNITUDE)
    return PredictiveLayer(has_trellis, step, minimum, maximum, _read_predictor(reader, arrangement.planes_shape[0]))


def _read_value_map(
    reader: ByteReader, dtype: np.dtype, layer: PredictiveLayer | TransformLayer | None, key_coding: KeyCoding
) -> LinearMap | FloatBitsMap:
    is_predictive = isinstance(layer, PredictiveLayer)
    if not is_predictive and key_coding != KeyCoding():
        raise CorruptFileError("a block without prediction has a key offset or low bits")
    last_type = MapType.FLOAT_BITS if dtype.kind == "f" else MapType.CUMULATIVE
    map_type = MapType(_read_bounded(reader, "map type", 0, last_type if is_predictive else MapType.LINEAR))
    if map_type == MapType.FLOAT_BITS:
        limits = np.finfo(dtype)
        threshold_exponent = _read_bounded(reader, "threshold exponent", 1, (1 << limits.nexp) - 2)
        return FloatBitsMap(threshold_exponent, _read_bounded(reader, "trailing zero count", 0, limits.nmant))
    offset, scale = struct.unpack("<2d", reader.read_bytes(16))
    minimum, maximum = reader.read_byte_planes(dtype, 2).tolist()
    if not (np.isfinite([offset, scale, minimum, maximum]).all() and minimum <= maximum):
        raise CorruptFileError(f"a block maps keys by {offset} + {scale} × key to the range {minimum} to {maximum}")
    if map_type == MapType.LINEAR:
        return LinearMap(offset, scale, minimum, maximum)
    assert isinstance(layer, PredictiveLayer)
    length = layer.maximum - layer.minimum + 1
    if length > MAX_TABLE_LENGTH or key_coding.low_bit_count:
        raise CorruptFileError(
            f"a block has a table of {length:,} values for keys with {key_coding.low_bit_count} low bits"
        )
    return LinearMap(offset, scale, minimum, maximum, map_type, _read_integers(reader, "value corrections", length))


def read_block_header(data: bytes, block_shape: tuple[int, ...], dtype: np.dtype) -> BlockHeader:
    """Parse and validate a header. A block of bool passes uint8 as its `dtype`."""
    reader = ByteReader(data, "a block's header")
    arrangement = _read_arrangement(reader, block_shape)
    training_interval = _read_bounded(reader, "training interval", 1, MAX_TRAINING_INTERVAL)
    skipped = _read_overlay(reader, arrangement, dtype)
    patched = _read_overlay(reader, arrangement, dtype)
    key_offset = int(_read_integers(reader, "key offset", 1)[0])
    key_coding = KeyCoding(key_offset, _read_bounded(reader, "low bit count", 0, MAX_LOW_BIT_COUNT))
    layer = _read_layer(reader, arrangement)
    value_map = _read_value_map(reader, dtype, layer, key_coding)
    reader.check_end()
    return BlockHeader(arrangement, skipped, patched, value_map, key_coding, training_interval, layer)
