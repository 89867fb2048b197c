"""GDAL's nodata value, which it keeps as text."""

import math
from decimal import Decimal, InvalidOperation

import numpy as np

type Nodata = np.generic | float | None


def parse_nodata(text: bytes, dtype: np.dtype) -> Nodata:
    """Return None unless the text is a number that a sample of `dtype` can have."""
    try:
        number = Decimal(text.rstrip(b"\0").decode("latin-1").replace(",", "."))
        value = float(number)
    except InvalidOperation, ValueError:
        return None
    if dtype.kind in "fc":
        # Many programs print float32's largest value with too few digits, and so just past it.
        limit = float(np.finfo(dtype).max)
        if math.isfinite(value) and abs(value) > limit:
            return math.copysign(limit, value) if math.isclose(abs(value), limit, rel_tol=1e-5) else None
        return value if dtype.kind == "f" else None
    if dtype.kind == "b" or not value.is_integer() or not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        return None
    return dtype.type(int(number)) if dtype.itemsize == 8 else value


def format_nodata(nodata: np.generic | float) -> bytes:
    value = np.asarray(nodata).item()
    return repr(value if isinstance(value, float) else int(value.real)).removesuffix(".0").encode()
