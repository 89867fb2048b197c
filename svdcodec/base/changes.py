"""The part of a frame that differs from the previous one."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.rect import Rect


def find_changed_rect(previous_samples: Array, samples: Array) -> Rect:
    """Return the bounds of the pixels whose bits differ. They are empty if none does."""
    unsigned = f"u{samples.itemsize}"
    is_changed = np.atleast_3d(samples.view(unsigned) != previous_samples.view(unsigned))
    rows = np.flatnonzero(is_changed.any((1, 2)))
    columns = np.flatnonzero(is_changed.any(0).any(1))
    if not len(rows):
        return Rect(0, 0, 0, 0)
    return Rect(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)
