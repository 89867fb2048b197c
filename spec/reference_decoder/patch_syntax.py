"""patches.md, "Syntax": all that a tile's stream holds."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np

from spec.reference_decoder.conventions import SUPERBLOCK_SIZE, Array, Float, float_to_bits, require
from spec.reference_decoder.model import PATCH_SIZES, SIZE_OFFSETS, load_model
from spec.reference_decoder.rans import (
    ADAPTIVE_ROW_COUNT,
    VALUE_RAW_BIT_COUNTS,
    RansDecoder,
    compute_value,
    get_magnitude_bucket,
)

CONTEXT_GROUP_SIZES = {
    "NODE_ABOVE": 96,
    "NODE_LEFT": 96,
    "NODE_SIZES": 108,
    "NODE_PREVIOUS_COMPONENT": 864,
    "NODE_DC_ERROR": 72,
    "NODE_NEIGHBOR_ACTIVITY": 192,
    "SYMMETRY_NEIGHBORS": 6939,
    "SYMMETRY_COUNT": 84,
    "SYMMETRY_GRADIENT": 147,
    "BASIS_NEIGHBORS": 6939,
    "BASIS_COUNT": 168,
    "BASIS_GRADIENT": 147,
    "BASIS_ACTIVITY": 192,
    "DC_ERROR": 72,
    "DC_COUNT": 84,
    "DC_PREVIOUS_COMPONENT": 72,
    "DC_DIFFERENCE": 72,
    "DC_BASIS": 99,
    "DC_ACTIVITY": 96,
    "PARAMETER_NEIGHBORS": 192,
    "PARAMETER_ACTIVITY": 32,
    "PREVIOUS_GAIN": 32,
    "ROTATION_FIELD": 4,
}
FIRST_ROW = dict(
    zip(CONTEXT_GROUP_SIZES, accumulate(CONTEXT_GROUP_SIZES.values(), initial=ADAPTIVE_ROW_COUNT), strict=False)
)

COUNT_BASES = [0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384]
COUNT_BASES += [512, 640, 768, 1024]
COUNT_RAW_BIT_COUNTS = [(end - start).bit_length() - 1 for start, end in pairwise(COUNT_BASES)] + [0] * 4
STATE_TRANSITIONS = ((0, 2), (7, 5), (1, 3), (6, 4), (2, 0), (5, 7), (3, 1), (4, 6))
SPLIT_TOKEN = 31
DC_ONLY = 256
IDENTITY_INDEX = 16
CELL_SIZE = 8
ZERO = np.float32(0)


class Cell(NamedTuple):
    dc: Float = ZERO
    abs_dc_residual: Float = ZERO
    activity: int = 0
    size_index: int = 0
    transform_context: int = DC_ONLY


class Node(NamedTuple):
    """A quadtree node. `y` and `x` are in pixels from the tile's corner."""

    component: int
    size_index: int
    y: int
    x: int


@dataclass
class Patch:
    node: Node
    coefficient_count: int
    basis_index: int
    symmetry: int
    dc: Float
    coefficients: Array
    mean_magnitude: Float = ZERO
    trellis_state: int = 0


@dataclass
class Matrix:
    rows: list[Patch] = field(default_factory=list)
    rotations: list[tuple[int, ...]] = field(default_factory=list)
    octave_gains: list[Float] = field(default_factory=list)


def compute_quant_matrix(size_index: int, slope: int) -> Array:
    patch_size = PATCH_SIZES[size_index]
    frequencies = np.arange(patch_size, dtype=np.float32) / patch_size
    norms = load_model().dct_norms[size_index, :patch_size]
    radii = np.sqrt((frequencies * frequencies)[:, None] + frequencies * frequencies)
    return (1 + radii * (slope / 8)) / (norms[:, None] * norms)


def get_log_bucket(value: Float) -> int:
    return min((float_to_bits(1 + 3 * value) >> 22) - 254, 23)


