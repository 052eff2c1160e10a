"""Import of the user's modules, isolated from the rest of the process and from other models."""

import functools
import importlib
import importlib.abc
import pickle
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Self

from regsweep_pipeline.hashing.libraries import is_installed_path
from regsweep_pipeline.hashing.source import ModuleSource


class LocalModuleImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """While entered, `import` executes exactly the hashed `sources`, whatever is on disk or in sys.modules.

    Other modules beside them, or in a directory that they add to sys.path, are read from disk and listed in
    `discovered`. On exit, all of these modules and directories are removed until the next entry.
    """

    def __init__(self, sources: Mapping[str, ModuleSource]) -> None:
        self.sources = dict(sources)
        self.discovered: dict[str, ModuleSource] = {}
        self.added_directories: list[str] = []
        self.source_directories = list(dict.fromkeys(_get_root(*item) for item in sources.items()))
        self._swapped_modules: dict[str, ModuleType] = {}
        self._outer_path: list[str] = []
        self._has_pending_overrides = True

    def __enter__(self) -> Self:
        self._swap_modules()
        self._outer_path = list(sys.path)
        sys.path[:0] = self.added_directories
        sys.meta_path.insert(0, self)
        try:
            self._apply_overrides()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)
        self.added_directories = [entry for entry in sys.path if self._is_added_directory(entry)]
        sys.path[:] = [entry for entry in sys.path if entry not in self.added_directories]
        self._swap_modules()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.sources:
            spec = self._find_on_disk(name, path)
            if not (spec and spec.origin and isinstance(spec.loader, SourceFileLoader)):
                return spec  # nothing, a compiled extension or a namespace package
            is_package = spec.submodule_search_locations is not None
            source = ModuleSource(spec.origin, Path(spec.origin).read_bytes(), is_package)
            self.sources[name] = self.discovered[name] = source
        source = self.sources[name]
        spec = ModuleSpec(name, self, origin=source.path)
        spec.has_location = True
        spec.submodule_search_locations = [str(Path(source.path).parent)] if source.is_package else None
        return spec

    def exec_module(self, module: ModuleType) -> None:
        source = self.sources[module.__name__]
        exec(compile(source.code, source.path, "exec", dont_inherit=True), vars(module))

    def _find_on_disk(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Find a module that the process could not import without the user's directories."""
        if path is not None:
            return PathFinder.find_spec(name, path) if name.rpartition(".")[0] in self.sources else None
        if not self.sources or name in sys.stdlib_module_names:
            return None
        spec = PathFinder.find_spec(name, [*sys.path, *self.source_directories])
        if spec is None or spec.origin is None:  # a namespace package has the lowest precedence
            others = (
                finder.find_spec(name, None) for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]
            )
            if spec is None or any(others):
                return None
            location = next(iter(spec.submodule_search_locations or ()))
            self.sources[name] = ModuleSource(f"{location}/__init__.py", b"", True)
            return self.find_spec(name)
        outer_spec = PathFinder.find_spec(name, self._outer_path)
        is_outer = outer_spec is not None and outer_spec.origin == spec.origin
        return None if is_outer or is_installed_path(spec.origin) else spec

    def _is_added_directory(self, entry: str) -> bool:
        return entry not in self._outer_path and not is_installed_path(entry)

    def _swap_modules(self) -> None:
        removed = {name: sys.modules.pop(name) for name in self.sources if name in sys.modules}
        sys.modules.update(self._swapped_modules)
        self._swapped_modules = removed

    def _apply_overrides(self) -> None:
        """Repeat the caller's steps in order: import the modules, then assign their attributes."""
        if not self._has_pending_overrides:
            return
        self._has_pending_overrides = False
        overrides = {name: source.overrides for name, source in self.sources.items() if source.overrides}
        modules = {name: importlib.import_module(name) for name in overrides}
        for name, pickled in overrides.items():
            for path, value in pickle.loads(pickled).items():
                *parents, attribute = path.split(".")
                setattr(functools.reduce(getattr, parents, modules[name]), attribute, value)


def _get_root(module: str, source: ModuleSource) -> str:
    """Return the directory that would have to be on sys.path to import `module`."""
    return str(Path(source.path).absolute().parents[module.count(".") + source.is_package])
