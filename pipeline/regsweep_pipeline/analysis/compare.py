"""Paired comparisons of configurations within each dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import stats

from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.analysis.estimate import Method, estimate_mean
from regsweep_pipeline.analysis.formatting import canonicalize_label
from regsweep_pipeline.analysis.grid import Array, DatasetBlock, ResultGrid
from regsweep_pipeline.analysis.intervals import compute_difference_interval
from regsweep_pipeline.analysis.metrics import Metric
from regsweep_pipeline.analysis.significance import adjust_holm
from regsweep_pipeline.analysis.summary import (
    build_summary_frame,
    check_direction,
    rank_if_directed,
    summarize_metric,
)
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.status import Status

TESTS = ("auto", "corrected_t", "t", "wilcoxon", "kruskal")
_RANK_TEST_LABELS = {"wilcoxon": "Wilcoxon signed-rank over trials", "kruskal": "Kruskal-Wallis over trials"}


def compare_settings(
    grid: ResultGrid,
    baseline: Mapping[str, Any],
    metric: str | None = None,
    test: str = "auto",
    level: float = 0.95,
) -> pd.DataFrame:
    """Return a row for each configuration, with its paired difference from its baseline and a p-value."""
    if test not in TESTS:
        raise InputError(f'There is no test "{test}".{suggest_name(test, (*TESTS, "friedman"))}')
    summary = summarize_metric(grid, metric)
    ranked = rank_if_directed(summary)
    is_eligible = _match_baseline(grid, baseline)
    keys = grid.format_labels([name for name in ("trainer", *grid.trainer_axes) if name not in baseline])
    names = (grid.configurations["trainer"] + " " + grid.configurations["setting"]).str.strip().to_numpy()
    block_columns = []
    for block in grid.blocks:
        order = ranked.index[ranked["block"] == block.index].to_numpy() - block.rows.start
        eligible = order[is_eligible[block.rows][order]]
        references, family_size = _assign_references(order, eligible, keys[block.rows], bool(baseline))
        if family_size and len(eligible) > 1:  # the best of several was selected
            check_direction(summary)
        columns = _compare_block(block, block.get_metric(metric), references, test, level)
        columns["p_holm"] = adjust_holm(columns["p_value"], family_size)
        block_columns.append(columns | {"baseline": names[block.rows][references]})
    return build_summary_frame(grid, block_columns)


def _match_baseline(grid: ResultGrid, baseline: Mapping[str, Any]) -> Array:
    """Return a mask of the configurations that have all of the baseline's labels."""
    is_match = np.ones(len(grid.configurations), dtype=bool)
    axes = ["trainer", *grid.trainer_axes]
    for name, requested in baseline.items():
        if name not in axes:
            raise InputError(f'The baseline names "{name}", which is not an axis.{suggest_name(name, axes)}')
        codes, values = pd.factorize(grid.flatten_variable(name))
        labels, label = [canonicalize_label(value) for value in values], canonicalize_label(requested)
        if label not in labels:
            hint = suggest_name(requested, filter(None, labels))
            raise InputError(f"No setting has {name} = {label}, so that cannot be the baseline.{hint}")
        is_match &= codes == labels.index(label)
    if not is_match.any():
        raise InputError(f"No one setting has all of the baseline's values, {dict(baseline)}.")
    return is_match


def _assign_references(order: Array, eligible: Array, keys: Array, match_keys: bool) -> tuple[Array, int]:
    """Pair each configuration in `order` with the eligible one that has its key, or else with the first.

    Also return the number of pairs that could have been tested if the first was used, and otherwise 0.
    """
    references = np.arange(len(keys))
    if not len(eligible):
        return references, 0
    by_key = dict(zip(keys[eligible], eligible, strict=True)) if match_keys else {}
    references[order] = [by_key.get(key, eligible[0]) for key in keys[order]]
    if all(key in by_key for key in keys[order]):
        return references, 0
    eligible_pair_count = 0 if match_keys else len(eligible) * (len(eligible) - 1) // 2
    return references, len(eligible) * (len(order) - len(eligible)) + eligible_pair_count


@np.errstate(all="ignore")
def _compare_block(
    block: DatasetBlock, metric: Metric, references: Array, test: str, level: float
) -> dict[str, Any]:
    is_independent, calibrated = block.get_metadata("split") == "fresh", test != "corrected_t"
    over_trials = Method.INDEPENDENT if is_independent else Method.TRIALS
    estimate = estimate_mean(
        block, metric, references, over_trials if test == "t" else None, calibrated=calibrated
    )
    low, high = compute_difference_interval(metric, estimate, level)
    is_reference = references == np.arange(block.size)
    columns: dict[str, Any] = {
        "difference": estimate.mean,
        "low": np.where(is_reference, estimate.mean, low),
        "high": np.where(is_reference, estimate.mean, high),
        "effect_size": np.where(estimate.mean == 0, 0, estimate.mean / np.sqrt(estimate.units.variance)),
        "p_value": estimate.compute_p_value(),
        **estimate.counts,
        "metric": metric.name,
        "test": estimate.method.format_label(calibrated),
        "approximate": estimate.method.is_approximate,
    }
    if test in _RANK_TEST_LABELS:
        columns |= _run_rank_test(block, metric, references, test)
        columns |= {"test": _RANK_TEST_LABELS[test], "approximate": not is_independent}
    return columns | {"p_value": np.where(is_reference, np.nan, columns["p_value"])}


def _run_rank_test(block: DatasetBlock, metric: Metric, references: Array, test: str) -> dict[str, Any]:
    trials = slice(None)  # ranking needs every trial at once
    scores = block.read_finished(metric.name, trials, block.read_variable("status", trials) == Status.OK)
    run_test = _run_kruskal_test if test == "kruskal" else _run_wilcoxon_test
    columns = {"p_value": np.array(list(map(run_test, scores, scores[references], strict=True)))}
    return columns | {"p_overall": _run_kruskal_test(*scores)} if test == "kruskal" else columns


def _run_kruskal_test(*scores: Array) -> float:
    samples = [row[~np.isnan(row)] for row in scores if not np.isnan(row).all()]
    if len(samples) < 2:
        return np.nan
    return float(stats.kruskal(*samples).pvalue) if np.ptp(np.concatenate(samples)) else 1.0


def _run_wilcoxon_test(scores: Array, reference_scores: Array) -> float:
    differences = scores - reference_scores
    differences = differences[~np.isnan(differences)]
    if not differences.any():
        return 1.0 if len(differences) else np.nan
    # Rounding to float32 restores the ties that the subtraction broke in the last bits.
    return float(stats.wilcoxon(differences.astype(np.float32)).pvalue)
