"""Text formatting of scores, counts and labels."""

import math
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

PERCENT_METRICS = ("train_error", "test_error", "stopped_at_goal", "stopped_flat", "lost_share")
_METRIC_TITLES = {
    "train_mse": "train MSE",
    "test_mse": "test MSE",
    "fit_seconds": "fit time (s)",
    "lost_share": "diverged or failed",
}
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]")


def is_applicable(value: Any) -> bool:
    """Return false for the NaN or "" that a coordinate holds where its axis does not apply."""
    return bool(value == value and value != "")


def format_value(value: Any) -> str:
    """Format a value of an axis, as 7 for 7.0."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def canonicalize_label(value: Any) -> str:
    """Format 2, 2.0 and "2" identically, since an axis that gains the value None becomes text."""
    with suppress(ValueError):
        return format_value(float(str(value)))
    return str(value)


def collapse_whitespace(label: Any) -> str:
    """Replace control characters, which break tables and are illegal in SVG, with spaces."""
    return _CONTROL_CHARACTERS.sub(" ", str(label))


def get_metric_title(metric: str) -> str:
    return _METRIC_TITLES.get(metric, unquote(metric).replace("_", " "))  # "val/loss" is stored escaped


def format_score(value: float, metric: str = "", sign: str = "") -> str:
    """Format a metric's value to about four significant digits. Use `sign="+"` for a difference."""
    if math.isnan(value):
        return "–"
    if metric in PERCENT_METRICS:
        return f"{value:{sign}.2%}"
    if 999.9 < abs(value) < 1e7 or value == 0:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}#.4g}"


def format_interval(low: float, high: float, metric: str = "") -> str:
    return "–" if math.isnan(low) else f"{format_score(low, metric)} to {format_score(high, metric)}"


def format_p_value(p_value: float) -> str:
    if math.isnan(p_value):
        return "no test"
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_missing_trials(row: Any) -> str:
    """List the trials that a summary row's mean excludes, as in `3 diverged, 1 failed`."""
    counts = {name: getattr(row, name) for name in ("diverged", "failed", "pending", "dropped")}
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
