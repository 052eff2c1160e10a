"""Stored predictions equal scikit-learn's on the same folds, and new metrics are computed from them."""

import threading

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from regsweep_pipeline.aggregation.layout import begin_run
from regsweep_pipeline.aggregation.predictions import (
    PredictionsUnavailableError,
    open_predictions,
    read_predictions,
)
from regsweep_pipeline.aggregation.snapshot import publish_snapshot
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.execution.dispatch import ExecutionResult
from regsweep_pipeline.status import Status
from tests.pipeline.project import drop_timings
from tests.pipeline.storage.in_process import InProcessProject

INPUTS = np.random.default_rng(0).normal(size=(40, 2)).round(3)
CLASS_INDICES = (INPUTS[:, 0] + np.random.default_rng(1).normal(size=40) > 0).astype(int)
LABELS = np.array(["well", "ill"])[CLASS_INDICES]
MODEL = {"use": "sklearn.linear_model:LogisticRegression", "preprocessing": "none"}
FILE_METRIC = """
from pathlib import Path

def cost_loss(y_true, y_pred):
    return (y_true != y_pred).mean() * float(Path(__file__).with_name("cost.txt").read_text())
"""
ESTIMATOR_METRIC = "def count_inputs(estimator, X, y):\n    return float(estimator.n_features_in_)\n"


def make_study(y=LABELS, trainer=None, trials=2, metrics=(), **dataset):
    dataset = {"source": (INPUTS, y), "split": {"kind": "kfold", "folds": 3}} | dataset
    trainer = trainer or MODEL | {"fit_intercept": [False, True]}
    return {
        "trials": trials,
        "metrics": list(metrics),
        "datasets": {"d": dataset},
        "trainers": {"m": trainer},
    }


def predict_with_sklearn(model, y, folds, method="predict"):
    return cross_val_predict(model, INPUTS, y, cv=PredefinedSplit(folds), method=method)


def list_prediction_files(project):
    return sorted(project.output_directory.glob("journal/*.predictions.bin"))


@pytest.fixture
def project(tmp_path):
    return InProcessProject(tmp_path)


@pytest.fixture(scope="module")
def finished_project(tmp_path_factory):
    project = InProcessProject(tmp_path_factory.mktemp("finished"))
    project.run(make_study())
    return project


def test_predictions_equal_cross_val_predict(finished_project):
    predictions = open_predictions(finished_project.output_directory)
    assert predictions.y_proba.dims == ("fit_intercept", "trial", "row", "class")
    assert (predictions.y_true == LABELS).all()
    assert (predictions.fold[0] != predictions.fold[1]).any()
    for fit_intercept in (False, True):
        model = LogisticRegression(fit_intercept=fit_intercept)
        for trial in range(2):
            actual = predictions.sel(fit_intercept=fit_intercept, trial=trial)
            assert actual.y_pred.values.tolist() == predict_with_sklearn(model, LABELS, actual.fold).tolist()
            expected = predict_with_sklearn(model, LABELS, actual.fold, "predict_proba")
            np.testing.assert_allclose(actual.y_proba.sel({"class": ["ill", "well"]}), expected, 1e-9)
            expected = predict_with_sklearn(model, LABELS, actual.fold, "decision_function")
            np.testing.assert_allclose(actual.y_score, expected, 1e-9)


def test_one_setting_and_unfinished_work_give_the_same_values(finished_project):
    out = finished_project.output_directory
    expected = open_predictions(out)
    actual = read_predictions(finished_project.open_results().isel(trial=0), "d", "m", setting=1, trials=1)
    xr.testing.assert_equal(actual, expected.isel(fit_intercept=1, trial=[0]))
    xr.testing.assert_equal(open_predictions(out, run="unfinished"), expected)


