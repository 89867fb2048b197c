"""The samples to be factorized: which are valid, their ranges, and their normalization."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from svdcodec.base.arrays import MARKER_MAGNITUDE, Array, find_invalid_samples, find_markers
from svdcodec.base.rect import Rect
from svdcodec.format.band_transform import Normalization
lazy from svdcodec.analysis.inpaint import inpaint_plane

NORMALIZED_RANGE = 256
"""Samples are scaled to about this range, so that a quantizer step means the same for all types."""
OTHER_UNIT_RATIO = 256
"""A band this many times narrower than the widest is assumed to be in another unit."""
_STRIP_SAMPLE_COUNT = 1 << 20


class SourceImage:
    def __init__(
        self,
        samples: Array,
        nodata: np.generic | None,
        is_invisible: Array | None = None,
        background_value: np.generic | None = None,
    ) -> None:
        """`samples` is [row, column, band]. The colours where `is_invisible` [row, column] need not be kept.

        `background_value` is masked like `nodata`, but counts as valid.
        """
        self.samples = samples
        self.nodata = nodata
        self.is_invisible = is_invisible
        self.background_value = background_value
        self.height, self.width, self.bands = samples.shape
        self.is_masked = any(self.find_mask(strip) is not None for strip in self._iter_strips())

    def _iter_strips(self) -> Iterator[Array]:
        row_count = max(1, _STRIP_SAMPLE_COUNT // (self.width * self.bands))
        return (self.samples[top : top + row_count] for top in range(0, self.height, row_count))

    def find_mask(self, samples: Array) -> Array | None:
        """Return which of `samples` are stored verbatim in the mask, or None if none are."""
        return find_invalid_samples(samples, self.nodata, self.background_value)

    def estimate_valid_fraction(self) -> float:
        """Return a value from 0.01 to 1."""
        mask = self.find_mask(self.samples[:: self.height // 32 + 1]) if self.is_masked else None
        return 1 if mask is None else max(1 - float(mask.mean()), 0.01)

    def read_tile(self, rect: Rect) -> tuple[Array, Array | None]:
        """Return the samples as [band, row, column], and their mask."""
        samples = np.ascontiguousarray(self.samples[rect.to_slices()].transpose(2, 0, 1))
        return samples, self.find_mask(samples) if self.is_masked else None

    @cached_property
    def _band_ranges(self) -> tuple[Array, Array]:
        minima = np.full(self.bands, np.inf)
        maxima = np.full(self.bands, -np.inf)
        for strip in self._iter_strips():
            if self.is_masked and (mask := self.find_mask(strip)) is not None:
                strip = np.where(mask, np.float32(np.nan), strip)
            minima = np.fmin(minima, np.fmin.reduce(np.fmin.reduce(strip)))
            maxima = np.fmax(maxima, np.fmax.reduce(np.fmax.reduce(strip)))
        is_empty = minima > maxima
        minima[is_empty] = maxima[is_empty] = 0 if is_empty.all() else minima.min()
        return minima, maxima

    @property
    def minima(self) -> Array:
        """[band], over unmasked samples."""
        return self._band_ranges[0]

    @property
    def maxima(self) -> Array:
        return self._band_ranges[1]

    @property
    def valid_range(self) -> tuple[float, float]:
        """The smallest and largest valid samples, the background value included."""
        extremes = [self.minima.min(), self.maxima.max()]
        if self.background_value is not None:
            extremes.append(self.background_value)
        return float(min(extremes)), float(max(extremes))

    @property
    def peak(self) -> float:
        """The peak signal of PSNR."""
        minimum, maximum = self.valid_range
        return 255 if self.samples.dtype.char == "B" else maximum - minimum

    @property
    def has_mixed_units(self) -> bool:
        ranges = self.maxima - self.minima
        return bool(_is_in_other_unit(ranges).any())

    def find_common_divisor(self) -> float:
        """Return the number of which all unmasked samples are small multiples, or 0 for floats that have none."""
        dtype = self.samples.dtype
        unit = 1.0
        if dtype.kind == "f":
            magnitude = max(-self.minima.min(), self.maxima.max())
            unit = float(np.spacing(dtype.type(min(magnitude, 6e4) if dtype.itemsize == 2 else magnitude)))
        divisor = 0
        for strip in self._iter_strips():
            mask = self.find_mask(strip) if self.is_masked else None
            for subset in (np.s_[:1, :64], np.s_[:]):  # a few samples usually decide
                values = strip[subset].ravel() if mask is None else strip[subset][~mask[subset]]
                multiples = values / np.float64(unit)
                if (multiples != np.rint(multiples)).any():
                    return 0
                divisor = np.gcd.reduce(multiples.astype(np.int64), initial=divisor)
                if divisor == 1 and dtype.kind != "f":
                    return 1
        return max(divisor, 1) * unit

    def compute_means(self, row_stride: int = 1) -> Array:
        """Return the mean of each inpainted band."""
        rows = self.inpainted[::row_stride]
        sums = np.zeros(self.bands)
        for strip in np.array_split(rows, min(len(rows), rows.size // _STRIP_SAMPLE_COUNT + 1)):
            sums += np.subtract(strip, self.minima, dtype=float).sum(0).sum(0)
        return self.minima + sums / rows[..., 0].size

    def fit_normalization(self, tolerances: Array | None) -> Normalization:
        """Centre each band. Scale all alike, or so that each band's entry of `tolerances` weighs the same."""
        ranges = self.maxima - self.minima
        widest_range = ranges.max()
        if tolerances is None or not widest_range:
            tolerances = np.where(_is_in_other_unit(ranges), ranges, widest_range or 1)
        tolerances = np.maximum(np.clip(tolerances, ranges / 2**24, 1e300), 1e-290)
        scale = tolerances * ((ranges / tolerances).max() or 1) / NORMALIZED_RANGE
        # Short mantissas compress better.
        mantissas, exponents = np.frexp(np.maximum(scale, 1e-300))
        scale = np.ldexp(np.ceil(mantissas * 128) / 128, exponents)
        precision = np.ldexp(1 / 32, exponents)
        offset = self.compute_means(max(1, self.height // 256))
        with np.errstate(over="ignore"):
            offset = np.where(abs(offset / precision) < 2**52, np.rint(offset / precision) * precision, offset)
        return Normalization(scale, offset, float(self.minima.min()), float(self.maxima.max()))

    def fit_picture_normalization(self, white_level: int | None) -> Normalization:
        """Scale `white_level` to 255. Without one, assume the bit depth in use, such as 12 bits in uint16."""
        white_level = white_level or max(255, (1 << int(self.maxima.max()).bit_length()) - 1)
        scale = np.full(self.bands, white_level / 255)
        return Normalization(scale, np.zeros(self.bands), self.minima.min(), self.maxima.max())

    @cached_property
    def inpainted(self) -> Array:
        """The samples, with a smooth interpolation wherever they are masked or invisible."""
        if not self.is_masked and self.is_invisible is None:
            return self.samples
        planes = np.empty((self.bands, self.height, self.width), self.samples.dtype)
        for band, plane in enumerate(planes):
            plane[...] = self.samples[..., band]
            masks = [mask for mask in (self.find_mask(plane), self.is_invisible) if mask is not None]
            if masks:
                _inpaint_band(plane, np.logical_or.reduce(masks), self.minima[band], self.maxima[band])
        return planes.transpose(1, 2, 0)


def _is_in_other_unit(ranges: Array) -> Array:
    return (ranges > 0) & (ranges < ranges.max() / OTHER_UNIT_RATIO)


def _inpaint_band(plane: Array, holes: Array, minimum: float, maximum: float) -> None:
    plane[holes] = minimum
    shifted = np.empty(holes.shape, np.float32)
    np.subtract(plane, minimum, out=shifted, dtype=float, casting="unsafe")
    shifted[holes] = np.nan
    inpaint_plane(shifted)
    values = np.clip(minimum + shifted[holes].astype(float), minimum, minimum + ((maximum - minimum) or 1))
    plane[holes] = values if plane.dtype.kind == "f" else np.rint(np.minimum(values, maximum))


def find_background_value(samples: Array, nodata: np.generic | None) -> np.generic | None:
    """Find a value that fills large areas with sharp edges, as around a CT scan. A mask codes such edges cheaply."""
    rows = samples[:: len(samples) // 48 + 1, :, samples.shape[2] // 2]
    left = rows[:, :-1]
    right = rows[:, 1:]
    is_run = left == right
    if rows.dtype.kind == "f":
        is_run &= ~find_markers(left)
    values, counts = np.unique(left[is_run], return_counts=True)
    if counts.max(initial=0) < max(rows.size / 50, 32):
        return None
    value = values[counts.argmax()]
    if value == nodata:
        return None
    with np.errstate(all="ignore"):
        differences = np.nan_to_num(abs(np.subtract(left, right, dtype=float))).clip(0, MARKER_MAGNITUDE)
    at_edges = differences[(left == value) != (right == value)]
    in_foreground = differences[(left != value) & (right != value)]
    is_solid = 0 < len(at_edges) < counts.max() / 10 and len(in_foreground) > 0
    return value if is_solid and np.median(at_edges) > 8 * np.median(in_foreground) else None


def normalize_samples(samples: Array, normalization: Normalization | None) -> Array:
    """Convert [..., band] samples to float32 [band, ...] in normalized units."""
    planes = np.moveaxis(samples, -1, 0)
    if normalization is None:
        return planes.astype(np.float32, order="C")
    band_shape = (-1, *[1] * (samples.ndim - 1))
    values = planes.astype(float, order="C")
    values -= normalization.offset.reshape(band_shape)
    values /= normalization.scale.reshape(band_shape)
    return values.astype(np.float32)
