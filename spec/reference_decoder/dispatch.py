"""From a file to the decoder of its layout, and from samples to their conformance hash."""

import hashlib
from collections.abc import Callable

import numpy as np

from spec.reference_decoder import exact, frames, jpeg, patches, plane, tensor
from spec.reference_decoder.container import Header, Sections, parse_container
from spec.reference_decoder.conventions import Array, require


def decode_frames(header: Header, sections: Sections) -> Array:
    return frames.decode_frames(header, sections, decode_file)


LAYOUT_DECODERS: dict[int, Callable[[Header, Sections], Array]] = {
    0: patches.decode_image,
    1: plane.decode_image,
    2: exact.decode_image,
    3: jpeg.decode_image,
    4: tensor.decode_image,
    5: decode_frames,
    6: exact.decode_image,
}


def decode_file(data: bytes) -> Array:
    """Return a file's samples; an image's are [row, column, channel]. A palette image gives its indices."""
    header, sections = parse_container(data)
    require(header.layout in LAYOUT_DECODERS, f"unknown layout {header.layout}")
    with np.errstate(over="ignore", invalid="ignore"):  # values that overflow are clamped later
        return LAYOUT_DECODERS[header.layout](header, sections)


def compute_sample_hash(samples: Array) -> str:
    description = " ".join([*map(str, samples.shape), samples.dtype.name])
    sample_bytes = samples.astype(samples.dtype.newbyteorder("<")).tobytes()
    return hashlib.sha256(f"{description}\n".encode() + sample_bytes).hexdigest()
