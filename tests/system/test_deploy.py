"""The recipes in deploy/: checked by their own tools, and their commands run as plain processes."""

import inspect
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import tomllib
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import jsonschema
import pytest
import yaml
from dask.utils import parse_bytes

import regsweep
from regsweep_pipeline.cluster.spec import read_cluster_spec
from regsweep_pipeline.execution.processes import ManagedProcess
from tests.flows.project import PrefectApi, wait_until

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
HTTP_PATHS = {"health": 200, "json/identity.json": 404, "info/main/workers.html": 404}
PASSWORDS = {f"{name}_PASSWORD": f"test-{name}-password" for name in ("POSTGRES", "PREFECT", "STORE")}


def find_program(name, *directories):
    matches = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, directories)]))
    return matches or pytest.skip(f"needs {name}")


def run_checked(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def load_manifests(name):
    return list(yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text()))


class ContainerEmulator:
    """Runs container commands as local processes, on loopback, with temporary ports and volumes."""

    def __init__(self, directory, exit_stack):
        self.directory, self._exit_stack, self.ports = directory, exit_stack, {}
        with ExitStack() as sockets:
            for port in ("4200", "5432", "8786", "8787", "9000", *map(str, range(9333, 9340))):
                listener = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
                self.ports[port] = listener.getsockname()[1]
        shutil.copytree(DEPLOY / "study", directory / "study")
        (directory / "keys").mkdir()
        (directory / "objects").mkdir()

    def localize_text(self, text):
        text = re.sub(r"(?<=[/@])[a-z-]+(?=:\d{4}\b)|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(rf"\b({'|'.join(self.ports)})\b", lambda port: str(self.ports[port[0]]), text)
        return re.sub(r"(?<![\w/])(?=/(cache|keys|objects|results|study)\b)", str(self.directory), text)

    def start_process(self, name, command, environment=None, **options):
        translated = {key: self.localize_text(value) for key, value in (environment or {}).items()}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = (
            os.environ | {"PATH": path, "PREFECT_HOME": str(self.directory / f"home-{name}")} | translated
        )
        with (self.directory / f"{name}.log").open("w") as log:
            options = {"env": environment, "cwd": self.directory, "stdout": log, "stderr": log} | options
            child = ManagedProcess([self.localize_text(argument) for argument in command], **options)
        return self._exit_stack.enter_context(closing(child)).process

    def wait_for_port(self, port):
        def is_open():
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.ports[port])):
                return True

        wait_until(is_open, 300)

    def read_log(self, name):
        return (self.directory / f"{name}.log").read_text()


@pytest.fixture
def host(tmp_path):
    with ExitStack() as exit_stack:
        yield ContainerEmulator(tmp_path, exit_stack)


