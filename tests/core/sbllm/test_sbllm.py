import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regsweep_core.protocol import DataShape, ParameterError, StopReason
from regsweep_core.registry import BUILT_IN_TRAINERS
from tests.core.examples import compute_numerical_gradient, fit, get_layer_weights, make_data, resolve_params
from tests.reference import sbllm as oracle
from tests.reference.network import add_bias_column


def assert_matches_oracle(data, **params):
    result, expected = fit("sbllm", data, 7, **params), oracle.fit(resolve_params("sbllm", params), data, 7)
    estimator = result.predictor.as_estimator()
    assert (result.stop_reason, result.epochs) == (expected.stop, len(expected.curve))
    actual = [
        *get_layer_weights(result.predictor),
        estimator.hidden_targets_,
        estimator.sensitivities_,
        estimator.loss_curve_,
    ]
    reference = [expected.w1, expected.w2, expected.z, expected.gradient, expected.curve]
    for one, other in zip(actual, reference, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-8 * np.abs(other).max() + 1e-13)
    assert result.weight_norm == pytest.approx(expected.weight_norm, rel=1e-8)
    return expected


@given(
    shape=st.tuples(st.integers(2, 300), st.integers(1, 20), st.integers(1, 10)),
    hidden_units=st.integers(1, 60),
    task=st.sampled_from(
        [("classes", "auto"), ("classes", "linear"), ("values", "auto"), ("shares", "logistic")]
    ),
    alpha=st.sampled_from([0.004, 0.1]),
    scaled_loss=st.booleans(),
    refit_output=st.booleans(),
)
def test_matches_the_oracle(shape, task, **params):
    assert_matches_oracle(make_data(*shape, task[0]), output=task[1], max_epochs=3, **params)


@pytest.mark.parametrize(
    ("shape", "hidden_units"),
    [((600, 3, 2), 101), ((520, 40, 1), 9), ((10, 50, 9), 3), ((520, 40, 2), 5), ((300, 130, 1), 23)],
)
def test_matches_the_oracle_over_several_blocks_and_groups(shape, hidden_units):
    assert_matches_oracle(make_data(*shape, "shares"), hidden_units=hidden_units, max_epochs=3)


@pytest.mark.parametrize("hidden_units", [1, 5, 53])
def test_matches_the_oracle_on_inputs_that_mostly_have_one_value(hidden_units):
    data, rng = make_data(400, 3, 2), np.random.default_rng(0)
    one_hot = np.eye(15)[rng.integers(15, size=400)]
    rare = rng.normal(size=(400, 4)) * (rng.random((400, 4)) < 0.1)
    data.inputs = rng.permutation(
        np.hstack([data.inputs, one_hot * 3 - 0.2, rare, np.full((400, 1), 2.0)]), axis=1
    )
    assert_matches_oracle(data, hidden_units=hidden_units, max_epochs=3)


def test_matches_the_oracle_without_a_penalty():
    assert_matches_oracle(make_data(200, 4, 3), hidden_units=5, alpha=0, max_epochs=3)


def test_a_rejected_step_is_undone_and_halved():
    data = make_data(60, 3, 2)
    assert assert_matches_oracle(data, step=10, max_epochs=12).rejected in range(2, 11)
    first, second = fit("sbllm", data, 7, checkpoints=[1, 2], step=10, max_epochs=2).history
    np.testing.assert_array_equal(get_layer_weights(first)[0], get_layer_weights(second)[0])


@pytest.mark.parametrize("rule", [{"min_cost_change": 3e-3}, {"min_change": 3e-5}])
def test_either_change_stops_the_fit(rule):
    expected = assert_matches_oracle(make_data(60, 3, 2), **rule)
    assert expected.stop is StopReason.FLAT


@pytest.mark.parametrize("scaled_loss", [True, False])
@pytest.mark.parametrize("output", ["logistic", "linear"])
def test_sensitivities_are_the_finite_difference_gradient_of_the_cost(scaled_loss, output):
    data = make_data(11, 3, 2, "shares")
    network = fit(
        "sbllm", data, hidden_units=3, scaled_loss=scaled_loss, output=output, max_epochs=4
    ).predictor
    problem = oracle.Problem(data.inputs, data.targets, 0.004, scaled_loss, output == "logistic")
    estimator, weights = network.as_estimator(), get_layer_weights(network)
    z = estimator.hidden_targets_
    differences = compute_numerical_gradient(lambda: problem.compute_cost(z, *weights), z, 1e-7)
    np.testing.assert_allclose(estimator.sensitivities_, differences, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("rows", "inputs", "hidden_units"),
    [(60, 4, 5), (19, 4, 30), (8, 40, 12), (8, 40, 3), (1, 2, 3), (10, 150, 300)],
)
def test_singular_systems_give_least_squares_solutions(rows, inputs, hidden_units):
    data = make_data(rows, inputs, 2, "shares")
    data.inputs = np.column_stack([data.inputs, np.zeros(rows), np.full(rows, 0.5), data.inputs[:, 0]])
    result = fit("sbllm", data, hidden_units=hidden_units, alpha=0, output="logistic", max_epochs=20)
    problem = oracle.Problem(data.inputs, data.targets, 0, True, True)
    z, (w1, w2) = result.predictor.as_estimator().hidden_targets_, get_layer_weights(result.predictor)
    assert result.stop_reason is not StopReason.DIVERGED
    for rows, actual, minimum_norm in (
        (data.inputs, w1, problem.solve_layer_1(z)),
        (z, w2, problem.solve_layer_2(z)),
    ):
        np.testing.assert_allclose(
            add_bias_column(rows) @ actual, add_bias_column(rows) @ minimum_norm, atol=1e-6
        )
        assert np.linalg.norm(actual) < 1.5 * np.linalg.norm(minimum_norm)


@pytest.mark.parametrize("unused", [[0, 3], [0, 1, 2, 3, 4]])
def test_inputs_that_are_always_zero_get_no_weight_and_change_no_other(unused):
    data = make_data(40, 5, 2)
    data.inputs[:, unused] = 0
    assert_matches_oracle(data, max_epochs=5)
    assert not fit("sbllm", data).predictor.as_estimator().coefs_[0][unused].any()


def test_a_logistic_output_refuses_targets_that_it_cannot_reach():
    with pytest.raises(ParameterError, match=r"inside \(0, 1\), but they range from 9\d\d"):
        fit("sbllm", make_data(30, 2, 1, "values"), output="logistic")


def test_inputs_that_overflow_diverge():
    data = make_data(30, 2, 2)
    data.inputs *= 1e200
    assert fit("sbllm", data).stop_reason is StopReason.DIVERGED


def test_memory_grows_with_rows_times_inputs_and_hidden_units():
    params, data = {"hidden_units": 100, "max_epochs": 1}, make_data(10_000, 54, 2)
    fit("sbllm", make_data(5, 2, 2))
    tracemalloc.start()
    fit("sbllm", data, **params)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6e9 / 10  # a tenth of Forest's 100,000 rows
    assert peak == pytest.approx(
        8 * BUILT_IN_TRAINERS["sbllm"].estimate_element_count(params, DataShape(10_000, 54, 2, True)), rel=0.1
    )
