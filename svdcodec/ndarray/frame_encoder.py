"""Encode the frames layout. A frame that resembles the previous one stores only the rectangle that changed."""

import io
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, cast_to_sample
from svdcodec.base.changes import find_changed_rect
from svdcodec.base.image_data import FrameSequence, Volume
from svdcodec.base.options import EncodeOptions
from svdcodec.base.raster import Raster, expand_raster
from svdcodec.base.rect import Rect
from svdcodec.base.threads import parallel_map, resolve_thread_count
from svdcodec.encoder.input import EncoderInput
from svdcodec.encoder.selection import encode_raster, prepare_raster
from svdcodec.encoder.tiling import MAX_TILE_SAMPLE_COUNT
from svdcodec.format.byte_io import encode_varints
from svdcodec.format.chunk_grid import ChunkGrid
from svdcodec.format.container import SectionType, SvdiFile, build_metadata_sections, serialize_file
from svdcodec.format.header import MAX_PIXELS, Header, create_grid_header
from svdcodec.format.metadata import Metadata, serialize_metadata
from svdcodec.layouts import registry
from svdcodec.ndarray.frame_syntax import FrameEntry, FrameType, serialize_frame_table

KEY_FRAME_BYTE_RATIO = 16
"""A key frame follows once the frames since the last one take this many times its size, which bounds a seek."""
MAX_REPLACED_FRACTION = 0.5
FRAME_OVERHEAD_BYTES = 16
MAX_SIZE_ATTEMPT_COUNT = 4
_NESTED_KEYS = ("bit_depth", "max_value")
"""The metadata that an encoder needs."""


class _CodedFrame(NamedTuple):
    frame_type: FrameType
    chunk: bytes
    is_exact: bool = True


def _describe_frame(frame: Raster) -> tuple[object, ...]:
    nodata = cast_to_sample(frame.nodata, frame.samples.dtype)
    nodata_bytes = None if nodata is None else nodata.tobytes()
    return frame.samples.shape, frame.samples.dtype, frame.colour, frame.alpha, nodata_bytes


class _FrameEncoder:
    def __init__(self, frames: Sequence[Raster], options: EncodeOptions) -> None:
        self.frames = frames
        self.options = options
        self.thread_count = resolve_thread_count(options.threads)
        self.changed_rects = [None, *map(self._choose_rect, frames[1:], frames[:-1], strict=True)]
        """None for a key frame."""

    def _choose_rect(self, frame: Raster, previous: Raster) -> Rect | None:
        if _describe_frame(frame) != _describe_frame(previous):
            return None
        rect = find_changed_rect(previous.samples, frame.samples)
        if self.options.lossless or not math.prod(rect.shape):
            return rect
        # A mean error or a rank applies to a whole frame.
        is_local_target = self.options.target in ("quality", "size", "max_error")
        is_small = math.prod(rect.shape) <= MAX_REPLACED_FRACTION * math.prod(frame.samples.shape[:2])
        return rect if is_local_target and is_small else None

    def count_pixels(self, index: int) -> int:
        rect = self.changed_rects[index]
        return math.prod(self.frames[index].samples.shape[:2] if rect is None else rect.shape)

    def _encode_frame(self, index: int, rect: Rect | None, bytes_per_pixel: float) -> _CodedFrame:
        frame = self.frames[index]
        options = replace(self.options, threads=1 if len(self.frames) > 1 else self.thread_count, chunks=None)
        samples = frame.samples if rect is None else frame.samples[rect.to_slices()]
        if not samples.size:
            return _CodedFrame(FrameType.REPEAT, b"\0")
        if rect and options.lossless and not options.layout and samples.size <= MAX_TILE_SAMPLE_COUNT:
            reference = np.atleast_3d(self.frames[index - 1].samples[rect.to_slices()])
            tile = registry.encode_exact_tile(np.atleast_3d(samples), options.effort, reference)
            return _CodedFrame(FrameType.DELTA, encode_varints(*rect) + tile)
        if options.size is not None:
            options = replace(options, size=max(1, int(bytes_per_pixel * math.prod(samples.shape[:2]))))
        metadata = {key: frame.metadata[key] for key in _NESTED_KEYS if key in frame.metadata}
        nested_raster = replace(frame, samples=np.ascontiguousarray(samples), metadata=metadata)
        data = encode_raster(EncoderInput(nested_raster), options)
        is_exact = SvdiFile(io.BytesIO(data)).header.fidelity == "exact"
        if rect is None:
            return _CodedFrame(FrameType.KEY, data, is_exact)
        return _CodedFrame(FrameType.REPLACEMENT, encode_varints(*rect) + data, is_exact)

    def encode_frames(self, bytes_per_pixel: float = 0) -> list[_CodedFrame]:
        """`bytes_per_pixel` is the budget under a `size` target."""
        coded_frames = parallel_map(
            lambda index: self._encode_frame(index, self.changed_rects[index], bytes_per_pixel),
            range(len(self.frames)),
            self.thread_count,
        )
        key_size = dependent_size = dependent_pixel_count = 0
        for index, coded_frame in enumerate(coded_frames):
            dependent_size += len(coded_frame.chunk)
            dependent_pixel_count += self.count_pixels(index)
            is_seek_slow = dependent_size > max(KEY_FRAME_BYTE_RATIO * key_size, 1 << 16)
            if coded_frame.frame_type != FrameType.KEY and (is_seek_slow or dependent_pixel_count > MAX_PIXELS):
                coded_frames[index] = self._encode_frame(index, None, bytes_per_pixel)
            if coded_frames[index].frame_type == FrameType.KEY:
                key_size = len(coded_frames[index].chunk)
                dependent_size = dependent_pixel_count = 0
        return coded_frames


