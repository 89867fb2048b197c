"""An image format and codec built on the singular value decomposition.

Importing this registers `.svdi` with Pillow. numba is loaded only when samples need it.
"""

from svdcodec.api.codec import decode, encode
from svdcodec.api.factors import factors
from svdcodec.api.info import Info, info
from svdcodec.api.pca import PrincipalComponents, principal_components
from svdcodec.api.truncate import truncate
from svdcodec.base.factors import Factors
from svdcodec.errors import (
    CorruptFileError,
    ImageTooLargeError,
    NewerFormatError,
    NotSvdiError,
    SvdiError,
    TruncatedFileError,
)
from svdcodec.integrations import pillow as _pillow_plugin
from svdcodec.ndarray.lazy_array import LazyArray, open_array
lazy from svdcodec.api.jpeg import decode_jpeg, encode_jpeg

# `open` is left out, so that `from svdcodec import *` does not shadow the built-in.
__all__ = [
    "CorruptFileError",
    "Factors",
    "ImageTooLargeError",
    "Info",
    "LazyArray",
    "NewerFormatError",
    "NotSvdiError",
    "PrincipalComponents",
    "SvdiError",
    "TruncatedFileError",
    "decode",
    "decode_jpeg",
    "encode",
    "encode_jpeg",
    "factors",
    "info",
    "principal_components",
    "truncate",
]

open = open_array

_pillow_plugin.register()
