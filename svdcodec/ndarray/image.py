"""Decode any file as the kind of image that it holds: a Raster, a Volume or a FrameSequence."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.raster import Raster
from svdcodec.decoder.image import decode_raster
from svdcodec.format.container import SvdiFile, translate_memory_error
from svdcodec.format.header import MAX_PIXELS, NO_CHANNEL_AXIS
from svdcodec.layouts.registry import get_component_layout
from svdcodec.ndarray.frames import FrameReader, open_frames
from svdcodec.ndarray.lazy_array import LazyArray
from svdcodec.ndarray.reader import ArrayReader


class _LazyFrames(Sequence[Raster]):
    def __init__(self, frames: FrameReader, read_frame: Callable[[int], Raster]) -> None:
        self.frames = frames
        self.read_frame = read_frame

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, key: Any) -> Any:
        indices = range(len(self))[key]
        if isinstance(indices, range):
            return [self[index] for index in indices]
        raster = self.read_frame(indices)
        # Expanding a palette removes keys.
        own_keys = self.frames.read_frame_metadata(indices).keys() & raster.metadata.keys()
        return replace(raster, metadata={key: value for key, value in raster.metadata.items() if key in own_keys})


def _read_frame_outline(frames: FrameReader, index: int) -> Raster:
    header = frames.get_header(index)
    shape = (header.height, header.width, header.channels)[: 2 if header.channel_axis == NO_CHANNEL_AXIS else 3]
    samples = np.broadcast_to(np.zeros((), header.dtype), shape)
    return Raster(samples, header.colour, header.alpha, frames.read_metadata(index), header.nodata)


@translate_memory_error()
def read_outline(file: SvdiFile, frame: int | None = None) -> ImageData:
    """Return what `decode_image` would, from the headers and metadata alone. The samples are zeros in no memory."""
    header = file.header
    frames = open_frames(file, threads=1)
    if frame is not None:
        return _read_frame_outline(frames, frames.resolve_index(frame))
    if header.is_sequence:
        return FrameSequence(
            _LazyFrames(frames, lambda index: _read_frame_outline(frames, index)), frames.file_metadata
        )
    if header.is_single_image or not header.grid:
        return _read_frame_outline(frames, 0)
    header.check_pixel_count(header.rect, 1 << 58, header.grid.plane_count)  # numpy's limit
    samples = np.broadcast_to(np.zeros((), header.dtype), header.grid.shape)
    return Volume(samples, header.grid.axes, header.colour, header.alpha, frames.file_metadata, header.nodata)


@translate_memory_error()
def decode_image(
    file: SvdiFile,
    *,
    region: Sequence[int] | None = None,
    reduce: int = 1,
    rank: int | None = None,
    bands: Sequence[int] | None = None,
    frame: int | None = None,
    partial: bool = False,
    max_pixels: int = MAX_PIXELS,
    threads: int | None = None,
    colours: bool = False,
    padded: bool = False,
) -> ImageData:
    """The options are those of `decode_raster`, and `frame`, which selects one frame or plane as a Raster.

    A whole Volume, and a FrameSequence, decode lazily, so `file` must stay open while they are read.
    """
    header = file.header
    options: dict[str, Any] = {"region": region, "reduce": reduce, "bands": bands, "colours": colours}
    if header.is_single_image and frame in (None, 0, -1):
        return decode_raster(
            file, rank=rank, partial=partial, max_pixels=max_pixels, threads=threads, padded=padded, **options
        )
    if rank is not None:
        get_component_layout(header)  # raises, since only a single image has factors
    if not partial:
        file.check_complete()
    frames = open_frames(file, max_pixels=max_pixels, threads=threads)
    if frame is not None:
        return frames.decode_frame(frame, **options)
    if header.is_sequence:
        return FrameSequence(
            _LazyFrames(frames, lambda index: frames.decode_frame(index, **options)), frames.file_metadata
        )
    reader = ArrayReader(frames, palette_indices=reduce == 1 and bands is None and not colours)
    if region is None and reduce == 1 and bands is None and not reader.expands_palette:
        header.check_pixel_count(header.rect, max_pixels, len(frames))
        return reader.describe_volume(LazyArray(file, True, max_pixels, threads))
    volume = reader.describe_volume(reader.decode_array(region, reduce, bands))
    return volume if bands is None else replace(volume, colour="bands", alpha=False)
