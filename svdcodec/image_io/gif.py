"""GIF files. Frames are written one by one, because Pillow's writer would quantize and merge them."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from typing import BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from svdcodec.base.arrays import Array
from svdcodec.base.image_data import ImageData
from svdcodec.base.raster import Raster, expand_raster
from svdcodec.base.rect import Rect
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.capabilities import Capabilities, Picture
from svdcodec.image_io.frames import choose_frame_rect, select_frame
from svdcodec.image_io.interface import InputFile, Losses, ObstacleError, WriteOptions
from svdcodec.image_io.pillow_decoding import assemble_image, check_pixel_count, convert_frame, decode_animation_frames
from svdcodec.image_io.pillow_images import to_pillow
from svdcodec.image_io.sample_conversion import add_alpha, expand_grey

_CAPABILITIES = Capabilities("L LA P RGB RGBA", ("comment", "transparency"), max_side=0xFFFF, has_animation=True)
_SCREEN_SIZE = 13
_SCREEN_FLAGS_OFFSET = 10
_DESCRIPTOR_SIZE = 10
_EXTENSION = b"!"
_IMAGE = b","
_END = b";"
_GRAPHIC_CONTROL = b"!\xf9"
_COMMENT = b"!\xfe"
_LOOP = b"!\xff\x0bNETSCAPE2.0"
_ICC_PROFILE = b"!\xff\x0bICCRGBG1012"
_XMP = b"!\xff\x0bXMP DataXMP"
_XMP_PADDING_SIZE = 258
_KEEP_FRAME = 1
_CLEAR_FRAME = 2
_PALETTE_SIZE = 256
_TRANSPARENT = 0
"""As a packed RGBA value."""
_MAX_FIELD = 0xFFFF
_MAX_DURATION = 10 * _MAX_FIELD


def read(source: InputFile) -> ImageData:
    data = source.stream.read()
    with Image.open(BytesIO(data), formats=["GIF"]) as image:
        check_pixel_count(1, image.width, image.height)
        metadata = _parse_extensions(data)
        if "loop" in image.info:
            metadata["loop"] = image.info["loop"]
        frames = decode_animation_frames(image) if getattr(image, "is_animated", False) else [convert_frame(image)]
    if any(frame.alpha for frame in frames):
        frames = [frame if frame.alpha else add_alpha(frame) for frame in frames]
    frames = [replace(frame, is_picture=False) for frame in frames]  # palette colours are never a photograph
    return select_frame(assemble_image(frames, metadata), source.frame)


def find_losses(image: ImageData, suffix: str) -> Losses:
    """`write` finds the obstacles that depend on the samples: too many colours, and partial transparency."""
    return _CAPABILITIES.find_losses(image)


def write(image: ImageData, file: BinaryIO, options: WriteOptions) -> None:
    picture = _CAPABILITIES.convert(image)
    [first_frame, *other_frames] = picture.frames
    comment = picture.metadata.get("comment", b"")
    has_alpha_table = isinstance(first_frame.metadata.get("transparency"), bytes)
    if not other_frames and first_frame.mode in ("L", "P") and not has_alpha_table:
        to_pillow(first_frame).save(file, "GIF", optimize=False, comment=comment)
        return
    height, width = first_frame.samples.shape[:2]
    parts = [b"GIF89a", struct.pack("<HH3x", width, height)]
    if other_frames and "loop" in picture.metadata:
        parts.append(_LOOP + struct.pack("<BBHx", 3, 1, min(picture.metadata["loop"], _MAX_FIELD)))
    if comment:
        blocks = (comment[start : start + 255] for start in range(0, len(comment), 255))
        parts += [_COMMENT, *(bytes([len(block)]) + block for block in blocks), b"\0"]
    file.writelines([*parts, *_encode_frames(picture), _END])


def _parse_extensions(data: bytes) -> Metadata:
    """Return the metadata of the blocks that Pillow skips. This also finds a truncation between frames."""
    comments = []
    unparsed = []
    metadata: Metadata = {}
    offset = _SCREEN_SIZE + _get_palette_size(data[_SCREEN_FLAGS_OFFSET])
    while offset < len(data) and not data.startswith(_END, offset):
        start = offset
        if data.startswith(_IMAGE, offset):
            offset += _DESCRIPTOR_SIZE + _get_palette_size(data[offset + _DESCRIPTOR_SIZE - 1]) + 1
            offset = _read_sub_blocks(data, offset)[1]
        elif data.startswith(_EXTENSION, offset):
            blocks, offset = _read_sub_blocks(data, offset + 2)
            if data.startswith(_COMMENT, start):
                comments.append(b"".join(blocks))
            elif data.startswith(_ICC_PROFILE, start):
                metadata["icc_profile"] = b"".join(blocks[1:])
            elif data.startswith(_XMP, start):
                metadata["xmp"] = data[start + len(_XMP) : offset - _XMP_PADDING_SIZE]
            elif not data.startswith((_GRAPHIC_CONTROL, _LOOP), start):
                unparsed.append(data[start:offset])
        else:
            offset += 1  # decoders skip stray bytes
    metadata |= {"comment": b"\n".join(comments), "unparsed_blocks": tuple(unparsed), "trailer": data[offset + 1 :]}
    if aspect_code := data[_SCREEN_SIZE - 1]:
        metadata["aspect"] = (64, aspect_code + 15)
    return {key: value for key, value in metadata.items() if value}


def _get_palette_size(flags: int) -> int:
    return 3 << (flags & 7) + 1 if flags & 0x80 else 0


def _read_sub_blocks(data: bytes, offset: int) -> tuple[list[memoryview], int]:
    """Return the sub-blocks at `offset`, and the offset after them."""
    blocks: list[memoryview] = []
    view = memoryview(data)
    while offset < len(data):
        size = data[offset]
        if not size:
            return blocks, offset + 1
        blocks.append(view[offset + 1 : offset + 1 + size])
        offset += 1 + size
    raise OSError("the GIF is truncated")


def _encode_frames(picture: Picture) -> Iterator[bytes]:
    """A frame stores what changed. It is cleared afterwards if any of its pixels is transparent in the next."""
    frames = [_pack_pixels(frame) for frame in picture.frames]
    has_transparency = any((frame == _TRANSPARENT).any() for frame in frames)
    canvas = None
    for index, (frame, duration) in enumerate(zip(frames, picture.durations, strict=True)):
        is_cleared = ((frames[(index + 1) % len(frames)] == _TRANSPARENT) & (frame != _TRANSPARENT)).any()
        rect = choose_frame_rect(None if is_cleared else canvas, frame)
        image = _create_frame_image(frame, canvas, rect, reserves_transparency=has_transparency)
        yield from GifImagePlugin.getdata(
            image,
            (rect.left, rect.top),
            duration=min(round(duration, -1), _MAX_DURATION) if len(frames) > 1 else 0,
            disposal=_CLEAR_FRAME if is_cleared else _KEEP_FRAME,
            include_color_table=True,
            transparency=image.info.get("transparency"),
        )
        canvas = np.full_like(frame, _TRANSPARENT) if is_cleared else frame


def _pack_pixels(raster: Raster) -> Array:
    """Return uint32 (height, width) RGBA values."""
    raster = expand_raster(raster)
    raster = expand_grey(raster) if raster.colour == "grey" else raster
    samples = np.ascontiguousarray((raster if raster.alpha else add_alpha(raster)).samples)
    alpha = samples[..., 3]
    if ((alpha != 0) & (alpha != 255)).any():
        raise ObstacleError("partly transparent pixels")
    return np.where(alpha, samples.view("<u4")[..., 0], _TRANSPARENT)


def _create_frame_image(frame: Array, canvas: Array | None, rect: Rect, reserves_transparency: bool) -> Image.Image:
    pixels = frame[rect.to_slices()]
    colours = np.unique(pixels)
    if len(colours) > _PALETTE_SIZE and canvas is not None:
        pixels = np.where(pixels == canvas[rect.to_slices()], _TRANSPARENT, pixels)
        colours = np.unique(pixels)
    if reserves_transparency and len(colours) < _PALETTE_SIZE:
        colours = np.union1d(colours, np.uint32(_TRANSPARENT))
    if len(colours) > _PALETTE_SIZE:
        raise ObstacleError(f"{len(colours):,} colours in one frame")
    metadata: Metadata = {"palette": colours.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3].tobytes()}
    if colours[0] == _TRANSPARENT:
        metadata["transparency"] = 0
    return to_pillow(Raster(np.searchsorted(colours, pixels).astype(np.uint8), "palette", metadata=metadata))
