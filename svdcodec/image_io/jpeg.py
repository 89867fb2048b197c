"""JPEG files as pixels, with the further pictures and the trailer that cameras append."""

import struct
from dataclasses import replace
from io import BytesIO
from typing import Any, BinaryIO

from svdcodec.base.extras import require_extra
from svdcodec.base.image_data import FrameSequence, ImageData
from svdcodec.base.raster import Raster, create_raster
from svdcodec.format.jpeg_markers import END_OF_IMAGE, START_OF_IMAGE, Marker, Segment, build_segment
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.capabilities import PHOTO_KEYS, Capabilities
from svdcodec.image_io.frames import select_frame
from svdcodec.image_io.interface import InputFile, Losses, WriteOptions
from svdcodec.image_io.jpeg_segments import (
    EmbeddedPicture,
    list_embedded_pictures,
    parse_segment_metadata,
    serialize_metadata_segments,
    serialize_picture_index,
    split_segments,
)
from svdcodec.image_io.pillow_decoding import decode_still
from svdcodec.image_io.pillow_images import to_pillow

_DEFAULT_QUALITY = 95
_MIN_FULL_CHROMA_QUALITY = 90
_MAX_UNSPLIT_PIXEL_COUNT = 1 << 24
"""Pillow copies the pixels, and holds all coefficients to optimize the Huffman tables. A larger image is split."""
_STRIP_HEIGHT = 256
"""A multiple of 8 MCU rows, so that each strip's restart markers continue the sequence."""
_LAST_RESTART_MARKER = b"\xff\xd7"
_MAX_DENSITY = 0xFFFF
_FRAME_MARKERS = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_LOSSLESS_FRAME_MARKERS = (0xC3, 0xC7, 0xCB, 0xCF)
_PREVIEW = 1
_VIEW = 2

_CAPABILITIES = Capabilities(
    "L RGB CMYK YCbCr",
    (*PHOTO_KEYS, "photoshop", "comment", "dpi", "aspect", "jpeg_segments", "jpeg_attachments", "trailer"),
    max_side=65500,
)


def read(source: InputFile) -> ImageData:
    """Read the main picture, or the views of a stereo pair. Previews are dropped."""
    data = source.stream.read()
    segments, end = split_segments(data)
    pictures = [picture for picture in list_embedded_pictures(segments, data) if picture.start >= end]
    views = [data[picture.start : picture.end] for picture in pictures if picture.category == _VIEW]
    frames = [
        _decode_picture(data[:end], segments),
        *(_decode_picture(view, split_segments(view)[0]) for view in views),
    ]
    size = len(data) - sum(map(len, views))
    frames[0] = replace(
        frames[0],
        metadata=frames[0].metadata | _collect_appended_data(data, end, pictures),
        lossy_source_size=frames[0].lossy_source_size and size,
    )
    return select_frame(FrameSequence(frames) if views else frames[0], source.frame)


def find_losses(image: ImageData, suffix: str) -> Losses:
    return _CAPABILITIES.find_losses(image)


def write(image: ImageData, file: BinaryIO, options: WriteOptions) -> None:
    picture = _CAPABILITIES.convert(image)
    metadata = picture.metadata
    coded = _encode_pixels(picture.frames[0], options.quality)
    leading = START_OF_IMAGE + _serialize_jfif(picture.frames[0], metadata) + serialize_metadata_segments(metadata)
    attachments = metadata.get("jpeg_attachments", ())
    index = serialize_picture_index(attachments, len(leading), len(coded)) if attachments else b""
    file.writelines([leading, index, coded, *attachments, metadata.get("trailer", b"")])


