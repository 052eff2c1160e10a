"""Merging result directories, so that a later run reuses the trials of all of them."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from regsweep_pipeline.aggregation.layout import Layout
from regsweep_pipeline.aggregation.manifest import read_manifest
from regsweep_pipeline.aggregation.snapshot import write_run
from regsweep_pipeline.aggregation.status_counts import count_trials_by_status
from regsweep_pipeline.analysis.formatting import format_count
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.maintenance.combined_layout import IncompatibleLayoutsError, combine_layouts
from regsweep_pipeline.maintenance.conflicts import Conflict, find_conflicts
from regsweep_pipeline.maintenance.sources import MergeSources
from regsweep_pipeline.planning.staleness import RecordedDependencies
from regsweep_pipeline.storage.checksums import ROOT_METADATA, is_chunk
from regsweep_pipeline.storage.files import write_staged_file
from regsweep_pipeline.storage.generations import assign_generation
from regsweep_pipeline.storage.index import build_journal_index
from regsweep_pipeline.storage.journal import FileKind, Journal, RecordBlock
from regsweep_pipeline.storage.store import (
    DamagedSnapshotError,
    Store,
    find_store,
    get_report_name,
    get_snapshot_name,
    make_no_results_error,
)


@dataclass(frozen=True)
class MergeResult:
    store: Store
    copied_runs: list[str]
    copied_file_count: int
    skipped: list[str]  # the damaged journal files and snapshots
    snapshot: str | None  # shows the newest runs of all the directories together
    incompatibility: str | None  # why there is no such snapshot


def merge_directories(
    directories: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str]
) -> MergeResult:
    """Copy the journals, snapshots and reports of `directories` into `out`, which may already have results.

    The sources are not changed. After an interruption, the same call finishes the work.
    """
    target, _ = find_store(out)
    stores = [find_store(directory)[0] for directory in directories]
    for store in stores:
        if not Journal(store).list_entries("rows"):
            raise make_no_results_error(store)
    with ExitStack() as lock:
        if exists := bool(target.list_names("journal")):
            lock.enter_context(target.acquire_lock())
        sources = MergeSources([Journal(store) for store in (target, *stores)])
        _check_conflicts(sources)
        if not exists:  # locking creates the directory, which a conflict should not
            lock.enter_context(target.acquire_lock())
        # In this order, an interruption neither loses a current record nor revives a superseded one.
        file_count = _copy_files(sources, "predictions")
        _align_generations(sources)
        file_count += _copy_files(sources, "rows", "plan", "fresh", "layout", "manifest")
        skipped = [f"{j.store.name}/journal/{name}" for j in sources.journals for name in sorted(j.damaged)]
        newest_runs = sorted({run for store in (target, *stores) for run in store.list_runs()[-1:]})
        copied_runs = []
        for store in stores:
            for run in sorted(set(store.list_runs()) - set(target.list_runs())):
                try:
                    _copy_run(store, target, run)
                    copied_runs.append(run)
                except DamagedSnapshotError:
                    skipped.append(store.get_snapshot_url(run))
        try:
            snapshot, incompatibility = _publish_union(sources, newest_runs), None
        except IncompatibleLayoutsError as error:
            snapshot, incompatibility = None, str(error)
        return MergeResult(target, copied_runs, file_count, skipped, snapshot, incompatibility)


def _publish_union(sources: MergeSources, runs: Sequence[str]) -> str | None:
    """Publish the union of some runs of the target, unless its newest run has those results already."""
    journal = sources.journals[0]
    store = journal.store
    if len(runs) < 2:
        return store.get_snapshot_url(runs[0]) if runs and runs[0] in store.list_runs() else None
    try:
        manifests = [read_manifest(store, store.read_attrs(run)) for run in runs]
    except DamagedSnapshotError:
        raise IncompatibleLayoutsError("one of them is damaged") from None
    if None in manifests:
        raise IncompatibleLayoutsError("one of them has format 1")
    layouts = [manifest.layout for manifest in manifests if manifest]
    layout = combine_layouts(layouts, sources.get_merged_generation)
    index = build_journal_index(journal, layout.required)
    if changes := RecordedDependencies(index.dependencies).find_conflicts():
        raise IncompatibleLayoutsError(f"{min(changes.values())} differs")
    newest = layouts[-1]
    is_contained = set(layout.configuration_keys) == set(newest.configuration_keys)
    is_contained &= layout.configuration_index.shape == newest.configuration_index.shape
    if is_contained and count_trials_by_status(layout, index) == store.read_attrs(runs[-1])["counts"]:
        return store.get_snapshot_url(runs[-1])
    return store.get_snapshot_url(write_run(journal, layout, index, content_hash=""))


def _check_conflicts(sources: MergeSources) -> None:
    conflicts = list(find_conflicts(sources))
    if not conflicts:
        return
    trial_count = len({(conflict.key, trial) for conflict in conflicts for trial in conflict.trials.tolist()})
    example = next((c for c in conflicts if c.column.startswith("test_")), conflicts[0])
    first, second = (sources.journals[index].store.name for index in example.sources)
    column = "a metric" if "metric_" in example.column else example.column
    raise InputError(
        f"The directories store different results for {format_count(trial_count, 'trial')} with the same "
        f"data, code, parameters and seed. In trial {example.trials[0]} of "
        f"{_describe_configuration(sources, example)}, {column} is {example.values[0]} in {first} and "
        f"{example.values[1]} in {second}. Either the model has randomness that `random_state` does not "
        "seed, or the trials ran on different hardware. Nothing was merged."
    )


def _describe_configuration(sources: MergeSources, conflict: Conflict) -> str:
    journal = sources.journals[conflict.sources[0]]
    for layout in map(Layout.from_entry, journal.read_entries(journal.list_entries("layout")[::-1])):
        keys = [name.partition("@")[0] for name in layout.configuration_keys]
        if conflict.key in keys:
            dataset, trainer, setting = np.argwhere(layout.configuration_index == keys.index(conflict.key))[0]
            labels = {name: coordinate.items for name, coordinate in layout.schema.coordinates.items()}
            point = labels["setting_label"][trainer][setting]
            return (
                f'"{labels["trainer"][trainer]}"{point and f" ({point})"} on "{labels["dataset"][dataset]}"'
            )
    return f"configuration {conflict.key}"


def _copy_files(sources: MergeSources, *kinds: FileKind) -> int:
    """Copy the files that the target lacks, or has only corrupt, and return their number."""
    target, count = sources.journals[0], 0
    for name in sources.list_files(*kinds):
        # A copied "fresh" entry must not open its generation again, so it becomes a plain plan.
        target_name = name.replace(".fresh.", ".plan.")
        if not (target.has_file(name) or target.has_file(target_name)) and (
            content := sources.read_file(name)
        ):
            target.copy_file(target_name, content)
            count += 1
    return count


def _align_generations(sources: MergeSources) -> None:
    """Give each key its newest generation in the target, and copy its current records to that generation."""
    target = sources.journals[0]
    keys_by_generation: defaultdict[str, set[str]] = defaultdict(set)
    for item in sources.iter_blocks(sources.list_files("rows")):
        keys = [name.partition("@")[0] for name in item.block.configuration_keys]
        generations = list(map(sources.get_merged_generation, keys))
        for key, generation in zip(keys, generations, strict=True):
            if generation != sources.generations[0][key]:
                keys_by_generation[generation].add(key)
        positions = [p for p, (_, generation) in item.current_keys.items() if generation != generations[p]]
        if positions:
            rows = np.flatnonzero(np.isin(item.block.records.index["cell"], positions))
            records = item.block.records.take_rows(rows)
            names = [f"{key}@{generation}" for key, generation in zip(keys, generations, strict=True)]
            target.append_blocks([RecordBlock.from_records(names, records)])
    for generation, generation_keys in keys_by_generation.items():
        assign_generation(target, generation, sorted(generation_keys))


def _copy_run(source: Store, target: Store, run: str) -> None:
    source.read_verified_attrs(run, verify_chunks=True)
    snapshot = get_snapshot_name(run)
    target.delete_directory(snapshot)  # the remains of an interrupted upload or deletion
    with target.stage_snapshot(run) as path:
        for name in source.list_file_sizes(snapshot):
            if (is_chunk(name) or name.endswith(ROOT_METADATA)) and ".." not in name.split("/"):
                (content,) = source.read_files([f"{snapshot}/{name}"])
                write_staged_file(path, name, content or b"")
    (report,) = source.read_files([get_report_name(run)])
    if report is not None:
        target.write_file(get_report_name(run), report)
