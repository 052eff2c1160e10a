"""Runners: the child processes in which a worker's trials run, one per worker thread.

A trial that hangs, crashes or exhausts memory terminates only its runner, and the worker reads the trial's
position from shared memory. A runner serves one run, so it never holds an earlier study's modules.
"""

import contextlib
import mmap
import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing import Pipe

import psutil

from regsweep_pipeline.execution.processes import ManagedProcess
lazy from regsweep_pipeline.execution.messages import Batch

# One thread per runner: Dask allocates the cores, and BLAS results depend on the thread count.
_ENVIRONMENT = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")},
    "VECLIB_MAXIMUM_THREADS": "1",
    "JOBLIB_MULTIPROCESSING": "0",
    "PYTHONHASHSEED": "0",
    # glibc keeps freed arrays for the next fit, which avoids page faults.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
_MAX_CACHED_BYTES = 1 << 30  # of payloads in one runner; arbitrary
_IDLE_TIMEOUT = 15  # seconds; bounds a runner's life after its driver disconnects from a shared cluster
_UNUSED_TIMEOUT = 120  # seconds; a runner that is started early waits for the Prefect server


class Runner:
    def __init__(self, preload_modules: Sequence[str] = ()) -> None:
        self.run_id: str | None = None
        self.pipe, child_pipe = Pipe()
        with child_pipe, tempfile.TemporaryFile(buffering=0) as file:
            file.write(bytes(8))  # not truncate(): on a full disk, writing to a mapped hole raises SIGBUS
            self.position = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
            descriptors = (child_pipe.fileno(), file.fileno())
            command = [sys.executable, "-P", "-u", "-m", "regsweep_pipeline.execution.runner_main"]
            python_path = os.pathsep.join(map(os.path.abspath, sys.path))
            self._child = ManagedProcess(
                [*command, *map(str, descriptors), *preload_modules],
                pass_fds=descriptors,
                stdout=2,  # a trial's print() must not corrupt the JSON on standard output
                env=os.environ | _ENVIRONMENT | {"PYTHONPATH": python_path},
            )
        self.process = self._child.process
        self._cached_sizes: dict[str, int] = {}

    def send_batch(self, payloads: Mapping[str, bytes], batch: Batch) -> None:
        """Send `batch`, after those of its dataset and task spec payloads that the runner lacks."""
        dataset_key, spec_key = payloads
        required_bytes = sum(self._cached_sizes.values()) + len(payloads[dataset_key])
        if dataset_key not in self._cached_sizes and required_bytes > _MAX_CACHED_BYTES:
            self.pipe.send(None)  # clears the runner's cache
            self._cached_sizes.clear()
        for key, pickled in payloads.items():
            if key not in self._cached_sizes:
                self.pipe.send_bytes(pickled)
                self._cached_sizes[key] = len(pickled)
        self.pipe.send((dataset_key, spec_key, batch))

    def get_resident_bytes(self) -> int:
        try:
            return int(psutil.Process(self.process.pid).memory_info().rss)
        except psutil.Error:
            return 0

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self._child.close()
        self.pipe.close()


_lock = threading.Lock()
_idle_runners: dict[Runner, threading.Timer] = {}
_busy_runners: set[Runner] = set()


def start_idle_runners(count: int, preload_modules: Sequence[str]) -> None:
    """Start runners in this process, so that they import `preload_modules` while the cluster starts."""
    with contextlib.suppress(OSError):  # the first batch gets the same error, and reports it
        for _ in range(count - len(_idle_runners)):
            _add_idle_runner(Runner(preload_modules), _UNUSED_TIMEOUT)


@contextlib.contextmanager
def acquire_runner(run_id: str, require_unused: bool) -> Iterator[Runner]:
    allowed_run_ids = (None,) if require_unused else (None, run_id)
    with _lock:
        candidates = [
            runner
            for runner in _idle_runners
            if runner.run_id in allowed_run_ids and runner.process.poll() is None
        ]
        idle_runner = min(candidates, key=lambda runner: runner.run_id is None, default=None)
        if idle_runner:
            _idle_runners.pop(idle_runner).cancel()
    runner = idle_runner or Runner()
    runner.run_id = run_id
    with _lock:
        _busy_runners.add(runner)
    try:
        yield runner
    except BaseException:
        runner.kill()
        raise
    finally:
        with _lock:
            _busy_runners.remove(runner)
        if runner.process.poll() is None:
            _add_idle_runner(runner, _IDLE_TIMEOUT)
        else:
            runner.close()


def get_busy_resident_bytes() -> int:
    with _lock:
        return sum(runner.get_resident_bytes() for runner in _busy_runners)


def stop_idle_runners(run_id: str | None = None) -> None:
    """Stop the idle runners of `run_id`, and unused ones. A busy runner stops when its task is cancelled."""
    with _lock:
        runners = [runner for runner in _idle_runners if runner.run_id in (run_id, None)]
    for runner in runners:
        _stop_idle_runner(runner)


def _add_idle_runner(runner: Runner, timeout: float) -> None:
    timer = threading.Timer(timeout, _stop_idle_runner, [runner])
    timer.daemon = True
    with _lock:
        _idle_runners[runner] = timer
    timer.start()


def _stop_idle_runner(runner: Runner) -> None:
    with _lock:
        timer = _idle_runners.pop(runner, None)
    if timer:
        timer.cancel()
        runner.close()
