"""The normalized syntax of a module, in which comments, docstrings and layout do not count."""

import ast
import functools
import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

_HASH_BATCH_SIZE = 4096
_encode_json = json.JSONEncoder(sort_keys=True).encode  # `json.dumps` would create one per call


class ParsedModule(NamedTuple):
    hash: str
    imports: tuple[str, ...]  # every name that it may import, eagerly or lazily; relative ones start with "."


def hash_json(value: Any) -> str:
    """Hash a JSON value."""
    return hashlib.sha256(_encode_json(value).encode()).hexdigest()[:32]


def hash_json_pairs(first: Any, items: Iterable[Any]) -> Iterator[str]:
    """Yield `hash_json([first, item])` for each item. Encoding them together saves a call's overhead each."""
    prefix, marker = f"[{_encode_json(first)}, ".encode(), os.urandom(16).hex()  # no item contains the marker
    for batch in itertools.batched(items, _HASH_BATCH_SIZE, strict=False):
        text = _encode_json([value for item in batch for value in (item, marker)])
        for part in f"{text[1:-1]}, ".encode().split(f', "{marker}", '.encode())[:-1]:
            yield hashlib.sha256(prefix + part + b"]").hexdigest()[:32]


@functools.lru_cache(maxsize=1024)
def parse_module(source: bytes) -> ParsedModule:
    """Hash a module's syntax tree and list its imports, without executing it."""
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:  # importing the file will report it
        return ParsedModule(hashlib.sha256(source).hexdigest()[:32], ())
    has_import_calls = b"import_module" in source or b"__import__" in source
    imports = tuple(_normalize_node(tree, has_import_calls))
    return ParsedModule(hash_json(ast.unparse(tree)), imports)


def _normalize_node(node: ast.AST, has_import_calls: bool) -> Iterator[str]:
    """Delete docstrings and TYPE_CHECKING blocks in place, and yield the imported names."""
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=module, names=aliases, level=level):
            parent = "." * level + (module or "")
            yield parent
            yield from (f"{parent}.{alias.name}" if module else parent + alias.name for alias in aliases)
        case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
            node.body = []
        case ast.Call(
            func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(name)), *_],
        ):
            yield name
    if isinstance(body := getattr(node, "body", None), list):
        body[:] = [statement for statement in body if not is_docstring(statement)]
    for child in ast.iter_child_nodes(node):
        if has_import_calls or not isinstance(child, ast.expr):
            yield from _normalize_node(child, has_import_calls)


def is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
