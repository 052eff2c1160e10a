"""Results on a real S3 server, on loopback."""

import shutil

import fsspec.config
import httpx
import pytest

from regsweep_pipeline.storage.store import Store
from tests.flows.project import wait_until
from tests.system.fault_injection import find_free_port
from tests.system.kill_loop import KILL_COUNT, kill_and_resume

s3fs = pytest.importorskip("s3fs")
pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")
KEY, SECRET = "tester", "se/cr+et-of-the-test"


class S3Server:
    """SeaweedFS, with every service on loopback and telemetry off."""

    def __init__(self, project):
        self.project = project
        names = [
            f"{name}.port{kind}" for name in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        ]
        self.ports = {name: find_free_port() for name in names}
        self.url = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.start_process()

    def start_process(self):
        self.process = self.project.start_server(
            *("weed", "server", "-dir=.", "-s3", "-s3.port.iceberg=0", "-master.telemetry=false"),
            *(f"-{name}=127.0.0.1" for name in ("ip", "ip.bind", "s3.ip.bind")),
            *(f"-{name}={port}" for name, port in self.ports.items()),
            *("-master.volumeSizeLimitMB=64", "-volume.max=32"),
            AWS_ACCESS_KEY_ID=KEY,
            AWS_SECRET_ACCESS_KEY=SECRET,
            AWS_EC2_METADATA_DISABLED="true",
        )
        wait_until(self.is_ready)

    def is_ready(self):
        try:
            return httpx.get(f"{self.url}/status", trust_env=False).is_success
        except httpx.TransportError:
            return False


@pytest.fixture
def server(fault_project, monkeypatch):
    server = S3Server(fault_project)
    settings = {"ENDPOINT_URL": server.url, "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
    settings["EC2_METADATA_DISABLED"] = "true"
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    fault_project.environment |= {f"AWS_{name}": value for name, value in settings.items()}
    # For this process. A cached file system would keep the environment of the test before.
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": server.url, "key": KEY, "secret": SECRET})
    s3fs.S3FileSystem().mkdir("bucket")
    fault_project.output_directory = "s3://bucket/my results[1]"
    return server


@pytest.mark.timeout(180 * KILL_COUNT)
def test_kills_at_random_moments_lose_seconds_and_change_no_score(fault_project, server):
    kill_and_resume(fault_project, lambda: Store(fault_project.output_directory).list_names("runs"))


def test_every_command_works_with_keys_in_the_url_and_none_shows_them(fault_project, server):
    plain, fault_project.output_directory = (
        fault_project.output_directory,
        fault_project.output_directory.replace("//", f"//{KEY}:{SECRET}@"),
    )
    del fault_project.environment["AWS_ACCESS_KEY_ID"], fault_project.environment["AWS_SECRET_ACCESS_KEY"]
    assert fault_project.run()["snapshot"].startswith(f"{plain}/runs/")
    fault_project.write_study(trials=4)
    assert fault_project.run()["computed"] == 10
    fault_project.check_results()
    store = Store(plain)
    expected = {
        ("summary",): "number=9",
        ("runs",): store.list_runs()[0],
        ("diff",): "identical",
        ("report", "--html", "report.html"): "report.html",
        ("replay", "--dataset", "mine", "--trainer", "mine", "number=3", "--trial", 2): "matches",
        ("export", "exported.csv", "--predictions"): "exported.csv",
        ("merge", "--out", "local"): "Copied 2 runs",
        ("prune", store.list_runs()[0]): "Deleted 1 run",
    }
    for (command, *options), text in expected.items():
        process = fault_project.run_command(command, fault_project.output_directory, *options)
        assert process.returncode == 0, process.stderr
        assert text in (process.stdout + process.stderr)
    (remaining_run,) = store.list_runs()
    assert {name.partition("/")[0] for name in store.list_file_sizes("runs") if "/" in name} == {
        f"{remaining_run}.zarr"
    }
    written = [
        path.read_bytes()
        for path in (*fault_project.directory.glob("log-*"), fault_project.directory / "report.html")
    ]
    written += store.read_files(
        [path.removeprefix(f"{store.get_path('')}/") for path in store.fs.find("bucket")]
    )
    assert not any(b"of-the-test" in content for content in written)


def test_a_table_in_the_store_is_read_again_for_each_run(fault_project, server):
    header, *rows = (fault_project.directory / "table.csv").read_bytes().splitlines()
    fault_project.study.write_text(
        fault_project.study.read_text().replace("table.csv", "s3://bucket/table.csv")
    )
    s3fs.S3FileSystem().pipe_file("bucket/table.csv", b"\n".join([header, *rows]))
    assert fault_project.run()["computed"] == 30
    fault_project.check_results()
    s3fs.S3FileSystem().pipe_file("bucket/table.csv", b"\n".join([header, *rows[::-1]]))
    assert fault_project.run("--dry-run")["stale"] == {"the data of mine changed": 30}


def test_two_runs_at_once_are_both_correct(fault_project, server):
    fault_project.write_study(trials=10)
    fault_project.set_model_behavior(faults={(3, 5): "wait"})
    drivers = [fault_project.launch_run(), fault_project.launch_run()]
    wait_until(lambda: sum(call.trial == (3, 5) for call in fault_project.read_calls("began")) == 2)
    fault_project.release_fits()
    for driver in drivers:
        fault_project.check_results(
            fault_project.wait_for_run(driver)["snapshot"].rpartition("/")[2].removesuffix(".zarr")
        )
    assert len(fault_project.get_stored_trials()) == 100


def test_a_lost_server_ends_the_run_with_one_paragraph_and_loses_nothing(fault_project, server):
    fault_project.write_study(trials=100)
    fault_project.set_model_behavior(seconds=0.05)
    driver = fault_project.launch_run()
    kept = wait_until(fault_project.get_stored_trials)
    server.process.kill()
    assert fault_project.wait_for_run(driver, status=1) is None
    assert fault_project.stderr.splitlines()[-1].startswith(
        f"Cannot write to {fault_project.output_directory}: "
    )
    server.start_process()
    fault_project.set_model_behavior()
    assert fault_project.run()["reused"] >= len(kept)
    fault_project.check_results()
