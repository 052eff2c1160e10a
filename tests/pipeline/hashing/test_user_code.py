"""What a model's key contains: the definitions that it uses, and attributes assigned after the import."""

import importlib
import os
import sys
from textwrap import dedent

import pytest

from regsweep_pipeline.hashing.user_code import LocalModuleImporter, resolve_reference

MODELS = """
import functools
from sklearn.base import BaseEstimator
from sklearn.svm import SVC, SVR
import first_helper, second_helper

SHARED = 1
SECOND_ONLY = 2

def scale(x):
    return x * 3

class First(BaseEstimator):
    def fit(self, X, y):
        return scale(SHARED) + first_helper.VALUE

class Second(BaseEstimator):
    def __init__(self, level=4):
        self.level = level

    @functools.cache
    def fit(self, X, y):
        return SHARED + SECOND_ONLY + second_helper.VALUE

def make_third(C):
    return SVC(C=C)

third = make_third(5)
fourth = Second(level=6)
fifth = SVR(C=7)

if __name__ == "__main__":
    print(8)
"""
NAMES = ("First", "Second", "third", "fourth", "fifth")


def write_files(directory, **sources):
    for name, source in sources.items():
        (directory / f"{name}.py").write_text(dedent(source))


def get_keys(directory):
    return {
        name: resolve_reference(f"models.py:{name}", directory).code.get_key_components() for name in NAMES
    }


def list_changed_models(directory, before, after):
    write_files(directory, **{"first_helper": "VALUE = 0", "second_helper": "VALUE = 0"} | before)
    keys = get_keys(directory)
    write_files(directory, **after)
    return {name for name, key in get_keys(directory).items() if key != keys[name]}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("SHARED = 1", "SHARED = 9", {"First", "Second", "fourth"}),
        ("SECOND_ONLY = 2", "SECOND_ONLY = 9", {"Second", "fourth"}),
        ("x * 3", "x * 9", {"First"}),
        ("level=4", "level=9", {"Second", "fourth"}),
        ("make_third(5)", "make_third(9)", {"third"}),
        ("level=6", "level=9", {"fourth"}),
        ("SVC, SVR", "SVC, NuSVR as SVR", {"fifth"}),
        ("print(8)", "print(9)", set()),
        ("SHARED = 1", "SHARED = 1\nimport pandas\ndef make_sixth():\n    return pandas", set()),
    ],
)
def test_an_edit_changes_only_the_keys_of_the_models_that_it_can_affect(tmp_path, old, new, expected):
    assert list_changed_models(tmp_path, {"models": MODELS}, {"models": MODELS.replace(old, new)}) == expected


@pytest.mark.parametrize(
    "statement",
    [
        "First.level = {}",
        "import sklearn\nunused = sklearn.set_config(working_memory={})",
        "def configure():\n    global SHARED\n    SHARED = {}\nunused = configure()",
        "def register(f):\n    First.fit = f\n@register\ndef fit(): return {}",
        "class Other:\n    def __init__(self):\n        First.level = {}\nunused = Other()",
        "class Other:\n    First.level = {}",
        "unused = fifth.set_params(C={})",
        "unused = (SHARED := {})",
        "def scale(x):\n    return globals()['other' + '_scale']\nother_scale = {}",
        "def scale(x):\n    return First.__subclasses__()\nclass Other(First):\n    level = {}",
        "def scale(x):\n    import pickle\n    return pickle.load(x)\nclass Pickled:\n    level = {}",
    ],
)
def test_a_side_effect_or_reflection_is_part_of_the_key(tmp_path, statement):
    before, after = ({"models": MODELS + statement.format(value)} for value in (1, 2))
    assert "First" in list_changed_models(tmp_path, before, after)


@pytest.mark.parametrize(
    ("helper", "source", "expected"),
    [
        ("second_helper", "VALUE = {}", {"Second", "fourth"}),
        ("second_helper", "import first_helper\nfirst_helper.VALUE = {}", set(NAMES)),
    ],
)
def test_a_helper_is_in_the_keys_of_its_users_unless_it_has_side_effects(tmp_path, helper, source, expected):
    before, after = ({"models": MODELS, helper: source.format(value)} for value in (1, 2))
    assert list_changed_models(tmp_path, before, after) == expected


