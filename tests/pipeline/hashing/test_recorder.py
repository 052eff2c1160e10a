"""Each kind of access is recorded and its change detected, and nothing else makes a result stale."""

import base64
import hashlib
import importlib
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import closing
from pathlib import Path
from textwrap import dedent, indent

import cloudpickle
import numpy as np
import pandas as pd
import pytest

from regsweep_pipeline.hashing import interception
from regsweep_pipeline.hashing.dependencies import Dependency, RecordingOptions, find_changes, remove_outputs
from regsweep_pipeline.hashing.recorder import DependencyRecorder, ProcessState
from regsweep_pipeline.hashing.user_code import resolve_reference

HEADER = """
import glob, importlib.util, json, os, sqlite3, subprocess, sys, tempfile
from pathlib import Path
import numpy as np
HERE = Path(__file__).parent
def fit():
"""


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """The study directory, which is not the working directory."""
    for name in ("study", "working"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "working")
    return tmp_path / "study"


def record_fit(directory, body):
    (directory / "model.py").write_text(HEADER + indent(dedent(body), "    "))
    return record_call(directory, "model.py:fit")


def record_call(directory, name, process=None):
    reference = resolve_reference(name, directory)
    payload = cloudpickle.dumps(reference)
    with DependencyRecorder(reference.code, process) as recorder:
        pickle.loads(payload).load_object()()
    return [
        Dependency.from_json(text)
        for text in recorder.collect_dependencies(RecordingOptions(str(directory), os.urandom(8).hex()))
    ]


def list_changes(dependencies, directory):
    return sorted(find_changes(remove_outputs(dependencies), str(directory)).values())


def write_input(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame({"x": [value]})
    match path.suffix:
        case ".npy":
            np.save(path, [value])
        case ".parquet":
            frame.to_parquet(path)
        case ".feather":
            frame.to_feather(path)
        case ".csv":
            frame.to_csv(path)
        case ".db":
            with closing(sqlite3.connect(path)) as connection:
                frame.to_sql("t", connection, if_exists="replace")
        case _:
            path.write_text(str(value))


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("a.json", "json.loads((HERE / 'a.json').read_text())"),
        ("a.npy", "np.load(HERE / 'a.npy')"),
        ("a.npy", "np.load(HERE / 'a.npy', mmap_mode='r+')"),
        (".hidden/a.npy", "np.load(HERE / '.hidden/a.npy')"),
        ("a.txt", "np.loadtxt(HERE / 'a.txt')"),
        ("a.csv", "import pandas; pandas.read_csv(HERE / 'a.csv')"),
        ("a.parquet", "import pandas; pandas.read_parquet(HERE / 'a.parquet')"),
        ("a.parquet", "from pyarrow.parquet import read_table; read_table(source=HERE / 'a.parquet')"),
        ("parts/a.parquet", "import pyarrow.dataset; pyarrow.dataset.dataset(HERE / 'parts').to_table()"),
        ("a.csv", "from pyarrow import csv; csv.read_csv(str(HERE / 'a.csv'))"),
        ("a.feather", "import pyarrow as pa; pa.ipc.open_file(pa.memory_map(str(HERE / 'a.feather')))"),
        ("a.csv", "import duckdb; duckdb.connect().execute(f\"select * from '{HERE}/*.csv'\").fetchall()"),
        ("a.db", "sqlite3.connect(HERE / 'a.db').close()"),
        ("a.txt", "subprocess.run(['cat', HERE / 'a.txt'], capture_output=True)"),
        (
            "a.txt",
            "from concurrent.futures import ThreadPoolExecutor as P\n"
            "with P() as p: p.submit((HERE / 'a.txt').read_text)",
        ),
    ],
)
def test_a_file_that_the_model_reads_is_a_dependency(directory, name, body):
    write_input(directory / name, 1)
    dependencies = record_fit(directory, body)
    assert list_changes(dependencies, directory) == []
    write_input(directory / name, 2)
    assert list_changes(dependencies, directory) == [f"the file {name} changed"]


