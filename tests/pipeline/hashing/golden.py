"""Small studies that each expose the output of one stage, and the values recorded for them.

After incrementing a result version or adding a case, record the values with
`python -m tests.pipeline.hashing.golden`. It never overwrites a value whose version is unchanged.

The probe models use no BLAS and no iteration, so their scores agree to rounding on every CPU.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

GOLDEN_PATH = Path(__file__).with_name("golden.json")
PROBES = """
import random

import numpy as np
from sklearn.base import BaseEstimator


def compute_checksum(values):
    values = np.asarray(values, float).ravel()
    return float((values * np.sqrt(np.arange(2, len(values) + 2))).sum())


class Probe(BaseEstimator):
    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y):
        self.prediction_ = np.min(y)
        self.data_checksum_ = compute_checksum(X) + 3 * compute_checksum(y)
        self.seed_checksum_ = compute_checksum([self.random_state / 2**32, np.random.rand(), random.random()])
        return self

    def predict(self, X):
        return np.full(len(X), self.prediction_)


class Threshold(BaseEstimator):
    def __init__(self, level=0.0):
        self.level = level

    def fit(self, X, y):
        self.is_classifier_ = len(np.unique(y)) == 2
        return self

    def predict(self, X):
        x = np.asarray(X)[:, 0]
        return (x > self.level).astype(int) if self.is_classifier_ else x * self.level


def data_checksum(estimator, X, y):
    y = y - y.min() if y.dtype.kind == "i" else y  # class indices, whatever the labels are
    return estimator.data_checksum_ + 5 * compute_checksum(X) + 7 * compute_checksum(y)


def seed_checksum(estimator, X, y):
    return estimator.seed_checksum_


def level(estimator, X, y):
    return estimator.level


def largest_error(y_true, y_pred):
    return np.abs(y_true - y_pred).max()
"""
KFOLD = {"kind": "kfold", "folds": 3}
PROBE = {"use": "probes.py:Probe"}
THRESHOLD = {"use": "probes.py:Threshold"}


def make_dataset(target="amount", features=("x", "z"), **options):
    return {"source": "table.csv", "target": target, "features": list(features), "scale": "none", **options}


def make_mixed_dataset(scale):
    split = {"kind": "forward", "folds": 2}  # no random numbers, so that only preprocessing matters
    return make_dataset(features=("x", "sparse", "color"), date="day", split=split, scale=scale)


# By stage: the study, and the variables to record for each of its datasets.
STAGES = {
    "seeding": (
        {
            "seed": 7,
            "datasets": {"kfold": make_dataset(split=KFOLD)},
            "trainers": {"probe": PROBE},
            "metrics": ["probes.py:seed_checksum"],
        },
        ["fold_seed_checksum"],
    ),
    "splitting": (
        {
            "seed": 7,
            "datasets": {
                "kfold": make_dataset(split=KFOLD),
                "stratified": make_dataset("label", split=KFOLD),
                "holdout": make_dataset("label", split={"kind": "holdout", "test": 0.25}),
                "per_class": make_dataset(
                    "label", split={"kind": "holdout", "train_per_class": 7, "test_per_class": 3}
                ),
                "groups": make_dataset(groups="site", split=KFOLD),
                "stratified_groups": make_dataset("label", groups="site", split=KFOLD),
                "leave_one_group_out": make_dataset(groups="site", split="loo"),
                "forward": make_dataset(date="day", split={"kind": "forward", "folds": 3}),
                "window": make_dataset(date="day", window=3, split={"kind": "holdout"}),
                "train_size": make_dataset("label", split=KFOLD, train_size=12),
                "samples": make_dataset("label", split=KFOLD, samples=24),
                "target_noise": make_dataset(split=KFOLD, target_noise=0.5),
                "ness": {"test_per_class": 10, "scale": "none"},
                "henon": {"samples": 40, "split": KFOLD, "scale": "none"},
            },
            "trainers": {"probe": PROBE | {"encode_labels": True}},
            "metrics": ["probes.py:data_checksum"],
        },
        ["fold_data_checksum"],
    ),
    "preprocessing": (
        {
            "datasets": {scale: make_mixed_dataset(scale) for scale in ("standard", "minmax", "none")}
            | {"labels": {"source": "ness", "test_per_class": 10}},
            "trainers": {"probe": PROBE},
            "metrics": ["probes.py:data_checksum"],
        },
        ["fold_data_checksum"],
    ),
    "tuning": (
        {
            "datasets": {
                "regression": make_dataset(split=KFOLD, scale="standard"),
                "classification": make_dataset("label", split=KFOLD, scale="standard"),
                "forward": make_dataset(date="day", split={"kind": "forward", "folds": 2}, scale="standard"),
            },
            "trainers": {
                "threshold": THRESHOLD | {"level": {"choose": [n / 8 for n in range(-8, 25)], "folds": 3}}
            },
            "metrics": ["probes.py:level"],
        },
        ["fold_level"],
    ),
    "scoring": (
        {
            "datasets": {
                "regression": make_dataset(split={"kind": "kfold", "folds": 5}),
                "classification": make_dataset("label", split={"kind": "kfold", "folds": 5}),
            },
            "trainers": {"threshold": THRESHOLD | {"level": 0.1}},
            "metrics": ["r2", "balanced_accuracy", "probes.py:largest_error"],
        },
        [
            *("train_error", "test_error", "train_mse", "test_mse", "fold_score"),
            *("r2", "fold_r2", "balanced_accuracy", "fold_balanced_accuracy", "largest_error"),
        ],
    ),
}


def write_inputs(directory):
    lines = ["day,site,x,z,sparse,color,amount,label"]
    for row in range(48):
        x, z = (row * 37 % 53 - 26) / 16, (row * 29 % 59) / 8
        sparse = "" if row % 5 == 2 else row * 11 % 17 + 0.5
        color = "" if row % 11 == 3 else ["red", "green", "blue"][row * row % 7 % 3]
        amount, label = x + z / 3 - 1, int(x + z / 3 > 1.4)
        lines.append(f"{row * 2},s{row * 5 % 7},{x},{z},{sparse},{color},{amount:.4f},{label}")
    (directory / "table.csv").write_text("\n".join(lines))
    (directory / "probes.py").write_text(PROBES)


def compute_values(stage, directory, run_study):
    """Return the finite values of the stage's variables by case. `run_study` maps a study to its results."""
    study, variables = STAGES[stage]
    write_inputs(directory)
    results = run_study({"trials": 2, "folder": directory, **study})
    assert (results.status == 1).all(), results.attrs["failures"]
    cases = {}
    for dataset in study["datasets"]:
        for variable in variables:
            values = results[variable].sel(dataset=dataset).values
            if np.isfinite(values).any():
                cases[f"{dataset} {variable}"] = values[np.isfinite(values)].tolist()
    return cases


def record_values(versions):
    import regsweep

    golden = json.loads(GOLDEN_PATH.read_text())
    with tempfile.TemporaryDirectory() as name, regsweep.Driver(workers=1, prefect=False) as driver:
        for stage, version in versions.items():
            cases = compute_values(stage, Path(name), lambda study: driver.run(study, f"{name}/out"))
            recorded = golden.get(stage, {})
            kept = recorded["cases"] if recorded.get("version") == version else {}
            golden[stage] = {"version": version, "cases": cases | kept}
    GOLDEN_PATH.write_text(json.dumps(golden, indent=1) + "\n")


if __name__ == "__main__":
    from regsweep_pipeline.hashing.versions import RESULT_VERSIONS

    record_values(RESULT_VERSIONS)
