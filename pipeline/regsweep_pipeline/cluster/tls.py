"""TLS for Dask connections: the user's certificate files, and the fix for failed TLS calls."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path

lazy from distributed import Client, Security
lazy from distributed.diagnostics.plugin import SchedulerUploadFile, UploadFile

from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.errors import InputError
lazy from regsweep_pipeline.cluster import regsweep_tls_errors

TLS_FILE_KEYS = ("ca_file", "cert", "key")


def resolve_tls_files(files: Mapping[str, str | os.PathLike[str]]) -> dict[str, str]:
    """Validate the `tls` option, and return its absolute paths."""
    for key, path in files.items():
        if key not in TLS_FILE_KEYS:
            raise InputError(f'tls has no key "{key}".{suggest_name(key, TLS_FILE_KEYS)}')
        if not Path(path).is_file():
            raise InputError(f"The TLS file {path} does not exist.")
    if files and not {"ca_file", "cert"} <= files.keys():
        raise InputError("TLS needs both a CA file (--tls-ca-file) and a certificate (--tls-cert).")
    return {key: str(Path(path).resolve()) for key, path in files.items()}


def create_security(files: Mapping[str, str]) -> Security | None:
    """Use `files` for every Dask role. Return None if there are none, to use Dask's configuration."""
    if not files:
        return None
    roles = {
        f"tls_{role}_{key}": files.get(key)
        for role in ("client", "scheduler", "worker")
        for key in ("cert", "key")
    }
    return Security(require_encryption=True, tls_ca_file=files["ca_file"], **roles)


def upload_tls_fix(client: Client) -> None:
    """Import `regsweep_tls_errors` in the scheduler, and in current and future workers."""
    path, name = regsweep_tls_errors.__file__, "regsweep-tls-errors"
    client.register_plugin(SchedulerUploadFile(path), name=name)

    async def upload_to_workers() -> None:
        await client.register_plugin(UploadFile(path), name=name)

    # Not awaited: the call returns only after every worker has replied, and one may be unreachable.
    asyncio.run_coroutine_threadsafe(upload_to_workers(), client.loop.asyncio_loop)  # type: ignore[union-attr]


def delete_key_files(cluster: object) -> None:
    """Delete dask-jobqueue's temporary key files, which it leaves to the garbage collector."""
    for name in ("_job_ca_file", "_job_cert", "_job_key"):
        if file := getattr(cluster, name, None):
            file.close()
