"""The flow, on real Prefect servers."""

import json
import signal
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import regsweep
from regsweep.prefect_runtime.server import PrefectServer, generate_password
from regsweep_pipeline.status import Status
from tests.flows.project import wait_until

RUN = ("run", "study.toml", "--out", "out")
TASK_NAMES = ["plan", "train mine on mine", "aggregate", "report"]
SECOND_TRAINER = '[trainers.second]\nuse = "model.py:Model"\nalpha = {alpha}\n'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(PrefectServer(tmp_path_factory.mktemp("prefect"), generate_password())) as server:
        yield server


@pytest.fixture
def api(server, project):
    """The server that the project's user has configured."""
    return project.configure_prefect_api(server.address, server.password)


def test_a_run_shows_its_tasks_progress_and_summary(project, api):
    project.run()
    run = api.list_flow_runs()[-1]
    assert run["name"].startswith("study 20")
    assert (run["state_type"], run["state"]["message"]) == ("COMPLETED", "6 trials: 6 computed, 0 reused.")
    wait_until(lambda: api.get_task_states(run) == dict.fromkeys(TASK_NAMES, "Completed"))
    artifacts = api.get_artifacts(run)
    assert artifacts["progress"] == 100
    assert "alpha=0.1" in artifacts["summary"]
    assert "6 of 6 trials are to be computed." in [line["message"] for line in api.post_json("logs/filter")]
    task_id = api.get_task_runs(run)["train mine on mine"]["id"]
    task_logs = api.post_json("logs/filter", logs={"task_run_id": {"any_": [task_id]}})
    assert any(line["message"].startswith("6 of 6 trials computed") for line in task_logs)
    assert "Flow run" not in project.log.read_text()


def test_progress_is_live_and_an_interrupted_run_does_not_complete(project, api):
    project.write_study(trials=5000, seconds=0.1)
    with project.start_process(*RUN) as process:
        (run,) = wait_until(lambda: api.list_flow_runs("RUNNING"))
        wait_until(lambda: 0 < api.get_artifacts(run).get("progress", 0) < 100)
        process.terminate()
        assert process.wait(60) == 1
    assert api.list_flow_runs()[-1]["state_name"] == "Incomplete"


def test_failed_trials_fail_the_flow_and_only_their_own_task(project, api):
    project.run("--no-prefect")
    with project.study.open("a") as study:
        study.write(SECOND_TRAINER.format(alpha=[2, 13]))
        study.write(SECOND_TRAINER.format(alpha=3).replace("second", "third"))
    project.run(status=1)
    run = api.list_flow_runs()[-1]
    assert run["state_type"] == "FAILED"
    assert "3 trials failed: ValueError: unlucky" in run["state"]["message"]
    expected = dict.fromkeys([*TASK_NAMES, "train third on mine"], "Completed")
    expected |= {"train mine on mine": "Cached", "train second on mine": "Failed"}
    wait_until(lambda: api.get_task_states(run) == expected)
    message = api.get_task_runs(run)["train second on mine"]["state"]["message"]
    assert "3 trials failed: ValueError: unlucky" in message


@pytest.mark.parametrize(
    "program", [("-m", "regsweep", *RUN), ("-c", "import regsweep; regsweep.sweep_flow('study.toml', 'out')")]
)
def test_cancelling_in_prefect_stops_the_work_and_keeps_finished_trials(project, api, program):
    project.write_study(trials=5000, seconds=0.1)
    with project.study.open("a") as study:
        study.write(SECOND_TRAINER.format(alpha=2) + "seconds = 0.1\n")
    names = ["train mine on mine", "train second on mine"]
    with project.start_process(program=program) as process:
        project.wait_for_finished_trials()
        (run,) = api.list_flow_runs("RUNNING")
        wait_until(lambda: [api.get_task_states(run).get(name) for name in names] == ["Running"] * 2)
        api.cancel_flow_run(run)
        assert process.wait(120) == 1
    assert "cancelled in Prefect" in project.log.read_text()
    assert api.list_flow_runs()[-1]["state_name"] == "Cancelled"
    wait_until(lambda: [api.get_task_states(run)[name] for name in names] == ["Cancelled"] * 2)
    finished_count = (regsweep.open_results(project.output_directory).status == Status.OK).sum()
    assert 0 < finished_count == project.run("--dry-run")["reused"] < 15_000


@pytest.mark.parametrize(
    ("target", "task_name"),
    [
        ("regsweep.tasks._format_counts", "train mine on mine"),
        ("regsweep_pipeline.execution.journal_buffer.JournalBuffer.flush", "train mine on mine"),
        ("regsweep.stages.Run.write_report", "report"),
    ],
)
def test_an_exception_in_a_task_fails_the_flow_and_the_command(project, api, target, task_name):
    script = f"""
from unittest import mock
import regsweep.cli
with mock.patch("{target}", side_effect=ZeroDivisionError("injected")):
    regsweep.cli.main()
"""
    completed = project.run_command(*RUN, program=("-c", script))
    assert (completed.returncode, "ZeroDivisionError: injected" in completed.stderr) == (1, True)
    run = api.list_flow_runs()[-1]
    assert (run["state_type"], "injected" in run["state"]["message"]) == ("FAILED", True)
    wait_until(lambda: api.get_task_runs(run).get(task_name, {}).get("state_type") == "FAILED")


