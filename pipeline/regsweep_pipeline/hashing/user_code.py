"""Resolution of the code that a study names: `package.module:Name`, `my_file.py:Name`, or an object."""

import dataclasses
import functools
import importlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.errors import InputError, TerminationSignal, format_exception
from regsweep_pipeline.hashing.definitions import has_side_effects, select_definitions, uses_reflection
from regsweep_pipeline.hashing.importer import LocalModuleImporter as LocalModuleImporter
from regsweep_pipeline.hashing.libraries import is_installed
from regsweep_pipeline.hashing.objects import ObjectHasher, get_import_path
from regsweep_pipeline.hashing.overrides import add_overrides
from regsweep_pipeline.hashing.source import (
    OUR_PACKAGES,
    CodeDependencies,
    ModuleSource,
    find_source,
    get_package,
    hash_json,
    list_imports,
    trace_imports,
)

_DYNAMIC_IMPORT = re.compile(rb"sys\.path|from sys import|addsitedir|import_module|__import__")


@dataclass(frozen=True)
class CodeReference:
    """User code, in a form that a worker can load and a key can hash."""

    target: Any  # "module:name", or the object itself
    name: str  # part of the key, so it contains no path
    code: CodeDependencies

    def load_object(self) -> Any:
        """Return the object. Call this inside `LocalModuleImporter(self.code.local)`."""
        if not isinstance(self.target, str):
            return self.target
        module_name, _, name = self.target.partition(":")
        module = _import_module(module_name)
        try:
            return functools.reduce(getattr, name.split("."), module)
        except AttributeError:
            public_names = [key for key in dir(module) if not key.startswith("_")]
            raise InputError(
                f'finds no "{name}" in "{module_name}".{suggest_name(name, public_names)}'
            ) from None


def resolve_reference(value: Any, directory: Path) -> CodeReference:
    """Resolve a name or an object from a study. Relative paths start at `directory`."""
    if not isinstance(value, str):
        if path := get_import_path(value):
            module, _, name = path.partition(":")
            return CodeReference(path, path, trace_user_code([module], name))
        hasher = ObjectHasher()
        digest = hash_json(hasher(value))
        name = getattr(value, "__name__", type(value).__name__)
        return CodeReference(value, f"{name} {digest}", trace_user_code({"__main__", *hasher.modules}))
    module, _, name = value.rpartition(":" if ":" in value else ".")
    if not module or not name or value.endswith(".py"):
        raise InputError(f'"{value}" must look like "package.module:Name" or "my_file.py:Name".')
    if module.endswith(".py"):
        file = (directory / Path(module).expanduser()).absolute()
        if not file.is_file():
            raise InputError(f"finds no file {file}.")
        module = file.stem
        if not module.isidentifier() or is_installed(module):  # a statistics.py must not shadow Python's
            module = "_" + re.sub(r"\W", "_", module) + "_file"
        source = ModuleSource(str(file), file.read_bytes(), False)
        code = trace_user_code([module], name, [file.parent, directory], {module: source})
    else:
        code = trace_user_code([module], name, [directory])
    return CodeReference(f"{module}:{name}", f"{module}:{name}", code)


def exit_if_forked(parent_pid: int, error: BaseException | None = None) -> None:
    """End this process if user code forked it from `parent_pid`, with the status that `error` implies."""
    if os.getpid() != parent_pid:
        status = error.code if isinstance(error, SystemExit) else error
        os._exit(status if isinstance(status, int) else int(status is not None))


def _import_module(name: str) -> ModuleType:
    pid = os.getpid()
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        exit_if_forked(pid, error)
        if isinstance(error, TerminationSignal):
            raise
        raise InputError(f'cannot import "{name}": {format_exception(error)}.') from error
    exit_if_forked(pid)
    return module


def trace_user_code(
    modules: Iterable[str],
    name: str | None = None,
    directories: Sequence[Path] = (),
    known_sources: Mapping[str, ModuleSource] | None = None,
) -> CodeDependencies:
    """Trace `modules`. With a `name` in the only module, key only the definitions that the name uses."""
    modules = sorted(modules)
    code = trace_imports(modules, directories, known_sources)
    discovered: dict[str, ModuleSource] = {}
    if any(_DYNAMIC_IMPORT.search(source.code) for source in code.local.values()):
        # Execute the modules to find what they import dynamically, so that workers receive that too.
        with LocalModuleImporter(code.local) as importer, suppress(InputError):
            for module in code.local.keys() & modules:
                _import_module(module)
        discovered = importer.discovered
        directories = [*(Path(entry).absolute() for entry in importer.added_directories), *directories]
        code = trace_imports([*modules, *discovered], directories, code.local | discovered)
        code.may_use_random = True
    sources = code.local | {
        module: found[0]
        for module in code.checksums
        if get_package(module) not in OUR_PACKAGES and (found := find_source(module, (), {}))
    }
    if name and modules[0] in sources:
        _restrict_key(code, modules[0], name, sources, directories, discovered)
    code.user_packages = set(map(get_package, modules)) - set(OUR_PACKAGES)
    return add_overrides(code, sources)


def _restrict_key(
    code: CodeDependencies,
    module: str,
    name: str,
    sources: Mapping[str, ModuleSource],
    directories: Sequence[Path],
    discovered: Iterable[str],
) -> None:
    """Remove from the key of `code` the statements and imports of `module` that cannot affect `name`."""
    others = {other: source for other, source in sources.items() if other != module}
    selected = dataclasses.replace(
        sources[module], code=select_definitions(sources[module].code, get_package(name))
    )
    roots = [
        module,
        *discovered,
        *(other for other, source in others.items() if has_side_effects(source.code)),
    ]
    used = trace_imports(roots, directories, others | {module: selected})
    if any(uses_reflection(source.code) for source in used.local.values()):
        return
    if any(module in list_imports(other, source) for other, source in used.local.items()):
        return
    code.key_hashes, code.key_libraries = used.key_hashes, used.key_libraries
