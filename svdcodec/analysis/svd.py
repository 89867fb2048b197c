"""The truncated SVD of a plane."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.triplets import SingularTriplets

POWER_ITERATION_COUNT = 3


def is_subspace_iteration_faster(rank: int, shape: tuple[int, ...]) -> bool:
    return 3 * (rank + 16) < min(shape)


def _compute_right_vectors(a: Array) -> Array:
    """Return V, by descending σ, from the Gram matrix of a tall `a`."""
    a = a.astype(float)
    return np.linalg.eigh(a.T @ a)[1][:, ::-1]


def compute_truncated_svd(a: Array, rank: int | None = None) -> SingularTriplets:
    """Return the leading `rank` triplets of a float32 matrix, or all of them."""
    if a.shape[0] < a.shape[1]:
        transposed = compute_truncated_svd(a.T, rank)
        return SingularTriplets(transposed.sigma, transposed.right, transposed.left)
    if rank is not None and is_subspace_iteration_faster(rank, a.shape):
        # A fixed seed keeps the file reproducible.
        basis = np.random.default_rng(0).standard_normal((a.shape[1], rank + rank // 4 + 12), np.float32)
        for _ in range(POWER_ITERATION_COUNT):
            basis = np.linalg.qr(a.T @ np.linalg.qr(a @ basis).Q).Q
        v = basis @ _compute_right_vectors(a @ basis)
    else:
        v = _compute_right_vectors(a)
    v = v[:, :rank].astype(np.float32)
    left = (a @ v).T
    sigma = np.sqrt(np.square(left, dtype=float).sum(1))
    return SingularTriplets(sigma, left, v.T * sigma[:, None])