def test_a_shift_exits_3_and_emits_an_event(project, api):
    page = (Path(__file__).parents[2] / "docs/scheduling.md").read_text()
    trigger = json.loads(page.split("```json")[1].split("```")[0])
    api.post_json("automations/", name="alert", trigger=trigger, actions=[{"type": "do-nothing"}])
    project.write_study(trials=20)
    project.run("--no-prefect")
    project.write_table(noise=3)
    assert project.run("--diff", status=3)["diff"] == "shift"
    run = api.list_flow_runs()[-1]
    assert run["state_name"] == "Shifted"
    assert "data" in api.get_artifacts(run)["diff"]
    (event,) = wait_until(lambda: api.list_events("regsweep.results.shifted"))
    assert event["resource"]["prefect.resource.id"] == "regsweep.study.study"
    wait_until(lambda: api.list_events("prefect.automation.triggered"))


def test_no_data_object_or_credential_reaches_prefect(project, api, server):
    project.run_python("""
import pandas, regsweep
from contextlib import closing
from regsweep_pipeline.cluster.connection import ClusterManager
from sklearn.linear_model import Ridge

class Local(Ridge): pass

frame = pandas.read_csv("table.csv").assign(s3cr3t_column=lambda frame: frame.x ** 2)
study = {"name": "private", "trials": 2, "trainers": {"local": {"use": Local}},
         "datasets": {"frame": {"source": frame, "target": "y"}}}
with closing(ClusterManager()) as cluster:
    results = regsweep.sweep_flow(study, "memory://me:s3cr3t-word@bucket/out", cluster=cluster.connect())
assert results.test_mse.count() == 2

study["datasets"]["frame"]["source"] = "http://me:s3cr3t-word@127.0.0.1:9/table.csv?token=s3cr3t-token"
assert regsweep.sweep_flow.with_options(name="mine")(study, "out", return_state=True).is_failed()
""")
    first, second = api.list_flow_runs()[-2:]
    parameters = {name: first["parameters"][name] for name in ("study", "out", "cluster")}
    assert parameters == {"study": "private", "out": "memory://bucket/out", "cluster": "Client"}
    assert "127.0.0.1:9/table.csv" in second["state"]["message"]
    wait_until(lambda: api.get_task_states(second) == {"plan": "Failed"})
    for file in (*server.log_path.parent.glob("prefect.db*"), *project.directory.glob("prefect/storage/*")):
        assert b"s3cr3t" not in file.read_bytes()


def test_a_run_inside_a_users_flow_is_its_subflow(project, api):
    project.run_python("""
import prefect, regsweep

@prefect.flow
def outer():
    regsweep.run("study.toml", "out")

outer()
""")
    outer, inner = api.list_flow_runs()[-2:]
    assert (outer["state_type"], inner["state_type"]) == ("COMPLETED", "COMPLETED")
    assert inner["parent_task_run_id"]


@pytest.mark.parametrize("call", ["run", "sweep_flow"])
def test_a_bare_script_or_a_notebook_keeps_its_process_state(project, call):
    completed = project.run_python(f"""
import asyncio, logging, os, signal, sys
import psutil, regsweep

def get_process_state():
    root = logging.getLogger()
    return dict(os.environ), list(root.handlers), root.level, logging.raiseExceptions, signal.getsignal(15)

async def run_notebook_cell(out):
    return regsweep.{call}("study.toml", out)

logging.basicConfig(filename="mine.log", filemode="w")
import sklearn  # which sets variables of its own
before = get_process_state()
for out in ("first", "second"):
    assert asyncio.run(run_notebook_cell(out)).test_mse.count() == 6
    assert get_process_state() == before, set(os.environ) ^ set(before[0])
    assert not psutil.Process().children()
assert "prefect.server.api.server" not in sys.modules  # which has the ephemeral server
logging.warning("still mine")
""")
    assert all(line.startswith(("study: ", "Preprocessing: ")) for line in completed.stderr.splitlines()), (
        completed.stderr
    )
    assert (project.directory / "mine.log").read_text() == "WARNING:root:still mine\n"


def test_two_first_runs_at_once_share_nothing(project):
    with ExitStack() as stack:
        processes = [
            stack.enter_context(project.start_process("run", "study.toml", "--out", out)) for out in "ab"
        ]
        assert [process.wait(300) for process in processes] == [0, 0]
    assert not any("Prefect" in log.read_text() for log in project.directory.glob("log-*"))


def test_a_dead_api_costs_only_the_record(project):
    profiles = project.directory / "profiles.toml"
    profiles.write_text(
        'active = "old"\n[profiles.old]\nPREFECT_API_URL = "http://me:s3cr3t@127.0.0.1:9/api"'
    )
    project.environment["PREFECT_PROFILES_PATH"] = str(profiles)
    assert project.run()["computed"] == 6
    assert "The Prefect API at http://127.0.0.1:9/api cannot be reached" in project.log.read_text()

    project.run_python("""
import pytest, regsweep
with pytest.raises(regsweep.RunError, match="cannot be reached"):
    regsweep.sweep_flow("study.toml", "out")
""")


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_server_lost_mid_run_costs_only_the_record(project, signal_number):
    project.write_study(trials=40, seconds=0.3)
    with closing(PrefectServer.start_temporary()) as server:
        api = project.configure_prefect_api(server.address, server.password)
        with project.start_process("run", "study.toml", "--out", "out", "--json") as process:
            (run,) = wait_until(lambda: api.list_flow_runs("RUNNING"))
            wait_until(lambda: api.get_artifacts(run))
            server._child.process.send_signal(signal_number)
            stdout, _ = process.communicate(timeout=300)
    assert (process.returncode, json.loads(stdout)["computed"]) == (0, 80)
    stderr = project.log.read_text()
    assert "Prefect's server was lost" in stderr
    assert "Traceback" not in stderr