def _decode_picture(data: bytes, segments: list[Segment]) -> Raster:
    frame_header = next((segment for segment in segments if segment.marker in _FRAME_MARKERS), None)
    if frame_header is None or not data.startswith(START_OF_IMAGE):
        raise OSError("the JPEG is truncated or corrupt: it has no frame header")
    metadata = parse_segment_metadata(segments)
    precision = frame_header.payload[0]
    if precision == 8:
        raster = decode_still(BytesIO(data), "JPEG")
    else:
        if not data.endswith(END_OF_IMAGE):  # libjpeg would fill in what is missing
            raise OSError("the JPEG is truncated")
        raster = create_raster(require_extra("imagecodecs", "tiff").jpeg8_decode(data))
        if precision != 16:
            metadata["bit_depth"] = precision
    lossy_size = None if frame_header.marker in _LOSSLESS_FRAME_MARKERS else len(data)
    return replace(raster, metadata=metadata, lossy_source_size=lossy_size, is_picture=True)


def _collect_appended_data(data: bytes, end: int, pictures: list[EmbeddedPicture]) -> Metadata:
    """Return the gain and depth maps after offset `end`, and all else but padding as the trailer."""
    gap_starts = [end, *(picture.end for picture in pictures)]
    gap_ends = [*(picture.start for picture in pictures), len(data)]
    gaps = (data[start:stop] for start, stop in zip(gap_starts, gap_ends, strict=True))
    attachments = (picture for picture in pictures if picture.category not in (_PREVIEW, _VIEW))
    appended = {
        "jpeg_attachments": tuple(data[picture.start : picture.end] for picture in attachments),
        "trailer": b"".join(gap for gap in gaps if gap.strip(b"\0\xff")),
    }
    return {key: value for key, value in appended.items() if value}


def _encode_pixels(raster: Raster, quality: float | None) -> memoryview:
    """Return a JPEG file without its start marker and JFIF segment."""
    height, width = raster.samples.shape[:2]
    is_optimized = quality is not None
    quality = _DEFAULT_QUALITY if quality is None else round(quality)
    subsampling = "4:4:4" if quality >= _MIN_FULL_CHROMA_QUALITY or raster.colour == "cmyk" else "4:2:0"
    if height * width <= _MAX_UNSPLIT_PIXEL_COUNT:
        data = _encode_with_pillow(raster, quality=quality, subsampling=subsampling, optimize=is_optimized)
    else:
        data = _encode_in_strips(raster, quality=quality, subsampling=subsampling)
    coded = memoryview(data)[len(START_OF_IMAGE) :]
    return coded[2 + int.from_bytes(coded[2:4]) :] if coded[1] == Marker.APP0 else coded


def _encode_with_pillow(raster: Raster, **options: Any) -> bytes:
    file = BytesIO()
    to_pillow(replace(raster, metadata={})).save(file, "JPEG", **options)
    return file.getvalue()


def _encode_in_strips(raster: Raster, **options: Any) -> bytes:
    """Join the scans of separately encoded strips with restart markers."""
    height = len(raster.samples)
    parts = []
    for top in range(0, height, _STRIP_HEIGHT):
        strip = replace(raster, samples=raster.samples[top : top + _STRIP_HEIGHT])
        data = _encode_with_pillow(strip, restart_marker_rows=1, **options)
        segments, _ = split_segments(data)
        scan_offset = segments[-1].end
        if top:
            parts.append(_LAST_RESTART_MARKER)
        else:
            frame_header = next(segment for segment in segments if segment.marker in _FRAME_MARKERS)
            height_offset = frame_header.end - len(frame_header.payload) + 1  # after the sample precision
            parts += [data[:height_offset], height.to_bytes(2), data[height_offset + 2 : scan_offset]]
        parts.append(data[scan_offset:].removesuffix(END_OF_IMAGE))
    return b"".join([*parts, END_OF_IMAGE])


def _serialize_jfif(raster: Raster, metadata: Metadata) -> bytes:
    if raster.colour == "cmyk" and "dpi" not in metadata:
        return b""
    ratio = metadata.get("dpi") or metadata.get("aspect", (1, 1))
    densities = (min(max(round(value), 1), _MAX_DENSITY) for value in ratio)
    return build_segment(Marker.APP0, b"JFIF\0\1\1" + struct.pack(">BHH2x", "dpi" in metadata, *densities))
