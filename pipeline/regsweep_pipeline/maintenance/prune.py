"""Deleting runs, and the journal files that no remaining run uses."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.aggregation.manifest import Manifest, index_unfinished_run, read_manifest
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.storage.journal import Journal
from regsweep_pipeline.storage.store import (
    DamagedSnapshotError,
    Store,
    find_store,
    get_report_name,
    get_snapshot_name,
    make_no_results_error,
)


@dataclass(frozen=True)
class PruneResult:
    """What was deleted or, in a dry run, would be."""

    runs: list[str]
    journal_files: list[str]
    byte_count: int


def prune_runs(
    out: str | os.PathLike[str], runs: Sequence[str], *, journal: bool = False, dry_run: bool = False
) -> PruneResult:
    """Delete the snapshots and reports of `runs` and, with `journal`, the records that no other run uses.

    If it is killed, every run that is still listed is complete, and the same call finishes the work.
    """
    store, snapshot_run = find_store(out)
    runs = [*runs, *filter(None, [snapshot_run])]
    if not runs and not journal:
        raise InputError(f"Specify the ids of the runs to delete. `regsweep runs {store.name}` lists them.")
    if not store.list_names("runs"):
        raise make_no_results_error(store)
    with nullcontext() if dry_run else store.acquire_lock():
        entries = Journal(store)
        selected = _check_runs(store, entries, runs)
        remaining = [run for run in store.list_runs() if run not in selected]
        file_names = _list_unused_files(store, entries, remaining) if journal else []
        result = PruneResult(selected, file_names, _count_bytes(store, selected, file_names))
        if dry_run:
            return result
        if selected:
            entries.write_entry("pruned", {"runs": selected})  # so that a repeated call accepts these ids
        for run in selected:
            store.delete_run(run)
        for name in file_names:
            store.delete_file(f"journal/{name}")
        return result


def _check_runs(store: Store, journal: Journal, runs: Sequence[str]) -> list[str]:
    """Return the requested runs that still have files. Refuse unknown ids, and the current results."""
    published = store.list_runs()
    existing = {*published, *store.list_incomplete_runs()}
    pruned = {run for entry in journal.read_entries(journal.list_entries("pruned")) for run in entry["runs"]}
    for run in runs:
        if run not in existing | pruned:
            hint = suggest_name(run, published)
            raise InputError(f'{store.name} has no run "{run}".{hint} Nothing was deleted.')
    if published and published[-1] in runs and _is_intact(store, published[-1]):
        raise InputError(
            f"{published[-1]} is the newest run in {store.name}, and only earlier runs can be pruned. "
            "Nothing was deleted."
        )
    return sorted(existing.intersection(runs))


def _is_intact(store: Store, run: str) -> bool:
    try:
        store.read_verified_attrs(run, verify_chunks=True)
    except DamagedSnapshotError:
        return False
    return True


def _list_unused_files(store: Store, journal: Journal, remaining_runs: Sequence[str]) -> list[str]:
    """Return the record, prediction and manifest files that neither these runs nor unfinished work use."""
    used_names: set[str] = set()
    last_format_1_run = ""  # it has no manifest, so it may use any earlier file
    for run in remaining_runs:
        attrs = store.read_attrs(run)
        if manifest := read_manifest(store, attrs):
            used_names |= {attrs["manifest"], *manifest.file_names}
        else:
            last_format_1_run = run
    _, layout, index = index_unfinished_run(store)
    used_names |= Manifest.from_index("", layout, index).file_names
    last_layout = journal.list_entries("layout")[-1]  # later files may belong to a run in progress
    names = journal.list_entries("rows", "predictions", "manifest")
    return [name for name in names if last_format_1_run < name < last_layout and name not in used_names]


def _count_bytes(store: Store, runs: Sequence[str], journal_files: Sequence[str]) -> int:
    sizes = {f"{d}/{name}": n for d in ("reports", "journal") for name, n in store.list_file_sizes(d).items()}
    names = [*map(get_report_name, runs), *(f"journal/{name}" for name in journal_files)]
    snapshot_bytes = sum(sum(store.list_file_sizes(get_snapshot_name(run)).values()) for run in runs)
    return snapshot_bytes + sum(sizes.get(name, 0) for name in names)
