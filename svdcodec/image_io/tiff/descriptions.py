"""The ImageDescriptions that arrange a file's pages: OME-XML, ImageJ's and tifffile's JSON.

The metadata key `tiff_series` holds them, with the shape of the file that they are true of:
(page count, height, width, samples per pixel). Beside other pages they would mislead a reader.
"""

import html
import json
import re
from typing import Any

from svdcodec.base.rect import Rect
from svdcodec.image_io.ifd import Ifd
from svdcodec.image_io.tiff.tags import Tag

type Series = dict[str, Any]

DESCRIPTION_KINDS = ("ome", "imagej", "shaped")

_OME_PIXELS_TAG = re.compile(rb"<(?:\w+:)?Pixels\b[^>]*>")
_OME_SIZE = re.compile(rb"""\b(PhysicalSize|Size)([XY])\s*=\s*["']([-+.\deE]+)["']""")
_OME_SPACING = re.compile(rb'\b((?:PhysicalSize[XYZ]|TimeIncrement)(?:Unit)?)="([^"]*)"')
_IMAGEJ_ORIGIN = re.compile(rb"^([xy])origin=([-+.\deE]+)$", re.MULTILINE)


def classify_description(text: bytes) -> str | None:
    """Return one of `DESCRIPTION_KINDS`, or None for ordinary text."""
    if text.rstrip().endswith(b"OME>"):
        return "ome"
    if text.startswith((b"ImageJ=", b"SCIFIO=")):
        return "imagej"
    is_shaped = text.startswith(b"shape=") or (text.startswith(b"{") and b'"shape":' in text and b'"mibi.' not in text)
    return "shaped" if is_shaped else None


def find_descriptions(ifd: Ifd) -> dict[str, bytes]:
    """Return the page's descriptions of `DESCRIPTION_KINDS`, by kind."""
    fields = [*ifd.fields.items(), *ifd.repeated_fields]
    texts = (field.data.rstrip(b"\0") for tag, field in fields if tag == Tag.IMAGE_DESCRIPTION)
    return {kind: text for text in texts if (kind := classify_description(text))}


def create_shaped_description(shape: tuple[int, ...], axes: str) -> bytes:
    return json.dumps({"shape": shape, "axes": axes.upper()}).encode()


def get_physical_sizes(ome_xml: bytes) -> dict[str, str]:
    """Return the first image's attributes for its voxel size and time step, and their units."""
    pixels_tag = _OME_PIXELS_TAG.search(ome_xml)
    attributes = _OME_SPACING.findall(pixels_tag[0]) if pixels_tag else []
    return {name.decode(): html.unescape(value.decode(errors="replace")) for name, value in attributes}


def remove_truncation_flag(shaped_description: bytes) -> bytes:
    """The flag says that only a stack's first page has an IFD, and the writer gives every page one."""
    return shaped_description.replace(b', "truncated": true', b"")


def resample_series(series: Series, region: Rect, scale: tuple[float, float], output_shape: tuple[int, int]) -> Series:
    """Return the descriptions of `region`, with output pixels of the (x, y) size `scale`."""
    page_count, height, width, channel_count = series["shape"]
    resampled = series | {"shape": (page_count, *output_shape, channel_count)}
    if "ome" in series:
        resampled["ome"] = _OME_PIXELS_TAG.sub(
            lambda tag: _resample_ome_pixels(tag[0], output_shape, scale), series["ome"]
        )
    if "imagej" in series:
        resampled["imagej"] = _resample_imagej_origin(series["imagej"], region, scale)
    if "shaped" in series:
        resampled["shaped"] = resize_shaped_description(series["shaped"], (height, width, channel_count), output_shape)
        if resampled["shaped"] is None:
            return series
    return resampled


def resize_shaped_description(text: bytes, page_shape: tuple[int, int, int], shape: tuple[int, int]) -> bytes | None:
    """Give pages of (height, width, channels) a new (height, width). Return None if the text has no such pages."""
    old_sides = rb'("shape": \[(?:\d+, )*)%d, %d((?:, %d|, 1)?\])' % page_shape
    resized, match_count = re.subn(old_sides, rb"\g<1>%d, %d\2" % shape, text, count=1)
    return resized if match_count else None


def _resample_ome_pixels(tag: bytes, output_shape: tuple[int, int], scale: tuple[float, float]) -> bytes:
    def replace_size(attribute: re.Match[bytes]) -> bytes:
        name, axis, value = attribute.groups()
        size = output_shape[b"YX".index(axis)] if name == b"Size" else float(value) * scale[b"XY".index(axis)]
        return b'%s%s="%a"' % (name, axis, size)

    return _OME_SIZE.sub(replace_size, tag)


def _resample_imagej_origin(description: bytes, region: Rect, scale: tuple[float, float]) -> bytes:
    def replace_origin(line: re.Match[bytes]) -> bytes:
        index = b"xy".index(line[1])
        return b"%sorigin=%a" % (line[1], (float(line[2]) - (region.left, region.top)[index]) / scale[index])

    return _IMAGEJ_ORIGIN.sub(replace_origin, description)
