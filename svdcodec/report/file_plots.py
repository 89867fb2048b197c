"""Plots of what an .svdi file stores."""

import io

from matplotlib.colors import BoundaryNorm, ListedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from svdcodec.api.info import info
from svdcodec.base.text import format_count
from svdcodec.format.container import SvdiFile
from svdcodec.format.sections import SectionType
from svdcodec.image_io.exif import get_orientation
from svdcodec.image_io.orientation import orient_samples
from svdcodec.report.analysis import AnalysisInput, ImageAnalysis, analyse_image
from svdcodec.report.style import (
    BLUE,
    FULL_WIDTH,
    GREY,
    ORANGE,
    compute_panel_aspect,
    create_chart,
    create_figure,
    create_placeholder,
    draw_signed_matrix,
)
lazy from svdcodec.layouts.patches.decoder.inspection import read_patch_maps, read_tile_factors

_PATCH_SIZE_COLOURS = {8: "#173f6d", 16: "#6fa3d6", 32: "#e4eef8"}
_PLOTTED_VECTOR_COUNT = 14


def _get_svdi_data(analysis: ImageAnalysis) -> bytes:
    if analysis.svdi_data is None:
        raise ValueError("this plot is of an .svdi file: encode the image first")
    return analysis.svdi_data


def has_patches(analysis: ImageAnalysis) -> bool:
    return analysis.svdi_data is not None and bool(_open_file(analysis).find_sections(SectionType.LAYER))


def _open_file(analysis: ImageAnalysis) -> SvdiFile:
    return SvdiFile(io.BytesIO(_get_svdi_data(analysis)))


def _open_patch_file(analysis: ImageAnalysis) -> SvdiFile:
    file = _open_file(analysis)
    if not has_patches(analysis):
        raise ValueError(f'this file has the {file.header.layout} layout: encode with layout="patches"')
    return file


def plot_patches(image: AnalysisInput) -> Figure:
    """Plot the size and the coefficient count of each patch of the first component."""
    analysis = analyse_image(image)
    maps = read_patch_maps(_open_patch_file(analysis))
    orientation = get_orientation(analysis.original.metadata)
    patch_sizes = orient_samples(maps.patch_sizes, orientation)
    coefficient_counts = orient_samples(maps.coefficient_counts, orientation)
    aspect = compute_panel_aspect(*patch_sizes.shape)
    figure = create_figure(FULL_WIDTH, min(4.6 * aspect, 6) + 0.5)
    size_axes, count_axes = figure.subplots(1, 2, subplot_kw={"xticks": [], "yticks": [], "box_aspect": aspect})
    size_colours = ListedColormap(list(_PATCH_SIZE_COLOURS.values()))
    size_map = size_axes.imshow(patch_sizes, size_colours, BoundaryNorm([4, 12, 24, 48], 3), aspect="auto")
    figure.colorbar(size_map).set_ticks([8, 18, 36], labels=[f"{size}×{size}" for size in _PATCH_SIZE_COLOURS])
    count_norm = PowerNorm(0.5, 0, coefficient_counts.max() or 1)
    count_map = count_axes.imshow(coefficient_counts, "magma", count_norm, aspect="auto")
    figure.colorbar(count_map, ticks=MaxNLocator(integer=True))
    size_axes.set_title("patch size")
    count_axes.set_title("coefficient count")
    return figure


def plot_patch_vectors(image: AnalysisInput) -> Figure:
    """Plot the leading rows of Vᵀ, as patches, of the first component's tallest matrices in the middle tile.

    Each row of the figure says which built-in basis its vectors are, and how many rotations fit them to the image.
    """
    file = _open_patch_file(analyse_image(image))
    matrices = [
        matrix
        for matrix in read_tile_factors(file, file.header.tile_count // 2)
        if matrix.factors.channel == 0 and len(matrix.factors.sigma)
    ]
    matrices.sort(key=lambda matrix: len(matrix.factors.u))
    tallest_by_size = {matrix.factors.size or 0: matrix for matrix in matrices}
    if not tallest_by_size:
        return create_placeholder("Every patch here is constant, so there are no matrices.", FULL_WIDTH)
    figure = create_figure(FULL_WIDTH, 1.1 * len(tallest_by_size))
    rows = figure.subfigures(len(tallest_by_size), squeeze=False)[:, 0]
    for row, (size, matrix) in zip(rows, sorted(tallest_by_size.items()), strict=True):
        fit = f"fitted to this image by {format_count(matrix.rotation_count, 'rotation')}"
        title = (
            f"{size}×{size}: built-in basis {matrix.factors.reference}, {fit if matrix.rotation_count else 'unchanged'}"
        )
        row.suptitle(title, x=0, ha="left", size=10)
        for index, axes in enumerate(row.subplots(1, _PLOTTED_VECTOR_COUNT, subplot_kw={"box_aspect": 1})):
            if index < len(matrix.factors.vt):
                draw_signed_matrix(axes, matrix.factors.vt[index].reshape(size, size))
            else:
                axes.set_axis_off()
    return figure


def plot_bytes(image: AnalysisInput) -> Figure:
    """Plot the size of each part of the file."""
    file_info = info(_get_svdi_data(analyse_image(image)))
    parts = {name: size for name, size in file_info.parts.items() if size}
    figure, axes = create_chart("", "", 0.8 + 0.36 * len(parts))
    colours = [BLUE if name.startswith("layer") else ORANGE if name == "residual" else GREY for name in parts]
    bars = axes.barh(list(parts), list(parts.values()), color=colours)
    axes.bar_label(bars, [f"{size:,} ({size / file_info.size:.1%})" for size in parts.values()], padding=4, size=9)
    axes.set_xlim(0, 1.4 * max(parts.values()))
    axes.invert_yaxis()
    axes.yaxis.grid(False)
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    return figure
