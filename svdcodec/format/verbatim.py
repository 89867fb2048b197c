"""Samples stored verbatim with a bitmap of their positions: a tile's mask, or what its residual cannot reach."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.byte_io import ByteReader, compress_bytes, decompress_bytes, encode_byte_planes


def encode_verbatim_samples(mask: Array, samples: Array) -> bytes:
    """Store `samples[mask]`. Both arrays are [band, row, column]."""
    if not mask.any():
        return b""
    bitmap = np.packbits(mask, 2)
    bitmap[:, 1:] ^= bitmap[:, :-1].copy()  # most rows of a mask equal the row above
    data = bitmap.tobytes() + encode_byte_planes(samples[mask])
    return compress_bytes(data, 15 if len(data) < 1 << 18 else 6)


def decode_verbatim_samples(chunk: bytes, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Array, Array]:
    """Return the mask, of `shape` (bands, height, width), and the samples under it in C order."""
    band_count, height, width = shape
    row_bytes = (width + 7) // 8
    max_length = band_count * height * (row_bytes + width * dtype.itemsize)
    reader = ByteReader(decompress_bytes(chunk, max_length, "a mask"), "a mask")
    bitmap = np.frombuffer(reader.read_bytes(band_count * height * row_bytes), np.uint8)
    bitmap = np.bitwise_xor.accumulate(bitmap.reshape(band_count, height, row_bytes), 1)
    mask = np.unpackbits(bitmap, 2, width).view(bool)
    values = reader.read_byte_planes(f"u{dtype.itemsize}", int(np.count_nonzero(mask)))
    reader.check_end()
    return mask, (values != 0) if dtype.kind == "b" else values.view(dtype)
