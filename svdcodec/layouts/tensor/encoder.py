"""Encode one chunk of the tensor layout. A 64-bit integer or complex chunk is stored as two narrower blocks."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.byte_io import encode_length_prefixed
from svdcodec.layouts.tensor.block_encoder import BlockTarget, encode_block


def encode_tensor_chunk(
    samples: Array,
    axes: str,
    effort: int,
    *,
    max_error: float | None = None,
    rmse: float | None = None,
    nodata: np.generic | None = None,
) -> bytes:
    """`samples` is in native byte order. Without a bound, or if its type is wide, every bit is kept."""
    axes = axes.lower().replace("s", "c")

    def encode_half(half: Array) -> bytes:
        return encode_length_prefixed(encode_block(np.ascontiguousarray(half), axes, BlockTarget(), effort))

    if samples.dtype.kind == "c":
        return encode_half(samples.real) + encode_half(samples.imag)
    if samples.dtype.kind in "iu" and samples.itemsize == 8:
        minimum = samples.min()
        offsets = (samples - minimum).view(np.uint64)
        high_words = (offsets >> 32).astype(np.uint32)
        high_block = encode_half(high_words) if high_words.any() else encode_length_prefixed(b"")
        minimum_bytes = np.array(minimum, samples.dtype.newbyteorder("<")).tobytes()
        return minimum_bytes + encode_half(offsets.astype(np.uint32)) + high_block
    return encode_block(samples, axes, BlockTarget(max_error, rmse, nodata), effort)
