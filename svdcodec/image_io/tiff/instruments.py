"""Instrument metadata that lies outside the TIFF's fields, or holds file offsets, and so cannot be copied."""

import json
from datetime import date, time
from typing import Any

import numpy as np
import tifffile

from svdcodec.format.metadata import Metadata
from svdcodec.image_io.ifd import Ifd
from svdcodec.image_io.interface import UnsupportedImageError
from svdcodec.image_io.tiff.page_metadata import decode_private_field
from svdcodec.image_io.tiff.tags import INSTRUMENT_POINTER_TAGS, Tag

# These formats keep a block between the TIFF header and the first IFD.
_HEADER_BLOCK_FORMATS = ("micromanager", "scanimage")


def read_instrument_metadata(tiff: tifffile.TiffFile, first_ifd: Ifd) -> Metadata:
    """Return tifffile's reading of it as JSON, by tifffile's name for the format."""
    private_tags = (Tag.SVDI_PAGE_METADATA, Tag.SVDI_FILE_METADATA)
    if any("instrument_metadata" in decode_private_field(first_ifd, tag) for tag in private_tags):
        return {}  # svdcodec wrote the file, which has the instrument's tags but not its header block
    values = {name: getattr(tiff, f"{name}_metadata") for name in _HEADER_BLOCK_FORMATS}
    for tag, name in INSTRUMENT_POINTER_TAGS.items():
        if (tag in first_ifd.fields or tag in first_ifd.children) and name not in values:
            values[name] = getattr(tiff, f"{name}_metadata", None) or tiff.pages.first.tags.valueof(tag)
            if not isinstance(values[name], dict):
                raise UnsupportedImageError(f"the TIFF's {name.upper()} metadata in tag {tag} cannot be read")
    texts = {name: json.dumps(value, default=_convert_to_json) for name, value in values.items() if value}
    return {"instrument_metadata": texts} if texts else {}


def _convert_to_json(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return value.isoformat() if isinstance(value, date | time) else str(value)
