"""Running studies from Python: `run` and `Driver`."""

from collections.abc import Mapping

lazy import xarray as xr
lazy from distributed import Client
lazy from prefect import State

from regsweep.session import Location, Session, StudySource
from regsweep.stages import Run
from regsweep.threads import import_modules
from regsweep_pipeline.errors import RunError
lazy from regsweep.flows import run_sweep_flow


def run(
    study: StudySource,
    out: Location,
    *,
    workers: int | None = None,
    cluster: Location | Client | None = None,
    tls: Mapping[str, Location] | None = None,
    prefect: bool = True,
    fresh: bool = False,
    dashboard: bool = False,
    progress: bool = True,
) -> xr.Dataset:
    """Compute the trials of a study that `out` lacks, and return all of its results.

    Parameters
    ----------
    study : path, Study or dict
        A study file, a `Study`, or a dict with the file's structure.
    out : path or str
        The results directory, or an fsspec URL.
    workers : int, optional
        The number of local cores to use. The default is all of them.
    cluster : path, str or distributed.Client, optional
        A Dask scheduler's address or scheduler file, a cluster's TOML file, or a client.
    tls : dict, optional
        The paths `ca_file`, `cert` and `key`, for a `tls://` scheduler.
    prefect : bool, default True
        Whether to run as a Prefect flow.
    fresh : bool, default False
        Whether to recompute every trial. Earlier runs are kept.
    dashboard : bool, default False
        Whether to serve Dask's dashboard on loopback.
    progress : bool, default True
        Whether to show progress on standard error. Failures are always shown.

    Returns
    -------
    xarray.Dataset
        The study's results. A failed trial does not raise: `status` marks it.

    Raises
    ------
    InputError
        The study or an option is invalid, and nothing was started.
    RunError
        The run was cancelled or could not finish. Finished trials are kept.

    Examples
    --------
    >>> import regsweep
    >>> ridge = {"use": "sklearn.linear_model:RidgeClassifier", "alpha": [0.1, 1.0]}
    >>> study = {"trials": 2, "datasets": {"iris": {}}, "trainers": {"ridge": ridge}}
    >>> results = regsweep.run(study, "results", workers=1, prefect=False)
    >>> int(results.test_error.count())
    4
    """
    with Driver(
        workers=workers, cluster=cluster, tls=tls, prefect=prefect, dashboard=dashboard, progress=progress
    ) as driver:
        return driver.run(study, out, fresh=fresh)


class Driver(Session):
    """A context manager that runs several studies on one cluster and one Prefect server.

    Each is started when a study first needs it, and stopped at the end of the `with` block.

    Parameters
    ----------
    workers, cluster, tls, prefect, dashboard, progress
        As for `regsweep.run`.

    Examples
    --------
    >>> import regsweep
    >>> ridge = {"use": "sklearn.linear_model:RidgeClassifier"}
    >>> study = {"datasets": {"iris": {}}, "trainers": {"ridge": ridge}}
    >>> with regsweep.Driver(workers=1, prefect=False) as driver:
    ...     first = driver.run(study | {"trials": 1}, "first")
    ...     second = driver.run(study | {"trials": 2}, "second")
    >>> first.sizes["trial"], second.sizes["trial"]
    (1, 2)
    """

    def __init__(
        self,
        *,
        workers: int | None = None,
        cluster: Location | Client | None = None,
        tls: Mapping[str, Location] | None = None,
        prefect: bool = True,
        dashboard: bool = False,
        progress: bool = True,
    ) -> None:
        super().__init__(
            _import_and_run_flow if prefect else None, workers, cluster, tls, dashboard, progress
        )

    def run(self, study: StudySource, out: Location, *, fresh: bool = False) -> xr.Dataset:
        """Run a study on this driver's cluster.

        Parameters
        ----------
        study, out, fresh
            As for `regsweep.run`.

        Returns
        -------
        xarray.Dataset
            The study's results.
        """
        result = self.run_plan(self.make_plan(study, out, fresh))
        if result.pending and not result.failed:
            raise RunError(" ".join([result.format_summary(), *result.problems]))
        return result.results


def _import_and_run_flow(run: Run) -> State:
    import_modules("regsweep.flows")
    return run_sweep_flow(run)
