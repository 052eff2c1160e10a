"""A mean, or a mean paired difference, with the variance that the dataset's protocol calls for.

Scores that share training rows are correlated, and no unbiased estimator of their mean's variance exists
(Bengio and Grandvalet, 2004). The default multiplies the variance that independent rows would give by a
factor, which was calibrated on the simulated studies of `tests/benchmarks/statistics`.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from regsweep_pipeline.analysis.grid import Array, DatasetBlock
from regsweep_pipeline.analysis.metrics import Metric
from regsweep_pipeline.analysis.moments import Moments
from regsweep_pipeline.analysis.samples import Reference, Samples, collect_samples
from regsweep_pipeline.analysis.significance import add_variances, run_t_test

# Under cross-validation a linear model needs a factor of 1.2, nearest neighbors 2 and a stump 2.4.
CROSS_VALIDATION_INFLATION = 2.4
# Lower, because no two rows are each tested on a model that was trained on the other.
FORWARD_INFLATION = 1.6
# The variance that one training row adds to a score, relative to one test row.
TRAINING_ROW_WEIGHT = 0.75
# F1 and the like move with a classifier's threshold, whose noise all folds of a table share.
THRESHOLD_INFLATION = 1.3
_THRESHOLD_INSENSITIVE_METRICS = ("test_error", "test_mse", "accuracy", "balanced_accuracy")
# Under leave-one-out, the variance that is added per squared gap between the test and training scores.
INSTABILITY_WEIGHT = 0.5


class Method(StrEnum):
    """The units whose spread an interval or a test is computed from."""

    INDEPENDENT = "t over independent trials"
    RESAMPLED = "resampled t"
    FOLDS = "t across folds"
    ROWS = "t over trials and test rows"
    TRIALS = "t over trials on the same rows"
    NONE = "none"

    @property
    def is_approximate(self) -> bool:
        return self not in (Method.INDEPENDENT, Method.RESAMPLED)

    def format_label(self, calibrated: bool) -> str:
        if calibrated and self in (Method.RESAMPLED, Method.FOLDS, Method.ROWS):
            return f"calibrated {self}"
        return f"corrected {self}" if self is Method.RESAMPLED else str(self)


@dataclass(frozen=True)
class Estimate:
    """One mean for each configuration, or for each pair of a configuration and its reference."""

    variance: Array  # of the mean
    degrees_of_freedom: Array
    method: Method
    samples: Samples

    @property
    def mean(self) -> Array:
        return self.samples.trials.mean

    @property
    def units(self) -> Moments:
        """The fold scores where they were read, and otherwise the trials' scores."""
        return self.samples.folds if self.samples.folds.n.ndim else self.samples.trials

    @property
    def counts(self) -> dict[str, Array]:
        """The trials in the mean as `n`, and the excluded ones by status."""
        return {"n": self.samples.trials.n, **self.samples.excluded_counts}

    @np.errstate(all="ignore")
    def compute_p_value(self) -> Array:
        """Test against 0. Equal differences have no t statistic, so they get the sign test."""
        is_constant = (self.variance <= (1e-12 * self.mean) ** 2) & (self.mean != 0)
        p_value = run_t_test(self.mean, self.variance, self.degrees_of_freedom)
        return np.where(is_constant, 0.5**self.degrees_of_freedom, p_value)


def select_method(block: DatasetBlock, metric: Metric, calibrated: bool = True) -> Method:
    """Choose the method from the protocol, and from the variables that the snapshot has."""
    split, trial_count = block.get_metadata("split"), block.grid.trial_count
    if split == "fresh" and (trial_count > 1 or not metric.held_out):
        return Method.INDEPENDENT
    if not metric.held_out:
        return Method.TRIALS
    if block.fold_count > 1:
        if not metric.fold_variable:
            return Method.NONE  # a t-test over trials would give about 80% false positives
        return Method.RESAMPLED if split in ("kfold", "random_splitter") else Method.FOLDS
    if split == "holdout" and trial_count > 1:
        return Method.RESAMPLED
    has_jackknife = calibrated and metric.jackknife_variable
    return Method.ROWS if has_jackknife or metric.name in ("test_error", "test_mse") else Method.NONE


