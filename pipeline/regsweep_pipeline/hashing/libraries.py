"""Installed libraries: their locations, their versions and hashes of their files."""

import base64
import functools
import hashlib
import importlib.metadata
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

MISSING = "missing"

_get_distributions = functools.cache(importlib.metadata.packages_distributions)


def get_library_version(package: str) -> str:
    """Return the version of the installed distribution that provides a top-level `package`."""
    try:
        return importlib.metadata.version("scikit-learn" if package == "sklearn" else package)
    except importlib.metadata.PackageNotFoundError:
        names = sorted(set(_get_distributions().get(package, ())))
        return ", ".join(importlib.metadata.version(name) for name in names) or MISSING


def find_import_roots(package: str) -> list[Path]:
    """Return the directories in which `import package` would find it."""
    for finder in sys.meta_path:  # not importlib.util.find_spec, which trusts sys.modules
        spec = finder.find_spec(package, None)
        if spec is not None:
            locations = spec.submodule_search_locations or [spec.origin or ""]
            return [Path(location).parent for location in locations]
    return []


def is_installed_path(path: str | Path) -> bool:
    return "/site-packages/" in f"{path}/" or "/dist-packages/" in f"{path}/"


def is_installed(package: str) -> bool:
    """Return whether `package` belongs to the standard library or to a non-editable installation."""
    return package in sys.stdlib_module_names or any(map(is_installed_path, find_import_roots(package)))


class _Manifest(NamedTuple):
    """The lines of one distribution's RECORD file that belong to one top-level package."""

    version: str
    install_time: float
    lines: list[str]


class LibraryHasher:
    """Hashes the files of installed packages. Each instance reads a directory's RECORD files once."""

    def __init__(self) -> None:
        self._read_manifests = functools.cache(_read_manifests)

    def hash_library(self, package: str, root: Path) -> tuple[str, str]:
        """Return the version of `package` in the directory `root`, and a hash of its files."""
        manifests = self._read_manifests(root).get(package, [])
        digests = dict(item for manifest in manifests for item in _iter_file_digests(root, manifest))
        if not manifests:  # copied into place, or installed by a tool that writes no RECORD
            for path in (*root.glob(f"{package}.*"), *(root / package).rglob("*")):
                if path.is_file() and "__pycache__" not in path.parts:
                    digests[str(path.relative_to(root))] = hash_file(path)
        version = ",".join(sorted(manifest.version for manifest in manifests))
        return version, hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()[:16]


def hash_file(path: str | Path) -> str:
    """Return a file's SHA-256 in the notation of RECORD files."""
    with Path(path).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    return "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")


def _read_manifests(root: Path) -> dict[str, list[_Manifest]]:
    manifests = defaultdict(list)
    for record in root.glob("*.dist-info/RECORD"):
        lines_by_entry = defaultdict(list)
        for line in record.read_text("utf-8").splitlines():
            lines_by_entry[line.partition("/")[0]].append(line)
        version, install_time = record.parent.stem.rpartition("-")[2], record.stat().st_mtime
        lines_by_package: defaultdict[str, list[str]] = defaultdict(list)
        for entry, lines in lines_by_entry.items():  # "six.py" and "numpy.libs" belong to six and numpy
            lines_by_package[entry.partition(".")[0]] += lines
        for package, lines in lines_by_package.items():
            manifests[package].append(_Manifest(version, install_time, lines))
    return manifests


def _iter_file_digests(root: Path, manifest: _Manifest) -> Iterator[tuple[str, str]]:
    """Use the installer's digest of each file, unless the file was modified after the installation."""
    prefix = f"{root}/"
    for line in manifest.lines:
        name, digest, size = f",,{line}".rsplit(",", 2)
        name = name.lstrip(",")
        if name.endswith(".pyc") or "/tests/" in name:
            continue
        try:
            status = os.stat(prefix + name)  # noqa: PTH116  (thousands of files; pathlib would triple the time)
            is_unmodified = (
                digest and str(status.st_size) == size and status.st_mtime <= manifest.install_time
            )
            yield name, digest if is_unmodified else hash_file(prefix + name)
        except OSError:
            yield name, MISSING
