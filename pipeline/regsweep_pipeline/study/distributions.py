"""The numeric distributions of a random search, as quantile functions."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from regsweep_core.protocol import FloatArray
from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.study import axes
from regsweep_pipeline.study.axes import Axis

_KEYS_BY_DISTRIBUTION = {
    "uniform": ("low", "high"),
    "loguniform": ("low", "high"),
    "integer": ("low", "high", "log"),
    "categorical": ("values",),
}
# Rounding keeps labels short, and hides the last bits of `exp`, which would give each CPU type other keys.
_SIGNIFICANT_DIGITS = 7
_PROBE_QUANTILES = np.sqrt([0.0002, 0.05, 0.3, 0.6, 0.98])  # irrational, so no continuous quantile is round


@dataclass(frozen=True)
class Distribution:
    quantile_function: Callable[[FloatArray], FloatArray]
    is_integer: bool
    bounds: tuple[float, float] = (-math.inf, math.inf)

    def compute_values(self, quantiles: FloatArray) -> list[Any]:
        """Return the values at `quantiles`, which are in the open interval (0, 1)."""
        values = self.quantile_function(quantiles)
        if self.is_integer:
            return [int(value) for value in np.floor(values).clip(*self.bounds).tolist()]
        low, high = self.quantile_function(_PROBE_QUANTILES[[0, -1]])
        # A range such as 1000 to 1001 spends its first digits on what all values have in common.
        common_digits = math.log10(max(abs(low), abs(high)) / (high - low)) if high > low else 0
        digits = min(_SIGNIFICANT_DIGITS + max(int(common_digits), 0), 15)
        return list(_round_significant(values, digits).clip(*self.bounds).tolist())


def is_distribution_table(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "distribution" in entry


def parse_distribution(table: Mapping[str, Any]) -> Distribution | Axis:
    """Parse a table such as { distribution = "uniform", low = 0, high = 1 }. Categories are an Axis."""
    name = str(table["distribution"])
    if name not in _KEYS_BY_DISTRIBUTION:
        raise InputError(f'has no distribution "{name}".{suggest_name(name, _KEYS_BY_DISTRIBUTION)}')
    axes.check_keys(table, ("distribution", *_KEYS_BY_DISTRIBUTION[name]))
    if name == "categorical":
        if not isinstance(axis := axes.parse_value(table.get("values")), Axis):
            raise InputError('must look like { distribution = "categorical", values = ["a", "b"] }.')
        return axis

    low, high = (axes.canonicalize_value(table.get(key)) for key in ("low", "high"))
    is_integer, is_log = name == "integer", table.get("log", name == "loguniform")
    if not (all(axes.is_number(bound) and abs(bound) < 1e300 for bound in (low, high)) and low < high):
        raise InputError(f"needs finite numbers with low < high, but has low = {low} and high = {high}.")
    if is_integer and not all(bound == int(bound) and abs(bound) < 2**53 for bound in (low, high)):
        raise InputError(f"needs integers below 2^53 as low and high, but has {low} and {high}.")
    if not isinstance(is_log, bool):
        raise InputError(f"has log = {axes.format_value(is_log)}: it must be true or false.")
    if is_log and low <= 0:
        raise InputError(f"is sampled on a log scale, so low must be above 0, not {low}.")
    start, stop = float(low), float(high + is_integer)  # an integer is the floor, so `high` is included
    if is_log:
        start, stop = math.log(start), math.log(stop)

    def compute_quantiles(quantiles: FloatArray) -> FloatArray:
        values = start + quantiles * (stop - start)
        return np.exp(values) if is_log else values

    return Distribution(compute_quantiles, is_integer, (low, high))


def convert_scipy_distribution(candidate: Any) -> Distribution | None:
    """Convert a distribution of either SciPy interface. Return None for any other object."""
    function = getattr(candidate, "ppf", None) or getattr(candidate, "icdf", None)
    if function is None:
        return None
    try:
        probes = np.asarray(function(_PROBE_QUANTILES), float)
    except (TypeError, ValueError) as error:
        raise InputError(f"is a distribution that cannot be sampled: {error}.") from None
    if probes.shape != _PROBE_QUANTILES.shape or not np.isfinite(probes).all():
        raise InputError("is a distribution without finite quantiles. Check its parameters.")
    return Distribution(function, is_integer=bool(not (probes % 1).any() and abs(probes).max() < 2**53))


def _round_significant(values: FloatArray, digits: int) -> FloatArray:
    exponents = digits - 1 - np.floor(np.log10(np.maximum(np.abs(values), 1e-290)))
    multiplier, divisor = 10.0 ** np.maximum(exponents, 0), 10.0 ** np.maximum(-exponents, 0)
    return np.asarray(np.round(values * multiplier / divisor) * divisor / multiplier + 0.0)
