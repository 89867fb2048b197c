"""What each tuning spends its bits on. No file records these parameters."""

import math
from dataclasses import dataclass, replace

import numpy as np

MAX_TEXTURE_FOR_RESTORATION = -0.8
"""With more texture than this, restoration makes no visible difference."""


def get_step_octaves(quant_step: float) -> float:
    """Return how many octaves a perceptual step is above a medium one, from -1.5 to 1.5."""
    return min(max(math.log2(quant_step / 22), -1.5), 1.5)


@dataclass(frozen=True, slots=True)
class TuneParams:
    rd_lambda: float
    """The Lagrange multiplier: the distortion, in squared steps, that one bit is worth."""
    quant_matrix_slopes: tuple[int, int] = (0, 0)
    chroma_weights: tuple[float, float] | None = None
    """The weights of Cb and Cr. None measures distortion in the image's own channels."""
    variance_masking: float = 0
    """The exponent of the variance within 8×8 cells by which a superblock's step grows."""
    contrast_masking: float = 0
    """The same for the variance between its cells."""
    luminance_masking: float = 0
    """The same for its brightness."""
    variance_floor: float = 7
    """The variance below which an area counts as smooth."""
    local_lambda_exponent: float = 2.2
    """The exponent of a patch's ideal step, over its superblock's, by which its `rd_lambda` grows."""
    restored_component_count: int = 2
    texture_retention: float = 0
    """The fraction of faint texture's amplitude that noise substitution restores. 0 turns it off."""
    overshoot: float = 0.05
    """Pure black and white are moved this many steps out of range, so that clipping restores them exactly."""
    is_recompression: bool = False
    """Whether the picture may have the format's own noise, which is then kept instead of chosen anew."""
    initial_step_factor: float = 0.6
    """The step that gives a size, over the estimate of `ImageStatistics`."""

    @property
    def is_perceptual(self) -> bool:
        return bool(self.variance_masking)

    def fit_to_image(self, quant_step: float, texture: float) -> TuneParams:
        """Quantize high frequencies harder at coarse steps and in uniform texture. Clean edges would ring."""
        if not self.is_perceptual:
            return self
        octaves = get_step_octaves(quant_step)
        # Half octaves only, so that a recompressed image gets the same slope.
        half_octaves = min(max(round(0.85 * octaves + 0.6 * texture), -3), 3)
        luma_slope, chroma_slope = self.quant_matrix_slopes
        return replace(
            self,
            quant_matrix_slopes=(round(luma_slope * 2 ** (half_octaves / 2)), chroma_slope),
            contrast_masking=self.contrast_masking + 0.055 * octaves,
            restored_component_count=min(self.restored_component_count, int(texture < MAX_TEXTURE_FOR_RESTORATION)),
        )


TUNE_PARAMS = {
    "psnr": TuneParams(rd_lambda=0.125),
    "perceptual": TuneParams(
        rd_lambda=0.085,
        quant_matrix_slopes=(18, 29),
        chroma_weights=(0.86, 0.62),
        variance_masking=0.16,
        contrast_masking=0.075,
        luminance_masking=0.145,
        texture_retention=0.6,
        initial_step_factor=0.27,
    ),
}
_QUALITY_KNOTS = (0, 10, 20, 30, 45, 75, 90, 95, 100)
_STEPS_AT_KNOTS = {
    "perceptual": (200, 84, 41.5, 29.2, 22, 13.8, 8.1, 5.6, 1.5),
    "psnr": (300, 155, 74, 51, 37, 22.3, 12.8, 9, 2.5),
}


def convert_quality_to_step(quality: float, tune: str) -> float:
    """Return the nominal quantizer step of an 8-bit RGB image."""
    return math.exp(np.interp(quality, _QUALITY_KNOTS, np.log(_STEPS_AT_KNOTS[tune])))
