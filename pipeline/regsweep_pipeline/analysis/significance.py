"""Student's t distribution, and the correction of p-values for multiple comparisons."""

import numpy as np
lazy from scipy import special

from regsweep_pipeline.analysis.grid import Array
from regsweep_pipeline.errors import InputError


def compute_critical_value(degrees_of_freedom: Array, level: float) -> Array:
    """Return the half-width of a two-sided t interval at `level`, in standard errors."""
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, but is {level}.")
    return np.asarray(special.stdtrit(degrees_of_freedom, (1 + level) / 2))


@np.errstate(all="ignore")
def run_t_test(mean: Array, variance: Array, degrees_of_freedom: Array) -> Array:
    """Return the two-sided p-value for a true mean of 0, given the `variance` of `mean`."""
    statistic = np.where((mean == 0) & (variance == 0), 0, mean / np.sqrt(variance))
    return np.asarray(2 * special.stdtr(degrees_of_freedom, -np.abs(statistic)))


@np.errstate(all="ignore")
def add_variances(*components: tuple[Array, Array | float]) -> tuple[Array, Array]:
    """Sum pairs of a variance and its degrees of freedom, by the Welch-Satterthwaite equation."""
    total = sum(variance for variance, _ in components)
    denominator = sum(variance**2 / np.maximum(freedom, 1) for variance, freedom in components)
    return np.asarray(total), np.where(total == 0, components[0][1], total**2 / denominator)


def adjust_holm(p_values: Array, family_size: int = 0) -> Array:
    """Apply Holm's correction, for a family of at least `family_size` tests. NaN stays NaN."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    factors = max(family_size, len(order)) - np.arange(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * factors), 1)
    return adjusted
