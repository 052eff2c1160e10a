"""The names, coordinates and attributes of a snapshot: everything in it except the results.

The fields of these dataclasses are stored in the journal, so their names are part of the disk format.
"""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from regsweep_pipeline.evaluation.trial import SCALARS
from regsweep_pipeline.planning.task_grid import TaskGrid
from regsweep_pipeline.status import Status
from regsweep_pipeline.study import axes

DIMS = ("dataset", "trainer", "setting", "trial")
DATASET_TRIAL_DIMS = ("dataset", "trial")
_SIZES = ("fold_train_size", "fold_test_size")
_DESCRIPTIONS = {
    "train_error": ("training error", "1"),
    "test_error": ("test error", "1"),
    "train_mse": ("training MSE", "target units squared"),
    "test_mse": ("test MSE", "target units squared"),
    "epochs": ("epochs", "1"),
    "weight_norm": ("norm of the weights", "1"),
    "stopped_at_goal": ("share of folds stopped at the goal", "1"),
    "stopped_flat": ("share of folds stopped by a flat error", "1"),
    "fit_seconds": ("time to fit", "s"),
    "fold_score": ("test error or MSE of each fold", "1, or target units squared"),
    "baseline_error": ("test error of the baseline", "1"),
    "baseline_mse": ("test MSE of the baseline", "target units squared"),
    "fold_baseline_score": ("test error or MSE of the baseline in each fold", "1, or target units squared"),
    "jackknife_score": ("test error or MSE without one group of rows", "1, or target units squared"),
    "fold_train_size": ("training rows", "1"),
    "fold_test_size": ("test rows", "1"),
    "train_curve": ("training error or MSE", "1, or target units squared"),
    "test_curve": ("test error or MSE", "1, or target units squared"),
    "skipped_candidates": ("candidates that were invalid or raised in inner tuning", "1"),
    "status": ("status of the trial", "1"),
    "failure": ("index into the attribute failures, or -1", "1"),
}
_METADATA_FIELDS = {  # coordinates on `dataset`, and the fields of DatasetMetadata that they hold
    "n_rows": "row_count",
    "n_inputs": "input_count",
    "n_outputs": "output_count",
    "n_folds": "fold_count",
} | {
    name: name
    for name in ("task", "source", "split", "identity", "credit", "bayes_error", "overlapping_tests")
}
_TRAINER_COORDINATES = ("trainer", "preprocessing")
_BASELINES = {"test_error": "baseline_error", "test_mse": "baseline_mse", "fold_score": "fold_baseline_score"}
RESERVED_NAMES = (
    *DIMS,
    "status",
    "failure",
    "fold",
    "epoch",
    "jackknife",
    "run",
    "primary_metric",
    "method",
    "tolerance",
    "drop",
    "zarr.json",
)


@dataclass(frozen=True)
class Coordinate:
    dims: tuple[str, ...]
    dtype: str
    items: Any  # nested lists

    @classmethod
    def from_array(cls, dims: tuple[str, ...], values: NDArray[Any]) -> Self:
        return cls(dims, values.dtype.name, values.tolist())

    @property
    def values(self) -> NDArray[Any]:
        return np.array(self.items, self.dtype)


@dataclass(frozen=True)
class Variable:
    """A variable on `dims` and `extra`, filled from a journal column.

    Without `trainer` and `setting`, its values are equal for all of them. Without `trial`, it is trial 0's,
    and it is omitted if it is all NaN.
    """

    column: str | Sequence[str | None]  # or one per dataset, with None where the variable does not apply
    extra: tuple[str, ...]  # the dimension along the column's width, if any
    attrs: Mapping[str, Any]
    picks: Mapping[int, Sequence[float]] | None = None  # for `choice`: by trainer, each candidate's value
    dims: tuple[str, ...] = DIMS

    def get_column(self, dataset_index: int) -> str | None:
        return self.column if isinstance(self.column, str) else self.column[dataset_index]


@dataclass(frozen=True)
class Group:
    """One trainer's results on named axes or, if its settings are no grid, on the one axis `setting`."""

    name: str
    axes: dict[str, Coordinate]
    others: dict[str, Coordinate]  # in addition to the root's that are on neither `trainer` nor `setting`

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.items) for axis in self.axes.values())


