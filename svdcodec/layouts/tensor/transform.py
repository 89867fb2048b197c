"""The inverse of a block's separable transform, with the same bits on every CPU."""

import math

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import kernel
from svdcodec.kernels.matmul import ROW_MULTIPLE, matmul, multiply_matrices
from svdcodec.kernels.simd import FLOAT32_LANES, load_scalar, store
from svdcodec.layouts.tensor.axis_basis import build_axis_basis, build_dct_basis, split_axis
from svdcodec.layouts.tensor.block_header import AxisTransform, TransformLayer, TransformType
from svdcodec.layouts.tensor.wavelet import transform_wavelet

_MAX_SPARSE_DENSITY = 0.2
_PANEL_WIDTH = 128


@kernel
def _expand_sparse(coefficients: Array, basis: Array, output: Array) -> None:
    """Add to `output`[outer, inner, position] the rows of `basis` times `coefficients`[outer, component, inner]."""
    outer_count, component_count, inner_count = coefficients.shape
    length = basis.shape[1]
    for outer in range(outer_count):
        for component in range(component_count):
            for inner in range(inner_count):
                coefficient = load_scalar(coefficients, (outer * component_count + component) * inner_count + inner)
                if coefficient:
                    start = (outer * inner_count + inner) * length
                    for index in range(length):
                        term = np.float32(coefficient) * load_scalar(basis, component * length + index)
                        store(output, start + index, load_scalar(output, start + index) + term)


@kernel
def _multiply_stack(left: Array, right: Array, output: Array) -> None:
    """Set each `output`[i] to `left` @ `right`[i]. The last tiles overlap earlier ones, so none is padded."""
    stack_size, row_count, column_count = output.shape
    depth = left.shape[1]
    for index in range(stack_size):
        for panel in range(0, column_count, _PANEL_WIDTH):
            for row in range(0, row_count, ROW_MULTIPLE):
                y = min(row, row_count - ROW_MULTIPLE)
                for column in range(panel, min(panel + _PANEL_WIDTH, column_count), FLOAT32_LANES):
                    x = min(column, column_count - FLOAT32_LANES)
                    right_view = (index * depth * column_count + x, column_count)
                    output_view = ((index * row_count + y) * column_count + x, column_count)
                    matmul(
                        left, (y * depth, depth), 1, right, right_view, output, output_view, (ROW_MULTIPLE, depth, 1)
                    )


def _multiply(left: Array, right: Array) -> Array:
    """Return float32 `left`[row, k] @ `right`[i, k, column], each sum in rising k."""
    stack_size, depth, column_count = right.shape
    if len(left) < ROW_MULTIPLE or column_count < FLOAT32_LANES:
        product = multiply_matrices(left, np.moveaxis(right, 1, 0).reshape(depth, stack_size * column_count))
        return np.moveaxis(product.reshape(len(left), stack_size, column_count), 0, 1)
    output = np.empty((stack_size, len(left), column_count), np.float32)
    _multiply_stack(np.ascontiguousarray(left, np.float32), np.ascontiguousarray(right, np.float32), output)
    return output


def _expand_axis(coefficients: Array, axis: int, basis: Array) -> Array:
    """Contract `axis` with the first rows of `basis`[component, position]. Both ways give the same sums."""
    outer_shape = coefficients.shape[:axis]
    inner_shape = coefficients.shape[axis + 1 :]
    component_count = coefficients.shape[axis]
    stacked_shape = (math.prod(outer_shape), component_count, math.prod(inner_shape))
    basis = basis[:component_count].astype(np.float32, order="C")
    length = basis.shape[1]
    if coefficients.dtype == np.int32 and np.count_nonzero(coefficients) < _MAX_SPARSE_DENSITY * coefficients.size:
        output = np.zeros((*outer_shape, *inner_shape, length), np.float32)
        _expand_sparse(np.ascontiguousarray(coefficients).reshape(stacked_shape), basis, output.reshape(-1))
        return np.moveaxis(output, -1, axis)
    if inner_shape:
        product = _multiply(basis.T, coefficients.reshape(stacked_shape))
    else:
        product = _multiply(coefficients.reshape(stacked_shape[:2]), basis[None])
    return product.reshape(*outer_shape, length, *inner_shape)


def _invert_axis(
    coefficients: Array, axis: int, length: int, transform: AxisTransform, positions: Array | None
) -> Array:
    """Expand the leading components along `axis` to all `length` positions, or to some."""
    segments = split_axis(length)
    selection = slice(None) if positions is None else positions
    if len(segments) == 1:
        return _expand_axis(coefficients, axis, build_axis_basis(length, transform.vectors)[:, selection])
    leading = (slice(None),) * axis
    parts = [
        _expand_axis(coefficients[(*leading, components)], axis, build_dct_basis(span.stop - span.start))
        for span, components in segments
    ]
    return np.concatenate(parts, axis)[(*leading, selection)]


def invert_transform(coefficients: Array, layer: TransformLayer, positions: Array | None = None) -> Array:
    """Return the float32 keys of int32 `coefficients`[*stack, row, column], or those at `positions` of axis 0."""
    shape = coefficients.shape
    # Components past the last nonzero coefficient add nothing, so a matrix need not multiply them.
    used_planes = np.nonzero(layer.extents.all(1).reshape(shape[:-2] or 1))[: len(shape) - 2]
    stops = [*(indices.max(initial=0) + 1 for indices in used_planes), *layer.extents.max(0, initial=1)]
    is_matrix = [transform.transform_type == TransformType.MATRIX for transform in layer.transforms]
    keys = coefficients[tuple(slice(stop if is_cut else None) for stop, is_cut in zip(stops, is_matrix, strict=True))]
    if positions is not None and not is_matrix[0]:
        keys = keys[positions]
    # The longest axis goes first, while the coefficients are still sparse.
    for axis in sorted(np.flatnonzero(is_matrix).tolist(), key=lambda axis: -shape[axis]):
        keys = _invert_axis(keys, axis, shape[axis], layer.transforms[axis], None if axis else positions)
    keys = np.ascontiguousarray(keys, np.float32)
    if any(layer.level_counts):
        transform_wavelet(keys.reshape(-1, *shape[-2:]), layer.level_counts, is_inverse=True)
    return keys
