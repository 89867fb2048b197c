"""Synthetic N-dimensional arrays."""

import numpy as np


def make_volume(shape, dtype="f4", seed=0, noise=0.01):
    """Return a smooth field with some noise, from about 10 to 110."""
    random = np.random.default_rng(seed)
    coordinates = np.ix_(*map(np.arange, shape))
    waves = [np.sin(sum(axis * random.normal(0, 0.15) for axis in coordinates) + phase) for phase in range(3)]
    values = 60 + 15 * sum(waves) + 50 * noise * random.standard_normal(shape)
    return (values if np.dtype(dtype).kind in "fc" else np.rint(values)).astype(dtype)
