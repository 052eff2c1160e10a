"""Decorators that compile kernels with Numba.

Fast-math is never enabled: sums keep their order, and NaN and infinity keep their semantics.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar, cast, get_args, get_origin, get_type_hints

import numba.extending
from llvmlite import binding, ir
from numba.core import cgutils, sigutils, types

from regsweep_core.simd.inlining import SinglePassCompiler, disable_unrolling, lower_inline
from regsweep_core.simd.kernel_cache import get_symbol_name, load_or_compile

# Numba's own annotations misdescribe calls to an intrinsic.
intrinsic: Callable[..., Callable[..., Any]] = cast(Any, numba.extending.intrinsic)

# Kernels allocate nothing, so they can do without reference counts (`_nrt`).
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "boundscheck": False,
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "pipeline_class": SinglePassCompiler,
}
_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}
_load_lock = threading.Lock()
_routines: list[_Routine] = []


def compile_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` into each of its callers, which must pass every argument by position."""

    def type_call(_: Any, *arguments: Any) -> Any:
        inline = lower_inline(function, arguments)

        def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return inline.emit_call(context, builder, cgutils.unpack_tuple(builder, values[0]))

        return inline.signature.return_type(
            types.StarArgTuple.from_types(inline.signature.args)
        ), generate_code

    return cast(F, intrinsic(type_call))


class _CompilationUnit:
    """A function that is compiled and cached on its own."""

    options: ClassVar[dict[str, bool]]

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.compiled: Any = None  # it owns the machine code

    def set_compiled(self, compiled: Any) -> None:
        self.compiled = compiled


class _Routine(_CompilationUnit):
    """Callers find it through a named pointer, so that units can be compiled in any order."""

    options: ClassVar = {"no_cpython_wrapper": True}

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._pointer = ctypes.c_void_p()
        binding.add_symbol(get_symbol_name(function), ctypes.addressof(self._pointer))

    def set_compiled(self, compiled: Any) -> None:
        self._pointer.value = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        super().set_compiled(compiled)


def compile_routine[F: Callable[..., Any]](function: F) -> F:
    """Compile `function`, which returns nothing, once for all kernels that call it."""
    _routines.append(_Routine(function))
    signature, name = types.void(*_get_argument_types(function)), get_symbol_name(function)

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        disable_unrolling(builder)
        convention, arguments = context.call_conv, cgutils.unpack_tuple(builder, values[0])
        kind = convention.get_function_type(types.void, signature.args).as_pointer()
        pointer = builder.module.globals.get(name) or ir.GlobalVariable(builder.module, kind, name)
        callee = builder.load(pointer)
        return convention.call_function(builder, callee, types.void, signature.args, arguments)[1]

    def type_call(_: Any, *arguments: Any) -> Any:
        return types.void(types.StarArgTuple.from_types(signature.args)), generate_code

    return cast(F, intrinsic(type_call))


class Kernel[**P, R](_CompilationUnit):
    """A compiled function that Python calls. It releases the GIL, and trusts its arguments' types."""

    options: ClassVar = {"nogil": True}

    def __init__(self, function: Callable[P, R]) -> None:
        super().__init__(function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.compiled is None:
            load_kernels([self])
        result: R = self.compiled.entry_point(*args)  # the dispatcher's checks take longer than a small fit
        return result


def load_kernels(kernels: Sequence[Kernel[..., Any]], on_compile: Callable[[], None] = lambda: None) -> None:
    """Load the machine code of `kernels` from the cache. On a cache miss, call `on_compile` and compile.

    Processes share the work: each compiles the units that are not locked, then waits for the rest.
    """
    with _load_lock:
        if all(kernel.compiled is not None for kernel in kernels):
            return
        units = [unit for unit in (*kernels, *_routines) if unit.compiled is None]
        notify_once, loaded = cache(on_compile), {}
        for unit in units:
            with suppress(TimeoutError):
                loaded[unit] = _load_unit(unit, notify_once, blocking=False)
        for unit in reversed(units):  # kernels last: another thread may call one at once
            unit.set_compiled(loaded.get(unit) or _load_unit(unit, notify_once, blocking=True))


def _load_unit(unit: _CompilationUnit, on_compile: Callable[[], None], blocking: bool) -> Any:
    function = unit.function
    return load_or_compile(
        function, _get_argument_types(function), _OPTIONS | unit.options, on_compile, blocking
    )


def _get_argument_types(annotated: Any) -> tuple[Any, ...]:
    hints = get_type_hints(annotated, include_extras=True)
    return tuple(_to_numba_type(hint) for name, hint in hints.items() if name != "return")


def _to_numba_type(hint: Any) -> Any:
    if hasattr(hint, "__metadata__"):
        (descriptor,) = hint.__metadata__
        if isinstance(descriptor, str):
            return sigutils.normalize_signature(f"({descriptor},)")[0][0]
        if isinstance(descriptor, int):  # the length of a tuple[element, ...]
            return types.UniTuple(_to_numba_type(get_args(hint.__origin__)[0]), descriptor)
        return numba.from_dtype(descriptor)
    if get_origin(hint) is tuple:
        return types.BaseTuple.from_types([_to_numba_type(part) for part in get_args(hint)])
    if issubclass(hint, tuple):
        return types.BaseTuple.from_types(_get_argument_types(hint), hint)
    return _SCALARS[hint]
