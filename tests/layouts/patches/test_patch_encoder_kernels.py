"""The encoder's kernels against a few lines of numpy."""

from itertools import product

import numpy as np
import pytest
from support.images import make_motifs, make_photo

from svdcodec.analysis.tuning import TUNE_PARAMS
from svdcodec.base.arrays import copy_aligned
from svdcodec.base.rect import Rect
from svdcodec.format.band_transform import QuantizerParams
from svdcodec.format.model import (
    BASIS_COUNT,
    DCT_AREA,
    PATCH_SIZES,
    SECONDARY_TRANSFORM_SIZES,
    SIZE_COUNT,
    TRANSFORM_TYPE_COUNT,
    TRANSPOSE,
    VT_SCALE,
    get_size_slice,
    get_symmetry_signs,
    load_model,
)
from svdcodec.layouts.patches.encoder.adaptive_quantization import compute_cell_moments
from svdcodec.layouts.patches.encoder.bitstream import record_tile
from svdcodec.layouts.patches.encoder.candidates import (
    MIN_CODED_MAGNITUDE,
    allocate_batch_values,
    list_candidates,
    sort_candidates,
)
from svdcodec.layouts.patches.encoder.chroma_from_luma import choose_superblock_params
from svdcodec.layouts.patches.encoder.classifier import INPUT_SIDES, load_classifier, predict_candidates
from svdcodec.layouts.patches.encoder.factorize import factorize_tile
from svdcodec.layouts.patches.encoder.forward_dct import SIGNIFICANT_MAGNITUDE, build_inverse_steps, transform_nodes
from svdcodec.layouts.patches.encoder.gains import PRIOR_WEIGHT, compute_contexts, fit_gain_indices
from svdcodec.layouts.patches.encoder.params import ALL_TOOLS, EFFORTS, EncoderParams
from svdcodec.layouts.patches.encoder.partition_search import search_tile
from svdcodec.layouts.patches.encoder.planes import MARGIN, filter_tile_edges
from svdcodec.layouts.patches.encoder.quadtree import NODE_COUNT, NODE_SIZE_INDICES, select_leaves
from svdcodec.layouts.patches.encoder.quantize import QuantizedRows, allocate_quantizer_scratch, quantize_candidates
from svdcodec.layouts.patches.encoder.rotations import fit_rotations
from svdcodec.layouts.patches.encoder.tables import build_analysis_tables, build_encoder_tables
from svdcodec.layouts.patches.encoder.tiles import TileEncoder
from svdcodec.layouts.patches.encoder.truncate import TRANSFORM_TYPE_BITS, truncate_tile
from svdcodec.layouts.patches.syntax.coefficients import STATE_TRANSITIONS, get_coefficient_tables
from svdcodec.layouts.patches.syntax.tile import COEFFICIENT_UNIT, IDENTITY_INDEX, create_rotations
from svdcodec.training.patches.constants import make_dct_basis
from svdcodec.training.patches.evaluation import create_photo_context

MODEL = load_model()
TABLES = build_encoder_tables(MODEL)
each_size = pytest.mark.parametrize("size_index", range(SIZE_COUNT))


def make_planes(component_count, height, width):
    shape = (component_count, height + 2 * MARGIN, width + 2 * MARGIN)
    return copy_aligned(np.random.default_rng(0).normal(0, 20, shape))


def filter_edge(plane, edge, taps):
    """Apply a lapped filter across the edge above the row `edge`."""
    lines = plane[edge - 4 : edge + 4]
    lines += np.hstack([taps, -taps[:, ::-1]]).T @ (lines[:4] - lines[:3:-1])


