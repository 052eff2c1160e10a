"""Datasets that draw a new sample for each trial."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons
from sklearn.naive_bayes import GaussianNB

from regsweep_data.resampling.seeding import derive_seed
from regsweep_pipeline.aggregation.predictions import open_predictions
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.planning.task_grid import build_task_grid
from regsweep_pipeline.refit.final_model import fit_best
from regsweep_pipeline.refit.replay import replay
from regsweep_pipeline.report.page import render_report
from regsweep_pipeline.study.schema import Study
from tests.pipeline.project import drop_timings

MOONS = {"generator": "sklearn.datasets:make_moons", "noise": 0.3}
BAYES = {"bayes": {"use": "sklearn.naive_bayes:GaussianNB"}}
GAUSSIANS = """
from pathlib import Path

import numpy as np

def draw(rng, delta, train_count=10):
    def draw_part(count):
        y = np.arange(count) % 2
        return rng.normal(size=(count, 2)) + (delta + OFFSET) * y[:, None], y

    return draw_part(train_count), draw_part(200)

OFFSET = float(Path(__file__).with_name("offset.txt").read_text())
"""


def load_datasets(table, trainers=None):
    trainers = trainers or {"tree": {"use": "sklearn.tree:DecisionTreeClassifier"}}
    return build_task_grid(Study(datasets={"data": table}, trainers=trainers)).datasets


def test_each_trial_splits_the_generators_sample_for_its_seed():
    small, large = load_datasets(MOONS | {"n_samples": [40, 80]})
    assert (small.label, small.data.metadata.split) == ("data(n_samples=40)", "fresh")
    for trial in (0, 1):
        inputs, y = make_moons(80, noise=0.3, random_state=derive_seed(7, trial, 0, "generator"))
        (fold,) = (each.with_preprocessing("none") for each in large.data.make_folds(7, trial))
        assert (len(fold.train_index), len(fold.test_index)) == (60, 20)
        np.testing.assert_array_equal(fold.test.inputs, inputs[fold.test_index])
        np.testing.assert_array_equal(fold.train.y, y[fold.train_index])


def draw_table(size=40):
    x = np.random.rand(size)  # noqa: NPY002
    return pd.DataFrame({"x": x, "kind": np.where(x > 0.5, "high", "low")})


@pytest.mark.parametrize(
    ("table", "task", "fold_count"),
    [
        ({"generator": "sklearn.datasets:make_blobs", "centers": 3, "split": "kfold"}, "classification", 10),
        ({"generator": "sklearn.datasets:make_classification", "scale": 2.0}, "classification", 1),
        ({"generator": "sklearn.datasets:make_classification", "scale": "none"}, "classification", 1),
        ({"generator": "sklearn.datasets:make_multilabel_classification"}, "multilabel", 1),
        ({"generator": "sklearn.datasets:make_friedman1"}, "regression", 1),
        ({"generator": draw_table, "target": "kind"}, "classification", 1),
    ],
)
def test_the_task_is_inferred_and_the_callers_generators_are_restored(table, task, fold_count):
    state = np.random.get_state()[1]  # noqa: NPY002
    use = "sklearn.tree:DecisionTree" + ("Regressor" if task == "regression" else "Classifier")
    metadata = load_datasets(table, {"tree": {"use": use}})[0].data.metadata
    assert (metadata.task, metadata.fold_count) == (task, fold_count)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (MOONS | {"nose": 1}, 'Did you mean "noise"'),
        (MOONS | {"random_state": 1}, "each trial supplies"),
        (MOONS | {"source": "iris"}, 'both "source" and "generator"'),
        (MOONS | {"n_samples": 10**12}, "the limit is 10,000,000"),
        (MOONS | {"noise": -1}, "cannot call its generator: InvalidParameterError"),
        (MOONS | {"noise": None, "shuffle": False}, "the same sample for two seeds"),
        (
            {"generator": lambda: make_moons(random_state=np.random.default_rng().integers(2**32))},
            "for one seed",
        ),
        ({"generator": lambda: [1, 2, 3]}, r"must return \(X, y\)"),
        ({"generator": lambda size: None}, 'no value for "size"'),
    ],
)
def test_an_invalid_generator_is_refused_with_the_cause(table, message):
    with pytest.raises(InputError, match=message):
        load_datasets(table)


def test_a_sample_with_other_classes_fails_its_trial():
    def draw(seed):
        inputs, y = make_moons(random_state=seed)
        return inputs, y + (seed == derive_seed(0, 5, 0, "generator"))

    with pytest.raises(ValueError, match=r"classes \(1, 2\), but its first had \(0, 1\)"):
        load_datasets({"generator": draw})[0].data.make_folds(0, 5)


@pytest.mark.system
def test_a_generator_from_a_file_is_reused_rescored_replayed_and_checked_for_staleness(project):
    project.write_file("gaussians.py", GAUSSIANS)
    project.write_file("offset.txt", "0")
    trainers = BAYES | {"tree": {"use": "sklearn.tree:DecisionTreeClassifier"}}
    study = {
        "trials": 3,
        "datasets": {"pair": {"generator": "gaussians.py:draw", "delta": [1]}},
        "trainers": trainers,
    }
    project.run(study)
    study["datasets"]["pair"]["delta"] = [1, 3]
    result, out = project.run(study | {"metrics": ["roc_auc"]}), project.output_directory
    assert (result.computed, result.reused) == (6, 6)
    fresh = project.run(study | {"metrics": ["roc_auc"]}, out=project.directory / "fresh")
    assert drop_timings(fresh.results).equals(drop_timings(result.results))
    assert set(result.results.sweep.table()["interval"]) == {"t over independent trials"}
    assert "Datasets: delta" in render_report(result.results)

    replayed = replay(out, "pair(delta=1)", "bayes", trial=2)
    expected = GaussianNB().fit(replayed.train.inputs, replayed.train.y).predict(replayed.test.inputs)
    assert open_predictions(out, "pair(delta=1)", "bayes").y_pred[2].values.tolist() == expected.tolist()
    assert fit_best(out, "pair(delta=3)").predict([[0, 0], [3, 3]]).tolist() == [0, 1]

    project.write_file("offset.txt", "1")
    assert project.make_plan(study).reused_count == 0
    project.write_file("offset.txt", "0")
    project.write_file("gaussians.py", GAUSSIANS.replace("size=(count, 2)", "0, 2, (count, 2)"))
    assert project.estimate_cost(study).stale == {"the code of pair changed": 12}
    with pytest.raises(InputError, match="its code changed"):
        replay(out, "pair(delta=1)", "bayes")
