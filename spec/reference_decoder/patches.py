"""patches.md, "Reconstruction": from parsed tiles to components."""

from functools import cache
from typing import Any

import numpy as np

from spec.reference_decoder.band_transform import BandTransform
from spec.reference_decoder.container import Header, Sections, SectionType
from spec.reference_decoder.conventions import (
    SUPERBLOCK_SIZE,
    Array,
    Float,
    count_superblocks,
    get_shifted_view,
    require,
)
from spec.reference_decoder.model import PATCH_SIZES, SECONDARY_TRANSFORM_SIZES, SIZE_OFFSETS, load_model
from spec.reference_decoder.patch_syntax import IDENTITY_INDEX, Node, Patch, Tile
from spec.reference_decoder.samples import reconstruct_samples

FILTER_RADIUS = 3
FILTER_OFFSETS = ((0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0), (0, 3), (3, 0))
FILTER_LIMITS = ([(12, 128)] * 4 + [(4, 64)] * 4, [(6, 64)] * 4)
"""The difference limit and the sum limit, by component class and offset."""
ACTIVITY_THRESHOLDS = (60, 140, 300, 600, 1200, 2400, 4800)


def decode_image(header: Header, sections: Sections) -> Array:
    require(header.model_number == 1, "unknown model")
    transform = BandTransform(sections[SectionType.BAND_TRANSFORM][0][0], header)
    components = reconstruct_components(header, sections[SectionType.LAYER], transform)
    return reconstruct_samples(components, transform, header, sections)


