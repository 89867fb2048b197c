"""Encode one Raster in a given layout."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from svdcodec.analysis.source import SourceImage, find_background_value
from svdcodec.base.arrays import Array, cast_to_sample
from svdcodec.base.options import EncodeOptions
from svdcodec.base.raster import get_white_level
from svdcodec.base.threads import limit_blas_threads, parallel_map, resolve_thread_count
from svdcodec.encoder.input import EncoderInput
from svdcodec.encoder.tiling import (
    COMPONENT_TILE_AREA,
    GRAPHICS_TILE_AREA,
    PREDICTED_TILE_AREA,
    choose_tile_shape,
    replace_tile_shape,
)
from svdcodec.encoder.transparency import choose_transparent_colour, find_invisible_pixels
from svdcodec.format.byte_io import encode_byte_planes
from svdcodec.format.container import Sections, SectionType, build_metadata_sections, serialize_file
from svdcodec.format.header import NO_CHANNEL_AXIS, Header
from svdcodec.format.metadata import has_critical_keys
from svdcodec.format.model import LATEST_MODEL
from svdcodec.layouts import registry
lazy from svdcodec.encoder.targets import TargetEncoder

MIN_GRAPHICS_REPEAT_FRACTION = 0.5


def has_many_repeats(samples: Array) -> bool:
    """Return whether most pixels of [row, column, channel] equal a neighbour, as in graphics."""
    bits = samples.view(f"u{samples.itemsize}")[..., :3]
    return registry.measure_repeat_fraction(bits) > MIN_GRAPHICS_REPEAT_FRACTION


class ImageEncoder:
    def __init__(self, encoder_input: EncoderInput, options: EncodeOptions) -> None:
        self.raster = raster = encoder_input.raster
        self.options = options
        self.thread_count = resolve_thread_count(options.threads)
        self.samples = np.atleast_3d(raster.samples)
        height, width, channel_count = self.samples.shape
        tile_height, tile_width = choose_tile_shape(height, width, channel_count, PREDICTED_TILE_AREA)
        self.header = Header(
            width=width,
            height=height,
            channels=channel_count,
            dtype=self.samples.dtype,
            colour=raster.colour,
            alpha=raster.alpha,
            channel_axis=encoder_input.channel_axis if raster.samples.ndim == 3 else NO_CHANNEL_AXIS,
            big_endian=encoder_input.big_endian,
            nodata=cast_to_sample(raster.nodata, self.samples.dtype),
            tile_width=tile_width,
            tile_height=tile_height,
            has_critical_metadata=has_critical_keys(raster.metadata),
        )
        self.metadata_sections = build_metadata_sections(raster.metadata)

    def _encode_tiles(self, header: Header, samples: Array, encode_tile: Callable[[Array, int], bytes]) -> list[bytes]:
        tiles = [samples[header.get_tile_rect(index).to_slices()] for index in range(header.tile_count)]
        return parallel_map(lambda tile: encode_tile(tile, self.options.effort), tiles, self.thread_count)

    def _encode_samples(self, header: Header, tile_area: int, encode_tile: Callable[[Array, int], bytes]) -> bytes:
        header = replace_tile_shape(header, self.options.max_tile_area or tile_area)
        with limit_blas_threads():
            chunks = self._encode_tiles(header, self.samples, encode_tile)
        return serialize_file(header, [*self.metadata_sections, (SectionType.SAMPLES, chunks)])

    def encode_exact(self) -> bytes:
        is_graphic = self.header.tile_count > 1 and has_many_repeats(self.samples)
        tile_area = GRAPHICS_TILE_AREA if is_graphic else PREDICTED_TILE_AREA
        return self._encode_samples(self.header, tile_area, registry.encode_exact_tile)

    def encode_near_lossless(self, max_error: float) -> bytes:
        header = replace(self.header, layout="near-lossless", fidelity="bounded", max_error=max_error)
        encode_tile = partial(registry.encode_near_lossless_tile, max_error=max_error)
        return self._encode_samples(header, PREDICTED_TILE_AREA, encode_tile)

    def encode_components(self) -> bytes:
        """Encode in the patch layout, or in the plane layout if the options ask for it."""
        options = self.options
        header = replace(
            replace_tile_shape(self.header, options.max_tile_area or COMPONENT_TILE_AREA),
            layout=options.factor_layout or "patches",
            fidelity="lossy",
            model=LATEST_MODEL,
            ranks=(0,),
        )
        leading_sections: Sections = list(self.metadata_sections)
        bands = self.samples[..., : header.bands]
        is_invisible = None
        if header.alpha:
            alpha_chunks = self._encode_tiles(header, self.samples[..., -1:], registry.encode_exact_tile)
            leading_sections.append((SectionType.ALPHA, alpha_chunks))
            if options.target in ("quality", "size"):
                is_invisible = find_invisible_pixels(self.samples[..., -1], get_white_level(self.raster.metadata))
                if (colour := choose_transparent_colour(self.samples)) is not None:
                    leading_sections.append((SectionType.TRANSPARENT_COLOUR, [encode_byte_planes(colour)]))
        is_measurement = options.quality is None and (header.colour == "bands" or header.dtype.itemsize > 1)
        masks_background = is_measurement and registry.get_component_layout(header).is_local
        background_value = find_background_value(bands, header.nodata) if masks_background else None
        source = SourceImage(bands, header.nodata, is_invisible, background_value)
        with limit_blas_threads():
            return TargetEncoder(
                source, header, leading_sections, options, get_white_level(self.raster.metadata)
            ).encode()
