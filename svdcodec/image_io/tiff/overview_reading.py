"""Describing a page's overviews in the metadata key `tiff_overviews`, from which the writer computes them again."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import tifffile

from svdcodec.base.arrays import Array
from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys.rasters import MAX_OVERVIEW_COUNT
from svdcodec.image_io.ifd import IfdReader
from svdcodec.image_io.interface import UnsupportedImageError
from svdcodec.image_io.sidecars import find_file
from svdcodec.image_io.tiff.logged_errors import raise_logged_errors
from svdcodec.image_io.tiff.pages import Page, load_pages, read_ifds
from svdcodec.image_io.tiff.samples import read_samples
from svdcodec.image_io.tiff.tags import MASK_FLAG

_CHECKED_SIDE = 32
"""This many rows and columns of an overview are compared with the image."""


def open_external_overviews(image_path: Path, open_files: ExitStack) -> list[Page]:
    """Return the pages of GDAL's .ovr sidecar, if there is one."""
    path = find_file(image_path, [image_path.name + ".ovr"])
    if path is None:
        return []
    stream = open_files.enter_context(path.open("rb"))
    try:
        pages = read_ifds(IfdReader(stream))
        with raise_logged_errors():
            load_pages(tifffile.TiffFile(stream, offset=0), pages)
    except OSError as error:
        raise OSError(f"the sidecar {path.name} cannot be read: {error}") from error
    return [page for page in pages if not page.has_flag(MASK_FLAG)]


def describe_overviews(pages: list[Page], samples: Array | None = None) -> Metadata:
    """Describe the levels that any of these pages has. `samples` saves reading a single page again."""
    page = next((page for page in pages if page.overviews), None)
    if page is None:
        return {}
    shapes = sorted({overview.shape for page in pages for overview in page.overviews}, reverse=True)
    largest = max(page.overviews, key=lambda overview: overview.shape)
    samples = read_samples(page).samples if samples is None else samples
    description = {
        "shapes": tuple(shapes[:MAX_OVERVIEW_COUNT]),
        "resampling": "mean" if _has_new_values(largest, samples[0]) else "nearest",
        "sub_ifds": int(largest.parent is not None),
    }
    return {"tiff_overviews": description}


def _has_new_values(overview: Page, samples: Array) -> bool:
    """Return whether the overview was filtered. Files seldom say so, and a class map must not be averaged."""
    try:
        reduced = read_samples(overview).samples[0]
    except OSError, UnsupportedImageError, ImportError, ValueError, RuntimeError:
        return False  # the image itself is intact, and its nearest samples are never wrong
    if (reduced.dtype, reduced.shape[2]) != (samples.dtype, samples.shape[2]):
        return True
    rows, columns = map(_list_cells, reduced.shape[:2], samples.shape[:2], strict=True)
    return not all(
        ((samples[row_span, column_span] == reduced[row, column]).any((0, 1)) | np.isnan(reduced[row, column])).all()
        for row, row_span in rows
        for column, column_span in columns
    )


def _list_cells(reduced_length: int, length: int) -> list[tuple[int, slice]]:
    """Return evenly spaced indices of an overview, each with the span of the image that it may come from."""
    scale = length / reduced_length
    indices = np.unique(np.linspace(0, reduced_length - 1, _CHECKED_SIDE).astype(int)).tolist()
    # Writers round a level's size either way, which shifts its grid by up to one cell.
    return [(index, slice(max(int((index - 1) * scale), 0), int((index + 2) * scale) + 1)) for index in indices]
