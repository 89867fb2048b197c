"""Pages that form one N-dimensional array."""

import math
import re
import string
from typing import Any, NamedTuple

import numpy as np
import tifffile

from svdcodec.base.arrays import Array
from svdcodec.base.image_data import ArraySource
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.ifd import Ifd
from svdcodec.image_io.interface import InputFile, UnsupportedImageError
from svdcodec.image_io.lazy_arrays import ComputedArray, PlaneCache, make_native
from svdcodec.image_io.tiff.logged_errors import collect_logged_errors
from svdcodec.image_io.tiff.micro_manager import find_acquisition_axes
from svdcodec.image_io.tiff.page_metadata import SHARED_TAGS, pack_tags, remove_storage_fields
from svdcodec.image_io.tiff.pages import Page
from svdcodec.image_io.tiff.samples import get_layout, read_samples
from svdcodec.image_io.tiff.tags import Photometric, Tag

# The formats whose pages tifffile arranges in more dimensions than one.
_SERIES_KINDS = ("shaped", "lsm", "ome", "imagej", "fluoview", "stk", "sis", "scanimage", "nih", "flimage")
_GREY_PHOTOMETRICS = (Photometric.MIN_IS_WHITE, Photometric.MIN_IS_BLACK)


class Stack(NamedTuple):
    pages: list[Page]
    """In C order of the array."""
    shape: tuple[int, ...]
    axes: str
    data_offset: int | None = None
    """Set if all samples are uncompressed and adjacent. Then only the first page needs an IFD."""

    @property
    def plane_count(self) -> int:
        return math.prod(self.shape) // self.pages[0].stored.keyframe.size

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * self.pages[0].stored.keyframe.dtype.itemsize


def find_stack(tiff: tifffile.TiffFile, pages: list[Page]) -> Stack | None:
    """Return the array that all the pages form, or None if they are separate images."""
    first = pages[0].stored.keyframe
    if not _are_uniform(pages):
        return None
    if stack := _find_described_stack(tiff, pages):
        return stack
    if len(pages) == 1:
        return Stack(pages, first.shape, first.axes.lower())
    # Scanned documents and colour pages stay frames, for the coders of pictures.
    is_picture = first.dtype == bool or (first.dtype == np.uint8 and first.photometric not in _GREY_PHOTOMETRICS)
    has_several_series = len(pages) > 1 and (tiff.is_shaped or tiff.is_ome or tiff.is_imagej)
    if (is_picture or has_several_series) and first.imagedepth == 1:
        return None
    return Stack(pages, (len(pages), *first.shape), "i" + first.axes.lower())


def open_samples(stack: Stack, source: InputFile, is_lazy: bool) -> ArraySource:
    first = stack.pages[0].stored.keyframe
    dtype = get_layout(stack.pages[0]).dtype
    if stack.data_offset is not None:
        stored_dtype = dtype.newbyteorder(first.parent.byteorder)
        if is_lazy and source.path:
            mapped = np.memmap(source.path, stored_dtype, "r", stack.data_offset, stack.shape)
            return (
                mapped
                if stored_dtype.isnative
                else ComputedArray(stack.shape, dtype, lambda key: make_native(mapped[key]))
            )
        return first.parent.filehandle.read_array(stored_dtype, math.prod(stack.shape), stack.data_offset).reshape(
            stack.shape
        )
    outer_ndim = _count_outer_axes(stack)
    if is_lazy and outer_ndim is not None:
        outer_shape = stack.shape[:outer_ndim]
        cache = PlaneCache(outer_shape, stack.shape[outer_ndim:], dtype, lambda index: _read_plane(stack.pages[index]))
        return ComputedArray(stack.shape, dtype, cache.read_part)
    samples = np.empty((len(stack.pages), first.size), dtype)
    for plane, page in zip(samples, stack.pages, strict=True):
        plane[:] = _read_plane(page).ravel()
    return samples.reshape(stack.shape)


def collect_page_tags(stack: Stack) -> Metadata:
    """Return the fields of the pages after the first: one entry for each, or one for all if they are equal."""
    ifds = [remove_storage_fields(page.ifd) for page in stack.pages[1:]]
    for ifd in ifds:
        ifd.fields = {tag: field for tag, field in ifd.fields.items() if tag not in SHARED_TAGS}
    if all(ifd == ifds[0] for ifd in ifds):
        ifds = [ifd for ifd in ifds[:1] if ifd != Ifd(byte_order=ifd.byte_order)]
    return {"tiff_page_tags": tuple(map(pack_tags, ifds))} if ifds else {}


