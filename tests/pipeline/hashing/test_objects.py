"""The hash of a live object changes with its behavior, and with nothing else."""

import pickle
import sys
import threading

import cloudpickle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regsweep_pipeline.errors import InputError
from regsweep_pipeline.hashing.objects import ObjectHasher
from regsweep_pipeline.hashing.source import hash_json

TEMPLATE = """{padding}
from dataclasses import dataclass
LIMIT = {global_value}

def make_scorer(offset):
    {padding}
    def score(x, scale={default}, *, shift={keyword_default}):
        {docstring}
        class Local:
            {padding}
            value = {local_attribute}
        if x {comparison} LIMIT:
            return {unary}x {operator} {constant}
        return [Local, offset, lambda: {nested_constant}, x.{attribute}, {builtin}(x)]
    return score

@dataclass
class Model:
    {docstring}
    depth: int = {field_default}
    score = staticmethod(make_scorer({closure_value}))
"""
LITERALS = st.one_of(
    st.integers(-3, 300),
    st.sampled_from(
        [None, True, False, 0.0, -0.0, 1.0, 0.5, 1j, "", "1", b"1", ..., (), (1,), (1, 2), (2, 1)]
    ),
).map(repr)
CONTAINERS = LITERALS | st.sampled_from(
    ["[1]", "{1}", "{1: 2, 3: 4}", "{3: 4, 1: 2}", "range(3)", "range(4)"]
)
FIELDS = {
    **dict.fromkeys(["constant", "nested_constant", "local_attribute", "field_default"], LITERALS),
    **dict.fromkeys(["global_value", "default", "keyword_default", "closure_value"], CONTAINERS),
    "operator": st.sampled_from(["+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^", "<<", "and", "or"]),
    "comparison": st.sampled_from(["<", "<=", "==", "!=", ">", ">=", "is", "is not", "in", "not in"]),
    "unary": st.sampled_from(["", "-", "+", "~"]),
    "attribute": st.sampled_from(["real", "imag"]),
    "builtin": st.sampled_from(["min", "max", "all", "any", "list", "tuple"]),
}


def execute_script(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def hash_object(value):
    return hash_json(ObjectHasher()(value))


def hash_model(fields, padding="", docstring=""):
    return hash_object(
        execute_script(TEMPLATE.format(**fields, padding=padding, docstring=docstring))["Model"]
    )


@pytest.mark.parametrize("field", FIELDS)
@settings(max_examples=10, derandomize=True, deadline=None)
@given(fields=st.fixed_dictionaries(FIELDS), data=st.data())
def test_any_edit_changes_the_hash(field, fields, data):
    edited = data.draw(FIELDS[field].filter(lambda value: value != fields[field]))
    assert hash_model(fields) != hash_model(fields | {field: edited})


@settings(max_examples=20, derandomize=True, deadline=None)
@given(fields=st.fixed_dictionaries(FIELDS), line_count=st.integers(1, 300))
def test_comments_docstrings_and_line_shifts_keep_the_hash(fields, line_count):
    assert hash_model(fields) == hash_model(fields, "# comment\n" * line_count, '"""Documented."""')


def test_small_integers_in_a_lambda_change_the_hash():
    sources = (f"use = lambda: dict(n_neighbors={count})" for count in range(300))
    assert len({hash_object(execute_script(source)["use"]) for source in sources}) == 300


def test_an_unreferenced_global_keeps_the_hash():
    source = "X = {}\ndef predict(model): return model.X"
    first, second = (execute_script(source.format(value))["predict"] for value in (1, 2))
    assert hash_object(first) == hash_object(second)


def test_a_lazy_import_has_one_hash_before_and_after_its_use_and_can_be_pickled():
    source = """
lazy from fractions import Fraction
lazy import not_installed
lazy import this
def convert(x): return Fraction(x) if x else not_installed.ZERO
"""
    function = execute_script(source)["convert"]
    digest, copy = hash_object(function), pickle.loads(cloudpickle.dumps(function))
    assert copy(0.5) == function(0.5) == 0.5
    assert hash_object(function) == digest
    assert "this" not in sys.modules
    with pytest.raises(ImportError, match="not_installed"):
        copy(0)


def test_an_object_that_cannot_be_pickled_is_refused():
    with pytest.raises(InputError, match="refers to a lock"):
        hash_object({"lock": threading.Lock()})