def test_large_predictions_are_lazy_and_equal(finished_project, monkeypatch):
    expected = open_predictions(finished_project.output_directory)
    monkeypatch.setattr("regsweep_pipeline.aggregation.predictions.BLOCK_BYTES", 1)
    actual = open_predictions(finished_project.output_directory)
    assert actual.y_proba.chunks == ((1, 1), (1, 1), (40,), (2,))
    xr.testing.assert_identical(actual.compute(scheduler="synchronous"), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trainer": "n"}, 'no trainer "n"'),
        ({"setting": 2}, "settings 0 to 1"),
        ({"trials": 0}, "at least 1"),
    ],
)
def test_an_invalid_selection_is_named(finished_project, options, message):
    with pytest.raises(InputError, match=message):
        open_predictions(finished_project.output_directory, **options)


@pytest.mark.parametrize("classes", [[1, 2], [False, True]])
def test_labels_keep_their_type_and_untested_rows_are_missing(project, classes):
    y = np.array(classes)[CLASS_INDICES]
    study = make_study(y, MODEL, trials=1)
    study["datasets"]["holdout"] = {"source": (INPUTS, y), "split": {"kind": "holdout", "test": 10}}
    project.run(study)
    assert open_predictions(project.output_directory, "d").y_pred.dtype == y.dtype
    holdout = open_predictions(project.output_directory, "holdout").isel(trial=0)
    is_tested = holdout.fold.values == 0
    assert is_tested.sum() == 10
    assert holdout.y_pred.notnull().values.tolist() == is_tested.tolist()
    expected = LogisticRegression().fit(INPUTS[~is_tested], y[~is_tested]).predict(INPUTS[is_tested])
    assert holdout.y_pred.values[is_tested].tolist() == expected.tolist()


def test_a_splitter_that_repeats_rows_adds_a_dimension(project):
    y, split = INPUTS @ [[1.0, 2.0], [3.0, -1.0]], {"kind": "RepeatedKFold", "n_splits": 2, "n_repeats": 2}
    project.run(make_study(y, {"use": "sklearn.linear_model:Ridge", "preprocessing": "none"}, 1, split=split))
    predictions = open_predictions(project.output_directory).isel(trial=0)
    assert predictions.y_pred.dims == ("repeat", "row", "output")
    for repeat in range(2):
        actual = predictions.isel(repeat=repeat)
        assert set(actual.fold.values) == {2 * repeat, 2 * repeat + 1}
        np.testing.assert_allclose(actual.y_pred, predict_with_sklearn(Ridge(), y, actual.fold), 1e-9)


def test_rows_follow_the_table_when_a_dropped_row_moves_them(project):
    table = pd.DataFrame({"a": INPUTS[:, 0], "b": INPUTS[:, 1], "y": INPUTS.sum(axis=1).round(3)})
    study = make_study(trainer={"use": "model.py:Model"}, trials=1, source="table.csv", target="y")
    table.to_csv(project.directory / "table.csv", index=False)
    project.run(study)
    table = pd.concat([table[:3], pd.DataFrame({"a": [1.0], "b": [1.0]}), table[3:]], ignore_index=True)
    table.to_csv(project.directory / "table.csv", index=False)
    assert project.run(study).computed == 0
    y_true = open_predictions(project.output_directory).y_true.isel(trial=0).to_series()
    assert y_true.to_dict() == table.y.dropna().to_dict()


def test_a_new_metric_computes_no_trial_and_equals_a_direct_run(project):
    project.run(make_study(positive_class="ill"))
    files = list_prediction_files(project)
    study = make_study(metrics=["roc_auc", "recall", "neg_log_loss"], positive_class="ill")
    assert project.make_plan(study).journal_index.unscored_count == 4
    result = project.run(study)
    assert (result.computed, result.pending) == (0, 0)
    assert list_prediction_files(project) == files
    direct = project.run(study, out=project.directory / "direct").results
    assert direct.roc_auc.notnull().all()
    xr.testing.assert_identical(drop_timings(result.results), drop_timings(direct))
    xr.testing.assert_equal(*map(open_predictions, (project.output_directory, project.directory / "direct")))
    assert not project.run(study).changed


