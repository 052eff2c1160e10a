"""Plots across datasets: the critical-difference diagram, and each parameter's share of the variance."""

import math
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from regsweep_pipeline.analysis import formatting, plots
from regsweep_pipeline.analysis.grid import Array
from regsweep_pipeline.analysis.plots import COLORS, FONT_SIZE, GRAY, Legend, Panel

MAX_RANKED_LABELS = 20
_RANK_PANEL_WIDTH = 7.5  # inches
_MAX_LABEL_LENGTH = 26


def build_rank_panel(ranks: xr.Dataset) -> Panel:
    """Return the critical-difference diagram (Demšar, 2006) of the output of `run_friedman_test`."""
    mean_ranks = ranks["mean_rank"].to_series().sort_values(kind="stable")
    p_value = float(ranks["p_value"])
    datasets = formatting.format_count(int(ranks["rank"].notnull().all(axis=1).sum()), "dataset")
    title = f"Mean rank on {datasets} (Friedman's {formatting.format_p_value(p_value)})"
    if len(mean_ranks) > MAX_RANKED_LABELS:
        title += f": best {MAX_RANKED_LABELS} of {len(mean_ranks):,}"
    draw = partial(_draw_rank_diagram, mean_ranks, float(ranks["critical_difference"]))
    return Panel(title, draw, _RANK_PANEL_WIDTH)


def find_rank_groups(sorted_ranks: Array, critical_difference: float) -> list[tuple[int, int]]:
    """Return the first and last index of each maximal run whose ranks differ by less than the threshold."""
    last = np.searchsorted(sorted_ranks, sorted_ranks + critical_difference) - 1
    return [
        (first, int(last[first]))
        for first in range(len(last))
        if last[first] > first and (first == 0 or last[first] > last[first - 1])
    ]


def _draw_rank_diagram(mean_ranks: pd.Series[float], critical_difference: float, ax: Axes) -> Legend:
    """Draw the rank axis at y = 0. The y coordinate counts lines of text downward."""
    max_rank = len(mean_ranks)
    mean_ranks = mean_ranks.head(MAX_RANKED_LABELS)
    ranks = mean_ranks.to_numpy()
    labels = [
        f"{plots.escape_label(name, _MAX_LABEL_LENGTH)} ({rank:.2f})" for name, rank in mean_ranks.items()
    ]
    ticks = np.unique(np.linspace(1, max_rank, min(max_rank, 12)).round())
    ax.hlines(0, 1, max_rank, color="black", linewidth=1)
    ax.vlines(ticks, -0.25, 0, color="black", linewidth=1)
    for tick in ticks:
        ax.text(tick, -0.4, f"{tick:g}", ha="center", va="bottom", fontsize=FONT_SIZE)
    ax.plot(
        np.array([1, min(1 + critical_difference, max_rank)]), [-1.8, -1.8], "|-", color="black", linewidth=1
    )
    ax.text(1, -2.1, f"critical difference = {critical_difference:.2f}", va="bottom", fontsize=FONT_SIZE)

    groups = find_rank_groups(ranks, critical_difference)
    bars = [
        ax.plot(ranks[[first, last]], [0.5 + 0.4 * row] * 2, color=COLORS[0], linewidth=3, zorder=3)[0]
        for row, (first, last) in enumerate(groups)
    ]
    top, left_count, overhang = 1.2 + 0.4 * len(groups), math.ceil(len(ranks) / 2), 0.04 * (max_rank - 1)
    for index, (rank, label) in enumerate(zip(ranks, labels, strict=True)):
        is_left = index < left_count
        x, y = (1 - overhang, top + index) if is_left else (max_rank + overhang, top + len(ranks) - 1 - index)
        ax.plot(np.array([rank, rank, x]), [0, y, y], color=GRAY, linewidth=0.8)
        offset, alignment = ((-3, 0), "right") if is_left else ((3, 0), "left")
        ax.annotate(
            label, (x, y), offset, textcoords="offset points", ha=alignment, va="center", size=FONT_SIZE
        )

    label_fraction = (max(map(len, labels)) + 3) * plots.CHARACTER_WIDTH / (_RANK_PANEL_WIDTH - 0.5)
    margin = (max_rank - 1) * label_fraction / (1 - 2 * label_fraction)
    ax.set_xlim(1 - margin, max_rank + margin)
    ax.set_ylim(top + left_count - 0.5, -3.2)
    ax.set_axis_off()
    return [(bar, "not significantly different (Nemenyi)") for bar in bars[:1]]


def build_variance_panels(shares: pd.DataFrame) -> list[Panel]:
    """Return one bar chart per trainer of the output of `compute_variance_shares`."""
    return [
        Panel(str(trainer), partial(_draw_variance_shares, rows))
        for trainer, rows in shares.groupby("trainer", sort=False)
    ]


def _draw_variance_shares(rows: pd.DataFrame, ax: Axes) -> Legend:
    """Draw each parameter's mean share over datasets as a bar, and its share on each dataset as a point."""
    table = 100 * rows.pivot(index="block", columns="parameter", values="share").fillna(0)
    means = table.mean().sort_values(ascending=False, kind="stable")
    bars = ax.barh(range(len(means)), means, height=0.6, color=COLORS[0], alpha=0.75)
    labels = [f"{plots.escape_label(name, 16)} {share:.0f}%" for name, share in means.items()]
    ax.set_yticks(range(len(means)), labels)
    ax.set_ylim(len(means) - 0.5, -0.5)
    ax.set_xlim(0, 100)
    ax.set_xlabel("share of the variance between settings (%)", fontsize=FONT_SIZE)
    if len(table) == 1:
        return []
    x, y = table[means.index].to_numpy().ravel(), np.tile(np.arange(len(means)), len(table))
    points = ax.plot(x, y, "o", color=COLORS[-1], markersize=3, alpha=0.6, clip_on=False)[0]
    return [(bars[0], "mean over datasets"), (points, "one dataset")]
