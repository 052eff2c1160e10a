"""Inline functions that are optimized only once, in their callers, through Numba's private compiler API.

`numba.njit` optimizes every function three times, and emits machine code even for one that is always inlined.
`tests/core/simd/test_inlining.py` and `test_kernel_cache.py` fail if the private API changes.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from numba.core import codegen, compiler, typed_passes, types, untyped_passes
from numba.core.registry import cpu_target

_compiler: Any = compiler  # Numba's annotations omit the flags' attributes


class _SinglePassLibrary(codegen.JITCodeLibrary):
    """Omits Numba's preliminary passes, which serve to remove reference counts that kernels lack."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)


class _UnoptimizedLibrary(_SinglePassLibrary):
    """Holds IR for other libraries to link."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCompiler(compiler.Compiler):
    """Omits the passes for closures and array expressions, which kernels do not have."""

    def define_pipelines(self) -> list[Any]:
        pipeline = _compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        unused = untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in unused]
        pipeline.finalize()
        return [pipeline]


class SinglePassCompiler(_KernelCompiler):
    """A `pipeline_class` that optimizes a function once, after its inline functions are linked."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        self.state.library = _create_library(_SinglePassLibrary, func)
        self.state.library.enable_object_caching()
        return _compiler.Compiler.compile_extra(self, func)


def _create_library(library_class: Any, function: Callable[..., Any]) -> Any:
    return library_class(cpu_target.target_context.codegen(), function.__name__)


class InlineFunction:
    """A function that is lowered for given argument types."""

    def __init__(self, function: Callable[..., Any], argument_types: Sequence[Any]) -> None:
        flags = _compiler.Flags()
        flags.error_model, flags.boundscheck, flags.nrt = "numpy", False, False
        flags.forceinline = flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _create_library(_UnoptimizedLibrary, function)
        self._result = _compiler.compile_extra(
            typing, target, function, tuple(argument_types), None, flags, {}, library, _KernelCompiler
        )
        self.signature: Any = self._result.signature

    def emit_call(self, context: Any, builder: Any, values: Sequence[Any]) -> Any:
        disable_unrolling(builder)
        context.add_linking_libs([self._result.library])
        return context.call_internal_no_propagate(builder, self._result.fndesc, self.signature, values)[1]


_lower_once = cache(InlineFunction)


def lower_inline(function: Callable[..., Any], argument_types: Sequence[Any]) -> InlineFunction:
    """Return `function`, lowered once for `argument_types` whatever the values of literals."""
    return _lower_once(function, tuple(map(types.unliteral, argument_types)))


def disable_unrolling(builder: Any) -> None:
    """Loops already process several vectors per iteration. Unrolling slows short loops and compilation."""
    builder.function.attributes.add("optsize")
