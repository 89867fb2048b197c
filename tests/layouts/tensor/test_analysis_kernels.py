"""The encoder's kernels against plain numpy."""

import itertools

import numpy as np
import pytest
from support.blocks import make_field

from svdcodec.layouts.tensor.analysis.guide_fit import fit_guide
from svdcodec.layouts.tensor.analysis.least_squares import compute_grams, quantize_solutions, select_variables
from svdcodec.layouts.tensor.analysis.predictor_fit import fit_predictor
from svdcodec.layouts.tensor.analysis.transform_choice import estimate_bits
from svdcodec.layouts.tensor.analysis.trellis import quantize_trellis
from svdcodec.layouts.tensor.axis_basis import build_dct_basis
from svdcodec.layouts.tensor.coding.state import STATE_TRANSITIONS
from svdcodec.layouts.tensor.predictor import TAPS
from svdcodec.layouts.tensor.wavelet import transform_wavelet


def find_least_error(row):
    """Return the least squared error over all paths through the trellis. A NaN takes parity 0 for nothing."""
    indices = np.arange(-20, 21)
    errors = []
    for parities in itertools.product((0, 1), repeat=len(row)):
        state = 0
        error = 0
        for value, parity in zip(row, parities, strict=True):
            candidates = (2 * indices - np.sign(indices) * (state % 2))[indices % 2 == parity]
            error += (np.inf if parity else 0) if np.isnan(value) else np.min((candidates - value) ** 2)
            state = STATE_TRANSITIONS[state, parity]
        errors.append(error)
    return min(errors)


def test_trellis_finds_the_best_path():
    rows = np.random.default_rng(0).uniform(3, 20, (1, 11, 7)).astype(np.float32)
    rows[0, ::2, 3] = np.nan
    errors = np.nansum((quantize_trellis(rows, 1, 0) - rows) ** 2, 2)[0]
    np.testing.assert_allclose(errors, list(map(find_least_error, rows[0])), rtol=1e-5)


@pytest.mark.parametrize(("shape", "level_counts"), [((2, 37, 70), (3, 5)), ((1, 9, 2), (4, 1)), ((1, 1, 33), (0, 2))])
def test_wavelet_inverts_and_compacts_a_constant(shape, level_counts):
    original = make_field(shape).astype(np.float32)
    planes = original.copy()
    transform_wavelet(planes, level_counts, is_inverse=False)
    transform_wavelet(planes, level_counts, is_inverse=True)
    np.testing.assert_allclose(planes, original, atol=1e-5)
    planes[:] = 1
    transform_wavelet(planes, level_counts, is_inverse=False)
    low_height, low_width = (-(-length >> count) for length, count in zip(shape[1:], level_counts, strict=True))
    expected = np.zeros(shape)
    expected[:, :low_height, :low_width] = 2 ** (sum(level_counts) / 2)
    np.testing.assert_allclose(planes, expected, atol=1e-4)


@pytest.mark.parametrize("length", [1, 2, 7, 512])
def test_dct_basis_matches_cosines(length):
    expected = np.cos(np.pi * np.outer(range(length), np.arange(length) + 0.5) / length) * np.sqrt(2 / length)
    expected[0] /= np.sqrt(2)
    np.testing.assert_allclose(build_dct_basis(length), expected, atol=1e-12)


def test_estimate_bits_approximates_the_log_energy():
    values = np.random.default_rng(0).laplace(0, 8, 3200).astype(np.float32)
    assert estimate_bits(values, 2) == pytest.approx(np.log2(1 + (values / 2) ** 2).sum() / 2, rel=0.03)


def test_regression_selects_and_rounds_the_true_weights():
    rows = np.random.default_rng(0).normal(size=(5000, 7))
    weights = [0, 0.7, 0, -1.3, 0, 0.25]
    rows[:, -1] = rows[:, :-1] @ weights + 0.1 * rows[:, -1]
    gram = compute_grams(rows)
    assert select_variables(gram, 0.01).tolist() == [1, 3, 5]
    np.testing.assert_allclose(quantize_solutions(gram[None], 5000).dequantize()[0], weights, atol=0.01)


def test_guide_finds_a_period():
    random = np.random.default_rng(0)
    values = np.tile(random.integers(-999, 999, (5, 30, 30), np.int32), (60, 1, 1))
    lags, weights = fit_guide(values, None, (300,))
    assert weights.dequantize()[0][lags % 5 == 0].sum() == pytest.approx(1, abs=0.05)


def test_predictor_finds_a_shift():
    texture = np.random.default_rng(0).integers(-999, 999, (41, 42), np.int32)
    predictor, errors = fit_predictor(np.stack([texture[:40, :40], texture[1:, 2:]]), None, (2,), 1)
    strongest_tap = predictor.taps[np.abs(predictor.tap_weights.dequantize()[-1, :-3]).argmax()]
    assert TAPS[strongest_tap].tolist() == [1, 1, 2]
    assert np.median(errors) < 100
