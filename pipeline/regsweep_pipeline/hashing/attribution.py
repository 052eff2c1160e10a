"""Decides whether an access was made for the user's code, or internally by a library or regsweep."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence, Set
from enum import Enum, auto
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from regsweep_pipeline.hashing.libraries import is_installed_path
from regsweep_pipeline.hashing.source import OUR_PACKAGES, get_package

# They identify the process or the machine, or regsweep sets them. They never count as dependencies.
_PROCESS_VARIABLES = frozenset({
    "COLUMNS", "CUDA_VISIBLE_DEVICES", "DISPLAY", "HOME", "HOSTNAME", "JOBLIB_MULTIPROCESSING", "JOB_ID",
    "LD_LIBRARY_PATH", "LINES", "LOGNAME", "LSB_JOBID", "OLDPWD", "PATH", "PBS_JOBID", "PWD",
    "PYTHONHASHSEED", "PYTHONPATH", "SLURMD_NODENAME", "SLURM_JOBID", "SLURM_JOB_ID", "SLURM_PROCID", "TEMP",
    "TERM", "TMP", "TMPDIR", "USER", "VECLIB_MAXIMUM_THREADS",
})  # fmt: skip
# Modules that read files in order to import code, to format a traceback or to load a cached result.
_INFRASTRUCTURE_MODULES = (
    "importlib._bootstrap", "importlib.metadata", "joblib._store_backends", "joblib.memory", "linecache",
    "numba.", "tempfile", "zipimport",
)  # fmt: skip
_VIRTUAL_DIRECTORIES = ("/dev/", "/proc/", "/sys/")
_SYSTEM_DIRECTORIES = ("/bin/", "/etc/", "/lib/", "/lib64/", "/run/", "/sbin/", "/usr/", "/var/cache/")


class Owner(Enum):
    USER = auto()
    LIBRARY = auto()
    STANDARD_LIBRARY = auto()
    REGSWEEP = auto()


class Origin(NamedTuple):
    """The part of a call stack between an access and the user's code."""

    user_module: str | None  # None if a library's estimator made the access, with no user code above it
    library_frames: list[FrameType]  # innermost first; empty if user code made the access itself


def get_module_name(frame: FrameType) -> str:
    name = frame.f_globals.get("__name__") or "__main__"
    spec = frame.f_globals.get("__spec__")
    return str(spec.name if name == "__main__" and spec else name)


def get_owner(frame: FrameType, user_packages: Set[str]) -> Owner:
    package = get_package(get_module_name(frame))
    if package in OUR_PACKAGES:
        return Owner.REGSWEEP
    if package in sys.stdlib_module_names:
        return Owner.STANDARD_LIBRARY
    is_library = package not in user_packages and is_installed_path(frame.f_globals.get("__file__") or "")
    return Owner.LIBRARY if is_library else Owner.USER


def find_origin(frame: FrameType | None, user_packages: Set[str]) -> Origin | None:
    """Return who is responsible for an access in `frame`, or None if it cannot be a dependency."""
    library_frames: list[FrameType] = []
    while frame is not None:
        module, owner = get_module_name(frame), get_owner(frame, user_packages)
        if owner is Owner.USER:
            return Origin(module, library_frames)
        if module.startswith(_INFRASTRUCTURE_MODULES):
            return None
        if owner is Owner.LIBRARY:
            library_frames.append(frame)
        elif owner is Owner.REGSWEEP and not module.endswith(".interception"):
            return Origin(None, library_frames) if library_frames else None
        frame = frame.f_back
    return Origin(None, library_frames)  # a thread of a pool, to which user code passed a library's function


def is_process_variable(name: str) -> bool:
    return name in _PROCESS_VARIABLES or name.endswith("_NUM_THREADS") or name.startswith("MALLOC_")


def is_input_path(path: str, origin: Origin, project_directories: Sequence[str]) -> bool:
    """Return whether the absolute `path` is an input, rather than a library's cache or temporary file."""
    if (
        path.startswith(_VIRTUAL_DIRECTORIES) and not path.startswith("/dev/shm/")
    ) or "/__pycache__/" in path:
        return False
    if is_installed_path(path) or path == sys.executable:  # the library's own hash covers it
        return False
    if origin.user_module and not origin.library_frames:
        return True
    for directory in project_directories:
        if path.startswith(f"{directory}/") and "/." not in path.removeprefix(directory):
            return True
    cache_directory = os.environ.get("XDG_CACHE_HOME") or "/var/cache"
    excluded = (
        *_SYSTEM_DIRECTORIES,
        f"{tempfile.gettempdir()}/",
        f"{cache_directory}/",
        f"{sys.base_prefix}/",
    )
    if not path.startswith(excluded) and "/." not in path:
        return True
    return any(f"{path}/".startswith(f"{argument}/") for argument in _iter_path_arguments(origin))


def _iter_path_arguments(origin: Origin) -> Iterator[str]:
    """Yield the paths passed to the library, as arguments or as an estimator's parameters."""
    for frame in origin.library_frames[-2:]:  # the outermost may be a decorator
        code, variables = frame.f_code, frame.f_locals
        values: list[Any] = [
            variables.get(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        ]
        if origin.user_module is None:
            values += getattr(variables.get("self"), "__dict__", {}).values()
        for value in values:
            if isinstance(value, str | Path) and value:
                yield os.path.abspath(value)  # noqa: PTH100
