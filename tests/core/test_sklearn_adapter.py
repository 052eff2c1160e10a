import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor, VotingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import KNNImputer
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score, get_scorer, r2_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler, TargetEncoder
from sklearn.svm import SVR

from regsweep_core.protocol import DataShape, FitOptions, ParameterError
from regsweep_core.sklearn_adapter import EstimatorTrainer, inspection, private_api
from regsweep_data.dataset import Partition


def make_partition(labels=None, class_labels=None, output_count=1):
    if labels is None:
        return Partition(np.eye(4), np.ones((4, output_count)), None, np.arange(4), None, None)
    targets = np.eye(len(class_labels))[labels]
    return Partition(np.eye(4), targets, np.array(labels), np.arange(4), np.array(class_labels), None)


def fit_fixed_model(data, encode_labels=False, **outputs):
    """Return the predictor of a model whose methods return `outputs`."""
    members = {name: (lambda _, X, value=value: value) for name, value in outputs.items()}
    model = type(
        "FixedModel", (), {"fit": lambda self, X, y: setattr(self, "classes_", np.unique(y)), **members}
    )
    trainer = EstimatorTrainer(model).with_options(FitOptions(data.class_labels, encode_labels))
    return trainer.fit({}, data, 0).predictor


@pytest.mark.parametrize(
    ("model", "params", "expected"),
    [
        (Ridge, {"alpha": 1}, {}),
        (Ridge, {"alpha": 2}, {"alpha": 2.0}),
        (KNeighborsRegressor, {"n_neighbors": 3.0, "p": 2}, {"n_neighbors": 3}),
        (RandomForestRegressor, {"max_features": 1}, {"max_features": 1}),  # one feature, not all
        (RandomForestRegressor, {"max_features": 1.0}, {}),
        (make_pipeline(Ridge()), {"ridge__alpha": 2, "ridge__tol": 1e-4}, {"ridge__alpha": 2.0}),
    ],
)
def test_numbers_are_normalized_unless_their_type_has_a_meaning(model, params, expected):
    assert repr(EstimatorTrainer(model).resolve_params(params)) == repr(expected)


@pytest.mark.parametrize(
    ("model", "params", "expected"),
    [
        (Ridge, {}, 7),
        (Ridge, {"random_state": 3}, 3),
        (Ridge(), {}, 7),
        (Ridge(random_state=3), {}, 3),
        (lambda alpha=1.0: Ridge(alpha), {}, 7),
    ],
)
def test_an_unset_random_state_gets_the_seed(model, params, expected):
    trainer = EstimatorTrainer(model)
    result = trainer.fit(trainer.resolve_params(params), make_partition(), 7)
    assert result.predictor.as_estimator().random_state == expected


def test_a_single_output_model_is_refused_on_several_targets():
    EstimatorTrainer(MLPRegressor(max_iter=5)).check_params({}, DataShape(20, 3, 2, False))
    with pytest.raises(ParameterError, match="MultiOutputRegressor"):
        EstimatorTrainer(make_pipeline(SVR())).check_params({}, DataShape(20, 3, 2, False))


@pytest.mark.parametrize(
    ("class_labels", "predicted", "message"),
    [
        ([0, 1], [0, 1, 2, 0], "returned 2, which is not among the labels"),
        ([0, 1], [0, 1, -1, 0], "returned -1"),
        ([1, 2], [0, 1, 1, 1], "returned 0"),
        ([0, 1], [0.5] * 4, "returned 0.5"),
        ([0, 1], [np.nan] * 4, "returned nan"),
        (["0", "1"], [0, 1, 0, 1], "encode_labels = true"),
        ([0, 1], [[0, 1, 0, 1]], r"shape \(1, 4\), expected \(4,\)"),
        ([0, 1], [[0, 1], [0, 1]], r"shape \(2, 2\)"),
        ([0, 1], [0], r"shape \(1,\)"),
        ([0, 1], 0, r"shape \(\)"),
    ],
)
def test_invalid_class_predictions_raise(class_labels, predicted, message):
    data = make_partition([0, 1, 0, 1], class_labels)
    with pytest.raises(ValueError, match=message):
        fit_fixed_model(data, predict=predicted).predict_outputs(data.inputs)


