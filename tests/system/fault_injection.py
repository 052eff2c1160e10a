"""A project in which every trial has a distinct score and logs its fit, with servers to inject faults in."""

import functools
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pytest

from regsweep_data.resampling.seeding import derive_seed
from regsweep_pipeline.aggregation.results import open_results
from regsweep_pipeline.planning.plan import make_plan
from regsweep_pipeline.status import Status
from regsweep_pipeline.study.schema import Study
from tests.flows.project import CliProject, wait_until

SETTING_COUNT, MAX_TRIALS = 10, 600
STUDY = """
trials = {trials}
{extra}

[datasets.mine]
source = "table.csv"
target = "y"
split = {{ kind = "holdout", test = 20 }}

[trainers.mine]
use = "model.py:Model"
number = {{ start = 0, stop = 9, step = 1 }}
"""
JITTER = "import numpy as np\n\ndef draw_jitter(*seed):\n    return np.random.default_rng(seed).normal()\n"
SEEDS = [derive_seed(0, trial, 0, "fit") for trial in range(MAX_TRIALS)]
TRIAL_BY_SEED = {seed: trial for trial, seed in enumerate(SEEDS)}
DASK_COMMAND = (sys.executable, "-m", "dask")
NO_DASHBOARD_OPTIONS = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class FitCall(NamedTuple):
    trial: tuple[int, int]  # setting index, trial index
    runner: int  # process ID
    worker: int  # process ID


class FaultInjectionProject(CliProject):
    """The driver's files are in `directory`. Servers' files and the call log are in `server_directory`."""

    def __init__(self, root, reference_results=None):
        self.server_directory = root / "servers"
        self.server_directory.mkdir()
        (root / "driver").mkdir()
        super().__init__(root / "driver")
        shutil.copy(Path(__file__).with_name("instrumented_model.py"), self.directory / "model.py")
        (self.directory / "jitter.py").write_text(JITTER)
        self.reference_results, self.exit_stack = reference_results, ExitStack()
        self.shared = {"FIT_CALL_LOG": str(self.server_directory / "calls")}
        self.clear_calls()
        self.set_model_behavior()

    def write_study(self, trials=3, extra=""):
        self.study.write_text(STUDY.format(trials=trials, extra=extra))

    def set_model_behavior(self, seconds=0, faults=None):
        """Set what fits do in processes started from now on. `faults` is by (setting, trial), or "all"."""
        faults = {
            key if key == "all" else f"{key[0]} {SEEDS[key[1]]}": fault
            for key, fault in (faults or {}).items()
        }
        self.shared |= {"FIT_SECONDS": str(seconds), "FIT_FAULTS": json.dumps(faults)}
        self.environment |= self.shared

    def release_fits(self):
        """End the sleeping and waiting of all fits."""
        (self.server_directory / "released").touch()

    def read_calls(self, event="ended"):
        lines = (self.server_directory / "calls").read_text().split("\n")[:-1]
        fields = [[*map(int, line.split()[1:])] for line in lines if line.startswith(event)]
        return [
            FitCall((number, TRIAL_BY_SEED[seed]), runner, worker) for number, seed, runner, worker in fields
        ]

    def clear_calls(self):
        (self.server_directory / "calls").write_text("")

    def get_worker_pids(self):
        return {call.worker for call in self.read_calls()}

    def wait_for_calls(self, worker=None, count=1):
        wait_until(
            lambda: sum(not worker or call.worker == worker.pid for call in self.read_calls()) >= count
        )

    def launch_run(self, *options, prefect=False, **popen_options):
        """Start `regsweep run`. It is killed at the end of the test, if not before."""
        cluster_options = () if "--cluster" in options else ("--workers", 2)
        options = (*cluster_options, *(() if prefect else ("--no-prefect",)), *options)
        return self.exit_stack.enter_context(
            self.start_process(
                "run", "study.toml", "--out", self.output_directory, "--json", *options, **popen_options
            )
        )

    def wait_for_run(self, driver, status=0):
        """Wait for a run, and return what `--json` printed. Its standard error is kept in `stderr`."""
        stdout, _ = driver.communicate(timeout=300)
        self.stderr = self.log.read_text()
        assert driver.returncode == status, self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        return json.loads(stdout) if stdout else None

    def run(self, *options, status=0, **popen_options):
        return self.wait_for_run(self.launch_run(*options, **popen_options), status)

    def get_stored_trials(self, fresh=False):
        """Return the trials that the next run would reuse."""
        plan = make_plan(Study.from_file(self.study), self.output_directory, fresh)
        return set(map(tuple, np.argwhere(plan.journal_index.status == Status.OK).tolist()))

    def check_results(self, run=None, complete=True):
        """Assert that each finished trial has the reference run's bits, and no other has a score."""
        results = open_results(self.output_directory, run)
        expected = self.reference_results.isel(trial=slice(results.sizes["trial"]))
        finished = results.status == Status.OK
        assert finished.all() or not complete
        for name in ("train_mse", "test_mse", "fold_score"):
            assert results[name].values.tobytes() == expected[name].where(finished).values.tobytes()
        return results.squeeze(["dataset", "trainer"])

    def check_no_processes_remain(self):
        wait_until(lambda: not self.list_processes(), 30)

    def enter_mount_namespace(self, script):
        """Run a shell script in a new mount namespace, where later commands run too."""
        namespace_process = self.start_server(
            "unshare", "-m", "sh", "-ec", f"cd {self.directory}; {script}; touch ready; sleep 900"
        )
        wait_until((self.directory / "ready").exists)
        self.wrap_commands("nsenter", "-m", "-t", namespace_process.pid, f"--wdns={self.directory}")
        return Path(f"/proc/{namespace_process.pid}/root{self.directory}")

    def wrap_commands(self, *wrapper):
        """Prefix later commands with `wrapper`, which must exec them."""
        program = ("-c", "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])", *map(str, wrapper))
        self.start_process = functools.partial(
            self.start_process, program=(*program, sys.executable, "-m", "regsweep")
        )

    def start_server(self, *command, **environment):
        """Start a server that lasts as long as the test."""
        with (self.server_directory / "servers.log").open("a") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.server_directory,
                env=os.environ | self.shared | {"TMPDIR": str(self.server_directory)} | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.exit_stack.callback(kill_process_tree, process)
        return process

    def start_scheduler(self, **environment):
        """Start a scheduler, always at `address`."""
        self.address = getattr(self, "address", None) or f"tcp://127.0.0.1:{find_free_port()}"
        return self.start_server(
            *DASK_COMMAND, "scheduler", "--host", self.address, *NO_DASHBOARD_OPTIONS, **environment
        )

    def start_worker(self, *options, **environment):
        defaults = ("--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", *NO_DASHBOARD_OPTIONS)
        return self.start_server(*DASK_COMMAND, "worker", self.address, *defaults, *options, **environment)

    def wait_for_workers(self, count):
        log = self.server_directory / "servers.log"
        wait_until(lambda: log.read_text().count("Starting worker compute stream") >= count)

    def close(self):
        self.exit_stack.close()
        for process in self.list_processes():  # empty unless the test failed
            with suppress(psutil.Error):
                process.kill()


def require_programs(*programs):
    missing = os.geteuid() or not all(map(shutil.which, programs))
    return pytest.mark.skipif(missing, reason=f"needs root, {' and '.join(programs)}")


def kill_process_tree(process):
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for member in (parent, *parent.children(recursive=True)):
            with suppress(psutil.Error):
                member.kill()
    process.wait()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_running(pid):
    with suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