@dataclass
class Schema:
    coordinates: dict[str, Coordinate] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)

    @property
    def stored_variables(self) -> dict[str, Variable]:
        """`variables`, and the fold sizes, unless the study has only functions."""
        if "fold" not in self.coordinates:
            return self.variables
        sizes = {n: Variable(n, ("fold",), get_variable_attrs(n), dims=DATASET_TRIAL_DIMS) for n in _SIZES}
        return self.variables | sizes


def get_variable_attrs(name: str) -> dict[str, Any]:
    attrs: dict[str, Any] = dict(zip(("long_name", "units"), _DESCRIPTIONS[name], strict=True))
    if name.endswith(("_error", "_mse", "_score")):
        attrs |= {"greater_is_better": 0, "valid_min": 0.0} | ({"valid_max": 1.0} if "error" in name else {})
    if name in _BASELINES:
        attrs["baseline"] = _BASELINES[name]
    if name == "status":
        attrs |= {
            "flag_values": list(map(int, Status)),
            "flag_meanings": " ".join(status.name.lower() for status in Status),
        }
    return attrs


class NameAllocator:
    """Allocates unique names that are valid directory names on any file system."""

    def __init__(self, reserved_names: Iterable[str]) -> None:
        self._used_names = set(reserved_names)

    def allocate_name(self, requested: str, is_escaped: bool = False) -> str:
        name = requested
        if not is_escaped:
            name = re.sub(r"^\.|^_(?=_)|[/\\%:*?\[]", lambda match: f"%{ord(match[0]):02X}", requested)
        name = name.encode()[:200].decode(errors="ignore")
        while name.casefold() in self._used_names:
            name += "_"
        self._used_names.add(name.casefold())
        return name


def make_schema(grid: TaskGrid) -> Schema:
    """Describe a study's snapshot, without `trial` and `epoch`, which may be long or depend on results."""
    datasets, trainers = grid.datasets, grid.trainers
    schema = Schema(_make_fixed_coordinates(grid))
    has_models = not all(trainer.is_function for trainer in trainers)
    if has_models:
        _add_score_variables(schema, grid)
    else:  # names such as `epochs` and `test_error` are then free for parameters and outputs
        del schema.coordinates["fold"]
        schema.variables["fit_seconds"] = Variable("fit_seconds", (), get_variable_attrs("fit_seconds"))
    score_names = _DESCRIPTIONS if has_models else schema.variables
    names = NameAllocator([*RESERVED_NAMES, *score_names, *schema.coordinates])
    trainer_axes = _add_coordinates(schema, names, DIMS[1:3], [trainer.points for trainer in trainers])
    dataset_axes = _add_coordinates(schema, names, DIMS[:1], [[dataset.swept] for dataset in datasets])
    params = [[trainer.select_dataset_params(dataset.params) for trainer in trainers] for dataset in datasets]
    param_names = _add_coordinates(schema, names, DIMS[:2], params)
    metrics = _add_metric_variables(schema, names, grid)
    primary_metrics = [metrics.get(name, name) for name in grid.primary_metrics.values()]
    schema.coordinates["primary_metric"] = _make_vector("dataset", primary_metrics)
    _add_choice_variables(schema, names, grid)

    for index, trainer in enumerate(trainers):
        space = trainer.parameters.space
        others = {
            n: Coordinate((), "object", schema.coordinates[n].items[index]) for n in _TRAINER_COORDINATES
        }
        if space.is_grid:
            group_axes = {
                trainer_axes[name]: Coordinate.from_array((trainer_axes[name],), _make_axis_values(values))
                for name, values in space.subgrids[0].items()
            }
        else:
            group_axes = {"setting": _make_vector("setting", range(len(space.points)))}
            labels = schema.coordinates["setting_label"].items[index][: len(space.points)]
            others["setting_label"] = Coordinate(("setting",), "object", labels)
            others |= {
                trainer_axes[name]: _make_table_coordinate(("setting",), [space.points], name)
                for name in space.names
            }
        others |= {
            name: Coordinate.from_array(DIMS[:1], schema.coordinates[name].values[:, index])
            for param, name in param_names.items()
            if any(param in row[index] for row in params)
        }
        schema.groups.append(Group(names.allocate_name(trainer.label), group_axes, others))
    groups = {trainer.label: group for trainer, group in zip(trainers, schema.groups, strict=True)}
    schema.attrs = {
        "axes": {t.label: [trainer_axes[name] for name in t.parameters.space.names] for t in trainers},
        "sampled_trainers": [trainer.label for trainer in trainers if trainer.parameters.space.sample_count],
        "groups": {label: group.name for label, group in groups.items()},
        "dataset_axes": list(dataset_axes.values()),
        "metrics": list(metrics.values()),
    }
    if any(trainer.is_function for trainer in trainers):
        schema.attrs["declared_outputs"] = asdict(grid.declared_outputs)
    return schema


