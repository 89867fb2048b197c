"""OME-XML for an image that has none, or none that is true of it."""

import re
from typing import Any

lazy import tifffile

from svdcodec.format.metadata import Metadata
from svdcodec.image_io.tiff.descriptions import get_physical_sizes
from svdcodec.image_io.tiff.segments import PageFormat

_OME_AXES = "ZTC"


def create_ome_xml(images: list[tuple[PageFormat, tuple[int, ...], str]], metadata: Metadata) -> bytes:
    """Each image is its pages' format, and the shape and axes over which the pages run.

    Planes or channels that were picked from an OME-TIFF keep its physical sizes.
    """
    physical_sizes = get_physical_sizes(metadata.get("tiff_series", {}).get("ome", b""))
    ome_xml: Any = tifffile.OmeXml()
    for page_format, outer_shape, outer_axes in images:
        layout = page_format.layout
        shape = (*outer_shape, page_format.height, page_format.width)
        axes = _map_axes(outer_axes.upper()) + "YX"
        if layout.channel_count > 1:
            index = len(outer_shape) if page_format.is_planar else len(shape)
            shape = (*shape[:index], layout.channel_count, *shape[index:])
            axes = f"{axes[:index]}S{axes[index:]}"
        planar_count = layout.channel_count if page_format.is_planar else 1
        page_count = tifffile.product(outer_shape)
        sides = (page_format.height, page_format.width)
        stored_shape = (page_count, planar_count, 1, *sides, layout.channel_count // planar_count)
        try:
            ome_xml.addimage(layout.dtype, shape, stored_shape, axes=axes, **physical_sizes)
        except tifffile.OmeXmlError as error:
            raise ValueError(f"OME-TIFF cannot hold {layout.dtype} samples with axes={axes!r}: use .tif") from error
    return serialize_ome_xml(ome_xml)


def serialize_ome_xml(ome_xml: tifffile.OmeXml) -> bytes:
    """The optional UUID is left out: it differs in each run, so a repeated batch would not recognize its outputs."""
    return re.sub(r' UUID="[^"]*"', "", ome_xml.tostring(declaration=True), count=1).encode()


def _map_axes(axes: str) -> str:
    """An axis that OME has no name for takes the first that is unused."""
    unused_axes = iter([axis for axis in _OME_AXES if axis not in axes])
    return "".join(axis if axis in _OME_AXES else next(unused_axes, axis) for axis in axes)
