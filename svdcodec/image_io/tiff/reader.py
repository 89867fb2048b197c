"""Reading a TIFF file as a Raster, a Volume or a FrameSequence."""

import weakref
from contextlib import ExitStack
from dataclasses import replace
from threading import Lock
from typing import get_args

import tifffile

from svdcodec.base.arrays import Array
from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.raster import RASTER_DTYPE_CODES, Colour, Raster, get_dtype_code
from svdcodec.format.metadata import Metadata
from svdcodec.image_io import lazy_arrays
from svdcodec.image_io.frames import select_frame
from svdcodec.image_io.ifd import IfdReader
from svdcodec.image_io.interface import InputFile, UnsupportedImageError
from svdcodec.image_io.tiff.instruments import read_instrument_metadata
from svdcodec.image_io.tiff.logged_errors import raise_logged_errors
from svdcodec.image_io.tiff.lsm import add_calibration
from svdcodec.image_io.tiff.micro_manager import declare_imagej_order
from svdcodec.image_io.tiff.overview_reading import describe_overviews, open_external_overviews
from svdcodec.image_io.tiff.page_metadata import PageProperties, decode_page, decode_private_field
from svdcodec.image_io.tiff.pages import (
    Page,
    PageList,
    check_variant,
    classify_pages,
    find_chained_image,
    find_samples_end,
    load_pages,
    read_ifds,
    read_trailer,
)
from svdcodec.image_io.tiff.samples import get_layout, has_other_inks, read_samples
from svdcodec.image_io.tiff.stacks import Stack, check_imagej_plane_count, collect_page_tags, find_stack, open_samples
from svdcodec.image_io.tiff.tags import Photometric, SampleFormat, Tag
from svdcodec.image_io.validity_mask import convert_mask_band, pack_validity_mask


def read_tiff(source: InputFile) -> ImageData:
    """Read all that the file itself holds. Sidecars are left to the caller."""
    ifd_reader = IfdReader(source.stream)
    all_pages = read_ifds(ifd_reader)
    check_variant(ifd_reader, all_pages)
    with ExitStack() as open_files:
        stream = open_files.enter_context(open(source.path, "rb")) if source.path else source.stream
        with raise_logged_errors():
            # Each file of a multi-file OME set stands for itself, and no other file is opened.
            tiff = tifffile.TiffFile(stream, offset=0, _multifile=False)
            load_pages(tiff, all_pages)
            page_list = classify_pages(tiff, all_pages)
            file_metadata = read_instrument_metadata(tiff, all_pages[0].ifd)
        if source.path and not page_list.images[0].overviews:
            page_list.images[0].overviews = open_external_overviews(source.path, open_files)
        first_ifd = page_list.images[0].ifd
        private_metadata = decode_private_field(first_ifd, Tag.SVDI_FILE_METADATA)
        is_sequence = "sequence" in private_metadata
        stack = None if is_sequence else find_stack(tiff, page_list.images)
        samples_end = max(map(find_samples_end, all_pages))
        if stack and stack.data_offset:
            samples_end = max(samples_end, stack.data_offset + stack.byte_count)
        if stack and stack.plane_count == 1 and max(samples_end, ifd_reader.end_offset) < ifd_reader.size:
            check_imagej_plane_count(tiff)
        if trailer := read_trailer(ifd_reader, samples_end):
            file_metadata["tiff_trailer"] = trailer
        byte_count = stack.byte_count if stack else sum(page.stored.keyframe.nbytes for page in page_list.images)
        is_large = byte_count > lazy_arrays.MAX_BLOCK_BYTES and source.path is not None
        is_lazy = is_large or source.frame is not None
        if source.counts_ifds and source.frame is not None:
            raster = _read_raster(find_chained_image(all_pages, page_list, source.frame), page_list.described_count)
            return replace(raster, metadata=raster.metadata | file_metadata)
        image: ImageData
        if not is_sequence and _is_single_raster(page_list.images, stack):
            image = _read_raster(page_list.images[0], page_list.described_count)
        elif stack and not (source.frame is not None and stack.axes in ("iyx", "iyxs", "isyx")):
            image = _read_volume(stack, page_list, source, is_lazy, private_metadata)
        else:
            image = _read_frames(page_list, is_lazy, private_metadata)
        if tiff.is_lsm and not isinstance(image, FrameSequence):
            image = add_calibration(image, tiff.lsm_metadata or {})
        elif isinstance(image, Volume) and tiff.is_micromanager:
            image = replace(image, metadata=declare_imagej_order(image.metadata, image.axes))
        image = select_frame(replace(image, metadata=image.metadata | file_metadata), source.frame)
        if is_lazy and not isinstance(image, Raster):
            weakref.finalize(tiff, open_files.pop_all().close)
        return image


