"""Plots with one mark per setting, for search spaces that are not grids."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm

from regsweep_pipeline.analysis import formatting, plots
from regsweep_pipeline.analysis.grid import Array, ResultGrid
from regsweep_pipeline.analysis.plots import COLORS, FONT_SIZE, GRAY, Legend, Panel
from regsweep_pipeline.analysis.summary import rank_if_directed

# Of a larger search, the first settings and the best one are drawn. A Sobol' prefix covers the space evenly.
MAX_POINTS, MAX_LINES = 1000, 300
_MAX_AXIS_LABELS = 8
_PARALLEL_AXIS_WIDTH = 1.05  # inches
_UNSET_LABEL = "unset"
_LABEL_STYLE = {"size": FONT_SIZE - 1, "ha": "center", "va": "center"}
_LABEL_BOX = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}


def build_parameter_panels(grid: ResultGrid, summary: pd.DataFrame, names: Sequence[str]) -> list[Panel]:
    """Plot the metric against each of `names` that varies, for each dataset and trainer."""
    panels = []
    for title, rows in _iter_searches(summary):
        for name in grid.find_varying_axes(rows, names):
            applies = pd.notna(values := grid.read_parameter(name, rows.index)) & (values != "")
            shown = _limit_rows(rows.assign(x=values)[applies], MAX_POINTS)
            panels.append(Panel(title, partial(_draw_parameter, shown, name)))
    return panels


def build_pair_panels(grid: ResultGrid, summary: pd.DataFrame, x: str, y: str) -> list[Panel]:
    """Plot each setting at its values of `x` and `y`, colored by the metric."""
    panels = []
    for title, rows in _iter_searches(summary):
        columns = {"x": grid.read_parameter(x, rows.index), "y": grid.read_parameter(y, rows.index)}
        panels.append(
            Panel(title, partial(_draw_pairs, _limit_rows(rows.assign(**columns), MAX_POINTS), x, y))
        )
    return panels


def build_parallel_panels(grid: ResultGrid, summary: pd.DataFrame) -> list[Panel]:
    """Plot parallel coordinates for each dataset and trainer: a line through each setting's values."""
    panels = []
    for title, rows in _iter_searches(summary[np.isfinite(summary["mean"])]):
        varying = grid.find_varying_axes(rows, grid.trainer_axes)
        if names := [name for name in grid.trainer_axes if name in varying]:
            rows = _limit_rows(rows, MAX_LINES)
            columns = {name: grid.read_parameter(name, rows.index) for name in names}
            width = max(plots.PANEL_WIDTH, _PARALLEL_AXIS_WIDTH * (len(names) + 1))
            panels.append(Panel(title, partial(_draw_parallel_coordinates, rows, columns), width))
    return panels


