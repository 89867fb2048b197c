"""Image files of other formats, to `ImageData` and back. `interface.py` describes the module of a format."""

lazy from svdcodec.image_io.discovery import is_image_file, is_sidecar_file, walk_files
lazy from svdcodec.image_io.interface import UnsupportedImageError
lazy from svdcodec.image_io.metadata_edit import adjust_for_bands, adjust_for_region, strip_image
lazy from svdcodec.image_io.reading import detect_format, estimate_sample_bytes, read_image
lazy from svdcodec.image_io.registry import get_suffix
lazy from svdcodec.image_io.resizing import resize_to_width
lazy from svdcodec.image_io.writing import WriteResult, can_write, choose_default_suffix, write_image

__all__ = [
    "UnsupportedImageError",
    "WriteResult",
    "adjust_for_bands",
    "adjust_for_region",
    "can_write",
    "choose_default_suffix",
    "detect_format",
    "estimate_sample_bytes",
    "get_suffix",
    "is_image_file",
    "is_sidecar_file",
    "read_image",
    "resize_to_width",
    "strip_image",
    "walk_files",
    "write_image",
]
