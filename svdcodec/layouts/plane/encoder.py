"""The plane layout's encoder: the textbook truncated SVD of each component."""

import math
from dataclasses import replace

import numpy as np

from svdcodec.analysis.source import SourceImage, normalize_samples
from svdcodec.analysis.svd import compute_truncated_svd, is_subspace_iteration_faster
from svdcodec.base.arrays import Array
from svdcodec.base.options import EncodeOptions
from svdcodec.base.threads import parallel_map
from svdcodec.base.triplets import SingularTriplets
from svdcodec.format.band_transform import BandTransform, Normalization, QuantizerParams, round_quant_step
from svdcodec.format.header import Header
from svdcodec.format.model import load_model
from svdcodec.layouts.interface import CodedLayers, EncoderContext, FileAssembler
from svdcodec.layouts.plane.quantize import (
    TransformedTriplets,
    encode_vector_layers,
    quantize_all,
    quantize_by_rd,
    transform_triplets,
)

QUALITY_STEP_DIVISOR = 1.3
"""The plane layout needs a finer step than the patch layout for the same quality."""
QUANTIZATION_LOSS = 0.015
"""The fraction that quantization may add to the squared error of a truncated SVD."""
MAX_FULL_SVD_SIDE = 1024
INITIAL_ENERGY_RANK = 32


def _extract_component(source: SourceImage, normalization: Normalization | None, weights: Array) -> Array:
    """Return the whole plane that `weights` [band] mixes, in normalized units."""
    bands = np.flatnonzero(weights)
    if normalization:
        normalization = replace(normalization, scale=normalization.scale[bands], offset=normalization.offset[bands])
    row_count = max(1, (1 << 18) // (source.width * len(bands)))
    strips = (source.inpainted[top : top + row_count][..., bands] for top in range(0, source.height, row_count))
    return np.concatenate(
        [np.tensordot(weights[bands], normalize_samples(strip, normalization), 1) for strip in strips]
    )


class PlaneEncoder:
    """Factorizes once, unless another step changes which components are worth keeping."""

    def __init__(self, context: EncoderContext) -> None:
        self.context = context
        self.model = load_model(context.header.model)
        self.band_transform: BandTransform | None = None
        self.components = list[TransformedTriplets]()

    def _factorize_components(self, quant_step: float) -> BandTransform:
        context = self.context
        previous = self.band_transform
        if previous and (len(previous.vectors) == context.source.bands or previous.is_near_step(quant_step)):
            return previous
        vectors, shifts = context.statistics.quantize_band_vectors(quant_step)
        self.band_transform = BandTransform(vectors, shifts, QuantizerParams(quant_step), context.normalization)

        def factorize_component(weights: Array) -> TransformedTriplets:
            plane = _extract_component(context.source, context.normalization, weights)
            return transform_triplets(compute_truncated_svd(plane), self.model)

        analysis_matrix = self.band_transform.build_analysis_matrix(context.statistics.distortion_matrix)
        self.components = parallel_map(factorize_component, analysis_matrix, context.thread_count)
        return self.band_transform

    def encode_layers(self, quant_step: float) -> tuple[BandTransform, CodedLayers]:
        quant_step = round_quant_step(quant_step)
        band_transform = self._factorize_components(quant_step).replace_quant_step(quant_step)
        quantized = [quantize_by_rd(component, quant_step) for component in self.components]
        return band_transform, encode_vector_layers(quantized, self.model)

    def encode_at_quality(self, quant_step: float, assembler: FileAssembler) -> bytes:
        if self.context.tune.is_perceptual:
            quant_step *= self.context.statistics.compute_step_factor(quant_step)
        return assembler.serialize_layers(*self.encode_layers(quant_step / QUALITY_STEP_DIVISOR))


def _check_rank_limits(header: Header, rank: int) -> None:
    """Raise if `rank` triplets of every band are past the format's limits."""
    replace(header, ranks=(min(rank, header.width, header.height),) * header.bands)


def _compute_svd_for_energy(plane: Array, total_energy: float, fraction: float, header: Header) -> SingularTriplets:
    """Return the fewest triplets that keep `fraction` of the energy. A large plane's rank is raised until they do."""
    rank = INITIAL_ENERGY_RANK
    while min(plane.shape) > MAX_FULL_SVD_SIDE and is_subspace_iteration_faster(rank, plane.shape):
        triplets = compute_truncated_svd(plane, rank)
        energies = np.r_[0, np.cumsum(triplets.sigma**2)]
        missing_energy = fraction * total_energy - energies[-1]
        if missing_energy <= 0:
            return triplets.truncate(int(np.searchsorted(energies, fraction * total_energy)))
        # No later triplet has more energy than the last one, which bounds the rank from below.
        min_rank = rank + math.ceil(missing_energy / max(triplets.sigma[-1] ** 2, 1e-7 * total_energy))
        replace(header, ranks=(min(min_rank, *plane.shape),))  # raises if that is past the format's limits
        rank = max(3 * rank, 2 * min_rank)
    triplets = compute_truncated_svd(plane)
    energies = np.r_[0, np.cumsum(triplets.sigma**2)]
    return triplets.truncate(int(np.searchsorted(energies, fraction * energies[-1])))


def encode_at_rank(
    source: SourceImage, header: Header, normalization: Normalization, options: EncodeOptions, thread_count: int
) -> tuple[BandTransform, CodedLayers]:
    """Meet a `rank` or `energy` target. Each channel is its own component."""
    _check_rank_limits(header, options.rank or 0)

    def factorize_channel(weights: Array) -> tuple[SingularTriplets, float]:
        """Return the triplets, and the squared error that they leave."""
        plane = _extract_component(source, normalization, weights)
        total_energy = np.einsum("ij,ij->i", plane, plane).sum(dtype=float)
        if options.energy is None:
            triplets = compute_truncated_svd(plane, options.rank)
        else:
            triplets = _compute_svd_for_energy(plane, total_energy, options.energy, header)
        kept_energy = np.r_[0, np.cumsum(triplets.sigma**2)][-1]
        return triplets, max(total_energy - kept_energy, 0) * (len(triplets.sigma) < min(plane.shape))

    identity = np.eye(source.bands, dtype=np.float32)
    channels, truncation_errors = zip(*parallel_map(factorize_channel, identity, thread_count), strict=True)
    value_count = sum(len(triplets.sigma) for triplets in channels) * (source.height + source.width)
    # Where truncation loses nothing, aim at rounding back to the same integers, or at float32's precision.
    min_rmse = 3e-5 if header.dtype.kind == "f" else 0.08 / normalization.scale.max()
    allowed_error = max(QUANTIZATION_LOSS * sum(truncation_errors), source.samples.size * min_rmse**2)
    quant_step = round_quant_step(math.sqrt(12 * allowed_error / max(value_count, 1)))
    model = load_model(header.model)
    quantized = [quantize_all(transform_triplets(triplets, model), quant_step) for triplets in channels]
    shifts = np.zeros(source.bands, np.uint8)
    band_transform = BandTransform(identity.astype(np.int16), shifts, QuantizerParams(quant_step), normalization)
    return band_transform, encode_vector_layers(quantized, model)
