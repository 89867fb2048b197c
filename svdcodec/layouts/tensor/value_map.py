"""From a layer's keys to samples of the block's type."""

from collections.abc import Iterator

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.layouts.tensor.block_header import FloatBitsMap, LinearMap, MapType

_SLAB_LENGTH = 1 << 15


def iterate_slabs(length: int) -> Iterator[slice]:
    """Split a flat array into runs whose float64 temporaries stay in the cache."""
    return (slice(start, start + _SLAB_LENGTH) for start in range(0, length, _SLAB_LENGTH))


def convert_to_ordinals(samples: Array) -> Array:
    """Return int64 that rise by 1 from each value of the type to the next. -0.0 is -1."""
    if samples.dtype.kind != "f":
        return samples.astype(np.int64)
    bits = samples.view(f"i{samples.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits).astype(np.int64)


def convert_from_ordinals(ordinals: Array, dtype: np.dtype) -> Array:
    bits = ordinals.astype(f"i{dtype.itemsize}")
    if dtype.kind == "f":
        bits = np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    return bits.view(dtype)


@np.errstate(over="ignore")
def apply_linear_map(keys: Array, value_map: LinearMap, dtype: np.dtype, nodata: np.generic | None) -> Array:
    """Map keys of any type, without corrections. A result that equals `nodata` moves to the next value."""
    flat_keys = keys.reshape(-1)
    samples = np.empty(keys.size, dtype)
    for slab in iterate_slabs(keys.size):
        values = flat_keys[slab].astype(np.float64)
        values *= value_map.scale
        values += value_map.offset
        values.clip(value_map.minimum, value_map.maximum, out=values)
        samples[slab] = values if dtype.kind == "f" else np.rint(values, out=values)
    if nodata is not None and value_map.minimum < nodata.item() < value_map.maximum:
        marker = np.array(nodata, dtype)
        samples[samples == marker] = np.nextafter(marker, dtype.type(np.inf)) if dtype.kind == "f" else marker + 1
    return samples.reshape(keys.shape)


def build_value_table(keys: Array, value_map: LinearMap, dtype: np.dtype, nodata: np.generic | None) -> Array:
    """Return the sample of each key in a layer's range."""
    table = apply_linear_map(keys, value_map, dtype, nodata)
    if value_map.map_type == MapType.LINEAR:
        return table
    corrections = value_map.corrections.cumsum() if value_map.map_type == MapType.CUMULATIVE else value_map.corrections
    return convert_from_ordinals(convert_to_ordinals(table) + corrections, dtype)


def get_field_widths(widths: int | Array, skip_mask: Array | None, count: int) -> Array:
    """Return uint8[count]: the number of raw bits of each sample, which is 0 where it is skipped."""
    is_coded = np.ones(count, bool) if skip_mask is None else ~skip_mask.reshape(-1)
    return is_coded * np.asarray(widths, np.uint8)


def count_extra_bits(keys: Array, value_map: FloatBitsMap, dtype: np.dtype) -> Array:
    """Return, as uint8, how many bits of each float's mantissa lie below its int64 key."""
    precision = np.finfo(dtype).nmant - value_map.trailing_zero_count
    magnitudes = np.minimum(keys ^ keys >> 63, 1 << precision)
    _, bit_lengths = np.frexp(magnitudes.astype(np.float64))
    counts = np.minimum(precision + 1 - bit_lengths, value_map.threshold_exponent - 1)
    return np.where(magnitudes > 0, counts, 0).astype(np.uint8)


def assemble_floats(
    keys: Array, extra_bits: Array, extra_counts: Array, value_map: FloatBitsMap, dtype: np.dtype
) -> Array:
    """Return the floats of int64 `keys` and the bits below them."""
    precision = np.finfo(dtype).nmant - value_map.trailing_zero_count
    signs = keys >> 63
    magnitudes = keys ^ signs
    exponents = value_map.threshold_exponent - 1 - extra_counts.astype(np.int64)
    bits = np.where(magnitudes > 0, (magnitudes << extra_counts | extra_bits) + (exponents << precision), 0)
    return convert_from_ordinals(bits << value_map.trailing_zero_count ^ signs, dtype)
