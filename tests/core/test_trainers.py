"""The `Trainer` protocol, as implemented by both built-in trainers."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regsweep_core import training
from regsweep_core.network import Network
from regsweep_core.protocol import DataShape, ParameterError, StopReason
from regsweep_core.registry import BUILT_IN_TRAINERS
from tests.core.examples import fit, get_layer_weights, make_data
from tests.reference.network import compute_outputs

METHODS = pytest.mark.parametrize(
    ("name", "params"),
    [
        ("backprop", {"weight_decay": 0.1, "hidden_units": 17}),
        ("backprop", {"weight_decay": 0.1, "hidden_units": 3}),  # in a lane
        ("backprop", {"weight_decay": -0.1, "update": "batch"}),
        ("sbllm", {"step": 3}),
        ("sbllm", {"refit_output": True}),
    ],
)


def get_weight_bytes(predictor):
    return [layer.tobytes() for layer in get_layer_weights(predictor)]


@METHODS
@pytest.mark.parametrize("inputs", [2, 17])
def test_slices_checkpoints_alignment_and_threads_change_nothing(name, params, inputs, monkeypatch):
    data = make_data(37, inputs, 3)
    whole = fit(name, data, max_epochs=12, **params)
    shifted = np.empty(data.inputs.size + 1)[1:].reshape(data.inputs.shape)
    shifted[:], data.inputs = data.inputs, shifted
    monkeypatch.setattr(training, "OPERATIONS_PER_CALL", 0)
    with ThreadPoolExecutor(2) as pool:
        for sliced in pool.map(
            lambda at: fit(name, data, 0, at, max_epochs=12, **params), [(), (1, 5), (12, 99)]
        ):
            assert (sliced.epochs, sliced.stop_reason, sliced.weight_norm) == (
                12,
                whole.stop_reason,
                whole.weight_norm,
            )
            assert get_weight_bytes(sliced.predictor) == get_weight_bytes(whole.predictor)
            assert sliced.predictor.as_estimator().loss_curve_ == whole.predictor.as_estimator().loss_curve_


@pytest.mark.parametrize("update", ["online", "batch"])
def test_checkpoints_do_not_change_when_a_fit_diverges(update):
    params = {"update": update, "learning_rate": 0.5, "weight_decay": -20, "mse_goal": 0, "min_change": 0}
    fits = [
        fit("backprop", make_data(20, 2, 2), 0, at, max_epochs=999, **params) for at in ((), range(1, 999))
    ]
    assert (fits[0].stop_reason, fits[0].epochs) == (StopReason.DIVERGED, fits[1].epochs)


@METHODS
def test_an_unbounded_fit_can_be_interrupted(name, params):
    params = params | {"max_epochs": 10**15, "min_change": 0}
    params |= {"min_cost_change": 0} if name == "sbllm" else {"mse_goal": 0, "weight_decay": 0}
    fit(name, make_data(9, 2, 2), **params | {"max_epochs": 1})
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        fit(name, make_data(200, 4, 2), **params)


@METHODS
def test_a_checkpoint_is_the_model_of_a_shorter_fit(name, params):
    data = make_data(30, 4, 2, "values")
    history = fit(name, data, checkpoints=[1, 4, 50], max_epochs=9, **params).history
    assert list(map(get_weight_bytes, history)) == [
        get_weight_bytes(fit(name, data, max_epochs=n, **params).predictor) for n in (1, 4, 9)
    ]


@METHODS
def test_a_later_fit_does_not_modify_an_earlier_result(name, params):
    data = make_data(30, 4, 2)
    earlier, expected = fit(name, data, **params), vars(fit(name, data, **params).predictor.as_estimator())
    fit(name, make_data(30, 4, 2, seed=1), 1, **params)
    np.testing.assert_equal(vars(earlier.predictor.as_estimator()), expected)


@METHODS
def test_the_estimator_is_the_same_model_and_refits_to_it(name, params):
    data = make_data(40, 4, 3)
    predictor = fit(name, data, 5, **params).predictor
    estimator = predictor.as_estimator()
    np.testing.assert_array_equal(estimator.predict(data.inputs), predictor.predict_outputs(data.inputs)[1])
    np.testing.assert_equal(estimator.fit(data.inputs, data.labels).coefs_, predictor.get_layers()[0])


@pytest.mark.parametrize("name", BUILT_IN_TRAINERS)
def test_a_class_may_be_missing(name):
    data = make_data(60, 3, 2)
    data.targets, data.labels = np.insert(data.targets, 1, 0, axis=1), 2 * data.labels
    predictor = fit(name, data).predictor
    assert set(predictor.predict_outputs(data.inputs)[1]) == {0, 2}
    assert list(predictor.as_estimator().classes_) == [0, 1, 2]


@pytest.mark.parametrize("name", BUILT_IN_TRAINERS)
@pytest.mark.parametrize(
    ("scale", "offset"), [(1, 0), (1e-9, 0), (1e7, 0), (1e200, 0), (1, 1e6), ([1e-6, 1e6], -5)]
)
def test_defaults_fit_targets_of_any_scale(name, scale, offset):
    data = make_data(300, 3, 2, "values")
    unit_targets = (data.targets - 1000) / 40
    data.targets = unit_targets * scale + offset
    errors = (fit(name, data).predictor.predict_outputs(data.inputs)[0] - offset) / scale - unit_targets
    assert (np.mean(errors**2, axis=0) < 0.6 * unit_targets.var(axis=0)).all()


@pytest.mark.parametrize("name", BUILT_IN_TRAINERS)
def test_a_constant_target_is_fitted(name):
    data = make_data(50, 3, 1, "values")
    data.targets[:] = 70.0
    np.testing.assert_allclose(fit(name, data).predictor.predict_outputs(data.inputs)[0], 70, atol=0.3)


@given(st.integers(0, 300), st.integers(1, 40), st.integers(1, 100), st.integers(1, 11), st.booleans())
def test_prediction_matches_the_oracle(rows, inputs, units, outputs, logistic):
    rng = np.random.default_rng(0)
    x, w1, w2 = (
        rng.normal(size=shape) for shape in [(rows, inputs), (1 + inputs, units), (1 + units, outputs)]
    )
    result, labels = Network.from_layers([w1[1:], w2[1:]], [w1[0], w2[0]], logistic, True).predict_outputs(x)
    np.testing.assert_allclose(result, compute_outputs(w1, w2, x, logistic), rtol=0, atol=1e-12)
    np.testing.assert_array_equal(labels, compute_outputs(w1, w2, x, False).argmax(axis=1))


@pytest.mark.parametrize(("inputs", "units"), [(2, 3), (56, 3), (30, 100)])
def test_a_rows_prediction_does_not_depend_on_the_other_rows(inputs, units):
    data = make_data(500, inputs, 3)
    predict_outputs = fit("backprop", data, hidden_units=units, max_epochs=1).predictor.predict_outputs
    outputs, labels = predict_outputs(data.inputs)
    for rows in (slice(1), slice(7, 10), slice(400, 433)):
        np.testing.assert_equal(predict_outputs(data.inputs[rows]), (outputs[rows], labels[rows]))


def test_arrays_of_the_wrong_shape_are_refused():
    data = make_data(9, 3, 2)
    with pytest.raises(ParameterError, match="rows of 3 inputs"):
        fit("sbllm", data).predictor.predict_outputs(np.ones((2, 4)))
    data.targets = data.targets[:5]
    with pytest.raises(ParameterError, match="cannot train"):
        fit("backprop", data)


def test_equal_values_resolve_to_one_canonical_form():
    params = {"hidden_units": 16.0, "weight_decay": -0.0, "shuffle": np.True_, "mse_goal": np.float64(1e-4)}
    assert repr(BUILT_IN_TRAINERS["backprop"].resolve_params(params)) == repr(
        dict(BUILT_IN_TRAINERS["backprop"].defaults)
    )
    assert repr(BUILT_IN_TRAINERS["sbllm"].resolve_params({"alpha": 1})["alpha"]) == "1.0"


@pytest.mark.parametrize(
    ("name", "parameter", "values"),
    [
        ("backprop", "hidden_units", [0, 2.5, True, "3", None, 10**400]),
        ("backprop", "weight_decay", [np.nan, np.inf, (1, 2)]),
        ("backprop", "learning_rate", [0, "fast"]),
        ("backprop", "update", ["Batch", 1]),
        ("sbllm", "alpha", [-1e-9]),
        ("sbllm", "scaled_loss", [1, "true"]),
        ("sbllm", "alpah", [0.1]),
    ],
)
def test_a_bad_value_names_its_parameter(name, parameter, values):
    for value in values:
        with pytest.raises(ParameterError, match=parameter):
            BUILT_IN_TRAINERS[name].resolve_params({parameter: value})


@pytest.mark.parametrize("trainer", BUILT_IN_TRAINERS.values(), ids=BUILT_IN_TRAINERS)
def test_a_fit_past_the_memory_limit_is_refused(trainer):
    trainer.check_params(trainer.resolve_params({"hidden_units": 1000}), DataShape(100_000, 200, 10, True))
    with pytest.raises(ParameterError, match=r"1,000,000,000 .* [\d,.]+ GB of memory; the limit is 16 GB"):
        trainer.check_params(trainer.resolve_params({"hidden_units": 10**9}), DataShape(150, 4, 3, True))


def test_parameter_checks_import_no_compiler_or_scikit_learn():
    script = """
import sys
from regsweep_core.protocol import DataShape
from regsweep_core.registry import BUILT_IN_TRAINERS
for trainer in BUILT_IN_TRAINERS.values():
    trainer.check_params(trainer.resolve_params({}), DataShape(9, 2, 2, True))
assert not {"numba", "scipy", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
