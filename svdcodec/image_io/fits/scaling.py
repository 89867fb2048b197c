"""BZERO, BSCALE and BLANK: between the numbers that a FITS file stores and the values that astropy gives."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array

STORED_DTYPES = {8: "u1", 16: "i2", 32: "i4", 64: "i8", -32: "f4", -64: "f8"}
"""By BITPIX."""
# FITS has integers of one signedness for each size. This BZERO stands for the other.
SIGN_OFFSETS = {"int8": -(1 << 7), "uint16": 1 << 15, "uint32": 1 << 31, "uint64": 1 << 63}


class Scaling(NamedTuple):
    bitpix: int
    zero: float = 0
    scale: float = 1
    blank: int | None = None

    @property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(STORED_DTYPES[self.bitpix])

    @property
    def value_dtype(self) -> np.dtype:
        """The type that astropy gives."""
        for name, offset in SIGN_OFFSETS.items():
            if self == Scaling(8 * np.dtype(name).itemsize, offset):
                return np.dtype(name)
        if self.bitpix < 0 or self == Scaling(self.bitpix):
            return self.stored_dtype
        return np.dtype(np.float32 if self.bitpix <= 16 else np.float64)

    def decode(self, stored: Array, dtype: np.dtype) -> Array:
        values = np.array(stored, dtype, order="C")
        if dtype.kind != "f":
            return values + dtype.type(self.zero) if self.zero else values
        if self.scale != 1:
            values *= self.scale
        if self.zero:
            values += self.zero
        if self.blank is not None:
            values[stored == self.blank] = np.nan
        return values

    def encode(self, values: Array) -> Array:
        """Return the nearest stored numbers, which are arbitrary for values out of range."""
        if values.dtype.kind != "f":
            return (values - values.dtype.type(self.zero)).astype(self.stored_dtype)
        if self == Scaling(self.bitpix) and self.bitpix < 0:
            return values
        with np.errstate(all="ignore"):
            numbers = (values.astype(float) - self.zero) / self.scale
            if self.bitpix < 0:
                return numbers.astype(self.stored_dtype)
            stored = np.rint(numbers).astype(self.stored_dtype)
        if self.blank is not None:
            stored[np.isnan(values)] = self.blank
        return stored


def parse_scaling(numbers: dict[str, float]) -> Scaling:
    """`numbers` are a header's numeric cards. BLANK counts only if a stored integer can have it."""
    bitpix = int(numbers["BITPIX"])
    blank = numbers.get("BLANK")
    limits = np.iinfo(STORED_DTYPES[bitpix]) if bitpix > 0 else None
    is_blank_valid = limits is not None and isinstance(blank, int) and limits.min <= blank <= limits.max
    return Scaling(
        bitpix, numbers.get("BZERO", 0), numbers.get("BSCALE", 1), int(blank or 0) if is_blank_valid else None
    )
