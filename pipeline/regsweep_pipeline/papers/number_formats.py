"""Number formats of the reproduction, at the three significant digits that the papers print."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from regsweep_pipeline.analysis import formatting

MISSING = "–"


def format_number(value: float, format_spec: str = "g") -> str:
    return MISSING if math.isnan(value) else format(value, format_spec).replace("-", "−")


def format_metric(value: float, metric: str = "") -> str:
    if metric in formatting.PERCENT_METRICS:
        return format_number(value, ".1%")
    if metric.endswith("mse") or abs(value) >= 1e6:
        return format_number(value, ".2e").replace("e−0", "e−").replace("e+0", "e").replace("e+", "e")
    return format_number(value, ",.0f" if metric == "epochs" or abs(value) >= 100 else ".3g")


def format_means(rows: pd.DataFrame) -> list[str]:
    """Format the `mean` of each row of a summary."""
    return list(map(format_metric, rows["mean"], rows["metric"], strict=True))


def format_ratio(ratio: float) -> str:
    decimals = 2 if ratio < 10 else 1 if ratio < 100 else 0
    return MISSING if math.isnan(ratio) else f"{ratio:,.{decimals}f}×"


def format_percentage_points(difference: float) -> str:
    return format_number(100 * difference, "+.1f")


def format_list(values: Iterable[float], separator: str = ", ") -> str:
    return separator.join(map(format_number, values))


def format_range(values: Iterable[float], formatter: Callable[[float], str] = format_number) -> str:
    """Format the minimum and maximum of `values`, ignoring NaN."""
    finite = [value for value in values if not math.isnan(value)] or [math.nan]
    return " to ".join(dict.fromkeys([formatter(min(finite)), formatter(max(finite))]))


def format_estimate(mean: float, low: float, high: float, formatter: Callable[[float], str]) -> str:
    return formatter(mean) + ("" if math.isnan(low) else f" ({formatter(low)} to {formatter(high)})")


def format_differences(comparison: pd.DataFrame) -> list[str]:
    """Format each row's `difference` with its interval, in percentage points for an error rate."""
    return list(map(_format_difference, comparison.itertuples()))


def _format_difference(row: Any) -> str:
    def format_signed(value: float) -> str:
        if row.metric in formatting.PERCENT_METRICS:
            return format_percentage_points(value)
        return ("+" if value > 0 else "") + format_metric(value, row.metric)

    return format_estimate(row.difference, row.low, row.high, format_signed)


def format_p_values(p_values: Iterable[float]) -> list[str]:
    return ["< 0.001" if p_value < 0.001 else format_number(p_value, ".2g") for p_value in p_values]