def _make_fixed_coordinates(grid: TaskGrid) -> dict[str, Coordinate]:
    """Return the coordinates whose names do not come from the study."""
    metadata = [dataset.data.metadata for dataset in grid.datasets]
    by_dataset = {
        "dataset": [dataset.label for dataset in grid.datasets],
        **{name: [getattr(item, field) for item in metadata] for name, field in _METADATA_FIELDS.items()},
        "family": [dataset.family for dataset in grid.datasets],
        "classes": [json.dumps(item.classes or item.label_names, default=str) for item in metadata],
        "positive_class": [
            "" if item.positive_class is None else str(item.positive_class) for item in metadata
        ],
    }
    setting_count = grid.configuration_index.shape[2]
    labels = [list(map(axes.format_point, trainer.points)) for trainer in grid.trainers]
    labels = [row + [""] * (setting_count - len(row)) for row in labels]
    return {
        **{name: _make_vector("dataset", values) for name, values in by_dataset.items()},
        "trainer": _make_vector("trainer", [trainer.label for trainer in grid.trainers]),
        "preprocessing": _make_vector("trainer", [trainer.preprocessing for trainer in grid.trainers]),
        "setting": _make_vector("setting", range(setting_count)),
        "fold": _make_vector("fold", range(max(item.fold_count for item in metadata))),
        "setting_label": Coordinate(DIMS[1:3], "object", labels),
    }


def _make_vector(dim: str, values: Sequence[Any]) -> Coordinate:
    return Coordinate.from_array((dim,), np.array(values, object if isinstance(values[0], str) else None))


def _add_score_variables(schema: Schema, grid: TaskGrid) -> None:
    variables = schema.variables
    for name in SCALARS:
        variables[name] = Variable(name, (), get_variable_attrs(name))
    variables["fold_score"] = Variable("fold_score", ("fold",), get_variable_attrs("fold_score"))
    for score, baseline in _BASELINES.items():
        attrs = get_variable_attrs(baseline)
        variables[baseline] = Variable(baseline, variables[score].extra, attrs, dims=DATASET_TRIAL_DIMS)
    attrs = get_variable_attrs("jackknife_score")
    variables["jackknife_score"] = Variable("jackknife_score", ("jackknife",), attrs, dims=DIMS[:3])
    for name in ("train_curve", "test_curve") if grid.study.curves else ():
        variables[name] = Variable(name, ("epoch",), get_variable_attrs(name))


def _add_metric_variables(schema: Schema, names: NameAllocator, grid: TaskGrid) -> dict[str, str]:
    """Add each metric with its baseline, per trial and per fold. Return the variable names by metric name."""
    variable_names = {}
    for metric in grid.metrics:
        name = variable_names[metric.name] = names.allocate_name(metric.name)
        attrs: dict[str, Any] = {"long_name": metric.name, "units": "1", "pooled": int(metric.is_pooled)}
        if metric.greater_is_better is not None:
            attrs["greater_is_better"] = int(metric.greater_is_better)
        bounds = zip(("valid_min", "valid_max"), map(float, metric.value_range), strict=True)
        attrs |= {key: bound for key, bound in bounds if math.isfinite(bound)}
        baseline_attrs = attrs | {"long_name": f"{metric.name} of the baseline"}
        keys = grid.get_metric_keys(metric)
        for prefix, extra in (("", ()), ("fold_", ("fold",))):
            score = names.allocate_name(f"{prefix}{name}") if prefix else name
            baseline = names.allocate_name(f"{prefix}baseline_{name}")
            columns = [key and f"{prefix}{key}" for key in keys]
            schema.variables[score] = Variable(columns, extra, attrs | {"baseline": baseline})
            columns = [key and f"{prefix}baseline_{key}" for key in keys]
            schema.variables[baseline] = Variable(columns, extra, baseline_attrs, dims=DATASET_TRIAL_DIMS)
        for prefix, description in (("jackknife_", attrs), ("jackknife_baseline_", baseline_attrs)):
            variable = Variable(
                [key and f"{prefix}{key}" for key in keys], ("jackknife",), description, dims=DIMS[:3]
            )
            schema.variables[names.allocate_name(f"{prefix}{name}")] = variable
    return variable_names


