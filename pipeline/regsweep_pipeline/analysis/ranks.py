"""Ranks across datasets, with Friedman's test and Nemenyi's critical difference (Demšar, 2006)."""

import math

import numpy as np
import pandas as pd
import xarray as xr
lazy from scipy import stats

from regsweep_pipeline.analysis.grid import Array, ResultGrid
from regsweep_pipeline.analysis.leaders import select_corrected_best
from regsweep_pipeline.analysis.summary import summarize_metric
from regsweep_pipeline.errors import InputError


def rank_across_datasets(grid: ResultGrid, metric: str | None = None, level: float = 0.95) -> xr.Dataset:
    """Rank the trainers, or one trainer's settings, on every dataset that the metric applies to.

    A trainer is ranked by `corrected_mean`, since the best of more settings is better by chance alone. The
    mean ranks and the test use only the `dataset_count` datasets that every trainer runs on.
    """
    if "run" in grid.outer_dims:
        raise InputError("Ranks are computed within one run. Select one first, as in `.isel(run=-1)`.")
    summary = summarize_metric(grid, metric, level)
    dim = "trainer" if summary["trainer"].nunique() > 1 else "setting"
    entries = select_corrected_best(grid, summary, ("block", dim))
    entries = entries[entries.groupby("block")["n"].transform("max") > 0]
    # Where the bias cannot be estimated, the mean over settings does not reward a larger grid either.
    score = entries["corrected_mean"].fillna(summary.groupby(["block", dim])["mean"].transform("mean"))
    # As in `rank_configurations`, fewer finished trials rank last. Equal entries share their ranks.
    keys = pd.DataFrame({"n": -entries["n"], "cost": (score * entries["sign"]).fillna(np.inf)})
    entries = entries.assign(score=score, order=keys.groupby(["n", "cost"]).ngroup())
    datasets, labels = entries["dataset"].unique(), entries[dim].unique()
    order, scores = (
        entries.pivot(index="dataset", columns=dim, values=name).reindex(index=datasets, columns=labels)
        for name in ("order", "score")
    )
    ranks = order.rank(axis=1)
    complete = ranks.dropna()
    p_value = critical_difference = math.nan
    if min(complete.shape) > 1:
        p_value = compute_friedman_p_value(complete.to_numpy())
        critical_difference = _compute_critical_difference(*complete.shape, level)
    return xr.Dataset(
        {
            "rank": (("dataset", dim), ranks.to_numpy()),
            "score": (("dataset", dim), scores.to_numpy()),
            "mean_rank": (dim, complete.mean().to_numpy()),
            "dataset_count": len(complete),
            "p_value": p_value,
            "critical_difference": critical_difference,
            "optimistic": entries["optimistic"].any(),
        },
        {
            "dataset": np.asarray(datasets, dtype=object),
            dim: np.asarray(labels, dtype=object),
            "metric": ("dataset", entries.drop_duplicates("dataset")["metric"].to_numpy()),
        },
    )


def run_friedman_test(grid: ResultGrid, metric: str | None = None, level: float = 0.95) -> xr.Dataset:
    """Return `rank_across_datasets`, or raise if there are too few ranks for the test."""
    ranks = rank_across_datasets(grid, metric, level)
    if ranks["p_value"].isnull():
        [(dim, count)] = ranks["mean_rank"].sizes.items()
        raise InputError(
            f"Friedman's test needs at least two datasets with results for the same two or more {dim}s. "
            f"These results have {int(ranks['dataset_count'])} and {count}."
        )
    return ranks


def compute_friedman_p_value(ranks: Array) -> float:
    """Test ranks on (dataset, entry), of at least two datasets and two entries."""
    if (ranks == ranks[0, 0]).all():
        return 1.0
    if ranks.shape[1] == 2:  # SciPy's Friedman test needs three, and for two it reduces to the sign test
        return float(stats.binomtest(int((ranks[:, 0] == 1).sum()), int((ranks[:, 0] != 1.5).sum())).pvalue)
    return float(stats.friedmanchisquare(*ranks.T).pvalue)


def _compute_critical_difference(dataset_count: int, entry_count: int, level: float) -> float:
    standard_error = math.sqrt(entry_count * (entry_count + 1) / 12 / dataset_count)
    return float(stats.studentized_range.ppf(level, entry_count, np.inf)) * standard_error
