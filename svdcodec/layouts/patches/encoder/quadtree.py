"""The 21 nodes of a superblock's quadtree, in coding order: the root, then each quadrant followed by its own."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.model import DCT_STRIDE

NODE_COUNT = 21
ROOT = 0
NODE_SIZE_INDICES = np.array([2, *[1, 0, 0, 0, 0] * 4])
SUBTREE_NODE_COUNTS = np.array([1, 5, NODE_COUNT])
"""By size index."""
_QUADRANT_OFFSETS = np.array([0, 1, DCT_STRIDE, DCT_STRIDE + 1])
NODE_OFFSETS = np.array(
    [0, *(16 * outer + 8 * inner for outer in _QUADRANT_OFFSETS for inner in (0, *_QUADRANT_OFFSETS))]
)
"""32 y + x of each node's corner in the superblock."""
NODES_16X16 = np.flatnonzero(NODE_SIZE_INDICES == 1)
NODES_8X8 = np.flatnonzero(NODE_SIZE_INDICES == 0).reshape(4, 4)
"""[quadrant of the root, quadrant of that]"""


def select_leaves(costs: Array, margin: float = 0) -> Array:
    """Return which of [superblock, node] are leaves of the cheapest tree, or lose by less than `margin` of its cost."""
    factor = 1 + margin
    root_costs = costs[:, ROOT]
    quadrant_costs = costs[:, NODES_16X16]
    split_quadrant_costs = costs[:, NODES_8X8].sum(2)
    split_root_costs = np.minimum(quadrant_costs, split_quadrant_costs).sum(1)
    is_root_split = (split_root_costs < root_costs * factor)[:, None]
    is_leaf = np.empty(costs.shape, bool)
    is_leaf[:, ROOT] = root_costs <= split_root_costs * factor
    is_leaf[:, NODES_16X16] = is_root_split & (quadrant_costs <= split_quadrant_costs * factor)
    is_leaf[:, NODES_8X8] = (is_root_split & (split_quadrant_costs < quadrant_costs * factor))[..., None]
    return is_leaf