def test_a_metric_that_needs_the_estimator_refits(project):
    project.write_file("metric.py", ESTIMATOR_METRIC)
    project.run(make_study(trainer=MODEL))
    result = project.run(make_study(trainer=MODEL, metrics=["metric.py:count_inputs"]))
    assert result.computed == 2
    assert (result.results.count_inputs == 2).all()


def test_rescoring_keeps_divergence_and_explains_a_missing_score(project):
    project.write_file("helper.py", "def shift(level):\n    return [1e200, 1.0, -100.0][int(level)]\n")
    study = make_study(INPUTS.sum(axis=1) + 10, {"use": "model.py:Model", "level": [0, 1, 2]}, trials=1)
    with np.errstate(over="ignore"):
        project.run(study)
    result = project.run(study | {"metrics": ["neg_mean_poisson_deviance"]})
    assert result.computed == 0
    assert result.results.status.values.ravel().tolist() == [Status.DIVERGED, Status.OK, Status.OK]
    assert result.results.neg_mean_poisson_deviance.notnull().values.ravel().tolist() == [False, True, False]
    (reason,) = result.results.attrs["nan_reasons"]
    assert (reason["metric"], reason["trainer"]) == ("neg_mean_poisson_deviance", "m")
    assert "positive" in reason["reason"]


def test_a_metric_is_rescored_when_a_file_that_it_reads_changes(project):
    project.write_file("metric.py", FILE_METRIC)
    project.run(make_study(trainer=MODEL))
    for cost in (1, 2):
        project.write_file("cost.txt", str(cost))
        result = project.run(make_study(trainer=MODEL, metrics=["metric.py:cost_loss"]))
        assert result.computed == 0
        np.testing.assert_allclose(result.results.cost_loss, cost * result.results.test_error)


def test_trials_that_a_stop_leaves_unscored_are_pending(project, monkeypatch):
    monkeypatch.setattr("regsweep_pipeline.aggregation.rescoring._MAX_BLOCK_RECORDS", 1)
    project.run(make_study())
    plan, stop = project.make_plan(make_study(metrics=["accuracy"])), threading.Event()
    stop.set()
    begin_run(plan, None, stop)
    assert publish_snapshot(ExecutionResult(plan)).pending == 3
    assert project.run(make_study(metrics=["accuracy"])).computed == 0


def test_missing_predictions_are_recomputed_only_for_a_metric_or_on_request(project):
    study = make_study(trainer=MODEL)
    project.run(study | {"store_predictions": False})
    assert project.run(study).computed == 0
    with pytest.raises(PredictionsUnavailableError, match="store_predictions = true"):
        open_predictions(project.output_directory)
    assert project.make_plan(study | {"metrics": ["accuracy"]}).pending_count == 2

    project.run(study | {"trials": 3})
    assert open_predictions(project.output_directory).is_stored.values.tolist() == [False, False, True]
    assert project.run(study | {"trials": 3, "store_predictions": True}).computed == 2
    project.run(study)
    assert open_predictions(project.output_directory).is_stored.all()


def test_corrupt_predictions_are_never_scored(project):
    project.run(make_study(trainer=MODEL))
    for path in list_prediction_files(project):
        path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(PredictionsUnavailableError, match="missing or corrupt"):
        open_predictions(project.output_directory)
    result = project.run(make_study(trainer=MODEL, metrics=["accuracy"]))
    assert result.computed == 2
    np.testing.assert_allclose(result.results.accuracy, 1 - result.results.test_error)
    assert open_predictions(project.output_directory).is_stored.all()


def test_each_run_keeps_its_own_predictions(project):
    study = make_study(INPUTS.sum(axis=1), {"use": "model.py:Model"}, trials=1)
    first = project.run(study).run
    project.write_file("helper.py", "def shift(level):\n    return level + 10\n")
    project.run(study)
    before, after = (open_predictions(project.output_directory, run=run).y_pred for run in (first, None))
    np.testing.assert_allclose(after - before, 10)
