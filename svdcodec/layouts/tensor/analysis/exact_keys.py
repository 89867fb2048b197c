"""The choice of a reversible map from samples to integer keys."""

import math
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.layouts.tensor.analysis.source import Source
from svdcodec.layouts.tensor.block_header import MAX_TABLE_LENGTH, FloatBitsMap, LinearMap, MapType
from svdcodec.layouts.tensor.value_map import apply_linear_map, convert_to_ordinals, count_extra_bits

_MAX_OFF_LATTICE_FRACTION = 0.002
_MAX_LATTICE_INDEX = 1 << 40
_VERBATIM_BITS = 48
"""The approximate cost of a sample that a map cannot represent."""
_THRESHOLD_DROPS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 2048)


class ExactKeys(NamedTuple):
    keys: Array
    """int64[plane, row, column]; arbitrary where a sample is skipped."""
    value_map: LinearMap | FloatBitsMap
    extra_bits: Array | None = None
    """For `FloatBitsMap`: int64 whose lowest bits are those below each key."""
    failures: Array | None = None
    """The mask of the samples that the map cannot represent."""


class _Histogram(NamedTuple):
    values: Array
    """The distinct samples, rising."""
    counts: Array


def _split_floats(samples: Array, value_map: FloatBitsMap) -> tuple[Array, Array, Array]:
    """Return the keys, the significands, and where a sample is too small for the map."""
    precision = np.finfo(samples.dtype).nmant - value_map.trailing_zero_count
    ordinals = convert_to_ordinals(samples)
    signs = ordinals >> 63
    bits = (ordinals ^ signs) >> value_map.trailing_zero_count
    exponents = (bits >> precision).clip(1, value_map.threshold_exponent)
    significands = bits - (exponents - 1 << precision)
    magnitudes = significands >> np.minimum(value_map.threshold_exponent - exponents, 63)
    return magnitudes ^ signs, significands, (magnitudes == 0) & (bits != 0)


