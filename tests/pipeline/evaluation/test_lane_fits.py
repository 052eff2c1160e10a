"""Trials whose fits share a vector give the results of independent trials, and keep their own failures."""

from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

from regsweep_core.backprop import lanes
from regsweep_core.backprop.trainer import BackpropTrainer
from regsweep_core.simd.cpu import LANES
from regsweep_pipeline.evaluation import lane_fits
from regsweep_pipeline.evaluation.fitting import Fitter
from regsweep_pipeline.evaluation.splits import prepare_splits
from regsweep_pipeline.evaluation.trial import SCALARS, TrialRunner
from regsweep_pipeline.status import Status
from tests.pipeline.evaluation.in_process import evaluate_study, make_table, plan_study
from tests.pipeline.project import drop_timings

FIT_SECONDS = SCALARS.index("fit_seconds")
SMALL = {"use": "backprop", "hidden_units": 3, "max_epochs": 20}


class Batch:
    """Every setting of a study on three trials, run through a scheduler."""

    def __init__(self, trainer, labels=("ill", "well"), **options):
        grid = plan_study(make_table(labels, row_count=40), SMALL | trainer, **options)
        group, self.data = grid.groups[0], grid.datasets[0].data
        self.runner = TrialRunner(
            group.fit_spec.make_fitter(group.trainer.trainer, self.data), group.outputs, {}
        )
        self.entries = [(setting, trial) for trial in range(3) for setting in group.settings]

    def get_splits(self, trial):
        return prepare_splits(self.data, 0, trial)

    def run_trials(self, timeout=None, budget_seconds=np.inf):
        scheduler = lane_fits.LaneScheduler(
            self.runner, self.get_splits, timeout, lambda _: None, lambda _: None
        )
        return scheduler.run_trials(self.entries, budget_seconds, 2**30)

    def assert_equals_independent_trial(self, member):
        setting, trial = self.entries[member.offset]
        expected = self.runner.run_trial(setting, self.get_splits(trial))
        assert member.outcome.status == expected.status
        np.testing.assert_array_equal(*(np.delete(r.row, FIT_SECONDS) for r in (member.outcome, expected)))


@pytest.fixture
def kernel_calls(monkeypatch):
    """The number of busy lanes in each kernel call. The scheduler's clock counts the epochs that they ran."""
    run_epochs, calls = lanes.run_epochs, SimpleNamespace(lane_counts=[], epochs=0)

    def record_call(fits, *arguments):
        calls.lane_counts.append(sum(not state["stop"] for _, state in fits))
        calls.epochs += (epochs := run_epochs(fits, *arguments))
        return epochs

    monkeypatch.setattr(lanes, "run_epochs", record_call)
    for module in ("lane_fits", "trial"):
        clock = SimpleNamespace(perf_counter=lambda: float(calls.epochs))
        monkeypatch.setattr(f"regsweep_pipeline.evaluation.{module}.time", clock)
    return calls


def test_trials_in_lanes_equal_independent_trials(kernel_calls):
    batch = Batch({"hidden_units": [3, 40], "learning_rate": [0.01, 1e3]}, labels=None, curves=True)
    members = batch.run_trials()
    assert max(kernel_calls.lane_counts) == LANES
    assert [member.offset for member in members] == list(range(12))
    assert {member.outcome.status for member in members} == {Status.OK, Status.DIVERGED}
    for member in members:
        batch.assert_equals_independent_trial(member)


def test_fit_seconds_are_shares_that_sum_to_the_training_time(kernel_calls):
    members = Batch({"max_epochs": [5, 50]}).run_trials()
    seconds = [member.outcome.row[FIT_SECONDS] for member in members]
    assert sum(seconds) == pytest.approx(kernel_calls.epochs)
    assert seconds == pytest.approx([member.seconds for member in members])
    assert max(seconds[::2]) < min(seconds[1::2])


def test_a_timeout_ends_only_the_slow_trials(kernel_calls):
    batch = Batch({"max_epochs": [5, 10**9], "min_change": 0, "mse_goal": 0}, curves=True)
    members = batch.run_trials(timeout=100)
    assert all(str(member.outcome) == "the trial exceeded the timeout of 100 s" for member in members[1::2])
    for member in members[::2]:
        batch.assert_equals_independent_trial(member)


def test_no_trial_starts_after_the_budget(kernel_calls):
    members = Batch({"weight_decay": [0, 0.1, 0.2]}).run_trials(budget_seconds=10)
    assert 1 < len(members) < 9
    assert all(member.outcome.status == Status.OK for member in members)


def test_an_error_in_a_fit_is_charged_to_its_trial(monkeypatch):
    def check_params(_, params, shape):
        if params["weight_decay"] == 0.1:
            raise MemoryError

    batch = Batch({"weight_decay": [0, 0.1, 0.2]})
    monkeypatch.setattr(BackpropTrainer, "check_params", check_params)
    first, failed = batch.run_trials()  # the driver resubmits the trials that did not start
    batch.assert_equals_independent_trial(first)
    assert isinstance(failed.outcome, MemoryError)


def test_an_error_in_one_trials_splits_fails_only_its_settings():
    batch = Batch({})
    batch.get_splits = lambda trial: prepare_splits(batch.data, 0, trial) if trial != 1 else 1 / 0
    first, failed, last = batch.run_trials()
    assert isinstance(failed.outcome, ZeroDivisionError)
    for member in (first, last):
        batch.assert_equals_independent_trial(member)


def test_inner_tuning_fills_the_lanes_and_selects_the_same_candidates(kernel_calls, monkeypatch):
    trainer = SMALL | {"weight_decay": {"choose": [3, 0, -0.5, 0.5]}}
    rows = [evaluate_study(make_table(), trainer).result.row]
    assert max(kernel_calls.lane_counts) == LANES
    monkeypatch.setattr(Fitter, "can_use_lanes", lambda *_: False)
    rows.append(evaluate_study(make_table(), trainer).result.row)
    np.testing.assert_array_equal(*(np.delete(row, FIT_SECONDS) for row in rows))


@pytest.mark.system
def test_an_extended_study_equals_a_fresh_one_and_an_endless_fit_times_out(project):
    def make_study(weight_decay, **params):
        trainer = SMALL | {"weight_decay": weight_decay} | params
        dataset = {"source": make_table(), "target": "y", "split": {"kind": "kfold", "folds": 3}}
        return {"trials": 4, "timeout": 2, "datasets": {"data": dataset}, "trainers": {"small": trainer}}

    project.run(make_study([0.1]))
    assert project.run(make_study([0, 0.1, -0.1])).computed == 8
    extended = project.open_results().load()
    project.run(make_study([0, 0.1, -0.1]), fresh=True)
    xr.testing.assert_equal(drop_timings(extended), drop_timings(project.open_results()))

    project.run(make_study(0, max_epochs=[5, 10**12], min_change=0, mse_goal=0) | {"trials": 1}, fresh=True)
    results = project.open_results()
    assert results.status.values.ravel().tolist() == [Status.OK, Status.FAILED]
    assert "timeout of 2 s" in results.attrs["failures"][0]["message"]
