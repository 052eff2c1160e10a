"""The NumPy peer: whole-array operations, and BLAS and LAPACK in place where that is faster."""

from types import SimpleNamespace

import numpy as np
from scipy.linalg import blas, lapack
from scipy.special import expit

from tests.benchmarks import peers


def run_online_epoch(net, x, t, rate, weight_decay, logistic):
    w1, w2, b2 = (w.copy() for w in net)
    decay, squares = 1 - rate * weight_decay / len(x), 0.0
    for row, target in zip(x, t, strict=True):
        h = expit(row @ w1)
        y = w2 @ h + b2
        y = expit(y) if logistic else y
        error = target - y
        delta = error * y * (1 - y) if logistic else error
        back = (delta @ w2) * h * (1 - h)
        if decay != 1:
            w1 *= decay
            w2 *= decay
        blas.dger(rate, back, row, a=w1.T, overwrite_a=True)
        blas.dger(rate, h, delta, a=w2.T, overwrite_a=True)
        b2 = decay * b2 + rate * delta
        squares += error @ error
    return peers.Net(w1, w2, b2), squares


@np.errstate(all="ignore")
def fit_backprop(net, x, t, p, online, logistic):
    state, arguments = (
        peers.BackpropState(net, 0, np.inf, np.inf, False),
        (p["learning_rate"], p["weight_decay"]),
    )
    while not state.done:
        if online:
            net, squares = run_online_epoch(state.net, x, t, *arguments, logistic)
        else:
            net, squares = peers.run_batch_epoch(np, state.net, x, t, *arguments, logistic)
        state = peers.finish_epoch(np, state, net, squares, t.size, p, p["weight_decay"] > 0)
    return state


def solve(a, b):
    if a.ndim == 2:
        return lapack.dposv(a.T, b, overwrite_a=True)[1]
    if a.shape[1] < 20:  # one call for all is faster than Cholesky for each
        return np.linalg.solve(a, b)
    return np.array([solve(*system) for system in zip(a, b, strict=True)])


def compute_gram(rows):
    return rows.T @ rows  # NumPy sees the symmetry, and does half the work


BACKEND = SimpleNamespace(
    xp=np,
    solve=solve,
    gram=lambda z, weights: compute_gram(z * np.sqrt(weights)),
    grams=lambda x, slopes: np.array([compute_gram(x * slope[:, None]) for slope in slopes.T]),
    choose=lambda condition, one, other: one if condition else other,
)


@np.errstate(all="ignore")
def fit_sbllm(fixed, state, p, logistic):
    while not state.done:
        state = peers.run_sbllm_epoch(BACKEND, fixed, state, p, logistic, p["scaled_loss"])
    return state


@np.errstate(all="ignore")
def predict(net, x, logistic):
    h = x @ -net.w1[1:]
    h -= net.w1[0]
    np.exp(h, out=h)
    h += 1
    y = np.reciprocal(h, out=h) @ net.w2.T + net.b2
    return peers.apply_sigmoid(np, y) if logistic else y
