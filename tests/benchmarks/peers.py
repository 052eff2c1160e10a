"""The two methods as array code for the benchmark's peers: `xp` is NumPy or jax.numpy.

They do the kernels' arithmetic, stopping rules included, with the optimizations of the kernels' general
path: one product for all of layer 1's matrices, and one matrix for all outputs.
"""

from typing import Any, NamedTuple

import numpy as np

from tests.reference.network import add_bias_column, standardize_targets
from tests.reference.sampling import initialize_backprop, initialize_sbllm

PAIR_TABLE_LIMIT = 3e7  # numbers; past it, each hidden unit's matrix is a product of its own


class Net(NamedTuple):
    w1: Any  # (1 + inputs) × hidden units
    w2: Any  # outputs × hidden units
    b2: Any


class BackpropState(NamedTuple):
    net: Net
    epochs: Any
    mse: Any
    cost: Any
    done: Any


def apply_sigmoid(xp, x):
    return 1 / (1 + xp.exp(-x))


def predict(xp, net, x, logistic):
    y = apply_sigmoid(xp, x @ net.w1[1:] + net.w1[0]) @ net.w2.T + net.b2
    return apply_sigmoid(xp, y) if logistic else y


def build_backprop_problem(params, data, seed):
    """The initial weights, and the inputs and targets in the order of their visits."""
    w1, w2, order = initialize_backprop(
        seed, *data.inputs.shape, params["hidden_units"], data.targets.shape[1]
    )
    t = data.targets if data.labels is not None else standardize_targets(data.targets)[0]
    return Net(w1, w2[1:].T.copy(), w2[0]), add_bias_column(data.inputs[order]), t[order]


def run_batch_epoch(xp, net, x, t, rate, weight_decay, logistic):
    h = apply_sigmoid(xp, x @ net.w1)
    y = h @ net.w2.T + net.b2
    y = apply_sigmoid(xp, y) if logistic else y
    error = t - y
    delta = rate * error * (y * (1 - y) if logistic else 1)
    back = delta @ net.w2
    back *= h
    back *= 1 - h
    decay = 1 - rate * weight_decay
    net = Net(decay * net.w1 + x.T @ back, decay * net.w2 + delta.T @ h, decay * net.b2 + delta.sum(0))
    return net, xp.vdot(error, error)


def finish_epoch(xp, state, net, squares, count, p, penalized):
    mse = cost = squares / count
    if penalized:
        cost = mse + xp.maximum(p["weight_decay"], 0) * sum(xp.vdot(w, w) for w in net) / count
    flat = (abs(mse - state.mse) < p["min_change"]) & (abs(cost - state.cost) < p["min_change"])
    done = flat | ~(mse >= p["mse_goal"]) | (state.epochs + 1 >= p["max_epochs"])
    return BackpropState(net, state.epochs + 1, mse, cost, done)


class SBLLMConstants(NamedTuple):
    """What stays fixed through an SBLLM fit."""

    x: Any
    pairs: Any  # the lower triangle of each row's x xᵀ, or None if that table is too large
    d: Any
    d_bar: Any
    f2: Any  # one column: the outputs' weights are equal in every benchmark


class SBLLMState(NamedTuple):
    z: Any
    gradient: Any
    w1: Any
    w2: Any
    cost: Any
    mse: Any
    step: Any
    epochs: Any
    done: Any


def build_sbllm_problem(params, data, seed, logistic):
    """The fixed arrays, and step 0's state."""
    x, d = add_bias_column(data.inputs), data.targets
    if data.labels is not None:
        d = 0.05 + 0.9 * d
    elif not logistic:
        d = standardize_targets(d, skip_well_scaled=True)[0]
    p, i = np.tril_indices(x.shape[1])
    pairs = x[:, p] * x[:, i] if len(x) * len(p) <= PAIR_TABLE_LIMIT else None
    d_bar, f2 = (np.log(d / (1 - d)), (d * (1 - d)) ** 2) if logistic else (d, np.ones_like(d))
    f2 = f2 if params["scaled_loss"] else np.ones_like(d)
    w1, noise = initialize_sbllm(seed, *data.inputs.shape, params["hidden_units"])
    z = np.clip(apply_sigmoid(np, x @ w1) + params["noise"] * noise, 0.001, 0.999)
    w2 = np.zeros((1 + z.shape[1], d.shape[1]))
    start = SBLLMState(z, np.zeros_like(z), w1, w2, np.inf, np.inf, params["step"], 0, False)
    return SBLLMConstants(x, pairs, d, d_bar, f2[:, :1].copy()), start


def add_ridge(xp, a, alpha):
    diagonal = xp.diagonal(a, axis1=-2, axis2=-1)
    ridge = xp.maximum(alpha, 1e-12 * xp.maximum(diagonal, diagonal[..., :1]))
    return a + ridge[..., None] * xp.eye(a.shape[-1])


def run_sbllm_epoch(backend, fixed, state, p, logistic, scaled):
    """Step 5, then steps 1 to 4. `backend` has `xp`, `solve`, `gram`, `grams` and `choose`."""
    xp, x, alpha = backend.xp, fixed.x, p["alpha"]
    length = xp.where(state.epochs > 0, state.step * state.cost / xp.vdot(state.gradient, state.gradient), 0)
    z = xp.clip(state.z - length * state.gradient, 0.001, 0.999)
    z_bar, slope = xp.log(z / (1 - z)), z * (1 - z)
    g = slope if scaled else xp.ones_like(z)
    g2 = g * g
    if fixed.pairs is None:
        a1 = backend.grams(x, g)
    else:
        high, low = np.maximum(*np.indices([x.shape[1]] * 2)), np.minimum(*np.indices([x.shape[1]] * 2))
        a1 = (g2.T @ fixed.pairs)[:, high * (high + 1) // 2 + low]
    w1 = backend.solve(add_ridge(xp, a1, alpha), ((g2 * z_bar).T @ x)[..., None])[..., 0].T
    z1 = xp.concatenate([x[:, :1], z], axis=1)
    w2 = backend.solve(add_ridge(xp, backend.gram(z1, fixed.f2), alpha), z1.T @ (fixed.f2 * fixed.d_bar))

    nets = x @ w1
    e1, e2 = nets - z_bar, z1 @ w2 - fixed.d_bar
    scaled_e1, scaled_e2 = g * e1, fixed.f2 * e2
    cost = (
        xp.vdot(scaled_e1, scaled_e1) + xp.vdot(scaled_e2, e2) + alpha * (xp.vdot(w1, w1) + xp.vdot(w2, w2))
    )
    y = apply_sigmoid(xp, nets) @ w2[1:] + w2[0]
    error = (apply_sigmoid(xp, y) if logistic else y) - fixed.d
    mse = xp.vdot(error, error) / error.size
    gradient = scaled_e1 * ((2 - 4 * z) * e1 - 2) if scaled else -2 * e1 / slope
    gradient += (2 * scaled_e2) @ w2[1:].T

    flat = (abs(cost - state.cost) < p["min_cost_change"]) | (abs(mse - state.mse) < p["min_change"])
    accepted, rejected = (z, gradient, w1, w2, cost, mse, state.step), (*state[:6], state.step / 2)
    kept = backend.choose(cost <= state.cost, accepted, rejected)
    return SBLLMState(*kept, state.epochs + 1, flat | (state.epochs + 1 >= p["max_epochs"]))


def get_sbllm_network(state):
    return Net(state.w1, state.w2[1:].T, state.w2[0])
