"""The examples in the API reference, each in an empty working directory."""

import doctest
import inspect

import pytest

import regsweep
from regsweep_pipeline.analysis.accessor import Sweep
from tests.docs.api_reference import list_public_objects

OBJECTS = {name: value for name, value in list_public_objects().items() if ">>>" in (value.__doc__ or "")}


def run_examples(name, value, namespace):
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(value), namespace, name, None, None)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, clear_globs=False)
    assert result.attempted
    assert not result.failed
    return test.globs


@pytest.mark.parametrize("name", [name for name in OBJECTS if not name.startswith("ds.")])
def test_example_gives_its_documented_output(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(name, OBJECTS[name], {"regsweep": regsweep})


def test_accessor_examples_give_their_documented_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = run_examples("ds.sweep", Sweep, {"regsweep": regsweep})  # defines `ds`
    for name, value in OBJECTS.items():
        if name.startswith("ds.sweep."):
            run_examples(name, value, namespace)
