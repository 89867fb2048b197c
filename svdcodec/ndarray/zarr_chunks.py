"""A Zarr chunk as an .svdi file: what the codecs for Zarr's two formats share."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from svdcodec.base.arrays import Array, cast_to_sample
from svdcodec.base.image_data import Volume
from svdcodec.base.options import DEFAULT_EFFORT, EncodeOptions, check_integer
from svdcodec.base.raster import RASTER_DTYPE_CODES, get_dtype_code
from svdcodec.errors import CorruptFileError
from svdcodec.format.axes import resolve_axes
from svdcodec.format.container import open_svdi, translate_memory_error
from svdcodec.format.header import DTYPE_CODES
from svdcodec.ndarray.folded_chunks import decode_folded_chunk, read_folding
from svdcodec.ndarray.frames import open_frames
from svdcodec.ndarray.lattice import snap_to_lattice
from svdcodec.ndarray.reader import ArrayReader
lazy from svdcodec.ndarray.encoder import encode_image


def _get_stored_dtype(dtype: np.dtype) -> np.dtype:
    if dtype.kind in "Mm":
        return np.dtype(np.int64).newbyteorder(dtype.byteorder)
    if get_dtype_code(dtype) not in DTYPE_CODES:
        raise TypeError(f"svdi stores numbers, booleans and times, not {dtype}: use another codec for this array")
    return dtype


@dataclass(frozen=True, kw_only=True)
class ChunkCodec:
    max_error: float | None = None
    """The largest error in any sample, however often it is rewritten. Without it, every bit is kept."""
    nodata: float | None = None
    """A value that stays exact, and that no other sample becomes."""
    channel_axis: int | None = None
    """The axis that holds the bands. It names the chunk's axes, and is not needed for a good size."""
    effort: int = DEFAULT_EFFORT

    def __post_init__(self) -> None:
        EncodeOptions(max_error=self.max_error, effort=self.effort)
        if self.channel_axis is not None:
            check_integer("channel_axis", self.channel_axis, -64, 63)
        if self.nodata is not None and not math.isfinite(self.nodata):
            object.__setattr__(self, "nodata", None)  # those stay exact anyway, and JSON cannot hold them
        for name, value in self.get_configuration().items():  # nor can it hold numpy's scalars
            object.__setattr__(self, name, np.asarray(value).item())

    def get_configuration(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def check_array(self, dtype: np.dtype, dimension_count: int) -> None:
        """Raise unless such chunks can be stored."""
        stored_dtype = _get_stored_dtype(dtype)
        if self.channel_axis is not None:
            check_integer("channel_axis", self.channel_axis, -dimension_count, dimension_count - 1)
        if self.nodata is not None and cast_to_sample(self.nodata, stored_dtype) is None:
            raise ValueError(f"nodata={self.nodata} is not a value of {dtype}")

    def _choose_axes(self, shape: tuple[int, ...], is_transposed: bool) -> str:
        if self.channel_axis is None or len(shape) < 3:
            return "zyx" if len(shape) == 3 and shape[2] >= shape[0] else resolve_axes(shape, None)
        channel_axis = self.channel_axis % len(shape)
        return resolve_axes(shape, None, len(shape) - 1 - channel_axis if is_transposed else channel_axis)

    def encode_chunk(self, chunk: Array, fill_value: Any = None, is_transposed: bool = False) -> bytes:
        """With `is_transposed`, the file holds `chunk.T`, which is how a Fortran-order array lies in memory."""
        self.check_array(chunk.dtype, chunk.ndim)
        samples = np.atleast_1d(chunk.T if is_transposed else chunk).view(_get_stored_dtype(chunk.dtype))
        reserved_values = []
        if get_dtype_code(samples.dtype) in RASTER_DTYPE_CODES:
            candidates = (cast_to_sample(value, samples.dtype) for value in (self.nodata, fill_value))
            reserved_values = [value for value in candidates if value is not None and np.isfinite(value)]
            if self.max_error and samples.dtype.kind != "b":
                samples = snap_to_lattice(samples, self.max_error, reserved_values).astype(chunk.dtype, copy=False)
        nodata = max(reserved_values, key=lambda value: np.count_nonzero(samples == value), default=None)
        volume = Volume(samples, self._choose_axes(samples.shape, is_transposed), nodata=nodata)
        return encode_image(volume, EncodeOptions(lossless=True, effort=self.effort, threads=1))


@translate_memory_error()
def decode_chunk(data: bytes, dtype: np.dtype | None = None, shape: tuple[int, ...] | None = None) -> Array:
    """Return the chunk in C order. Given its array's `dtype` and `shape`, refuse any other before decoding."""
    with open_svdi(data) as file:
        file.check_complete()
        frames = open_frames(file, threads=1)
        folding = read_folding(file.header, frames.file_metadata)
        reader = ArrayReader(frames, palette_indices=True)
        stored_dtype = _get_stored_dtype(folding.dtype) if folding else reader.dtype
        stored_shape = folding.shape if folding else reader.grid.shape
        if dtype is not None:
            is_same_dtype = get_dtype_code(stored_dtype) == get_dtype_code(_get_stored_dtype(dtype))
            if not is_same_dtype or (stored_shape or (1,)) != (shape or (1,)):
                raise CorruptFileError(
                    f"the chunk is {stored_shape} of {stored_dtype}, but its array needs {shape} of {dtype}"
                )
        samples = (
            decode_folded_chunk(file, folding).view(stored_dtype) if folding else reader.decode_array(None, 1, None)
        )
    if dtype is None:
        return samples
    return samples.astype(_get_stored_dtype(dtype), copy=False).view(dtype).reshape(shape)
