"""Encode a stream of integer planes, fitting each plane's parameters by least squares."""

import math

import numpy as np

from svdcodec.base.arrays import Array, sample_grid_positions
from svdcodec.entropy import rans
from svdcodec.entropy.integer_planes import (
    ACTIVITY,
    BASE_LAYER,
    CURRENT,
    CURRENT_ERROR,
    DIGIT_BITS,
    GROUP_BY_SCALE_TAP,
    MAX_DIGIT_COUNT,
    NEIGHBOR_WEIGHT,
    PARAMETER_COUNT,
    PREDICTION_TAPS,
    PREDICTION_WEIGHTS,
    SCALE_TAP_GROUPS,
    SCALE_TAPS,
    SCALE_WEIGHT_INDICES,
    TABLE_SET,
    TABLE_SET_COUNT,
    ContextPlanes,
    code_integer_planes,
    code_plane,
    get_scale_weights,
)
from svdcodec.entropy.tables import MAGNITUDE_BUCKET_COUNT, RESIDUAL_TABLE_OFFSET
from svdcodec.format.byte_io import encode_varints

MAX_FIT_SAMPLE_COUNT = 6000
MIN_FIT_SAMPLE_COUNT = 64
SAMPLES_PER_FIT = 1 << 14
"""Smaller planes share their parameters, since a fit would take longer than their coding."""
NEIGHBOR_WEIGHT_CANDIDATES = np.array([0, 2, 4, 6, 9])
PREDICTION_WEIGHT_BITS = 100
"""The approximate cost of new prediction weights."""


def _gather_taps(context: ContextPlanes, positions: Array, taps: Array | list[tuple[int, int, int]]) -> Array:
    """Return [tap, position]."""
    return context.buffers.take(context.get_offsets(np.asarray(taps))[:, None] + positions)


