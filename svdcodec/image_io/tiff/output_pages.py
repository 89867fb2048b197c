"""The pages that the writer stores for one image: its samples, its mask, and the overviews of both."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.image_data import ArraySource, Volume
from svdcodec.base.raster import RASTER_DTYPE_CODES, Raster, get_dtype_code
from svdcodec.image_io.ifd import FieldType, Ifd, create_field
from svdcodec.image_io.tiff.descriptions import find_descriptions, resize_shaped_description
from svdcodec.image_io.tiff.page_metadata import add_description
from svdcodec.image_io.tiff.photometric import SampleLayout
from svdcodec.image_io.tiff.segments import PageFormat
from svdcodec.image_io.tiff.tags import MASK_FLAG, REDUCED_RESOLUTION_FLAG, Photometric, Tag
from svdcodec.image_io.validity_mask import unpack_validity_mask
lazy from svdcodec.image_io.tiff.overview_sampling import iter_mean_levels, sample_nearest

_OVERVIEW_TAGS = (
    Tag.ORIENTATION,
    Tag.TRANSFER_FUNCTION,
    Tag.COLOR_MAP,
    Tag.YCBCR_COEFFICIENTS,
    Tag.REFERENCE_BLACK_WHITE,
    Tag.GDAL_NODATA,
)
"""An overview's samples need these of its image's tags."""


class OutputPage(NamedTuple):
    ifd: Ifd
    page_format: PageFormat
    planes: Iterable[ArraySource]
    is_sub_ifd: bool = False
    """Whether it belongs to the last page that is not a SubIFD."""


def iter_image_pages(page: OutputPage, image: Raster | Volume, needs_sub_ifds: bool) -> Iterator[OutputPage]:
    """Yield `page`, which holds `image` or one of its planes, and the pages that go with it.

    `needs_sub_ifds` says that an earlier page's description counts the main chain, so overviews must stay out of it.
    """
    page_format = page.page_format
    mask = _unpack_mask(image, page_format)
    mask_pages = [] if mask is None else [_create_mask_page(mask, MASK_FLAG)]
    overviews = image.metadata.get("tiff_overviews", {})
    full_shape = page_format.height, page_format.width
    shapes = sorted(
        {
            shape
            for shape in overviews.get("shapes", ())
            if shape != full_shape and np.less_equal(shape, full_shape).all()
        },
        reverse=True,
    )
    if not shapes:
        yield page
        yield from mask_pages
        return
    page = page._replace(page_format=page_format._replace(is_in_pyramid=True), planes=list(page.planes))
    yield page
    overview_pages = _create_overview_pages(page, image, shapes, mask)
    if needs_sub_ifds or overviews["sub_ifds"] or find_descriptions(page.ifd):
        yield from (overview._replace(is_sub_ifd=True) for overview in overview_pages)
        yield from mask_pages
    else:
        yield from mask_pages
        yield from overview_pages


def _unpack_mask(image: Raster | Volume, page_format: PageFormat) -> Array | None:
    mask = unpack_validity_mask(image.metadata)
    page_shape = page_format.height, page_format.width, page_format.layout.channel_count
    if mask is not None and mask.shape not in (page_shape, page_shape[:2]):
        raise ValueError(f"validity_mask has the shape {mask.shape}, and the image {page_shape}")
    return mask


def _create_subfile_ifd(flags: int) -> Ifd:
    return Ifd({Tag.NEW_SUBFILE_TYPE: create_field(FieldType.LONG, [flags])})


def _create_mask_page(mask: Array, flags: int) -> OutputPage:
    height, width, band_count = np.atleast_3d(mask).shape
    layout = SampleLayout(mask.dtype, band_count, 1, Photometric.MASK, (0,) * (band_count - 1))
    return OutputPage(_create_subfile_ifd(flags), PageFormat(height, width, layout), [mask])


def _create_overview_pages(
    page: OutputPage, image: Raster | Volume, shapes: list[tuple[int, int]], mask: Array | None
) -> Iterator[OutputPage]:
    page_format = page.page_format
    layout = page_format.layout
    has_means = layout.dtype != bool and get_dtype_code(layout.dtype) in RASTER_DTYPE_CODES and not layout.color_map
    is_averaged = has_means and image.metadata["tiff_overviews"]["resampling"] == "mean"
    is_interleaved = layout.channel_count > 1 and not page_format.is_planar
    has_alpha = image.alpha and is_interleaved and "associated_alpha" not in image.metadata

    def iter_levels(plane_index: int, plane: ArraySource) -> Iterator[Array]:
        if not is_averaged:
            return (sample_nearest(plane, shape) for shape in shapes)
        plane_mask = mask[..., plane_index] if mask is not None and mask.ndim == 3 and not is_interleaved else mask
        return iter_mean_levels(plane, shapes, has_alpha, image.nodata, plane_mask)

    shaped_description = find_descriptions(page.ifd).get("shaped", b"")
    page_shape = page_format.height, page_format.width, layout.channel_count
    levels = zip(*(iter_levels(index, plane) for index, plane in enumerate(page.planes)), strict=True)
    for (height, width), planes in zip(shapes, levels, strict=True):
        ifd = _create_subfile_ifd(REDUCED_RESOLUTION_FLAG)
        ifd.fields |= {tag: page.ifd.fields[tag] for tag in _OVERVIEW_TAGS if tag in page.ifd.fields}
        if description := resize_shaped_description(shaped_description, page_shape, (height, width)):
            add_description(ifd, description)  # tifffile takes a level without one for corruption
        yield OutputPage(ifd, page_format._replace(height=height, width=width), planes)
    if mask is not None:
        for shape in shapes:
            yield _create_mask_page(sample_nearest(mask, shape), MASK_FLAG | REDUCED_RESOLUTION_FLAG)
