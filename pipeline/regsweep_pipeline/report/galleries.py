"""Selecting the report's plots."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from regsweep_pipeline.aggregation.predictions import PredictionsUnavailableError, read_predictions
from regsweep_pipeline.analysis import panels, search_panels
from regsweep_pipeline.analysis.array_panels import MAX_SETTINGS, build_array_panels
from regsweep_pipeline.analysis.formatting import format_count, is_applicable
from regsweep_pipeline.analysis.grid import ResultGrid
from regsweep_pipeline.analysis.importance import compute_variance_shares
from regsweep_pipeline.analysis.overview_panels import build_variance_panels
from regsweep_pipeline.analysis.plots import Panel
from regsweep_pipeline.analysis.summary import rank_configurations, select_best, summarize_metric
from regsweep_pipeline.report.diagnostic_panels import (
    build_classification_panels,
    build_multilabel_panels,
    build_regression_panels,
)
from regsweep_pipeline.report.diagnostics import MAX_FOLDS, PredictionSample

BAND_CAPTION = "Bands are 95% intervals."
MAX_DIAGNOSTIC_TRIALS = MAX_PLOTTED_OUTPUTS = 10
_MAX_READ_VALUES = 500_000  # rows × outputs × trials, unless one trial has more
_MIN_EPOCH_RATIO = 3  # an arbitrary threshold: epochs are plotted if they vary by more than this factor


@dataclass(frozen=True)
class Gallery:
    """Panels under a common heading."""

    heading: str
    caption: str
    panels: Sequence[Panel]

    def get_file_stem(self, panel: Panel) -> str:
        return re.sub(r"[^A-Za-z0-9]+", "-", f"{self.heading} {panel.title}").strip("-")[:120].lower()


def iter_score_galleries(grid: ResultGrid, summary: pd.DataFrame) -> Iterator[Gallery]:
    """Yield the plots of the primary metric's `summary` against each swept axis."""
    has_scores = summary.groupby(["block", "trainer"])["n"].transform("max") > 0
    summary = summary if has_scores.all() else summary[has_scores]
    is_function = (grid.flatten_variable("task") == "function")[summary.index]
    if not is_function.all():
        yield from _iter_model_galleries(grid, summary[~is_function])
    if is_function.any():
        yield from _iter_function_galleries(grid, summary[is_function])


def _iter_model_galleries(grid: ResultGrid, summary: pd.DataFrame) -> Iterator[Gallery]:
    train, epochs = summarize_metric(grid, "train"), summarize_metric(grid, "epochs")
    for trainer, rows in summary.groupby("trainer", sort=False):
        yield from _iter_trainer_galleries(grid, rows, str(trainer), train, epochs)
    for axis in grid.find_varying_axes(summary, grid.dataset_axes):
        yield Gallery(f"Datasets: {axis}", BAND_CAPTION, panels.build_line_panels(grid, summary, axis, train))
    if curve_panels := panels.build_curve_panels(grid, summary):
        caption = "Means over trials, with bands of one standard deviation for the test rows."
        yield Gallery("Learning curves", caption, curve_panels)


def _iter_function_galleries(grid: ResultGrid, summary: pd.DataFrame) -> Iterator[Gallery]:
    """Plot the primary output, the other numbers in the order of their keys, and then the vectors."""
    primary = summary["metric"].iloc[0]
    others = [name for name in grid.ds.attrs["outputs"] if name in grid.metrics and name != primary]
    for name in (primary, *others[: MAX_PLOTTED_OUTPUTS - 1]):
        output = summary if name == primary else summarize_metric(grid, name).loc[summary.index]
        for trainer, rows in output.groupby("trainer", sort=False):
            if rows["n"].any():
                yield from _iter_trainer_galleries(grid, rows, f"{trainer}, {name}", is_brief=name != primary)
    if array_panels := build_array_panels(grid, summary)[:MAX_PLOTTED_OUTPUTS]:
        caption = (
            f"Means over trials, with bands of one standard deviation, for up to {MAX_SETTINGS} settings."
        )
        yield Gallery("Arrays", caption, array_panels)


def _iter_trainer_galleries(
    grid: ResultGrid,
    rows: pd.DataFrame,
    title: str,
    train: pd.DataFrame | None = None,
    epochs: pd.DataFrame | None = None,
    is_brief: bool = False,
) -> Iterator[Gallery]:
    """Plot one trainer's rows against its axes. If `is_brief`, yield only the first gallery."""
    if not (axes := grid.find_varying_axes(rows, grid.trainer_axes)):
        return
    lacks_best = len(axes) > 2 and not rows["sign"].all()  # the plots of a grid show other axes at their best
    if lacks_best or grid.is_sampled(rows).any() or _has_conditional_axes(grid, rows, axes):
        galleries = _iter_search_galleries(grid, rows, title)
    else:
        galleries = _iter_grid_galleries(grid, rows, title, axes, train, epochs)
    yield from itertools.islice(galleries, 1 if is_brief else None)
    if (
        len(axes) > 1
        and not is_brief
        and (bars := build_variance_panels(compute_variance_shares(grid, rows)))
    ):
        yield Gallery(f"{title}: variance shares", "Of the settings' mean scores.", bars)


