"""How much faint texture, such as skin or haze, survives.

A faint block is 16x16 pixels whose high-pass luma has an RMS of 1 to 4 levels in the original. Over those blocks,
"detail" is the mean fraction of the original's high-pass signal that the decoded one reproduces, so added noise scores
0. "Erased" is the fraction that keep less than 30% of their high-pass RMS.
"""

import numpy as np
from harness import Paths, load_images, run_benchmark
from scipy.ndimage import gaussian_filter

from svdcodec.analysis.statistics import RGB_TO_YCBCR
from svdcodec.base.arrays import Array
from svdcodec.bench.codec import create_svdi_codec
from svdcodec.bench.picture_peers import create_lossy_peers

BLOCK_SIZE = 16
FAINT_RMS_RANGE = (1, 4)
ERASED_RMS_RATIO = 0.3
QUALITY = 80
AVIF_SETTINGS = (35, 48, 60, 72)


def extract_highpass_blocks(pixels: Array) -> Array:
    """Return [block, sample]."""
    luma = pixels @ RGB_TO_YCBCR[0]
    windows = np.lib.stride_tricks.sliding_window_view(luma - gaussian_filter(luma, 2), (BLOCK_SIZE, BLOCK_SIZE))
    return windows[::BLOCK_SIZE, ::BLOCK_SIZE].reshape(-1, BLOCK_SIZE**2)


def score_texture(original_blocks: Array, decoded: Array) -> Array:
    """Return (detail, erased)."""
    original_rms = np.sqrt(np.mean(original_blocks**2, 1))
    is_faint = (original_rms > min(FAINT_RMS_RANGE)) & (original_rms < max(FAINT_RMS_RANGE))
    decoded_blocks = extract_highpass_blocks(decoded)[is_faint]
    gains = np.mean(original_blocks[is_faint] * decoded_blocks, 1) / original_rms[is_faint] ** 2
    is_erased = np.sqrt(np.mean(decoded_blocks**2, 1)) < ERASED_RMS_RATIO * original_rms[is_faint]
    return np.array([gains.mean(), is_erased.mean()])


def measure_retention(paths: Paths) -> None:
    """Detail kept and faint blocks erased at the default quality, beside AVIF interpolated to equal bytes."""
    rows = []
    for photo in load_images(paths):
        blocks = extract_highpass_blocks(photo.samples)
        svdi = create_svdi_codec(photo, "quality")
        avif = create_lossy_peers(photo)["AVIF"]
        avif_sizes = [avif.get_size(setting) for setting in AVIF_SETTINGS]
        avif_scores = np.array([score_texture(blocks, avif.round_trip(setting)) for setting in AVIF_SETTINGS])
        interpolated = [np.interp(svdi.get_size(QUALITY), avif_sizes, scores) for scores in avif_scores.T]
        rows.append(np.array([score_texture(blocks, svdi.round_trip(QUALITY)), interpolated]))
    for name, (detail, erased) in zip(("svdi", "AVIF"), np.mean(rows, 0), strict=True):
        print(f"{name}: detail {detail:.3f}, erased {erased:.1%}")


if __name__ == "__main__":
    run_benchmark(retention=measure_retention)
