"""Writing any Raster, Volume or FrameSequence as TIFF.

tifffile's writer has no place for Exif, compressed packed samples or a palette with alpha, so `ifd.py` writes the tags.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import BinaryIO

import numpy as np

from svdcodec.base.image_data import ArraySource, FrameSequence, ImageData, Volume
from svdcodec.base.raster import Raster, expand_raster, get_transparency
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.ifd import Ifd, IfdWriter
from svdcodec.image_io.interface import Losses, Sidecars, WriteOptions
from svdcodec.image_io.lazy_arrays import ComputedArray, iter_planes
from svdcodec.image_io.tiff.descriptions import create_shaped_description, find_descriptions
from svdcodec.image_io.tiff.ome import create_ome_xml
from svdcodec.image_io.tiff.output_pages import OutputPage, iter_image_pages
from svdcodec.image_io.tiff.page_metadata import (
    SHARED_TAGS,
    STANDARD_KEYS,
    PageProperties,
    add_description,
    encode_page,
    encode_private_field,
    unpack_tags,
)
from svdcodec.image_io.tiff.photometric import Interpretation, create_layout
from svdcodec.image_io.tiff.segments import PageFormat, write_segments
from svdcodec.image_io.tiff.tags import Tag

_MAX_CHANNELS = 0xFFFF


def find_losses(image: ImageData, suffix: str) -> Losses:
    if isinstance(image, Raster) and image.channels > _MAX_CHANNELS:
        return Losses(f"{image.channels:,} bands")
    return Losses()


def write(image: ImageData, file: BinaryIO, options: WriteOptions) -> Sidecars | None:
    is_ome = options.suffix.startswith(".ome.")
    file_metadata = image.metadata
    if isinstance(image, FrameSequence):
        pages = _iter_sequence_pages(image, is_ome)
        file_metadata = image.metadata | image.frames[0].metadata
    elif isinstance(image, Volume):
        pages = _iter_volume_pages(image, is_ome)
    elif _had_page_for_each_channel(image):
        volume = Volume(np.moveaxis(image.samples, 2, 0), "cyx", metadata=image.metadata, nodata=image.nodata)
        pages = _iter_volume_pages(volume, is_ome)
    else:
        pages = _iter_raster_pages(image, 1, is_ome)
    first_page = next(pages)
    writer = IfdWriter(file, first_page.ifd, may_be_big=True)
    # All samples come first, so that their compressed size decides on BigTIFF.
    chained_ifds: list[tuple[Ifd, list[Ifd]]] = []
    for page in chain([first_page], pages):
        ifd = replace(page.ifd, fields=page.ifd.fields | write_segments(writer, page.page_format, page.planes))
        if page.is_sub_ifd:
            chained_ifds[-1][1].append(ifd)
        else:
            chained_ifds.append((ifd, []))
    for ifd, sub_ifds in chained_ifds:
        writer.append_ifd(ifd, sub_ifds)
    writer.append_trailer(file_metadata.get("tiff_trailer", b""))
    return file_metadata.get("sidecars")


def _had_page_for_each_channel(raster: Raster) -> bool:
    """A stack with only a channel axis is stored as one image."""
    height, width, channel_count = _get_page_shape(raster)
    return channel_count > 1 and bool(_get_valid_series(raster.metadata, channel_count, (height, width, 1)))


def _create_page(
    image: Raster | Volume, page_count: int, page_shape: tuple[int, int, int], is_planar: bool
) -> tuple[Ifd, PageFormat]:
    """`page_shape` is (height, width, channels)."""
    height, width, channel_count = page_shape
    dtype = image.samples.dtype.newbyteorder("=")
    interpretation = Interpretation(image.colour, image.alpha, image.metadata)
    layout = create_layout(interpretation, dtype, channel_count)
    ifd = encode_page(PageProperties(interpretation, image.nodata), layout, (page_count, *page_shape))
    has_complex_integers = dtype.kind == "c" and "tiff_complex_integers" in image.metadata
    is_for_imagej = "imagej" in _get_valid_series(image.metadata, page_count, page_shape)
    return ifd, PageFormat(height, width, layout, is_planar and channel_count > 1, has_complex_integers, is_for_imagej)


def _get_valid_series(metadata: Metadata, page_count: int, page_shape: tuple[int, int, int]) -> Metadata:
    series = metadata.get("tiff_series", {})
    return series if series.get("shape") == (page_count, *page_shape) else {}


def _get_page_shape(raster: Raster) -> tuple[int, int, int]:
    return raster.samples.shape[0], raster.samples.shape[1], raster.channels


def _expand_transparency(raster: Raster) -> Raster:
    """TIFF has no colour key and no palette with alpha values, so those become an alpha channel."""
    if get_transparency(raster) is None:
        return raster
    expanded = expand_raster(raster)
    if raster.colour != "palette":
        return expanded
    return replace(expanded, metadata={key: value for key, value in expanded.metadata.items() if key != "bit_depth"})


def _iter_raster_pages(
    raster: Raster, page_count: int, is_ome: bool = False, needs_sub_ifds: bool = False
) -> Iterator[OutputPage]:
    """Yield the raster's page, and those of its mask and overviews."""
    raster = _expand_transparency(raster)
    page_shape = _get_page_shape(raster)
    ifd, page_format = _create_page(raster, page_count, page_shape, "tiff_planar" in raster.metadata)
    if is_ome and "ome" not in _get_valid_series(raster.metadata, page_count, page_shape):
        add_description(ifd, create_ome_xml([(page_format, (), "")], raster.metadata), is_first=True)
    planes = np.moveaxis(raster.samples, 2, 0) if page_format.is_planar else [raster.samples]
    return iter_image_pages(OutputPage(ifd, page_format, planes), raster, needs_sub_ifds)


