"""What a page's samples mean: TIFF's photometric interpretation, extra samples, bit depth and colour map."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.raster import Colour
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.tiff.tags import ExtraSample, Photometric

_COLOURS: dict[int, Colour] = {
    Photometric.MIN_IS_WHITE: "grey",
    Photometric.MIN_IS_BLACK: "grey",
    Photometric.RGB: "rgb",
    Photometric.PALETTE: "palette",
    Photometric.SEPARATED: "cmyk",
    Photometric.YCBCR: "ycbcr",
    Photometric.CIELAB: "lab",
}
_PHOTOMETRICS = {colour: photometric for photometric, colour in _COLOURS.items()}
_COLOUR_CHANNEL_COUNTS = {"grey": 1, "palette": 1, "rgb": 3, "ycbcr": 3, "lab": 3, "cmyk": 4}
_PALETTE_SIZE = 256
_COLOR_MAP_SCALE = 257


class SampleLayout(NamedTuple):
    """A page's samples in TIFF's terms."""

    dtype: np.dtype
    channel_count: int
    bit_depth: int
    photometric: int
    extra_samples: tuple[int, ...]
    color_map: tuple[int, ...] = ()
    """All reds, then all greens, then all blues, on a 16-bit scale."""


class Interpretation(NamedTuple):
    """The same in a Raster's terms."""

    colour: Colour
    alpha: bool
    metadata: Metadata


def interpret_layout(layout: SampleLayout, allows_colour: bool = True) -> Interpretation:
    """Samples that are no picture become "bands", and `tiff_layout` keeps what the page said of them."""
    metadata: Metadata = {}
    last_extra = layout.extra_samples[-1] if layout.extra_samples else ExtraSample.UNSPECIFIED
    has_alpha = allows_colour and last_extra in (ExtraSample.ASSOCIATED_ALPHA, ExtraSample.ALPHA)
    if has_alpha and last_extra == ExtraSample.ASSOCIATED_ALPHA:
        metadata["associated_alpha"] = 1
    if layout.photometric == Photometric.MIN_IS_WHITE:
        metadata["min_is_white"] = 1
    if layout.dtype.kind == "u" and layout.bit_depth < 8 * layout.dtype.itemsize:
        metadata["bit_depth"] = layout.bit_depth
    colour = _find_colour(layout, has_alpha) if allows_colour else "bands"
    if colour == "palette":
        metadata["palette"] = convert_to_palette(layout.color_map)
    elif layout.color_map:
        metadata["tiff_colormap"] = layout.color_map
    interpretation = Interpretation(colour, has_alpha, metadata)
    implied = create_layout(interpretation, layout.dtype, layout.channel_count)
    if (implied.photometric, implied.extra_samples) != (layout.photometric, layout.extra_samples):
        metadata["tiff_layout"] = (layout.photometric, *layout.extra_samples)
    return interpretation


def create_layout(interpretation: Interpretation, dtype: np.dtype, channel_count: int) -> SampleLayout:
    colour, has_alpha, metadata = interpretation
    photometric = _PHOTOMETRICS.get(colour, Photometric.MIN_IS_BLACK)
    if _COLOUR_CHANNEL_COUNTS.get(colour, 1) > channel_count:
        photometric = Photometric.MIN_IS_BLACK
    if photometric == Photometric.MIN_IS_BLACK and "min_is_white" in metadata:
        photometric = Photometric.MIN_IS_WHITE
    extra_samples = [0] * (channel_count - _COLOUR_CHANNEL_COUNTS[_COLOURS[photometric]])
    if has_alpha and extra_samples:
        extra_samples[-1] = ExtraSample.ASSOCIATED_ALPHA if "associated_alpha" in metadata else ExtraSample.ALPHA
    if "tiff_layout" in metadata and len(metadata["tiff_layout"]) <= channel_count:
        photometric, *extra_samples = metadata["tiff_layout"]
    bit_depth = _choose_bit_depth(dtype, metadata.get("bit_depth", 0), photometric)
    color_map = metadata.get("tiff_colormap", ())
    if colour == "palette":
        palette = metadata.get("palette", b"").ljust(3 * _PALETTE_SIZE, b"\0")
        entries = np.frombuffer(palette, np.uint8).reshape(-1, 3)[: 1 << bit_depth]
        color_map = tuple((entries.T.ravel().astype(int) * _COLOR_MAP_SCALE).tolist())
    return SampleLayout(dtype, channel_count, bit_depth, photometric, tuple(extra_samples), color_map)


def convert_to_palette(color_map: tuple[int, ...]) -> bytes:
    entries = np.array(color_map).reshape(3, -1).T
    # Like libtiff and GDAL, take a map with no value over 255 for an 8-bit one.
    return (entries >> 8 if entries.max() > 0xFF else entries).astype(np.uint8).tobytes()


def _find_colour(layout: SampleLayout, has_alpha: bool) -> Colour:
    colour = _COLOURS.get(layout.photometric, "bands")
    if layout.channel_count != _COLOUR_CHANNEL_COUNTS.get(colour, -1) + has_alpha:
        return "bands"
    if colour == "palette":
        return colour if layout.dtype == np.uint8 and len(layout.color_map) == 3 << layout.bit_depth else "bands"
    is_bilevel = layout.dtype == bool and layout.channel_count == 1
    return colour if is_bilevel or layout.dtype in (np.uint8, np.uint16) else "bands"


def _choose_bit_depth(dtype: np.dtype, bit_depth: int, photometric: int) -> int:
    """Return `bit_depth` if readers give such packed samples back as `dtype`, and else the dtype's size."""
    if dtype.kind == "b":
        return 1
    minimums = {"uint8": 1 if photometric == Photometric.PALETTE else 2, "uint16": 9, "uint32": 17}
    full_depth = 8 * dtype.itemsize
    return bit_depth if minimums.get(dtype.name, full_depth) <= bit_depth < full_depth else full_depth
