"""Add a residual to a tile's lossy base layer."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.integer_decoder import decode_integer_planes
from svdcodec.errors import CorruptFileError, NewerFormatError
from svdcodec.format.byte_io import ByteReader, decompress_bytes
from svdcodec.format.verbatim import decode_verbatim_samples
from svdcodec.residual.quantizer import ResidualMode, ResidualQuantizer, clamp_samples


def _parse_quantizer(reader: ByteReader, band_count: int, dtype: np.dtype) -> ResidualQuantizer:
    mode = reader.read_varint()
    if mode not in ResidualMode:
        raise NewerFormatError(f"residual mode {mode}")
    name = "a residual's steps"
    data = decompress_bytes(reader.read_length_prefixed(), 8 * band_count, name)
    steps = ByteReader(data, name).read_byte_planes("f8", len(data) // 8)
    if len(data) not in (8, 8 * band_count) or not (np.isfinite(steps).all() and steps.min() > 0):
        raise CorruptFileError("a residual has invalid steps")
    if dtype.kind not in {ResidualMode.FLOAT_BITS: "f", ResidualMode.CLAMPED: "iuf"}.get(ResidualMode(mode), "biuf"):
        raise CorruptFileError(f"residual mode {mode} does not apply to {dtype}")
    return ResidualQuantizer(ResidualMode(mode), steps[:, None, None])


@np.errstate(over="ignore")
def decode_residual(chunk: bytes, base_layer: Array, mask: Array | None, tables: Array) -> Array:
    """Return the final samples. `base_layer` and `mask` cover a whole tile, as [band, row, column]."""
    reader = ByteReader(chunk, "a residual")
    shape = base_layer.shape
    quantizer = _parse_quantizer(reader, len(base_layer), base_layer.dtype)
    sample_range = reader.read_byte_planes(base_layer.dtype, 2) if quantizer.mode == ResidualMode.CLAMPED else None
    outlier_chunk = reader.read_length_prefixed()
    residual = decode_integer_planes(reader, shape, tables, quantizer.scale_base_layer(base_layer), mask)
    samples = np.empty_like(base_layer)
    for slab, slab_quantizer in quantizer.iter_slabs(shape):
        samples[slab] = slab_quantizer.reconstruct(base_layer[slab], residual[slab])
    if sample_range is not None:
        clamp_samples(samples, sample_range)
    if outlier_chunk:
        is_outlier, outliers = decode_verbatim_samples(outlier_chunk, shape, base_layer.dtype)
        samples[is_outlier] = outliers
    return samples
