"""Static hashes of code: the source of modules with everything that they import, and library versions.

Nothing is imported here. What code imports, opens or reads at run time is observed by `recorder`.
"""

import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from regsweep_pipeline.errors import InputError
from regsweep_pipeline.hashing.libraries import MISSING, find_import_roots, is_installed
from regsweep_pipeline.hashing.libraries import get_library_version as get_library_version
from regsweep_pipeline.hashing.syntax import hash_json as hash_json
from regsweep_pipeline.hashing.syntax import parse_module

OUR_PACKAGES = ("regsweep", "regsweep_core", "regsweep_data", "regsweep_pipeline")
_NUMERICAL_LIBRARIES = ("numpy", "numba", "llvmlite", "scipy")  # our dependencies that can change a result


@dataclass(frozen=True)
class ModuleSource:
    """A module's file at the time of planning."""

    path: str
    code: bytes
    is_package: bool
    overrides: bytes | None = (
        None  # pickled attributes to set; None unless the caller had imported the module
    )

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.code).hexdigest()


@dataclass
class CodeDependencies:
    """The code that some modules need. A result key contains only the subset that can affect the result."""

    hashes: dict[str, str] = field(default_factory=dict)  # of the syntax, by module
    libraries: dict[str, str] = field(default_factory=dict)  # versions, by top-level package
    local: dict[str, ModuleSource] = field(default_factory=dict)  # the user's modules, sent to the workers
    checksums: dict[str, str] = field(default_factory=dict)  # of the bytes of modules that workers must have
    key_hashes: dict[str, str] = field(default_factory=dict)
    key_libraries: dict[str, str] = field(default_factory=dict)
    result_versions: dict[str, int] = field(default_factory=dict)  # by stage
    user_packages: set[str] = field(
        default_factory=set
    )  # top-level packages of the objects that a study names
    may_use_random: bool = False  # the `random` module, which the numerical libraries do not use

    def __or__(self, other: CodeDependencies) -> CodeDependencies:
        merged = CodeDependencies(
            **{name: value | getattr(other, name) for name, value in vars(self).items()}
        )
        for module in self.local.keys() & other.local.keys():
            if self.hashes[module] != other.hashes[module]:
                raise InputError(
                    f"uses both {self.local[module].path} and {other.local[module].path}. Rename one."
                )
            if other.local[module].overrides is None:
                merged.local[module] = self.local[module]
        return merged

    def get_key_components(self) -> dict[str, Any]:
        components = {"code": hash_json(self.key_hashes), "libraries": self.key_libraries}
        return components | ({"versions": self.result_versions} if self.result_versions else {})

    def find_local_differences(self) -> list[str]:
        """Describe how this process's installation differs from the one that was hashed."""
        differences = [
            f"{library} is {version} there and {expected} here"
            for library, expected in self.libraries.items()
            if (version := get_library_version(library)) != expected
        ]
        roots = {package: find_import_roots(package) for package in set(map(get_package, self.checksums))}
        for module, checksum in self.checksums.items():
            source = _read_source(module, roots[get_package(module)])
            if source is None:
                differences.append(f"{module} is missing")
            elif source.checksum != checksum and parse_module(source.code).hash != self.hashes.get(module):
                differences.append(f"{module} differs")
        return differences


def get_package(module: str) -> str:
    """Return the top-level package of a dotted name."""
    return module.partition(".")[0]


def trace_imports(
    modules: Iterable[str],
    directories: Sequence[Path] = (),
    known_sources: Mapping[str, ModuleSource] | None = None,
) -> CodeDependencies:
    """Follow imports from `modules`. `known_sources`, then `directories`, precede what is installed."""
    code = CodeDependencies()
    visited: set[str] = set()
    stack = [(module, False) for module in modules]
    while stack:
        module, is_our_import = stack.pop()
        package = get_package(module)
        code.may_use_random |= package == "random" and not is_our_import
        if module in visited or package in sys.stdlib_module_names or package in ("", "__main__"):
            continue
        if is_our_import and package not in OUR_PACKAGES + _NUMERICAL_LIBRARIES:
            continue
        visited.add(module)
        if package == "regsweep":  # of its lazily imported names, only the estimators can affect a model
            stack.append(("regsweep_core.estimators", False))
            continue
        if known_sources and module in known_sources:
            source, is_local = known_sources[module], True
        elif found := find_source(module, directories, code.libraries):
            source, is_local = found
        else:
            continue
        code.hashes[module] = parse_module(source.code).hash
        if is_local:
            code.local[module] = source
        else:
            code.checksums[module] = source.checksum
        imports = [module.rpartition(".")[0], *list_imports(module, source)]
        stack += [(name, package in OUR_PACKAGES) for name in imports]
    code.may_use_random |= not code.libraries.keys() <= {"sklearn", *_NUMERICAL_LIBRARIES}
    code.key_hashes, code.key_libraries = dict(code.hashes), dict(code.libraries)
    return code


def hash_modules(*modules: str) -> CodeDependencies:
    """Return checksums of our own modules and packages, which workers must match and no key contains."""
    checksums = {}
    for module in modules:
        source = _read_source(module, find_import_roots(get_package(module)), allow_namespace=False)
        if source is None:
            raise ModuleNotFoundError(f"No module named {module!r}", name=module)
        checksums[module] = source.checksum
        directory = Path(source.path).parent
        for path in sorted(directory.rglob("*.py")) if source.is_package else ():
            name = ".".join([module, *path.relative_to(directory).with_suffix("").parts])
            checksums[name.removesuffix(".__init__")] = hashlib.sha256(path.read_bytes()).hexdigest()
    return CodeDependencies(checksums=checksums)


def list_imports(module: str, source: ModuleSource) -> list[str]:
    """Return the absolute names that a module may import."""
    parent = module if source.is_package else module.rpartition(".")[0]
    names = []
    for name in parse_module(source.code).imports:
        try:
            names.append(importlib.util.resolve_name(name, parent))
        except ImportError:  # importing the file will report it
            continue
    return names


def find_source(
    module: str, directories: Sequence[Path], libraries: dict[str, str]
) -> tuple[ModuleSource, bool] | None:
    """Return a module's source and whether it is local, or None if a version in `libraries` represents it."""
    package = get_package(module)
    roots = find_import_roots(package)
    is_local = False
    if package not in OUR_PACKAGES:
        if directory := next(
            (path for path in directories if _read_source(package, [path], not roots)), None
        ):
            roots, is_local = [directory], True
        elif roots:
            if package not in libraries and (version := get_library_version(package)) != MISSING:
                libraries[package] = version
                if package == "sklearn":
                    libraries["scipy"] = get_library_version("scipy")  # provides its solvers
            # An editable installation, or a module on sys.path, can change without a new version.
            if package in libraries and is_installed(package):
                return None
            is_local = package not in libraries
    source = _read_source(module, roots)
    return (source, is_local) if source else None


def _read_source(module: str, roots: Sequence[Path], allow_namespace: bool = True) -> ModuleSource | None:
    for root in roots:
        stem = root.joinpath(*module.split("."))
        for path in (stem / "__init__.py", stem.parent / f"{stem.name}.py"):
            if path.is_file():
                return ModuleSource(str(path), path.read_bytes(), path.name == "__init__.py")
        if allow_namespace and stem.is_dir():
            return ModuleSource(str(stem / "__init__.py"), b"", True)
    return None
