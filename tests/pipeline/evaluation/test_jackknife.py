import numpy as np
import pytest
from sklearn.metrics import recall_score
from sklearn.model_selection import LeaveOneOut, PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB

from regsweep_pipeline.evaluation.jackknife import iter_jackknife_masks

pytestmark = pytest.mark.system  # these run whole studies


def test_each_row_is_omitted_once_in_groups_of_equal_size():
    omitted = ~np.array(list(iter_jackknife_masks(100)))
    assert (omitted.sum(0) == 1).all()
    assert omitted.sum(1).tolist() == [5] * 20


def test_rows_of_one_group_are_omitted_together():
    groups = np.array([7, 3, 7, 9, 3, 9])
    assert sorted(groups[~mask].tolist() for mask in iter_jackknife_masks(6, groups)) == [
        [3, 3],
        [7, 7],
        [9, 9],
    ]


def test_ordered_rows_are_omitted_in_consecutive_blocks():
    masks = list(iter_jackknife_masks(60, in_order=True))
    assert np.flatnonzero(~masks[1]).tolist() == [3, 4, 5]


def test_one_row_has_no_jackknife():
    assert list(iter_jackknife_masks(1)) == []


def score_with_estimator(estimator, X, y):
    return estimator.score(X, y)


def run_jackknife_study(project, split):
    """Return the results of naive Bayes on one table, with the table."""
    inputs = np.random.default_rng(0).normal(size=(60, 2))
    labels = (inputs.sum(1) + np.random.default_rng(1).normal(size=60) > 0).astype(int)
    study = {
        "trials": 2,
        "metrics": ["recall", score_with_estimator],
        "datasets": {"table": {"source": (inputs, labels), "split": split, "scale": "none"}},
        "trainers": {"bayes": {"use": "sklearn.naive_bayes:GaussianNB"}},
    }
    project.run(study)
    return project.open_results().squeeze(["dataset", "trainer", "setting"]), inputs, labels


def test_single_test_set_has_jackknife_scores_of_every_metric(project):
    ds, inputs, labels = run_jackknife_study(project, PredefinedSplit([-1] * 20 + [0] * 40))
    y_true, y_pred = labels[20:], GaussianNB().fit(inputs[:20], labels[:20]).predict(inputs[20:])
    masks = list(iter_jackknife_masks(40))
    errors = np.array([np.mean(y_true[mask] != y_pred[mask]) for mask in masks])
    np.testing.assert_allclose(ds.jackknife_score, errors)
    np.testing.assert_allclose(ds.jackknife_score_with_estimator, 1 - errors)
    np.testing.assert_allclose(
        ds.jackknife_recall, [recall_score(y_true[mask], y_pred[mask]) for mask in masks]
    )
    assert np.isfinite(ds.sweep.summary("recall")["low"])


def test_leave_one_out_has_jackknife_scores_of_pooled_metrics(project):
    ds, inputs, labels = run_jackknife_study(project, "loo")
    y_pred = cross_val_predict(GaussianNB(), inputs, labels, cv=LeaveOneOut())
    expected = [recall_score(labels[mask], y_pred[mask]) for mask in iter_jackknife_masks(60)]
    np.testing.assert_allclose(ds.jackknife_recall, expected)


def test_folds_with_every_class_need_no_jackknife(project):
    ds, _, _ = run_jackknife_study(project, {"kind": "kfold", "folds": 3})
    assert "jackknife_recall" not in ds or ds.jackknife_recall.isnull().all()