@np.errstate(all="ignore")
def estimate_mean(
    block: DatasetBlock,
    metric: Metric,
    reference: Reference = None,
    method: Method | None = None,
    *,
    calibrated: bool = True,
) -> Estimate:
    """Estimate each configuration's mean, or its mean difference from `reference`.

    With `calibrated=False`, resampled splits get Nadeau and Bengio's correction and other splits get none.
    """
    method = method or select_method(block, metric, calibrated)
    read_folds = block.fold_count > 1 and method in (Method.RESAMPLED, Method.FOLDS)
    samples = collect_samples(
        block, metric, reference, read_folds=read_folds, average_folds=method is Method.FOLDS
    )
    units = samples.folds if read_folds else samples.trials
    variance, freedom = units.variance_of_mean, units.n - 1.0
    if method is Method.NONE:
        variance = np.full(block.size, np.nan)
    elif method is Method.ROWS:
        variance, freedom = _estimate_row_variance(block, metric, samples, reference is not None, calibrated)
    elif method is Method.RESAMPLED and not calibrated:
        variance = variance + units.variance * block.test_train_ratio  # Nadeau and Bengio (2003)
    elif read_folds and calibrated:
        variance, freedom = _estimate_fold_variance(block, metric, samples, method)
        if block.get_metadata("split") == "loo":
            variance = variance * _estimate_instability_factor(block, reference)
    elif method is Method.RESAMPLED:
        variance = _estimate_subsampling_variance(block, units)
    if calibrated and method not in (Method.INDEPENDENT, Method.TRIALS):
        is_classification = block.get_metadata("task") == "classification"
        if is_classification and metric.is_pooled and metric.name not in _THRESHOLD_INSENSITIVE_METRICS:
            variance = variance * THRESHOLD_INFLATION
        if reference is not None:
            minimum = _compute_min_difference_variance(block, metric, samples.trials.mean)
            variance = np.maximum(variance, minimum)
    return Estimate(variance, freedom, method, samples)


def approximate_row_variance(metric_name: str, mean: Array, row_count: float) -> Array:
    """Return the variance of `test_error` or `test_mse` between test sets of `row_count` rows."""
    if metric_name == "test_error":
        proportion = (mean * row_count + 2) / (row_count + 4)  # Agresti and Coull's, which is never 0
        return np.asarray(proportion * (1 - proportion) / (row_count + 4))
    return np.asarray(2 * mean**2 / row_count)  # for normal residuals


def _estimate_jackknife_variance(samples: Samples) -> tuple[Array, Array]:
    """Return the variance of one trial's pooled score over its test rows, or NaN without a jackknife."""
    freedom = samples.jackknife.n - 1.0
    return samples.jackknife.variance_of_mean * freedom**2, freedom


def _estimate_row_variance(
    block: DatasetBlock, metric: Metric, samples: Samples, is_paired: bool, calibrated: bool
) -> tuple[Array, Array]:
    """Add the variance over the rows of a single test set to the variance over trials."""
    variance, freedom = _estimate_jackknife_variance(samples)
    if metric.name in ("test_error", "test_mse"):
        # Without a jackknife the rows that both models get wrong are unknown, so assume independence.
        row_count, mean = block.partition_sizes[1], samples.scores.mean
        approximation = approximate_row_variance(metric.name, mean, row_count)
        if is_paired:
            approximation += approximate_row_variance(metric.name, mean - samples.trials.mean, row_count)
        is_approximated = np.isnan(variance) | (not calibrated)
        variance = np.where(is_approximated, approximation, variance)
        freedom = np.where(is_approximated, row_count, freedom)
    elif metric.name != "accuracy":  # the variance of a metric such as recall comes from one class's rows
        freedom = np.minimum(freedom, max(block.smallest_class_size - 1, 1))
    if calibrated:
        variance = variance * (1 + TRAINING_ROW_WEIGHT * block.test_train_ratio)
    trial_variance = np.nan_to_num(samples.trials.variance_of_mean)
    return add_variances((variance, freedom), (trial_variance, samples.trials.n - 1.0))


