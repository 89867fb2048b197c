"""Remembering which file a Pillow image came from.

`Image.save` loads the image before it calls a plugin, and loading forgets the stream. Without a record made at opening,
a save could not tell whether the pixels are still the file's, or recover the depth and metadata that Pillow drops.
"""

import io
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import IO, Any, NamedTuple

from PIL import Image, ImageFile

lazy from svdcodec.image_io.unexposed_info import read_unexposed_info

_RECORD_ATTRIBUTE = "svdcodec_source"
_ORIGIN_ATTRIBUTE = "svdcodec_origin"
_FORMATS_WITH_MASKS = ("TIFF", "SVDI")


@dataclass(slots=True)
class SourceRecord:
    """The state of an image when it was opened, and one of three ways back to its file."""

    size: tuple[int, int]
    mode: str
    info: dict[Any, Any]
    decoder_arguments: Any
    is_from_opening: bool = True
    data: bytes | None = None
    path: str | None = None
    file_identity: tuple[int, ...] = ()
    stream: IO[bytes] | None = None

    def find_source(self, open_stream: IO[bytes] | None) -> Path | bytes | None:
        """Return the file as it was opened, or None if it is gone. `open_stream` is the image's `fp`."""
        if self.data is not None:
            return self.data
        with suppress(OSError):
            if self.path and _get_identity(os.stat(self.path)) == self.file_identity:
                return Path(self.path)
        stream = open_stream or self.stream
        with suppress(OSError, ValueError):  # the stream may be closed
            if stream:
                position = stream.tell()
                stream.seek(0)
                data = stream.read()
                stream.seek(position)
                return data
        return None


class CopyOrigin(NamedTuple):
    """The frame of a file that an image was copied from. Either image may have been edited before or since."""

    record: SourceRecord
    format_name: str
    frame_index: int


def track_sources() -> None:
    """Make every image file opened from now on keep a `SourceRecord`. Its `info` gains what Pillow leaves out."""
    initialize = ImageFile.ImageFile.__init__

    @wraps(initialize)
    def initialize_with_record(image: ImageFile.ImageFile, *arguments: Any, **options: Any) -> None:
        initialize(image, *arguments, **options)
        for key, value in read_unexposed_info(image).items():
            image.info.setdefault(key, value)
        setattr(image, _RECORD_ATTRIBUTE, _create_record(image))

    ImageFile.ImageFile.__init__ = initialize_with_record  # type: ignore[assignment, method-assign]
    _track_copies()


def _track_copies() -> None:
    """`info` cannot carry the origin: every derived image inherits it, and callers pickle and compare it."""
    copy = Image.Image.copy

    @wraps(copy)
    def copy_with_origin(image: Image.Image) -> Image.Image:
        duplicate = copy(image)
        origin = get_copy_origin(image)
        if image.format in _FORMATS_WITH_MASKS and (record := getattr(image, _RECORD_ATTRIBUTE, None)):
            origin = CopyOrigin(record, image.format, image.tell())
        if origin:
            setattr(duplicate, _ORIGIN_ATTRIBUTE, origin)
        return duplicate

    Image.Image.copy = Image.Image.__copy__ = copy_with_origin  # type: ignore[assignment, method-assign]


def get_copy_origin(image: Image.Image) -> CopyOrigin | None:
    return getattr(image, _ORIGIN_ATTRIBUTE, None)


def get_source_record(image: ImageFile.ImageFile) -> SourceRecord:
    """Return the image's record. For one that was unpickled or opened before the tracking, make what can be made."""
    if record := getattr(image, _RECORD_ATTRIBUTE, None):
        return record
    record = _create_record(image)
    record.is_from_opening = False
    if not getattr(image, "fp", None):
        with suppress(OSError, AttributeError):
            record.file_identity = _get_identity(os.stat(image.filename))
            record.path = os.fsdecode(image.filename)
    return record


def _create_record(image: ImageFile.ImageFile) -> SourceRecord:
    record = SourceRecord(image.size, image.mode, dict(image.info), image.tile[0][3] if image.tile else None)
    stream: Any = getattr(image, "fp", None)
    with suppress(OSError, ValueError):  # a plugin may have closed it
        if isinstance(stream, io.BytesIO):
            record.data = stream.getvalue()  # shares the buffer, until the stream is written to
        elif isinstance(getattr(stream, "raw", None), io.FileIO) and not isinstance(stream.name, int):
            record.file_identity = _get_identity(os.fstat(stream.fileno()))
            record.path = os.path.abspath(os.fsdecode(stream.name))
        else:
            record.stream = stream
    return record


def _get_identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
