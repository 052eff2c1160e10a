"""Converting journal records to snapshot arrays one region at a time, so that memory stays bounded."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_core.protocol import FloatArray
from regsweep_pipeline.aggregation.layout import Layout
from regsweep_pipeline.aggregation.schema import DIMS, Variable, get_variable_attrs
from regsweep_pipeline.errors import RunError
from regsweep_pipeline.evaluation.jackknife import JACKKNIFE_GROUP_COUNT
from regsweep_pipeline.evaluation.trial import CURVE_EPOCHS
from regsweep_pipeline.status import Status
from regsweep_pipeline.storage.index import JournalIndex, list_overlapping_files, select_records
from regsweep_pipeline.storage.journal import Journal
from regsweep_pipeline.storage.records import is_finished

TILE_VALUES = 8_000_000  # in one region, over all variables: 64 MB


@dataclass(frozen=True)
class Tile:
    """One chunk of a variable: some datasets and trials, with every trainer and setting."""

    name: str
    dims: tuple[str, ...]
    attrs: Mapping[str, Any]
    region: Mapping[str, slice]
    values: NDArray[Any]


class TileIterator:
    """Iterates over the tiles of a layout, filled with the records that an index selects."""

    def __init__(
        self, journal: Journal, layout: Layout, index: JournalIndex, message_indices: Mapping[str, int]
    ) -> None:
        self._journal, self._layout, self._index = journal, layout, index
        self._message_indices = message_indices
        self._variables = layout.schema.stored_variables
        self.epochs = CURVE_EPOCHS[: np.searchsorted(CURVE_EPOCHS, index.last_epoch) + 1]
        sizes = {name: len(c.items) for name, c in layout.schema.coordinates.items()}
        sizes |= {"epoch": len(self.epochs), "jackknife": JACKKNIFE_GROUP_COUNT}
        self._extra_shapes = {name: [sizes[dim] for dim in v.extra] for name, v in self._variables.items()}
        self._widths = {name: math.prod(shape) for name, shape in self._extra_shapes.items()}
        width = sum(self._widths[name] for name, v in self._variables.items() if "trial" in v.dims)
        values_per_trial = layout.configuration_index[0].size * width
        trial_count = max(1, min(len(layout.required.trials), TILE_VALUES // values_per_trial))
        dataset_count = max(1, min(sizes["dataset"], TILE_VALUES // (values_per_trial * trial_count)))
        self._chunk_sizes = {"dataset": dataset_count, "trial": trial_count}

    def __iter__(self) -> Iterator[Tile]:
        per_trial = {name: v for name, v in self._variables.items() if "trial" in v.dims}
        first_trial_only = {
            n: v for n, v in self._variables.items() if "trial" not in v.dims and self._has_values(v)
        }
        for datasets in _split_range(len(self._layout.configuration_index), self._chunk_sizes["dataset"]):
            for trials in _split_range(len(self._layout.required.trials), self._chunk_sizes["trial"]):
                yield from self._iter_variable_tiles(per_trial, datasets, trials)
                yield from self._iter_status_tiles(datasets, trials)
            if first_trial_only:
                yield from self._iter_variable_tiles(first_trial_only, datasets, slice(0, 1))

    def _has_values(self, variable: Variable) -> bool:
        columns = map(variable.get_column, range(len(self._layout.configuration_index)))
        return not self._index.first_trial_columns.isdisjoint(columns)

    def _iter_variable_tiles(
        self, variables: Mapping[str, Variable], datasets: slice, trials: slice
    ) -> Iterator[Tile]:
        arrays, slots = self._read_variables(variables, datasets, range(trials.start, trials.stop))
        for name, variable in variables.items():
            values = _map_choices(arrays.pop(name)[slots], variable)
            if (
                variable.column in ("train_error", "train_mse")
                and not self._layout.attrs["study"]["train_scores"]
            ):
                values[:] = np.nan  # only reused records would have them, which would bias their mean
            if "trial" not in variable.dims:
                values = values[:, :, :, 0]
            if "setting" not in variable.dims:
                values = np.fmax.reduce(values, axis=(1, 2))
            dims, region = variable.dims + variable.extra, {"dataset": datasets, "trial": trials}
            values = values.reshape(*values.shape[:-1], *self._extra_shapes[name])
            yield Tile(name, dims, variable.attrs, region, values)

    def _iter_status_tiles(self, datasets: slice, trials: slice) -> Iterator[Tile]:
        configurations = self._layout.configuration_index[datasets]
        region = {"dataset": datasets, "trial": trials}
        status = self._index.status[:, trials][configurations]
        status[configurations < 0] = Status.ABSENT
        yield Tile("status", DIMS, get_variable_attrs("status"), region, status)
        if self._message_indices:
            failure = np.full(status.shape, -1, np.int32)
            for *position, trial in np.argwhere(status == Status.FAILED).tolist():
                message = self._index.failures[int(configurations[*position]), trials.start + trial]
                failure[*position, trial] = self._message_indices[message]
            yield Tile("failure", DIMS, get_variable_attrs("failure"), region, failure)

    def _read_variables(
        self, variables: Mapping[str, Variable], datasets: slice, trials: range
    ) -> tuple[dict[str, FloatArray], NDArray[np.intp]]:
        """Return arrays of slots × trials × width, and the slot of each dataset, trainer and setting.

        A slot is a configuration with a mapping from variables to columns, which depends on the dataset.
        """
        grid = self._layout.configuration_index[datasets]
        configurations = np.unique(grid[grid >= 0])
        datasets_by_columns = defaultdict(list)
        for offset in range(len(grid)):
            columns = tuple(variable.get_column(datasets.start + offset) for variable in variables.values())
            datasets_by_columns[columns].append(offset)
        slots, slot_count = np.full(grid.shape, -1, np.intp), 0
        slots_by_columns = {}
        for columns, offsets in datasets_by_columns.items():
            positions, is_present = np.searchsorted(configurations, grid[offsets]), grid[offsets] >= 0
            used = np.unique(positions[is_present])
            slots_by_columns[columns] = lookup = np.full(len(configurations), -1, np.intp)
            lookup[used] = slot_count + np.arange(len(used))
            slots[offsets] = np.where(is_present, lookup[positions], -1)
            slot_count += len(used)
        # The extra last slot stays NaN, for absent settings.
        arrays = {n: np.full((slot_count + 1, len(trials), self._widths[n]), np.nan) for n in variables}

        required = self._layout.required.take_configurations(configurations.tolist(), trials)
        if self._index.has_mixed_signatures:
            required = replace(required, signatures=self._index.signatures)
        file_names = list_overlapping_files(self._index.extents, configurations, trials)
        ranks = np.zeros(required.shape, np.int8)
        for selected in select_records(self._journal, file_names, required, ranks):
            for columns, lookup in slots_by_columns.items():
                if not (is_used := lookup[selected.configurations] >= 0).any():
                    continue
                rows, target_trials = selected.rows[is_used], selected.trials[is_used]
                target_slots = lookup[selected.configurations[is_used]]
                for (name, array), column in zip(arrays.items(), columns, strict=True):
                    if column and column in selected.records.columns:
                        values = selected.records.get_column(column)[rows, : self._widths[name]]
                        array[target_slots, target_trials, : values.shape[1]] = values
        if ((ranks > 0) != is_finished(self._index.status[configurations, trials.start : trials.stop])).any():
            name = self._journal.store.name
            raise RunError(f"The journal in {name} changed while it was being read. Run the command again.")
        return arrays, slots


def _split_range(length: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def _map_choices(values: FloatArray, variable: Variable) -> FloatArray:
    """Replace candidate indices by each candidate's value of one parameter."""
    if variable.picks is None:
        return values
    chosen = np.full_like(values, np.nan)
    for trainer, candidates in variable.picks.items():
        indices = np.nan_to_num(values[:, trainer], nan=len(candidates)).astype(int)
        chosen[:, trainer] = np.array([*candidates, np.nan])[indices]
    return chosen
