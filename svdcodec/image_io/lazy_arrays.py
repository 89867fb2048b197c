"""Reading and writing stacks that may be larger than memory."""

import math
import operator
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.image_data import ArraySource

MAX_BLOCK_BYTES = 1 << 27
"""Larger stacks are read on demand, and written in blocks of at most this size."""


def count_bytes(samples: ArraySource) -> int:
    return math.prod(samples.shape) * samples.dtype.itemsize


def make_native(samples: Any) -> Array:
    """Return the samples in C order and native byte order, without a copy if they are so already."""
    return np.asarray(samples, samples.dtype.newbyteorder("="), order="C")


class LazyList[T](Sequence[T]):
    """A sequence whose items are computed on each access."""

    def __init__(self, length: int, get_item: Callable[[int], T]) -> None:
        self._indices = range(length)
        self._get_item = get_item

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[T]:
        return map(self._get_item, self._indices)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return [self._get_item(index) for index in self._indices[key]]
        return self._get_item(self._indices[key])


@dataclass(frozen=True, slots=True)
class ComputedArray:
    """An array whose parts a function reads. The function gets one integer or slice for each axis."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read_part: Callable[[tuple[Any, ...]], Array]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any, /) -> Array:
        items = [item if item is ... or isinstance(item, slice) else operator.index(item) for item in np.index_exp[key]]
        fill_index = items.index(...) if ... in items else len(items)
        items[fill_index : fill_index + 1] = [slice(None)] * (self.ndim - len(items) + (... in items))
        return self.read_part(tuple(items))

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)


class PlaneCache:
    """Reads parts of a stack of compressed planes, and decodes no plane again for another part of it.

    An encoder reads chunks that cut through many planes, so decoded planes are kept in a temporary file.
    """

    def __init__(
        self, outer_shape: Sequence[int], plane_shape: Sequence[int], dtype: np.dtype, decode: Callable[[int], Array]
    ) -> None:
        self._plane_indices = np.arange(math.prod(outer_shape)).reshape(outer_shape)
        self._placeholder = np.broadcast_to(np.zeros((), dtype), plane_shape)
        self._decode = decode
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._offsets: dict[int, int] = {}

    def read_part(self, key: tuple[Any, ...]) -> Array:
        indices = np.asarray(self._plane_indices[key[: self._plane_indices.ndim]])
        plane_key = key[self._plane_indices.ndim :]
        plane_part = self._placeholder[plane_key]
        part = np.empty(indices.shape + plane_part.shape, plane_part.dtype)
        for position, index in np.ndenumerate(indices):
            with self._lock:
                part[position] = self._get_plane(int(index), plane_part.size < self._placeholder.size)[plane_key]
        return part

    def _get_plane(self, index: int, should_cache: bool) -> Array:
        shape = self._placeholder.shape
        if self._file and index in self._offsets:
            return np.memmap(self._file, self._placeholder.dtype, "r", self._offsets[index], shape)
        plane = self._decode(index).reshape(shape)
        if should_cache:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(len(self._offsets) * plane.nbytes)
            self._file.write(plane.tobytes())
            self._file.flush()
            self._offsets[index] = offset
        return plane


def iter_blocks(samples: ArraySource, min_ndim: int = 0) -> Iterator[Array]:
    """Yield consecutive blocks in C order. Each spans the last `min_ndim` axes, or more if it stays small."""
    shape = samples.shape
    if count_bytes(samples) <= MAX_BLOCK_BYTES or len(shape) <= min_ndim:
        yield np.asarray(samples[(slice(None),) * len(shape)])
        return
    axis = 0
    step_bytes = count_bytes(samples) // shape[0]
    while step_bytes > MAX_BLOCK_BYTES and axis < len(shape) - min_ndim - 1:
        axis += 1
        step_bytes //= shape[axis]
    step = max(MAX_BLOCK_BYTES // step_bytes, 1)
    step = 1 << (step.bit_length() - 1)  # chunked sources have power-of-two chunks, as a rule
    for outer_index in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield np.asarray(samples[(*outer_index, slice(start, start + step))])


def iter_planes(samples: ArraySource, plane_ndim: int) -> Iterator[ArraySource]:
    """Yield the subarrays of the last `plane_ndim` axes in C order. One that is larger than a block stays lazy."""
    plane_shape = samples.shape[-plane_ndim:]
    if math.prod(plane_shape) * samples.dtype.itemsize <= MAX_BLOCK_BYTES:
        for block in iter_blocks(samples, plane_ndim):
            yield from block.reshape(-1, *plane_shape)
        return
    for index in np.ndindex(*samples.shape[:-plane_ndim]):
        yield _select_subarray(samples, index)


def _select_subarray(samples: ArraySource, index: tuple[int, ...]) -> ComputedArray:
    return ComputedArray(samples.shape[len(index) :], samples.dtype, lambda key: np.asarray(samples[index + key]))
