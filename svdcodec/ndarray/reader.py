"""Read any file as one N-dimensional array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.image_data import ArraySource, Volume
from svdcodec.base.raster import PALETTE_KEYS, Raster, get_transparency
from svdcodec.base.rect import Rect
from svdcodec.base.text import Option, OptionMessage
from svdcodec.decoder.options import check_reduction, resolve_bands, resolve_region
from svdcodec.format.chunk_grid import ChunkGrid
from svdcodec.format.header import NO_CHANNEL_AXIS, Header
from svdcodec.ndarray.frames import FrameReader, TensorFrameReader


def get_image_grid(header: Header) -> ChunkGrid:
    """Describe one image's stored samples and tiles as an array."""
    shape = [header.height, header.width]
    chunk_shape = list(map(min, header.tile_shape, shape, strict=True))
    axes = ["y", "x"]
    if header.channel_axis != NO_CHANNEL_AXIS:
        shape.insert(header.channel_axis, header.channels)
        chunk_shape.insert(header.channel_axis, header.channels)
        axes.insert(header.channel_axis, "c")
    return ChunkGrid(tuple(shape), tuple(chunk_shape), "".join(axes))


def expand_palette_grid(grid: ChunkGrid, frames: FrameReader, frame_indices: Sequence[int]) -> ChunkGrid:
    """Replace the channels of palette indices by those of their colours."""
    has_alpha = frames.get_header(frame_indices[0]).alpha or any(
        get_transparency(Raster(np.empty(0), "palette", metadata=frames.read_metadata(index))) is not None
        for index in frame_indices
    )
    axis = grid.find_axis("c")
    if axis is None:
        return ChunkGrid((*grid.shape, 3 + has_alpha), (*grid.chunk_shape, 3 + has_alpha), grid.axes + "c")
    shape, chunk_shape = (
        (*lengths[:axis], 3 + has_alpha, *lengths[axis + 1 :]) for lengths in (grid.shape, grid.chunk_shape)
    )
    return ChunkGrid(shape, chunk_shape, grid.axes)


class ArrayReader:
    def __init__(self, frames: FrameReader, palette_indices: bool = False) -> None:
        self.frames = frames
        self.header = header = frames.file.header
        if header.is_sequence and not header.has_uniform_frames:
            raise ValueError(
                OptionMessage(
                    t"the file's {len(frames):,} frames differ in size or type, so they are not one array: "
                    t"choose one with {Option('frame')}"
                )
            )
        self.grid = header.grid or get_image_grid(header)
        """Of the decoded array."""
        self.expands_palette = header.colour == "palette" and not palette_indices
        if self.expands_palette:
            self.grid = expand_palette_grid(self.grid, frames, range(len(frames) if header.is_sequence else 1))
        self.dtype = header.dtype.newbyteorder(">") if header.big_endian else header.dtype

    def describe_volume(self, samples: ArraySource) -> Volume:
        """Pair decoded samples with their axes, colour, metadata and nodata."""
        header = self.header
        metadata = self.frames.file_metadata
        if not self.expands_palette:
            return Volume(samples, self.grid.axes, header.colour, header.alpha, metadata, header.nodata)
        metadata = {key: value for key, value in metadata.items() if key not in PALETTE_KEYS}
        return Volume(samples, self.grid.axes, "rgb", self.grid.get_length("c") == 4, metadata)

    def _check_size(self, selection: Sequence[Sequence[int]]) -> None:
        lengths = list(map(len, selection))
        height, width = (1 if axis is None else lengths[axis] for axis in map(self.grid.find_axis, "yx"))
        plane_count = math.prod(lengths[axis] for axis in self.grid.stack_axes)
        self.header.check_pixel_count(Rect(0, 0, width, height), self.frames.max_pixels, plane_count)

    def _decode_plane(self, plane_index: int, rect: Rect, channels: Sequence[int], reduce: int) -> Array:
        options: dict[str, Any] = {"region": rect, "reduce": reduce}
        if self.header.colour != "palette":
            return np.atleast_3d(self.frames.decode_frame(plane_index, bands=channels, **options).samples)
        pixels = np.atleast_3d(self.frames.decode_frame(plane_index, colours=self.expands_palette, **options).samples)
        # Only some frames may have transparent entries.
        opaque_padding = [(0, 0), (0, 0), (0, self.grid.get_length("c") - pixels.shape[2])]
        return np.pad(pixels, opaque_padding, constant_values=255)[..., list(channels)]

    def _decode_by_plane(self, selection: Sequence[Sequence[int]], reduce: int) -> Array:
        grid = self.grid
        rows, columns, channels = (range(1) if axis is None else selection[axis] for axis in map(grid.find_axis, "yxc"))
        rect = Rect(
            min(columns[0], columns[-1]),
            min(rows[0], rows[-1]),
            max(columns[0], columns[-1]) + 1,
            max(rows[0], rows[-1]) + 1,
        )
        assert isinstance(rows, range) and isinstance(columns, range)
        shape = [
            -(-len(indices) // reduce) if axis in map(grid.find_axis, "yx") else len(indices)
            for axis, indices in enumerate(selection)
        ]
        output = np.empty(shape, self.header.dtype)
        planes = output.transpose(*grid.stack_axes, *grid.image_axes)
        stack_shape = [grid.shape[axis] for axis in grid.stack_axes]
        for output_position in np.ndindex(planes.shape[: len(stack_shape)]):
            position = [selection[axis][index] for axis, index in zip(grid.stack_axes, output_position, strict=True)]
            plane_index = int(np.ravel_multi_index(position, stack_shape)) if position else 0
            plane = self._decode_plane(plane_index, rect, channels, reduce)[:: rows.step, :: columns.step]
            planes[output_position] = plane.reshape(planes.shape[len(stack_shape) :])
        return output

    def decode_selection(self, selection: Sequence[Sequence[int]], reduce: int = 1) -> Array:
        """Return the outer product of `selection`, which has the indices along each axis: for y and x, ranges."""
        if not all(map(len, selection)):
            return np.empty(tuple(map(len, selection)), self.dtype)
        self._check_size(selection)
        if isinstance(self.frames, TensorFrameReader) and reduce == 1 and not self.expands_palette:
            samples = self.frames.decoder.decode_selection(selection)
        else:
            samples = self._decode_by_plane(selection, reduce)
        return samples.astype(self.dtype, copy=False)

    def decode_array(self, region: Sequence[int] | None, reduce: int, bands: Sequence[int] | None) -> Array:
        """Apply the options of `svdcodec.decode` to every plane."""
        check_reduction(reduce)
        if reduce > 1 and self.header.colour == "palette" and not self.expands_palette:
            raise ValueError(f"palette indices cannot be averaged, so palette_indices excludes reduce={reduce}")
        channels = resolve_bands(bands, self.grid.get_length("c"))
        selection = self.grid.select_image(resolve_region(region, self.header.rect), channels)
        return self.decode_selection(selection, reduce)
