"""distribution.md: batches of 32 integers. Each array has one entry for each lane."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from spec.reference_decoder.conventions import Array, ByteReader, require

LANE_COUNT = 32
ESCAPE = 32767


class Parameters(NamedTuple):
    minimum: Array
    maximum: Array
    mean: Array
    log_scale: Array
    shape: Array
    candidates: Sequence[Array] = ()
    log_boosts: Sequence[Array] | Array = ()


def to_float(values: Array | float) -> Array:
    return np.asarray(values).astype(np.float32)


def to_int(values: Array) -> Array:
    return np.asarray(values).astype(np.int64)


def get_bits(values: Array) -> Array:
    """Return the bits of float32 `values`, minus those of 1.0."""
    return to_int(to_float(values).view(np.int32)) - 127 * 2**23


def from_bits(bits: Array) -> Array:
    return (bits + 127 * 2**23).astype(np.int32).view(np.float32)


def compute_curvature(fixed_point: Array) -> Array:
    fraction = to_float(fixed_point % 2**23)
    return to_int(fraction * (2**23 - fraction) * (1 / (3 * 2**23)))


def compute_log2(values: Array) -> Array:
    fixed_point = get_bits(values)
    return to_float(fixed_point + compute_curvature(fixed_point)) * 2**-23


def compute_exp2(exponents: Array) -> Array:
    fixed_point = to_int(to_float(exponents) * 2**23)
    return from_bits(fixed_point - compute_curvature(fixed_point))


def evaluate_network(layers: Sequence[Array], features: Array) -> Array:
    """Return float32[output, lane] for int[feature, lane], with any constant features last."""
    inputs = features.T.astype(np.int16)
    for layer in map(to_int, layers):
        sums = (256 * layer[-1] + inputs @ layer[:-1]).astype(np.int32)
        inputs = np.maximum((sums >> 12).astype(np.int16), 0)
    return to_float(sums.T) * 2**-20


def apply_network(
    layers: Sequence[Array], features: Array, mean_terms: Sequence[Array], parameters: Parameters
) -> Parameters:
    outputs = evaluate_network(layers, features)
    mean = to_float(parameters.mean)
    for index, term in enumerate(mean_terms):
        mean = mean + to_float(term) * outputs[2 + index]
    return parameters._replace(
        mean=mean,
        log_scale=to_float(parameters.log_scale) + outputs[0],
        shape=to_float(parameters.shape) + outputs[1],
        log_boosts=outputs[2 + len(mean_terms) :],
    )


class Bins:
    """What both distributions share. `slot_bins` and `slot_ends` list the candidates' slot ranges, if there are any."""

    def __init__(self, minimum: Array, span: Array, shift: Array, center: Array) -> None:
        self.minimum = minimum
        self.span = span
        self.shift = np.where(span == 0, 0, np.maximum(shift, 0))
        self.last_bin = span >> self.shift
        self.bins_per_value = 1 / to_float(2**self.shift)
        self.center = center * self.bins_per_value
        self.slot_bins: list[Array] = []
        self.slot_ends = [np.zeros(LANE_COUNT, np.int64)]

    def count_tail(self, distance: Array) -> Array:
        raise NotImplementedError

    def get_start(self, bins: Array) -> Array:
        tail = self.count_tail(np.abs(to_float(bins) - self.center))
        below = np.where(bins < self.center, self.slot_ends[-1] + tail, ESCAPE - tail)
        return np.where(bins == 0, self.slot_ends[-1], np.where(bins > self.last_bin, ESCAPE, below))

    def find_bins(self, slots: Array) -> Array:
        bins = np.zeros(LANE_COUNT, np.int64)
        for bit in reversed(range(int(self.last_bin.max()).bit_length())):
            bins += (self.get_start(bins + 2**bit) <= slots) * 2**bit
        for candidate_bins, (start, end) in zip(self.slot_bins, pairwise(self.slot_ends), strict=True):
            bins = np.where((start <= slots) & (slots < end), candidate_bins, bins)
        return bins

    def count_slots_below(self, bins: Array, limit: Array | int) -> Array:
        """Return how many slots of each lane's bin are below `limit`."""
        start = self.get_start(bins)
        count = np.clip(limit, start, self.get_start(bins + 1)) - start
        for candidate_bins, (start, end) in zip(self.slot_bins, pairwise(self.slot_ends), strict=True):
            count += (candidate_bins == bins) * (np.clip(limit, start, end) - start)
        return count


