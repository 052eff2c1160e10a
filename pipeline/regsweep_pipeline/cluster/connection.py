"""The connection to a Dask cluster: local, existing, or started from a cluster file."""

import json
import logging
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy import dask
lazy from dask.system import CPU_COUNT
lazy from distributed import Client, Scheduler, SpecCluster, Worker

from regsweep_data.redaction import redact_credentials
from regsweep_pipeline.cluster.arguments import build_cluster_arguments
from regsweep_pipeline.cluster.spec import ClusterSpec, read_cluster_spec
from regsweep_pipeline.cluster.tls import create_security, delete_key_files, resolve_tls_files, upload_tls_fix
from regsweep_pipeline.errors import InputError, RunError
lazy from regsweep_pipeline.cluster import regsweep_tls_errors
lazy from regsweep_pipeline.cluster.scaling import ReplacingAdaptive, configure_scaling

MAX_LOCAL_WORKERS = 1024
CONNECT_SECONDS = 15

_ADDRESS = re.compile(r"(\w+://\S+|[\w.-]+:\d+)")
_LOOPBACK = "127.0.0.1:0"
_DASHBOARD_CONFIG: dict[str, Any] = {
    "distributed.dashboard.link": "http://127.0.0.1:{port}/status",
    "distributed.worker.http.routes": [],
}
# Dask serves unauthenticated HTTP even without a dashboard, and some routes expose tasks and logs.
_NO_DASHBOARD_CONFIG: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
# A single worker needs no load balancing, and Dask's monitoring takes CPU from the trials.
_SINGLE_WORKER_CONFIG: dict[str, Any] = {
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "1s",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.worker.profile.enabled": False,
}


