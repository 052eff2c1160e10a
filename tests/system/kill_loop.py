"""Kill the driver repeatedly, and check the durability guarantees after each kill."""

import os
import random
import time

from regsweep_pipeline.storage.store import Store
from tests.system.fault_injection import SETTING_COUNT

KILL_COUNT = int(os.environ.get("REGSWEEP_TEST_KILLS", 5))
SECONDS_PER_FIT, CORE_COUNT = 0.05, 2
MAX_LOST_FITS = 4 * CORE_COUNT / SECONDS_PER_FIT  # four seconds of work
STAGES = ("training", "publishing", "reporting", "training", "starting")


def kill_and_resume(project, list_staged_paths):
    """Kill the driver in each of `STAGES` in turn. `list_staged_paths` lists partly written snapshots."""
    generator, store = random.Random(0), Store(project.output_directory)
    checked_runs, trial_count, lost_counts = set(), 0, []
    project.set_model_behavior(seconds=SECONDS_PER_FIT)
    while len(lost_counts) < KILL_COUNT:
        stored_before = project.get_stored_trials() if trial_count else set()
        stage = STAGES[len(lost_counts) % len(STAGES)]
        added_trial_count = 20 if stage == "training" else 2
        trial_count = max(trial_count, len(stored_before) // SETTING_COUNT + added_trial_count)
        project.write_study(trial_count)
        project.clear_calls()
        old_paths = set(list_staged_paths())
        has_stage_started, max_delay = {
            "starting": (lambda: True, 3),
            "training": (project.read_calls, 4),
            "publishing": (lambda old_paths=old_paths: set(list_staged_paths()) - old_paths, 0.15),
            "reporting": (lambda: set(store.list_runs()) - checked_runs, 0.3),
        }[stage]
        driver = project.launch_run(prefect=len(lost_counts) % 10 == 3)
        while not has_stage_started() and driver.poll() is None:
            time.sleep(0.01)
        time.sleep(generator.uniform(0, max_delay))
        driver.kill()
        assert driver.wait() in (0, -9), project.log.read_text()
        project.check_no_processes_remain()

        fitted, stored = [call.trial for call in project.read_calls()], project.get_stored_trials()
        assert stored_before <= stored, "a stored trial was lost"
        assert len(set(fitted) - stored_before) == len(fitted), "a trial was repeated"
        if driver.returncode:
            lost_counts.append(len(set(fitted) - stored))
        for run_id in set(store.list_runs()) - checked_runs:
            project.check_results(run_id)
            checked_runs.add(run_id)

    project.set_model_behavior()
    assert project.run()["reused"] == len(stored)
    project.check_results()
    print(
        f"{KILL_COUNT} kills lost at most {max(lost_counts)} fits each; "
        f"{len(checked_runs)} snapshots; {trial_count} trials"
    )
    assert max(lost_counts) <= MAX_LOST_FITS
