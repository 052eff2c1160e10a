"""Settings that are no grid, and trainers on some datasets, through storage, analysis and refitting."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from regsweep_pipeline.aggregation.predictions import open_predictions
from regsweep_pipeline.aggregation.results import open_results
from regsweep_pipeline.analysis.diff import diff_runs
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.maintenance.export import export_predictions, export_results
from regsweep_pipeline.maintenance.merge import merge_directories
from regsweep_pipeline.refit.final_model import fit_best
from regsweep_pipeline.refit.replay import replay
from regsweep_pipeline.report.page import render_report
from tests.pipeline.storage.in_process import InProcessProject, make_study

pytestmark = pytest.mark.system
LEVEL = {"distribution": "uniform", "low": -5, "high": 5}


@pytest.fixture
def project(tmp_path):
    return InProcessProject(tmp_path)


def make_search(**table):
    return make_study() | {"trainers": {"model": {"use": "model.py:Model", **table}}}


def test_a_random_search_is_extended_stacked_compared_and_refitted(project):
    project.run(make_search(level=LEVEL, sample_count=5))
    before = project.open_results()
    project.pop_fit_count()
    assert project.estimate_cost(make_search(level=LEVEL, sample_count=8)).fits == 3 * 2 * 2
    project.run(make_search(level=LEVEL, sample_count=8))
    assert project.pop_fit_count() == 3 * 2 * 2

    results, out = project.open_results(trainer="model"), project.output_directory
    assert results.test_mse.dims == ("dataset", "setting", "trial")
    assert results.level.dims == ("setting",)
    best_level = float(results.sweep.best().level.item())
    assert best_level == results.level[results.test_mse.mean("trial").argmin("setting")].item()
    assert fit_best(out)[-1].level == best_level
    assert replay(out, setting={"level": best_level}).matches
    stacked = open_results(out, "all", "model")
    assert stacked.test_mse.count(["dataset", "setting", "trial"]).values.tolist() == [10, 16]
    diff = diff_runs(before, project.open_results())
    assert (diff.counts["identical"], diff.added, diff.removed) == (5, 3, 0)

    predictions = open_predictions(out)
    squares = ((predictions.y_pred - predictions.y_true) ** 2).mean("row")
    np.testing.assert_allclose(squares, results.test_mse[0])
    assert open_predictions(out, setting=6).level == results.level[6]
    export_results(results, project.directory / "scores.csv")
    export_predictions(predictions, project.directory / "predictions.csv")
    for name in ("scores.csv", "predictions.csv"):
        assert set(pd.read_csv(project.directory / name).level) == set(results.level.values)


def test_sub_grids_merge_into_their_union(project):
    first, second = [{"level": [1, 2]}], [{"level": 2}, {"level": 3, "random_state": 7}]
    for name, settings in {"first": first, "second": second, "both": first + second}.items():
        project.run(make_search(settings=settings), out=project.directory / name)
    merge_directories([project.directory / "first", project.directory / "second"], project.output_directory)
    expected = open_results(project.directory / "both", trainer="model")
    xr.testing.assert_equal(project.open_results(trainer="model").test_mse, expected.test_mse)
    assert replay(project.output_directory, setting={"level": 3}).matches


def test_nested_tuning_stores_its_choices_and_counts_its_fits(project):
    study = make_search(settings=[{"level": [0, 9]}, {"level": -9, "random_state": 7}], nested={"folds": 2})
    expected_fits = project.estimate_cost(study).fits
    project.run(study)
    assert project.pop_fit_count() == expected_fits == 2 * 2 * (1 + 3 * 2)
    results = project.open_results(trainer="model")
    assert results.test_mse.dims == ("dataset", "trial")
    assert (results.chosen_level == 0).all()
    assert results.chosen_random_state.isnull().all()
    assert (results.skipped_candidates == 0).all()
    assert fit_best(project.output_directory)[-1].level == 0


def test_importance_and_plots_of_a_random_search(project):
    seeds = {"distribution": "integer", "low": 0, "high": 10**6}
    project.run(make_search(level=LEVEL | {"low": 1}, random_state=seeds, sample_count=64) | {"trials": 1})
    results = project.open_results()
    shares = results.sweep.importance().set_index("parameter").share
    assert shares["level"] > 0.9
    assert shares["random_state"] < 0.02
    points = results.sweep.plot("level").axes[0].lines[0].get_xydata()
    expected = np.column_stack([results.level.values[0], results.test_mse.values.ravel()])
    np.testing.assert_array_equal(np.unique(points, axis=0), np.unique(expected, axis=0))
    assert len(results.sweep.plot_parallel().axes[0].collections[0].get_segments()) == 64
    assert len(results.sweep.heatmap().axes[0].collections[0].get_offsets()) == 64
    plt.close("all")
    assert "model: parallel coordinates" in render_report(results)


def test_trainers_run_only_on_their_datasets(project):
    study = make_study(metrics=["r2", "accuracy"])
    study["datasets"]["ness"] = {"delta": [1, 2], "test_per_class": 5}
    study["trainers"]["model"]["datasets"] = ["data"]
    study["trainers"]["bayes"] = {"use": "sklearn.naive_bayes:GaussianNB", "datasets": ["ness"]}
    assert project.run(study).total == (2 + 2) * 2
    results, out = project.open_results(), project.output_directory
    assert results.sweep.best().n.values.tolist() == [[2, 0], [0, 2], [0, 2]]
    assert results.sweep.table().metric.tolist() == ["r2", "r2", "accuracy", "accuracy"]
    assert "scores best" not in render_report(results)
    assert fit_best(out, "ness(delta=2)").classes_.tolist() == [1, 2]
    assert fit_best(out, "data")[-1].level == 1
    assert results.sel(trainer="bayes").sweep.table().dataset.tolist() == ["ness(delta=1)", "ness(delta=2)"]
    for function in (fit_best, replay, open_predictions):
        with pytest.raises(InputError, match='"bayes" does not run on "data"'):
            function(out, "data", "bayes")
    study["trainers"]["bayes"]["datasets"] = ["ness(delta=1)"]
    with pytest.raises(InputError, match=r'no trainer runs on the dataset "ness\(delta=2\)"'):
        project.make_plan(study)
