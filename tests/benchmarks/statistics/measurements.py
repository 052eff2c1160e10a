"""Error rates of regsweep's analysis on simulated studies.

To keep the analysis fast, independent studies are packed into one dataset, each as a trainer of its own.
"""

from dataclasses import replace

import numpy as np
from scipy import stats

from regsweep_data.rows import Rows
from regsweep_data.sketch import compute_row_sketch
from regsweep_pipeline.analysis.diff import diff_runs
from regsweep_pipeline.analysis.estimate import estimate_mean
from regsweep_pipeline.analysis.grid import ResultGrid
from regsweep_pipeline.analysis.intervals import compute_mean_interval
from regsweep_pipeline.analysis.leaders import compare_with_leader, select_corrected_best
from regsweep_pipeline.analysis.movement import ALARM_LEVEL
from regsweep_pipeline.analysis.ranks import compute_friedman_p_value
from regsweep_pipeline.analysis.summary import summarize_metric
from tests.benchmarks.statistics.learners import METRICS
from tests.benchmarks.statistics.studies import score_tables, simulate_studies
from tests.pipeline.analysis.snapshots import DIMS, add_baseline, add_metric, make_snapshot

METRIC_ATTRS = {
    "f1": {"valid_min": 0, "valid_max": 1},
    "balanced_accuracy": {"valid_min": 0, "valid_max": 1},
    "roc_auc": {"valid_min": 0, "valid_max": 1, "pooled": 0},
    "r2": {"valid_max": 1},
    "neg_mean_absolute_error": {"valid_max": 0},
}
PER_STUDY = ("block", "trainer")
FRIEDMAN_DATASET_COUNT = 12
APPENDED_ROW_COUNT = 20
DIFF_BATCH_SIZE = 50  # studies that share one pair of row sketches


def build_snapshot(scenario, scores, trial_count=None, extra_metrics=True):
    """Return the first trials of simulated studies as a snapshot, with the variables that a run stores."""
    trials = np.arange(trial_count or scenario.trial_count) % scores["trial"].shape[2]
    pooled, folds = (scores[name][None, :, :, trials].astype(float) for name in ("trial", "fold"))
    study_count, setting_count = pooled.shape[1:3]
    ds = make_snapshot(
        folds[..., 0],
        trainers={str(study): {"variant": range(setting_count)} for study in range(study_count)},
        task=scenario.task,
        split=scenario.split_kind,
        sizes=scores["sizes"][0].astype(float),
        n_rows=scenario.row_count,
        n_outputs=2,
    )
    ds = add_baseline(ds, scenario.positive_share)
    if "train" in scores:
        ds["train_error"].data = ds["train_mse"].data = scores["train"][None, :, :, trials].astype(float)
    jackknife_dims = (*DIMS[:3], "jackknife")
    if scenario.split_kind == "fixed":
        ds["jackknife_score"] = jackknife_dims, scores["jackknife"][None, ..., 0].astype(float)
    for index, name in enumerate(METRICS[scenario.task][1:] if extra_metrics else (), start=1):
        attrs = {"greater_is_better": 1, **METRIC_ATTRS[name]}
        ds = add_metric(ds, name, ds.fold_score.copy(data=folds[..., index]), **attrs)
        ds[name].data = pooled[..., index]
        # ROC AUC is undefined on a fold that lacks a class.
        has_small_folds = np.isnan(folds[0, :, :, 0, :, 3 if scenario.task == "classification" else 1]).any(
            -1
        )
        is_stored = has_small_folds * attrs.get("pooled", 1) | (scenario.fold_count == 1)
        jackknife = np.where(is_stored[..., None], scores["jackknife"][..., index].astype(float), np.nan)
        ds[f"jackknife_{name}"] = jackknife_dims, jackknife[None]
    return ds


def measure_comparisons(scenario, study_count, seed, trial_counts):
    """Yield rates for each metric and number of trials. Settings 0 and 1 are equal, and 2 is worse."""
    scores = simulate_studies(scenario, study_count, seed)
    references = np.arange(study_count).repeat(3) * 3
    for trial_count in trial_counts:
        [block] = ResultGrid(build_snapshot(scenario, scores, trial_count)).blocks
        for index, name in enumerate(METRICS[scenario.task]):
            values = scores["trial"][:, :2, :, index].astype(float)
            if np.isnan(values).mean() > 0.05:  # planning refuses a metric that the folds cannot define
                continue
            metric, rates = block.get_metric(name), {"metric": name, "trials": trial_count}
            for prefix, calibrated in (("", True), ("corrected_t_", False)):
                p_values = estimate_mean(block, metric, references, calibrated=calibrated).compute_p_value()
                _, false_positives, power = (p_values < 0.05).reshape(-1, 3).mean(0)
                rates |= {f"{prefix}false_positives": false_positives, f"{prefix}power": power}
            estimate = estimate_mean(block, metric)
            low, high = (limit[::3] for limit in compute_mean_interval(block, metric, estimate, 0.95))
            is_covered = (low <= np.nanmean(values)) & (np.nanmean(values) <= high)
            yield rates | {"coverage": is_covered[~np.isnan(estimate.mean[::3])].mean()}


