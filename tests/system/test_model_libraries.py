"""XGBoost, LightGBM and imbalanced-learn: labels, weights, samplers and early stopping."""

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import FunctionTransformer
from xgboost import XGBClassifier

from regsweep_data.resampling.seeding import derive_seed
from regsweep_pipeline.errors import InputError
from tests.pipeline.evaluation.in_process import (
    assert_matches_cross_validate,
    evaluate_study,
    make_table,
    plan_study,
)

XGBOOST = {"use": XGBClassifier, "n_estimators": 5, "n_jobs": 1}
LIGHTGBM = {"use": LGBMClassifier, "n_estimators": 5, "n_jobs": 1, "params": {"verbose": -1}}


@pytest.mark.parametrize("labels", [("ill", "well"), (1, 2, 3), (-1, 1)])
def test_xgboost_is_fitted_on_encoded_labels_and_scored_on_the_original_ones(labels):
    table = make_table(labels, missing=True).drop(columns="ward")
    metrics = ["neg_log_loss", lambda estimator, X, y: estimator.score(X, y)]
    actual = evaluate_study(
        {"source": table, "scale": "none", "task": "classification"}, XGBOOST, metrics=metrics
    )
    inputs, encoded = table.drop(columns="y").to_numpy(), np.unique(table.y, return_inverse=True)[1]
    model = XGBClassifier(n_estimators=5, n_jobs=1)
    assert_matches_cross_validate(model, inputs, encoded, actual)
    expected = cross_val_score(model, inputs, encoded, cv=actual.folds, scoring="neg_log_loss")
    np.testing.assert_allclose(actual["fold_neg_log_loss"], expected, rtol=1e-6)
    np.testing.assert_allclose(actual["fold_lambda"], 1 - actual["fold_score"])


def test_lightgbm_gets_categorical_columns_labels_and_weights():
    table = make_table(missing=True, row_count=300).astype({"ward": "category"})
    weights = np.where(table.y == "ill", 3.0, 1.0)
    dataset = {"source": table.assign(weight=weights), "sample_weight": "weight"}
    actual = evaluate_study(dataset, LIGHTGBM | {"preprocessing": "none"})
    for (train, test), score in zip(actual.folds, actual["fold_score"], strict=True):
        inputs, model = table.drop(columns="y"), LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)
        model.fit(inputs.iloc[train], table.y[train], sample_weight=weights[train])
        assert 1 - score == pytest.approx(model.score(inputs.iloc[test], table.y[test], weights[test]))


def test_a_sampler_counts_classes_by_their_labels():
    table = make_table((1, 2), frequencies=[0.2, 0.8]).drop(columns="ward")
    model = make_sampling_pipeline(SMOTE(), GaussianNB())
    trainer = {"use": model, "smote__sampling_strategy": {"value": {"1": 200}}}
    actual = evaluate_study({"source": table, "scale": "none"}, trainer)
    inputs = table.drop(columns="y").to_numpy()
    for fold, (train, test) in enumerate(actual.folds):
        expected = clone(model).set_params(
            smote__sampling_strategy={1: 200}, smote__random_state=derive_seed(0, 0, fold, "fit")
        )
        expected.fit(inputs[train], table.y[train])
        assert 1 - actual["fold_score"][fold] == pytest.approx(expected.score(inputs[test], table.y[test]))


@pytest.mark.parametrize(
    ("trainer", "attribute"),
    [
        (XGBOOST | {"n_estimators": 200, "early_stopping_rounds": 2}, "best_iteration"),
        (
            LIGHTGBM | {"n_estimators": 200, "params": {"verbose": -1, "early_stopping_rounds": 2}},
            "best_iteration_",
        ),
        (
            {
                "use": HistGradientBoostingClassifier,
                "max_iter": 200,
                "early_stopping": True,
                "n_iter_no_change": 2,
            },
            "n_iter_",
        ),
    ],
)
def test_boosting_stops_early_on_a_validation_set(trainer, attribute):
    table = make_table(row_count=240).assign(weight=np.linspace(0.5, 2, 240))
    rounds = {"use": lambda estimator, X, y: getattr(estimator, attribute), "name": "rounds"}
    trainer = trainer | {"fit_params": {"validation_fraction": 0.25}}
    actual = evaluate_study({"source": table, "sample_weight": "weight"}, trainer, metrics=[rounds])
    assert 0 < actual["fold_rounds"].max() < 100
    assert actual["test_error"] < 0.4


class RecordingClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, eval_set, flag):
        RECORDED_FITS.append((X[:, 0], eval_set[0][0][:, 0], flag))
        self.label_ = y[0]
        return self

    def predict(self, X):
        return np.full(len(X), self.label_)


RECORDED_FITS = []


def test_the_validation_set_is_transformed_training_rows_that_are_not_resampled():
    table = pd.DataFrame({"x": np.arange(120) + 0.5, "y": np.arange(120) % 4 == 0})
    model = make_sampling_pipeline(
        FunctionTransformer(np.negative, validate=True), RandomOverSampler(), RecordingClassifier()
    )
    trainer = {"use": model, "fit_params": {"validation_fraction": 0.25, "flag": [1, 2]}}
    RECORDED_FITS.clear()
    actual = evaluate_study({"source": table, "features": ["x"]}, trainer)
    for (train, _), (fitted, validation, flag) in zip(actual.folds, RECORDED_FITS, strict=True):
        assert (len(fitted), len(validation), flag) == (90, 20, [1, 2])
        assert sorted([*set(fitted), *validation]) == sorted(-table.x[train])


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        ({"use": make_sampling_pipeline(SMOTE(), GaussianNB())}, "its sampler changes the rows"),
        (XGBOOST | {"early_stopping_rounds": 3}, "needs a validation set"),
        (XGBOOST | {"fit_params": {"eval_set": []}}, "could contain test rows"),
        (XGBOOST | {"fit_params": {"base_margin": np.ones(120)}}, "one value per row"),
        (XGBOOST | {"params": {"n_jobs": 2}}, 'sets "n_jobs" twice'),
        (LIGHTGBM | {"encode_labels": False, "fit_params": {"validation_fraction": 0.2}}, "needs the labels"),
    ],
)
def test_unusable_input_options_are_refused_when_planning(trainer, message):
    dataset = {"source": make_table().assign(weight=np.linspace(0.5, 2, 120)), "sample_weight": "weight"}
    with pytest.raises(InputError, match=message):
        plan_study(dataset, trainer)
