"""The on-disk cache of compiled kernels. This is the only module that uses Numba's private cache API.

Numba invalidates a cache entry only when the function's own file changes, so the cache directory is named
after a hash of all kernel source. `tests/core/simd/test_kernel_cache.py` fails if the private API changes.
"""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numba
import platformdirs
from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock
lazy from filelock import FileLock

from regsweep_core.garbage_collection import pause_garbage_collection
from regsweep_core.simd.cpu import CPU_FEATURES

_numba: Any = numba  # Numba's annotations omit most options
_NON_KERNEL_MODULES = ("estimators", "sklearn_")  # prefixes of top-level names


def load_or_compile(
    function: Callable[..., Any],
    argument_types: tuple[Any, ...],
    options: Mapping[str, Any],
    on_compile: Callable[[], None],
    blocking: bool,
) -> Any:
    """Return Numba's compile result for `function`, from the cache if possible.

    If another process is compiling `function` and `blocking` is false, raise TimeoutError.
    """
    config = _numba.config
    default_directory, config.CACHE_DIR = config.CACHE_DIR, str(get_cache_directory())
    dispatcher = _numba.njit(cache=True, **options)(function)
    config.CACHE_DIR = default_directory

    def read_cache() -> Any:
        # The public API first imports Numba's whole compiler and SciPy, which costs 0.4 s in every worker.
        with global_compiler_lock, suppress(OSError, EOFError, UnpicklingError):
            return dispatcher._cache._load_overload(argument_types, dispatcher.targetctx)

    if compiled := read_cache():
        return compiled
    with (
        FileLock(get_cache_directory() / f"{get_symbol_name(function)}.lock", blocking=blocking),
        pause_garbage_collection(),  # it takes an eighth of the compilation time
    ):
        if compiled := read_cache():
            return compiled
        on_compile()
        dispatcher._cache.flush()  # an existing entry is corrupt
        dispatcher.compile(argument_types)
    return dispatcher.overloads[argument_types]


def get_symbol_name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"


@cache
def get_cache_directory() -> Path:
    """Return the directory for this source, compiler and CPU, under NUMBA_CACHE_DIR or the user's cache."""
    package = Path(__file__).parents[1]
    cpu = (_numba.config.CPU_NAME or binding.get_host_cpu_name(), CPU_FEATURES)
    digest = hashlib.sha256(repr((package, sys.version, numba.__version__, cpu)).encode())
    for source in sorted(package.rglob("*.py")):
        if not source.relative_to(package).parts[0].startswith(_NON_KERNEL_MODULES):
            digest.update(source.read_bytes())
    for root in filter(None, (_numba.config.CACHE_DIR, platformdirs.user_cache_dir("regsweep"))):
        directory = Path(root, "kernels", digest.hexdigest()[:16])
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            if os.access(directory, os.W_OK):
                return directory
    directory = Path(tempfile.mkdtemp(prefix="regsweep-kernels-"))  # read-only home: compile in every process
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory
