"""Round samples to a fixed lattice. Rounding twice changes nothing, so rewriting a chunk accumulates no error."""

import math
from collections.abc import Sequence

import numpy as np

from svdcodec.base.arrays import Array, get_sample_range


def get_lattice_step(dtype: np.dtype, max_error: float) -> float:
    """Stored arrays depend on this: on another lattice, their values would move again."""
    if dtype.kind != "f":
        return 2 * math.floor(min(max_error, 2**33)) + 1
    # With a short mantissa, most multiples are exact in float32.
    mantissa, exponent = math.frexp(2 * min(max_error, 1e300))
    return math.ldexp(math.floor(mantissa * 256) / 256, exponent)


def _round_to_lattice(samples: Array, step: float, reserved_values: Sequence[np.generic]) -> Array:
    values = samples.astype(float)
    sample_range = get_sample_range(samples.dtype)
    points = (np.rint(values / step) * step + 0.0).clip(*sample_range).astype(samples.dtype)  # + 0.0 turns -0.0 to 0.0
    # Beside a reserved point, two substitutes inside its cell cost far fewer bits than the values themselves.
    is_reserved = np.isin(points, reserved_values)
    offset = step / 4 if samples.dtype.kind == "f" else (step + 1) // 4
    directions = np.sign(values[is_reserved] - points[is_reserved])
    points[is_reserved] = (points[is_reserved] + directions * offset).clip(*sample_range)
    return points


@np.errstate(all="ignore")
def snap_to_lattice(samples: Array, max_error: float, reserved_values: Sequence[np.generic] = ()) -> Array:
    """Move samples by at most `max_error`, and never from or to a reserved value.

    The smallest and largest of the other samples are reserved too, and stay the extremes. A fill value that a codec
    is never told of, such as xarray's `_FillValue`, is nearly always one of them.
    """
    is_free = np.isfinite(samples) & ~np.isin(samples, reserved_values)
    if not is_free.any():
        return samples
    free_samples = samples[is_free]
    minimum = free_samples.min()
    maximum = free_samples.max()
    reserved_values = [*reserved_values, minimum, maximum]
    step = get_lattice_step(samples.dtype, max_error)
    points = _round_to_lattice(samples, step, reserved_values)
    is_movable = is_free & (minimum < samples) & (samples < maximum)
    is_movable &= (minimum < points) & (points < maximum) & ~np.isin(points, reserved_values)
    is_movable &= abs(points.astype(float) - samples) <= max_error
    is_movable &= _round_to_lattice(points, step, reserved_values) == points  # whatever rounding to the type does
    return np.where(is_movable, points, samples)
