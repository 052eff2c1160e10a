import pickle
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from regsweep.cli import app
from regsweep_pipeline.errors import InputError, RunError
from regsweep_pipeline.hashing.versions import RESULT_VERSIONS
from regsweep_pipeline.refit.replay import replay
from tests.pipeline.evaluation.in_process import make_table
from tests.pipeline.project import HELPER, PipelineProject

pytestmark = pytest.mark.system  # these run whole studies

STUDY = """
trials = 2
[datasets.iris]
split = { kind = "kfold", folds = 3 }
params = { hidden_units = 7, n_neighbors = 3 }
[trainers.sbllm]
alpha = [0, 0.01]
[trainers.knn]
use = "sklearn.neighbors:KNeighborsClassifier"
"""
DATASETS = {"d": {"source": "data.csv", "target": "y"}}


@pytest.fixture(scope="module")
def finished_project(tmp_path_factory, client):
    project = PipelineProject(tmp_path_factory.mktemp("finished"), client)
    project.run(STUDY)
    return project


def test_a_replay_gives_the_model_its_data_and_the_stored_score(finished_project):
    fitted = replay(
        finished_project.output_directory, trainer="sbllm", setting={"alpha": 0.01}, trial=1, fold=2
    )
    assert (
        fitted.score
        == finished_project.open_results(trainer="sbllm").fold_score.sel(alpha=0.01, trial=1, fold=2).item()
    )
    assert fitted.sensitivities.shape == (100, 7)
    names = [fitted.classes[label] for label in fitted.test.labels]
    assert (fitted.predict(fitted.test.inputs) != names).mean() == fitted.score
    assert "setosa" in names
    assert replay(finished_project.output_directory, trainer="knn").model.n_neighbors == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name a trainer"),
        ({"trainer": "sbllm"}, "give a value for alpha"),
        ({"trainer": "sbllm", "setting": {"alpha": 0.5}}, "It has 0.0, 0.01"),
        ({"trainer": "sbllm", "setting": 2}, "no setting 2"),
        ({"trainer": "knn", "trial": 2}, "no trial 2"),
    ],
)
def test_an_ambiguous_or_absent_trial_is_refused(finished_project, options, message):
    with pytest.raises(InputError, match=message):
        replay(finished_project.output_directory, **options)


def test_changed_code_or_data_is_refused(project):
    project.run({"trials": 1, "datasets": DATASETS, "trainers": {"m": {"use": "model.py:Model"}}})
    assert replay(project.output_directory).matches
    project.write_file("helper.py", HELPER + "CHANGED = True\n")
    with pytest.raises(InputError, match="its code changed"):
        replay(project.output_directory)
    project.write_table("data.csv", seed=1)
    with pytest.raises(InputError, match="its data changed"):
        replay(project.output_directory)


def test_a_model_that_uses_the_global_generators_is_reproduced(project):
    source = "import numpy, random\ndef shift(level):\n    return random.random() + numpy.random.rand()\n"
    project.write_file("helper.py", source)
    project.run({"trials": 3, "datasets": DATASETS, "trainers": {"m": {"use": "model.py:Model"}}})
    state = random.getstate()
    assert replay(project.output_directory, trial=2, fold=4).matches
    assert random.getstate() == state


def test_a_score_that_does_not_match_is_an_error(project):
    project.write_file(
        "helper.py", "import os\ndef shift(level):\n    return sum(os.urandom(99)) + os.getpid()\n"
    )
    project.run({"trials": 1, "datasets": DATASETS, "trainers": {"m": {"use": "model.py:Model"}}})
    with pytest.raises(RunError, match="`random_state` does not seed"):
        replay(project.output_directory)
    assert CliRunner().invoke(app, ["replay", str(project.output_directory)]).exit_code == 1


def test_the_commands_replay_a_trial_and_list_the_trainers(finished_project, tmp_path):
    arguments = [
        "replay",
        str(finished_project.output_directory),
        "--trainer",
        "sbllm",
        "alpha=0",
        "--save",
        str(tmp_path / "fit.pkl"),
    ]
    assert "The score matches" in CliRunner().invoke(app, arguments).stdout
    assert pickle.loads((tmp_path / "fit.pkl").read_bytes()).model.alpha == 0
    listing = CliRunner().invoke(app, ["trainers"]).stdout
    assert all(word in listing for word in ("weight_decay", "refit_output", "Hamamoto"))


def test_a_changed_result_version_is_named_only_if_the_score_differs(project, monkeypatch):
    project.run({"trials": 1, "datasets": DATASETS, "trainers": {"m": {"use": "model.py:Model"}}})
    version = RESULT_VERSIONS["seeding"]
    monkeypatch.setitem(RESULT_VERSIONS, "seeding", version + 1)
    assert replay(project.output_directory).matches
    monkeypatch.setattr("regsweep_pipeline.evaluation.splits.derive_seed", lambda *_: 1)
    with pytest.raises(RunError, match=f"seeding changed from result version {version} to {version + 1}"):
        replay(project.output_directory)


def test_a_trial_from_before_result_versions_is_replayed(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "storage" / "formats" / "1.zip", tmp_path)
    assert replay(tmp_path, "ness(delta=3)", "sbllm", setting=1, trial=1).score == 0.075


def test_a_saved_replay_takes_raw_rows(project):
    table = make_table(missing=True).assign(level=lambda table: table.level * 100 + 500)
    table.to_csv(project.directory / "mixed.csv", index=False)
    trainers = {"linear": {"use": "sklearn.linear_model:LogisticRegression"}}
    project.run(
        {"trials": 1, "datasets": {"d": {"source": "mixed.csv", "target": "y"}}, "trainers": trainers}
    )
    path = project.directory / "fit.pkl"
    assert (
        CliRunner().invoke(app, ["replay", str(project.output_directory), "--save", str(path)]).exit_code == 0
    )

    saved = pickle.loads(path.read_bytes())
    rows = table.iloc[saved.test.index]
    assert np.mean(saved.model.predict(rows.drop(columns="y")) != rows.y) == saved.stored_score < 0.4
    expected = saved.estimator.predict_proba(saved.preprocessed_test.inputs)
    np.testing.assert_allclose(saved.model.predict_proba(saved.test.inputs), expected)
    assert saved.model.coef_.shape == (1, len(saved.input_names))
