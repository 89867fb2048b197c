"""tensor_layer.md: the order of a layer's samples, their prediction, and the network's inputs."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from spec.reference_decoder.conventions import Array
from spec.reference_decoder.rans import RansDecoder
from spec.reference_decoder.tensor_network import LANE_COUNT, BitReader, Network, SymbolReader, compute_log2

CLOSED_LOOP = 1
TRELLIS = 2
TRANSFORM = 3
MAX_MAGNITUDE = 2**29 - 1
TAPS = [
    (source, dy, dx)
    for source, radius in enumerate((3, 2, 2))
    for dy in range(-radius, radius + 1)
    for dx in range(-radius, radius + 1)
    if (dy, dx) != (0, -1) and (source > 0 or (dy <= 0 and dx + 2 * dy < 0))
]
NEXT_STATES = np.array([[0, 5, 1, 6, 2, 4, 3, 7], [2, 7, 3, 4, 0, 6, 1, 5]], np.int32)


@dataclass
class Layer:
    """The header's fields for a layer."""

    layer_type: int
    training_interval: int
    extents: list[tuple[int, int]]
    step: int = 2
    minimum: int = -MAX_MAGNITUDE
    maximum: int = MAX_MAGNITUDE
    taps: list[tuple[int, int, int]] = field(default_factory=list)
    run_length: int = 1
    tap_weights: Array = field(default_factory=lambda: np.zeros(0))
    lags: list[int] = field(default_factory=list)
    lag_weights: Array = field(default_factory=lambda: np.zeros(0))
    level_shapes: list[tuple[int, int]] = field(default_factory=list)
    """Hₗ and Wₗ for each l up to the larger level count."""

    @property
    def has_wavelet(self) -> bool:
        return len(self.level_shapes) > 1

    @property
    def model_name(self) -> str:
        if self.layer_type == TRANSFORM:
            return "wavelet" if self.has_wavelet else "spectrum"
        return "trellis" if self.layer_type == TRELLIS else "closed_loop"


def to_float(integers: Array) -> Array:
    return integers.astype(np.float32)


def is_inside(plane: Array, y: Array, x: Array) -> Array:
    return (y >= 0) & (y < plane.shape[0]) & (x >= 0) & (x < plane.shape[1])


def look_up(plane: Array, y: Array, x: Array) -> Array:
    """Return the plane's samples, and 0 outside it."""
    return np.where(is_inside(plane, y, x), plane[y % plane.shape[0], x % plane.shape[1]], 0)


def get_differences(plane: Array, y: Array, x: Array, anchors: Array) -> Array:
    return np.where(is_inside(plane, y, x), to_float(look_up(plane, y, x) - anchors), 0)


def get_anchors(plane: Array, y: Array, x: Array, origin_anchor: Array | int) -> Array:
    return np.where(x > 0, plane[y, x - 1], np.where(y > 0, plane[y - 1, x], origin_anchor))


