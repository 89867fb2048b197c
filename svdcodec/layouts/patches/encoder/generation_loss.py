"""Detect a picture that was decoded from this layout, and recompress it without generation loss."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from svdcodec.analysis.source import SourceImage, normalize_samples
from svdcodec.analysis.tuning import TuneParams
from svdcodec.base.arrays import Array, sample_grid_positions
from svdcodec.base.rect import SUPERBLOCK_SIZE
from svdcodec.format.model import PATCH_SIZES, Model
from svdcodec.layouts.interface import EncoderContext, FileAssembler
from svdcodec.layouts.patches.decoder.lapped_transform import LINE_LENGTH, OVERLAP, expand_filter_taps
from svdcodec.layouts.patches.encoder.noise_removal import estimate_noise_levels
from svdcodec.layouts.patches.encoder.tables import build_analysis_tables

type FileEncoder = Callable[[TuneParams, int, float], bytes]
"""Takes a tuning, an effort and a quantizer step."""

SAMPLED_SUPERBLOCK_COUNT = 48
PREFILTER_STRENGTHS = (1, 0.75, 1.25)
"""The format's own, and two to compare it with."""
ROUNDING_NOISE = 0.25
"""The magnitude that rounding to 8 bits leaves in a DCT coefficient."""
DETECTION_THRESHOLD = 0.02
"""Photos and the output of JPEG, WebP and AVIF stay below this."""
GREY_SCALE = 3**0.5
"""The first component over the mean of the channels."""
MIN_NOISY_FRACTION = 0.05
MAX_GENERATION_LOSS_BY_STEP = {11.5: 0.15, 21: 0.27, 30: 0.42, 44: 0.65, 90: 1.1}
"""The octaves of step factor that a picture can gain by being smoother than its original."""
FINER_STEP_PENALTY_BY_STEP = {22.0: 1.4, 44.0: 1.1}
"""How much better a finer step must fit. Without this, a slightly lower quality would keep the old step."""
STEP_TRIAL_COUNT = 6
FAITHFUL_RD_LAMBDA = 0.03
FAITHFUL_OVERSHOOT = 0.085
"""Clipped samples were out of range by about this many steps. With more or less, each save moves the mean."""
FAITHFUL_EFFORT = 7
TRIAL_EFFORT = 2
MAX_SIZE_GROWTH = 1.2
"""If keeping the weak coefficients costs more than this, they come from a finer file, and should be dropped."""


def _interpolate(table: dict[float, float], quant_step: float) -> float:
    return float(np.interp(quant_step, list(table), list(table.values())))


@lru_cache(4)
def _build_lapped_bases(model: Model, size_index: int) -> Array:
    """Return [pre-filter strength, 1, frequency, sample], for a patch with OVERLAP samples on each side."""
    size = PATCH_SIZES[size_index]
    taps = expand_filter_taps(build_analysis_tables(model).prefilter_taps)
    filters = np.tile(np.eye(size + LINE_LENGTH, dtype=np.float32), (len(PREFILTER_STRENGTHS), 1, 1))
    for edge in (filters[:, :LINE_LENGTH], filters[:, -LINE_LENGTH:]):
        differences = edge[:, :OVERLAP] - edge[:, : OVERLAP - 1 : -1]
        edge += np.reshape(PREFILTER_STRENGTHS, (-1, 1, 1)) * taps.T @ differences
    bases = model.dct_basis[size_index, :size, :size] @ filters[:, OVERLAP:-OVERLAP]
    return (bases / np.linalg.norm(bases, axis=2, keepdims=True))[:, None]


def _estimate_bits(windows: Array, model: Model, size_index: int) -> Array:
    """Return [pre-filter strength, superblock]: the mean bits of a coefficient above the rounding noise."""
    side = PATCH_SIZES[size_index] + LINE_LENGTH
    stride = PATCH_SIZES[size_index]
    patches = sliding_window_view(windows, (side, side), (1, 2))[:, ::stride, ::stride].reshape(-1, side, side)
    bases = _build_lapped_bases(model, size_index)
    coefficients = bases @ patches @ bases.swapaxes(2, 3)
    return np.log2(np.square(coefficients / ROUNDING_NOISE) + 1).reshape(len(bases), len(windows), -1).mean(2)


