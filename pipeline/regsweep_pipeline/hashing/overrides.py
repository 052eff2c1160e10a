"""Module attributes that the calling process assigned after the import, as in `config.DEPTH = 5`.

Workers import modules from source, so these values are sent to them and hashed into the key.
"""

import dataclasses
import importlib
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

lazy import cloudpickle

from regsweep_pipeline.errors import InputError, format_exception
from regsweep_pipeline.hashing.importer import LocalModuleImporter
from regsweep_pipeline.hashing.objects import IGNORED_CLASS_ATTRIBUTES, ObjectHasher
from regsweep_pipeline.hashing.source import CodeDependencies, ModuleSource, hash_json, trace_imports

type AttributeHashes = dict[str, str | None]  # by dotted name; None if the value cannot be hashed


@dataclasses.dataclass(frozen=True)
class _InitialState:
    """A module's attributes as its import left them."""

    spec: ModuleSpec | None  # `importlib.reload` replaces it, which invalidates this state
    hashes: AttributeHashes
    lazy_imports: dict[str, Any]

    def is_overridden(self, path: str, value: Any, digest: str | None) -> bool:
        if path in self.lazy_imports:
            return value is not self.lazy_imports[path].resolve()
        return digest not in (None, self.hashes.get(path))


_initial_states: WeakKeyDictionary[types.ModuleType, _InitialState] = WeakKeyDictionary()


class _AttributeHasher(ObjectHasher):
    """Represents a module's functions and classes by name, even after that module was reloaded."""

    def get_import_path(self, value: Any) -> str | None:
        if isinstance(value, type | types.FunctionType) and "<" not in value.__qualname__:
            module = getattr(value, "__globals__", {}).get("__name__", value.__module__)
            if module != "__main__" and module == value.__module__:
                return f"{module}:{value.__qualname__}"
        return super().get_import_path(value)


def add_overrides(code: CodeDependencies, sources: Mapping[str, ModuleSource]) -> CodeDependencies:
    """Return `code` with the changed attributes of those of `sources` that this process has imported."""
    modules = {
        name: module
        for name, source in sources.items()
        if (path := getattr(module := sys.modules.get(name), "__file__", None)) and module
        if Path(path).resolve() == Path(source.path).resolve()
    }
    current_hashes = {name: _hash_attributes(module) for name, module in modules.items()}
    _record_initial_states(modules, current_hashes, sources)
    overrides = {
        name: {
            path: value
            for path, value in _iter_attributes(module)
            if _initial_states[module].is_overridden(path, value, current_hashes[name].get(path))
        }
        for name, module in modules.items()
    }
    if not any(overrides.values()):
        return code
    hasher = ObjectHasher()
    key_hashes = {
        f"{name}.{path} =": hash_json(hasher(value))
        for name in overrides
        for path, value in overrides[name].items()
    }
    local = dict(sources) | {
        name: dataclasses.replace(sources[name], overrides=cloudpickle.dumps(values))
        for name, values in overrides.items()
    }
    code |= trace_imports(hasher.modules - sources.keys())
    return dataclasses.replace(code, local=code.local | local, key_hashes=code.key_hashes | key_hashes)


def _record_initial_states(
    modules: Mapping[str, types.ModuleType],
    current_hashes: Mapping[str, AttributeHashes],
    sources: Mapping[str, ModuleSource],
) -> None:
    """For each module not seen before, find its initial attributes by importing it again."""
    names = [
        name
        for name, module in modules.items()
        if module not in _initial_states or _initial_states[module].spec is not module.__spec__
    ]
    if not names:
        return
    if any(_was_edited_after_import(modules[name]) for name in names):  # then the files take precedence
        first = second = {name: current_hashes[name] for name in names}
    else:
        attribute_paths = {name: current_hashes[name].keys() for name in names}
        first = _import_and_hash(attribute_paths, sources)
        is_unchanged = all(first[name] == current_hashes[name] for name in names)
        second = first if is_unchanged else _import_and_hash(attribute_paths, sources)
    for name in names:
        # A value that differs between two imports, such as a timestamp, was not assigned by the caller.
        volatile = {path for path, digest in first[name].items() if second[name].get(path) != digest}
        hashes = first[name] | {path: current_hashes[name].get(path) for path in volatile}
        module = modules[name]
        lazy_imports = {
            key: value for key, value in vars(module).items() if type(value) is types.LazyImportType
        }
        _initial_states[module] = _InitialState(module.__spec__, hashes, lazy_imports)


def _was_edited_after_import(module: types.ModuleType) -> bool:
    spec = module.__spec__
    if not (spec and spec.origin and spec.cached and Path(spec.cached).exists()):
        return False
    return Path(spec.origin).stat().st_mtime > Path(spec.cached).stat().st_mtime


def _import_and_hash(
    attribute_paths: Mapping[str, Iterable[str]], sources: Mapping[str, ModuleSource]
) -> dict[str, AttributeHashes]:
    with LocalModuleImporter(sources):
        try:
            modules = {name: importlib.import_module(name) for name in attribute_paths}
            for name, module in modules.items():
                for path in attribute_paths[name]:
                    getattr(module, path, None)  # resolves the lazy imports that the caller has resolved
        except Exception as error:
            raise InputError(f"cannot be imported again: {format_exception(error)}.") from error
        return {name: _hash_attributes(module) for name, module in modules.items()}


def _hash_attributes(module: types.ModuleType) -> AttributeHashes:
    hashes: AttributeHashes = {}
    for path, value in _iter_attributes(module):
        try:
            hashes[path] = hash_json(_AttributeHasher()((value,)))
        except Exception:  # a lock, a connection or another object that cannot be sent to a worker
            hashes[path] = None
    return hashes


def _iter_attributes(module: types.ModuleType) -> Iterator[tuple[str, Any]]:
    """Yield the attributes of a module and of its own classes, except unresolved lazy imports."""
    for name, value in list(vars(module).items()):
        if name.startswith("__") or type(value) is types.LazyImportType:
            continue
        if isinstance(value, types.ModuleType) and value.__name__ == f"{module.__name__}.{name}":
            continue  # a submodule, which is an attribute only once something has imported it
        yield name, value
        if isinstance(value, type) and (value.__module__, value.__name__) == (module.__name__, name):
            for member, item in list(vars(value).items()):
                if member not in IGNORED_CLASS_ATTRIBUTES:
                    yield f"{name}.{member}", item
