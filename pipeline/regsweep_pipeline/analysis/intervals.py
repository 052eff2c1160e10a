"""Confidence intervals that stay inside a metric's range.

A metric with two bounds gets Wilson's interval, on an effective number of rows. With one bound, such as the
MSE, a low mean comes with a low standard error, so the interval is skewed away from that bound.
"""

import numpy as np

from regsweep_pipeline.analysis.estimate import Estimate
from regsweep_pipeline.analysis.grid import Array, DatasetBlock
from regsweep_pipeline.analysis.metrics import Metric
from regsweep_pipeline.analysis.significance import compute_critical_value

# The least coefficient of variation assumed for the rows' losses: for the MSE, that of normal residuals.
MIN_LOSS_VARIATION, MIN_SQUARED_ERROR_VARIATION = 0.5, 2**0.5
# A bound is inferred from at least this many scores, or for a loss from any number.
MIN_SCORES_FOR_BOUND = 5


@np.errstate(all="ignore")
def compute_mean_interval(
    block: DatasetBlock, metric: Metric, estimate: Estimate, level: float
) -> tuple[Array, Array]:
    """Return the lower and upper limits for each configuration's mean."""
    mean, variance = estimate.mean, estimate.variance
    lower, upper = get_value_range(block, metric, estimate)
    if not metric.held_out:
        half_width = compute_critical_value(estimate.degrees_of_freedom, level) * np.sqrt(variance)
        return np.maximum(mean - half_width, lower), np.minimum(mean + half_width, upper)

    # Equal scores, such as no error in any fold, are still computed on a sample of rows.
    row_count, step = block.tested_row_count, _estimate_row_effect(block, metric)
    is_constant = variance <= (1e-12 * mean) ** 2
    critical = compute_critical_value(np.where(is_constant, 1 / step, estimate.degrees_of_freedom), level)
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)

    span = upper - lower
    proportion = (mean - lower) / span
    effective_count = (proportion * (1 - proportion) + step) / (variance / span**2 + step**2)
    weight = critical**2 / np.minimum(effective_count, row_count)
    center = (proportion + weight / 2) / (1 + weight)
    radius = np.sqrt(weight * proportion * (1 - proportion) + weight**2 / 4) / (1 + weight)

    distance = np.abs(mean - np.where(has_lower, lower, np.where(has_upper, upper, 0)))
    variation = MIN_SQUARED_ERROR_VARIATION if metric.name == "test_mse" else MIN_LOSS_VARIATION
    min_variance = (has_lower | has_upper | is_constant) * (variation * distance) ** 2 / row_count
    half_width = critical * np.sqrt(np.maximum(variance, min_variance))
    relative_width = np.where((distance > 0) & (has_lower | has_upper), half_width / distance, 0)
    near = np.where(relative_width > 0, -distance * np.expm1(-relative_width), half_width)
    far = half_width * (1 + 2 * relative_width)

    is_bounded = has_lower & has_upper
    low = np.where(is_bounded, lower + span * (center - radius), mean - np.where(has_lower, near, far))
    high = np.where(is_bounded, lower + span * (center + radius), mean + np.where(has_lower, far, near))
    return np.clip(low, lower, mean), np.clip(high, mean, upper)


@np.errstate(all="ignore")
def compute_difference_interval(metric: Metric, estimate: Estimate, level: float) -> tuple[Array, Array]:
    """Return the limits for each paired difference, which exclude 0 where the t-test rejects it."""
    half_width = compute_critical_value(estimate.degrees_of_freedom, level) * np.sqrt(estimate.variance)
    span = metric.value_range[1] - metric.value_range[0]
    return np.maximum(estimate.mean - half_width, -span), np.minimum(estimate.mean + half_width, span)


def get_value_range(block: DatasetBlock, metric: Metric, estimate: Estimate) -> tuple[Array, Array]:
    """Return each configuration's bounds: those declared, or else those of 0 and 1 that its scores obey."""
    lower, upper = (np.full(block.size, bound) for bound in metric.value_range)
    if metric.is_output or np.isfinite(metric.value_range).any():
        return lower, upper
    minimum = np.fmin(estimate.units.minimum, estimate.mean)
    maximum = np.fmax(estimate.units.maximum, estimate.mean)
    has_evidence = estimate.units.n >= MIN_SCORES_FOR_BOUND
    is_positive = (minimum >= 0) & (has_evidence | (metric.sign > 0))
    is_negative = (maximum <= 0) & (minimum < 0) & (has_evidence | metric.name.startswith("neg_"))
    is_classification = block.get_metadata("task") == "classification"
    is_fraction = (maximum <= 1) & ((metric.sign < 0) | (is_classification & is_positive & has_evidence))
    return np.where(is_positive, 0, lower), np.where(is_negative, 0, np.where(is_fraction, 1, upper))


def _estimate_row_effect(block: DatasetBlock, metric: Metric) -> float:
    """Return the most that one test row can change a proportion, such as F1 by its first true positive."""
    if metric.name in ("test_error", "accuracy"):
        return 1 / block.tested_row_count
    return min((2 if metric.is_pooled else 1) / block.smallest_class_size, 1)
