"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from regsweep.api import Driver
from regsweep_pipeline.errors import TerminationSignal

ResultsArgument = Annotated[str, Argument(metavar="DIR", help="The results: a directory or an fsspec URL.")]
OutputOption = Annotated[
    str, Option("--out", metavar="DIR", help="Where results go: a directory or an fsspec URL.")
]
FreshOption = Annotated[bool, Option("--fresh", help="Recompute everything. Earlier runs are kept.")]
DryRunOption = Annotated[bool, Option("--dry-run", help="Print what would be computed and why, and exit.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
WorkersOption = Annotated[
    int | None, Option(metavar="N", help="Local cores to use. The default is all of them.")
]
ClusterOption = Annotated[
    str | None,
    Option(metavar="ADDRESS_OR_FILE", help="A Dask scheduler's address or file, or a cluster's TOML file."),
]
TlsCaFileOption = Annotated[
    Path | None, Option(metavar="FILE", help="The CA certificate of a tls:// cluster.")
]
TlsCertOption = Annotated[Path | None, Option(metavar="FILE", help="Your certificate for that cluster.")]
TlsKeyOption = Annotated[Path | None, Option(metavar="FILE", help="Its key, if that is a separate file.")]


def collect_tls_files(ca_file: Path | None, cert: Path | None, key: Path | None) -> dict[str, str]:
    files = {"ca_file": ca_file, "cert": cert, "key": key}
    return {name: str(path.absolute()) for name, path in files.items() if path}


def _create_driver(
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    tls_ca_file: TlsCaFileOption = None,
    tls_cert: TlsCertOption = None,
    tls_key: TlsKeyOption = None,
    dashboard: Annotated[bool, Option("--dashboard", help="Serve Dask's dashboard on loopback.")] = False,
    no_prefect: Annotated[
        bool, Option("--no-prefect", help="Call the stages directly, not as a flow.")
    ] = False,
) -> Driver:
    tls = collect_tls_files(tls_ca_file, tls_cert, tls_key)
    return Driver(workers=workers, cluster=cluster, tls=tls, dashboard=dashboard, prefect=not no_prefect)


def add_driver_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `driver` by the options that configure a Driver."""
    driver_parameters = inspect.signature(_create_driver).parameters
    command_parameters = [
        parameter
        for parameter in inspect.signature(command).parameters.values()
        if parameter.name != "driver"
    ]

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        try:
            with _create_driver(**{name: arguments.pop(name) for name in driver_parameters}) as driver:
                command(driver=driver, **arguments)
        except KeyboardInterrupt, TerminationSignal:
            raise Exit(1) from None

    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in (*command_parameters, *driver_parameters.values())
    ]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
