"""How each target is met in a layout with components."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from svdcodec.analysis.rate_control import SIZE_TOLERANCE, RateSample, StepSearch, search_quant_step
from svdcodec.analysis.source import SourceImage
from svdcodec.analysis.statistics import ImageStatistics, build_distortion_matrix, estimate_log_slope
from svdcodec.analysis.tuning import TUNE_PARAMS, convert_quality_to_step
from svdcodec.base.arrays import Array
from svdcodec.base.options import MAX_EFFORT, EncodeOptions
from svdcodec.base.threads import resolve_thread_count
from svdcodec.encoder.lossy import LossyEncoder, assemble_sections, encode_mask_sections
from svdcodec.format.band_transform import Normalization
from svdcodec.format.container import Sections, serialize_file
from svdcodec.format.header import Header
from svdcodec.format.model import load_model
from svdcodec.layouts.interface import EncoderContext
from svdcodec.layouts.registry import get_component_layout
from svdcodec.residual.encoder import ResidualTarget, choose_bounded_quantizer, choose_exact_quantizer
from svdcodec.residual.quantizer import ResidualMode

DECIBEL = math.log(10) / 10
PHOTO_ERROR_TOLERANCE = 0.085 * DECIBEL
MEASUREMENT_ERROR_TOLERANCE = 0.25 * DECIBEL
BOUNDED_RATE_KNOTS = (1.4, 2.2)
"""In bits per sample. From the second one up, predicting the residual is cheaper than refining the base layer."""
BOUNDED_STEP_FACTORS = (3.3, 30)
"""The base layer's step over the bound, at those rates."""
EXACT_STEP_OVER_RESIDUAL_STEP = 14
EXACT_STEP_OVER_NOISE = 12
INITIAL_ERROR_STEP_FACTOR = 0.85
"""The step that gives an error, over the estimate of `ImageStatistics`."""


def _estimate_size_at_target(search: StepSearch, sample_count: float) -> float:
    """Extrapolate from the first sample: one bit per sample divides the squared error by four."""
    sample = search.encode_at_step(search.initial_step)
    return len(sample.data) + sample.log_ratio / math.log(4) * sample_count / 8


