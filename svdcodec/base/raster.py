"""A 2-D image in memory: its samples, their meaning and its metadata."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, cast_to_sample

Colour = Literal["bands", "grey", "rgb", "cmyk", "palette", "ycbcr", "lab"]
PALETTE_SIZE = 256
PALETTE_KEYS = ("palette", "transparency", "bit_depth", "max_value")
"""The metadata that describes indices, and no longer applies to their colours."""


class ChannelLayout(NamedTuple):
    colour: Colour
    alpha: bool
    channel_count: int


BYTE_MODES = {
    "L": ChannelLayout("grey", False, 1),
    "LA": ChannelLayout("grey", True, 2),
    "RGB": ChannelLayout("rgb", False, 3),
    "RGBA": ChannelLayout("rgb", True, 4),
    "P": ChannelLayout("palette", False, 1),
    "PA": ChannelLayout("palette", True, 2),
    "CMYK": ChannelLayout("cmyk", False, 4),
    "YCbCr": ChannelLayout("ycbcr", False, 3),
    "LAB": ChannelLayout("lab", False, 3),
}
"""Pillow's 8-bit modes."""
_BYTE_MODES_BY_LAYOUT: dict[tuple[Colour, bool, int], str] = {layout: mode for mode, layout in BYTE_MODES.items()}
_SINGLE_CHANNEL_MODES = {"b1": "1", "u1": "L", "u2": "I;16", "i1": "I", "i2": "I", "i4": "I", "f2": "F", "f4": "F"}
RASTER_DTYPE_CODES = ("b1", "u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8")
"""The sample types of a Raster, as `get_dtype_code` gives them."""


@dataclass(frozen=True, slots=True)
class Raster:
    samples: Array
    """(height, width) or (height, width, channels), in stored orientation. Indices, for a palette image."""
    colour: Colour = "bands"
    alpha: bool = False
    """Whether the last channel is alpha."""
    metadata: dict[str, Any] = field(default_factory=dict)
    nodata: np.generic | float | None = None
    lossy_source_size: int | None = None
    """The size in bytes of the lossy file that has these very pixels. A default encode does not exceed it."""
    is_picture: bool = False
    """Whether the source says that this is for viewing. Only then can a default encode be lossy."""

    @property
    def channels(self) -> int:
        return self.samples.shape[2] if self.samples.ndim == 3 else 1

    @property
    def mode(self) -> str | None:
        return get_pillow_mode(self.colour, self.alpha, self.samples.dtype, self.channels)


@cache
def get_dtype_code(dtype: np.dtype) -> str:
    """Return the kind and size, such as "u2". Without the cache this takes microseconds, which small images notice."""
    return dtype.str[1:]


def infer_channel_layout(dtype: np.dtype, channel_count: int | None, as_picture: bool = False) -> ChannelLayout:
    """Interpret an array's channels as Pillow would. `channel_count` is None if it has no channel axis.

    `as_picture` treats uint16 like uint8, so that two or four channels include alpha.
    """
    dtype_code = get_dtype_code(dtype)
    match "u1" if as_picture and dtype_code == "u2" else dtype_code, channel_count:
        case ("b1" | "u1" | "u2", None) | ("u1", 1):
            return BYTE_MODES["L"]
        case "u1", 2:
            return BYTE_MODES["LA"]
        case "u1" | "u2", 3:
            return BYTE_MODES["RGB"]
        case "u1", 4:
            return BYTE_MODES["RGBA"]
    return ChannelLayout("bands", False, channel_count or 1)


def create_raster(array: Array) -> Raster:
    """Wrap an array whose channels come last. The samples are converted to C order and native byte order."""
    array = np.asarray(array)
    if get_dtype_code(array.dtype) not in RASTER_DTYPE_CODES:
        raise TypeError(
            f"samples of type {array.dtype} are not supported here: "
            "use bool, 8-, 16- or 32-bit integers, or 16-, 32- or 64-bit floats"
        )
    if array.ndim not in (2, 3):
        raise ValueError(f"an image has the shape (height, width) or (height, width, bands), not {array.shape}")
    if array.size == 0:
        raise ValueError(f"the image is empty: its shape is {array.shape}")
    layout = infer_channel_layout(array.dtype, array.shape[2] if array.ndim == 3 else None)
    return Raster(np.ascontiguousarray(array, array.dtype.newbyteorder("=")), layout.colour, layout.alpha)


