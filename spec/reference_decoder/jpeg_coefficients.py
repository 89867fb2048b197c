"""jpeg_coefficients.md: the DCT coefficients of a stripe."""

from collections.abc import Sequence
from itertools import batched, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spec.reference_decoder.conventions import Array
from spec.reference_decoder.distribution import (
    LANE_COUNT,
    BatchReader,
    Parameters,
    apply_network,
    to_float,
    to_int,
)

MODEL_PATH = Path(__file__).parents[2] / "svdcodec" / "layouts" / "jpeg" / "model.npz"
EDGE_VALUES = (181, 251, 237, 213, 181, 142, 98, 50)
SIDE_OFFSETS = ((-1, 0), (1, 0), (0, -1), (0, 1))


class Component(NamedTuple):
    steps: Array
    """float32[u, v]."""
    blocks_per_mcu: int
    coefficients: Array
    """float32[row, column, u, v], at first 0."""
    extents: Array
    """float32[row, column], at first 0."""


class Guide(NamedTuple):
    matrices: Array
    extents: Array
    magnitudes: Array


def load_networks(all_deltas: dict[int, Array]) -> list[list[Array]]:
    with np.load(MODEL_PATH) as model:
        weights = model["weights"]
        all_widths = model["widths"].tolist()
    networks = []
    for index, widths in enumerate(all_widths):
        sizes = [(input_count + 1) * output_count for input_count, output_count in pairwise(widths)]
        own_weights, weights = np.split(weights, [sum(sizes)])
        own_weights = (own_weights + 64 * to_int(all_deltas.get(index, np.zeros(1)))).astype(np.int16)
        networks.append(
            [own_weights[: sizes[0]].reshape(-1, widths[1]), own_weights[sizes[0] :].reshape(-1, widths[2])]
        )
    return networks


def compute_k(values: Array | float) -> Array:
    return (to_int(to_float(values).view(np.int32)) - 127 * 2**23) >> 16


def compute_l(values: Array) -> Array:
    return compute_k(np.abs(to_float(values)) + 0.125)


def sum_by_halves(values: Array) -> Array:
    """Sum over the last axis."""
    while values.shape[-1] > 1:
        first_half, second_half = np.split(values, 2, axis=-1)
        values = first_half + second_half
    return values[..., 0]


def move_toward(average: Array, values: Array, weight: float) -> Array:
    return average + (values - average) * weight


def correlate(x: Array, y: Array) -> Array:
    return x * y / (x * x + y * y + 1)


