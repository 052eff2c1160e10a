import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from regsweep_pipeline.execution.batching import Backlog, FailureTracker
from regsweep_pipeline.status import Status
from regsweep_pipeline.storage.records import INDEX_DTYPE, TrialRecords, make_failure_record


def make_records(settings, trials, costs):
    index = np.zeros(len(settings), INDEX_DTYPE)
    index["cell"], index["trial"] = settings, trials
    index["status"], index["seconds"] = Status.OK, costs[settings]
    return TrialRecords(index, np.zeros((len(index), 0)), {}, [], {})


@given(arrays(bool, (4, 12)), arrays(float, 4, elements=st.sampled_from([1e-4, 0.2, 5])), st.randoms())
def test_every_pending_trial_is_computed_once_despite_partial_results(pending, costs, random):
    backlog, computed_counts, in_flight = Backlog(pending, np.full(4, np.nan), 1), np.zeros((4, 12), int), []
    for step in range(10_000):
        if backlog.unsent_count and len(in_flight) < 3:
            in_flight.append(backlog.take_batch(1.0))
        elif in_flight:
            settings, trials = in_flight.pop(random.randrange(len(in_flight)))
            returned = slice(random.randint(0, len(settings)) if step < 40 else None)
            np.add.at(computed_counts, (settings[returned], trials[returned]), 1)
            backlog.record_result(settings, trials, make_records(settings[returned], trials[returned], costs))
        else:
            break
    np.testing.assert_array_equal(computed_counts, pending)


def test_long_trials_are_sent_first_and_short_ones_fill_a_batch():
    pending = np.ones((3, 1000), bool)
    pending[:, :100] = pending[1, 102:] = False
    backlog = Backlog(pending, np.array([0.01, 30.0, 0.01]), 1)
    assert [backlog.take_batch(1.0)[0].tolist() for _ in range(2)] == [[1], [1]]
    settings, trials = backlog.take_batch(1.0)
    assert len(settings) in (99, 100)
    assert trials.tolist() == sorted(trials)


def test_a_trainer_is_aborted_only_after_every_configuration_fails_with_one_error():
    tracker = FailureTracker(configuration_count=2, has_succeeded=False)
    for trial in range(20):
        tracker.add_records(0, make_failure_record(0, trial, f"ValueError: row {trial}", 0, {}))
    assert not tracker.should_abort
    tracker.add_records(0, make_failure_record(1, 0, "ValueError: row 7", 0, {}))
    assert tracker.should_abort
    tracker.add_records(0, make_records(np.array([1]), np.array([1]), np.ones(2)))
    assert not tracker.should_abort


def test_a_sharing_group_stays_in_one_batch_unless_cores_would_be_idle():
    def take_settings(split_count):
        backlog = Backlog(np.ones((6, 1), bool), np.full(6, np.nan), 1, [0, 0, 0, 0, None, None])
        return backlog.take_batch(1.0, split_count)[0].tolist()

    assert take_settings(1) == [0, 1, 2, 3]
    assert take_settings(2) == [0, 1]
