"""Records what user code imports, opens and reads while it loads and fits."""

import importlib.util
import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from types import FrameType
from typing import Self

from regsweep_pipeline.hashing.attribution import (
    Origin,
    Owner,
    find_origin,
    get_module_name,
    get_owner,
    is_input_path,
    is_process_variable,
)
from regsweep_pipeline.hashing.dependencies import (
    Dependency,
    PathKind,
    RecordingOptions,
    hash_path,
    hash_variable,
    make_library_dependency,
    remove_outputs,
)
from regsweep_pipeline.hashing.import_graph import ImportGraph
from regsweep_pipeline.hashing.importer import LocalModuleImporter
from regsweep_pipeline.hashing.interception import intercept_accesses
from regsweep_pipeline.hashing.libraries import MISSING, LibraryHasher, is_installed_path
from regsweep_pipeline.hashing.source import CodeDependencies, get_package, hash_json
from regsweep_pipeline.hashing.syntax import parse_module

_MAX_FILES_PER_DIRECTORY = 100  # more are recorded as one dependency on the directory, to bound the journal

type _FileSignature = tuple[int, int, int] | None


class ProcessState:
    """What the recorders of one process share: it has one copy of each library, and one environment."""

    def __init__(self) -> None:
        self.environment = dict(os.environ)  # before any model assigns a variable
        self.working_directory = str(Path.cwd())
        self.import_graph = ImportGraph()
        self.variable_digests: dict[tuple[str, str], str] = {}
        # By package. A shared module can cache what it read for one model, and use it for the next.
        self.shared_accesses: defaultdict[str, set[Dependency]] = defaultdict(set)
        self._recorders: dict[str, DependencyRecorder] = {}

    def get_recorder(self, code: CodeDependencies) -> DependencyRecorder:
        """Return the recorder for `code`. Different models never share local modules, even from one file."""
        paths = {name: source.path for name, source in code.local.items()}
        key = hash_json([code.get_key_components(), paths, sorted(code.user_packages)])
        if key not in self._recorders:
            self._recorders[key] = DependencyRecorder(code, self)
        return self._recorders[key]


