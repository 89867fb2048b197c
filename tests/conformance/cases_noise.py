"""Conformance files with noise substitution."""

import numpy as np
from support.images import make_photo
from support.patch_files import add_grain, encode_tiled

CASES = {
    "noise-tiles": lambda: encode_tiled(add_grain(make_photo(150, 170), 2), tile_size=96, quality=60, layout="patches"),
    "noise-levels": lambda: encode_tiled(
        add_grain(np.full((40, 250), 128), np.linspace(0, 4, 250)), tile_size=256, quality=30, layout="patches"
    ),
    "noise-16-bit": lambda: encode_tiled(
        add_grain(make_photo(40, 70), 2).astype(np.uint16) * 257, quality=50, layout="patches"
    ),
}