def _is_sparse(windows: Array, model: Model) -> bool:
    """A decoded picture's lapped DCT is sparsest at exactly the format's pre-filter strength."""
    bits, *other_bits = np.minimum(_estimate_bits(windows, model, 2), _estimate_bits(windows, model, 1))
    relative_savings = (np.mean(other_bits, 0) - bits) / (bits + 0.2)
    return bool(relative_savings.sum() > DETECTION_THRESHOLD * len(windows) ** 0.5)


def detect_recompression(source: SourceImage, model: Model) -> bool:
    """Return whether sampled superblocks have the format's noise, or its lapped transform's sparsity."""
    side = SUPERBLOCK_SIZE + LINE_LENGTH
    first_offset = SUPERBLOCK_SIZE - OVERLAP
    row_count = (source.height - first_offset - LINE_LENGTH) // SUPERBLOCK_SIZE
    column_count = (source.width - first_offset - LINE_LENGTH) // SUPERBLOCK_SIZE
    if min(row_count, column_count) < 1:
        return False
    rows, columns = sample_grid_positions(SAMPLED_SUPERBLOCK_COUNT, row_count, column_count)
    all_windows = sliding_window_view(source.inpainted, (side, side, source.bands))
    windows = all_windows[SUPERBLOCK_SIZE * rows + first_offset, SUPERBLOCK_SIZE * columns + first_offset, 0]
    grey = normalize_samples(windows, None).mean(0)
    superblocks = GREY_SCALE * grey[:, OVERLAP:-OVERLAP, OVERLAP:-OVERLAP]
    noise_levels = estimate_noise_levels(superblocks, SUPERBLOCK_SIZE * (rows + 1), SUPERBLOCK_SIZE * (columns + 1))
    return int(np.count_nonzero(noise_levels)) > MIN_NOISY_FRACTION * len(rows) or _is_sparse(grey, model)


def _find_previous_step(context: EncoderContext, nominal_step: float, measure_error: Callable[[float], float]) -> float:
    """Of the steps that this quality could have given the original, return the one that fits best."""
    losses = np.linspace(0, _interpolate(MAX_GENERATION_LOSS_BY_STEP, nominal_step), STEP_TRIAL_COUNT)
    steps = {nominal_step * context.statistics.compute_step_factor(nominal_step, loss) for loss in losses}
    coarsest_step = max(steps)
    if len(steps) == 1:
        return coarsest_step
    penalty = _interpolate(FINER_STEP_PENALTY_BY_STEP, coarsest_step)

    def measure_misfit(step: float) -> float:
        return measure_error(step) / step**2 * (1 if step == coarsest_step else penalty)

    return min(sorted(steps, reverse=True), key=measure_misfit)


def encode_recompressed(
    context: EncoderContext, assembler: FileAssembler, encode_file: FileEncoder, nominal_step: float
) -> bytes | None:
    """Return a file that keeps the weakest coefficients and does not restore again, or None for a finer source.

    `nominal_step` is the quality's step before the image's step factor.
    """
    faithful_tune = replace(
        context.tune,
        rd_lambda=FAITHFUL_RD_LAMBDA,
        restored_component_count=0,
        overshoot=FAITHFUL_OVERSHOOT,
        is_recompression=True,
    )

    band_matrix = context.statistics.vt @ context.statistics.distortion_matrix

    def measure_error(step: float) -> float:
        """Only the first component shows the fit: the others' vectors may differ from the previous file's."""
        squared_errors, _ = assembler.measure_squared_errors(
            encode_file(faithful_tune, TRIAL_EFFORT, step), band_matrix
        )
        return float(squared_errors[0])

    step = _find_previous_step(context, nominal_step, measure_error) if context.tune.is_perceptual else nominal_step
    data = encode_file(faithful_tune, max(context.effort, FAITHFUL_EFFORT), step)
    return data if len(data) < MAX_SIZE_GROWTH * len(encode_file(context.tune, context.effort, step)) else None