def get_gradient_bucket(gradient: Float) -> int:
    return 3 + (-1 if gradient < 0 else 1) * sum(bool(abs(gradient) > limit) for limit in (0.5, 2, 6))


def get_relative_context(transform_context: int, symmetry: int) -> int:
    transform_type = transform_context % 257
    if transform_type == DC_ONLY:
        return transform_context
    if (transform_type ^ symmetry) & 4:
        symmetry = (symmetry & 4) | (symmetry & 1) << 1 | (symmetry & 2) >> 1
    return transform_context - transform_type + (transform_type ^ symmetry)


class Neighborhood:
    """The cells around a node, and the contexts that they give."""

    def __init__(self, cells: dict[tuple[int, int, int], Cell], node: Node, dc_step: Float) -> None:
        component = node.component
        y = node.y // CELL_SIZE
        x = node.x // CELL_SIZE
        extent = 2**node.size_index - 1
        above = [cells[component, y - 1, x], cells[component, y - 1, x + extent]]
        left = [cells[component, y, x - 1], cells[component, y + extent, x - 1]]
        corner = cells[component, y - 1, x - 1]
        if y == 0:
            corner = left[0]
            above = [corner, corner]
        if x == 0:
            corner = above[0]
            left = [corner, corner]
        self.above = above[0]
        self.left = left[0]
        self.corner = corner
        self.previous = [cells[component - 1, y, x], cells[component - 1, y + extent, x + extent]]

        self.dc_step = dc_step
        self.inverse_step = 1 / dc_step
        self.dc_differences = [cell.dc - corner.dc for cell in (*above, *left)]
        d0, d1, d2, d3 = self.dc_differences
        self.neighbor_dc_difference = (abs(d1 - d3) + abs(d0 - d2)) * 0.5 * self.inverse_step
        self.above_gradient = get_gradient_bucket((d0 + d1) * 0.5 * self.inverse_step)
        self.left_gradient = get_gradient_bucket((d2 + d3) * 0.5 * self.inverse_step)
        above_residuals = above[0].abs_dc_residual + above[1].abs_dc_residual
        left_residuals = left[0].abs_dc_residual + left[1].abs_dc_residual
        mean_residual = (above_residuals + left_residuals) * 0.25 * self.inverse_step
        self.dc_error_context = get_log_bucket(mean_residual + self.neighbor_dc_difference * 0.25)
        self.above_activity = above[0].activity + above[1].activity
        self.left_activity = left[0].activity + left[1].activity
        self.neighbor_activity = (self.above_activity + self.left_activity + corner.activity) // 5


