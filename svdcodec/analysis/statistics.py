"""Statistics of sampled patches: the band SVD, and estimates of the rate and distortion at each quantizer step."""

from collections.abc import Callable

import numpy as np

from svdcodec.analysis.source import SourceImage, normalize_samples
from svdcodec.analysis.tuning import TuneParams, get_step_octaves
from svdcodec.base.arrays import Array, sample_grid_positions
from svdcodec.format.band_transform import Normalization
from svdcodec.format.model import Model

PATCH_SIZE = 16
MAX_PATCH_COUNT = 256
MAX_SAMPLE_COUNT = 1 << 20
MAX_COLOUR_BANDS = 4
COLOUR_VECTOR_SHIFT = 5
"""Colour vectors have 5 fractional bits, at no measurable cost."""
YCBCR_VECTOR_PRECISIONS = np.array([[8], [2], [2]])
"""The perceptual tuning rounds its vectors to these fractions. Finer ones would drift with each recompression."""
RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
BIN_COUNT = 256
BIN_MAGNITUDES = 2.0 ** (np.arange(BIN_COUNT) / 4 - 40 + 0.125)
"""The centres of the coefficient histogram's bins, four to an octave."""
_FIRST_BIN_BITS = 4 * (127 - 40)
"""The top 11 bits of the float32 2⁻⁴⁰."""
DEAD_ZONE = 0.55


def build_distortion_matrix(colour: str, band_count: int, tune: TuneParams) -> Array:
    """Return the [band, band] matrix after which distortion is a plain sum of squares."""
    if tune.chroma_weights is None:
        return np.eye(band_count)
    weights = 3**0.5 * np.array([1, *tune.chroma_weights])
    if colour == "rgb":
        return RGB_TO_YCBCR * weights[:, None]
    if band_count == 3:
        return np.diag(weights)
    return np.eye(band_count) * (3**0.5 if band_count == 1 else 1)


