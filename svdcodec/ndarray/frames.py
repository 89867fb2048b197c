"""Read a file frame by frame: an animation, pages, or the y-x planes of an N-dimensional array."""

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.options import check_integer
from svdcodec.base.raster import RASTER_DTYPE_CODES, Raster, get_dtype_code
from svdcodec.base.rect import Rect
from svdcodec.base.threads import resolve_thread_count
from svdcodec.decoder.image import decode_raster, select_samples
from svdcodec.decoder.options import resolve_region
from svdcodec.errors import CorruptFileError, ImageTooLargeError, NotSvdiError, SvdiError, TruncatedFileError
from svdcodec.format.byte_io import ByteReader
from svdcodec.format.container import SectionType, SvdiFile, translate_memory_error
from svdcodec.format.header import MAX_PIXELS, MAX_TILE_SAMPLES, Header
from svdcodec.format.metadata import Metadata, parse_metadata
from svdcodec.layouts import registry
from svdcodec.ndarray.frame_syntax import FrameType, parse_frame_table


class FrameReader:
    """A file that holds a single image, as a sequence of one frame. The subclasses read the other files."""

    def __init__(self, file: SvdiFile, max_pixels: int, threads: int | None) -> None:
        self.file = file
        self.max_pixels = check_integer("max_pixels", max_pixels, 1)
        self.thread_count = resolve_thread_count(threads)

    def __len__(self) -> int:
        grid = self.file.header.grid
        return grid.plane_count if grid else 1

    def resolve_index(self, index: int) -> int:
        return check_integer("frame", index, -len(self), len(self) - 1) % len(self)

    @cached_property
    def file_metadata(self) -> Metadata:
        return registry.read_metadata(self.file)

    def get_header(self, index: int) -> Header:
        """Return a header with the frame's size, type, colour and nodata."""
        return self.file.header

    def read_frame_metadata(self, index: int) -> Metadata:
        return {}

    def read_metadata(self, index: int) -> Metadata:
        """Return the file's metadata, overridden by the frame's own."""
        return self.file_metadata | self.read_frame_metadata(index)

    def decode_frame(self, index: int, **options: Any) -> Raster:
        """`options` are `region`, `reduce`, `bands` and `colours`, as for `decode_raster`."""
        self.resolve_index(index)
        return decode_raster(self.file, max_pixels=self.max_pixels, threads=self.thread_count, **options)


class _PlaneDecoder:
    """The `SampleDecoder` of one frame."""

    def __init__(self, reader: _GridFrameReader, index: int) -> None:
        self.reader = reader
        self.index = index

    def decode_rect(self, rect: Rect, channels: Sequence[int]) -> Array:
        return self.reader.decode_frame_rect(self.index, rect, channels)


class _GridFrameReader(FrameReader):
    def decode_frame_rect(self, index: int, rect: Rect, channels: Sequence[int]) -> Array:
        raise NotImplementedError

    @translate_memory_error()
    def decode_frame(self, index: int, **options: Any) -> Raster:
        index = self.resolve_index(index)
        header = self.get_header(index)
        rect = resolve_region(options.pop("region", None), header.rect)
        header.check_pixel_count(rect, self.max_pixels)
        return select_samples(_PlaneDecoder(self, index), header, self.read_metadata(index), rect, **options)


class TensorFrameReader(_GridFrameReader):
    @cached_property
    def decoder(self) -> registry.TensorDecoder:
        return registry.TensorDecoder(self.file, self.thread_count)

    def get_header(self, index: int) -> Header:
        header = self.file.header
        if get_dtype_code(header.dtype) not in RASTER_DTYPE_CODES:
            raise SvdiError(f"an array of {header.dtype} has no frames: index svdcodec.open(file) instead")
        return header

    def decode_frame_rect(self, index: int, rect: Rect, channels: Sequence[int]) -> Array:
        return self.decoder.decode_rect(rect, channels, index)


def _describe_samples(header: Header) -> tuple[object, ...]:
    return header.height, header.width, header.channels, header.dtype


@contextmanager
def _name_frame_in_errors(index: int) -> Iterator[None]:
    try:
        yield
    except (CorruptFileError, NotSvdiError, TruncatedFileError) as error:
        raise CorruptFileError(f"in frame {index}, {error.args[0]}") from None


def _open_nested_file(data: bytes) -> SvdiFile:
    file = SvdiFile(io.BytesIO(data))
    if not file.header.is_single_image or file.find_sections(SectionType.JPEG):
        raise CorruptFileError("the nested file is not a single coded image")
    return file


