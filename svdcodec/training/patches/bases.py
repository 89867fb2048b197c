"""Train one basis: its scan order, its V, and each column's context columns."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.model import CONTEXT_COLUMN_COUNT, PATCH_SIZES, SECONDARY_TRANSFORM_SIZES
from svdcodec.training.patches.constants import get_frequencies, make_dct_basis

HISTORY_LENGTH = 5
INITIAL_TEXTURES = [
    *((index / 18, 12) for index in range(19)),
    *((index / 7, 3) for index in range(8)),
    *((0, 50), (0.1, 50), (1, 1), (0, 1.6)),
]
"""For bases 1 to 31: a direction, in units of 45°, and an elongation."""
CORRELATION_LENGTH = 4
SPARSITY = 0.3
"""The weight of a coefficient's own energy, against its row's and column's, in the variance that V is fitted to."""
NEWTON_STEP_COUNT = 3


def _compute_newton_rotation(coefficients: Array) -> Array:
    """Return an orthogonal matrix: a Newton step on all Jacobi angles, towards the fewest bits for these rows."""
    energies = coefficients * coefficients
    column_profile = np.expm1(np.log1p(energies).mean(0)) + 1e-3
    relative_energies = energies / column_profile
    row_profile = np.minimum(relative_energies, 100 * relative_energies.mean()).mean(1, keepdims=True)
    weights = 1 / (0.15 + SPARSITY * energies + (1 - SPARSITY) * (row_profile * column_profile))
    gradient = (weights * coefficients).T @ coefficients
    curvature = weights.T @ energies
    curvature = curvature - curvature.diagonal()[:, None]
    angles = (gradient - gradient.T) / (np.abs(curvature + curvature.T) + 0.05 * len(coefficients) + 150)
    angles /= max(1, np.linalg.norm(angles, 2) / 0.5)
    identity = np.eye(len(angles))
    return np.linalg.solve(identity - angles / 2, identity + angles / 2)


def _compute_texture_covariance(size_index: int, direction: float, elongation: float) -> Array:
    """Return the covariance of the DCT coefficients of a stationary, directional texture."""
    y, x = get_frequencies(size_index)
    dy = y[:, None] - y
    dx = x[:, None] - x
    cos = np.cos(direction * np.pi / 4)
    sin = np.sin(direction * np.pi / 4)
    distances = np.hypot((dx * cos + dy * sin) / elongation, dy * cos - dx * sin)
    dct_basis = make_dct_basis(PATCH_SIZES[size_index])
    transform = np.kron(dct_basis, dct_basis)
    return transform @ np.exp(-distances / CORRELATION_LENGTH) @ transform.T


def _compute_eigenvectors(covariance: Array) -> Array:
    """Return them as columns, by descending eigenvalue."""
    return np.linalg.eigh(covariance)[1][:, ::-1]


class BasisTrainer:
    """Basis 0 starts as the plain DCT, and each other one as the SVD of a directional texture."""

    def __init__(self, size_index: int, basis_index: int) -> None:
        self.size_index = size_index
        self.secondary_size = min(SECONDARY_TRANSFORM_SIZES[size_index], PATCH_SIZES[size_index] ** 2 - 1)
        self.history: list[Array] = []
        u, v = get_frequencies(size_index)
        self.scan_order = np.argsort(u * u + v * v, kind="stable")[1:]
        """Raster indices of the AC coefficients."""
        self.v = np.eye(self.secondary_size)
        if basis_index:
            covariance = _compute_texture_covariance(size_index, *INITIAL_TEXTURES[basis_index - 1])
            self.scan_order = 1 + np.argsort(-covariance.diagonal()[1:])
            leading = self.scan_order[: self.secondary_size]
            self.v = _compute_eigenvectors(covariance[np.ix_(leading, leading)])
        self.context_columns = self._choose_context_columns(np.zeros((0, self.secondary_size)))

    def _project(self, rows: Array) -> Array:
        return rows[:, self.scan_order[: self.secondary_size]] @ self.v.astype(np.float32)

    def _measure_significance(self, rows: Array) -> Array:
        """Return how often each DCT coefficient is worth coding, smoothed over nearby frequencies."""
        frequencies = np.minimum(rows * rows, 1).mean(0)
        u, v = get_frequencies(self.size_index)
        kernel = np.exp(-((u[:, None] - u) ** 2 + (v[:, None] - v) ** 2) / 2.0)[:, 1:]
        return frequencies * len(rows) + 300 * (kernel @ frequencies[1:]) / kernel.sum(1)

    def _restart(self, rows: Array) -> None:
        self.scan_order = 1 + np.argsort(-self._measure_significance(rows)[1:])
        leading = rows[:, self.scan_order[: self.secondary_size]]
        normalized = leading / np.sqrt(np.minimum(leading * leading, 400).mean(1, keepdims=True) + 0.15)
        gram = normalized.T @ normalized
        self.v = _compute_eigenvectors(gram + np.diag(gram.diagonal()) * self.secondary_size / len(rows))

    def _refine(self, rows: Array) -> None:
        trailing = self.scan_order[self.secondary_size :]
        trailing[:] = trailing[np.argsort(-self._measure_significance(rows)[trailing])]
        for _ in range(NEWTON_STEP_COUNT):
            self.v = self.v @ _compute_newton_rotation(self._project(rows))

    def train(self, new_rows: Array, is_restart: bool) -> None:
        """`new_rows` is [patch, DCT coefficient], in quantizer steps. A restart takes V from a fresh SVD."""
        self.history = [*self.history[-(1 if is_restart else HISTORY_LENGTH) :], new_rows.astype(np.float16)]
        rows = np.concatenate(self.history).astype(np.float32)
        if len(rows) < (4 if is_restart else 1) * self.secondary_size:
            return
        if is_restart:
            self._restart(rows)
        else:
            self._refine(rows)
        coefficients = self._project(rows)
        column_order = np.argsort(-np.log1p(coefficients * coefficients).mean(0))
        self.v = self.v[:, column_order]
        self.context_columns = self._choose_context_columns(coefficients[:, column_order])

    def _choose_context_columns(self, coefficients: Array) -> Array:
        """Return each column's earlier columns that are nearest in frequency, or most correlated in magnitude."""
        leading = slice(self.secondary_size)
        centres = np.column_stack(get_frequencies(self.size_index))[self.scan_order].astype(float)
        centres[leading] = (self.v**2).T @ centres[leading]
        scores = 0.1 / (1 + ((centres[:, None] - centres) ** 2).sum(2))
        if len(coefficients):
            log_energies = np.log1p(coefficients * coefficients)
            log_energies -= log_energies.mean(0)
            # The coefficient count and the mean magnitude already explain two directions.
            explained = _compute_eigenvectors(log_energies.T @ log_energies)[:, :2]
            log_energies -= log_energies @ explained @ explained.T
            log_energies /= np.linalg.norm(log_energies, axis=0) + 1e-6
            confidence = len(coefficients) / (len(coefficients) + 1000)
            scores[leading, leading] += log_energies.T @ log_energies * confidence
        is_earlier = np.tri(len(scores), k=-1)
        columns = np.argsort(np.where(is_earlier, -scores, np.inf), 1, kind="stable")[:, :CONTEXT_COLUMN_COUNT]
        columns[columns >= np.arange(len(scores))[:, None]] = 0
        return columns
