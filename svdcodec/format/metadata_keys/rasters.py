"""The metadata keys of georeferenced and scientific rasters. spec/metadata.md describes each."""

from svdcodec.format.metadata_keys.validators import (
    KeySpec,
    Role,
    is_bytes,
    is_text,
    is_uint16,
    match_dict,
    match_number,
    match_tuple,
    match_type,
)

GEOREFERENCING_KEYS = ("geo_scale", "geo_tiepoints", "geo_transform", "geo_keys", "geo_rpc")
GEOTIFF_KEYS = (*GEOREFERENCING_KEYS, "geo_doubles", "geo_ascii")
SIDECAR_SUFFIXES = (".aux.xml", ".vat.dbf", ".vat.cpg")
"""The only suffixes that `sidecars` may have: they become part of an output's file name."""
MAX_OVERVIEW_COUNT = 32

_is_floats = match_tuple(match_type(float))
_is_uint16s = match_tuple(is_uint16)
_is_count = match_number(int, 0, 2**63 - 1)
_is_shape = match_tuple(match_number(int, 1, 2**32 - 1), 2)


def _is_validity_mask(value: object) -> bool:
    match value:
        case (int(height), int(width), int(band_count), bytes(bits)) if min(height, width, band_count) > 0:
            return len(bits) == height * -(-width * band_count // 8)
    return False


def _is_tiff_series(value: object) -> bool:
    validators = {
        "ome": is_bytes,
        "imagej": is_bytes,
        "shaped": is_bytes,
        "shape": match_tuple(_is_count, 4),
        "page_order": match_tuple(_is_count),
    }
    if not isinstance(value, dict) or "shape" not in value:
        return False
    return all(key in validators and validators[key](item) for key, item in value.items())


def _is_tiff_overviews(value: object) -> bool:
    match value:
        case {"shapes": tuple(shapes), "resampling": "nearest" | "mean", "sub_ifds": 0 | 1}:
            return len(shapes) <= MAX_OVERVIEW_COUNT and match_tuple(_is_shape)(shapes)
    return False


RASTER_KEYS = {
    "validity_mask": KeySpec(_is_validity_mask, Role.CRITICAL),
    "geo_scale": KeySpec(_is_floats, Role.ESSENTIAL),
    "geo_tiepoints": KeySpec(_is_floats, Role.ESSENTIAL),
    "geo_transform": KeySpec(_is_floats, Role.ESSENTIAL),
    "geo_rpc": KeySpec(_is_floats, Role.ESSENTIAL),
    "geo_doubles": KeySpec(_is_floats, Role.ESSENTIAL),
    "geo_keys": KeySpec(_is_uint16s, Role.ESSENTIAL),
    "geo_ascii": KeySpec(is_bytes, Role.ESSENTIAL),
    "gdal_metadata": KeySpec(is_bytes, Role.ESSENTIAL),
    "sidecars": KeySpec(match_dict(SIDECAR_SUFFIXES.__contains__, is_bytes), Role.ESSENTIAL),
    "tiff_layout": KeySpec(_is_uint16s, Role.ESSENTIAL),
    "tiff_colormap": KeySpec(_is_uint16s, Role.ESSENTIAL),
    "tiff_colour_tags": KeySpec(is_bytes, Role.ESSENTIAL),
    "tiff_tags": KeySpec(is_bytes),
    "tiff_page_tags": KeySpec(match_tuple(is_bytes)),
    "tiff_series": KeySpec(_is_tiff_series),
    "tiff_overviews": KeySpec(_is_tiff_overviews),
    "tiff_planar": KeySpec(match_number(int, 1, 1)),
    "tiff_complex_integers": KeySpec(match_number(int, 1, 1)),
    "tiff_trailer": KeySpec(is_bytes),
    "instrument_metadata": KeySpec(match_dict(is_text, is_text)),
    "fits_header": KeySpec(is_bytes),
    "fits_prefix": KeySpec(is_bytes),
    "fits_trailer": KeySpec(is_bytes),
}


def is_georeferenced(metadata: dict[str, object]) -> bool:
    return any(key in metadata for key in GEOREFERENCING_KEYS)
