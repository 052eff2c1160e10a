"""How far the configurations of one dataset moved between two runs, and whether chance explains it.

Another CPU rounds differently, and training can amplify that until a fit differs as much as one from another
seed. Such noise has no direction, so a paired test tells it from a shift. New rows do move all trials in one
direction, so after a change of the data a score is tested against its sampling error instead.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from regsweep_pipeline.analysis.estimate import Method, approximate_row_variance, estimate_mean
from regsweep_pipeline.analysis.grid import Array, DatasetBlock
from regsweep_pipeline.analysis.metrics import Metric
from regsweep_pipeline.analysis.moments import Moments
from regsweep_pipeline.analysis.significance import add_variances, run_t_test
from regsweep_pipeline.status import Status

# At the usual 5%, a nightly run would raise a false alarm every three weeks.
ALARM_LEVEL = 0.01
ROUNDING_TOLERANCE = 1e-6  # relative; arbitrary, but far above float64's noise and below what a table shows
_CROSS_CPU_TOLERANCE = 1e-3  # float32 models can have a systematic rounding difference above the other
_DETERMINISTIC_SPLITS = ("fixed", "loo", "forward", "splitter")
LOST_SHARE = "lost_share"  # the share of trials that diverged or failed
# The share of a score's variance that is counted as new even if both tables have the same rows.
_MIN_RESAMPLED_SHARE = 0.1
# The share of a score's variance that refitting is taken to add where repeated trials cannot measure it.
_REFIT_VARIANCE_SHARE = 0.3

type TestResults = list[tuple[str, Array]]  # a variable's name, and a p-value for each configuration


@dataclass(frozen=True)
class Selection:
    """The configurations of one run's block that the other run has too."""

    block: DatasetBlock
    indices: Array

    def read_variable(self, name: str, trials: slice, extra_dim: str | None = None) -> Array:
        return np.asarray(self.block.read_variable(name, trials, extra_dim)[self.indices])


@dataclass
class _PairedMoments:
    """One variable over the trials that both runs have."""

    before: Moments = field(default_factory=Moments)
    after: Moments = field(default_factory=Moments)
    change: Moments = field(default_factory=Moments)
    is_unequal: Any = False
    has_moved: Any = False  # by more than rounding

    def add(self, old: Array, new: Array) -> None:
        self.before.add(old)
        self.after.add(new)
        self.change.add(new - old)
        is_unequal = (old != new) & ~(np.isnan(old) & np.isnan(new))
        is_close = np.isclose(old, new, ROUNDING_TOLERANCE, 1e-20, equal_nan=True)
        self.is_unequal |= is_unequal.reshape(len(old), -1).any(-1)
        self.has_moved |= ~is_close.reshape(len(old), -1).all(-1)

    @property
    def is_constant(self) -> Array:
        """Whether, in each run, every trial gave the same value."""
        old, new = (np.sqrt(run.variance) > 1e-9 * np.abs(run.mean) for run in (self.before, self.after))
        return ~(old | new)


