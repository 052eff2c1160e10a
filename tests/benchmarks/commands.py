"""Timing whole commands, with every process that they start."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

REGSWEEP = (sys.executable, "-m", "regsweep")
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}


@dataclass(frozen=True)
class CommandCost:
    wall: float
    cpu: float  # of the whole machine, so that no child process is missed: keep it idle
    megabytes: float  # the peak of the largest process
    output: str


def _get_busy_cpu_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def measure_command(directory, *command, status=0, env=None):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        busy, started = _get_busy_cpu_seconds(), time.perf_counter()
        process = subprocess.Popen(
            command, cwd=directory, stdout=out, stderr=err, env=os.environ | NO_TELEMETRY | (env or {})
        )
        _, ended, usage = os.wait4(process.pid, 0)
        wall, cpu = time.perf_counter() - started, _get_busy_cpu_seconds() - busy
        process.returncode = os.waitstatus_to_exitcode(ended)
        out.seek(0), err.seek(0)
        assert process.returncode == status, err.read()
        return CommandCost(wall, cpu, usage.ru_maxrss / 1024, out.read())


@contextlib.contextmanager
def create_project(**files):
    """Give a temporary directory with these files; `study_toml` names study.toml."""
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            Path(directory, ".".join(name.rsplit("_", 1))).write_text(text)
        yield Path(directory)


def print_rows(headings, rows):
    print(f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


NOOP_MODEL = """
from sklearn.base import BaseEstimator, ClassifierMixin


class NoOp(ClassifierMixin, BaseEstimator):
    def __init__(self, index=0):
        self.index = index

    def fit(self, X, y):
        self.labels_ = y[:1]
        return self

    def predict(self, X):
        return self.labels_.repeat(len(X))
"""


def make_noop_study(settings, trials):
    return f"""
trials = {trials}
[datasets.iris]
split = "holdout"
[trainers.noop]
use = "noop.py:NoOp"
index = {{ start = 1, stop = {settings}, step = 1 }}
"""
