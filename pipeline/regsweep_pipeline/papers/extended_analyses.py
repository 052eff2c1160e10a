"""Analyses of the extended studies: nested tuning, the two losses, early stopping, and other models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from regsweep_pipeline.analysis import formatting
from regsweep_pipeline.analysis.grid import ResultGrid
from regsweep_pipeline.analysis.ranks import run_friedman_test
from regsweep_pipeline.papers import figures
from regsweep_pipeline.papers.document import Subsection, Table
from regsweep_pipeline.papers.extended_studies import TUNING_ALPHAS, UNSCALED_ALPHAS
from regsweep_pipeline.papers.number_formats import (
    format_differences,
    format_list,
    format_means,
    format_metric,
    format_number,
    format_p_values,
    format_percentage_points,
    format_range,
    format_ratio,
)
from regsweep_pipeline.papers.results import (
    StudyResults,
    compare_configurations,
    relabel_datasets,
    select_minimum_rows,
    summarize_configurations,
)
from regsweep_pipeline.papers.verdicts import describe_significant_changes, find_significant_changes

# An arbitrary limit that excludes learning rates so high that the fit stops at once without learning.
_MAX_TRAIN_ERROR_INCREASE = 0.05
_MODEL_COMPARISONS = {"rivals_classes": "Classification", "rivals_series": "Series"}


def _compare_with_means(ds: xr.Dataset, baseline: Mapping[str, Any]) -> pd.DataFrame:
    """Return the differences from `baseline`, with the mean test score, `train` score and `epochs`."""
    metrics = {"mean": "test", "train": "train", "epochs": "epochs"}
    means = {column: summarize_configurations(ds, metric)["mean"] for column, metric in metrics.items()}
    return compare_configurations(ds, baseline).assign(**means)


def _format_trial_count(ds: xr.Dataset) -> str:
    return formatting.format_count(ds.sizes["trial"], "trial")


def compare_tuning_methods(ds: xr.Dataset) -> Subsection:
    rows = _compare_with_means(ds.sel(trainer=["sbllm", "tuned"]), {"trainer": "sbllm", "alpha": 0})
    unregularized, tuned = rows[rows["alpha"] == 0], rows[rows["trainer"] == "tuned"]
    best = select_minimum_rows(rows[rows["trainer"] == "sbllm"])
    optimistic_change = best["difference"].to_numpy()
    retained = tuned["difference"] / np.where(optimistic_change < 0, optimistic_change, np.nan)
    significantly_lower, _ = find_significant_changes(tuned)
    table = {
        "dataset": list(unregularized["dataset"]),
        "α = 0": format_means(unregularized),
        "best α on test rows": format_means(best),
        "α tuned on training rows": format_means(tuned),
        "tuned − (α = 0)": format_differences(tuned),
        "p": format_p_values(tuned["p_value"]),
        "gain retained": [format_number(fraction, ".0%") for fraction in retained],
    }
    return Subsection(
        "Does α's gain remain with nested cross-validation?",
        f"Selected on the training rows alone, α beats α = 0 on {(tuned['difference'] < 0).sum()} of "
        f"{len(tuned)} datasets, significantly on {significantly_lower.sum()}. It retains a median "
        f"{format_number(retained.dropna().median(), '.0%')} of the gain of selecting on the test rows.",
        "The paper selects α on its test folds. Here 5-fold cross-validation inside each training partition "
        f"selects it from {format_list(TUNING_ALPHAS)}; {_format_trial_count(ds)}, without Forest.",
        [Table("Test MSE, or test error with differences in points", pd.DataFrame(table))],
    )


def compare_losses(ds: xr.Dataset) -> Subsection:
    rows = summarize_configurations(ds)
    scaled, unscaled = (select_minimum_rows(rows[rows["trainer"] == name]) for name in ("sbllm", "unscaled"))
    ratios = scaled["mean"].to_numpy() / unscaled["mean"].to_numpy()
    table = {"dataset": list(scaled["dataset"])}
    for name, best in (("scaled", scaled), ("unscaled", unscaled)):
        table |= {name: format_means(best), f"{name}: best α": list(map(format_number, best["alpha"]))}
    return Subsection(
        "Does the scaling term help when both losses have a penalty?",
        f"With each loss at its best α, the scaled one has the lower mean test error on {(ratios < 1).sum()} "
        f"of {len(ratios)} datasets, and {format_range(ratios, format_ratio)} the error of the other.",
        "Claim 7 compares the losses with no penalty. Scaling shrinks the errors, so the same α weighs more: "
        f"the scaled loss takes the values above, and the unscaled one {format_list(UNSCALED_ALPHAS)}. Both "
        "are selected on the test rows.",
        [Table("Test scores", pd.DataFrame(table), html_only=True)],
    )


def compare_early_stopping(ds: xr.Dataset) -> Subsection:
    rows = _compare_with_means(relabel_datasets(ds), {"trainer": "anti"})
    anti, early, faster = (rows[rows["trainer"] == name] for name in ("anti", "early", "faster"))
    anti_by_dataset = anti.set_index("dataset")
    # Neither selection uses test scores, which would bias the comparison.
    unused_epochs = early["dataset"].map(anti_by_dataset["epochs"]) - early["max_epochs"]
    early = select_minimum_rows(early.assign(cost=unused_epochs.where(unused_epochs >= 0)), "cost")
    underfits = faster["train"] - faster["dataset"].map(anti_by_dataset["train"]) > _MAX_TRAIN_ERROR_INCREASE
    figure = figures.build_early_stopping_figure(rows.drop(faster.index[underfits]))
    faster = select_minimum_rows(faster.assign(cost=faster["epochs"].mask(underfits)), "cost")

    def describe_change(comparison: pd.DataFrame) -> str:
        change = format_range(comparison["difference"], format_percentage_points)
        return f"changes the error by {change} points: {describe_significant_changes(comparison)}"

    def format_epochs(comparison: pd.DataFrame) -> list[str]:
        return [format_metric(epochs, "epochs") for epochs in comparison["epochs"]]

    table = {
        "dataset": list(anti["dataset"]),
        "λ = −0.1: epochs": format_epochs(anti),
        "error": format_means(anti),
        "early stopping: epochs": format_epochs(early),
        "early stopping: change in points": format_differences(early),
        "fastest rate: epochs": list(
            map("{} at {:g}".format, format_epochs(faster), faster["learning_rate"], strict=True)
        ),
        "fastest rate: change in points": format_differences(faster),
    }
    epoch_ratios = faster["epochs"].to_numpy() / anti["epochs"].to_numpy()
    return Subsection(
        "Does anti-regularization beat early stopping, or a higher learning rate?",
        f"Against λ = −0.1, stopping plain back-propagation after no more epochs {describe_change(early)}. "
        f"The fastest higher rate takes {format_range(epoch_ratios, format_ratio)} the epochs, and "
        f"{describe_change(faster)}.",
        f"256 hidden units, {_format_trial_count(ds)}. Early stopping uses the highest epoch limit tried "
        "that is within the mean epochs at λ = −0.1. The fastest rate is the one, of 0.2 to 2, with the "
        "fewest mean epochs among those whose training error is within 5 points of that at λ = −0.1.",
        [Table("", pd.DataFrame(table))],
        [figure],
    )


def compare_models(studies: StudyResults) -> Subsection:
    tables, sentences, ranks_by_task, statistics_by_task = [], [], {}, {}
    for name, task in _MODEL_COMPARISONS.items():
        ds = relabel_datasets(studies[name])
        ranks = ranks_by_task[task] = run_friedman_test(ResultGrid(ds))
        statistics_by_task[task] = _summarize_trainers(ds).assign(rank=ranks["mean_rank"].to_series())
        rows = statistics_by_task[task].sort_values("rank", kind="stable")
        critical_difference = float(ranks["critical_difference"])
        worse_count = (rows["rank"] - rows["rank"].iloc[0] >= critical_difference).sum()
        sentences.append(
            f"{task}: “{rows.index[0]}” has the best mean rank; {worse_count} of the other {len(rows) - 1} "
            "rank significantly lower."
        )
        table = {
            "trainer": rows.index,
            "mean rank": [format_number(rank, ".1f") for rank in rows["rank"]],
            "median error, relative to the best": rows["relative_error"].map(format_ratio),
            "diverged or failed trials": rows["missing_trials"].astype(str),
        }
        tables.append(Table(task, pd.DataFrame(table)))
        tables.append(Table(f"{task}: test scores", _build_score_table(ds), html_only=True))
    return Subsection(
        "How do both methods compare with each other, and with scikit-learn?",
        " ".join(sentences),
        f"The same splits for all, {_format_trial_count(ds)}, without Forest. Nothing is tuned: every model "
        "has its defaults, and every network the papers' hidden size, which for scikit-learn's MLP is far "
        "below its own default on most datasets. MLPRegressor gets standardized targets, as backprop does. "
        "“linear” is LogisticRegression or Ridge. A trainer with diverged trials ranks last on that dataset.",
        tables,
        [figures.build_rank_figure(ranks_by_task), figures.build_fit_time_figure(statistics_by_task)],
    )


def _summarize_trainers(ds: xr.Dataset) -> pd.DataFrame:
    """Return each trainer's `relative_error`, `missing_trials` and `milliseconds` per fit, over datasets."""
    rows = summarize_configurations(ds)
    fold_counts = rows["dataset"].map(ds["n_folds"].to_series())
    rows["log_time"] = np.log(1000 * summarize_configurations(ds, "fit_seconds")["mean"] / fold_counts)
    rows["relative_error"] = rows["mean"] / rows.groupby("dataset")["mean"].transform("min")
    rows["missing_trials"] = ds.sizes["trial"] - rows["n"]
    aggregations = {"log_time": "mean", "relative_error": "median", "missing_trials": "sum"}
    statistics = rows.groupby("trainer", sort=False).agg(aggregations)
    return statistics.assign(milliseconds=np.exp(statistics["log_time"]))


def _build_score_table(ds: xr.Dataset) -> pd.DataFrame:
    rows = summarize_configurations(ds)
    rows["score"] = [
        f"{score} {formatting.format_missing_trials(row)}".strip()
        for score, row in zip(format_means(rows), rows.itertuples(), strict=True)
    ]
    table = rows.pivot(index="dataset", columns="trainer", values="score")
    return table.reindex(index=rows["dataset"].unique(), columns=rows["trainer"].unique()).reset_index()
