"""Hooks that report a process's imports, file accesses and reads of environment variables to an observer.

Audit events cover Python's own file functions. Everything else is wrapped while an observer is active.
"""

import builtins
import functools
import glob
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any, Protocol

# Functions that open their path arguments in compiled code, which raises no audit event.
_NATIVE_READERS = {
    "cv2": ("imread",),
    "duckdb": ("read_csv", "read_json", "read_parquet"),
    "lightgbm": ("Booster.__init__", "Dataset.__init__"),
    "polars": ("read_csv", "read_ipc", "read_parquet", "scan_csv", "scan_ipc", "scan_parquet"),
    "pyarrow": ("input_stream", "memory_map"),
    "pyarrow.csv": ("open_csv", "read_csv"),
    "pyarrow.dataset": ("dataset",),
    "pyarrow.feather": ("read_feather", "read_table"),
    "pyarrow.ipc": ("open_file", "open_stream"),
    "pyarrow.json": ("read_json",),
    "pyarrow.parquet": ("ParquetDataset.__init__", "ParquetFile.__init__", "read_table"),
    "xarray": ("load_dataarray", "load_dataset", "open_dataarray", "open_dataset"),
    "xgboost": ("Booster.__init__", "Booster.load_model", "DMatrix.__init__"),
}
# Likewise, but they may also write. Of an SQL statement, the string literals count.
_NATIVE_OPENERS = {
    "duckdb": ("connect", "execute", "query", "sql", "DuckDBPyConnection.execute", "DuckDBPyConnection.sql"),
    "h5py": ("File.__init__",),
}
_GLOB = re.compile(r"\*\S*\.\w+$")
_MAX_REPEATED_IMPORTS = 500
_NO_DIR_FD = -1  # otherwise the path is relative to another directory than the working one
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND


class Observer(Protocol):
    """Receives each access with the frame of the function that made it."""

    def observe_import(self, frame: FrameType, module: str, is_missing: bool) -> None: ...
    def observe_read(self, frame: FrameType, path: str, may_write: bool = False) -> None: ...
    def observe_write(self, path: str) -> None: ...
    def observe_listing(self, frame: FrameType, pattern: str) -> None: ...
    def observe_existence(self, frame: FrameType, path: str) -> None: ...
    def observe_variable(self, frame: FrameType, name: str) -> None: ...


_observer: Observer | None = None
_is_notifying = ContextVar("is_notifying", default=False)  # the observer's own accesses are not reported


@contextmanager
def intercept_accesses(observer: Observer) -> Iterator[None]:
    """Report the accesses of all threads to `observer`."""
    global _observer
    _install_audit_hook()
    with ExitStack() as patches:
        readers = _NativeReaderPatches(patches)
        readers.patch_imported_modules()
        statements = _ImportStatementHook()
        statements.attach_hook()
        patches.callback(statements.detach_hook)
        for finder in (readers, statements):
            sys.meta_path.insert(0, finder)
            patches.callback(sys.meta_path.remove, finder)
        _patch_attribute(patches, importlib, "import_module", _wrap_import_module)
        for name in ("exists", "isdir", "isfile"):
            _patch_function(patches, os.path, name, _wrap_existence_test)
        for environment in (os.environ, os.environb):
            _patch_attribute(patches, environment, "__class__", _make_environment_class)
        previous, _observer = _observer, observer
        try:
            yield
        finally:
            _observer = previous


def _patch_attribute(patches: ExitStack, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, wrap(original))
    patches.callback(setattr, owner, name, original)


