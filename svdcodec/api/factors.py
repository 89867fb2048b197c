"""`factors`: a file's matrices, as U, Σ and Vᵀ."""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from svdcodec.base.arrays import Array, find_invalid_samples
from svdcodec.base.factors import Factors, normalize_factors, normalize_scaled_factors
from svdcodec.base.rect import Rect
from svdcodec.decoder.tiles import ImageDecoder
from svdcodec.errors import ImageTooLargeError
from svdcodec.format.container import FileSource, SectionType, SvdiFile, open_svdi, translate_memory_error
from svdcodec.format.header import MAX_PIXELS
from svdcodec.layouts import registry


def _get_band_vectors(decoder: ImageDecoder) -> tuple[Array, Array]:
    """Return the [band, component] matrix from quantizer steps to sample units, and each band's offset."""
    normalization = decoder.band_transform.normalization
    vectors = decoder.band_matrix.astype(float)
    if normalization is None:
        return vectors, np.zeros(len(vectors))
    return vectors * normalization.scale[:, None], normalization.offset


def _extract_band_matrix(decoder: ImageDecoder) -> Factors:
    header = decoder.header
    components = np.empty((header.height, header.width, len(header.ranks)))

    def copy_components(tile_index: int, rect: Rect, prepared: Any) -> None:
        planes, extent = decoder.layout_decoder.decode_components(rect, prepared)
        components[rect.to_slices()] = planes[:, *rect.to_slices(extent)].transpose(1, 2, 0)

    decoder.map_tiles(header.rect, copy_components)
    vectors, offsets = _get_band_vectors(decoder)
    u, sigma, vt = normalize_scaled_factors(components.reshape(-1, len(header.ranks)), vectors.T)
    return Factors(None, u, sigma, vt, offsets)


def _iter_axis_factors(file: SvdiFile) -> Iterator[Factors]:
    """Project each decoded chunk on the singular vectors that it stores."""
    decoder = registry.TensorDecoder(file, 1)
    for chunk_index in range(decoder.grid.chunk_count):
        slices = decoder.grid.get_chunk_slices(chunk_index)
        descriptions = enumerate(decoder.describe_chunk(chunk_index))
        bases = {axis: vt for axis, description in descriptions if (vt := description.singular_vectors) is not None}
        if not bases:
            continue
        samples = decoder.decode_selection([range(span.start, span.stop) for span in slices])
        is_invalid = find_invalid_samples(samples, file.header.nodata)
        values = np.ma.masked_array(samples, np.ma.nomask if is_invalid is None else is_invalid).astype(float)
        for axis, vt in bases.items():
            unfolding = np.moveaxis(values, axis, -1).reshape(-1, vt.shape[1])
            mean = np.ma.filled(unfolding.mean(0), 0)
            u, sigma, vt = normalize_factors(np.ma.filled(unfolding - mean, 0) @ vt.T, vt)
            yield Factors(None, u, sigma, vt, mean, axis=axis, origin=tuple(span.start for span in slices))


def _raise_overflow(*_: object) -> NoReturn:
    raise ImageTooLargeError("the file's factors are too large for floating point")


@translate_memory_error()
@np.errstate(over="call", invalid="call", call=_raise_overflow)
def factors(source: FileSource, *, band_matrix: bool = False, max_pixels: int = MAX_PIXELS) -> list[Factors]:
    """Return the matrices of an .svdi file, by component.

    The plane layout has one for each component. The patch layout has one for each tile, component, patch size and
    basis. The tensor layout has one for each chunk and each axis that it transforms by an SVD. With `band_matrix`,
    the list holds only matrices that have a row for each pixel and a column for each band.
    """
    with open_svdi(source) as file:
        file.check_complete()
        grid = file.header.grid
        file.header.check_pixel_count(file.header.rect, max_pixels, grid.plane_count if grid else 1)
        if grid and file.find_sections(SectionType.BLOCK):
            matrices = _iter_axis_factors(file)
            return [matrix for matrix in matrices if not band_matrix or matrix.axis == grid.find_axis("c")]
        decoder = ImageDecoder(file, 1)
        if band_matrix:
            return [_extract_band_matrix(decoder)]
        # Scale each component so that its vector among the bands has norm 1 in sample units.
        vectors, offsets = _get_band_vectors(decoder)
        component_scales = np.linalg.norm(vectors, axis=0)
        component_means = np.linalg.lstsq(vectors / np.maximum(component_scales, 1e-300), offsets)[0]
        matrices = decoder.layout_decoder.iter_factors(component_scales, component_means)
        return sorted(matrices, key=lambda matrix: matrix.channel or 0)
