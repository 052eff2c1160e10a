"""A default run listens only on loopback, reports no usage, and leaves no process behind."""

import os
import signal
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

import regsweep
from regsweep_pipeline.status import Status
from regsweep_pipeline.storage.store import Store
from tests.flows.project import wait_until

RUN = ("run", "study.toml", "--out", "out")
SERVER_MODULE = "regsweep.prefect_runtime.server_main"
# The command, with time to publish a snapshot after a signal however loaded the machine is.
WITH_LONG_PUBLISH_TIMEOUT = (
    "-c",
    "import regsweep.cli, regsweep.stages; regsweep.stages.PUBLISH_TIMEOUT = 200; regsweep.cli.main()",
)


def wait_for_server_process(project):
    return wait_until(lambda: project.list_processes(SERVER_MODULE))[0]


def check_nothing_remains(project):
    wait_until(lambda: not project.list_processes(), 30)
    assert not list(project.directory.glob("tmp/regsweep-*"))


@contextmanager
def start_recording_proxy():
    """Yield the address of a loopback proxy that forwards nothing, and the request lines that it receives."""
    request_lines = []

    class Handler(BaseHTTPRequestHandler):  # responds 501 to every method
        def log_message(self, *arguments):
            request_lines.append(self.requestline)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", request_lines
        finally:
            server.shutdown()


def test_the_only_port_is_on_loopback_and_needs_the_password(project):
    project.write_study(trials=5000, seconds=0.1)
    with project.start_process(*RUN):
        project.wait_for_finished_trials()
        ((host, port),) = set(project.list_listeners())
        assert host == "127.0.0.1"
        password = wait_for_server_process(project).environ()["PREFECT_SERVER_API_AUTH_STRING"]
        assert not project.list_processes(password)
        status_codes = [
            httpx.post(f"http://{host}:{port}/api/flow_runs/filter", auth=auth, timeout=120).status_code
            for auth in (None, ("regsweep", "wrong"), tuple(password.split(":")))
        ]
        assert status_codes == [401, 401, 200]


def test_a_proxy_is_not_sent_the_password(project):
    with start_recording_proxy() as (address, request_lines):
        project.environment |= {"http_proxy": address, "no_proxy": "", "NO_PROXY": ""}
        project.run()
        assert request_lines == []
        assert "Prefect" not in project.log.read_text()

        project.run_python("import httpx; httpx.get('http://127.0.0.1:9/control')")
        assert set(request_lines) == {"GET http://127.0.0.1:9/control HTTP/1.1"}  # the proxy is in effect


def test_usage_reporting_is_switched_off_by_regsweep_itself(project):
    # Other values that also mean "off": the test reports nothing, and can tell them from regsweep's.
    project.environment |= {"DO_NOT_TRACK": "yes", "PREFECT_SERVER_ANALYTICS_ENABLED": "0"}
    project.run_python(f"""
import os, sys, regsweep

seen = set()

def record_event(event, arguments):
    if event == "import" and arguments[0] == "prefect._internal.analytics":
        seen.add(os.environ["DO_NOT_TRACK"])
    if event == "subprocess.Popen" and "{SERVER_MODULE}" in arguments[1]:
        seen.add((arguments[3]["DO_NOT_TRACK"], arguments[3]["PREFECT_SERVER_ANALYTICS_ENABLED"]))

sys.addaudithook(record_event)
regsweep.sweep_flow
import prefect._internal.analytics as analytics
analytics.try_mark_milestone = lambda name: seen.add((name, os.environ["DO_NOT_TRACK"]))
regsweep.run("study.toml", "out")
assert seen == {{"1", ("1", "false"), ("first_flow_run", "1")}}, seen
assert os.environ["DO_NOT_TRACK"] == "yes"
""")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_finished_work_and_says_how_to_resume(project, signal_number):
    project.write_study(trials=5000, seconds=0.1)
    with project.start_process(*RUN, program=WITH_LONG_PUBLISH_TIMEOUT) as process:
        project.wait_for_finished_trials()
        os.killpg(process.pid, signal_number)
        assert process.wait(240) == 1
    stderr = project.log.read_text()
    assert "run the same command to resume" in stderr
    assert "Traceback" not in stderr
    check_nothing_remains(project)
    stored_count = project.run("--dry-run")["reused"]
    assert 0 < stored_count < 10_000
    assert f"{10_000 - stored_count:,} pending" in stderr
    (run_id,) = Store(project.output_directory).list_runs()
    assert (regsweep.open_results(project.output_directory, run_id).status == Status.OK).sum() == stored_count


@pytest.mark.parametrize("delay", [0.0, 0.3, 1.0, 2.0])
def test_ctrl_c_during_startup_leaves_nothing(project, delay):
    project.write_study(trials=5000, seconds=0.1)
    with project.start_process(*RUN) as process:
        wait_for_server_process(project)
        time.sleep(delay)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 1
    assert "Traceback" not in project.log.read_text()
    check_nothing_remains(project)


def test_sigkill_leaves_no_process_and_no_database(project):
    project.write_study(trials=5000, seconds=0.1)
    with project.start_process(*RUN) as process:
        project.wait_for_finished_trials()
        assert list(project.directory.glob("tmp/regsweep-prefect-*"))
        process.kill()
    check_nothing_remains(project)


def test_sigterm_ends_a_script_after_keeping_its_work(project):
    project.write_study(trials=5000, seconds=0.1)
    script = "import regsweep; regsweep.run('study.toml', 'out')"
    with project.start_process(program=["-c", script]) as process:
        project.wait_for_finished_trials()
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert "Finished trials are kept" in project.log.read_text()
    check_nothing_remains(project)
