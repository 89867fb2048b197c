"""The graphics method, with and without a reference tile, and the reference delta."""

from dataclasses import replace

import numpy as np
from support.graphics import make_labels, make_next_frame, make_page
from support.images import make_photo

from svdcodec import encode
from svdcodec.base.image_data import FrameSequence
from svdcodec.base.raster import Raster
from svdcodec.format.container import SectionType, open_svdi, serialize_file
from svdcodec.layouts.exact.graphics.encoder import encode_graphics_tile
from svdcodec.layouts.exact.methods import GRAPHICS, view_unsigned


def encode_as_graphics(samples):
    """Return an exact file of one graphics tile, whatever the encoder would choose for `samples`."""
    height, width, channel_count = samples.shape
    chunk = bytes([GRAPHICS]) + encode_graphics_tile(view_unsigned(samples))
    with open_svdi(encode(np.zeros((height, width, 3), np.uint8), lossless=True)) as file:
        header = replace(file.header, channels=channel_count, dtype=samples.dtype, colour="bands")
    return serialize_file(header, [(SectionType.SAMPLES, [chunk])])


def encode_two_frames(first, second, effort):
    frames = [Raster(samples, "rgb", metadata={"duration": 40.0}) for samples in (first, second)]
    return encode(FrameSequence(frames), lossless=True, effort=effort)


CASES = {
    "graphics-rgb": lambda: encode_as_graphics(make_page(96, 120)),
    "graphics-four-channels": lambda: encode_as_graphics(np.dstack([make_page(), 255 - make_page()[..., 0] // 2])),
    "graphics-bilevel": lambda: encode_as_graphics(make_page(60, 90)[..., :1] > 128),
    "graphics-periodic": lambda: encode_as_graphics(np.tile(make_photo(5, 7), (12, 12, 1))),
    "graphics-long-runs": lambda: encode_as_graphics(np.eye(3, 9000, 5000, np.uint8)[..., None]),
    "graphics-int16": lambda: encode_as_graphics((make_labels() * 5003 - 30000).astype(np.int16)),
    "graphics-palette": lambda: encode_as_graphics(make_labels() / 7),
    "graphics-wide-palette": lambda: encode_as_graphics(make_page().astype(np.uint16) * 257),
    "graphics-reference": lambda: encode_two_frames(make_page(66, 80), make_next_frame(make_page(66, 80)), effort=5),
    "graphics-reference-delta": lambda: encode_two_frames(make_photo(12, 16), make_photo(12, 16) + 1, effort=1),
}
