"""entropy.md, "rANS" and "Context mixing"."""

from bisect import bisect_right
from itertools import pairwise

import numpy as np

from spec.reference_decoder.conventions import Array, ByteReader, Float, bits_to_float, require
from spec.reference_decoder.model import load_model

TOKEN_COUNT = 32
TOTAL_FREQUENCY = 32768
RANS_LOWER_BOUND = 2**32
STATE_COUNT = 4
ADAPTIVE_ROW_COUNT = 64

MAGNITUDE_BASES = [*range(8), *(m << e for e in range(2, 12) for m in (2, 3)), 8192, 16384, 32768, 65536, 131072]
VALUE_RAW_BIT_COUNTS = [0] + [(end - start).bit_length() for start, end in pairwise(MAGNITUDE_BASES[1:])]
NO_RAW_BITS = [0] * TOKEN_COUNT


def compute_value(token: int, raw_bits: int) -> int:
    return (MAGNITUDE_BASES[token] + raw_bits // 2) * (-1 if raw_bits % 2 else 1)


def get_magnitude_bucket(expected_magnitude: Float) -> Array:
    return np.minimum((np.maximum(expected_magnitude, 2**-11).view(np.int32) >> 21) - 464, 111)


class RansDecoder:
    def __init__(self, data: bytes) -> None:
        self.reader = ByteReader(data)
        self.states = [self.reader.read_unsigned(8) for _ in range(STATE_COUNT)]  # the next one to use is first
        self.logits = load_model().logits
        self.cumulative_tables = np.cumsum(np.pad(load_model().frequency_tables, ((0, 0), (1, 0))), axis=1).tolist()
        self.adaptive_logits = np.zeros((ADAPTIVE_ROW_COUNT, TOKEN_COUNT), int)

    def read_symbol(self, starts: list[int], raw_bit_counts: list[int]) -> tuple[int, int]:
        """Return a token and its raw bits. `starts` holds the 33 cumulative frequencies."""
        state, slot = divmod(self.states.pop(0), TOTAL_FREQUENCY)
        token = bisect_right(starts, slot) - 1
        state = (starts[token + 1] - starts[token]) * state + slot - starts[token]
        state, raw_bits = divmod(state, 2 ** raw_bit_counts[token])
        if state < RANS_LOWER_BOUND:
            state = state * 2**32 + self.reader.read_unsigned(4)
        self.states.append(state)
        return token, raw_bits

    def read_value(self, table_index: int | Array) -> int:
        return compute_value(*self.read_symbol(self.cumulative_tables[table_index], VALUE_RAW_BIT_COUNTS))

    def read_mixed_symbol(self, *rows: int, raw_bit_counts: list[int]) -> tuple[int, int]:
        adaptive_logits = self.adaptive_logits[rows[0]]
        tokens = np.arange(TOKEN_COUNT)
        logits = (adaptive_logits >> 4) + 16 * sum(self.logits[row] for row in rows)
        weights = bits_to_float((np.clip(logits, -8192, 8192) + 32512) << 15)
        prefix_sums = weights.copy()
        for distance in (1, 2, 4, 8, 16):
            prefix_sums[distance:] = prefix_sums[distance:] + prefix_sums[:-distance]
        normalizer = 32704 / prefix_sums[-1]
        starts = (prefix_sums[:-1] * normalizer).astype(int) + 2 * tokens[1:]
        token, raw_bits = self.read_symbol([0, *starts.tolist(), TOTAL_FREQUENCY], raw_bit_counts)
        gradient = np.float32(32704) * (tokens == token) - weights * normalizer
        adaptive_logits[:] = np.clip(adaptive_logits + (gradient / 256).astype(int), -30000, 30000)
        return token, raw_bits

    def read_mixed_token(self, *rows: int) -> int:
        token, _ = self.read_mixed_symbol(*rows, raw_bit_counts=NO_RAW_BITS)
        return token

    def check_end(self) -> None:
        require(not self.reader.read_remaining(), "words after the end of a stream")
        require(self.states == [RANS_LOWER_BOUND] * STATE_COUNT, "the final states of a stream")
