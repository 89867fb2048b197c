"""How a residual's integers relate to the base layer and to the final samples."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from svdcodec.base.arrays import Array, get_sample_range, split_into_slabs


class ResidualMode(IntEnum):
    CENTRED = 0
    """Steps from the base layer's sample."""
    LATTICE = 1
    """Steps from the multiple of the step that is nearest to the base layer's sample."""
    FLOAT_BITS = 2
    """Differences of the floats' bit patterns."""
    CLAMPED = 3
    """As CENTRED, and then clamped to a stored range."""


def to_ordered_bits(values: Array) -> Array:
    """Map floats to integers in the same order. It is its own inverse."""
    bits = values.view(f"i{values.itemsize}")
    return bits ^ (bits >> 8 * bits.itemsize - 1 & np.iinfo(bits.dtype).max)


@dataclass(frozen=True, slots=True)
class ResidualQuantizer:
    mode: ResidualMode
    steps: Array
    """float64 [band or 1, 1, 1]"""

    def has_unit_steps(self, base_layer: Array) -> bool:
        """Return whether int32 arithmetic gives the same result as float64, which is much slower."""
        return base_layer.dtype.kind in "iu" and base_layer.itemsize <= 2 and bool((self.steps == 1).all())

    def iter_slabs(self, shape: tuple[int, ...]) -> Iterator[tuple[slice, ResidualQuantizer]]:
        for slab in split_into_slabs(shape):
            yield slab, replace(self, steps=self.steps[slab]) if len(self.steps) > 1 else self

    def scale_base_layer(self, base_layer: Array) -> Array | None:
        """Return the base layer in steps, as the integer coder's context."""
        if self.mode == ResidualMode.FLOAT_BITS:
            return None
        if self.has_unit_steps(base_layer):
            return base_layer
        scaled = np.empty(base_layer.shape, np.float32)
        for slab, quantizer in self.iter_slabs(base_layer.shape):
            (base_layer[slab] / quantizer.steps).clip(-1e9, 1e9, out=scaled[slab])
        return scaled

    def quantize(self, samples: Array, base_layer: Array) -> Array:
        """Return the residual's integers. One that does not fit in 60 bits is 0."""
        if self.mode == ResidualMode.FLOAT_BITS:
            return to_ordered_bits(samples) - to_ordered_bits(base_layer)
        if self.has_unit_steps(base_layer):
            return samples.astype(np.int32) - base_layer
        origin = base_layer / self.steps
        residual = np.rint(samples / self.steps - (np.rint(origin) if self.mode == ResidualMode.LATTICE else origin))
        magnitudes = abs(residual)
        if magnitudes.max() < 2.0**30:
            return residual.astype(np.int32)
        return np.where(magnitudes < 2.0**60, residual, 0).astype(np.int64)

    def reconstruct(self, base_layer: Array, residual: Array) -> Array:
        dtype = base_layer.dtype
        if self.mode == ResidualMode.FLOAT_BITS:
            return to_ordered_bits((to_ordered_bits(base_layer) + residual).astype(f"i{dtype.itemsize}")).view(dtype)
        minimum, maximum = get_sample_range(dtype)
        if self.has_unit_steps(base_layer) and residual.itemsize == 4:
            return (base_layer + residual).clip(int(minimum), int(maximum)).astype(dtype)
        if self.mode == ResidualMode.LATTICE:
            values = (np.rint(base_layer / self.steps) + residual) * self.steps
        else:
            values = base_layer + residual * self.steps
        return (values if dtype.kind == "f" else np.rint(values)).clip(minimum, maximum).astype(dtype)


def clamp_samples(samples: Array, sample_range: Array) -> None:
    """Clamp in place by comparison, since CPUs disagree on the larger of 0 and -0."""
    minimum, maximum = sample_range
    samples[samples < minimum] = minimum
    samples[samples > maximum] = maximum
