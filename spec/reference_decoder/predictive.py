"""predictive.md: exact method 129."""

from pathlib import Path

import numpy as np

from spec.reference_decoder.conventions import Array, ByteReader, open_compressed, require
from spec.reference_decoder.distribution import (
    LANE_COUNT,
    BatchReader,
    CenteredDistribution,
    Parameters,
    apply_network,
    compute_log2,
    get_bits,
    to_float,
    to_int,
)

MODEL_PATH = Path(__file__).parents[2] / "svdcodec/layouts/exact/predictive/predictive-1.npz"
CAUSAL_OFFSETS = np.array([
    (0, -1), (-1, 0), (-1, -1), (-1, 1), (0, -2), (-2, 0), (-1, -2), (-1, 2), (-2, -1), (-2, 1), (-2, -2), (-2, 2),
    (0, -3), (-3, 0), (-1, -3), (-3, -1), (-3, 1), (-2, -3), (-2, 3), (-3, -2), (-3, 2), (-3, -3), (-3, 3),
])  # fmt: skip
BOX_OFFSETS = np.array([(0, 0), (0, -1), (-1, 0), (0, 1), (1, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)])
PREDICTOR_TAP_COUNTS = ([23], [18, 9], [18, 9, 9])
SCALE_WEIGHTS = to_float(np.array([3, 3, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1])) / 18
FILTER_RATES = to_float(np.array([[0.15], [0.7]]))
AVERAGE_RATES = to_float(np.array([[0.25], [0.04], [0.1], [0.1]]))
LANES = np.arange(LANE_COUNT)
UPPER_LANES = np.maximum(LANES - 1, 0)