@pytest.mark.parametrize(
    ("output_count", "shape"), [(2, (2, 4)), (2, (8,)), (2, (4,)), (1, (1, 4)), (1, (4, 2))]
)
def test_misshapen_regression_predictions_raise(output_count, shape):
    data = make_partition(output_count=output_count)
    with pytest.raises(ValueError, match="returned shape"):
        fit_fixed_model(data, predict=np.zeros(shape)).predict_outputs(data.inputs)


@pytest.mark.parametrize("encode_labels", [False, True])
def test_scores_are_aligned_with_unsorted_and_absent_classes(encode_labels):
    data = make_partition([0, 2, 0, 2], ["c", "b", "a"])
    probabilities = np.tile([0.9, 0.1], (4, 1))
    predictor = fit_fixed_model(
        data, encode_labels, predict_proba=probabilities, decision_function=np.ones(4)
    )
    expected = [0.9, 0, 0.1] if encode_labels else [0.1, 0, 0.9]
    assert predictor.predict_scores("predict_proba", data.inputs)[0].tolist() == expected
    assert predictor.as_estimator().classes_.tolist() == (["c", "a"] if encode_labels else ["a", "c"])
    with pytest.raises(ValueError, match="a class that the training rows lack"):
        predictor.predict_scores("decision_function", data.inputs)


def test_a_binary_decision_function_favors_the_second_class_of_the_dataset():
    data = make_partition([0, 1, 0, 1], ["b", "a"])
    predictor = fit_fixed_model(data, decision_function=np.ones(4), predict_proba=np.ones((2, 4)))
    assert predictor.predict_scores("decision_function", data.inputs).tolist() == [-1] * 4
    with pytest.raises(ValueError, match=r"shape \(2, 4\), expected \(4, 2\)"):
        predictor.predict_scores("predict_proba", data.inputs)


@pytest.mark.parametrize(
    ("estimator", "requires_raw_inputs", "accepts_nan"),
    [
        (Ridge(), False, False),
        (HistGradientBoostingRegressor(), False, True),
        (make_pipeline(StandardScaler(), "passthrough", HistGradientBoostingRegressor()), False, True),
        (make_pipeline(PolynomialFeatures(), HistGradientBoostingRegressor()), False, False),
        (HistGradientBoostingRegressor(categorical_features=[0]), True, True),
        (make_pipeline(RandomForestRegressor(monotonic_cst=[1])), True, None),
        (make_pipeline(make_column_transformer((StandardScaler(), [0])), Ridge()), True, None),
        (make_pipeline(FunctionTransformer(np.log1p), Ridge()), True, None),
        (make_pipeline(TargetEncoder(), Ridge()), True, None),
        (make_pipeline(TfidfVectorizer(), Ridge()), True, None),
        (VotingRegressor([("a", DummyRegressor()), ("b", make_pipeline(KNNImputer(), Ridge()))]), True, None),
    ],
)
def test_input_requirements_are_detected_at_any_depth(estimator, requires_raw_inputs, accepts_nan):
    assert inspection.requires_raw_inputs(estimator) is requires_raw_inputs
    assert accepts_nan in (None, inspection.accepts_nan(estimator))


def test_private_scorer_attributes_are_unchanged():
    expected = private_api.ScorerArguments(f1_score, 1, ("predict",), {"pos_label": None, "average": "macro"})
    assert private_api.unpack_scorer(get_scorer("f1_macro")) == expected
    assert private_api.unpack_scorer(get_scorer("neg_log_loss")).sign == -1
    assert private_api.unpack_scorer(get_scorer("roc_auc")).response_methods == (
        "decision_function",
        "predict_proba",
    )
    assert private_api.unpack_scorer(f1_score) is None
    assert private_api.is_regression_metric(r2_score)
    assert not private_api.is_regression_metric(f1_score)


def test_private_parameter_constraints_are_unchanged():
    private_api.validate_params(Ridge())
    with pytest.raises(ValueError, match="'alpha' parameter of Ridge"):
        private_api.validate_params(Ridge(alpha=-1))
    assert private_api.get_numeric_types(Ridge(), "alpha") == {float}
    assert private_api.get_numeric_types(Ridge(), "max_iter") == {int}
    assert private_api.get_numeric_types(RandomForestRegressor(), "max_features") == {int, float}
