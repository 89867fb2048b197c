"""The metadata keys of photos, graphics and animations."""

from svdcodec.format.metadata_keys.validators import (
    KeySpec,
    Role,
    is_bytes,
    is_text,
    is_uint16,
    match_dict,
    match_number,
    match_tuple,
)

# These ranges are what PNG's 32-bit fields hold.
_is_fixed_point = match_number(float, 0, 42_949)
_is_density = match_tuple(match_number(float, 1e-9, 1e8), 2)
_is_flag = match_number(int, 1, 1)

SAMPLE_MEANING_KEYS = ("bit_depth", "max_value", "associated_alpha", "min_is_white")
"""Without these, samples span their type's range from black to white, and alpha is straight."""
COLOUR_SPACE_KEYS = ("icc_profile", "gamma", "chromaticity", "srgb", "cicp", "mdcv", "clli")
MAX_PNG_KEYWORD_SIZE = 79
METRES_PER_INCH = 0.0254


def _is_palette(value: object) -> bool:
    return isinstance(value, bytes) and len(value) % 3 == 0 and len(value) <= 768


def _is_png_keyword(value: object) -> bool:
    return isinstance(value, bytes) and 0 < len(value) <= MAX_PNG_KEYWORD_SIZE and 0 not in value


def _is_transparency(value: object) -> bool:
    return is_uint16(value) or is_bytes(value) or match_tuple(is_uint16, 3)(value)


PICTURE_KEYS = {
    "bit_depth": KeySpec(match_number(int, 1, 64), Role.CRITICAL),
    "max_value": KeySpec(match_number(int, 1, 0xFFFF), Role.CRITICAL),
    "associated_alpha": KeySpec(_is_flag, Role.CRITICAL),
    "min_is_white": KeySpec(_is_flag, Role.CRITICAL),
    "palette": KeySpec(_is_palette, Role.ESSENTIAL),
    "transparency": KeySpec(_is_transparency, Role.ESSENTIAL),
    "icc_profile": KeySpec(is_bytes, Role.ESSENTIAL),
    "gamma": KeySpec(_is_fixed_point, Role.ESSENTIAL),
    "chromaticity": KeySpec(match_tuple(_is_fixed_point, 8), Role.ESSENTIAL),
    "srgb": KeySpec(match_number(int, 0, 255), Role.ESSENTIAL),
    "aspect": KeySpec(match_tuple(match_number(int, 0, 0xFFFFFFFF), 2), Role.ESSENTIAL),
    # The bodies of PNG's cICP, mDCV, cLLI and sBIT chunks
    "cicp": KeySpec(is_bytes, Role.ESSENTIAL),
    "mdcv": KeySpec(is_bytes, Role.ESSENTIAL),
    "clli": KeySpec(is_bytes, Role.ESSENTIAL),
    "significant_bits": KeySpec(is_bytes, Role.ESSENTIAL),
    # The depth of a 2- or 4-bit grey PNG, whose samples are scaled to 8 bits
    "png_bit_depth": KeySpec(match_number(int, 2, 4), Role.ESSENTIAL),
    "pfm_scale": KeySpec(match_number(float, 0, 1e308), Role.ESSENTIAL),
    "duration": KeySpec(match_number(float, 0, 1e12), Role.ESSENTIAL),
    "loop": KeySpec(match_number(int, 0, 0xFFFFFFFF), Role.ESSENTIAL),
    # The first frame is shown in place of the animation, and is no part of it
    "default_image": KeySpec(_is_flag, Role.ESSENTIAL),
    "icc_profile_name": KeySpec(_is_png_keyword),
    "exif": KeySpec(is_bytes),
    "xmp": KeySpec(is_bytes),
    "comment": KeySpec(is_bytes),
    "dpi": KeySpec(_is_density),
    "resolution": KeySpec(_is_density),
    "photoshop": KeySpec(match_dict(is_uint16, is_bytes)),
    "text": KeySpec(match_dict(is_text, is_text)),
    # Gain and depth maps, as JPEG files or as one HEIF file
    "jpeg_attachments": KeySpec(match_tuple(is_bytes)),
    "heif_attachments": KeySpec(is_bytes),
    # Whole application segments; a chunk's type and body; whole boxes or chunks of other containers
    "jpeg_segments": KeySpec(match_tuple(is_bytes)),
    "png_chunks": KeySpec(match_tuple(is_bytes)),
    "unparsed_blocks": KeySpec(match_tuple(is_bytes)),
    # What follows the end of the image, such as a motion photo's video
    "trailer": KeySpec(is_bytes),
}
