"""A trial that raises, hangs, crashes or exhausts memory fails without affecting others."""

from collections import Counter

import numpy as np

from regsweep_pipeline.status import Status

MESSAGES = {
    "raise": "ZeroDivisionError: division by zero (model.py, line ",
    "exit": "SystemExit: 4",
    "os._exit": "Crash: the process exited with status 5",
    "segfault": "Crash: the process was terminated by SIGSEGV",
    "SIGKILL": "Crash: the process was terminated by SIGKILL",
    "hang": "TimeoutError: the trial exceeded the timeout of 3 s",
    "hold the GIL": "TimeoutError: the trial exceeded the timeout of 3 s",
    "spawn and hang": "TimeoutError: the trial exceeded the timeout of 3 s",
}


def get_failure_messages(fault_project):
    """Check the scores, and return the message of each trial that has none."""
    results = fault_project.check_results(complete=False)
    assert np.isin(results.status, [Status.OK, Status.FAILED]).all()
    failed = map(tuple, np.argwhere(results.status.values == Status.FAILED).tolist())
    return {key: results.attrs["failures"][results.failure.values[key]]["message"] for key in failed}


def test_trials_that_raise_hang_or_crash_fail_in_isolation_and_are_retried(fault_project):
    faults = {(1 + index, 10 + 2 * index): fault for index, fault in enumerate(MESSAGES)}
    fault_project.write_study(trials=30, extra="timeout = 3")
    fault_project.set_model_behavior(faults=faults)
    counts = fault_project.run(status=1)
    assert (counts["computed"], counts["failed"]) == (300, len(faults))
    messages = get_failure_messages(fault_project)
    assert messages.keys() == faults.keys()
    for key, fault in faults.items():
        assert messages[key].startswith(MESSAGES[fault])
    assert "3 trials failed: TimeoutError" in fault_project.stderr
    assert (
        max(Counter(call.trial for call in fault_project.read_calls()).values()) > 1
    )  # the failed trials shared batches with others
    fault_project.check_no_processes_remain()

    fault_project.set_model_behavior()
    fault_project.clear_calls()
    fault_project.run()
    assert sorted(call.trial for call in fault_project.read_calls()) == sorted(faults)
    fault_project.check_results()


def test_a_trial_over_the_memory_limit_fails_and_leaks_fail_no_other_trial(fault_project):
    fault_project.write_study(trials=10, extra='memory_limit = "500MiB"')
    fault_project.set_model_behavior(
        faults={(number, 5): "leak" for number in range(4)} | {(5, 8): "fill memory"}
    )
    fault_project.run("--workers", 1, status=1)
    assert get_failure_messages(fault_project) == {
        (5, 8): "MemoryError: the trial exceeded the memory_limit of 500.00 MiB"
    }


def test_a_trial_that_exhausts_its_worker_fails_and_the_worker_survives(fault_project):
    fault_project.set_model_behavior(faults={(5, 1): "fill memory"})
    fault_project.start_scheduler()
    worker = fault_project.start_worker("--memory-limit", "600MB")
    fault_project.run("--cluster", fault_project.address, status=1)
    ((key, message),) = get_failure_messages(fault_project).items()
    assert key == (5, 1)
    assert message.startswith("MemoryError: the trial exhausted its worker's")
    assert worker.poll() is None


def test_a_trainer_whose_first_trials_all_fail_is_stopped_early_and_others_continue(fault_project):
    fault_project.write_study(trials=100)
    fault_project.study.write_text(
        fault_project.study.read_text() + '[trainers.ridge]\nuse = "sklearn.linear_model:Ridge"\n'
    )
    fault_project.set_model_behavior(faults={"all": "raise"})
    counts = fault_project.run(status=1)
    assert 'The trainer "mine" was stopped early' in fault_project.stderr
    assert "ZeroDivisionError: division by zero" in fault_project.stderr
    assert 10 <= len(fault_project.read_calls("began")) == counts["failed"] < 100
    assert counts["computed"] - counts["failed"] == 100
    assert counts["pending"] == 1000 - counts["failed"]


def test_one_bad_setting_does_not_stop_its_trainer(fault_project):
    fault_project.write_study(trials=20)
    fault_project.set_model_behavior(faults={(0, trial): "raise" for trial in range(20)})
    fault_project.run(status=1)
    assert get_failure_messages(fault_project).keys() == {(0, trial) for trial in range(20)}
