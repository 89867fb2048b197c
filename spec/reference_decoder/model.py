"""entropy.md, "Model": the arrays of model 1."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from spec.reference_decoder.conventions import Array

MODEL_PATH = Path(__file__).parents[2] / "svdcodec" / "format" / "model-1.npz"

PATCH_SIZES = (8, 16, 32)
SECONDARY_TRANSFORM_SIZES = (63, 128, 128)
SIZE_OFFSETS = (0, 64, 320)


@dataclass(frozen=True)
class Model:
    vt: Array
    scan_order: Array
    dct_basis: Array
    dct_norms: Array
    postfilter_taps: Array
    rotations: Array
    step_factors: Array
    gains: Array
    cfl_alphas: Array
    column_order: Array
    context_weights: Array
    context_columns: Array
    frequency_tables: Array
    logits: Array
    dc_weights: Array
    restoration_weights: Array


@cache
def load_model() -> Model:
    with np.load(MODEL_PATH) as archive:
        arrays = {name: archive[name].astype(int) for name in archive}

    def get_fixed_point(name: str, fraction_bits: int) -> Array:
        return arrays[name].astype(np.float32) * 2.0**-fraction_bits

    step_factors, gains, cfl_alphas = get_fixed_point("notches", 16)
    return Model(
        vt=arrays["vt"],
        scan_order=arrays["spots"],
        dct_basis=get_fixed_point("cosines", 24),
        dct_norms=get_fixed_point("norms", 16),
        postfilter_taps=get_fixed_point("unlap", 16),
        rotations=get_fixed_point("turns", 24),
        step_factors=step_factors,
        gains=gains,
        cfl_alphas=cfl_alphas,
        column_order=arrays["schedule"],
        context_weights=get_fixed_point("terms", 9),
        context_columns=arrays["taps"],
        frequency_tables=arrays["tables"],
        logits=arrays["logits"],
        dc_weights=get_fixed_point("mean_weights", 7),
        restoration_weights=arrays["restoration"],
    )
