"""Checksums of journal files, snapshots and reports. They detect accidental damage, not tampering."""

import hashlib
import itertools
import json
import re
from pathlib import Path
from typing import Any

from regsweep_pipeline.storage.files import Directory

ROOT_METADATA = "zarr.json"
_CHUNK_NAME = re.compile(r"(.*/)?c(\.\d+)*")
_READ_BATCH_SIZE = 32  # files; hides an object store's latency
_REPORT_TRAILER = b"\n<!-- checksum: %s -->\n"


def compute_checksum(content: bytes) -> str:
    """Return the first half of the SHA-256 digest."""
    return hashlib.sha256(content).hexdigest()[:32]


def matches_name(content: bytes | None, file_name: str) -> bool:
    """Return whether a journal file exists and has the checksum that its name states."""
    return content is not None and f"-{compute_checksum(content)}." in file_name


def is_chunk(name: str) -> bool:
    return bool(_CHUNK_NAME.fullmatch(name))


def sum_chunk_sizes(directory: Directory, snapshot: str) -> int:
    return sum(size for name, size in directory.list_file_sizes(snapshot).items() if is_chunk(name))


def compute_files_checksum(directory: Directory, snapshot: str) -> str:
    """Hash the names and contents of a snapshot's chunks and metadata files, except the root metadata."""
    names = [n for n in directory.list_file_sizes(snapshot) if is_chunk(n) or n.endswith(f"/{ROOT_METADATA}")]
    checksums = [
        compute_checksum(content or b"")
        for batch in itertools.batched(names, _READ_BATCH_SIZE, strict=False)
        for content in directory.read_files([f"{snapshot}/{name}" for name in batch])
    ]
    return compute_checksum(json.dumps([names, checksums]).encode())


def compute_metadata_checksum(metadata: dict[str, Any]) -> str:
    """Hash a snapshot's root metadata, except the attribute that stores this checksum."""
    attributes = metadata["attributes"] | {"metadata_checksum": ""}
    return compute_checksum(json.dumps(metadata | {"attributes": attributes}, sort_keys=True).encode())


def add_snapshot_checksums(snapshot: Path) -> None:
    """Add the checksum attributes to a local snapshot that is complete but not yet published."""
    parent, metadata_path = Directory(snapshot.parent), snapshot / ROOT_METADATA
    metadata = json.loads(metadata_path.read_bytes())
    metadata["attributes"] |= {
        "chunk_bytes": sum_chunk_sizes(parent, snapshot.name),
        "files_checksum": compute_files_checksum(parent, snapshot.name),
    }
    metadata["attributes"]["metadata_checksum"] = compute_metadata_checksum(metadata)
    metadata_path.write_text(json.dumps(metadata))


def append_report_checksum(html: bytes) -> bytes:
    return html + _REPORT_TRAILER % compute_checksum(html).encode()


def has_valid_report_checksum(content: bytes) -> bool:
    return append_report_checksum(content[: -len(append_report_checksum(b""))]) == content
