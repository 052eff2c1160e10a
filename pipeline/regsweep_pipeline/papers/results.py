"""The results that claims are evaluated on, and summary tables of their configurations."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from regsweep_pipeline.analysis.compare import compare_settings
from regsweep_pipeline.analysis.grid import ResultGrid
from regsweep_pipeline.analysis.samples import EXCLUDED_STATUSES
from regsweep_pipeline.analysis.summary import summarize_metric
from regsweep_pipeline.papers.published import DATASETS, MAIN_STUDIES

type StudyResults = Mapping[str, xr.Dataset]  # by study name


@dataclass(frozen=True)
class PaperResults:
    """The results of MAIN_STUDIES, in that order. A study that did not run is None."""

    ness: xr.Dataset | None = None
    characters: xr.Dataset | None = None
    sbllm: xr.Dataset | None = None
    missing_datasets: Collection[str] = ()  # used by the papers, but absent from these results


def collect_paper_results(studies: StudyResults, optional_datasets: Collection[str] = ()) -> PaperResults:
    """Select MAIN_STUDIES from `studies`. `optional_datasets` are never reported as missing."""
    main = [studies.get(name) for name in MAIN_STUDIES]
    sources = {source for ds in main if ds is not None for source in ds["source"].values}
    ness, characters, sbllm = (None if ds is None else relabel_datasets(ds) for ds in main)
    missing = [name for name in DATASETS if name not in sources and name not in optional_datasets]
    return PaperResults(ness, characters, sbllm, missing)


def relabel_datasets(ds: xr.Dataset) -> xr.Dataset:
    """Label the Ness datasets as in the paper, and the others by catalog name."""

    def format_label(dataset: xr.DataArray) -> str:
        if (source := str(dataset["source"].item())) == "ness":
            return f"Ness n = {dataset['n_inputs'].item()}, Δ = {dataset['delta'].item():g}"
        return "8OX" if source == "8ox" else source

    ds = ds.assign_coords(dataset=np.array(list(map(format_label, ds["dataset"])), dtype=object))
    return ds.sortby("n_inputs") if (ds["source"] == "ness").all() else ds


def select_trainer(ds: xr.Dataset, trainer: str, **axes: Collection[float]) -> xr.Dataset:
    """Select one trainer, and those of its settings whose value on each of `axes` is listed."""
    selection = ds.sel(trainer=trainer)
    for name, values in axes.items():
        selection = selection.isel(setting=np.isin(selection[name].values, list(values)))
    return selection


def summarize_configurations(ds: xr.Dataset, metric: str = "test") -> pd.DataFrame:
    """Return each configuration's summary, with its axes and `complete`."""
    grid = ResultGrid(ds)
    return _add_axis_columns(grid, summarize_metric(grid, metric))


def compare_configurations(
    ds: xr.Dataset, baseline: Mapping[str, Any], metric: str = "test", test: str = "auto"
) -> pd.DataFrame:
    """Return each configuration's paired difference from `baseline`, with its axes and `complete`."""
    grid = ResultGrid(ds)
    return _add_axis_columns(grid, compare_settings(grid, baseline, metric, test))


def select_minimum_rows(rows: pd.DataFrame, column: str = "mean") -> pd.DataFrame:
    """Keep each dataset's row with the lowest `column`, among those with the most finished trials."""
    ordered = rows.sort_values(["n", column], ascending=[False, True], kind="stable")
    return ordered.drop_duplicates("dataset").sort_index()


def _add_axis_columns(grid: ResultGrid, frame: pd.DataFrame) -> pd.DataFrame:
    """Add the trainer axes, and `complete`: true if no trial diverged, failed or is pending."""
    axes = {name: grid.flatten_variable(name)[frame.index] for name in grid.trainer_axes}
    return frame.assign(**axes, complete=frame[list(EXCLUDED_STATUSES)].sum(axis=1) == 0)
