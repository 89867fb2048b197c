"""One block of samples to bytes: the choice among the ways to code it."""

import math
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array, cast_to_sample, find_invalid_samples
from svdcodec.format.byte_io import compress_bytes, encode_byte_planes
from svdcodec.layouts.tensor.analysis.source import Source, create_source, sample_rows
from svdcodec.layouts.tensor.block_format import encode_split_block, split_positions
from svdcodec.layouts.tensor.block_header import BlockMethod
from svdcodec.layouts.tensor.bounded_encoder import encode_within_bound
from svdcodec.layouts.tensor.exact_encoder import encode_exact
from svdcodec.layouts.tensor.modeled_encoder import Effort
from svdcodec.layouts.tensor.rmse_encoder import encode_to_rmse

_TRAINING_INTERVALS = (64, 64, 64, 48, 32, 24, 12, 6, 2, 1)
_MAX_FAST_EFFORT = 6
_SMALL_BLOCK_BYTES = 2048
"""Below this size, the fixed costs of a modeled block may exceed its gain."""
_MANY_BANDS = 128
_BAND_GROUP_COUNT = 4
"""From `_MANY_BANDS` on, the bands are coded in so many groups, which bounds the cost of reading one."""
_BOUNDED_BAND_GROUP_COUNT = 7
"""Under a maximum error, the groups differ more in their decoding times."""
_MAX_UNSPLIT_RANK_FRACTION = 1 / 8
_RMSE_PER_BOUND = 0.35
_SAMPLED_SPECTRUM_COUNT = 2048
_MAX_RANKED_BAND_COUNT = 256


class BlockTarget(NamedTuple):
    """The error bounds of a block. Without either, the block keeps its bits."""

    max_error: float | None = None
    rmse: float | None = None
    nodata: np.generic | float | None = None


def _compress_samples(block: Array, level: int) -> bytes:
    little_endian = np.ascontiguousarray(block, block.dtype.newbyteorder("<"))
    chunks = [bytes([BlockMethod.SAMPLE_BYTES]) + compress_bytes(little_endian.tobytes(), level)]
    if block.itemsize > 1:
        chunks.append(bytes([BlockMethod.BYTE_PLANES]) + compress_bytes(encode_byte_planes(block), level))
    return min(chunks, key=len)


def _encode_exact(block: Array, source: Source, effort: Effort) -> bytes:
    """Model the block, unless zstd finds repeats that are worth more."""
    modeled = encode_exact(source, effort.training_interval)
    compressed = _compress_samples(block, 1)
    is_repetitive = 10 * len(compressed) < block.nbytes and len(compressed) < 2 * len(modeled)
    if is_repetitive or len(compressed) < 1.05 * len(modeled):
        compressed = _compress_samples(block, 12)
    return min(compressed, modeled, key=len)


def _get_resolution(source: Source) -> float:
    """Return the largest distance between two adjacent values of the block's type within its range."""
    if source.planes.dtype.kind != "f":
        return 1
    limits = np.finfo(source.planes.dtype)
    return max(max(-source.minimum, source.maximum) * float(limits.eps), float(limits.smallest_subnormal))


def _get_tolerance(target: BlockTarget, dtype: np.dtype) -> float:
    """Return the tighter bound, or 0 if the block must keep its bits."""
    if dtype.kind == "b" or (dtype.kind != "f" and target.max_error is not None and target.max_error < 1):
        return 0
    return float(min((bound for bound in (target.max_error, target.rmse) if bound is not None), default=0))


def _encode_part(block: Array, axes: str, target: BlockTarget, effort: Effort) -> bytes:
    tolerance = _get_tolerance(target, block.dtype)
    source = create_source(block, axes, cast_to_sample(target.nodata, block.dtype), tolerance)
    span = source.maximum - source.minimum
    if not tolerance or not span:
        return _encode_exact(block, source, effort)
    max_error = math.inf if target.max_error is None else float(target.max_error)
    if tolerance < max_error:
        chunks = encode_to_rmse(source, min(tolerance, span), max_error if max_error < span else math.inf, effort)
    else:
        chunks = encode_within_bound(source, min(max_error, span), effort)
    if not chunks or tolerance < 0.4 * _get_resolution(source) or block.nbytes < _SMALL_BLOCK_BYTES:
        chunks.append(_encode_exact(block, source, effort))
    return min(chunks, key=len)


def _has_low_rank(block: Array, axis: int, target: BlockTarget) -> bool:
    """Return whether so few components along `axis` exceed the tolerance that all decode as fast as one group."""
    tolerance = _get_tolerance(target, block.dtype)
    band_count = block.shape[axis]
    if not tolerance or band_count > _MAX_RANKED_BAND_COUNT:
        return False
    spectra = sample_rows(np.moveaxis(block, axis, -1), _SAMPLED_SPECTRUM_COUNT * band_count)
    is_invalid = find_invalid_samples(spectra, cast_to_sample(target.nodata, block.dtype))
    spectra = (spectra if is_invalid is None else spectra[~is_invalid.any(1)]).astype(np.float64)
    if len(spectra) <= band_count:
        return False
    energies = np.linalg.eigvalsh(spectra.T @ spectra / len(spectra)).clip(0)
    # Reverse water-filling: the error if the weaker components are dropped, and the others quantized to their level.
    dropped_count = band_count - int(_MAX_UNSPLIT_RANK_FRACTION * band_count)
    rmse = math.sqrt(np.minimum(energies, energies[dropped_count - 1]).mean())
    return rmse <= (tolerance if tolerance == target.rmse else tolerance * _RMSE_PER_BOUND)


def encode_block(block: Array, axes: str, target: BlockTarget, effort: int) -> bytes:
    """Encode `block`, of at most `chunking.MAX_SAMPLE_COUNT` samples, within the bounds of `target`."""
    if effort == 0 and not _get_tolerance(target, block.dtype):
        return _compress_samples(block, 1)
    settings = Effort(_TRAINING_INTERVALS[effort], is_exhaustive=effort > _MAX_FAST_EFFORT)
    axis = axes.find("c")
    if (
        axis < 0
        or not _MANY_BANDS <= block.shape[axis] <= block.size // _MANY_BANDS
        or _has_low_rank(block, axis, target)
    ):
        return _encode_part(block, axes, target, settings)
    group_count = _BAND_GROUP_COUNT if target.max_error is None else _BOUNDED_BAND_GROUP_COUNT
    parts = np.split(block, split_positions(block.shape[axis], group_count)[1:-1], axis)
    return encode_split_block(axis, [_encode_part(part, axes, target, settings) for part in parts])
