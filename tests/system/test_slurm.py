"""A real SLURM, with one node on loopback, reached through deploy/slurm.toml."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from tests.flows.project import wait_until
from tests.system.fault_injection import find_free_port, require_programs

pytest.importorskip("dask_jobqueue")
pytestmark = require_programs("munged", "slurmctld", "slurmd", "sbatch")
CLUSTER_FILE = Path(__file__).parents[2] / "deploy/slurm.toml"
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, fault_project):
        self.fault_project, directory = fault_project, fault_project.server_directory
        host = socket.gethostname().partition(".")[0]
        if not socket.gethostbyname(host).startswith("127."):
            pytest.skip("SLURM listens at the host's name, which is not on loopback here")
        (directory / "slurm.conf").write_text(
            CONFIGURATION.format(host=host, directory=directory, ports=[find_free_port(), find_free_port()])
        )
        fault_project.shared["SLURM_CONF"] = str(directory / "slurm.conf")
        (directory / "munge.key").write_bytes(os.urandom(64))
        munge_files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        fault_project.start_server(
            "munged",
            "-Ff",
            *(f"--{option}={directory}/munge.{suffix}" for option, suffix in munge_files.items()),
        )
        wait_until((directory / "munge.socket").exists)
        fault_project.start_server("slurmctld", "-D")
        fault_project.start_server("slurmd", "-D")
        wait_until(lambda: self.run_command("sinfo", "-ho", "%t") == ["idle"])

    def run_command(self, *command):
        environment = os.environ | self.fault_project.shared
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout.split()

    def list_jobs(self, states="all"):
        return self.run_command("squeue", "-ho", "%i", f"--states={states}")

    def is_empty(self):
        return not self.list_jobs("pending,running,completing")


@pytest.fixture
def slurm(fault_project):
    """Start SLURM, and write a study long enough for two jobs and a scaled-down, loopback cluster file."""
    cluster_file = CLUSTER_FILE.read_text()
    for key, value in {"workers": "{ min = 0, max = 2 }", "cores": 1, "memory": '"1GB"'}.items():
        cluster_file = re.sub(rf"(?m)^{key} = .*", f"{key} = {value}", cluster_file)
    (fault_project.directory / "slurm.toml").write_text(cluster_file + 'interface = "lo"\n')
    slurm = Slurm(fault_project)
    fault_project.write_study(trials=600)
    fault_project.set_model_behavior(seconds=0.2)
    yield slurm
    slurm.run_command("scancel", "--me")  # jobs remain only after a test failure
    wait_until(slurm.is_empty)


def test_jobs_that_reach_their_wall_time_are_replaced_and_change_nothing(fault_project, slurm):
    driver = fault_project.launch_run("--cluster", "slurm.toml")
    wait_until(lambda: len(fault_project.get_worker_pids()) == 2)
    listeners = fault_project.list_listeners()
    assert {listener.ip for listener in listeners} == {"127.0.0.1"}
    first_jobs = slurm.list_jobs("running")
    for job in first_jobs:  # SLURM's minimum wall time is one minute
        slurm.run_command("scontrol", "update", f"JobId={job}", "EndTime=now")
    wait_until(lambda: sorted(slurm.list_jobs("timeout")) == sorted(first_jobs))
    wait_until(lambda: len(fault_project.get_worker_pids()) > 2)
    fault_project.release_fits()
    assert fault_project.wait_for_run(driver)["computed"] == 6000
    fault_project.check_results()
    wait_until(slurm.is_empty)
    fault_project.check_no_processes_remain()


def test_a_job_with_several_workers_is_replaced_when_processes_is_not_set(fault_project, slurm):
    cluster_file = fault_project.directory / "slurm.toml"
    text = re.sub(r"(?m)^processes = .*", "", cluster_file.read_text())
    cluster_file.write_text(text.replace("cores = 1", "cores = 2"))  # dask-jobqueue starts 2 processes
    driver = fault_project.launch_run("--cluster", "slurm.toml")
    wait_until(lambda: len(fault_project.get_worker_pids()) == 2)
    (job,) = slurm.list_jobs("running")
    slurm.run_command("scancel", job)
    wait_until(lambda: len(fault_project.get_worker_pids()) > 2)
    fault_project.release_fits()
    assert fault_project.wait_for_run(driver)["computed"] == 6000
    fault_project.check_results()


def test_a_job_that_sbatch_refuses_ends_the_run_with_its_message(fault_project, slurm):
    with (fault_project.directory / "slurm.toml").open("a") as cluster_file:
        cluster_file.write('queue = "absent"\n')
    fault_project.run("--cluster", "slurm.toml", status=1)
    assert "invalid partition specified: absent" in fault_project.stderr
    assert not list(fault_project.directory.glob(".dask-jobqueue.*"))


def test_the_jobs_of_a_killed_driver_end_by_themselves(fault_project, slurm):
    driver = fault_project.launch_run("--cluster", "slurm.toml")
    wait_until(lambda: len(fault_project.get_worker_pids()) == 2)
    driver.kill()
    wait_until(slurm.is_empty)
    fault_project.check_no_processes_remain()