def _is_single_raster(pages: list[Page], stack: Stack | None) -> bool:
    stored = pages[0].stored.keyframe
    if len(pages) > 1:
        return False
    if stack is None:
        return True
    is_planar_image = stack.shape == stored.shape and stack.axes[-2:] == "yx"
    is_interleaved_image = stack.shape in (stored.shape, (*stored.shape, 1)) and stack.axes[:2] == "yx"
    is_image = stored.imagedepth == 1 and (is_planar_image or is_interleaved_image)
    return is_image and get_dtype_code(stored.dtype) in RASTER_DTYPE_CODES


def _decode_properties(page: Page, page_count: int, allows_colour: bool) -> PageProperties:
    stored = page.stored.keyframe
    layout = get_layout(page)
    shape = (page_count, *page.shape, layout.channel_count)
    properties = decode_page(page.ifd, layout, shape, allows_colour and not has_other_inks(page))
    if stored.shaped[0] > 1:
        properties.interpretation.metadata["tiff_planar"] = 1
    if stored.sampleformat == SampleFormat.COMPLEX_INT:
        properties.interpretation.metadata["tiff_complex_integers"] = 1
    return properties


def _read_raster(page: Page, page_count: int) -> Raster:
    stored = page.stored.keyframe
    (colour, has_alpha, metadata), nodata = _decode_properties(page, page_count, allows_colour=True)
    if stored.imagedepth > 1 or get_dtype_code(stored.dtype) not in RASTER_DTYPE_CODES:
        raise UnsupportedImageError(
            f"a TIFF page of {stored.dtype} with ImageDepth={stored.imagedepth} is not supported "
            "beside pages of another kind"
        )
    samples, validity = read_samples(page)
    metadata |= _read_validity_mask(page, None if validity is None else validity[0])
    metadata |= describe_overviews([page], samples)
    return Raster(_remove_unit_axes(samples), colour, has_alpha, metadata, nodata)


def _read_validity_mask(page: Page, lerc_mask: Array | None = None) -> Metadata:
    mask = lerc_mask
    if page.mask:
        image_shape = (*page.shape, page.stored.keyframe.samplesperpixel)
        mask_band = convert_mask_band(read_samples(page.mask).samples[0], image_shape, "the TIFF's mask")
        mask = mask_band if mask is None else mask & mask_band
    return {} if mask is None else pack_validity_mask(mask)


def _remove_unit_axes(samples: Array) -> Array:
    return samples[0, ..., 0] if samples.shape[-1] == 1 else samples[0]


def _read_frames(page_list: PageList, is_lazy: bool, private_metadata: Metadata) -> FrameSequence:
    lock = Lock()

    def read_frame(index: int) -> Raster:
        with lock:
            return _read_raster(page_list.images[index], page_list.described_count)

    frames = lazy_arrays.LazyList(len(page_list.images), read_frame)
    metadata = {key: value for key, value in private_metadata.items() if key != "sequence"}
    return FrameSequence(frames if is_lazy else list(frames), metadata)


def _read_volume(
    stack: Stack, page_list: PageList, source: InputFile, is_lazy: bool, private_metadata: Metadata
) -> Volume:
    first = page_list.images[0]
    layout = get_layout(first)
    channel_counts = [size for size, axis in zip(stack.shape, stack.axes, strict=True) if axis in "cs" and size > 1]
    has_page_channels = channel_counts == [layout.channel_count] or channel_counts == [] == [*layout.extra_samples]
    allows_colour = has_page_channels and layout.photometric != Photometric.PALETTE
    plane_count = max(stack.plane_count, page_list.described_count)
    (colour, has_alpha, metadata), nodata = _decode_properties(first, plane_count, allows_colour)
    metadata |= collect_page_tags(stack._replace(pages=page_list.images))
    if first.mask and stack.plane_count > 1:
        raise UnsupportedImageError("a mask is not supported in a TIFF stack with one IFD for all its planes")
    metadata |= _read_validity_mask(first) | describe_overviews(page_list.images)
    page_indices = {page.offset: index for index, page in enumerate(stack.pages)}
    page_order = tuple(page_indices[page.offset] for page in page_list.images)
    if page_order != tuple(range(len(page_order))) and "tiff_series" in metadata:
        metadata["tiff_series"]["page_order"] = page_order
    if private_metadata.get("colour") in get_args(Colour):
        colour = private_metadata["colour"]
        has_alpha = bool(private_metadata.get("alpha"))
    return Volume(open_samples(stack, source, is_lazy), stack.axes, colour, has_alpha, metadata, nodata)
