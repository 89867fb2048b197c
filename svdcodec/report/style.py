"""What all plots share. Nothing here touches pyplot or matplotlib's global settings."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from svdcodec.base.arrays import Array

BLUE = "#2563a8"
ORANGE = "#d9692a"
GREY = "#8a93a0"
HALF_WIDTH = 5.4
FULL_WIDTH = 11
"""In inches, as are all of a figure's dimensions."""


def create_figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def style_chart(axes: Axes) -> None:
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(GREY)
    axes.grid(color="#e8ebef")


def create_chart(x_label: str, y_label: str, height: float = 3.8) -> tuple[Figure, Axes]:
    figure = create_figure(HALF_WIDTH, height)
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    style_chart(axes)
    return figure, axes


def create_placeholder(message: str, width: float = HALF_WIDTH) -> Figure:
    """Return a figure that says why there is nothing to plot."""
    figure = create_figure(width, 1)
    figure.text(0.5, 0.5, message, ha="center", va="center", color=GREY)
    return figure


def compute_panel_aspect(height: int, width: int) -> float:
    """Return a panel's height over its width, clamped so that a very narrow image stays visible."""
    return min(max(height / width, 0.2), 2)


def draw_signed_matrix(axes: Axes, values: Array, interpolation: str | None = None) -> None:
    """Draw positive values in red and negative ones in blue, at full contrast."""
    peak = float(abs(values).max()) or 1
    axes.imshow(values, cmap="RdBu_r", vmin=-peak, vmax=peak, aspect="auto", interpolation=interpolation)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_color("#d5dae0")
