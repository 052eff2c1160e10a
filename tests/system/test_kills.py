"""SIGKILL of the driver. REGSWEEP_TEST_KILLS sets how many times."""

import os
import signal

import pytest

from regsweep_pipeline.status import Status
from regsweep_pipeline.storage.store import Store
from tests.flows.project import wait_until
from tests.system.fault_injection import is_running
from tests.system.kill_loop import KILL_COUNT, MAX_LOST_FITS, SECONDS_PER_FIT, kill_and_resume


@pytest.mark.timeout(180 * KILL_COUNT)
def test_kills_at_random_moments_lose_seconds_and_change_no_score(fault_project):
    def list_staged_snapshots():  # glob raises if a directory is removed during the scan
        return [
            directory
            for directory, _, names in os.walk(fault_project.output_directory / "journal")
            if "zarr.json" in names
        ]

    kill_and_resume(fault_project, list_staged_snapshots)
    assert not list(fault_project.output_directory.glob("journal/.unfinished*"))


def test_a_killed_fresh_run_resumes_and_keeps_the_earlier_run(fault_project):
    fault_project.write_study(trials=40)
    fault_project.run()
    fault_project.clear_calls()
    fault_project.set_model_behavior(seconds=SECONDS_PER_FIT)
    driver = fault_project.launch_run("--fresh")
    fault_project.wait_for_calls(count=MAX_LOST_FITS + 40)
    driver.kill()
    fault_project.check_no_processes_remain()
    stored = fault_project.get_stored_trials(fresh=True)
    assert 0 <= len(fault_project.read_calls()) - len(stored) <= MAX_LOST_FITS

    fault_project.clear_calls()
    fault_project.set_model_behavior()
    assert fault_project.run("--fresh")["computed"] == len(fault_project.read_calls()) == 400 - len(stored)
    assert stored.isdisjoint(call.trial for call in fault_project.read_calls())
    assert (
        len([fault_project.check_results(run) for run in Store(fault_project.output_directory).list_runs()])
        == 2
    )
    assert not fault_project.get_stored_trials(fresh=True)  # the next --fresh starts over


def test_a_kill_ends_trials_that_hang_and_their_children(fault_project):
    fault_project.set_model_behavior(faults={(0, 0): "hold the GIL", (1, 0): "spawn and hang"})
    driver = fault_project.launch_run()
    wait_until(lambda: {(0, 0), (1, 0)} <= {call.trial for call in fault_project.read_calls("began")})
    assert all(is_running(call.runner) for call in fault_project.read_calls("began"))
    driver.kill()
    fault_project.check_no_processes_remain()


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_unfinished_work_opens_with_status_pending(fault_project, signal_number):
    fault_project.write_study(trials=100)
    fault_project.set_model_behavior(seconds=SECONDS_PER_FIT)
    driver = fault_project.launch_run()
    wait_until(lambda: len(fault_project.get_stored_trials()) >= 30)
    driver.send_signal(signal_number)
    assert driver.wait() == (1 if signal_number == signal.SIGTERM else -signal_number)
    results = fault_project.check_results(complete=False)
    assert (results.status == Status.PENDING).sum() == 1000 - len(fault_project.get_stored_trials()) > 0
    assert fault_project.run_command("summary", "out").returncode == 0
    assert fault_project.run_command("report", "out", "--html", "partial.html").returncode == 0
