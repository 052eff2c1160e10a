"""Models that fork, a signal during their import, and the memory of a `train_size` axis."""

import numpy as np
import pandas as pd

from regsweep_pipeline.aggregation.results import open_results
from tests.flows.project import wait_until

FORKING_MODEL = """
import os, sys
from sklearn.linear_model import Ridge

def run_child(end_child, expected_status):
    if (pid := os.fork()) == 0:
        end_child()
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == expected_status

run_child(sys.exit, 0)

class Model(Ridge):
    def __init__(self, alpha=1.0, seconds=0.0):
        super().__init__(alpha)
        self.seconds = seconds

    def fit(self, X, y):
        run_child(lambda: sys.exit(0), 0)
        run_child(lambda: sys.exit(3), 3)
        run_child(lambda: 1 / 0, 1)
        if pid := os.fork():  # this child returns from fit
            assert os.waitpid(pid, 0)[1] == 0
        return super().fit(X, y)
"""
MEMORY_MODEL = r"""
import os, re
from sklearn.dummy import DummyRegressor as Model

def read_peak_megabytes(pid):
    with open(f"/proc/{pid}/status") as file:
        return int(re.search(r"VmHWM:\s+(\d+)", file.read())[1]) / 1024

def runner_peak(estimator, X, y):
    return read_peak_megabytes(os.getpid())

def driver_peak(estimator, X, y):
    return read_peak_megabytes(os.getppid())
"""
MEMORY_STUDY = """
trials = 1
metrics = ["model.py:driver_peak", "model.py:runner_peak"]
store_predictions = false
[datasets.large]
source = "large.parquet"
target = "y"
split = "holdout"
train_size = {sizes}
[trainers.mean]
use = "model.py:Model"
"""


def test_a_forked_child_ends_with_its_own_status_and_fails_no_trial(project):
    (project.directory / "model.py").write_text(FORKING_MODEL)
    counts = project.run("--no-prefect", "--workers", 1)
    assert (counts["computed"], counts["failed"]) == (6, 0)


def test_sigterm_while_a_model_is_imported_is_not_reported_as_bad_input(project):
    (project.directory / "model.py").write_text(
        "import time\nopen('importing', 'w').close()\ntime.sleep(300)"
    )
    with project.start_process("run", "study.toml", "--out", "out") as process:
        wait_until((project.directory / "importing").exists)
        process.terminate()
        assert process.wait(60) == 1
    assert "cannot import" not in project.log.read_text()


def test_memory_does_not_grow_with_a_train_size_axis(project):
    values = np.random.default_rng(0).normal(size=(50_000, 20))  # 8 MB, so 38 more copies would take 304 MB
    pd.DataFrame(values, columns=[*"abcdefghijklmnopqrs", "y"]).to_parquet(
        project.directory / "large.parquet"
    )
    (project.directory / "model.py").write_text(MEMORY_MODEL)

    def measure_peaks(size_count):
        project.study.write_text(MEMORY_STUDY.format(sizes=list(range(100, 100 + size_count))))
        project.run("--no-prefect", "--workers", 1, "--fresh")
        results = open_results(project.output_directory)
        return np.array([results.driver_peak.max(), results.runner_peak.max()])

    few, many = measure_peaks(2), measure_peaks(40)
    assert (many - few < 150).all(), (few, many)
