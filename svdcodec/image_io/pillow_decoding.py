"""Decoding pixels and animation frames with Pillow, for the readers."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageSequence

from svdcodec.base.image_data import FrameSequence
from svdcodec.base.raster import Raster
from svdcodec.base.text import format_count
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.interface import UnsupportedImageError
from svdcodec.image_io.pillow_images import copy_samples, from_memory, map_rgbx_pixels

MAX_PIXEL_COUNT = 1 << 31
"""Over all frames of a file, which are held in memory."""

_IN_PLACE_PIXEL_COUNT = 1 << 22

_limit_lock = threading.Lock()
_saved_limits: list[int | None] = []


@contextmanager
def lift_pixel_limit() -> Iterator[None]:
    """Lift `Image.MAX_IMAGE_PIXELS`. It is global, so the last thread to leave restores it."""
    with _limit_lock:
        _saved_limits.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        with _limit_lock:
            Image.MAX_IMAGE_PIXELS = _saved_limits.pop()


def decode_still(stream: BinaryIO, format_name: str) -> Raster:
    """Decode the first frame. The metadata has only the palette and transparency."""
    with Image.open(stream, formats=[format_name]) as image:
        check_pixel_count(1, image.width, image.height)
        if image.mode == "RGB" and image.tile and image.width * image.height >= _IN_PLACE_PIXEL_COUNT:
            return _decode_rgb_in_place(image)
        return convert_frame(image)


def convert_frame(image: Image.Image) -> Raster:
    """Convert the current frame. The metadata has only the palette and transparency."""
    raster = from_memory(image)
    metadata = {key: value for key, value in raster.metadata.items() if key in ("palette", "transparency")}
    return Raster(raster.samples, raster.colour, raster.alpha, metadata, is_picture=True)


def decode_animation_frames(image: Image.Image) -> list[Raster]:
    """Return the composited frames, with their durations. All are RGB, or all are RGBA."""
    check_pixel_count(getattr(image, "n_frames", 1), image.width, image.height)
    frames = []
    for frame in ImageSequence.Iterator(image):
        frame.load()
        is_grey = frame.mode == "L" and image.format == "AVIF"
        mode = "RGBA" if frame.has_transparency_data else "L" if is_grey else "RGB"
        raster = convert_frame(frame if frame.mode == mode else frame.convert(mode))
        frames.append(replace(raster, metadata={"duration": float(frame.info.get("duration", 0))}))
    return frames


def check_pixel_count(frame_count: int, width: int, height: int) -> None:
    if frame_count * width * height > MAX_PIXEL_COUNT:
        raise UnsupportedImageError(
            f"the file has {format_count(frame_count, 'frame')} of {width}x{height}, over {MAX_PIXEL_COUNT:,} pixels"
        )


def assemble_image(
    frames: Sequence[Raster], metadata: Metadata, lossy_size: int | None = None
) -> Raster | FrameSequence:
    """Join the frames of a file to its metadata. `lossy_size` is the size of a lossy file, which its frames share."""
    frame_size = lossy_size and max(1, lossy_size // len(frames))
    frames = [replace(frame, lossy_source_size=frame_size) for frame in frames]
    if len(frames) > 1:
        return FrameSequence(frames, metadata)
    merged = frames[0].metadata | metadata
    return replace(frames[0], metadata={key: merged[key] for key in merged if key not in ("duration", "loop")})


def _decode_rgb_in_place(image: Image.Image) -> Raster:
    """Decode into an array and then close up Pillow's fourth byte, so that there is never a second copy."""
    shape = image.height, image.width
    metadata = {"transparency": image.info["transparency"]} if "transparency" in image.info else {}
    buffer = np.zeros(4 * image.height * image.width, np.uint8)
    image.im = map_rgbx_pixels(buffer.reshape(*shape, 4))
    image.load()
    size = copy_samples(image, buffer[: buffer.size // 4 * 3].reshape(*shape, 3)).size
    image.im = Image.new("RGB", (0, 0)).im  # releases the buffer, which must have no views when it shrinks
    buffer.resize(size, refcheck=False)
    return Raster(buffer.reshape(*shape, 3), "rgb", metadata=metadata, is_picture=True)
