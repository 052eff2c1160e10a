"""Plain functions as trainers."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from regsweep_pipeline.aggregation.predictions import open_predictions
from regsweep_pipeline.aggregation.results import open_results
from regsweep_pipeline.analysis.diff import diff_runs
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.evaluation.function_calls import derive_function_seed
from regsweep_pipeline.evaluation.function_outputs import ReturnValueError, convert_outputs
from regsweep_pipeline.maintenance.export import export_results
from regsweep_pipeline.maintenance.merge import merge_directories
from regsweep_pipeline.refit.final_model import fit_best
from regsweep_pipeline.refit.replay import replay
from regsweep_pipeline.report.page import render_report, save_figures
from regsweep_pipeline.status import Status
from tests.pipeline.project import drop_timings
from tests.pipeline.storage.in_process import InProcessProject, make_study

SIMULATION = """
import numpy as np

def simulate(seed, epochs, rate=1.0):
    noise = np.random.default_rng(seed).normal()
    return {"steps": 2 * epochs, "loss": epochs * rate + noise, "grid": np.arange(6).reshape(2, 3) * epochs,
            "test_curve": [noise, epochs]}
"""


@pytest.fixture
def local_project(tmp_path):
    project = InProcessProject(tmp_path)
    project.write_file("sim.py", SIMULATION)
    return project


def make_function_study(function="sim.py:simulate", trials=3, options=None, **table):
    return {"trials": trials, "trainers": {"sim": {"function": function, **table}}, **(options or {})}


def test_outputs_become_variables_with_paired_seeds(local_project):
    local_project.run(make_function_study(epochs=[1, 2]))
    results = local_project.open_results(trainer="sim").squeeze("dataset")
    noise = np.array([np.random.default_rng(derive_function_seed(0, trial)).normal() for trial in range(3)])
    np.testing.assert_array_equal(results.loss, [1 + noise, 2 + noise])
    assert set(results.data_vars) == {"steps", "loss", "grid", "test_curve", "status", "fit_seconds"}
    assert results.grid.dims == ("epochs", "trial", "grid_dim_0", "grid_dim_1")
    assert results.grid.sel(epochs=2, trial=1).values.tolist() == [[0, 2, 4], [6, 8, 10]]

    summary = results.sweep.summary().sel(epochs=1)
    expected = stats.ttest_1samp(1 + noise, 0).confidence_interval()
    assert (summary.low, summary.high) == pytest.approx(expected)
    assert results.sweep.best().epochs == 1
    assert results.sweep.compare(epochs=1).difference.values == pytest.approx([0, 1])


@pytest.mark.system
def test_the_corrected_mean_tests_each_trial_on_the_setting_that_the_others_select(local_project):
    def simulate(seed, x):
        return {"val/accuracy": np.random.default_rng([seed, x]).normal()}

    results = local_project.run(make_function_study(simulate, 8, x=range(30))).results
    scores = results["val%2Faccuracy"].values[0, 0]
    expected = np.mean([scores[np.delete(scores, t, axis=1).mean(axis=1).argmax(), t] for t in range(8)])
    best = results.sweep.best("val/accuracy")
    assert best.corrected_mean.item() == pytest.approx(expected)
    assert best.corrected_mean < best["mean"]


@pytest.mark.system
def test_a_trial_whose_keys_or_shapes_differ_fails_whatever_ran_first(local_project):
    def simulate(x):
        return {"b": 1.0, "a": [1, 2]} if x > 2 else [{"a": [1], "b": 1}, {"c": 1}, {"a": [3, 4], "b": 2}][x]

    local_project.run(make_function_study(simulate, 1, x=[0]))
    result = local_project.run(make_function_study(simulate, 1, x=[0, 1, 2, 3]))
    results = local_project.open_results(trainer="sim").squeeze()
    assert results.status.values.tolist() == [Status.FAILED, Status.FAILED, Status.OK, Status.OK]
    np.testing.assert_array_equal(results.a, [[np.nan, np.nan], [np.nan, np.nan], [3, 4], [1, 2]])
    assert '"a" with shape (1,), but other trials returned shape (2,)' in result.problems[0]
    assert "the keys ['c'], but other trials returned ['a', 'b']" in result.problems[1]
    assert local_project.make_plan(make_function_study(simulate, 1, x=[0, 1, 2, 3])).pending_count == 2


def test_a_series_keeps_its_names_and_a_number_gets_one():
    assert convert_outputs(pd.Series({"loss": 1, "gain": 2}), 10) == {"loss": 1, "gain": 2}
    assert convert_outputs(0.5, 10) == {"value": 0.5}


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "must return a dict"),
        ({}, "must return a dict"),
        ({1: 0.5}, "the key 1, which is not a string"),
        ({"a": "1.5"}, "not a real number"),
        ({"a": 1j}, "not a real number"),
        ({"a": {"b": 1}}, "not a real number"),
        ({"a": [[1], [1, 2]]}, "not an array"),
        ({"a": 2**53 + 1}, "would round it"),
        ({"a": np.zeros(11)}, "11 values, and the limit for this study is 10"),
    ],
)
def test_an_invalid_return_value_is_rejected(returned, message):
    with pytest.raises(ReturnValueError, match=message):
        convert_outputs(returned, 10)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (make_function_study(), 'no value for "epochs"'),
        (make_function_study(epochs=1, rat=1), 'Did you mean "rate"'),
        (make_function_study(epochs=1, seed=1), "each trial supplies"),
        (make_function_study(epochs=[1, 2], nested=True), "`choose` and `nested` do not apply"),
        (make_function_study(use="sbllm"), 'both "use" and "function"'),
        (make_function_study(epochs=1, options={"racing": True}), "racing needs the output"),
        (make_function_study(epochs=1, options={"datasets": {"iris": {}}}), "a function takes none"),
        (make_function_study(epochs=1, options={"metrics": [len]}), "declares a function's output"),
        (make_function_study("math:pi"), "is a float, not a function"),
    ],
)
def test_an_invalid_function_study_is_refused(local_project, study, message):
    with pytest.raises(InputError, match=message):
        local_project.make_plan(study)


@pytest.mark.system
def test_a_function_study_is_extended_merged_compared_exported_and_replayed(local_project):
    project, out = local_project, local_project.output_directory
    project.run(make_function_study(epochs=[1]), out=project.directory / "first")
    project.run(make_function_study(epochs=[2]), out=project.directory / "second")
    merge_directories([project.directory / "first", project.directory / "second"], out)
    merged = project.open_results()
    assert project.run(make_function_study(epochs=[1, 2], rate=1, trials=4)).computed == 2
    before = project.open_results()
    xr.testing.assert_equal(merged.grid, before.grid.head(trial=3))
    xr.testing.assert_equal(drop_timings(open_results(out, "unfinished")), drop_timings(before))
    assert open_results(out, "all").sweep.table()["n"].tolist() == [3, 3, 3, 3, 4, 4]

    replayed = replay(out, setting={"epochs": 2}, trial=3)
    assert replayed.matches
    assert replayed.outputs["loss"] == before.loss[0, 0, 1, 3]
    export_results(before, project.directory / "scores.csv")
    assert pd.read_csv(project.directory / "scores.csv")["grid[1, 2]"].tolist() == [5] * 4 + [10] * 4
    export_results(before, project.directory / "scores.nc")
    xr.testing.assert_equal(
        xr.load_dataset(project.directory / "scores.nc").grid.variable, before.grid.variable
    )
    for function in (fit_best, open_predictions):
        with pytest.raises(InputError, match="function"):
            function(out)

    project.write_file("sim.py", SIMULATION.replace("np.arange(6)", "np.ones(6)"))
    assert project.run(make_function_study(epochs=[1, 2], trials=4)).computed == 8
    assert diff_runs(before, project.open_results()).verdict == "noise"  # only an array changed
    project.write_file("sim.py", SIMULATION.replace("rate + noise", "rate + noise + 1"))
    project.run(make_function_study(epochs=[1, 2], trials=4))
    assert diff_runs(before, project.open_results()).significant


@pytest.mark.system
@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"primary_metric": "steps"}, "means of steps range from 2.000 to 6.000"),
        ({"metrics": [{"name": "steps", "greater_is_better": True}]}, "sim with epochs=3"),
        ({"primary_metric": "los"}, "Did you mean &#34;loss&#34;?"),
    ],
)
def test_the_report_ranks_only_by_a_known_direction(local_project, options, verdict):
    result = local_project.run(make_function_study(epochs=[1, 2, 3], rate=list(range(10)), options=options))
    assert len(result.headline) in (1, 25)
    assert verdict in render_report(result.results)
    assert len(result.results.sweep.curves().axes) == 1
    plt.close("all")


@pytest.mark.system
def test_functions_and_estimators_share_a_study(local_project):
    study = make_study(metrics=["r2", {"name": "steps"}], store_predictions=True)
    study["trainers"]["sim"] = {"function": "sim.py:simulate", "epochs": [1, 2]}
    results = local_project.run(study).results
    assert results.sweep.table()["metric"].tolist() == ["r2", "r2", "steps", "steps"]
    assert results.loss.sel(dataset="none", trainer="sim").notnull().all()
    assert "sim, loss: epochs_" in render_report(results)
    assert save_figures(results, local_project.directory / "figures")
    assert local_project.make_plan(study).pending_count == 0
    assert replay(local_project.output_directory, "none", "sim", 0).matches


@pytest.mark.system
def test_on_a_cluster_calls_are_isolated_raced_and_checked_for_staleness(project):
    project.write_file("offset.txt", "0")
    project.write_file(
        "sim.py",
        """
        import os
        import random
        from pathlib import Path

        def simulate(x):
            if x < 0:
                os.abort()
            offset = float(Path(__file__).with_name("offset.txt").read_text())
            return {"loss": x + random.random() / 100 + offset}
        """,
    )
    study = make_function_study(x=[-1, 0, 9], trials=4, options={"racing": True, "primary_metric": "loss"})
    result = project.run(study)
    assert (result.failed, result.dropped) == (4, 1)
    assert "SIGABRT" in result.problems[0]
    loss = project.open_results(trainer="sim").loss.squeeze("dataset")
    np.testing.assert_allclose(loss.sel(x=9)[:3], loss.sel(x=0)[:3] + 9)
    assert project.make_plan(study).reused_count == 7
    project.write_file("offset.txt", "1")
    assert project.make_plan(study).reused_count == 0
