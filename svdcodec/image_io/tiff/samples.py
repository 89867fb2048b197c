"""Decoding a page's samples, with the values that libtiff and GDAL give."""

import math
import zlib
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import tifffile

from svdcodec.base.arrays import Array
from svdcodec.base.extras import require_extra
from svdcodec.image_io.interface import UnsupportedImageError
from svdcodec.image_io.tiff.logged_errors import raise_logged_errors
from svdcodec.image_io.tiff.nodata import parse_nodata
from svdcodec.image_io.tiff.pages import Page
from svdcodec.image_io.tiff.photometric import SampleLayout
from svdcodec.image_io.tiff.tags import CONTIGUOUS, Compression, ExtraSample, Photometric, Tag
lazy from svdcodec.image_io.tiff import libtiff

MAX_PAGE_BYTES = 1 << 34

_JPEG_COMPRESSIONS = (Compression.OLD_JPEG, Compression.JPEG, 33007, 34892)
# None, Deflate, PackBits, LZMA and Zstandard, which tifffile decodes with the standard library.
_BUILT_IN_COMPRESSIONS = (Compression.NONE, Compression.DEFLATE, 32773, 32946, 34925, 50000)
_BUILT_IN_BIT_DEPTHS = (1, 8, 16, 32, 64, 128)
_HORIZONTAL_PREDICTOR = 2
_CMYK_INK_SET = 1
_LERC_DEFLATE = 1
_LERC_ZSTANDARD = 2
_JPEG_HEADER_SIZE = 64


class PageSamples(NamedTuple):
    samples: Array
    """(depth, height, width, channels)"""
    validity: Array | None = None
    """The same shape. Set only if LERC marks integer samples as invalid."""


def get_layout(page: Page) -> SampleLayout:
    """Return what `read_samples` gives for the page, or refuse it."""
    stored = page.stored.keyframe
    _check_support(page)
    photometric = int(stored.photometric) if Tag.PHOTOMETRIC in page.ifd.fields else Photometric.MIN_IS_BLACK
    if _is_converted_to_rgb(stored):
        photometric = Photometric.RGB
    elif photometric == Photometric.RGB and stored.parent.is_lsm:  # Zeiss says so of any number of detector channels
        photometric = Photometric.MIN_IS_BLACK
    extra_samples = tuple(map(int, stored.extrasamples))
    if not extra_samples and photometric in (Photometric.MIN_IS_WHITE, Photometric.MIN_IS_BLACK):
        extra_samples = (0,) * (stored.samplesperpixel - 1)
    dtype = np.dtype(np.uint8) if stored.dtype == bool and photometric == Photometric.PALETTE else stored.dtype
    color_map = page.ifd.get_numbers(Tag.COLOR_MAP)
    return SampleLayout(dtype, stored.samplesperpixel, stored.bitspersample, photometric, extra_samples, color_map)


def has_other_inks(page: Page) -> bool:
    """Return whether the page is separated into inks that are not CMYK."""
    is_separated = page.stored.keyframe.photometric == Photometric.SEPARATED
    return is_separated and page.ifd.get_number(Tag.INK_SET, _CMYK_INK_SET) != _CMYK_INK_SET


def read_samples(page: Page) -> PageSamples:
    stored = page.stored.keyframe
    dtype = get_layout(page).dtype
    if _needs_imagecodecs(stored):
        # Pillow's libtiff gives the same values for ordinary pictures, which thus need no extra.
        if libtiff.can_decode(page) and (stored.compression == Compression.OLD_JPEG or not find_spec("imagecodecs")):
            return PageSamples(libtiff.decode_page(page).astype(dtype, copy=False))
        require_extra("imagecodecs", "tiff")
    shape = (stored.imagedepth, stored.imagelength, stored.imagewidth, stored.samplesperpixel)
    samples = np.empty(shape, stored.dtype)
    validity = None
    with raise_logged_errors():
        if stored.compression == Compression.LERC:
            validity = np.ones(shape, bool)
            _decode_lerc_page(page, samples, validity)
        elif _has_untransformed_jpeg(page):
            _decode_untransformed_jpeg_page(page, samples)
        else:
            planes = _view_as_planes(samples, stored)
            page.stored.asarray(out=planes, squeeze=False, maxworkers=1, fillvalue=_get_fill_value(page))
    return PageSamples(samples.view(dtype), None if validity is None or validity.all() else validity)


def _check_support(page: Page) -> None:
    stored = page.stored.keyframe
    if stored.dtype is None or not isinstance(stored.bitspersample, int):
        raise UnsupportedImageError(
            f"TIFF samples with BitsPerSample={stored.bitspersample} and SampleFormat={stored.sampleformat} "
            "are not supported"
        )
    if len(stored.extrasamples) >= stored.samplesperpixel:
        raise OSError(
            f"the TIFF is corrupt: it has {len(stored.extrasamples)} ExtraSamples "
            f"and SamplesPerPixel={stored.samplesperpixel}"
        )
    if stored.photometric in (Photometric.LOG_L, Photometric.LOG_LUV):
        raise UnsupportedImageError("LogLuv TIFF is not supported")
    if stored.is_subsampled and not _is_converted_to_rgb(stored) and stored.compression not in _JPEG_COMPRESSIONS:
        raise UnsupportedImageError("TIFF with subsampled YCbCr is supported only under JPEG compression")
    if stored.compression == Compression.WEBP and stored.shaped[-1] < 3:
        raise UnsupportedImageError("TIFF with WebP compression is supported only for interleaved RGB and RGBA")
    if (byte_count := math.prod(stored.shaped) * stored.dtype.itemsize) > MAX_PAGE_BYTES:
        raise UnsupportedImageError(f"a TIFF page of {byte_count:,} bytes is over the limit of {MAX_PAGE_BYTES:,}")
    if stored.compression not in (*_BUILT_IN_COMPRESSIONS, *tifffile.COMPRESSION):
        raise UnsupportedImageError(f"TIFF Compression={stored.compression} is not supported")


