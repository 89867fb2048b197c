"""The decoder of the layouts with components: band transform, residual, mask and alpha, tile by tile."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from svdcodec.base.arrays import Array, split_into_slabs
from svdcodec.base.rect import Rect
from svdcodec.base.threads import Job, Submit, parallel_map, run_jobs
from svdcodec.format.band_transform import Normalization, parse_band_transform
from svdcodec.format.byte_io import ByteReader
from svdcodec.format.container import SectionType, SvdiFile
from svdcodec.format.header import Header
from svdcodec.format.model import load_model
from svdcodec.format.verbatim import decode_verbatim_samples
from svdcodec.layouts import registry
lazy from svdcodec.kernels.matmul import mix_planes
lazy from svdcodec.residual.decoder import decode_residual

MAX_BANDS_COPIED_SINGLY = 8
"""numpy transposes slowly onto a short last axis."""


def _avoid_nodata(samples: Array, nodata: np.generic, minimum: float, maximum: float) -> None:
    """Move samples that equal `nodata` to the adjacent value inside the range."""
    value = nodata.item()
    if minimum <= value <= maximum:
        direction = maximum if value < maximum else minimum
        if samples.dtype.kind == "f":
            samples[samples == nodata] = np.nextafter(nodata, samples.dtype.type(direction))
        else:
            samples[samples == nodata] = value + np.sign(direction - value)


@np.errstate(over="ignore", invalid="ignore")
def denormalize_samples(
    values: Array, bands: Sequence[int], normalization: Normalization | None, header: Header
) -> Array:
    """Convert float32 [band, row, column] to the file's sample type."""
    minimum, maximum = (normalization.minimum, normalization.maximum) if normalization else (0, 255)
    samples = np.empty(values.shape, header.dtype)
    for slab in split_into_slabs(values.shape):
        scaled = values[slab].astype(float if normalization else np.float32)
        if normalization:
            scaled *= normalization.scale[bands[slab], None, None]
            scaled += normalization.offset[bands[slab], None, None]
        np.fmin(np.fmax(scaled, minimum, out=scaled), maximum, out=scaled)  # also clamps a corrupt file's NaN
        samples[slab] = scaled if header.dtype.kind == "f" else np.rint(scaled, out=scaled)
    if header.nodata is not None:
        _avoid_nodata(samples, header.nodata, minimum, maximum)
    return samples


