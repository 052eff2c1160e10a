import pickle
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris

from regsweep_data.catalog import chaotic_series
from regsweep_data.catalog.entries import CATALOG
from regsweep_data.catalog.ness import compute_bayes_error
from tests.data.helpers import load_test_dataset


def stack_partitions(dataset):
    """Return the inputs and targets of a fold's two partitions."""
    fold = dataset.make_folds(0, 0)[-1]
    train, test = fold.train, fold.test
    return np.vstack([train.inputs, test.inputs]), np.vstack([train.targets, test.targets])


def test_iris_matches_scikit_learn():
    inputs, targets = stack_partitions(load_test_dataset("iris", scale="none"))
    actual = sorted(np.c_[inputs, targets.argmax(axis=1)].tolist())
    assert actual == sorted(np.c_[load_iris(return_X_y=True)].tolist())


@pytest.mark.parametrize(("dimensions", "delta"), [(2, 0), (2, 3), (4, 1), (20, 2)])
def test_the_bayes_rule_has_the_bayes_error_on_ness_samples(dimensions, delta):
    dataset = load_test_dataset(
        "ness", dimensions=dimensions, delta=delta, test_per_class=100_000, scale="none"
    )
    test = dataset.make_folds(0, 0)[0].test
    mean = np.zeros(dimensions)
    mean[[0, -1]] = delta / 2
    first = multivariate_normal(np.zeros(dimensions))
    second = multivariate_normal(mean, np.repeat([1, 0.5], dimensions // 2))
    misclassified = (second.logpdf(test.inputs) > first.logpdf(test.inputs)) != test.labels
    assert misclassified.mean() == pytest.approx(
        dataset.metadata.bayes_error, abs=0.004
    )  # 3.6 standard errors or more


def test_bayes_error_matches_the_paper_and_vanishes_in_the_limits():
    assert round(compute_bayes_error(2, 3), 3) == 0.123
    assert compute_bayes_error(100_000, 0) == compute_bayes_error(2, 1e6) == 0


def test_ness_sample_is_new_in_each_trial_and_nested_across_sizes():
    small, large = (load_test_dataset("ness", train_per_class=size, scale="none") for size in (5, 10))
    a, b = small.make_folds(0, 3)[0], large.make_folds(0, 3)[0]
    assert np.bincount(a.train.labels).tolist() == [5, 5]
    assert np.array_equal(a.train.inputs, b.train.inputs[:10])
    assert np.array_equal(a.test.inputs, b.test.inputs)
    assert not np.isin(a.train.inputs, a.test.inputs).any()
    assert not np.isin(a.train.inputs, small.make_folds(0, 4)[0].train.inputs).any()
    assert load_test_dataset("ness", train_size=10, scale="none").protocol == small.protocol


def test_henon_satisfies_its_map():
    x = np.array(list(islice(chaotic_series.generate_henon(), 500)))
    assert x[2:] == pytest.approx(1 - 1.4 * x[1:-1] ** 2 + 0.3 * x[:-2], abs=1e-12)


def test_lorenz_takes_runge_kutta_steps():
    def compute_slope(x, y, z):
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    state = np.ones(3)
    for x in islice(chaotic_series.generate_lorenz(), 100):
        assert x == pytest.approx(state[0], abs=1e-9)
        k = [compute_slope(*state)]
        for offset in (0.05, 0.05, 0.1):
            k.append(compute_slope(*state + offset * k[-1]))
        state = state + 0.1 * np.average(k, axis=0, weights=[1, 2, 2, 1])


def test_mackey_glass_matches_wans_series(data_dir):
    if not (data_dir / "mg30.dat").exists():
        pytest.skip("needs mg30.dat")
    published = np.loadtxt(data_dir / "mg30.dat")[:120]
    assert list(islice(chaotic_series.generate_mackey_glass(), 120)) == pytest.approx(published, abs=5e-8)


@pytest.mark.parametrize(
    ("name", "digest"),
    [("lorenz", "7d1bd02b1fe2"), ("henon", "6d85c0441be0"), ("mackey_glass", "c870d3b8faaf")],
)
def test_chaotic_series_are_the_same_on_every_machine(name, digest):
    assert load_test_dataset(name, samples=100).content_hash.startswith(digest)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("leuven", 3000),
        ("dow_jones", 758),
        ("waves", 320),
        ("kobe", 3048),
        ("tree_rings", 7980),
        ("co2", 384),
        ("blowfly", 361),
    ],
)
def test_downloaded_series(data_dir, name, values):
    metadata = load_test_dataset(name).metadata
    assert (metadata.row_count + metadata.input_count, metadata.split, metadata.notes) == (
        values,
        "forward",
        (),
    )


def test_oscillation_starts_at_its_first_complete_window(data_dir):
    dataset = load_test_dataset("oscillation", samples=20, split="loo", scale="none")
    assert dataset.make_folds(0, 0)[0].test.inputs.tolist() == [[-7.5, -2.2, 3.6, 0.6]]
    assert (dataset.metadata.fold_count, dataset.metadata.notes) == (20, ())
    assert "left out" in load_test_dataset("oscillation").metadata.notes[0]


@pytest.mark.parametrize(
    ("name", "inputs", "sizes"),
    [
        ("8ox", 8, [15, 15, 15]),
        ("lenses", 4, [4, 5, 15]),
        ("dim", 14, [2110, 2082]),
        ("housing", 13, [261, 245]),
        ("forest", 54, [51_000, 49_000]),
    ],
)
def test_downloaded_classes(data_dir, name, inputs, sizes):
    values, targets = stack_partitions(load_test_dataset(name, split="holdout"))
    assert (values.shape[1], targets.sum(axis=0).tolist()) == (inputs, sizes)


def test_8ox_has_the_published_eigenvalues(data_dir):
    inputs, _ = stack_partitions(load_test_dataset("8ox", scale="none"))
    eigenvalues = np.linalg.eigvalsh(np.cov(inputs.T, bias=True))
    assert eigenvalues[[-1, 0]] == pytest.approx([15.843, 0.638], abs=1e-3)


def test_every_entry_has_credit():
    assert len(CATALOG) == 18
    assert all(entry.credit and entry.summary for entry in CATALOG.values())


def test_catalog_datasets_load_without_slow_imports():
    script = """
import pathlib, pickle, sys
for dataset in pickle.load(sys.stdin.buffer):
    dataset.make_folds(0, 0)[0].make_inner_folds(2)[0].train
assert not {"pydantic", "pandas", "scipy", "sklearn"} & set(sys.modules)
from regsweep_data.loading import load_dataset
for name in ("ness", "iris", "henon"):
    load_dataset({"source": name}, pathlib.Path())
assert not {"pandas", "scipy", "sklearn", "pooch"} & set(sys.modules)
"""
    datasets = [load_test_dataset(name) for name in ("ness", "iris", "henon")]
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(datasets), check=True)
