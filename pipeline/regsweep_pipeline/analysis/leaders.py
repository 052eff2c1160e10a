"""The best configurations: their selection bias, their lead over the others, and over the baseline."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
lazy from scipy import special

from regsweep_pipeline.analysis import formatting
from regsweep_pipeline.analysis.estimate import CROSS_VALIDATION_INFLATION, estimate_mean
from regsweep_pipeline.analysis.grid import Array, DatasetBlock, ResultGrid
from regsweep_pipeline.analysis.metrics import Metric
from regsweep_pipeline.analysis.moments import Moments
from regsweep_pipeline.analysis.significance import adjust_holm, run_t_test
from regsweep_pipeline.analysis.summary import assign_groups, select_best, summarize_metric

SIGNIFICANCE_LEVEL = 0.05
BASELINE_NAMES = {
    "classification": "the most frequent class",
    "multilabel": "each label's most frequent value",
    "regression": "the training mean",
}
LEADER_COLUMNS = [
    *("corrected_mean", "corrected_low", "corrected_high"),
    *("baseline_mean", "baseline_p_value", "beats_baseline"),
]
# These four were calibrated on simulated studies. A contender is within 3.6 standard errors of the leader.
_CONTENDER_P_VALUE = 0.0003
_CONTENDER_INTERVAL_WIDTHS = 3  # and its gap is at most this multiple of the width of the leader's interval
# Contenders count as equal while their variance is at most this multiple of the noise, which is an estimate.
_EQUAL_VARIANCE_RATIO = 2
# The correction fades out for a leader that is an outlier among its contenders beyond this level.
_OUTLIER_LEVEL = 0.01


def compare_with_leader(
    grid: ResultGrid, summary: pd.DataFrame, per: Sequence[str] = ("block",)
) -> pd.DataFrame:
    """Add each configuration's paired comparison with the best of its group to a summary.

    The columns are `is_leader`, `difference`, its `variance`, `p_value`, `p_adjusted`, `is_behind` and
    `approximate`. Any of k configurations could have led, so Holm's correction is for all k(k - 1)/2 pairs.
    """
    groups, best = assign_groups(summary, per)
    leader_rows = summary.index.to_numpy()[best][groups]
    is_leader = leader_rows == summary.index
    difference, variance, p_value, p_adjusted = np.full((4, len(summary)), np.nan)
    approximate = np.zeros(len(summary), dtype=bool)
    for block, metric, positions, indices in _iter_blocks(grid, summary):
        references = np.arange(block.size)
        references[indices] = leader_rows[positions] - block.rows.start
        estimate = estimate_mean(block, metric, references)
        difference[positions], variance[positions] = estimate.mean[indices], estimate.variance[indices]
        p_value[positions] = estimate.compute_p_value()[indices]
        approximate[positions] = estimate.method.is_approximate
    p_value[is_leader] = np.nan
    for positions in _split_positions(groups):
        p_adjusted[positions] = adjust_holm(p_value[positions], len(positions) * (len(positions) - 1) // 2)
    return summary.assign(
        is_leader=is_leader,
        difference=difference,
        variance=variance,
        p_value=p_value,
        p_adjusted=p_adjusted,
        is_behind=(p_adjusted < SIGNIFICANCE_LEVEL) & (difference * summary["sign"] > 0),
        approximate=approximate,
    )


def select_corrected_best(
    grid: ResultGrid, summary: pd.DataFrame, per: Sequence[str] = ("block", "trainer")
) -> pd.DataFrame:
    """Return `select_best` with `corrected_mean`, and an interval that covers it and the uncorrected one."""
    best = select_best(summary, per)
    bias = np.zeros(len(best))
    if best["optimistic"].any():
        comparison = compare_with_leader(grid, summary, per)
        # A dropped setting is behind on these rows only, so it still counts, by its paired difference.
        comparison["gap"] = comparison["difference"] * comparison["sign"]
        comparison["n"] += comparison["dropped"]
        names = "gap", "n", "variance", "p_value", "is_leader"
        gap, trial_count, variance, p_value, is_leader = (comparison[name].to_numpy() for name in names)
        interval_width = (summary["high"] - summary["low"]).to_numpy()
        for group, positions in enumerate(_split_positions(assign_groups(summary, per)[0])):
            leader = positions[is_leader[positions]][0]
            rivals = positions[(trial_count[positions] == trial_count[leader]) & (positions != leader)]
            block = grid.blocks[summary["block"].iloc[leader]]
            if (metric := block.get_metric(summary["metric"].iloc[leader])).is_output:
                bias[group] = _cross_validate_selection(block, metric, summary.iloc[[leader, *rivals]])
                continue
            rivals = rivals[np.isfinite(gap[rivals]) & ~(p_value[rivals] < _CONTENDER_P_VALUE)]
            # An erratic setting is not significantly behind however poor it is, but it could not have led.
            rivals = rivals[~(gap[rivals] > _CONTENDER_INTERVAL_WIDTHS * interval_width[leader])]
            bias[group] = estimate_selection_bias(gap[rivals], variance[rivals])
    shift = np.where(best["optimistic"], bias * best["sign"], 0)
    limits = np.empty((len(best), 2))
    for _, metric, positions, _ in _iter_blocks(grid, best):
        limits[positions] = metric.value_range
    return best.assign(
        corrected_mean=best["mean"] + shift,
        corrected_low=np.maximum(best["low"] + np.minimum(shift, 0), limits[:, 0]),
        corrected_high=np.minimum(best["high"] + np.maximum(shift, 0), limits[:, 1]),
    )


@np.errstate(all="ignore")
def _cross_validate_selection(block: DatasetBlock, metric: Metric, rows: pd.DataFrame) -> float:
    """Return by how much the first row's cost is too low. A function's trials are independent, so each can
    test the setting that the other trials select.
    """
    indices, counts, costs = rows.index - block.rows.start, *rows[["n", "cost"]].to_numpy().T[..., None]
    excess = Moments()
    for trials in block.iter_trial_slices():
        values = metric.sign * block.read_variable(metric.name, trials)[indices]
        other_costs = (counts * costs - values) / (counts - 1)
        selected = np.where(np.isfinite(other_costs), other_costs, np.inf).argmin(axis=0)
        excess.add(np.take_along_axis(values, selected[None], axis=0)[0] - values[0])
    return float(excess.mean) if counts[0, 0] > 1 else np.nan


@np.errstate(all="ignore")
def estimate_selection_bias(gaps: Array, variances: Array) -> float:
    """Estimate by how much a leader's cost is too low, from its contenders' `gaps` to it and their variances.

    This is empirical Bayes shrinkage: the leader moves toward the mean of all contenders, by the share of
    their variance that sampling noise explains. Unlike a bootstrap over folds, it counts the noise that folds
    have in common, and needs no folds.
    """
    if not gaps.any():
        return 0.0
    scale = np.abs(gaps).max()  # so that squares neither overflow nor underflow
    count, gaps, noise = len(gaps) + 1, gaps / scale, np.mean(variances / scale / scale) / 2
    if not 0 < noise < np.inf:
        return 0.0 if noise == 0 else np.nan  # the results allow no test
    shrinkage = min(_EQUAL_VARIANCE_RATIO * noise / np.append(gaps, 0).var(ddof=1), 1)
    # Grubbs's test, with the others' variance pooled with two degrees of freedom of the estimated noise.
    spread = np.clip((gaps.var() * len(gaps) + 2 * noise) / count, noise / CROSS_VALIDATION_INFLATION, noise)
    outlier_p_value = count * special.ndtr(-gaps.mean() / np.sqrt(spread * count / len(gaps)))
    return float(scale * gaps.sum() / count * shrinkage * min(outlier_p_value / _OUTLIER_LEVEL, 1))


def summarize_leaders(
    grid: ResultGrid,
    metric: str | None = None,
    level: float = 0.95,
    per: Sequence[str] = ("block", "trainer"),
    *,
    summary: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Return each group's best row with LEADER_COLUMNS. Pass `summary` if it is already computed."""
    summary = summarize_metric(grid, metric, level) if summary is None else summary
    leaders = select_corrected_best(grid, summary, per)
    configuration_counts = summary["block"].value_counts()
    baseline_mean, p_value = np.full((2, len(leaders)), np.nan)
    for block, block_metric, positions, indices in _iter_blocks(grid, leaders):
        if block_metric.baseline:
            means, p_values = _compare_with_baseline(block, block_metric)
            baseline_mean[positions] = means[indices]
            p_value[positions] = np.minimum(p_values[indices] * configuration_counts[block.index], 1)
    is_better = (leaders["mean"] - baseline_mean) * leaders["sign"] < 0
    return leaders.assign(
        baseline_mean=baseline_mean,
        baseline_p_value=p_value,
        beats_baseline=is_better & (p_value < SIGNIFICANCE_LEVEL),
    )


