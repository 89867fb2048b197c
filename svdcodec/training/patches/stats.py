"""Encode training pictures with the encoder's own stages, and collect what each fit needs."""

from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from svdcodec.analysis.tuning import TUNE_PARAMS
from svdcodec.base.arrays import Array
from svdcodec.entropy.context_mixing import LOG_ENTRY_LENGTH
from svdcodec.entropy.rans import TOKEN_COUNT
from svdcodec.format.model import (
    DCT_STRIDE,
    PATCH_SIZES,
    SYMMETRY_BITS,
    TRANSFORM_TYPE_COUNT,
    TRANSPOSE,
    Model,
    get_symmetry_signs,
)
from svdcodec.layouts.patches.decoder.pipeline import render_rect
from svdcodec.layouts.patches.encoder.bitstream import count_max_mixed_symbols, record_tile
from svdcodec.layouts.patches.encoder.chroma_from_luma import choose_superblock_params
from svdcodec.layouts.patches.encoder.classifier import INPUT_SIDES
from svdcodec.layouts.patches.encoder.factorize import FactorizedTile, factorize_tile
from svdcodec.layouts.patches.encoder.params import CodingTools
from svdcodec.layouts.patches.encoder.partition_search import PartitionSearch, TileDecisions
from svdcodec.layouts.patches.encoder.planes import MARGIN, filter_tile_edges
from svdcodec.layouts.patches.encoder.tiles import TileEncoder
from svdcodec.layouts.patches.syntax.coefficients import CoefficientTables
from svdcodec.layouts.patches.syntax.partition import build_dc_steps
from svdcodec.layouts.patches.syntax.tile import ROW_BATCH, Tile
from svdcodec.training.patches import contexts, restoration
from svdcodec.training.patches.classifier import Examples
from svdcodec.training.patches.constants import get_frequencies
from svdcodec.training.patches.dc_prediction import collect_dc_samples
from svdcodec.training.patches.evaluation import create_photo_context

CROP_SIZE = 512
EFFORT = 6
MEDIAN_STEPS = {"psnr": 29.0, "perceptual": 20.0}
EXAMPLES_PER_SIZE = 120
"""The nodes of each size in a picture that evaluate every transform type, for the classifier."""
NON_LEAF_EXAMPLE_FRACTION = 0.05
MAX_REGRET = 6e4
"""Within the range of float16."""


@dataclass
class SizeStats:
    """Lists with an entry for each picture."""

    rows: list[Array] = field(default_factory=list)
    """float16 [coded patch, DCT coefficient], in the orientation of the patch's basis."""
    basis_indices: list[Array] = field(default_factory=list)
    examples: list[Examples] = field(default_factory=list)


@dataclass
class TrainingStats:
    context_equations: Array = field(default_factory=lambda: np.zeros(contexts.EQUATIONS_SHAPE, np.float32))
    token_counts: Array = field(default_factory=lambda: np.zeros((contexts.TABLE_COUNT, TOKEN_COUNT)))
    restoration_equations: Array = field(default_factory=lambda: np.zeros(restoration.EQUATIONS_SHAPE))
    token_logs: list[Array] = field(default_factory=list)
    dc_samples: list[Array] = field(default_factory=list)
    patches: list[Array] = field(default_factory=list)
    by_size: list[SizeStats] = field(default_factory=lambda: [SizeStats() for _ in PATCH_SIZES])


