"""The cluster file: a Dask cluster class, its arguments and the number of workers, in TOML."""

import inspect
import pkgutil
import signal
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regsweep_data.suggestions import suggest_name
from regsweep_pipeline.errors import InputError

CLUSTER_FILE_KEYS = ("use", "workers", "tls", "arguments")
MAX_WORKERS = 100_000  # far above what one scheduler supports


@dataclass(frozen=True)
class ClusterSpec:
    """A parsed cluster file."""

    file: Path
    factory: Callable[..., Any]
    arguments: Mapping[str, Any]
    worker_range: tuple[int, int] | None  # minimum and maximum; None if `arguments` determine the number
    tls: bool

    def accepts_parameter(self, name: str) -> bool:
        """Return whether `factory` or one of its base classes has the parameter `name`."""
        classes = inspect.getmro(self.factory)[:-1] if inspect.isclass(self.factory) else (self.factory,)
        return any(name in inspect.signature(cls).parameters for cls in classes)


def read_cluster_spec(file: Path) -> ClusterSpec:
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        if unknown_keys := [key for key in table if key not in CLUSTER_FILE_KEYS]:
            raise ValueError(
                f'there is no key "{unknown_keys[0]}".{suggest_name(unknown_keys[0], CLUSTER_FILE_KEYS)} '
                "Constructor arguments go under [arguments]."
            )
        arguments, tls = table.get("arguments", {}), table.get("tls", True)
        if not isinstance(arguments, dict):
            raise ValueError("arguments must be a table.")
        if not isinstance(tls, bool):
            raise ValueError("tls must be true or false.")
        workers = _parse_worker_range(table["workers"]) if "workers" in table else None
        return ClusterSpec(file, _import_cluster_class(table.get("use")), arguments, workers, tls)
    except (OSError, ValueError) as error:
        raise InputError(f"{file}: {error}") from None


def _parse_worker_range(value: object) -> tuple[int, int]:
    bounds = {"min": 0} | value if isinstance(value, dict) else {"min": value, "max": value}
    match bounds:
        case {"min": int(minimum), "max": int(maximum), **rest} if not rest:
            if 0 <= minimum <= maximum and 1 <= maximum <= MAX_WORKERS:
                return minimum, maximum
    raise ValueError(
        f"workers must be a number from 1 to {MAX_WORKERS:,}, or a range such as {{ min = 0, max = 50 }}."
    )


def _import_cluster_class(name: object) -> Callable[..., Any]:
    if not isinstance(name, str):
        raise ValueError('use must name a Dask cluster class, such as "dask_jobqueue:SLURMCluster".')
    sigint_handler = signal.getsignal(signal.SIGINT)
    try:
        cluster_class: Callable[..., Any] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f'cannot import "{name}": {error}. Check the name, or install its package.'
        ) from None
    if (
        signal.getsignal(signal.SIGINT) is not sigint_handler
    ):  # dask-jobqueue installs a handler that exits with 0
        signal.signal(signal.SIGINT, sigint_handler)
    if not callable(cluster_class):
        raise ValueError(f'"{name}" is not a class.')
    return cluster_class
