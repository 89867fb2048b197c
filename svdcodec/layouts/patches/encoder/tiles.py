"""The patch layout's `ComponentEncoder`."""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from svdcodec.analysis.tuning import TuneParams
from svdcodec.base.arrays import Array
from svdcodec.base.threads import parallel_map
from svdcodec.format.band_transform import BandTransform, QuantizerParams, round_quant_step
from svdcodec.format.model import Model, load_model
from svdcodec.layouts.interface import CodedLayers, EncoderContext, FileAssembler
from svdcodec.layouts.patches.decoder.pipeline import start_precompiling
from svdcodec.layouts.patches.encoder.adaptive_quantization import AqMap, compute_aq_map
from svdcodec.layouts.patches.encoder.bitstream import CodedTile, NoiseEstimator, encode_tile, split_into_layers
from svdcodec.layouts.patches.encoder.factorize import factorize_tile
from svdcodec.layouts.patches.encoder.generation_loss import detect_recompression, encode_recompressed
from svdcodec.layouts.patches.encoder.noise import choose_noise_levels, measure_original_texture
from svdcodec.layouts.patches.encoder.noise_removal import remove_noise
from svdcodec.layouts.patches.encoder.params import ALL_TOOLS, EFFORTS, CodingTools, EncoderParams
from svdcodec.layouts.patches.encoder.partition_search import TileDecisions, search_tile
from svdcodec.layouts.patches.encoder.planes import combine_bands, filter_tile_edges, get_plane_extent, read_tile_bands
from svdcodec.layouts.patches.encoder.tables import build_analysis_tables

_TILE_MEMORY_BYTES = 24 << 20


@cache
def _keep_freed_memory() -> None:
    """Once glibc has freed a block of this size, it keeps that much for reuse. Tiles then cause no page faults."""
    np.empty(_TILE_MEMORY_BYTES, np.uint8)


class _PreparedTile(NamedTuple):
    planes: Array
    decisions: TileDecisions
    estimate_noise: NoiseEstimator | None