def _is_converted_to_rgb(stored: Any) -> bool:
    is_interleaved = stored.planarconfig == CONTIGUOUS and stored.samplesperpixel == 3
    return stored.photometric == Photometric.YCBCR and stored.compression in _JPEG_COMPRESSIONS and is_interleaved


def _needs_imagecodecs(stored: Any) -> bool:
    is_built_in = stored.compression in _BUILT_IN_COMPRESSIONS and stored.predictor <= _HORIZONTAL_PREDICTOR
    return not is_built_in or stored.bitspersample not in _BUILT_IN_BIT_DEPTHS


def _view_as_planes(samples: Array, stored: Any) -> Array:
    """Return a view in tifffile's order: (planar channels, depth, height, width, interleaved channels)."""
    return samples[np.newaxis] if stored.shaped[0] == 1 else np.moveaxis(samples, 3, 0)[..., np.newaxis]


def _get_fill_value(page: Page) -> Any:
    """Return the value of the segments that a sparse file leaves out."""
    dtype = page.stored.keyframe.dtype
    field = page.ifd.fields.get(Tag.GDAL_NODATA)
    value_dtype = {"b": np.dtype(np.uint8), "c": np.dtype(float)}.get(dtype.kind, dtype)
    return dtype.type((parse_nodata(field.data, value_dtype) if field else None) or 0)


def _decode_segments(page: Page, outputs: list[Array], decode: Callable[[bytes, tuple[int, ...]], list[Array]]) -> None:
    """`decode` takes a strip or tile and its (depth, height, width, channels), and gives a part of each output."""
    stored = page.stored.keyframe
    views = [_view_as_planes(output, stored) for output in outputs]
    outputs[0][...] = _get_fill_value(page)
    segments = stored.parent.filehandle.read_segments(page.stored.dataoffsets, page.stored.databytecounts)
    for data, index in segments:
        if data is None:
            continue
        _, (plane, z, y, x, _), shape = stored.decode(None, index)
        for view, part in zip(views, decode(data, shape), strict=True):
            target = view[plane, z : z + shape[0], y : y + shape[1], x : x + shape[2]]
            target[...] = part[tuple(map(slice, target.shape))]


def _has_untransformed_jpeg(page: Page) -> bool:
    """libtiff stores planes, and three bands that are not RGB, as they are. tifffile would convert their colours."""
    stored = page.stored.keyframe
    if stored.compression == Compression.JPEG and stored.shaped[0] > 1 and not stored.is_subsampled:
        return True
    if stored.compression != Compression.JPEG or stored.shaped[-1] != 3:
        return False
    if stored.photometric in (Photometric.RGB, Photometric.YCBCR):
        return False
    stored.parent.filehandle.seek(max(page.stored.dataoffsets))
    header = stored.parent.filehandle.read(_JPEG_HEADER_SIZE)
    return b"JFIF" not in header and b"Adobe" not in header


def _decode_untransformed_jpeg_page(page: Page, samples: Array) -> None:
    imagecodecs = require_extra("imagecodecs", "tiff")

    def decode_segment(data: bytes, shape: tuple[int, ...]) -> list[Array]:
        space = "RGB" if shape[-1] == 3 else "GRAYSCALE"
        values = imagecodecs.jpeg8_decode(data, tables=page.stored.jpegtables, colorspace=space, outcolorspace=space)
        return [np.atleast_3d(values)[np.newaxis]]

    _decode_segments(page, [samples], decode_segment)


def _decode_lerc_page(page: Page, samples: Array, validity: Array) -> None:
    """tifffile ignores LERC's masks. libtiff uses them for NaN, and for an alpha channel of only 0 and 255."""
    imagecodecs = require_extra("imagecodecs", "tiff")
    outer_compression = (*page.ifd.get_numbers(Tag.LERC_PARAMETERS), 0, 0)[1]
    decompress = {_LERC_DEFLATE: zlib.decompress, _LERC_ZSTANDARD: imagecodecs.zstd_decode}.get(outer_compression)
    file_dtype = samples.dtype.newbyteorder(page.ifd.byte_order)
    may_omit_alpha = samples.dtype == np.uint8 and page.stored.keyframe.extrasamples[-1:] == (ExtraSample.ALPHA,)

    def decode_segment(data: bytes, shape: tuple[int, ...]) -> list[Array]:
        values, mask = imagecodecs.lerc_decode(decompress(data) if decompress else data, masks=True)
        if mask is not None and mask.ndim == 3:  # one LERC band and one mask for each channel
            values = np.moveaxis(values, 0, -1)
            mask = np.moveaxis(mask, 0, -1)
        values = values.reshape(*shape[:3], -1)
        mask = np.ones((*shape[:3], 1), bool) if mask is None else mask.reshape(*shape[:3], -1)
        if may_omit_alpha and values.shape[-1] == shape[-1] - 1:
            return [np.concatenate([values * mask, mask * np.uint8(255)], axis=-1), np.ones(shape, bool)]
        if values.shape != shape:
            raise OSError(f"the TIFF is corrupt: a LERC segment has the shape {values.shape}, not {shape}")
        is_float = values.dtype.kind == "f"
        values = np.where(mask, values, values.dtype.type(np.nan if is_float else 0))
        # LERC codes the samples' bytes in the file's order, as if they were native.
        return [values.view(file_dtype), np.broadcast_to(mask | is_float, shape)]

    _decode_segments(page, [samples, validity], decode_segment)