def measure_selection(scenario, study_count, seed):
    """Return the errors of selecting among all but the last two settings, which serve as other trainers."""
    scores = simulate_studies(scenario, study_count, seed)
    ds = build_snapshot(scenario, scores, extra_metrics=False)
    grid = ResultGrid(ds.isel(setting=slice(-2)))
    summary = summarize_metric(grid)
    best = select_corrected_best(grid, summary, PER_STUDY)
    means, signals = ds.test_error.mean("trial").values[0], np.array(scenario.signals)
    true_means = np.array([means[:, signals == signal].mean() for signal in signals])
    truth = true_means[best.index % (len(signals) - 2)]
    is_behind = compare_with_leader(grid, summary, PER_STUDY).groupby("trainer")["is_behind"].any()
    rates = {
        "truth": truth.mean(),
        "bias": (best["mean"] - truth).mean(),
        "corrected_bias": (best["corrected_mean"] - truth).mean(),
        "coverage": ((best["corrected_low"] <= truth) & (truth <= best["corrected_high"])).mean(),
        "behind": is_behind.mean(),
    }
    # Each Friedman test draws its datasets from the same pool of studies.
    rng = np.random.default_rng(seed)
    draws = [rng.choice(study_count, FRIEDMAN_DATASET_COUNT, replace=False) for _ in range(study_count)]
    for name, column in (("friedman", "corrected_mean"), ("uncorrected_friedman", "mean")):
        ranks = stats.rankdata(np.column_stack([best[column], means[:, -2:]]), axis=1)
        rates[name] = np.mean([compute_friedman_p_value(ranks[draw]) < 0.05 for draw in draws])
    return rates


def draw_table_versions(row_count, study_count, rng):
    """Return tables whose label is the sign of two inputs' sum plus noise, and four later versions."""
    inputs = rng.normal(size=(study_count, 1, 2, 2 * row_count))
    labels = inputs.sum((1, 2)) + 0.5 * rng.normal(size=(study_count, 2 * row_count)) > 0
    original, grown, new = slice(row_count), slice(row_count + APPENDED_ROW_COUNT), slice(row_count, None)
    is_flipped = rng.random((study_count, row_count)).argsort() < 0.15 * row_count
    shuffled = inputs[..., original].copy()
    shuffled[:, :, 0] = rng.permuted(shuffled[:, :, 0], axis=-1)
    versions = {
        "original": (inputs[..., original], labels[:, original]),
        f"{APPENDED_ROW_COUNT} rows appended": (inputs[..., grown], labels[:, grown]),
        "a new sample": (inputs[..., new], labels[:, new]),
        "15% of labels flipped": (inputs[..., original], labels[:, original] ^ is_flipped),
        "an input shuffled": (shuffled, labels[:, original]),
    }
    return {name: (x.copy(), y.astype(float, order="C")) for name, (x, y) in versions.items()}


def measure_alarms(scenario, study_count, seed):
    """Return the share of diffs that report a shift, after each kind of change to the table."""
    rng, alarms = np.random.default_rng([seed, *repr(scenario).encode()]), {}
    for _ in range(study_count // DIFF_BATCH_SIZE):
        snapshots = {}
        for name, (inputs, targets) in draw_table_versions(scenario.row_count, DIFF_BATCH_SIZE, rng).items():
            scores = score_tables(scenario, inputs, targets, scenario.trial_count, rng)
            # One trainer with a setting for each study, since matching configurations is slow per trainer.
            scores |= {key: scores[key].swapaxes(0, 1) for key in scores.keys() - {"sizes"}}
            ds = build_snapshot(replace(scenario, row_count=targets.shape[1]), scores, extra_metrics=False)
            ds.attrs["fingerprints"]["datasets"]["iris"]["data"] = name
            sketch = compute_row_sketch(Rows.from_numeric_arrays(inputs[0, 0].T, targets[0]))
            snapshots[name] = ds.assign_attrs(row_sketches={"iris": sketch})
        original = snapshots.pop("original")
        for name, ds in snapshots.items():
            alarms.setdefault(name, []).extend(
                diff_runs(original, ds).configurations["p_value"] < ALARM_LEVEL
            )
    return {name: np.mean(values) for name, values in alarms.items()}
