"""AVIF files, still and animated. Pillow codes 8-bit samples, and imagecodecs 10- and 12-bit ones."""

import math
import struct
from dataclasses import replace
from io import BytesIO
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from svdcodec.base.extras import require_extra
from svdcodec.base.image_data import FrameSequence, ImageData
from svdcodec.base.raster import Raster
from svdcodec.base.rect import Rect
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.boxes import find_body, list_boxes
from svdcodec.image_io.capabilities import PHOTO_KEYS, Capabilities, Picture
from svdcodec.image_io.exif import get_orientation, set_orientation
from svdcodec.image_io.frames import select_frame
from svdcodec.image_io.heif_container import HeifContainer, parse_container, serialize_container
from svdcodec.image_io.heif_metadata import (
    add_item_metadata,
    collect_other_content,
    find_properties,
    has_rgb_planes,
    parse_item_metadata,
)
from svdcodec.image_io.interface import InputFile, Losses, UnsupportedImageError, WriteOptions
from svdcodec.image_io.pillow_decoding import assemble_image, decode_animation_frames
from svdcodec.image_io.pillow_images import convert_info, to_pillow
from svdcodec.image_io.sample_conversion import create_picture, get_peak

_DEFAULT_QUALITY = 90
_MIN_FULL_CHROMA_QUALITY = 80
_HIGH_BIT_DEPTH_FLAG = 0x40
_TWELVE_BIT_FLAG = 0x20
_MAX_SIDE = 32768
_MOVIE_DURATION_OFFSET = 24
_TRACK_DURATION_OFFSET = 28

_STILL_CAPABILITIES = Capabilities(
    "L RGB RGBA L16 RGB16 RGBA16",
    (*PHOTO_KEYS, "cicp", "mdcv", "clli", "aspect"),
    max_side=_MAX_SIDE,
    deep_bit_depths=(10, 12),
)
# Pillow rewrites Exif that has an orientation, so the frames are rotated instead.
_ANIMATION_CAPABILITIES = Capabilities("L RGB RGBA", ("icc_profile", "xmp"), max_side=_MAX_SIDE, has_animation=True)


def read(source: InputFile) -> ImageData:
    data = source.stream.read()
    container = parse_container(data)
    bit_depth = _get_bit_depth(container, data)
    with Image.open(BytesIO(data), formats=["AVIF"]) as image:
        pillow_metadata = convert_info(image.info)
        is_animated = getattr(image, "is_animated", False)
        frames = decode_animation_frames(image) if bit_depth == 8 or is_animated else []
    if bit_depth > 8:
        frames = _decode_deep_frames(data, bit_depth, [frame.metadata for frame in frames] or [{}])
    metadata = pillow_metadata | parse_item_metadata(container, container.primary_id)
    # Pillow derives the orientation from the item's transforms, which take precedence over its Exif.
    metadata = set_orientation(metadata, get_orientation({"exif": pillow_metadata.get("exif", b"")}))
    metadata |= collect_other_content(container, [container.primary_id]) | _parse_loop(container)
    for aperture in find_properties(container, container.primary_id, b"clap"):
        frames = [_crop_to_aperture(frame, aperture) for frame in frames]
    lossy_size = None if has_rgb_planes(container, container.primary_id) else len(data)
    return select_frame(assemble_image(frames, metadata, lossy_size), source.frame)


def find_losses(image: ImageData, suffix: str) -> Losses:
    return _get_capabilities(image).find_losses(image)


def write(image: ImageData, file: BinaryIO, options: WriteOptions) -> None:
    picture = _get_capabilities(image).convert(image)
    quality = round(_DEFAULT_QUALITY if options.quality is None else options.quality)
    if len(picture.frames) > 1:
        durations = [max(1, round(duration)) for duration in picture.durations]
        data = bytearray(_encode_with_pillow(picture, quality, duration=durations, xmp=picture.metadata.get("xmp")))
        if play_count := picture.metadata.get("loop", 1):
            _set_play_count(memoryview(data), play_count)
        file.write(data)
        return
    is_deep = picture.frames[0].samples.dtype != np.uint8
    container = parse_container(_encode_deep(picture, quality) if is_deep else _encode_with_pillow(picture, quality))
    add_item_metadata(container, picture.metadata)
    file.write(serialize_container(container))


def _get_capabilities(image: ImageData) -> Capabilities:
    is_animated = isinstance(image, FrameSequence) and len(image.frames) > 1
    return _ANIMATION_CAPABILITIES if is_animated else _STILL_CAPABILITIES


