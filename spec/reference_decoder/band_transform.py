"""samples.md, "Band transform" and "Base layer"."""

import struct

import numpy as np

from spec.reference_decoder.container import Header
from spec.reference_decoder.conventions import Array, open_compressed

NORMALIZED_FLAG = 1
NOISE_FLAG = 4


class BandTransform:
    def __init__(self, chunk: bytes, header: Header) -> None:
        reader = open_compressed(chunk)
        component_count = len(header.ranks)
        band_count = header.band_count
        self.flags = reader.read_unsigned()
        self.has_noise = bool(self.flags & NOISE_FLAG)
        self.restored_component_count = reader.read_unsigned()
        (quant_step,) = struct.unpack("<f", reader.read_bytes(4))
        self.quant_step = np.float32(quant_step)
        self.quant_matrix_slopes = list(reader.read_bytes(2))
        shifts = np.frombuffer(reader.read_bytes(component_count), np.uint8).astype(int)
        zigzag_deltas = reader.read_byte_planes("<u2", component_count * band_count).reshape(-1, band_count).astype(int)
        vectors = np.cumsum((zigzag_deltas >> 1) ^ -(zigzag_deltas & 1), axis=1).astype(np.int16)
        self.matrix = np.ldexp(vectors.T.astype(np.float32), -shifts) * self.quant_step
        self.minimum = 0.0
        self.maximum = 255.0
        if self.flags & NORMALIZED_FLAG:
            normalization = reader.read_byte_planes("<f8") + 0.0  # the sum turns −0 into 0
            self.minimum = normalization[0]
            self.maximum = normalization[1]
            self.offsets = normalization[2 : 2 + band_count]
            self.scales = normalization[2 + band_count :]


def compute_base_layer(components: Array, header: Header, transform: BandTransform) -> Array:
    """Return the base layer, as [band, row, column] in the file's sample type."""
    components = components[:, : header.height, : header.width]
    dtype = header.dtype
    values = np.array(
        [sum(component * weight for component, weight in zip(components, row, strict=True)) for row in transform.matrix]
    )
    if transform.flags & NORMALIZED_FLAG:
        values = values.astype(np.float64) * transform.scales[:, None, None] + transform.offsets[:, None, None]
    values = np.fmin(np.fmax(values, transform.minimum), transform.maximum)
    base_layer = (values if dtype.kind == "f" else np.rint(values)).astype(dtype)
    for nodata in header.nodata:
        if transform.minimum <= float(nodata) <= transform.maximum:
            target = transform.minimum if float(nodata) == transform.maximum else transform.maximum
            if dtype.kind == "f":
                base_layer[base_layer == nodata] = np.nextafter(nodata, dtype.type(target))
            else:
                base_layer[base_layer == nodata] = int(nodata) + np.sign(target - int(nodata))
    return base_layer