class Distribution(Bins):
    def __init__(self, parameters: Parameters) -> None:
        minimum = to_int(parameters.minimum)
        log_scale = np.clip(to_float(parameters.log_scale), -8, 15)
        center = np.clip(to_float(parameters.mean) - to_float(minimum) + 0.5, -(2**18), 2**18)
        super().__init__(minimum, to_int(parameters.maximum) - minimum, to_int(log_scale) - 3, center)
        shape = np.clip(to_float(parameters.shape), -5, 2)
        self.rate = compute_exp2(shape - log_scale + to_float(self.shift))
        self.inverse_shape = compute_exp2(0 - shape)
        self.fraction = to_float(1)
        if parameters.candidates:
            self.add_candidates(parameters)

    def add_candidates(self, parameters: Parameters) -> None:
        masses = []
        for candidate, log_boost in zip(parameters.candidates, parameters.log_boosts, strict=True):
            bins = np.clip(to_int(candidate) - self.minimum, 0, self.span) >> self.shift
            z = (to_float(bins) - (self.center - 0.5)) * (self.rate * self.inverse_shape)
            decay = get_bits(np.minimum(z * z * 0.25 + 1, 256))
            masses.append(from_bits(to_int(np.clip(log_boost, -24, 24) * 2**23) - 3 * decay))
            self.slot_bins.append(bins)
        for mass in masses:
            self.slot_ends.append(self.slot_ends[-1] + to_int(mass * (32766 / (masses[0] + masses[1] + 1))))
        self.fraction = to_float(ESCAPE - self.slot_ends[-1]) * 2**-15

    def count_tail(self, distance: Array) -> Array:
        w = compute_log2(distance * self.rate + 1) * self.inverse_shape
        return to_int(compute_exp2(np.maximum((14 - 2**-13) - w * (w * 0.375 + 1), -1)) * self.fraction)


class CenteredDistribution(Bins):
    def __init__(self, span: Array, scale: Array) -> None:
        minimum = -((span + 1) >> 1)
        super().__init__(minimum, span, (get_bits(scale) >> 23) - 5, to_float(-minimum) + 0.5)
        self.rate = 1 / (scale * self.bins_per_value)

    def count_tail(self, distance: Array) -> Array:
        z = distance * self.rate
        r = 11.3125 / (z * (z + 1) + 1)
        return to_int((r * r) * (r * r))


class BatchReader:
    def __init__(self, stream: bytes) -> None:
        self.reader = ByteReader(stream)
        self.states = np.array([self.reader.read_unsigned(4) for _ in range(LANE_COUNT)], np.int64)

    def advance(self, starts: Array, frequencies: Array) -> None:
        self.states = frequencies * (self.states // 32768) + self.states % 32768 - starts
        for lane in np.flatnonzero(self.states < 65536):
            self.states[lane] = 65536 * self.states[lane] + self.reader.read_unsigned(2)

    def read_batch(self, parameters: Parameters) -> Array:
        return self.read_values(Distribution(parameters))

    def read_values(self, distribution: Bins) -> Array:
        slots = self.states % 32768
        is_escape = slots == ESCAPE
        bins = distribution.find_bins(slots)
        starts = slots - distribution.count_slots_below(bins, slots)
        frequencies = distribution.count_slots_below(bins, ESCAPE)
        self.advance(np.where(is_escape, ESCAPE, starts), np.where(is_escape, 1, frequencies))
        values = np.where(is_escape, 0, bins)
        remaining = np.where(is_escape, [int(span).bit_length() for span in distribution.span], distribution.shift)
        while remaining.any():
            bit_counts = np.minimum(remaining, 15)
            frequencies = 2 ** (15 - bit_counts)
            raw = self.states % 32768 // frequencies
            values = values * 2**bit_counts + raw
            remaining = remaining - bit_counts
            self.advance(raw * frequencies, frequencies)
        return distribution.minimum + np.minimum(values, distribution.span)

    def check_end(self) -> None:
        require((self.states == 65536).all() and not self.reader.read_remaining(), "a batch stream's end")
