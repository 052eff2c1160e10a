"""Pooling, the positive class, direction, NaN reasons and tuning by the primary metric."""

import functools
import math

import numpy as np
import pytest
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

from regsweep_pipeline.errors import InputError
from regsweep_pipeline.evaluation.splits import prepare_splits
from regsweep_pipeline.evaluation.trial import score_metric
from regsweep_pipeline.status import Status
from regsweep_pipeline.study.metrics import resolve_metric
from tests.pipeline.evaluation.in_process import evaluate_study, make_table, plan_study


def make_function(name):
    def function(y_true, y_pred):
        return 0.0

    function.__name__ = name
    return function


def test_ranking_metrics_are_averaged_over_folds_and_the_others_are_pooled():
    table = make_table(row_count=103, frequencies=[81 / 103, 22 / 103])
    dataset = {"source": table, "split": {"kind": "kfold", "folds": 5}}
    assert evaluate_study(dataset, DummyClassifier, metrics=["roc_auc"])["roc_auc"] == 0.5

    actual = evaluate_study(dataset, GaussianNB, metrics=["roc_auc", "f1_macro", "neg_log_loss"])
    y_true = table.y.to_numpy()[np.concatenate([test for _, test in actual.folds])]
    predictions = actual.result.predictions
    assert actual["roc_auc"] == pytest.approx(actual["fold_roc_auc"].mean())
    y_pred = np.array(["ill", "well"])[predictions.y_pred]
    assert actual["f1_macro"] == pytest.approx(metrics.f1_score(y_true, y_pred, average="macro"))
    assert actual["neg_log_loss"] == pytest.approx(-metrics.log_loss(y_true, predictions.y_proba))


def test_a_ranking_metric_is_refused_where_a_fold_cannot_define_it():
    dataset = {"source": make_table(row_count=20), "split": "loo"}
    with pytest.raises(InputError, match=r'"roc_auc" is computed per fold.* leave-one-out'):
        plan_study(dataset, GaussianNB, metrics=["roc_auc"])
    assert np.isfinite(
        evaluate_study(dataset, GaussianNB, metrics=["neg_log_loss"])["fold_neg_log_loss"]
    ).all()

    table = make_table()
    table["site"] = np.where(table.y == "ill", table.index % 2, table.index % 6)
    with pytest.raises(InputError, match='of trial 0 has no test row of class "ill"'):
        plan_study({"source": table, "groups": "site"}, GaussianNB, metrics=["roc_auc"])


@pytest.mark.parametrize(("constant", "expected"), [(1, 1.0), (2, 0.0)])
def test_the_default_positive_class_is_the_label_1(constant, expected):
    model = DummyClassifier(strategy="constant", constant=constant)
    actual = evaluate_study(make_table((1, 2)), model, metrics=["recall", metrics.recall_score])
    assert actual["recall"] == actual["recall_score"] == expected
    assert 'data: the positive class is "1".' in actual.grid.notes


@pytest.mark.parametrize("metric", ["f1", "average_precision", "positive_likelihood_ratio", metrics.f1_score])
def test_a_metric_that_needs_a_positive_class_is_refused_without_one(metric):
    with pytest.raises(InputError, match='Set `positive_class` on the dataset to "ill" or "well"'):
        plan_study(make_table(), GaussianNB, metrics=[metric])


def test_scorers_and_functions_get_the_output_that_they_declare():
    def mean_probability(y_true, y_proba):
        return y_proba[y_true == "well"].mean()

    custom = [
        metrics.make_scorer(metrics.fbeta_score, beta=1, pos_label="well"),
        functools.partial(metrics.jaccard_score, average="macro"),
        metrics.roc_auc_score,
        metrics.log_loss,
        mean_probability,
        lambda estimator, X, y: estimator.score(X, y),
    ]
    table = make_table()
    actual = evaluate_study(table, LogisticRegression, metrics=custom)
    dataset = {"source": table, "positive_class": "well"}
    expected = evaluate_study(
        dataset, LogisticRegression, metrics=["f1", "jaccard_macro", "roc_auc", "neg_log_loss"]
    )
    assert actual["fbeta_score"] == expected["f1"]
    assert actual["jaccard_score"] == expected["jaccard_macro"]
    assert actual["roc_auc_score"] == expected["roc_auc"]
    assert actual["log_loss"] == -expected["neg_log_loss"]
    assert actual["mean_probability"] > 0.6
    assert actual["lambda"] == pytest.approx(1 - actual["test_error"])
    assert actual["baseline_lambda"] == pytest.approx(1 - actual["baseline_error"])


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("neg_brier_score", True),
        ("sklearn.metrics:mean_poisson_deviance", False),
        ("sklearn.metrics:brier_score_loss", False),
        ("sklearn.metrics:mean_tweedie_deviance", False),
        ("sklearn.metrics:cohen_kappa_score", True),
        (metrics.make_scorer(metrics.max_error, greater_is_better=False), True),
        (make_function("mean_poisson_deviance"), False),
        (make_function("brier_score"), False),
        (make_function("pinball_loss"), False),
        (make_function("neg_weighted_error"), True),
        (make_function("rmse"), None),
        (make_function("brier"), None),
        ({"use": make_function("rmse"), "greater_is_better": False}, False),
    ],
)
def test_direction_comes_from_scikit_learn_or_a_declaration(entry, expected, tmp_path):
    assert resolve_metric(entry, tmp_path).greater_is_better is expected


