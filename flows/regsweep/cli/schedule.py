"""`regsweep schedule`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
lazy from dask.utils import parse_timedelta

from regsweep.cli import options
from regsweep.progress import print_message
from regsweep.session import raise_on_sigterm
from regsweep_pipeline.errors import InputError, TerminationSignal
lazy from regsweep.scheduling.schedule import Schedule
lazy from regsweep.scheduling.supervisor import serve_schedule
lazy from regsweep_pipeline.cluster.connection import ClusterManager
lazy from regsweep_pipeline.planning.plan import make_plan
lazy from regsweep_pipeline.storage.store import Store
lazy from regsweep_pipeline.study.schema import coerce_study

PAPERS = "papers"
MIN_INTERVAL, MAX_INTERVAL = 1, 10 * 366 * 86_400  # seconds


def schedule(
    study: Annotated[
        str, Argument(metavar="STUDY.toml", help=f'The study file, or "{PAPERS}" for both papers.')
    ],
    out: options.OutputOption,
    cron: Annotated[str | None, Option(metavar="LINE", help='When to run, such as "0 3 * * *".')] = None,
    every: Annotated[
        str | None, Option(metavar="TIME", help="How often to run, such as 30m, 6h or 1d.")
    ] = None,
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="Such as Europe/Madrid. The default is this machine's.")
    ] = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Recompute everything each time, to check that it still reproduces.")
    ] = False,
    trials: Annotated[
        int | None, Option(metavar="N", min=1, help="For the papers: trials per setting.")
    ] = None,
    port: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            max=65_535,
            help="For a server that this starts; by default its previous port.",
        ),
    ] = None,
    workers: options.WorkersOption = None,
    cluster: options.ClusterOption = None,
    tls_ca_file: options.TlsCaFileOption = None,
    tls_cert: options.TlsCertOption = None,
    tls_key: options.TlsKeyOption = None,
) -> None:
    """Re-run a study on a schedule, and report what changed each time.

    This serves a Prefect deployment until it is stopped. It uses the configured Prefect server, or starts one
    and prints its address.
    """
    if (cron is None) == (every is None):
        raise InputError('Say when to run, with either --cron "0 3 * * *" or --every 6h.')
    if trials and study != PAPERS:
        raise InputError("--trials is for the papers. A study file has its own line for trials.")
    seconds = None if every is None else _parse_interval(every)
    tls = options.collect_tls_files(tls_ca_file, tls_cert, tls_key)
    ClusterManager(workers, cluster, tls)  # validates the options
    arguments: dict[str, Any] = {
        "out": store.name if (store := Store(out)).is_local else out,
        "workers": workers,
        "cluster": str(Path(cluster).absolute()) if cluster and os.path.isfile(cluster) else cluster,  # noqa: PTH113
        "tls": tls,
        "fresh": fresh,
    }
    if study == PAPERS:
        name, arguments["trials"] = PAPERS, trials
    else:
        name = make_plan(coerce_study(study), out, fresh).study.name
        arguments |= {"study": str(Path(study).absolute()), "diff": True}

    with suppress(KeyboardInterrupt, TerminationSignal), raise_on_sigterm():
        serve_schedule(Schedule(name, arguments, cron, seconds, timezone), port)
    print_message("The schedule has stopped. Run the same command to resume.")


def _parse_interval(every: str) -> float:
    with suppress(ValueError, KeyError, IndexError):
        if MIN_INTERVAL <= (seconds := parse_timedelta(every)) <= MAX_INTERVAL:
            return seconds
    raise InputError(
        f'--every takes a time from a second to ten years, such as 30m, 6h or 1d, not "{every}".'
    )
