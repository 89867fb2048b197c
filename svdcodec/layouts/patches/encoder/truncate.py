"""Lower the ranks of a coded file. Each row loses the tail that holds the least energy for its bits."""

import math

import numpy as np

from svdcodec.analysis.rate_control import RateSample, StepSearch, search_quant_step
from svdcodec.base.arrays import Array
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.base.threads import parallel_map
from svdcodec.format.band_transform import parse_band_transform
from svdcodec.format.container import SectionType
from svdcodec.format.model import DCT_AREA, DCT_STRIDE, Model
from svdcodec.kernels.jit import kernel
from svdcodec.kernels.records import get_record
from svdcodec.kernels.simd import load_scalar, store
from svdcodec.layouts.interface import TruncationRequest
from svdcodec.layouts.patches.decoder.tiles import PatchDecoder
from svdcodec.layouts.patches.encoder.bitstream import CodedTile, encode_tile, split_into_layers
from svdcodec.layouts.patches.encoder.factorize import FactorizedTile
from svdcodec.layouts.patches.encoder.quantize import get_coefficient_offset
from svdcodec.layouts.patches.syntax.tile import (
    COEFFICIENT_UNIT,
    MATRICES_PER_COMPONENT,
    MIN_ROWS_FOR_ROTATIONS,
    MatrixLayout,
    Tile,
)

TRANSFORM_TYPE_BITS = 9.0
RD_LAMBDA_RANGE = (1e-3, 1e15)
SIZE_TOLERANCE = 0.015
SIZE_EXPONENT = -0.3
"""The size is about proportional to this power of λ."""


@kernel
def _shorten_rows(
    patches: Array, layout: MatrixLayout, coefficients: Array, offsets: Array, rd_lambdas: Array, rows: Array
) -> None:
    """Copy each patch's coefficients to `rows`, and lower its coefficient count to the one of least cost."""
    for patch_index in range(len(patches)):
        patch = get_record(patches, patch_index)
        first_column = get_record(layout.matrix_info, patch.matrix_index).first_column
        rd_lambda = load_scalar(rd_lambdas, patch_index)
        gain = -rd_lambda * TRANSFORM_TYPE_BITS
        best_gain = 0.0
        best_count = 0
        for column in range(patch.coefficient_count):
            value = load_scalar(coefficients, load_scalar(layout.column_offsets, first_column + column) + patch.row)
            store(rows, get_coefficient_offset(load_scalar(offsets, patch_index), patch.size_index, column), value)
            gain += (value * COEFFICIENT_UNIT) ** 2 - rd_lambda * (1.6 + 0.7 * np.sqrt(abs(value)))
            if value and gain > best_gain:
                best_gain = gain
                best_count = column + 1
        patch.coefficient_count = best_count


def truncate_tile(tile: Tile, rd_lambda: float, model: Model) -> FactorizedTile:
    """Shorten the rows of a parsed tile, in place. `rd_lambda` is the squared steps that one bit is worth."""
    patches = tile.partition.patches
    params = tile.partition.superblock_params
    components = patches["matrix_index"] // MATRICES_PER_COMPONENT
    superblock_rows, tops = np.divmod(patches["y"], SUPERBLOCK_SIZE)
    superblock_columns, lefts = np.divmod(patches["x"], SUPERBLOCK_SIZE)
    superblocks = np.ravel_multi_index((components, superblock_rows, superblock_columns), params.shape)
    offsets = DCT_AREA * superblocks + DCT_STRIDE * tops + lefts
    step_factors = model.step_factors[params[0, superblock_rows, superblock_columns]].astype(float)
    rows = np.empty((params.size, 1, DCT_AREA), np.int32)
    _shorten_rows(patches, tile.layout, tile.coefficients, offsets, rd_lambda / step_factors**2, rows)
    rotation_counts = tile.rotations.counts
    row_counts = np.bincount(patches["matrix_index"][patches["coefficient_count"] > 0], minlength=len(rotation_counts))
    rotation_counts[row_counts < MIN_ROWS_FOR_ROTATIONS] = 0
    return FactorizedTile(tile.partition, offsets, rows, tile.rotations)


def truncate_layers(request: TruncationRequest) -> bytes:
    """Return the largest file that fits or, if none does, the smallest."""
    file = request.file
    file.header.check_pixel_count(file.header.rect, request.max_pixels)
    band_transform = parse_band_transform(file.read_chunks(SectionType.BAND_TRANSFORM)[0], file.header)
    decoder = PatchDecoder(file, band_transform)

    def measure_size(rd_lambda: float) -> RateSample:
        def encode_truncated_tile(tile_index: int) -> CodedTile:
            tile = decoder.parse_tile(tile_index)
            factorized = truncate_tile(tile, rd_lambda, decoder.model)
            return encode_tile(
                factorized, decoder.model, decoder.quantizer, estimate_noise=lambda *_: tile.noise_levels
            )

        tiles = parallel_map(encode_truncated_tile, range(file.header.tile_count), request.thread_count)
        data = request.serialize_layers(split_into_layers(tiles))
        return RateSample(rd_lambda, math.log(len(data) / max(request.size, 1)), data)

    smallest = measure_size(max(RD_LAMBDA_RANGE))
    if smallest.log_ratio > 0:
        return smallest.data
    initial_rd_lambda = 0.3 * (file.size / request.size) ** 3
    search = StepSearch(measure_size, initial_rd_lambda, RD_LAMBDA_RANGE, SIZE_EXPONENT)
    return (search_quant_step(search, SIZE_TOLERANCE) or smallest).data
