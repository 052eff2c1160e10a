"""Every scikit-learn scorer, fold by fold, against `cross_validate` on the raw table."""

import inspect
import itertools
import warnings

import numpy as np
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import class_likelihood_ratios, get_scorer, get_scorer_names, make_scorer
from sklearn.model_selection import cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from regsweep_core.sklearn_adapter.private_api import is_regression_metric, unpack_scorer
from regsweep_pipeline.errors import InputError
from tests.pipeline.evaluation.in_process import evaluate_study, make_table, plan_study

SCORERS = {name: unpack_scorer(get_scorer(name)) for name in get_scorer_names()}
REGRESSION = [name for name, scorer in SCORERS.items() if is_regression_metric(scorer.function)]
MULTILABEL = [name for name in SCORERS if name.endswith("_samples")]
BINARY = [name for name in SCORERS if name not in REGRESSION + MULTILABEL]
LIKELIHOOD_RATIOS = ["positive_likelihood_ratio", "neg_negative_likelihood_ratio"]
BINARY_ONLY = ["f1", "jaccard", "precision", "recall", "roc_auc", *LIKELIHOOD_RATIOS]
MULTICLASS = [name for name in BINARY if name not in BINARY_ONLY]

pytestmark = pytest.mark.filterwarnings("ignore:'k' .* greater than or equal to 'n_classes'")


def takes_pos_label(name):
    return "pos_label" in inspect.signature(SCORERS[name].function).parameters


def make_reference_scorer(name, labels, positive, weighted):
    scorer = SCORERS[name]
    function, kwargs = scorer.function, dict(scorer.kwargs)
    if name in LIKELIHOOD_RATIOS:  # these scorers have no pos_label, so order the labels instead
        ordered = sorted(labels, key=lambda label: label == positive)

        def function(y_true, y_pred):
            return class_likelihood_ratios(y_true, y_pred, labels=ordered, replace_undefined_by=1.0)[
                LIKELIHOOD_RATIOS.index(name)
            ]

    parameters = inspect.signature(function).parameters
    if positive is not None and takes_pos_label(name):
        kwargs.setdefault("pos_label", positive)
    result = make_scorer(
        function, greater_is_better=scorer.sign > 0, response_method=scorer.response_methods, **kwargs
    )
    return (
        result.set_score_request(sample_weight=True) if weighted and "sample_weight" in parameters else result
    )


def make_reference_model(model, weighted):
    """Standard preprocessing: encode, impute and scale. Only the model's own fit is weighted."""
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["ward"]), (SimpleImputer(strategy="median"), ["dose", "level"])
    )
    if weighted:
        return make_pipeline(
            columns,
            StandardScaler().set_fit_request(sample_weight=False),
            model.set_fit_request(sample_weight=True),
        )
    return make_pipeline(columns, StandardScaler(), model)


@pytest.mark.parametrize(
    ("model", "labels", "positive", "variations"),
    [
        (LogisticRegression, ("ill", "well"), "ill", ("missing", "groups", "weights", "baseline")),
        (GaussianNB, ("ill", "well"), "well", ()),
        (LogisticRegression, (1, 2), 1, ("groups",)),
        (GaussianNB, (1, 2), 1, ("missing", "weights")),
        (LogisticRegression, (-1, 1), 1, ("missing", "groups", "weights")),
        (GaussianNB, (False, True), True, ("missing", "groups", "weights")),
        (LogisticRegression, ("b", "c", "a"), None, ("missing", "groups", "weights")),
        (Ridge, None, None, ("missing", "groups", "weights", "baseline")),
        (GaussianNB, ("b", "c", "a"), None, ()),
        (Ridge, None, None, ()),
    ],
)
def test_every_scorer_agrees_with_cross_validate(model, labels, positive, variations):
    table = make_table(labels, missing="missing" in variations)
    inputs, dataset, params = table.drop(columns="y"), {"source": table}, {}
    if isinstance(positive, str):  # the others are the default
        dataset["positive_class"] = positive
    if "groups" in variations:
        table["patient"], dataset["groups"] = np.arange(len(table)) // 4, "patient"
    if weighted := "weights" in variations:
        table["weight"], dataset["sample_weight"] = (
            np.random.default_rng(1).uniform(0.1, 3, len(table)),
            "weight",
        )
        params = {"sample_weight": table.weight.to_numpy()}
    names = REGRESSION if labels is None else BINARY if len(labels) == 2 else MULTICLASS
    if weighted and names is MULTICLASS:
        with pytest.raises(InputError, match="sample_weight is not supported"):
            plan_study(dataset, model, metrics=["roc_auc_ovo"])
        names = [name for name in names if "_ovo" not in name]
    actual = evaluate_study(dataset, model, metrics=names)

    references = {"fold_": model()}
    if "baseline" in variations:
        references["fold_baseline_"] = DummyClassifier() if labels else DummyRegressor()
    for prefix, reference in references.items():
        with sklearn.config_context(enable_metadata_routing=True), warnings.catch_warnings(action="ignore"):
            pipeline, expected = make_reference_model(reference, weighted), {}
            # Separate calls, since cross_validate caches one probability column for all of its scorers.
            for _, group in itertools.groupby(sorted(names, key=takes_pos_label), takes_pos_label):
                scoring = {name: make_reference_scorer(name, labels, positive, weighted) for name in group}
                expected |= cross_validate(
                    pipeline,
                    inputs,
                    table.y,
                    cv=actual.folds,
                    scoring=scoring,
                    params=params,
                    error_score="raise",
                )
        for name in names:
            np.testing.assert_allclose(
                actual[prefix + name], expected[f"test_{name}"], 1e-7, 1e-10, err_msg=name
            )
        loss = 1 - expected["test_accuracy"] if labels else -expected["test_neg_mean_squared_error"]
        np.testing.assert_allclose(actual[prefix + "score"], loss)
    assert actual.nan_reasons == {}


@pytest.mark.parametrize("name", MULTILABEL + BINARY_ONLY)
def test_the_remaining_scorers_are_refused_on_three_classes(name):
    with pytest.raises(InputError, match=f'"{name}" cannot score 3 classes'):
        plan_study(make_table(("a", "b", "c")), GaussianNB, metrics=[name])
