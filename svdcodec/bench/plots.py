"""Rate-distortion curves and the speed plot, as SVG."""

import io
import warnings
from statistics import geometric_mean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from svdcodec.bench.codec import SVDI, SVDI_PLANE
from svdcodec.bench.results import ImageResult
from svdcodec.bench.tables import Summary, is_like_for_like

_CODEC_COLOURS = {
    SVDI: "#d62728",
    SVDI_PLANE: "#f4a6a0",
    "JPEG": "#7f7f7f",
    "WebP": "#2ca02c",
    "AVIF": "#1f77b4",
    "AVIF-psnr": "#17becf",
    "JPEG-XL": "#9467bd",
    "JPEG-2000": "#bc9d22",
    "PNG": "#7f7f7f",
    "SPERR": "#1f77b4",
    "SZ3": "#2ca02c",
    "zfp": "#9467bd",
    "LERC": "#bc9d22",
}


def _create_panels(title: str, panel_count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(3.2 * panel_count + 1.4, 3.5), layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = list(figure.subplots(1, panel_count, squeeze=False)[0])
    for axes in panels:
        axes.grid(alpha=0.25)
        axes.set_xscale("log")
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _label_log_axis(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 150 else (1,)))
    axis.set_major_formatter(FormatStrFormatter("%g"))
    axis.set_minor_formatter(NullFormatter())


def _render_svg(figure: Figure) -> bytes:
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log":
                _label_log_axis(axis)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    file = io.BytesIO()
    # Text stays text: the file is small, and the viewer's fonts draw any script in a file name.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "svdi"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def plot_curves(result: ImageResult) -> bytes:
    metrics = list(dict.fromkeys(point.metric for point in result.points))
    scores_are_errors = result.kind in ("measurements", "volumes")
    figure, panels = _create_panels(result.name, len(metrics))
    for axes, metric in zip(panels, metrics, strict=True):
        axes.set(xlabel="bits per pixel", ylabel=metric)
        points = sorted((point for point in result.points if point.metric == metric), key=lambda point: point.bytes)
        if scores_are_errors:
            axes.set_yscale("log", nonpositive="mask")
            points = [point for point in points if point.score]
        for codec, colour in _CODEC_COLOURS.items():
            rates = [8 * point.bytes / result.pixel_count for point in points if point.codec == codec]
            scores = [point.score for point in points if point.codec == codec]
            line_width = 2 if codec == SVDI else 1
            if rates:
                axes.plot(rates, scores, ".-", color=colour, label=codec, linewidth=line_width, zorder=2 + line_width)
    return _render_svg(figure)


def plot_speed(summary: Summary) -> bytes | None:
    """Plot size against time, if both were measured."""
    groups = summary.group_rows()
    size_measures = [measure for measure in summary.experiment.size_measures if (measure, SVDI) in groups]
    time_measures = [measure for measure in summary.experiment.time_measures if (measure, SVDI) in groups]
    if not size_measures or not time_measures:
        return None
    size_measure = size_measures[0]
    results = summary.results
    subtitle = results[0].name if len(results) == 1 else f"mean of {len(results)}"
    figure, panels = _create_panels(f"{summary.title}, {subtitle}: lower is smaller, left is faster", 2)
    for axes, time_measure in zip(panels, time_measures, strict=True):
        axes.set(xlabel=f"{time_measure}, ms on one thread", ylabel=f"size over svdi's, {size_measure}")
        for codec, colour in _CODEC_COLOURS.items():
            if (size_measure, codec) in groups and (time_measure, codec) in groups:
                milliseconds = geometric_mean(1000 * row.value for row in groups[time_measure, codec] if row.value)
                size_ratio = geometric_mean(1 / row.ratio for row in groups[size_measure, codec])
                label = codec if is_like_for_like(size_measure, codec) else f"{codec} *"
                marker = "*" if codec == SVDI else "o"
                axes.plot(milliseconds, size_ratio, marker, color=colour, label=label, markersize=9)
        axes.margins(0.12)
    if not all(is_like_for_like(size_measure, codec) for measure, codec in groups if measure == size_measure):
        figure.supxlabel("* tuned for another metric than svdi is here, so not like for like", size=9)
    return _render_svg(figure)
