"""Small blocks that, between them, use every tool of the tensor block format."""

from functools import cache
from typing import NamedTuple

import numpy as np

from support.blocks import make_field, make_spectral_cube
from svdcodec.layouts.tensor.analysis.source import create_source
from svdcodec.layouts.tensor.block_encoder import BlockTarget, encode_block
from svdcodec.layouts.tensor.block_format import encode_split_block
from svdcodec.layouts.tensor.block_header import AxisTransform, TransformType
from svdcodec.layouts.tensor.bounded_encoder import encode_by_transform
from svdcodec.layouts.tensor.exact_encoder import encode_exact
from svdcodec.layouts.tensor.modeled_encoder import encode_plan
from svdcodec.layouts.tensor.quantization import encode_closed_loop, plan_closed_loop, plan_transform, transform_source

TRAINING_INTERVAL = 2


class BlockCase(NamedTuple):
    block: np.ndarray
    axes: str
    chunk: bytes
    nodata: object = None


def _get_axes(block):
    return "tzyx"[-block.ndim :]


def _encode_default(block, **target):
    axes = _get_axes(block)
    return BlockCase(block, axes, encode_block(block, axes, BlockTarget(**target), 5), target.get("nodata"))


def _encode_exact(block):
    axes = _get_axes(block)
    return BlockCase(block, axes, encode_exact(create_source(block, axes, None, 0), TRAINING_INTERVAL))


def _encode_closed_loop(block, max_error, nodata=None):
    axes = _get_axes(block)
    plan = plan_closed_loop(create_source(block, axes, nodata, max_error), max_error)
    return BlockCase(block, axes, encode_closed_loop(plan, max_error, TRAINING_INTERVAL, needs_sum=False)[0], nodata)


def _encode_transform(block, max_error, has_wavelet, axes=None):
    axes = axes or _get_axes(block)
    source = create_source(block, axes, None, max_error)
    return BlockCase(block, axes, encode_by_transform(source, max_error, TRAINING_INTERVAL, has_wavelet))


def _make_masked_series():
    """Return 4-D floats with a repeated pattern, a moving NaN mask and other markers."""
    block = (make_field((3, 4, 20, 21), 0.002) + make_field((4, 20, 21), 0.5, 1)).astype(np.float32)
    block[:, make_field((4, 20, 21), 0, 2) > 0.6] = np.nan
    block[1, 2, 3, 4:7] = [np.inf, -1e35, -np.inf]
    return block


def _make_sparse_waves():
    """Return planes that are flat but for one corner, so that most groups are quiet."""
    block = np.zeros((3, 37, 42), np.float32)
    block[:2, :9, :12] = make_field((2, 9, 12), 0.3)
    return block + np.linspace(0, 1, 42, dtype=np.float32)


def _make_packed_floats():
    """Return a lattice that float32 arithmetic has rounded, with too many points for a table."""
    integers = np.rint(make_field((2, 30, 30), 0.001) * 300).astype(np.float32)
    return integers * np.float32(0.0137159) + np.float32(3.21987)


def _encode_split():
    block = (make_spectral_cube(7, 20) + 1000).astype(np.uint16)
    parts = [block[..., :2], block[..., 2:4], block[..., 4:]]
    targets = [BlockTarget(), BlockTarget(max_error=20), BlockTarget(rmse=10)]
    chunks = [encode_block(part, "yxc", target, 5) for part, target in zip(parts, targets, strict=True)]
    return BlockCase(block, "yxc", encode_split_block(2, chunks))


def _encode_segments():
    """Return a DCT in two segments of unequal length, with the largest samples patched."""
    block = make_field((8, 515), 0.001).astype(np.float32)
    source = create_source(block, "yx", None, 1)
    transformed = transform_source(source, 0.2, 1, has_wavelet=False)
    assert transformed.transforms[-1] == AxisTransform(TransformType.MATRIX)
    plan, _ = plan_transform(source, transformed, 1, 0.4, np.inf)
    return BlockCase(block, "yx", encode_plan(plan, source.planes > np.quantile(block, 0.998), 1))


_CASE_BUILDERS = {
    "sample-bytes": lambda: _encode_default(np.arange(6, dtype=np.int8).reshape(1, 2, 3)),
    "byte-planes": lambda: _encode_default(np.arange(70000, 70060, dtype=np.uint32)),
    "bool": lambda: _encode_exact(make_field((3, 22, 25)) > 0.2),
    "integers": lambda: _encode_exact((make_field((7, 38, 40), 0.01) * 40).astype(np.int8)),
    "low-bits": lambda: _encode_exact((make_field((2, 20, 20), 1e-4) * 1e9 + 2.1e9).astype(np.uint32)),
    "table": lambda: _encode_exact((np.rint(make_field((2, 20, 24)) * 4 + 9) ** 3).astype(np.uint16)),
    "lattice": lambda: _encode_exact(np.rint(make_field((2, 20, 20)) * 500) * 0.375),
    "corrected-lattice": lambda: _encode_exact(_make_packed_floats()),
    "float16": lambda: _encode_exact(make_field((700,), 0.001).astype(np.float16)),
    "float32": lambda: _encode_exact(np.exp(9 * make_field((2, 20, 20))).astype(np.float32) - 1),
    "float64": lambda: _encode_exact(make_field((20, 21), 1e-6)),
    "closed-loop-masked": lambda: _encode_closed_loop(_make_masked_series(), 0.01),
    "closed-loop-quiet": lambda: _encode_closed_loop(_make_sparse_waves(), 0.1),
    "closed-loop-nodata": lambda: _encode_closed_loop((make_field((24, 24)) * 9).astype(np.int16), 2, np.int16(0)),
    "trellis": lambda: _encode_default(_make_masked_series()[0], rmse=0.001),
    "wavelet": lambda: _encode_transform(_make_sparse_waves(), 0.05, True),
    "wavelet-folded": lambda: _encode_transform(make_field((2, 333), 0.05).astype(np.float32), 0.1, True),
    "svd": lambda: _encode_transform(make_spectral_cube(), 4, True, "yxc"),
    "dct-masked": lambda: _encode_transform(_make_masked_series(), 0.3, False),
    "dct-segments": _encode_segments,
    "split": _encode_split,
}
CASE_NAMES = list(_CASE_BUILDERS)


@cache
def build_block_case(name):
    return _CASE_BUILDERS[name]()
