"""Each dataset's table of configurations, with the means of the other metrics."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from regsweep_pipeline.analysis import formatting
from regsweep_pipeline.analysis.grid import Array, DatasetBlock
from regsweep_pipeline.analysis.moments import Moments
from regsweep_pipeline.analysis.summary import rank_if_directed
from regsweep_pipeline.status import Status

MAX_TOTAL_ROWS = 1000
_MAX_OUTPUT_COLUMNS = 20


@dataclass(frozen=True)
class ResultTable:
    rows: list[Any]  # of the summary, best first
    extra_columns: dict[str, list[str]]  # formatted values, by heading
    configuration_count: int  # before truncation


def build_result_tables(blocks: Sequence[DatasetBlock], summary: pd.DataFrame) -> list[ResultTable]:
    tables = []
    for block, (_, configurations) in zip(blocks, summary.groupby("block"), strict=False):
        rows = rank_if_directed(configurations).head(MAX_TOTAL_ROWS // len(blocks))
        columns = _build_extra_columns(block, rows.index.to_numpy() - block.rows.start)
        tables.append(ResultTable(list(rows.itertuples()), columns, len(configurations)))
    return tables


def _build_extra_columns(block: DatasetBlock, indices: Array) -> dict[str, list[str]]:
    ds, columns = block.grid.ds, {}
    requested = [*ds.attrs["metrics"], "test", "train", "epochs"]
    if block.get_metadata("task") == "function":
        requested = [name for name in ds.attrs["outputs"] if name in block.grid.metrics][:_MAX_OUTPUT_COLUMNS]
    names = [block.get_metric(name).name for name in (*requested, "fit_seconds")]
    moments = {name: Moments() for name in names if name != block.get_metric().name}
    for trials in block.iter_trial_slices():
        is_ok = block.read_variable("status", trials) == Status.OK
        for name in moments:
            moments[name].add(block.read_finished(name, trials, is_ok)[indices])
    for name in moments:
        if not np.isnan(means := moments[name].mean).all():
            columns[formatting.get_metric_title(name)] = [
                formatting.format_score(mean, name) for mean in means
            ]
    for name in (str(name) for name, variable in ds.data_vars.items() if "fold" in variable.dims):
        if name.startswith("chosen_") and name not in block.grid.metrics:
            columns[name.replace("_", " ", 1)] = _format_most_frequent_choices(block, name, indices)
        elif name == "skipped_candidates":
            counts = Moments()
            for trials in block.iter_trial_slices(block.fold_count):
                counts.add(block.read_variable(name, trials, "fold")[indices].reshape(len(indices), -1))
            if (counts.mean > 0).any():
                columns["skipped candidates"] = [f"{n:.3g}" if n >= 0 else "–" for n in counts.mean]
    return columns


def _format_most_frequent_choices(block: DatasetBlock, name: str, indices: Array) -> list[str]:
    """Format the value that inner cross-validation selected most often, and its frequency, per row."""
    counters: list[Counter[float]] = [Counter() for _ in indices]
    for trials in block.iter_trial_slices(block.fold_count):
        for counter, values in zip(counters, block.read_variable(name, trials, "fold")[indices], strict=True):
            counter.update(dict(zip(*np.unique(values[~np.isnan(values)], return_counts=True), strict=True)))
    choices = block.grid.get_variable(name).attrs.get("choices")

    def format_mode(counter: Counter[float]) -> str:
        [(value, count)] = counter.most_common(1)
        label = choices[int(value)] if choices else formatting.format_value(value)
        return f"{label} ({count / counter.total():.0%})"

    return [format_mode(counter) if counter else "–" for counter in counters]
