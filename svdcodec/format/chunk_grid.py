"""The division of an N-dimensional array into chunks."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.rect import Rect
from svdcodec.errors import CorruptFileError, ImageTooLargeError
from svdcodec.format.byte_io import ByteReader, encode_length_prefixed, encode_varints

MAX_DIMENSIONS = 32
MAX_AXIS_LENGTH = 1 << 40


class AxisOverlap(NamedTuple):
    """The part of a selection along one axis that lies in one chunk."""

    chunk_position: int
    in_chunk: slice | list[int]
    in_output: slice | list[int]


class ChunkOverlap(NamedTuple):
    chunk_index: int
    in_chunk: tuple[slice | list[int], ...]
    in_output: tuple[slice | list[int], ...]


def find_channel_axis(axes: str) -> int | None:
    """Return the index of `s` or, without one, of `c`: in OME, `s` holds the colours of each channel `c`."""
    return next((axes.lower().index(letter) for letter in "sc" if letter in axes.lower()), None)


def is_image_axes(axes: str) -> bool:
    """Return whether an array with these axes is one 2-D image, with or without channels."""
    return axes.lower().replace("s", "c") in ("yx", "yxc", "ycx", "cyx")


@dataclass(frozen=True, slots=True)
class ChunkGrid:
    """Chunks are numbered in C order. Those at the end of an axis are clipped to the array."""

    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    axes: str
    """One ASCII letter for each dimension."""

    def __post_init__(self) -> None:
        if not all(1 <= step <= length for step, length in zip(self.chunk_shape, self.shape, strict=True)):
            raise CorruptFileError(f"chunks of {self.chunk_shape} do not suit the shape {self.shape}")
        if not (self.axes.isascii() and self.axes.isalpha()):
            raise CorruptFileError(f"the axes {self.axes!r} are not ASCII letters")
        if len(self.shape) > MAX_DIMENSIONS or max(self.shape) > MAX_AXIS_LENGTH:
            raise ImageTooLargeError(
                f"the array's shape is {self.shape}; the format's limits are {MAX_DIMENSIONS} dimensions "
                f"and {MAX_AXIS_LENGTH:,} entries on an axis"
            )

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """The chunk count along each axis."""
        return tuple(-(-length // step) for length, step in zip(self.shape, self.chunk_shape, strict=True))

    @property
    def chunk_count(self) -> int:
        return math.prod(self.grid_shape)

    def find_axis(self, letter: str) -> int | None:
        """Return the index of the axis `y` or `x`, or of the channel axis for `c`."""
        if letter == "c":
            return find_channel_axis(self.axes)
        index = self.axes.lower().find(letter)
        return None if index < 0 else index

    def get_length(self, letter: str) -> int:
        axis = self.find_axis(letter)
        return 1 if axis is None else self.shape[axis]

    @property
    def image_axes(self) -> list[int]:
        """The indices of the y, x and channel axes that the array has, in that order."""
        return [axis for axis in map(self.find_axis, "yxc") if axis is not None]

    @property
    def stack_axes(self) -> list[int]:
        """The indices of all other axes."""
        image_axes = self.image_axes
        return [axis for axis in range(len(self.shape)) if axis not in image_axes]

    @property
    def plane_count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.stack_axes)

    def locate_plane(self, plane_index: int) -> dict[int, int]:
        """Return a y-x plane's position on each of `stack_axes`. Planes are numbered in C order."""
        positions = {}
        for axis in reversed(self.stack_axes):
            plane_index, positions[axis] = divmod(plane_index, self.shape[axis])
        return positions

    def select_image(self, rect: Rect, channels: Sequence[int]) -> list[Sequence[int]]:
        """Return the indices along each axis that select `rect` and `channels` from every plane."""
        selection: list[Sequence[int]] = list(map(range, self.shape))
        image_indices = (range(rect.top, rect.bottom), range(rect.left, rect.right), channels)
        for axis, indices in zip(map(self.find_axis, "yxc"), image_indices, strict=True):
            if axis is not None:
                selection[axis] = indices
            elif len(indices) > 1:
                raise ValueError(f"bands={list(indices)} needs a channel axis, and the axes are {self.axes!r}")
        return selection

    def get_chunk_slices(self, chunk_index: int) -> tuple[slice, ...]:
        positions = np.unravel_index(chunk_index, self.grid_shape)
        return tuple(
            slice(int(position) * step, min((int(position) + 1) * step, length))
            for position, step, length in zip(positions, self.chunk_shape, self.shape, strict=True)
        )

    def get_chunk_shape(self, chunk_index: int) -> tuple[int, ...]:
        return tuple(span.stop - span.start for span in self.get_chunk_slices(chunk_index))

    def find_chunks(self, selection: Sequence[Sequence[int]]) -> Iterator[ChunkOverlap]:
        """Yield the chunks that hold the outer product of `selection`, which has the indices along each axis."""
        grid_shape = self.grid_shape
        for overlaps in itertools.product(*map(_split_indices, selection, self.chunk_shape, strict=True)):
            positions, in_chunk, in_output = zip(*overlaps, strict=True)
            yield ChunkOverlap(int(np.ravel_multi_index(positions, grid_shape)), in_chunk, in_output)

    def to_bytes(self) -> bytes:
        return encode_length_prefixed(self.axes.encode()) + encode_varints(*self.shape, *self.chunk_shape)


def _split_indices(indices: Sequence[int], chunk_length: int) -> list[AxisOverlap]:
    if isinstance(indices, range) and indices.step > 0:
        return list(_split_range(indices, chunk_length))
    positions, offsets = np.divmod(np.asarray(indices, np.int64), chunk_length)
    order = np.argsort(positions, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(positions[order])) + 1) if len(order) else []
    return [AxisOverlap(int(positions[group[0]]), offsets[group].tolist(), group.tolist()) for group in groups]


def _split_range(indices: range, chunk_length: int) -> Iterator[AxisOverlap]:
    start = 0
    while start < len(indices):
        position, offset = divmod(indices[start], chunk_length)
        count = min(len(range(offset, chunk_length, indices.step)), len(indices) - start)
        in_chunk = slice(offset, offset + (count - 1) * indices.step + 1, indices.step)
        yield AxisOverlap(position, in_chunk, slice(start, start + count))
        start += count


def to_outer_index(selection: Sequence[slice | Sequence[int]], shape: Sequence[int]) -> tuple[slice | Array, ...]:
    """Return a numpy index that applies each entry of `selection` to its own axis of an array of `shape`."""
    if all(isinstance(entry, slice) for entry in selection):
        return tuple(selection)  # type: ignore[arg-type]
    pairs = zip(selection, shape, strict=True)
    return np.ix_(*(range(length)[entry] if isinstance(entry, slice) else entry for entry, length in pairs))


def parse_chunk_grid(reader: ByteReader) -> ChunkGrid:
    axes = reader.read_length_prefixed().decode("latin-1")
    if len(axes) > MAX_DIMENSIONS:
        raise ImageTooLargeError(f"the array has {len(axes):,} dimensions; the format's limit is {MAX_DIMENSIONS}")
    shape = tuple(reader.read_varints(len(axes)))
    return ChunkGrid(shape, tuple(reader.read_varints(len(axes))), axes)