def _has_conditional_axes(grid: ResultGrid, rows: pd.DataFrame, axes: Sequence[str]) -> bool:
    return not all(
        all(map(is_applicable, pd.unique(grid.flatten_variable(name)[rows.index]))) for name in axes
    )


def _iter_search_galleries(grid: ResultGrid, rows: pd.DataFrame, title: str) -> Iterator[Gallery]:
    caption = "A point is one setting's mean."
    if rows["block"].value_counts().max() > search_panels.MAX_LINES:
        caption += " Of a large search, the first settings and the best are drawn."
    parameter_panels = search_panels.build_parameter_panels(grid, rows, grid.trainer_axes)
    yield Gallery(f"{title}: each parameter", caption, parameter_panels)
    if parallel_panels := search_panels.build_parallel_panels(grid, rows):
        caption = f"A line is one setting. {_describe_colors(rows)}"
        yield Gallery(f"{title}: parallel coordinates", caption, parallel_panels)


def _iter_grid_galleries(
    grid: ResultGrid,
    rows: pd.DataFrame,
    title: str,
    axes: Sequence[str],
    train: pd.DataFrame | None,
    epochs: pd.DataFrame | None,
) -> Iterator[Gallery]:
    yield Gallery(f"{title}: {axes[0]}", BAND_CAPTION, panels.build_line_panels(grid, rows, axes[0], train))
    if epochs is not None:
        mean_epochs = epochs["mean"].loc[rows.index].groupby(rows["block"])
        if (mean_epochs.max() > _MIN_EPOCH_RATIO * mean_epochs.min()).any():
            epoch_panels = panels.build_line_panels(grid, epochs.loc[rows.index], axes[0])
            yield Gallery(f"{title}: epochs", BAND_CAPTION, epoch_panels)
    if len(axes) > 1:
        caption = _describe_colors(rows) + (" Other parameters are at their best." if axes[2:] else "")
        yield Gallery(f"{title}: {axes[0]} and {axes[1]}", caption, panels.build_heatmap_panels(grid, rows))


def _describe_colors(rows: pd.DataFrame) -> str:
    return "Brighter is better." if rows["sign"].all() else "Brighter is greater."


def select_leading_settings(grid: ResultGrid, summary: pd.DataFrame) -> pd.DataFrame:
    """Return each model's best row: first every dataset's leader, then every runner-up, and so on."""
    summary = summary[(grid.flatten_variable("task") != "function")[summary.index]]
    rows = rank_configurations(select_best(summary))
    rows = rows[rows["n"] > 0]
    return rows.iloc[np.argsort(rows.groupby("block").cumcount(), kind="stable")]


def build_diagnostic_galleries(grid: ResultGrid, rows: pd.DataFrame) -> list[Gallery]:
    """Plot the stored predictions of each summary row. A row without predictions gets a caption only."""
    return [_build_diagnostic_gallery(grid, row) for row in rows.itertuples()]


def _build_diagnostic_gallery(grid: ResultGrid, row: Any) -> Gallery:
    block, heading = grid.blocks[row.block], f"{row.dataset}: {row.trainer} {row.setting}".strip()
    values_per_trial = block.get_metadata("n_rows") * block.get_metadata("n_outputs")
    trial_limits = _MAX_READ_VALUES // values_per_trial, MAX_FOLDS // block.fold_count
    trial_count = int(np.clip(min(trial_limits), 1, MAX_DIAGNOSTIC_TRIALS))
    setting = int(grid.flatten_variable("setting")[row.Index])
    try:
        sample = PredictionSample.from_dataset(
            read_predictions(grid.ds, row.dataset, row.trainer, setting, trial_count)
        )
    except PredictionsUnavailableError as error:
        return Gallery(heading, str(error), [])
    if block.get_metadata("task") == "multilabel":
        diagnostic_panels, notes = build_multilabel_panels(sample)
    elif sample.classes:
        positive_class = block.get_metadata("positive_class") if "positive_class" in grid.ds.coords else ""
        diagnostic_panels, notes = build_classification_panels(sample, positive_class)
    else:
        diagnostic_panels, notes = build_regression_panels(sample)
    subsample = f"A random {len(sample.y_true):,} of " if len(sample.y_true) < sample.total_count else ""
    predictions = f"{subsample}{format_count(sample.total_count, 'test prediction')}"
    source = f"{predictions} from {format_count(sample.trial_count, 'trial')}."
    return Gallery(heading, " ".join([source, *notes]), diagnostic_panels)
