"""Synthetic predictions in the layout of `open_predictions`."""

import numpy as np
import xarray as xr


def make_predictions(classes=("ill", "well"), trials=2, rows=90, folds=3, weighted=False, seed=0):
    """Return one setting's predictions, with probabilities rounded so that scores have ties."""
    rng = np.random.default_rng(seed)
    labels = np.array(classes, dtype=object)
    codes = rng.integers(len(classes), size=(trials, rows))
    outputs = (
        np.exp(rng.normal(size=(trials, rows, len(classes))) + np.eye(len(classes))[codes]).round(1) + 0.1
    )
    dims = ("trial", "row")
    variables = {
        "y_true": (dims, labels[codes]),
        "y_pred": (dims, labels[outputs.argmax(-1)]),
        "y_proba": ((*dims, "class"), outputs / outputs.sum(-1, keepdims=True)),
        "fold": (dims, np.tile(np.arange(rows) % folds, (trials, 1))),
        "is_stored": ("trial", np.ones(trials, dtype=bool)),
    }
    if weighted:
        variables["sample_weight"] = dims, rng.integers(4, size=(trials, rows)).astype(float)
    return xr.Dataset(variables, {"class": labels})


def make_regression_predictions(y_true, y_pred):
    """Return one trial with one fold. A second dimension of `y_true` and `y_pred` holds the outputs."""
    dims = ("trial", "row", "output")[: 1 + np.ndim(y_true)]
    variables = {"y_true": (dims, [y_true]), "y_pred": (dims, [y_pred]), "is_stored": ("trial", [True])}
    return xr.Dataset(variables | {"fold": (dims[:2], np.zeros((1, len(y_true)), dtype=int))})
