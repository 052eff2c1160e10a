"""The union of several runs' layouts, so that a merge can publish one snapshot without any study's code.

Combinations that no run covers, such as one run's trainer on another's dataset, are pending in it.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_pipeline.aggregation.layout import Layout
from regsweep_pipeline.aggregation.schema import DIMS, Coordinate, Group, Schema, Variable

# Study keys that may differ, because they do not affect what a score means.
_FREE_STUDY_KEYS = {"name", "file", "folder", "trials", "timeout", "memory_limit", "store_predictions"}
type _Position = tuple[int, ...]


class IncompatibleLayoutsError(Exception):
    """The runs cannot share a snapshot. The message names what differs."""


def combine_layouts(layouts: Sequence[Layout], get_generation: Callable[[str], str]) -> Layout:
    """Return the union of `layouts`, which are ordered from oldest to newest."""
    datasets, trainers = (_list_distinct(_get_labels(layout, dim) for layout in layouts) for dim in DIMS[:2])
    groups = {trainer: _combine_groups(trainer, layouts) for trainer in trainers}
    sizes = {"dataset": len(datasets), "trainer": len(trainers)}
    sizes["setting"] = max(math.prod(group.shape) for group in groups.values())
    indexers = [_Indexer(layout, datasets, groups) for layout in layouts]

    coordinates = _combine_coordinates(indexers, sizes)
    for index, (trainer, group) in enumerate(groups.items()):
        setting_count = math.prod(group.shape)
        is_grid = "setting" not in group.axes
        if is_grid and setting_count > 1 and "" in coordinates["setting_label"].items[index][:setting_count]:
            raise IncompatibleLayoutsError(f'the settings of "{trainer}" do not form one grid')
        for name in group.others:
            if (coordinate := coordinates[name]).dims == DIMS[:2]:
                group.others[name] = Coordinate.from_array(DIMS[:1], coordinate.values[:, index])
            elif coordinate.dims == DIMS[1:3]:
                group.others[name] = Coordinate.from_array(
                    DIMS[2:3], coordinate.values[index, :setting_count]
                )
    variables = _combine_variables(indexers, len(datasets))
    names = [name.casefold() for name in (*coordinates, *variables, *(g.name for g in groups.values()))]
    if len(set(names)) < len(names):
        raise IncompatibleLayoutsError("a label in one of them is the name of a variable in another")

    schema_attrs = _combine_attrs([layout.schema.attrs for layout in layouts])
    for trainer in trainers:  # sub-grids may set other parameters in each run
        schema_attrs["axes"][trainer] = _list_distinct(
            each.schema.attrs["axes"].get(trainer, ()) for each in layouts
        )
    attrs = _combine_attrs([layout.attrs for layout in layouts])
    attrs["study"] = _combine_studies([layout.attrs["study"] for layout in layouts], groups)
    attrs["fingerprints"] = {
        kind: _collect_equal_values(
            (item for layout in layouts for item in layout.attrs["fingerprints"][kind].items()),
            lambda label: f'the data or code of "{label}" differs',
        )
        for kind in ("datasets", "trainers")
    }
    table, outputs = _combine_configurations(indexers, sizes, list(groups.values()))
    return Layout(
        Schema(coordinates, variables, list(groups.values()), schema_attrs),
        attrs,
        table.tolist(),
        [f"{key}@{get_generation(key)}" for key in outputs],
        [(len(list(members)), names) for (_, names), members in itertools.groupby(outputs.values())],
        tuple(_list_distinct(layout.excluded_blocks for layout in layouts)),
        {label: index for layout in layouts for label, index in layout.table_indices.items()},
    )


class _Indexer:
    """Maps the positions in one layout to those in the union."""

    def __init__(self, layout: Layout, datasets: Sequence[str], groups: Mapping[str, Group]) -> None:
        self.layout = layout
        self.datasets = [datasets.index(label) for label in _get_labels(layout, "dataset")]
        self.trainers = [list(groups).index(label) for label in _get_labels(layout, "trainer")]
        self._settings = []
        for label, group in zip(_get_labels(layout, "trainer"), layout.schema.groups, strict=True):
            union = groups[label]
            indices = []
            for name, axis in _get_axes(group).items():
                positions = {value: position for position, value in enumerate(_get_axes(union)[name].items)}
                indices.append([positions[value] for value in axis.items])
            grid = np.arange(math.prod(union.shape)).reshape(union.shape)
            self._settings.append(grid[np.ix_(*indices)].ravel().tolist())

    def map_values(self, dims: tuple[str, ...], values: NDArray[Any]) -> Iterable[tuple[_Position, Any]]:
        """Yield each value with its position in the union, without the padding of `setting`."""
        for position, value in zip(np.ndindex(values.shape), values.ravel().tolist(), strict=True):
            indices = dict(zip(dims, position, strict=True))
            lookups = {"dataset": self.datasets, "trainer": self.trainers}
            if "setting" in dims:
                lookups["setting"] = self._settings[indices["trainer"]]
            if all(indices[dim] < len(lookups[dim]) for dim in dims):
                yield tuple(lookups[dim][indices[dim]] for dim in dims), value


def _get_axes(group: Group) -> Mapping[str, Coordinate]:
    """Return the values that identify a group's settings. On the axis `setting`, these are their labels."""
    return {"setting": group.others["setting_label"]} if "setting" in group.axes else group.axes


