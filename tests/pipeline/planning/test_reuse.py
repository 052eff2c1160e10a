"""One command runs, resumes and extends: what is reused, what is recomputed, and why."""

import shutil
import sys
from pathlib import Path

import pytest
import xarray as xr

import regsweep_core
from regsweep_pipeline.hashing import source
from regsweep_pipeline.hashing.versions import RESULT_VERSIONS
from tests.pipeline.project import HELPER, MODEL, PipelineProject, drop_timings

STUDY = """
trials = 2
[datasets.mine]
source = "data.csv"
target = "y"
split = { kind = "holdout" }
[trainers.model]
use = "model.py:Model"
level = [0.3, 1.0]
[trainers.sbllm]
alpha = [0.0, 0.3]
"""
EQUIVALENT_STUDY = """
seed = 0
trials = 2
[trainers.renamed]
alpha = [0.30, 0]
hidden_units = 10.0
use = "sbllm"
[trainers.also_renamed]
level = [1, 3e-1, 0.3]
random_state = { none = true }
use = "./model.py:Model"
[datasets.yours]
scale = "standard"
split = { kind = "holdout" }
target = "y"
source = "moved/copy.csv"
"""


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, client):
    project = PipelineProject(tmp_path_factory.mktemp("first"), client)
    assert project.run(STUDY).computed == 8
    assert project.pop_fit_count() == 4
    return project


@pytest.fixture
def completed_project(first_run, project):
    """A project, whose study is complete, copied to another directory."""
    shutil.copytree(first_run.output_directory, project.output_directory)
    return project


def test_the_same_study_again_computes_and_writes_nothing(first_run):
    before = sorted(first_run.output_directory.rglob("*"))
    result = first_run.run(STUDY)
    assert (result.computed, result.reused, result.changed, first_run.pop_fit_count()) == (0, 8, False, 0)
    assert first_run.make_plan(STUDY).current_snapshot == result.snapshot
    assert sorted(first_run.output_directory.rglob("*")) == before


def test_extending_computes_only_the_new_trials_and_equals_a_run_from_scratch(completed_project):
    extended_study = STUDY.replace("trials = 2", "trials = 3").replace("[0.3, 1.0]", "[0.1, 0.3, 1.0]")
    extended_study += (
        '[datasets.other]\nsource = "other.csv"\ntarget = "y"\nsplit = "holdout"\n[trainers.backprop]\n'
    )
    completed_project.write_table("other.csv", seed=1)
    estimate = completed_project.estimate_cost(extended_study)
    assert (estimate.total, estimate.reused, estimate.new, estimate.stale) == (36, 8, 28, {})
    assert completed_project.run(extended_study).computed == 28
    assert completed_project.pop_fit_count() == 2 * 3 * 3 - 4
    scratch = completed_project.run(extended_study, out=completed_project.directory / "scratch")
    xr.testing.assert_identical(
        drop_timings(xr.load_dataset(scratch.snapshot)), drop_timings(completed_project.open_results())
    )


def test_order_labels_spelling_and_defaults_recompute_nothing(completed_project):
    completed_project.write_file("moved/copy.csv", (completed_project.directory / "data.csv").read_text())
    before = completed_project.open_results(trainer="model").test_mse
    assert completed_project.run(EQUIVALENT_STUDY).computed == 0
    after = completed_project.open_results(trainer="also_renamed").test_mse
    assert after.dataset.values.tolist() == ["yours"]
    assert after.values.tolist() == before.values.tolist()


def test_narrowing_deletes_nothing_and_widening_again_recomputes_nothing(completed_project):
    before = drop_timings(completed_project.open_results())
    assert (
        completed_project.run(
            STUDY.replace("trials = 2", "trials = 1").replace("[0.3, 1.0]", "[1.0]")
        ).computed
        == 0
    )
    assert completed_project.open_results().sizes["trial"] == 1
    assert completed_project.run(STUDY).computed == 0
    xr.testing.assert_identical(drop_timings(completed_project.open_results()), before)


def test_two_labels_for_one_configuration_are_computed_once(project):
    study = STUDY + '[trainers.again]\nuse = "model.py:Model"\nlevel = [1.0, 2.0]\n'
    result = project.run(study)
    assert (result.total, result.computed, project.pop_fit_count()) == (12, 10, 6)
    first, second = (
        project.open_results(trainer=name).test_mse.sel(level=1.0) for name in ("model", "again")
    )
    assert first.values.tolist() == second.values.tolist()


def test_comments_docstrings_and_layout_recompute_nothing(completed_project):
    completed_project.write_file(
        "helper.py", '"""Help."""\n\n# Why.\ndef shift( level ):\n    "Doc."\n    return (level)  # how\n'
    )
    completed_project.write_file("model.py", "# A comment.\n" + MODEL)
    assert completed_project.make_plan(STUDY).pending_count == 0