@pytest.mark.parametrize(
    ("body", "change"),
    [
        ("(HERE / 'new/a.txt').exists()", "the existence of new/a.txt changed"),
        ("try: open(HERE / 'new/a.txt')\nexcept OSError: pass", "the file new/a.txt changed"),
        ("os.listdir(HERE / 'new')", "the list of files matching new/* changed"),
        ("glob.glob(f'{HERE}/*/*.txt')", "the list of files matching */*.txt changed"),
        ("list(HERE.rglob('*.txt'))", "the list of files matching **/*.txt changed"),
    ],
)
def test_a_file_that_the_model_looked_for_is_a_dependency(directory, body, change):
    (directory / "new").mkdir()
    dependencies = record_fit(directory, body)
    (directory / "unrelated.csv").touch()
    assert list_changes(dependencies, directory) == []
    (directory / "new/a.txt").touch()
    assert list_changes(dependencies, directory) == [change]


@pytest.mark.parametrize(
    "body",
    [
        "sys.path.insert(0, str(HERE / 'lib')); import helper",
        "importlib.import_module('lib.' + 'helper')",
        "spec = importlib.util.spec_from_file_location('x', HERE / 'lib/helper.py')\n"
        "spec.loader.exec_module(importlib.util.module_from_spec(spec))",
    ],
)
def test_a_module_imported_during_the_fit_is_a_dependency(directory, body):
    write_input(directory / "lib/helper.py", "VALUE = 1")
    dependencies = record_fit(directory, body)
    write_input(directory / "lib/helper.py", "VALUE = 1  # a comment")
    assert list_changes(dependencies, directory) == []
    write_input(directory / "lib/helper.py", "VALUE = 2")
    assert list_changes(dependencies, directory) == ["the module lib/helper.py changed"]


def test_a_native_reader_that_a_notebook_function_refers_to_is_observed(directory):
    write_input(directory / "a.parquet", 1)
    namespace = {"__name__": "__main__", "PATH": directory / "a.parquet"}
    exec("from pyarrow.parquet import read_table\ndef fit(): read_table(PATH)", namespace)
    dependencies = record_call(directory, namespace["fit"])
    write_input(directory / "a.parquet", 2)
    assert list_changes(dependencies, directory) == ["the file a.parquet changed"]


def test_many_files_of_one_directory_are_one_dependency(directory):
    for index in range(150):
        write_input(directory / f"images/{index}.txt", index)
    dependencies = record_fit(
        directory, "for index in range(150): (HERE / f'images/{index}.txt').read_text()"
    )
    assert [item.kind for item in dependencies if item.kind != "library"] == ["directory"]
    assert list_changes(dependencies, directory) == []
    write_input(directory / "images/7.txt", 0)
    assert list_changes(dependencies, directory) == ["a file in images changed"]


@pytest.mark.parametrize(
    "body",
    [
        "path = HERE / 'state.txt'; path.write_text(path.read_text() + '.')",
        "with open(HERE / 'state.txt', 'r+') as file: file.write(file.read())",
        "(HERE / 'state.txt').read_text(); (HERE / 'new').write_text('2')\n"
        "(HERE / 'new').replace(HERE / 'state.txt')",
        "if not (HERE / 'cache').exists(): (HERE / 'cache').mkdir()",
        "if not (HERE / 'made').exists(): os.system(f'touch {HERE}/made')",
        "os.system(f'sleep 0.02; date +%N > {HERE}/state.txt'); (HERE / 'state.txt').read_text()",
        "with tempfile.TemporaryDirectory() as name: np.save(name + '/a', 1); np.load(name + '/a.npy')",
        "os.listdir(HERE); (HERE / 'log').write_text('')",
        "c = sqlite3.connect(HERE / 'log.db'); c.execute('create table u (x)'); c.close()",
        "import joblib; joblib.Memory(HERE / 'cache', verbose=0).cache(json.dumps)(1)",
        "import traceback; traceback.format_stack(); Path('/proc/self/stat').read_text()",
    ],
)
def test_outputs_caches_and_temporary_files_are_no_dependencies(directory, body):
    write_input(directory / "state.txt", 1)
    write_input(directory / "log.db", 1)
    assert {item.kind for item in remove_outputs(record_fit(directory, body))} == {"library"}


