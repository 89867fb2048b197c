"""Each superblock's step index and each node's Lagrange multiplier, from how well the image masks errors there."""

from typing import NamedTuple

import numpy as np

from svdcodec.analysis.statistics import RGB_TO_YCBCR
from svdcodec.analysis.tuning import TuneParams
from svdcodec.base.arrays import Array
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.kernels.jit import kernel
from svdcodec.kernels.simd import load, reduce_sum, splat, store
from svdcodec.layouts.patches.encoder.planes import MARGIN, combine_bands
from svdcodec.layouts.patches.encoder.quadtree import NODE_COUNT, NODES_8X8, NODES_16X16, ROOT
from svdcodec.layouts.patches.syntax.tile import CELL_SIZE, CELLS_PER_SIDE, CELLS_PER_SUPERBLOCK, IDENTITY_INDEX

STEP_INDICES_PER_OCTAVE = 4
MAX_STEP_INDEX_OFFSET = 8
NEUTRAL_VARIANCE = 85
NEUTRAL_CONTRAST = 50
"""The variances within cells and between them at which a superblock keeps the image's step."""
NEUTRAL_LUMINANCE = 110
LUMINANCE_FLOOR = 30
CHROMA_LAMBDA_FACTOR = 1.4
CHROMA_LAMBDA_EXPONENT = -0.7
"""Of a superblock's step factor. Chroma shares luma's step, but luma's texture masks it less."""
_COLOURS_WITH_CHROMA = ("rgb", "ycbcr", "lab")
_GREY_WEIGHTS = {"rgb": RGB_TO_YCBCR[0], "cmyk": np.full(4, -0.5)}


class AqMap(NamedTuple):
    step_indices: Array
    """[superblock row, superblock column]"""
    rd_lambdas: Array
    """float32 [superblock of any component, node]: the distortion, in squared steps, that one bit is worth."""


@kernel
def compute_cell_moments(plane: Array, means: Array, variances: Array) -> None:
    """Fill [cell row, cell column] from a plane that has a MARGIN."""
    stride = plane.shape[1]
    row_count, column_count = means.shape
    for row in range(row_count):
        for column in range(column_count):
            offset = (MARGIN + CELL_SIZE * row) * stride + MARGIN + CELL_SIZE * column
            sums = squares = splat(0, CELL_SIZE)
            for y in range(CELL_SIZE):
                samples = load(plane, offset + y * stride, CELL_SIZE)
                sums += samples
                squares += samples * samples
            mean = reduce_sum(sums) / (CELL_SIZE * CELL_SIZE)
            variance = reduce_sum(squares) / (CELL_SIZE * CELL_SIZE) - mean * mean
            store(means, row * column_count + column, mean)
            store(variances, row * column_count + column, variance if variance > 0 else 0)


def _group_by_superblock(cells: Array) -> Array:
    """Convert [cell row, cell column] to [superblock, cell in Z order]."""
    split = cells.reshape(len(cells) // CELLS_PER_SIDE, 2, 2, -1, 2, 2)
    return split.transpose(0, 3, 1, 4, 2, 5).reshape(-1, CELLS_PER_SUPERBLOCK)


def _measure_cells(bands: Array, colour: str, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the luminance, from 0 to 255, and its variance, each as [superblock, cell in Z order]."""
    weights = _GREY_WEIGHTS.get(colour, np.eye(len(bands))[0])
    (grey,) = combine_bands(weights[None].astype(np.float32), bands)
    means, variances = np.empty((2, CELLS_PER_SIDE * shape[0], CELLS_PER_SIDE * shape[1]), np.float32)
    compute_cell_moments(grey, means, variances)
    luminances = np.clip(255 * (colour == "cmyk") + _group_by_superblock(means), 0, 255)
    return luminances, _group_by_superblock(variances)


def _compute_node_octaves(luminances: Array, variances: Array, tune: TuneParams) -> Array:
    """Return [superblock, node]: log2 of the factor by which masking raises the ideal step."""
    variance_octaves = np.log2((variances + tune.variance_floor) / NEUTRAL_VARIANCE)
    luminance_octaves = np.log2((luminances + LUMINANCE_FLOOR) / (NEUTRAL_LUMINANCE + LUMINANCE_FLOOR))
    cell_octaves = tune.variance_masking * variance_octaves + tune.luminance_masking * luminance_octaves
    octaves = np.empty((len(cell_octaves), NODE_COUNT), np.float32)
    octaves[:, ROOT] = cell_octaves.mean(1)
    octaves[:, NODES_16X16] = cell_octaves.reshape(-1, *NODES_8X8.shape).mean(2)
    octaves[:, NODES_8X8.ravel()] = cell_octaves
    return octaves


def compute_aq_map(bands: Array, colour: str, component_count: int, tune: TuneParams) -> AqMap:
    """`bands` comes from `read_tile_bands`.

    Texture and brightness mask errors. One step serves a whole superblock, so within it the multiplier adapts instead.
    """
    shape = tuple((length - 2 * MARGIN) // SUPERBLOCK_SIZE for length in bands.shape[1:])
    rd_lambdas = np.full((component_count, shape[0] * shape[1], NODE_COUNT), tune.rd_lambda, np.float32)
    step_indices = np.full(shape, IDENTITY_INDEX)
    if tune.is_perceptual:
        luminances, variances = _measure_cells(bands, colour, shape)
        node_octaves = _compute_node_octaves(luminances, variances, tune)
        contrast_octaves = np.log2((luminances.var(1) + tune.variance_floor) / NEUTRAL_CONTRAST)
        octaves = node_octaves[:, ROOT] + tune.contrast_masking * contrast_octaves
        offsets = np.rint(STEP_INDICES_PER_OCTAVE * octaves).clip(-MAX_STEP_INDEX_OFFSET, MAX_STEP_INDEX_OFFSET)
        step_indices += offsets.astype(int).reshape(shape)
        rd_lambdas *= np.exp2(tune.local_lambda_exponent * (node_octaves - node_octaves[:, ROOT, None]))
        if colour in _COLOURS_WITH_CHROMA:
            step_factors = np.exp2(offsets[:, None] / STEP_INDICES_PER_OCTAVE)
            rd_lambdas[1:] *= CHROMA_LAMBDA_FACTOR * step_factors**CHROMA_LAMBDA_EXPONENT
    return AqMap(step_indices, rd_lambdas.reshape(-1, NODE_COUNT))
