"""The journal: immutable files named `<time>-<checksum>.<kind>`, ordered by the time of writing."""

import dataclasses
import io
import itertools
import json
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from regsweep_pipeline.storage.checksums import compute_checksum, matches_name
from regsweep_pipeline.storage.predictions import (
    ChunkReference,
    DecodedChunk,
    PredictionChunks,
    PredictionsUnavailableError,
)
from regsweep_pipeline.storage.records import TrialRecords
from regsweep_pipeline.storage.store import FORMAT_VERSION, Store, check_format_version, generate_id

# JSON entries. `generations.py` describes "fresh", "done" and "generation".
type EntryKind = Literal["plan", "fresh", "done", "generation", "layout", "manifest", "pruned"]
type FileKind = EntryKind | Literal["rows", "predictions"]
_FILE_NAME = re.compile(r"[\dT.]+Z-[0-9a-f]{32}\.\w+\.(json|npz|bin)")
_READ_BATCH_SIZE = 8  # files; hides an object store's latency


@dataclass(frozen=True)
class RecordBlock:
    """Records of one task group. Their index field `cell` refers to `configuration_keys`."""

    configuration_keys: Sequence[str]  # each "<key>@<generation>"
    records: TrialRecords

    @classmethod
    def from_records(cls, configuration_keys: Sequence[str], records: TrialRecords) -> Self:
        """Return a block with only the keys that `records` refers to."""
        index = records.index.copy()
        positions, index["cell"] = np.unique(index["cell"], return_inverse=True)
        keys = [configuration_keys[position] for position in positions.tolist()]
        return cls(keys, dataclasses.replace(records, index=index))


def get_file_kind(name: str) -> str:
    return name.split(".")[-2]


