"""Linear regression on Gram matrices, whose last variable is the target."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.kernels.jit import kernel
from svdcodec.layouts.tensor.predictor import MAX_WEIGHT_EXPONENT, WeightMatrix

_MAX_WEIGHT = 1 << 10
_MIN_ENERGY = 1e-9
_EXTRA_RIDGE = 1e-4


def compute_grams(rows: Array) -> Array:
    """Return the float64 Gram matrices of `rows`[..., observation, variable], made safely positive definite."""
    grams = (np.swapaxes(rows, -1, -2) @ rows).astype(np.float64)
    diagonals = np.einsum("...ii->...i", grams)
    diagonals += diagonals * (np.finfo(rows.dtype).eps * (32 if rows.dtype == np.float32 else 1024)) + _MIN_ENERGY
    return grams


def take_variables(grams: Array, variables: Array) -> Array:
    """Return the Gram matrices of `variables` and the target."""
    indices = np.append(variables, grams.shape[-1] - 1)
    return grams[..., indices[:, None], indices]


def solve_grams(grams: Array) -> Array:
    """Return the weights that predict the target, followed by -1."""
    weights = np.full(grams.shape[:-1], -1.0)
    weights[..., :-1] = np.linalg.solve(grams[..., :-1, :-1], grams[..., :-1, -1:])[..., 0]
    return weights


def compute_energies(grams: Array, weights: Array) -> Array:
    """Return the residual energies under weights as `solve_grams` gives them."""
    return np.maximum(((grams @ weights[..., None])[..., 0] * weights).sum(-1), _MIN_ENERGY)


@kernel
def _eliminate_variables(inverse: Array, min_gain: float, is_kept: Array) -> None:
    target = len(inverse) - 1
    while True:
        weakest = -1
        weakest_gain = min_gain
        for variable in range(target):
            if is_kept[variable]:
                gain = inverse[target, variable] ** 2 / (inverse[variable, variable] * inverse[target, target])
                if gain < weakest_gain:
                    weakest = variable
                    weakest_gain = gain
        if weakest < 0:
            return
        is_kept[weakest] = False
        for row in range(len(inverse)):
            if row == target or is_kept[row]:
                factor = inverse[row, weakest] / inverse[weakest, weakest]
                for column in range(len(inverse)):
                    inverse[row, column] -= factor * inverse[weakest, column]


def select_variables(gram: Array, min_gain: float) -> Array:
    """Drop variables one at a time, while that raises the residual energy by less than the fraction `min_gain`."""
    is_kept = np.ones(len(gram) - 1, bool)
    _eliminate_variables(np.ascontiguousarray(np.linalg.inv(gram)), min_gain, is_kept)
    return np.flatnonzero(is_kept)


@kernel
def _round_weights(weights: Array, factors: Array, units: Array, integers: Array) -> None:
    """Round each row of `weights` in place, so that later weights make up for the errors of earlier ones."""
    for row in range(len(integers)):
        for column in range(len(units)):
            weight = weights[row, column]
            for earlier in range(column):
                error = weights[row, earlier] - integers[row, earlier] * units[earlier]
                weight += error * factors[row, earlier, column] / factors[row, column, column]
            integers[row, column] = np.rint(min(max(weight, -_MAX_WEIGHT), _MAX_WEIGHT) / units[column])


def _factorize_grams(grams: Array) -> tuple[Array, Array]:
    """Return the matrices, with more on their diagonals if rounding made one indefinite, and their inputs' factors."""
    while True:
        try:
            return grams, np.linalg.cholesky(grams[:, -2::-1, -2::-1])[:, ::-1, ::-1].copy()
        except np.linalg.LinAlgError:
            grams = grams * (1 + _EXTRA_RIDGE * np.eye(grams.shape[1]))


def quantize_solutions(grams: Array, sample_count: float) -> WeightMatrix:
    """Solve `grams`[row, n + 1, n + 1]. Each weight's rounding costs about a bit in `sample_count` samples."""
    grams, factors = _factorize_grams(grams)
    weights = solve_grams(grams)
    sensitivities = (factors.diagonal(0, 1, 2) ** 2 / compute_energies(grams, weights)[:, None]).mean(0)
    exponents = np.ceil(np.log2(sensitivities * sample_count / 12) / 2).clip(0, MAX_WEIGHT_EXPONENT).astype(np.int64)
    integers = np.zeros(factors.shape[:2], np.int64)
    _round_weights(weights, factors, np.exp2(-exponents), integers)
    return WeightMatrix(integers, exponents)
