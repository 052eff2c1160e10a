"""Hamamoto et al. (1997), as an unoptimized NumPy transcription of the paper."""

from types import SimpleNamespace

import numpy as np
from scipy.special import expit

from regsweep_core.protocol import StopReason
from tests.reference.network import add_bias_column, compute_outputs, standardize_targets
from tests.reference.sampling import initialize_backprop


def compute_cost(w1, w2, x, t, weight_decay, logistic_output):
    """Equation (1)."""
    errors = t - compute_outputs(w1, w2, x, logistic_output)
    return np.sum(errors**2) / 2 + weight_decay * (np.sum(w1**2) + np.sum(w2**2)) / 2


def compute_gradient(w1, w2, x, t, weight_decay, logistic_output):
    h = expit(add_bias_column(x) @ w1)
    y = compute_outputs(w1, w2, x, logistic_output)
    output_delta = (y - t) * (y * (1 - y) if logistic_output else 1)
    hidden_delta = output_delta @ w2[1:].T * h * (1 - h)
    g1, g2 = add_bias_column(x).T @ hidden_delta, add_bias_column(h).T @ output_delta
    return g1 + weight_decay * w1, g2 + weight_decay * w2


def fit(params, data, seed):
    p = SimpleNamespace(**params)
    x, classification = data.inputs, data.labels is not None
    t, restore_units = (data.targets, lambda w2: w2) if classification else standardize_targets(data.targets)
    w1, w2, order = initialize_backprop(seed, *x.shape, p.hidden_units, t.shape[1])
    row_order = order if p.shuffle else range(len(x))
    steps = [[row] for row in row_order] if p.update == "online" else [slice(None)]
    curve, costs, stop = [], [], StopReason.MAX_EPOCHS
    for _ in range(p.max_epochs):
        squares = 0
        for rows in steps:
            squares += np.sum((t[rows] - compute_outputs(w1, w2, x[rows], classification)) ** 2)
            g1, g2 = compute_gradient(w1, w2, x[rows], t[rows], p.weight_decay / len(steps), classification)
            w1, w2 = w1 - p.learning_rate * g1, w2 - p.learning_rate * g2
        curve.append(squares / t.size)
        costs.append((squares + max(p.weight_decay, 0) * (np.sum(w1**2) + np.sum(w2**2))) / t.size)
        if curve[-1] < p.mse_goal:
            stop = StopReason.GOAL
            break
        if len(curve) > 1 and max(abs(curve[-1] - curve[-2]), abs(costs[-1] - costs[-2])) < p.min_change:
            stop = StopReason.FLAT
            break
    if not curve[-1] <= 10 * curve[0]:
        stop = StopReason.DIVERGED
    norm = np.sqrt(np.sum(w1**2) + np.sum(w2**2))
    return SimpleNamespace(w1=w1, w2=restore_units(w2), curve=curve, stop=stop, weight_norm=norm)
