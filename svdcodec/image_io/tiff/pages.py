"""Finding every IFD of a TIFF file, and telling its images from their masks and overviews."""

import math
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import tifffile

from svdcodec.image_io.ifd import Ifd, IfdReader
from svdcodec.image_io.interface import UnsupportedImageError
from svdcodec.image_io.tiff.tags import MASK_FLAG, REDUCED_RESOLUTION_FLAG, Photometric, Tag

MAX_TRAILER_BYTES = 1 << 26
_CANON_RAW_SIGNATURE = b"CR\x02\0"
_CANON_RAW_SIGNATURE_OFFSET = 8
_CLOUD_OPTIMIZED_TRAILER_SIZE = 4


@dataclass(slots=True)
class Page:
    offset: int
    ifd: Ifd
    parent: Page | None
    """The page of which this is a SubIFD."""
    stored: Any = None
    """tifffile's TiffPage or TiffFrame, which decodes the samples."""
    mask: Page | None = None
    overviews: list[Page] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, int]:
        return self.stored.keyframe.imagelength, self.stored.keyframe.imagewidth

    def has_flag(self, flag: int) -> bool:
        return bool(self.stored.keyframe.subfiletype & flag)


class PageList(NamedTuple):
    images: list[Page]
    described_count: int
    """The number of pages that the file's descriptions can refer to."""


def read_ifds(reader: IfdReader) -> list[Page]:
    """Return the pages in file order, each followed by its SubIFDs."""
    pages: dict[int, Page] = {}
    pending: list[tuple[int, Page | None]] = [(reader.first_offset, None)]
    while pending:
        offset, parent = pending.pop()
        if offset and offset not in pages:
            ifd, next_offset = reader.read_ifd(offset)
            page = pages[offset] = Page(offset, ifd, parent)
            pending.append((next_offset, parent))
            pending += [(int(sub_offset), page) for sub_offset in reversed(ifd.get_numbers(Tag.SUB_IFDS))]
    if not pages:
        raise OSError("the TIFF has no pages")
    return list(pages.values())


def check_variant(reader: IfdReader, pages: list[Page]) -> None:
    """Refuse the formats that are built on TIFF and would pass for their preview."""
    if any(Tag.DNG_VERSION in page.ifd.fields for page in pages):
        raise UnsupportedImageError("DNG is not supported: develop the raw image to TIFF first")
    signature = reader.read_bytes(_CANON_RAW_SIGNATURE_OFFSET, len(_CANON_RAW_SIGNATURE))
    photometrics = {page.ifd.get_number(Tag.PHOTOMETRIC) for page in pages}
    if signature == _CANON_RAW_SIGNATURE or photometrics & {Photometric.CFA, Photometric.LINEAR_RAW}:
        raise UnsupportedImageError("camera raw files are not supported: develop the raw image to TIFF first")
    if Tag.NDPI_FORMAT in pages[0].ifd.fields:
        raise UnsupportedImageError("Hamamatsu NDPI is not supported: convert the slide to OME-TIFF first")


def load_pages(tiff: tifffile.TiffFile, pages: list[Page]) -> None:
    """Set each page's `stored`, and check that its segments lie within the file."""
    for index, page in enumerate(pages):
        if tiff.is_lsm:  # tifffile repairs this format's offsets and byte counts as it loads the whole chain
            page.stored = tiff.pages[index]
        else:
            tiff.filehandle.seek(page.offset)
            page.stored = tifffile.TiffPage(tiff, index)
        if 0 in page.stored.keyframe.shaped or not page.stored.dataoffsets:
            raise UnsupportedImageError(f"TIFF page {index} has tags but no samples, which is not supported")
        segment_count = math.prod(page.stored.keyframe.chunked)
        if min(len(page.stored.dataoffsets), len(page.stored.databytecounts)) < segment_count:
            raise OSError(f"the TIFF is corrupt: page {index} lists fewer than its {segment_count} strips or tiles")
        if find_samples_end(page) > tiff.filehandle.size:
            raise OSError(f"the TIFF is truncated: the samples of page {index} run past the end of the file")


def find_samples_end(page: Page) -> int:
    return max(map(sum, zip(page.stored.dataoffsets, page.stored.databytecounts, strict=False)), default=0)


