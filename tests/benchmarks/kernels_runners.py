"""Each implementation as a `Runner`: the same case, from the same initial weights, ready to be timed."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

from regsweep_core.base import FitRequest
from regsweep_core.network import Network
from tests.benchmarks import peers, peers_jax, peers_numpy

SEED = 1


@dataclass
class Runner:
    run: Callable  # takes a number of epochs
    outputs: Callable  # from what `run` returns, the network's outputs on the training rows
    fits: int = 1  # that `run` does at once


def make_regsweep_runner(case, data, fits=1):
    """One fit, or several through `fit_many` that differ in their seeds."""
    if case.work == "predict":
        net = peers.build_backprop_problem(case.get_params(1), data, SEED)[0]
        network = Network.from_layers([net.w1[1:], net.w2.T], [net.w1[0], net.b2], case.logistic, False)
        return Runner(lambda _: network.predict_outputs(data.inputs), lambda result: result[0])

    def get_outputs(fit):
        y = fit.predictor.predict_outputs(data.inputs)[0]
        return y if case.logistic else (y - data.targets.mean(0)) / data.targets.std(0)

    params = case.get_params(1)
    if fits == 1:
        return Runner(
            lambda epochs: case.trainer.fit(params | {"max_epochs": epochs}, data, SEED), get_outputs
        )

    def run_many(epochs):
        requests = [FitRequest(params | {"max_epochs": epochs}, data, SEED + index) for index in range(fits)]
        return dict(case.trainer.fit_many(requests))[0]

    return Runner(run_many, get_outputs, fits)


def _compute_outputs(case, data, state):
    net = peers.get_sbllm_network(state) if case.work == "sbllm" else state.net
    return peers_numpy.predict(peers.Net(*map(np.asarray, net)), data.inputs, case.logistic)


def make_numpy_runner(case, data):
    params, outputs = case.get_params(1), partial(_compute_outputs, case, data)
    if case.work == "sbllm":
        fit = partial(peers_numpy.fit_sbllm, *peers.build_sbllm_problem(params, data, SEED, case.logistic))
    else:
        problem = peers.build_backprop_problem(params, data, SEED)
        if case.work == "predict":
            return Runner(lambda _: peers_numpy.predict(problem[0], data.inputs, case.logistic), np.asarray)
        fit = partial(peers_numpy.fit_backprop, *problem, online=case.work == "online")
    return Runner(lambda epochs: fit(p=params | {"max_epochs": epochs}, logistic=case.logistic), outputs)


def make_jax_runner(case, data, fits):
    """One fit, or several under `vmap` that share their data and differ in their initial weights."""
    params, seeds = case.get_params(1), range(SEED, SEED + fits)
    if case.work == "sbllm":
        fixed, starts = zip(
            *(peers.build_sbllm_problem(params, data, s, case.logistic) for s in seeds), strict=True
        )
        shared = fixed[0]

        def fit(start, shared, p):
            return peers_jax.fit_sbllm(shared, start, p, case.logistic)
    else:
        problems = [peers.build_backprop_problem(params, data, seed) for seed in seeds]
        starts, shared = [problem[0] for problem in problems], problems[0][1:]

        def fit(start, shared, p):
            return peers_jax.fit_backprop(start, *shared, p, case.work == "online", case.logistic, False)

    start, shared = jax.device_put((starts[0] if fits == 1 else peers_jax.stack_trees(starts), shared))
    if case.work == "predict":
        x = jax.device_put(data.inputs)
        return Runner(lambda _: peers_jax.predict(start, x, case.logistic).block_until_ready(), np.asarray)
    compiled = jax.jit(fit if fits == 1 else jax.vmap(fit, in_axes=(0, None, None)))
    numbers = jax.device_put(peers_jax.get_numeric_params(params))

    def run(epochs):
        return jax.block_until_ready(compiled(start, shared, numbers | {"max_epochs": np.float64(epochs)}))

    def get_outputs(state):
        return _compute_outputs(
            case, data, state if fits == 1 else jax.tree.map(lambda leaf: np.asarray(leaf)[0], state)
        )

    return Runner(run, get_outputs, fits)


def make_sklearn_runner(case, data):
    """Its classifier minimizes another loss, and it does not decay biases: it can only regress, at λ = 0."""
    params = case.get_params(1)
    if case.work == "sbllm" or (case.work != "predict" and (case.logistic or params["weight_decay"])):
        return None
    net, x, t = peers.build_backprop_problem(params, data, SEED)
    x, t = x[:, 1:].copy(), t[:, 0] if case.outputs == 1 else t
    size = 1 if case.work == "online" else len(x)
    model = MLPRegressor(hidden_layer_sizes=case.hidden, activation="logistic", solver="sgd", warm_start=True)
    model.set_params(alpha=0, momentum=0, shuffle=False, n_iter_no_change=10**9)
    model.set_params(learning_rate_init=params["learning_rate"] * size).partial_fit(x[:2], t[:2])

    def reset_weights():
        model.coefs_, model.intercepts_ = (
            [net.w1[1:].copy(), net.w2.T.copy()],
            [net.w1[0].copy(), net.b2.copy()],
        )

    def run(epochs):
        reset_weights()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.set_params(max_iter=epochs, batch_size=size).fit(x, t)

    def get_outputs(model):
        return model.predict(data.inputs).reshape(data.targets.shape)

    if case.work == "predict":
        reset_weights()
        model.out_activation_ = "logistic" if case.logistic else "identity"
        return Runner(lambda _: get_outputs(model), np.asarray)
    return Runner(run, get_outputs)
