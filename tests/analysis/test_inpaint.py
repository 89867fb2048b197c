"""Inpainting, against the solution of Laplace's equation."""

import numpy as np

from svdcodec.analysis.inpaint import inpaint_plane


def test_a_hole_in_a_ramp_is_filled_with_the_ramp():
    ramp = np.add.outer(np.arange(64), np.arange(64)).astype(np.float32)
    plane = ramp.copy()
    plane[20:30, 25:40] = np.nan
    inpaint_plane(plane)
    assert np.abs(plane - ramp).max() < 2