def format_baseline_notes(leaders: pd.DataFrame) -> list[str]:
    """Return a sentence for each dataset on which no leader is significantly better than the baseline."""
    notes = []
    for _, rows in leaders[leaders["baseline_mean"].notna()].groupby("block"):
        if rows["beats_baseline"].any():
            continue
        best = rows.iloc[rows["cost"].argmin()]
        title = formatting.get_metric_title(str(best["metric"]))
        score = formatting.format_score(float(best["baseline_mean"]), str(best["metric"]))
        baseline = f"a baseline that ignores the inputs ({title} {score})"
        if best["cost"] >= best["baseline_mean"] * best["sign"]:
            notes.append(f"On {best['dataset']}, nothing beats {baseline}.")
        elif rows["baseline_p_value"].isna().all():
            notes.append(f"On {best['dataset']}, the results allow no test against {baseline}.")
        else:
            notes.append(f"On {best['dataset']}, nothing beats {baseline} by more than chance.")
    return notes


def _compare_with_baseline(block: DatasetBlock, metric: Metric) -> tuple[Array, Array]:
    """Return the baseline's mean over each configuration's trials, and the paired test's p-value."""
    estimate = estimate_mean(block, metric, metric.baseline)
    p_value = estimate.compute_p_value()
    chance_error = 1 - 1 / block.get_metadata("n_outputs")
    is_loo = block.get_metadata("split") == "loo" and block.get_metadata("task") == "classification"
    if is_loo and block.baseline_error > chance_error:
        # Leaving a row out of balanced classes makes its class the rarest, so that even guessing would win.
        error = estimate_mean(block, block.get_metric("test"))
        advantage = np.maximum(chance_error - error.mean, 0)
        p_value = np.maximum(p_value, run_t_test(advantage, error.variance, error.degrees_of_freedom))
    return estimate.samples.scores.mean - estimate.mean, p_value


def _iter_blocks(grid: ResultGrid, rows: pd.DataFrame) -> Iterator[tuple[DatasetBlock, Metric, Array, Array]]:
    """Yield each block with its metric, its positions in `rows`, and those rows' indices in the block."""
    block_indices, metric_names = rows["block"].to_numpy(), rows["metric"].to_numpy()
    for positions in _split_positions(block_indices):
        block = grid.blocks[block_indices[positions[0]]]
        indices = rows.index.to_numpy()[positions] - block.rows.start
        yield block, block.get_metric(metric_names[positions[0]]), positions, indices


def _split_positions(groups: Array) -> list[Array]:
    """Return the positions of each distinct value of `groups`, in ascending order of the values."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
