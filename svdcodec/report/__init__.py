"""An image's SVD, shown: as one HTML page, or plot by plot as matplotlib figures.

Each plot takes an array, a Pillow image, or the path or bytes of any image file. To draw several without
repeating the work, pass them one `Subject`.
"""

# ruff: noqa: E402
from svdcodec.base.extras import require_extra

require_extra("matplotlib", "plots")
require_extra("jinja2", "plots")

from svdcodec.report.analysis import ImageAnalysis
from svdcodec.report.axis_plots import plot_axis_vectors
from svdcodec.report.file_plots import plot_bytes, plot_patch_vectors, plot_patches
from svdcodec.report.image_plots import (
    plot_components,
    plot_cumulative,
    plot_pieces,
    plot_ranks,
    plot_singular_values,
    plot_vectors,
)
from svdcodec.report.page import write_report

Subject = ImageAnalysis

__all__ = [
    "Subject",
    "plot_axis_vectors",
    "plot_bytes",
    "plot_components",
    "plot_cumulative",
    "plot_patch_vectors",
    "plot_patches",
    "plot_pieces",
    "plot_ranks",
    "plot_singular_values",
    "plot_vectors",
    "write_report",
]
