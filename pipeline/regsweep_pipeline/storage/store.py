"""A result directory: its format version, its lock, and its snapshots and reports."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

lazy from filelock import FileLock, Timeout

from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.errors import InputError, RunError
from regsweep_pipeline.storage import checksums
from regsweep_pipeline.storage.checksums import ROOT_METADATA
from regsweep_pipeline.storage.files import TEMPORARY_PREFIX, Directory

FORMAT_VERSION = 2
UNFINISHED = "unfinished"  # accepted as a run id: the current content of the journal
_FORMAT_MARKER = "journal/format.json"
_INCOMPLETE_SUFFIX = ".incomplete"  # `runs/<id>.incomplete` exists while a snapshot is uploaded or deleted
_ID_FORMAT = "%Y%m%dT%H%M%S.%fZ"
_ID = re.compile(r"\d{8}T\d{6}\.\d{6}Z")


class DamagedSnapshotError(InputError):
    """A file of a snapshot is missing or corrupt. The journal still holds its results."""

    def __init__(self, snapshot: str) -> None:
        super().__init__(
            f"{snapshot} is damaged, or was copied in part. Copy it again, or run the study again, which "
            "publishes a new snapshot from the journal. `regsweep prune` deletes the damaged one."
        )


def generate_id(after: str = "") -> str:
    """Return the current time as an id. It sorts after `after`, even if a clock was set back."""
    now = datetime.now(UTC)
    if match := _ID.match(after):
        now = max(now, parse_id_time(match[0]) + timedelta(microseconds=1))
    return now.strftime(_ID_FORMAT)


def parse_id_time(id: str) -> datetime:
    return datetime.fromisoformat(id)


def check_format_version(version: object, name: str) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {version}, and this regsweep reads up to {FORMAT_VERSION}. "
            "Upgrade regsweep. Nothing was changed."
        )


def get_snapshot_name(run: str) -> str:
    return f"runs/{run}.zarr"


def get_report_name(run: str) -> str:
    return f"reports/{run}.html"


class Store(Directory):
    """A result directory. Journal files and snapshots never change once they are written."""

    def check_directory(self) -> None:
        """Refuse a directory of a newer format, or one whose subdirectories another program uses."""
        with self.access("read"):
            if self.fs.isfile(self.get_path("")):
                raise InputError(f"{self.name} is a file. Specify a directory for the results.")
            if self.fs.isfile(self.get_path(_FORMAT_MARKER)):
                try:
                    version = json.loads(self.fs.cat_file(self.get_path(_FORMAT_MARKER)))["format_version"]
                except ValueError, KeyError, TypeError:
                    return  # corrupt, but every journal file and snapshot states its version too
                check_format_version(version, self.name)
                return
            for directory in ("journal", "runs", "reports"):
                # A concurrent run may have written the marker by now.
                names = (n for n in self.list_names(directory) if not n.startswith((".", "format.json")))
                if self.fs.isfile(self.get_path(directory)) or not all(map(_ID.match, names)):
                    raise InputError(
                        f'{self.name} has a "{directory}" that regsweep did not write. Choose another '
                        "directory for the results. Nothing was changed."
                    )

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Become the only writer. A remote store has no lock: concurrent runs repeat work, correctly."""
        if not self.is_local:
            self._write_format_marker()
            yield
            return
        lock = FileLock(self.get_path("journal/.lock"), blocking=False, thread_local=False)
        with self.access("write to"):
            try:
                lock.acquire()
            except Timeout:
                raise RunError(
                    f"Another run is writing to {self.name}. Run this again when it has ended, or choose "
                    "another directory. Nothing was changed."
                ) from None
        try:
            for staging_directory in Path(self.get_path("journal")).glob(f"{TEMPORARY_PREFIX}*"):
                shutil.rmtree(staging_directory, ignore_errors=True)
            self._write_format_marker()
            yield
        finally:
            lock.release()

    def list_runs(self) -> list[str]:
        """Return the ids of the published snapshots, oldest first. Damaged ones are included."""
        names = self.list_names("runs")
        return sorted(_select_ids(names, ".zarr") - _select_ids(names, _INCOMPLETE_SUFFIX))

    def list_incomplete_runs(self) -> list[str]:
        """Return the ids of the snapshots whose upload or deletion is in progress or was interrupted."""
        return sorted(_select_ids(self.list_names("runs"), _INCOMPLETE_SUFFIX))

    def generate_run_id(self) -> str:
        return generate_id(after=max(filter(_ID.match, self.list_names("runs")), default=""))

    @contextmanager
    def stage_snapshot(self, run: str) -> Iterator[Path]:
        """Yield a local path to write a zarr store to, and then publish it atomically."""
        name = get_snapshot_name(run)
        if self.is_local:
            with self.stage_locally(name) as path:
                yield path
            self.delete_file(_get_marker_name(run))  # left by an interrupted deletion, if a merge restores it
            return
        with self.access("write to"), tempfile.TemporaryDirectory() as staging_directory:
            path = Path(staging_directory, "content")
            yield path
            root_metadata = path / ROOT_METADATA
            files = [file for file in path.rglob("*") if file.is_file() and file != root_metadata]
            targets = [self.get_path(f"{name}/{file.relative_to(path)}") for file in files]
            self.write_file(_get_marker_name(run), b"")
            self.fs.put(list(map(str, files)), targets)
            # Last, because plain xarray does not know the marker, but cannot open a store without this.
            self.write_file(f"{name}/{ROOT_METADATA}", root_metadata.read_bytes())
            self.delete_file(_get_marker_name(run))

    def delete_run(self, run: str) -> None:
        """Delete a snapshot and its report. After an interruption the run is unlisted, never partial."""
        name = get_snapshot_name(run)
        self.write_file(_get_marker_name(run), b"")
        if self.is_local and (path := Path(self.get_path(name))).is_symlink():
            with self.access("delete from"):
                path.unlink()  # the link's target is outside this directory
        self.delete_file(f"{name}/{ROOT_METADATA}")
        self.delete_directory(name)
        self.delete_file(get_report_name(run))
        # SeaweedFS keeps listing an empty directory, which without the marker would count as damaged.
        if f"{run}.zarr" not in self.list_names("runs"):
            self.delete_file(_get_marker_name(run))

    def read_attrs(self, run: str) -> dict[str, Any]:
        """Return the root attributes of a snapshot, after verifying its root metadata."""
        url = self.get_snapshot_url(run)
        (content,) = self.read_files([f"{get_snapshot_name(run)}/{ROOT_METADATA}"])
        try:
            metadata = json.loads(content or b"")
            attrs: dict[str, Any] = metadata["attributes"]
            version = attrs["format_version"]
        except ValueError, KeyError, TypeError:
            raise DamagedSnapshotError(url) from None
        check_format_version(version, url)
        checksum = attrs.get("metadata_checksum")
        if (checksum or version != 1) and checksum != checksums.compute_metadata_checksum(metadata):
            raise DamagedSnapshotError(url)
        return attrs

    def read_verified_attrs(self, run: str, verify_chunks: bool = False) -> dict[str, Any]:
        """Also verify the total size of the chunks or, with `verify_chunks`, every file and the manifest."""
        attrs, name = self.read_attrs(run), get_snapshot_name(run)
        if verify_chunks and "files_checksum" in attrs:
            is_intact = checksums.compute_files_checksum(self, name) == attrs["files_checksum"]
            (manifest,) = self.read_files([f"journal/{attrs['manifest']}"])
            is_intact &= checksums.matches_name(manifest, attrs["manifest"])
        else:
            is_intact = checksums.sum_chunk_sizes(self, name) == attrs.get("chunk_bytes")
        if not is_intact:
            raise DamagedSnapshotError(self.get_snapshot_url(run))
        return attrs

    def get_snapshot_url(self, run: str) -> str:
        return f"{self.name}/{get_snapshot_name(run)}"

    def get_report_url(self, run: str) -> str:
        return f"{self.name}/{get_report_name(run)}"

    def has_report(self, run: str) -> bool:
        """Return whether a run has an intact report. Reports of format 1 have no checksum."""
        (content,) = self.read_files([get_report_name(run)])
        if content is None:
            return False
        return checksums.has_valid_report_checksum(content) or self.read_attrs(run)["format_version"] == 1

    def write_report(self, run: str, html: str) -> None:
        self.write_file(get_report_name(run), checksums.append_report_checksum(html.encode()))

    def _write_format_marker(self) -> None:
        if "format.json" not in self.list_names("journal"):
            self.write_file(_FORMAT_MARKER, json.dumps({"format_version": FORMAT_VERSION}).encode())