class Tile:
    """A parsed stream. `grid_shape` is the number of components, superblock rows and superblock columns."""

    def __init__(
        self, data: bytes, quant_matrix_slopes: list[int], grid_shape: tuple[int, ...], has_noise: bool
    ) -> None:
        self.stream = RansDecoder(data)
        self.model = load_model()
        self.quant_matrices = [[compute_quant_matrix(i, slope) for i in range(3)] for slope in quant_matrix_slopes]
        self.superblock_params = np.full(grid_shape, IDENTITY_INDEX)
        self.cells: dict[tuple[int, int, int], Cell] = defaultdict(Cell)
        self.patches: list[Patch] = []
        self.split_nodes: list[Node] = []  # children before their parents
        self.read_partition()

        # Keys are (component, size index, basis index), and their order is the matrix order.
        self.matrices: dict[tuple[int, int, int], Matrix] = defaultdict(Matrix)
        for patch in sorted(self.patches, key=lambda patch: -patch.coefficient_count):
            if patch.coefficient_count:
                self.matrices[patch.node.component, patch.node.size_index, patch.basis_index].rows.append(patch)
        for group in product(range(grid_shape[0]), range(3)):
            matrices = [matrix for key, matrix in sorted(self.matrices.items()) if key[:2] == group]
            self.read_rotations(matrices)
            self.read_gains(matrices)
        self.noise_levels = np.zeros(grid_shape[1:], int)
        if has_noise:
            self.read_noise_levels()
        self.read_coefficients()
        self.stream.check_end()

    def get_step_factor(self, node: Node) -> Float:
        return self.model.step_factors[self.superblock_params[0, node.y // SUPERBLOCK_SIZE, node.x // SUPERBLOCK_SIZE]]

    def get_quant_matrix(self, node: Node) -> Array:
        return self.quant_matrices[min(node.component, 1)][node.size_index]

    def read_partition(self) -> None:
        for component, params in enumerate(self.superblock_params):
            has_params = self.stream.read_mixed_token(39)
            for row, column in np.ndindex(params.shape):
                if has_params:
                    params[row, column] = self.read_superblock_param(component, row, column)
                self.read_node(Node(component, 2, SUPERBLOCK_SIZE * row, SUPERBLOCK_SIZE * column), quadrant=0)

    def read_superblock_param(self, component: int, row: int, column: int) -> int:
        params = self.superblock_params[component]
        left = params[row, column - 1] if column else params[row - 1, column] if row else IDENTITY_INDEX
        above = params[row - 1, column] if row else left
        previous = self.superblock_params[component - 1, row, column] if component > 1 else IDENTITY_INDEX
        activity = self.cells[component - 1, 4 * row + 1, 4 * column + 1].activity if component else 31
        first_row = FIRST_ROW["PARAMETER_NEIGHBORS"] + 96 * min(component, 1)
        return self.stream.read_mixed_token(
            36 + min(component, 2),
            first_row + above,
            first_row + 32 + left,
            first_row + 64 + previous,
            FIRST_ROW["PARAMETER_ACTIVITY"] + activity,
        )

    def read_node(self, node: Node, quadrant: int) -> None:
        size_index = node.size_index
        patch_size = PATCH_SIZES[size_index]
        dc_step = self.get_quant_matrix(node)[0, 0] / patch_size * self.get_step_factor(node)
        neighbors = Neighborhood(self.cells, node, dc_step)
        node_class = 3 * min(node.component, 2) + size_index
        neighbor_sizes = 3 * neighbors.above.size_index + neighbors.left.size_index
        previous = neighbors.previous
        previous_activity = (previous[0].activity + previous[1].activity) // 2
        size_class = 3 * min(node.component, 1) + size_index
        token, raw_bits = self.stream.read_mixed_symbol(
            node_class,
            FIRST_ROW["NODE_ABOVE"] + 32 * size_index + neighbors.above_activity // 2,
            FIRST_ROW["NODE_LEFT"] + 32 * size_index + neighbors.left_activity // 2,
            FIRST_ROW["NODE_SIZES"] + 4 * (9 * size_index + neighbor_sizes) + quadrant,
            FIRST_ROW["NODE_PREVIOUS_COMPONENT"] + 32 * (3 * node_class + previous[0].size_index) + previous_activity,
            FIRST_ROW["NODE_DC_ERROR"] + 24 * size_index + neighbors.dc_error_context,
            FIRST_ROW["NODE_NEIGHBOR_ACTIVITY"] + 32 * size_class + neighbors.neighbor_activity,
            raw_bit_counts=COUNT_RAW_BIT_COUNTS,
        )
        if token == SPLIT_TOKEN and size_index > 0:
            for child_quadrant in range(4):
                y = node.y + child_quadrant // 2 * patch_size // 2
                x = node.x + child_quadrant % 2 * patch_size // 2
                self.read_node(Node(node.component, size_index - 1, y, x), child_quadrant)
            self.split_nodes.append(node)
        else:
            require(token < 28 and COUNT_BASES[token] + raw_bits < patch_size**2, "a coefficient count")
            self.read_patch(node, neighbors, token, COUNT_BASES[token] + raw_bits)

    def read_patch(self, node: Node, neighbors: Neighborhood, count_token: int, coefficient_count: int) -> None:
        size_index = node.size_index
        basis_index, symmetry = divmod(DC_ONLY, 8)
        if coefficient_count:
            symmetry = self.read_symmetry(node, neighbors, count_token)
            basis_index = self.read_basis_index(node, neighbors, count_token, symmetry)
        transform_context = 257 * size_index + 8 * basis_index + symmetry
        dc_residual = self.read_dc_residual(node, neighbors, count_token, basis_index) * neighbors.dc_step
        w0, w1, w2, w3 = self.model.dc_weights[transform_context]
        d0, d1, d2, d3 = neighbors.dc_differences
        dc = (neighbors.corner.dc + (w0 * d0 + w1 * d1 + w2 * d2 + w3 * d3)) + dc_residual
        activity = count_token + 3 * (2 - size_index) if coefficient_count else 0
        cell = Cell(dc, abs(dc_residual), activity, size_index, transform_context)
        for dy, dx in np.ndindex(2**size_index, 2**size_index):
            self.cells[node.component, node.y // CELL_SIZE + dy, node.x // CELL_SIZE + dx] = cell
        coefficients = np.zeros(PATCH_SIZES[size_index] ** 2 - 1, np.float32)
        self.patches.append(Patch(node, coefficient_count, basis_index, symmetry, dc, coefficients))

    def read_symmetry(self, node: Node, neighbors: Neighborhood, count_token: int) -> int:
        size_index = node.size_index
        first_row = FIRST_ROW["SYMMETRY_NEIGHBORS"] + 2313 * size_index
        symmetry = self.stream.read_mixed_token(
            9 + 3 * min(node.component, 2) + size_index,
            first_row + neighbors.above.transform_context,
            first_row + 771 + neighbors.left.transform_context,
            first_row + 1542 + neighbors.previous[0].transform_context,
            FIRST_ROW["SYMMETRY_COUNT"] + 28 * size_index + count_token,
            FIRST_ROW["SYMMETRY_GRADIENT"] + 49 * size_index + 7 * neighbors.above_gradient + neighbors.left_gradient,
        )
        require(symmetry < 8, "a symmetry")
        return symmetry

    def read_basis_index(self, node: Node, neighbors: Neighborhood, count_token: int, symmetry: int) -> int:
        size_index = node.size_index
        cells = [neighbors.above, neighbors.left]
        gradients = [neighbors.above_gradient, neighbors.left_gradient]
        if symmetry >= 4:
            cells.reverse()
            gradients.reverse()
        contexts = [get_relative_context(cell.transform_context, symmetry) for cell in (*cells, neighbors.previous[0])]
        first_row = FIRST_ROW["BASIS_NEIGHBORS"] + 2313 * size_index
        return self.stream.read_mixed_token(
            18 + 3 * min(node.component, 2) + size_index,
            first_row + contexts[0],
            first_row + 771 + contexts[1],
            first_row + 1542 + contexts[2],
            FIRST_ROW["BASIS_COUNT"] + 28 * (3 * min(node.component, 1) + size_index) + count_token,
            FIRST_ROW["BASIS_GRADIENT"] + 49 * size_index + 7 * gradients[0] + gradients[1],
            FIRST_ROW["BASIS_ACTIVITY"] + 8 * (8 * size_index + symmetry) + neighbors.neighbor_activity // 4,
        )

    def read_dc_residual(self, node: Node, neighbors: Neighborhood, count_token: int, basis_index: int) -> int:
        size_index = node.size_index
        component_group = min(node.component, 2)
        previous_residual = get_log_bucket(neighbors.previous[0].abs_dc_residual * neighbors.inverse_step)
        token, raw_bits = self.stream.read_mixed_symbol(
            27 + 3 * component_group + size_index,
            FIRST_ROW["DC_ERROR"] + 24 * size_index + neighbors.dc_error_context,
            FIRST_ROW["DC_COUNT"] + 28 * size_index + count_token,
            FIRST_ROW["DC_PREVIOUS_COMPONENT"] + 24 * component_group + previous_residual,
            FIRST_ROW["DC_DIFFERENCE"] + 24 * size_index + get_log_bucket(neighbors.neighbor_dc_difference),
            FIRST_ROW["DC_BASIS"] + 33 * size_index + basis_index,
            FIRST_ROW["DC_ACTIVITY"] + 32 * size_index + neighbors.neighbor_activity,
            raw_bit_counts=VALUE_RAW_BIT_COUNTS,
        )
        return compute_value(token, raw_bits)

    def read_rotations(self, matrices: list[Matrix]) -> None:
        first_row = FIRST_ROW["ROTATION_FIELD"]
        for matrix in matrices:
            if len(matrix.rows) >= 16:
                for _ in range(self.stream.read_mixed_token(41, first_row + 3)):
                    matrix.rotations.append(
                        tuple(self.stream.read_mixed_token(42 + i, first_row + i) for i in range(3))
                    )

    def read_gains(self, matrices: list[Matrix]) -> None:
        gain_index = IDENTITY_INDEX
        column_count = max((matrix.rows[0].coefficient_count for matrix in matrices), default=0)
        for _ in range(column_count.bit_length()):
            gain_index = self.stream.read_mixed_token(40, FIRST_ROW["PREVIOUS_GAIN"] + gain_index)
            for matrix in matrices:
                matrix.octave_gains.append(self.model.gains[gain_index])

    def read_noise_levels(self) -> None:
        counts = [[max(8 >> abs(context - level), 1) for level in range(8)] for context in range(8)]
        for row, column in np.ndindex(self.noise_levels.shape):
            above = self.noise_levels[row - 1, column] if row else None
            left = self.noise_levels[row, column - 1] if column else None
            context = above or left or 0
            if above is not None and left is not None:
                context = (above + left + 1) // 2
            starts = [level + 32760 * sum(counts[context][:level]) // sum(counts[context]) for level in range(8)]
            level = self.stream.read_symbol([0] * 24 + starts + [32768], [0] * 32)[0] - 24
            self.noise_levels[row, column] = level
            counts[context][level] += 2

    def read_coefficients(self) -> None:
        for entry in self.model.column_order.tolist():
            size_index = bisect_right(SIZE_OFFSETS, entry) - 1
            column = entry - SIZE_OFFSETS[size_index]
            for (_, matrix_size_index, _), matrix in self.matrices.items():
                for patch in matrix.rows if matrix_size_index == size_index else ():
                    if patch.coefficient_count <= column:
                        break
                    self.read_coefficient(patch, column, matrix.octave_gains[(column + 1).bit_length() - 1])

    def read_coefficient(self, patch: Patch, column: int, gain: Float) -> None:
        entry = SIZE_OFFSETS[patch.node.size_index] + column
        weights = self.model.context_weights[entry, patch.basis_index]
        context_columns = self.model.context_columns[entry, patch.basis_index]
        coefficients = patch.coefficients
        log_count_ratio = np.float32(float_to_bits(patch.coefficient_count) - float_to_bits(column + 1)) * 2**-23
        expected_magnitude = (log_count_ratio * weights[2] + weights[1]) * log_count_ratio + weights[0]
        for i in range(6):
            expected_magnitude = expected_magnitude + abs(coefficients[context_columns[i]]) * weights[4 + i]
        expected_magnitude = (expected_magnitude + patch.mean_magnitude * weights[3]) * gain
        table_set = 3 if column == patch.coefficient_count - 1 else 0 if column < 3 else 1 if column < 15 else 2
        is_odd = patch.trellis_state % 2
        value = self.stream.read_value(224 * table_set + 2 * get_magnitude_bucket(expected_magnitude) + is_odd)
        coefficients[column] = 2 * value - np.sign(value) * is_odd
        update_rate = max(1 / np.float32(column + 1), np.float32(1 / 16))
        patch.mean_magnitude = patch.mean_magnitude + (abs(coefficients[column]) - patch.mean_magnitude) * update_rate
        patch.trellis_state = STATE_TRANSITIONS[patch.trellis_state][abs(value) % 2]
