"""The frames of an animated PNG. Pillow would lose 16-bit colour and a palette's transparency, and merge frames."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import count
from typing import NamedTuple

import numpy as np
from PIL import Image

from svdcodec.base.arrays import Array
from svdcodec.base.raster import Raster, expand_raster
from svdcodec.base.rect import Rect
from svdcodec.image_io.capabilities import Picture
from svdcodec.image_io.frames import choose_frame_rect
from svdcodec.image_io.interface import UnsupportedImageError
from svdcodec.image_io.pillow_decoding import check_pixel_count
from svdcodec.image_io.png_chunks import Chunk
from svdcodec.image_io.png_pixels import EncodedPixels, create_plain_png, decode_plain_png, encode_pixels
from svdcodec.image_io.sample_conversion import add_alpha, get_peak

_CONTROL_FORMAT = ">IIIIIHHBB"
_DISPOSE_BACKGROUND = 1
_DISPOSE_PREVIOUS = 2
_BLEND_OVER = 1
_MAX_DELAY_TERM = 0xFFFF
_SEQUENCE_NUMBER_SIZE = 4


class _FrameControl(NamedTuple):
    sequence_number: int
    width: int
    height: int
    left: int
    top: int
    delay_numerator: int
    delay_denominator: int
    dispose_op: int = 0
    blend_op: int = 0

    @property
    def rect(self) -> Rect:
        return Rect(self.left, self.top, self.left + self.width, self.top + self.height)

    @property
    def duration(self) -> float:
        """In milliseconds."""
        return self.delay_numerator * 1000 / (self.delay_denominator or 100)


class _StoredFrame(NamedTuple):
    control: _FrameControl | None
    """None for a default image that is no part of the animation."""
    data: list[bytes | memoryview]


def decode_frames(chunks: Sequence[Chunk], pixels: EncodedPixels, declared_count: int) -> list[Raster]:
    """Return the composited frames. A default image comes first, and has no duration."""
    stored_frames = _group_chunks(chunks)
    controls = [frame.control for frame in stored_frames if frame.control]
    if len(controls) != declared_count:
        raise OSError(f"the PNG is corrupt: it declares {declared_count} frames and has {len(controls)}")
    canvas_rect = Rect(0, 0, pixels.header.width, pixels.header.height)
    check_pixel_count(len(stored_frames), pixels.header.width, pixels.header.height)
    if any(control.rect.intersect(canvas_rect) != control.rect for control in controls):
        raise OSError("the PNG is corrupt: a frame lies outside the canvas")
    needs_alpha = _exposes_background(controls, canvas_rect)
    frames = []
    canvas = None
    for control, data in stored_frames:
        header = pixels.header._replace(width=control.width, height=control.height) if control else pixels.header
        patch = expand_raster(decode_plain_png(create_plain_png(pixels._replace(header=header, data=data)), header))
        if needs_alpha and not patch.alpha:
            patch = add_alpha(patch)
        if control is None:
            frames.append(patch)
            continue
        if canvas is None:
            canvas = np.zeros((*canvas_rect.shape, *patch.samples.shape[2:]), patch.samples.dtype)
        samples = canvas.copy()
        region = control.rect.to_slices()
        is_blended = control.blend_op == _BLEND_OVER and patch.alpha and control is not controls[0]
        samples[region] = _composite_over(canvas[region], patch) if is_blended else patch.samples
        frames.append(replace(patch, samples=samples, metadata={"duration": control.duration}))
        if control.dispose_op != _DISPOSE_PREVIOUS:
            canvas[region] = 0 if control.dispose_op == _DISPOSE_BACKGROUND else samples[region]
    return frames


def encode_frames(picture: Picture) -> Iterator[Chunk]:
    """Yield acTL and the chunks of every frame. A frame stores the rectangle that changed."""
    has_default_image = "default_image" in picture.metadata
    yield Chunk(b"acTL", struct.pack(">II", len(picture.frames) - has_default_image, picture.metadata.get("loop", 1)))
    sequence_numbers = count()
    previous_samples = None
    for index, (frame, duration) in enumerate(zip(picture.frames, picture.durations, strict=True)):
        rect = choose_frame_rect(previous_samples, frame.samples)
        if index or not has_default_image:
            previous_samples = frame.samples
            delay = _convert_duration(duration)
            height, width = rect.shape
            control = _FrameControl(next(sequence_numbers), width, height, rect.left, rect.top, *delay)
            yield Chunk(b"fcTL", struct.pack(_CONTROL_FORMAT, *control))
        for body in encode_pixels(replace(frame, samples=frame.samples[rect.to_slices()], metadata={})).data:
            yield Chunk(b"fdAT", next(sequence_numbers).to_bytes(4) + body) if index else Chunk(b"IDAT", body)


def _group_chunks(chunks: Sequence[Chunk]) -> list[_StoredFrame]:
    frames: list[_StoredFrame] = []
    for chunk_type, body in chunks:
        if chunk_type == b"fcTL":
            frames.append(_StoredFrame(_FrameControl(*struct.unpack(_CONTROL_FORMAT, body)), []))
        elif chunk_type == b"IDAT":
            frames = frames or [_StoredFrame(None, [])]
            frames[-1].data.append(body)
        elif chunk_type == b"fdAT":
            frames[-1].data.append(body[_SEQUENCE_NUMBER_SIZE:])
    return frames


def _exposes_background(controls: Sequence[_FrameControl], canvas_rect: Rect) -> bool:
    """Return whether a frame may show the initial, transparent canvas."""
    cleared_rect: Rect | None = canvas_rect
    for control in controls:
        if cleared_rect and cleared_rect.intersect(control.rect) != cleared_rect:
            return True
        if control.dispose_op != _DISPOSE_PREVIOUS:
            cleared_rect = control.rect if control.dispose_op == _DISPOSE_BACKGROUND else None
    return False


def _composite_over(backdrop: Array, patch: Raster) -> Array:
    if patch.samples.dtype == np.uint8:
        return np.asarray(Image.alpha_composite(Image.fromarray(backdrop), Image.fromarray(patch.samples)))
    alpha = patch.samples[..., -1:]
    if not np.isin(alpha, (0, get_peak(patch))).all():
        raise UnsupportedImageError("the animated PNG blends partly transparent 16-bit frames, which is not supported")
    return np.where(alpha, patch.samples, backdrop)


def _convert_duration(duration: float) -> tuple[int, int]:
    """Return the nearest fraction of a second whose terms fit 16 bits."""
    seconds = Fraction(min(duration / 1000, _MAX_DELAY_TERM))
    return seconds.limit_denominator(max(1, int(_MAX_DELAY_TERM / max(float(seconds), 1)))).as_integer_ratio()
