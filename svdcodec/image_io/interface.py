"""What the module of an image format provides. `registry.py` lists the modules."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from svdcodec.base.image_data import ImageData
from svdcodec.base.raster import Raster
from svdcodec.format.metadata import Metadata

type Sidecars = Mapping[str, bytes]
"""Files that belong beside an output, by the text to append to its name, such as ".aux.xml"."""


class UnsupportedImageError(ValueError):
    """The file is valid, but has content that svdcodec cannot represent. The message names that content."""


class ObstacleError(ValueError):
    """A writer cannot hold the image. The message is that of `Losses.obstacle`."""


@dataclass(frozen=True, slots=True)
class InputFile:
    stream: BinaryIO
    """Seekable and at offset 0. It is closed after `read` returns, so lazy arrays must use `path`."""
    path: Path | None = None
    """The regular file behind `stream`, for sidecars and memory maps."""
    frame: int | None = None
    """If set, the reader returns only this page, plane or frame, as a Raster: see `frames.select_frame`."""
    counts_ifds: bool = False
    """Whether `frame` is an index in a TIFF's chain of IFDs, masks and overviews included, as Pillow's is."""


@dataclass(frozen=True, slots=True)
class WriteOptions:
    suffix: str
    """The registered suffix that selected the format, in lower case."""
    quality: float | None = None
    """0 to 100, for formats with a lossy mode."""


class Losses(NamedTuple):
    """What a format would lose of an image."""

    obstacle: str | None = None
    """What forbids writing, as it completes "cannot hold this image's ...": "georeferencing", "5 frames"."""
    dropped_keys: tuple[str, ...] = ()
    """Metadata that is left out without changing what the samples mean."""


class FormatReader(Protocol):
    def read(self, source: InputFile, /) -> ImageData:
        """Return all of the file's samples, with their stored values and in stored orientation.

        Raises UnsupportedImageError for content that it cannot represent, and ImportError for a missing extra.
        """


class FormatWriter(Protocol):
    def find_losses(self, image: ImageData, suffix: str, /) -> Losses:
        """Judge by shape, dtype, colour, nodata and metadata: the samples may be placeholders. Imports no extra."""

    def write(self, image: ImageData, file: BinaryIO, options: WriteOptions, /) -> Sidecars | None:
        """Write an image in which `find_losses` found no obstacle. `file` is seekable and empty."""


def merge_metadata(image: ImageData) -> Metadata:
    """Return every metadata key of the image and of its frames, with one of its values."""
    merged: Metadata = {}
    frames: list[Raster] = list(getattr(image, "frames", ()))
    for part in (*frames, image):
        merged |= part.metadata
    return merged