def test_an_output_of_one_process_is_no_dependency_of_another(directory):
    write_input(directory / "best.txt", 1)
    reader = record_fit(directory, "(HERE / 'best.txt').read_text()")
    writer = record_fit(directory, "(HERE / 'best.txt').write_text('2')")
    assert list_changes(reader, directory) == ["the file best.txt changed"]
    assert list_changes(reader + writer, directory) == []


def test_a_moved_project_is_checked_at_its_new_location(directory):
    write_input(directory / "a.txt", 1)
    dependencies = record_fit(directory, "(HERE / 'a.txt').read_text()")
    copy = shutil.copytree(directory, directory.with_name("copy"))
    write_input(copy / "a.txt", 2)
    assert list_changes(dependencies, copy) == ["the file a.txt changed"]
    assert list_changes(dependencies, directory.rename(directory.with_name("moved"))) == []


def test_a_relative_path_is_checked_in_the_working_directory(directory, monkeypatch):
    write_input(Path("a.txt").absolute(), 1)
    write_input(directory / "a.txt", 2)
    dependencies = record_fit(directory, "Path('a.txt').read_text()")
    assert list_changes(dependencies, directory) == []
    monkeypatch.chdir(directory)
    assert list_changes(dependencies, directory) == ["the file a.txt changed"]


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("os.environ['MODEL_TOKEN']", "hunter2"),
        ("os.getenv('MODEL_TOKEN')", None),
        ("'MODEL_TOKEN' in os.environ", None),
        ("os.environ.setdefault('MODEL_TOKEN', 'default'); os.environ['MODEL_TOKEN']", None),
    ],
)
def test_a_variable_read_by_name_is_a_dependency_and_its_value_is_not_stored(
    directory, monkeypatch, body, value
):
    monkeypatch.setenv("MODEL_TOKEN", value or "")
    if value is None:
        del os.environ["MODEL_TOKEN"]
    dependencies = record_fit(directory, body)
    assert "hunter2" not in repr(dependencies)
    if value is None:
        os.environ.pop("MODEL_TOKEN", None)
    assert list_changes(dependencies, directory) == []
    monkeypatch.setenv("MODEL_TOKEN", "other")
    assert list_changes(dependencies, directory) == ["the environment variable MODEL_TOKEN changed"]


def test_the_digest_of_a_variable_is_a_salted_scrypt_hash(directory, monkeypatch):
    monkeypatch.setenv("MODEL_TOKEN", "hunter2")
    first, second = (
        next(item for item in record_fit(directory, "os.getenv('MODEL_TOKEN')") if item.kind == "variable")
        for _ in "12"
    )
    salt = f"{first.context[0]}MODEL_TOKEN".encode()
    assert (
        first.digest
        == hashlib.scrypt(b"hunter2", salt=salt, n=2**14, r=8, p=1, dklen=16).hex()
        != second.digest
    )


def test_copies_of_the_environment_and_reads_by_libraries_are_not_recorded(directory):
    body = """
        dict(os.environ), os.environ.copy(), list(os.environ.items()), os.getenv("OMP_NUM_THREADS")
        import joblib
        joblib.cpu_count()
        """
    assert [item.name for item in record_fit(directory, body) if item.kind == "variable"] == []


@pytest.fixture
def site_packages(tmp_path, monkeypatch):
    path = tmp_path / "site-packages"
    path.mkdir()
    monkeypatch.syspath_prepend(path)
    yield path
    for name in ("outer", "inner", "unrelated", "native"):
        sys.modules.pop(name, None)


