"""The papers' figures, redrawn, and the figures of the extended studies."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from regsweep_pipeline.analysis import panels, plots
from regsweep_pipeline.analysis.grid import ResultGrid
from regsweep_pipeline.analysis.overview_panels import build_rank_panel
from regsweep_pipeline.analysis.plots import COLORS, GRAY, Legend, Panel
from regsweep_pipeline.analysis.summary import summarize_metric
from regsweep_pipeline.papers.document import PanelFigure
from regsweep_pipeline.papers.guijarro import FIGURE_2_DATASET, select_series, select_stated_grid
from regsweep_pipeline.papers.results import select_trainer, summarize_configurations

_AXIS_LABELS = {"weight_decay": "λ", "alpha": "α", "hidden_units": "hidden units, m"}
_EARLY_STOPPING_STYLES = {  # label, format string, color and marker size, by trainer
    "early": ("λ = 0, stopped early", "o-", COLORS[0], 3.5),
    "faster": ("λ = 0, higher rates", "^", COLORS[2], 6),
    "plain": ("λ = 0", "s", GRAY, 6),
    "anti": ("λ = −0.1", "D", COLORS[1], 7),
}
_BAND_CAPTION = "Bands are 95% intervals."


def _build_line_panels(ds: xr.Dataset, metric: str, x: str, include_train: bool = False) -> list[Panel]:
    """Return one panel per dataset, labeled in the papers' notation."""

    def draw_panel(panel: Panel, ax: Axes) -> Legend:
        legend = panel.draw(ax)
        _set_axis_notation(ax, x)
        return [(line, label.replace("weight_decay=", "λ = ").replace("-", "−")) for line, label in legend]

    grid = ResultGrid(ds)
    train_summary = summarize_metric(grid, "train") if include_train else None
    return [
        Panel(panel.title, partial(draw_panel, panel))
        for panel in panels.build_line_panels(grid, summarize_metric(grid, metric), x, train_summary)
    ]


def _set_axis_notation(ax: Axes, x: str) -> None:
    ax.set_xlabel(_AXIS_LABELS[x], fontsize=plots.FONT_SIZE)
    if x == "weight_decay":  # the labels at ±0.001 would overlap their neighbors
        ax.set_xticks([tick for tick in ax.get_xticks() if abs(tick) != 0.001])


def _build_error_and_epoch_panels(ds: xr.Dataset, x: str) -> list[Panel]:
    ds = select_trainer(ds, "backprop")
    pairs = zip(_build_line_panels(ds, "test_error", x), _build_line_panels(ds, "epochs", x), strict=True)
    return [panel for pair in pairs for panel in pair]


def build_ness_figures(ds: xr.Dataset) -> list[PanelFigure]:
    return [
        PanelFigure(
            f"hamamoto-figure-{number}",
            f"Figure {number}: test error and epochs on the {input_count}-dimensional Ness data. "
            f"{_BAND_CAPTION}",
            _build_error_and_epoch_panels(
                ds.isel(dataset=ds["n_inputs"].values == input_count), "weight_decay"
            ),
        )
        for number, input_count in enumerate(np.unique(ds["n_inputs"]), 1)
    ]


def build_8ox_figure(ds: xr.Dataset) -> PanelFigure:
    caption = f"Figure 3: test error and epochs on 8OX. {_BAND_CAPTION} All trials split the same 45 rows."
    return PanelFigure("hamamoto-figure-3", caption, _build_error_and_epoch_panels(ds, "hidden_units"))


def build_weight_figure(ds: xr.Dataset) -> PanelFigure:
    ds = select_trainer(ds, "backprop")
    at_goal, flat = (
        summarize_configurations(ds, name).groupby("weight_decay")["mean"].mean()
        for name in ("stopped_at_goal", "stopped_flat")
    )
    shares = pd.DataFrame({"MSE goal": at_goal, "flat MSE": flat, "epoch limit": 1 - at_goal - flat})
    return PanelFigure(
        "weights-and-stops",
        "The mean weight norm on each Ness dataset, and the stopping reasons over all four.",
        [
            Panel("Weights", partial(_draw_weight_norms, summarize_configurations(ds, "weight_norm"))),
            Panel("Stopping reason", partial(_draw_stopping_reasons, shares)),
        ],
    )


def _draw_weight_norms(summary: pd.DataFrame, ax: Axes) -> Legend:
    legend: Legend = [
        (ax.plot(rows["weight_decay"], rows["mean"], "o-", color=color, markersize=3.5)[0], str(dataset))
        for (dataset, rows), color in zip(summary.groupby("dataset", sort=False), COLORS, strict=False)
    ]
    plots.configure_parameter_axis(ax, "", summary["weight_decay"].to_numpy())
    _set_axis_notation(ax, "weight_decay")
    plots.configure_metric_axis(ax, "weight_norm", summary["mean"].to_numpy())
    return legend


