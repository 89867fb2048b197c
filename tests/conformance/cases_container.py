"""Chunk grids, frames, the transparent colour and the clamped residual."""

import numpy as np
from support.images import make_field, make_photo
from support.volumes import make_volume

from svdcodec import encode
from svdcodec.base.image_data import FrameSequence
from svdcodec.base.raster import Raster


def make_animation():
    """Return a frame, a small change, a repeat and a change of every pixel."""
    frames = np.tile(make_photo(24, 32), (4, 1, 1, 1))
    frames[1:, 4:10, 6:15] //= 2
    frames[3] = 255 - frames[3]
    return FrameSequence([Raster(frame, "rgb", metadata={"duration": 40.0}) for frame in frames], {"loop": 0})


def make_pages():
    floats = make_field((9, 7), "f4")
    return FrameSequence([Raster(make_photo(10, 12), "rgb"), Raster(floats), Raster(np.triu(floats))])


def make_cutout():
    pixels = np.dstack([make_photo(24, 32), np.tri(24, 32, dtype=np.uint8) * 255])
    pixels[pixels[..., 3] == 0] = (250, 240, 230, 0)
    return pixels


CASES = {
    "grid-five-axes": lambda: encode(make_volume((2, 3, 2, 9, 10), ">i2"), axes="TZCYX", chunks=(1, 2, 2, 5, 8)),
    "grid-one-axis": lambda: encode(make_volume((70,), "f4"), chunks=(32,), max_error=0.5),
    "grid-int64": lambda: encode(make_volume((4, 5), "i8") * np.array([[1], [-1], [2**40], [-(2**56)]]), chunks=(2, 5)),
    "grid-uint64": lambda: encode(make_volume((4, 5), "u8") + np.uint64(2**63)),
    "grid-complex64": lambda: encode(make_volume((4, 5), "c8") * np.complex64(1 - 2j)),
    "grid-complex128": lambda: encode(make_volume((4, 5), "c16") * (1 - 2j)),
    "frames-exact": lambda: encode(make_animation()),
    "frames-bounded": lambda: encode(make_animation(), max_error=4, layout="patches"),
    "frames-pages": lambda: encode(make_pages()),
    "frames-planes": lambda: encode(make_volume((3, 16, 2, 20), "u1"), axes="cyzx", rank=2),
    "transparent-colour": lambda: encode(make_cutout(), quality=50, layout="patches"),
    "residual-clamped-integers": lambda: encode(make_volume((24, 32), "i2").clip(50, 70), max_error=3, layout="plane"),
    "residual-clamped-floats": lambda: encode(make_volume((24, 32)).clip(50, 70) - 50, max_error=0.3, layout="plane"),
    "near-lossless": lambda: encode(make_field((40, 48, 3), "u1", noise=0.05), max_error=2),
    "critical-metadata": lambda: encode(make_volume((6, 8), "u2"), metadata={"bit_depth": 10}),
}
