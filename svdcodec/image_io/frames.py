"""One frame of an animation, a stack or a multi-page file."""

from dataclasses import replace
from typing import overload

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.changes import find_changed_rect
from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.raster import Raster
from svdcodec.base.rect import Rect
from svdcodec.base.text import Option, OptionMessage
from svdcodec.format.chunk_grid import ChunkGrid


def check_frame_index(frame: int, frame_count: int) -> None:
    if not 0 <= frame < frame_count:
        message = t"there is no frame {frame}: {Option('frame')} goes from 0 to {frame_count - 1} in this file"
        raise ValueError(OptionMessage(message))


@overload
def select_frame(image: ImageData, frame: int) -> Raster: ...
@overload
def select_frame(image: ImageData, frame: int | None) -> ImageData: ...
def select_frame(image: ImageData, frame: int | None) -> ImageData:
    """Return the Raster at index `frame`, or the whole image if that is None."""
    if frame is None:
        return image
    if isinstance(image, Volume):
        return _select_plane(image, frame)
    if isinstance(image, FrameSequence):
        check_frame_index(frame, len(image.frames))
        raster = image.frames[frame]
        return replace(raster, metadata=image.metadata | raster.metadata)
    check_frame_index(frame, 1)
    return image


def count_planes(volume: Volume) -> int:
    """Return how many frames `select_frame` finds in the volume."""
    return _create_grid(volume).plane_count


def _create_grid(volume: Volume) -> ChunkGrid:
    """The decoder numbers planes by the same class, so an index selects the same samples in both directions."""
    shape = tuple(volume.samples.shape)
    return ChunkGrid(shape, shape, volume.axes)


def _select_plane(volume: Volume, frame: int) -> Raster:
    grid = _create_grid(volume)
    check_frame_index(frame, grid.plane_count)
    positions = grid.locate_plane(frame)
    plane = np.asarray(volume.samples[tuple(positions.get(axis, slice(None)) for axis in range(len(grid.shape)))])
    plane = plane.transpose([sorted(grid.image_axes).index(axis) for axis in grid.image_axes])
    samples = np.ascontiguousarray(np.atleast_2d(plane), plane.dtype.newbyteorder("="))
    if samples.ndim == 2 and volume.colour not in ("grey", "palette"):
        return Raster(samples, metadata=volume.metadata, nodata=volume.nodata)
    return Raster(samples, volume.colour, volume.alpha, volume.metadata, volume.nodata)


def choose_frame_rect(previous_samples: Array | None, samples: Array) -> Rect:
    """Return what an animation's frame stores: all if it has no previous frame, else the change, or else one pixel."""
    if previous_samples is None:
        return Rect(0, 0, samples.shape[1], samples.shape[0])
    rect = find_changed_rect(previous_samples, samples)
    return rect if all(rect.shape) else Rect(0, 0, 1, 1)
