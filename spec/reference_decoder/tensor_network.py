"""tensor_layer.md, "Symbols" and the weights of "Network": what adapts while a layer is decoded."""

from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np

from spec.reference_decoder.conventions import Array, bits_to_float, require
from spec.reference_decoder.rans import NO_RAW_BITS, TOTAL_FREQUENCY, RansDecoder

MODEL_PATH = Path(__file__).parents[2] / "svdcodec" / "layouts" / "tensor" / "coding" / "tensor-model-1.npz"
LANE_COUNT = 16
INPUT_COUNT = 16
WIDTHS = [0] * 16 + [1] * 8 + [2, 3, 4, 5, 7, 9, 12, 31]
STARTS = list(accumulate((2**width for width in WIDTHS), initial=0))


@cache
def load_arrays() -> dict[str, Array]:
    with np.load(MODEL_PATH) as archive:
        return dict(archive)


def compute_log2(x: Array) -> Array:
    return (x.view(np.int32) - 127 * 2**23).astype(np.float32) * 2**-23


def compute_exp2(x: Array) -> Array:
    fraction = x - np.rint(x)
    power = bits_to_float(np.rint(x).astype(np.int32) + 127 << 23)
    return (((fraction * 0.0555 + 0.2402) * fraction + 0.6931) * fraction + 1) * power


def compute_sigmoid(x: Array) -> Array:
    return 1 / (compute_exp2(x * -1.442695) + 1)


def sum_in_order(terms: Array) -> Array:
    """Σ over the first axis."""
    total = np.zeros(terms.shape[1:], terms.dtype)
    for term in terms:
        total = total + term
    return total


class BitReader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def read_bits(self, count: int) -> int:
        window = int.from_bytes(self.data[self.position // 8 :][:10], "little") >> self.position % 8
        self.position += count
        return window % 2**count

    def check_end(self) -> None:
        require((self.position + 7) // 8 == len(self.data), "the length of a bit stream")


class SymbolReader:
    def __init__(self, model_name: str, tokens: RansDecoder, bits: BitReader) -> None:
        self.tokens = tokens
        self.bits = bits
        self.counts = load_arrays()[f"{model_name}_counts"].tolist()
        self.tables = dict[int, list[int]]()
        self.countdowns = dict[int, int]()

    def build_table(self, context: int) -> None:
        *sums, total = accumulate(self.counts[context], initial=0)
        factor = 32736 * 2**32 // total
        starts = [token + (below * factor + 2**31) // 2**32 for token, below in enumerate(sums)]
        self.tables[context] = [*starts, TOTAL_FREQUENCY]
        self.countdowns[context] = 1 + total // 1024
        if total > 2**22:
            self.counts[context] = [count // 2 for count in self.counts[context]]

    def read_token(self, context: int) -> int:
        if context not in self.tables:
            self.build_table(context)
        token, _ = self.tokens.read_symbol(self.tables[context], NO_RAW_BITS)
        self.counts[context][token] += 64
        self.countdowns[context] -= 1
        if self.countdowns[context] == 0:
            self.build_table(context)
        return token

    def read_symbol(self, scale: np.float32, offset: np.float32, quantizer: int) -> int:
        bucket = int((scale + 4.5) * 8)
        shift = max(bucket - 40, 0) // 8
        offset_class = 0 if shift else min(int(abs(offset) * 8), 3)
        token = self.read_token(192 * quantizer + 4 * (bucket - 8 * shift) + offset_class)
        high_bits, low_bits = divmod(self.bits.read_bits(min(WIDTHS[token] + shift, 31)), 2**shift)
        rank = (STARTS[token] + high_bits + 2**31) % 2**32 - 2**31
        symbol = (rank // 2 + 1 if rank % 2 else -(rank // 2)) * 2**shift + low_bits - 2**shift // 2
        return -symbol if offset < 0 else symbol


def join_banks(banks: Array) -> Array:
    return np.hstack([bank.reshape(INPUT_COUNT + 2, 8) for bank in banks])


class Network:
    def __init__(self, model_name: str, training_interval: int) -> None:
        # Both are [row, unit]: a row for each input, and then one for each output.
        self.weights = join_banks(load_arrays()[f"{model_name}_weights"])
        self.moments = join_banks(load_arrays()[f"{model_name}_moments"])
        self.floors = np.where(np.arange(self.weights.shape[1]) < 2, -1024, 0).astype(np.float32)
        self.training_interval = training_interval
        self.countdown = 0
        self.step_count = 0
        self.records = list[Array]()

    def activate(self, inputs: Array) -> Array:
        """Return [lane, unit] for `inputs`[input, lane]."""
        return np.maximum(sum_in_order(inputs[:, :, None] * self.weights[:INPUT_COUNT, None]), self.floors)

    def compute_outputs(self, inputs: Array) -> Array:
        """Return [output, lane]."""
        return sum_in_order(self.activate(inputs).T[:, None] * self.weights[INPUT_COUNT:].T[:, :, None])

    def observe_group(self, lanes: Array, inputs: Array, errors: Array, scales: Array, units: Array) -> None:
        """Count an evaluated group, of which `lanes` are not skipped, and perhaps learn from it."""
        if self.countdown:
            self.countdown -= 1
            return
        self.countdown = min(self.step_count // 100, self.training_interval - 1)
        width = compute_exp2(-scales)
        lower = np.clip((errors - 0.5) * width, -12, 12)
        upper = np.clip((errors + 0.5) * width, -12, 12)
        below = compute_sigmoid(lower)
        above = compute_sigmoid(-upper)
        limited = np.maximum(width, 2**-5)
        record = np.zeros((INPUT_COUNT + 2, LANE_COUNT), np.float32)
        record[:INPUT_COUNT, lanes] = inputs
        record[-2, lanes] = lower * below - upper * above - limited / (compute_exp2(limited * 1.442695) - 1)
        record[-1, lanes] = np.clip((below - above) * width * units, -12, 12)
        self.records.append(record)
        if len(self.records) == 4:
            self.update_weights(np.hstack(self.records))
            self.records.clear()

    def update_weights(self, batch: Array) -> None:
        inputs = batch[:INPUT_COUNT]
        hidden = self.activate(inputs)
        deltas = batch[-2, :, None] * self.weights[-2] + batch[-1, :, None] * self.weights[-1]
        deltas[hidden <= self.floors] = 0
        input_gradients = sum_in_order(inputs.T[:, :, None] * deltas[:, None])
        products = batch[INPUT_COUNT:].T[:, :, None] * hidden[:, None]
        lane_sums = sum_in_order(products.reshape(4, LANE_COUNT, 2, -1))
        while half := len(lane_sums) // 2:
            lane_sums = lane_sums[:half] + lane_sums[half:]
        gradients = np.vstack([input_gradients, lane_sums[0]])
        energies = gradients * gradients + 2**-10
        self.moments = (self.moments - energies) * (63 / 64) + energies
        self.weights = self.weights + gradients * (2**-11 + 1 / (300 + self.step_count)) / np.sqrt(self.moments)
        self.step_count += 1
