"""Positions in a block. Frequency (u, v) has u vertical; it lies on diagonal u + v."""

import numpy as np

from svdcodec.layouts.jpeg.markers import BLOCK_SIZE

DIAGONAL_COUNT = 2 * BLOCK_SIZE - 1

_FREQUENCIES = np.array(
    sorted(np.ndindex(BLOCK_SIZE, BLOCK_SIZE), key=lambda frequency: (sum(frequency), frequency[~sum(frequency) & 1]))
)
_NATURAL_INDICES = _FREQUENCIES @ [BLOCK_SIZE, 1]
"""8 u + v, by zigzag index."""
ZIGZAG_INDICES = np.argsort(_NATURAL_INDICES)
"""The zigzag index, by 8 u + v."""
DIAGONALS = _FREQUENCIES.sum(axis=1)
"""u + v, by zigzag index."""
DIAGONAL_ENDS = np.searchsorted(DIAGONALS, np.arange(DIAGONAL_COUNT), side="right")
"""The number of coefficients up to and including each diagonal."""