class ImageDecoder:
    def __init__(self, file: SvdiFile, thread_count: int, rank: int | None = None) -> None:
        """With a `rank` below the file's, the residual is left out."""
        self.file = file
        self.header = header = file.header
        self.thread_count = thread_count
        create_decoder = registry.get_component_layout(header).create_decoder
        self.is_full_rank = rank is None or rank >= max(header.ranks)
        self.band_transform = parse_band_transform(file.read_chunks(SectionType.BAND_TRANSFORM)[0], header)
        quant_step = np.float32(self.band_transform.quantizer.quant_step)
        self.band_matrix = self.band_transform.build_synthesis_matrix() * quant_step
        """float32 [band, component]"""
        self.layout_decoder = create_decoder(file, self.band_transform, None if self.is_full_rank else rank)
        section_types = {section.section_type for section in file.sections}
        self.has_mask = SectionType.MASK in section_types
        self.has_residual = SectionType.RESIDUAL in section_types
        self.transparent_colour = self._read_transparent_colour() if header.alpha else None

    def _read_transparent_colour(self) -> Array | None:
        for chunk in self.file.read_chunks(SectionType.TRANSPARENT_COLOUR):
            reader = ByteReader(chunk, "the transparent colour")
            colour = reader.read_byte_planes(self.header.dtype, self.header.bands)
            reader.check_end()
            return colour
        return None

    def map_tiles[R](self, rect: Rect, function: Callable[[int, Rect, Any], R], *prepare_args: Any) -> list[R]:
        """Call function(tile index, the tile's part of `rect`, the layout's prepared data) for each tile."""
        tile_indices = self.header.find_tiles(rect)

        def submit_tile(tile_index: int, submit: Submit) -> Job:
            tile_rect = self.header.get_tile_rect(tile_index)
            overlap = tile_rect.intersect(rect)
            # A residual is predicted from its whole tile.
            prepared_rect = tile_rect if self.has_residual else overlap
            prepared = self.layout_decoder.prepare_rect(prepared_rect, submit, *prepare_args)
            return submit(function, tile_index, overlap, prepared)

        return run_jobs(
            self.thread_count, len(tile_indices), lambda submit: [submit_tile(index, submit) for index in tile_indices]
        )

    def _synthesize_bands(self, planes: Array, window: tuple[slice, slice], bands: Sequence[int]) -> Array:
        values = np.empty((len(bands), *planes.shape[1:]), np.float32)
        mix_planes(self.band_matrix[list(bands)], planes, values)
        return denormalize_samples(values[:, *window], list(bands), self.band_transform.normalization, self.header)

    def decode_base_layer(self, rect: Rect, prepared: Any, bands: Sequence[int]) -> Array:
        """Return the lossy samples as [band, row, column]."""
        planes, extent = self.layout_decoder.decode_components(rect, prepared)
        return self._synthesize_bands(planes, rect.to_slices(extent), bands)

    def _can_reduce(self, factor: int) -> bool:
        """Return whether the layout can write 8-bit pixels at 1/`factor` scale."""
        is_plain_8_bit = self.band_transform.normalization is None and not self.has_residual
        return is_plain_8_bit and factor in getattr(self.layout_decoder, "pixel_factors", ())

    def has_preview(self, rect: Rect, factor: int) -> bool:
        """Return whether `decode_preview` can stand in for averaging a full decode."""
        header = self.header
        is_opaque_picture = header.colour in ("grey", "rgb", "cmyk") and not header.alpha
        is_plain_lossy = header.fidelity == "lossy" and header.nodata is None and not self.has_mask
        is_aligned = rect.left % factor == rect.top % factor == 0
        is_supported = factor in getattr(self.layout_decoder, "preview_factors", ()) or self._can_reduce(factor)
        return is_supported and is_opaque_picture and is_plain_lossy and is_aligned and self.is_full_rank

    def decode_preview(self, rect: Rect, factor: int) -> Array:
        """Return an approximation of `rect` at 1/`factor` scale, as [row, column, band]."""
        header = self.header
        output_rect = rect.scale_down(factor)
        output = np.empty((*output_rect.shape, header.bands), header.dtype)
        preview_decoder: Any = self.layout_decoder

        def decode_reduced_tile(tile_index: int, overlap: Rect, prepared: Any) -> None:
            rows, columns = overlap.scale_down(factor).to_slices(output_rect)
            offset = (rows.start * output.shape[1] + columns.start) * header.bands
            preview_decoder.decode_pixels(overlap, prepared, self.band_matrix, output, offset, factor)

        def decode_tile_preview(tile_index: int) -> None:
            tile_rect = header.get_tile_rect(tile_index).scale_down(factor)
            overlap = tile_rect.intersect(output_rect)
            components = preview_decoder.decode_preview(tile_index, factor)
            planes = self._synthesize_bands(components, overlap.to_slices(tile_rect), range(header.bands))
            for band, plane in enumerate(planes):
                output[*overlap.to_slices(output_rect), band] = plane

        if self._can_reduce(factor):
            self.map_tiles(rect, decode_reduced_tile, factor)
        else:
            parallel_map(decode_tile_preview, header.find_tiles(rect), self.thread_count)
        return output

    def decode_tile_bands(self, tile_index: int, rect: Rect, prepared: Any, bands: Sequence[int]) -> Array:
        """Return the final samples of `rect`, which lies within the tile, as [band, row, column]."""
        header = self.header
        tile_rect = header.get_tile_rect(tile_index)
        window = (list(bands), *rect.to_slices(tile_rect))
        mask = masked_values = None
        if mask_chunk := b"".join(self.file.read_chunks(SectionType.MASK, tile_index)):
            mask, masked_values = decode_verbatim_samples(mask_chunk, (header.bands, *tile_rect.shape), header.dtype)
        residual_chunks = self.file.read_chunks(SectionType.RESIDUAL, tile_index) if self.is_full_rank else []
        if residual_chunks:
            base_layer = self.decode_base_layer(tile_rect, prepared, range(header.bands))
            samples = decode_residual(residual_chunks[0], base_layer, mask, load_model(header.model).rans_tables)
            samples = samples[window]
        else:
            samples = self.decode_base_layer(rect, prepared, bands)
        if mask is not None:
            verbatim_samples = np.empty(mask.shape, header.dtype)
            verbatim_samples[mask] = masked_values
            np.copyto(samples, verbatim_samples[window], where=mask[window])
        return samples

    def _apply_alpha(self, tile_index: int, rect: Rect, channels: Sequence[int], output: Array) -> None:
        """Write the alpha channel to `output`, and the transparent colour where alpha is 0."""
        header = self.header
        if self.transparent_colour is None and header.bands not in channels:
            return
        tile_rect = header.get_tile_rect(tile_index)
        (chunk,) = self.file.read_chunks(SectionType.ALPHA, tile_index)
        alpha = registry.decode_exact_tile(chunk, (*tile_rect.shape, 1), header.dtype)[*rect.to_slices(tile_rect), 0]
        is_transparent = alpha == 0
        for position, channel in enumerate(channels):
            if channel == header.bands:
                output[..., position] = alpha
            elif self.transparent_colour is not None:
                np.copyto(output[..., position], self.transparent_colour[channel], where=is_transparent)

    def _copy_tile_bands(self, tile_index: int, rect: Rect, prepared: Any, channels: list[int], output: Array) -> None:
        positions = [position for position, channel in enumerate(channels) if channel < self.header.bands]
        if not positions:
            return
        planes = self.decode_tile_bands(tile_index, rect, prepared, [channels[position] for position in positions])
        if positions[-1] + 1 == len(positions) > MAX_BANDS_COPIED_SINGLY:
            output[..., : len(positions)] = planes.transpose(1, 2, 0)
        else:
            for position, plane in zip(positions, planes, strict=True):
                output[..., position] = plane

    def decode_rect(self, rect: Rect, channels: Sequence[int], is_padded: bool = False) -> Array:
        """Return [row, column, channel]. `is_padded` appends a channel of 255, as Pillow has after RGB."""
        header = self.header
        channel_list = list(channels)
        output = np.empty((*rect.shape, len(channels) + is_padded), header.dtype)
        decode_pixels = getattr(self.layout_decoder, "decode_pixels", None)
        is_plain_8_bit = self.band_transform.normalization is None and header.nodata is None
        has_later_stages = self.has_mask or (self.has_residual and self.is_full_rank)
        is_interleavable = channel_list == list(range(header.channels)) and output.shape[2] in (1, 3, 4)

        def decode_tile(tile_index: int, overlap: Rect, prepared: Any) -> None:
            tile_output = output[overlap.to_slices(rect)]
            if decode_pixels and is_plain_8_bit and is_interleavable and not has_later_stages:
                pixel_offset = (overlap.top - rect.top) * output.shape[1] + overlap.left - rect.left
                decode_pixels(overlap, prepared, self.band_matrix, output, pixel_offset * output.shape[2])
            else:
                self._copy_tile_bands(tile_index, overlap, prepared, channel_list, tile_output)
                if is_padded:
                    tile_output[..., -1] = 255
            if header.alpha:
                self._apply_alpha(tile_index, overlap, channel_list, tile_output)

        self.map_tiles(rect, decode_tile)
        return output
