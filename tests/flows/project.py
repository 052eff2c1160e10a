"""A temporary user's project, and the `regsweep` command running in it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import psutil

MODEL = """
import time

from sklearn.linear_model import Ridge


class Model(Ridge):
    def __init__(self, alpha=1.0, seconds=0.0):
        super().__init__(alpha)
        self.seconds = seconds

    def fit(self, X, y):
        if self.alpha == 13:
            raise ValueError("unlucky")
        time.sleep(self.seconds)
        return super().fit(X, y)
"""
STUDY = """
trials = {trials}

[datasets.mine]
source = "table.csv"
target = "y"
split = {{ kind = "holdout", test = 20 }}

[trainers.mine]
use = "model.py:Model"
alpha = {alpha}
seconds = {seconds}
"""
PROJECT_MARKER = "REGSWEEP_TEST_PROJECT"  # in the environment of every process that descends from a command


def wait_until(condition, timeout=300):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.2)
    return value


@dataclass
class CliProject:
    directory: Path

    def __post_init__(self):
        self.study, self.output_directory = self.directory / "study.toml", self.directory / "out"
        (self.directory / "model.py").write_text(MODEL)
        (self.directory / "tmp").mkdir()
        self.environment = os.environ | {
            PROJECT_MARKER: str(self.directory),
            "PREFECT_HOME": str(self.directory / "prefect"),
            "TMPDIR": str(self.directory / "tmp"),
        }
        self.write_study()
        self.write_table()

    def write_study(self, trials=3, alpha=(0.1, 1.0), seconds=0.0):
        self.study.write_text(STUDY.format(trials=trials, alpha=list(alpha), seconds=seconds))

    def write_table(self, noise=0.1):
        x, error = np.random.default_rng(0).normal(size=(2, 200))
        temporary_path = self.directory / "table.tmp"
        np.savetxt(temporary_path, np.c_[x, x + noise * error], delimiter=",", header="x,y", comments="")
        temporary_path.replace(self.directory / "table.csv")

    def configure_prefect_api(self, address, password):
        """Make a Prefect server the project's configured one, and wait until it has started."""
        self.environment |= {"PREFECT_API_URL": f"{address}/api", "PREFECT_API_AUTH_STRING": password}
        api = PrefectApi(address, password)
        api.list_flow_runs()
        return api

    @contextmanager
    def start_process(self, *arguments, program=("-m", "regsweep"), **options):
        """Start Python as the leader of a process group, as a shell would. `log` has its stderr."""
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on "ignore"
        self.log = self.directory / f"log-{time.monotonic_ns()}"
        with self.log.open("w") as log:
            process = subprocess.Popen(
                [sys.executable, *program, *map(str, arguments)],
                cwd=self.directory,
                env=self.environment,
                text=True,
                process_group=0,
                **{"stdout": subprocess.PIPE, "stderr": log} | options,
            )
        with process:
            try:
                yield process
            finally:
                process.kill()

    def run_command(self, *arguments, **options):
        with self.start_process(*arguments, **options) as process:
            stdout, _ = process.communicate(timeout=600)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, self.log.read_text())

    def run_python(self, source):
        (self.directory / "script.py").write_text(source)
        completed = self.run_command(program=["script.py"])
        assert completed.returncode == 0, completed.stderr
        return completed

    def run(self, *options, status=0):
        """Run the study, and return what `--json` printed."""
        completed = self.run_command("run", "study.toml", "--out", "out", "--json", *options)
        assert completed.returncode == status, completed.stderr
        assert "Traceback" not in completed.stderr
        return json.loads(completed.stdout)

    def wait_for_finished_trials(self):
        wait_until(lambda: list(self.output_directory.glob("journal/*.rows.npz")))

    def list_processes(self, command_part=""):
        """Return the live processes that this project's commands started, orphans included."""
        matches = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(PROJECT_MARKER) == str(self.directory) and command_part in " ".join(
                    process.cmdline()
                ):
                    matches.append(process)
        return matches

    def list_listeners(self):
        matches = []
        for process in self.list_processes():
            with suppress(psutil.Error):
                matches += [item.laddr for item in process.net_connections() if item.status == "LISTEN"]
        return matches


class PrefectApi:
    """A Prefect server's REST API, as its UI reads it."""

    def __init__(self, address, password):
        self.address, self.auth = address, tuple(password.split(":"))

    def post_json(self, path, **body):
        response = httpx.post(f"{self.address}/api/{path}", json=body, auth=self.auth, timeout=120)
        return response.raise_for_status().json()

    def list_flow_runs(self, *state_types):
        """Return the flow runs that have started, or those in these states, oldest first."""
        conditions = (
            {"state": {"type": {"any_": state_types}}} if state_types else {"start_time": {"is_null_": False}}
        )
        return self.post_json("flow_runs/filter", flow_runs=conditions, sort="START_TIME_ASC")

    def get_task_runs(self, run):
        task_runs = self.post_json("task_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})
        return {task_run["name"]: task_run for task_run in task_runs}

    def get_task_states(self, run):
        return {name: task_run["state_name"] for name, task_run in self.get_task_runs(run).items()}

    def cancel_flow_run(self, run):
        """Send the request that the UI's Cancel button sends."""
        self.post_json(f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})

    def get_artifacts(self, run):
        matches = self.post_json("artifacts/filter", flow_runs={"id": {"any_": [run["id"]]}})
        return {(item["key"] or item["type"]).split("-")[-1]: item["data"] for item in matches}

    def list_events(self, name):
        return self.post_json("events/filter", filter={"event": {"name": [name]}})["events"]
