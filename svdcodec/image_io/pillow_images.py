"""The pixels and `info` that a Pillow image holds in memory, to a `Raster` and back."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

from svdcodec.base.arrays import Array
from svdcodec.base.raster import BYTE_MODES, Raster, create_raster, get_transparency
from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys import KEYS
lazy from svdcodec.image_io.ifd import EXIF_PREFIX

XMP_KEYWORD = "XML:com.adobe.xmp"
EXIF_KEYWORD = "Raw profile type exif"

_NON_TEXT_KEYS = ("comment", "compression", "xmp", XMP_KEYWORD, EXIF_KEYWORD)
_STORED_MODES = {"La": "LA", "RGBa": "RGBA", "RGBX": "RGB", "HSV": "RGB"}
_RAW_DTYPES = {"I;16": "<u2", "I": "=i4", "F": "=f4"}
_STRIP_PIXEL_COUNT = 1 << 20
_PROFILE_COLOUR_SPACE = slice(16, 20)
_PROFILE_COLOURS = {
    b"GRAY": ("grey", "bands"),
    b"RGB ": ("rgb", "palette", "ycbcr"),
    b"CMYK": ("cmyk",),
    b"Lab ": ("lab",),
}


def from_memory(image: Image.Image) -> Raster:
    """Convert the pixels and `info` that Pillow holds, without regard to the image's file."""
    image.load()  # a PNG's text and Exif may follow its pixels
    raster = create_raster(copy_samples(image))
    if layout := BYTE_MODES.get(_STORED_MODES.get(image.mode, image.mode)):
        colour, has_alpha, _ = layout
        raster = replace(raster, colour=colour, alpha=has_alpha)
    metadata = convert_info(image.info)
    metadata.pop("palette", None)
    if raster.colour == "palette":
        metadata |= _convert_palette(image, int(np.atleast_3d(raster.samples)[..., 0].max()) + 1)
    profile_colours = _PROFILE_COLOURS.get(metadata.get("icc_profile", b"")[_PROFILE_COLOUR_SPACE])
    if profile_colours and raster.colour not in profile_colours:  # `convert` leaves the former mode's profile
        del metadata["icc_profile"]
    if image.mode == "1" and metadata.get("transparency") == 1:
        metadata["transparency"] = 255
    raster = replace(raster, metadata=metadata, nodata=get_nodata(image.info))
    if get_transparency(raster) is None:
        metadata.pop("transparency", None)
    return raster


def get_nodata(info: Mapping[Any, Any]) -> Any:
    """Return `info`'s nodata value, unless it is a PNG text of that name."""
    nodata = info.get("nodata")
    return nodata if isinstance(nodata, Real) else None


def convert_info(info: Mapping[Any, Any]) -> Metadata:
    """Return the metadata in a Pillow `info` or in `save` options, in plain types. Invalid values are left out."""
    metadata = {key: _convert_value(key, value) for key, value in info.items() if key in KEYS and value is not None}
    metadata["text"] = {
        key: str(value)
        for key, value in info.items()
        if isinstance(key, str) and isinstance(value, str) and key not in _NON_TEXT_KEYS
    }
    if XMP_KEYWORD in info:
        metadata.setdefault("xmp", _convert_value("xmp", info[XMP_KEYWORD]))
    if metadata.get("resolution") in ((1.0, 1.0), metadata.get("dpi")):
        metadata.pop("resolution", None)
    if isinstance(info.get(EXIF_KEYWORD), str):
        with suppress(ValueError):
            metadata.setdefault("exif", add_exif_prefix(parse_raw_profile(info[EXIF_KEYWORD])))
    return {key: value for key, value in metadata.items() if KEYS[key].is_valid(value) and value not in (b"", {})}


def add_exif_prefix(exif: bytes) -> bytes:
    return exif and EXIF_PREFIX + exif.removeprefix(EXIF_PREFIX)


def parse_raw_profile(text: str) -> bytes:
    """Return the bytes in a PNG text of ImageMagick's kind: an empty line, a name, a length, then hex digits."""
    return bytes.fromhex("".join(text.split("\n")[3:]))


def create_info(metadata: Metadata) -> dict[Any, Any]:
    """Return what Pillow would put in `info`: text lies beside the other keys, and the palette is not there."""
    text = {key: value for key, value in metadata.get("text", {}).items() if key not in KEYS and key != "nodata"}
    return text | {key: metadata[key] for key in metadata if key in KEYS and key not in ("text", "palette")}