def _are_uniform(pages: list[Page]) -> bool:
    first = pages[0]
    layout = get_layout(first)
    for page in pages[1:]:
        shared_fields = {tag: field for tag, field in page.ifd.fields.items() if tag in SHARED_TAGS}
        if not shared_fields.items() <= first.ifd.fields.items() or Tag.SVDI_PAGE_METADATA in page.ifd.fields:
            return False
        if get_layout(page)._replace(color_map=layout.color_map) != layout:
            return False
        if page.stored.keyframe.shaped != first.stored.keyframe.shaped:
            return False
    return len(pages) == 1 or not any(page.mask for page in pages)


def _find_described_stack(tiff: tifffile.TiffFile, pages: list[Page]) -> Stack | None:
    """Return tifffile's series if there is just one, and it has all of these pages and no others."""
    pages_by_offset = {page.offset: page for page in pages}
    for kind in _SERIES_KINDS:
        # Micro-Manager's OME-XML may be in another file, and its ImageJ description may lack the order.
        if kind == "imagej" and (stack := _find_micro_manager_stack(tiff, pages)):
            return stack
        with collect_logged_errors() as errors:
            all_series = list(tiff.series(kind=kind)) if getattr(tiff, f"is_{kind}") else []
        if errors or not all_series or all_series[0].keyframe.offset not in pages_by_offset:
            continue
        series = all_series[0]
        first = pages_by_offset[series.keyframe.offset]
        stack = Stack(pages, series.shape, _make_axes_unique(series.axes), series.dataoffset)
        if math.prod(series.shape) % first.stored.keyframe.size:
            continue
        if series.is_truncated or (len(pages) == 1 and stack.plane_count > 1):
            # Other programs copy a stack's description to the planes that they extract.
            is_stale = kind == "shaped" and '"truncated": true' not in (series.keyframe.shaped_description or "")
            if is_stale or series.dataoffset is None:
                continue
            if len(pages) > 1:
                raise UnsupportedImageError("a TIFF stack with one IFD for all its planes must be alone in its file")
            if series.dataoffset + stack.byte_count > tiff.filehandle.size:
                raise OSError(f"the TIFF is truncated: it has fewer than its {stack.plane_count} planes")
            return stack
        if stack.plane_count == len(pages):
            offsets = [_get_offset(stored) for stored in series]
            if set(offsets) == pages_by_offset.keys():
                return stack._replace(pages=[pages_by_offset[offset] for offset in offsets])
    return None


def _find_micro_manager_stack(tiff: tifffile.TiffFile, pages: list[Page]) -> Stack | None:
    with collect_logged_errors():
        grid = find_acquisition_axes(tiff, [page.offset for page in pages])
    if grid is None:
        return None
    shape, axes = grid
    first = pages[0].stored.keyframe
    return Stack(pages, (*shape, *first.shape), axes + first.axes.lower())


def _get_offset(stored: Any) -> int:
    return 0 if stored is None else stored.offset


def check_imagej_plane_count(tiff: tifffile.TiffFile) -> None:
    """Call this if bytes follow a file's only plane: tifffile takes a single-IFD stack that is cut short for that."""
    counts = re.findall(r"^(?:frames|slices)=(\d+)|^images=(\d+)", tiff.pages.first.imagej_description or "", re.M)
    plane_count = max((int("".join(count)) for count in counts), default=1)
    first = tiff.pages.first
    if plane_count > first.samplesperpixel and first.is_final:
        raise OSError(f"the TIFF is truncated: it has fewer than the {plane_count} planes that ImageJ recorded")


def _make_axes_unique(axes: str) -> str:
    """tifffile calls every unknown axis Q, and allows axes without Y and X."""
    unused_letters = (letter for letter in reversed(string.ascii_lowercase) if letter not in axes.lower() + "csxytz")
    unique = ""
    for letter in axes.lower():
        unique += letter if letter.isalpha() and letter not in unique else next(unused_letters)
    for letter in "xy":
        others = [other for other in unique if other not in "yxcs"] or [other for other in unique if other in "cs"]
        if letter not in unique and others:
            unique = unique.replace(others[-1], letter)
    return unique


def _count_outer_axes(stack: Stack) -> int | None:
    """Return how many leading axes select a page."""
    counts = range(len(stack.shape))
    return next((count for count in counts if math.prod(stack.shape[:count]) == len(stack.pages)), None)


def _read_plane(page: Page) -> Array:
    """Return the samples in the page's stored order."""
    samples, validity = read_samples(page)
    if validity is not None:
        raise UnsupportedImageError("a TIFF stack of integers with LERC validity masks is not supported")
    return samples if page.stored.keyframe.shaped[0] == 1 else np.moveaxis(samples, 3, 0)