def _draw_stopping_reasons(shares: pd.DataFrame, ax: Axes) -> Legend:
    legend: Legend = []
    offsets = shares.cumsum(axis=1) - shares
    for reason, color in zip(shares.columns, (COLORS[0], COLORS[4], "#c8cdd5"), strict=True):
        bars = ax.barh(range(len(shares)), 100 * shares[reason], left=100 * offsets[reason], color=color)
        legend.append((bars[0], reason))
    plots.configure_category_axis(ax.yaxis, "λ", list(shares.index), len(shares))
    ax.set_xlabel("fits (%)", fontsize=plots.FONT_SIZE)
    ax.set_xlim(0, 100)
    return legend


def build_alpha_figures(ds: xr.Dataset) -> list[PanelFigure]:
    """Return Guijarro-Berdiñas's figure 2, and the same plot for the other series."""
    all_panels = _build_line_panels(
        select_stated_grid(select_series(ds)), "test", "alpha", include_train=True
    )
    published = [panel for panel in all_panels if panel.title == FIGURE_2_DATASET]
    others = [panel for panel in all_panels if panel.title != FIGURE_2_DATASET]
    caption = f"Figure 2: mean MSE against α on Oscillation. {_BAND_CAPTION}"
    figures = [
        PanelFigure("guijarro-figure-2", caption, published, 1),
        PanelFigure("series", "The same for the other series.", others, 3, html_only=True),
    ]
    return [figure for figure in figures if figure.panels]


def build_early_stopping_figure(summary: pd.DataFrame) -> PanelFigure:
    """Plot each trainer's mean test error against its mean `epochs`."""

    def draw_dataset(rows: pd.DataFrame, ax: Axes) -> Legend:
        legend: Legend = []
        for trainer, (label, style, color, size) in _EARLY_STOPPING_STYLES.items():
            points = rows[rows["trainer"] == trainer]
            legend.append((ax.plot(points["epochs"], points["mean"], style, color=color, ms=size)[0], label))
        ax.set_xscale("log")
        plots.configure_parameter_axis(ax, "epochs", 10.0 ** np.arange(1, 5))
        plots.configure_metric_axis(ax, "test_error", rows["mean"].to_numpy())
        return legend

    return PanelFigure(
        "early-stopping",
        "Mean test error against mean epochs; lower left is better. Rates that fail to learn are omitted.",
        [
            Panel(str(name), partial(draw_dataset, rows))
            for name, rows in summary.groupby("dataset", sort=False)
        ],
        3,
    )


def build_rank_figure(ranks_by_task: Mapping[str, xr.Dataset]) -> PanelFigure:
    rank_panels = {task: build_rank_panel(ranks) for task, ranks in ranks_by_task.items()}
    return PanelFigure(
        "ranks",
        "Critical-difference diagrams of test error. Rank 1 is the best.",
        [replace(panel, title=f"{task}. {panel.title}") for task, panel in rank_panels.items()],
        1,
    )


def build_fit_time_figure(statistics_by_task: Mapping[str, pd.DataFrame]) -> PanelFigure:
    """Plot each trainer's mean `rank` against its `milliseconds` per fit."""

    def draw_task(rows: pd.DataFrame, ax: Axes) -> Legend:
        legend: Legend = [
            (ax.plot(row["milliseconds"], row["rank"], marker, color=color, markersize=7)[0], str(trainer))
            for (trainer, row), color, marker in zip(rows.iterrows(), COLORS, "oDoDssv", strict=False)
        ]
        exponents = np.log10(rows["milliseconds"].dropna())
        ax.set_xscale("log")
        ticks = 10 ** np.arange(np.floor(exponents.min()), exponents.max() + 1)
        plots.configure_parameter_axis(ax, "time per fit (ms)", ticks)
        plots.configure_metric_axis(ax, "mean rank of test error", rows["rank"].to_numpy())
        ax.set_ylim(0.7, len(rows) + 0.3)
        return legend

    return PanelFigure(
        "fit-time",
        "Mean rank against time per fit in this run: the geometric mean over datasets, on one core, "
        "including scikit-learn's input validation. Lower left is better.",
        [Panel(task, partial(draw_task, rows)) for task, rows in statistics_by_task.items()],
        html_only=True,
    )


def draw_figure(panel_figure: PanelFigure) -> Figure:
    """Draw all panels on one matplotlib figure, with a shared legend."""
    column_count = panel_figure.column_count
    row_count = math.ceil(len(panel_figure.panels) / column_count)
    size = panel_figure.panels[0].width * column_count, (plots.PANEL_HEIGHT + 0.2) * row_count
    figure = Figure(size, layout="constrained")
    handles: dict[str, Artist] = {}
    for index, panel in enumerate(panel_figure.panels, 1):
        ax = figure.add_subplot(row_count, column_count, index)
        handles |= {label: handle for handle, label in panel.draw_styled(ax)}
    legend = [(handle, label) for label, handle in handles.items()]
    plots.add_legend(figure, legend, loc="outside lower center", ncols=min(len(legend), 4))
    return figure
