import numpy as np
import pytest

from regsweep_pipeline.analysis.grid import ResultGrid
from regsweep_pipeline.analysis.leaders import compare_with_leader, format_baseline_notes, summarize_leaders
from regsweep_pipeline.analysis.summary import summarize_metric
from regsweep_pipeline.status import Status
from tests.pipeline.analysis.snapshots import (
    add_baseline,
    add_metric,
    make_single_trainer_snapshot,
    make_snapshot,
    set_status,
)

BASELINE_NOTE = "On iris, nothing beats a baseline that ignores the inputs"


def make_noisy_snapshot(true_errors, **metadata):
    noise = np.random.default_rng(0).normal(0, 0.05, (len(true_errors), 1, 10))
    return make_single_trainer_snapshot(
        np.reshape(true_errors, (-1, 1, 1)) + noise, sizes=(900, 100), **metadata
    )


def add_accuracy(ds):
    return add_metric(ds, "accuracy", 1 - ds.fold_score, greater_is_better=1, valid_min=0, valid_max=1)


@pytest.mark.parametrize("poor_settings", [[], [0.7] * 30])
def test_corrected_mean_of_equal_settings_is_their_true_error(poor_settings):
    best = make_noisy_snapshot([0.3] * 30 + poor_settings).sweep.best().squeeze()
    assert best["mean"] < 0.275
    assert best.corrected_mean == pytest.approx(0.3, abs=0.005)
    assert best.corrected_low == best["low"]
    assert best.corrected_high - best["high"] == pytest.approx(float(best.corrected_mean - best["mean"]))


@pytest.mark.parametrize("true_errors", [[0.3], [0.1] + [0.3] * 30])
def test_a_single_or_clearly_best_setting_is_not_corrected(true_errors):
    best = make_noisy_snapshot(true_errors).sweep.best().squeeze()
    assert best.corrected_mean == pytest.approx(best["mean"].item(), abs=1e-3)


def test_an_erratic_setting_does_not_inflate_the_corrected_mean():
    generator = np.random.default_rng(0)
    scores = generator.normal(1, 0.1, (4, 1, 10))
    expected = make_single_trainer_snapshot(scores[:3], task="regression").sweep.best().corrected_mean
    scores[3] = 100 * generator.lognormal(0, 2, 10)
    assert make_single_trainer_snapshot(scores, task="regression").sweep.best().corrected_mean == expected


def test_correction_lowers_a_metric_that_is_better_when_greater():
    ds = add_accuracy(make_noisy_snapshot([0.3] * 30))
    assert ds.sweep.best("accuracy").corrected_mean.item() == pytest.approx(
        1 - ds.sweep.best().corrected_mean.item()
    )


def test_selection_on_a_training_metric_is_not_corrected():
    best = make_noisy_snapshot([0.3] * 30).sweep.best("train").squeeze()
    assert best.corrected_mean == best["mean"]


def test_corrected_mean_is_nan_where_the_results_allow_no_test():
    assert np.isnan(make_noisy_snapshot([0.3] * 3).sweep.best("test_mse").corrected_mean).all()


def test_settings_with_fewer_trials_are_no_contenders():
    scores = np.random.default_rng(0).normal(0.3, 0.05, (5, 3, 10))
    ds = set_status(make_single_trainer_snapshot(scores), Status.FAILED, setting=slice(1, None), trial=0)
    assert ds.sweep.best().corrected_mean.item() == pytest.approx(scores[0].mean())


@pytest.mark.parametrize("metric", [None, "accuracy"])
def test_behind_is_corrected_for_all_pairs_and_follows_the_direction(metric):
    grid = ResultGrid(add_accuracy(make_noisy_snapshot([0.2, 0.21, 0.22, 0.5])))
    rows = compare_with_leader(grid, summarize_metric(grid, metric))
    assert rows["is_behind"].tolist() == [False, False, False, True]
    assert rows["p_adjusted"][3] == pytest.approx(6 * rows["p_value"][3])


@pytest.mark.parametrize(
    ("baseline_error", "notes"),
    [
        (0.6, []),
        (
            0.31,
            [f"{BASELINE_NOTE} (test error 31.00%) by more than chance."],
        ),
        (0.1, [f"{BASELINE_NOTE} (test error 10.00%)."]),
    ],
)
def test_leader_is_compared_with_the_baseline(baseline_error, notes):
    ds = add_baseline(make_noisy_snapshot([0.3, 0.3]), baseline_error)
    best = ds.sweep.best().squeeze()
    assert (best.baseline_mean, best.beats_baseline) == (pytest.approx(baseline_error), not notes)
    assert format_baseline_notes(summarize_leaders(ResultGrid(ds))) == notes


@pytest.mark.parametrize(("error", "expected"), [(0.5, False), (0.1, True)])
def test_guessing_does_not_beat_a_baseline_that_leave_one_out_makes_always_wrong(error, expected):
    scores = (np.arange(100) < 100 * error).reshape(1, 1, 100)
    ds = add_baseline(make_single_trainer_snapshot(scores, split="loo", sizes=(99, 1), n_outputs=2), 1.0)
    assert ds.sweep.best().beats_baseline.item() is expected


def test_snapshot_without_a_baseline_has_no_note():
    leaders = summarize_leaders(ResultGrid(make_snapshot()))
    assert leaders["baseline_mean"].isna().all()
    assert format_baseline_notes(leaders) == []