class NestedFrameReader(_GridFrameReader):
    """Reads the frames layout. It keeps the latest frame, so reading in order decodes each frame once."""

    def __init__(self, file: SvdiFile, max_pixels: int, threads: int | None) -> None:
        super().__init__(file, max_pixels, threads)
        if file.header.tile_count != len(self):
            raise CorruptFileError(f"it has {file.header.tile_count:,} chunks for {len(self):,} frames")
        (table_section,) = file.find_sections(SectionType.FRAME_METADATA)
        (self._section,) = file.find_sections(SectionType.FRAME)
        self._entries = parse_frame_table(file.read_chunk(table_section), len(self))
        own_key_indices = (index * (entry.frame_type == FrameType.KEY) for index, entry in enumerate(self._entries))
        self._key_indices = list(accumulate(own_key_indices, max))
        self._lock = threading.Lock()
        self._current_index = -1
        self._current_samples = np.empty(0)

    def _open_key_frame(self, index: int) -> SvdiFile:
        chunk = self.file.read_chunk(self._section, index)
        with _name_frame_in_errors(index):
            key_file = _open_nested_file(chunk)
            header = self.file.header
            if header.has_uniform_frames and _describe_samples(key_file.header) != _describe_samples(header):
                raise CorruptFileError("the nested file's size or type is not that of the array")
        return key_file

    def get_header(self, index: int) -> Header:
        header = self.file.header
        return header if header.has_uniform_frames else self._open_key_frame(self._key_indices[index]).header

    def read_frame_metadata(self, index: int) -> Metadata:
        return parse_metadata(self._entries[index].serialized_metadata)

    def _decode_nested_file(self, file: SvdiFile) -> Array:
        return np.atleast_3d(decode_raster(file, max_pixels=self.max_pixels, threads=self.thread_count).samples)

    def _update_frame(self, index: int, samples: Array) -> int:
        """Turn the previous frame's samples into those of frame `index`. Return how many pixels that decoded."""
        frame_type = self._entries[index].frame_type
        reader = ByteReader(self.file.read_chunk(self._section, index), "the frame")
        if frame_type == FrameType.REPEAT:
            return 0
        with _name_frame_in_errors(index):
            rect = Rect(*reader.read_varints(4))
            window = samples[rect.to_slices()]
            if window.shape[:2] != rect.shape or not window.size:
                raise CorruptFileError(f"the rectangle {tuple(rect)} is empty or outside the frame")
            if frame_type == FrameType.DELTA:
                if window.size > MAX_TILE_SAMPLES:
                    raise CorruptFileError(f"the rectangle has {window.size:,} samples")
                window[...] = registry.decode_exact_tile(reader.read_remaining(), window.shape, window.dtype, window)
            else:
                nested_file = _open_nested_file(reader.read_remaining())
                if _describe_samples(nested_file.header) != (*window.shape, window.dtype):
                    raise CorruptFileError("the nested file's size or type is not that of its rectangle")
                window[...] = self._decode_nested_file(nested_file)
        return window[..., 0].size

    def _seek_frame(self, index: int) -> None:
        key_index = self._key_indices[index]
        start_index = self._current_index
        self._current_index = -1  # in case an error leaves the samples half updated
        if not key_index <= start_index <= index:
            key_file = self._open_key_frame(key_index)
            with _name_frame_in_errors(key_index):
                self._current_samples = self._decode_nested_file(key_file)
            start_index = key_index
        pixel_count = 0
        for next_index in range(start_index + 1, index + 1):
            pixel_count += self._update_frame(next_index, self._current_samples)
            if pixel_count > max(self.max_pixels, MAX_PIXELS):
                raise ImageTooLargeError(f"frame {index} depends on over {pixel_count:,} pixels of earlier frames")
        self._current_index = index

    def decode_frame_rect(self, index: int, rect: Rect, channels: Sequence[int]) -> Array:
        with self._lock:
            self._seek_frame(index)
            return np.take(self._current_samples[rect.to_slices()], channels, 2)


def open_frames(file: SvdiFile, *, max_pixels: int = MAX_PIXELS, threads: int | None = None) -> FrameReader:
    header = file.header
    if header.layout_spec.payload_type == SectionType.FRAME:
        return NestedFrameReader(file, max_pixels, threads)
    if header.layout_spec.payload_type == SectionType.BLOCK:
        return TensorFrameReader(file, max_pixels, threads)
    return FrameReader(file, max_pixels, threads)
