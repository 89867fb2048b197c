"""What a file in the patch layout contains, for plots."""

from typing import NamedTuple

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.format.band_transform import parse_band_transform
from svdcodec.format.container import SectionType, SvdiFile
from svdcodec.format.model import PATCH_SIZES
from svdcodec.layouts.patches.decoder.factors import MatrixFactors
from svdcodec.layouts.patches.decoder.tiles import PatchDecoder
from svdcodec.layouts.patches.syntax.tile import CELL_SIZE, CELLS_PER_SIDE, Partition


class PatchMaps(NamedTuple):
    """Of the first component's patch over each 8×8 pixels, as [cell row, cell column]."""

    patch_sizes: Array
    coefficient_counts: Array


def _create_decoder(file: SvdiFile) -> PatchDecoder:
    return PatchDecoder(file, parse_band_transform(file.read_chunks(SectionType.BAND_TRANSFORM)[0], file.header))


def map_patches_to_cells(partition: Partition, component: int) -> Array:
    """Return [cell row, cell column]: the index of the patch that covers each cell of a tile's component."""
    _, row_count, column_count = partition.superblock_params.shape
    offsets = partition.superblock_offsets[component * row_count * column_count :]
    patch_indices = np.arange(offsets[0], offsets[row_count * column_count])
    cells = np.empty((CELLS_PER_SIDE * row_count, CELLS_PER_SIDE * column_count), int)
    for size_index, size in enumerate(PATCH_SIZES):
        indices = patch_indices[partition.patch_info["size_index"][patch_indices] == size_index]
        patches = partition.patch_info[indices]
        for y, x in np.ndindex(size // CELL_SIZE, size // CELL_SIZE):
            cells[patches["y"] // CELL_SIZE + y, patches["x"] // CELL_SIZE + x] = indices
    return cells


def read_patch_maps(file: SvdiFile) -> PatchMaps:
    decoder = _create_decoder(file)
    header = file.header
    shape = header.rect.preview_rect.shape
    maps = PatchMaps(np.empty(shape, int), np.empty(shape, int))
    for tile_index in range(header.tile_count):
        partition = decoder.parse_tile(tile_index).partition
        cell_rect = header.get_tile_rect(tile_index).preview_rect
        patches = partition.patch_info[map_patches_to_cells(partition, 0)[cell_rect.to_slices(cell_rect)]]
        maps.patch_sizes[cell_rect.to_slices()] = CELL_SIZE << patches["size_index"]
        maps.coefficient_counts[cell_rect.to_slices()] = patches["coefficient_count"]
    return maps


def read_tile_factors(file: SvdiFile, tile_index: int) -> list[MatrixFactors]:
    """Return the matrices of one tile, in quantizer steps."""
    return list(_create_decoder(file).iter_tile_factors(tile_index, np.ones(len(file.header.ranks))))