def get_pillow_mode(colour: Colour, alpha: bool, dtype: np.dtype, channel_count: int) -> str | None:
    """Return the Pillow mode that holds such samples without loss, if there is one."""
    dtype_code = get_dtype_code(dtype)
    if colour in ("grey", "bands") and channel_count == 1:
        return _SINGLE_CHANNEL_MODES.get(dtype_code)
    return _BYTE_MODES_BY_LAYOUT.get((colour, alpha, channel_count)) if dtype_code == "u1" else None


def get_white_level(metadata: dict[str, Any]) -> int | None:
    """Return the largest value that the source's format allows, if it declares one."""
    bit_depth = metadata.get("bit_depth")
    return metadata.get("max_value") or (bit_depth and (1 << bit_depth) - 1)


def get_transparency(raster: Raster) -> int | bytes | tuple[int, ...] | None:
    """Return the colour key or palette alphas, if they suit the samples: Pillow leaves stale ones in `info`."""
    transparency = raster.metadata.get("transparency")
    match raster.colour, raster.alpha, transparency:
        case ("palette", _, int() | bytes()) | ("grey", False, int()) | ("rgb", False, tuple()):
            return transparency
    return None


def expand_raster(raster: Raster) -> Raster:
    """Convert palette indices to colours, 1-bit pixels to 0 and 255, and a colour key to alpha."""
    transparency = get_transparency(raster)
    is_bilevel = raster.colour == "grey" and raster.samples.dtype == bool
    if raster.colour != "palette" and not is_bilevel and transparency is None:
        return raster
    obsolete_keys = PALETTE_KEYS if raster.colour == "palette" or is_bilevel else ("palette", "transparency")
    metadata = {key: value for key, value in raster.metadata.items() if key not in obsolete_keys}
    expanded = replace(raster, alpha=raster.alpha or transparency is not None, metadata=metadata)
    if raster.colour == "palette":
        # Its nodata value is an index, which means nothing among colours.
        return replace(expanded, samples=_look_up_palette(raster), colour="rgb", nodata=None)
    samples = raster.samples * np.uint8(255) if is_bilevel else raster.samples
    if transparency is not None:
        white_level = (not is_bilevel and get_white_level(raster.metadata)) or np.iinfo(samples.dtype).max
        is_opaque = (np.atleast_3d(samples) != np.array(transparency)).any(axis=2)
        samples = np.dstack([samples, is_opaque.astype(samples.dtype) * samples.dtype.type(white_level)])
    return replace(expanded, samples=samples)


def make_nodata_transparent(raster: Raster) -> Raster:
    """Give a palette's nodata entry an alpha of 0, as GDAL does, so that its colours still show what is invalid."""
    index = cast_to_sample(raster.nodata, raster.samples.dtype)
    if raster.colour != "palette" or index is None:
        return raster
    if raster.alpha:
        samples = raster.samples.copy()
        samples[samples[..., 0] == index, 1] = 0
        return replace(raster, samples=samples)
    alphas = _get_palette_alphas(raster)
    alphas[index.item()] = 0
    return replace(raster, metadata=raster.metadata | {"transparency": bytes(alphas)})


def _get_palette_alphas(raster: Raster) -> bytearray:
    transparency = get_transparency(raster)
    if isinstance(transparency, int):
        transparency = b"\xff" * transparency + b"\0"
    return bytearray(transparency or b"").ljust(PALETTE_SIZE, b"\xff")[:PALETTE_SIZE]


def _look_up_palette(raster: Raster) -> Array:
    palette = raster.metadata.get("palette", b"").ljust(3 * PALETTE_SIZE, b"\0")
    entries = np.frombuffer(palette, np.uint8).reshape(PALETTE_SIZE, 3)
    if raster.alpha or get_transparency(raster) is not None:
        entries = np.column_stack([entries, np.frombuffer(_get_palette_alphas(raster), np.uint8)])
    samples = np.atleast_3d(raster.samples)
    pixels = entries[samples[..., 0]]
    if raster.alpha:
        pixels[..., 3] = samples[..., 1]
    return pixels
