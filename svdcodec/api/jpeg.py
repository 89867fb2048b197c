"""Reversible JPEG recompression: `encode_jpeg` and `decode_jpeg`."""

import io
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from svdcodec.base.image_data import ImageData
from svdcodec.base.options import DEFAULT_EFFORT, MAX_EFFORT, check_integer
from svdcodec.base.raster import Raster
from svdcodec.base.threads import resolve_thread_count
from svdcodec.format.container import (
    FileSource,
    SvdiFile,
    build_metadata_sections,
    open_svdi,
    serialize_file,
    translate_memory_error,
)
from svdcodec.format.header import MAX_PIXELS
from svdcodec.format.metadata import Metadata
lazy from svdcodec.format.jpeg_markers import JPEG_SIGNATURE
lazy from svdcodec.image_io.metadata_edit import strip_metadata
lazy from svdcodec.image_io.reading import read_image
lazy from svdcodec.image_io.sidecars import read_sidecar_metadata
lazy from svdcodec.layouts.jpeg.encoder import build_header, encode_jpeg_file
lazy from svdcodec.layouts.jpeg.markers import UnsupportedJpegError
lazy from svdcodec.layouts.jpeg.metadata import parse_jpeg_metadata, parse_pillow_info
lazy from svdcodec.layouts.jpeg.records import read_primary_record
lazy from svdcodec.layouts.jpeg.restore import JpegFile
lazy from svdcodec.layouts.jpeg.strip import strip_segments


def _read_source(source: FileSource) -> bytes:
    if isinstance(source, str | os.PathLike):
        return Path(source).read_bytes()
    data = source.read() if hasattr(source, "read") and not isinstance(source, io.TextIOBase) else source
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"source must be bytes, a path or a binary file, not {type(source).__name__}")
    return bytes(data)


class JpegSource(NamedTuple):
    data: bytes
    sidecar_metadata: Metadata
    """The georeferencing and other facts that lie beside the JPEG, and not in it."""


def read_jpeg_source(source: FileSource) -> JpegSource | None:
    """Read a JPEG and, for a path, its sidecars. Return None if they hold more than a `jpeg` file can give back."""
    jpeg = _read_source(source)
    if not jpeg.startswith(JPEG_SIGNATURE):
        raise ValueError(f"source is not a JPEG file: it starts with {jpeg[:8]!r}")
    if not isinstance(source, str | os.PathLike):
        return JpegSource(jpeg, {})
    header = build_header(jpeg)
    samples = np.broadcast_to(np.zeros((), header.dtype), (header.height, header.width, header.channels))
    metadata = read_sidecar_metadata(Path(source), Raster(samples))
    return None if metadata is None else JpegSource(jpeg, metadata)


def read_stored_source(source: FileSource, max_pixels: int = MAX_PIXELS, threads: int | None = None) -> JpegSource:
    """Return all that a `jpeg` file, given as bytes or a path, was made from."""
    jpeg = decode_jpeg(source, max_pixels=max_pixels, threads=threads)
    with open_svdi(source) as file:
        return JpegSource(jpeg, file.read_metadata())


def read_source_image(source: JpegSource, frame: int | None) -> ImageData:
    """Decode the JPEG with its gain maps, further frames and appended video, which the .svdi metadata lacks."""
    image = read_image(source.data, frame)
    return image if frame else replace(image, metadata=image.metadata | source.sidecar_metadata)


def encode_jpeg_source(source: JpegSource, effort: int, thread_count: int) -> bytes:
    data = encode_jpeg_file(source.data, effort, thread_count)
    if not source.sidecar_metadata:
        return data
    file = SvdiFile(io.BytesIO(data))
    sections = [(section.section_type, [file.read_chunk(section)]) for section in file.sections]
    return serialize_file(file.header, [*build_metadata_sections(source.sidecar_metadata), *sections])


def read_pillow_info(file: SvdiFile) -> dict[Any, Any]:
    """Return what Pillow puts in `info` for the JPEG in a `jpeg` file, without the offset of its MPF index."""
    info = parse_pillow_info(read_primary_record(file).markers)
    info.pop("mpoffset", None)
    return info


def strip_jpeg(jpeg: bytes) -> bytes:
    """Return `jpeg` without its metadata and trailer, but with its orientation and colours."""
    try:
        return strip_segments(jpeg, strip_metadata(parse_jpeg_metadata(jpeg)).get("exif"))
    except UnsupportedJpegError as error:
        raise ValueError(f"the metadata of this JPEG cannot be stripped: {error}") from None


def strip_source(source: JpegSource) -> JpegSource:
    return JpegSource(strip_jpeg(source.data), strip_metadata(source.sidecar_metadata))


def encode_jpeg(
    source: FileSource, *, strip: bool = False, effort: int = DEFAULT_EFFORT, threads: int | None = None
) -> bytes:
    """Recompress a JPEG file, so that `decode_jpeg` returns the same bytes.

    Args:
        source: The JPEG's bytes, its path, or a binary file. A path brings its world file and .aux.xml along.
        strip: Drop the metadata, thumbnails and whatever follows the image. Orientation and colours are kept.
        effort: 0 to 9. From 6, the model is tuned to the image, which saves a few percent. Decoding is no slower.
        threads: The default is SVDI_THREADS, or all cores. The result does not depend on it.

    Returns:
        A complete .svdi file. A JPEG that cannot be modelled is stored in it as it is.
    """
    effort = check_integer("effort", effort, 0, MAX_EFFORT)
    thread_count = resolve_thread_count(threads)
    jpeg = read_jpeg_source(source)
    if jpeg is None:
        raise ValueError(
            f"a sidecar of {source!s} has a mask, a nodata value or control points, which a reversible file cannot "
            "hold: use svdcodec.encode, or pass the JPEG's bytes alone"
        )
    return encode_jpeg_source(strip_source(jpeg) if strip else jpeg, effort, thread_count)


@translate_memory_error()
def decode_jpeg(source: FileSource, *, max_pixels: int = MAX_PIXELS, threads: int | None = None) -> bytes:
    """Return the JPEG file that `encode_jpeg` was given.

    Args:
        source: The .svdi file's bytes, its path, or a binary file.
        max_pixels: A larger image raises `ImageTooLargeError`.
        threads: The default is SVDI_THREADS, or all cores.
    """
    max_pixels = check_integer("max_pixels", max_pixels, 1)
    thread_count = resolve_thread_count(threads)
    with open_svdi(source) as file:
        if file.header.layout != "jpeg":
            raise ValueError(f"source has the {file.header.layout} layout and holds no JPEG: use svdcodec.decode")
        file.check_complete()
        file.verify_optional_sections()
        return JpegFile(file, max_pixels, thread_count).restore_all()
