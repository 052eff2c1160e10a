"""Which top-level packages import which, in this process."""

import sys
import types
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from weakref import WeakKeyDictionary

from regsweep_pipeline.hashing.dependencies import Dependency, PathKind, hash_path, make_library_dependency
from regsweep_pipeline.hashing.libraries import LibraryHasher, is_installed_path
from regsweep_pipeline.hashing.source import OUR_PACKAGES, get_package


class ImportGraph:
    """A process imports a library once for all models, so its imports are recorded once too."""

    def __init__(self) -> None:
        self._edges: defaultdict[str, set[str]] = defaultdict(set)
        self._scanned_modules: set[str] = set()
        self._library_hasher = LibraryHasher()
        self._dependencies: WeakKeyDictionary[types.ModuleType, Dependency] = WeakKeyDictionary()

    def add_edge(self, importer: str, imported: str) -> None:
        self._edges[get_package(importer)].add(get_package(imported))

    def scan_modules(self) -> None:
        """Infer the edges of modules that were imported while no hook was active, from their globals."""
        for name in sys.modules.keys() - self._scanned_modules:
            self._scanned_modules.add(name)
            module = sys.modules.get(name)
            if _is_excluded(get_package(name)) or not isinstance(module, types.ModuleType):
                continue
            edges = self._edges[get_package(name)]
            for value in list(vars(module).values()):
                if type(value) is types.ModuleType:
                    edges.add(get_package(vars(value).get("__name__", "")))
                elif type(value) in (type, types.FunctionType) and isinstance(value.__module__, str):
                    edges.add(get_package(value.__module__))

    def skip_modules(self) -> None:
        """Mark all modules as scanned, since the hooks have reported their imports."""
        self._scanned_modules.update(sys.modules)

    def find_reachable(self, packages: Iterable[str]) -> set[str]:
        reachable, stack = set(), list(packages)
        while stack:
            if (package := stack.pop()) not in reachable and not _is_excluded(package):
                reachable.add(package)
                stack += self._edges[package]
        return reachable

    def iter_dependencies(self, packages: Set[str], ignored_modules: Set[str]) -> Iterator[Dependency]:
        """Yield a dependency for each installed package, and for each loaded module of the others."""
        uninstalled = set()
        for package in packages:
            if isinstance(module := sys.modules.get(package), types.ModuleType):
                locations = vars(module).get("__path__") or [vars(module).get("__file__") or ""]
                location = Path(next(iter(locations), ""))
                if not is_installed_path(location):
                    uninstalled.add(package)
                elif (
                    location.parent.name.endswith("-packages") and get_package(location.name) == package
                ):  # else an alias
                    if module not in self._dependencies:
                        self._dependencies[module] = make_library_dependency(
                            package, location.parent, self._library_hasher
                        )
                    yield self._dependencies[module]
        for name, module in list(sys.modules.items()) if uninstalled else ():
            if (
                get_package(name) not in uninstalled
                or name in ignored_modules
                or not isinstance(module, types.ModuleType)
            ):
                continue
            if isinstance(file := vars(module).get("__file__"), str) and not is_installed_path(file):
                if module not in self._dependencies:  # the file may change later, but not the loaded code
                    kind: PathKind = "module" if file.endswith(".py") else "file"
                    self._dependencies[module] = Dependency(kind, file, hash_path(kind, file))
                yield self._dependencies[module]


def _is_excluded(package: str) -> bool:
    return package in sys.stdlib_module_names or package in (*OUR_PACKAGES, "", "__main__")
