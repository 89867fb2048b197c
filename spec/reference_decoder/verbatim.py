"""samples.md, "Verbatim samples"."""

import numpy as np

from spec.reference_decoder.conventions import Array, open_compressed


def parse_verbatim_samples(chunk: bytes, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Array, Array]:
    """Return a mask of `shape`, which is (bands, rows, columns), and the samples where it is true."""
    if not chunk:
        return np.zeros(shape, bool), np.zeros(0, dtype)
    reader = open_compressed(chunk)
    band_count, height, width = shape
    bitmap = reader.read_bytes(band_count * height * -(-width // 8))
    rows = np.frombuffer(bitmap, np.uint8).reshape(band_count, height, -1)
    mask = np.unpackbits(np.bitwise_xor.accumulate(rows, axis=1), axis=2, count=width) > 0
    return mask, reader.read_byte_planes(dtype)
