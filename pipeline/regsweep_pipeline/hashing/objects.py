"""Hashes of live objects that have no source file, such as a class defined in a notebook."""

import copyreg
import dis
import functools
import hashlib
import inspect
import sys
import types
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from regsweep_pipeline.errors import InputError

# Class attributes that Python or scikit-learn generate, or that do not affect behavior.
IGNORED_CLASS_ATTRIBUTES = frozenset({
    "__annotate__", "__annotate_func__", "__annotations__", "__annotations_cache__", "__dataclass_fields__",
    "__dataclass_params__", "__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__",
    "__weakref__", "_abc_impl", "_sklearn_auto_wrap_output_keys",
})  # fmt: skip
_SCALAR_TYPES = frozenset({types.NoneType, bool, str, int, float})


class DescribedObject(ABC):
    """An object of ours that is hashed by its description, so that no key depends on our source."""

    @abstractmethod
    def describe_content(self) -> Any: ...


class ObjectHasher:
    """Converts values to JSON that changes whenever their behavior can, and collects the modules they use."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._ancestor_ids: list[int] = []

    def __call__(self, value: Any) -> Any:
        if type(value) in _SCALAR_TYPES:
            return value
        if id(value) in self._ancestor_ids:
            return {"cycle": self._ancestor_ids[::-1].index(id(value))}
        self._ancestor_ids.append(id(value))
        try:
            return self._encode_value(value)
        finally:
            self._ancestor_ids.pop()

    def encode_params(self, params: Mapping[str, Any] | None) -> Any:
        """Encode each value. Scalars are their own encoding, so most parameters need no copy."""
        if params is None or _SCALAR_TYPES.issuperset(map(type, params.values())):
            return params
        return {name: self(value) for name, value in params.items()}

    def get_import_path(self, value: Any) -> str | None:
        """Return the name that represents `value`, or None to encode its content."""
        return get_import_path(value)

    def _encode_value(self, value: Any) -> Any:
        if type(value) is types.LazyImportType:
            return self._encode_lazy_import(value)
        if type(value) is tuple:
            return [self(item) for item in value]
        if DescribedObject in type(value).__mro__:
            return {"described": self(value.describe_content())}
        if type(value) is list:
            return {"list": [self(item) for item in value]}
        if isinstance(value, Mapping):
            return self._encode_mapping(value)
        if isinstance(value, set | frozenset):
            return {"set": sorted(map(self, value), key=repr)}
        if isinstance(value, bytes):
            return {"bytes": hashlib.sha256(value).hexdigest()}
        if type(value) is np.ndarray:
            content = value.tolist() if value.dtype.hasobject else value.tobytes()
            return {"array": [str(value.dtype), value.shape, self(content)]}
        if isinstance(value, types.ModuleType):
            return self._encode_module(value)
        if isinstance(value, types.CodeType):
            return self._encode_code(value)
        if path := self.get_import_path(value):
            self.modules.add(path.partition(":")[0])
            return {"import": path}
        if isinstance(value, type):
            members = {
                name: item for name, item in vars(value).items() if name not in IGNORED_CLASS_ATTRIBUTES
            }
            return {"class": self((value.__name__, type(value), value.__bases__, members))}
        if isinstance(value, types.FunctionType):
            return self._encode_function(value)
        return self._encode_instance(value)

    def _encode_lazy_import(self, proxy: Any) -> Any:
        """Resolve it, so that the hash is the same before and after its first use."""
        self._ancestor_ids.pop()
        try:
            return self(proxy.resolve())
        except ImportError:  # an optional library, on a code path that may never run
            return {"unresolved": repr(proxy)}
        finally:
            self._ancestor_ids.append(id(proxy))

    def _encode_mapping(self, mapping: Mapping[Any, Any]) -> Any:
        items = [[self(key), self(item)] for key, item in mapping.items()]
        if len(self._ancestor_ids) == 1:  # a parameter's value, whose keys a study may list in any order
            items.sort(key=repr)
        if type(mapping) is dict:
            return {"table": items}
        return {"table": items, "type": self((type(mapping), getattr(mapping, "default_factory", None)))}

    def _encode_module(self, module: types.ModuleType) -> Any:
        if module.__spec__ is None and module.__name__ not in sys.modules:  # built at run time
            return {"module": self({name: item for name, item in vars(module).items() if name[:2] != "__"})}
        self.modules.add(module.__name__)
        return {"module": module.__name__}

    def _encode_code(self, code: types.CodeType) -> Any:
        """Encode every instruction with its operand, so that no opcode needs to be known."""
        instructions: list[Any] = []
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                self.modules.add(instruction.argval)
            if instruction.argval == "__firstlineno__" and instruction.opcode in dis.hasname:
                instructions.pop()  # a class body stores its own line number
            # A docstring shifts the indices of constants, so use their values.
            operand = self(instruction.argval) if instruction.opcode in dis.hasconst else instruction.arg
            instructions.append([instruction.opname, operand])
        return [
            [code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount],
            code.co_flags & ~inspect.CO_HAS_DOCSTRING,
            [code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars],
            code.co_exceptiontable.hex(),
            instructions,
        ]

    def _encode_function(self, function: types.FunctionType) -> Any:
        namespace = function.__globals__
        module = namespace.get("__name__", "__main__")
        if module != "__main__" and getattr(sys.modules.get(module), "__dict__", None) is namespace:
            self.modules.add(module)  # its source hash covers its globals
            used_globals = {}
        else:
            names = sorted(namespace.keys() & set(_iter_global_names(function.__code__)))
            used_globals = {name: namespace[name] for name in names}
        closure = tuple(map(_read_cell, function.__closure__ or ()))
        defaults = function.__defaults__, function.__kwdefaults__
        return {"function": self((function.__code__, defaults, closure, used_globals, vars(function)))}

    def _encode_instance(self, value: Any) -> Any:
        if isinstance(value, property):
            return {"property": self((value.fget, value.fset, value.fdel))}
        if isinstance(value, functools.cached_property):
            return {"cached_property": self(value.func)}
        if isinstance(value, staticmethod | classmethod):
            return {type(value).__name__: self(value.__func__)}
        if hasattr(value, "py_func") or hasattr(value, "cache_info"):  # compiled by Numba, or memoized
            return {"wrapper": self((value.__wrapped__, getattr(value, "targetoptions", None)))}
        try:
            reduction = value.__reduce_ex__(4)
        except TypeError:
            raise InputError(
                f"refers to a {type(value).__name__}, which cannot be sent to a worker. "
                "Create it inside the function that uses it."
            ) from None
        if isinstance(reduction, str):
            return {"object": [self(type(value)), reduction]}
        return {"object": self((*reduction[:3], *(tuple(items or ()) for items in reduction[3:5])))}


def get_import_path(value: Any) -> str | None:
    """Return "module:name" if another process would get the same object by importing it."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str) or module == "__main__":
        return None
    imported: Any = sys.modules.get(module)
    for attribute in name.split("."):
        imported = getattr(imported, attribute, None)
    is_builtin_type = module == "builtins" and isinstance(value, type)
    return f"{module}:{name}" if imported is value or is_builtin_type else None


def _iter_global_names(code: types.CodeType) -> Iterator[str]:
    """Yield every name operand that is not known to be an attribute or an import."""
    for instruction in dis.get_instructions(code):
        if instruction.opcode in dis.hasname and not (
            "ATTR" in instruction.opname or "IMPORT" in instruction.opname
        ):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iter_global_names(constant)


def _read_cell(cell: types.CellType) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:  # the variable is not assigned yet
        return ()


def _reduce_lazy_import(proxy: Any) -> tuple[Any, ...]:
    try:
        return next, (iter([proxy.resolve()]),)
    except ImportError:
        return _create_lazy_import, (repr(proxy).split("'")[1],)


def _create_lazy_import(name: str) -> Any:
    namespace: dict[str, Any] = {}
    exec(f"lazy import {name} as proxy", namespace)
    return namespace["proxy"]


# cloudpickle sends a notebook function with its globals, and has no reducer for a lazy import among them.
copyreg.pickle(types.LazyImportType, _reduce_lazy_import)
