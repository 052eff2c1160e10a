import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regsweep_core.protocol import StopReason
from tests.core.examples import compute_numerical_gradient, fit, get_layer_weights, make_data, resolve_params
from tests.reference import backprop as oracle

UPDATES = ["online", "batch"]


def assert_matches_oracle(data, tolerance=1e-11, **params):
    result, expected = (
        fit("backprop", data, 7, **params),
        oracle.fit(resolve_params("backprop", params), data, 7),
    )
    assert (result.stop_reason, result.epochs) == (expected.stop, len(expected.curve))
    for actual, reference in zip(
        get_layer_weights(result.predictor), (expected.w1, expected.w2), strict=True
    ):
        np.testing.assert_allclose(actual, reference, rtol=0, atol=tolerance * abs(reference).max())
    np.testing.assert_allclose(
        result.predictor.as_estimator().loss_curve_, expected.curve, rtol=100 * tolerance
    )
    assert result.weight_norm == pytest.approx(expected.weight_norm, rel=tolerance)
    return result


@pytest.mark.parametrize("update", UPDATES)
@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 60), st.integers(1, 10)),
    hidden_units=st.integers(1, 300),
    task=st.sampled_from(["classes", "values"]),
    weight_decay=st.sampled_from([0, -0.5, 0.5]),
    shuffle=st.booleans(),
)
def test_matches_the_oracle(update, shape, task, **params):
    rate = 1 / (params["hidden_units"] + 16) / (shape[0] if update == "batch" else 1)
    assert_matches_oracle(make_data(*shape, task), update=update, learning_rate=rate, max_epochs=3, **params)


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize(("inputs", "hidden_units"), [(2, 5), (8, 200), (70, 45)])
def test_matches_the_oracle_over_several_blocks_of_rows(update, inputs, hidden_units):
    params = {"hidden_units": hidden_units, "learning_rate": 1e-3, "weight_decay": 0.1, "max_epochs": 2}
    assert_matches_oracle(make_data(503, inputs, 3), update=update, **params)


@given(
    shape=st.tuples(st.integers(20, 800), st.integers(1, 30), st.integers(1, 10)),
    hidden_units=st.integers(1, 42),
    task=st.sampled_from(["classes", "values"]),
)
def test_a_narrow_batch_fit_matches_the_oracle(shape, hidden_units, task):
    params = {"hidden_units": hidden_units, "learning_rate": 0.02 / shape[0], "weight_decay": -0.5}
    assert_matches_oracle(make_data(*shape, task), update="batch", max_epochs=3, **params)


