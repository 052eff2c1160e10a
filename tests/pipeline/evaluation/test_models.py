"""Users' own models, metrics, tuning and curves, against scikit-learn on the same splits."""

import sys
import types
from textwrap import dedent

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score, log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from regsweep_data.resampling.seeding import derive_seed
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.refit.replay import replay
from regsweep_pipeline.status import Status
from tests.pipeline.evaluation.in_process import evaluate_study, make_table
from tests.pipeline.project import make_regression_data

IRIS = {"iris": {"split": {"kind": "kfold", "folds": 3}}}
TABLE = {"mine": {"source": make_regression_data(), "split": {"kind": "kfold", "folds": 3}}}


def make_folds(project, study, trial=0):
    return list(project.make_plan(study).grid.datasets[0].data.make_folds(0, trial))


def test_a_pipeline_is_seeded_at_every_depth_and_axes_hold_any_value(project):
    pipeline = make_pipeline(PCA(2), ExtraTreesClassifier(3))
    axes = {"extratreesclassifier__max_depth": [None, 2], "pca__whiten": [True, False]}
    study = {"trials": 2, "datasets": IRIS, "trainers": {"trees": {"use": pipeline, **axes}}}
    project.run(study)
    stored = project.open_results(trainer="trees").sel(
        extratreesclassifier__max_depth="None", pca__whiten=True
    )
    for fold_index, fold in enumerate(make_folds(project, study, trial=1)):
        seed = derive_seed(0, 1, fold_index, "fit")
        model = clone(pipeline).set_params(pca__whiten=True, extratreesclassifier__random_state=seed)
        model.fit(fold.train.inputs, fold.train.labels)
        assert stored.fold_score[0, 1, fold_index] == np.mean(
            model.predict(fold.test.inputs) != fold.test.labels
        )


def test_metrics_are_stored_and_functions_see_the_labels(project):
    project.write_file("mine.py", "def setosa_loss(y_true, y_pred):\n    return (y_true == 'setosa').sum()\n")
    metrics = ["f1_macro", "neg_log_loss", "mine.py:setosa_loss", lambda model, X, y: model.score(X, y)]
    trainers = {"linear": {"use": LogisticRegression, "alpha": 100}, "sbllm": {}}
    study = {"trials": 1, "datasets": IRIS, "trainers": trainers, "metrics": metrics}
    project.run(study)
    folds = make_folds(project, study)
    models = [LogisticRegression(alpha=100).fit(fold.train.inputs, fold.train.labels) for fold in folds]
    probabilities = [model.predict_proba(fold.test.inputs) for model, fold in zip(models, folds, strict=True)]
    y_true, pooled = np.concatenate([fold.test.labels for fold in folds]), np.concatenate(probabilities)
    stored = project.open_results(trainer="linear").squeeze()
    assert stored.f1_macro == pytest.approx(f1_score(y_true, pooled.argmax(axis=1), average="macro"))
    assert stored.neg_log_loss == pytest.approx(-log_loss(y_true, pooled))
    assert stored.fold_neg_log_loss[0] == pytest.approx(-log_loss(folds[0].test.labels, probabilities[0]))
    assert (stored.setosa_loss, stored.setosa_loss.greater_is_better) == (50, False)
    np.testing.assert_allclose(project.open_results()["lambda"], 1 - project.open_results().test_error)

    assert project.make_plan(study | {"metrics": ["f1_macro"]}).pending_count == 0
    project.write_file("mine.py", "def setosa_loss(y_true, y_pred):\n    return 0\n")
    plan = project.make_plan(study)
    assert (plan.pending_count, plan.journal_index.unscored_count) == (0, 2)


def test_choose_selects_on_the_training_rows_and_records_the_choice(project):
    alphas = [0.01, 3.0, 1000.0]
    ridge = {"use": Ridge, "alpha": {"choose": alphas}, "fit_intercept": {"choose": [True]}}
    study = {"trials": 1, "datasets": TABLE, "trainers": {"ridge": ridge}}
    project.run(study)
    stored = project.open_results(trainer="ridge").squeeze()

    def compute_mse(alpha, fold):
        model = Ridge(alpha).fit(fold.train.inputs, fold.train.targets)
        return mean_squared_error(fold.test.targets, model.predict(fold.test.inputs))

    for fold_index, fold in enumerate(make_folds(project, study)):
        inner_losses = [
            sum(
                compute_mse(alpha, partition) * len(partition.test.inputs)
                for partition in fold.make_inner_folds(5)
            )
            for alpha in alphas
        ]
        best = alphas[np.argmin(inner_losses)]
        assert stored.chosen_alpha[fold_index] == best
        assert stored.fold_score[fold_index] == pytest.approx(compute_mse(best, fold))
    assert stored.chosen_fit_intercept.choices == ["True"]
    assert (
        replay(project.output_directory, study=project.load_study(study), fold=2).model.alpha
        == stored.chosen_alpha[2]
    )