def install_library(site_packages, name, source, version="1.0"):
    for old in site_packages.glob(f"{name}-*.dist-info"):
        shutil.rmtree(old)
    write_input(site_packages / name / "__init__.py", source)
    digest = base64.urlsafe_b64encode(hashlib.sha256(source.encode()).digest()).decode().rstrip("=")
    write_input(site_packages / f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")
    write_input(
        site_packages / f"{name}-{version}.dist-info/RECORD",
        f"{name}/__init__.py,sha256={digest},{len(source)}",
    )


@pytest.mark.parametrize("is_already_imported", [False, True])
def test_a_library_and_those_that_it_imports_are_dependencies(directory, site_packages, is_already_imported):
    sources = {"outer": "from inner import get_value", "inner": "def get_value(): return 1", "unrelated": ""}
    for name, source in sources.items():
        install_library(site_packages, name, source)
    for name in ("unrelated", "outer")[: 1 + is_already_imported]:
        __import__(name)
    dependencies = record_fit(directory, "import outer")
    install_library(site_packages, "unrelated", "VALUE = 2", "2.0")
    install_library(site_packages, "outer", sources["outer"])
    assert list_changes(dependencies, directory) == []
    install_library(site_packages, "outer", "")
    install_library(site_packages, "inner", sources["inner"], "1.1")
    assert list_changes(dependencies, directory) == [
        "the files of the library outer changed",
        "the library inner changed from version 1.0 to 1.1",
    ]


def test_a_library_first_imported_after_many_fits_is_observed(directory, site_packages, monkeypatch):
    monkeypatch.setitem(interception._NATIVE_READERS, "inner", ("read",))
    install_library(site_packages, "outer", "def load():\n    from inner import read\n    return read")
    install_library(site_packages, "inner", "def read(path): pass")
    write_input(directory / "a.txt", 1)
    body = "import outer\nfor _ in range(1000): import json\nouter.load()(HERE / 'a.txt')"
    dependencies = record_fit(directory, body)
    install_library(site_packages, "inner", "")
    write_input(directory / "a.txt", 2)
    expected = ["the file a.txt changed", "the files of the library inner changed"]
    assert list_changes(dependencies, directory) == expected


def test_a_library_edited_in_place_has_changed(directory, site_packages):
    install_library(site_packages, "outer", "VALUE = 1")
    dependencies = record_fit(directory, "import outer")
    path = site_packages / "outer/__init__.py"
    os.utime(path, (path.stat().st_mtime + 2,) * 2)
    assert list_changes(dependencies, directory) == []
    path.write_text("VALUE = 2")
    os.utime(path, (path.stat().st_mtime + 2,) * 2)
    assert list_changes(dependencies, directory) == ["the files of the library outer changed"]


def test_an_optional_library_that_was_missing_is_a_dependency(directory, site_packages):
    dependencies = record_fit(directory, "try: import outer\nexcept ImportError: pass")
    assert list_changes(dependencies, directory) == []
    install_library(site_packages, "outer", "")
    importlib.invalidate_caches()
    assert list_changes(dependencies, directory) == ["the library outer was installed"]


def test_what_an_installed_model_reads_on_import_counts_for_each_of_its_models(
    directory, site_packages, monkeypatch
):
    install_library(
        site_packages, "outer", "import os\nLEVEL = os.getenv('LEVEL')\ndef a(): pass\ndef b(): pass"
    )
    process = ProcessState()
    recorded = [record_call(directory, name, process) for name in ("outer:a", "outer:b")]
    monkeypatch.setenv("LEVEL", "2")
    assert [list_changes(items, directory) for items in recorded] == [
        ["the environment variable LEVEL changed"]
    ] * 2


def test_a_librarys_own_cache_is_no_dependency(directory, site_packages):
    with tempfile.NamedTemporaryFile() as cache:
        install_library(site_packages, "outer", f"def load(): open({cache.name!r}).close()")
        assert {item.kind for item in record_fit(directory, "import outer; outer.load()")} == {"library"}


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_compiled_extension_is_a_dependency(directory, site_packages):
    def compile_extension(value):
        source = f"""
            #include <Python.h>
            static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "native", "{value}"}};
            PyObject *PyInit_native(void) {{ return PyModuleDef_Init(&definition); }}
            """
        command = [
            "cc",
            "-shared",
            "-fPIC",
            f"-I{sysconfig.get_path('include')}",
            "-xc",
            "-",
            "-o",
            "native.so",
        ]
        subprocess.run(command, input=source, text=True, cwd=directory, check=True)

    compile_extension(1)
    dependencies = record_fit(directory, "import native")
    assert list_changes(dependencies, directory) == []
    compile_extension(2)
    assert list_changes(dependencies, directory) == ["the file native.so changed"]
