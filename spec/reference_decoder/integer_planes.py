"""entropy.md, "Integer planes"."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from spec.reference_decoder.conventions import Array, ByteReader, get_shifted_view
from spec.reference_decoder.rans import RansDecoder, get_magnitude_bucket

MARGIN = 3
"""The padding on every side of a plane."""
PARAMETER_COUNT = 29
DIGIT_BASE = 2**17

SCALE_TAPS = (
    [(-1, 0)],
    [(-1, -1), (-1, 1)],
    [(-1, -3), (-1, -2), (-1, 2), (-1, 3), (-2, -2), (-2, -1), (-2, 0), (-2, 1), (-2, 2), (-3, 0)],
    [(0, 0)],
    [(-1, 0), (0, -1), (0, 1), (1, 0), (1, -1), (1, 1)],
    [(0, 0)],
)
PREDICTOR_TAPS = (
    [(0, -1), (0, -2), (-1, 0), (-1, -1), (-1, 1), (-2, 0)],
    [(0, 0), (0, -1), (-1, 0), (-1, -1), (-1, 1), (0, 1), (1, 0)],
    [(0, 0), (0, -1), (-1, 0)],
    [(0, -1), (-1, 0), (0, 1), (1, 0), (0, 0)],
)


class PlaneParameters(NamedTuple):
    predictor_weights: Array
    scale_weights: list[np.float32]
    table_set: int
    neighbor_weight: np.float32


def interpret_parameters(parameters: Array) -> PlaneParameters:
    return PlaneParameters(
        predictor_weights=np.append(parameters[:20], -sum(parameters[16:20])).astype(np.float32) / 64,
        scale_weights=[np.float32((2 + p % 2) * 2.0 ** (p // 2 - 16) if p else 0) for p in parameters[20:27]],
        table_set=parameters[27],
        neighbor_weight=np.float32(parameters[28] / 32),
    )


def get_view(padded_plane: Array, dy: int = 0, dx: int = 0) -> Array:
    return get_shifted_view(padded_plane, MARGIN, dy, dx)


def read_integers(reader: ByteReader, base_layer: Array, mask: Array) -> Array:
    """Return int64 [band, row, column], the shape of `base_layer` (float32) and of `mask` (bool)."""
    band_count, height, width = mask.shape
    integers = np.zeros(mask.shape, np.int64)
    digit_count = reader.read_varint()
    if not digit_count:
        return integers
    stream = RansDecoder(reader.read_remaining())
    parameters = np.zeros(PARAMETER_COUNT, int)
    delta_tables = [1168] * PARAMETER_COUNT
    zero_plane = np.zeros((height + 2 * MARGIN, width + 2 * MARGIN), np.float32)
    planes = [zero_plane, zero_plane]
    errors = zero_plane
    for _, band in product(range(digit_count), range(band_count)):
        deltas = [stream.read_value(table) for table in delta_tables]
        delta_tables = [1166 if delta else 1158 for delta in deltas]
        parameters += deltas
        plane, errors = read_plane(
            stream, interpret_parameters(parameters), planes, errors, base_layer[band], mask[band]
        )
        planes = [plane, planes[0]]
        integers[band] = integers[band] * DIGIT_BASE + get_view(plane).astype(np.int64)
    stream.check_end()
    return integers


def read_plane(
    stream: RansDecoder,
    parameters: PlaneParameters,
    previous_planes: list[Array],
    previous_errors: Array,
    base_layer: Array,
    mask: Array,
) -> tuple[Array, Array]:
    """Return a plane and the magnitudes of its errors. Both are padded, as the previous ones are."""
    plane = np.zeros_like(previous_errors)
    errors = np.zeros_like(previous_errors)
    base = np.pad(base_layer, MARGIN, "edge")
    activity = abs(get_view(base, 0, 1) - get_view(base, 0, -1)) + abs(get_view(base, 1, 0) - get_view(base, -1, 0))
    scale_sources = (errors, errors, errors, previous_errors, previous_errors, np.pad(activity, MARGIN))
    # These are views, so they follow `errors` and `plane` as those are filled.
    scale_terms = [
        (get_view(source, *offset), parameters.scale_weights[group])
        for group, source in enumerate(scale_sources)
        for offset in SCALE_TAPS[group]
    ]
    predictors = [
        get_view(source, *offset)
        for source, offsets in zip((plane, *previous_planes, base), PREDICTOR_TAPS, strict=True)
        for offset in offsets
    ]
    weights = parameters.predictor_weights
    neighbor_weight = parameters.neighbor_weight
    for y, is_masked in enumerate(mask):
        scale = sum((term[y] * weight for term, weight in scale_terms), start=parameters.scale_weights[6])
        row_errors = np.zeros(len(is_masked), int)
        for columns in (np.s_[::2], np.s_[1::2]):
            buckets = get_magnitude_bucket(np.where(is_masked, 0, scale))[columns]
            row_errors[columns] = [stream.read_value(896 + 112 * parameters.table_set + bucket) for bucket in buckets]
            get_view(errors)[y] = np.abs(row_errors)
            neighbor_errors = get_view(errors, 0, -1)[y] + get_view(errors, 0, 1)[y]
            scale = scale * (1 - 2 * neighbor_weight) + neighbor_errors * neighbor_weight
        partial_prediction: Any = sum(predictors[i][y] * weights[i] for i in range(2, 21))
        for x, error in enumerate(row_errors.tolist()):
            prediction = partial_prediction[x] + weights[1] * predictors[1][y, x] + weights[0] * predictors[0][y, x]
            is_unpredicted = abs(prediction) > 65535 or is_masked[x]
            plane[y + MARGIN, x + MARGIN] = error if is_unpredicted else error + np.rint(prediction)
    return plane, errors