def _patch_function(patches: ExitStack, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
    """Also patch the module that defines the function, where pickle looks up a notebook's references."""
    function = getattr(owner, name)
    defining_module = sys.modules.get(getattr(function, "__module__", ""))
    wrapper = wrap(function)
    for target in {owner, defining_module}:
        if getattr(target, name, None) is function or target is owner:
            _patch_attribute(patches, target, name, lambda _: wrapper)


def _notify_observer(report: Callable[..., None], *arguments: Any) -> None:
    """Call `report(observer, frame, *arguments)` with the frame that called the hook."""
    if _observer is not None and not _is_notifying.get():
        with _is_notifying.set(True):
            report(_observer, sys._getframe(1).f_back or sys._getframe(), *arguments)


def _to_path(value: Any) -> str | None:
    path = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else None
    return path if path and "\0" not in path else None


def _report_audit_event(observer: Observer, frame: FrameType, event: str, arguments: tuple[Any, ...]) -> None:
    path = _to_path(arguments[0])
    match event:
        case "open" if path and arguments[2] & _WRITE_FLAGS:
            observer.observe_write(path)
        case "open" if path and not os.path.isdir(path):  # noqa: PTH112
            observer.observe_read(frame, path, may_write=bool(arguments[2] & os.O_RDWR))
        case "os.mkdir" if path and arguments[-1] == _NO_DIR_FD and not os.path.isdir(path):  # noqa: PTH112
            observer.observe_write(path)
        case "os.remove" if path and arguments[-1] == _NO_DIR_FD:
            observer.observe_write(path)
        case "os.rename" if arguments[-1] == _NO_DIR_FD:
            for renamed in filter(None, map(_to_path, arguments[:2])):
                observer.observe_write(renamed)
        case "os.listdir" | "os.scandir" if frame.f_globals.get("__name__") != "glob":
            if path or arguments[0] is None:
                observer.observe_listing(frame, f"{glob.escape(path or '.')}/*")
        case "glob.glob/2" if path:
            observer.observe_listing(frame, os.path.join(glob.escape(_to_path(arguments[2]) or ""), path))  # noqa: PTH118
        case "pathlib.Path.glob" if path:
            observer.observe_listing(frame, f"{glob.escape(path)}/{arguments[1]}")
        case "ctypes.dlopen" if path:
            _report_arguments(observer, frame, [path], False)
        case "sqlite3.connect" if path:
            _report_arguments(observer, frame, [path.removeprefix("file:").partition("?")[0]], True)
        case "subprocess.Popen":
            _report_arguments(observer, frame, [arguments[1]], True, include_directories=False)


@functools.cache  # an audit hook cannot be removed
def _install_audit_hook() -> None:
    events = frozenset({
        "ctypes.dlopen", "glob.glob/2", "open", "os.listdir", "os.mkdir", "os.remove", "os.rename",
        "os.scandir", "pathlib.Path.glob", "sqlite3.connect", "subprocess.Popen",
    })  # fmt: skip

    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events:
            _notify_observer(_report_audit_event, event, arguments)

    sys.addaudithook(handle_event)


class _ImportStatementHook:
    """Wraps `__import__`, because audit events omit modules that are already in sys.modules.

    scikit-learn repeats the same hundred import statements in every fit, which a wrapper slows by several
    percent. So it detaches itself after many repeats, and attaches again when a new module is loaded.
    """

    def __init__(self) -> None:
        self._original = builtins.__import__
        self._executed: set[tuple[str, int]] = set()
        self._repeat_count = 0

    def attach_hook(self) -> None:
        builtins.__import__, self._repeat_count = self._import_name, 0

    def detach_hook(self) -> None:
        builtins.__import__ = self._original

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if self._repeat_count > _MAX_REPEATED_IMPORTS:
            self.attach_hook()
            frame = sys._getframe(1)
            while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
                frame = frame.f_back
            with _report_import(frame, name):
                pass

    def _import_name(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if (name, id(globals)) in self._executed:
            self._repeat_count += 1
            if self._repeat_count > _MAX_REPEATED_IMPORTS:
                self.detach_hook()
            return self._original(name, globals, locals, fromlist, level)
        self._executed.add((name, id(globals)))
        self._repeat_count = 0
        with _report_import(sys._getframe(1), "" if level else name):
            return self._original(name, globals, locals, fromlist, level)


def _wrap_import_module(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def import_module(name: str, package: str | None = None) -> Any:
        with _report_import(sys._getframe(1), name):
            return function(name, package)

    return import_module


@contextmanager
def _report_import(frame: FrameType, name: str) -> Iterator[None]:
    package, is_missing = name.partition(".")[0], False
    try:
        yield
    except ModuleNotFoundError as error:
        is_missing = error.name == package
        raise
    finally:
        if _observer is not None and package and package not in sys.stdlib_module_names:
            _observer.observe_import(frame, name, is_missing)


def _wrap_existence_test(function: Callable[[Any], bool]) -> Callable[[Any], bool]:
    def report_access(observer: Observer, frame: FrameType, value: Any) -> None:
        if path := _to_path(value):
            observer.observe_existence(frame, path)

    @functools.wraps(function)
    def test_path(path: Any) -> bool:
        _notify_observer(report_access, path)
        return function(path)

    return test_path


@functools.cache
def _make_environment_class(base: Any) -> type:
    iterated_names: dict[Any, Any] = {}

    def report_access(observer: Observer, frame: FrameType, name: Any) -> None:
        observer.observe_variable(frame, os.fsdecode(name))

    def iter_names(environment: Any) -> Iterator[Any]:
        for name in base.__iter__(environment):
            iterated_names[name] = name
            yield name

    def get_value(environment: Any, name: Any) -> Any:
        # A copy of the environment looks up the very objects that the iteration yielded: not a read by name.
        if isinstance(name, str | bytes) and iterated_names.get(name) is not name:
            _notify_observer(report_access, name)
        return base.__getitem__(environment, name)

    return type(base.__name__, (base,), {"__iter__": iter_names, "__getitem__": get_value})


class _NativeReaderPatches:
    """Wraps the native readers of each library once it has been imported."""

    def __init__(self, patches: ExitStack) -> None:
        self._patches = patches
        self._pending: dict[str, dict[str, bool]] = {}  # by module: whether each function may write
        for table, may_write in ((_NATIVE_READERS, False), (_NATIVE_OPENERS, True)):
            for module, paths in table.items():
                self._pending.setdefault(module, {}).update(dict.fromkeys(paths, may_write))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """For a module that has native readers, return a spec whose loader patches it after execution."""
        spec = PathFinder.find_spec(name, path) if name in self._pending else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            self.patch_imported_modules()

        spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec

    def patch_imported_modules(self) -> None:
        for name in sys.modules.keys() & self._pending.keys():
            functions = self._pending.get(name, {})
            for path in list(functions):
                class_name, _, attribute = path.rpartition(".")
                namespace = getattr(sys.modules[name], "__dict__", {})
                if (
                    class_name or attribute
                ) not in namespace:  # the import is in progress, or another version
                    continue
                owner = namespace[class_name] if class_name else sys.modules[name]
                if (may_write := functions.pop(path, None)) is not None and hasattr(owner, attribute):
                    wrap = functools.partial(_wrap_reader, may_write=may_write)
                    _patch_function(self._patches, owner, attribute, wrap)
            if not functions:
                self._pending.pop(name, None)


def _wrap_reader(function: Callable[..., Any], may_write: bool) -> Callable[..., Any]:
    @functools.wraps(function)
    def read_natively(*arguments: Any, **options: Any) -> Any:
        _notify_observer(_report_arguments, [*arguments, *options.values()], may_write)
        return function(*arguments, **options)

    return read_natively


def _report_arguments(
    observer: Observer,
    frame: FrameType,
    arguments: list[Any],
    may_write: bool,
    include_directories: bool = True,
) -> None:
    """Report the existing files that `arguments` name: directly, in a list, by a pattern or in SQL."""
    values = [
        item for value in arguments for item in (value[:1000] if type(value) in (list, tuple) else [value])
    ]
    for text in filter(None, (_to_path(value) for value in values if not isinstance(value, bytes))):
        for path in (text, *re.findall(r"'([^']+)'", text)):
            if os.path.isfile(path):  # noqa: PTH113  (accepts any string)
                observer.observe_read(frame, path, may_write)
            elif include_directories and (_GLOB.search(path) or (path is text and os.path.isdir(path))):  # noqa: PTH112
                pattern = path if "*" in path else f"{glob.escape(path)}/**"
                observer.observe_listing(frame, pattern)
                for file in filter(os.path.isfile, glob.glob(pattern, recursive=True)):  # noqa: PTH207
                    observer.observe_read(frame, file, may_write)
