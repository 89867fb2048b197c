"""The singular vectors along each axis of an N-dimensional array."""

import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from svdcodec.base.arrays import Array, cast_to_sample, find_invalid_samples
from svdcodec.base.image_data import Volume
from svdcodec.format.container import SvdiFile
from svdcodec.layouts import registry
from svdcodec.ndarray.lazy_array import open_array
from svdcodec.report.analysis import AnalysisInput, ImageAnalysis, analyse_image, convert_to_real
from svdcodec.report.style import BLUE, FULL_WIDTH, create_figure, create_placeholder, style_chart

_MAX_BLOCK_LENGTH = 512
_MAX_BLOCK_SAMPLE_COUNT = 1 << 22
_PLOTTED_VECTOR_COUNT = 4
_RELATIVE_NOISE_FLOOR = 1e-7


class AxisSpectrum(NamedTuple):
    """The SVD of the matrix that has a column for each position along one axis."""

    letter: str
    length: int
    transform: str | None
    """What the .svdi file applies along the axis, if there is a file."""
    sigma: Array
    vt: Array
    """[vector, position]."""
    first_position: int
    is_stored: bool
    """Whether these are the file's own vectors, and not computed from the central block."""


def compute_axis_spectra(analysis: ImageAnalysis) -> list[AxisSpectrum]:
    """Return the spectrum along each axis that has more than one position."""
    volume = _get_volume(analysis)
    descriptions = _describe_first_chunk(analysis)
    shape = volume.samples.shape
    block_slices = _choose_central_block(getattr(volume.samples, "chunks", shape) if descriptions else shape)
    block = _read_centred_block(volume, block_slices)
    spectra = []
    for axis, (letter, length) in enumerate(zip(volume.axes, shape, strict=True)):
        unfolding = np.moveaxis(block, axis, 0).reshape(block.shape[axis], -1)
        eigenvalues, eigenvectors = np.linalg.eigh(unfolding @ unfolding.T)
        transform, stored_vectors = descriptions[axis] if descriptions else (None, None)
        spectrum = AxisSpectrum(
            letter=letter,
            length=length,
            transform=transform,
            sigma=np.sqrt(eigenvalues[::-1].clip(0)),
            vt=eigenvectors.T[::-1] if stored_vectors is None else stored_vectors,
            first_position=block_slices[axis].start if stored_vectors is None else 0,
            is_stored=stored_vectors is not None,
        )
        spectra.append(spectrum)
    return [spectrum for spectrum in spectra if spectrum.length > 1]


def _get_volume(analysis: ImageAnalysis) -> Volume:
    if analysis.svdi_data and analysis.file_info and analysis.file_info.axis_transforms:
        return open_array(analysis.svdi_data).to_volume()
    if isinstance(analysis.image, Volume):
        return analysis.image
    return Volume(analysis.raster.samples, "yxc", nodata=analysis.raster.nodata)


def _describe_first_chunk(analysis: ImageAnalysis) -> Sequence[tuple[str, Array | None]]:
    """Return each axis's transform and stored singular vectors, if the image is a file that has those."""
    if analysis.svdi_data and analysis.file_info and analysis.file_info.axis_transforms:
        descriptions = registry.TensorDecoder(SvdiFile(io.BytesIO(analysis.svdi_data)), 1).describe_chunk(0)
        return [(description.transform, description.singular_vectors) for description in descriptions]
    return []


def _choose_central_block(shape: tuple[int, ...]) -> tuple[slice, ...]:
    lengths = [min(length, _MAX_BLOCK_LENGTH) for length in shape]
    while math.prod(lengths) > _MAX_BLOCK_SAMPLE_COUNT:
        longest_axis = lengths.index(max(lengths))
        lengths[longest_axis] //= 2
    return tuple(slice((full - part) // 2, (full + part) // 2) for full, part in zip(shape, lengths, strict=True))


def _read_centred_block(volume: Volume, block_slices: tuple[slice, ...]) -> Array:
    """Return float64 samples less their mean, with zeros for the invalid ones."""
    samples = convert_to_real(np.asarray(volume.samples[block_slices]))
    is_invalid = find_invalid_samples(samples, cast_to_sample(volume.nodata, samples.dtype))
    block = np.ma.masked_array(samples, np.ma.nomask if is_invalid is None else is_invalid, dtype=float)
    return np.ma.filled(block - block.mean(), 0)


def plot_axis_vectors(image: AnalysisInput) -> Figure:
    """Plot the singular values and the leading singular vectors along each axis, with the file's transform for it."""
    spectra = compute_axis_spectra(analyse_image(image))
    if not any(spectrum.sigma.any() for spectrum in spectra):
        return create_placeholder("A constant array is zero once its mean is subtracted.", FULL_WIDTH)
    figure = create_figure(FULL_WIDTH, 2.3 * len(spectra))
    panels = figure.subplots(len(spectra), 2, squeeze=False, width_ratios=(1, 2.2))
    for spectrum, (sigma_axes, vector_axes) in zip(spectra, panels, strict=True):
        sigma = np.ma.masked_less(spectrum.sigma, spectrum.sigma.max() * _RELATIVE_NOISE_FLOOR)
        sigma_axes.semilogy(np.arange(len(sigma)) + 1, sigma, ".-", color=BLUE, markevery=slice(24))
        sigma_axes.set(xlabel="rank k", ylabel="σ")
        transform = f", stored with: {spectrum.transform}" if spectrum.transform else ""
        sigma_axes.set_title(f"{spectrum.letter} ({spectrum.length:,}){transform}", loc="left", size=11)
        positions = spectrum.first_position + np.arange(spectrum.vt.shape[1])
        for k, vector in enumerate(spectrum.vt[:_PLOTTED_VECTOR_COUNT]):
            vector_axes.plot(positions, vector, label=f"vector {k + 1}", linewidth=2 if k == 0 else 1)
        origin = "the file's own vectors" if spectrum.is_stored else "computed from the samples"
        vector_axes.set_title(origin, loc="left", size=11)
        vector_axes.set_xlabel(f"position along {spectrum.letter}")
        for axes in (sigma_axes, vector_axes):
            style_chart(axes)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    panels[0, 1].legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