def test_a_helper_that_imports_the_model_file_puts_all_of_it_in_the_key(tmp_path):
    before = {"models": MODELS, "first_helper": "lazy from models import SECOND_ONLY as VALUE"}
    assert "First" in list_changed_models(
        tmp_path, before, {"models": MODELS.replace("ONLY = 2", "ONLY = 9")}
    )


@pytest.mark.parametrize(
    "statement",
    [
        "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/lib')\nimport hidden",
        "import importlib\nhidden = importlib.import_module('lib.' + 'hidden')",
    ],
)
def test_a_dynamically_imported_module_is_hashed_and_sent_with_the_model(tmp_path, statement):
    (tmp_path / "lib").mkdir()
    write_files(
        tmp_path, **{"model": f"{statement}\ndef get_value(): return hidden.VALUE", "lib/hidden": "VALUE = 1"}
    )
    path, first = list(sys.path), resolve_reference("model.py:get_value", tmp_path)
    write_files(tmp_path, **{"lib/hidden": "VALUE = 2"})
    second = resolve_reference("model.py:get_value", tmp_path)
    (tmp_path / "lib/hidden.py").unlink()
    assert first.code.get_key_components() != second.code.get_key_components()
    assert (call_on_worker(first), call_on_worker(second), sys.path) == (1, 2, path)


def call_on_worker(reference):
    with LocalModuleImporter(reference.code.local):
        return reference.load_object()()


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """The modules `settings` and `notebook_model`, imported as a notebook imports them."""
    write_files(
        tmp_path,
        settings="""
            import os, threading, time
            lazy import fractions
            DEPTH, OPTIONS, START, LOCK = 1, {"width": 10}, time.perf_counter_ns(), threading.Lock()
            VARIABLE = int(os.environ.get("NOTEBOOK_VARIABLE", 0))
            class Defaults:
                offset = 100
            def get_bias():
                return 1000
            """,
        notebook_model="""
            import settings
            from settings import get_bias
            def get_value():
                return settings.DEPTH + settings.OPTIONS["width"] + settings.Defaults.offset + get_bias()
            """,
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("notebook_model")
    del sys.modules["settings"], sys.modules["notebook_model"]


@pytest.mark.parametrize("is_first_run", [True, False])
@pytest.mark.parametrize(
    "statement",
    [
        "settings.DEPTH = 2",
        "settings.OPTIONS['width'] = 20",
        "settings.Defaults.offset = 200",
        "model.get_bias = lambda: 0",
    ],
)
def test_an_assigned_attribute_changes_the_key_and_reaches_the_worker(
    notebook, tmp_path, statement, is_first_run
):
    if not is_first_run:
        resolve_reference(notebook.get_value, tmp_path)
    exec(statement, {"__name__": "__main__", "model": notebook, "settings": notebook.settings})
    reference = resolve_reference(notebook.get_value, tmp_path)
    assert call_on_worker(reference) == notebook.get_value() != 1111
    assert len([name for name in reference.code.key_hashes if name.endswith("=")]) == 1


def test_an_unassigned_module_has_the_key_of_its_source(notebook, tmp_path, monkeypatch):
    key = resolve_reference(notebook.get_value, tmp_path).code.key_hashes
    assert set(key) == {"settings", "notebook_model"}
    notebook.settings.fractions.Fraction(1)
    monkeypatch.setenv("NOTEBOOK_VARIABLE", "5")
    assert resolve_reference(notebook.get_value, tmp_path).code.key_hashes == key


@pytest.mark.parametrize("is_reloaded", [True, False])
def test_an_edited_file_takes_precedence_over_the_imported_module(notebook, tmp_path, is_reloaded):
    resolve_reference(notebook.get_value, tmp_path)
    path = tmp_path / "settings.py"
    path.write_text(path.read_text().replace("= 1, {", "= 22, {").replace("1000", "2000"))
    os.utime(path, (path.stat().st_mtime + 2,) * 2)
    if is_reloaded:
        importlib.reload(notebook.settings)
    assert call_on_worker(resolve_reference(notebook.get_value, tmp_path)) == 2132
