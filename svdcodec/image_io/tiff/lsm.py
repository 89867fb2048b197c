"""A Zeiss LSM file's calibration and channel names, in the standard forms that other programs read from the output."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile

from svdcodec.base.image_data import Volume
from svdcodec.base.raster import Raster
from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys import KEYS
from svdcodec.format.metadata_keys.pictures import METRES_PER_INCH
from svdcodec.image_io.tiff.ome import serialize_ome_xml

_MICROMETRES_PER_METRE = 1e6


def add_calibration[T: Raster | Volume](image: T, lsm_info: dict[str, Any]) -> T:
    """Add the pixel density and, unless the image has an axis that OME lacks, OME-XML with a page for each channel."""
    metadata = dict(image.metadata)
    dpi = tuple(METRES_PER_INCH / (float(lsm_info.get(f"VoxelSize{axis}", 0)) or math.inf) for axis in "XY")
    if KEYS["dpi"].is_valid(dpi):
        metadata["dpi"] = dpi
    if isinstance(image, Volume):
        shape, axes = image.samples.shape, image.axes
    else:
        shape, axes = (image.channels, *image.samples.shape[:2]), "cyx"
    if axes.endswith("yx") and set(axes) <= set("tzcyx"):
        metadata["tiff_series"] = _create_series(shape, axes, image.samples.dtype, lsm_info)
        metadata.pop("tiff_planar", None)
    return replace(image, metadata=metadata)


def _create_series(shape: tuple[int, ...], axes: str, dtype: np.dtype, lsm_info: dict[str, Any]) -> Metadata:
    attributes: dict[str, Any] = {
        f"PhysicalSize{axis}": float(f"{size * _MICROMETRES_PER_METRE:.15g}")
        for axis in "XYZ"
        if (size := lsm_info.get(f"VoxelSize{axis}", 0)) > 0
    }
    if (interval := lsm_info.get("TimeIntervall", 0)) > 0:
        attributes["TimeIncrement"] = float(interval)
    names = lsm_info.get("ChannelColors", {}).get("ColorNames", [])
    if len(names) == dict(zip(axes, shape, strict=True)).get("c", 1):
        attributes["Channel"] = {"Name": names}
    page_count = math.prod(shape[:-2])
    ome_xml: Any = tifffile.OmeXml()
    ome_xml.addimage(dtype, shape, (page_count, 1, 1, *shape[-2:], 1), axes=axes.upper(), **attributes)
    return {"ome": serialize_ome_xml(ome_xml), "shape": (page_count, *shape[-2:], 1)}
