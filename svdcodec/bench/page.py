"""The HTML page, and its first pictures as separate files."""

import io
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

import jinja2
from PIL import Image

from svdcodec.bench.plots import plot_curves, plot_speed
from svdcodec.bench.results import MAX_PLOTTED_IMAGE_COUNT, ImageResult
from svdcodec.bench.tables import LEGEND, iter_summaries, iter_tables, list_notes


def render_page_files(results: Sequence[ImageResult]) -> dict[str, bytes]:
    """Return the files' contents by name."""
    speed_plots = [plot for summary in iter_summaries(results) if (plot := plot_speed(summary))]
    plotted_results = [result for result in results[:MAX_PLOTTED_IMAGE_COUNT] if result.points]
    curve_plots = [plot_curves(result) for result in plotted_results]
    comparisons = [_encode_webp(result.comparison) if result.comparison else b"" for result in plotted_results]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    page = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8")).render(
        legend=LEGEND,
        tables=iter_tables(results),
        notes=list_notes(results),
        speed_plots=speed_plots,
        images=zip(plotted_results, curve_plots, comparisons, strict=True),
        image_count=len(results),
        max_plotted_image_count=MAX_PLOTTED_IMAGE_COUNT,
    )
    pictures = {"speed.svg": speed_plots, "curves.svg": curve_plots, "comparison.webp": list(filter(None, comparisons))}
    return {"index.html": page.encode()} | {name: files[0] for name, files in pictures.items() if files}


def _encode_webp(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "WEBP", lossless=True)
    return file.getvalue()
