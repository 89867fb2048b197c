"""The jpeg layout."""

import numpy as np
from support.images import make_photo
from support.jpegs import make_atypical_jpeg, make_jpeg, make_mpo, make_unusual_jpeg, save_jpeg

from svdcodec import encode_jpeg

JPEGS = {
    "baseline-420": lambda: make_jpeg(75, 101, quality=85),
    "baseline-444-full-extent": lambda: make_jpeg(40, 48, quality=100, subsampling=0, optimize=True),
    "progressive-422-restarts": lambda: make_jpeg(70, 90, progressive=True, subsampling=1, restart_marker_blocks=3),
    "cmyk": lambda: make_jpeg(48, 56, "CMYK"),
    "grey-long-wavefronts": lambda: make_jpeg(280, 560, "L", quality=8),
    "two-stripes": lambda: save_jpeg(np.concatenate(np.hsplit(make_photo(), 32))[:4130], quality=10),
    "sampling-4x1-1x2": lambda: make_unusual_jpeg([(4, 2), (1, 2), (1, 1)], height=40, width=70),
    "sampling-3x2-deviations": lambda: make_unusual_jpeg(
        [(3, 2), (2, 1), (1, 1)], True, 40, 70, restart_interval=5, random=np.random.default_rng(0)
    ),
    "large-values": lambda: make_unusual_jpeg([(1, 1)] * 2, height=64, width=64, amplitude=150, step=40_000),
    "embedded-image": make_mpo,
    "stored": lambda: make_jpeg(40, 40)[:-90],
}
CASES = {f"jpeg-{name}": lambda make=make: encode_jpeg(make()) for name, make in JPEGS.items()}
CASES["jpeg-tuned"] = lambda: encode_jpeg(make_atypical_jpeg(), effort=9)
