"""The orthonormal basis of an axis: the DCT, reflected so that its first rows are the block's own singular vectors."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from svdcodec.base.arrays import Array

MAX_SEGMENT_LENGTH = 512
"""A longer axis is transformed in segments."""
MAX_SVD_LENGTH = 256
MAX_VECTOR_MAGNITUDE = 1 << 20
_TAYLOR_TERM_COUNT = 12


def _compute_cosines(length: int) -> Array:
    """Return cos(π i / (2 length)) for each i below 4 × length, with the same bits on every CPU."""
    indices = np.arange(4 * length)
    indices = np.minimum(indices, 4 * length - indices)
    angles = np.minimum(indices, 2 * length - indices) * (math.pi / (2 * length))
    cosines = np.ones(4 * length)
    for term in range(_TAYLOR_TERM_COUNT, 0, -1):
        cosines = 1 - cosines * (angles * angles) / (2 * term * (2 * term - 1))
    return np.where(indices > length, -cosines, cosines)


@lru_cache(8)
def build_dct_basis(length: int) -> Array:
    """Return the read-only float64 DCT-II as [frequency, position]."""
    positions = np.arange(length, dtype=np.int32)
    products = np.outer(positions, 2 * positions + 1)
    basis = (_compute_cosines(length) * math.sqrt(2 / length)).take(products - products // (4 * length) * (4 * length))
    basis[0] = math.sqrt(1 / length)
    basis.flags.writeable = False
    return basis


def make_reflector(vector: Array) -> tuple[Array, float]:
    """Return u and β, such that I - β u uᵀ turns the first unit vector into the line of the int64 `vector`."""
    norm = math.sqrt(int(vector @ vector))
    reflector = vector.astype(float)
    reflector[0] += norm
    return reflector, 1 / (norm * reflector[0])


def build_axis_basis(length: int, vectors: Sequence[Array]) -> Array:
    """Return float64 [component, position]. Vector i has length - i coordinates in the rows that remain from i on."""
    if not vectors:
        return build_dct_basis(length)
    basis = build_dct_basis(length).copy()
    for index, vector in enumerate(vectors):
        reflector, beta = make_reflector(vector)
        projection = np.add.accumulate(reflector[:, None] * basis[index:])[-1]  # unlike a sum, in a defined order
        basis[index:] -= (reflector * beta)[:, None] * projection
    return basis


def split_axis(length: int) -> list[tuple[slice, slice]]:
    """Return each segment's positions and its components. The components of the segments alternate."""
    count = -(-length // MAX_SEGMENT_LENGTH)
    short_length, long_count = divmod(length, count)
    starts = [index * short_length + min(index, long_count) for index in range(count + 1)]
    return [(slice(starts[index], starts[index + 1]), slice(index, None, count)) for index in range(count)]