def decode_tile(payload: bytes, shape: tuple[int, int, int], dtype: np.dtype) -> Array:
    require(dtype.kind in "iu" and dtype.itemsize <= 2, "a predictive tile's sample type")
    reader = ByteReader(payload)
    mode = reader.read_varint()
    require(mode <= 2, f"unknown predictive mode {mode}")
    span = 256**dtype.itemsize - 1
    offsets = read_network_mode(reader, shape) if mode == 2 else read_light_mode(reader, shape, span)
    if mode == 1:
        offsets[..., [0, 2]] = (offsets[..., [0, 2]] + offsets[..., [1]] - (span + 1) // 2) % (span + 1)
    return (offsets + np.iinfo(dtype).min).astype(dtype)


def smooth(values: Array) -> Array:
    return (values[:-2] + values[2:] + (values[1:-1] + values[1:-1])) * 0.25


def read_light_mode(reader: ByteReader, shape: tuple[int, int, int], span: int) -> Array:
    height, width, channel_count = shape
    spans = np.pad(np.full(width, span), (0, -width % LANE_COUNT))
    magnitudes = [np.full(len(spans) + 2, reader.read_varint(), np.float32) for _ in range(channel_count)]
    histories = [row[1:-1].copy() for row in magnitudes]
    stream = BatchReader(reader.read_remaining())
    values = np.zeros(shape, np.int64)
    for first in range(0, channel_count, 4):
        channels = [first + index for index in (1, 0, 2, 3) if first + index < channel_count]
        for y in range(height):
            for guide, channel in zip([None, *channels], channels, strict=False):
                above = smooth(magnitudes[channel])
                history = histories[channel]
                history += (above + 2**-10 - history) * 0.25
                if guide is None:
                    scales = history * 2.75 + 0.625 + above * 1.5
                else:
                    scales = history * 1.875 + 0.25 + above * 0.375
                    scales *= (smooth(magnitudes[guide]) + 0.375) / (histories[guide] + 0.375) + 0.875
                batches = zip(spans.reshape(-1, 32), np.minimum(scales, 2**17).reshape(-1, 32), strict=True)
                errors = np.concatenate([stream.read_values(CenteredDistribution(*batch)) for batch in batches])
                magnitudes[channel][1:-1] = np.abs(errors)
                upper_row = values[y - 1, :, channel].tolist() if y else [0] * width
                values[y, :, channel] = add_median_predictions(errors[:width].tolist(), upper_row, span)
    stream.check_end()
    return values


def add_median_predictions(errors: list[int], upper_row: list[int], span: int) -> list[int]:
    row = upper_row[:1]
    for x, error in enumerate(errors):
        gradient = row[-1] + upper_row[x] - upper_row[max(x - 1, 0)]
        row.append((sorted([row[-1], upper_row[x], gradient])[1] + error) % (span + 1))
    return row[1:]


def read_network_mode(reader: ByteReader, shape: tuple[int, int, int]) -> Array:
    height, width, channel_count = shape
    step_size = 2 * reader.read_varint() + 1
    fields = open_compressed(reader.read_length_prefixed())
    stream = BatchReader(reader.read_remaining())
    offsets = np.zeros(shape, np.int64)
    earlier_channels: list[Channel] = []
    for index in [1, 0, *range(2, channel_count)] if channel_count >= 3 else range(channel_count):
        minimum, maximum, stride, max_index = (fields.read_varint() for _ in range(4))
        gaps = fields.read_byte_planes("<u2", max_index) if fields.read_varint() else np.zeros(max_index)
        offsets[..., index] = minimum
        if max_index:
            channel = Channel(fields, (height, width), max_index, step_size, earlier_channels)
            channel.read_steps(stream)
            positions = np.cumsum([0, *(to_int(gaps) + 1)])[to_int(channel.indices)]
            offsets[..., index] = np.minimum(minimum + stride * positions, maximum)
            earlier_channels = [channel, *earlier_channels[:1]]
    stream.check_end()
    return offsets


def read_taps(plane: Array, y: Array, x: Array, offsets: Array) -> Array:
    """Return float32[tap, lane]."""
    height, width = plane.shape
    y = y + offsets[:, :1]
    x = x + offsets[:, 1:]
    x = np.where(y < 0, x - 4, x)
    y = np.clip(y, 0, height - 1) + np.minimum(x, 0)
    return np.where(y < 0, 0, plane[np.maximum(y, 0), np.clip(x, 0, width - 1)])


def sum_in_order(terms: Array) -> Array:
    return np.cumsum(terms, 0)[-1]


class Channel:
    def __init__(
        self, fields: ByteReader, size: tuple[int, int], max_index: int, step_size: int, earlier: list[Channel]
    ) -> None:
        self.max_index = max_index
        self.step_size = step_size
        self.earlier = earlier
        self.rank = len(earlier)
        self.indices = np.zeros(size, np.float32)
        self.errors = np.zeros(size, np.float32)
        self.weights = self.read_weights(fields)
        self.has_candidates = fields.read_varint()
        self.layers = self.read_layers(fields)
        self.filter_weights = np.zeros((2, 16, LANE_COUNT), np.int64)
        self.averages = np.zeros((4, LANE_COUNT), np.float32)
        self.cache = np.zeros(65536, np.float32)

    def read_weights(self, fields: ByteReader) -> Array:
        tap_counts = PREDICTOR_TAP_COUNTS[self.rank]
        stored = fields.read_byte_planes("<i2", sum(tap_counts) - len(tap_counts)).tolist()
        weights: list[int] = []
        for tap_count in tap_counts:
            others = [stored.pop(0) for _ in range(tap_count - 1)]
            weights += [(0 if weights else 1024) - sum(others), *others]
        return to_float(np.array(weights)[:, None] / 1024)

    def read_layers(self, fields: ByteReader) -> list[Array]:
        prefix = "candidate_" if self.has_candidates else ""
        with np.load(MODEL_PATH) as model:
            layers = [model[prefix + name][self.rank] for name in ("hidden", "output")]
        if delta_shift := fields.read_varint():
            for layer in layers:
                deltas = to_int(np.frombuffer(fields.read_bytes(layer.size), np.int8)).reshape(layer.shape)
                layer[:] = (layer + deltas * 2**delta_shift).astype(np.int16)
        return layers

    def read_steps(self, stream: BatchReader) -> None:
        height, width = self.indices.shape
        period = max(width + 6, 96)
        last_strip, last_lane = divmod(height - 1, 32)
        for step in range(last_strip * period + width + 6 + 3 * min(last_lane + 1, 31)):
            u = step - 3 * LANES
            self.read_step(stream, LANES + 32 * (np.maximum(u, 0) // period), np.where(u < 0, u, u % period) - 3)

    def list_differences(self, s: list[Array], e: list[Array], prediction: Array) -> Array:
        own = s[0] - prediction
        if self.rank == 0:
            return np.vstack([own[:6], e[0][:6], own[6:10]])
        errors = [e[0][:3], e[1][:5]] if self.rank == 1 else [e[0][:4], e[1][:3], e[2][:1]]
        return np.vstack([own[:4], *errors, s[1][1:5] - s[1][0]])

    def list_magnitudes(self, e: list[Array]) -> Array:
        others = [e[0][4:10]]
        if self.rank:
            others = [e[1][[0, 0, 3, 4]], e[1][1:3] if self.rank == 1 else e[2][[0, 0]]]
        magnitudes = np.abs(np.vstack([e[0][[0, 0, 1, 1, 2, 3]], *others]))
        return magnitudes[0::2] + magnitudes[1::2]

    def compute_cache_indices(self, s: list[Array]) -> Array:
        if self.rank == 0:
            taps = [s[0][0], s[0][1], s[0][3]]
        else:
            taps = [s[1][0], s[0][0], s[1][1]] if self.rank == 1 else [s[1][0], s[2][0]]
        key = np.zeros(LANE_COUNT, np.int64)
        for tap in taps:
            key = (key + to_int(tap)) * 0x1E3779B1 % 2**32
        return key >> 16

    def read_step(self, stream: BatchReader, y: Array, x: Array) -> None:
        """`s` and `e` are the taps of the planes S0, S1, S2 and E0, E1, E2."""
        is_active = (x >= 0) & (x < self.indices.shape[1]) & (y < self.indices.shape[0])
        sources = [(self, CAUSAL_OFFSETS), *((channel, BOX_OFFSETS) for channel in self.earlier)]
        s = [read_taps(channel.indices, y, x, offsets) for channel, offsets in sources]
        e = [read_taps(channel.errors, y, x, offsets) for channel, offsets in sources]
        predictor_taps = np.vstack([s[0][: PREDICTOR_TAP_COUNTS[self.rank][0]], *s[1:]])
        prediction = np.clip(sum_in_order(predictor_taps * self.weights), 0, self.max_index)
        floor = np.full(LANE_COUNT, 0.25 * self.step_size, np.float32)
        scale = sum_in_order(np.vstack([floor, np.abs(e[0][:12]) * SCALE_WEIGHTS[:, None]]))
        inverse = 1 / scale
        d = to_int(np.clip(self.list_differences(s, e, prediction) * (inverse * 128), -768, 768))
        outputs = np.clip(to_float((self.filter_weights * d).sum(1)) * 2**-20, -6, 6)

        inverse_step = 1 / to_float(self.step_size)
        scale_in_steps = scale * inverse_step
        log_scale = compute_log2(scale_in_steps)
        ratios = np.vstack([self.list_magnitudes(e) * (inverse * 0.5), self.averages[:2] * inverse])
        levels = np.vstack([outputs, np.minimum(log_scale, 6) * 0.5, prediction * (2 / to_float(self.max_index)) - 1])
        features = [d[:12], get_bits(ratios + 0.125) >> 16, to_int(levels * 256), x % 2 * 256 - 128, y % 2 * 256 - 128]
        if self.has_candidates:
            features.append(to_int((self.averages[2:] * 4 - 1) * 256))

        anchor = np.rint(prediction)
        cache_indices = self.compute_cache_indices(s)
        first_candidate = s[0][0] + s[1][0] - s[1][1] if self.rank else s[0][0]
        minimum, maximum, *candidates = (
            np.rint((index - anchor) * inverse_step) * is_active
            for index in (0, self.max_index, first_candidate, self.cache[cache_indices])
        )
        mean = (prediction - anchor) * inverse_step + outputs[0] * scale_in_steps
        shape = np.full(LANE_COUNT, -2.5)
        parameters = Parameters(minimum, maximum, mean, log_scale, shape, candidates if self.has_candidates else ())
        mean_terms = [scale_in_steps, (outputs[1] - outputs[0]) * scale_in_steps]
        values = stream.read_batch(apply_network(self.layers, np.vstack(features), mean_terms, parameters))

        indices = np.clip(anchor + to_float(values) * self.step_size, 0, self.max_index)
        errors = indices - prediction
        for lane in np.flatnonzero(is_active):
            self.indices[y[lane], x[lane]] = indices[lane]
            self.errors[y[lane], x[lane]] = errors[lane]
            self.cache[cache_indices[lane]] = indices[lane]
        self.update_filters(d, errors * inverse - outputs, is_active)
        magnitude = np.abs(errors - outputs[0] * scale) + 2**-10
        targets = to_float(np.vstack([magnitude, magnitude, np.where(np.array(candidates) == values, 1, 2**-10)]))
        changes = np.where(is_active, (targets - self.averages) * AVERAGE_RATES, 0)
        self.averages = (self.averages + self.averages[:, UPPER_LANES]) * 0.5 + changes

    def update_filters(self, d: Array, filter_errors: Array, is_active: Array) -> None:
        factors = (1 / to_float(327680 + (d * d).sum(0))) * 2**32 * FILTER_RATES
        gains = to_int(np.clip(filter_errors, -3, 3) * factors) * is_active
        totals = self.filter_weights + self.filter_weights[..., UPPER_LANES] + (32 * d * gains[:, None] >> 16) + 1
        self.filter_weights = to_int(totals.astype(np.int16) >> 1)
