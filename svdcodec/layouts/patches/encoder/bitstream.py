"""From factorized tiles to layers of bytes."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy import rans
from svdcodec.entropy.context_mixing import NO_LOG, create_mixer
from svdcodec.format.band_transform import QuantizerParams
from svdcodec.format.container import SectionType
from svdcodec.format.model import Model
from svdcodec.kernels.jit import kernel
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import load_scalar, store
from svdcodec.layouts.interface import CodedLayers
from svdcodec.layouts.patches.encoder.factorize import FactorizedTile
from svdcodec.layouts.patches.encoder.gains import fit_gain_indices
from svdcodec.layouts.patches.encoder.params import ALL_TOOLS, CodingTools
from svdcodec.layouts.patches.encoder.quantize import get_coefficient_offset
from svdcodec.layouts.patches.syntax.coefficients import (
    code_coefficients,
    create_coefficient_scratch,
    get_coefficient_tables,
)
from svdcodec.layouts.patches.syntax.matrix_layout import build_matrix_layout
from svdcodec.layouts.patches.syntax.matrix_params import code_matrix_params
from svdcodec.layouts.patches.syntax.noise_levels import code_noise_levels
from svdcodec.layouts.patches.syntax.partition import code_partition
from svdcodec.layouts.patches.syntax.tile import (
    MATRICES_PER_COMPONENT,
    ROW_BATCH,
    MatrixLayout,
    Tile,
    create_gain_indices,
)

MAX_SYMBOLS_PER_PATCH = 7
"""Its parameter, three nodes, its symmetry, its basis and its DC value."""
MIN_LAYER_COUNT = 2
MAX_LAYER_COUNT = 8
LAYER_SIZE_SCALE = 900
"""Each layer costs some bytes in each tile, so n layers need n² times this many bytes of coefficients in a tile."""
WORD_BYTES = 4


type NoiseEstimator = Callable[[QuantizerParams, Tile], Array]
"""Returns the noise levels for a tile that has none yet."""


class RecordedTile(NamedTuple):
    tile: Tile
    """What a decoder will parse."""
    coder: rans.RansCoder
    first_layer_symbol_count: int
    table_indices: Array
    """Of each coefficient."""


class CodedTile(NamedTuple):
    ranks: Array
    """The highest coefficient count in each component."""
    first_layer: bytes
    coefficient_bytes: bytes


@kernel
def _reorder_coefficients(patches: Array, offsets: Array, rows: Array, layout: MatrixLayout, output: Array) -> None:
    """Copy each patch's row to its positions in coding order."""
    for patch_index in range(len(patches)):
        patch = get_record(patches, patch_index)
        first_column = get_record(layout.matrix_info, patch.matrix_index).first_column
        node_offset = load_scalar(offsets, patch_index)
        for column in range(patch.coefficient_count):
            value = load_scalar(rows, get_coefficient_offset(node_offset, patch.size_index, column))
            store(output, load_scalar(layout.column_offsets, first_column + column) + patch.row, value)


def count_max_mixed_symbols(factorized: FactorizedTile) -> int:
    """Each matrix has a rotation count, three symbols for each rotation, and less than one of gains and flags."""
    rotation_counts = factorized.rotations.counts
    return MAX_SYMBOLS_PER_PATCH * len(factorized.offsets) + 3 * int(rotation_counts.sum()) + 2 * len(rotation_counts)


def record_tile(
    factorized: FactorizedTile,
    model: Model,
    quantizer: QuantizerParams,
    tools: CodingTools = ALL_TOOLS,
    estimate_noise: NoiseEstimator | None = None,
    token_log: Array = NO_LOG,
) -> RecordedTile:
    """Record the tile's symbols, and update its partition to the decoder's."""
    partition, offsets, rows, rotations = factorized
    patches = partition.patch_info[: len(offsets)]
    coefficients = np.zeros(int(patches["coefficient_count"].sum()) + ROW_BATCH, np.int32)
    noise_levels = np.zeros(partition.superblock_params.shape[1:], np.uint8)
    coder = rans.create_encoder(len(coefficients) + count_max_mixed_symbols(factorized) + noise_levels.size)
    mixer = create_mixer(coder, model, token_log)
    code_partition(mixer, partition, model, quantizer.quant_matrix_slopes)

    layout = build_matrix_layout(partition, model.column_order)
    _reorder_coefficients(patches, offsets, rows, layout, coefficients)
    tables = get_coefficient_tables(model)
    if tools.gains:
        gain_indices = fit_gain_indices(layout, coefficients, tables)
    else:
        gain_indices = create_gain_indices(len(partition.superblock_params))
    code_matrix_params(mixer, layout.matrix_info, rotations, gain_indices)
    tile = Tile(partition, layout, rotations, coefficients, noise_levels)
    if quantizer.has_noise:
        if estimate_noise:
            noise_levels[:] = estimate_noise(quantizer, tile)
        code_noise_levels(coder, noise_levels)
    first_layer_symbol_count = rans.count_symbols(coder)

    scratch = create_coefficient_scratch(layout, len(coefficients))
    code_coefficients(coder, layout, gain_indices, coefficients, tables, scratch, len(model.column_order))
    return RecordedTile(tile, coder, first_layer_symbol_count, scratch.table_indices)


def encode_tile(
    factorized: FactorizedTile,
    model: Model,
    quantizer: QuantizerParams,
    tools: CodingTools = ALL_TOOLS,
    estimate_noise: NoiseEstimator | None = None,
) -> CodedTile:
    recorded = record_tile(factorized, model, quantizer, tools, estimate_noise)
    ranks = recorded.tile.layout.matrix_info["column_count"].reshape(-1, MATRICES_PER_COMPONENT).max(1)
    return CodedTile(ranks, *rans.flush_encoder(recorded.coder, recorded.first_layer_symbol_count))


def _split_evenly(data: bytes, part_count: int) -> list[bytes]:
    word_count = len(data) // WORD_BYTES
    offsets = [word_count * index // part_count * WORD_BYTES for index in range(part_count + 1)]
    return [data[start:end] for start, end in pairwise(offsets)]


def split_into_layers(tiles: list[CodedTile]) -> CodedLayers:
    """After the first layer, each layer has an equal part of every tile's coefficients."""
    mean_size = np.mean([len(tile.coefficient_bytes) for tile in tiles])
    layer_count = int(np.clip(np.sqrt(mean_size / LAYER_SIZE_SCALE), MIN_LAYER_COUNT, MAX_LAYER_COUNT))
    tile_chunks = [(tile.first_layer, *_split_evenly(tile.coefficient_bytes, layer_count)) for tile in tiles]
    layers = [list(chunks) for chunks in zip(*tile_chunks, strict=True) if any(chunks)]
    ranks = np.max([tile.ranks for tile in tiles], 0)
    return CodedLayers(tuple(ranks.tolist()), [(SectionType.LAYER, chunks) for chunks in layers])
