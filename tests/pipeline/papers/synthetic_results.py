"""Synthetic results in which all seven claims hold. Tests modify them to violate one claim at a time."""

import numpy as np
import xarray as xr

from regsweep_pipeline.papers.published import STATED_ALPHAS, TABLE_3, TABLE_4
from tests.pipeline.analysis.snapshots import make_snapshot

DECAYS = [-1, -0.1, -0.01, 0]
ALPHAS = sorted([*STATED_ALPHAS, 0.007, 0.1])
PARTITION_SIZES = (
    400_000,
    100_000,
)  # training and test rows, so many that their sampling error is negligible


def make_study_results(trials=6):
    return {
        "hamamoto_ness": make_ness_results(trials),
        "hamamoto_8ox": make_8ox_results(trials),
        "guijarro": make_guijarro_results(trials),
    }


def add_noise(means, trials, folds):
    """Expand `means` from dataset × trainer × setting to trials and folds, with small Gaussian noise."""
    noise = np.random.default_rng(0).normal(0, 0.001, (*np.shape(means), trials, folds))
    return np.asarray(means)[..., None, None] + noise


def _add_backprop_variables(ds):
    is_anti = xr.zeros_like(ds.test_error) + (ds.weight_decay < 0)
    variables = {"epochs": 2000 - 1900 * is_anti, "weight_norm": 10 + 90 * is_anti}
    return ds.assign(variables | {"stopped_at_goal": 1 - is_anti, "stopped_flat": is_anti})


def make_ness_results(trials):
    """Two datasets are best at λ = −1, and two at λ = −0.01."""
    means = np.array([[0.2, 0.25, 0.3, 0.35]] * 2 + [[0.3, 0.25, 0.2, 0.35]] * 2)[:, None]
    metadata = {"n_inputs": [2, 20, 2, 20], "delta": [2.0, 2.0, 3.0, 3.0], "bayes_error": 0.1}
    metadata |= {"source": "ness", "split": "fresh"}
    trainers = {"backprop": {"weight_decay": DECAYS}}
    ds = make_snapshot(add_noise(means, trials, 1), trainers=trainers, datasets=list("abcd"), **metadata)
    return _add_backprop_variables(ds)


def make_8ox_results(trials):
    trainers = {"backprop": {"hidden_units": [4, 16, 64], "weight_decay": [-0.1, 0]}}
    scores = add_noise(np.full((1, 1, 6), 0.12), trials, 1)
    ds = make_snapshot(
        scores, trainers=trainers, datasets=["8ox"], source="8ox", split="holdout", sizes=PARTITION_SIZES
    )
    return _add_backprop_variables(ds)


def make_guijarro_results(trials):
    """Every dataset is best at α = 0.012."""
    names = [*TABLE_3, *TABLE_4]
    curve = 0.1 + 5 * np.abs(np.array(ALPHAS) - 0.012)
    means = np.broadcast_to([curve, np.full(len(ALPHAS), 0.3)], (len(names), 2, len(ALPHAS)))
    tasks = ["regression" if name in TABLE_3 else "classification" for name in names]
    trainers = {"sbllm": {"alpha": ALPHAS}, "original": {}}
    scores = add_noise(means, trials, 5)
    ds = make_snapshot(
        scores, trainers=trainers, datasets=names, source=names, task=tasks, sizes=PARTITION_SIZES
    )
    return ds.assign(train_mse=xr.zeros_like(ds.test_mse) + 0.01 + ds.alpha.fillna(0))


def shift_test_scores(ds, mask, offset):
    return ds.assign({name: ds[name] + offset * mask for name in ("test_error", "test_mse", "fold_score")})


def set_values(ds, name, mask, value):
    return ds.assign({name: ds[name].where(~mask, value)})
