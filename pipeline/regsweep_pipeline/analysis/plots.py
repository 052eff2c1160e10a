"""Plot styling: scales, ticks, bands and layout. `panels` selects the data to plot."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
lazy from matplotlib import pyplot

from regsweep_pipeline.analysis import formatting
from regsweep_pipeline.analysis.grid import Array
from regsweep_pipeline.errors import InputError

# The Okabe-Ito palette, which is safe for color-blind readers, with brown replacing its low-contrast yellow.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c564b", "#222222")
GRAY, ERROR_COLOR = "#6b7280", "#b91c1c"
PANEL_WIDTH, PANEL_HEIGHT = 4.2, 2.9  # inches
FONT_SIZE = 8.5  # points
CHARACTER_WIDTH = 0.6 * FONT_SIZE / 72  # approximate, in inches
_MAX_MARKERS, _MAX_BAND_POINTS, _MAX_TICKS, _MAX_TITLE_LENGTH = 30, 400, 12, 48

type Legend = list[tuple[Artist, str]]


@dataclass(frozen=True)
class Panel:
    """A deferred plot: `draw` plots onto the given axes and returns the legend entries."""

    title: str
    draw: Callable[[Axes], Legend]
    width: float = PANEL_WIDTH

    def to_figure(self) -> Figure:
        """Draw the panel on its own figure. Margins are estimated: measuring text is slower than drawing."""
        figure = Figure((self.width, PANEL_HEIGHT))
        ax = figure.add_axes((0, 0, 1, 1))
        legend = self.draw_styled(ax)
        tick_labels = ax.yaxis.get_major_formatter().format_ticks(list(ax.yaxis.get_majorticklocs()))
        left = (0.36 if ax.get_ylabel() else 0.2) + CHARACTER_WIDTH * max(map(len, tick_labels), default=0)
        right = 0.85 if ax.child_axes else 0.22  # a color bar is a child axes
        column_count = _count_legend_columns(legend, self.width)
        legend_height = 0.18 * math.ceil(len(legend) / column_count)
        axes_width, axes_height = self.width - left - right, PANEL_HEIGHT - 0.82
        height = PANEL_HEIGHT + legend_height
        figure.set_size_inches(self.width, height)
        ax.set_position(
            (
                left / self.width,
                (legend_height + 0.5) / height,
                axes_width / self.width,
                axes_height / height,
            )
        )
        ax.title.set_x((self.width / 2 - left) / axes_width)
        ax.xaxis.set_label_coords(0.5, -0.27 / axes_height)
        ax.yaxis.set_label_coords((0.2 - left) / axes_width, 0.5)
        add_legend(figure, legend, loc="lower center", ncols=column_count, borderaxespad=0)
        return figure

    def draw_styled(self, ax: Axes) -> Legend:
        """Apply the common style and the title to `ax`, then draw."""
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(GRAY)
        ax.tick_params(labelsize=FONT_SIZE, color=GRAY, length=3)
        ax.set_axisbelow(True)
        max_length = round(_MAX_TITLE_LENGTH * self.width / PANEL_WIDTH)
        ax.set_title(escape_label(self.title, max_length), fontsize=FONT_SIZE + 1, y=1)
        return self.draw(ax)


def draw_panels(panels: Sequence[Panel], ax: Axes | None = None) -> Figure:
    """Draw one panel on `ax`, or all panels on a new figure that is registered with pyplot."""
    if not panels:
        raise InputError("There is nothing to plot: no parameter varies among the settings with a score.")
    if ax is None:
        column_count = min(len(panels), 2 if len(panels) == 4 else 3)
        row_count = math.ceil(len(panels) / column_count)
        size = max(panel.width for panel in panels) * column_count, (PANEL_HEIGHT + 0.5) * row_count
        figure = pyplot.figure(figsize=size, layout="constrained")
        axes = [figure.add_subplot(row_count, column_count, index + 1) for index in range(len(panels))]
    elif len(panels) == 1:
        axes = [ax]
    else:
        raise InputError(f"This plot has {len(panels)} panels. Select one dataset, or omit `ax`.")
    for panel, panel_ax in zip(panels, axes, strict=True):
        legend = panel.draw_styled(panel_ax)
        if ax is None:
            ncols = _count_legend_columns(legend, panel.width)
            add_legend(panel_ax, legend, loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=ncols)
        else:  # the caller's figure may have no space below the axes
            add_legend(panel_ax, legend, frameon=True)
    root = axes[0].get_figure(root=True)
    assert root is not None
    _prevent_duplicate_display(root)
    return root


def _prevent_duplicate_display(figure: Figure) -> None:
    """Make Jupyter show `figure` once, whether or not it is the value of a notebook cell.

    The inline backend shows every open figure when a cell ends, as well as the cell's value. IPython calls
    `_repr_mimebundle_` before it displays a value, and uses its usual formatters if that returns None.
    """
    if "inline" in (matplotlib.get_backend(auto_select=False) or ""):
        figure._repr_mimebundle_ = partial(_close_figure, figure)  # type: ignore[attr-defined]


def _close_figure(figure: Figure, **_options: Any) -> None:
    pyplot.close(figure)


def _count_legend_columns(legend: Legend, width: float) -> int:
    max_length = max((len(label) for _, label in legend), default=1)
    return max(int(width / (0.42 + 0.9 * CHARACTER_WIDTH * max_length)), 1)


def escape_label(label: Any, max_length: int = 60) -> str:
    """Truncate a label to `max_length` and escape `$`, which matplotlib would parse as mathtext."""
    return truncate_label(formatting.collapse_whitespace(label), max_length).replace("$", r"\$")


def truncate_label(text: str, max_length: int) -> str:
    """Remove the middle of a `text` longer than `max_length`, since labels usually differ at their ends."""
    return (
        text if len(text) <= max_length else text[: (max_length - 1) // 2] + "…" + text[-(max_length // 2) :]
    )


def add_legend(parent: Axes | Figure, legend: Legend, **options: Any) -> None:
    if legend:
        handles, labels = zip(*legend, strict=True)
        defaults: dict[str, Any] = {
            "frameon": False,
            "labelspacing": 0.3,
            "columnspacing": 1.2,
            "handlelength": 1.6,
        }
        parent.legend(
            handles, [escape_label(label, 54) for label in labels], fontsize=FONT_SIZE, **defaults | options
        )


def draw_band(ax: Axes, x: Array, mean: Array, low: Array, high: Array, color: str, **style: Any) -> Artist:
    """Draw a line through `mean` with a band from `low` to `high`, and return the line."""
    if len(x) == 1:
        ax.vlines(x, low, high, color=color, alpha=0.5)
    else:
        indices = np.unique(np.linspace(0, len(x) - 1, min(len(x), _MAX_BAND_POINTS)).astype(int))
        ax.fill_between(x[indices], low[indices], high[indices], color=color, alpha=0.15, linewidth=0)
    style.setdefault("marker", "o" if len(x) <= _MAX_MARKERS else "")
    return ax.plot(x, mean, color=color, markersize=3.5, **style)[0]


def mark_failures(ax: Axes, x: Array, y: Array) -> Legend:
    """Mark means that exclude diverged or failed trials. A NaN coordinate is drawn at the edge of `ax`."""
    if not len(x):
        return []
    style: dict[str, Any] = {"marker": "X", "color": ERROR_COLOR, "mec": "white", "mew": 0.6, "ms": 7.5}
    style |= {"ls": "", "clip_on": False}
    marker = ax.plot(x, y, **style)[0]
    if (missing := ~np.isfinite(y)).any():
        ax.plot(x[missing], np.ones(missing.sum()), transform=ax.get_xaxis_transform(), **style)
    if (missing := ~np.isfinite(x)).any():
        ax.plot(np.ones(missing.sum()), y[missing], transform=ax.get_yaxis_transform(), **style)
    return [(marker, "diverged or failed")]


def format_tick(value: float, _position: Any = None) -> str:
    """Format a tick label without mathtext, which is slow to load."""
    return f"{value:g}".replace("-", "−")


def make_tick_locator() -> MaxNLocator:
    return MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3)


def needs_log_scale(metric: str, means: Array) -> bool:
    means = means[np.isfinite(means)]
    return (
        metric not in formatting.PERCENT_METRICS
        and len(means) > 0
        and bool(0 < means.min() < means.max() / 100)
    )


def configure_metric_axis(
    ax: Axes, metric: str, means: Array, side: Literal["x", "y"] = "y", *, includes_train: bool = False
) -> None:
    """Set the scale, ticks and label of a metric's axis. Call this after drawing."""
    axis = ax.yaxis if side == "y" else ax.xaxis
    if needs_log_scale(metric, means):
        means = means[np.isfinite(means)]
        upper = min(means.max(), means.min() * 1e30)  # a diverging fit would overflow matplotlib's locator
        ax.set(**{f"{side}lim": (means.min() / 2, upper * 2), f"{side}scale": "log"})
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(make_tick_locator())
    set_metric_label(axis, metric, includes_train)
    axis.grid(color="#e5e7eb", linewidth=0.6)