def _sample_patches(source: SourceImage) -> Array:
    """Return evenly distributed patches as [patch, row, column, band]."""
    samples = source.inpainted
    padding = [(0, max(PATCH_SIZE - length, 0)) for length in (source.height, source.width)]
    if np.any(padding):
        samples = np.pad(samples, [*padding, (0, 0)], "edge")
    patch_count = min(MAX_PATCH_COUNT, max(16, MAX_SAMPLE_COUNT // (PATCH_SIZE**2 * source.bands)))
    y, x = sample_grid_positions(patch_count, -(-source.height // PATCH_SIZE), -(-source.width // PATCH_SIZE))
    windows = np.lib.stride_tricks.sliding_window_view(samples, (PATCH_SIZE, PATCH_SIZE, source.bands))[:, :, 0]
    return windows[np.minimum(y * PATCH_SIZE, len(windows) - 1), np.minimum(x * PATCH_SIZE, windows.shape[1] - 1)]


def _compute_band_svd(values: Array, is_ycbcr: bool) -> Array:
    """Return Vᵀ of [band, patch, row, column] values."""
    band_count = len(values)
    subsampled = values[..., ::4, ::4].reshape(band_count, -1)
    # Differences weigh the texture, which costs the bits, above large areas of colour.
    features = [
        values[..., ::2, 2:] - values[..., ::2, :-2],
        values[..., 2::2, :] - values[..., :-2:2, :],
        (subsampled - subsampled.mean(1, keepdims=True)) / 16,
    ]
    matrices = (feature.reshape(band_count, -1).astype(float) for feature in features)
    vt = np.linalg.eigh(sum(matrix @ matrix.T for matrix in matrices))[1].T[::-1]
    if is_ycbcr:
        vt = np.linalg.qr(np.rint(vt * YCBCR_VECTOR_PRECISIONS).T).Q.T
    return vt * np.sign(vt.sum(1, keepdims=True) + 1e-9)


def _measure_texture(patches: Array) -> float:
    log_variances = np.log2(patches.reshape(-1, 2, 8, 2, 8).var((2, 4)) / 3 + 10)
    return float(log_variances.mean() - 2 * log_variances.std() - 1)


def _build_histograms(patches: Array, component_count: int, model: Model) -> Array:
    """Return [component, bin]: the fraction of DCT coefficients at each of BIN_MAGNITUDES."""
    dct_basis = model.dct_basis[1, :PATCH_SIZE, :PATCH_SIZE]
    magnitudes = np.abs(dct_basis @ patches @ dct_basis.T)
    bins = (magnitudes.view(np.int32) >> 21).reshape(component_count, -1) - _FIRST_BIN_BITS
    flat_bins = bins.clip(0, BIN_COUNT - 1) + BIN_COUNT * np.arange(component_count)[:, None]
    counts = np.bincount(flat_bins.ravel(), minlength=BIN_COUNT * component_count)
    return counts.reshape(component_count, BIN_COUNT) / bins.shape[1]


class ImageStatistics:
    def __init__(
        self, source: SourceImage, normalization: Normalization | None, distortion_matrix: Array, model: Model
    ) -> None:
        self.distortion_matrix = distortion_matrix
        self.pixel_count = source.height * source.width
        band_count = source.bands
        samples = normalize_samples(_sample_patches(source), normalization)
        values = (distortion_matrix.astype(np.float32) @ samples.reshape(band_count, -1)).reshape(samples.shape)
        self.vt = _compute_band_svd(values, is_ycbcr=bool(np.triu(distortion_matrix, 1).any()))
        patches = (self.vt.astype(np.float32) @ values.reshape(band_count, -1)).reshape(-1, PATCH_SIZE, PATCH_SIZE)
        self.energies = np.square(patches).reshape(band_count, -1).mean(1, dtype=float)
        self.texture = _measure_texture(patches[: samples.shape[1]])
        """Above 0 for an image that is textured throughout, and below for one of edges and flat areas."""
        self.histograms = _build_histograms(patches, band_count, model)

    def estimate_squared_errors(self, quant_step: float) -> Array:
        """Return each component's mean squared error."""
        is_zero = DEAD_ZONE * quant_step > BIN_MAGNITUDES
        return self.histograms @ np.where(is_zero, BIN_MAGNITUDES**2, 0.07 * quant_step**2)

    def estimate_bits(self, quant_step: float) -> Array:
        """Return each component's bits per pixel."""
        is_nonzero = DEAD_ZONE * quant_step < BIN_MAGNITUDES
        return self.histograms @ np.where(is_nonzero, 3.6 + 1.3 * np.log2(BIN_MAGNITUDES / quant_step + 0.4), 0)

    def estimate_step_for_error(self, squared_error: float) -> float:
        """`squared_error` is per pixel, summed over the bands."""
        return _bisect_step(lambda quant_step: self.estimate_squared_errors(quant_step).sum() > squared_error)

    def estimate_step_for_rate(self, bits_per_pixel: float) -> float:
        return _bisect_step(lambda quant_step: self.estimate_bits(quant_step).sum() < bits_per_pixel)

    def compute_step_factor(self, quant_step: float, generation_loss: float = 0) -> float:
        """Return a factor on a quality's step, fitted so that images look as their JPEGs do. JPEG favours texture.

        `generation_loss` is the octaves of this factor that an image gains by being smoother than its original.
        """
        log_luma_bits = np.log2(self.estimate_bits(20)[0] + 0.05)
        log_chroma_bits = np.log2(self.estimate_bits(10)[1:].sum() + 0.05) + 0.8
        octaves = get_step_octaves(quant_step)
        log_factor = (
            0.15
            - 0.19 * self.texture
            - (0.23 + 0.11 * octaves) * log_luma_bits
            + (0.06 - 0.07 * octaves) * log_chroma_bits
        )
        return 2 ** (round(4 * min(max(log_factor - generation_loss, -1), 0.75 + 0.25 * octaves)) / 4)

    def estimate_noise(self) -> float:
        """Return the median coefficient magnitude in the leading half of the components."""
        cumulative = self.histograms[: max(1, len(self.histograms) // 2), 1:].sum(0).cumsum()
        return float(BIN_MAGNITUDES[1:][np.searchsorted(cumulative, cumulative[-1] / 2)])

    def quantize_band_vectors(self, quant_step: float) -> tuple[Array, Array]:
        """Return the vectors that are worth their bits and their shifts, each as precise as its σ requires."""
        band_count = len(self.vt)
        component_count = band_count
        if band_count > MAX_COLOUR_BANDS:
            gains = self.histograms @ np.maximum((BIN_MAGNITUDES / quant_step) ** 2 - 0.9, 0) * self.pixel_count
            component_count = max(1, len(np.trim_zeros(gains > 0.12 * (3 * band_count + 30), "b")))
        vectors = np.linalg.solve(self.distortion_matrix, self.vt[:component_count].T).T
        sigma = np.sqrt(self.energies[:component_count] * self.pixel_count + 1e-30)
        precisions = np.minimum(1.5 * quant_step / sigma, 0.25 / band_count**0.5)
        shifts = np.ceil(-np.log2(precisions)) if band_count > MAX_COLOUR_BANDS else COLOUR_VECTOR_SHIFT
        max_shifts = np.floor(np.log2(32000 / np.abs(vectors).max(1)))
        shifts = np.minimum(shifts, max_shifts).astype(np.uint8)
        return np.rint(np.ldexp(vectors, shifts[:, None])).astype(np.int16), shifts


def _bisect_step(is_too_coarse: Callable[[float], bool]) -> float:
    lower = -20.0
    upper = 14.0
    for _ in range(14):
        middle = (lower + upper) / 2
        if is_too_coarse(2**middle):
            upper = middle
        else:
            lower = middle
    return 2**lower


def estimate_log_slope(estimate: Callable[[float], Array], quant_step: float) -> float:
    """Return the derivative of the log of `estimate`'s sum by the log of the step."""
    ratio = (estimate(quant_step * 1.4).sum() + 1e-30) / (estimate(quant_step / 1.4).sum() + 1e-30)
    return float(np.log(ratio) / np.log(1.96))