def _choose_float_map(source: Source, samples: Array) -> FloatBitsMap:
    """Find the exponent below which fixed point predicts better than a logarithmic scale."""
    dtype = samples.dtype
    limits = np.finfo(dtype)
    used_bits = int(np.bitwise_or.reduce(samples.view(f"u{dtype.itemsize}"))) | 1 << limits.nmant
    trailing_zero_count = (used_bits & -used_bits).bit_length() - 1
    largest = np.array([max(-source.minimum, source.maximum)], dtype)
    top_exponent = int(convert_to_ordinals(np.abs(largest))[0]) >> limits.nmant
    sampled = source.sample_values()

    def estimate_bits(value_map: FloatBitsMap) -> float:
        keys, _, is_tiny = _split_floats(sampled, value_map)
        differences = np.abs(np.diff(keys.astype(float), 2))
        local_means = differences[: len(differences) // 8 * 8].reshape(-1, 8).mean(1)
        extra_count = int(count_extra_bits(keys, value_map, dtype).sum())
        return 8 * np.log2(1 + local_means).sum() + extra_count + _VERBATIM_BITS * 2 * int(is_tiny.sum())

    thresholds = sorted({max(top_exponent - drop, 1) for drop in _THRESHOLD_DROPS})
    return min((FloatBitsMap(threshold, trailing_zero_count) for threshold in thresholds), key=estimate_bits)


def _build_histogram(samples: Array) -> _Histogram:
    if samples.itemsize > 2 and samples.dtype.kind != "f":
        return _Histogram(*np.unique(samples, return_counts=True))
    unsigned = samples.view(f"u{samples.itemsize}")  # which tells -0.0 from 0.0
    if samples.itemsize > 2:
        patterns, counts = np.unique(unsigned, return_counts=True)
    else:
        counts = np.bincount(unsigned)
        patterns = np.flatnonzero(counts).astype(unsigned.dtype)
        counts = counts[patterns]
    values = patterns.view(samples.dtype)
    order = np.argsort(convert_to_ordinals(values), kind="stable")
    return _Histogram(values[order], counts[order])


def estimate_lattice(values: Array) -> tuple[float, float] | None:
    """Return the offset and the spacing of a lattice near which the float64 `values` lie, if there is one."""
    gaps = np.diff(values)
    smallest = np.quantile(gaps, 0.1, method="lower")
    if smallest * _MAX_LATTICE_INDEX <= values[-1] - values[0]:
        return None
    spacing = gaps[(gaps >= smallest * 0.75) & (gaps <= smallest * 1.5)].mean()
    for max_multiple in (3, 30):
        multiples = np.rint(gaps / spacing)
        is_regular = (np.abs(gaps - multiples * spacing) < spacing / 4) & (multiples > 0)
        is_used = is_regular & (multiples <= max_multiple)
        if is_regular.mean() < 0.9 or not is_used.any():
            return None
        spacing = gaps[is_used].sum() / multiples[is_used].sum()
    origin = values[len(values) // 2]
    # Fit a line to ever wider ranges, so that each fit assigns the next range's indices correctly.
    for radius in 64.0 ** np.arange(1, 8):
        nearby = values[np.abs(values - origin) < radius * spacing] - origin
        indices = np.rint(nearby / spacing)
        is_close = np.abs(nearby - indices * spacing) < spacing / 5
        if np.count_nonzero(indices[is_close]) > 1:
            centered = indices[is_close] - indices[is_close].mean()
            spacing = centered @ nearby[is_close] / (centered @ centered)
            origin += (nearby - indices * spacing)[is_close].mean()
        if len(nearby) == len(values):
            break
    return float(origin), float(spacing)


def _list_lattices(origin: float, spacing: float) -> list[tuple[float, float]]:
    """Return the estimate, and round numbers near it, of which a program may have made the samples."""
    mantissa, exponent = math.frexp(spacing)
    spacings = [
        math.ldexp(round(mantissa * 256) / 256, exponent),
        float(f"{spacing:.3e}"),
        1 / max(round(1 / spacing), 1),
    ]
    spacings = [candidate for candidate in spacings if abs(candidate / spacing - 1) < 1e-3]
    offsets = [(0.0, candidate) for candidate in spacings if abs(origin) < candidate * _MAX_LATTICE_INDEX]
    rounded = [(float(np.round(origin, 1 - math.floor(math.log10(candidate)))), candidate) for candidate in spacings]
    return [*offsets, *rounded, (origin, spacing)]


def _find_lattice_keys(samples: Array, value_map: LinearMap) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.rint((samples.astype(float) - value_map.offset) / value_map.scale).astype(np.int64)


def _differ_in_bits(first: Array, second: Array) -> Array:
    return first.view(f"u{first.itemsize}") != second.view(f"u{first.itemsize}")


def _fit_lattice(source: Source, histogram: _Histogram) -> tuple[LinearMap, int] | None:
    """Return the best linear map for the samples, and how many of them it misses."""
    lattice = estimate_lattice(histogram.values.astype(float))
    if lattice is None:
        return None

    def count_misses(value_map: LinearMap) -> int:
        decoded = apply_linear_map(
            _find_lattice_keys(histogram.values, value_map), value_map, histogram.values.dtype, source.nodata
        )
        return int(histogram.counts[_differ_in_bits(decoded, histogram.values)].sum())

    maps = [LinearMap(offset, scale, source.minimum, source.maximum) for offset, scale in _list_lattices(*lattice)]
    miss_counts = [count_misses(value_map) for value_map in maps]
    best = int(np.argmin(miss_counts))
    if miss_counts[best] > _MAX_OFF_LATTICE_FRACTION * histogram.counts.sum():
        best = len(maps) - 1
    return maps[best], miss_counts[best]


def _look_up_keys(planes: Array, values: Array, keys: Array) -> Array:
    """Return the key of each sample, given the rising distinct `values` and their `keys`."""
    if planes.itemsize <= 2:
        table = np.zeros(1 << 8 * planes.itemsize, np.int64)
        table[values.view(f"u{planes.itemsize}")] = keys
        return table[planes.view(f"u{planes.itemsize}")]
    return keys.take(np.searchsorted(convert_to_ordinals(values), convert_to_ordinals(planes)), mode="clip")


def _map_to_table(source: Source, values: Array) -> ExactKeys:
    """Key each sample by its rank among the distinct `values`."""
    value_map = LinearMap(0, 0, 0, 0, MapType.CUMULATIVE, np.diff(convert_to_ordinals(values), prepend=0))
    return ExactKeys(_look_up_keys(source.planes, values, np.arange(len(values))), value_map)


def _correct_lattice(source: Source, values: Array, value_map: LinearMap) -> LinearMap | None:
    """Add a correction for each lattice point, unless two of the distinct `values` share one."""
    keys = _find_lattice_keys(values, value_map)
    length = int(keys[-1] - keys[0]) + 1
    if length > min(MAX_TABLE_LENGTH, source.planes.size) or not np.diff(keys).all():
        return None
    corrections = np.zeros(length, np.int64)
    decoded = apply_linear_map(keys, value_map, values.dtype, source.nodata)
    corrections[keys - keys[0]] = convert_to_ordinals(values) - convert_to_ordinals(decoded)
    return value_map._replace(map_type=MapType.CORRECTED, corrections=corrections)


def _map_sparse_values(source: Source, histogram: _Histogram, trailing_zero_count: int) -> ExactKeys | None:
    """Return keys on a lattice or in a table, if the samples leave enough values of their type unused."""
    values, counts = histogram
    if len(values) < 2:
        return None
    sample_count = int(counts.sum())
    gaps = np.diff(convert_to_ordinals(values).astype(float)) / 2.0**trailing_zero_count
    gap_bits = np.log2(np.maximum(gaps, 1))
    saved_bits = np.minimum(counts[1:], counts[:-1]) @ gap_bits
    if saved_bits < 0.03 * sample_count:
        return None
    table_bits = gap_bits.sum() + 2 * len(values)
    lattice = _fit_lattice(source, histogram) if len(values) > 2 else None
    is_table_cheap = table_bits < 0.02 * sample_count and len(values) <= MAX_TABLE_LENGTH
    if lattice and (lattice[0].scale > 1.1 or values.dtype.kind == "f"):
        value_map, miss_count = lattice
        keys = _find_lattice_keys(values, value_map)
        is_dense = np.minimum(counts[1:], counts[:-1]) @ np.log2(np.maximum(np.diff(keys), 1)) < 0.03 * sample_count
        if is_dense or saved_bits < 2 * table_bits or not is_table_cheap:
            if miss_count * _VERBATIM_BITS <= 2 * len(values):
                keys = _find_lattice_keys(source.planes, value_map)
                decoded = (
                    apply_linear_map(keys, value_map, values.dtype, source.nodata) if miss_count else source.planes
                )
                return ExactKeys(
                    keys, value_map, failures=_differ_in_bits(decoded, source.planes) if miss_count else None
                )
            if not is_table_cheap and (corrected := _correct_lattice(source, values, value_map)):
                return ExactKeys(_find_lattice_keys(source.planes, value_map), corrected)
    if saved_bits > 2 * table_bits and len(values) <= MAX_TABLE_LENGTH:
        return _map_to_table(source, values)
    return None


def compute_exact_keys(source: Source) -> ExactKeys:
    """Map the samples of `source`, of which at least one is not skipped, to keys that are easy to predict."""
    samples = source.get_coded_samples()
    float_map = _choose_float_map(source, samples) if samples.dtype.kind == "f" else None
    sparse_keys = _map_sparse_values(
        source, _build_histogram(samples), float_map.trailing_zero_count if float_map else 0
    )
    if sparse_keys:
        return sparse_keys
    if float_map is None:
        return ExactKeys(source.planes.astype(np.int64), LinearMap(0, 1, source.minimum, source.maximum))
    keys, significands, is_tiny = _split_floats(source.planes, float_map)
    return ExactKeys(keys, float_map, significands, is_tiny)