def build_merge_matrix(ratio: int) -> Array:
    def build_dct(n: int) -> Array:
        return np.array(
            [[np.sqrt((2 if k else 1) / n) * np.cos((x + 0.5) * k * np.pi / n) for x in range(n)] for k in range(n)]
        )

    return to_float(np.round(np.kron(np.eye(ratio), build_dct(8 // ratio)) @ build_dct(8).T / ratio**0.5 * 1024) / 1024)


def multiply_in_order(left: Array, right: Array) -> Array:
    return to_float(sum(left[..., :, index, None] * right[..., None, index, :] for index in range(8)))


def build_guide(source: Component, row_count: int, column_count: int) -> Guide:
    a, row_remainder = divmod(source.extents.shape[0], row_count)
    b, column_remainder = divmod(source.extents.shape[1], column_count)
    if row_remainder or column_remainder or not {a, b} <= {1, 2, 4}:
        zeros = np.zeros((row_count, column_count), np.float32)
        return Guide(np.zeros((row_count, column_count, 8, 8), np.float32), zeros, zeros)
    lowest = (source.coefficients * source.steps)[..., : 8 // a, : 8 // b]
    matrices = np.block([[lowest[y::a, x::b] for x in range(b)] for y in range(a)])
    if b > 1:
        matrices = multiply_in_order(matrices, build_merge_matrix(b))
    if a > 1:
        matrices = multiply_in_order(build_merge_matrix(a).T, matrices)
    magnitudes = np.abs(matrices).reshape(row_count, column_count, 64)
    magnitudes[..., 0] = 0
    extents = source.extents.reshape(row_count, a, column_count, b).mean(axis=(1, 3))
    return Guide(matrices, extents, sum_by_halves(magnitudes))


class ValueReader(NamedTuple):
    """Reads the batches of one component."""

    reader: BatchReader
    networks: list[list[Array]]
    steps: Array
    sampling_feature: int

    def get_constant_features(self, u: int, v: int) -> list[int]:
        k = compute_k(self.steps)
        flags = [256 * flag for flag in (u == 1, v == 1, u == 2, v == 2)]
        slopes = [2 * (k[u, v] - k[max(u - 1, 0), v]), 2 * (k[u, v] - k[u, max(v - 1, 0)]), k[u, v] - k[3, 3]]
        return [64 * u, 64 * v, *flags, k[u, v] - 512, *slopes, 256 * (u + v == 1), self.sampling_feature]

    def read_values(
        self, network_index: int, frequency: tuple[int, int], features: list, terms: list, parameters: Parameters
    ) -> Array:
        """Read as many values as the first feature has entries."""
        count = len(features[0])

        def fill_lanes(values: Array | float) -> Array:
            lanes = np.zeros(LANE_COUNT)
            lanes[:count] = values
            return lanes

        all_features = np.array([fill_lanes(feature) for feature in features + self.get_constant_features(*frequency)])
        parameters = Parameters(*map(fill_lanes, parameters[:5]))  # type: ignore[arg-type]
        parameters = apply_network(self.networks[network_index], all_features, list(map(fill_lanes, terms)), parameters)
        return to_float(self.reader.read_batch(parameters)[:count])


def get_entries(grid: Array, rows: Array, columns: Array, default: Array | float) -> Array:
    is_inside = (rows >= 0) & (rows < grid.shape[0]) & (columns >= 0) & (columns < grid.shape[1])
    return to_float(np.where(is_inside, grid[rows * is_inside, columns * is_inside], default))


class Neighbors:
    def __init__(self, grid: Array, rows: Array, columns: Array) -> None:
        self.w = get_entries(grid, rows, columns - 1, get_entries(grid, rows - 1, columns, 0))
        self.n = get_entries(grid, rows - 1, columns, self.w)
        self.nw = get_entries(grid, rows - 1, columns - 1, self.n)
        self.ne = get_entries(grid, rows - 1, columns + 1, self.n)
        self.nn = get_entries(grid, rows - 2, columns, self.n)
        self.ww = get_entries(grid, rows, columns - 2, self.w)
        self.prediction = (self.w + self.n) * 0.625 - self.nw * 0.25
        self.average = (self.w + self.ne) * 0.5


class GridReader:
    def __init__(self, values: ValueReader, network_index: int, side: Array, guide_grids: list[Array]) -> None:
        self.values = values
        self.network_index = network_index
        self.bounds = (-2047, 2047) if network_index else (0, 14)
        self.level_factor = values.steps[0, 0] / 2 if network_index else 64
        self.side = side
        self.guide_grids = guide_grids
        self.grid = np.zeros_like(side)
        self.hidden_grids = [np.zeros_like(side) for _ in range(2 + 2 * len(guide_grids))]
        """A, B, and then P and E for each guide."""

    def read_batch(self, rows: Array, columns: Array) -> None:
        near = Neighbors(self.grid, rows, columns)
        p = near.prediction
        averages = [Neighbors(grid, rows, columns).average for grid in self.hidden_grids]
        offset = averages[1] - p
        above, below, left, right = (get_entries(self.side, rows + i, columns + j, 0) for i, j in SIDE_OFFSETS)
        magnitudes = [near.w - near.nw, near.n - near.nw, near.n - near.ne, near.w - near.n, near.w - near.ww]
        magnitudes += [near.n - near.nn, averages[0], offset, self.side[rows, columns], left + above, right + below]
        features = [*map(compute_l, magnitudes), to_int(p * self.level_factor)]
        terms = [near.w - near.n, near.nw - p, near.ne - p, (near.ww - near.w) + (near.nn - near.n), offset, 1]
        residuals = []
        for index, grid in enumerate(self.guide_grids):
            r = grid[rows, columns] - Neighbors(grid, rows, columns).prediction
            residuals.append(r)
            features += [compute_l(r), to_int(grid[rows, columns] * self.level_factor)]
            terms += [r, r * averages[2 + 2 * index] / (averages[3 + 2 * index] + r * r * 0.125 + 0.5)]
        parameters = Parameters(*self.bounds, p, compute_l(averages[0]) / 128, -1)  # type: ignore[arg-type]
        x = self.values.read_values(self.network_index, (0, 0), features, terms, parameters)
        self.grid[rows, columns] = x
        updates = [np.abs(x - p), x, *(y for r in residuals for y in (r * (x - p), r * r))]
        for grid, average, y in zip(self.hidden_grids, averages, updates, strict=True):
            grid[rows, columns] = average * 0.75 + (y * 0.25 + 2**-20)

    def read_grid(self) -> Array:
        row_count, column_count = self.grid.shape
        for t in range(column_count + 2 * row_count):
            for rows in batched(
                (row for row in range(row_count) if 0 <= t - 2 * row < column_count), LANE_COUNT, strict=False
            ):
                self.read_batch(np.array(rows), t - 2 * np.array(rows))
        return self.grid


def get_along(side: int, u: int, v: int) -> int:
    return v if side < 2 else u


def get_sign(side: int, u: int, v: int) -> int:
    return -1 if side % 2 and get_along(side, v, u) % 2 else 1


def get_edge(side: int, u: int, v: int) -> float:
    return EDGE_VALUES[get_along(side, v, u)] / 256 * get_sign(side, u, v)


type Blocks = tuple[Array, Array]
"""Rows and columns."""


class AcReader:
    def __init__(self, values: ValueReader, component: Component, guides: list[Guide]) -> None:
        self.values = values
        self.component = component
        self.guides = guides
        shape = component.extents.shape
        self.recent = np.zeros(shape, np.float32)
        self.energy = np.zeros(shape, np.float32)
        self.correlation = np.zeros((2, *shape), np.float32)
        self.side_recent = np.zeros((4, *shape), np.float32)
        self.mismatch = np.zeros((4, 8, *shape), np.float32)
        self.product = np.zeros((len(guides), *shape), np.float32)
        self.guide_energy = np.zeros((len(guides), *shape), np.float32)
        self.sums = np.zeros(5, np.float32)
        """`actual`, `expected`, `lanes` and the two agreements."""
        rows, columns = np.meshgrid(*map(np.arange, shape), indexing="ij")
        dc_grids = [component.coefficients[..., 0, 0] * component.steps[0, 0]]
        dc_grids += [guide.matrices[..., 0, 0] for guide in guides]
        for side, (i, j) in enumerate(SIDE_OFFSETS):
            d, *e = (get_entries(grid, rows + i, columns + j, grid) - grid for grid in dc_grids)
            self.mismatch[side, 0] = d * (181 / 256)
            self.side_recent[side] = np.abs(d * 0.25)
            self.recent += np.abs(d * 0.25) * 0.25
            self.regress((rows, columns), d * 0.25, [difference * 0.25 for difference in e])

    def regress(self, blocks: Blocks, x: Array, guide_values: Sequence[Array]) -> None:
        self.energy[blocks] = move_toward(self.energy[blocks], x * x, 0.25)
        for g, y in enumerate(guide_values):
            self.product[g][blocks] = move_toward(self.product[g][blocks], x * y, 0.25)
            self.guide_energy[g][blocks] = move_toward(self.guide_energy[g][blocks], y * y, 0.25)

    def absorb_neighbors(self, blocks: Blocks, u: int, v: int) -> None:
        plane = self.component.coefficients[..., u, v] * self.component.steps[u, v] * (u + v > 0)
        for side, (i, j) in enumerate(SIDE_OFFSETS):
            z = get_entries(plane, blocks[0] + i, blocks[1] + j, 0)
            self.mismatch[side, get_along(side, u, v)][blocks] += z * get_edge(side ^ 1, u, v)
            self.side_recent[side][blocks] = move_toward(self.side_recent[side][blocks], np.abs(z), 0.25)

    def read_batch(self, blocks: Blocks, u: int, v: int, parity: int) -> None:
        steps, _, coefficients, extents = self.component
        i = 1 / steps[u, v]
        n = min(u + v, 7) - u + 1

        def get_lower(lower_u: int, lower_v: int) -> Array:
            is_ac = min(lower_u, lower_v) >= 0 and lower_u + lower_v > 0
            return coefficients[..., lower_u, lower_v][blocks] * (steps[lower_u, lower_v] * i) * is_ac

        m = []
        for side, (row_offset, column_offset) in enumerate(SIDE_OFFSETS):
            has_neighbor = get_entries(np.ones(extents.shape), blocks[0] + row_offset, blocks[1] + column_offset, 0)
            m.append(
                self.mismatch[side, get_along(side, u, v)][blocks] * (i * 0.25) * has_neighbor * get_sign(side, u, v)
            )
        s = [grid[blocks] * i for grid in self.side_recent]
        lower = [get_lower(u - 1, v), get_lower(u, v - 1)]
        estimate = (self.recent[blocks] * i) * 0.5 + ((s[0] + s[1]) + (s[2] + s[3])) * 0.125 + 0.125
        ratio = (self.sums[0] + 4) / (self.sums[1] + 4)
        is_on_diagonal = np.add.outer(range(8), range(8)) == u + v
        is_open = (extents[blocks] == u + v) & ~coefficients[blocks][:, is_on_diagonal].any(axis=1)
        is_forced = is_open & (n == 1)
        features = []
        for a in (0, 1):
            magnitudes = [m[2 * a] + m[2 * a + 1], m[2 * a] - m[2 * a + 1], s[2 * a], s[2 * a + 1], lower[a]]
            features += [*map(compute_l, magnitudes), to_int(self.correlation[a][blocks] * 2048)]
        features += [compute_l(self.recent[blocks] * i), compute_l(extents[blocks] - (u + v))]
        features += [512 // n * is_open, 2 * compute_l(ratio), *to_int(self.sums[3:] / (self.sums[2] + 32) * 2048)]
        terms = [*m, *lower, get_lower(u - 2, v), get_lower(u, v - 2)]
        guide_values = [guide.matrices[..., u, v][blocks] for guide in self.guides]
        for g, y in enumerate(guide_values):
            slope = self.product[g][blocks] / (self.guide_energy[g][blocks] + y * y * 0.0625 + 1)
            features += [compute_l(y * i), to_int(slope * self.product[g][blocks] / (self.energy[blocks] + 1) * 512)]
            terms += [y * i, slope * (y * i)]
        log_scale = compute_l(estimate * ratio) / 128
        parameters = Parameters(is_forced - 2047, 2047, is_forced * 0.5, log_scale, -2)  # type: ignore[arg-type]
        network_index = (2 if u == 0 else 4 if v == 0 else 6) + parity
        x = self.values.read_values(network_index, (u, v), features, terms, parameters)
        x -= is_forced & (x < 1)
        coefficients[..., u, v][blocks] = x
        self.absorb_own(blocks, u, v, lower)
        self.regress(blocks, x * steps[u, v], [(y * i) * steps[u, v] for y in guide_values])
        w = 1 / (estimate + 0.5)
        addends = [np.abs(x) * w, estimate * w, np.ones_like(x), correlate(x, m[0] + m[1]), correlate(x, m[2] + m[3])]
        self.sums = self.sums * 0.9375 + sum_by_halves(np.pad(addends, ((0, 0), (0, LANE_COUNT - len(x)))))

    def absorb_own(self, blocks: Blocks, u: int, v: int, lower: list[Array]) -> None:
        x = self.component.coefficients[..., u, v][blocks]
        dequantized = x * self.component.steps[u, v]
        self.recent[blocks] = move_toward(self.recent[blocks], np.abs(dequantized), 0.25)
        for side in range(4):
            self.mismatch[side, get_along(side, u, v)][blocks] += dequantized * -get_edge(side, u, v)
        for a in (0, 1):
            self.correlation[a][blocks] = move_toward(self.correlation[a][blocks], correlate(x, lower[a]), 0.0625)

    def read_all(self) -> None:
        extents = self.component.extents
        ordered_blocks = sorted(np.ndindex(extents.shape), key=lambda block: -extents[block])
        previous_frequency = (0, 0)
        for u, v in sorted(np.ndindex(8, 8), key=sum)[1:]:
            self.sums /= 16
            for parity in (0, 1):
                active = [block for block in ordered_blocks if sum(block) % 2 == parity and extents[block] >= u + v]
                for batch in batched(active, LANE_COUNT, strict=False):
                    rows, columns = np.transpose(batch)
                    self.absorb_neighbors((rows, columns), *previous_frequency)
                    self.read_batch((rows, columns), u, v, parity)
                previous_frequency = (u, v)


def read_stripe(stream: bytes, networks: list[list[Array]], components: list[Component]) -> None:
    """Fill the components' coefficients and extents."""
    reader = BatchReader(stream)
    for index, component in enumerate(components):
        sources = [components[0], components[index - 1]][:index]
        guides = [build_guide(source, *component.extents.shape) for source in sources]
        sampling_feature = int(compute_k(components[0].blocks_per_mcu) - compute_k(component.blocks_per_mcu))
        values = ValueReader(reader, networks[8 * len(guides) :], component.steps, sampling_feature)
        dc_step = component.steps[0, 0]
        side = guides[0].magnitudes / dc_step if guides else np.zeros_like(component.extents)
        component.extents[...] = GridReader(values, 0, side, [guide.extents for guide in guides]).read_grid()
        dc_grids = [guide.matrices[..., 0, 0] / dc_step for guide in guides]
        component.coefficients[..., 0, 0] = GridReader(values, 1, component.extents, dc_grids).read_grid()
        AcReader(values, component, guides).read_all()
    reader.check_end()