def to_pillow(raster: Raster) -> Image.Image:
    """Convert a raster that has a Pillow mode. A view of the RGB in RGBX pixels is shared, not copied."""
    mode = raster.mode
    if mode is None:
        raise ValueError(
            f"Pillow has no mode for {raster.channels} channel(s) of {raster.samples.dtype} ({raster.colour}): "
            "svdcodec.decode gives them as an array"
        )
    height, width = raster.samples.shape[:2]
    base = raster.samples.base
    if mode == "RGB" and _is_view_of_rgbx(raster.samples, base):
        image = Image.new(mode, (0, 0))._new(map_rgbx_pixels(np.asarray(base).reshape(height, width, 4)))
        image.readonly = 1
    else:
        pixels = np.ascontiguousarray(raster.samples, _RAW_DTYPES.get(mode, "u1")).data
        image = Image.frombytes(mode, (width, height), pixels, "raw", "1;8" if mode == "1" else mode)
    if raster.colour == "palette":
        image.putpalette(raster.metadata.get("palette", b""))
    image.info.update(create_info(raster.metadata))
    if get_transparency(raster) is None:
        image.info.pop("transparency", None)
    if raster.nodata is not None:
        image.info["nodata"] = raster.nodata
    return image


def map_rgbx_pixels(pixels: Array) -> Any:
    """Return Pillow's RGB image memory over uint8 (height, width, 4). `frombuffer` would copy it or rename the mode."""
    height, width, _ = pixels.shape
    return Image.core.map_buffer(pixels, (width, height), "raw", 0, ("RGB", 0, 1))


def copy_samples(image: Image.Image, output: Array | None = None) -> Array:
    """Copy the pixels by strips: `np.asarray` of a whole image briefly needs twice the memory."""

    def read_strip(top: int, bottom: int) -> Array:
        strip = image.crop((0, top, image.width, min(bottom, image.height)))
        pixels = np.asarray(strip.convert(_STORED_MODES[strip.mode]) if strip.mode in _STORED_MODES else strip)
        return pixels.view(np.uint8) != 0 if strip.mode == "1" else pixels  # Pillow's booleans are 0 and 255

    if 0 in image.size:
        raise ValueError(f"the image is empty: its size is {image.width}x{image.height}")
    if output is None:
        row = read_strip(0, 1)
        output = np.empty((image.height, *row.shape[1:]), row.dtype.newbyteorder("="))
    strip_height = max(1, _STRIP_PIXEL_COUNT // image.width)
    for top in range(0, image.height, strip_height):
        output[top : top + strip_height] = read_strip(top, top + strip_height)
    return output


def _is_view_of_rgbx(samples: Array, base: object) -> bool:
    height, width, _ = samples.shape
    has_rgbx_base = isinstance(base, np.ndarray) and base.flags.c_contiguous and base.nbytes == height * width * 4
    return (
        has_rgbx_base and samples.strides == (width * 4, 4, 1) and samples.ctypes.data == np.asarray(base).ctypes.data
    )


def _convert_palette(image: Image.Image, used_entry_count: int) -> Metadata:
    entries = np.array(image.getpalette("RGBA") or [], np.uint8).reshape(-1, 4)
    metadata = {"palette": entries[:, :3].tobytes().ljust(3 * used_entry_count, b"\0")}
    if "transparency" not in image.info and (alphas := entries[:, 3].tobytes().rstrip(b"\xff")):
        metadata["transparency"] = alphas
    return metadata


def _convert_value(key: str, value: Any) -> Any:
    match key, value:
        case "exif", Image.Exif():
            return value.tobytes()
        case "exif", bytes() | bytearray():
            return add_exif_prefix(bytes(value))
        case "xmp" | "comment", str():
            return value.encode()
        case "dpi" | "resolution", tuple() | list() if all(isinstance(item, Real) for item in value):
            return tuple(map(float, value))
        case "duration", Real():
            return float(value)
        case "photoshop", dict():  # Pillow parses one resource, the resolution, which `dpi` already holds
            return {code: data for code, data in value.items() if isinstance(data, bytes)}
        case _, list():
            return tuple(value)
        case _, bytearray():
            return bytes(value)
    return value
