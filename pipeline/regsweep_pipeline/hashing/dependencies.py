"""Dependencies observed at run time: their stored form, their digests, and the check for changes."""

import functools
import glob
import hashlib
import json
import os
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal, NamedTuple, Self

from regsweep_pipeline.hashing.libraries import (
    MISSING,
    LibraryHasher,
    find_import_roots,
    hash_file,
    is_installed_path,
)
from regsweep_pipeline.hashing.syntax import hash_json, parse_module

# "directory" is the content of the files in one; "listing" is the names that match a glob pattern; "path" is
# whether a path exists. "output" marks a path that the model wrote, which cancels dependencies on it.
type PathKind = Literal["file", "module", "directory", "listing", "path"]
type Kind = PathKind | Literal["output", "variable", "library"]

_DESCRIPTIONS = {
    "file": "the file {}",
    "module": "the module {}",
    "directory": "a file in {}",
    "listing": "the list of files matching {}",
    "path": "the existence of {}",
    "variable": "the environment variable {}",
    "library": "the library {}",
}


@dataclass(frozen=True)
class RecordingOptions:
    """What a recorder needs to know about the run."""

    study_directory: str
    salt: str  # for the values of environment variables


class Dependency(NamedTuple):
    """Something that user code used, with a digest of its state at that time."""

    kind: Kind
    name: str  # a path (relative ones start at the working directory), a variable or a top-level package
    digest: str
    # For an absolute path: the study directory and the working directory, which identify a moved project.
    # For a variable: the salt. For a library: the platform, its version and its directory.
    context: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, text: str) -> Self:
        kind, name, digest, context = json.loads(text)
        return cls(kind, name, digest, tuple(context))

    def to_json(self) -> str:
        return json.dumps(self)

    @property
    def identity(self) -> tuple[str, ...]:
        """Dependencies with the same identity must have the same digest."""
        return self.kind, self.name, *(self.context[:1] if self.kind in ("variable", "library") else ())

    def format_name(self) -> str:
        name = self.name
        if self.kind not in ("variable", "library") and self.context:
            name = name.removeprefix(f"{self.context[0]}/")
        return _DESCRIPTIONS[self.kind].format(name)


def hash_path(kind: PathKind, name: str) -> str:
    """Return the digest of a path or pattern as it is now."""
    path = Path(name)
    try:
        match kind:
            case "file":
                return hash_file(path) if path.is_file() else MISSING
            case "module":
                return parse_module(path.read_bytes()).hash
            case "directory":
                return hash_json({file.name: hash_file(file) for file in path.iterdir() if file.is_file()})
            case "listing":
                # Relative to the pattern's fixed prefix, so that the digest is the same in a moved project.
                prefix = next((parent for parent in path.parents if not glob.has_magic(str(parent))), Path())
                matches = glob.glob(name, recursive=True)  # noqa: PTH207  (skips hidden files)
                names = sorted(
                    os.path.relpath(match, prefix) for match in matches if "__pycache__" not in match
                )
                return hash_json(names) if names else MISSING
            case "path":
                return "directory" if path.is_dir() else "file" if path.exists() else MISSING
    except OSError, ValueError:
        return MISSING


def hash_variable(name: str, value: str | None, salt: str) -> str:
    """Return a slow, salted hash of an environment variable's value, since it may be a password."""
    if value is None:
        return MISSING
    return hashlib.scrypt(
        os.fsencode(value), salt=os.fsencode(salt + name), n=2**14, r=8, p=1, dklen=16
    ).hex()


def make_library_dependency(package: str, root: Path | None, hasher: LibraryHasher) -> Dependency:
    """Describe `package` in the directory `root`, which is None if it cannot be imported."""
    version, digest = hasher.hash_library(package, root) if root else (MISSING, MISSING)
    return Dependency("library", package, digest, (sysconfig.get_platform(), version, str(root or "")))


def remove_outputs(dependencies: Iterable[Dependency]) -> set[Dependency]:
    """Return `dependencies` without the paths that the model writes, and without the markers for those."""
    dependencies = set(dependencies)
    outputs = {dependency.name for dependency in dependencies if dependency.kind == "output"}

    def is_output(dependency: Dependency) -> bool:
        if dependency.kind in ("variable", "library"):
            return False
        name = os.path.normpath(Path(*dependency.context[1:], dependency.name))
        if dependency.kind in ("listing", "directory"):
            pattern = name if dependency.kind == "listing" else f"{glob.escape(name)}/*"
            return any(PurePath(output).full_match(pattern) for output in outputs)
        return name in outputs

    return {dependency for dependency in dependencies if not is_output(dependency)}


def find_changes(dependencies: Iterable[Dependency], study_directory: str) -> dict[Dependency, str]:
    """Return those of `dependencies` that differ in this process, each with a description of the change."""
    checker = _Checker(study_directory)
    return {
        dependency: change for dependency in dependencies if (change := checker.describe_change(dependency))
    }


class _Checker:
    def __init__(self, study_directory: str) -> None:
        self._directories = study_directory, str(Path.cwd())
        self._hash_path = functools.cache(hash_path)
        self._library_hasher = LibraryHasher()

    def describe_change(self, dependency: Dependency) -> str | None:
        kind, name, digest, context = dependency
        if kind == "library":
            return self._describe_library_change(dependency)
        if kind == "variable":
            digests = {hash_variable(name, os.environ.get(name), context[0])}
        else:
            digests = {self._hash_path(kind, path) for path in self._iter_locations(dependency)}
        return (
            None if (digests - {MISSING} or {MISSING}) == {digest} else f"{dependency.format_name()} changed"
        )

    def _iter_locations(self, dependency: Dependency) -> Iterator[str]:
        """Yield the recorded path and, if the project has moved, the paths that the model may compute now."""
        yield dependency.name
        if not Path(dependency.name).is_absolute():
            return
        (old_study, old_working), (new_study, new_working) = dependency.context, self._directories
        if old_study != new_study:
            yield os.path.normpath(Path(new_study, os.path.relpath(dependency.name, old_study)))
        if old_working != new_working:
            with suppress(ValueError):  # not inside the working directory
                yield str(new_working / Path(dependency.name).relative_to(old_working))

    def _describe_library_change(self, recorded: Dependency) -> str | None:
        platform, version, recorded_root = recorded.context
        roots = find_import_roots(recorded.name)
        if not roots and recorded_root:  # the model may add that directory to sys.path itself
            roots = [Path(recorded_root)] if (Path(recorded_root) / recorded.name).exists() else []
        root = next(filter(is_installed_path, roots), roots[0] if roots else None)
        current = make_library_dependency(recorded.name, root, self._library_hasher)
        current_platform, current_version, _ = current.context
        if version != current_version:
            if MISSING in (version, current_version):
                return f"the library {recorded.name} was {'installed' if version == MISSING else 'removed'}"
            return f"the library {recorded.name} changed from version {version} to {current_version}"
        if platform == current_platform and recorded.digest != current.digest:
            return f"the files of the library {recorded.name} changed"
        return None
