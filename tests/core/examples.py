"""Synthetic training data, and helpers that fit the built-in trainers."""

from types import SimpleNamespace

import numpy as np

from regsweep_core.registry import BUILT_IN_TRAINERS


def make_data(rows, inputs, outputs, task="classes", seed=0):
    """A noisy smooth function of normal inputs; `task` is "classes", "values", or "shares" inside (0, 1)."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, inputs))
    signal = np.tanh(x @ rng.normal(size=(inputs, outputs)) / np.sqrt(inputs))
    signal += 0.3 * rng.normal(size=signal.shape)
    if task == "classes":
        labels = signal.argmax(axis=1)
        return SimpleNamespace(inputs=x, targets=np.eye(outputs)[labels], labels=labels)
    targets = 40 * signal + 1000 if task == "values" else 0.5 + 0.45 * np.tanh(signal)
    return SimpleNamespace(inputs=x, targets=targets, labels=None)


def resolve_params(name, params):
    return BUILT_IN_TRAINERS[name].resolve_params(params)


def fit(name, data, seed=0, checkpoints=(), **params):
    return BUILT_IN_TRAINERS[name].fit(resolve_params(name, params), data, seed, checkpoints)


def get_layer_weights(predictor):
    """Both layers' weights, each with its bias in row 0."""
    return [np.vstack([bias, weights]) for weights, bias in zip(*predictor.get_layers(), strict=True)]


def compute_numerical_gradient(function, array, step=1e-6):
    """Central differences of `function()`, which reads `array`."""
    gradient = np.empty_like(array)
    for index, value in np.ndenumerate(array.copy()):
        array[index] = value + step
        above = function()
        array[index] = value - step
        gradient[index] = (above - function()) / (2 * step)
        array[index] = value
    return gradient
