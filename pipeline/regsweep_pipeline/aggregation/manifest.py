"""A snapshot's manifest: the journal entry that lists the journal files it was built from.

Predictions stay in the journal, and are found through the manifest, so that no snapshot copies them.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from regsweep_pipeline.aggregation.layout import Layout
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.storage.index import Extent, JournalIndex, build_journal_index
from regsweep_pipeline.storage.journal import Journal, get_file_kind
from regsweep_pipeline.storage.store import DamagedSnapshotError, Store, make_no_results_error


@dataclass(frozen=True)
class Manifest:
    run: str
    layout: Layout
    extents: dict[str, Extent]  # by record file, in journal order
    prediction_files: list[str]

    @classmethod
    def from_index(cls, run: str, layout: Layout, index: JournalIndex) -> Self:
        return cls(run, layout, index.extents, sorted(index.prediction_files))

    @classmethod
    def from_entry(cls, entry: dict[str, Any]) -> Self:
        extents = {name: Extent(*bounds) for name, bounds in entry["extents"].items()}
        return cls(entry["run"], Layout.from_entry(entry["layout"]), extents, entry["prediction_files"])

    @functools.cached_property
    def file_names(self) -> set[str]:
        return {*self.extents, *self.prediction_files}

    def write_to_journal(self, journal: Journal) -> str:
        """Append the manifest, and return its file name."""
        entry = {
            "run": self.run,
            "layout": self.layout.to_entry(),
            "extents": self.extents,
            "prediction_files": self.prediction_files,
        }
        return journal.write_entry("manifest", entry)


def read_manifest(store: Store, attrs: Mapping[str, Any]) -> Manifest | None:
    """Return the manifest that a snapshot's attributes name, or None for format 1, which has none."""
    if "manifest" not in attrs:
        return None
    entry = Journal(store, [attrs["manifest"]]).read_entry(attrs["manifest"])
    if entry is None:
        raise DamagedSnapshotError(store.get_snapshot_url(attrs["run"]))
    return Manifest.from_entry(entry)


def index_unfinished_run(store: Store) -> tuple[Journal, Layout, JournalIndex]:
    """Index the journal for the last run that had trials to compute, which may have no snapshot."""
    journal = Journal(store)
    names = journal.list_entries("plan", "fresh", "layout", "rows")
    kinds = list(map(get_file_kind, names))
    if "rows" not in kinds and "layout" not in kinds:
        raise make_no_results_error(store)
    # A run writes its plan, its layout and its rows in that order. Rows that directly follow a plan have
    # lost their layout, and an earlier one would describe another run.
    entry = None
    for position in reversed(range(len(names))):
        if kinds[position] == "layout":
            entry = journal.read_entry(names[position])
            break
        if kinds[position] != "rows" and kinds[position + 1 : position + 2] == ["rows"]:
            break
    if entry is None:
        raise InputError(
            f"The layout of the last run in {store.name} is missing or corrupt, so its unfinished work "
            "cannot be read. Run the study again, which reuses the finished trials and publishes a snapshot."
        )
    layout = Layout.from_entry(entry)
    return journal, layout, build_journal_index(journal, layout.required)