def set_metric_label(axis: Axis, metric: str, includes_train: bool = False) -> None:
    name = formatting.get_metric_title(metric).removeprefix("test " if includes_train else "")
    factor, unit = (100, " (%)") if metric in formatting.PERCENT_METRICS else (1, "")
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_tick(value * factor)))
    axis.set_label_text(escape_label(name + unit, 30), fontsize=FONT_SIZE)


def select_colormap(sign: int) -> str:
    """Return a colormap in which brighter is better, or greater if the metric has no direction."""
    return "viridis_r" if sign > 0 else "viridis"


def add_color_bar(ax: Axes, mappable: ScalarMappable, metric: str) -> None:
    ticks = None if isinstance(mappable.norm, LogNorm) else make_tick_locator()
    color_bar = ax.figure.colorbar(mappable, cax=ax.inset_axes((1.03, 0, 0.04, 1)), ticks=ticks)
    color_bar.ax.yaxis.set_minor_locator(NullLocator())
    color_bar.ax.tick_params(labelsize=FONT_SIZE, length=2)
    set_metric_label(color_bar.ax.yaxis, metric)


def is_log_spaced(values: Array) -> bool:
    """Return whether `values` are positive, and their mean is nearer the middle of a log scale."""
    if not 0 < 8 * values.min() <= values.max():
        return False
    linear, log = (np.mean((each - each.min()) / np.ptp(each)) for each in (values, np.log(values)))
    return bool(abs(log - 0.5) < abs(linear - 0.5))


