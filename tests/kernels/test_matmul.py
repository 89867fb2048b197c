"""Matrix kernels against numpy."""

import numpy as np
import pytest

from svdcodec.kernels.jit import kernel
from svdcodec.kernels.matmul import matmul, mix_planes, multiply_matrices, pack_int16_pairs, transform_2d


@pytest.mark.parametrize(("row_count", "depth", "column_count"), [(1, 1, 1), (9, 0, 3), (13, 7, 300)])
def test_multiply_matrices_accumulates_in_ascending_order(row_count, depth, column_count):
    random = np.random.default_rng(0)
    a = random.standard_normal((row_count, depth), np.float32)
    b = random.standard_normal((depth, column_count), np.float32)
    expected = sum(map(np.outer, a.T, b, strict=True), np.zeros((row_count, column_count), np.float32))
    np.testing.assert_array_equal(multiply_matrices(a, b), expected)


def test_mix_planes_matches_a_weighted_sum():
    random = np.random.default_rng(0)
    matrix = random.standard_normal((2, 3), np.float32)
    planes = random.standard_normal((3, 4, 32), np.float32)
    output = np.empty((2, 4, 32), np.float32)
    mix_planes(matrix, planes, output)
    np.testing.assert_array_equal(output, sum(matrix[:, k, None, None] * planes[k] for k in range(3)))


@kernel
def run_transform_2d(a, basis, size, scratch):
    transform_2d(a, (0, 32), 1, (size, size), basis, 0, size, scratch)


@pytest.mark.parametrize("size", [8, 16, 32])
def test_transform_2d_matches_two_products(size):
    a, basis = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    scratch = np.zeros((64, 32), np.float32)
    run_transform_2d(a, basis, size, scratch)
    window = np.s_[:size, :size]
    np.testing.assert_allclose(scratch[window], basis[window].T @ a[window] @ basis[window], atol=1e-3)


@kernel
def run_matmul(a, b, output):
    (row_count, depth), column_count = a.shape, b.shape[1]
    matmul(a, (0, depth), 1, b, (0, column_count), output, (0, column_count), (row_count, depth, column_count))


def test_matmul_of_int16_pairs_is_exact():
    random = np.random.default_rng(0)
    a = random.choice([-32768, -1, 0, 32767, 1234], (16, 6))
    b = random.integers(-10000, 10000, (6, 32))
    output = np.empty((16, 32), np.int32)
    run_matmul(pack_int16_pairs(a), pack_int16_pairs(b.T).T.copy(), output)
    np.testing.assert_array_equal(output, a @ b)
