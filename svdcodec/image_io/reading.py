"""Reading an image file of any registered format."""

import struct
import zlib
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from PIL import Image, UnidentifiedImageError

from svdcodec.base.image_data import ImageData
from svdcodec.image_io.discovery import UNSUPPORTED_SUFFIXES
from svdcodec.image_io.interface import InputFile, UnsupportedImageError
from svdcodec.image_io.pillow_decoding import lift_pixel_limit
from svdcodec.image_io.registry import (
    SIGNATURE_SIZE,
    ImageFormat,
    find_format_by_content,
    find_format_by_suffix,
    get_suffix,
)
from svdcodec.image_io.sidecars import add_georeferencing
lazy from svdcodec.image_io import pillow_formats

type ImageSource = Path | bytes | BinaryIO

_UNKNOWN_FORMAT_MESSAGE = "not an image in a known format, or its header is corrupt"
# Besides OSError and ValueError, the libraries raise these on a corrupt file.
_CORRUPTION_ERRORS = (
    SyntaxError,
    EOFError,
    LookupError,
    TypeError,
    RuntimeError,
    ArithmeticError,
    struct.error,
    zlib.error,
)


def detect_format(source: Path | bytes) -> ImageFormat | None:
    """Return the format of a regular file or of its bytes, by signature and else by suffix."""
    if isinstance(source, bytes):
        return find_format_by_content(source[:SIGNATURE_SIZE])
    with open(source, "rb") as file:
        return find_format_by_content(file.read(SIGNATURE_SIZE)) or find_format_by_suffix(get_suffix(source))


def read_image(source: ImageSource, frame: int | None = None, counts_ifds: bool = False) -> ImageData:
    """Read all of a file, or the frame with that index. A path also gives access to the file's sidecars.

    `InputFile` describes `counts_ifds`.

    Raises:
        OSError: The file is corrupt, or not an image.
        UnsupportedImageError: It has content that svdcodec cannot represent.
        ImportError: Its reader needs an extra.
    """
    if isinstance(source, Path) and source.is_file():
        with open(source, "rb") as stream:
            return _read_file(InputFile(stream, source, frame, counts_ifds))
    data = source.read_bytes() if isinstance(source, Path) else source if isinstance(source, bytes) else source.read()
    return _read_file(InputFile(BytesIO(data), None, frame, counts_ifds))


def estimate_sample_bytes(path: Path) -> int:
    """Estimate from its header the memory that reading the file takes."""
    size = path.stat().st_size
    if path.is_file():  # a pipe can be read only once
        with suppress(OSError, ValueError, *_CORRUPTION_ERRORS), lift_pixel_limit(), Image.open(path) as image:
            return max(size, 4 * image.width * image.height)
    return size


def _read_file(source: InputFile) -> ImageData:
    prefix = source.stream.read(SIGNATURE_SIZE)
    source.stream.seek(0)
    if not prefix:
        raise OSError("the file is empty")
    suffix = get_suffix(source.path) if source.path else ""
    matched_format = find_format_by_content(prefix)
    image_format = matched_format or find_format_by_suffix(suffix)
    is_camera_raw = suffix in UNSUPPORTED_SUFFIXES and image_format and image_format.name == "TIFF"
    if is_camera_raw or (not image_format.is_readable if image_format else suffix in UNSUPPORTED_SUFFIXES):
        raise UnsupportedImageError(f"svdcodec cannot read {suffix} files: convert the image to TIFF or PNG first")
    reader = image_format.load_reader() if image_format else pillow_formats
    try:
        with lift_pixel_limit():
            image = reader.read(source)
    except (OSError, *_CORRUPTION_ERRORS) as error:
        lacks_signature = image_format and image_format.signature and not matched_format
        if lacks_signature or isinstance(error, UnidentifiedImageError):
            raise OSError(_UNKNOWN_FORMAT_MESSAGE) from error
        if isinstance(error, OSError):
            raise
        raise OSError(f"the image is corrupt or truncated: {error}") from error
    return image if image_format and image_format.name == "TIFF" else add_georeferencing(image, source)
