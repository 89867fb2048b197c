"""frames.md: nested images, and rectangles that change from one frame to the next."""

from collections.abc import Callable

import numpy as np

from spec.reference_decoder import exact
from spec.reference_decoder.container import Header, Sections, SectionType, parse_container
from spec.reference_decoder.conventions import Array, ByteReader, open_compressed, require

KEY, REPLACEMENT, DELTA, REPEAT = range(4)


def list_image_axes(axes: str) -> list[int]:
    """Return the indices of y, x and, if there is one, the channel axis."""
    return [axes.index(letter) for letter in ("yxs" if "s" in axes else "yxc") if letter in axes]


def decode_frames(header: Header, sections: Sections, decode_file: Callable[[bytes], Array]) -> Array:
    """Return the array or, if the frames are not one, the bytes of all of them."""

    def decode_nested_file(data: bytes) -> Array:
        nested_header, _ = parse_container(data)
        samples = decode_file(data)
        return np.atleast_3d(samples.transpose(list_image_axes(nested_header.axes)) if nested_header.axes else samples)

    table = open_compressed(sections[SectionType.FRAME_METADATA][0][0])
    frames: list[Array] = []
    for chunk in sections[SectionType.FRAME][0]:
        frame_type = table.read_varint()
        table.read_length_prefixed()
        require(frame_type <= REPEAT, f"unknown frame type {frame_type}")
        frames.append(decode_nested_file(chunk) if frame_type == KEY else frames[-1].copy())
        if frame_type in (REPLACEMENT, DELTA):
            reader = ByteReader(chunk)
            left, top, right, bottom = (reader.read_varint() for _ in range(4))
            window = frames[-1][top:bottom, left:right]
            if frame_type == DELTA:
                window[...] = exact.decode_tile(reader.read_remaining(), window.shape, window.dtype, window.copy())
            else:
                window[...] = decode_nested_file(reader.read_remaining())
    if "y" not in header.axes:
        return np.frombuffer(b"".join(frame.tobytes() for frame in frames), np.uint8)
    samples = np.zeros(header.shape, header.dtype)
    image_axes = list_image_axes(header.axes)
    for slices, frame in zip(header.tile_slices, frames, strict=True):
        plane = np.moveaxis(samples[slices], image_axes, range(-len(image_axes), 0))
        plane[...] = frame.reshape(plane.shape)
    return samples
