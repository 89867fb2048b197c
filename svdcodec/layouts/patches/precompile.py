"""The kernels that a second process compiles during a first encode or decode, while the first compiles the others."""

import numpy as np

from svdcodec.base.rect import SUPERBLOCK_SIZE, Rect
from svdcodec.entropy import rans
from svdcodec.entropy.context_mixing import create_mixer
from svdcodec.format.band_transform import QuantizerParams
from svdcodec.format.model import load_model
from svdcodec.layouts.patches.decoder.pipeline import render_rect
from svdcodec.layouts.patches.encoder.gains import compute_contexts
from svdcodec.layouts.patches.syntax.coefficients import get_coefficient_tables
from svdcodec.layouts.patches.syntax.matrix_layout import allocate_matrix_layout, build_matrix_layout
from svdcodec.layouts.patches.syntax.matrix_params import code_matrix_params
from svdcodec.layouts.patches.syntax.noise_levels import code_noise_levels
from svdcodec.layouts.patches.syntax.tile import (
    ROW_BATCH,
    SUPERBLOCK_SIZE_INDEX,
    Tile,
    allocate_partition,
    create_gain_indices,
    create_identity_indices,
    create_rotations,
)


def compile_kernels() -> None:
    """Run them on a flat superblock. Rendering takes longest to compile, so it comes first."""
    model = load_model()
    partition = allocate_partition(create_identity_indices((1, 1, 1)))
    partition.superblock_offsets[:] = 0, 1
    partition.patches.fill(0)
    partition.patches["size_index"] = SUPERBLOCK_SIZE_INDEX
    layout = allocate_matrix_layout(partition, model.column_order)
    rotations = create_rotations(len(layout.matrix_info))
    tile = Tile(partition, layout, rotations, np.zeros(ROW_BATCH, np.int32), np.zeros((1, 1), np.uint8))
    rect = Rect(0, 0, SUPERBLOCK_SIZE, SUPERBLOCK_SIZE)
    render_rect(rect, rect, {rect: tile}, model, QuantizerParams(1.0))

    layout = build_matrix_layout(partition, model.column_order)
    compute_contexts(layout, tile.coefficients, get_coefficient_tables(model))
    coder = rans.create_encoder(tile.noise_levels.size)
    code_matrix_params(create_mixer(coder, model), layout.matrix_info, rotations, create_gain_indices(1))
    code_noise_levels(coder, tile.noise_levels)
