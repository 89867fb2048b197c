"""`encode` and `decode`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.options import DEFAULT_EFFORT, EncodeOptions, PerBand
from svdcodec.base.raster import Raster
from svdcodec.format.container import FileSource, open_svdi, translate_memory_error
from svdcodec.format.header import MAX_PIXELS
from svdcodec.layouts.registry import get_component_layout
from svdcodec.ndarray.frames import open_frames
from svdcodec.ndarray.image import decode_image
from svdcodec.ndarray.reader import ArrayReader
lazy from svdcodec.api.array_inputs import AnyInput, prepare_any_input
lazy from svdcodec.ndarray.encoder import encode_image


def encode(
    image: AnyInput,
    *,
    quality: float | None = None,
    psnr: float | None = None,
    rmse: PerBand | None = None,
    size: int | None = None,
    max_error: PerBand | None = None,
    lossless: bool = False,
    rank: int | None = None,
    energy: float | None = None,
    layout: Literal["patches", "plane"] | None = None,
    tune: Literal["perceptual", "psnr"] | None = None,
    effort: int = DEFAULT_EFFORT,
    axes: str | None = None,
    channel_axis: int = -1,
    chunks: Sequence[int] | None = None,
    nodata: float | None = None,
    metadata: Mapping[str, Any] | None = None,
    threads: int | None = None,
) -> bytes:
    """Compress an array or a Pillow image to the bytes of an .svdi file.

    Give at most one target. With none, a Pillow image of a colour photograph gets `quality=80`, and everything else
    is stored exactly.

    Args:
        image: A Pillow image, or a numpy, memory-mapped, Zarr or Dask array of any number of dimensions.
        quality: 0 to 100; comparable to Pillow's JPEG quality.
        psnr: The minimum PSNR, in dB.
        rmse: The maximum root mean square error: one value over all bands, or one for each.
        size: The maximum size in bytes.
        max_error: The maximum error of any sample: one value, or one for each band.
        lossless: Keep every bit.
        rank: Keep this many singular triplets of each channel, in the plane layout.
        energy: The same, with the rank that keeps this fraction of each channel's variance.
        layout: "patches" or "plane", for a file that has factors and can be truncated.
        tune: What `quality` and `size` optimize: "perceptual" or "psnr".
        effort: From 0, the fastest, to 9, the smallest.
        axes: A letter for each dimension: y, x, c or s for channels, and any other letter for the rest.
        channel_axis: Without `axes`, the axis that holds the bands.
        chunks: The shape of the parts that are decoded independently.
        nodata: The value that marks missing samples.
        metadata: Numbers, strings, bytes, sequences and dictionaries to store, by name.
        threads: SVDI_THREADS or all cores by default. The bytes do not depend on it.
    """
    options = EncodeOptions(
        quality=quality,
        psnr=psnr,
        rmse=rmse,
        size=size,
        max_error=max_error,
        lossless=lossless,
        rank=rank,
        energy=energy,
        layout=layout,
        tune=tune,
        effort=effort,
        threads=threads,
        chunks=chunks,
    )
    prepared = prepare_any_input(image, axes, channel_axis, nodata, metadata, as_picture=quality is not None)
    return encode_image(prepared, options)


@translate_memory_error()
def decode(
    source: FileSource,
    *,
    region: tuple[int, int, int, int] | None = None,
    reduce: int = 1,
    rank: int | None = None,
    bands: Sequence[int] | None = None,
    frame: int | None = None,
    palette_indices: bool = False,
    partial: bool = False,
    max_pixels: int = MAX_PIXELS,
    threads: int | None = None,
) -> Array:
    """Decode an .svdi file, given as bytes, a path or a binary file, to an array of the shape and type it came from.

    Args:
        region: (left, top, right, bottom): only those pixels, from only the tiles that they need.
        reduce: 1, 2, 4 or 8: divide the width and height by this factor.
        rank: Use only this many columns of every matrix, the largest.
        bands: Only these channels, in this order.
        frame: Only this frame, page or y-x plane, as (height, width) or (height, width, channels).
        palette_indices: Give a palette image's indices instead of its colours.
        partial: Accept a truncated file, and give an image of lower quality.
        max_pixels: Refuse anything larger.
        threads: SVDI_THREADS or all cores by default. The pixels do not depend on it.
    """
    with open_svdi(source) as file:
        header = file.header
        has_indices = palette_indices and header.colour == "palette"
        if has_indices and (reduce != 1 or bands is not None):
            raise ValueError(f"palette_indices excludes reduce={reduce} and bands={bands}, which apply to colours")
        if frame is None and not header.is_single_image:
            if rank is not None:
                get_component_layout(header)  # raises, since only a single image has factors
            if not partial:
                file.check_complete()
            reader = ArrayReader(open_frames(file, max_pixels=max_pixels, threads=threads), palette_indices)
            return reader.decode_array(region, reduce, bands)
        raster = decode_image(
            file,
            region=region,
            reduce=reduce,
            rank=rank,
            bands=bands,
            frame=frame,
            partial=partial,
            max_pixels=max_pixels,
            threads=threads,
            colours=not palette_indices,
        )
    assert isinstance(raster, Raster)
    samples = raster.samples
    if header.is_single_image and header.channel_axis < 2:
        samples = np.ascontiguousarray(np.moveaxis(samples, 2, header.channel_axis))
    return samples.astype(samples.dtype.newbyteorder(">")) if header.big_endian else samples
