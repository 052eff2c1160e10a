"""A small version of `python -m tests.benchmarks.statistics`.

With 400 studies, a rate of 5% has a standard error of 1.1 points. The limits allow for that.
"""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import PredefinedSplit, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from tests.benchmarks.statistics.learners import METRICS
from tests.benchmarks.statistics.measurements import measure_alarms, measure_comparisons, measure_selection
from tests.benchmarks.statistics.studies import SPLITS, Scenario, assign_folds, draw_tables, score_tables

STUDY_COUNT, SEED = 400, 2


@pytest.mark.parametrize(
    ("learner", "estimator", "task"),
    [
        ("linear", LinearRegression(), "regression"),
        ("1-NN", KNeighborsClassifier(1), "classification"),
        ("5-NN", KNeighborsClassifier(5), "classification"),
        ("stump", DecisionTreeClassifier(max_depth=1), "classification"),
    ],
)
def test_simulated_fold_scores_equal_scikit_learns(learner, estimator, task):
    scenario = Scenario("5-fold", learner, 100, (0.7,), task=task)
    inputs, targets = draw_tables(scenario, 1, np.random.default_rng(0))
    folds = assign_folds(scenario, targets, 1, np.random.default_rng(1))[0, 0]
    scores = score_tables(scenario, inputs, targets, 1, np.random.default_rng(1))["fold"][0, 0, 0]
    first = "accuracy" if task == "classification" else "neg_mean_squared_error"
    scorers = {name: get_scorer(name) for name in (first, *METRICS[task][1:])}
    expected = cross_validate(
        estimator, inputs[0, 0].T, targets[0], cv=PredefinedSplit(folds), scoring=scorers
    )
    expected[f"test_{first}"] = (task == "classification") - expected[f"test_{first}"]
    np.testing.assert_allclose(
        scores.T[: len(scorers)], [expected[f"test_{name}"] for name in scorers], atol=1e-9
    )


@pytest.mark.parametrize("learner", ["1-NN", "tree"])
@pytest.mark.parametrize("split", SPLITS)
def test_default_test_and_interval_hold_their_levels(split, learner):
    scenario = Scenario(split, learner, 300 if split == "fixed 90%" else 80, (0.85, 0.85, 0.1), 5)
    for rates in measure_comparisons(scenario, STUDY_COUNT, SEED, [5]):
        assert rates["false_positives"] <= 0.08
        assert rates["coverage"] >= 0.92
        assert rates["power"] >= 0.15
        if (split, learner, rates["metric"]) == ("10-fold", "1-NN", "test_error"):
            assert rates["power"] >= 0.6
        if (split, learner, rates["metric"]) == ("leave-one-out", "1-NN", "test_error"):
            assert rates["corrected_t_false_positives"] > 0.1


def test_default_test_holds_its_level_for_a_stump_under_leave_one_out():
    scenario = Scenario("leave-one-out", "stump", 200, (0.7, 0.7, 0.45))
    for rates in measure_comparisons(scenario, STUDY_COUNT, SEED, [1]):
        assert rates["false_positives"] <= 0.07 < rates["corrected_t_false_positives"]
        assert rates["coverage"] >= 0.93


@pytest.mark.parametrize("split", ["10-fold", "holdout 30%", "fixed 30%"])
def test_selection_among_equal_settings_is_corrected(split):
    rates = measure_selection(Scenario(split, "1-NN", 100, (0.6,) * 22, 5), STUDY_COUNT, SEED)
    assert rates["bias"] < -0.08
    assert abs(rates["corrected_bias"]) <= 0.02
    assert rates["behind"] <= 0.07
    assert rates["friedman"] <= 0.08
    assert rates["uncorrected_friedman"] > 0.9


def test_diff_ignores_new_rows_and_detects_changed_ones():
    appended, resampled, flipped, shuffled = measure_alarms(
        Scenario("10-fold", "1-NN", 300, (), 5), 200, SEED
    ).values()
    assert max(appended, resampled) <= 0.03
    assert min(flipped, shuffled) >= 0.9
