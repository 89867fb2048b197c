"""Each superblock's noise level, coded with adaptive counts in the context of its neighbours' levels."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.rans import PROBABILITY_BITS, TOKEN_COUNT, RansCoder, code_token
from svdcodec.kernels.jit import inline, monomorphic_kernel
from svdcodec.kernels.simd import load_scalar, store

NOISE_LEVEL_COUNT = 8
_FIRST_TOKEN = TOKEN_COUNT - NOISE_LEVEL_COUNT
"""The tokens before this have a frequency of 0."""
_FREQUENCY_SCALE = (1 << PROBABILITY_BITS) - NOISE_LEVEL_COUNT
_COUNT_INCREMENT = 2
_LEVELS = np.arange(NOISE_LEVEL_COUNT)
_INITIAL_COUNTS = np.maximum(8 >> np.abs(_LEVELS[:, None] - _LEVELS), 1)
"""[context, level]"""


@inline
def _fill_table(counts: Array, context: int, table: Array) -> None:
    total = 0
    for level in range(NOISE_LEVEL_COUNT):
        total += load_scalar(counts, context * NOISE_LEVEL_COUNT + level)
    cumulative = 0
    for level in range(NOISE_LEVEL_COUNT):
        store(table, _FIRST_TOKEN + level, level + cumulative * _FREQUENCY_SCALE // total)
        cumulative += load_scalar(counts, context * NOISE_LEVEL_COUNT + level)


@monomorphic_kernel
def _code_levels(coder: RansCoder, levels: Array, counts: Array, table: Array) -> None:
    column_count = levels.shape[1]
    for index in range(levels.size):
        above = load_scalar(levels, index - column_count) if index >= column_count else -1
        left = load_scalar(levels, index - 1) if index % column_count else above
        context = 0 if left < 0 else left if above < 0 else above + left + 1 >> 1
        _fill_table(counts, context, table)
        level = code_token(coder, table, _FIRST_TOKEN + load_scalar(levels, index)) - _FIRST_TOKEN
        store(levels, index, level)
        count_index = context * NOISE_LEVEL_COUNT + level
        store(counts, count_index, load_scalar(counts, count_index) + _COUNT_INCREMENT)


def code_noise_levels(coder: RansCoder, levels: Array) -> None:
    """Write or read uint8 [superblock row, superblock column]."""
    _code_levels(coder, levels, _INITIAL_COUNTS.copy(), np.zeros(TOKEN_COUNT + 1, np.int16))
