"""The constructor arguments of a cluster class: the cluster file's, then the site's, then secure defaults."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy import dask
lazy from distributed import Security
lazy from distributed.deploy.utils import nprocesses_nthreads

from regsweep_pipeline.cluster.spec import ClusterSpec
from regsweep_pipeline.cluster.tls import create_security
from regsweep_pipeline.errors import InputError


def build_cluster_arguments(
    spec: ClusterSpec, tls_files: Mapping[str, str], scheduler_options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments for `spec.factory`. `scheduler_options` are defaults for its scheduler."""
    site_config = _read_jobqueue_config(spec)
    defaults: dict[str, Any] = {"silence_logs": logging.CRITICAL}
    if spec.tls and not Security().require_encryption:
        if not spec.accepts_parameter("security"):
            raise InputError(
                f"{spec.file}: this class has no `security` parameter, so anyone who can reach the cluster "
                "could run code on it. Set distributed.comm.require-encryption in Dask's configuration or, "
                "on a trusted network, write tls = false."
            )
        defaults["security"] = create_security(tls_files) or Security.temporary()
        # Batch jobs read their keys from this directory. dask-jobqueue passes it on without expanding it.
        directory = site_config.get("shared-temp-directory") or Path.cwd()
        defaults["shared_temp_directory"] = os.path.expandvars(Path(directory).expanduser())
    arguments = {name: value for name, value in defaults.items() if spec.accepts_parameter(name)}
    arguments |= spec.arguments

    options = {**scheduler_options, **(site_config.get("scheduler-options") or {})}
    for name in filter(spec.accepts_parameter, ("scheduler_kwargs", "scheduler_options")):
        arguments[name] = options | arguments.get(name, {})

    # dask-jobqueue maps workers to their job only if `processes` is an argument, so pass its default.
    cores = arguments.get("cores") or site_config.get("cores")
    if site_config and isinstance(cores, int):
        arguments.setdefault("processes", site_config.get("processes") or nprocesses_nthreads(cores)[0])
    return arguments


def _read_jobqueue_config(spec: ClusterSpec) -> dict[str, Any]:
    """Return the section of jobqueue.yaml for a dask-jobqueue class, and {} for any other class."""
    job_class = getattr(spec.factory, "job_cls", None)
    if job_class is None:
        return {}
    section = dask.config.get(f"jobqueue.{spec.arguments.get('config_name') or job_class.config_name}", {})
    return {key.replace("_", "-"): value for key, value in section.items()}
