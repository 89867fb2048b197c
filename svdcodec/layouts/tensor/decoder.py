"""The tensor layout's decoder: any selection of an N-dimensional array, from the chunks that it touches."""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.raster import RASTER_DTYPE_CODES, get_dtype_code
from svdcodec.base.rect import Rect
from svdcodec.base.threads import parallel_map
from svdcodec.errors import CorruptFileError
from svdcodec.format.byte_io import ByteReader
from svdcodec.format.chunk_grid import ChunkOverlap, to_outer_index
from svdcodec.format.container import SectionType, SvdiFile
from svdcodec.layouts.tensor.block_decoder import AxisDescription, decode_block, describe_block

CACHE_BYTES = 1 << 28
"""Reading a stack plane by plane would otherwise decode each chunk once for each of its planes."""

type ChunkSelection = tuple[slice | list[int], ...]


def _decode_wide_chunk(chunk: bytes, shape: tuple[int, ...], dtype: np.dtype, selection: ChunkSelection) -> Array:
    reader = ByteReader(chunk, "a chunk")
    minimum = reader.read_byte_planes("u8", 1) if dtype.kind != "c" else None
    first_block = reader.read_length_prefixed()
    second_block = reader.read_length_prefixed()
    reader.check_end()
    half_dtype = np.dtype(f"{'f' if minimum is None else 'u'}{dtype.itemsize // 2}")
    first_half = decode_block(first_block, shape, half_dtype, None, selection)
    if minimum is None:
        halves = np.stack([first_half, decode_block(second_block, shape, half_dtype, None, selection)], -1)
        return np.ascontiguousarray(halves).view(dtype)[..., 0]
    offsets = first_half.astype(np.uint64)
    if second_block:
        offsets |= decode_block(second_block, shape, half_dtype, None, selection).astype(np.uint64) << 32
    return (offsets + minimum).view(dtype)


class TensorDecoder:
    def __init__(self, file: SvdiFile, thread_count: int) -> None:
        assert file.header.grid
        self.file = file
        self.grid = file.header.grid
        self.dtype = file.header.dtype
        self.thread_count = thread_count
        (self._section,) = file.find_sections(SectionType.BLOCK)
        self._is_wide = get_dtype_code(self.dtype) not in RASTER_DTYPE_CODES
        self._cache_capacity = max(1, CACHE_BYTES // (math.prod(self.grid.chunk_shape) * self.dtype.itemsize))
        self._cache = OrderedDict[int, Array | None]()
        """Recently used chunks. One is kept whole only when it is used a second time."""
        self._cache_lock = threading.Lock()

    @contextmanager
    def _name_chunk_in_errors(self, chunk_index: int) -> Iterator[None]:
        try:
            yield
        except CorruptFileError as error:
            spans = ", ".join(f"{span.start}:{span.stop}" for span in self.grid.get_chunk_slices(chunk_index))
            raise CorruptFileError(f"in chunk {chunk_index}, at [{spans}], {error.args[0]}") from None

    def _decode_chunk(self, chunk_index: int, selection: ChunkSelection) -> Array:
        shape = self.grid.get_chunk_shape(chunk_index)
        with self._name_chunk_in_errors(chunk_index):
            chunk = self.file.read_chunk(self._section, chunk_index)
            if self._is_wide:
                return _decode_wide_chunk(chunk, shape, self.dtype, selection)
            return decode_block(chunk, shape, self.dtype, self.file.header.nodata, selection)

    def _decode_overlap(self, overlap: ChunkOverlap) -> Array:
        chunk_index = overlap.chunk_index
        with self._cache_lock:
            is_repeated = chunk_index in self._cache
            samples = self._cache[chunk_index] = self._cache.pop(chunk_index, None)
            if len(self._cache) > self._cache_capacity:
                self._cache.popitem(last=False)
        if not is_repeated:
            return self._decode_chunk(chunk_index, overlap.in_chunk)
        if samples is None:
            samples = self._decode_chunk(chunk_index, (slice(None),) * len(self.grid.shape))
            with self._cache_lock:
                if chunk_index in self._cache:
                    self._cache[chunk_index] = samples
        return samples[to_outer_index(overlap.in_chunk, samples.shape)].copy()

    def decode_selection(self, selection: Sequence[Sequence[int]]) -> Array:
        """Return the outer product of `selection`, which has the indices along each axis."""
        overlaps = list(self.grid.find_chunks(selection))
        if len(overlaps) == 1:
            return np.require(self._decode_overlap(overlaps[0]), self.dtype, ["C", "W"])
        output = np.empty(tuple(map(len, selection)), self.dtype)

        def copy_overlap(overlap: ChunkOverlap) -> None:
            output[to_outer_index(overlap.in_output, output.shape)] = self._decode_overlap(overlap)

        parallel_map(copy_overlap, overlaps, self.thread_count)
        return output

    def decode_rect(self, rect: Rect, channels: Sequence[int], plane_index: int = 0) -> Array:
        """Return [row, column, channel] of one y-x plane. Planes are numbered in C order of the other axes."""
        selection = self.grid.select_image(rect, channels)
        for axis, position in self.grid.locate_plane(plane_index).items():
            selection[axis] = range(position, position + 1)
        samples = self.decode_selection(selection).transpose(*self.grid.stack_axes, *self.grid.image_axes)
        return np.ascontiguousarray(samples).reshape(*rect.shape, len(channels))

    def describe_chunk(self, chunk_index: int) -> tuple[AxisDescription, ...]:
        """Return each axis's transform. A wide type has two blocks, and so no single description."""
        if self._is_wide:
            return ()
        with self._name_chunk_in_errors(chunk_index):
            chunk = self.file.read_chunk(self._section, chunk_index)
            return describe_block(chunk, self.grid.get_chunk_shape(chunk_index), self.dtype)
