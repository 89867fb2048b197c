"""Quantize singular triplets, and code them in layers."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.triplets import SingularTriplets
from svdcodec.entropy.integer_encoder import encode_integer_planes
from svdcodec.format.byte_io import encode_varints
from svdcodec.format.container import Sections, SectionType
from svdcodec.format.model import Model
from svdcodec.layouts.interface import CodedLayers
from svdcodec.layouts.plane.syntax import DCT_SIZE, MAX_SIGMA_CODE, encode_sigma, get_dct_basis, pad_to_dct_size

RD_LAMBDA = 0.11
"""The distortion, in squared steps, that one bit is worth."""
ROUNDING_OFFSET = 0.39
LAYER_BOUNDARIES = np.array([0.06, 0.14, 0.25, 0.4, 0.6, 0.8])
"""As fractions of all triplets."""


class TransformedTriplets(NamedTuple):
    sigma: Array
    coefficients: Array
    """[triplet, the left vector's DCT coefficients and then the right one's]"""


def _forward_dct(vectors: Array, model: Model) -> Array:
    """Convert [vector, sample] to [vector, frequency and block]."""
    vector_count, length = vectors.shape
    padded_length = pad_to_dct_size(length)
    padded = np.pad(vectors, ((0, 0), (0, padded_length - length)), "symmetric")
    blocks = padded.reshape(vector_count, padded_length // DCT_SIZE, DCT_SIZE)
    return (blocks @ get_dct_basis(model).T).swapaxes(1, 2).reshape(vector_count, padded_length)


def transform_triplets(triplets: SingularTriplets, model: Model) -> TransformedTriplets:
    coefficients = np.hstack([_forward_dct(triplets.left, model), _forward_dct(triplets.right, model)])
    return TransformedTriplets(triplets.sigma, coefficients)


def quantize_all(triplets: TransformedTriplets, quant_step: float) -> TransformedTriplets:
    sigma = np.maximum(triplets.sigma / quant_step, 1e-6)
    return TransformedTriplets(sigma, np.rint(triplets.coefficients / quant_step).astype(np.int64))


def quantize_by_rd(triplets: TransformedTriplets, quant_step: float) -> TransformedTriplets:
    """Quantize with a dead zone, and keep the rank that minimizes the rate-distortion cost."""
    coefficient_count = triplets.coefficients.shape[1]
    max_rank = int(np.count_nonzero(triplets.sigma > 0.4 * quant_step * np.sqrt(coefficient_count)))
    sigma = triplets.sigma[:max_rank] / quant_step
    scaled = triplets.coefficients[:max_rank] / quant_step
    quantized = np.trunc(scaled + np.copysign(ROUNDING_OFFSET, scaled))
    bits = 2.4 * np.log2(1 + np.abs(quantized)).sum(1) + 0.7 * coefficient_count
    gains = sigma**2 - np.square(scaled - quantized).sum(1) - RD_LAMBDA * bits
    rank = int(np.argmax(np.r_[0, gains.cumsum()]))
    return TransformedTriplets(sigma[:rank], quantized[:rank].astype(np.int64))


def encode_vector_layers(components: list[TransformedTriplets], model: Model) -> CodedLayers:
    """Code quantized triplets. Earlier layers take the larger singular values, whichever component they are in."""
    sigma_codes = [np.minimum.accumulate(encode_sigma(component.sigma)) for component in components]
    descending_codes = np.sort(np.concatenate(sigma_codes))[::-1]
    boundaries = np.unique((len(descending_codes) * LAYER_BOUNDARIES).astype(int))
    thresholds = [MAX_SIGMA_CODE, *np.unique(descending_codes[boundaries[boundaries >= 3]])[::-1], -1]
    sections: Sections = []
    for upper, lower in pairwise(thresholds):
        masks = [(lower < codes) & (codes <= upper) for codes in sigma_codes]
        layer_codes = np.concatenate([codes[mask] for codes, mask in zip(sigma_codes, masks, strict=True)])
        rows = np.concatenate([component.coefficients[mask] for component, mask in zip(components, masks, strict=True)])
        chunk = encode_varints(*map(sum, masks), *layer_codes) + encode_integer_planes(rows[None], model.rans_tables)
        sections.append((SectionType.VECTORS, [chunk]))
    return CodedLayers(tuple(map(len, sigma_codes)), sections)
