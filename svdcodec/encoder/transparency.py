"""The colours under transparent pixels, which a perceptual target need not keep."""

import numpy as np

from svdcodec.base.arrays import Array

MAX_FAINT_OPACITY = 4 / 255
MAX_FAINT_FRACTION = 0.25
"""With more faint pixels than this among the visible ones, they are the image, and not specks around it."""
MAX_COLOUR_SAMPLE_COUNT = 4096


def find_invisible_pixels(alpha: Array, white_level: int | None) -> Array | None:
    """Return where the colour is left to inpainting, or None if nowhere.

    Editors leave arbitrary colours under nearly transparent pixels. Coded, they would ring into opaque neighbours.
    """
    is_transparent = alpha == 0
    is_invisible = is_transparent
    if alpha.dtype.kind == "u":
        is_faint = alpha <= int(MAX_FAINT_OPACITY * (white_level or max(255, alpha.max())))
        transparent_count = np.count_nonzero(is_transparent)
        if np.count_nonzero(is_faint) - transparent_count <= MAX_FAINT_FRACTION * (alpha.size - transparent_count):
            is_invisible = is_faint
    return is_invisible if is_invisible.any() else None


def choose_transparent_colour(samples: Array) -> Array | None:
    """Return the median colour of the transparent pixels of [row, column, channel], or None if there are none.

    The decoder puts it in place of the inpainting, so that dropping the alpha still shows the same shapes.
    """
    positions = np.flatnonzero(samples[..., -1] == 0)
    if not len(positions):
        return None
    rows, columns = np.divmod(positions[:: len(positions) // MAX_COLOUR_SAMPLE_COUNT + 1], samples.shape[1])
    return np.sort(samples[rows, columns, :-1], 0)[len(rows) // 2]
