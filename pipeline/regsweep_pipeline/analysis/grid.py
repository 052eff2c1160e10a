"""A flat view of any results: the root Dataset, a trainer's group, a selection or a stack of runs.

A configuration is one dataset, trainer and setting. A block is the configurations of one dataset in one run:
they share their splits, so their trials are paired. Variables are read one slice of trials at a time.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.analysis.formatting import format_value, is_applicable
from regsweep_pipeline.analysis.metrics import Metric, describe_metric
from regsweep_pipeline.errors import InputError

Array = NDArray[Any]
SLICE_VALUE_COUNT = 1 << 20  # values read at once: 8 MB, and a few temporaries of that size
_NON_METRIC_PREFIXES = (
    *("status", "failure", "train_curve", "test_curve"),
    *("fold_", "chosen_", "baseline_", "jackknife_"),
)


def _broadcast_variable(variable: xr.Variable[Any, Any], sizes: Mapping[str, int]) -> Array:
    return np.asarray(variable.to_base_variable().set_dims(sizes))  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class DatasetBlock:
    """The configurations of one dataset in one run."""

    grid: ResultGrid
    indexers: Mapping[str, int]  # its index along `run` and `dataset`
    rows: slice  # its rows in the grid's frames

    def get_metadata(self, name: str, default: Any = None) -> Any:
        """Return a coordinate of this dataset, or `default`, if that is given and the snapshot lacks it."""
        if default is not None and name not in self.grid.ds.coords:
            return default
        return self.grid.flatten_variable(name)[self.rows.start]

    @property
    def size(self) -> int:
        return int(self.rows.stop - self.rows.start)

    @property
    def index(self) -> int:
        return int(self.rows.start // self.size)

    @property
    def fold_count(self) -> int:
        return int(np.fmax(self.get_metadata("n_folds"), 1))  # NaN where a stacked run lacks the dataset

    def get_metric(self, name: str | None = None) -> Metric:
        """Look up a metric, by default the primary one. "test" and "train" mean the error or the MSE."""
        kind = "mse" if self.get_metadata("task") == "regression" else "error"
        if name is None and is_applicable(primary := self.get_metadata("primary_metric", "")):
            name = primary
        if self.get_metadata("task") == "function" and name in ("test", "train"):
            name = name if name in self.grid.metrics else self.get_metadata("primary_metric")
        elif name in (None, "test", "train"):
            name = f"{name or 'test'}_{kind}"
        name = next((known for known in self.grid.metrics if unquote(known) == name), str(name))
        if name not in self.grid.metrics:
            raise InputError(f'The results have no metric "{name}".{suggest_name(name, self.grid.metrics)}')
        return describe_metric(self.grid.ds, name, f"test_{kind}")

    def iter_trial_slices(self, depth: int = 1) -> Iterator[slice]:
        """Yield slices of whole chunks of trials, for variables with `depth` values per trial."""
        chunk_size = self.grid.chunks.get("trial", 1)
        step = max(SLICE_VALUE_COUNT // (self.size * depth) // chunk_size, 1) * chunk_size
        return (slice(start, start + step) for start in range(0, self.grid.trial_count, step))

    def read_variable(self, name: str, trials: slice, extra_dim: str | None = None) -> Array:
        """Return a variable on (configuration, trial), and on `extra_dim` if that is given."""
        last_dims = ("trial", extra_dim) if extra_dim else ("trial",)
        variable = self._load_slice(name, trials)
        sizes = {dim: self.grid.ds.sizes[dim] for dim in self.grid.inner_dims}
        sizes |= {dim: variable.sizes.get(dim, 1) for dim in last_dims}
        return _broadcast_variable(variable, sizes).reshape(self.size, *(sizes[dim] for dim in last_dims))

    def read_array(self, name: str, trials: slice) -> Array:
        """Return one of the grid's `array_outputs` on (configuration, trial, element)."""
        variable = self._load_slice(name, trials)
        return variable.values.reshape(self.size, variable.sizes.get("trial", 1), -1)

    def read_finished(self, name: str, trials: slice, is_ok: Array, extra_dim: str | None = None) -> Array:
        """Read a variable, with NaN for each trial where `is_ok` is false."""
        mask = is_ok[..., None] if extra_dim else is_ok
        return np.where(mask, self.read_variable(name, trials, extra_dim), np.nan)

    @cached_property
    def partition_sizes(self) -> tuple[float, float]:
        """The mean number of rows in a training part, and in a test part."""
        is_function = self.get_metadata("task") == "function"
        for trials in () if is_function else self.iter_trial_slices(self.fold_count):
            train, test = (self._load_slice(f"fold_{part}_size", trials).values for part in ("train", "test"))
            if (is_known := test > 0).any():
                return float(train[is_known].mean()), float(test[is_known].mean())
        return math.nan, math.nan

    @property
    def test_share(self) -> float:
        """The fraction of the dataset's rows in one test part."""
        train_size, test_size = self.partition_sizes
        return test_size / max(train_size + test_size, float(self.get_metadata("n_rows")))

    @property
    def test_train_ratio(self) -> float:
        """The size of a test part, relative to all the other rows, from which `train_size` may sample."""
        return self.test_share / (1 - self.test_share)

    @property
    def tested_row_count(self) -> float:
        """The expected number of distinct rows that a configuration is tested on, over all trials."""
        per_trial, split = self.partition_sizes[1] * self.fold_count, self.get_metadata("split")
        if split == "fresh":
            return per_trial * self.grid.trial_count
        row_count = self.partition_sizes[1] / self.test_share
        if split == "holdout":
            return float(row_count * (1 - (1 - self.test_share) ** self.grid.trial_count))
        return min(per_trial, row_count)

    @property
    def smallest_class_size(self) -> float:
        """An estimate of `tested_row_count` in the smallest class, exact for two classes."""
        if self.get_metadata("task") != "classification":
            return self.tested_row_count
        class_count = max(self.get_metadata("n_outputs"), 2)
        share = np.fmin(self.baseline_error / (class_count - 1), 1 / class_count)
        return float(np.maximum(self.tested_row_count * share, 1))

    @cached_property
    def baseline_error(self) -> float:
        """The error of predicting the most frequent class in the first trials, or NaN if it is not stored."""
        if "baseline_error" not in self.grid.ds.variables:
            return math.nan
        errors = self._load_slice("baseline_error", next(self.iter_trial_slices())).values
        return math.nan if np.isnan(errors).all() else float(np.nanmean(errors))

    def _load_slice(self, name: str, trials: slice) -> xr.Variable[Any, Any]:
        """Load a whole chunk of datasets and cache it, since the next blocks need the rest."""
        chunk_size = self.grid.chunks.get("dataset", 1)
        chunk_index, offset = divmod(self.indexers.get("dataset", 0), chunk_size)
        indexers = {
            **self.indexers,
            "dataset": slice(chunk_index * chunk_size, (chunk_index + 1) * chunk_size),
            "trial": trials,
            "fold": slice(self.fold_count if chunk_size == 1 else None),
        }
        cache = self.grid.slice_cache
        if name not in cache or cache[name][0] != indexers:
            variable = self.grid.get_variable(name).isel(indexers, missing_dims="ignore")
            # Synchronous, so that a Dask client that happens to be connected is not used.
            cache[name] = indexers, variable.compute(scheduler="synchronous")
        return cache[name][1].isel(dataset=offset, fold=slice(self.fold_count), missing_dims="ignore")


