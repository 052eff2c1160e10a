"""Through the command line and the Python API: a change to anything that a model uses recomputes it."""

import json
from contextlib import closing

import numpy as np
import pytest

from regsweep_pipeline.aggregation.results import open_results
from tests.system.fault_injection import FaultInjectionProject

# The target is 0 and 2 in turn, so a model that predicts 1 + offset has a training MSE near 1 + offset².
MODELS = """
import json, os, sys
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

class Offset(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.offset_ = self.get_offset()
        return self

    def predict(self, X):
        return np.full(len(X), 1.0 + self.offset_)

class File(Offset):
    def get_offset(self):
        return json.loads(Path("offset.json").read_text())

class Variable(Offset):
    def get_offset(self):
        return int(os.environ["MODEL_OFFSET"])

class Constant(Offset):
    def get_offset(self):
        Path("last_fit.txt").write_text(str(os.urandom(8)))
        return 1

class Edited(Offset):
    def get_offset(self):
        return 100 // 100

class Library(Offset):
    def get_offset(self):
        import outer
        return outer.OFFSET

class Metric(Offset):
    def get_offset(self):
        return 0

def weight(y_true, y_pred):
    return json.loads(Path("offset.json").read_text())
"""
PATH_MODEL = """
import os, sys
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "lib"))
import hidden
from models import Offset

class Helper(Offset):
    def get_offset(self):
        return hidden.OFFSET
"""


def write_study(project, names, trial_count=2, top_level=""):
    rows = "".join(f"{row},{row % 2 * 2}\n" for row in np.arange(20) ** 2)
    (project.directory / "table.csv").write_text("x,y\n" + rows)
    study = f'{top_level}\ntrials = {trial_count}\n[datasets.table]\nsource = "table.csv"\ntarget = "y"\n'
    study += 'features = ["x"]\ntask = "regression"\nsplit = { kind = "kfold", folds = 2 }\n'
    for name in names:
        study += f'[trainers.{name}]\nuse = "{"path_model" if name == "Helper" else "models"}.py:{name}"\n'
    project.study.write_text(study)


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True, parents=True)
        (directory / name).write_text(text)


def read_offsets(project):
    """Return each trainer's offset, checking that all of its trials used the same one."""
    offsets = np.sqrt(open_results(project.output_directory).test_mse.squeeze(["dataset", "setting"]) - 1)
    assert (offsets == offsets.isel(trial=0)).all()
    return offsets.isel(trial=0).to_series().to_dict()


def run_study(project, *options, **expectations):
    return project.run("--no-prefect", *options, **expectations)


def test_each_kind_of_change_recomputes_only_its_model_and_is_named_by_a_dry_run(project):
    def set_offsets(offset):
        project.environment["MODEL_OFFSET"] = str(offset)
        files = {
            "models.py": MODELS.replace("100 // 100", f"{offset}00 // 100"),
            "offset.json": str(offset),
            "lib/hidden.py": f"OFFSET = {offset}",
            "site-packages/inner/__init__.py": f"OFFSET = {offset}",
        }
        write_files(project.directory, files)

    library = {
        "outer/__init__.py": "from inner import OFFSET",
        "outer-1.0.dist-info/METADATA": "Name: outer\nVersion: 1.0",
    }
    write_files(project.directory / "site-packages", library)
    write_files(project.directory, {"path_model.py": PATH_MODEL})
    project.environment["PYTHONPATH"] = str(project.directory / "site-packages")
    changed = ["File", "Variable", "Edited", "Library", "Helper"]
    write_study(project, [*changed, "Constant"])
    set_offsets(1)
    assert run_study(project, "--workers", 1)["computed"] == 12
    assert run_study(project)["computed"] == 0

    set_offsets(31)
    write_study(project, [*changed, "Constant"], trial_count=3)
    assert run_study(project, "--dry-run")["stale"] == {
        "the file offset.json changed": 2,
        "the environment variable MODEL_OFFSET changed": 2,
        "the code of Edited changed": 2,
        "the files of the library inner changed": 2,
        "the code of Helper changed": 2,
    }
    assert run_study(project, "--workers", 1)["computed"] == 16
    assert read_offsets(project) == dict.fromkeys(changed, 31) | {"Constant": 1}

    set_offsets(1)
    write_study(project, [*changed, "Constant"])
    assert run_study(project)["computed"] == 0
    assert set(read_offsets(project).values()) == {1}


