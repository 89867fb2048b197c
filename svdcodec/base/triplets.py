"""The truncated SVD of one matrix."""

from typing import NamedTuple

from svdcodec.base.arrays import Array


class SingularTriplets(NamedTuple):
    """The matrix is `(left.T / sigma) @ right`. Both vectors are scaled by σ, so that one step quantizes both."""

    sigma: Array
    """[rank], descending."""
    left: Array
    """[rank, height]: ΣUᵀ."""
    right: Array
    """[rank, width]: ΣVᵀ."""

    def truncate(self, rank: int | None) -> SingularTriplets:
        return SingularTriplets(self.sigma[:rank], self.left[:rank], self.right[:rank])