class ResultGrid:
    """The configurations of a Dataset, in the order of its flattened dimensions."""

    def __init__(self, ds: xr.Dataset) -> None:
        self.ds = ds
        status = self.get_variable("status")
        if not status.size:
            raise InputError("The selection is empty: it has no trials to analyze.")
        self.outer_dims = [dim for dim in ("run", "dataset") if dim in status.dims]
        self.inner_dims = [str(dim) for dim in status.dims if dim not in (*self.outer_dims, "trial")]
        self.sizes = {dim: ds.sizes[dim] for dim in (*self.outer_dims, *self.inner_dims)}
        self.trial_count = ds.sizes.get("trial", 1)
        self.chunks: Mapping[str, int] = status.encoding.get("preferred_chunks", {})
        self.slice_cache: dict[str, tuple[Any, xr.Variable[Any, Any]]] = {}  # each variable's last slice
        self._flattened: dict[str, Array] = {}

    def get_variable(self, name: str) -> xr.Variable[Any, Any]:
        if name not in self.ds.variables:
            raise InputError(
                f'The analysis needs "{name}", which this Dataset lacks. '
                "Select from the whole results, without `drop=True`."
            )
        return self.ds.variables[name]

    def flatten_variable(self, name: str) -> Array:
        """Return a coordinate's value for every configuration."""
        if name not in self._flattened:
            values = _broadcast_variable(self.get_variable(name), self.sizes).ravel()
            self._flattened[name] = values.astype(object) if values.dtype.kind in "TU" else values
        return self._flattened[name]

    @cached_property
    def blocks(self) -> Sequence[DatasetBlock]:
        size = math.prod(self.sizes[dim] for dim in self.inner_dims)
        positions = np.ndindex(*(self.sizes[dim] for dim in self.outer_dims))
        indexers = (dict(zip(self.outer_dims, position, strict=True)) for position in positions)
        return [
            DatasetBlock(self, indexer, slice(index * size, (index + 1) * size))
            for index, indexer in enumerate(indexers)
        ]

    @cached_property
    def metrics(self) -> list[str]:
        """The variables with one value per trial."""
        dims = set(self.ds.variables["status"].dims)
        extra_metrics = [*self.ds.attrs.get("metrics", ()), *self.ds.attrs.get("outputs", ())]
        return [
            name
            for name in map(str, self.ds.data_vars)
            if set(self.ds.variables[name].dims) == dims
            and (name in extra_metrics or not name.startswith(_NON_METRIC_PREFIXES))
        ]

    @cached_property
    def array_outputs(self) -> dict[str, tuple[int, ...]]:
        """The functions' outputs that are arrays, with their shapes in one trial."""
        depth = self.ds.variables["status"].ndim
        variables = {
            n: self.ds.variables[n] for n in self.ds.attrs.get("outputs", ()) if n in self.ds.variables
        }
        return {name: variable.shape[depth:] for name, variable in variables.items() if variable.ndim > depth}

    @cached_property
    def trainer_axes(self) -> list[str]:
        swept = dict.fromkeys(name for names in self.ds.attrs.get("axes", {}).values() for name in names)
        return [name for name in swept if name in self.ds.coords]

    def is_sampled(self, rows: pd.DataFrame) -> Array:
        """Return which rows of a summary belong to a random search."""
        return rows["trainer"].isin(self.ds.attrs.get("sampled_trainers", ())).to_numpy()

    def find_varying_axes(self, rows: pd.DataFrame, names: Sequence[str]) -> list[str]:
        """Return those of `names` that have several values in a summary's `rows`, with the most first."""
        distinct = {name: pd.unique(self.flatten_variable(name)[rows.index]) for name in names}
        sizes = {name: np.sum(pd.notna(values) & (values != "")) for name, values in distinct.items()}
        return sorted((name for name in names if sizes[name] > 1), key=lambda name: -sizes[name])

    def read_parameter(self, name: str, index: pd.Index[int]) -> Array:
        """Return some configurations' values: as numbers if only other trainers made the coordinate text."""
        values = self.flatten_variable(name)[index]
        if values.dtype == object:
            with suppress(ValueError):
                return np.where(values == "", np.nan, values).astype(float)
        return values

    @cached_property
    def dataset_axes(self) -> list[str]:
        return [name for name in self.ds.attrs.get("dataset_axes", ()) if name in self.ds.coords]

    @cached_property
    def configurations(self) -> pd.DataFrame:
        """One row for each configuration: its labels, and the index of its block."""
        run = ["run"] if "run" in self.outer_dims else []
        labels = {name: self.flatten_variable(name) for name in (*run, "dataset", "trainer")}
        if "setting_label" in self.ds.coords:
            labels["setting"] = self.flatten_variable("setting_label")
        else:
            labels["setting"] = self.format_labels(self.trainer_axes)
        frame = pd.DataFrame(labels, dtype=object).fillna("")
        frame["block"] = np.arange(len(frame)) // self.blocks[0].size
        return frame

    def format_labels(self, axes: Sequence[str]) -> Array:
        """Format each configuration's values on `axes`, as in `alpha=0.004, hidden_units=7`."""
        labels, codes = np.array([""], dtype=object), np.zeros(math.prod(self.sizes.values()), dtype=int)
        for name in axes:  # format each distinct combination once
            axis_codes, values = pd.factorize(self.flatten_variable(name), use_na_sentinel=False)
            parts = np.array(
                [f"{name}={format_value(v)}" if is_applicable(v) else "" for v in values], dtype=object
            )
            codes, pairs = pd.factorize(codes * len(values) + axis_codes)
            prefix, suffix = labels[pairs // len(values)], parts[pairs % len(values)]
            labels = np.where((prefix != "") & (suffix != ""), prefix + ", " + suffix, prefix + suffix)
        return labels[codes]

    def to_dataset(self, frame: pd.DataFrame, extra_coords: Mapping[str, Any]) -> xr.Dataset:
        """Reshape a frame with one row per configuration to the grid's dimensions."""

        def rename_conflicts(*names: Any) -> list[str]:
            """Append an underscore to an axis that is named like a result, such as `n` or `metric`."""
            return [f"{name}_" if name in frame or name in extra_coords else name for name in names]

        shape = tuple(self.sizes.values())
        data = {
            name: (rename_conflicts(*self.sizes), frame[name].to_numpy().reshape(shape)) for name in frame
        }
        coords = {
            rename_conflicts(name)[0]: (rename_conflicts(*coord.dims), coord.values, coord.attrs)
            for name, coord in self.ds.coords.variables.items()
            if set(coord.dims) <= set(self.sizes) and name not in ("trial", "fold", "epoch")
        }
        return xr.Dataset(data, {**coords, **extra_coords})
