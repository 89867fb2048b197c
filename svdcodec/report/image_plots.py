"""Plots of any image's own SVD."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from svdcodec.api.pca import principal_components
from svdcodec.report.analysis import AnalysisInput, analyse_image
from svdcodec.report.preview import render_preview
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

MARKED_FRACTIONS = (0.5, 0.8, 0.9)
SIGMA_POWERS = {"variance, Σ σ²": 2, "sum, Σ σ": 1}
_PIECE_COUNT = 6
_MAX_DOT_COUNT = 8000
_MAX_LABELLED_BAND_COUNT = 8
_RELATIVE_NOISE_FLOOR = 1e-7
_CONSTANT_IMAGE_MESSAGE = "A constant image is zero once its mean is subtracted."
_CHANNEL_COLOURS = {
    "rgb": {"red": "#d1453b", "green": "#2f9457", "blue": BLUE},
    "cmyk": {"cyan": "#1ba3c6", "magenta": "#c53b8f", "yellow": "#d4ab0c", "black": "#222222"},
}


def plot_singular_values(image: AnalysisInput) -> Figure:
    """Plot the singular values of each mean-centred channel."""
    analysis = analyse_image(image)
    if not analysis.sigma.any():
        return create_placeholder(_CONSTANT_IMAGE_MESSAGE)
    figure, axes = create_chart("rank k", "singular value σ")
    sigma = np.ma.masked_less(analysis.sigma, analysis.sigma.max() * _RELATIVE_NOISE_FLOOR)
    ranks = np.arange(sigma.shape[1]) + 1
    lines = axes.loglog(ranks, sigma.T, marker="o", markevery=slice(10), markersize=3)
    if len(lines) > _MAX_LABELLED_BAND_COUNT:
        for line in lines:
            line.set(color=BLUE, alpha=max(0.1, 4 / len(lines)), linewidth=0.8, markersize=1)
    elif channel_colours := _CHANNEL_COLOURS.get(analysis.raster.colour):
        for line, colour in zip(lines, channel_colours.values(), strict=True):
            line.set_color(colour)
        axes.legend(lines, list(channel_colours), frameon=False)
    elif len(lines) > 1:
        axes.legend(lines, [f"band {band}" for band in range(len(lines))], frameon=False)
    axes.xaxis.set_major_formatter("{x:g}")
    return figure


def plot_cumulative(image: AnalysisInput) -> Figure:
    """Plot the top k's fraction of the sum of σ and of the variance, with the ranks that reach 50, 80 and 90%."""
    analysis = analyse_image(image)
    if not analysis.sigma.any():
        return create_placeholder(_CONSTANT_IMAGE_MESSAGE)
    figure, axes = create_chart("rank k", "fraction in the top k")
    for (label, power), colour in zip(SIGMA_POWERS.items(), (BLUE, ORANGE), strict=True):
        fractions = analysis.compute_cumulative_fractions(power)
        axes.semilogx(np.arange(len(fractions)) + 1, fractions, color=colour, label=label)
        label_offset = (-6, 7) if power == 2 else (6, -13)
        for rank in {analysis.find_rank(fraction, power) for fraction in MARKED_FRACTIONS}:
            point = (rank, fractions[rank - 1])
            axes.plot(*point, "o", color=colour)
            axes.annotate(str(rank), point, label_offset, textcoords="offset points", color=colour, ha="center")
    axes.set(ylim=(0, 1.08), yticks=(0, *MARKED_FRACTIONS, 1))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="lower right")
    return figure


def plot_ranks(image: AnalysisInput) -> Figure:
    """Plot PSNR against the size of real files, made with `encode(rank=k)`."""
    points = [point for point in analyse_image(image).rank_sweep if np.isfinite(point.psnr)]
    if not points:
        return create_placeholder("Rank 1 is already exact.")
    figure, axes = create_chart("file size", "PSNR, dB")
    axes.semilogx([point.size for point in points], [point.psnr for point in points], "o-", color=BLUE)
    for point in points:
        axes.annotate(
            str(point.rank), (point.size, point.psnr), (-2, 5), textcoords="offset points", ha="right", size=9
        )
    axes.margins(0.07)
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    return figure


def plot_pieces(image: AnalysisInput) -> Figure:
    """Plot the first rank-1 terms σ u vᵀ of the channels' average, each at full contrast."""
    sigma, ut, vt = analyse_image(image).leading_triplets
    if not len(sigma):
        return create_placeholder(_CONSTANT_IMAGE_MESSAGE, FULL_WIDTH)
    aspect = compute_panel_aspect(ut.shape[1], vt.shape[1])
    row_count = 1 if aspect > 0.9 else 2
    column_count = _PIECE_COUNT // row_count
    figure = create_figure(FULL_WIDTH, row_count * (FULL_WIDTH / column_count * aspect + 0.35))
    for k in range(min(_PIECE_COUNT, len(sigma))):
        axes = figure.add_subplot(row_count, column_count, k + 1, box_aspect=aspect)
        draw_signed_matrix(axes, np.outer(ut[k], vt[k]))
        axes.set_title(f"term {k + 1}:  σ/σ₁ = {sigma[k]:.2f}", size=10)
    return figure


def plot_vectors(image: AnalysisInput) -> Figure:
    """Plot the leading columns of U and rows of Vᵀ of the channels' average, each at full contrast."""
    sigma, ut, vt = analyse_image(image).leading_triplets
    if not len(sigma):
        return create_placeholder(_CONSTANT_IMAGE_MESSAGE, FULL_WIDTH)
    figure = create_figure(FULL_WIDTH, 3.8)
    u_axes, vt_axes = figure.subplots(1, 2)
    draw_signed_matrix(u_axes, (ut / abs(ut).max(1, keepdims=True)).T, "nearest")
    draw_signed_matrix(vt_axes, vt / abs(vt).max(1, keepdims=True), "nearest")
    u_axes.set(title="U", xlabel="vector", ylabel="the image's rows, top to bottom")
    vt_axes.set(title="Vᵀ", ylabel="vector", xlabel="the image's columns, left to right")
    ticks = range(0, len(sigma), len(sigma) // 8 + 1)
    for axis in (u_axes.xaxis, vt_axes.yaxis):
        axis.set_ticks(ticks, [str(index + 1) for index in ticks])
    return figure


def plot_components(image: AnalysisInput) -> Figure:
    """Plot the pixels on the first two principal components of the colours or bands; for one band, a histogram."""
    analysis = analyse_image(image)
    try:
        components = principal_components(analysis.raster)
    except ValueError:
        return create_placeholder("No pixel is visible and valid in every band.")
    if len(components.shares) == 1:
        figure, axes = create_chart("value less the mean", "pixels")
        axes.hist(components.scores[:, 0], 64, color=BLUE)
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        return figure
    x_label, y_label = (f"component {k + 1}: {components.shares[k]:.1%} of the variance" for k in range(2))
    figure, axes = create_chart(x_label, y_label)
    pixel_count = len(components.scores)
    indices = np.random.default_rng(0).choice(pixel_count, min(_MAX_DOT_COUNT, pixel_count), replace=False)
    colours = np.asarray(render_preview(analysis, analysis.raster.samples))[components.valid][indices, :3] / 255
    x, y = components.scores[indices, :2].T
    dot_area = 6 if len(indices) > 200 else 30
    axes.scatter(x, y, 2 * dot_area, GREY, linewidths=0)  # an outline, so that white dots are visible
    axes.scatter(x, y, dot_area, colours, linewidths=0)
    return figure