class TargetEncoder:
    def __init__(
        self,
        source: SourceImage,
        header: Header,
        leading_sections: Sections,
        options: EncodeOptions,
        white_level: int | None,
    ) -> None:
        """`leading_sections` are the metadata and the alpha. `white_level` is the declared maximum, if any."""
        self.source = source
        self.header = header
        self.leading_sections = [*leading_sections, *encode_mask_sections(source, header)]
        self.options = options
        self.white_level = white_level
        self.thread_count = resolve_thread_count(options.threads)
        self.layout = get_component_layout(header)
        self.tune = options.tune or ("psnr" if header.colour == "bands" else "perceptual")
        # The search gains less on measurements than on photos, so medium efforts do less of it.
        self.measurement_effort = options.effort**2 // MAX_EFFORT

    def encode(self) -> bytes:
        options = self.options
        if options.quality is not None:
            return self._encode_at_quality(options.quality)
        if options.size is not None:
            return self._encode_at_size(options.size)
        if options.psnr is not None:
            peak = min(self.source.peak, self.white_level or math.inf)
            return self._encode_at_rmse(np.array(peak * 10 ** (-options.psnr / 20)))
        if options.has_rank_target:
            return self._encode_at_rank()
        if options.lossless:
            return self._encode_exactly()
        band_values = options.get_band_values(self.source.bands, self.header.channels)
        if options.rmse is None:
            return self._encode_at_max_error(band_values)
        return self._encode_at_rmse(band_values if options.has_band_targets else band_values[0])

    def _fit_normalization(self, tune: str, tolerances: Array | None) -> Normalization | None:
        header = self.header
        if tolerances is not None and (tolerances == tolerances[0]).all():
            tolerances = None
        is_8_bit_picture = header.dtype.char == "B" and header.colour != "bands" and self.white_level in (None, 255)
        if self.layout.is_local and is_8_bit_picture and tolerances is None:
            return None
        if tune == "perceptual":
            normalization = self.source.fit_picture_normalization(self.white_level)
        else:
            normalization = self.source.fit_normalization(tolerances)
        return normalization if self.layout.is_local else replace(normalization, offset=self.source.compute_means())

    def _create_encoder(self, effort: int, tune: str = "psnr", tolerances: Array | None = None) -> LossyEncoder:
        normalization = self._fit_normalization(tune, tolerances)
        distortion_matrix = build_distortion_matrix(self.header.colour, self.source.bands, TUNE_PARAMS[tune])
        context = EncoderContext(
            source=self.source,
            header=self.header,
            normalization=normalization,
            statistics=ImageStatistics(self.source, normalization, distortion_matrix, load_model(self.header.model)),
            tune=TUNE_PARAMS[tune],
            effort=effort,
            thread_count=self.thread_count,
        )
        return LossyEncoder(context, self.leading_sections)

    def _encode_at_quality(self, quality: float) -> bytes:
        encoder = self._create_encoder(self.options.effort, self.tune)
        quant_step = convert_quality_to_step(quality, self.tune)
        if self.tune == "psnr":
            picture_scale = self.source.fit_picture_normalization(self.white_level).scale[0]
            quant_step *= picture_scale / encoder.scale[0] * (self.source.bands / 3) ** 0.5
        return encoder.layout_encoder.encode_at_quality(quant_step, encoder)

    def _encode_at_size(self, size: int) -> bytes:
        """Return the best file that fits or, if none does, the smallest."""
        encoder = self._create_encoder(self.options.effort, self.tune)
        statistics = encoder.statistics
        fixed_size = sum(len(chunk) for _, chunks in self.leading_sections for chunk in chunks)
        smallest_file = b""

        def measure_size(quant_step: float) -> RateSample:
            nonlocal smallest_file
            data = encoder.encode_at_step(quant_step)
            smallest_file = min(smallest_file or data, data, key=len)
            return RateSample(quant_step, math.log((len(data) - fixed_size) / max(size - fixed_size, 1)), data)

        bits_per_pixel = 8 * (size - fixed_size) / statistics.pixel_count
        initial_step = statistics.estimate_step_for_rate(bits_per_pixel) * encoder.context.tune.initial_step_factor
        min_step, max_step = encoder.step_range
        # For integers, an exact file may be smaller than one with a finer step than this.
        near_exact_step = min_step if self.header.dtype.kind == "f" else max(min_step, 1.2 / encoder.scale.max())
        slope = min(1.25 * estimate_log_slope(statistics.estimate_bits, initial_step), -0.2)
        search = StepSearch(measure_size, initial_step, (near_exact_step, max_step), slope)
        best = search_quant_step(search, SIZE_TOLERANCE)
        if best and best.quant_step == near_exact_step:
            exact_file = self._encode_exactly()
            if len(exact_file) <= size:
                return exact_file
            search = StepSearch(measure_size, near_exact_step, (min_step, near_exact_step), slope)
            best = search_quant_step(search, SIZE_TOLERANCE) or best
        return best.data if best else smallest_file

    def _list_rmse_searches(self, encoder: LossyEncoder, rmse: Array) -> tuple[list[StepSearch], float]:
        """Return a search without a residual, if any step is fine enough, and one with; and the estimated step."""
        band_rmse = np.broadcast_to(rmse, self.source.bands)
        with np.errstate(over="ignore"):
            allowed_errors = np.clip((band_rmse / encoder.scale) ** 2, 1e-200, 1e200)

        def add_measurement(encode_file: Callable[[float], bytes]) -> Callable[[float], RateSample]:
            @cache
            def measure_error(quant_step: float) -> RateSample:
                data = encode_file(quant_step)
                squared_errors, valid_counts = encoder.measure_squared_errors(data)
                ratios = squared_errors / allowed_errors
                ratio = ratios.max() if rmse.ndim else ratios @ valid_counts / max(valid_counts.sum(), 1)
                return RateSample(quant_step, math.log(ratio + 1e-30) + 1e-5, data)

            return measure_error

        base_encoder = LossyEncoder(encoder.context, self.leading_sections)

        def encode_with_residual(bound_over_rmse: float) -> bytes:
            half_steps = band_rmse * bound_over_rmse
            rounding_error = 0.5 * (self.header.dtype.kind != "f") * (band_rmse > 0)
            target = ResidualTarget(choose_bounded_quantizer(self.source, half_steps), half_steps + rounding_error)
            return self._encode_bounded(base_encoder, target)

        # A uniform error's bound is √3 times its RMS.
        searches = [StepSearch(add_measurement(encode_with_residual), 0.995 * 3**0.5, (0.3, 4), 2)]
        statistics = encoder.statistics
        step = INITIAL_ERROR_STEP_FACTOR * statistics.estimate_step_for_error(allowed_errors.min() * len(band_rmse))
        min_step, max_step = encoder.step_range
        if step > min_step:
            slope = max(estimate_log_slope(statistics.estimate_squared_errors, step), 0.3)
            measure_error = add_measurement(encoder.encode_at_step)
            searches.insert(0, StepSearch(measure_error, min(step, max_step), encoder.step_range, slope))
        return searches, step

    def _encode_at_rmse(self, rmse: Array) -> bytes:
        """`rmse` is a scalar that holds over all bands, or an array that holds in each."""
        band_rmse = np.broadcast_to(rmse, self.source.bands)
        if not band_rmse.any():
            return self._encode_exactly()
        is_photo = self.header.colour != "bands" and self.header.dtype.itemsize == 1
        effort = self.options.effort if is_photo else self.measurement_effort
        encoder = self._create_encoder(effort, tolerances=band_rmse)
        searches, estimated_step = self._list_rmse_searches(encoder, rmse)
        # A residual reaches smaller errors than the factors can, and at high rates it may be smaller too.
        is_high_rate = not is_photo and self._estimate_rate(encoder, estimated_step) > max(BOUNDED_RATE_KNOTS)
        if is_high_rate:
            sample_count = self.source.samples.size * self.source.estimate_valid_fraction()
            searches.sort(key=lambda search: _estimate_size_at_target(search, sample_count))
        tolerance = PHOTO_ERROR_TOLERANCE if is_photo else MEASUREMENT_ERROR_TOLERANCE
        candidates = []
        for search in searches:
            if sample := search_quant_step(search, tolerance):
                candidates.append(sample.data)
                if sample.log_ratio > -tolerance or not is_high_rate:
                    break
        if not candidates or (self.header.dtype.kind != "f" and band_rmse.min() < 0.3):
            candidates.append(self._encode_exactly())
        return min(candidates, key=len)

    def _estimate_rate(self, encoder: LossyEncoder, quant_step: float) -> float:
        """Return the bits per valid sample."""
        return float(encoder.statistics.estimate_bits(quant_step).mean()) / self.source.estimate_valid_fraction()

    def _encode_bounded(self, encoder: LossyEncoder, target: ResidualTarget) -> bytes:
        normalized_bound = float(np.min(target.quantizer.steps.ravel() / 2 / encoder.scale))
        rate = self._estimate_rate(encoder, BOUNDED_STEP_FACTORS[0] * normalized_bound)
        step_factor = np.interp(rate, BOUNDED_RATE_KNOTS, BOUNDED_STEP_FACTORS)
        return encoder.encode_with_residual(step_factor * normalized_bound, target)

    def _encode_at_max_error(self, bounds: Array) -> bytes:
        is_float = self.header.dtype.kind == "f"
        if not bounds.any() or (bounds.max() < 1 and not is_float):
            return self._encode_exactly()
        # An odd step maps integers to integers.
        half_steps = bounds if is_float else np.floor(np.minimum(bounds, 2.0**33)) + 0.5
        encoder = self._create_encoder(self.measurement_effort, tolerances=half_steps)
        return self._encode_bounded(encoder, ResidualTarget(choose_bounded_quantizer(self.source, half_steps), bounds))

    def _encode_exactly(self) -> bytes:
        # The residual takes most of the bits, so a thorough search gains little.
        encoder = self._create_encoder(self.options.effort // 3)
        quantizer = choose_exact_quantizer(self.source, self.options.residual_step)
        residual_step = quantizer.steps.item() / encoder.scale.max() if quantizer.mode == ResidualMode.LATTICE else 0
        noise = encoder.statistics.estimate_noise()
        quant_step = max(EXACT_STEP_OVER_RESIDUAL_STEP * residual_step, EXACT_STEP_OVER_NOISE * noise)
        return encoder.encode_with_residual(quant_step, ResidualTarget(quantizer, None))

    def _encode_at_rank(self) -> bytes:
        assert self.layout.encode_at_rank
        band_transform, layers = self.layout.encode_at_rank(
            self.source, self.header, self._fit_normalization("psnr", None), self.options, self.thread_count
        )
        sections = assemble_sections(self.leading_sections, band_transform, layers)
        return serialize_file(replace(self.header, ranks=layers.ranks), sections)
