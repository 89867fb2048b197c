"""Synthetic blocks for the tensor layout."""

import numpy as np

SAMPLE_TYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"]


def make_field(shape, noise=0.02, seed=0):
    """Return a smooth float64 field of about unit amplitude, with white noise."""
    random = np.random.default_rng(seed)
    field = random.normal(0, noise, shape)
    for _ in range(4):
        phase = sum(axis * random.uniform(-0.3, 0.3) for axis in np.indices(shape, sparse=True))
        field += np.sin(phase + random.uniform(0, 6)) / 2
    return field


def make_spectral_cube(band_count=12, side=24, seed=0):
    """Return float32 [y, x, band] of three random spectra, in smooth proportions."""
    spectra = np.random.default_rng(seed).normal(0, 100, (3, band_count))
    proportions = np.stack([make_field((side, side), 0.1, seed + index) for index in range(3)], -1)
    return (proportions @ spectra).astype(np.float32)


def make_random_block(random):
    """Return a block of a random shape, type and content, and its nodata value or None."""
    axis_count = int(random.integers(1, 6))
    max_length = [700, 70, 24, 10, 6][axis_count - 1]
    shape = tuple(random.integers(1, max_length, axis_count).tolist())
    dtype = np.dtype(random.choice(SAMPLE_TYPES))
    field = make_field(shape, random.choice([0, 0.01, 1]), int(random.integers(1 << 30)))
    if dtype.kind == "b":
        return field > random.normal(), None
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    max_exponent = np.log10(min(float(limits.max), 1e31))
    field *= 10 ** random.uniform(-max_exponent if dtype.kind == "f" else 0, max_exponent)
    match random.integers(7):
        case 0:
            field += np.ptp(field) * 10 ** random.uniform(0, 7)
        case 1:
            field = np.maximum(field, 0)
        case 2:
            spacing = (np.ptp(field) or 1) / 10 ** random.uniform(0, 4)
            field = np.rint(field / spacing) * spacing + spacing * random.choice([0, 0.37])
        case 3:
            field *= 10 ** (make_field(shape) * 8)
    block = field.clip(limits.min, limits.max).astype(dtype)
    if random.random() < 0.1:
        block = np.frombuffer(random.bytes(block.nbytes), dtype).reshape(shape).copy()
    special_values = [limits.min, limits.max, 0] + [np.nan, np.inf, -0.0, 1e4] * (dtype.kind == "f")
    for _ in range(random.integers(3)):
        mask = make_field(shape, random.choice([0, 1]), int(random.integers(1 << 30))) > random.normal(1, 1)
        block[mask] = special_values[random.integers(len(special_values))]
    return block, random.choice([None, dtype.type(0), block.flat[block.size // 2]])