@pytest.mark.parametrize(
    ("name", "expected"), [("f1", (0, 1)), ("r2", (-math.inf, 1)), ("neg_log_loss", (-math.inf, 0))]
)
def test_scorers_have_a_range(name, expected, tmp_path):
    assert resolve_metric(name, tmp_path).value_range == expected


def test_the_primary_metric_needs_a_direction_and_must_apply_to_the_dataset():
    table, cost = make_table(), make_function("cost")
    with pytest.raises(InputError, match='cannot rank by "cost", whose direction is unknown'):
        plan_study(table, GaussianNB, metrics=[cost], primary_metric="cost")
    grid = plan_study(table, GaussianNB, metrics=[cost, "roc_auc", "accuracy"])
    assert grid.primary_metrics == {"data": "roc_auc"}
    assert any('not ranked by "cost"' in note for note in grid.notes)
    for requested in ("test_error", "f1_macro"):
        grid = plan_study(table, GaussianNB, metrics=["roc_auc"], primary_metric=requested)
        assert grid.primary_metrics == {"data": requested}


def test_a_metric_that_the_model_cannot_supply_is_nan_with_the_reason():
    def broken_error(y_true, y_pred):
        raise KeyError("typo")

    actual = evaluate_study(make_table(), LinearSVC, metrics=["neg_log_loss", "roc_auc", broken_error])
    assert actual.result.status is Status.OK
    assert np.isnan([actual["neg_log_loss"], actual["broken_error"]]).all()
    assert actual["roc_auc"] > 0.7
    assert actual.nan_reasons["neg_log_loss"] == "the model supplies no predict_proba"
    assert actual.nan_reasons["broken_error"].startswith("KeyError: 'typo'")


def test_scoring_stored_predictions_reproduces_the_trial():
    actual = evaluate_study(make_table(), "sbllm", metrics=["roc_auc"])
    group = actual.grid.groups[0]
    splits = prepare_splits(group.dataset.data, 0, 0)
    values, reason = score_metric(group.metrics[0].load_scorer(), splits, actual.result.predictions)
    assert (values, reason) == (pytest.approx(actual.result.row[-len(values) :], 0, 0, nan_ok=True), "")


def test_choose_selects_by_the_primary_metric():
    table = make_table(row_count=600, frequencies=[0.96, 0.04])
    trainer = {"use": LogisticRegression, "class_weight": {"choose": [None, "balanced"]}}
    actual = evaluate_study(table, trainer, metrics=["balanced_accuracy"])
    by_error = evaluate_study(table, trainer, metrics=["balanced_accuracy"], primary_metric="test_error")
    assert (actual["choice"].tolist(), by_error["choice"].tolist()) == ([1, 1, 1], [0, 0, 0])
    assert actual["balanced_accuracy"] > 0.75 > 0.65 > by_error["balanced_accuracy"]
    assert actual.grid.keys != by_error.grid.keys
    assert plan_study(table, GaussianNB, metrics=["roc_auc"]).keys == plan_study(table, GaussianNB).keys


def test_choose_minimizes_a_loss_and_skips_inner_folds_that_lack_a_class():
    trainer = {"use": LogisticRegression, "alpha": {"choose": [1, 1e6]}}
    assert evaluate_study(make_table(), trainer, metrics=[metrics.log_loss])["choice"].tolist() == [0, 0, 0]
    rare = make_table(frequencies=[0.95, 0.05])  # 4 training rows of one class, for 5 inner folds
    trainer = {"use": DummyClassifier, "strategy": {"choose": ["prior", "uniform"]}}
    assert evaluate_study(rare, trainer, metrics=["roc_auc"])["choice"].tolist() == [0, 0, 0]


def test_a_tuned_model_must_supply_the_primary_metric():
    with pytest.raises(InputError, match='primary metric "neg_log_loss", but has no predict_proba'):
        plan_study(make_table(), {"use": LinearSVC, "tol": {"choose": [0.1, 0.01]}}, metrics=["neg_log_loss"])
