"""From a file and the caller's options to a Raster."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.options import check_integer
from svdcodec.base.raster import Raster, expand_raster
from svdcodec.base.rect import Rect
from svdcodec.base.threads import resolve_thread_count
from svdcodec.decoder.downsample import downsample_raster
from svdcodec.decoder.options import check_reduction, resolve_bands, resolve_region
from svdcodec.decoder.tiles import ImageDecoder
from svdcodec.format.container import SvdiFile, translate_memory_error
from svdcodec.format.header import MAX_PIXELS, NO_CHANNEL_AXIS, Header
from svdcodec.format.metadata import Metadata
from svdcodec.layouts.interface import ReducingDecoder, SampleDecoder
from svdcodec.layouts.registry import create_sample_decoder, read_metadata

MAX_WINDOW_BYTES = 1 << 25
"""A reduced image is decoded in windows of whole tiles, each about this large at full resolution."""


def _iter_windows(rect: Rect, header: Header, factor: int) -> Iterator[Rect]:
    tile_height, tile_width = header.tile_shape
    tile_height += -tile_height % factor
    tile_width += -tile_width % factor
    tile_count = max(1, MAX_WINDOW_BYTES // (tile_height * tile_width * header.channels * header.dtype.itemsize))
    column_count = min(tile_count, math.ceil(rect.shape[1] / tile_width))
    width = column_count * tile_width
    height = tile_count // column_count * tile_height
    for top in range(rect.top, rect.bottom, height):
        for left in range(rect.left, rect.right, width):
            yield Rect(left, top, left + width, top + height).intersect(rect)


def _decode_downsampled(decoder: SampleDecoder, template: Raster, header: Header, rect: Rect, factor: int) -> Raster:
    """Return all channels of `rect`, reduced by `factor`, with a palette expanded. `template` has no samples."""
    if "transparency" not in template.metadata:
        if isinstance(decoder, ImageDecoder):
            if decoder.has_preview(rect, factor):
                return replace(template, samples=decoder.decode_preview(rect, factor))
        elif isinstance(decoder, ReducingDecoder) and (samples := decoder.decode_reduced(rect, factor)) is not None:
            return replace(template, samples=samples)
    height, width = rect.shape
    output: Array | None = None
    for window in _iter_windows(rect, header, factor):
        raster = replace(template, samples=decoder.decode_rect(window, range(header.channels)))
        raster = downsample_raster(expand_raster(raster) if header.colour == "palette" else raster, factor)
        if output is None:
            output = np.empty((-(-height // factor), -(-width // factor), raster.channels), header.dtype)
        top = (window.top - rect.top) // factor
        left = (window.left - rect.left) // factor
        output[top : top + raster.samples.shape[0], left : left + raster.samples.shape[1]] = raster.samples
    assert output is not None
    return replace(raster, samples=output)


def select_samples(
    decoder: SampleDecoder,
    header: Header,
    metadata: Metadata,
    rect: Rect,
    *,
    reduce: int = 1,
    bands: Sequence[int] | None = None,
    colours: bool = False,
    padded: bool = False,
) -> Raster:
    """Decode `rect` of one image with the options of `decode_raster`."""
    check_reduction(reduce)

    def create_result(samples: Array) -> Raster:
        return Raster(samples, header.colour, header.alpha, metadata, header.nodata)

    # An index cannot be averaged, and an average needs the alpha, so in those cases the bands are selected last.
    expands_palette = header.colour == "palette" and (colours or bands is not None)
    if reduce > 1:
        raster = _decode_downsampled(decoder, create_result(np.empty(0)), header, rect, reduce)
    elif expands_palette:
        raster = expand_raster(create_result(decoder.decode_rect(rect, range(header.channels))))
    elif padded and bands is None and isinstance(decoder, ImageDecoder) and header.mode == "RGB":
        return create_result(decoder.decode_rect(rect, range(header.channels), is_padded=True))
    else:
        raster = create_result(decoder.decode_rect(rect, resolve_bands(bands, header.channels)))
    if bands is not None:
        samples = raster.samples
        if reduce > 1 or expands_palette:
            samples = np.take(samples, resolve_bands(bands, raster.channels), 2)
        raster = replace(raster, samples=samples, colour="bands", alpha=False)
    if header.channel_axis == NO_CHANNEL_AXIS and raster.channels == 1:
        return replace(raster, samples=raster.samples[..., 0])
    return raster


@translate_memory_error()
def decode_raster(
    file: SvdiFile,
    *,
    region: Sequence[int] | None = None,
    reduce: int = 1,
    rank: int | None = None,
    bands: Sequence[int] | None = None,
    partial: bool = False,
    max_pixels: int = MAX_PIXELS,
    threads: int | None = None,
    colours: bool = False,
    padded: bool = False,
) -> Raster:
    """Decode a file that holds a single image. The options are those of `svdcodec.decode`.

    `colours` expands a palette. `padded` allows RGB to have Pillow's fourth byte, where that saves a copy.
    """
    header = file.header
    if not header.is_single_image:
        raise ValueError("this file holds frames or an N-dimensional array, not one image: use svdcodec.decode or open")
    rect = resolve_region(region, header.rect)
    header.check_pixel_count(rect, check_integer("max_pixels", max_pixels, 1))
    if not partial:
        file.check_complete()
    if region is None and bands is None:
        file.verify_optional_sections()
    thread_count = resolve_thread_count(threads)
    decoder: SampleDecoder
    if header.layout_spec.has_components or rank is not None:
        decoder = ImageDecoder(file, thread_count, None if rank is None else check_integer("rank", rank, 1))
    else:
        decoder = create_sample_decoder(file, thread_count)
    return select_samples(
        decoder, header, read_metadata(file), rect, reduce=reduce, bands=bands, colours=colours, padded=padded
    )
