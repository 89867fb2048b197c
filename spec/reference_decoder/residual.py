"""samples.md, "Residual"."""

from typing import Any

import numpy as np

from spec.reference_decoder.conventions import Array, ByteReader, open_compressed, require
from spec.reference_decoder.integer_planes import read_integers
from spec.reference_decoder.verbatim import parse_verbatim_samples

CENTERED_MODE = 0
LATTICE_MODE = 1
BIT_PATTERN_MODE = 2
CLAMPED_MODE = 3


def apply_residual(chunk: bytes, base_layer: Array, mask: Array) -> Array:
    """Return one tile's samples. All arrays are [band, row, column]."""
    reader = ByteReader(chunk)
    mode = reader.read_varint()
    require(mode <= CLAMPED_MODE, f"unknown residual mode {mode}")
    steps = open_compressed(reader.read_length_prefixed()).read_byte_planes("<f8")[:, None, None]
    dtype = base_layer.dtype
    sample_range = reader.read_byte_planes(dtype, 2) if mode == CLAMPED_MODE else None
    is_verbatim, verbatim_samples = parse_verbatim_samples(reader.read_length_prefixed(), base_layer.shape, dtype)
    if mode == BIT_PATTERN_MODE:
        signed_dtype = np.dtype(f"<i{dtype.itemsize}")
        residual = read_integers(reader, np.zeros(base_layer.shape, np.float32), mask)
        ordered_bits = invert_negative(base_layer.view(signed_dtype)) + residual
        samples = invert_negative(ordered_bits.astype(signed_dtype)).view(dtype)
    else:
        base = base_layer.astype(np.float64)
        residual = read_integers(reader, np.clip(base / steps, -1e9, 1e9).astype(np.float32), mask)
        values = (np.rint(base / steps) + residual) * steps if mode == LATTICE_MODE else base + residual * steps
        limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        samples = np.clip(values if dtype.kind == "f" else np.rint(values), limits.min, limits.max).astype(dtype)
    if sample_range is not None:
        samples[samples < sample_range[0]] = sample_range[0]
        samples[samples > sample_range[1]] = sample_range[1]
    samples[is_verbatim] = verbatim_samples
    return samples


def invert_negative(integers: Array) -> Array:
    """Invert all bits but the sign of the negative integers, which sorts float bit patterns by value."""
    return np.where(integers < 0, integers ^ np.iinfo(integers.dtype).max, integers)