@pytest.mark.parametrize(
    ("change", "study", "stale"),
    [
        (lambda project: project.write_table("data.csv", seed=1), STUDY, {"the data of mine changed": 8}),
        (
            lambda project: project.write_file("helper.py", HELPER[:-1] + " * 2"),
            STUDY,
            {"the code of model changed": 4},
        ),
        (
            lambda project: project.write_file("model.py", MODEL.replace("1000", "999")),
            STUDY,
            {"the code of model changed": 4},
        ),
        (
            lambda project: None,
            STUDY.replace("holdout", "kfold"),
            {"the protocol of mine changed (split)": 8},
        ),
        (lambda project: None, "seed = 1" + STUDY, {"the seed changed from 0 to 1": 8}),
        (lambda project: None, "curves = true" + STUDY, {"stored without the curves or scores asked for": 8}),
    ],
)
def test_a_change_invalidates_only_what_it_affects_with_a_reason(completed_project, change, study, stale):
    change(completed_project)
    estimate = completed_project.estimate_cost(study)
    assert (estimate.stale, estimate.new, estimate.reused) == (stale, 0, 8 - sum(stale.values()))
    assert estimate.seconds > 0


def test_training_scores_can_be_left_out_and_are_computed_when_asked_for_again(completed_project):
    study = "train_scores = false" + STUDY.replace("trials = 2", "trials = 3")
    assert completed_project.run(study).computed == 4
    assert completed_project.open_results().train_mse.isnull().all()
    assert completed_project.open_results().test_mse.notnull().all()
    assert completed_project.estimate_cost(study.replace("false", "true")).stale == {
        "stored without the curves or scores asked for": 4
    }


def test_old_and_new_never_mix_and_undoing_a_change_recomputes_nothing(completed_project):
    old = completed_project.open_results(trainer="model").test_mse
    completed_project.write_file("helper.py", HELPER[:-1] + " + 5")
    assert completed_project.run(STUDY).computed == 4
    assert (completed_project.open_results(trainer="model").test_mse > old + 5).all()
    completed_project.write_file("helper.py", HELPER)
    assert completed_project.run(STUDY).computed == 0
    assert completed_project.open_results(trainer="model").test_mse.equals(old)


def test_a_new_version_of_a_library_invalidates_the_trainers_that_use_it(completed_project, monkeypatch):
    get_version = source.get_library_version
    monkeypatch.setattr(
        "regsweep_pipeline.hashing.source.get_library_version",
        lambda name: "99" if name == "sklearn" else get_version(name),
    )
    assert completed_project.estimate_cost(STUDY).stale == {
        f"the library sklearn changed from version {get_version('sklearn')} to 99": 4
    }


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("sbllm/trainer.py", {"the code of sbllm changed": 4}),
        ("simd/activation.py", {"the code of sbllm changed": 4}),
        ("backprop/trainer.py", {}),
        ("sklearn_adapter/__init__.py", {}),
    ],
)
def test_a_change_in_our_source_invalidates_only_the_built_in_trainer_that_runs_it(
    completed_project, monkeypatch, file, stale
):
    copy = shutil.copytree(
        Path(regsweep_core.__file__).parent, completed_project.directory / "installed" / "regsweep_core"
    )
    (copy / file).write_text((copy / file).read_text() + "\nCHANGED = True\n")
    monkeypatch.setattr(sys, "path", [str(copy.parent), *sys.path])
    assert completed_project.estimate_cost(STUDY).stale == stale


@pytest.mark.parametrize("stage", RESULT_VERSIONS)
def test_a_new_result_version_invalidates_every_trial(completed_project, monkeypatch, stage):
    version = RESULT_VERSIONS[stage]
    monkeypatch.setitem(RESULT_VERSIONS, stage, version + 1)
    reason = f"regsweep's {stage} changed from result version {version} to {version + 1}"
    assert completed_project.estimate_cost(STUDY).stale == {reason: 8}


def test_fresh_recomputes_everything_and_keeps_the_earlier_run(completed_project):
    assert completed_project.estimate_cost(STUDY, fresh=True).stale == {"a fresh run was asked for": 8}
    assert completed_project.run(STUDY, fresh=True).computed == 8
    runs = completed_project.open_results(run="all")
    assert runs.sizes["run"] == 2
    assert runs.test_mse.isel(run=0, drop=True).equals(runs.test_mse.isel(run=1, drop=True))
    assert not runs.fit_seconds.isel(run=0, drop=True).equals(runs.fit_seconds.isel(run=1, drop=True))
    assert (
        completed_project.make_plan(STUDY).pending_count,
        completed_project.make_plan(STUDY, fresh=True).pending_count,
    ) == (0, 8)


def test_a_fresh_run_of_part_of_a_study_leaves_the_rest_reusable(completed_project):
    completed_project.run(STUDY.replace("[0.3, 1.0]", "[1.0]"), fresh=True)
    assert completed_project.make_plan(STUDY).pending_count == 0
