"""The layout-independent part of a file with components: band transform, masks and residual."""

import io
from dataclasses import replace
from typing import Any

import numpy as np

from svdcodec.analysis.source import SourceImage
from svdcodec.base.arrays import Array
from svdcodec.base.rect import Rect
from svdcodec.decoder.tiles import ImageDecoder
from svdcodec.format.band_transform import BandTransform
from svdcodec.format.container import Sections, SectionType, SvdiFile, serialize_file
from svdcodec.format.header import Header
from svdcodec.format.model import load_model
from svdcodec.format.verbatim import encode_verbatim_samples
from svdcodec.layouts.interface import CodedLayers, EncoderContext
from svdcodec.layouts.registry import get_component_layout
from svdcodec.residual.encoder import ResidualTarget, encode_residual


def encode_mask_sections(source: SourceImage, header: Header) -> Sections:
    if not source.is_masked:
        return []
    tiles = (source.read_tile(header.get_tile_rect(index)) for index in range(header.tile_count))
    return [(SectionType.MASK, [b"" if mask is None else encode_verbatim_samples(mask, tile) for tile, mask in tiles])]


def assemble_sections(leading_sections: Sections, band_transform: BandTransform, layers: CodedLayers) -> Sections:
    sections: Sections = [*leading_sections, (SectionType.BAND_TRANSFORM, [band_transform.to_bytes()])]
    return sorted(sections, key=lambda section: section[0]) + layers.sections


class LossyEncoder:
    """Encodes one image at any quantizer step. It is its layout encoder's `FileAssembler`."""

    def __init__(self, context: EncoderContext, leading_sections: Sections) -> None:
        """`leading_sections` are the metadata, the mask and the alpha."""
        self.context = context
        self.leading_sections = leading_sections
        self.layout_encoder = get_component_layout(context.header).create_encoder(context)
        self.statistics = context.statistics
        band_count = context.source.bands
        self.scale = context.normalization.scale if context.normalization else np.ones(band_count)
        """[band]: the size of a normalized unit, in samples."""
        self.step_range = (0.06 * band_count**0.5, 30000.0 * band_count**0.5)
        """Below the finest step, coefficients would exceed the tokens. At the coarsest, all are zero."""

    def serialize_layers(self, band_transform: BandTransform, layers: CodedLayers) -> bytes:
        header = replace(self.context.header, ranks=layers.ranks)
        return serialize_file(header, assemble_sections(self.leading_sections, band_transform, layers))

    def encode_at_step(self, quant_step: float) -> bytes:
        return self.serialize_layers(*self.layout_encoder.encode_layers(quant_step))

    def _create_decoder(self, data: bytes) -> ImageDecoder:
        return ImageDecoder(SvdiFile(io.BytesIO(data)), self.context.thread_count)

    def measure_squared_errors(self, data: bytes, band_matrix: Array | None = None) -> tuple[Array, Array]:
        """Decode `data`. Return each band's mean squared error in normalized units, and its valid sample count.

        A square `band_matrix` first mixes the bands' errors.
        """
        decoder = self._create_decoder(data)
        source = self.context.source
        is_normalized = self.context.normalization is not None

        def measure_tile(tile_index: int, rect: Rect, prepared: Any) -> Array:
            samples, mask = source.read_tile(rect)
            decoded = decoder.decode_tile_bands(tile_index, rect, prepared, range(source.bands))
            with np.errstate(invalid="ignore"):
                errors = np.subtract(decoded, samples, dtype=float if is_normalized else np.float32)
            valid_counts = np.full(source.bands, errors[0].size)
            if mask is not None:
                errors[mask] = 0
                is_invalid = mask if source.background_value is None else mask & (samples != source.background_value)
                valid_counts -= is_invalid.sum((1, 2))
            if is_normalized:
                errors /= self.scale[:, None, None]
            if band_matrix is not None:
                errors = np.tensordot(band_matrix.astype(errors.dtype), errors, 1)
            return np.array([np.einsum("bij,bij->bi", errors, errors).sum(1, dtype=float), valid_counts])

        sums, valid_counts = np.sum(decoder.map_tiles(decoder.header.rect, measure_tile), 0)
        return sums / np.maximum(valid_counts, 1), valid_counts

    def encode_with_residual(self, quant_step: float, target: ResidualTarget) -> bytes:
        """Return a bounded or exact file whose base layer has `quant_step`, clamped to `step_range`."""
        band_transform, layers = self.layout_encoder.encode_layers(np.clip(quant_step, *self.step_range))
        decoder = self._create_decoder(self.serialize_layers(band_transform, layers))
        header = decoder.header
        tables = load_model(header.model).rans_tables

        def encode_tile_residual(tile_index: int, rect: Rect, prepared: Any) -> bytes:
            base_layer = decoder.decode_base_layer(rect, prepared, range(header.bands))
            return encode_residual(self.context.source, rect, base_layer, target, tables)

        residual_chunks = decoder.map_tiles(header.rect, encode_tile_residual)
        if target.bounds is None:
            header = replace(header, fidelity="exact")
        else:
            header = replace(header, fidelity="bounded", max_error=float(target.bounds.max()))
        sections = assemble_sections(self.leading_sections, band_transform, layers)
        return serialize_file(header, [*sections, (SectionType.RESIDUAL, residual_chunks)])