@pytest.mark.parametrize("task", ["classes", "values"])
@pytest.mark.parametrize("inputs", [1, 7, 17, 40])
@pytest.mark.parametrize("update", UPDATES)
def test_small_networks_match_the_oracle_in_lanes_and_beyond_their_limits(update, inputs, task):
    for outputs, hidden_units in itertools.product(range(1, 6), (1, 4, 7, 13, 25)):
        params = {"hidden_units": hidden_units, "learning_rate": 0.02, "weight_decay": -0.5, "max_epochs": 3}
        assert_matches_oracle(make_data(23, inputs, outputs, task), update=update, **params)


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("hidden_units", [3, 16, 45])
@pytest.mark.parametrize("rows", [1, 20, 21, 22, 30])
def test_matches_the_oracle_with_few_rows_that_repeat_or_have_unequal_scales(update, rows, hidden_units):
    data = make_data(rows, 20, 2)
    data.inputs[rows // 2], data.inputs[-1], data.inputs[:, 3] = data.inputs[0], 0, 0
    data.inputs *= np.geomspace(1e-3, 10, 20)
    params = {"hidden_units": hidden_units, "learning_rate": 0.01, "weight_decay": 0.1, "max_epochs": 20}
    assert_matches_oracle(data, update=update, **params)


@pytest.mark.parametrize("inputs", [2, 20])
@pytest.mark.parametrize("hidden_units", [4, 16, 29])
@pytest.mark.parametrize(
    "weight_decay", [-30, 150, 200, 300], ids=["growth", "decay", "zero factor", "sign flips"]
)
def test_any_decay_factor_gives_the_oracles_weights(inputs, hidden_units, weight_decay):
    params = {"hidden_units": hidden_units, "learning_rate": 0.1, "weight_decay": weight_decay}
    assert_matches_oracle(make_data(20, inputs, 2), 1e-9, max_epochs=9, **params)


@pytest.mark.parametrize("task", ["classes", "values"])
def test_a_batch_step_follows_the_finite_difference_gradient_of_the_cost(task):
    data = make_data(9, 3, 2, task)
    if task == "values":
        data.targets = (data.targets - data.targets.mean(axis=0)) / data.targets.std(axis=0)
    params = {
        "hidden_units": 4,
        "update": "batch",
        "learning_rate": 0.01,
        "weight_decay": -0.3,
        "max_epochs": 2,
    }
    before, after = map(get_layer_weights, fit("backprop", data, checkpoints=[1, 2], **params).history)

    def compute_cost():
        return oracle.compute_cost(*before, data.inputs, data.targets, -0.3, task == "classes")

    for old, new in zip(before, after, strict=True):
        np.testing.assert_allclose(
            (old - new) / 0.01, compute_numerical_gradient(compute_cost, old), atol=1e-7
        )


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("hidden_units", [4, 17])
@pytest.mark.parametrize(
    ("stop", "params"),
    [
        (StopReason.GOAL, {"mse_goal": 0.1}),
        (StopReason.FLAT, {"min_change": 1e-3}),
        (StopReason.FLAT, {"min_change": 1e-3, "weight_decay": 0.3}),
        (StopReason.MAX_EPOCHS, {"max_epochs": 5}),
    ],
)
def test_stops_where_the_oracle_does(update, hidden_units, stop, params):
    params = params | {"hidden_units": hidden_units}
    result = assert_matches_oracle(
        make_data(12, 3, 2), update=update, **{"learning_rate": 0.2, "max_epochs": 300} | params
    )
    assert result.stop_reason is stop


def test_weight_decay_does_not_stop_where_only_the_mse_is_flat():
    result = fit(
        "backprop",
        make_data(12, 3, 2),
        hidden_units=64,
        learning_rate=0.2,
        weight_decay=0.03,
        min_change=1e-5,
        max_epochs=999,
    )
    changes = abs(np.diff(result.predictor.as_estimator().loss_curve_))
    assert result.stop_reason is StopReason.FLAT
    assert changes[:-10].min() < 1e-5


@pytest.mark.parametrize("update", UPDATES)
def test_huge_weights_with_a_flat_error_are_not_divergence(update):
    params = {"update": update, "learning_rate": 0.1, "weight_decay": -1, "mse_goal": 0}
    assert fit("backprop", make_data(20, 2, 2), max_epochs=10_000, **params).stop_reason is StopReason.FLAT
    long_fit = fit("backprop", make_data(20, 2, 2), max_epochs=5000, min_change=0, **params)
    assert long_fit.stop_reason is StopReason.MAX_EPOCHS
    assert 1e160 < long_fit.weight_norm < np.inf
    assert (
        fit("backprop", make_data(20, 2, 2), max_epochs=10_000, min_change=0, **params).stop_reason
        is StopReason.DIVERGED
    )


@pytest.mark.parametrize(("update", "max_epochs"), [("online", 1000), ("batch", 1000), ("batch", 3)])
def test_too_large_a_rate_diverges(update, max_epochs):
    params = {"hidden_units": 128, "update": update, "learning_rate": 5, "max_epochs": max_epochs}
    assert fit("backprop", make_data(50, 3, 1, "values"), **params).stop_reason is StopReason.DIVERGED


def test_initial_weights_are_uniform_and_depend_only_on_seed_and_shape():
    def get_initial_weights(data, seed, **params):
        result = fit("backprop", data, seed, hidden_units=500, learning_rate=1e-300, max_epochs=1, **params)
        return np.concatenate([layer.ravel() for layer in get_layer_weights(result.predictor)])

    weights = get_initial_weights(make_data(5, 9, 2), 1)
    np.testing.assert_array_equal(
        weights, get_initial_weights(make_data(8, 9, 2, seed=1), 1, update="batch", weight_decay=1)
    )
    np.testing.assert_allclose(np.quantile(weights, [0, 0.25, 0.5, 1]), [-0.5, -0.25, 0, 0.5], atol=0.02)
    assert abs(np.corrcoef(weights, get_initial_weights(make_data(5, 9, 2), 2))[0, 1]) < 0.05
