"""The choice of a transform for each axis, and the forward transform."""

import math

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import kernel
from svdcodec.kernels.simd import approximate_log2, load, reduce_sum
from svdcodec.layouts.tensor.axis_basis import (
    MAX_SVD_LENGTH,
    MAX_VECTOR_MAGNITUDE,
    build_axis_basis,
    make_reflector,
    split_axis,
)
from svdcodec.layouts.tensor.block_header import AxisTransform, TransformType
from svdcodec.layouts.tensor.wavelet import transform_wavelet

NO_TRANSFORM = AxisTransform(TransformType.NONE)
DCT = AxisTransform(TransformType.MATRIX)
_RUN_LENGTH = 32
_CROP_SIDE = 160
_MAX_CROP_RATIO = 1.06
_MAX_SAMPLED_COUNT = 1 << 18
_MAX_UNPROFITABLE_VECTOR_COUNT = 3
_NOISE_ENERGY = 0.3
"""In squared steps: a component with less energy costs almost nothing."""
_ENERGY_LIMIT = 16
"""A fiber counts in the SVD with at most this multiple of the typical energy."""
_VECTOR_PRECISION = 1.4
_DCT_DISCOUNT = 0.95
"""`estimate_bits` overrates the wavelet by this much, since it ignores the distortion of the dropped coefficients."""


@kernel
def _sum_log_energies(values: Array, gain: float) -> float:
    total = 0.0
    for start in range(0, values.size - _RUN_LENGTH + 1, _RUN_LENGTH):
        scaled = load(values, start, _RUN_LENGTH) * gain
        total += reduce_sum(approximate_log2(scaled * scaled + 1))
    return total


def estimate_bits(coefficients: Array, step: float) -> float:
    """Return a rough size of float32 `coefficients`, for the comparison of transforms."""
    return float(_sum_log_energies(np.ascontiguousarray(coefficients).reshape(-1), 1 / step)) / 2


def apply_matrix(values: Array, axis: int, transform: AxisTransform) -> Array:
    """Return the C-contiguous float32 components of `values` along `axis`."""
    length = values.shape[axis]
    stacked = values.reshape(math.prod(values.shape[:axis]), length, -1)
    output = np.empty(stacked.shape, np.float32)
    for positions, components in split_axis(length):
        basis = build_axis_basis(positions.stop - positions.start, transform.vectors).astype(np.float32)
        if stacked.shape[2] == 1:
            output[:, components, 0] = stacked[:, positions, 0] @ basis.T
        else:
            np.matmul(basis, stacked[:, positions], out=output[:, components])
    return output.reshape(values.shape)