@np.errstate(all="ignore")
def measure_movement(
    before: Selection, after: Selection, is_edited: Array, has_noise: bool, row_overlap: float | None
) -> dict[str, Any]:
    """Compare two runs' configurations, and return columns of the diff.

    `is_edited` marks those whose data, code or parameters changed. For the others, if the CPU or the seed
    changed (`has_noise`), a difference counts only if it repeats over independent trials or folds.
    `row_overlap` is the fraction of rows that the runs share, or None if the table is unchanged.
    """
    metric = after.block.get_metric()
    if metric.name not in before.block.grid.metrics:
        metric = after.block.get_metric("test")
    if metric.name not in before.block.grid.metrics:  # a function's outputs have changed
        metric = after.block.get_metric("fit_seconds")
    pairs, folds = _collect_pairs(before, after, metric)
    is_noisy = has_noise & ~is_edited
    if row_overlap is None:
        results = _test_same_rows(after.block, metric, pairs, folds, is_edited, is_noisy)
    else:
        results = [(metric.name, _test_new_rows(before, after, metric, row_overlap))]
        results += [(LOST_SHARE, _run_paired_test(pairs[LOST_SHARE].change, 0.5))]
    results += [(LOST_SHARE, np.where(~is_noisy & (np.abs(pairs[LOST_SHARE].change.mean) == 1), 0, np.nan))]

    names = np.array([name for name, _ in results], dtype=object)
    has_moved = np.array([pairs[name].has_moved & (name != "fit_seconds") for name in names])
    p_values = np.where(has_moved, [p_value for _, p_value in results], np.nan)
    p_values = np.minimum(p_values * (~np.isnan(p_values)).sum(0), 1)  # Bonferroni's, per configuration
    # Show the strongest evidence, or the primary metric if it moved and leads to the same verdict.
    strongest = np.where(has_moved, np.nan_to_num(p_values, nan=1.0), np.inf).argmin(0)
    primary = np.flatnonzero(names == metric.name)
    agrees = (p_values[primary] < ALARM_LEVEL).any(0) == (p_values < ALARM_LEVEL).any(0)
    shown = np.where((pairs[metric.name].has_moved & agrees) | ~has_moved.any(0), primary[0], strongest)
    positions = np.arange(len(after.indices))
    compared = [pair for name, pair in pairs.items() if name != "fit_seconds"]
    variables = [*compared, *([folds] if folds else []), *_pair_array_outputs(before, after)]
    return {
        "n": pairs[LOST_SHARE].change.n,
        "is_unequal": np.any([variable.is_unequal for variable in variables], axis=0),
        "has_moved": np.any([variable.has_moved for variable in variables], axis=0),
        "metric": names[shown],
        "before": np.array([pairs[name].before.mean for name in names])[shown, positions],
        "after": np.array([pairs[name].after.mean for name in names])[shown, positions],
        "p_value": np.fmin.reduce(p_values),
    }


def _collect_pairs(
    before: Selection, after: Selection, metric: Metric
) -> tuple[dict[str, _PairedMoments], _PairedMoments | None]:
    """Pair every shared variable by trial, and `metric` also by fold if the runs have the same folds."""
    sides = before, after
    names = [name for name in after.block.grid.metrics if name in before.block.grid.metrics]
    names = [name for name in names if name != "fit_seconds" or name == metric.name]
    pairs = {name: _PairedMoments() for name in (*names, LOST_SHARE)}
    fold_variable = metric.fold_variable if before.block.fold_count == after.block.fold_count > 1 else None
    folds = _PairedMoments()
    larger = max(before.block, after.block, key=lambda block: block.size)
    for trials in larger.iter_trial_slices(larger.fold_count):
        status = np.array([side.read_variable("status", trials) for side in sides])
        has_run = np.isin(status, (Status.OK, Status.DIVERGED, Status.FAILED)).all(0)
        pairs[LOST_SHARE].add(*np.where(has_run, status != Status.OK, np.nan))
        pairs[LOST_SHARE].is_unequal |= (has_run & (status[0] != status[1])).any(-1)
        is_ok = (status == Status.OK).all(0)
        for name in names:
            pairs[name].add(*(np.where(is_ok, side.read_variable(name, trials), np.nan) for side in sides))
        if fold_variable:
            scores = (side.read_variable(fold_variable, trials, "fold").swapaxes(1, 2) for side in sides)
            folds.add(*(np.where(is_ok[:, None], each, np.nan) for each in scores))
    return pairs, folds if fold_variable else None


def _pair_array_outputs(before: Selection, after: Selection) -> Iterator[_PairedMoments]:
    """Pair the functions' arrays, which are not tested but can show that a result is not identical."""
    sides = before, after
    for name, shape in after.block.grid.array_outputs.items():
        if name not in before.block.grid.array_outputs:
            continue
        pair = _PairedMoments()
        if before.block.grid.array_outputs[name] != shape:
            pair.is_unequal = pair.has_moved = np.ones(len(after.indices), bool)
        for trials in () if np.any(pair.has_moved) else after.block.iter_trial_slices(math.prod(shape)):
            is_ok = np.all([side.read_variable("status", trials) == Status.OK for side in sides], axis=0)
            arrays = (side.block.read_array(name, trials)[side.indices] for side in sides)
            pair.add(*(np.where(is_ok[..., None], each, np.nan).swapaxes(1, 2) for each in arrays))
        yield pair