def test_a_file_that_a_rescored_metric_reads_is_a_dependency(project):
    write_files(project.directory, {"models.py": MODELS, "offset.json": "1"})
    write_study(project, ["Metric"])
    run_study(project, "--workers", 1)
    write_study(project, ["Metric"], top_level='metrics = ["models.py:weight"]')
    for value in (1, 2):
        write_files(project.directory, {"offset.json": str(value)})
        assert run_study(project)["computed"] == 0
        assert (open_results(project.output_directory).weight == value).all()


def test_dependencies_that_exist_only_on_a_worker_are_checked_there(tmp_path):
    with closing(FaultInjectionProject(tmp_path)) as project:
        write_files(project.directory, {"models.py": MODELS})
        write_study(project, ["File", "Variable"])
        write_files(project.server_directory, {"offset.json": "1"})
        project.start_scheduler()
        project.start_worker(MODEL_OFFSET="7654321")
        options = ("--cluster", project.address)
        assert [run_study(project, *options)["computed"] for _ in range(2)] == [4, 0]
        write_files(project.server_directory, {"offset.json": "2"})
        assert run_study(project, *options, "--dry-run")["stale"] == {
            "the file offset.json changed on a worker": 2
        }
        assert run_study(project, *options)["computed"] == 2
        assert read_offsets(project) == {"File": 2, "Variable": 7654321}
        stored = b"".join(path.read_bytes() for path in project.output_directory.glob("journal/*.npz"))
        assert b"MODEL_OFFSET" in stored
        assert b"7654321" not in stored


NOTEBOOK = """
import json, os
import regsweep, settings
from sklearn.neighbors import KNeighborsClassifier

def get_error(driver, use):
    study = {"trials": 1, "datasets": {"iris": {}}, "trainers": {"knn": {"use": use}}}
    return driver.run(study, "out").test_error.item()

with regsweep.Driver(workers=1, prefect=False) as driver:
    errors = [get_error(driver, lambda: KNeighborsClassifier(1))]
    errors.append(get_error(driver, lambda: KNeighborsClassifier(95)))
    for settings.COUNT in (1, 95):
        errors.append(get_error(driver, lambda: KNeighborsClassifier(settings.COUNT)))
    for os.environ["COUNT"] in ("1", "95"):
        errors.append(get_error(driver, lambda: KNeighborsClassifier(int(os.environ["COUNT"]))))
print(json.dumps(errors))
"""


def test_a_constant_an_attribute_or_a_variable_changed_in_a_notebook_changes_the_score(project):
    write_files(project.directory, {"settings.py": "COUNT = 5"})
    errors = json.loads(project.run_python(NOTEBOOK).stdout)
    assert errors[0] < 0.1 < 0.25 < errors[1]
    assert errors == errors[:2] * 3


def test_trials_from_before_a_change_during_the_run_are_left_out(project):
    blocking_models = MODELS.replace("self.offset_ = self", "wait_for_release(); self.offset_ = self")
    waiting = """
def wait_for_release(calls=[]):
    import time
    calls.append(None)
    while len(calls) > 2 and not os.access("released", os.F_OK):
        time.sleep(0.1)
"""
    write_files(project.directory, {"models.py": blocking_models + waiting, "offset.json": "1"})
    write_study(project, ["File"], trial_count=3)
    with project.start_process(
        "run", "study.toml", "--out", "out", "--no-prefect", "--workers", 1
    ) as process:
        project.wait_for_finished_trials()
        write_files(project.directory, {"offset.json": "2", "released": ""})
        assert process.wait(300) == 1
    assert "the file offset.json changed during the run" in project.log.read_text()
    scores = open_results(project.output_directory).test_mse
    assert not (scores == 2).any()
    run_study(project, "--workers", 1)
    assert read_offsets(project) == {"File": pytest.approx(2)}