def _sample_fibers(values: Array, axis: int) -> Array:
    """Return [position, fiber]: a sample of the lines of `values` along `axis`."""
    length = values.shape[axis]
    stacked = values.reshape(math.prod(values.shape[:axis]), length, -1)
    fiber_count = values.size // length
    stride = max(fiber_count // max(_MAX_SAMPLED_COUNT // length, 256), 1) | 1
    outer, inner = np.divmod(np.arange(0, fiber_count, stride), stacked.shape[2])
    return stacked[outer, :, inner].T


def _fit_singular_vectors(components: Array, fiber_count: int) -> tuple[Array, ...]:
    """Return the singular vectors that pay for themselves, for DCT `components`[frequency, fiber] in steps."""
    length, sampled_count = components.shape
    # The rate is logarithmic in the energy, so a few strong fibers must not decide the basis.
    energies = np.square(components).sum(0)
    limit = _ENERGY_LIMIT * (np.median(energies) + length * _NOISE_ENERGY)
    weighted = components / np.sqrt(1 + energies / limit)
    gram = (weighted @ weighted.T).astype(float) / sampled_count + _NOISE_ENERGY * np.eye(length)
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    eigenvalues = np.maximum(eigenvalues[::-1], _NOISE_ENERGY)
    targets = eigenvectors[:, ::-1].copy()
    vectors = list[Array]()
    best_count = 0
    best_bits = fiber_count / 2 * np.log2(gram.diagonal()).sum()
    settled_bits = 0.0
    for index in range(length - 1):
        target = targets[:, index] * math.copysign(1, targets[0, index])
        contrast = np.mean(
            (eigenvalues[index] - eigenvalues[index + 1 :]) ** 2 / (eigenvalues[index] * eigenvalues[index + 1 :])
        )
        scale = min(_VECTOR_PRECISION * math.sqrt(fiber_count * contrast / 12) + 2, MAX_VECTOR_MAGNITUDE)
        vector = np.rint(target * scale).astype(np.int64)
        if not vector.any() or index - best_count >= _MAX_UNPROFITABLE_VECTOR_COUNT:
            break
        vectors.append(vector)
        reflector, beta = make_reflector(vector)
        gram -= np.outer(reflector * beta, reflector @ gram)
        gram -= np.outer(gram @ reflector, reflector * beta)
        targets = (targets - np.outer(reflector * beta, reflector @ targets))[1:]
        settled_bits += fiber_count / 2 * math.log2(max(gram[0, 0], 1e-9)) + (np.log2(np.abs(vector) + 0.5) + 3).sum()
        gram = gram[1:, 1:]
        # Vectors that were fitted to a sample gain less on the other fibers.
        settled_bits += (fiber_count / sampled_count - 1) * len(vector) * 0.7
        bits = settled_bits + fiber_count / 2 * np.log2(np.maximum(gram.diagonal(), 1e-9)).sum()
        if bits < best_bits:
            best_bits = bits
            best_count = index + 1
    return tuple(vectors[:best_count])


def _choose_matrix(values: Array, axis: int, step: float, *, may_skip: bool) -> AxisTransform:
    """Choose the DCT, the SVD or, if `may_skip`, no transform for an axis."""
    length = values.shape[axis]
    if length == 1:
        return NO_TRANSFORM
    fibers = _sample_fibers(values, axis)
    scale = values.size / fibers.size
    components = apply_matrix(fibers, 0, DCT)
    costs = [(estimate_bits(components, step) * scale, DCT)]
    if may_skip:
        costs.append((estimate_bits(fibers, step) * scale, NO_TRANSFORM))
    fiber_count = values.size // length
    if length <= min(MAX_SVD_LENGTH, fiber_count // 4) and (
        vectors := _fit_singular_vectors(components / np.float32(step), fiber_count)
    ):
        svd = AxisTransform(TransformType.MATRIX, 0, vectors)
        vector_bits = (np.log2(np.abs(np.concatenate(vectors)) + 0.5) + 3).sum()
        costs.append((estimate_bits(apply_matrix(fibers, 0, svd), step) * scale + vector_bits, svd))
    return min(costs, key=lambda cost: cost[0])[1]


def _make_wavelet(length: int) -> AxisTransform:
    level_count = (length // 2).bit_length() - 1
    return AxisTransform(TransformType.WAVELET, level_count) if level_count > 0 else NO_TRANSFORM


def _apply_wavelet(values: Array, transforms: list[AxisTransform]) -> Array:
    coefficients = values.copy()
    level_counts = (transforms[0].level_count, transforms[1].level_count)
    transform_wavelet(coefficients.reshape(-1, *values.shape[-2:]), level_counts, is_inverse=False)
    return coefficients


def transform_block(
    values: Array, step: float, *, is_folded: bool, has_wavelet: bool | None = None
) -> tuple[tuple[AxisTransform, ...], Array]:
    """Choose the transforms of float32 `values`[*stack, row, column], and return them with the coefficients.

    `has_wavelet` fixes whether planes get the wavelet or matrices. The rows of a folded plane are not transformed.
    """
    *stack_shape, height, width = values.shape
    wavelets = [NO_TRANSFORM if is_folded else _make_wavelet(height), _make_wavelet(width)]
    coefficients = _apply_wavelet(values, wavelets)
    transforms = [NO_TRANSFORM] * len(stack_shape)
    for axis in reversed(range(len(stack_shape))):
        transforms[axis] = _choose_matrix(coefficients, axis, step, may_skip=True)
        if transforms[axis].transform_type == TransformType.MATRIX:
            coefficients = apply_matrix(coefficients, axis, transforms[axis])
    planes = coefficients.reshape(-1, height, width)
    level_counts = (wavelets[0].level_count, wavelets[1].level_count)
    if has_wavelet is None:
        has_wavelet = is_folded or not _prefers_dct(planes, level_counts, step)
    if has_wavelet:
        return (*transforms, *wavelets), coefficients
    transform_wavelet(planes, level_counts, is_inverse=True)
    for axis in (-1, -2):
        coefficients = apply_matrix(coefficients, coefficients.ndim + axis, DCT)
    return (*transforms, DCT, DCT), coefficients


def _compare_dct(planes: Array, wavelet_bits: float, step: float) -> float:
    """Return the estimated size of `planes` under the DCT, over `wavelet_bits`."""
    return estimate_bits(apply_matrix(apply_matrix(planes, 2, DCT), 1, DCT), step) / (wavelet_bits + 1e-9)


def _prefers_dct(planes: Array, level_counts: tuple[int, int], step: float) -> bool:
    """Compare a sample of wavelet-transformed `planes` with their DCT. A crop of large planes is tried first."""
    _, height, width = planes.shape
    sampled = planes[:: -(-planes.size // _MAX_SAMPLED_COUNT)][: max(_MAX_SAMPLED_COUNT // (height * width), 1)].copy()
    wavelet_bits = estimate_bits(sampled, step)
    transform_wavelet(sampled, level_counts, is_inverse=True)
    if min(height, width) >= 2 * _CROP_SIDE:
        crop = sampled[:, (height - _CROP_SIDE) // 2 :, (width - _CROP_SIDE) // 2 :][:, :_CROP_SIDE, :_CROP_SIDE].copy()
        crop_bits = estimate_bits(_apply_wavelet(crop, [_make_wavelet(_CROP_SIDE)] * 2), step)
        if _compare_dct(crop, crop_bits, step) > _MAX_CROP_RATIO:
            return False
    return _compare_dct(sampled, wavelet_bits, step) * _DCT_DISCOUNT < 1