def reconstruct_components(header: Header, layers: list[list[bytes]], transform: BandTransform) -> Array:
    """Return float32 [component, row, column], rounded up to whole superblocks."""
    model = load_model()
    component_count = len(header.ranks)
    row_count = count_superblocks(header.height)
    column_count = count_superblocks(header.width)
    components = np.zeros((component_count, SUPERBLOCK_SIZE * row_count, SUPERBLOCK_SIZE * column_count), np.float32)
    superblocks = components.reshape(-1, row_count, SUPERBLOCK_SIZE, column_count, SUPERBLOCK_SIZE).swapaxes(2, 3)
    superblock_params = np.zeros((component_count, row_count, column_count), int)
    is_restored = np.ones(superblock_params.shape, bool)
    noise_levels = np.zeros((row_count, column_count), int)

    for (rows, columns), *chunks in zip(header.tile_slices, *layers, strict=True):
        top = count_superblocks(rows.start)
        left = count_superblocks(columns.start)
        tile_params = superblock_params[:, top : count_superblocks(rows.stop), left : count_superblocks(columns.stop)]
        tile = Tile(b"".join(chunks), transform.quant_matrix_slopes, tile_params.shape, transform.has_noise)
        tile_params[:] = tile.superblock_params
        noise_levels[top : count_superblocks(rows.stop), left : count_superblocks(columns.stop)] = tile.noise_levels
        reconstruct_tile(components[:, rows.start :, columns.start :], tile)
        for patch in tile.patches:
            node = patch.node
            if node.size_index == 2 and patch.coefficient_count < 12:
                is_restored[node.component, top + node.y // SUPERBLOCK_SIZE, left + node.x // SUPERBLOCK_SIZE] = False

    for component_index, row, column in np.ndindex(superblock_params.shape):
        alpha_index = superblock_params[component_index, row, column]
        if component_index and alpha_index != IDENTITY_INDEX:
            luma = superblocks[0, row, column]
            apply_cfl(superblocks[component_index, row, column], luma, model.cfl_alphas[alpha_index])

    for component in components:
        for lines in (component.T, component):
            for edge in range(SUPERBLOCK_SIZE, len(lines), SUPERBLOCK_SIZE):
                apply_postfilter(lines, edge)

    weights = model.restoration_weights[min(transform.quant_matrix_slopes[0], 1)]
    filter_strengths = np.minimum(model.step_factors[superblock_params[0]], np.float32(2))
    for component_index, component in enumerate(components[: transform.restored_component_count]):
        restore_component(component, min(component_index, 1), is_restored[component_index], filter_strengths, weights)

    for row, column in np.argwhere(noise_levels).tolist():
        top, left = divmod(hash_integer(65536 * row + column) % 4096, 64)
        window = build_noise_template()[top : top + SUPERBLOCK_SIZE, left : left + SUPERBLOCK_SIZE]
        superblocks[0, row, column] += window * (np.float32(noise_levels[row, column]) / transform.quant_step)
    return components


def hash_integer(value: int) -> int:
    value += 1
    for _ in range(3):
        value = value * 0x2C1B3C6D % 2**32
        value ^= value >> 15
    return value


@cache
def build_noise_template() -> Array:
    white = np.array([sum(hash_integer(index).to_bytes(4)) - 510 for index in range(98 * 98)]).reshape(98, 98)
    taps = (1, 4, 1)
    sums = sum(taps[i] * taps[j] * white[i : i + 96, j : j + 96] for i in range(3) for j in range(3))
    return np.asarray(sums, np.float32) * 2**-12


def get_node_view(components: Array, node: Node) -> Array:
    size = PATCH_SIZES[node.size_index]
    return components[node.component, node.y : node.y + size, node.x : node.x + size]


def reconstruct_tile(components: Array, tile: Tile) -> None:
    for patch in tile.patches:
        get_node_view(components, patch.node)[:] = reconstruct_patch(patch, tile)
    for node in tile.split_nodes:
        samples = get_node_view(components, node)
        apply_postfilter(samples.T, len(samples) // 2)
        apply_postfilter(samples, len(samples) // 2)


def reconstruct_patch(patch: Patch, tile: Tile) -> Array:
    model = load_model()
    node = patch.node
    patch_size = PATCH_SIZES[node.size_index]
    if not patch.coefficient_count:
        return np.full((patch_size, patch_size), patch.dc)

    coefficients = patch.coefficients.copy()
    for a, b, angle in reversed(tile.matrices[node.component, node.size_index, patch.basis_index].rotations):
        cos, sin = model.rotations[angle]
        x = coefficients[a]
        y = coefficients[b]
        coefficients[a] = cos * x - sin * y
        coefficients[b] = sin * x + cos * y

    quant_step = tile.get_step_factor(node) * 0.625
    secondary_size = SECONDARY_TRANSFORM_SIZES[node.size_index]
    vt = model.vt[node.size_index, patch.basis_index, :, :secondary_size].astype(np.float32)
    scanned = coefficients * quant_step
    scanned[:secondary_size] = sum(vt[j] * coefficients[j] for j in range(secondary_size)) * (quant_step / 128)

    offset = SIZE_OFFSETS[node.size_index]
    u, v = divmod(model.scan_order[patch.basis_index, offset : offset + len(scanned)], 32)
    dct_coefficients = np.zeros((patch_size, patch_size), np.float32)
    dct_coefficients[u, v] = scanned * tile.get_quant_matrix(node)[u, v]
    if patch.symmetry & 1:
        dct_coefficients[:, 1::2] *= -1
    if patch.symmetry & 2:
        dct_coefficients[1::2] *= -1
    if patch.symmetry & 4:
        dct_coefficients = dct_coefficients.T
    return apply_inverse_dct(dct_coefficients, model.dct_basis[node.size_index, :patch_size, :patch_size]) + patch.dc


def apply_inverse_dct(coefficients: Array, basis: Array) -> Any:
    parities = (range(0, len(basis), 2), range(1, len(basis), 2))
    rows: Any = sum(sum(np.outer(coefficients[:, v], basis[v]) for v in parity) for parity in parities)
    return sum(sum(np.outer(basis[u], rows[u]) for u in parity) for parity in parities)


def apply_postfilter(lines: Array, edge: int) -> None:
    """Filter, in place, the four lines on each side of `edge`."""
    x = lines[edge - 4 : edge + 4]
    differences = [x[i] - x[7 - i] for i in range(4)]
    for k in range(4):
        correction = sum(differences[i] * load_model().postfilter_taps[i, k] for i in range(4))
        x[k] += correction
        x[7 - k] -= correction


def apply_cfl(superblock: Array, luma: Array, cfl_alpha: Float) -> None:
    sums: Any = sum(luma)
    for count in (16, 8, 4, 2, 1):
        sums = sums[:count] + sums[count : 2 * count]
    superblock += (luma - sums[0] / 1024) * cfl_alpha


def restore_component(
    component: Array, component_class: int, is_restored: Array, filter_strengths: Array, weights: Array
) -> None:
    """Filter `component` in place. `is_restored` and `filter_strengths` have an entry for each superblock."""
    fixed_point_samples = np.clip(32 * component, -1e9, 1e9).astype(np.int32).astype(np.int16)
    padded = np.pad(fixed_point_samples, FILTER_RADIUS, "edge")
    window_size = SUPERBLOCK_SIZE + 2 * FILTER_RADIUS
    for row, column in np.argwhere(is_restored):
        y = SUPERBLOCK_SIZE * row
        x = SUPERBLOCK_SIZE * column
        window = padded[y : y + window_size, x : x + window_size]
        correction = compute_restoration(window, component_class, filter_strengths[row, column], weights)
        component[y : y + SUPERBLOCK_SIZE, x : x + SUPERBLOCK_SIZE] += correction


def compute_restoration(window: Array, component_class: int, filter_strength: Float, weights: Array) -> Array:
    """Return the change to one superblock. `window` is its fixed-point samples, padded by FILTER_RADIUS."""
    center = get_shifted_view(window, FILTER_RADIUS, 0, 0)
    differences = [
        [get_shifted_view(window, FILTER_RADIUS, sign * dy, sign * dx) - center for sign in (1, -1)]
        for dy, dx in FILTER_OFFSETS
    ]
    classes = classify_cells([a + b for a, b in differences[:4]], filter_strength)
    taps = weights[component_class, classes.repeat(4, 0).repeat(4, 1)].astype(np.int16)
    total = np.zeros_like(center)
    for i, limits in enumerate(FILTER_LIMITS[component_class]):
        a, b = differences[i]
        difference_limit, sum_limit = (int(limit * filter_strength) for limit in limits)
        clamped = np.clip([a, b], -difference_limit, difference_limit)
        total += (clamped[0] + clamped[1]) * taps[..., 2 * i]
        total += np.clip(a + b, -sum_limit, sum_limit) * taps[..., 2 * i + 1]
    return total.astype(np.float32) * 2**-13


def classify_cells(laplacians: list[Array], filter_strength: Float) -> Array:
    """Return the class of each 4×4 cell, from a superblock's Laplacians in the four directions."""
    sums = abs(np.clip(laplacians, -255, 255)).reshape(4, 8, 4, 8, 4).sum((2, 4), np.int16)
    sums[2:] = 3 * sums[2:] >> 2
    direction = 1 + sums.argmin(0)
    minimum = sums.min(0)
    maximum = sums.max(0)
    classes = np.where(maximum > 3 * minimum, direction + 4, np.where(4 * maximum > 7 * minimum, direction, 0))
    for threshold in ACTIVITY_THRESHOLDS:
        classes += 9 * (sums.sum(0) > int(threshold * filter_strength))
    return classes
