"""graphics.md: exact method 128."""

from bisect import bisect_right
from collections import defaultdict
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from spec.reference_decoder.conventions import (
    Array,
    ByteReader,
    Float,
    bits_to_float,
    float_to_bits,
    open_compressed,
    require,
)

WITH_REFERENCE = 1
WITH_PALETTE = 2
HALF = 2**22
LEARNING_RATE = np.float32(1 / 128)


def hash_values(*values: int) -> int:
    return reduce(lambda digest, value: (digest ^ value) * 0x2545F4914F6CDD1D % 2**64, values, 0)


def wrap_int32(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


def pack_bits(*conditions: object) -> int:
    return sum(bool(condition) << index for index, condition in enumerate(conditions))


def get_difference_bucket(difference: int) -> int:
    magnitude = bisect_right((1, 2, 4, 9, 21, 49, 111), abs(difference))
    return 7 - magnitude if difference < 0 else 7 + magnitude


def get_difference_pair(first: int, second: int) -> int:
    return 16 * get_difference_bucket(first) + get_difference_bucket(second)


def get_length_bucket(length: int) -> int:
    return bisect_right((1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 160, 255), length)


def approximate_log2(values: Array) -> Array:
    return (values.view(np.int32) - float_to_bits(1)).astype(np.float32) * 2**-23


def compute_dot(inputs: Array, weights: Array) -> Float:
    terms = inputs * weights
    while count := len(terms) // 2:
        terms = terms[:count] + terms[count:]
    return terms[0]


def round_to_byte(value: Float) -> int:
    return int(np.clip(value, 0, 255) + np.float32(0.5))


def create_weights(count: int, initial_value: float) -> defaultdict[Any, Array]:
    return defaultdict(lambda: np.full(count, initial_value, np.float32))


class RangeDecoder:
    def __init__(self, data: bytes) -> None:
        self.reader = ByteReader(data + bytes(3))
        self.code = int.from_bytes(self.reader.read_bytes(4), "big")
        self.range = 2**32

    def read_bit(self, probability: int) -> int:
        split = self.range * probability >> 16
        bit = int(self.code < split)
        self.code -= 0 if bit else split
        self.range = split if bit else self.range - split
        while self.range < 2**24:
            self.code = 256 * self.code + self.reader.read_unsigned()
            self.range *= 256
        return bit

    def read_logit_bit(self, logit: Float) -> tuple[int, Float]:
        """Return the bit, and the step by which weights learn from it."""
        inverse_odds = bits_to_float(float_to_bits(1) - int(np.clip(logit, -15, 15) * 2**23))
        probability = 65536 / (1 + inverse_odds)
        bit = self.read_bit(int(probability))
        return bit, (bit - probability * 2**-16) * LEARNING_RATE


class Counter:
    def __init__(self) -> None:
        self.value = 0
        self.count = 0

    def update(self, bit: int) -> None:
        target = HALF - 64 if bit else 64 - HALF
        self.value += int(np.float32(target - self.value) / np.float32(self.count + 1.5))
        self.count = min(self.count + 1, 255)


def get_log_probabilities(counters: list[Counter]) -> tuple[Array, Array]:
    centered = np.array([counter.value for counter in counters], np.float32) * 2**-23
    return approximate_log2(0.5 + centered), approximate_log2(0.5 - centered)


class Mixer:
    def __init__(self, decoder: RangeDecoder) -> None:
        self.decoder = decoder
        self.counters: dict[tuple[int, int], Counter] = defaultdict(Counter)

    def read_bit(self, contexts: list[tuple[int, ...]], weights: Array, bias: Float = 0) -> tuple[int, Float]:
        counters = [self.counters[table, hash_values(*context) >> 49] for table, context in enumerate(contexts)]
        counts = np.array([counter.count for counter in counters], np.float32)
        log_ones, log_zeros = get_log_probabilities(counters)
        inputs = (log_ones - log_zeros) * (counts / (counts + 1))
        bit, step = self.decoder.read_logit_bit(compute_dot(inputs, weights) + bias)
        weights += inputs * step
        for counter in counters:
            counter.update(bit)
        return bit, step


class Neighbors(NamedTuple):
    west: int
    north: int
    north_west: int
    north_east: int
    west_west: int
    north_north: int
    match: int
    reference: int


class LiteralDecoder:
    def __init__(self, mixer: Mixer, bytes_per_pixel: int, has_reference: bool) -> None:
        self.mixer = mixer
        self.shifts = [8, 0, 16, 24][:bytes_per_pixel] if bytes_per_pixel >= 3 else [0, 8][:bytes_per_pixel]
        self.has_reference = has_reference
        self.histograms: dict[tuple[int, int, int], Array] = defaultdict(lambda: np.zeros(256, int))
        self.node_weights = create_weights(8, 0)
        self.channel_weights = create_weights(8, 3 / 16)
        self.cache_weights = create_weights(4, 3 / 8)
        spatial_weights = np.array([5, 5, -3, 1, 0, 0, 0, 0], np.float32) / 8
        self.lms_weights = [np.concatenate([spatial_weights, 0 - spatial_weights]) for _ in self.shifts]
        self.neighbor_cache: dict[int, int] = defaultdict(int)
        self.recent_cache = [[0, 0] for _ in range(256)]
        self.cache_history = 0

    def read_literal(self, neighbors: Neighbors, rejected: set[int], hint: int) -> int:
        first_value, hint = self.read_channel(0, neighbors, 0, hint)
        pixel = first_value << self.shifts[0]
        if len(self.shifts) == 1:
            return pixel
        keys = [hash_values(neighbors.west, first_value) >> 50, hash_values(neighbors.north, first_value + 256) >> 50]
        recent = self.recent_cache[first_value]
        colours = [self.neighbor_cache[key] for key in keys] + recent
        cached_colour = self.read_cached_colour(colours, first_value, neighbors, rejected)
        self.cache_history = (2 * self.cache_history + (cached_colour is not None)) % 16
        if cached_colour is None:
            for channel in range(1, len(self.shifts)):
                value, hint = self.read_channel(channel, neighbors, pixel, hint)
                pixel += value << self.shifts[channel]
        else:
            pixel = cached_colour
        self.neighbor_cache.update(dict.fromkeys(keys, pixel))
        if recent[0] != pixel:
            recent[:] = [pixel, recent[0]]
        return pixel

    def read_cached_colour(
        self, colours: list[int], first_value: int, neighbors: Neighbors, rejected: set[int]
    ) -> int | None:
        def get_chroma(pixel: int) -> int:
            return pixel // 256 % 256 - pixel % 256

        is_valid = [colour >> self.shifts[0] & 255 == first_value for colour in colours]
        offers = dict.fromkeys(c for c, valid in zip(colours, is_valid, strict=True) if valid and c not in rejected)
        for attempt, colour in enumerate(offers):
            agreement = pack_bits(*(other == colour for other in colours))
            chroma = get_chroma(colour)
            contexts = [
                256 * self.cache_history + 16 * pack_bits(*is_valid) + agreement,
                get_difference_pair(chroma - get_chroma(neighbors.west), chroma - get_chroma(neighbors.north)),
                colour,
                agreement,
            ]
            if self.mixer.read_bit([(attempt, -2, context) for context in contexts], self.cache_weights[attempt])[0]:
                return colour
        return None

    def read_channel(self, channel: int, neighbors: Neighbors, known: int, hint: int) -> tuple[int, int]:
        """Return a channel's byte, and the next channel's hint."""
        values = Neighbors(*(pixel >> self.shifts[channel] & 255 for pixel in neighbors))
        previous_shift = self.shifts[channel - 1]
        previous_values = [pixel >> previous_shift & 255 for pixel in neighbors]
        previous_value = known >> previous_shift & 255
        differences = [value - previous_value if channel else 0 for value in previous_values]
        mean = np.float32(values.west + values.north) / 2
        inputs = np.concatenate([np.array(values, np.float32) - mean, np.array(differences, np.float32)])
        estimate = mean + compute_dot(inputs, self.lms_weights[channel])
        center = round_to_byte(estimate)

        adjusted = Neighbors(*(value - difference for value, difference in zip(values, differences, strict=True)))
        west = adjusted.west
        north = adjusted.north
        north_west = adjusted.north_west
        near = abs(west - north_west) + abs(north - north_west) + abs(north - adjusted.north_east)
        far = abs(west - adjusted.west_west) + abs(north - adjusted.north_north)
        activity = min((near + far // 2).bit_length(), 9)
        if channel == 0:
            match = values.reference if self.has_reference else values.match
            gradient = sorted([west, north, west + north - north_west])[1]
            models = [
                (16 * activity + get_difference_bucket(gradient - center), center),
                (get_difference_pair(west - north_west, north - values.north_north), north),
                (west, 0),
                (16 * get_difference_bucket(match - center) + hint, match),
            ]
        else:
            x0, y0 = min(zip(previous_values, values, strict=True))
            x1, y1 = max(zip(previous_values, values, strict=True))
            line = np.float32(west) if x0 == x1 else y0 + np.float32((previous_value - x0) * (y1 - y0)) / (x1 - x0)
            interpolated = round_to_byte(line)
            models = [
                (16 * activity + hint, center),
                (previous_value, 0),
                (values.west if channel == 1 else hash_values(known, 0) >> 56, 0),
                (16 * activity + get_difference_bucket(interpolated - center), interpolated),
            ]
        value = self.read_byte(channel, models, center, activity)
        self.lms_weights[channel] += inputs * ((value - estimate) / 64 / (compute_dot(inputs, inputs) + 48))
        return value, abs(value - center).bit_length()

    def read_byte(self, channel: int, models: list[tuple[int, int]], center: int, activity: int) -> int:
        """`models` holds each histogram's context and prediction."""
        histograms = [self.histograms[channel, index, context] for index, (context, _) in enumerate(models)]
        predictions = [prediction for _, prediction in models]
        # [histogram, value]
        counts = np.array([np.roll(np.diff(h, prepend=0), p) for h, p in zip(histograms, predictions, strict=True)])
        low = 0
        high = 255
        threshold = min(center, 254)
        step = 2 ** max(activity - 3, 0)
        node = 0
        bits = []
        is_galloping = True
        while low < high:
            lower = counts[:, low : threshold + 1].sum(1).astype(np.float32)
            upper = counts[:, threshold + 1 : high + 1].sum(1).astype(np.float32)
            logits = approximate_log2(upper + 3 / 16) - approximate_log2(lower + 3 / 16)
            inputs = np.concatenate([logits, logits * ((lower + upper) / (lower + upper + 8))])
            weights = self.node_weights[channel, activity, node]
            bit, learning_step = self.mixer.decoder.read_logit_bit(
                compute_dot(inputs, weights + self.channel_weights[channel])
            )
            weights += inputs * learning_step
            self.channel_weights[channel] += inputs * learning_step * 0.5
            if bit:
                low = threshold + 1
            else:
                high = threshold
            bits.append(bit)
            is_galloping = is_galloping and bit == bits[0] and 2 * step <= high - low
            if is_galloping:
                threshold = low + step - 1 if bit else high - step
                step *= 2 if len(bits) > 1 else 1
                node = 2 * min(len(bits), 7) - bit
            else:
                threshold = (low + high) // 2
                node = 15 + (high - low).bit_length()
        for histogram, prediction in zip(histograms, predictions, strict=True):
            if histogram[255] >= 2048:
                histogram //= 2
            histogram[(low - prediction) % 256 :] += 1
        return low


class Slot(NamedTuple):
    slot_index: int
    tag: int
    history: int
    pixel: int


class PixelDecoder:
    def __init__(self, data: bytes, height: int, width: int, bytes_per_pixel: int, reference: Array | None) -> None:
        self.height = height
        self.width = width
        self.stride = width + 8
        self.has_reference = reference is not None
        padded_size = (height + 3) * self.stride
        self.pixels = [0] * padded_size * (1 + self.has_reference)
        self.origin = self.has_reference * padded_size + 3 * self.stride + 4
        self.position = self.origin
        self.reference_distance = padded_size if self.has_reference else 2 * self.stride

        self.decoder = RangeDecoder(data)
        self.mixer = Mixer(self.decoder)
        self.literals = LiteralDecoder(self.mixer, bytes_per_pixel, self.has_reference)
        self.run_weights = create_weights(4, 3 / 8)
        self.offer_weights = create_weights(4, 1 / 4)
        self.predictor_weights = create_weights(16, 1 / 8)
        self.gates: dict[tuple[int, ...], Counter] = defaultdict(Counter)
        self.confidences: dict[tuple[int, ...], Counter] = defaultdict(Counter)

        self.slot_bits = min(max((height * width).bit_length(), 10), 17)
        self.slots: dict[int, Slot] = {}
        self.slot_positions: dict[int, int] = defaultdict(lambda: self.origin)
        self.left_distance = padded_size if self.has_reference else self.stride
        self.left_length = 0
        self.above_distances = [self.left_distance] * width
        self.above_lengths = [0] * width
        self.outcomes: dict[int, int] = defaultdict(int)
        self.column_hashes: dict[int, int] = defaultdict(int)
        if reference is not None:
            self.load_reference(reference)

    def get_pixel(self, dy: int, dx: int, distance: int = 0) -> int:
        return self.pixels[self.position + dy * self.stride + dx - distance]

    def start_row(self, row_start: int) -> None:
        self.pixels[row_start - 4 : row_start] = [self.pixels[row_start - self.stride]] * 4

    def finish_row(self, row_start: int) -> None:
        row_end = row_start + self.width
        self.pixels[row_end : row_end + 4] = [self.pixels[row_end - 1]] * 4
        for x in range(-4, self.width + 4):
            product = wrap_int32(self.pixels[row_start + x] * 0x2F0B4C47)
            self.column_hashes[x] = wrap_int32(16 * self.column_hashes[x] + (product ^ product >> 15))

    def load_reference(self, reference: Array) -> None:
        for y, row in enumerate(reference.tolist()):
            row_start = self.origin - self.reference_distance + y * self.stride
            self.pixels[row_start : row_start + self.width] = row
            self.start_row(row_start)
            for x, pixel in enumerate(row):
                self.position = row_start + x
                if pixel not in (self.get_pixel(0, -1), self.get_pixel(-1, 0)):
                    self.update_slots(self.find_slots(x)[:2])
            self.finish_row(row_start)
        self.column_hashes.clear()

    def read_pixels(self) -> Array:
        rows = []
        for y in range(self.height):
            row_start = self.origin + y * self.stride
            self.start_row(row_start)
            self.read_row(row_start)
            self.finish_row(row_start)
            rows.append(self.pixels[row_start : row_start + self.width])
        require(not self.decoder.reader.read_remaining(), "bytes after the end of a graphics stream")
        return np.array(rows, "<u4")

    def read_row(self, row_start: int) -> None:
        self.position = row_start
        previous_length = 0
        while self.position < row_start + self.width:
            x = self.position - row_start
            west = self.get_pixel(0, -1)
            limit, run_type = self.find_run_limit(x)
            length = 0
            if limit:
                length = self.read_run_length(x, limit, run_type, previous_length)
                previous_length = length
                self.pixels[self.position : self.position + length] = [west] * length
                self.position += length
            if x + length < self.width:
                self.read_pixel(x + length, is_after_break=length < limit)
                self.position += 1

    def find_run_limit(self, x: int) -> tuple[int, int]:
        west = self.get_pixel(0, -1)
        north = self.get_pixel(-1, 0)
        if west != self.get_pixel(0, -2) or any(self.get_pixel(-1, dx) != north for dx in range(-2, 3)):
            return 0, 0
        limit = 0
        while limit < min(self.width - x, 4096) and self.get_pixel(-1, limit + 2) == north:
            limit += 1
        cause = int(x + limit == self.width)
        distance = self.reference_distance if self.has_reference else self.left_distance
        if (self.has_reference or self.left_length >= 4) and self.get_pixel(0, -1, distance) == west:
            for dx in range(min(limit, distance)):
                if self.get_pixel(0, dx, distance) != west:
                    limit = dx
                    cause = 2
                    break
        return limit, cause + 4 * (west == north) + 8 * (north == self.get_pixel(-2, 0))

    def read_run_length(self, x: int, limit: int, run_type: int, previous_length: int) -> int:
        start_hash = hash_values(previous_length, self.column_hashes[x - 3])
        end_hash = hash_values(self.column_hashes[x + limit], self.column_hashes[x + limit + 2])

        def read_bit(node: int, weight_set: object) -> int:
            contexts: list[tuple[int, ...]] = [
                (node, -1, run_type, limit.bit_length()),
                (node, -1, run_type, 16 * (limit.bit_length() // 2) + get_length_bucket(self.left_length)),
                (node, -1, limit, start_hash),
                (node, -1, run_type, end_hash),
            ]
            return self.mixer.read_bit(contexts, self.run_weights[weight_set])[0]

        if read_bit(1, run_type % 8):
            return limit
        is_from_end = read_bit(2, "side") if limit > 1 else 0
        maximum = limit // 2 if is_from_end else (limit + 1) // 2
        exponent = 0
        while 2 ** (exponent + 1) <= maximum and read_bit(4 + 2 * exponent + is_from_end, "exponent"):
            exponent += 1
        distance = 2**exponent
        for bit_index in reversed(range(exponent)):
            threshold = distance + 2**bit_index
            if threshold <= maximum and read_bit(64 + 2 * threshold + is_from_end, "mantissa"):
                distance = threshold
        return limit - distance if is_from_end else distance - 1

    def read_pixel(self, x: int, is_after_break: bool) -> None:
        west = self.get_pixel(0, -1)
        match = self.get_pixel(0, 0, self.left_distance)
        outcome_context = self.outcomes[self.position - 1] + self.outcomes[self.position - self.stride]
        if is_after_break:
            self.read_modelled_pixel(x, {west}, 5)
        elif match != self.get_pixel(0, 0, self.above_distances[x]):
            self.read_modelled_pixel(x, set(), outcome_context)
        else:
            gate = self.gates[
                get_length_bucket(self.left_length),
                get_length_bucket(self.above_lengths[x]),
                match == west,
                match == self.get_pixel(-1, 0),
                self.left_distance == self.above_distances[x],
                match == self.get_pixel(0, 0, self.reference_distance),
            ]
            if gate.value < HALF - HALF // 16:
                self.read_modelled_pixel(x, set(), outcome_context)
            elif self.decoder.read_bit((gate.value + HALF) // 128):
                self.pixels[self.position] = match
                self.left_length = min(self.left_length + 1, 255)
                self.above_lengths[x] = min(self.above_lengths[x] + 1, 255)
            else:
                self.read_modelled_pixel(x, {match}, 6)
            gate.update(self.pixels[self.position] == match)

    def find_slots(self, x: int) -> list[Slot]:
        get_pixel = self.get_pixel
        contexts = [
            (1, *(self.column_hashes[x + dx] for dx in range(-2, 3)), *(get_pixel(0, dx) for dx in (-3, -2, -1))),
            (2, get_pixel(-1, -1), get_pixel(-1, 0), get_pixel(-1, 1), get_pixel(0, -1)),
            (3, get_pixel(0, 0, self.reference_distance) if self.has_reference else get_pixel(0, -2), get_pixel(0, -1)),
            (4, get_pixel(-2, 0), get_pixel(-1, 0)),
        ]
        slots = []
        for context in contexts:
            digest = hash_values(*context)
            slot_index = digest >> 64 - self.slot_bits
            tag = digest // 2**20 % 2**26
            stored = self.slots.get(slot_index, Slot(slot_index, 0, 0, 0))
            slots.append(Slot(slot_index, tag, stored.history if stored.tag == tag else 0, stored.pixel))
        return slots

    def update_slots(self, slots: list[Slot]) -> None:
        pixel = self.pixels[self.position]
        for slot in slots:
            history = 2 * slot.history + (slot.pixel == pixel) if slot.history else 1
            self.slots[slot.slot_index] = slot._replace(
                history=history if history < 64 else 32 + history % 32, pixel=pixel
            )
        for slot in slots[:2]:
            self.slot_positions[slot.slot_index] = self.position

    def compare_neighbors(self, distance: int) -> int:
        offsets = ((-1, -1), (-1, 0), (-1, 1), (0, -1))
        return pack_bits(*(self.get_pixel(*offset) == self.get_pixel(*offset, distance) for offset in offsets))

    def get_match_quality(self, distance: int) -> int:
        pattern = self.compare_neighbors(distance)
        if pattern != 15:
            return int(pattern & 10 == 10)
        window = [(dy, dx) for dy in (-2, -1) for dx in range(-4, 4)]
        return 2 + all(self.get_pixel(*offset) == self.get_pixel(*offset, distance) for offset in window)

    def list_predictors(self, x: int, neighbors: Neighbors, slots: list[Slot]) -> list[tuple[int, int]]:
        """Return each predictor's prediction and state."""
        west = neighbors.west
        north = neighbors.north
        equalities = pack_bits(
            west == north,
            west == neighbors.north_west,
            north == neighbors.north_west,
            north == neighbors.north_east,
            west == neighbors.west_west,
            north == neighbors.north_north,
        )
        matches = [(self.left_distance, self.left_length), (self.above_distances[x], self.above_lengths[x])]
        predictors = [
            (self.get_pixel(0, 0, distance), 4 * get_length_bucket(length) + self.get_match_quality(distance))
            for distance, length in matches
        ]
        predictors += [(slot.pixel, slot.history) for slot in slots]
        if self.has_reference:
            distance = self.reference_distance
            flatness = pack_bits(*(neighbors.reference == self.get_pixel(*o, distance) for o in ((0, -1), (-1, 0))))
            predictors[5] = (neighbors.reference, self.compare_neighbors(distance) + 16 * flatness)
        return [*predictors, (west, equalities), (neighbors.north_east if north == west else north, equalities)]

    def read_modelled_pixel(self, x: int, rejected: set[int], outcome_context: int) -> None:
        neighbors = Neighbors(
            west=self.get_pixel(0, -1),
            north=self.get_pixel(-1, 0),
            north_west=self.get_pixel(-1, -1),
            north_east=self.get_pixel(-1, 1),
            west_west=self.get_pixel(0, -2),
            north_north=self.get_pixel(-2, 0),
            match=self.get_pixel(0, 0, self.above_distances[x]),
            reference=self.get_pixel(0, 0, self.reference_distance),
        )
        slots = self.find_slots(x)
        predictors = self.list_predictors(x, neighbors, slots)
        predictions = [prediction for prediction, _ in predictors]
        confidences = [self.confidences[outcome_context, index, state] for index, (_, state) in enumerate(predictors)]
        excluded_count = len(rejected)
        for index in sorted(range(8), key=lambda index: -confidences[index].value):
            pixel = predictions[index]
            if pixel not in rejected and confidences[index].value >= HALF // 4 - HALF:
                if self.read_offer(index, predictions, confidences, rejected, outcome_context):
                    self.outcomes[self.position] = min(len(rejected) - excluded_count, 1)
                    break
                rejected.add(pixel)
        else:
            hint = 4 * min(self.above_lengths[x], 3) + self.get_match_quality(self.above_distances[x])
            pixel = self.literals.read_literal(neighbors, rejected, hint)
            self.outcomes[self.position] = 2
        self.pixels[self.position] = pixel
        for confidence, prediction in zip(confidences, predictions, strict=True):
            confidence.update(prediction == pixel)
        self.update_matches(x, slots)
        self.update_slots(slots)

    def read_offer(
        self, index: int, predictions: list[int], confidences: list[Counter], rejected: set[int], outcome_context: int
    ) -> int:
        candidate = predictions[index]
        stage = min(len(rejected), 2)
        is_agreeing = [prediction == candidate for prediction in predictions]
        is_opposing = [prediction not in {candidate, *rejected} for prediction in predictions]
        log_hits, log_misses = get_log_probabilities(confidences)
        votes = (log_hits - log_misses) * 0.5 + 1
        inputs = np.concatenate([np.where(is_agreeing, votes, 0), np.where(is_opposing, log_misses, 0)])

        def compare_row(dy: int, first_dx: int, last_dx: int) -> int:
            return pack_bits(*(self.get_pixel(dy, dx) == candidate for dx in range(first_dx, last_dx + 1)))

        shift = self.literals.shifts[0]
        value = candidate >> shift & 255
        west, north, north_west = (self.get_pixel(*offset) >> shift & 255 for offset in ((0, -1), (-1, 0), (-1, -1)))
        reference_pattern = self.compare_neighbors(self.reference_distance) if self.has_reference else 0
        contexts = [
            compare_row(0, -2, -1) + 4 * compare_row(-1, -2, 2) + 128 * compare_row(-2, -1, 1) + 1024 * outcome_context,
            compare_row(0, -4, -1) + sum(compare_row(-row, -4, 3) << 8 * row - 4 for row in (1, 2, 3)),
            pack_bits(*is_agreeing) + 256 * reference_pattern,
            16 * get_difference_pair(value - west, value - north)
            + get_difference_bucket(value - west - north + north_west),
        ]
        weights = self.predictor_weights[stage, index]
        bit, step = self.mixer.read_bit(
            [(stage, -3, context) for context in contexts],
            self.offer_weights[stage, outcome_context],
            compute_dot(inputs, weights),
        )
        weights += inputs * step
        return bit

    def update_matches(self, x: int, slots: list[Slot]) -> None:
        pixel = self.pixels[self.position]
        is_above_hit = self.get_pixel(0, 0, self.above_distances[x]) == pixel
        if self.get_pixel(0, 0, self.left_distance) == pixel:
            self.left_length = min(self.left_length + 1, 255)
        else:
            self.left_length = 0
            is_unchanged = self.has_reference and self.get_pixel(0, 0, self.reference_distance) == pixel
            slot_hits = [slot for slot in slots[:2] if slot.history and slot.pixel == pixel]
            if is_above_hit:
                self.left_distance = self.above_distances[x]
            elif is_unchanged and (self.compare_neighbors(self.reference_distance) == 15 or not slot_hits):
                self.left_distance = self.reference_distance
            elif slot_hits:
                self.left_distance = self.position - self.slot_positions[slot_hits[0].slot_index]
        if is_above_hit:
            self.above_lengths[x] = min(self.above_lengths[x] + 1, 255)
        else:
            self.above_lengths[x] = 0
            self.above_distances[x] = self.left_distance


def decode_tile(payload: bytes, shape: tuple[int, int, int], dtype: np.dtype, reference: Array | None) -> Array:
    """Return [row, column, channel] in the unsigned `dtype`, which `reference` has too."""
    height, width, channel_count = shape
    reader = ByteReader(payload)
    mode = reader.read_unsigned()
    if mode == WITH_PALETTE:
        palette_reader = open_compressed(reader.read_length_prefixed())
        colour_count = palette_reader.read_varint()
        palette = palette_reader.read_byte_planes(dtype).reshape(colour_count, channel_count)
        index_size = 1 if colour_count <= 256 else 2
        return palette[PixelDecoder(reader.read_remaining(), height, width, index_size, None).read_pixels()]
    bytes_per_pixel = channel_count * dtype.itemsize
    reference_pixels = None
    if mode == WITH_REFERENCE and reference is not None:
        reference_pixels = reference.astype(int) @ (256**dtype.itemsize) ** np.arange(channel_count)
    require(bytes_per_pixel <= 4 and mode == (reference_pixels is not None), "a graphics tile's mode")
    pixels = PixelDecoder(reader.read_remaining(), height, width, bytes_per_pixel, reference_pixels).read_pixels()
    return pixels[..., None].view(np.uint8)[..., :bytes_per_pixel].copy().view(dtype)
