"""The driver's view of a cluster: its workers, which of them are rejected, and whether it responds."""

import asyncio
import contextlib
import platform
import time
from collections.abc import Callable
from typing import Any

from distributed import Client

from regsweep_pipeline.errors import RunError, format_exception
from regsweep_pipeline.execution.messages import WorkerRejection
from regsweep_pipeline.execution.worker import compare_python_versions
from regsweep_pipeline.hashing.source import CodeDependencies

_RECONNECT_TIMEOUT = 10  # seconds
_HEARTBEAT_TIMEOUT = 120  # seconds; far longer than a loaded scheduler takes to respond
SCHEDULER_LOST = "The connection to the Dask scheduler was lost."


class WorkerMonitor:
    """Coroutines run on the client's event loop, and the other methods on the dispatcher's thread."""

    def __init__(self, client: Client, required_code: CodeDependencies) -> None:
        self.thread_counts: dict[str, int] = {}  # by worker address
        self.rejections: dict[str, WorkerRejection] = {}
        self.last_heartbeat_time: float | None = None
        self._client: Any = client  # on its event loop, its methods return coroutines
        self._required_code = required_code
        self._start_time = self._last_connected_time = time.monotonic()
        self._diagnosed_addresses: set[str] = set()
        self._diagnosis_lock = asyncio.Lock()
        self._peak_worker_count = self._disconnect_count = 0

    def get_accepted_workers(self) -> dict[str, int]:
        """Return the thread count of each worker that is not rejected, by address."""
        return {address: n for address, n in self.thread_counts.items() if address not in self.rejections}

    def has_rejected_workers(self) -> bool:
        return any(address in self.thread_counts for address in self.rejections)

    def record_success(self) -> None:
        self._disconnect_count = 0

    def check_health(self) -> None:
        """Raise RunError if the cluster cannot make progress."""
        now, status = time.monotonic(), self._client.status
        if status == "running":
            self._last_connected_time = now
        if (
            status in ("closing", "closed")
            or now - self._last_connected_time > _RECONNECT_TIMEOUT
            or now - (self.last_heartbeat_time or self._start_time) > _HEARTBEAT_TIMEOUT
        ):
            raise RunError(SCHEDULER_LOST)
        if self.has_rejected_workers() and not self.get_accepted_workers():
            first_rejection = next(iter(self.rejections.values()))
            raise RunError(f"Every worker was refused. {format_rejection(first_rejection)}")
        # Dask retries a task without limit when its workers shut down cleanly, as at a wall-time limit.
        if self._disconnect_count > (limit := 20 + 4 * self._peak_worker_count):
            raise RunError(
                f"{self._disconnect_count} workers disconnected while no batch finished (limit {limit}). "
                "Check the workers' logs, `walltime` and `memory`."
            )

    async def poll_workers(self, on_change: Callable[[], None]) -> None:
        while True:
            with contextlib.suppress(Exception):  # check_health detects the missing heartbeat
                previous, current = self.thread_counts, await self._client.nthreads()
                has_changed = current != previous or not self.last_heartbeat_time
                self._disconnect_count += len(previous.keys() - current.keys())
                self._peak_worker_count = max(self._peak_worker_count, len(current))
                self.thread_counts, self.last_heartbeat_time = current, time.monotonic()
                if has_changed:
                    on_change()
            await asyncio.sleep(0.5 if self.thread_counts else 0.1)

    async def diagnose_workers(self) -> list[WorkerRejection]:
        """Find workers that cannot import this regsweep. A task's error does not name its worker."""
        async with self._diagnosis_lock:
            workers = (await self._client.scheduler.identity(n_workers=-1))["workers"]
            self.thread_counts = self.thread_counts | {key: info["nthreads"] for key, info in workers.items()}
            addresses = list(workers.keys() - self._diagnosed_addresses)
            self._diagnosed_addresses.update(addresses)
            reasons = await asyncio.gather(*map(self._find_rejection_reason, addresses))
        return [
            WorkerRejection(reason, address, str(workers[address]["name"]))
            for address, reason in zip(addresses, reasons, strict=True)
            if reason
        ]

    async def _find_rejection_reason(self, address: str) -> str | None:
        async def call_on_worker(function: Callable[..., Any], *arguments: Any) -> Any:
            return (await self._client.run(function, *arguments, workers=[address]))[address]

        try:
            version = await call_on_worker(platform.python_version)
            if reason := compare_python_versions(version, platform.python_version()):
                return reason
            differences = await call_on_worker(self._required_code.find_local_differences)
        except OSError:  # the worker has disconnected
            return None
        except Exception as error:
            return f"it cannot run this version of regsweep: {format_exception(error)}"
        return f"its code differs from the driver's: {'; '.join(differences[:4])}" if differences else None


def format_rejection(rejection: WorkerRejection) -> str:
    address = rejection.address
    name = address if rejection.name == address else f'"{rejection.name}" ({address})'
    return f"The worker {name} is refused, as {rejection.reason}."
