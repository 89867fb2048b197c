"""Decode the Zarr chunks that version 1.0.0 wrote. It folded each chunk into a 2-D image with bands."""

import json
import math
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.options import check_integer
from svdcodec.base.raster import RASTER_DTYPE_CODES, get_dtype_code
from svdcodec.decoder.image import decode_raster
from svdcodec.errors import CorruptFileError
from svdcodec.format.container import SvdiFile
from svdcodec.format.header import Header
from svdcodec.format.metadata import Metadata

TEXT_KEY = "chunk"


class Folding(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    band_count: int
    band_stride: int
    """The distance from one band to the next in the flattened chunk."""


def _get_half_dtype(dtype: np.dtype) -> np.dtype:
    """Return the type of the image's channels: the chunk's own, or half of it."""
    if get_dtype_code(dtype) in RASTER_DTYPE_CODES:
        return dtype.newbyteorder("=")
    if dtype.kind not in "iuMmc":
        raise TypeError(dtype)
    return np.dtype(f"f{dtype.itemsize // 2}" if dtype.kind == "c" else "i4")


def read_folding(header: Header, metadata: Metadata) -> Folding | None:
    """Return None if the file is not such a chunk."""
    if TEXT_KEY not in metadata.get("text", {}):
        return None
    try:
        dtype_name, lengths, band_stride = json.loads(metadata["text"][TEXT_KEY])
        dtype = np.dtype(dtype_name)
        shape = tuple(check_integer("a length", length, 1) for length in lengths)
        check_integer("the stride", band_stride, 1)
        half_dtype = _get_half_dtype(dtype)
    except TypeError, ValueError:
        raise CorruptFileError("its description of a Zarr chunk is not valid") from None
    band_count, remainder = divmod(header.channels * half_dtype.itemsize, dtype.itemsize)
    sample_count = math.prod(shape)
    padding = header.height * header.width * band_count - sample_count
    is_consistent = half_dtype == header.dtype and not remainder and 0 <= padding < header.width * band_count
    if not is_consistent or sample_count % (band_count * band_stride):
        raise CorruptFileError(f"its image cannot hold a Zarr chunk of {shape}")
    return Folding(dtype, shape, band_count, band_stride)


def decode_folded_chunk(file: SvdiFile, folding: Folding) -> Array:
    image = decode_raster(file, threads=1).samples
    samples = image.ravel().view(folding.dtype.newbyteorder("="))[: math.prod(folding.shape)]
    samples = samples.reshape(-1, folding.band_stride, folding.band_count).swapaxes(1, 2)
    return samples.astype(folding.dtype, order="C", copy=False).reshape(folding.shape)
