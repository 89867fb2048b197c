"""From a tile's stream to its patches and matrices."""

from functools import lru_cache

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy import rans
from svdcodec.entropy.context_mixing import create_mixer
from svdcodec.errors import CorruptFileError
from svdcodec.format.band_transform import QuantizerParams
from svdcodec.format.model import SIZE_COUNT, SIZE_INDEX_BY_COLUMN, Model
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
    ROW_BATCH,
    Partition,
    Tile,
    allocate_partition,
    create_gain_indices,
    create_identity_indices,
    create_rotations,
)


@lru_cache(8)
def _count_columns(model: Model, schedule_length: int) -> Array:
    """Return [size index]: the columns within the first `schedule_length` entries of the column order."""
    size_indices = SIZE_INDEX_BY_COLUMN[model.column_order[:schedule_length]]
    return np.bincount(size_indices, minlength=SIZE_COUNT).astype(np.int32)


def _drop_unread_columns(partition: Partition, model: Model, schedule_length: int) -> None:
    patches = partition.patches
    counts = patches["coefficient_count"]
    np.minimum(counts, _count_columns(model, schedule_length).take(patches["size_index"]), out=counts)


def parse_tile(
    chunks: list[bytes],
    shape: tuple[int, int, int],
    model: Model,
    quantizer: QuantizerParams,
    is_complete: bool,
    schedule_length: int | None = None,
) -> Tile:
    """Parse a tile of `shape` (components, superblock rows, superblock columns) from its chunk of each layer.

    Unless `is_complete`, the stream may end early, and the missing coefficients are zero. With a `schedule_length`,
    only that many entries of the column order are read, and each patch's coefficient count is cut to match.
    """
    coder = rans.create_decoder(chunks)
    mixer = create_mixer(coder, model)
    partition = allocate_partition(create_identity_indices(shape))
    if not code_partition(mixer, partition, model, quantizer.quant_matrix_slopes):
        raise CorruptFileError("a patch has an invalid coefficient count, symmetry or DC value")
    layout = build_matrix_layout(partition, model.column_order)
    rotations = create_rotations(len(layout.matrix_info))
    gain_indices = create_gain_indices(shape[0])
    code_matrix_params(mixer, layout.matrix_info, rotations, gain_indices)
    noise_levels = np.zeros(shape[1:], np.uint8)
    if quantizer.has_noise:
        code_noise_levels(coder, noise_levels)
    if rans.is_overrun(coder):
        raise CorruptFileError("a tile's first layer ends early")

    requested_length = len(model.column_order) if schedule_length is None else schedule_length
    coefficients = np.empty(layout.schedule_offsets[requested_length] + ROW_BATCH, np.int32)
    scratch = create_coefficient_scratch(layout, len(coefficients))
    tables = get_coefficient_tables(model)
    read_length = code_coefficients(coder, layout, gain_indices, coefficients, tables, scratch, requested_length)
    if is_complete and schedule_length is None:
        rans.check_end(coder)
    coefficients[layout.schedule_offsets[read_length] :] = 0
    if schedule_length is not None:
        _drop_unread_columns(partition, model, schedule_length)
    return Tile(partition, layout, rotations, coefficients, noise_levels)
