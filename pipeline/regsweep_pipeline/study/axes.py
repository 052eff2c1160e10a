"""What a value in a study means: one value, an axis of values, or values to choose from."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from regsweep_data.redaction import redact_credentials
from regsweep_data.suggestions import suggest_name
from regsweep_pipeline import limits
from regsweep_pipeline.errors import InputError

INNER_FOLDS = 5
_RANGE_KEYS = ("start", "stop", "step", "count", "log")
_KEYS = (*_RANGE_KEYS, "value", "none", "choose", "folds", "distribution", "use")


@dataclass(frozen=True)
class Axis:
    """Values that are each evaluated separately."""

    values: tuple[Any, ...]


@dataclass(frozen=True)
class Choice:
    """Values of which inner cross-validation selects one."""

    values: tuple[Any, ...]
    folds: int


def parse_value(entry: Any) -> Any:
    """Return an Axis, a Choice, or a single value."""
    if isinstance(entry, list | range | np.ndarray):
        limits.check_limit(len(entry), limits.MAX_AXIS_VALUES, "values")
        if len(entry) == 0:
            raise InputError("is an empty list: give at least one value.")
        return Axis(tuple(canonicalize_value(value) for value in entry))
    if not isinstance(entry, Mapping):
        return canonicalize_value(entry)
    if "choose" in entry:
        check_keys(entry, ("choose", "folds"))
        axis, folds = parse_value(entry["choose"]), entry.get("folds", INNER_FOLDS)
        if not isinstance(axis, Axis) or not isinstance(folds, int) or folds < 2:
            raise InputError("must look like { choose = [1, 2, 3] }, with `folds` at least 2 if given.")
        return Choice(axis.values, folds)
    if "distribution" in entry:
        raise InputError("is a distribution, which only a trainer's parameter can be, with `sample_count`.")
    if "use" in entry:
        raise InputError('can name an object only for an estimator, as { use = "package.module:Name" }.')
    if entry.keys() & set(_RANGE_KEYS):
        check_keys(entry, _RANGE_KEYS)
        return Axis(_expand_range(entry))
    if not is_literal_marker(entry):
        for key in entry:
            if key not in _KEYS:
                raise InputError(
                    f'has no key "{key}".{suggest_name(str(key), _KEYS)} '
                    "To pass a table as it is, write { value = { ... } }."
                )
        raise InputError("must be { value = ... } or { none = true }, with no other key.")
    return canonicalize_value(entry)


def is_literal_marker(entry: Mapping[str, Any]) -> bool:
    return entry.keys() == {"value"} or entry == {"none": True}


def canonicalize_value(entry: Any) -> Any:
    """Return a single value in its canonical form."""
    if isinstance(entry, np.generic):
        entry = entry.item()
    if isinstance(entry, float):
        return float(f"{entry:.15g}") + 0.0  # 0.1 + 0.2 is 0.3, and -0.0 is 0.0
    if isinstance(entry, list | tuple):
        return tuple(canonicalize_value(item) for item in entry)
    if isinstance(entry, Mapping):
        if is_literal_marker(entry):
            return canonicalize_value(entry.get("value"))
        return {key: canonicalize_value(value) for key, value in entry.items()}
    return entry


def format_value(value: Any) -> str:
    """Format a value for a label or a coordinate."""
    if type(value) in (int, float):  # the usual case, of which a large search has millions
        return str(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}={format_value(item)}" for key, item in value.items()) + "}"
    if callable(value) and hasattr(value, "__name__"):
        return str(value.__name__)
    return redact_credentials(" ".join(str(value).split()))


def identify_value(value: Any) -> str:
    """Return text that is equal for values that read the same, in whatever order their dicts' keys are."""
    return format_value(_sort_keys(value))


