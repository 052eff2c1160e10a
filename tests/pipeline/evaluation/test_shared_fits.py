"""Settings that share work give the results of independent fits, through the whole pipeline."""

import numpy as np
import pytest
import xarray as xr
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest, mutual_info_regression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC

from regsweep_core.sklearn_adapter.trainer import EstimatorTrainer
from regsweep_core.sklearn_sharing.cache import FitCache
from regsweep_core.sklearn_sharing.registry import fit_shared
from regsweep_pipeline.status import Status
from tests.pipeline.project import drop_timings, make_regression_data

pytestmark = pytest.mark.system  # each test runs several studies

FAULTY_MODEL = """
import os
import time

from sklearn.dummy import DummyRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler


class Faulty(DummyRegressor):
    def __init__(self, fault="none"):
        super().__init__()
        self.fault = fault

    def fit(self, X, y):
        if self.fault == "raise":
            raise ValueError("invalid setting")
        if self.fault == "crash":
            os._exit(5)
        if self.fault == "hang":
            time.sleep(60)
        return super().fit(X, y)


def make_pipeline():
    return Pipeline([("scale", StandardScaler()), ("model", Faulty())])
"""


def make_study(trainers, trials=2):
    inputs, target = make_regression_data(rows=60)
    source = (inputs.round(1), np.where(target > 0, "yes", "no"))  # rounding creates ties
    split = {"kind": "kfold", "folds": 3}
    datasets = {"data": {"source": source, "task": "classification", "split": split, "positive_class": "yes"}}
    return {"trials": trials, "metrics": ["roc_auc", "f1"], "datasets": datasets, "trainers": trainers}


def test_shared_trials_equal_independent_trials(project, monkeypatch):
    pipeline = Pipeline([("pca", PCA()), ("model", SVC())])
    study = make_study(
        {
            "forest": {"use": RandomForestClassifier, "n_estimators": [2, 5], "max_depth": [2, 30, None]},
            "neighbors": {"use": KNeighborsClassifier, "n_neighbors": [1, 2, 7]},
            "tuned": {"use": KNeighborsClassifier, "n_neighbors": {"choose": [1, 4, 9]}},
            "svm": {"use": pipeline, "pca__n_components": [1, 2], "model__C": [0.1, 10.0]},
        }
    )
    groups = project.make_plan(study).grid.groups
    assert all(s.sharing_group is not None or s.inner_folds for group in groups for s in group.settings)
    project.run(study)
    shared = project.open_results().load()
    assert not (shared.status == Status.FAILED).any()

    monkeypatch.setattr(EstimatorTrainer, "group_params", lambda _, c: [[index] for index in range(len(c))])
    project.run(study, fresh=True)
    xr.testing.assert_equal(drop_timings(shared), drop_timings(project.open_results()))


def test_extending_a_sharing_group_computes_only_the_new_trials(project):
    project.run(make_study({"neighbors": {"use": KNeighborsClassifier, "n_neighbors": [1, 5]}}))
    study = make_study({"neighbors": {"use": KNeighborsClassifier, "n_neighbors": [1, 3, 5, 9]}})
    assert project.run(study).computed == 4
    extended = project.open_results().load()
    project.run(study, fresh=True)
    xr.testing.assert_equal(drop_timings(extended), drop_timings(project.open_results()))


@pytest.mark.parametrize(
    ("fault", "message"), [("raise", "invalid setting"), ("crash", "status 5"), ("hang", "timeout of 2 s")]
)
def test_a_failure_in_a_sharing_group_is_charged_to_its_trial(project, fault, message):
    project.write_file("faulty.py", FAULTY_MODEL)
    study = f"""
        trials = 1
        timeout = 2
        [datasets.data]
        source = "data.csv"
        target = "y"
        split = {{ kind = "kfold", folds = 3 }}
        [trainers.pipeline]
        use = "faulty.py:make_pipeline"
        model__fault = ["a", "{fault}", "z"]
    """
    assert {setting.sharing_group for setting in project.make_plan(study).grid.groups[0].settings} == {0}
    project.run(study)
    results = project.open_results()
    assert results.status.values.ravel().tolist() == [Status.OK, Status.FAILED, Status.OK]
    (failure,) = results.attrs["failures"]
    assert message in failure["message"]


class RandomRegressor(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.value_ = np.random.random()  # noqa: NPY002
        return self


def test_a_cached_step_leaves_the_global_generator_as_its_fit_did():
    cache, values = FitCache(*make_regression_data()), []
    for _ in range(2):
        np.random.seed(0)  # noqa: NPY002
        steps = [("select", SelectKBest(mutual_info_regression, k=1)), ("model", RandomRegressor())]
        values.append(fit_shared(Pipeline(steps), cache).template.value_)
    assert values[0] == values[1] != np.random.RandomState(0).random()