def _get_marker_name(run: str) -> str:
    return f"runs/{run}{_INCOMPLETE_SUFFIX}"


def _select_ids(names: list[str], suffix: str) -> set[str]:
    return set(filter(_ID.fullmatch, (name.removesuffix(suffix) for name in names if name.endswith(suffix))))


def find_store(out: str | os.PathLike[str] | Store) -> tuple[Store, str | None]:
    """Return a result directory and, if `out` is one of its snapshots, that run's id."""
    run = None
    if isinstance(out, Store):
        store = out
    elif match := re.fullmatch(rf"(?:(.*)/)?runs/({_ID.pattern})\.zarr/?", os.fspath(out)):
        store, run = Store(match[1] or "."), match[2]
    else:
        store = Store(out)
    store.check_directory()
    return store, run


def locate_run(out: str | os.PathLike[str] | Store, run: str | None) -> tuple[Store, str]:
    """Find a published run: `run`, else the one whose snapshot `out` is, else the newest."""
    store, snapshot_run = find_store(out)
    runs = store.list_runs()
    if not runs:
        raise make_no_results_error(store)
    run = run or snapshot_run or runs[-1]
    if run == UNFINISHED:
        raise InputError("Unfinished work has no snapshot. `summary` and `report --html FILE` show it.")
    if run not in runs:
        raise InputError(f'{store.name} has no run "{run}".{suggest_name(run, runs)}')
    return store, run


def make_no_results_error(store: Store) -> InputError:
    if any(name.endswith(".rows.npz") for name in store.list_names("journal")):
        return InputError(
            f"{store.name} has no snapshot yet: its run is in progress or was killed. "
            "`regsweep summary`, or `regsweep report` with --html, shows the trials that have finished."
        )
    return InputError(f"{store.name} has no results. `regsweep run STUDY.toml --out DIR` creates them.")
