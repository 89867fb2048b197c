"""Train the logits of the context mixer."""

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.entropy.context_mixing import (
    ADAPTIVE_ROW_COUNT,
    CONTEXT_COUNT,
    FREQUENCY_SCALE,
    LEARNING_RATE,
    MAX_ADAPTIVE_LOGIT,
    UNUSED_ROW,
)
from svdcodec.entropy.rans import TOKEN_COUNT
from svdcodec.kernels.jit import kernel

ADAGRAD_RATE = np.float32(0.12)
ADAGRAD_EPSILON = np.float32(0.5)
MIN_LOGIT = np.float32(-8)
MAX_LOGIT = np.float32(7.9)
"""The model stores logits as int8, in 16ths."""
_ADAPTATION_RATE = FREQUENCY_SCALE * LEARNING_RATE / 4096
_ADAPTIVE_LIMIT = MAX_ADAPTIVE_LOGIT / 4096


@kernel
def _descend(
    token_log: Array, logits: Array, gradient_energies: Array, adaptive_logits: Array, gradient: Array
) -> None:
    for entry in token_log:
        rows = entry[:CONTEXT_COUNT]
        adaptive_row = adaptive_logits[rows[0]]
        total = np.float32(0)
        for token in range(TOKEN_COUNT):
            logit = adaptive_row[token]
            for row in rows:
                logit += logits[row, token]
            gradient[token] = np.exp2(logit)
            total += gradient[token]
        for token in range(TOKEN_COUNT):
            gradient[token] = (token == entry[CONTEXT_COUNT]) - gradient[token] / total
            adapted = adaptive_row[token] + gradient[token] * _ADAPTATION_RATE
            adaptive_row[token] = min(max(adapted, -_ADAPTIVE_LIMIT), _ADAPTIVE_LIMIT)
        for row in rows:
            for token in range(TOKEN_COUNT if row != UNUSED_ROW else 0):
                gradient_energies[row, token] += gradient[token] * gradient[token]
                update = ADAGRAD_RATE * gradient[token] / np.sqrt(gradient_energies[row, token] + ADAGRAD_EPSILON)
                logits[row, token] = min(max(logits[row, token] + update, MIN_LOGIT), MAX_LOGIT)


def run_adagrad(token_log: Array, logits: Array, gradient_energies: Array) -> None:
    """Update float32 base-2 `logits` [row, token] on one tile's log, beside rows that adapt as the codec's do."""
    adaptive_logits = np.zeros((ADAPTIVE_ROW_COUNT, TOKEN_COUNT), np.float32)
    _descend(token_log, logits, gradient_energies, adaptive_logits, np.empty(TOKEN_COUNT, np.float32))
