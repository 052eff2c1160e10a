"""From a dataset's table in a study to loaded datasets, one for each point of its axes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from regsweep_core.protocol import DataShape, Params
from regsweep_data import loading
from regsweep_data.dataset import DataError, Dataset
from regsweep_pipeline.errors import InputError, prefix_errors
from regsweep_pipeline.hashing.source import CodeDependencies
from regsweep_pipeline.hashing.versions import get_evaluation_code
from regsweep_pipeline.study import axes
from regsweep_pipeline.study.axes import Axis, Choice
from regsweep_pipeline.study.schema import Study
lazy from regsweep_pipeline.study.generators import load_generator

_NESTED_TABLES = ("split", "params")  # their own keys may be axes


@dataclass(frozen=True)
class DatasetGrid:
    """A dataset's table, divided into fixed values and axes. A nested key has a path like `split.folds`."""

    label: str
    fixed: Mapping[str, Any]
    axes: Mapping[str, tuple[Any, ...]]

    def iter_points(self) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
        """Yield each dataset's label, swept values and options."""
        for point in axes.iter_grid_points(self.axes):
            options: dict[str, Any] = (
                {} if "generator" in {*self.fixed, *self.axes} else {"source": self.label}
            )
            for path, value in {**self.fixed, **point}.items():
                table, _, key = path.partition(".")
                if table in _NESTED_TABLES and key:
                    options.setdefault(table, {})[key] = value
                else:
                    options[path] = value
            swept = {_get_last_key(path): value for path, value in point.items()}
            yield (f"{self.label}({axes.format_point(swept)})" if swept else self.label), swept, options


@dataclass(frozen=True)
class ResolvedDataset:
    """One loaded dataset."""

    label: str
    family: str  # the label of its table in the study
    swept: Mapping[str, Any]
    params: Params
    data: Dataset
    code: CodeDependencies  # of any generator, and of splitting, preprocessing and scoring
    options: Mapping[str, Any] = field(repr=False)  # may hold credentials

    @property
    def shape(self) -> DataShape:
        metadata = self.data.metadata
        return DataShape(
            metadata.train_row_count,
            metadata.input_count,
            metadata.output_count,
            metadata.task != "regression",
        )

    def get_key_components(self) -> dict[str, Any]:
        return {
            "data": self.data.content_hash,
            "protocol": dict(self.data.protocol),
            **self.code.get_key_components(),
        }


def parse_dataset_grid(label: str, table: Mapping[str, Any]) -> DatasetGrid:
    fixed, swept = {}, {}
    for path, entry in _flatten_table(table):
        with prefix_errors(path):
            value = _parse_option(path, entry, "generator" in table)
            if isinstance(value, Choice):
                raise InputError("cannot be chosen here: `choose` belongs in a trainer's table.")
            if isinstance(value, Axis):
                swept[path] = axes.sort_axis_values(value.values)
            else:
                fixed[path] = value
    return DatasetGrid(label, fixed, dict(sorted(swept.items(), key=lambda item: _get_last_key(item[0]))))


def load_datasets(study: Study, grids: Sequence[DatasetGrid]) -> Iterator[ResolvedDataset]:
    """Validate the options of every dataset, and only then load the data."""
    points = {}
    for grid in grids:
        with prefix_errors(f"{study.file}: [datasets.{grid.label}]", DataError):
            for label, swept, options in grid.iter_points():
                params = options.pop("params", {})
                if label in points:
                    raise InputError(f'makes a dataset "{label}", and so does another table.')
                if "generator" not in options:
                    loading.check_dataset_options(options)
                elif "source" in options:
                    raise InputError('sets both "source" and "generator". Keep one.')
                points[label] = (grid.label, swept, params, options)
    code = get_evaluation_code()
    cache: dict[Any, Any] = {}  # datasets that differ only in their protocol share one read
    for label, (family, swept, params, options) in points.items():
        with prefix_errors(f"{study.file}: [datasets.{family}]", DataError):
            if "generator" in options:
                data, generator_code = load_generator(options, study.folder)
            else:
                data, generator_code = loading.load_dataset(options, study.folder, cache), None
        all_code = code | generator_code if generator_code else code
        yield ResolvedDataset(label, family, swept, params, data, all_code, options)


def _get_last_key(path: str) -> str:
    return path.rpartition(".")[2]


def _flatten_table(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, entry in table.items():
        if key in _NESTED_TABLES and isinstance(entry, Mapping):
            yield from ((f"{key}.{nested_key}", value) for nested_key, value in entry.items())
        elif key == "params":
            raise InputError("params must be a table, such as { hidden_units = 7 }.")
        else:
            yield key, entry


def _parse_option(path: str, entry: Any, has_generator: bool) -> Any:
    if has_generator and path in ("missing", "rescale", "test"):  # not options here, but its parameters
        return axes.parse_value(entry)
    if path in ("source", "test") and not isinstance(entry, list):
        return entry  # possibly a DataFrame or arrays, which must not be converted
    return axes.canonicalize_value(entry) if path in loading.LIST_OPTIONS else axes.parse_value(entry)
