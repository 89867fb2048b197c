"""What the plane layout's encoder and decoder share."""

from collections.abc import Sequence

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.errors import CorruptFileError
from svdcodec.format.model import Model

DCT_SIZE = 32
"""Singular vectors are coded as DCT coefficients of blocks of this length."""
LAYER_NAME = "a layer of vectors"
_DROPPED_SIGMA_BITS = 12
MAX_SIGMA_CODE = (1 << 31 - _DROPPED_SIGMA_BITS) - 1


def get_dct_basis(model: Model) -> Array:
    """Return [frequency, position]."""
    return model.dct_basis[-1]


def pad_to_dct_size(length: int) -> int:
    return length + -length % DCT_SIZE


def encode_sigma(sigma: Array) -> Array:
    """Round to the top 20 bits of a float32."""
    return (sigma.astype(np.float32).view(np.int32) + (1 << _DROPPED_SIGMA_BITS - 1)) >> _DROPPED_SIGMA_BITS


def decode_sigma(codes: Sequence[int]) -> Array:
    sigma = (np.minimum(codes, MAX_SIGMA_CODE).astype(np.int32) << _DROPPED_SIGMA_BITS).view(np.float32)
    if not ((sigma > 1e-10) & (sigma < 1e20)).all():
        raise CorruptFileError("a singular value is out of range")
    return sigma
