"""Back-propagation's automatic rate and epoch cap, against scikit-learn's MLP with its own defaults."""

import warnings
from functools import cache

import pytest
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale

from regsweep_core.estimators import BackpropClassifier, BackpropRegressor

TABLES = {
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "10,000 rows": lambda: datasets.make_classification(
        10_000, n_informative=10, n_classes=3, random_state=0
    ),
}


def score_model(model, table):
    x, y = TABLES[table]()
    y = (
        scale(y) if table == "diabetes" else y
    )  # the MLP needs that; our estimator standardizes targets internally
    x_train, x_test, y_train, y_test = train_test_split(scale(x), y, test_size=0.3, random_state=0)
    return model.fit(x_train, y_train).score(x_test, y_test)


@cache
def score_mlp(table, units):
    estimator_class = MLPRegressor if table == "diabetes" else MLPClassifier
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return score_model(estimator_class(hidden_layer_sizes=units, random_state=0), table)


@pytest.mark.parametrize("update", ["online", "batch"])
@pytest.mark.parametrize(
    ("table", "units"), [*((table, 16) for table in TABLES), ("diabetes", 256), ("digits", 256)]
)
def test_defaults_score_close_to_scikit_learns_mlp(table, units, update):
    estimator_class = BackpropRegressor if table == "diabetes" else BackpropClassifier
    actual = score_model(estimator_class(units, update=update, random_state=0), table)
    print(f"{table}, {units} units, {update}: {actual:.3f} against {score_mlp(table, units):.3f}")
    assert actual > score_mlp(table, units) - 0.03
