"""From parsed tiles to the components or the pixels of a rectangle, one superblock row at a time."""

from itertools import groupby

from svdcodec.base.rect import SUPERBLOCK_SIZE, Rect
from svdcodec.format.band_transform import QuantizerParams
from svdcodec.format.model import Model
from svdcodec.kernels.background import BackgroundCompiler
from svdcodec.kernels.jit import monomorphic_kernel
from svdcodec.layouts.patches.decoder.buffers import FILTER_RADIUS, ReconBuffers, allocate_buffers
from svdcodec.layouts.patches.decoder.noise import NoiseParams, build_noise_template
from svdcodec.layouts.patches.decoder.pixels import NO_PIXEL_OUTPUT, PixelOutput
from svdcodec.layouts.patches.decoder.postprocess import carry_rows, postprocess_superblock_row
from svdcodec.layouts.patches.decoder.reconstruct import reconstruct_superblock
from svdcodec.layouts.patches.decoder.tables import ReconTables, build_recon_tables
from svdcodec.layouts.patches.syntax.tile import Tile

TILES_PER_ROW = 3
"""A rectangle within one tile also needs samples of the tiles on either side."""
_background_compiler = BackgroundCompiler("svdcodec.layouts.patches.precompile:compile_kernels")


@monomorphic_kernel
def _render_tile_row(
    tiles: tuple[Tile, ...],
    tile_lefts: tuple[int, ...],
    tile_top: int,
    tables: ReconTables,
    noise: NoiseParams,
    buffers: ReconBuffers,
    window: Rect,
    output: PixelOutput,
) -> None:
    """Render the superblock rows of adjacent tiles. Their positions are in superblocks from the buffers' corner."""
    component_count, row_count, column_count = buffers.filter_strengths.shape
    stride = buffers.planes.shape[2]
    is_streaming = output.pixels.size > 0
    end_row = min(tile_top + tiles[0].partition.superblock_params.shape[1], row_count)
    for row in range(max(tile_top, 0), end_row + (end_row == row_count)):
        y = SUPERBLOCK_SIZE * row
        origin = (FILTER_RADIUS - y * is_streaming) * stride
        for tile_index in range(TILES_PER_ROW if row < row_count else 0):
            tile = tiles[tile_index]
            tile_left = tile_lefts[tile_index]
            tile_width = tile.partition.superblock_params.shape[2]
            for column in range(max(tile_left, 0), min(tile_left + tile_width, column_count)):
                superblock_index = (row - tile_top) * tile_width + column - tile_left
                offset = origin + y * stride + SUPERBLOCK_SIZE * column
                reconstruct_superblock(tile, superblock_index, tables, buffers, offset, row * column_count + column)
        postprocess_superblock_row(buffers, origin, y, tables, noise, window, output)
        for component in range(component_count * is_streaming):
            carry_rows(buffers.planes, component, FILTER_RADIUS)


def start_precompiling() -> None:
    """On a first run, have a second core compile the kernels that are needed last."""
    _background_compiler.start_unless_cached(_render_tile_row)


def render_rect(
    rect: Rect,
    image_rect: Rect,
    tiles: dict[Rect, Tile],
    model: Model,
    quantizer: QuantizerParams,
    output: PixelOutput = NO_PIXEL_OUTPUT,
) -> tuple[ReconBuffers, Rect]:
    """Render `rect`, which lies within one tile, to `output` or else to planes. Return the buffers and their extent.

    `tiles` has, in raster order, every tile within FILTER_RADIUS of `rect`.
    """
    _background_compiler.wait()
    support = rect.expand(FILTER_RADIUS).intersect(image_rect)
    left = support.left & -SUPERBLOCK_SIZE
    top = support.top & -SUPERBLOCK_SIZE
    row_count, column_count = Rect(left, top, support.right, support.bottom).superblock_shape
    component_count = len(next(iter(tiles.values())).partition.superblock_params)
    shape = (component_count, row_count, column_count)
    buffers = allocate_buffers(shape, quantizer.restored_component_count, is_streaming=output.pixels.size > 0)
    window = Rect(rect.left - left, rect.top - top, rect.right - left, rect.bottom - top)
    tables = build_recon_tables(model, quantizer.quant_matrix_slopes)
    noise = NoiseParams(build_noise_template(), float(quantizer.quant_step), top, left)
    for tile_top, group in groupby(tiles, lambda tile_rect: tile_rect.top):
        tile_rects = list(group)
        row_tiles = [tiles[tile_rect] for tile_rect in tile_rects]
        tile_lefts = [(tile_rect.left - left) // SUPERBLOCK_SIZE for tile_rect in tile_rects]
        # Placeholders beyond the buffers' right edge keep the kernel's signature constant.
        placeholder_count = TILES_PER_ROW - len(tile_rects)
        row_tiles += row_tiles[:1] * placeholder_count
        tile_lefts += [column_count] * placeholder_count
        tile_row = (tile_top - top) // SUPERBLOCK_SIZE
        _render_tile_row(tuple(row_tiles), tuple(tile_lefts), tile_row, tables, noise, buffers, window, output)
    right = left + SUPERBLOCK_SIZE * column_count
    return buffers, Rect(left, top - FILTER_RADIUS, right, top + SUPERBLOCK_SIZE * row_count)