def _estimate_subsampling_variance(block: DatasetBlock, splits: Moments) -> Array:
    """Return the variance of a mean over random splits: that of the splits, and that of the table."""
    # The larger the test part, the more of the training noise the splits' variance already contains.
    inflation = CROSS_VALIDATION_INFLATION * (1 - block.test_share / 2)
    table_factor = max(inflation * block.test_share, block.test_train_ratio)
    return np.asarray(splits.variance_of_mean + splits.variance * table_factor)


def _estimate_fold_variance(
    block: DatasetBlock, metric: Metric, samples: Samples, method: Method
) -> tuple[Array, Array]:
    """Inflate the variance of one trial's mean over folds. More trials do not reduce it."""
    folds, trials, split = samples.folds, samples.trials, block.get_metadata("split")
    fold_count = folds.n / trials.n if method is Method.RESAMPLED else folds.n  # those with a score
    inflation = FORWARD_INFLATION if split == "forward" else CROSS_VALIDATION_INFLATION
    variance = inflation * folds.variance / fold_count
    if split in ("splitter", "random_splitter") and block.get_metadata("overlapping_tests", True):
        variance = np.maximum(variance, _estimate_subsampling_variance(block, folds))
    # Trials that repeat one partition, as with as many folds as groups, add no degrees of freedom.
    is_repeated = np.isclose(samples.scores.minimum, samples.scores.maximum, rtol=1e-12, atol=0)
    is_repeated &= np.isclose(trials.minimum, trials.maximum, rtol=1e-12, atol=1e-15)
    freedom = np.where(is_repeated, fold_count, np.minimum(folds.n, block.get_metadata("n_rows"))) - 1.0

    # The folds' spread says little about a pooled score that is not their mean, such as F1 on a few rows.
    if metric.is_pooled and metric.name not in ("test_error", "test_mse"):
        pooled_variance, pooled_freedom = _estimate_jackknife_variance(samples)
        is_replaced = inflation * pooled_variance > variance
        if block.partition_sizes[1] < 2:
            is_replaced = ~np.isclose(folds.mean, trials.mean, rtol=1e-6, atol=1e-12)
        variance = np.where(is_replaced, inflation * pooled_variance, variance)
        freedom = np.where(is_replaced, pooled_freedom, freedom)
    return variance, freedom


def _estimate_instability_factor(block: DatasetBlock, reference: Reference) -> Array | float:
    """Return the factor by which unstable fits raise the variance under leave-one-out.

    If two splits of a shallow tree nearly tie, omitting a row tips the tree toward the one that gets the row
    wrong. That varies between tables, and shows in no spread of folds, but only in the gap between the test
    and training scores. The gap of a model that interpolates is no sign of it, hence the minimum.
    """
    kind = "error" if block.get_metadata("task") == "classification" else "mse"
    if not {f"test_{kind}", f"train_{kind}", "fold_score"} <= block.grid.ds.variables.keys():
        return 1.0
    test_metric = block.get_metric("test")
    reference = test_metric.baseline if isinstance(reference, Metric) else reference
    folds = collect_samples(block, test_metric, reference, read_folds=True, average_folds=True).folds
    test, train = (
        collect_samples(
            block, block.get_metric(name), None, read_folds=False, average_folds=False
        ).trials.mean
        for name in ("test", "train")
    )
    gap = np.clip(test - train, 0, train)
    gap = gap - gap[reference] if isinstance(reference, np.ndarray) else gap
    ratio = INSTABILITY_WEIGHT * gap**2 / (CROSS_VALIDATION_INFLATION * folds.variance_of_mean)
    return np.asarray(1 + np.nan_to_num(ratio, posinf=0))


def _compute_min_difference_variance(block: DatasetBlock, metric: Metric, difference: Array) -> Array | float:
    """Bound the variance of a difference of proportions: the models disagree on at least that many rows."""
    if metric.value_range != (0, 1):
        return 0.0
    # A ranking metric weights the classes equally, so one row of the smallest can change it the most.
    row_count = block.tested_row_count if metric.is_pooled else 2 * block.smallest_class_size
    return np.asarray(np.abs(difference) * (1 - np.abs(difference)) / row_count)
