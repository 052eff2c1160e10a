"""Results on a real SSH server, on loopback."""

import asyncio
import functools
import threading

import pytest
import xarray as xr

from regsweep_pipeline.aggregation.predictions import open_predictions
from regsweep_pipeline.aggregation.results import open_results

asyncssh = pytest.importorskip("asyncssh")
pytest.importorskip("paramiko")
USER, PASSWORD = "tester", "pass/word-of-the-test"


class PasswordServer(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return (username, password) == (USER, PASSWORD)


@pytest.fixture
def address(fault_project):
    """The host and port of a server with a known key. Its root is the project's `server_directory`."""
    key, loop = asyncssh.generate_private_key("ssh-ed25519"), asyncio.new_event_loop()
    sftp_factory = functools.partial(asyncssh.SFTPServer, chroot=bytes(fault_project.server_directory))
    options = {"server_factory": PasswordServer, "server_host_keys": [key], "sftp_factory": sftp_factory}
    server = loop.run_until_complete(asyncssh.listen("127.0.0.1", 0, config=None, **options))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    known_hosts = fault_project.directory / "home/.ssh/known_hosts"
    known_hosts.parent.mkdir(parents=True)
    known_hosts.write_text(f"[127.0.0.1]:{server.get_port()} {key.export_public_key().decode()}")
    # Only the SSH client should see this home directory. The caches stay where they are.
    environment = fault_project.environment
    environment.setdefault("XDG_CACHE_HOME", f"{environment['HOME']}/.cache")
    environment |= {"HOME": str(fault_project.directory / "home"), "SSH_AUTH_SOCK": ""}
    yield f"127.0.0.1:{server.get_port()}"
    loop.call_soon_threadsafe(server.close)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_a_study_runs_resumes_and_is_managed_over_sftp(fault_project, address):
    url = fault_project.output_directory = f"sftp://{USER}:{PASSWORD}@{address}/new/results"
    first = fault_project.run()
    assert first["snapshot"].startswith(f"sftp://{address}/new/results/runs/")
    fault_project.write_study(trials=4)
    assert fault_project.run()["computed"] == 10
    first_run = first["snapshot"].rpartition("/")[2].removesuffix(".zarr")
    for command in (("summary", url), ("prune", url, first_run), ("merge", url, "--out", "copy")):
        process = fault_project.run_command(*command)
        assert process.returncode == 0, process.stderr
        assert PASSWORD not in process.stdout + process.stderr

    served = fault_project.output_directory = fault_project.server_directory / "new/results"
    fault_project.check_results()
    assert len(list(served.glob("runs/*"))) == len(list(served.glob("reports/*"))) == 1
    for open_directory in (open_results, open_predictions):
        xr.testing.assert_identical(open_directory(fault_project.directory / "copy"), open_directory(served))


def test_a_wrong_password_is_one_paragraph_that_omits_it(fault_project, address):
    process = fault_project.run_command("summary", f"sftp://{USER}:wrong-secret@{address}/results")
    (paragraph,) = process.stderr.splitlines()
    assert process.returncode == 2
    assert paragraph.startswith(f"sftp://{address}/results cannot be used for results: Authentication failed")