class TileEncoder:
    """Searches each tile once, at the step that it was created for. Encoding at a nearby step is then much faster."""

    def __init__(self, context: EncoderContext, model: Model, tools: CodingTools, quant_step: float) -> None:
        self.context = context
        statistics = context.statistics
        tune = context.tune.fit_to_image(quant_step, statistics.texture)
        self.params = EncoderParams(model, tune, EFFORTS[context.effort], quant_step, tools)
        has_noise = tune.texture_retention > 0 and context.header.colour != "bands"
        quantizer = QuantizerParams(quant_step, tune.quant_matrix_slopes, tune.restored_component_count, has_noise)
        vectors, shifts = statistics.quantize_band_vectors(quant_step)
        self.band_transform = BandTransform(vectors, shifts, quantizer, context.normalization)
        self._analysis_matrix = self.band_transform.build_analysis_matrix(statistics.distortion_matrix)
        self._decisions = dict[int, TileDecisions]()
        self._only_tile: _PreparedTile | None = None

    def read_bands(self, tile_index: int) -> Array:
        context = self.context
        tile_rect = context.header.get_tile_rect(tile_index)
        overshoot = self.params.tune.overshoot * self.params.quant_step
        return read_tile_bands(context.source, context.header, tile_rect, context.normalization, overshoot)

    def compute_components(self, bands: Array) -> Array:
        return combine_bands(self._analysis_matrix, bands)

    def apply_prefilter(self, tile_index: int, planes: Array) -> None:
        """Filter across the edges between superblocks."""
        header = self.context.header
        prefilter_taps = build_analysis_tables(self.params.model).prefilter_taps
        filter_tile_edges(planes, header.get_tile_rect(tile_index), header.rect, prefilter_taps)

    def compute_aq_map(self, bands: Array) -> AqMap:
        return compute_aq_map(bands, self.context.header.colour, len(self._analysis_matrix), self.params.tune)

    def _prepare_noise(self, tile_index: int, first_component: Array) -> NoiseEstimator:
        """In a recompression, this removes the noise from `first_component`."""
        header = self.context.header
        tile_rect = header.get_tile_rect(tile_index)
        model = self.params.model
        tune = self.params.tune
        if tune.is_recompression:
            levels = remove_noise(first_component, get_plane_extent(tile_rect), header.rect)
            return lambda quantizer, tile: levels
        energies = measure_original_texture(first_component, tile_rect)
        retention = tune.texture_retention
        return lambda quantizer, tile: choose_noise_levels(tile, energies, tile_rect, model, quantizer, retention)

    def _prepare_tile(self, tile_index: int) -> _PreparedTile:
        if self._only_tile:
            return self._only_tile
        bands = self.read_bands(tile_index)
        planes = self.compute_components(bands)
        estimate_noise = self._prepare_noise(tile_index, planes[0]) if self.band_transform.quantizer.has_noise else None
        self.apply_prefilter(tile_index, planes)
        if tile_index not in self._decisions:
            aq_map = self.compute_aq_map(bands)
            del bands  # the search reuses this memory, which is faster than touching new pages
            self._decisions[tile_index] = search_tile(planes, aq_map, self.params)
        prepared = _PreparedTile(planes, self._decisions[tile_index], estimate_noise)
        if self.context.header.tile_count == 1:  # the planes of more tiles would take too much memory
            self._only_tile = prepared
        return prepared

    def _encode_tile(self, tile_index: int, quant_step: float) -> CodedTile:
        params = replace(self.params, quant_step=quant_step)
        quantizer = self.band_transform.quantizer._replace(quant_step=quant_step)
        planes, decisions, estimate_noise = self._prepare_tile(tile_index)
        factorized = factorize_tile(planes, decisions, params)[0]
        return encode_tile(factorized, params.model, quantizer, params.tools, estimate_noise)

    def encode_tiles(self, quant_step: float) -> CodedLayers:
        tile_indices = range(self.context.header.tile_count)
        encode_at_step = partial(self._encode_tile, quant_step=quant_step)
        return split_into_layers(parallel_map(encode_at_step, tile_indices, self.context.thread_count))


class PatchEncoder:
    """Searches again only for a step that is far from that of its last search."""

    def __init__(self, context: EncoderContext, model: Model | None = None, tools: CodingTools = ALL_TOOLS) -> None:
        """`model` replaces the built-in one, to evaluate it."""
        self.context = context
        self.model = model or load_model(context.header.model)
        self.tools = tools
        _keep_freed_memory()
        start_precompiling()
        self._tile_encoder: TileEncoder | None = None

    def encode_layers(self, quant_step: float) -> tuple[BandTransform, CodedLayers]:
        quant_step = round_quant_step(quant_step)
        if not (self._tile_encoder and self._tile_encoder.band_transform.is_near_step(quant_step)):
            self._tile_encoder = TileEncoder(self.context, self.model, self.tools, quant_step)
        band_transform = self._tile_encoder.band_transform.replace_quant_step(quant_step)
        return band_transform, self._tile_encoder.encode_tiles(quant_step)

    def encode_at_quality(self, quant_step: float, assembler: FileAssembler) -> bytes:
        context = self.context

        def encode_file(tune: TuneParams, effort: int, step: float) -> bytes:
            encoder = PatchEncoder(replace(context, tune=tune, effort=effort), self.model, self.tools)
            return assembler.serialize_layers(*encoder.encode_layers(step))

        if context.effort and detect_recompression(context.source, self.model):
            data = encode_recompressed(context, assembler, encode_file, quant_step)
            if data is not None:
                return data
        if context.tune.is_perceptual:
            quant_step *= context.statistics.compute_step_factor(quant_step)
        return encode_file(context.tune, context.effort, quant_step)
