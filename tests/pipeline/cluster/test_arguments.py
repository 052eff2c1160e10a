"""dask-jobqueue's constructor arguments, merged from the cluster file and the site's configuration."""

import dask
import pytest

from regsweep_pipeline.cluster.arguments import build_cluster_arguments
from regsweep_pipeline.cluster.spec import read_cluster_spec

pytest.importorskip("dask_jobqueue")
LOOPBACK = {"dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def build_arguments(tmp_path):
    def build_arguments(lines="", **site_config):
        file = tmp_path / "cluster.toml"
        file.write_text(f'use = "dask_jobqueue:SLURMCluster"\n[arguments]\ncores = 16\n{lines}')
        with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in site_config.items()}):
            return build_cluster_arguments(read_cluster_spec(file), {}, LOOPBACK)

    return build_arguments


def test_the_site_configuration_overrides_our_defaults(build_arguments, monkeypatch):
    monkeypatch.setenv("SCRATCH", "/scratch/user")
    arguments = build_arguments(shared_temp_directory="$SCRATCH/keys", scheduler_options={"port": 8999})
    assert arguments["shared_temp_directory"] == "/scratch/user/keys"
    assert arguments["scheduler_options"] == LOOPBACK | {"port": 8999}


def test_the_cluster_file_overrides_the_site_configuration(build_arguments):
    arguments = build_arguments(
        'shared_temp_directory = "/own"\nscheduler_options = { port = 1 }',
        shared_temp_directory="/site",
        scheduler_options={"port": 2, "interface": "lo"},
    )
    assert arguments["shared_temp_directory"] == "/own"
    assert arguments["scheduler_options"] == LOOPBACK | {"port": 1, "interface": "lo"}


def test_processes_is_explicit_and_equals_dask_jobqueues_default(build_arguments):
    from dask_jobqueue.slurm import SLURMJob

    assert build_arguments()["processes"] == SLURMJob(cores=16, memory="1GB").worker_processes == 4
    assert build_arguments(processes=2)["processes"] == 2
    assert build_arguments("processes = 1", processes=2)["processes"] == 1
