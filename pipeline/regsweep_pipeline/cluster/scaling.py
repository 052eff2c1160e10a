"""Dask's adaptive scaling, extended to replace ended batch jobs and to record submission errors."""

import time
from typing import Any

from distributed import Adaptive, SpecCluster, Status

TARGET_DURATION = "30s"  # queued work per core that justifies another worker
SCALE_DOWN_DELAY = 30  # checks, one per second
LOST_WORKER_TIMEOUT = 10.0  # seconds; longer than a nanny takes to restart its worker


class ReplacingAdaptive(Adaptive):
    """Dask does not replace a job that holds several workers, and only logs a failed submission."""

    cluster: SpecCluster
    start_error: Exception | None = None

    def __init__(self, *args: Any, **options: Any) -> None:
        self._last_seen_times: dict[Any, float] = {}
        super().__init__(*args, **options)

    async def target(self) -> int:
        await self._remove_lost_workers()
        await self._check_submission()
        size: int = await super().target()  # type: ignore[no-untyped-call]
        return size

    async def _remove_lost_workers(self) -> None:
        """Remove workers that have left from the cluster's plan, so that scaling up replaces them."""
        now = time.monotonic()
        self._last_seen_times.update(dict.fromkeys(self.observed, now))
        lost = [name for name, seen in self._last_seen_times.items() if now - seen > LOST_WORKER_TIMEOUT]
        if lost:
            for name in lost:
                del self._last_seen_times[name]
            await self.cluster.scale_down(lost)

    async def _check_submission(self) -> None:
        """If no worker could be started, try one again and record its error."""
        workers = list(self.cluster.workers.values())
        if workers and all(worker.status is Status.created for worker in workers) and not self.start_error:
            try:
                await workers[0]
            except Exception as error:
                self.start_error = error


def configure_scaling(cluster: Any, minimum: int, maximum: int) -> ReplacingAdaptive | None:
    """Keep `cluster` between `minimum` and `maximum` workers. The first is requested at once."""
    cluster.scale(max(minimum, 1))
    if isinstance(cluster, SpecCluster):
        options: dict[str, Any] = {"target_duration": TARGET_DURATION, "wait_count": SCALE_DOWN_DELAY}
        adaptive = cluster.adapt(ReplacingAdaptive, minimum, maximum, interval="1s", **options)
        assert isinstance(adaptive, ReplacingAdaptive)
        return adaptive
    if minimum < maximum:
        cluster.adapt(minimum=minimum, maximum=maximum)
    return None
