"""The Dask task: send a batch to a runner process, and enforce its time and memory limits."""

import dataclasses
import platform
import signal
import time
from collections.abc import Mapping, Sequence

from dask.utils import format_bytes
from distributed import Worker, get_worker
from distributed.system import MEMORY_LIMIT

from regsweep_pipeline.errors import create_timeout_error, format_exception
from regsweep_pipeline.events import Notice
from regsweep_pipeline.execution import runner_pool
from regsweep_pipeline.execution.dask_internals import get_thread_count, is_current_task_cancelled
from regsweep_pipeline.execution.messages import IDLE, Batch, BatchResult, WorkerRejection
from regsweep_pipeline.storage.records import make_failure_record

EVENT_TOPIC = "regsweep"
_POLL_INTERVAL = 0.05  # seconds
_MAX_ATTEMPTS = 3
_EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)


@dataclasses.dataclass(frozen=True)
class ProcessFailure:
    position: int  # of the running trial in its batch, or IDLE
    message: str
    seconds: float
    # Attempts after which the trial is recorded as failed. An earlier trial may have corrupted the runner or
    # leaked memory, and an external signal need not be caused by the trial.
    max_attempts: int = 2


def compare_python_versions(worker_version: str, driver_version: str) -> str | None:
    """Return the reason to reject a worker, if its major or minor Python version is not the driver's."""
    if worker_version.split(".")[:2] == driver_version.split(".")[:2]:
        return None
    return f"it runs Python {worker_version} and the driver runs Python {driver_version}"


def run_batch(
    batch: Batch, driver_python_version: str, payload_keys: Sequence[str], *payloads: bytes
) -> BatchResult | WorkerRejection | None:
    """Run `batch`. `payloads` are the pickled dataset and task spec. Return None if the task is cancelled."""
    worker = get_worker()
    if reason := compare_python_versions(platform.python_version(), driver_python_version):
        return WorkerRejection(reason, worker.address, str(worker.name))
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        with runner_pool.acquire_runner(batch.run_id, require_unused=attempt > 1) as runner:
            result = _supervise_runner(worker, runner, dict(zip(payload_keys, payloads, strict=True)), batch)
            if not isinstance(result, BatchResult):
                runner.kill()
        if not isinstance(result, ProcessFailure) or attempt >= result.max_attempts:
            break
        if result.position != IDLE:
            failed = slice(result.position, result.position + 1)
            batch = dataclasses.replace(batch, settings=batch.settings[failed], trials=batch.trials[failed])
    if isinstance(result, ProcessFailure) and result.position == IDLE:
        result = WorkerRejection(f"its runner process cannot start: {result.message}")
    if isinstance(result, WorkerRejection):
        return WorkerRejection(result.reason, worker.address, str(worker.name))
    if isinstance(result, ProcessFailure):
        setting, trial = int(batch.settings[result.position]), int(batch.trials[result.position])
        return BatchResult(make_failure_record(setting, trial, result.message, result.seconds, batch.columns))
    return result


def _supervise_runner(
    worker: Worker, runner: runner_pool.Runner, payloads: Mapping[str, bytes], batch: Batch
) -> BatchResult | WorkerRejection | ProcessFailure | None:
    position = runner.position[0] = IDLE
    trial_start_time = time.monotonic()
    try:
        runner.send_batch(payloads, batch)
        while not is_current_task_cancelled(worker) and not worker.status.name.startswith("clos"):
            if runner.pipe.poll(_POLL_INTERVAL):
                message: BatchResult | WorkerRejection | Notice = runner.pipe.recv()
                if not isinstance(message, Notice):
                    return message
                worker.log_event(EVENT_TOPIC, [batch.run_id, message.text])
            if runner.process.poll() is not None:  # its child processes may hold the pipe open
                raise EOFError
            if (current_position := runner.position[0]) != position:
                position, trial_start_time = current_position, time.monotonic()
            if position == IDLE:
                continue
            seconds = time.monotonic() - trial_start_time
            if batch.timeout and seconds > batch.timeout:
                error = format_exception(create_timeout_error(batch.timeout))
                return ProcessFailure(position, error, seconds, max_attempts=1)
            if memory_error := _find_memory_error(worker, runner, batch):
                return ProcessFailure(position, memory_error, seconds)
    except EOFError, OSError:
        exit_code = runner.process.wait()
        return ProcessFailure(
            runner.position[0],
            _format_exit_code(exit_code),
            time.monotonic() - trial_start_time,
            _MAX_ATTEMPTS if -exit_code in _EXTERNAL_SIGNALS else 2,
        )
    return None


def _find_memory_error(worker: Worker, runner: runner_pool.Runner, batch: Batch) -> str | None:
    if batch.memory_limit:
        if runner.get_resident_bytes() > batch.memory_limit:
            return f"MemoryError: the trial exceeded the memory_limit of {format_bytes(batch.memory_limit)}"
        return None
    # A trial may exceed its thread's share while the worker's runners together stay under the limit.
    limit = int(0.9 * (worker.memory_manager.memory_limit or MEMORY_LIMIT))
    exceeds_share = runner.get_resident_bytes() > limit / get_thread_count(worker)
    if exceeds_share and runner_pool.get_busy_resident_bytes() > limit:
        return f"MemoryError: the trial exhausted its worker's {format_bytes(limit)} of memory"
    return None


def _format_exit_code(exit_code: int) -> str:
    if exit_code >= 0:
        return f"Crash: the process exited with status {exit_code}"
    detail = signal.strsignal(-exit_code)
    if -exit_code == signal.SIGKILL:
        detail = f"killed {_MAX_ATTEMPTS} times, probably for lack of memory"
    return f"Crash: the process was terminated by {signal.Signals(-exit_code).name} ({detail})"
