"""The order of a Micro-Manager stack's pages, which is that of their acquisition."""

import math
from itertools import permutations

import numpy as np
import tifffile

from svdcodec.format.metadata import Metadata

_INDEX_MAP_AXES = "cztr"
"""The index map's columns: channel, slice, time and stage position. The last one is the IFD's offset."""


def find_acquisition_axes(tiff: tifffile.TiffFile, page_offsets: list[int]) -> tuple[tuple[int, ...], str] | None:
    """Return the shape and axes over which the pages run, or None unless the index map shows a complete grid."""
    index_map = (tiff.micromanager_metadata or {}).get("IndexMap", np.empty((0, 5)))
    positions_by_offset = {row[-1]: row[:-1] for row in index_map.tolist()}
    if not positions_by_offset.keys() >= set(page_offsets):
        return None
    columns = np.array([positions_by_offset[offset] for offset in page_offsets]).T
    indices = {
        axis: column - column.min() for axis, column in zip(_INDEX_MAP_AXES, columns, strict=True) if np.ptp(column)
    }
    for axes in permutations(indices):
        shape = tuple(int(indices[axis].max()) + 1 for axis in axes)
        is_complete = bool(axes) and math.prod(shape) == len(page_offsets)
        if is_complete and (np.diff(np.ravel_multi_index([indices[axis] for axis in axes], shape)) == 1).all():
            return shape, "".join(axes)
    return None


def declare_imagej_order(metadata: Metadata, axes: str) -> Metadata:
    """The output has no index map, so ImageJ's description must state any order of pages but its default."""
    series = metadata.get("tiff_series", {})
    order = "".join(axis for axis in reversed(axes) if axis in "czt")
    is_default = order == "".join(axis for axis in "czt" if axis in order)
    if is_default or "page_order" in series or "imagej" not in series or b"\norder=" in series["imagej"]:
        return metadata
    order += "".join(axis for axis in "czt" if axis not in order)
    return metadata | {
        "tiff_series": series | {"imagej": b"%s\norder=%s\n" % (series["imagej"].rstrip(), order.encode())}
    }