class LayerDecoder:
    def __init__(self, layer: Layer, is_skipped: Array, tokens: RansDecoder, bits: BitReader) -> None:
        self.layer = layer
        self.is_skipped = is_skipped
        self.symbols = SymbolReader(layer.model_name, tokens, bits)
        self.network = Network(layer.model_name, layer.training_interval)
        self.values = np.zeros(is_skipped.shape, np.int32)
        self.z = 0
        self.coded_plane_count = 0
        blank = np.zeros(is_skipped.shape[1:], np.float32)
        self.guide = self.history = blank
        self.residuals = self.activities = self.previous_residuals = self.previous_activities = blank
        self.first_activity: Array = np.zeros((), np.float32)
        self.states = np.zeros(len(blank), np.int32)

    def decode_planes(self) -> Array:
        for z, (height, width) in enumerate(self.layer.extents):
            if height * width == 0:
                continue
            self.z = z
            self.start_plane()
            for wavefront in range(width + 2 * height - 2):
                rows = np.array([y for y in range(height) if 0 <= wavefront - 2 * y < width], int)
                for start in range(0, len(rows), LANE_COUNT):
                    y = rows[start : start + LANE_COUNT]
                    self.decode_group(y, wavefront - 2 * y)
            self.coded_plane_count += 1
        return self.values

    def start_plane(self) -> None:
        self.previous_residuals = self.residuals
        self.previous_activities = self.activities
        self.residuals = np.zeros_like(self.history)
        self.activities = np.zeros_like(self.history)
        self.states[:] = 0
        if self.coded_plane_count:
            magnitudes = np.abs(self.previous_residuals)
            self.history = self.history + (magnitudes + 2**-20 - self.history) * max(1 / self.coded_plane_count, 0.125)
            self.first_activity = look_up(magnitudes, np.array(0), np.array(1))
        self.guide = np.zeros_like(self.history)
        for index, lag in enumerate(self.layer.lags):
            weight = self.layer.lag_weights[min(self.z, len(self.layer.lag_weights) - 1), index]
            self.guide += to_float(self.values[max(self.z - lag, 0)]) * weight
        self.guide = np.maximum(self.guide, -(2**30))

    def predict_group(self, y: Array, x: Array) -> tuple[Array, Array]:
        """Return the anchors and the predictions."""
        layer = self.layer
        zeros = np.zeros(len(y), np.float32)
        if layer.layer_type == TRANSFORM:
            return zeros.astype(np.int32), zeros
        weights = layer.tap_weights[min(-(-self.z // layer.run_length), len(layer.tap_weights) - 1)]
        sources = [self.values[self.z], self.values[self.z - 1], self.guide]
        origin_anchors = [sources[1][0, 0] if self.z else 0] * 2 + [self.guide[0, 0]]
        anchors = [get_anchors(plane, y, x, anchor) for plane, anchor in zip(sources, origin_anchors, strict=True)]

        def sum_taps(source: int) -> Array:
            terms = [
                get_differences(sources[source], y + dy, x + dx, anchors[source]) * weight
                for (tap_source, dy, dx), weight in zip(layer.taps, weights, strict=False)
                if tap_source == source
            ]
            return sum(terms[::2], zeros) + sum(terms[1::2], zeros)

        stack_term = zeros
        if self.z:
            stack_term = sum_taps(1) + to_float(anchors[1] - anchors[0]) * weights[-2]
        if self.z and layer.lags:
            stack_term = stack_term + sum_taps(2) + (anchors[2] - to_float(anchors[0])) * weights[-1]
        return anchors[0], np.clip(sum_taps(0) + to_float(anchors[0]) * weights[-3] + stack_term, -(2**30), 2**30)

    def get_parent_activities(self, y: Array, x: Array) -> Array:
        return look_up(self.activities, y // 2 + 1, x // 2 + 1)

    def find_quiet_exponent(self, y: Array, x: Array, activities: Array) -> int | None:
        largest = max(activities.max(), self.previous_activities[y, x].max())
        if self.layer.has_wavelet:
            largest = max(largest, (self.get_parent_activities(y, x) * 0.125).max())
        exponent = int(largest.view(np.int32)) >> 23
        return exponent if exponent < 121 and self.layer.layer_type != TRELLIS else None

    def decode_group(self, y: Array, x: Array) -> None:
        layer = self.layer
        anchors, predictions = self.predict_group(y, x)
        left = get_anchors(self.activities, y, x, self.first_activity)
        has_upper_right = is_inside(self.activities, y - 1, x + 1)
        activities = (left + np.where(has_upper_right, look_up(self.activities, y - 1, x + 1), left)) * 0.5
        values = np.clip(anchors + np.rint(predictions).astype(np.int32), layer.minimum, layer.maximum)
        residuals = np.zeros(len(y), np.float32)
        parities = np.zeros(len(y), int)
        is_skipped = self.is_skipped[self.z, y, x]
        lanes = np.flatnonzero(~is_skipped)
        if len(lanes):
            exponent = self.find_quiet_exponent(y[lanes], x[lanes], activities[lanes])
            if exponent is None or self.symbols.read_token(384 + min((120 - exponent) // 2, 5)):
                arrays = (array[lanes] for array in (y, x, anchors, predictions, activities))
                results = self.evaluate_group(lanes, *arrays, is_quiet=exponent is not None)
                values[lanes], residuals[lanes], parities[lanes] = results
        self.values[self.z, y, x] = values
        self.residuals[y, x] = residuals
        magnitudes = np.where(is_skipped, activities, np.abs(residuals))
        self.activities[y, x] = activities + (magnitudes + 2**-20 - activities) * 0.125
        if layer.layer_type != CLOSED_LOOP:
            self.states[y] = NEXT_STATES[parities, self.states[y]]

    def describe_subbands(self, y: Array, x: Array) -> tuple[Array, Array]:
        """Return the sums of the siblings' magnitudes, and the orientations."""
        sums = np.zeros(len(y), np.float32)
        orientations = np.zeros(len(y), np.float32)
        for (height, width), (low_height, low_width) in pairwise(self.layer.level_shapes):
            for lane in np.flatnonzero((y < height) & (x < width) & ((y >= low_height) | (x >= low_width))):
                if y[lane] < low_height:
                    orientations[lane] = 1
                    offsets = [(low_height, -low_width)]
                elif x[lane] < low_width:
                    orientations[lane] = -1
                    offsets = [(-low_height, low_width)]
                else:
                    offsets = [(-low_height, 0), (0, -low_width)]
                if low_height < height and low_width < width:
                    sums[lane] = sum(abs(look_up(self.residuals, y[lane] + dy, x[lane] + dx)) for dy, dx in offsets)
        return sums, orientations

    def compute_inputs(
        self, y: Array, x: Array, anchors: Array, predictions: Array, activities: Array, is_quiet: bool
    ) -> tuple[Array, Array, Array]:
        """Return the inputs as [input, lane], the base log scales, and the units."""
        layer = self.layer
        offsets = [(0, -1), (-1, 0), (-1, -1), (-1, 1)]
        left, above, upper_left, upper_right = (look_up(self.residuals, y + dy, x + dx) for dy, dx in offsets)
        scales = (abs(left) + abs(above) + (abs(upper_left) + abs(upper_right)) * 0.5) * 0.125 + activities * 0.625
        bases = compute_log2(scales + 2**-5)
        units = scales + 0.25

        def compare(magnitudes: Array) -> Array:
            return (compute_log2(magnitudes + 2**-5) - bases) * 0.5

        def limit(values: Array) -> Array:
            return np.clip(values * (0.5 / units), -3, 3)

        inputs = np.zeros((16, len(y)), np.float32)
        inputs[0] = 1
        inputs[1:5] = [np.minimum(bases, 4) * 0.25, compare(activities), limit(left), limit(above)]
        if self.coded_plane_count:
            previous = np.abs(self.previous_residuals)
            inputs[5] = compare(
                (previous[y, x] + (look_up(previous, y, x + 1) + look_up(previous, y + 1, x)) * 0.5) * 0.5
            )
            inputs[6:8] = [compare(look_up(self.previous_activities, y, x - 1)), compare(self.history[y, x])]
        if layer.layer_type == TRANSFORM:
            inputs[8:10] = [compare(abs(left)), compare(abs(above))]
            inputs[15] = self.states[y] % 2 - 2 * is_quiet
        else:
            half = 0.5 / layer.step
            u = get_differences(self.values[self.z], y - 1, x, anchors)
            v = get_differences(self.values[self.z], y - 1, x + 1, anchors)
            inputs[8:11] = [limit(predictions * half), limit((predictions - u) * half), limit((predictions - v) * half)]
            inputs[11] = limit((upper_left + upper_right) * 0.5)
            inputs[12] = compare((abs(u) + abs(v - u) + abs(predictions)) * half * 0.5)
            intensities = (to_float(anchors - layer.minimum) + predictions) * (1 / (layer.maximum - layer.minimum + 1))
            intensities = np.clip(intensities, 0, 1)
            inputs[13:15] = [intensities * 2 - 1, compute_log2(intensities + 2**-12) * 0.25 + 1]
            inputs[15] = ((y == 0) | (x == 0)) - 2 * is_quiet
        if layer.has_wavelet:
            siblings, orientations = self.describe_subbands(y, x)
            inputs[10:12] = [compare(abs(self.residuals[y // 2, x // 2])), compare(self.get_parent_activities(y, x))]
            inputs[12:15] = [compare(siblings), inputs[3] * orientations, inputs[4] * orientations]
        return inputs, bases, units

    def evaluate_group(self, lanes: Array, *arrays: Array, is_quiet: bool) -> tuple[Array, Array, Array]:
        """Return the values, residuals and parities of the lanes that are not skipped."""
        layer = self.layer
        y, x, anchors, predictions, activities = arrays
        inputs, bases, units = self.compute_inputs(y, x, anchors, predictions, activities, is_quiet)
        outputs = self.network.compute_outputs(inputs)
        scales = np.clip(bases + outputs[0], -4.5, 28)
        means = predictions + outputs[1] * units * np.float32(layer.step)
        means = np.clip(means, to_float(layer.minimum - anchors), to_float(layer.maximum - anchors))
        quantizers = self.states[y] % 2
        if layer.layer_type == CLOSED_LOOP:
            centers = np.clip(anchors + np.rint(means).astype(np.int32), layer.minimum, layer.maximum)
            offsets = (means - np.rint(means)) * (1 / layer.step)
        else:
            means = means + to_float(anchors)
            means = (means + np.clip(means, -1, 1) * to_float(quantizers)) * 0.5
            centers = np.rint(means).astype(np.int32)
            offsets = means - np.rint(means)
        symbols = np.array(
            list(map(self.symbols.read_symbol, scales, offsets, quantizers.tolist(), strict=True))
        ).astype(np.int32)
        errors = to_float(symbols) - offsets
        self.network.observe_group(lanes, inputs, errors, scales, units)
        indices = centers + symbols
        if layer.layer_type == CLOSED_LOOP:
            values = np.clip(centers + symbols * layer.step, layer.minimum, layer.maximum)
            return values, errors if layer.step == 1 else to_float(symbols), indices % 2
        values = np.clip(2 * indices - np.sign(indices) * quantizers, layer.minimum, layer.maximum)
        return values, (to_float(values - anchors) - predictions) * 0.5, indices % 2
