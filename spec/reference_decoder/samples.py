"""samples.md: from the components of the patch or the plane layout to samples."""

import numpy as np

from spec.reference_decoder import exact
from spec.reference_decoder.band_transform import BandTransform, compute_base_layer
from spec.reference_decoder.container import Header, Sections, SectionType
from spec.reference_decoder.conventions import Array, ByteReader
from spec.reference_decoder.residual import apply_residual
from spec.reference_decoder.verbatim import parse_verbatim_samples


def reconstruct_samples(components: Array, transform: BandTransform, header: Header, sections: Sections) -> Array:
    """Return [row, column, channel] from float32 `components` [component, row, column]."""
    base_layer = compute_base_layer(components, header, transform)
    samples = np.zeros((header.height, header.width, header.channel_count), header.dtype)
    for tile_index, tile_slices in enumerate(header.tile_slices):
        bands = base_layer[:, *tile_slices]
        mask_chunk = sections[SectionType.MASK][0][tile_index] if SectionType.MASK in sections else b""
        mask, verbatim_samples = parse_verbatim_samples(mask_chunk, bands.shape, header.dtype)
        if SectionType.RESIDUAL in sections:
            bands = apply_residual(sections[SectionType.RESIDUAL][0][tile_index], bands, mask)
        bands[mask] = verbatim_samples
        samples[*tile_slices, : header.band_count] = bands.transpose(1, 2, 0)
        if header.has_alpha:
            _, height, width = bands.shape
            alpha_chunk = sections[SectionType.ALPHA][0][tile_index]
            samples[*tile_slices, -1:] = exact.decode_tile(alpha_chunk, (height, width, 1), header.dtype)
    for [chunk] in sections.get(SectionType.TRANSPARENT_COLOUR, []):
        samples[samples[..., -1] == 0, :-1] = ByteReader(chunk).read_byte_planes(header.dtype)
    return samples