def configure_sample_axis(ax: Axes, side: str, name: str, values: Array) -> None:
    """Label the x or y axis of sampled `values`, with round ticks on a linear or a log scale."""
    axis = ax.xaxis if side == "x" else ax.yaxis
    if is_log_spaced(values):
        ax.set(**{f"{side}scale": "log"})
        axis.set_major_locator(
            LogLocator(subs=(1,) if values.max() > 300 * values.min() else (1, 3), numticks=7)
        )
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=not (values % 1).any()))
    axis.set_major_formatter(FuncFormatter(format_tick))
    axis.set_label_text(escape_label(name, 30), fontsize=FONT_SIZE)


def configure_parameter_axis(ax: Axes, name: str, values: Array) -> None:
    """Label the x axis, and select the scale (linear, log or symlog) that spaces `values` most evenly."""
    values = np.unique(values).astype(float)
    magnitudes = np.abs(values[values != 0])
    ticks = values
    if len(values) > 2 and magnitudes.max() >= 8 * (smallest := magnitudes.min()):
        log_values = np.sign(values) * np.log(np.maximum(np.abs(values) / smallest, 0.1) * 10)
        if np.diff(log_values).max() / np.ptp(log_values) < np.diff(values).max() / np.ptp(values):
            if values[0] > 0:
                ax.set_xscale("log")
            else:
                ax.set_xscale("symlog", linthresh=smallest, linscale=0.9)
            ax.xaxis.set_minor_locator(NullLocator())
            if len(values) > _MAX_TICKS:
                decades = 10.0 ** np.arange(np.ceil(np.log10(smallest)), np.log10(magnitudes.max()) + 1e-9)
                ticks = np.r_[0, decades, -decades, 3 * decades, 0.3 * decades[0.3 * decades >= smallest]]
                ticks = ticks[(values[0] <= ticks) & (ticks <= values[-1])]
    if len(ticks) <= _MAX_TICKS or ax.get_xscale() != "linear":
        transform = ax.xaxis.get_transform().transform
        axis_length = np.ptp(transform(values[[0, -1]])) or 1
        ax.set_xticks(_drop_overlapping_ticks(ticks, transform(ticks) / axis_length * (PANEL_WIDTH - 1.1)))
    else:
        ax.xaxis.set_major_locator(make_tick_locator())
    ax.xaxis.set_major_formatter(FuncFormatter(format_tick))
    ax.set_xlabel(escape_label(name), fontsize=FONT_SIZE)


def _drop_overlapping_ticks(ticks: Array, positions: Array) -> list[float]:
    """Keep ticks whose labels do not overlap, preferring powers of ten. `positions` are in inches."""
    half_widths = np.array([len(format_tick(tick)) for tick in ticks]) * CHARACTER_WIDTH / 2 + 0.01
    priorities = [
        (format_tick(abs(tick)).strip("0.") not in ("", "1"), half_width)
        for tick, half_width in zip(ticks, half_widths, strict=True)
    ]
    kept: list[int] = []
    for index in sorted(range(len(ticks)), key=priorities.__getitem__):
        if (np.abs(positions[index] - positions[kept]) >= half_widths[index] + half_widths[kept]).all():
            kept.append(index)
    return sorted(ticks[kept])


def configure_category_axis(
    axis: Axis, name: str, values: Sequence[Any], max_labels: int | None = None
) -> None:
    """Label positions 0, 1, 2... with `values`, skipping labels at a fixed stride if they do not all fit."""
    labels = [escape_label(format_tick(value) if isinstance(value, float) else value, 22) for value in values]
    max_labels = max_labels or max(
        int((PANEL_WIDTH - 1.6) / (CHARACTER_WIDTH * (max(map(len, labels)) + 1))), 1
    )
    stride = math.ceil(len(labels) / max_labels)
    axis.set_ticks(range(0, len(labels), stride), labels[::stride])
    axis.set_label_text(escape_label(name, 30), fontsize=FONT_SIZE)
