"""Finding trials for which two result directories store different scores."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from regsweep_pipeline.maintenance.sources import MergeSources
from regsweep_pipeline.planning.staleness import RecordedDependencies
from regsweep_pipeline.status import Status
from regsweep_pipeline.storage.records import TrialRecords, concatenate_records, is_finished

BATCH_VALUES = 16_000_000  # compared at a time: 128 MB
_RELATIVE_TOLERANCE = 1e-9  # allows for rounding on another type of CPU
_UNCOMPARED_COLUMNS = {"fit_seconds"}


@dataclass(frozen=True)
class Conflict:
    """The trials of one configuration that differ, with the first as an example."""

    key: str
    trials: NDArray[np.int32]
    sources: tuple[int, int]
    column: str
    values: tuple[object, object]


def find_conflicts(sources: MergeSources) -> Iterator[Conflict]:
    """Compare finished records across directories. Those in a file that both hold are one computation."""
    owners_by_key: defaultdict[str, set[frozenset[int]]] = defaultdict(set)
    files_by_key: defaultdict[str, set[str]] = defaultdict(set)
    value_counts: Counter[str] = Counter()
    for item in sources.iter_blocks(sources.list_files("rows")):
        records = item.block.records
        row_counts = np.bincount(records.index["cell"], minlength=len(item.block.configuration_keys))
        for position, (key, _) in item.current_keys.items():
            owners_by_key[key].add(item.owners)
            files_by_key[key].add(item.file_name)
            value_counts[key] += int(row_counts[position]) * records.values.shape[1]
    shared_keys = [
        key
        for key, owner_sets in owners_by_key.items()
        if any(first.isdisjoint(second) for first, second in itertools.combinations(owner_sets, 2))
    ]
    offsets = itertools.accumulate(value_counts[key] for key in shared_keys)
    for _, batch in itertools.groupby(zip(shared_keys, offsets, strict=True), lambda p: p[1] // BATCH_VALUES):
        keys = {key for key, _ in batch}
        yield from _compare_keys(sources, keys, sorted(set().union(*(files_by_key[key] for key in keys))))


def _compare_keys(sources: MergeSources, keys: Set[str], file_names: list[str]) -> Iterator[Conflict]:
    parts: dict[str, defaultdict[tuple[frozenset[int], object, object], list[TrialRecords]]]
    parts = {key: defaultdict(list) for key in sorted(keys)}
    for item in sources.iter_blocks(file_names):
        records = item.block.records
        finished = is_finished(records.index["status"])
        signature = (item.owners, records.dependencies, tuple(records.columns.items()))
        for position, (key, _) in item.current_keys.items():
            if key in keys:
                rows = np.flatnonzero(finished & (records.index["cell"] == position))
                parts[key][signature].append(records.take_rows(rows))
    for key, groups in parts.items():
        tables = [(signature[0], concatenate_records(records)) for signature, records in groups.items()]
        for (owners, first), (other_owners, second) in itertools.combinations(tables, 2):
            # With other dependencies, such as an edited data file, both are right and planning picks one.
            if owners.isdisjoint(other_owners) and not _have_different_inputs(first, second):
                yield from _compare_records(key, first, second, (min(owners), min(other_owners)))


def _have_different_inputs(first: TrialRecords, second: TrialRecords) -> bool:
    recorded = RecordedDependencies({"first": ([], first.dependencies), "second": ([], second.dependencies)})
    return bool(recorded.find_conflicts())


def _compare_records(
    key: str, first: TrialRecords, second: TrialRecords, sources: tuple[int, int]
) -> Iterator[Conflict]:
    trials, rows, other_rows = np.intersect1d(
        first.index["trial"], second.index["trial"], return_indices=True
    )
    first, second = first.take_rows(rows), second.take_rows(other_rows)
    differs = first.index["status"] != second.index["status"]
    if differs.any():
        names = [Status(records.index["status"][differs][0]).name.lower() for records in (first, second)]
        yield Conflict(key, trials[differs], sources, "status", (names[0], names[1]))
    for column in first.columns:
        if column in second.columns and column not in _UNCOMPARED_COLUMNS:
            left, right = first.get_column(column), second.get_column(column)
            # NaN is a score that was not requested, as with `train_scores = false`.
            unequal = (
                ~np.isclose(left, right, _RELATIVE_TOLERANCE, 1e-12) & ~np.isnan(left) & ~np.isnan(right)
            )
            if unequal.any():
                values = (left[unequal][0], right[unequal][0])
                yield Conflict(key, trials[unequal.any(axis=1)], sources, column, values)