class Journal:
    """The journal files that existed when this object was created, and those written through it."""

    def __init__(self, store: Store, names: Iterable[str] | None = None) -> None:
        """With `names`, assume that the journal consists of those files."""
        names = store.list_names("journal") if names is None else names
        self.store = store
        self.damaged: set[str] = set()  # names of the files that were found missing or corrupt
        self._names = set(filter(_FILE_NAME.fullmatch, names))
        self._last_name = max(self._names, default="")
        self._write_lock = threading.RLock()

    def list_entries(self, *kinds: FileKind) -> list[str]:
        """Return the names of the files of some kinds, or of all kinds, oldest first."""
        return [name for name in sorted(self._names) if not kinds or get_file_kind(name) in kinds]

    def has_file(self, name: str) -> bool:
        """Return whether a file exists and is not known to be damaged."""
        return name in self._names and name not in self.damaged

    def verify_files(self, names: Sequence[str]) -> bool:
        """Return whether some files are all intact. Those that are not are added to `damaged`."""
        return sum(1 for _ in self.read_files(names)) == len(names)

    def read_files(self, names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yield names and contents. Damaged files are added to `damaged`, skipped, and left on disk."""
        for batch in itertools.batched(names, _READ_BATCH_SIZE, strict=False):
            contents = self.store.read_files([f"journal/{name}" for name in batch])
            for name, content in zip(batch, contents, strict=True):
                if content and matches_name(content, name):
                    yield name, content
                else:
                    self.damaged.add(name)

    def read_entries(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        for _, content in self.read_files(names):
            entry = json.loads(content)
            check_format_version(entry["format_version"], self.store.name)
            yield entry

    def read_entry(self, name: str) -> dict[str, Any] | None:
        """Return a JSON entry, or None if it is missing or corrupt."""
        return next(self.read_entries([name]), None) if self.has_file(name) else None

    def read_blocks(self, names: Sequence[str]) -> Iterator[tuple[str, list[RecordBlock]]]:
        for name, content in self.read_files(names):
            with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].tobytes())
                check_format_version(header["format_version"], self.store.name)
                yield name, [_decode_block(block, arrays, n) for n, block in enumerate(header["blocks"])]

    def write_entry(self, kind: EntryKind, content: dict[str, Any]) -> str:
        """Append a JSON entry, and return its file name."""
        entry = {"format_version": FORMAT_VERSION, **content}
        return self._append_file(f"{kind}.json", json.dumps(entry).encode())

    def append_blocks(self, blocks: Sequence[RecordBlock]) -> None:
        """Append records. Their predictions are written first, so that no record refers to a missing file."""
        arrays: dict[str, Any] = {}
        headers = [_encode_block(block, arrays, n) for n, block in enumerate(self._write_chunks(blocks))]
        header = json.dumps({"format_version": FORMAT_VERSION, "blocks": headers}).encode()
        archive = io.BytesIO()
        np.savez(archive, header=np.frombuffer(header, np.uint8), **arrays)
        self._append_file("rows.npz", archive.getvalue())

    def copy_file(self, name: str, content: bytes) -> None:
        """Add a file from another journal, under its own name."""
        with self._write_lock:
            self.store.write_file(f"journal/{name}", content)
            self._names.add(name)
            self._last_name = max(self._last_name, name)

    def _write_chunks(self, blocks: Sequence[RecordBlock]) -> Iterator[RecordBlock]:
        """Write the blocks' new prediction chunks to one file, and yield the blocks with references to it."""
        all_chunks = (c for b in blocks if b.records.predictions for c in b.records.predictions.chunks)
        new_chunks = list(dict.fromkeys(chunk for chunk in all_chunks if isinstance(chunk, bytes)))
        references: dict[bytes | ChunkReference, ChunkReference] = {}
        if new_chunks:
            name = self._append_file("predictions.bin", b"".join(new_chunks))
            for chunk, stop in zip(new_chunks, itertools.accumulate(map(len, new_chunks)), strict=True):
                references[chunk] = ChunkReference(name, stop - len(chunk), stop, compute_checksum(chunk))
        for block in blocks:
            records = block.records
            if records.predictions:
                chunks = [references.get(chunk, chunk) for chunk in records.predictions.chunks]
                predictions = PredictionChunks(chunks, records.predictions.locations)
                records = dataclasses.replace(records, predictions=predictions)
            yield RecordBlock(block.configuration_keys, records)

    def _append_file(self, suffix: str, content: bytes) -> str:
        with self._write_lock:
            name = f"{generate_id(after=self._last_name)}-{compute_checksum(content)}.{suffix}"
            self.copy_file(name, content)
            return name


def read_chunk(store: Store, reference: ChunkReference) -> DecodedChunk:
    (content,) = store.read_ranges([(f"journal/{reference.file_name}", reference.start, reference.stop)])
    if content is None or compute_checksum(content) != reference.checksum:
        raise make_damage_error(store, reference.file_name)
    return DecodedChunk(content)


def make_damage_error(store: Store, file_name: str) -> PredictionsUnavailableError:
    return PredictionsUnavailableError(
        f"{store.name}/journal/{file_name} is missing or corrupt, so predictions cannot be read. Copy it "
        "again, or delete it and run the study with `store_predictions = true`, which recomputes its trials."
    )


def _encode_block(block: RecordBlock, arrays: dict[str, Any], number: int) -> dict[str, Any]:
    """Add a block's arrays to `arrays` and return its header. Constant columns are stored once."""
    records = block.records
    bits = records.values.view(np.int64)
    varying = np.flatnonzero((bits != bits[0]).any(axis=0))
    arrays[f"index{number}"] = records.index
    arrays[f"first{number}"] = records.values[0]
    arrays[f"varying{number}"] = records.values[:, varying]
    header: dict[str, Any] = {
        "cells": block.configuration_keys,
        "columns": records.columns,
        "varying": varying.tolist(),
        "messages": records.messages,
        "hosts": records.hosts,
        "nan_reasons": records.nan_reasons,
        "dependencies": records.dependencies,
    }
    if records.predictions:
        arrays[f"locations{number}"] = records.predictions.locations
        header["chunks"] = records.predictions.chunks
    return header


def _decode_block(header: dict[str, Any], arrays: Any, number: int) -> RecordBlock:
    index = arrays[f"index{number}"]
    values = np.tile(arrays[f"first{number}"], (len(index), 1))
    values[:, header["varying"]] = arrays[f"varying{number}"]
    predictions = None
    if "chunks" in header:
        references = [ChunkReference(*fields) for fields in header["chunks"]]
        predictions = PredictionChunks(references, arrays[f"locations{number}"])
    records = TrialRecords(
        index,
        values,
        header["columns"],
        header["messages"],
        header["hosts"],
        predictions,
        header.get("nan_reasons", {}),
        tuple(header.get("dependencies", ())),
    )
    return RecordBlock(header["cells"], records)
