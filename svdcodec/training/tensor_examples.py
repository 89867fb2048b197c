"""Random blocks on which the tensor layout's initial model is trained: synthetic fields, and crops of photos."""

from collections.abc import Sequence

import numpy as np

from svdcodec.base.arrays import Array

_SHAPES = [(1, 176, 176), (3, 104, 104), (10, 56, 64), (10, 56, 64), (32, 32, 40)]


def _make_gaussian_field(random: np.random.Generator, shape: tuple[int, ...], slope: float) -> Array:
    """Return a field of unit variance whose power spectrum falls with the frequency to the power `slope`."""
    padded_shape = [length + length // 2 for length in shape]
    frequencies = np.ix_(*map(np.fft.fftfreq, padded_shape[:-1]), np.fft.rfftfreq(padded_shape[-1]))
    stretches = 2 ** random.normal(0, [1.2, 0.3, 0.3])
    squares = sum((frequency * stretch) ** 2 for frequency, stretch in zip(frequencies, stretches, strict=True))
    amplitudes = (squares + random.uniform(0.01, 0.06) ** 2) ** (-slope / 4)
    phases = np.exp(2j * np.pi * random.random(amplitudes.shape))
    field = np.fft.irfftn(amplitudes * phases, padded_shape, range(3))[tuple(map(slice, shape))]
    return (field - field.mean()) / field.std()


def _make_synthetic_block(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Return a field whose amplitude may vary by position and by plane, over a pattern that all planes share."""
    plane_shape = (1, *shape[1:])
    field = _make_gaussian_field(random, shape, random.uniform(2.5, 6.5))
    field *= np.exp(_make_gaussian_field(random, plane_shape, 3.5) * random.uniform(0, 0.8) ** 2)
    field *= np.exp(_make_gaussian_field(random, shape, 5) * random.uniform(0, 0.9) ** 2)
    field *= np.exp(random.normal(0, random.choice([0, 0, 0.5]), (shape[0], 1, 1)))
    field += _make_gaussian_field(random, plane_shape, 3) * random.choice([0, 0, 1, 3])
    match random.integers(6):
        case 0:
            return np.maximum(field, random.normal(0, 0.5))
        case 1:
            return np.tanh(field * 4 - 2) * (2 + _make_gaussian_field(random, shape, 3) / 8)
    return field


def _crop_photo(random: np.random.Generator, shape: tuple[int, ...], photo: Array) -> Array:
    """Return a photo's channels, or a stack of mixtures of crops that drift."""
    plane_count, height, width = shape
    top = random.integers(len(photo) - height - plane_count)
    left = random.integers(photo.shape[1] - width - plane_count)
    if plane_count <= photo.shape[2]:
        return np.moveaxis(photo[top : top + height, left : left + width, :plane_count], 2, 0).astype(float)
    drifts = (np.arange(plane_count)[:, None] * random.choice([0, 0, 0.3, 1], 2)).astype(int)
    mixtures = 1 + random.normal(0, 0.3, (plane_count, photo.shape[2])).cumsum(0)
    crops = [photo[top + down :, left + right :][:height, :width] for down, right in drifts]
    return np.stack([crop @ mixture for crop, mixture in zip(crops, mixtures, strict=True)])


def make_training_block(random: np.random.Generator, photos: Sequence[Array]) -> Array:
    """Return float32[plane, row, column] from about 0 to 1. `photos` are [row, column, channel], 256 a side or more."""
    shape = _SHAPES[random.integers(len(_SHAPES))]
    if random.random() < (0.7 if shape[0] <= 3 else 0.3):
        block = _crop_photo(random, shape, photos[int(random.integers(len(photos)))])
    else:
        block = _make_synthetic_block(random, shape)
    block = (block - block.min()) / (np.ptp(block) + 1e-9)
    noise_level = random.choice([0, 1]) * 10 ** random.uniform(-3.5, -1.3)
    noise = random.normal(0, noise_level, shape) * np.sqrt(block + random.choice([0.02, 1]))
    return (block + noise).astype(np.float32)