def _test_same_rows(
    block: DatasetBlock,
    metric: Metric,
    pairs: dict[str, _PairedMoments],
    folds: _PairedMoments | None,
    is_edited: Array,
    is_noisy: Array,
) -> TestResults:
    """Test every variable over trials, and the scores also over folds and test rows."""
    row_count = block.partition_sizes[1] * block.fold_count
    min_trial_count = 2 if block.get_metadata("split") in _DETERMINISTIC_SPLITS else 5  # not a coincidence
    is_deterministic = np.all([pair.is_constant for pair in pairs.values()], axis=0) & ~is_noisy
    is_deterministic &= pairs[LOST_SHARE].change.n >= min_trial_count

    results: TestResults = []
    for name, pair in pairs.items():
        tolerance = np.where(is_noisy, _CROSS_CPU_TOLERANCE, ROUNDING_TOLERANCE) * np.abs(pair.before.mean)
        resolution = np.maximum(_get_resolution(block, name, row_count), tolerance)
        p_value = np.where(is_noisy & pair.is_constant, np.nan, _run_paired_test(pair.change, resolution))
        results.append((name, np.where(is_deterministic, 0, p_value)))
        if name == metric.name and folds:
            results.append((name, _run_paired_test(Moments().add(folds.change.mean), resolution)))
        if name == block.get_metric("test").name:
            row_variance = approximate_row_variance(name, pair.before.mean, row_count)
            row_variance += approximate_row_variance(name, pair.after.mean, row_count)
            trial_variance = np.nan_to_num(pair.change.variance_of_mean), pair.change.n - 1.0
            p_value = run_t_test(pair.change.mean, *add_variances((row_variance, row_count), trial_variance))
            results.append((name, np.where(is_edited, p_value, np.nan)))
    return results


def _test_new_rows(before: Selection, after: Selection, metric: Metric, row_overlap: float) -> Array:
    """Test whether the score moved further than between two overlapping samples of one population."""
    means, components = [], []
    for side in (before, after):
        block = side.block
        estimate = estimate_mean(block, block.get_metric(metric.name))
        trials = estimate.samples.trials
        # A row's loss is shared only if the row is, and for a local learner its neighbor too.
        resampled_share = max(1 - row_overlap**2, _MIN_RESAMPLED_SHARE)
        if estimate.method is Method.ROWS or block.get_metadata("split") in ("forward", "splitter"):
            resampled_share = 1  # the test rows may all be among the new ones
        is_measured = (trials.n > 1) & (estimate.method is Method.RESAMPLED)
        share = np.minimum(resampled_share + np.where(is_measured, 0, _REFIT_VARIANCE_SHARE), 1)
        trial_variance = np.where(is_measured, trials.variance_of_mean * (1 - share), 0)
        means.append(estimate.mean[side.indices])
        components += [
            ((estimate.variance * share)[side.indices], estimate.degrees_of_freedom[side.indices]),
            (trial_variance[side.indices], trials.n[side.indices] - 1.0),
        ]
    variance, freedom = add_variances(*components)
    resolution = _get_resolution(after.block, metric.name, after.block.tested_row_count)
    return run_t_test(means[1] - means[0], np.maximum(variance, resolution**2), freedom)


def _get_resolution(block: DatasetBlock, name: str, row_count: float) -> float:
    """Return a variable's smallest step. A few trials that each move by one step are no evidence."""
    is_score = name.endswith("_error") or name in block.grid.ds.attrs["metrics"]
    if is_score and block.get_metadata("task") in ("classification", "multilabel"):
        return 1 / row_count
    fold_step = 1 / block.fold_count
    return {LOST_SHARE: 0.5, "epochs": 1, "stopped_at_goal": fold_step, "stopped_flat": fold_step}.get(
        name, 0
    )


def _run_paired_test(change: Moments, resolution: Array | float) -> Array:
    return run_t_test(change.mean, np.maximum(change.variance, resolution**2) / change.n, change.n - 1.0)
