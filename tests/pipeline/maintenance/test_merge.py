import functools
import shutil

import pytest
import xarray as xr

from regsweep_pipeline.aggregation.predictions import open_predictions
from regsweep_pipeline.aggregation.results import open_results
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.maintenance.merge import merge_directories
from tests.pipeline.maintenance.interruption import run_until_change
from tests.pipeline.project import drop_timings
from tests.pipeline.storage.in_process import make_model_unrepeatable, make_study


def run_studies(project, *studies):
    directories = [project.directory / f"source{number}" for number in range(len(studies))]
    for study, directory in zip(studies, directories, strict=True):
        project.run(study, out=directory)
    return directories


def test_the_merged_snapshot_equals_that_of_the_combined_study(project):
    first, second = make_study([1, 3], metrics=["r2"]), make_study([2, 3], metrics=["r2"])
    second["trainers"]["ridge"] = {"use": "sklearn.linear_model:Ridge", "alpha": {"choose": [1, 10]}}
    sources = run_studies(project, first, second)
    result = merge_directories(sources, project.output_directory)
    merged, predictions = open_results(result.snapshot), open_predictions(result.snapshot, trainer="model")
    assert len(result.store.list_runs()) == 3
    assert merge_directories(sources, project.output_directory).snapshot == result.snapshot

    second["trainers"]["model"]["level"] = [1, 2, 3]
    combined = project.run(second)
    assert combined.computed == 0
    xr.testing.assert_identical(merged.drop_attrs(deep=False), combined.results.drop_attrs(deep=False))
    assert merged.attrs["study"] == combined.results.attrs["study"]
    xr.testing.assert_equal(predictions, open_predictions(combined.snapshot, trainer="model"))


def test_combinations_that_neither_directory_ran_are_pending(project):
    project.write_table("other.csv", seed=1)
    first, second = make_study([1]), make_study([2], trainer="other", trials=1)
    second["datasets"] = {"other": first["datasets"]["data"] | {"source": "other.csv"}}
    sources = run_studies(project, first, second)
    status = open_results(merge_directories(sources[1:], sources[0]).snapshot).status.squeeze("setting")
    assert status.values.tolist() == [[[1, 1], [0, 0]], [[0, 0], [1, 0]]]


def test_runs_that_cannot_share_a_snapshot_are_still_merged(project):
    studies = make_study(seed=1), make_study(seed=2)
    result = merge_directories(run_studies(project, *studies), project.output_directory)
    assert (result.snapshot, result.incompatibility) == (None, "their `seed` differs")
    assert [project.make_plan(study).pending_count for study in studies] == [0, 0]


def test_conflicting_scores_are_an_error_and_nothing_is_written(project, monkeypatch):
    monkeypatch.setattr("regsweep_pipeline.maintenance.conflicts.BATCH_VALUES", 1)
    make_model_unrepeatable(project)
    first, second = project.directory / "first", project.directory / "second"
    project.run(make_study([1, 2, 3]), out=first)
    project.write_file("offset", "1")
    project.run(make_study([2, 3, 4]), out=second)
    with pytest.raises(InputError, match=r'for 4 trials .* "model" \(level=[23].0\) on "data", test_mse is'):
        merge_directories([first, second], project.output_directory)
    assert not project.output_directory.exists()


def test_scores_that_a_fresh_run_superseded_stay_superseded_even_if_the_merge_is_interrupted(project):
    make_model_unrepeatable(project)
    study, stale, fresh = make_study([1]), project.directory / "stale", project.directory / "fresh"
    project.run(study, out=stale)
    shutil.copytree(stale, fresh)
    project.write_file("offset", "1")
    expected = drop_timings(project.run(study, fresh=True, out=fresh).results)
    expected_files = project.make_plan(study, out=fresh).journal_index.extents.keys()
    merge = functools.partial(merge_directories, [stale, fresh], project.output_directory)
    while not run_until_change(merge, 2):
        assert project.make_plan(study).journal_index.extents.keys() <= expected_files
    xr.testing.assert_identical(drop_timings(project.open_results()), expected)
    assert project.make_plan(study).pending_count == 0
    assert project.make_plan(study, fresh=True).pending_count == 2


def test_trials_of_different_generations_are_all_reused(project):
    (first,) = run_studies(project, make_study(trials=3))
    project.run(make_study(trials=1), fresh=True)
    merge_directories([first], project.output_directory)
    assert project.make_plan(make_study(trials=3)).pending_count == 0
    assert open_predictions(project.output_directory).is_stored.values.tolist() == [[True] * 3] * 2


def test_a_directory_without_results_is_refused(project):
    with pytest.raises(InputError, match="has no results"):
        merge_directories([project.directory / "typo"], project.output_directory)
