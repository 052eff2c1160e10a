"""`fit_many`: several fits in the lanes of a vector."""

import numpy as np
import pytest

from regsweep_core.base import FitRequest
from regsweep_core.protocol import StopReason
from regsweep_core.registry import BUILT_IN_TRAINERS
from regsweep_core.simd.cpu import LANES
from tests.core.examples import get_layer_weights, make_data, resolve_params

TRAINER = BUILT_IN_TRAINERS["backprop"]


def make_request(seed, rows=12, task="classes", checkpoints=(), **params):
    params = resolve_params("backprop", {"hidden_units": 3} | params)
    return FitRequest(params, make_data(rows, 3, 2, task, seed), seed, checkpoints)


def serialize_fit(fit):
    networks = [fit.predictor, *fit.history]
    curve = fit.predictor.as_estimator().loss_curve_
    arrays = [
        *(layer for network in networks for layer in get_layer_weights(network)),
        fit.weight_norm,
        curve,
    ]
    # The sign and payload of a NaN are unspecified.
    return fit.stop_reason, fit.epochs, [np.where(np.isnan(a), np.nan, a).tobytes() for a in arrays]


@pytest.mark.parametrize("update", ["online", "batch"])
def test_a_fit_is_bit_identical_alone_and_beside_any_other(update):
    rng = np.random.default_rng(0)
    requests = [
        make_request(
            seed,
            rows=rng.choice([11, 12]),
            task=rng.choice(["classes", "values"]),
            checkpoints=[(), (1, 7, 500)][seed % 2],
            update=update,
            hidden_units=rng.choice([3, 3, 3, 40]),
            learning_rate=rng.choice([0.02, 0.3, 1e6]),
            weight_decay=rng.choice([-0.5, 0, 0.2]),
            max_epochs=rng.integers(1, 90),
            mse_goal=0.08,
            min_change=3e-4,
        )
        for seed in range(100)
    ]
    alone = [TRAINER.fit(*request) for request in requests]
    assert {fit.stop_reason for fit in alone} == set(StopReason) - {StopReason.UNKNOWN}
    for order in (range(100), rng.permutation(100), rng.permutation(100)[:9]):
        fits = dict(TRAINER.fit_many(requests[index] for index in order))
        assert [serialize_fit(fits[i]) for i in range(len(order))] == [serialize_fit(alone[i]) for i in order]


def test_a_lane_is_refilled_when_its_fit_stops():
    requests = [make_request(seed, max_epochs=5 if seed else 500, min_change=0) for seed in range(3 * LANES)]
    intervals = []
    finished = [
        index for index, _ in TRAINER.fit_many(requests, lambda indices: intervals.append(indices) or ())
    ]
    assert finished == [*range(1, 3 * LANES), 0]
    assert [len(indices) for indices in intervals] == [LANES, LANES, LANES, 3, 1]


def test_a_canceled_fit_has_no_result_and_changes_no_other():
    requests = [
        make_request(seed, checkpoints=[2], hidden_units=units) for seed, units in enumerate([3, 3, 40])
    ]
    cancellations = iter([[2], [], [0]])
    ((index, fit),) = TRAINER.fit_many(requests, lambda _: next(cancellations, ()))
    assert (index, serialize_fit(fit)) == (1, serialize_fit(TRAINER.fit(*requests[1])))


def test_a_trainer_without_lanes_fits_the_requests_in_order():
    trainer, data = BUILT_IN_TRAINERS["sbllm"], make_data(20, 3, 2)
    requests = [FitRequest(resolve_params("sbllm", {"alpha": alpha}), data, 0) for alpha in (0.1, 0.2)]
    assert [(index, serialize_fit(fit)) for index, fit in trainer.fit_many(requests)] == [
        (index, serialize_fit(trainer.fit(*request))) for index, request in enumerate(requests)
    ]
