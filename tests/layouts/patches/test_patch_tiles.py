"""Tiles do not show, and their number does not change the cost of each."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.containers import split_file
from support.images import compute_psnr, make_photo
from support.patch_files import encode_tiled

from svdcodec import decode, encode, factors, info
from svdcodec.format.container import open_svdi, serialize_file
from svdcodec.layouts.patches.decoder.inspection import read_patch_maps, read_tile_factors
from svdcodec.layouts.patches.decoder.tiles import MAX_CACHED_TILE_COUNT


@pytest.mark.parametrize("axis", [0, 1])
def test_error_jump_at_tile_borders_is_at_most_1_5_times_its_neighbors(axis):
    """The bound holds for the mean over borders, not for each one.

    The ratio of a single line depends on the picture: at this quality it ranges from 1.1 to 1.8 among the
    superblock edges inside a tile too.
    """
    pixels = make_photo()
    data = encode_tiled(pixels, tile_size=64, quality=10, effort=2, layout="patches")
    assert info(data).tile == (64, 64)
    errors = (decode(data).astype(float) - pixels).mean(2)
    jumps = np.abs(np.diff(errors, axis=axis)).mean(1 - axis)
    borders = np.arange(63, len(jumps), 64)
    assert jumps[borders].mean() < 1.5 * jumps[borders[:, None] + np.arange(-8, 9)].mean()
    assert jumps[borders].mean() < 1.15 * jumps[31::64].mean()  # the other superblock edges


@pytest.mark.parametrize("tile_row_count", [1, 2])
def test_memory_does_not_grow_with_the_tiles_in_a_row(tile_row_count):
    header, sections = split_file(encode(make_photo(32, 32), psnr=15, layout="patches"))

    def measure_peak_bytes(column_count):
        tile_count = tile_row_count * column_count
        wide_header = replace(header, width=32 * column_count, height=32 * tile_row_count)
        tiled_sections = [(type_, chunks * (tile_count if type_ % 2 else 1)) for type_, chunks in sections]
        data = serialize_file(wide_header, tiled_sections)
        tracemalloc.start()
        pixels = decode(data, threads=1)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        np.testing.assert_array_equal(pixels[:, 32:64], pixels[:, -64:-32])
        return peak_bytes

    measure_peak_bytes(4)  # loads the kernels
    column_count = MAX_CACHED_TILE_COUNT + 20
    growth = measure_peak_bytes(2 * column_count) - measure_peak_bytes(column_count)
    tile_bytes = 32 * 32 * 3
    assert growth / (tile_row_count * column_count) < 3 * tile_bytes


@pytest.mark.parametrize("factor", [2, 4, 8])
def test_preview_is_close_to_the_average(factor):
    data = encode_tiled(make_photo(256, 192), tile_size=128, quality=80, layout="patches")
    averages = decode(data).reshape(256 // factor, factor, -1, factor, 3).mean((1, 3))
    assert compute_psnr(averages, decode(data, reduce=factor)) > (32 if factor == 8 else 40)


@pytest.mark.parametrize("factor", [2, 4])
def test_reduced_region_equals_that_part_of_the_reduced_image(factor):
    data = encode_tiled(make_photo(131, 157), quality=80, layout="patches")
    reduced = decode(data, reduce=factor)
    assert reduced.shape == (-(-131 // factor), -(-157 // factor), 3)
    assert compute_psnr(np.asarray(Image.fromarray(decode(data)).reduce(factor)), reduced) > 38
    region = decode(data, region=(60, 28, 157, 127), reduce=factor)
    np.testing.assert_array_equal(region, reduced[28 // factor : -(-127 // factor), 60 // factor :])


def test_inspection_agrees_with_the_factors():
    data = encode_tiled(make_photo(100, 150), tile_size=96, psnr=36, layout="patches")
    with open_svdi(data) as file:
        maps = read_patch_maps(file)
        matrices = [matrix for index in range(file.header.tile_count) for matrix in read_tile_factors(file, index)]
    assert maps.patch_sizes.shape == maps.coefficient_counts.shape == (13, 19)
    assert len(matrices) == len(factors(data))
    for matrix in (matrix.factors for matrix in matrices if matrix.factors.channel == 0):
        is_inside = (matrix.positions < (100, 150)).all(1)
        cells = tuple((matrix.positions[is_inside] // 8).T)
        assert (maps.patch_sizes[cells] == matrix.size).all()
        np.testing.assert_array_equal(maps.coefficient_counts[cells], matrix.ranks[is_inside])