def _draw_crop(image: Image.Image, random: np.random.Generator) -> Array:
    """Return a crop at a random position, scale and symmetry, so that no two iterations see the same patches."""
    scale = random.choice([1, 1, 1, 0.8] if min(image.size) <= CROP_SIZE else [1, 1, 0.7, 0.5, 0.35])
    width, height = (min(length, round(CROP_SIZE / scale)) - min(length // 16, 32) for length in image.size)
    left = int(random.integers(image.width - width + 1))
    top = int(random.integers(image.height - height + 1))
    crop = image.crop((left, top, left + width, top + height))
    crop = crop.resize([max(1, round(length * scale)) for length in crop.size], Image.Resampling.LANCZOS)
    pixels = np.rot90(np.asarray(crop), random.choice([0, 0, 2, 2, 1, 3]))
    return np.ascontiguousarray(pixels[:, :: random.choice([1, -1])])


def _draw_encoder(image: Image.Image, model: Model, tools: CodingTools, random: np.random.Generator) -> TileEncoder:
    tune_name = "psnr" if random.random() < 0.5 else "perceptual"
    octaves = random.uniform(-1.3, 1.3) if random.random() < 0.96 else random.uniform(-4, -1.3)
    tune = replace(TUNE_PARAMS[tune_name], restored_component_count=0, texture_retention=0)
    context = create_photo_context(_draw_crop(image, random), model, tune, EFFORT)
    return TileEncoder(context, model, tools, MEDIAN_STEPS[tune_name] * 2**octaves)


def _gather_squares(dct_coefficients: Array, offsets: Array, side: int) -> Array:
    """Return [node, side²]: the lowest frequencies of the nodes at `offsets`."""
    u, v = np.divmod(np.arange(side * side), side)
    return dct_coefficients.ravel()[offsets[:, None] + DCT_STRIDE * u + v]


def _collect_examples(
    search: PartitionSearch, is_leaf: Array, size_index: int, random: np.random.Generator
) -> Examples:
    nodes = search.find_active_nodes(size_index)
    is_eligible = is_leaf.ravel() | (random.random(is_leaf.size) < NON_LEAF_EXAMPLE_FRACTION)
    nodes = random.permutation(nodes[is_eligible[nodes]])[:EXAMPLES_PER_SIZE]
    all_types = np.tile(np.arange(TRANSFORM_TYPE_COUNT, dtype=np.uint8), (len(nodes), 1))
    costs = search.evaluate_candidates(nodes, size_index, all_types)
    best_costs = costs.min(1, initial=0)
    is_coded = best_costs < 0
    regrets = np.minimum(costs - best_costs[:, None], MAX_REGRET)[is_coded]
    inputs = _gather_squares(search.dct_coefficients, search.offsets[nodes[is_coded]], INPUT_SIDES[size_index])
    return Examples(inputs.astype(np.float16), regrets.astype(np.float16))


def _add_rows(factorized: FactorizedTile, dct_coefficients: Array, size_index: int, stats: SizeStats) -> None:
    patches = factorized.partition.patches
    is_selected = (patches["size_index"] == size_index) & (patches["coefficient_count"] > 0)
    transform_types = patches["transform_type"][is_selected, None]
    size = PATCH_SIZES[size_index]
    u, v = get_frequencies(size_index)
    rows = _gather_squares(dct_coefficients, factorized.offsets[is_selected], size)
    rows = np.where(transform_types & TRANSPOSE, rows[:, v * size + u], rows)
    stats.rows.append((rows * get_symmetry_signs(u, v, transform_types)).astype(np.float16))
    stats.basis_indices.append(transform_types.ravel() >> SYMMETRY_BITS)


def _add_restoration_equations(encoder: TileEncoder, planes: Array, tile: Tile, equations: Array) -> None:
    rect = encoder.context.header.rect
    model = encoder.params.model
    quantizer = encoder.band_transform.quantizer
    buffers, extent = render_rect(rect, rect, {rect: tile}, model, quantizer)
    decoded = buffers.planes[:, -extent.top :, : extent.right]
    filter_tile_edges(planes, rect, rect, model.postfilter_taps)
    original = planes[:, MARGIN:-MARGIN, MARGIN:-MARGIN]
    restoration.add_restoration_equations(decoded, original, buffers.filter_strengths, quantizer, equations)


def _record_symbols(
    factorized: FactorizedTile, encoder: TileEncoder, feature_tables: list[CoefficientTables], stats: TrainingStats
) -> Tile:
    model = encoder.params.model
    slopes = encoder.params.tune.quant_matrix_slopes
    exact_dc = factorized.partition.patch_info["dc"][: len(factorized.offsets)].copy()
    token_log = np.zeros((1 + count_max_mixed_symbols(factorized), LOG_ENTRY_LENGTH), np.int32)
    recorded = record_tile(factorized, model, encoder.band_transform.quantizer, token_log=token_log.ravel())
    tile = recorded.tile
    contexts.add_context_equations(tile, feature_tables, stats.context_equations)
    stats.token_counts += contexts.count_tokens(recorded.table_indices[:-ROW_BATCH], tile.coefficients[:-ROW_BATCH])
    stats.token_logs.append(token_log[1 : 1 + token_log[0, 0]].copy())
    stats.dc_samples.append(collect_dc_samples(tile.partition, exact_dc, build_dc_steps(model, slopes)))
    stats.patches.append(tile.partition.patches.copy())
    return tile


def collect_stats(images: list[Image.Image], model: Model, are_bases_final: bool, seed: list[int]) -> TrainingStats:
    """Once the bases are final, this also uses rotations, and collects the errors that restoration should correct."""
    stats = TrainingStats()
    random = np.random.default_rng(seed)
    feature_tables = contexts.build_feature_tables(model)
    for image in images:
        encoder = _draw_encoder(image, model, CodingTools(rotations=are_bases_final), random)
        bands = encoder.read_bands(0)
        planes = encoder.compute_components(bands)
        encoder.apply_prefilter(0, planes)
        step_indices, rd_lambdas = encoder.compute_aq_map(bands)
        superblock_params = choose_superblock_params(planes, step_indices, encoder.params)
        search = PartitionSearch(planes, superblock_params, 0, rd_lambdas, encoder.params)
        decisions = TileDecisions(superblock_params, rd_lambdas, *search.run())
        factorized, dct_coefficients = factorize_tile(planes, decisions, encoder.params)
        tile = _record_symbols(factorized, encoder, feature_tables, stats)
        for size_index, size_stats in enumerate(stats.by_size):
            size_stats.examples.append(_collect_examples(search, decisions.is_leaf, size_index, random))
            _add_rows(factorized, dct_coefficients, size_index, size_stats)
        if are_bases_final:
            _add_restoration_equations(encoder, planes, tile, stats.restoration_equations)
    return stats