@pytest.fixture
def services():
    environment = os.environ | PASSWORDS | {"CRON": "* * * * *"}
    command = [find_program("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    return json.loads(run_checked(*command, cwd=DEPLOY, env=environment))["services"]


def test_the_dockerfile_passes_its_linter():
    run_checked(find_program("hadolint"), DEPLOY / "Dockerfile")


def test_the_build_context_includes_every_package():
    included = {
        line[1:] for line in (DEPLOY / "Dockerfile.dockerignore").read_text().split() if line[0] == "!"
    }
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {settings["project"]["readme"], *(package.split("/")[0] for package in packages)} <= included


def test_compose_has_no_default_password_and_publishes_only_on_loopback(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {
        "127.0.0.1"
    }
    for missing in PASSWORDS:
        command = [find_program("docker-compose"), "--env-file", os.devnull, "config"]
        environment = os.environ | PASSWORDS | {missing: ""}
        process = subprocess.run(command, cwd=DEPLOY, env=environment, capture_output=True, text=True)
        assert (process.returncode != 0, missing in process.stderr) == (True, True)


def test_the_compose_stack_runs_its_study(services, host):
    s3fs = pytest.importorskip("s3fs")
    find_program("weed"), find_program("openssl")
    binaries = Path(find_program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent

    def start_service(name):
        service = services[name]
        return host.start_process(
            name, [*(service["entrypoint"] or ()), *service["command"]], service.get("environment")
        )

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as data:  # what PostgreSQL's image does
        owner = {"user": "nobody"} if os.geteuid() == 0 else {}
        if owner:
            shutil.chown(data, "nobody")
        run_checked(binaries / "initdb", f"{data}/db", "--username=prefect", "--no-sync", cwd=data, **owner)
        Path(data, "db/pg_hba.conf").write_text(
            "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )
        password = services["postgres"]["environment"]["POSTGRES_PASSWORD"]
        sql = f"CREATE DATABASE prefect\nALTER USER prefect PASSWORD '{password}'\n"
        run_checked(
            binaries / "postgres", "--single", "-D", f"{data}/db", "postgres", input=sql, cwd=data, **owner
        )
        listen = ["-h", "127.0.0.1", "-p", "5432", "-k", data]
        host.start_process(
            "postgres", [str(binaries / "postgres"), "-D", f"{data}/db", *listen], cwd=data, **owner
        )
        assert start_service("keys").wait() == 0
        host.wait_for_port("5432")
        for name in ("prefect", "store", "scheduler", "worker"):
            start_service(name)
        host.wait_for_port("4200")
        host.wait_for_port("9000")
        assert host.start_process("health", services["prefect"]["healthcheck"]["test"][1:]).wait() == 0
        start_service("schedule")

        api = PrefectApi(
            f"http://127.0.0.1:{host.ports['4200']}", f"regsweep:{PASSWORDS['PREFECT_PASSWORD']}"
        )
        run = wait_until(lambda: api.list_flow_runs("COMPLETED", "FAILED", "CRASHED"), 400)[0]
        assert run["state"]["message"] == "6 trials: 6 computed, 0 reused.", host.read_log("schedule")
        assert httpx.post(f"{api.address}/api/flow_runs/filter").status_code == 401

    store = f"http://127.0.0.1:{host.ports['9000']}"
    files = s3fs.S3FileSystem(key="regsweep", secret=PASSWORDS["STORE_PASSWORD"], endpoint_url=store)
    assert len(files.ls("results/study/runs")) == 1
    assert httpx.get(f"{store}/results").status_code == 403


def test_the_kubernetes_manifests_fit_their_schemas(tmp_path):
    validate = Path(find_program("kubernetes-validate")).resolve()
    (cluster,) = load_manifests("cluster.yaml")
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": role}, "spec": cluster["spec"][role]["spec"]}
        for role in ("scheduler", "worker")
    ]
    (tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(pods))
    run_checked(validate, "--strict", DEPLOY / "kubernetes/cronjob.yaml", tmp_path / "pods.yaml")

    matches = list(validate.parents[1].glob("lib/*/site-packages/dask_kubernetes/**/crds/daskcluster.yaml"))
    if not matches:
        pytest.skip("needs dask-kubernetes, installed beside kubernetes-validate")
    (version,) = yaml.safe_load(matches[0].read_text())["spec"]["versions"]
    jsonschema.validate(cluster, version["schema"]["openAPIV3Schema"])


def test_the_kubernetes_commands_run_the_study(host):
    openssl = re.search(r"openssl .*", (DEPLOY / "kubernetes/cluster.yaml").read_text())[0].split()
    run_checked(find_program("openssl"), *openssl[1:], cwd=host.directory)
    for generated, mounted in (("cert.pem", "tls.crt"), ("key.pem", "tls.key")):
        (host.directory / generated).rename(host.directory / "keys" / mounted)

    (cluster,), (_, job) = load_manifests("cluster.yaml"), load_manifests("cronjob.yaml")
    pods = [
        cluster["spec"]["scheduler"],
        cluster["spec"]["worker"],
        job["spec"]["jobTemplate"]["spec"]["template"],
    ]
    for pod in pods:
        (container,) = pod["spec"]["containers"]
        environment = {variable["name"]: variable["value"] for variable in container.get("env", ())}
        process = host.start_process(container["name"], container["args"], environment)
        host.wait_for_port("8786")
    assert process.wait(400) == 0, host.read_log("driver")
    assert regsweep.open_results(host.directory / "results/study").test_error.count() == 6

    http_address = f"127.0.0.1:{host.ports['8787']}"
    statuses = {path: httpx.get(f"http://{http_address}/{path}").status_code for path in HTTP_PATHS}
    assert statuses == HTTP_PATHS


def test_the_kubernetes_cluster_has_the_operators_port_and_memory_headroom():
    (cluster,) = load_manifests("cluster.yaml")
    scheduler = cluster["spec"]["scheduler"]
    for ports in (scheduler["service"]["ports"], scheduler["spec"]["containers"][0]["ports"]):
        assert {port["name"] for port in ports} == {"tcp-comm", "http-dashboard"}
    (worker,) = cluster["spec"]["worker"]["spec"]["containers"]
    options = dict(argument.split("=") for argument in worker["args"] if "=" in argument)
    container_limit = parse_bytes(worker["resources"]["limits"]["memory"] + "B")
    assert container_limit - parse_bytes(options["--memory-limit"]) >= parse_bytes("1GiB")


def test_prefect_yaml_names_flows_that_take_its_parameters():
    assert regsweep.sweep_flow  # which imports Prefect without its side effects
    from prefect.cli.deploy._models import PrefectYamlModel
    from prefect.flows import load_flow_from_entrypoint

    deployments = PrefectYamlModel.model_validate(
        yaml.safe_load((DEPLOY / "prefect.yaml").read_text())
    ).deployments
    flows = [load_flow_from_entrypoint(deployment.entrypoint) for deployment in deployments]
    assert [flow.name for flow in flows] == ["regsweep", "regsweep-papers"]
    for flow, deployment in zip(flows, deployments, strict=True):
        inspect.signature(flow.fn).bind(**deployment.parameters)
        jsonschema.validate(deployment.parameters, flow.parameters.model_dump_for_openapi())


def test_the_slurm_file_makes_a_job_script(tmp_path, monkeypatch):
    pytest.importorskip("dask_jobqueue")
    monkeypatch.chdir(tmp_path)
    spec = read_cluster_spec(DEPLOY / "slurm.toml")
    script = spec.factory.job_cls("tls://127.0.0.1:9", name="0", **spec.arguments).job_script()
    assert "--cpus-per-task=16" in script
    assert "--nthreads 16" in script