def _iter_sequence_pages(sequence: FrameSequence, is_ome: bool) -> Iterator[OutputPage]:
    frame_count = len(sequence.frames)
    shared_metadata = {key: value for key, value in sequence.metadata.items() if key in STANDARD_KEYS}
    private_metadata = {
        key: value
        for key, value in sequence.metadata.items()
        if key not in (*STANDARD_KEYS, "tiff_trailer", "sidecars")
    }
    needs_sub_ifds = is_ome
    is_for_imagej = False
    for index, frame in enumerate(sequence.frames):
        frame = replace(frame, metadata=shared_metadata | frame.metadata)
        pages = list(_iter_raster_pages(frame, frame_count, needs_sub_ifds=needs_sub_ifds))
        needs_sub_ifds |= bool(find_descriptions(pages[0].ifd))
        if index == 0:
            if private_metadata:
                pages[0].ifd.fields |= encode_private_field(private_metadata | {"sequence": 1}, Tag.SVDI_FILE_METADATA)
            if is_ome and "ome" not in _get_valid_series(frame.metadata, frame_count, _get_page_shape(frame)):
                add_description(pages[0].ifd, _create_sequence_ome_xml(sequence), is_first=True)
            is_for_imagej = pages[0].page_format.is_for_imagej
        if is_for_imagej:  # its readers decode every page as they do the first
            pages = [page._replace(page_format=page.page_format._replace(is_for_imagej=True)) for page in pages]
        yield from pages


def _create_sequence_ome_xml(sequence: FrameSequence) -> bytes:
    if any("validity_mask" in frame.metadata for frame in sequence.frames):
        raise ValueError("OME-TIFF cannot hold the validity masks of several frames: use .tif")
    return create_ome_xml([(next(_iter_raster_pages(frame, 0)).page_format, (), "") for frame in sequence.frames], {})


def _find_page_shape(volume: Volume) -> tuple[tuple[int, int, int], bool]:
    """Return a page's (height, width, channels), which are the volume's last axes, and whether it is planar."""
    shape = (1, *volume.samples.shape) if len(volume.samples.shape) == 1 else volume.samples.shape
    axes = volume.axes.lower()
    if series := volume.metadata.get("tiff_series"):
        page_count, height, width, channel_count = series["shape"]
        is_planar = "tiff_planar" in volume.metadata
        sides = [channel_count, height, width] if is_planar else [height, width, channel_count]
        sides = [side for side in sides if side > 1]
        if math.prod(shape) == page_count * math.prod(sides) and [n for n in shape if n > 1][-len(sides) :] == sides:
            return (height, width, channel_count), is_planar
    if len(axes) > 2 and axes[-1] in "cs" and shape[-1] <= _MAX_CHANNELS:
        return (shape[-3], shape[-2], shape[-1]), False
    if len(axes) > 2 and (axes[-3] == "s" or (axes[-3] == "c" and volume.colour != "bands")):
        return (shape[-2], shape[-1], shape[-3]), True
    return (shape[-2], shape[-1], 1), False