def test_a_curve_passes_through_the_scores_of_shorter_fits(project):
    trainers = {"backprop": {"max_epochs": [5, 30]}, "sbllm": {"max_epochs": [5, 30]}}
    project.run({"trials": 1, "datasets": IRIS | TABLE, "trainers": trainers, "curves": True})
    results = project.open_results()
    assert results.epoch.values.tolist() == [1, 2, 3, 5, 7, 10, 15, 20, 30]
    for partition in ("train", "test"):
        final = results[f"{partition}_error"].fillna(results[f"{partition}_mse"])
        np.testing.assert_allclose(results[f"{partition}_curve"].sel(epoch=30), final, rtol=1e-12)
        np.testing.assert_allclose(
            results[f"{partition}_curve"].sel(epoch=5, setting=1), final.sel(setting=0)
        )


def test_a_model_that_modifies_its_inputs_does_not_affect_the_next_setting(project):
    project.write_file(
        "statistics.py",  # the file name must not shadow the standard module
        """
        from statistics import fmean

        class InPlaceModel:
            def __init__(self, variant=0):
                self.variant = variant

            def fit(self, X, y):
                self.prediction = fmean(y) + X[0, 0]
                X[:], y[:] = 0, 0

            def predict(self, X):
                return [self.prediction] * len(X)
        """,
    )
    project.run(
        {
            "trials": 9,
            "datasets": TABLE,
            "trainers": {"v": {"use": "statistics.py:InPlaceModel", "variant": [1, 2]}},
        }
    )
    stored = project.open_results(trainer="v").test_mse
    assert stored.sel(variant=1).values.tolist() == stored.sel(variant=2).values.tolist()
    assert stored.notnull().all()


NOTEBOOK = """
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

OFFSET = {offset}

def estimate_mean(y):
    return np.mean([value for value in y]) + OFFSET

class Mean(RegressorMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        super().__init__()
        self.prediction_ = estimate_mean(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.prediction_)
"""


def test_a_class_from_a_notebook_runs_and_is_recomputed_when_its_globals_change(project, monkeypatch):
    def make_study(offset, prefix=""):
        monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))
        exec(prefix + dedent(NOTEBOOK).format(offset=offset), vars(notebook))
        return {"trials": 1, "datasets": TABLE, "trainers": {"mean": {"use": notebook.Mean}}}

    first = make_study(0)
    assert project.run(first).failed == 0
    assert project.make_plan(first).pending_count == 0
    assert project.make_plan(make_study(0, prefix="# Another cell, run again.\n\n")).pending_count == 0
    assert project.estimate_cost(make_study(10)).stale == {"the code of mean changed": 1}
    with pytest.raises(InputError, match="Pass it as study="):
        replay(project.output_directory)


class OutOfRangeClassifier:
    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.full(len(X), 7)


def test_setting_the_positive_class_and_adding_metrics_refits_nothing(project):
    dataset = {"source": make_table(), "target": "y", "split": {"kind": "kfold", "folds": 3}}
    study = {"trials": 1, "datasets": {"d": dataset}, "trainers": {"svm": {"use": LinearSVC}}}
    assert project.run(study).computed == 1
    study["metrics"] = ["recall", "roc_auc", "neg_log_loss"]
    dataset["positive_class"] = ["ill", "well"]
    study["trainers"]["invalid"] = {"use": OutOfRangeClassifier}
    assert project.make_plan(study).pending_count == 1
    project.run(study)

    results = project.open_results().squeeze(["setting", "trial"])
    assert (results.status.sel(trainer="invalid") == Status.FAILED).all()
    assert results.neg_log_loss.isnull().all()
    for index, label in enumerate(["ill", "well"]):
        expected = evaluate_study(dataset | {"positive_class": label}, LinearSVC, metrics=study["metrics"])
        actual = results.sel(trainer="svm").isel(dataset=index)
        assert (actual.recall, actual.roc_auc) == (expected["recall"], expected["roc_auc"])
        assert actual.baseline_recall == expected["baseline_recall"]
