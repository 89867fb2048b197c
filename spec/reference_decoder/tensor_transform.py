"""tensor_block.md, "Inverse transform"."""

import math
from itertools import pairwise

import numpy as np

from spec.reference_decoder.conventions import Array
from spec.reference_decoder.tensor_network import sum_in_order

LIFTING_PASSES = [(0, -0.4435068522), (1, -0.8829110762), (0, 0.05298011854), (1, 1.586134342)]


def compute_cosine(index: int, length: int) -> float:
    index = min(index, 4 * length - index)
    angle = min(index, 2 * length - index) * (math.pi / (2 * length))
    cosine = 1.0
    for n in range(12, 0, -1):
        cosine = 1 - cosine * (angle * angle) / (2 * n * (2 * n - 1))
    return -cosine if index > length else cosine


def build_basis(length: int, vectors: list[Array]) -> Array:
    cosines = np.array([compute_cosine(index, length) for index in range(4 * length)])
    basis = cosines[np.outer(range(length), range(1, 2 * length, 2)) % (4 * length)] * math.sqrt(2 / length)
    basis[0] = math.sqrt(1 / length)
    for index, vector in enumerate(vectors):
        norm = math.sqrt(sum(entry * entry for entry in vector.tolist()))
        u = vector.astype(np.float64)
        u[0] += norm
        beta = 1 / (norm * u[0])
        basis[index:] -= np.outer(u * beta, sum_in_order(u[:, None] * basis[index:]))
    return basis.astype(np.float32)


def invert_matrix(coefficients: Array, axis: int, vectors: list[Array]) -> Array:
    moved = np.moveaxis(coefficients, axis, 0)
    segment_count = math.ceil(len(moved) / 512)
    segments = []
    for index in range(segment_count):
        components = moved[index::segment_count]
        basis = build_basis(len(components), vectors)
        segments.append(
            sum(np.multiply.outer(row, component) for row, component in zip(basis, components, strict=True))
        )
    return np.moveaxis(np.concatenate(segments), 0, axis)


def invert_lines(lines: Array) -> None:
    """Invert the wavelet along the first axis, in place."""
    length = len(lines)
    x = np.empty_like(lines)
    x[::2] = lines[: (length + 1) // 2] * 0.869864452
    x[1::2] = lines[(length + 1) // 2 :] * 1.149604398
    for first, weight in LIFTING_PASSES:
        for i in range(first, length, 2):
            x[i] += (x[abs(i - 1)] + x[i + 1 if i + 1 < length else length - 2]) * weight
    lines[:] = x


def invert_wavelet(plane: Array, level_shapes: list[tuple[int, int]]) -> None:
    for (low_height, low_width), (height, width) in pairwise(reversed(level_shapes)):
        if low_height < height:
            invert_lines(plane[:height, :width])
        if low_width < width:
            invert_lines(plane[:height, :width].T)
