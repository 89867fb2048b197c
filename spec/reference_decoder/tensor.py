"""tensor.md: an N-dimensional array as a grid of blocks."""

import numpy as np

from spec.reference_decoder.container import Header, Sections, SectionType
from spec.reference_decoder.conventions import Array, ByteReader
from spec.reference_decoder.tensor_block import decode_block


def decode_image(header: Header, sections: Sections) -> Array:
    samples = np.zeros(header.shape, header.dtype)
    for slices, chunk in zip(header.tile_slices, sections[SectionType.BLOCK][0], strict=True):
        samples[slices] = decode_chunk(chunk, samples[slices].shape, header)
    return samples


def decode_chunk(chunk: bytes, shape: tuple[int, ...], header: Header) -> Array:
    dtype = header.dtype
    reader = ByteReader(chunk)
    if dtype.kind == "c":
        samples = np.zeros(shape, dtype)
        samples.real = decode_block(reader.read_length_prefixed(), shape, samples.real.dtype, None)
        samples.imag = decode_block(reader.read_length_prefixed(), shape, samples.real.dtype, None)
        return samples
    if dtype.kind in "iu" and dtype.itemsize == 8:
        words = np.full(shape, reader.read_unsigned(8), np.uint64)
        for shift in (0, 32):
            if block := reader.read_length_prefixed():
                words += decode_block(block, shape, np.dtype("<u4"), None).astype(np.uint64) << shift
        return words.view(dtype)
    return decode_block(chunk, shape, dtype, header.nodata[0] if len(header.nodata) else None)