def _add_choice_variables(schema: Schema, names: NameAllocator, grid: TaskGrid) -> None:
    """Add `chosen_<name>` for each parameter that inner cross-validation selects."""
    spaces = [trainer.parameters.tuning for trainer in grid.trainers]
    for name in dict.fromkeys(name for space in spaces for name in space.names):
        values = [point[name] for space in spaces for point in space.points if name in point]
        attrs: dict[str, Any] = {"long_name": f"{name} as chosen on the training rows", "units": "1"}
        codes: dict[str, int] = {}
        if not _are_exact_numbers(values):
            attrs["choices"] = list(dict.fromkeys(map(axes.format_value, values)))
            codes = {label: code for code, label in enumerate(attrs["choices"])}
        picks: dict[int, Any] = {
            index: [
                codes.get(axes.format_value(point[name]), point[name]) if name in point else math.nan
                for point in space.points
            ]
            for index, space in enumerate(spaces)
            if name in space.names
        }
        schema.variables[names.allocate_name(f"chosen_{name}")] = Variable("choice", ("fold",), attrs, picks)
    if any(trainer.is_tuned for trainer in grid.trainers):
        name = "skipped_candidates"
        schema.variables[name] = Variable(name, ("fold",), get_variable_attrs(name))


def _add_coordinates(
    schema: Schema, names: NameAllocator, dims: tuple[str, ...], table: Sequence[Sequence[Mapping[str, Any]]]
) -> dict[str, str]:
    """Add a coordinate for each key in a table of mappings, and return the coordinate names by key."""
    keys = dict.fromkeys(chain.from_iterable(chain.from_iterable(table)))
    allocated = {key: names.allocate_name(key) for key in keys}
    schema.coordinates |= {name: _make_table_coordinate(dims, table, key) for key, name in allocated.items()}
    return allocated


def _make_table_coordinate(
    dims: tuple[str, ...], table: Sequence[Sequence[Mapping[str, Any]]], key: str
) -> Coordinate:
    """Return each mapping's value of `key`. With one dimension, `table` is a single row or column."""
    is_present = np.zeros((len(table), max(map(len, table))), bool)
    for mask, row in zip(is_present, table, strict=True):
        mask[: len(row)] = [key in point for point in row]
    items = [point[key] for row in table for point in row if key in point]
    values: NDArray[Any]
    if _are_exact_numbers(items):
        is_integer = is_present.all() and all(isinstance(item, int) for item in items)
        values = np.zeros(is_present.shape, np.int64) if is_integer else np.full(is_present.shape, np.nan)
        values[is_present] = items
    else:
        values = np.full(is_present.shape, "", object)
        values[is_present] = list(map(axes.format_value, items))
    return Coordinate.from_array(dims, values if len(dims) == 2 else values.ravel())


def _make_axis_values(values: Sequence[Any]) -> NDArray[Any]:
    is_numeric = _are_exact_numbers(values) and len(set(values)) == len(values)
    if is_numeric or all(isinstance(value, bool) for value in values):
        return np.array(values)
    return np.array([axes.format_value(value) for value in values], object)


def _are_exact_numbers(values: Sequence[Any]) -> bool:
    """Return whether a float holds each value exactly, so that no two settings get the same coordinate."""
    types = set(map(type, values))
    if not all(issubclass(each, int | float) and each is not bool for each in types):
        return False
    return types == {float} or all(abs(value) < 2**53 or isinstance(value, float) for value in values)
