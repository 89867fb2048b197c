"""The inter-band KLT, which turns components back into bands, and the quantizer parameters that they share."""

import struct
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, get_sample_range
from svdcodec.errors import CorruptFileError, NewerFormatError
from svdcodec.format.byte_io import ByteReader, compress_bytes, decompress_bytes, encode_byte_planes
from svdcodec.format.header import Header

MAX_VECTOR_SHIFT = 30
MAX_REUSED_STEP_RATIO = 1.35
_NORMALIZED_FLAG = 1
_SCALE_BY_BAND_FLAG = 2
_NOISE_FLAG = 4
_FIXED_FIELDS = struct.Struct("<BBf2B")
_DELTA_BY_ZIGZAG = np.column_stack([np.arange(1 << 15, dtype=np.int16), ~np.arange(1 << 15, dtype=np.int16)]).ravel()
_SCALE_BY_SHIFT = np.ldexp(np.float32(1), -np.arange(MAX_VECTOR_SHIFT + 1))
"""A small image's decode notices each numpy call that these tables save."""


@dataclass(frozen=True, slots=True)
class Normalization:
    """sample = clip(scale × value + offset, minimum, maximum), with a scale and an offset for each band."""

    scale: Array
    offset: Array
    minimum: float
    maximum: float


class QuantizerParams(NamedTuple):
    quant_step: float
    """In normalized units; a float32."""
    quant_matrix_slopes: tuple[int, int] = (0, 0)
    """How the step grows with frequency, in the first component and in the others."""
    restored_component_count: int = 0
    """How many leading components pass through the restoration filter."""
    has_noise: bool = False
    """Whether each tile of the patch layout has noise levels."""


@dataclass(frozen=True, slots=True)
class BandTransform:
    vectors: Array
    """int16 [component, band], in fixed point."""
    shifts: Array
    """[component]: the fractional bits of each vector."""
    quantizer: QuantizerParams
    normalization: Normalization | None
    """None for 8-bit samples that are coded as they are."""

    def build_synthesis_matrix(self) -> Array:
        """Return float32 [band, component], without the quantizer step."""
        return np.multiply(self.vectors.T, _SCALE_BY_SHIFT.take(self.shifts), order="C")

    def build_analysis_matrix(self, distortion_matrix: Array) -> Array:
        """Return float32 [component, band]: the least-squares inverse of the synthesis matrix."""
        weighted = distortion_matrix @ self.build_synthesis_matrix()
        return np.linalg.solve(weighted.T @ weighted, weighted.T @ distortion_matrix).astype(np.float32, order="C")

    def is_near_step(self, quant_step: float) -> bool:
        """Return whether an encoder's decisions for this transform also serve `quant_step`."""
        return 1 / MAX_REUSED_STEP_RATIO < quant_step / self.quantizer.quant_step < MAX_REUSED_STEP_RATIO

    def replace_quant_step(self, quant_step: float) -> BandTransform:
        return replace(self, quantizer=self.quantizer._replace(quant_step=quant_step))

    def to_bytes(self) -> bytes:
        flags = _NOISE_FLAG * self.quantizer.has_noise
        normalization_bytes = b""
        if normalization := self.normalization:
            scale = normalization.scale
            is_scale_by_band = bool((scale != scale[0]).any())
            flags |= _NORMALIZED_FLAG | _SCALE_BY_BAND_FLAG * is_scale_by_band
            stored_scale = scale if is_scale_by_band else scale[:1]
            values = np.r_[normalization.minimum, normalization.maximum, normalization.offset, stored_scale]
            normalization_bytes = encode_byte_planes(values)
        quantizer = self.quantizer
        fixed_fields = _FIXED_FIELDS.pack(
            flags, quantizer.restored_component_count, quantizer.quant_step, *quantizer.quant_matrix_slopes
        )
        deltas = np.diff(self.vectors, prepend=np.int16(0))
        vector_bytes = self.shifts.astype("u1").tobytes() + encode_byte_planes(deltas << 1 ^ deltas >> 15)
        return compress_bytes(fixed_fields + vector_bytes + normalization_bytes, 9)


def round_quant_step(quant_step: float) -> float:
    """Round to the precision that a file stores."""
    return float(np.float32(quant_step))


def _parse_normalization(reader: ByteReader, header: Header, is_scale_by_band: bool) -> Normalization:
    band_count = header.bands
    values = reader.read_byte_planes("f8", 2 + band_count + (band_count if is_scale_by_band else 1))
    values = np.where(values == 0, 0.0, values)  # CPUs disagree on the larger of 0 and -0
    minimum, maximum = values[:2].tolist()
    dtype_minimum, dtype_maximum = get_sample_range(header.dtype)
    if not (np.isfinite(values).all() and dtype_minimum <= minimum <= maximum <= dtype_maximum):
        raise CorruptFileError(f"its band transform has an invalid scale, or the range {minimum} to {maximum}")
    scale = np.broadcast_to(values[2 + band_count :], band_count)
    return Normalization(scale, values[2 : 2 + band_count], minimum, maximum)


def parse_band_transform(chunk: bytes, header: Header) -> BandTransform:
    component_count = len(header.ranks)
    max_length = 64 + (2 * component_count + 17) * header.bands
    reader = ByteReader(decompress_bytes(chunk, max_length, "the band transform"), "the band transform")
    flags, restored_count, quant_step, first_slope, other_slope = _FIXED_FIELDS.unpack(
        reader.read_bytes(_FIXED_FIELDS.size)
    )
    if flags > _NORMALIZED_FLAG | _SCALE_BY_BAND_FLAG | _NOISE_FLAG:
        raise NewerFormatError(f"the band transform flags {flags:#x}")
    shifts = reader.read_bytes(component_count)
    if not 1e-20 < quant_step < 1e15 or max(shifts) > MAX_VECTOR_SHIFT:
        raise CorruptFileError(f"its band transform has the step {quant_step} and a shift of {max(shifts)}")
    zigzag_deltas = reader.read_byte_planes("u2", component_count * header.bands).reshape(component_count, -1)
    vectors = np.add.accumulate(_DELTA_BY_ZIGZAG.take(zigzag_deltas), 1, np.int16)
    normalization = None
    if flags & _NORMALIZED_FLAG:
        normalization = _parse_normalization(reader, header, bool(flags & _SCALE_BY_BAND_FLAG))
    elif header.dtype.char != "B":
        raise CorruptFileError(f"its band transform has no normalization for {header.dtype}")
    reader.check_end()
    slopes = (first_slope, other_slope)
    quantizer = QuantizerParams(quant_step, slopes, min(restored_count, component_count), bool(flags & _NOISE_FLAG))
    return BandTransform(vectors, np.frombuffer(shifts, np.uint8), quantizer, normalization)