def _sample_unmasked_positions(context: ContextPlanes) -> Array:
    height, width = context.shape
    count = max(MAX_FIT_SAMPLE_COUNT // 3, min(MAX_FIT_SAMPLE_COUNT, height * width // 8))
    rows, columns = sample_grid_positions(count, height, width)
    positions = np.sort(rows * context.buffers.shape[2] + columns)
    return positions[_gather_taps(context, positions, [(ACTIVITY, 0, 0)])[0] >= 0]


def _fit_prediction_weights(context: ContextPlanes, positions: Array, previous_weights: Array) -> Array:
    """Return the cheapest of zero weights, the previous weights and a new fit."""
    features = _gather_taps(context, positions, PREDICTION_TAPS)
    targets = _gather_taps(context, positions, [(CURRENT, 0, 0)])[0]
    features = (features - (PREDICTION_TAPS[:, :1] == BASE_LAYER) * features[-1])[:-1].astype(float)
    magnitudes = np.abs(features[:6]).mean(0)
    scales = abs_errors = magnitudes + magnitudes.mean() / 8 + 0.1
    for _ in range(2):  # reweighting by the first fit's errors allows for their heavy tails
        weighted_features = features / (scales * abs_errors)
        gram = weighted_features @ features.T
        gram += np.diag(gram.diagonal() * 5 / len(positions) + 1e-3)
        fitted_weights = np.rint(64 * np.linalg.solve(gram, weighted_features @ targets)).clip(-200, 200)
        abs_errors = np.abs(targets - fitted_weights / 64 @ features) + magnitudes / 2 + 0.5
    candidates = np.array([np.zeros(len(previous_weights)), previous_weights, fitted_weights])
    errors = np.abs(targets - np.rint(candidates / 64 @ features)) / (magnitudes + magnitudes.mean() / 2 + 0.1)
    bits = np.log2(errors.mean(1) + 1e-3) * min(1, 2 * np.abs(targets).mean()) * np.prod(context.shape)
    return candidates[np.argmin(bits + np.array([0, 0, PREDICTION_WEIGHT_BITS]))]


def _fit_scale_weights(features: Array, errors: Array, mean_error: np.float32) -> Array:
    """Return the weight indices that maximize the likelihood of geometrically distributed `errors`."""
    weights = mean_error / len(features) / (features.mean(1) + np.float32(1e-3) * mean_error)
    for _ in range(12 if np.count_nonzero(errors) > 30 else 0):  # multiplicative updates keep the weights positive
        scales = weights @ features + np.float32(1e-4)
        weights *= (features @ (errors / (scales * (scales + 1))) + 1) / (features @ (1 / (scales + 1)) + 1)
    return np.rint(2 * np.log2(weights + 1e-9) + 30).clip(0, 63).astype(int) * features.any(1)


class _ParameterFitter:
    def __init__(self, tables: Array) -> None:
        self.tables = tables
        self.plane_count = 0
        cumulative = tables[RESIDUAL_TABLE_OFFSET:].ravel()
        entry_count = TABLE_SET_COUNT * MAGNITUDE_BUCKET_COUNT * rans.TOKEN_COUNT
        frequencies = np.diff(cumulative[: entry_count + 1]) & rans.PROBABILITY_MASK
        self.log_frequencies = np.log2(frequencies, dtype=np.float32).reshape(TABLE_SET_COUNT, -1)

    def fit_parameters(self, context: ContextPlanes, previous_parameters: Array) -> Array:
        plane_index = self.plane_count
        self.plane_count += 1
        fit_interval = 1 + min(plane_index // 8, SAMPLES_PER_FIT // math.prod(context.shape), 7)
        if plane_index % fit_interval:
            return previous_parameters
        parameters = previous_parameters.copy()
        positions = _sample_unmasked_positions(context)
        if len(positions) >= MIN_FIT_SAMPLE_COUNT:
            parameters[PREDICTION_WEIGHTS] = _fit_prediction_weights(context, positions, parameters[PREDICTION_WEIGHTS])
        if len(positions):
            code_plane(rans.create_encoder(0), context, parameters, self.tables, errors_only=True)
            self._fit_distribution(context, positions, parameters)
        return parameters

    def _fit_distribution(self, context: ContextPlanes, positions: Array, parameters: Array) -> None:
        group_starts = np.searchsorted(GROUP_BY_SCALE_TAP, range(len(SCALE_TAP_GROUPS)))
        group_sums = np.add.reduceat(_gather_taps(context, positions, SCALE_TAPS), group_starts)
        features = np.vstack([group_sums, np.ones(len(positions), np.float32)])
        errors = _gather_taps(context, positions, [(CURRENT_ERROR, 0, 0)])[0]
        mean_error = np.float32(context.get_plane(CURRENT_ERROR).mean() + 1e-5)
        weight_indices = _fit_scale_weights(features, errors, mean_error)
        neighbor_errors = _gather_taps(context, positions, [(CURRENT_ERROR, 0, -1), (CURRENT_ERROR, 0, 1)]).mean(0)
        scales = get_scale_weights(weight_indices) @ features
        fractions = (NEIGHBOR_WEIGHT_CANDIDATES[:, None] / 16).astype(np.float32)
        candidate_scales = scales + (neighbor_errors - scales) * fractions
        buckets = (4 * np.log2(candidate_scales + 2.0**-11) + 44).astype(int).clip(0, MAGNITUDE_BUCKET_COUNT - 1)
        tokens = np.searchsorted(rans.TOKEN_BASES, errors, "right") - 1
        log_likelihoods = self.log_frequencies.take(rans.TOKEN_COUNT * buckets + tokens, 1).sum(2)
        both_parities = log_likelihoods + log_likelihoods[:, :1]  # even columns have a neighbour weight of 0
        table_set, candidate_index = np.unravel_index(both_parities.argmax(), both_parities.shape)
        parameters[SCALE_WEIGHT_INDICES] = weight_indices
        parameters[TABLE_SET] = table_set
        parameters[NEIGHBOR_WEIGHT] = NEIGHBOR_WEIGHT_CANDIDATES[candidate_index]


def _split_into_digits(values: Array) -> list[Array]:
    """Return signed digits of DIGIT_BITS, the most significant first."""
    digits = list[Array]()
    half_base = 1 << DIGIT_BITS - 1
    while len(digits) < MAX_DIGIT_COUNT and values.any():
        if -half_base <= values.min() and values.max() < half_base:
            digits.insert(0, values)
            break
        values = values.astype(np.int64, copy=False)
        digits.insert(0, ((values + half_base) & 2 * half_base - 1) - half_base)
        values = (values - digits[0]) >> DIGIT_BITS
    return digits


def encode_integer_planes(
    values: Array, tables: Array, base_layer: Array | None = None, mask: Array | None = None
) -> bytes:
    """`values` is [band, row, column], and zero wherever `mask` is set."""
    digits = _split_into_digits(values)
    if not digits:
        return encode_varints(0)
    encoder = rans.create_encoder(len(digits) * (values.size + len(values) * PARAMETER_COUNT))
    fitter = _ParameterFitter(tables)
    code_integer_planes(encoder, np.array(digits, np.int32), tables, base_layer, mask, fitter.fit_parameters)
    return encode_varints(len(digits)) + b"".join(rans.flush_encoder(encoder))