def _iter_volume_pages(volume: Volume, is_ome: bool) -> Iterator[OutputPage]:
    page_shape, is_planar = _find_page_shape(volume)
    page_count = math.prod(volume.samples.shape) // math.prod(page_shape)
    ifd, page_format = _create_page(volume, page_count, page_shape, is_planar)
    series = _get_valid_series(volume.metadata, page_count, page_shape)
    _describe_volume(ifd, volume, page_format, series, is_ome)
    shared_fields = {tag: field for tag, field in ifd.fields.items() if tag in SHARED_TAGS}
    needs_sub_ifds = bool(find_descriptions(ifd))
    page_tags = volume.metadata.get("tiff_page_tags", ())
    planes_per_page = page_shape[2] if page_format.is_planar else 1
    planes = _iter_volume_planes(volume.samples, page_format, series.get("page_order"))
    for index in range(page_count):
        if index:
            ifd = unpack_tags(
                page_tags[(index - 1) % len(page_tags)] if len(page_tags) in (1, page_count - 1) else None
            )
            ifd.fields |= shared_fields
        yield from iter_image_pages(
            OutputPage(ifd, page_format, islice(planes, planes_per_page)), volume, needs_sub_ifds
        )


def _describe_volume(ifd: Ifd, volume: Volume, page_format: PageFormat, series: Metadata, is_ome: bool) -> None:
    """Add what a reader needs to restore the volume's shape, axes and colour."""
    shape = volume.samples.shape
    axes = volume.axes.lower()
    page_axes = "syx" if page_format.is_planar else "yxs" if page_format.layout.channel_count > 1 else "yx"
    if is_ome and "ome" not in series:
        outer_ndim = max(len(shape) - len(page_axes) - (page_axes == "yx" and axes[-1] in "cs"), 0)
        add_description(
            ifd, create_ome_xml([(page_format, shape[:outer_ndim], axes[:outer_ndim])], volume.metadata), is_first=True
        )
    elif not series and not (axes == page_axes or (axes == "i" + page_axes and shape[0] > 1)):
        add_description(ifd, create_shaped_description(shape, axes))
    channel_count = math.prod(size for size, axis in zip(shape, axes, strict=True) if axis in "cs")
    is_implied = channel_count == page_format.layout.channel_count and volume.colour != "palette"
    if not is_implied and (volume.colour != "bands" or volume.alpha):
        ifd.fields |= encode_private_field(
            {"colour": volume.colour, "alpha": int(volume.alpha)}, Tag.SVDI_FILE_METADATA
        )


def _iter_volume_planes(
    samples: ArraySource, page_format: PageFormat, page_order: tuple[int, ...] | None
) -> Iterator[ArraySource]:
    """Yield arrays whose first axis has a page's rows."""
    channel_count = page_format.layout.channel_count
    plane_shape = (page_format.height, page_format.width, 1 if page_format.is_planar else channel_count)
    shape = samples.shape
    plane_ndim = next(ndim for ndim in range(1, len(shape) + 1) if math.prod(shape[-ndim:]) == math.prod(plane_shape))
    outer_shape = shape[:-plane_ndim]
    planes: Iterable[ArraySource] = iter_planes(samples, plane_ndim)
    planes_per_page = channel_count // plane_shape[2]
    if page_order and sorted(page_order) == list(range(math.prod(outer_shape) // planes_per_page)):
        indices = (page * planes_per_page + plane for page in page_order for plane in range(planes_per_page))
        planes = (np.asarray(samples[tuple(map(int, np.unravel_index(index, outer_shape)))]) for index in indices)
    for plane in planes:
        has_rows = isinstance(plane, ComputedArray) and plane.shape[0] == page_format.height
        yield plane if has_rows else np.asarray(plane).reshape(plane_shape)
