"""Plots of a function's one-dimensional outputs, such as a loss curve."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from regsweep_pipeline.analysis import plots
from regsweep_pipeline.analysis.grid import Array, ResultGrid
from regsweep_pipeline.analysis.moments import Moments
from regsweep_pipeline.analysis.plots import COLORS, Legend, Panel
from regsweep_pipeline.analysis.summary import rank_if_directed

MAX_SETTINGS = 6  # per panel


def build_array_panels(grid: ResultGrid, summary: pd.DataFrame) -> list[Panel]:
    """Plot each such output's mean over trials, for the best settings or else the first ones."""
    panels = []
    for _, configurations in summary.groupby("block"):
        block = grid.blocks[configurations["block"].iloc[0]]
        for name, (length, *others) in grid.array_outputs.items():
            if others or block.get_metadata("task") != "function":
                continue
            moments = Moments()
            for trials in block.iter_trial_slices(length):
                moments.add(block.read_array(name, trials).swapaxes(1, 2))
            has_values = moments.n[configurations.index - block.rows.start].any(-1)
            rows = rank_if_directed(configurations[has_values]).head(MAX_SETTINGS)
            if len(rows):
                indices = rows.index - block.rows.start
                has_trainers = rows["trainer"].nunique() > 1
                labels = (
                    rows["trainer"] + " " + rows["setting"] if has_trainers else rows["setting"]
                ).str.strip()
                curves = moments.mean[indices], np.sqrt(moments.variance[indices])
                panels.append(Panel(name, partial(_draw_arrays, name, labels.tolist(), *curves)))
    return panels


def _draw_arrays(name: str, labels: list[str], means: Array, deviations: Array, ax: Axes) -> Legend:
    x = np.arange(means.shape[1])
    legend = [
        (plots.draw_band(ax, x, mean, mean - deviation, mean + deviation, color, marker=""), label)
        for label, mean, deviation, color in zip(labels, means, deviations, COLORS, strict=False)
    ]
    plots.configure_sample_axis(ax, "x", "index", x)
    plots.configure_metric_axis(ax, name, means.ravel())
    return [entry for entry in legend if entry[1]]
