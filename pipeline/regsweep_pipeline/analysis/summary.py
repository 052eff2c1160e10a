"""Each configuration's mean and interval, and their order."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from regsweep_pipeline.analysis.estimate import estimate_mean
from regsweep_pipeline.analysis.grid import Array, DatasetBlock, ResultGrid
from regsweep_pipeline.analysis.intervals import compute_mean_interval
from regsweep_pipeline.analysis.samples import EXCLUDED_STATUSES
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.status import Status

COUNTS = ["n", *EXCLUDED_STATUSES]
SUMMARY_COLUMNS = ["mean", "low", "high", *COUNTS]


def summarize_metric(grid: ResultGrid, metric: str | None = None, level: float = 0.95) -> pd.DataFrame:
    """Return a row for each configuration, indexed by its position in the grid.

    The columns are the labels, SUMMARY_COLUMNS, `metric`, `interval` (the method), `held_out`, `sign`, and
    `cost`: the mean, negated if greater is better.
    """
    return build_summary_frame(grid, (_summarize_block(block, metric, level) for block in grid.blocks))


def _summarize_block(block: DatasetBlock, metric_name: str | None, level: float) -> dict[str, Any]:
    metric = block.get_metric(metric_name)
    estimate = estimate_mean(block, metric)
    low, high = compute_mean_interval(block, metric, estimate, level)
    return {
        "mean": estimate.mean,
        "low": low,
        "high": high,
        **estimate.counts,
        "metric": metric.name,
        "interval": estimate.method.format_label(calibrated=True),
        "held_out": metric.held_out or metric.is_output,  # either way, selecting the best biases it
        "sign": np.int8(metric.sign),
        "cost": estimate.mean * metric.sign,
    }


def build_summary_frame(grid: ResultGrid, block_columns: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """Join each block's columns to the configurations' labels, omitting the Dataset's padding."""
    block_columns = list(block_columns)
    size = grid.blocks[0].size
    columns = {}
    for name in block_columns[0]:
        values = np.concatenate([np.broadcast_to(_to_array(each[name]), size) for each in block_columns])
        columns[name] = pd.Series(values, dtype=values.dtype, copy=False)  # strings stay shared objects
    is_present = np.concatenate([_find_present(block) for block in grid.blocks])
    return pd.concat([grid.configurations, pd.DataFrame(columns, copy=False)], axis=1)[is_present]


def _to_array(value: Any) -> Array:
    return np.asarray(value, dtype=object if isinstance(value, str) else None)


def _find_present(block: DatasetBlock) -> Array:
    is_present = np.zeros(block.size, dtype=bool)
    # Stacked runs may differ in their number of trials.
    for trials in block.iter_trial_slices() if "run" in block.indexers else [slice(1)]:
        is_present |= np.isin(
            block.read_variable("status", trials), [Status.OK, *EXCLUDED_STATUSES.values()]
        ).any(-1)
    return is_present


def rank_configurations(summary: pd.DataFrame) -> pd.DataFrame:
    """Sort each block's configurations, best first. More finished trials rank above a better mean.

    Trials do not diverge or fail at random, so the mean of the remaining ones is biased.
    """
    return summary.iloc[_argsort_configurations(summary)]


def rank_if_directed(summary: pd.DataFrame) -> pd.DataFrame:
    """Like `rank_configurations`, but keep the order if it is unknown whether lower is better."""
    return rank_configurations(summary) if summary["sign"].all() else summary


def check_direction(summary: pd.DataFrame) -> None:
    """Raise if the summary's metric cannot be ranked."""
    if len(names := summary["metric"][summary["sign"] == 0]):
        raise InputError(
            f'Cannot rank by "{names.iloc[0]}": it is unknown whether lower or greater is better. '
            "Declare greater_is_better for it in `metrics`, and run the study again, which computes nothing."
        )


def _argsort_configurations(summary: pd.DataFrame) -> Array:
    check_direction(summary)
    return np.lexsort((summary["cost"], -summary["n"], summary["block"]))


def assign_groups(summary: pd.DataFrame, per: Sequence[str]) -> tuple[Array, Array]:
    """Group rows by the columns `per`. Return each row's group, and the position of each group's best row."""
    groups = summary.groupby(list(per), sort=False, dropna=False).ngroup().to_numpy()
    order = _argsort_configurations(summary)
    return groups, order[np.unique(groups[order], return_index=True)[1]]


def select_best(summary: pd.DataFrame, per: Sequence[str] = ("block", "trainer")) -> pd.DataFrame:
    """Keep each group's best row.

    Adds `candidates`, `passed_over` (those with a better mean from fewer trials) and `optimistic`.
    """
    groups, best = assign_groups(summary, per)
    cost = summary["cost"].to_numpy()
    candidate_counts = np.bincount(groups)
    return summary.iloc[best].assign(
        candidates=candidate_counts,
        passed_over=np.bincount(groups, (cost < cost[best][groups]) & (summary["dropped"] == 0)).astype(int),
        optimistic=summary["held_out"].to_numpy()[best] & (candidate_counts > 1),
    )
