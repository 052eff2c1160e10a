"""Each form of the `cluster` option, on real schedulers."""

import json
import subprocess
import sys
import time

import httpx
import psutil
import pytest
from distributed import Client, LocalCluster, Security

from regsweep_pipeline.cluster import connection, scaling
from regsweep_pipeline.cluster.connection import ClusterManager
from regsweep_pipeline.errors import InputError, RunError
from tests.flows.project import wait_until

IN_PROCESS = """
use = "distributed:LocalCluster"
workers = {}

[arguments]
processes = false
host = "127.0.0.1"
n_workers = 0
threads_per_worker = 1
"""


def list_listeners():
    return {
        socket_info.laddr
        for socket_info in psutil.Process().net_connections()
        if socket_info.status == "LISTEN"
    }


@pytest.fixture
def open_cluster():
    """Make clusters that are closed at the end of the test."""
    managers = []
    yield lambda **options: managers.append(ClusterManager(**options)) or managers[-1]
    for cluster in reversed(managers):
        cluster.close()


@pytest.fixture
def write_cluster_file(tmp_path):
    def write_file(text):
        (tmp_path / "cluster.toml").write_text(text)
        return tmp_path / "cluster.toml"

    return write_file


@pytest.fixture
def existing_cluster(tmp_path):
    """An externally managed TLS cluster, and the certificate files for its clients."""
    security = Security.temporary()
    files = {
        "ca_file": security.tls_ca_file,
        "cert": security.tls_client_cert,
        "key": security.tls_client_key,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    options = {
        "host": "127.0.0.1",
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=1, processes=False, security=security, **options) as cluster:
        yield cluster, {name: tmp_path / name for name in files}


def test_the_default_cluster_has_no_socket(open_cluster):
    before = list_listeners()
    client = open_cluster(workers=3).connect()
    assert list(client.nthreads().values()) == [3]
    assert list_listeners() <= before


def test_the_dashboard_is_on_loopback_where_its_link_says(open_cluster):
    pytest.importorskip("bokeh")
    before = list_listeners()
    client = open_cluster(workers=1, dashboard=True).connect()
    ((host, port),) = list_listeners() - before
    assert client.dashboard_link == f"http://{host}:{port}/status"
    assert host == "127.0.0.1"
    assert httpx.get(client.dashboard_link, timeout=60).status_code == 200


@pytest.mark.parametrize("form", ["address", "file", "client"])
def test_a_scheduler_that_exists_is_used_and_left_running(existing_cluster, tmp_path, form):
    external_cluster, tls = existing_cluster
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": external_cluster.scheduler_address}))
    with Client(external_cluster) as external_client:
        cluster = ClusterManager(
            **{
                "address": {"cluster": external_cluster.scheduler_address, "tls": tls},
                "file": {"cluster": tmp_path / "scheduler.json", "tls": tls},
                "client": {"cluster": external_client},
            }[form]
        )
        assert cluster.connect().submit(abs, -1).result() == 1
        cluster.close()
        assert external_client.submit(abs, -2).result() == 2


def test_a_tls_scheduler_without_its_files_is_explained(existing_cluster, open_cluster):
    with pytest.raises(RunError, match="TLS files"):
        open_cluster(cluster=existing_cluster[0].scheduler_address).connect()


def test_a_started_cluster_is_on_loopback_and_rejects_other_certificates(
    open_cluster, write_cluster_file, monkeypatch
):
    before = list_listeners()
    cluster = open_cluster(cluster=write_cluster_file(IN_PROCESS.format(2)))
    client = cluster.connect()
    client.wait_for_workers(2)
    assert client.scheduler.address.startswith("tls://")
    assert {host for host, _ in list_listeners() - before} == {"127.0.0.1"}

    assert httpx.get(client.dashboard_link.replace("status", "json/identity.json")).status_code == 404

    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.5)
    with pytest.raises(RunError, match="Cannot connect"):
        open_cluster(cluster=client.scheduler.address.replace("tls", "tcp")).connect()
    with pytest.raises(OSError, match=r"TLS|Timed out"):
        Client(client.scheduler.address, security=Security.temporary(), timeout=0.5)


def test_an_adaptive_cluster_grows_with_the_work_and_replaces_a_worker(
    open_cluster, write_cluster_file, monkeypatch
):
    monkeypatch.setattr(scaling, "LOST_WORKER_TIMEOUT", 0.5)
    cluster = open_cluster(cluster=write_cluster_file(IN_PROCESS.format("{ min = 0, max = 3 }")))
    client = cluster.connect()
    client.wait_for_workers(1)
    assert len(client.cluster.plan) == 1
    futures = client.map(time.sleep, [0.5] * 1000, pure=False)
    wait_until(lambda: len(client.cluster._adaptive._last_seen_times) == 3, 60)

    retired = next(iter(client.nthreads()))
    client.retire_workers([retired])
    wait_until(lambda: len(client.nthreads()) == 3 and retired not in client.nthreads(), 60)
    client.cancel(futures)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers must be from 1"),
        ({"workers": 10**6}, "workers must be from 1"),
        ({"workers": 2, "cluster": "tcp://127.0.0.1:9"}, "not both"),
        ({"cluster": "slurm.tml"}, "neither a file nor an address"),
        ({"cluster": __file__}, "neither a Dask scheduler file"),
        ({"cluster": 8786}, "must be an address"),
        ({"cluster": "tls://127.0.0.1:9", "tls": {"cert": "absent.pem"}}, "absent.pem does not exist"),
        ({"cluster": "tls://127.0.0.1:9", "tls": {"cert": __file__}}, "needs both"),
        ({"cluster": "tls://127.0.0.1:9", "tls": {"cafile": __file__}}, 'Did you mean "ca_file"'),
        (
            {"cluster": "tcp://127.0.0.1:9", "tls": {"ca_file": __file__, "cert": __file__}},
            "a tls:// address",
        ),
    ],
)
def test_invalid_options_are_refused_by_the_constructor(options, message):
    with pytest.raises(InputError, match=message):
        ClusterManager(**options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("workers = 2", "use must name"),
        ("use = ", "Invalid value"),
        ('use = "absent:Cluster"', "install its package"),
        ('use = "distributed:LocalCluster"\nworker = 2', 'Did you mean "workers"'),
        (IN_PROCESS.format("{ min = 3, max = 2 }"), "workers must be a number"),
        (IN_PROCESS.format('"many"'), "workers must be a number"),
        (IN_PROCESS.replace("workers = {}", ""), "has no workers"),
        ('use = "distributed:SSHCluster"', "has no `security` parameter"),
        ('use = "distributed:SpecCluster"\n[arguments]\ncolor = 1', r"\[arguments\] were refused"),
    ],
)
def test_an_invalid_cluster_file_is_named_in_the_error(open_cluster, write_cluster_file, text, message):
    with pytest.raises(InputError, match=f"cluster.toml: .*{message}"):
        open_cluster(cluster=write_cluster_file(text)).connect()


def test_importing_a_jobqueue_class_preserves_the_sigint_handler(tmp_path):
    (tmp_path / "slurm.toml").write_text('use = "dask_jobqueue:SLURMCluster"')
    script = """
import signal
from regsweep_pipeline.cluster.connection import ClusterManager
ClusterManager(cluster="slurm.toml")
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