def _get_bit_depth(container: HeifContainer, data: bytes) -> int:
    """An animation need not have an item: its configuration is then in its first track."""
    configurations = find_properties(container, container.primary_id, b"av1C") or [data.partition(b"av1C")[2][:4]]
    flags = int.from_bytes(configurations[0][2:3])
    if not flags & _HIGH_BIT_DEPTH_FLAG:
        return 8
    return 12 if flags & _TWELVE_BIT_FLAG else 10


def _decode_deep_frames(data: bytes, bit_depth: int, frame_metadata: list[Metadata]) -> list[Raster]:
    samples = require_extra("imagecodecs", "tiff").avif_decode(data)
    frames = samples if len(frame_metadata) > 1 else [samples]
    return [
        create_picture(frame, metadata | {"bit_depth": bit_depth})
        for frame, metadata in zip(frames, frame_metadata, strict=True)
    ]


def _parse_loop(container: HeifContainer) -> Metadata:
    """Return how often an animation plays: its track's duration over that of the edit list that repeats."""
    track_boxes = list_boxes(find_body(container.other_boxes, b"moov", b"trak"))
    edit_list = find_body(track_boxes, b"edts", b"elst")
    if not edit_list:
        return {"loop": 0}
    if not edit_list[3] & 1:
        return {"loop": 1}
    track_header = find_body(track_boxes, b"tkhd")
    [track_duration] = struct.unpack_from(">28xq" if track_header[0] else ">20xi", track_header)
    play_count = math.ceil(track_duration / max(_parse_edit_duration(edit_list), 1))
    return {"loop": play_count if 0 < play_count < 1 << 31 else 0}


def _parse_edit_duration(edit_list: bytes | memoryview) -> int:
    return int(struct.unpack_from(">8xQ" if edit_list[0] else ">8xI", edit_list)[0])


def _set_play_count(data: memoryview, play_count: int) -> None:
    """Pillow writes endless tracks. Limit their durations in place, in libavif's version 1 headers."""
    movie_boxes = list_boxes(find_body(list_boxes(data), b"moov"))
    for track_boxes in (list_boxes(box.body) for box in movie_boxes if box.box_type == b"trak"):
        duration = play_count * _parse_edit_duration(find_body(track_boxes, b"edts", b"elst"))
        struct.pack_into(">Q", memoryview(find_body(track_boxes, b"tkhd")), _TRACK_DURATION_OFFSET, duration)
        struct.pack_into(">Q", memoryview(find_body(movie_boxes, b"mvhd")), _MOVIE_DURATION_OFFSET, duration)


def _crop_to_aperture(raster: Raster, aperture: bytes) -> Raster:
    """Apply the clean aperture, as viewers do and Pillow does not."""
    terms = struct.unpack(">IIIIiIiI", aperture)
    width, height, x_offset, y_offset = (terms[index] / terms[index + 1] for index in range(0, 8, 2))
    stored_height, stored_width = raster.samples.shape[:2]
    left = round(x_offset + (stored_width - width) / 2)
    top = round(y_offset + (stored_height - height) / 2)
    rect = Rect(left, top, left + round(width), top + round(height))
    if rect.intersect(Rect(0, 0, stored_width, stored_height)) != rect or min(rect.shape) < 1:
        raise UnsupportedImageError(f"the AVIF's clean aperture {tuple(rect)} lies outside its pixels")
    return replace(raster, samples=np.ascontiguousarray(raster.samples[rect.to_slices()]))


def _encode_with_pillow(picture: Picture, quality: int, **options: Any) -> bytes:
    first_frame, *other_frames = (to_pillow(replace(frame, metadata={})) for frame in picture.frames)
    if first_frame.mode != "L":
        options["subsampling"] = "4:4:4" if quality >= _MIN_FULL_CHROMA_QUALITY else "4:2:0"
    file = BytesIO()
    profile = picture.metadata.get("icc_profile")
    first_frame.save(file, "AVIF", quality=quality, icc_profile=profile, append_images=other_frames, **options)
    return file.getvalue()


def _encode_deep(picture: Picture, quality: int) -> bytes:
    [raster] = picture.frames
    colour_options = dict(zip(("primaries", "transfer"), picture.metadata.get("cicp", b""), strict=False))
    return require_extra("imagecodecs", "tiff").avif_encode(
        np.ascontiguousarray(raster.samples),
        quality,
        bitspersample=get_peak(raster).bit_length(),
        iccprofile=picture.metadata.get("icc_profile"),
        **colour_options,
    )
