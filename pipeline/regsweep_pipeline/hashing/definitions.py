"""The top-level statements of a module that one of its names depends on.

A statement is omitted only if the name cannot reach it and executing it has no side effect. So an edit to one
model leaves the hashes of the other models in its file unchanged.
"""

import ast
import copy
import re
from collections.abc import Iterator

from regsweep_pipeline.hashing.libraries import is_installed
from regsweep_pipeline.hashing.source import get_package
from regsweep_pipeline.hashing.syntax import is_docstring

# Constructs that can reach a definition without naming it.
_REFLECTION = re.compile(
    rb"(?<![.\w])(globals|locals|eval|exec)\s*\(|vars\(\)|\bmodules\b\s*[.\[]|__globals__|f_globals|getmodule"
    rb"|__subclasses__|__init_subclass__|metaclass|import_module|__import__|resolve_name|pydoc"
    rb"|(pickle|joblib|torch|dill)(\.load| import .*load| as )|read_pickle|allow_pickle"
)
_PURE_DECORATORS = frozenset({
    "abstractmethod", "cache", "cached_property", "classmethod", "dataclass", "final", "jit", "lru_cache",
    "njit", "override", "property", "setter", "staticmethod", "vectorize",
})  # fmt: skip
_PURE_BUILTINS = frozenset(
    {"bool", "dict", "float", "frozenset", "int", "len", "list", "range", "set", "str", "tuple"}
)
# Besides these, every class of an installed library is assumed to have a constructor without side effects.
_PURE_LIBRARY_FUNCTIONS = frozenset({
    "arange", "array", "clone", "field", "linspace", "logspace", "make_column_selector",
    "make_column_transformer", "make_pipeline", "make_scorer", "make_union", "partial",
})  # fmt: skip


def uses_reflection(source: bytes) -> bool:
    return bool(_REFLECTION.search(source))


def has_side_effects(source: bytes) -> bool:
    """Return whether executing a module may do more than bind its own names."""
    try:
        module = _ModuleAnalysis(source)
    except SyntaxError, ValueError:
        return True
    return bool(module.find_required_indices(set()))


def select_definitions(source: bytes, name: str) -> bytes:
    """Return `source` reduced to the statements that can affect the top-level `name`."""
    try:
        module = _ModuleAnalysis(source)
    except SyntaxError, ValueError:
        return source
    indices = sorted(module.find_required_indices({name, "__getattr__"}))
    return "\n".join(ast.unparse(module.statements[index]) for index in indices).encode()


class _ModuleAnalysis:
    def __init__(self, source: bytes) -> None:
        self.statements = [
            part for statement in ast.parse(source).body for part in _split_statement(statement)
        ]
        self._references = [set(_iter_references(statement)) for statement in self.statements]
        self._bindings: dict[str, list[int]] = {}
        for index, statement in enumerate(self.statements):
            for name in _iter_bound_names(statement):
                self._bindings.setdefault(name, []).append(index)
        self._call_stack: list[str] = []

    def find_required_indices(self, names: set[str]) -> set[int]:
        """Return the statements with side effects, those that bind `names`, and all that they refer to."""
        stack = [index for index, statement in enumerate(self.statements) if not self._is_pure(statement)]
        stack += [index for name in names for index in self._bindings.get(name, ())]
        required = set()
        while stack:
            if (index := stack.pop()) not in required:
                required.add(index)
                stack += [other for name in self._references[index] for other in self._bindings.get(name, ())]
        return required

    def _is_pure(self, statement: ast.stmt) -> bool:
        match statement:
            case (
                ast.Import() | ast.ImportFrom()
            ):  # an unused import is there for its effect, unless of a class
                name = next(_iter_bound_names(statement), "")
                return name[:1].isupper() or any(name in references for references in self._references)
            case ast.FunctionDef(args=arguments, decorator_list=decorators):
                return self._are_decorators_pure(decorators) and self._is_expression_pure(arguments)
            case ast.ClassDef(bases=bases, keywords=[], body=body, decorator_list=decorators):
                return (
                    self._are_decorators_pure(decorators)
                    and all(map(self._is_expression_pure, bases))
                    and all(map(self._is_pure, body))
                )
            case ast.Assign(targets=[ast.Name()]) | ast.AnnAssign(target=ast.Name()) | ast.Return():
                return self._is_expression_pure(statement)
        return isinstance(statement, ast.Pass) or is_docstring(statement)

    def _are_decorators_pure(self, decorators: list[ast.expr]) -> bool:
        for decorator in decorators:
            path = ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator).split(".")
            is_library = path[0] not in self._bindings or self._is_library_name(path[0])
            if not (is_library and path[-1] in _PURE_DECORATORS):
                return False
        return True

    def _is_expression_pure(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Lambda):
            return self._is_expression_pure(node.args)
        if isinstance(node, ast.NamedExpr) or (
            isinstance(node, ast.Call) and not self._is_call_pure(node.func)
        ):
            return False
        return all(map(self._is_expression_pure, ast.iter_child_nodes(node)))

    def _is_call_pure(self, function: ast.expr) -> bool:
        path = ast.unparse(function).split(".")
        if path[0] not in self._bindings:
            return len(path) == 1 and path[0] in _PURE_BUILTINS
        if self._is_library_name(path[0]):
            return path[-1][:1].isupper() or path[-1] in _PURE_LIBRARY_FUNCTIONS
        if len(path) > 1 or path[0] in self._call_stack:
            return False
        self._call_stack.append(path[0])
        is_pure = all(self._is_body_pure(self.statements[index]) for index in self._bindings[path[0]])
        self._call_stack.pop()
        return is_pure

    def _is_body_pure(self, definition: ast.stmt) -> bool:
        """Return whether calling a function or class of this module only builds a value."""
        match definition:
            case ast.FunctionDef(name=name, body=body):
                return all(
                    self._is_pure(statement) or (name == "__init__" and self._is_attribute_copy(statement))
                    for statement in body
                )
            case ast.ClassDef(bases=bases, body=body):
                constructors = [
                    method
                    for method in body
                    if isinstance(method, ast.FunctionDef)
                    and method.name in ("__new__", "__init__", "__post_init__", "__setattr__")
                ]
                return all(map(self._is_call_pure, bases)) and all(map(self._is_body_pure, constructors))
        return False

    def _is_attribute_copy(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign(targets=[ast.Attribute(value=ast.Name(id="self"))], value=value):
                return self._is_expression_pure(value)
        return False

    def _is_library_name(self, name: str) -> bool:
        for index in self._bindings[name]:
            match self.statements[index]:
                case ast.Import(names=[ast.alias(name=module)]) | ast.ImportFrom(module=str(module), level=0):
                    if is_installed(get_package(module)):
                        continue
            return False
        return True


def _split_statement(statement: ast.stmt) -> Iterator[ast.stmt]:
    """Yield one import statement for each imported name, and omit what only a script executes."""
    match statement:
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            for alias in aliases:
                part = copy.copy(statement)
                part.names = [alias]
                yield part
        case ast.If(test=test, orelse=[]) if ast.unparse(test) == "__name__ == '__main__'":
            return
        case _:
            yield statement


def _iter_bound_names(statement: ast.stmt) -> Iterator[str]:
    """Yield the names bound by the kinds of statement that can be pure. Other kinds are never omitted."""
    match statement:
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]) if alias.name != "*":
            yield alias.asname or get_package(alias.name)
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            yield name


def _iter_references(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case ast.Name(id=name):
                yield name
            case ast.Constant(value=str(name)) if name.isidentifier():  # such as a quoted annotation
                yield name
