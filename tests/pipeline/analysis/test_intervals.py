import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.pipeline.analysis.snapshots import add_baseline, add_metric, make_single_trainer_snapshot

PROTOCOLS = [("fresh", 1), ("holdout", 1), ("fixed", 1), ("kfold", 5), ("loo", 9), ("forward", 4)]


def draw_scores(trial_count, fold_count):
    return np.random.default_rng(0).uniform(0.2, 0.4, (1, trial_count, fold_count))


def get_limits(ds, metric=None):
    summary = ds.sweep.summary(metric).squeeze()
    return float(summary["low"]), float(summary["high"])


def test_interval_of_a_mean_far_from_its_bounds_approaches_the_t_interval():
    scores = draw_scores(400, 1)
    ds = make_single_trainer_snapshot(scores, split="fresh", sizes=(100, 1000))
    expected = stats.ttest_1samp(scores.ravel(), 0).confidence_interval()
    assert get_limits(ds) == pytest.approx(tuple(expected), abs=1e-4)


@pytest.mark.parametrize("error_count", [0, 5, 150])
def test_equal_fold_errors_get_wilsons_interval_over_the_test_rows(error_count):
    ds = make_single_trainer_snapshot(np.full((1, 3, 5), error_count / 150))
    expected = stats.binomtest(error_count, 150).proportion_ci(method="wilson")
    assert get_limits(ds) == pytest.approx(tuple(expected), abs=1e-3)


def test_perfect_recall_is_as_uncertain_as_the_smallest_class_is_small():
    ds = add_baseline(make_single_trainer_snapshot(np.zeros((1, 3, 5)), n_outputs=2), 10 / 150)
    ds = add_metric(ds, "recall", 1 - ds.fold_score, greater_is_better=1, valid_min=0, valid_max=1)
    low, high = get_limits(ds, "recall")
    assert 0.4 < low < stats.binomtest(10, 10).proportion_ci().low
    assert high == pytest.approx(1)


def test_mse_interval_is_skewed_away_from_zero():
    scores = draw_scores(8, 5) ** 4
    mean = scores.mean()
    relative_width = stats.t.ppf(0.975, 39) * np.sqrt(2.4 * scores.var(ddof=1) / 5) / mean
    expected = mean * np.exp(-relative_width), mean * (1 + relative_width + 2 * relative_width**2)
    assert get_limits(make_single_trainer_snapshot(scores, task="regression")) == pytest.approx(expected)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(("split", "fold_count"), PROTOCOLS[1:])
def test_repeating_one_trial_does_not_collapse_the_interval(split, fold_count, task):
    few, many = (
        make_single_trainer_snapshot(draw_scores(1, fold_count).repeat(count, 1), split=split, task=task)
        for count in (10, 3000)
    )
    assert np.ptp(get_limits(many)) > 0.7 * np.ptp(get_limits(few)) > 0.01


@pytest.mark.parametrize(
    ("transform", "attrs", "value_range"),
    [
        (lambda x: x, {"greater_is_better": 0}, (0, np.inf)),
        (lambda x: 1 - x, {"greater_is_better": 1}, (0, 1)),
        (lambda x: -x, {"greater_is_better": 1, "valid_max": 0}, (-np.inf, 0)),
        (lambda x: 1 - 3 * x, {"greater_is_better": 1, "valid_max": 1}, (-np.inf, 1)),
        (lambda x: 1 - 2 * x, {"greater_is_better": 1, "valid_min": -1, "valid_max": 1}, (-1, 1)),
    ],
)
@settings(max_examples=12)
@given(st.lists(st.sampled_from([0.001, 0.01, 0.9]), min_size=5, max_size=5))
def test_interval_has_a_width_and_stays_inside_the_range(transform, attrs, value_range, scores):
    ds = make_single_trainer_snapshot([[scores]])
    ds = add_metric(ds, "extra", transform(ds.fold_score), **attrs)
    low, high = get_limits(ds, "extra")
    assert value_range[0] <= low < ds.extra.item() < high <= value_range[1]


def test_training_subsample_does_not_inflate_the_variance():
    scores = draw_scores(8, 1)
    subsampled = make_single_trainer_snapshot(scores, split="holdout", sizes=(15, 30), n_rows=150)
    assert get_limits(subsampled) == get_limits(make_single_trainer_snapshot(scores, split="holdout"))


def test_held_out_metric_without_fold_scores_has_no_interval():
    ds = make_single_trainer_snapshot(draw_scores(8, 5))
    assert np.isnan(get_limits(ds, "test_mse")).all()


def test_training_metric_gets_the_t_interval_over_trials():
    ds = make_single_trainer_snapshot(draw_scores(8, 5))
    expected = stats.ttest_1samp(ds.train_error.values.ravel(), 0).confidence_interval()
    assert get_limits(ds, "train") == pytest.approx(tuple(expected))
