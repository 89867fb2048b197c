"""Translating CICP, PNG's gamma and chromaticities, and Exif's Adobe RGB marker into an ICC profile."""

from collections.abc import Collection
from typing import Any

import numpy as np

from svdcodec.base.extras import require_extra
from svdcodec.format.metadata import Metadata
from svdcodec.image_io.exif import is_adobe_rgb
from svdcodec.image_io.interface import ObstacleError
from svdcodec.image_io.sample_conversion import remove_keys

SRGB_PRIMARIES = 1
SRGB_TRANSFER = 13
HDR_TRANSFERS = (16, 18)

_UNSPECIFIED = 2
_RGB_MATRIX = 0
_FULL_RANGE = 1
_SRGB_GAMMA = 0.45455
D65_WHITE_POINT = (0.3127, 0.3290)
# White, red, green and blue (x, y), by H.273's ColourPrimaries
_CHROMATICITIES = {
    SRGB_PRIMARIES: (*D65_WHITE_POINT, 0.640, 0.330, 0.300, 0.600, 0.150, 0.060),
    4: (0.310, 0.316, 0.670, 0.330, 0.210, 0.710, 0.140, 0.080),
    5: (*D65_WHITE_POINT, 0.640, 0.330, 0.290, 0.600, 0.150, 0.060),
    6: (*D65_WHITE_POINT, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070),
    7: (*D65_WHITE_POINT, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070),
    9: (*D65_WHITE_POINT, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
    12: (*D65_WHITE_POINT, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
}
# Options of `cms_profile`, by H.273's TransferCharacteristics
_CURVES: dict[int, dict[str, Any]] = {
    **{transfer: {"transferfunction": "rec709"} for transfer in (1, 6, 14, 15)},
    4: {"gamma": 2.2},
    5: {"gamma": 2.8},
    8: {"gamma": 1.0},
    SRGB_TRANSFER: {"transferfunction": "srgb"},
}


def create_cicp(primaries: int, transfer: int) -> Metadata:
    """Return the `cicp` key of full-range RGB samples, or nothing for sRGB, which is the default."""
    primaries = SRGB_PRIMARIES if primaries == _UNSPECIFIED else primaries
    transfer = SRGB_TRANSFER if transfer == _UNSPECIFIED else transfer
    if (primaries, transfer) == (SRGB_PRIMARIES, SRGB_TRANSFER):
        return {}
    return {"cicp": bytes([primaries, transfer, _RGB_MATRIX, _FULL_RANGE])}


def translate_colour_space(metadata: Metadata, carried_keys: Collection[str], is_grey: bool) -> Metadata:
    """Express the colour space through `carried_keys`. Raises ObstacleError if they cannot express it.

    The precedence is PNG's: CICP, a profile, the sRGB chunk, and then gamma and chromaticities.
    """
    if "gamma" in carried_keys:
        return metadata
    translated = remove_keys(metadata, "gamma", "chromaticity", "srgb")
    cicp = metadata.get("cicp")
    if cicp and cicp[2:] != bytes([_RGB_MATRIX, _FULL_RANGE]):
        raise ObstacleError(f"colour space (CICP {tuple(cicp)})")
    if "icc_profile" in metadata or (cicp and "cicp" in carried_keys):
        profile_options = None
    elif cicp:
        del translated["cicp"]
        profile_options = _describe_cicp(primaries=cicp[0], transfer=cicp[1])
    elif "exif" not in carried_keys and is_adobe_rgb(metadata):
        profile_options = _describe_profile(
            (*D65_WHITE_POINT, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06), {"gamma": 563 / 256}
        )
    else:
        profile_options = None if "srgb" in metadata else _describe_png_chunks(metadata)
    if (profile_options or "icc_profile" in metadata) and "icc_profile" not in carried_keys:
        raise ObstacleError("colour profile")
    if profile_options:
        if is_grey:
            del profile_options["primaries"]
        imagecodecs = require_extra("imagecodecs", "tiff")
        translated["icc_profile"] = imagecodecs.cms_profile("gray" if is_grey else "rgb", **profile_options)
    return translated


def _describe_cicp(primaries: int, transfer: int) -> dict[str, Any] | None:
    if not create_cicp(primaries, transfer):
        return None
    if primaries not in _CHROMATICITIES or transfer not in _CURVES:
        raise ObstacleError(f"colour space (CICP primaries {primaries}, transfer {transfer})")
    return _describe_profile(_CHROMATICITIES[primaries], _CURVES[transfer])


def _describe_png_chunks(metadata: Metadata) -> dict[str, Any] | None:
    """Most writers describe sRGB in these chunks, with some rounding."""
    gamma = metadata.get("gamma") or _SRGB_GAMMA
    chromaticities = metadata.get("chromaticity", _CHROMATICITIES[SRGB_PRIMARIES])
    has_srgb_curve = abs(gamma - _SRGB_GAMMA) < 0.01
    if has_srgb_curve and np.allclose(chromaticities, _CHROMATICITIES[SRGB_PRIMARIES], rtol=0, atol=0.002):
        return None
    return _describe_profile(chromaticities, {"gamma": 1 / gamma})


def _describe_profile(chromaticities: tuple[float, ...], curve: dict[str, Any]) -> dict[str, Any]:
    return {"whitepoint": chromaticities[:2], "primaries": chromaticities[2:], **curve}
