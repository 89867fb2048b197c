"""`svdcodec.open`: an array that decodes only the chunks that an index needs."""

import io
import math
import operator
import os
import weakref
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from svdcodec.base.arrays import Array
from svdcodec.base.image_data import Volume
from svdcodec.format.container import FileSource, SvdiFile, open_svdi, translate_memory_error
from svdcodec.format.header import MAX_PIXELS
from svdcodec.format.metadata import Metadata
from svdcodec.ndarray.frames import open_frames
from svdcodec.ndarray.reader import ArrayReader


def _expand_ellipsis(key: Any, dimension_count: int) -> list[Any]:
    entries = list(key) if isinstance(key, tuple) else [key]
    ellipsis_positions = [position for position, entry in enumerate(entries) if entry is Ellipsis]
    indexed_count = sum(entry is not None and entry is not Ellipsis for entry in entries)
    if len(ellipsis_positions) > 1:
        raise IndexError("an index can have only one ellipsis")
    if indexed_count > dimension_count:
        raise IndexError(f"{indexed_count} indices are too many for an array of {dimension_count} dimensions")
    position = ellipsis_positions[0] if ellipsis_positions else len(entries)
    entries[position : position + 1] = [slice(None)] * (dimension_count - indexed_count)
    return entries


class LazyArray:
    """A read-only array with numpy's basic indexing. It can be shared by threads, forked and pickled."""

    def __init__(
        self,
        source: FileSource | SvdiFile,
        palette_indices: bool = False,
        max_pixels: int = MAX_PIXELS,
        threads: int | None = None,
    ) -> None:
        self._source = os.path.abspath(source) if isinstance(source, str | os.PathLike) else source
        self._options = (palette_indices, max_pixels, threads)
        self._open_reader()
        grid = self._reader.grid
        header = self._reader.header
        self.shape = grid.shape
        self.chunks = grid.chunk_shape
        """The shape of the parts that are decoded independently."""
        self.axes = grid.axes
        self.dtype = self._reader.dtype
        self.nodata = None if header.nodata is None or self._reader.expands_palette else header.nodata.item()

    def _open_reader(self) -> None:
        palette_indices, max_pixels, threads = self._options
        source = self._source
        stream = open(source, "rb", buffering=0) if isinstance(source, str) else io.BytesIO()  # noqa: SIM115
        self._close_stream = weakref.finalize(self, stream.close)
        if isinstance(source, SvdiFile):
            file = source
        else:
            with open_svdi(stream if isinstance(source, str) else source) as file:  # it closes neither
                file.check_complete()
        self._reader = ArrayReader(open_frames(file, max_pixels=max_pixels, threads=threads), palette_indices)
        self._process_id = os.getpid()

    @property
    def metadata(self) -> Metadata:
        return self._reader.frames.file_metadata

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"<svdcodec.LazyArray shape={self.shape} dtype={self.dtype} axes={self.axes!r} chunks={self.chunks}>"

    def _select_axis(self, axis: int, entry: Any) -> range:
        length = self.shape[axis]
        if isinstance(entry, slice):
            return range(length)[entry]
        if isinstance(entry, bool | np.bool_) or np.ndim(entry) or not hasattr(entry, "__index__"):
            raise TypeError(f"an index must be an integer, a slice, ... or None, not {entry!r:.80}")
        index = operator.index(entry)
        if not -length <= index < length:
            raise IndexError(f"index {index} is out of range for axis {axis} ({self.axes[axis]}) of length {length}")
        return range(index % length, index % length + 1)

    @translate_memory_error()
    def __getitem__(self, key: Any) -> Any:
        if not self._close_stream.alive:
            raise ValueError("the array is closed")
        if self._process_id != os.getpid():  # a forked process would share its parent's file position
            self._open_reader()
        entries = _expand_ellipsis(key, self.ndim)
        axis_entries = [entry for entry in entries if entry is not None]
        samples = self._reader.decode_selection([self._select_axis(*pair) for pair in enumerate(axis_entries)])
        return samples[
            tuple(None if entry is None else slice(None) if isinstance(entry, slice) else 0 for entry in entries)
        ]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("decoding a LazyArray makes a new array, so copy=False cannot be met")
        return np.asarray(self[...], dtype)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        source = self._source if isinstance(self._source, str) else self._reader.frames.file.read_all()
        return type(self), (source, *self._options)

    def to_volume(self) -> Volume:
        """Pair this array with its file's description of the samples."""
        return self._reader.describe_volume(self)

    def close(self) -> None:
        """Close the file, if this array opened it."""
        self._close_stream()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_array(
    source: FileSource, *, palette_indices: bool = False, max_pixels: int = MAX_PIXELS, threads: int | None = None
) -> LazyArray:
    """Open an .svdi file as a lazy array, with the shape and type that `decode` gives.

    Args:
        palette_indices: Give a palette image's indices instead of its colours.
        max_pixels: Refuse an index that selects more.
        threads: SVDI_THREADS or all cores by default.
    """
    return LazyArray(source, palette_indices, max_pixels, threads)