def _iter_searches(summary: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the title and the rows of each dataset and trainer."""
    varying = [name for name in ("run", "dataset") if name in summary and summary[name].nunique() > 1]
    for _, rows in summary.groupby(["block", "trainer"], sort=False):
        yield ", ".join(rows[[*varying, "trainer"]].iloc[0]), rows


def _limit_rows(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return at most `count` + 1 rows, best first if the metric has a direction."""
    ranked = rank_if_directed(rows)
    return ranked[ranked.index.isin([ranked.index[0], *rows.index[:count]])]


def _encode_values(values: Array) -> tuple[Array, list[str]]:
    """Return finite numbers as they are. Otherwise return codes with their labels, numbers first."""
    if values.dtype.kind in "if" and np.isfinite(values).all():
        return values.astype(float), []
    texts = pd.Series(
        [formatting.format_value(v) if formatting.is_applicable(v) else _UNSET_LABEL for v in values]
    )
    table = pd.DataFrame({"number": pd.to_numeric(texts, errors="coerce"), "text": texts})
    labels = table.drop_duplicates("text").sort_values(["number", "text"])["text"].tolist()
    return pd.Index(labels).get_indexer(pd.Index(texts)).astype(float), labels


def _configure_axis(ax: Axes, side: str, name: str, values: Array) -> Array:
    """Set up the x or y axis for `values`, and return their positions. Categories get a jitter."""
    positions, labels = _encode_values(values)
    axis = ax.xaxis if side == "x" else ax.yaxis
    if labels:
        plots.configure_category_axis(axis, name, labels, None if side == "x" else 12)
        ax.set(**{f"{side}lim": (-0.5, len(labels) - 0.5)})
        return positions + np.random.default_rng(side == "x").uniform(-0.18, 0.18, len(positions))
    plots.configure_sample_axis(ax, side, name, positions)
    return positions


def _mark_best(ax: Axes, rows: pd.DataFrame, x: Array, y: Array) -> Legend:
    has_failures = (rows["diverged"] + rows["failed"] > 0).to_numpy()
    legend = plots.mark_failures(ax, x[has_failures], y[has_failures])
    if not (rows["sign"].iloc[0] and rows["n"].iloc[0]):
        return legend
    return [(ax.plot(x[0], y[0], "o", color="black", fillstyle="none", markersize=9)[0], "best"), *legend]


def _draw_parameter(rows: pd.DataFrame, name: str, ax: Axes) -> Legend:
    x, means = _configure_axis(ax, "x", name, rows["x"].to_numpy()), rows["mean"].to_numpy()
    ax.plot(x, means, "o", color=COLORS[0], markersize=3.5, alpha=0.65, markeredgewidth=0)
    legend = _mark_best(ax, rows, x, means)
    plots.configure_metric_axis(ax, rows["metric"].iloc[0], means)
    return legend


def _draw_pairs(rows: pd.DataFrame, x_name: str, y_name: str, ax: Axes) -> Legend:
    x = _configure_axis(ax, "x", x_name, rows["x"].to_numpy())
    y = _configure_axis(ax, "y", y_name, rows["y"].to_numpy())
    means, metric = rows["mean"].to_numpy(), rows["metric"].iloc[0]
    if np.isfinite(means).any():
        norm = LogNorm() if plots.needs_log_scale(metric, means) else None
        colormap = plots.select_colormap(rows["sign"].iloc[0])
        plots.add_color_bar(ax, ax.scatter(x, y, 18, means, cmap=colormap, norm=norm, linewidths=0), metric)
    return _mark_best(ax, rows, x, y)


def _scale_coordinate(values: Array, metric: str | None = None) -> tuple[Array, dict[float, str]]:
    """Return the heights of `values` from 0 to 1, and tick labels by height. An unset value is on top."""
    if values.dtype.kind not in "if" or np.isinf(values).any() or np.isnan(values).all():
        codes, labels = _encode_values(values.astype(object))
        heights = np.linspace(0, 1, len(labels))
        stride = math.ceil(len(labels) / _MAX_AXIS_LABELS)
        return heights[codes.astype(int)], dict(zip(heights[::stride], labels[::stride], strict=True))
    numbers = values[is_set := ~np.isnan(values)].astype(float)
    is_log = plots.needs_log_scale(metric, numbers) if metric else plots.is_log_spaced(numbers)
    scaled, top = np.log(numbers) if is_log else numbers, 1.0 if is_set.all() else 0.85
    heights = np.ones(len(values))
    heights[is_set] = top * (scaled - scaled.min()) / (np.ptp(scaled) or 1)
    ticks = {} if is_set.all() else {1.0: _UNSET_LABEL}
    for height in (0, top / 2, top):
        row = np.flatnonzero(is_set)[np.abs(heights[is_set] - height).argmin()]
        value = float(values[row])
        ticks[heights[row]] = formatting.format_score(value, metric) if metric else f"{value:.4g}"
    return heights, ticks


def _draw_parallel_coordinates(rows: pd.DataFrame, columns: dict[str, Array], ax: Axes) -> Legend:
    metric, means = rows["metric"].iloc[0], rows["mean"].to_numpy()
    heights, ticks = zip(
        *map(_scale_coordinate, columns.values()), _scale_coordinate(means, metric), strict=True
    )
    for index, labels in enumerate(ticks):
        ax.axvline(index, color=GRAY, linewidth=0.8)
        for height, label in labels.items():
            ax.text(index, height, plots.escape_label(label, 14), _LABEL_STYLE, bbox=_LABEL_BOX)

    lines = np.stack(np.broadcast_arrays(np.arange(len(heights)), np.transpose(heights)), axis=-1)
    # Ranks spread the colors evenly, where one diverging setting would take most of a linear scale.
    colormap = plots.select_colormap(rows["sign"].iloc[0])
    ranks = pd.Series(means).rank().to_numpy()
    ax.add_collection(LineCollection(list(lines[::-1]), array=ranks[::-1], cmap=colormap, lw=0.9, alpha=0.6))
    titles = [*columns, formatting.get_metric_title(metric)]
    ax.set_xticks(range(len(titles)), [plots.escape_label(title, 16) for title in titles])
    ax.set(xlim=(-0.3, len(titles) - 0.7), ylim=(-0.06, 1.06), yticks=[])
    ax.spines[["left", "bottom"]].set_visible(False)
    return [(ax.plot(*lines[0].T, color="black", linewidth=1.6)[0], "best")] if rows["sign"].iloc[0] else []
