"""Everything that is needed to build a snapshot from the journal, as plain data.

A run records its layout before it executes, so that its trials open without the study's data or code.
"""

import base64
import dataclasses
import functools
import sys
import threading
from compression import zstd
from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
lazy from pydantic import TypeAdapter

from regsweep_pipeline.aggregation.schema import Coordinate, Schema, make_schema
from regsweep_pipeline.events import Listener, Notice
from regsweep_pipeline.hashing.source import get_library_version
from regsweep_pipeline.planning.plan import Plan
from regsweep_pipeline.planning.task_grid import TaskGrid
from regsweep_pipeline.storage.index import RequiredResults
from regsweep_pipeline.storage.store import FORMAT_VERSION, parse_id_time
from regsweep_pipeline.study.schema import to_json_value
lazy from regsweep_pipeline.aggregation.rescoring import rescore_trials
lazy from regsweep_pipeline.analysis.formatting import format_count

_STORED_FIELD_NAMES = {"configuration_table": "numbers", "configuration_keys": "cells", "groups": "lanes"}
# A run makes its layout twice, and the schema of a million settings takes seconds.
_schemas: WeakKeyDictionary[TaskGrid, Schema] = WeakKeyDictionary()


@dataclass(frozen=True)
class Layout:
    schema: Schema
    attrs: dict[str, Any]
    configuration_table: list[list[list[int]]]  # dataset × trainer × setting; -1 for an absent setting
    configuration_keys: list[str]
    groups: list[tuple[int, list[str]]]  # each task group's configuration count and required outputs
    excluded_blocks: tuple[str, ...] = ()
    # By dataset label. A dropped or reordered table row changes these without changing any key.
    table_indices: dict[str, str] = field(default_factory=dict)
    trial_limits: tuple[int, ...] = ()  # as in `RequiredResults`

    @classmethod
    def from_entry(cls, entry: dict[str, Any]) -> Self:
        fields = entry | {name: entry[stored_name] for name, stored_name in _STORED_FIELD_NAMES.items()}
        return TypeAdapter(cls).validate_python(fields)

    def to_entry(self) -> dict[str, Any]:
        fields = {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}
        fields["schema"] = _convert_dataclasses(self.schema)
        return {_STORED_FIELD_NAMES.get(name, name): value for name, value in fields.items()}

    def get_table_index(self, dataset: str) -> NDArray[np.int64] | None:
        """Return the position in its table of each row of a dataset, or None if they are the same."""
        encoded = self.table_indices.get(dataset)
        return (
            np.frombuffer(zstd.decompress(base64.b64decode(encoded)), "<i8").cumsum() - 1 if encoded else None
        )

    @functools.cached_property
    def configuration_index(self) -> NDArray[np.int32]:
        return np.array(self.configuration_table, np.int32)

    @functools.cached_property
    def required(self) -> RequiredResults:
        trial_count = self.attrs["study"]["trials"]
        required = RequiredResults.from_task_groups(self.configuration_keys, self.groups, trial_count)
        return dataclasses.replace(
            required, excluded_blocks=frozenset(self.excluded_blocks), trial_limits=self.trial_limits
        )


def begin_run(plan: Plan, listener: Listener | None = None, stop: threading.Event | None = None) -> None:
    """Record the plan and its layout if there is work to do, and score new metrics on stored predictions."""
    unscored_count = plan.journal_index.unscored_count
    if plan.pending_count or unscored_count:
        plan.write_to_journal()
        plan.journal.write_entry("layout", make_layout(plan).to_entry())
    if unscored_count:
        if listener:
            listener(Notice(f"Scoring {format_count(unscored_count, 'trial')} from stored predictions."))
        rescore_trials(plan, stop)


def make_layout(plan: Plan) -> Layout:
    grid = plan.grid
    if grid not in _schemas:
        _schemas[grid] = make_schema(grid)
    libraries = {name: version for group in grid.groups for name, version in group.all_code.libraries.items()}
    libraries |= {name: get_library_version(name) for name in ("regsweep", "distributed", "xarray", "zarr")}
    attrs = {
        "format_version": FORMAT_VERSION,
        "name": grid.study.name,
        "started": parse_id_time(plan.started).isoformat(timespec="seconds"),
        "study": _resolve_study(grid),
        "fingerprints": collect_hashes(grid),
        "libraries": libraries | {"python": ".".join(map(str, sys.version_info[:3]))},
        "notes": list(grid.notes),
    }
    return Layout(
        _schemas[grid],
        attrs,
        grid.configuration_index.tolist(),
        list(plan.required.configuration_keys),
        grid.outputs,
        tuple(sorted(plan.required.excluded_blocks)),
        {d.label: _encode_table_index(d.data.table_index) for d in grid.datasets if grid.stores_predictions},
        tuple(plan.required.trial_limits),
    )


def collect_hashes(grid: TaskGrid) -> dict[str, dict[str, Any]]:
    trainers = {
        t.label: {"use": t.reference.name, **t.reference.code.get_key_components()} for t in grid.trainers
    }
    return {"datasets": {d.label: d.get_key_components() for d in grid.datasets}, "trainers": trainers}


def _resolve_study(grid: TaskGrid) -> dict[str, Any]:
    """Add the trainers' defaults that would have the same effect if the study file stated them."""
    study = grid.study.to_json()
    dataset_params = {name for dataset in grid.datasets for name in dataset.params}
    for trainer in grid.trainers:
        defaults = {n: v for n, v in trainer.get_neutral_defaults().items() if n not in dataset_params}
        study["trainers"][trainer.label] = to_json_value(defaults) | study["trainers"][trainer.label]
    return study


def _convert_dataclasses(value: Any) -> Any:
    """Like `dataclasses.asdict`, but share the coordinates' long lists instead of copying each item."""
    if isinstance(value, Coordinate):
        return vars(value)
    if dataclasses.is_dataclass(value) or isinstance(value, dict):
        items = value if isinstance(value, dict) else vars(value)
        return {name: _convert_dataclasses(item) for name, item in items.items()}
    return list(map(_convert_dataclasses, value)) if isinstance(value, list) else value


def _encode_table_index(table_index: NDArray[np.int64]) -> str:
    """Encode table positions as compressed differences, or as "" if they are 0, 1, 2 and so on."""
    steps = np.diff(table_index, prepend=-1).astype("<i8")
    return "" if (steps == 1).all() else base64.b64encode(zstd.compress(steps.tobytes())).decode()