def _encode_file(
    header: Header, frames: Sequence[Raster], metadata: Metadata, frame_metadata: list[Metadata], options: EncodeOptions
) -> bytes:
    encoder = _FrameEncoder(frames, options)
    metadata_sections = build_metadata_sections(metadata)
    serialized_metadata = list(map(serialize_metadata, frame_metadata))

    def serialize_frames(coded_frames: list[_CodedFrame]) -> bytes:
        if all(coded_frame.is_exact for coded_frame in coded_frames):
            final_header = header
        elif options.max_error is not None:
            final_header = replace(header, fidelity="bounded", max_error=float(np.max(options.max_error)))
        else:
            final_header = replace(header, fidelity="lossy")
        frame_types = (coded_frame.frame_type for coded_frame in coded_frames)
        table = serialize_frame_table(list(map(FrameEntry, frame_types, serialized_metadata, strict=True)))
        chunks = [coded_frame.chunk for coded_frame in coded_frames]
        sections = [*metadata_sections, (SectionType.FRAME_METADATA, [table]), (SectionType.FRAME, chunks)]
        return serialize_file(final_header, sections)

    if options.size is None:
        return serialize_frames(encoder.encode_frames())
    pixel_count = sum(map(encoder.count_pixels, range(len(frames))))
    budget = options.size - FRAME_OVERHEAD_BYTES * len(frames)
    for attempt in range(MAX_SIZE_ATTEMPT_COUNT):
        data = serialize_frames(encoder.encode_frames(budget / pixel_count))
        if len(data) <= options.size or budget <= 0:
            break
        budget = 0 if attempt == MAX_SIZE_ATTEMPT_COUNT - 2 else budget - 2 * (len(data) - options.size)
    return data


def _convert_to_rgb(frame: Raster, has_alpha: bool) -> Raster:
    samples = np.atleast_3d(frame.samples)
    planes = [samples[..., :3] if frame.colour == "rgb" else samples[..., :1].repeat(3, 2)]
    if has_alpha:
        planes.append(samples[..., -1:] if frame.alpha else np.full_like(samples[..., :1], 255))
    return replace(frame, samples=np.concatenate(planes, 2), colour="rgb", alpha=has_alpha)


def _unify_modes(frames: list[Raster]) -> list[Raster]:
    """Give an animation's frames one mode, so that it decodes to one array. GIF readers mix P, RGB and RGBA."""
    if len(set(map(_describe_frame, frames))) == 1 or not all("duration" in frame.metadata for frame in frames):
        return frames
    expanded = list(map(expand_raster, frames))
    if not all(frame.mode in ("L", "LA", "RGB", "RGBA") for frame in expanded):
        return frames
    has_alpha = any(frame.alpha for frame in expanded)
    return [_convert_to_rgb(frame, has_alpha) for frame in expanded]


def encode_sequence(sequence: FrameSequence, options: EncodeOptions) -> bytes:
    frames = _unify_modes([prepare_raster(frame, options) for frame in sequence.frames])
    if not frames:
        raise ValueError("the sequence has no frames")
    first = frames[0]
    if len(set(map(_describe_frame, frames))) == 1:
        axes = ("t" if "duration" in first.metadata else "i") + "yxc"[: first.samples.ndim]
        grid = ChunkGrid((len(frames), *first.samples.shape), (1, *first.samples.shape), axes)
        nodata = cast_to_sample(first.nodata, first.samples.dtype)
        header = create_grid_header("frames", grid, first.samples.dtype, first.colour, first.alpha, nodata)
    else:
        header = create_grid_header("frames", ChunkGrid((len(frames),), (1,), "i"), np.dtype(np.uint8))
    frame_metadata = [frame.metadata for frame in frames]
    return _encode_file(replace(header, is_sequence=True), frames, sequence.metadata, frame_metadata, options)


def encode_volume_as_frames(volume: Volume, options: EncodeOptions) -> bytes:
    """Encode each y-x plane as an image, for the targets and layouts that only images have."""
    samples: Array = np.asarray(volume.samples[...])
    grid = ChunkGrid(samples.shape, samples.shape, volume.axes)
    if samples.ndim < 2:
        raise ValueError(f"{options.target} needs an array with the axes y and x, not {volume.axes!r}")
    stack_axes = grid.stack_axes
    grid = replace(grid, chunk_shape=tuple(1 if axis in stack_axes else n for axis, n in enumerate(grid.shape)))
    dtype = samples.dtype.newbyteorder("=")
    nodata = cast_to_sample(volume.nodata, dtype)
    header = create_grid_header("frames", grid, samples.dtype, volume.colour, volume.alpha, nodata)
    planes = samples.transpose(*stack_axes, *grid.image_axes)
    metadata = {key: volume.metadata[key] for key in _NESTED_KEYS if key in volume.metadata}
    frames = [
        Raster(planes[index].astype(dtype, copy=False), volume.colour, volume.alpha, metadata, nodata)
        for index in np.ndindex(planes.shape[: len(stack_axes)])
    ]
    return _encode_file(header, frames, volume.metadata, [{}] * len(frames), options)
