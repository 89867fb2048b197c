"""Formats that are recognized only to be refused by name, so that none passes for its preview or header."""

from svdcodec.base.image_data import ImageData
from svdcodec.image_io.interface import InputFile, UnsupportedImageError
from svdcodec.image_io.registry import SIGNATURE_SIZE, find_format_by_content, find_format_by_suffix, get_suffix

_REMEDIES = {
    "DICOM": "read its samples with pydicom, and encode that array",
    "DNG": "develop the raw image to TIFF first",
    "NIfTI": "read its samples with nibabel, and encode that array",
    "OpenEXR": "convert it to a floating-point TIFF first",
}


def read(source: InputFile) -> ImageData:
    image_format = find_format_by_content(source.stream.read(SIGNATURE_SIZE))
    if image_format is None and source.path:
        image_format = find_format_by_suffix(get_suffix(source.path))
    assert image_format is not None
    raise UnsupportedImageError(f"{image_format.name} is not supported: {_REMEDIES[image_format.name]}")
