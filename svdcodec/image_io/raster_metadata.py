"""Metadata of georeferenced and scientific rasters that stays true of a part of the image."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from svdcodec.base.rect import Rect
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.exif import remove_source_fields
from svdcodec.image_io.georeferencing import resample_georeferencing
from svdcodec.image_io.ifd import Ifd
from svdcodec.image_io.validity_mask import pack_validity_mask, unpack_validity_mask
lazy from svdcodec.image_io import gdal_xml
lazy from svdcodec.image_io.fits.cards import resample_header
lazy from svdcodec.image_io.tiff import descriptions, page_metadata, tags

_KEYS_OF_ALL_BANDS = ("tiff_layout", "tiff_colormap", "tiff_colour_tags")


def select_band_metadata(metadata: Metadata, bands: Sequence[int], band_count: int) -> Metadata:
    """Return the metadata of an image that has only `bands`, of `band_count`."""
    if list(bands) == list(range(band_count)):
        return metadata
    mask = unpack_validity_mask(metadata)
    metadata = {key: value for key, value in metadata.items() if key not in _KEYS_OF_ALL_BANDS}
    if mask is not None and mask.ndim == 3:
        metadata |= pack_validity_mask(mask[..., list(bands)])
    if "gdal_metadata" in metadata:
        metadata["gdal_metadata"] = gdal_xml.select_band_items(metadata["gdal_metadata"], bands)
    if "sidecars" in metadata:
        _edit_aux_xml(metadata, lambda root: gdal_xml.select_bands(root, bands))
    _edit_tiff_tags(metadata, _remove_sample_ranges)
    if "tiff_series" in metadata:  # it names the channels in their former order, so it is true of no file
        metadata["tiff_series"] = metadata["tiff_series"] | {"shape": (0, 0, 0, 0)}
    return metadata


def resample_metadata(
    metadata: Metadata, source_shape: tuple[int, int], region: Rect, scale: tuple[float, float]
) -> Metadata:
    """Return the metadata of `region` of an image of (height, width) `source_shape`.

    `scale` is the (x, y) size of an output pixel in source pixels.
    """
    if region.shape == source_shape and scale == (1, 1):
        return metadata
    output_shape = _get_output_shape(region, scale)
    metadata = metadata | resample_georeferencing(metadata, (region.left, region.top), scale)
    metadata.pop("tiff_overviews", None)  # its sizes are those of the source's levels
    if (mask := unpack_validity_mask(metadata)) is not None:
        metadata |= pack_validity_mask(_resample_mask(mask[region.to_slices()], output_shape, scale))
    if "gdal_metadata" in metadata:
        metadata["gdal_metadata"] = gdal_xml.remove_statistics_items(metadata["gdal_metadata"])
    if "sidecars" in metadata:
        _edit_aux_xml(metadata, gdal_xml.remove_statistics)
    if metadata.get("tiff_series", {}).get("shape", ())[1:3] == source_shape:
        metadata["tiff_series"] = descriptions.resample_series(metadata["tiff_series"], region, scale, output_shape)
    if "fits_header" in metadata:
        metadata["fits_header"] = resample_header(metadata["fits_header"], region, scale)
    return metadata


def _get_output_shape(region: Rect, scale: tuple[float, float]) -> tuple[int, int]:
    """Return the (height, width) of `region` in output pixels, of which the last may be partial."""
    rounding_margin = 1e-6
    height, width = np.ceil(np.divide(region.shape, scale[::-1]) - rounding_margin).astype(int).tolist()
    return height, width


def _resample_mask(mask: np.ndarray, output_shape: tuple[int, int], scale: tuple[float, float]) -> np.ndarray:
    """An output pixel mixes all the source pixels that it touches, so it is valid only if they all are."""
    for axis, (size, factor) in enumerate(zip(output_shape, scale[::-1], strict=True)):
        edges = np.round(np.arange(size + 1) * factor, 6)
        last_indices = np.minimum(np.ceil(edges[1:]).astype(int), mask.shape[axis]) - 1
        mask = np.logical_and.reduceat(mask, edges[:-1].astype(int), axis) & mask.take(last_indices, axis)
    return mask


def _edit_aux_xml(metadata: Metadata, edit: Callable[[Any], None]) -> None:
    sidecars = dict(metadata.pop("sidecars"))
    if ".aux.xml" in sidecars:
        root = gdal_xml.parse_aux_xml(sidecars.pop(".aux.xml"))
        edit(root)
        if aux_xml := gdal_xml.serialize_aux_xml(root):
            sidecars[".aux.xml"] = aux_xml
    if sidecars:
        metadata["sidecars"] = sidecars


def remove_gdal_exif(metadata: Metadata, name_pattern: bytes = rb"\w+") -> Metadata:
    """Remove GDAL's copies of the Exif fields whose names match."""
    metadata = dict(metadata)
    if "gdal_metadata" in metadata:
        metadata["gdal_metadata"] = gdal_xml.remove_exif_items(metadata["gdal_metadata"], name_pattern)
    if aux_xml := metadata.get("sidecars", {}).get(".aux.xml"):
        metadata["sidecars"] = metadata["sidecars"] | {".aux.xml": gdal_xml.remove_exif_items(aux_xml, name_pattern)}
    return metadata


def remove_tiff_source_details(metadata: Metadata) -> Metadata:
    """Remove from every page's tags what `exif.remove_source_details` removes, and Photoshop's layers."""

    def remove_details(ifd: Ifd) -> None:
        remove_source_fields(ifd)
        ifd.fields.pop(tags.Tag.PHOTOSHOP_LAYERS, None)

    metadata = remove_gdal_exif(metadata, rb"GPS\w*|MakerNote")
    _edit_tiff_tags(metadata, remove_details)
    return metadata


def _remove_sample_ranges(ifd: Ifd) -> None:
    for tag in tags.SAMPLE_RANGE_TAGS:
        ifd.fields.pop(tag, None)


def _edit_tiff_tags(metadata: Metadata, edit: Callable[[Ifd], None]) -> None:
    def edit_page(data: bytes) -> bytes:
        ifd = page_metadata.unpack_tags(data)
        edit(ifd)
        return page_metadata.pack_tags(ifd)

    if "tiff_tags" in metadata:
        metadata["tiff_tags"] = edit_page(metadata["tiff_tags"])
    if "tiff_page_tags" in metadata:
        metadata["tiff_page_tags"] = tuple(map(edit_page, metadata["tiff_page_tags"]))
