"""The `regsweep` command. Its modules only parse options and print, and import libraries lazily."""

import gc
import io
import os
import sys
import threading
from collections.abc import Callable
from typing import Annotated

import typer

import regsweep
from regsweep.cli.data import datasets, init
from regsweep.cli.maintenance import export, merge, prune
from regsweep.cli.models import fit, predict, replay, trainers
from regsweep.cli.reproduce import reproduce
from regsweep.cli.results import diff, report, runs, summary
from regsweep.cli.run import run
from regsweep.cli.schedule import schedule
from regsweep.progress import print_message
from regsweep.threads import reduce_gc_frequency
from regsweep_pipeline.errors import InputError, RunError
lazy from regsweep_data.dataset import DataError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

COMMANDS: list[Callable[..., None]] = [  # in the order of --help
    run,
    reproduce,
    summary,
    report,
    runs,
    diff,
    export,
    merge,
    prune,
    fit,
    predict,
    replay,
    schedule,
    init,
    datasets,
    trainers,
]
for command in COMMANDS:
    app.command(short_help=str(command.__doc__).splitlines()[0])(command)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"regsweep {regsweep.__version__}")
        raise typer.Exit


@app.callback()
def _describe_app(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Sweep datasets, trainers and hyperparameters on Dask and Prefect, into xarray.

    Exit status: 0 complete, 1 incomplete or with failed trials, 2 bad input, 3 results have shifted.
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error already is
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads busy-wait on load
    with reduce_gc_frequency():
        status = _run_app()
        gc.freeze()  # collecting the libraries' objects at exit takes longer than some commands
    if threading.active_count() > 1:  # Prefect's threads would keep calling a server that is lost
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)


def _run_app() -> int:
    try:
        app(prog_name="regsweep")
    except SystemExit as exit_request:
        if isinstance(exit_request.code, str):
            raise
        return exit_request.code or 0
    except (ValueError, RunError) as error:
        if not isinstance(error, InputError | DataError | RunError):
            raise
        print_message(str(error))
        return 1 if isinstance(error, RunError) else 2
    return 0