def _get_labels(layout: Layout, dim: str) -> list[str]:
    return list(layout.schema.coordinates[dim].items)


def _list_distinct[T](sequences: Iterable[Iterable[T]]) -> list[T]:
    return list(dict.fromkeys(itertools.chain.from_iterable(sequences)))


def _collect_equal_values[K, V](items: Iterable[tuple[K, V]], describe: Callable[[K], str]) -> dict[K, V]:
    """Build a dict, and raise with `describe(key)` if a key has two values."""
    collected: dict[K, V] = {}
    for key, value in items:
        if collected.setdefault(key, value) != value:
            raise IncompatibleLayoutsError(describe(key))
    return collected


def _combine_groups(trainer: str, layouts: Sequence[Layout]) -> Group:
    groups = [
        layout.schema.groups[labels.index(trainer)]
        for layout in layouts
        if trainer in (labels := _get_labels(layout, "trainer"))
    ]
    if len({tuple(group.axes) for group in groups}) > 1:
        raise IncompatibleLayoutsError(f'"{trainer}" sweeps different parameters')
    others = {name: coordinate for group in groups for name, coordinate in group.others.items()}
    if "setting" in groups[0].axes:
        labels = _list_distinct(group.others["setting_label"].items for group in groups)
        others["setting_label"] = Coordinate(("setting",), "object", labels)
        return Group(
            groups[0].name, {"setting": Coordinate.from_array(("setting",), np.arange(len(labels)))}, others
        )
    axes = {}
    for name in groups[0].axes:
        values = np.concatenate([group.axes[name].values for group in groups])
        if len({np.issubdtype(group.axes[name].dtype, np.number) for group in groups}) > 1:
            raise IncompatibleLayoutsError(f'the values of "{name}" have different types')
        distinct = (
            np.array(_list_distinct([values.tolist()]), object)
            if values.dtype == object
            else np.unique(values)
        )
        axes[name] = Coordinate.from_array((name,), distinct)
    return Group(groups[0].name, axes, others)


def _combine_coordinates(indexers: Sequence[_Indexer], sizes: Mapping[str, int]) -> dict[str, Coordinate]:
    combined = {}
    for name in _list_distinct(indexer.layout.schema.coordinates for indexer in indexers):
        parts = [(i, c) for i in indexers if (c := i.layout.schema.coordinates.get(name))]
        dims, is_text = parts[0][1].dims, parts[0][1].dtype == "object"
        if any((c.dims, c.dtype == "object") != (dims, is_text) for _, c in parts):
            raise IncompatibleLayoutsError(f'the values of "{name}" have different types')
        if dims == (name,) and not is_text:  # a range, such as `setting` or `fold`
            length = sizes.get(name) or max(len(c.items) for _, c in parts)
            combined[name] = Coordinate.from_array(dims, np.arange(length))
            continue
        items = (item for indexer, c in parts for item in indexer.map_values(dims, c.values))
        values = _collect_equal_values(
            ((position, value) for position, value in items if is_text or not math.isnan(value)),
            lambda _, name=name: f'"{name}" differs for the same label',  # type: ignore[misc]
        )
        shape = [sizes[dim] for dim in dims]
        dtype = np.result_type(
            *(c.dtype for _, c in parts), bool if len(values) == math.prod(shape) else float
        )
        array = np.full(shape, "" if is_text else np.nan if dtype.kind == "f" else 0, dtype)
        for position, value in values.items():
            array[position] = value
        combined[name] = Coordinate.from_array(dims, array)
    return combined