def filter_split(square, taps):
    filter_edge(square.T, len(square) // 2, taps)
    filter_edge(square, len(square) // 2, taps)


def make_dct_coefficients(node_count):
    """Return [node, 1, 32 × 32] with a decaying spectrum, and each node's offset."""
    u, v = np.divmod(np.arange(DCT_AREA), 32)
    coefficients = np.random.default_rng(1).laplace(0, 8 / (1 + u + v) ** 1.3, (node_count, 1, DCT_AREA))
    coefficients[..., 0] = 0
    return copy_aligned(coefficients), DCT_AREA * np.arange(node_count)


def scan_node(dct_coefficients, size_index, transform_type):
    """Return a node's AC coefficients in its basis's orientation and scan order."""
    basis_index, symmetry = divmod(int(transform_type), 8)
    square = dct_coefficients.reshape(32, 32)
    u, v = np.divmod(MODEL.scan_order[basis_index, get_size_slice(size_index)][:-1], 32)
    return (square.T if symmetry & TRANSPOSE else square)[u, v] * get_symmetry_signs(u, v, symmetry)


def factorize_photo(pixels, quant_step):
    encoder = TileEncoder(create_photo_context(pixels, MODEL, TUNE_PARAMS["psnr"]), MODEL, ALL_TOOLS, quant_step)
    bands = encoder.read_bands(0)
    planes = encoder.compute_components(bands)
    encoder.apply_prefilter(0, planes)
    decisions = search_tile(planes, encoder.compute_aq_map(bands), encoder.params)
    return factorize_tile(planes, decisions, encoder.params)[0]


def record_photo(pixels, quant_step):
    return record_tile(factorize_photo(pixels, quant_step), MODEL, QuantizerParams(quant_step)).tile


def get_row(tile, patch):
    first_column = tile.layout.matrix_info[patch["matrix_index"]]["first_column"]
    return tile.coefficients[tile.layout.column_offsets[first_column:][: patch["coefficient_count"]] + patch["row"]]


def test_prefilter_matches_numpy_and_postfilter_inverts_it():
    original = make_planes(2, 64, 96)
    planes = copy_aligned(original)
    expected = original.copy()
    taps = build_analysis_tables(MODEL).prefilter_taps
    # The image continues above the tile and to its right.
    rects = Rect(0, 64, 96, 128), Rect(0, 0, 200, 128)
    for window in expected[:, :-MARGIN, MARGIN:]:
        for lines in (window.T, window):
            for edge in range(32, len(lines), 32):
                filter_edge(lines, edge, taps)
    filter_tile_edges(planes, *rects, taps)
    np.testing.assert_allclose(planes, expected, atol=1e-4)
    filter_tile_edges(planes, *rects, MODEL.postfilter_taps)
    np.testing.assert_allclose(planes, original, atol=1e-3)


@each_size
def test_forward_transform_matches_matrix_products(size_index):
    planes = make_planes(2, 32, 32)
    params = np.array([20, 25], np.uint8).reshape(2, 1, 1)
    inverse_steps = build_inverse_steps(MODEL, (12, 26), 3.0)
    is_selected = np.tile(size_index == NODE_SIZE_INDICES, (2, 1))
    actual, stats = transform_nodes(planes, params, is_selected, inverse_steps, MODEL)

    luma, chroma = planes[:, MARGIN:-MARGIN, MARGIN:-MARGIN].astype(float)
    chroma -= (luma - luma.mean()) * MODEL.cfl_alphas[25]
    size = PATCH_SIZES[size_index]
    for split_size in (32, 16)[: 2 - size_index]:
        for y, x in product(range(0, 32, split_size), repeat=2):
            filter_split(chroma[y : y + split_size, x : x + split_size], build_analysis_tables(MODEL).prefilter_taps)
    basis = make_dct_basis(size)
    expected = basis @ chroma[-size:, -size:] @ basis.T * inverse_steps[1, size_index, :size, :size]
    expected /= MODEL.step_factors[20]
    last_node = stats[1, np.flatnonzero(is_selected[1])[-1]]
    assert last_node["dc"] == pytest.approx(expected[0, 0], abs=1e-3)
    expected[0, 0] = 0
    np.testing.assert_allclose(actual[1, 0].reshape(32, 32)[-size:, -size:], expected, atol=1e-4)
    assert last_node["energy"] == pytest.approx(np.sum(expected**2), 1e-4)
    significant = expected[abs(expected) > SIGNIFICANT_MAGNITUDE]
    assert last_node["significant_energy"] == pytest.approx(np.sum(significant**2), 1e-4)


def test_cell_moments_match_numpy():
    (plane,) = make_planes(1, 32, 64)
    means, variances = np.empty((2, 4, 8), np.float32)
    compute_cell_moments(plane, means, variances)
    cells = plane[MARGIN:-MARGIN, MARGIN:-MARGIN].reshape(4, 8, 8, 8)
    np.testing.assert_allclose(means, cells.mean((1, 3)), atol=1e-4)
    np.testing.assert_allclose(variances, cells.var((1, 3)), rtol=1e-4)


def test_alpha_search_finds_the_true_factor():
    alpha_indices = np.array([[IDENTITY_INDEX, 5, 5], [27, 12, 20]])
    planes = make_planes(2, 64, 96)
    inner = planes[:, MARGIN:-MARGIN, MARGIN:-MARGIN]
    inner[1] = inner[0] * np.kron(MODEL.cfl_alphas[alpha_indices], np.ones((32, 32)))
    params = EncoderParams(MODEL, TUNE_PARAMS["psnr"], EFFORTS[5], 4.0)
    superblock_params = choose_superblock_params(planes, np.full((2, 3), IDENTITY_INDEX), params)
    np.testing.assert_array_equal(superblock_params[1], alpha_indices)


@each_size
def test_classifier_ranks_as_numpy_does(size_index):
    coefficients, offsets = make_dct_coefficients(70)
    side = INPUT_SIDES[size_index]
    first, second, third = load_classifier(MODEL, size_index)
    projections = coefficients.reshape(-1, 32, 32)[:, :side, :side].reshape(70, -1) @ first[:-1] + first[-1]
    mantissas, exponents = np.frexp(1 + projections**2)
    linear_log2 = exponents + 2 * mantissas - 2
    scores = np.maximum(linear_log2 @ second[:-1] + second[-1], 0) @ third[:-1] + third[-1]
    transform_types = predict_candidates(coefficients, offsets, size_index, 5, MODEL)
    np.testing.assert_allclose(np.take_along_axis(scores, transform_types, 1), -np.sort(-scores)[:, :5], atol=2e-3)


@each_size
@pytest.mark.parametrize("trellis_pass_count", [0, 2])
def test_quantized_rows_approximate_the_projection(size_index, trellis_pass_count):
    """This covers the candidate list, the projection, both quantizers and the rows' storage."""
    node_count = 40
    coefficients, offsets = make_dct_coefficients(node_count)
    types = np.random.default_rng(2).integers(3 * 8, size=(node_count, 1), dtype=np.uint8) + np.uint8(40)
    candidates = list_candidates(coefficients, offsets, types, np.zeros(node_count, int), size_index, TABLES)
    rows = QuantizedRows(
        np.empty(node_count, np.float32), np.empty(node_count, np.int32), np.zeros(coefficients.shape, np.int32)
    )
    quantize_candidates(
        coefficients,
        candidates,
        sort_candidates(candidates, np.zeros(node_count, np.int32)),
        np.full(node_count, 0.02, np.float32),
        create_rotations(SIZE_COUNT * BASIS_COUNT),
        trellis_pass_count,
        TABLES,
        allocate_quantizer_scratch(),
        rows,
    )
    size = PATCH_SIZES[size_index]
    length = min(SECONDARY_TRANSFORM_SIZES[size_index], size**2 - 1)
    errors = []
    for node, (transform_type,) in enumerate(types):
        scanned = scan_node(coefficients[node], size_index, transform_type)
        last_coded = np.flatnonzero(abs(scanned) > MIN_CODED_MAGNITUDE)[-1]
        assert candidates[node]["max_count"] == max(length, last_coded + 1)
        vt = MODEL.vt[size_index, transform_type // 8, :length, :length] / VT_SCALE
        scanned[:length] = np.linalg.solve(vt.T, scanned[:length])
        count = rows.coefficient_counts[node]
        row = rows.coefficients[node].reshape(32, 32)[:size, :size].ravel()[:count]
        assert row[-1] != 0
        assert rows.costs[node] < 0
        errors.extend(row * COEFFICIENT_UNIT - scanned[:count])
        state = 0
        for coefficient in abs(row) if trellis_pass_count else ():
            assert coefficient == 0 or coefficient % 2 == state % 2
            state = STATE_TRANSITIONS[state, (coefficient + 1) // 2 % 2]
    # A uniform quantizer's error is 0.29 steps. Without the trellis, rounding to COEFFICIENT_UNIT adds to it.
    assert np.std(errors) < (0.32 if trellis_pass_count else 0.38)
    assert np.abs(errors).max() < 1.3


def test_rotations_decorrelate_two_correlated_columns():
    random = np.random.default_rng(3)
    node_count = 200
    coefficients = copy_aligned(random.normal(0, 0.2, (node_count, 1, DCT_AREA)))
    first_position, second_position = MODEL.scan_order[0, [2, 5]]  # basis 0 has V = I
    angle = 0.4
    signal = random.choice([-9, 9], node_count)
    coefficients[:, 0, first_position] += signal * np.cos(angle)
    coefficients[:, 0, second_position] += signal * np.sin(angle)
    types = np.zeros((node_count, 1), np.uint8)
    nodes = np.arange(node_count)
    candidates = list_candidates(coefficients, DCT_AREA * nodes, types, np.zeros(node_count, int), 0, TABLES)
    rotations = create_rotations(BASIS_COUNT)
    fit_rotations(coefficients, candidates, nodes, TABLES, rotations, allocate_batch_values())
    first_column, second_column, angle_index = rotations.entries[0, 0].item()
    assert (rotations.counts[0], first_column, second_column) == (1, 2, 5)
    assert angle_index == np.argmax(MODEL.rotations @ [np.cos(angle), np.sin(angle)])


def test_selected_leaves_are_the_cheapest_tree():
    costs = np.random.default_rng(4).random((200, NODE_COUNT)) * 3.0**NODE_SIZE_INDICES
    quadrants = costs[:, 1:].reshape(-1, 4, 5)
    expected = np.minimum(costs[:, 0], np.minimum(quadrants[..., 0], quadrants[..., 1:].sum(2)).sum(1))
    is_leaf = select_leaves(costs)
    np.testing.assert_allclose((costs * is_leaf).sum(1), expected)
    assert (is_leaf @ 4**NODE_SIZE_INDICES == 16).all()


def test_coefficients_are_reordered_without_loss():
    factorized = factorize_photo(np.dstack([make_motifs(16)] * 3), 10)
    tile = record_tile(factorized, MODEL, QuantizerParams(10)).tile
    assert tile.rotations.counts.any()
    assert tile.partition.patches["transform_type"].max() <= TRANSFORM_TYPE_COUNT
    for patch, offset in zip(tile.partition.patches, factorized.offsets, strict=True):
        size = PATCH_SIZES[patch["size_index"]]
        y, x = np.divmod(np.arange(patch["coefficient_count"]), size)
        np.testing.assert_array_equal(get_row(tile, patch), factorized.coefficients.ravel()[offset + 32 * y + x])


def test_gains_match_numpy():
    tile = record_photo(make_photo(128, 128), 4)
    tables = get_coefficient_tables(MODEL)
    expected_magnitudes = compute_contexts(tile.layout, tile.coefficients, tables).expected_magnitudes
    actual_sums, expected_sums = np.full((2, 9, 10), PRIOR_WEIGHT)
    for patch in tile.partition.patches:
        magnitudes = np.maximum(get_row(tile._replace(coefficients=expected_magnitudes), patch), 0.02)
        index = (patch["matrix_index"] // BASIS_COUNT, np.log2(1 + np.arange(len(magnitudes))).astype(int))
        np.add.at(actual_sums, index, abs(get_row(tile, patch)) / (1 + magnitudes))
        np.add.at(expected_sums, index, magnitudes / (1 + magnitudes))
    expected = IDENTITY_INDEX + np.rint(8 * np.log2(actual_sums / expected_sums))
    assert (expected != IDENTITY_INDEX).any()
    np.testing.assert_array_equal(fit_gain_indices(tile.layout, tile.coefficients, tables).reshape(9, 10), expected)


def test_truncation_keeps_each_rows_best_prefix():
    tile = record_photo(make_photo(64, 64), 8)
    rd_lambda = 0.9
    expected = []
    for patch in tile.partition.patches:
        row = get_row(tile, patch)
        gains = np.cumsum((row * COEFFICIENT_UNIT) ** 2 - rd_lambda * (1.6 + 0.7 * np.sqrt(abs(row))))
        expected.append(np.argmax([0, *np.where(row, gains - rd_lambda * TRANSFORM_TYPE_BITS, 0)]))
    assert 0 < sum(expected) < tile.partition.patches["coefficient_count"].sum()
    assert truncate_tile(tile, rd_lambda, MODEL).partition.patches["coefficient_count"].tolist() == expected
