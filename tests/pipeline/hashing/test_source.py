import sys

import pytest

from regsweep_pipeline.hashing.source import hash_modules, trace_imports
from regsweep_pipeline.hashing.user_code import LocalModuleImporter, resolve_reference

FILES = {
    "model.py": "import importlib\nimport numpy\nfrom package import inner\nlazy from deferred import VALUE\n"
    "def load():\n    import nested\n    return importlib.import_module('named').VALUE\n",
    "package/__init__.py": "",
    "package/inner.py": "from .deeper import VALUE\n",
    "package/deeper.py": "from namespace.leaf import VALUE\n",
    "namespace/leaf.py": "VALUE = 1\n",
    "nested.py": "import model\n",
    "named.py": "VALUE = 2\n",
    "deferred.py": "lazy import deferred_too\nraise AssertionError('executed')\n",
    "deferred_too.py": "",
    "unused.py": "",
}


@pytest.fixture
def directory(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_every_kind_of_import_is_followed(directory):
    code = resolve_reference("model.py:load", directory).code
    assert (
        set(code.local)
        == set(code.key_hashes)
        == {
            *("model", "package", "package.inner", "package.deeper", "namespace", "namespace.leaf"),
            *("nested", "named", "deferred", "deferred_too"),
        }
    )
    assert set(code.libraries) == {"numpy"}


def test_our_own_lazy_imports_are_followed():
    assert "regsweep_core.estimators" in trace_imports(["regsweep_core.registry"]).hashes


def test_the_hashed_source_is_executed_and_then_unloaded(directory):
    reference = resolve_reference("model.py:load", directory)
    (directory / "named.py").write_text("VALUE = 3\n")
    with LocalModuleImporter(reference.code.local):
        assert reference.load_object()() == 2
    assert not sys.modules.keys() & reference.code.local.keys()


def test_an_editable_install_is_hashed_by_source_and_checked_on_workers(directory, monkeypatch):
    (directory / "named-1.0.dist-info").mkdir()
    (directory / "named-1.0.dist-info" / "METADATA").write_text("Name: named\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(directory)
    code = trace_imports(["named"])
    assert (code.libraries, code.local, code.find_local_differences()) == ({"named": "1.0"}, {}, [])
    (directory / "named.py").write_text("VALUE = 2  # the same\n")
    assert code.find_local_differences() == []
    (directory / "named.py").write_text("VALUE = 3\n")
    assert code.find_local_differences() == ["named differs"]
    assert trace_imports(["named"]).get_key_components() != code.get_key_components()


def test_a_model_built_on_our_estimators_depends_on_the_kernels(directory):
    (directory / "model.py").write_text("from regsweep import SBLLMClassifier\n")
    assert (
        "regsweep_core.sbllm.trainer"
        in resolve_reference("model.py:SBLLMClassifier", directory).code.key_hashes
    )


def test_hash_modules_covers_a_package_and_fails_on_a_missing_module():
    assert "regsweep_core.sbllm.trainer" in hash_modules("regsweep_core").checksums
    with pytest.raises(ModuleNotFoundError, match=r"regsweep_core\.renamed"):
        hash_modules("regsweep_core.protocol", "regsweep_core.renamed")