def classify_pages(tiff: tifffile.TiffFile, pages: list[Page]) -> PageList:
    """Attach masks and overviews to their images."""
    full_shapes = {page.shape for page in pages if not page.has_flag(REDUCED_RESOLUTION_FLAG | MASK_FLAG)}
    images: list[Page] = []
    overviews: list[tuple[Page, int]] = []
    described_count = 0
    for page in pages:
        is_overview = page.has_flag(REDUCED_RESOLUTION_FLAG) and (tiff.is_lsm or _is_overview(page, full_shapes))
        # OME-XML refers to pages by their index in the main chain.
        if is_overview and not (tiff.is_ome and page.parent is None):
            overviews.append((page, len(images)))
            continue
        if page.has_flag(MASK_FLAG) and images:
            _attach_mask(page, images)
            continue
        if not images and page.parent:
            _inherit_fields(page, page.parent)
        described_count += page.parent is None or not images
        images.append(page)
    if not tiff.is_lsm:  # its reduced pages are 8-bit previews for a file browser
        for page, preceding_count in overviews:
            _attach_overview(page, images, preceding_count)
    return PageList(images or pages, described_count)


def find_chained_image(pages: list[Page], page_list: PageList, ifd_index: int) -> Page:
    """Return the page at that index of the main chain. Raises ValueError if it is a mask or an overview."""
    page = [page for page in pages if page.parent is None][ifd_index]
    if not any(page is image for image in page_list.images):
        raise ValueError(f"IFD {ifd_index} of the TIFF is a mask or an overview")
    return page


def read_trailer(reader: IfdReader, samples_end: int) -> bytes:
    """Return what follows the last byte that any IFD refers to, unless it is padding."""
    start = max(reader.end_offset, samples_end)
    size = reader.size - start
    if size > MAX_TRAILER_BYTES:
        raise UnsupportedImageError(
            f"the TIFF ends with {size:,} bytes that no page refers to; the limit is {MAX_TRAILER_BYTES:,}"
        )
    trailer = reader.read_bytes(start, size)
    # A Cloud Optimized GeoTIFF repeats the last bytes of each tile.
    is_repetition = size == _CLOUD_OPTIMIZED_TRAILER_SIZE and trailer == reader.read_bytes(start - size, size)
    return trailer if trailer.strip(b"\0") and not is_repetition else b""


def _is_overview(page: Page, full_shapes: set[tuple[int, int]]) -> bool:
    """Slide scanners flag their label photos as reduced images too, so the proportions must match."""
    height, width = page.shape
    if any(word in page.stored.keyframe.description.lower() for word in ("\nlabel", "\nmacro")):
        return False
    return any(
        height <= full_height
        and width <= full_width
        and page.shape != (full_height, full_width)
        and abs(height * full_width - width * full_height) <= full_height + full_width
        for full_height, full_width in full_shapes
    )


def _attach_overview(overview: Page, images: list[Page], preceding_count: int) -> None:
    """It belongs to the nearest image before it that has its proportions or, like a thumbnail, to one after it."""
    indices = chain(reversed(range(preceding_count)), range(preceding_count, len(images)))
    image = next((images[index] for index in indices if _is_overview(overview, {images[index].shape})), None)
    if image and not overview.has_flag(MASK_FLAG):
        image.overviews.append(overview)


def _attach_mask(mask: Page, images: list[Page]) -> None:
    image = images[-1]
    if image.shape != mask.shape or image.mask:
        height, width = mask.shape
        raise UnsupportedImageError(f"the TIFF has a {width}x{height} mask that does not belong to the page before it")
    image.mask = mask


def _inherit_fields(page: Page, thumbnail: Page) -> None:
    """In TIFF/EP the first IFD has a thumbnail and the file's Exif, and a SubIFD has the image."""
    own_tags = (Tag.NEW_SUBFILE_TYPE, Tag.SUBFILE_TYPE, Tag.COLOR_MAP)
    inherited = {tag: entry for tag, entry in thumbnail.ifd.fields.items() if tag not in own_tags}
    page.ifd.fields = inherited | page.ifd.fields
    page.ifd.children = thumbnail.ifd.children | page.ifd.children
