"""One block's bytes to samples. Only the decoding of a modeled block imports numba."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, cast_to_sample
from svdcodec.errors import CorruptFileError
from svdcodec.format.byte_io import ByteReader, decompress_bytes
from svdcodec.layouts.tensor.axis_basis import build_axis_basis
from svdcodec.layouts.tensor.block_format import (
    get_storage_dtype,
    read_block_method,
    read_modeled_block,
    read_split_block,
)
from svdcodec.layouts.tensor.block_header import AxisTransform, BlockMethod, PredictiveLayer, TransformType
from svdcodec.layouts.tensor.predictor import CURRENT_PLANE, TAPS
lazy from svdcodec.layouts.tensor.modeled_decoder import decode_planes

Selection = tuple[slice | Sequence[int] | Array, ...]


class AxisDescription(NamedTuple):
    """How a block decorrelates one axis."""

    transform: str
    """One of "svd", "dct", "wavelet", "prediction" and "none"."""
    singular_vectors: Array | None = None
    """For "svd": float64 [vector, position along the axis], orthonormal, the strongest first."""


def _decompress_samples(chunk: bytes, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    count = math.prod(shape)
    data = decompress_bytes(chunk[1:], count * dtype.itemsize, "a block")
    if len(data) != count * dtype.itemsize:
        raise CorruptFileError(f"a block of {count:,} samples of {dtype} has {len(data):,} bytes")
    if chunk[0] == BlockMethod.BYTE_PLANES:
        return ByteReader(data, "a block").read_byte_planes(dtype, count).reshape(shape).copy()
    return np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype).reshape(shape)


def _select_samples(block: Array, selection: Selection) -> Array:
    for axis, indices in enumerate(selection):
        block = block[(slice(None),) * axis + (indices,)]
    return block


def _decode_modeled(
    chunk: bytes, shape: tuple[int, ...], dtype: np.dtype, nodata: np.generic | None, selection: Selection
) -> Array:
    """Decode only the planes that the selection needs along the first axis of the stack."""
    modeled = read_modeled_block(chunk, shape, dtype)
    arrangement = modeled.header.arrangement
    axis = arrangement.axis_order[0]
    positions = np.arange(shape[axis])[selection[axis]]
    if len(arrangement.shape) == 2 or not 0 < len(positions) < shape[axis]:
        return _select_samples(arrangement.restore_block(decode_planes(modeled, dtype, nodata, None)), selection)
    selected = arrangement._replace(block_shape=(*shape[:axis], len(positions), *shape[axis + 1 :]))
    block = selected.restore_block(decode_planes(modeled, dtype, nodata, positions))
    return _select_samples(block, (*selection[:axis], slice(None), *selection[axis + 1 :]))


def _decode_parts(
    chunk: bytes, shape: tuple[int, ...], dtype: np.dtype, nodata: np.generic | float | None, selection: Selection
) -> Array:
    axis, parts = read_split_block(chunk, shape)
    selected = [np.arange(length)[indices] for length, indices in zip(shape, selection, strict=True)]
    output = np.empty(tuple(map(len, selected)), dtype)
    for part in parts:
        positions = selected[axis] - part.start
        (output_indices,) = np.nonzero((positions >= 0) & (positions < part.shape[axis]))
        if len(output_indices):
            part_selection = (*selection[:axis], _simplify_indices(positions[output_indices]), *selection[axis + 1 :])
            samples = decode_block(part.chunk, part.shape, dtype, nodata, part_selection)
            output[(slice(None),) * axis + (_simplify_indices(output_indices),)] = samples
    return output


def _simplify_indices(indices: Array) -> slice | Array:
    """Return a slice for consecutive indices, since numpy copies it faster."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices


def decode_block(
    chunk: bytes,
    shape: tuple[int, ...],
    dtype: np.dtype,
    nodata: np.generic | float | None,
    selection: Selection | None = None,
) -> Array:
    """Decode a block, or the outer product of the indices that `selection` has for each axis."""
    selection = selection or (slice(None),) * len(shape)
    method = read_block_method(chunk)
    if method == BlockMethod.SPLIT:
        return _decode_parts(chunk, shape, dtype, nodata, selection)
    if method == BlockMethod.MODELED:
        block = _decode_modeled(chunk, shape, get_storage_dtype(dtype), cast_to_sample(nodata, dtype), selection)
    else:
        block = _select_samples(_decompress_samples(chunk, shape, get_storage_dtype(dtype)), selection)
    return block != 0 if dtype.kind == "b" else block


def _describe_parts(chunk: bytes, shape: tuple[int, ...], dtype: np.dtype) -> tuple[AxisDescription, ...]:
    """Describe the first part. Along the axis of the split, each part's singular vectors are 0 in the others."""
    axis, parts = read_split_block(chunk, shape)
    descriptions = [describe_block(part.chunk, part.shape, dtype) for part in parts]
    ranked_vectors = [
        (rank, np.pad(vector, (part.start, shape[axis] - part.start - len(vector))))
        for part, description in zip(parts, descriptions, strict=True)
        if (vectors := description[axis].singular_vectors) is not None
        for rank, vector in enumerate(vectors)
    ]
    if not ranked_vectors:
        return descriptions[0]
    ranked_vectors.sort(key=lambda pair: pair[0])
    svd = AxisDescription("svd", np.array([vector for _, vector in ranked_vectors]))
    return (*descriptions[0][:axis], svd, *descriptions[0][axis + 1 :])


def _describe_transform(transform: AxisTransform, length: int) -> AxisDescription:
    if transform.vectors:
        return AxisDescription("svd", build_axis_basis(length, transform.vectors)[: len(transform.vectors)])
    names = {TransformType.NONE: "none", TransformType.MATRIX: "dct", TransformType.WAVELET: "wavelet"}
    return AxisDescription(names[transform.transform_type])


def describe_block(chunk: bytes, shape: tuple[int, ...], dtype: np.dtype) -> tuple[AxisDescription, ...]:
    """Describe the transform of each axis, from the block's header alone."""
    descriptions = [AxisDescription("none")] * len(shape)
    method = read_block_method(chunk)
    if method == BlockMethod.SPLIT:
        return _describe_parts(chunk, shape, dtype)
    if method != BlockMethod.MODELED:
        return tuple(descriptions)
    header = read_modeled_block(chunk, shape, get_storage_dtype(dtype)).header
    layer = header.layer
    arranged_shape = header.arrangement.shape
    for index, axis in enumerate(header.arrangement.axis_order):
        is_plane_axis = index >= len(arranged_shape) - 2
        if isinstance(layer, PredictiveLayer):
            reads_planes = (TAPS[layer.predictor.taps, 0] != CURRENT_PLANE).any()
            if shape[axis] > 1 and (is_plane_axis or reads_planes):
                descriptions[axis] = AxisDescription("prediction")
        elif layer and is_plane_axis and header.arrangement.fold_width:
            descriptions[axis] = _describe_transform(layer.transforms[-1]._replace(vectors=()), shape[axis])
        elif layer:
            descriptions[axis] = _describe_transform(layer.transforms[index], shape[axis])
    return tuple(descriptions)