class DependencyRecorder:
    """A context manager that provides the local modules of `code`, and observes all code run inside it.

    Dependencies accumulate over entries, since code may cache what it has read.
    """

    def __init__(self, code: CodeDependencies, process: ProcessState | None = None) -> None:
        self._code, self._process = code, process or ProcessState()
        self._importer = LocalModuleImporter(code.local)
        self._user_packages = code.user_packages - {"sklearn", "numpy", "scipy", "pandas"}
        self._project_directories = [*self._importer.source_directories, self._process.working_directory]
        self._imported_packages = set(code.key_libraries)
        self._accesses: set[Dependency] = set()  # variables have no digest yet, and paths no study directory
        self._file_signatures: dict[tuple[str, str], _FileSignature] = {}
        self._writable_files: dict[str, _FileSignature] = {}
        self._directory_digests: dict[str, str] = {}
        self._outputs: set[str] = set()
        self._output_directories: set[str] = set()
        self._unreported_outputs: set[str] = set()
        self._collected: tuple[object, tuple[str, ...]] = None, ()
        self._entry_time = 0
        self._contexts = ExitStack()

    def __enter__(self) -> Self:
        self._entry_time = time.time_ns()
        with ExitStack() as contexts:
            if self._code.user_packages:  # the built-in trainers access nothing
                self._process.import_graph.scan_modules()
                contexts.callback(self._process.import_graph.skip_modules)
                contexts.enter_context(intercept_accesses(self))
            contexts.enter_context(self._importer)
            self._contexts = contexts.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._contexts.close()
        for path, signature in self._writable_files.items():
            if _get_signature(path) != signature:
                self.observe_write(path)
        self._writable_files.clear()

    def collect_dependencies(self, options: RecordingOptions) -> tuple[str, ...]:
        """Return the dependencies so far, as the journal stores them. Call this outside the `with` block."""
        outputs = [Dependency("output", path, "") for path in sorted(self._unreported_outputs)]
        self._unreported_outputs.clear()
        if outputs and len(inputs := remove_outputs([*self._accesses, *outputs])) < len(self._accesses):
            self._accesses, self._collected = inputs, (None, ())
        shared_count = sum(map(len, self._process.shared_accesses.values()))
        state = (
            len(sys.modules),
            len(self._imported_packages),
            len(self._importer.discovered),
            len(self._accesses),
            shared_count,
            options,
        )
        if state != self._collected[0]:
            self._collected = (
                state,
                tuple(sorted({item.to_json() for item in self._iter_dependencies(options)})),
            )
        # Another process may read these files without writing them.
        return (
            *self._collected[1],
            *(output.to_json() for output in outputs if os.path.lexists(output.name)),
        )

    def collect_inputs(self, options: RecordingOptions) -> tuple[str, ...]:
        """Return the dependencies without libraries, whose builds may differ between driver and workers."""
        return tuple(
            text
            for text in self.collect_dependencies(options)
            if Dependency.from_json(text).kind != "library"
        )

    def observe_import(self, frame: FrameType, module: str, is_missing: bool) -> None:
        importer, owner = get_module_name(frame), get_owner(frame, self._user_packages)
        if owner is Owner.REGSWEEP:
            return
        is_shared = owner is not Owner.STANDARD_LIBRARY and self._is_shared(importer)
        if is_shared:
            self._process.import_graph.add_edge(importer, module)
        else:
            self._imported_packages.add(get_package(module))
        if owner is not Owner.USER:
            return
        if is_missing and not is_installed_path(frame.f_globals.get("__file__") or ""):
            self._accesses.add(make_library_dependency(get_package(module), None, LibraryHasher()))
        elif module in self._code.local and importer in self._importer.discovered:
            # The key may cover only part of this module, and the importer was unknown when that was decided.
            source = self._code.local[module]
            self._accesses.add(Dependency("module", source.path, parse_module(source.code).hash))

    def observe_read(self, frame: FrameType, path: str, may_write: bool = False) -> None:
        kind: PathKind = "file"
        if frame.f_code.co_name == "get_data" and path.endswith((".py", ".pyc")):
            if is_installed_path(path) or not (caller := _find_loader_caller(frame)):
                return
            kind, frame = "module", caller
            path = importlib.util.source_from_cache(path) if "/__pycache__/" in path else path
        absolute_path = os.path.abspath(path)  # noqa: PTH100
        signature = _get_signature(absolute_path)
        is_known = (kind, absolute_path) in self._file_signatures
        if may_write and is_known:
            self._writable_files.setdefault(absolute_path, signature)
        if is_known and self._file_signatures[kind, absolute_path] == signature:
            return
        if not (origin := self._find_input_origin(frame, absolute_path)):
            return
        if not is_known and signature and self._entry_time < signature[0] <= time.time_ns():
            return  # written a moment ago, by compiled code or a child process of the model
        self._file_signatures[kind, absolute_path] = signature
        if may_write:
            self._writable_files.setdefault(absolute_path, signature)
        self._add_path(origin, kind, path)

    def observe_write(self, path: str) -> None:
        path = os.path.abspath(path)  # noqa: PTH100
        if path not in self._outputs and "/__pycache__" not in path:
            self._outputs.add(path)
            self._output_directories.add(str(Path(path).parent))
            self._unreported_outputs.add(path)

    def observe_listing(self, frame: FrameType, pattern: str) -> None:
        self._observe_metadata(frame, "listing", pattern)

    def observe_existence(self, frame: FrameType, path: str) -> None:
        if not get_module_name(frame).startswith(("glob", "os", "shutil")):
            self._observe_metadata(frame, "path", path)

    def observe_variable(self, frame: FrameType, name: str) -> None:
        caller: FrameType | None = frame
        while caller and get_module_name(caller) in (
            "collections.abc",
            "_collections_abc",
            "os",
            "posixpath",
        ):
            caller = caller.f_back
        if caller and get_owner(caller, self._user_packages) is Owner.USER and not is_process_variable(name):
            self._add_access(get_module_name(caller), Dependency("variable", name, ""))

    def _observe_metadata(self, frame: FrameType, kind: PathKind, path: str) -> None:
        absolute_path = os.path.abspath(path)  # noqa: PTH100
        if (kind, absolute_path) not in self._file_signatures:
            origin = self._find_input_origin(frame, absolute_path)
            if origin and origin.user_module and not (kind == "path" and origin.library_frames):
                self._file_signatures[kind, absolute_path] = None
                self._add_path(origin, kind, path)

    def _find_input_origin(self, frame: FrameType, absolute_path: str) -> Origin | None:
        if absolute_path in self._outputs or not (origin := find_origin(frame, self._user_packages)):
            return None
        return origin if is_input_path(absolute_path, origin, self._project_directories) else None

    def _add_path(self, origin: Origin, kind: PathKind, path: str) -> None:
        is_relative = not Path(path).is_absolute() and str(Path.cwd()) == self._process.working_directory
        name = os.path.normpath(path) if is_relative else os.path.abspath(path)  # noqa: PTH100
        digest = hash_path(kind, path)
        self._add_access(
            origin.user_module, Dependency(kind, name, digest, ("", self._process.working_directory))
        )
        if digest == MISSING and kind != "listing":  # compiled code may go on to create it
            self._writable_files.setdefault(os.path.abspath(path), None)  # noqa: PTH100

    def _add_access(self, module: str | None, access: Dependency) -> None:
        self._accesses.add(access)
        if module and self._is_shared(module):
            self._process.shared_accesses[get_package(module)].add(access)

    def _is_shared(self, module: str) -> bool:
        return module != "__main__" and module not in self._importer.sources and module in sys.modules

    def _iter_dependencies(self, options: RecordingOptions) -> Iterator[Dependency]:
        process = self._process
        packages = process.import_graph.find_reachable(self._imported_packages | self._code.user_packages)
        accesses = self._accesses.union(*(process.shared_accesses.get(package, ()) for package in packages))
        for source in self._importer.discovered.values():
            accesses.add(Dependency("module", source.path, parse_module(source.code).hash))
        accesses.update(
            process.import_graph.iter_dependencies(packages, {*self._code.hashes, *self._importer.sources})
        )
        directories = options.study_directory, process.working_directory
        accesses = {
            access if access.kind in ("variable", "library") else access._replace(context=directories)
            for access in accesses
        }
        for access in self._merge_files(accesses):
            if access.kind == "variable":
                key = access.name, options.salt
                if key not in process.variable_digests:
                    value = process.environment.get(access.name)
                    process.variable_digests[key] = hash_variable(access.name, value, options.salt)
                yield Dependency("variable", access.name, process.variable_digests[key], (options.salt,))
            else:
                yield access

    def _merge_files(self, accesses: set[Dependency]) -> set[Dependency]:
        """Replace the files of each directory from which many were read by one dependency."""
        files = [access for access in accesses if access.kind == "file"]
        for directory, count in Counter(str(Path(file.name).parent) for file in files).items():
            absolute_path = str(Path(directory).absolute())
            is_mixed = absolute_path in self._project_directories or absolute_path in self._output_directories
            if count > _MAX_FILES_PER_DIRECTORY and not is_mixed:
                if directory not in self._directory_digests:
                    self._directory_digests[directory] = hash_path("directory", directory)
                accesses -= {file for file in files if str(Path(file.name).parent) == directory}
                accesses.add(
                    Dependency("directory", directory, self._directory_digests[directory], files[0].context)
                )
        return accesses


def _get_signature(path: str) -> _FileSignature:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino


def _find_loader_caller(frame: FrameType | None) -> FrameType | None:
    """Return the frame that executes a module by its path, or None for an import by name."""
    while frame and get_module_name(frame).startswith("importlib._bootstrap"):
        if frame.f_code.co_name == "_find_and_load":
            return None
        frame = frame.f_back
    return frame
