"""A cluster across hosts: network namespaces on a switch, over TLS, without the driver's files."""

import os
import subprocess

import pytest
from distributed import Security

from tests.system.fault_injection import DASK_COMMAND, NO_DASHBOARD_OPTIONS, require_programs

pytestmark = require_programs("ip")
HOSTS = {"driver": 1, "scheduler": 2, "killed": 3, "isolated": 4, "healthy": 5}


def get_namespace(host):
    return f"regsweep-{os.getpid()}-{host}"


def get_address(host):
    return f"10.77.0.{HOSTS[host]}"


def run_ip(host, command):
    subprocess.run(["ip", "-netns", get_namespace(host), *command.split()], check=True)


@pytest.fixture
def network(fault_project):
    """The switch is a namespace too, so no host has a route to the machine's network."""
    for host in ("switch", *HOSTS):
        subprocess.run(["ip", "netns", "add", get_namespace(host)], check=True)
        fault_project.exit_stack.callback(
            subprocess.run, ["ip", "netns", "delete", get_namespace(host)], check=True
        )
    run_ip("switch", "link add name switch up type bridge")
    for host in HOSTS:
        run_ip(
            "switch",
            f"link add name to-{host} up master switch type veth peer eth0 netns {get_namespace(host)}",
        )
        run_ip(host, f"address add {get_address(host)}/24 dev eth0")
        run_ip(host, "link set eth0 up")
        run_ip(host, "link set lo up")


def test_a_killed_and_a_partitioned_worker_change_nothing(fault_project, network):
    keys, tls = Security.temporary(), []
    for name, text in {
        "ca-file": keys.tls_ca_file,
        "cert": keys.tls_client_cert,
        "key": keys.tls_client_key,
    }.items():
        (fault_project.server_directory / name).write_text(text)
        tls += [f"--tls-{name}", fault_project.server_directory / name]

    def start_on_host(host, *command):
        hide_files_script = (
            f'mount -t tmpfs none {fault_project.directory}; test ! -e {fault_project.study}; exec "$@"'
        )
        namespace_prefix = ("ip", "netns", "exec", get_namespace(host), "sh", "-ec", hide_files_script, "sh")
        return fault_project.start_server(
            *namespace_prefix,
            *DASK_COMMAND,
            *command,
            "--host",
            get_address(host),
            *NO_DASHBOARD_OPTIONS,
            *tls,
        )

    fault_project.write_study(trials=60)
    fault_project.set_model_behavior(seconds=0.05)
    scheduler = f"tls://{get_address('scheduler')}:8786"
    start_on_host("scheduler", "scheduler")
    killed, partitioned, healthy = (
        start_on_host(host, "worker", scheduler, "--nthreads", 1, "--no-nanny")
        for host in ("killed", "isolated", "healthy")
    )
    fault_project.wait_for_workers(3)
    fault_project.wrap_commands("ip", "netns", "exec", get_namespace("driver"))
    driver = fault_project.launch_run("--cluster", scheduler, *tls)
    for worker in (killed, partitioned, healthy):
        fault_project.wait_for_calls(worker, count=15)
    killed.kill()
    run_ip("switch", "link set to-isolated nomaster")  # drops its packets without a TCP reset
    assert len(fault_project.read_calls()) < 600

    assert fault_project.wait_for_run(driver)["computed"] == 600
    assert len(fault_project.read_calls()) > 600  # the partitioned worker's trials were computed again
    fault_project.check_results()
