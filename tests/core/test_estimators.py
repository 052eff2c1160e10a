import pickle

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from regsweep_core.estimators import BackpropClassifier, BackpropRegressor, SBLLMClassifier, SBLLMRegressor
from regsweep_core.registry import BUILT_IN_TRAINERS
from tests.core.examples import make_data

TRAINER_NAMES = {
    BackpropClassifier: "backprop",
    BackpropRegressor: "backprop",
    SBLLMClassifier: "sbllm",
    SBLLMRegressor: "sbllm",
}


@pytest.mark.parametrize("estimator_class", TRAINER_NAMES)
def test_passes_scikit_learns_checks(estimator_class):
    results = check_estimator(estimator_class(), on_skip=None)
    # scikit-learn itself skips its array API check unless SciPy was started for that.
    assert {r["check_name"] for r in results if r["status"] != "passed"} <= {"check_array_api_input"}


@pytest.mark.parametrize(("estimator_class", "name"), TRAINER_NAMES.items())
def test_has_its_trainers_defaults_and_limit(estimator_class, name):
    assert estimator_class().get_params() == {**BUILT_IN_TRAINERS[name].defaults, "random_state": None}
    with pytest.raises(ValueError, match="the limit is"):
        estimator_class(hidden_units=10**9).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("estimator_class", [BackpropClassifier, SBLLMClassifier])
def test_works_in_a_pickled_grid_search_over_a_pipeline(estimator_class):
    iris = load_iris()
    names = iris.target_names[iris.target]
    pipeline = make_pipeline(StandardScaler(), estimator_class(random_state=0))
    search = GridSearchCV(pipeline, {f"{estimator_class.__name__.lower()}__hidden_units": [7, 12]}, cv=3).fit(
        iris.data, names
    )
    restored = pickle.loads(pickle.dumps(search))
    probabilities = restored.predict_proba(iris.data)
    assert search.best_score_ > 0.88
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(restored.classes_[probabilities.argmax(axis=1)], search.predict(iris.data))


@pytest.mark.parametrize("estimator_class", [BackpropRegressor, SBLLMRegressor])
@pytest.mark.parametrize("outputs", [1, 3])
def test_weights_are_laid_out_as_in_scikit_learns_mlp(estimator_class, outputs):
    data = make_data(50, 4, outputs, "values")
    actual = estimator_class(hidden_units=5, max_epochs=7, random_state=0).fit(
        data.inputs, data.targets.squeeze()
    )
    mlp = MLPRegressor(hidden_layer_sizes=5, activation="logistic").partial_fit(
        data.inputs, data.targets.squeeze()
    )
    mlp.coefs_, mlp.intercepts_ = actual.coefs_, actual.intercepts_
    np.testing.assert_allclose(actual.predict(data.inputs), mlp.predict(data.inputs), rtol=1e-12, strict=True)
    assert actual.n_iter_ == len(actual.loss_curve_) == 7


def test_two_classes_have_two_outputs():
    data = make_data(30, 4, 2)
    model = SBLLMClassifier(hidden_units=5, output="linear").fit(data.inputs, data.labels)
    assert [layer.shape for layer in model.coefs_] == [(4, 5), (5, 2)]
    assert model.hidden_targets_.shape == model.sensitivities_.shape == (30, 5)
    assert model.predict_proba(100 * data.inputs).min() >= 0


def test_divergence_warns():
    data = make_data(50, 3, 1, "values")
    with pytest.warns(ConvergenceWarning, match="diverged .* learning_rate"):
        BackpropRegressor(hidden_units=128, learning_rate=5, random_state=0).fit(data.inputs, data.targets)