class ClusterManager:
    """The constructor validates the options, `connect` starts what is needed, and `close` stops only that."""

    def __init__(
        self,
        workers: int | None = None,
        cluster: str | os.PathLike[str] | Client | None = None,
        tls: Mapping[str, str | os.PathLike[str]] | None = None,
        dashboard: bool = False,
    ) -> None:
        if workers is not None and cluster is not None:
            raise InputError("Give workers or cluster, not both. Set a cluster's size in its TOML file.")
        if workers is not None and not (isinstance(workers, int) and 1 <= workers <= MAX_LOCAL_WORKERS):
            raise InputError(f"workers must be from 1 to {MAX_LOCAL_WORKERS:,}, not {workers!r}.")
        if dashboard and not find_spec("bokeh"):
            raise InputError("Dask's dashboard needs bokeh: install regsweep with its extra [dashboard].")
        self._worker_count, self._dashboard = workers, dashboard
        self._target = target = _resolve_target(cluster)
        self._tls_files = resolve_tls_files(tls or {})
        if tls and not (target.tls if isinstance(target, ClusterSpec) else str(target).startswith("tls://")):
            raise InputError("TLS files require cluster to be a tls:// address, or a cluster file with TLS.")
        self._exit_stack = ExitStack()
        self._adaptive: ReplacingAdaptive | None = None

    @property
    def local_cores(self) -> int:
        """The number of concurrent trials on this machine; 0 if they run on another cluster."""
        if self._target is not None:
            return 0
        return self._worker_count or int(CPU_COUNT)  # respects CPU affinity and cgroup quotas

    def connect(self) -> Client:
        try:
            client = self._target if isinstance(self._target, Client) else self._create_client()
            if client.scheduler.address.startswith("tls://"):  # type: ignore[union-attr]
                upload_tls_fix(client)
        except InputError:
            raise
        except Exception as error:  # cluster classes share no exception type
            raise RunError(redact_credentials(self._describe_failure(error))) from None
        return client

    def check_health(self) -> None:
        """Raise RunError if a cluster that `connect` started cannot get any worker."""
        if self._adaptive and (error := self._adaptive.start_error):
            raise RunError(redact_credentials(self._describe_failure(error)))

    def close(self) -> None:
        self._exit_stack.close()

    def _create_client(self) -> Client:
        self._silence_dask_logs()
        if self._target is not None:
            regsweep_tls_errors.install_fix()  # before the first connection
        if isinstance(self._target, str):
            target, security = self._target, create_security(self._tls_files)
        else:
            spec = self._target
            target = (
                self._start_cluster(spec) if isinstance(spec, ClusterSpec) else self._start_local_cluster()
            )
            security = getattr(target, "security", None)
        client = Client(target, security=security, timeout=CONNECT_SECONDS, set_as_default=False)
        self._exit_stack.callback(client.close, timeout=2)
        return client

    def _silence_dask_logs(self) -> None:
        """Dask logs tracebacks for faults that a run either survives or reports itself."""
        for name in ("asyncio", "distributed", "distributed.client", "distributed.gc", "tornado.application"):
            logger = logging.getLogger(name)
            self._exit_stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)

    def _set_dask_config(self, config: Mapping[str, Any]) -> None:
        http_config = _DASHBOARD_CONFIG if self._dashboard else _NO_DASHBOARD_CONFIG
        self._exit_stack.enter_context(dask.config.set({**config, **http_config}))

    @property
    def _scheduler_options(self) -> dict[str, Any]:
        return {"dashboard": self._dashboard, "dashboard_address": _LOOPBACK}

    def _start_local_cluster(self) -> Any:
        """Start a scheduler and one worker in this process. Each worker thread drives a runner process."""
        self._set_dask_config(_SINGLE_WORKER_CONFIG)
        worker_options = {"nthreads": self.local_cores, "memory_limit": 0, "dashboard_address": _LOOPBACK}
        cluster = SpecCluster(
            scheduler={"cls": Scheduler, "options": {"protocol": "inproc", **self._scheduler_options}},
            workers={"local": {"cls": Worker, "options": {"protocol": "inproc", **worker_options}}},
        )
        self._exit_stack.callback(cluster.close, timeout=2)
        for node in (*cluster.workers.values(), *([] if self._dashboard else [cluster.scheduler])):
            cluster.sync(_stop_http_server, node)
        return cluster

    def _start_cluster(self, spec: ClusterSpec) -> Any:
        self._set_dask_config({})
        arguments = build_cluster_arguments(spec, self._tls_files, self._scheduler_options)
        try:
            cluster = spec.factory(**arguments)
        except (TypeError, ValueError) as error:
            message = f"{spec.file}: [arguments] were refused: {_format_error(error)}"
            raise InputError(redact_credentials(message)) from None
        self._exit_stack.callback(delete_key_files, cluster)
        self._exit_stack.callback(cluster.close)
        if spec.worker_range:
            self._adaptive = configure_scaling(cluster, *spec.worker_range)
        elif getattr(cluster, "worker_spec", None) == {}:
            raise InputError(f"{spec.file}: this cluster has no workers. Add a line such as workers = 4.")
        return cluster

    def _describe_failure(self, error: BaseException) -> str:
        if isinstance(self._target, ClusterSpec):
            return f"Cannot start the cluster of {self._target.file}: {_format_error(error)}"
        if self._target is None:
            return f"Cannot start the local cluster: {_format_error(error)}"
        return (
            f"Cannot connect to the Dask scheduler at {self._target}: "
            f"{_format_error(error.__cause__ or error)}. "
            "Check that it is running, and that the address and TLS files are correct."
        )


async def _stop_http_server(node: Any) -> None:
    node.http_server.stop()


def _format_error(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def _resolve_target(cluster: Any) -> str | ClusterSpec | Client | None:
    """Convert the `cluster` option to a scheduler address, a parsed cluster file or a client."""
    if cluster is None:
        return None
    if not isinstance(cluster, str | os.PathLike):
        if not isinstance(cluster, Client) or cluster.asynchronous or cluster.status != "running":
            raise InputError("cluster must be an address, a file or an open, synchronous distributed.Client.")
        return cluster
    name = os.fspath(cluster)
    if _ADDRESS.fullmatch(name):
        return str(name)
    file = Path(name).expanduser()
    if not file.is_file():
        raise InputError(f'The cluster "{name}" is neither a file nor an address such as tcp://host:8786.')
    if file.suffix.lower() == ".toml":
        return read_cluster_spec(file)
    try:
        return str(json.loads(file.read_bytes())["address"])
    except OSError, ValueError, KeyError, TypeError:
        raise InputError(f"{file} is neither a Dask scheduler file nor a cluster file (*.toml).") from None
