"""Retrieval of a catalog file from the data directory, the cache or the network, verified on every use."""

import os
import time
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

from platformdirs import user_cache_path
lazy import pooch
lazy import requests

from regsweep_data.catalog.files import FILES
from regsweep_data.dataset import DataError, DataUnavailableError
from regsweep_data.redaction import redact_credentials

TIMEOUTS = (3.05, 30)  # connect and read timeouts, in seconds
RETRY_SECONDS = 20  # delay before retrying a host that timed out, so a study does not wait once per file
_last_timeout_by_host: dict[str, float] = {}


def get_cache_directory() -> Path:
    """Return the directory of downloaded files."""
    return user_cache_path("regsweep") / "datasets"


def is_available_locally(name: str) -> bool:
    """Return whether a file is available without a download."""
    try:
        return _read_local_file(name) is not None
    except DataError:
        return False


def fetch_file(name: str) -> bytes:
    """Return a file's verified bytes."""
    return _read_local_file(name) or _download_file(name)


def _read_local_file(name: str) -> bytes | None:
    directory = os.environ.get("REGSWEEP_DATA_DIR")
    if directory and (path := Path(directory).expanduser() / name).exists():
        if content := _read_verified(path):
            return content
        raise DataError(
            f"cannot use {path}: it is unreadable, or its checksum is not that of the published file. "
            f"Replace it with {FILES[name].url}"
        )
    return _read_verified(get_cache_directory() / name)


def _read_verified(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content if sha256(content).hexdigest() == FILES[path.name].sha256 else None


def _download_file(name: str) -> bytes:
    file, mirror = FILES[name], os.environ.get("REGSWEEP_DATA_URL")
    url = f"{mirror.rstrip('/')}/{name}" if mirror else file.url
    host = urlsplit(url).netloc
    cause = "no connection"
    start_time = time.monotonic()
    if start_time - _last_timeout_by_host.get(host, -RETRY_SECONDS) >= RETRY_SECONDS:
        pooch.get_logger().setLevel("WARNING")  # it would log the address, credentials included
        try:
            downloader = pooch.HTTPDownloader(timeout=TIMEOUTS)
            return Path(
                pooch.retrieve(url, file.sha256, name, get_cache_directory(), downloader=downloader)
            ).read_bytes()
        except requests.ConnectionError, requests.Timeout:
            if time.monotonic() - start_time > 1:
                _last_timeout_by_host[host] = time.monotonic()
        except OSError as error:  # includes the other exceptions of requests
            cause = str(error)
        except ValueError:
            cause = "its checksum is not that of the published file"
    raise DataUnavailableError(
        redact_credentials(
            f"needs {name}, which could not be downloaded from {mirror or host} ({cause}). "
            f"Save {file.url} in a directory, and set REGSWEEP_DATA_DIR to it."
        )
    )
