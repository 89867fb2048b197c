"""The report as one HTML page."""

import base64
import io
import os
from pathlib import Path

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from svdcodec.base.image_data import Volume
from svdcodec.report import axis_plots, file_plots, image_plots
from svdcodec.report.analysis import ImageAnalysis
from svdcodec.report.preview import render_preview, select_preview_bands

_MAX_PREVIEW_SIDE = 1024
_MAX_ENLARGED_PIXEL_COUNT = 256 * 256
"""A picture up to this size is shown enlarged, so its preview must be lossless."""
_MAX_TEXT_LENGTH = 400


def _to_data_url(picture: Image.Image, **webp_options: object) -> str:
    file = io.BytesIO()
    picture.save(file, "WEBP", **webp_options)
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()


def _embed_preview(picture: Image.Image) -> str:
    picture.thumbnail((_MAX_PREVIEW_SIDE, _MAX_PREVIEW_SIDE))
    return _to_data_url(picture, quality=90, lossless=picture.width * picture.height <= _MAX_ENLARGED_PIXEL_COUNT)


def _embed_figure(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=160, pil_kwargs={"compress_level": 0})
    return _to_data_url(Image.open(file), quality=92)


def _describe_value(value: object) -> str:
    if isinstance(value, dict):
        return f"{len(value):,} entries"
    text = f"{len(value):,} bytes" if isinstance(value, bytes) else str(value)
    return text if len(text) <= _MAX_TEXT_LENGTH else text[:_MAX_TEXT_LENGTH] + "…"


def write_report(source: str | os.PathLike[str] | bytes, frame: int | None = None, *, axes: str | None = None) -> str:
    """Return a self-contained HTML page about any image file or .svdi file."""
    analysis = ImageAnalysis(source, frame=frame, axes=axes)
    metadata = dict(analysis.original.metadata)
    texts = [(f"text: {key}", value) for key, value in metadata.pop("text", {}).items()]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("svdcodec.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"describe": _describe_value, "count": "{:,}".format}
    page = environment.get_template("page.html").render(
        name="Image" if isinstance(source, bytes) else Path(source).name,
        size=len(source) if isinstance(source, bytes) else Path(source).stat().st_size,
        analysis=analysis,
        volume=analysis.image if isinstance(analysis.image, Volume) else None,
        file=analysis.file_info,
        metadata=[*metadata.items(), *texts],
        preview_bands=select_preview_bands(analysis),
        is_enlarged=analysis.source.height * analysis.source.width <= _MAX_ENLARGED_PIXEL_COUNT,
        embed_preview=lambda samples: _embed_preview(render_preview(analysis, samples)),
        embed_plot=lambda plot: _embed_figure(plot(analysis)),
        image_plots=image_plots,
        file_plots=file_plots,
        axis_plots=axis_plots,
    )
    return page.encode(errors="replace").decode()  # a file name need not be valid Unicode
