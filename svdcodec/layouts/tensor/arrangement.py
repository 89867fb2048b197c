"""The order in which a block's axes are coded: a stack of planes."""

import math
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array


class Arrangement(NamedTuple):
    block_shape: tuple[int, ...]
    axis_order: tuple[int, ...]
    """A permutation of the block's axes. The last two span a plane or, if it is folded, the last one does."""
    fold_width: int
    """If not 0, the last axis is cut into rows of this length, and the last row is padded."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the stack's axes, then the height and the width of a plane."""
        lengths = tuple(self.block_shape[axis] for axis in self.axis_order)
        if self.fold_width:
            return (*lengths[:-1], -(-lengths[-1] // self.fold_width), self.fold_width)
        return lengths

    @property
    def planes_shape(self) -> tuple[int, int, int]:
        *stack_shape, height, width = self.shape
        return math.prod(stack_shape), height, width

    def arrange_block(self, block: Array) -> Array:
        """Return the block as C-contiguous [plane, row, column]."""
        permuted = block.transpose(self.axis_order)
        if self.fold_width:
            padding = [(0, 0)] * (block.ndim - 1) + [(0, -permuted.shape[-1] % self.fold_width)]
            permuted = np.pad(permuted, padding, "edge")
        return np.ascontiguousarray(permuted).reshape(self.planes_shape)

    def restore_block(self, planes: Array) -> Array:
        """Return a view of [plane, row, column] with the block's axes."""
        lengths = [self.block_shape[axis] for axis in self.axis_order]
        return planes.reshape(*lengths[:-1], -1)[..., : lengths[-1]].transpose(np.argsort(self.axis_order))
