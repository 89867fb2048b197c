"""One of a file's matrices, as U, Σ and Vᵀ."""

from dataclasses import dataclass

import numpy as np

from svdcodec.base.arrays import Array


@dataclass(frozen=True, eq=False)
class Factors:
    """One matrix. The decoder uses `(u * sigma) @ vt`; `sigma` descends, and the columns of `u` have norm 1."""

    channel: int | None
    """The component index: a channel, if the file was made with `rank` or `energy`. None for the band matrix."""
    u: Array
    sigma: Array
    vt: Array
    mean: Array
    """The offset added to the product: one value for each patch, or for each band, or a scalar."""
    positions: Array | None = None
    """For patches: the (top, left) of each row's patch in the image."""
    size: int | None = None
    """For patches: the patch size. Each row of `vt` is such a square, in raster order."""
    reference: int | None = None
    """For patches: the index of the built-in basis from which this V was rotated."""
    ranks: Array | None = None
    """For patches: each row's coefficient count."""
    symmetries: Array | None = None
    """For patches: bit 0 mirrors a row's square, bit 1 flips it, and then bit 2 transposes it."""
    axis: int | None = None
    """For the tensor layout: the axis along which the rows of `vt` lie."""
    origin: tuple[int, ...] | None = None
    """For the tensor layout: the index of the chunk's first sample."""


def normalize_factors(u_sigma: Array, vt: Array) -> tuple[Array, Array, Array]:
    """Split UΣ by its column norms. Return (u, sigma, vt) in descending order of σ, without zero columns."""
    sigma = np.linalg.norm(u_sigma, axis=0)
    order = np.argsort(-sigma, kind="stable")[: np.count_nonzero(sigma)]
    return u_sigma[:, order] / sigma[order], sigma[order], vt[order]


def normalize_scaled_factors(u_sigma: Array, vt: Array) -> tuple[Array, Array, Array]:
    """Like `normalize_factors`, for a `vt` whose rows do not have norm 1."""
    row_norms = np.linalg.norm(vt, axis=1)
    return normalize_factors(u_sigma * row_norms, vt / np.maximum(row_norms, 1e-300)[:, None])
