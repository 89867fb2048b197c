"""Decode a stream of integer planes."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy import rans
from svdcodec.entropy.integer_planes import DIGIT_BITS, MAX_DIGIT_COUNT, code_integer_planes
from svdcodec.errors import CorruptFileError
from svdcodec.format.byte_io import ByteReader


def decode_integer_planes(
    reader: ByteReader,
    shape: tuple[int, ...],
    tables: Array,
    base_layer: Array | None = None,
    mask: Array | None = None,
) -> Array:
    """Decode the rest of `reader` as [band, row, column]. Digits are summed modulo 2⁶⁴."""
    digit_count = reader.read_varint()
    if digit_count > MAX_DIGIT_COUNT:
        raise CorruptFileError(f"an integer cannot have {digit_count} digits")
    if digit_count == 0:
        reader.check_end()
        return np.zeros(shape, np.int32)
    decoder = rans.create_decoder([reader.read_remaining()])
    digits = np.empty((digit_count, *shape), np.int32)
    code_integer_planes(decoder, digits, tables, base_layer, mask)
    rans.check_end(decoder)
    values = digits[0]
    for digit in digits[1:]:
        values = (values.astype(np.int64) << DIGIT_BITS) + digit
    return values
