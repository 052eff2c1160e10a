"""The Python API, without Prefect."""

import asyncio
import gc
import os
import signal

import cloudpickle
import dask
import pytest
from distributed import Client

import regsweep
from regsweep_pipeline.cluster.connection import ClusterManager
from regsweep_pipeline.status import Status


def test_every_public_name_resolves():
    for name in regsweep.__all__:
        assert callable(getattr(regsweep, name))
    with pytest.raises(AttributeError):
        regsweep.nothing  # noqa: B018


def test_the_flow_pickles_as_prefect_serve_requires():
    assert cloudpickle.loads(cloudpickle.dumps(regsweep.sweep_flow)).name == "regsweep"


def test_run_works_inside_an_event_loop_and_restores_the_process_state(project, capsys):
    def get_process_state():
        routes = dask.config.get("distributed.scheduler.http.routes")
        return dict(os.environ), signal.getsignal(signal.SIGTERM), routes, gc.get_threshold()

    async def run_notebook_cell():
        return regsweep.run(project.study, project.output_directory, workers=1, prefect=False, progress=False)

    project.write_study(alpha=[1, 13])
    before = get_process_state()
    results = asyncio.run(run_notebook_cell())
    assert get_process_state() == before
    assert results.status.squeeze().values.tolist() == [[Status.OK] * 3, [Status.FAILED] * 3]
    stderr = capsys.readouterr().err
    assert "3 trials failed: ValueError: unlucky" in stderr
    assert " of 6 trials" not in stderr


def test_a_driver_starts_one_cluster_for_several_studies_and_closes_it(project, monkeypatch):
    clients, connect = [], ClusterManager.connect
    monkeypatch.setattr(ClusterManager, "connect", lambda self: clients.append(connect(self)) or clients[-1])
    with regsweep.Driver(workers=1, prefect=False) as driver:
        first, second = (driver.run(project.study, project.directory / name) for name in "ab")
    assert first.test_mse.equals(second.test_mse)
    assert [type(client) for client in clients] == [Client]
    assert clients[0].status == "closed"


def test_an_absent_scheduler_is_a_run_error(project, monkeypatch):
    monkeypatch.setattr("regsweep_pipeline.cluster.connection.CONNECT_SECONDS", 0.3)
    with pytest.raises(regsweep.RunError, match=r"Cannot connect to the Dask scheduler at tcp://127.0.0.1:9"):
        regsweep.run(project.study, project.output_directory, cluster="tcp://127.0.0.1:9", prefect=False)
    assert not list(project.output_directory.glob("runs/*"))