def _combine_variables(indexers: Sequence[_Indexer], dataset_count: int) -> dict[str, Variable]:
    combined = {}
    for name in _list_distinct(indexer.layout.schema.variables for indexer in indexers):
        parts = [(i, v) for i in indexers if (v := i.layout.schema.variables.get(name))]
        first = parts[0][1]
        columns = _collect_equal_values(
            ((target, v.get_column(source)) for i, v in parts for source, target in enumerate(i.datasets)),
            lambda _, name=name: f'the code of "{name}" differs',  # type: ignore[misc]
        )
        if any(variable.attrs != first.attrs for _, variable in parts):
            raise IncompatibleLayoutsError(f'the definition of "{name}" differs')
        picks = first.picks and {i.trainers[t]: row for i, v in parts for t, row in (v.picks or {}).items()}
        column = (
            first.column if isinstance(first.column, str) else list(map(columns.get, range(dataset_count)))
        )
        combined[name] = dataclasses.replace(first, column=column, picks=picks)
    return combined


def _combine_configurations(
    indexers: Sequence[_Indexer], sizes: Mapping[str, int], groups: Sequence[Group]
) -> tuple[NDArray[np.int32], dict[str, tuple[_Position, list[str]]]]:
    """Return the table of configuration indices, and by key its dataset and trainer and its outputs."""
    items: list[tuple[_Position, str | None]] = []
    known_outputs: dict[str, Set[str]] = {}
    for indexer in indexers:
        keys = [name.partition("@")[0] for name in indexer.layout.configuration_keys]
        known_outputs |= dict(zip(keys, indexer.layout.required.outputs, strict=True))
        table = indexer.map_values(DIMS[:3], indexer.layout.configuration_index)
        items += ((position, keys[index] if index >= 0 else None) for position, index in table)
    keys_by_position: dict[_Position, str | None] = dict.fromkeys(position for position, _ in items)
    keys_by_position |= _collect_equal_values(
        (item for item in items if item[1]), lambda _: "the same labels stand for different settings"
    )
    combined = np.full([sizes[dim] for dim in DIMS[:3]], -1, np.int32)
    indices: dict[str, int] = {}
    owners: dict[str, _Position] = {}
    for position in np.ndindex(combined.shape):
        key = keys_by_position.get(position, f"pending {position}")  # no record has this key
        if key and position[2] < math.prod(groups[position[1]].shape):
            combined[position] = indices.setdefault(key, len(indices))
            owners.setdefault(key, position[:2])
    return combined, {key: (owners[key], sorted(known_outputs.get(key, ()))) for key in indices}


def _combine_attrs(all_attrs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Unite lists and dicts, and take the newest of other values."""
    combined: dict[str, Any] = {}
    for name, value in (item for attrs in all_attrs for item in attrs.items()):
        if isinstance(value, dict):
            combined[name] = combined.get(name, {}) | value
        else:
            combined[name] = (
                _list_distinct([combined.get(name, []), value]) if isinstance(value, list) else value
            )
    return combined


def _combine_studies(studies: Sequence[dict[str, Any]], groups: Mapping[str, Group]) -> dict[str, Any]:
    """Return the study that the union is the result of."""
    excluded_keys = {*_FREE_STUDY_KEYS, "datasets", "trainers"}
    _collect_equal_values(
        (
            (key, study.get(key))
            for key in _list_distinct(studies)
            if key not in excluded_keys
            for study in studies
        ),
        lambda key: f"their `{key}` differs",
    )
    combined = studies[-1] | {"trials": max(study["trials"] for study in studies)}
    for kind in ("datasets", "trainers"):
        combined[kind] = {}
        for label, table in (item for study in studies for item in study[kind].items()):
            axes = groups[label].axes if kind == "trainers" else {}
            combined[kind][label] = _combine_tables(label, combined[kind].get(label, table), table, axes)
    return combined


def _combine_tables(
    label: str, first: dict[str, Any], second: dict[str, Any], axes: Mapping[str, Coordinate]
) -> dict[str, Any]:
    """Return a study table that covers both. Only the values of an axis may differ."""
    combined = dict(first)
    for key in _list_distinct([first, second]):
        left, right = first.get(key), second.get(key)
        if left == right:
            continue
        if key in axes and axes[key].dtype != "object":
            combined[key] = axes[key].items
        elif key == "sample_count" and "setting" in axes and left and right:
            combined[key] = max(left, right)
        elif key == "datasets" and None in (left, right):  # unset means all of them
            combined.pop(key, None)
        elif isinstance(left, list) and isinstance(right, list):
            combined[key] = left + [value for value in right if value not in left]
        else:
            raise IncompatibleLayoutsError(f'`{key}` of "{label}" differs')
    return combined