def _sort_keys(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _sort_keys(value[key]) for key in sorted(value, key=str)}
    return tuple(map(_sort_keys, value)) if isinstance(value, tuple) else value


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def sort_axis_values(values: Iterable[Any]) -> tuple[Any, ...]:
    """Drop duplicates and sort, so that neither the order nor the spelling in the file matters."""
    values_by_text: dict[str, Any] = {}
    for value in values:
        if is_number(value) and math.isnan(value):
            raise InputError("has nan among its values.")
        existing = values_by_text.setdefault(identify_value(value), value)
        if existing is not value and existing != value:
            raise InputError(f"has two different values that both read {format_value(value)}.")
    return tuple(sorted(values_by_text.values(), key=_make_sort_key))


def iter_grid_points(axes: Mapping[str, tuple[Any, ...]]) -> Iterator[dict[str, Any]]:
    """Yield every point of a grid, the last axis changing fastest."""
    for values in itertools.product(*axes.values()):
        yield dict(zip(axes, values, strict=True))


def count_grid_points(axes: Mapping[str, tuple[Any, ...]]) -> int:
    return math.prod(len(values) for values in axes.values())


def format_point(point: Mapping[str, Any]) -> str:
    return ", ".join([f"{name}={format_value(value)}" for name, value in point.items()])


def _make_sort_key(value: Any) -> tuple[Any, ...]:
    if is_number(value):
        return (0, value, format_value(value))
    if isinstance(value, tuple):
        return (1, len(value), [_make_sort_key(item) for item in value])
    return (2, format_value(value))


def check_keys(table: Mapping[str, Any], keys: tuple[str, ...]) -> None:
    for key in table:
        if key not in keys:
            raise InputError(f'has no key "{key}".{suggest_name(str(key), keys)}')


def _expand_range(table: Mapping[str, Any]) -> tuple[Any, ...]:
    numbers = {key: canonicalize_value(value) for key, value in table.items() if key != "log"}
    log = table.get("log", False)
    has_count, has_step = (numbers.keys() == {"start", "stop", key} for key in ("count", "step"))
    is_finite = all(is_number(value) and math.isfinite(value) for value in numbers.values())
    if not (is_finite and isinstance(log, bool) and (has_count or (has_step and not log))):
        raise InputError(
            "must be { start, stop, step }, { start, stop, count } or { start, stop, count, log = true }, "
            "with finite numbers."
        )
    start, stop = Decimal(str(numbers["start"])), Decimal(str(numbers["stop"]))
    values = (
        _expand_by_step(start, stop, Decimal(str(numbers["step"])))
        if has_step
        else _expand_by_count(start, stop, numbers["count"], log)
    )
    floats = [canonicalize_value(float(value)) for value in values]
    is_integral = all(isinstance(value, int) for value in numbers.values()) and all(
        v.is_integer() for v in floats
    )
    return tuple(map(int, floats)) if is_integral else tuple(floats)


def _expand_by_step(start: Decimal, stop: Decimal, step: Decimal) -> list[Decimal]:
    if step == 0 or (stop - start) / step < 0:
        raise InputError(f"never gets from {start} to {stop} in steps of {step}.")
    count = int((stop - start) / step) + 1
    limits.check_limit(count, limits.MAX_AXIS_VALUES, "values")
    return [start + index * step for index in range(count)]


def _expand_by_count(start: Decimal, stop: Decimal, count: float, log: bool) -> list[Decimal]:
    if count != int(count) or count < 2:
        raise InputError(f"has count = {count}: it must be an integer of at least 2.")
    limits.check_limit(int(count), limits.MAX_AXIS_VALUES, "values")
    if log and start * stop <= 0:
        raise InputError("has log = true, so `start` and `stop` must have the same sign and not be 0.")
    interval_count = int(count) - 1
    if log:
        return [
            start * (stop / start) ** (Decimal(index) / interval_count) for index in range(interval_count + 1)
        ]
    return [
        (start * (interval_count - index) + stop * index) / interval_count
        for index in range(interval_count + 1)
    ]
