"""WebP files, still and animated."""

from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from typing import Any, BinaryIO

from PIL import Image

from svdcodec.base.image_data import ImageData
from svdcodec.base.raster import Raster
from svdcodec.base.rect import Rect
from svdcodec.image_io.capabilities import PHOTO_KEYS, Capabilities, Picture
from svdcodec.image_io.frames import choose_frame_rect, select_frame
from svdcodec.image_io.ifd import EXIF_PREFIX
from svdcodec.image_io.interface import InputFile, Losses, WriteOptions
from svdcodec.image_io.pillow_decoding import assemble_image, decode_animation_frames
from svdcodec.image_io.pillow_images import convert_info, to_pillow

_CAPABILITIES = Capabilities("RGB RGBA", PHOTO_KEYS, max_side=16383, has_animation=True)
_KNOWN_CHUNKS = (b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ANIM", b"ANMF", b"ICCP", b"EXIF", b"XMP ")
_FILE_HEADER_SIZE = 12
_CHUNK_HEADER_SIZE = 8
_FRAME_HEADER_SIZE = 16
_MAX_LOOP_COUNT = 0xFFFF
_MAX_DURATION = 0xFFFFFF
_ANIMATION_FLAG = 0x02
_ALPHA_FLAG = 0x10
_METADATA_FLAGS = {"xmp": 0x04, "exif": 0x08, "icc_profile": 0x20}
_NO_BLENDING_FLAG = 0x02


def read(source: InputFile) -> ImageData:
    data = source.stream.read()
    with Image.open(BytesIO(data), formats=["WEBP"]) as image:
        metadata = convert_info(image.info)
        frames = decode_animation_frames(image)
    end = _CHUNK_HEADER_SIZE + int.from_bytes(data[4:8], "little")
    chunks = list(_iter_chunks(data, end))
    if unknown_chunks := tuple(bytes(chunk) for chunk in chunks if chunk[:4] not in _KNOWN_CHUNKS):
        metadata["unparsed_blocks"] = unknown_chunks
    if data[end:].strip(b"\0"):
        metadata["trailer"] = data[end:]
    is_lossy = any(chunk[:4] == b"VP8 " for chunk in chunks)
    return select_frame(assemble_image(frames, metadata, len(data) if is_lossy else None), source.frame)


def find_losses(image: ImageData, suffix: str) -> Losses:
    return _CAPABILITIES.find_losses(image)


def write(image: ImageData, file: BinaryIO, options: WriteOptions) -> None:
    """Write losslessly, unless there is a quality."""
    picture = _CAPABILITIES.convert(image)
    if len(picture.frames) > 1:
        file.write(_encode_animation(picture, options.quality))
    else:
        metadata = {key: picture.metadata[key] for key in PHOTO_KEYS if key in picture.metadata}
        file.write(_encode_still(picture.frames[0], options.quality, **metadata))


def _encode_still(raster: Raster, quality: float | None, **metadata: bytes) -> bytes:
    file = BytesIO()
    options: dict[str, Any] = {"lossless": True, "exact": True} if quality is None else {"quality": quality}
    to_pillow(raster).save(file, "WEBP", **options, **metadata)
    return file.getvalue()


def _encode_animation(picture: Picture, quality: float | None) -> bytes:
    """Join still frames: libwebp's animation encoder would merge equal ones, and change hidden colours."""
    metadata = picture.metadata
    height, width = picture.frames[0].samples.shape[:2]
    flags = _ANIMATION_FLAG | _ALPHA_FLAG * picture.frames[0].alpha
    flags |= sum(flag for key, flag in _METADATA_FLAGS.items() if key in metadata)
    chunks = {
        b"VP8X": flags.to_bytes(4, "little") + _pack_uint24(width - 1, height - 1),
        b"ICCP": metadata.get("icc_profile"),
        b"ANIM": bytes(4) + min(metadata.get("loop", 1), _MAX_LOOP_COUNT).to_bytes(2, "little"),
    }
    parts = [_serialize_chunk(chunk_type, body) for chunk_type, body in chunks.items() if body]
    previous_samples = None
    for frame, duration in zip(picture.frames, picture.durations, strict=True):
        rect = choose_frame_rect(previous_samples, frame.samples)
        parts.append(_encode_frame(frame, rect, duration, quality))
        previous_samples = frame.samples
    chunks = {b"EXIF": metadata.get("exif", b"").removeprefix(EXIF_PREFIX), b"XMP ": metadata.get("xmp")}
    parts += [_serialize_chunk(chunk_type, body) for chunk_type, body in chunks.items() if body]
    return _serialize_chunk(b"RIFF", b"".join([b"WEBP", *parts]))


def _encode_frame(frame: Raster, changed_rect: Rect, duration: float, quality: float | None) -> bytes:
    """Return an ANMF chunk. It stores half of the frame's offset, which must therefore be even."""
    rect = changed_rect._replace(left=changed_rect.left & ~1, top=changed_rect.top & ~1)
    still = _encode_still(replace(frame, samples=frame.samples[rect.to_slices()]), quality)
    height, width = rect.shape
    header = _pack_uint24(rect.left // 2, rect.top // 2, width - 1, height - 1, min(round(duration), _MAX_DURATION))
    pixel_chunks = (chunk for chunk in _iter_chunks(still, len(still)) if chunk[:4] != b"VP8X")
    pixels = b"".join(_serialize_chunk(bytes(chunk[:4]), bytes(chunk[_CHUNK_HEADER_SIZE:])) for chunk in pixel_chunks)
    return _serialize_chunk(b"ANMF", header + bytes([_NO_BLENDING_FLAG]) + pixels)


def _pack_uint24(*values: int) -> bytes:
    return b"".join(value.to_bytes(3, "little") for value in values)


def _serialize_chunk(chunk_type: bytes, body: bytes) -> bytes:
    return chunk_type + len(body).to_bytes(4, "little") + body + bytes(len(body) % 2)


def _iter_chunks(data: bytes, end: int) -> Iterator[memoryview]:
    """Yield every chunk with its header, including those inside animation frames."""
    offset = _FILE_HEADER_SIZE
    while offset + _CHUNK_HEADER_SIZE <= min(end, len(data)):
        size = int.from_bytes(data[offset + 4 : offset + _CHUNK_HEADER_SIZE], "little")
        yield memoryview(data)[offset : offset + _CHUNK_HEADER_SIZE + size]
        offset += _CHUNK_HEADER_SIZE + (_FRAME_HEADER_SIZE if data.startswith(b"ANMF", offset) else size + size % 2)
