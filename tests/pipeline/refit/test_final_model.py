import io
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from typer.testing import CliRunner

from regsweep.cli import app
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.refit.final_model import fit_best
from tests.pipeline.evaluation.in_process import make_table
from tests.pipeline.project import PipelineProject

pytestmark = pytest.mark.system  # these run whole studies

STUDY = """
trials = 2
metrics = ["balanced_accuracy"]
[datasets.patients]
source = "patients.csv"
target = "y"
split = { kind = "kfold", folds = 3 }
[trainers.majority]
use = "sklearn.dummy:DummyClassifier"
[trainers.linear]
use = "sklearn.linear_model:LogisticRegression"
class_weight = [{ none = true }, "balanced"]
[trainers.tuned]
use = "mine.py:model"
logisticregression__alpha = { choose = [0.1, 1e6] }
[trainers.sbllm]
[trainers.encoded]
use = "sklearn.naive_bayes:GaussianNB"
encode_labels = true
priors = { value = [0.01, 0.99] }
"""
PIPELINE = """
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

def select_level(table):
    return table[["level"]]

model = make_pipeline(FunctionTransformer(select_level), LogisticRegression())
"""
TABLE = make_table(("well", "=ill"), row_count=300, frequencies=[0.9, 0.1], missing=True)
NEW_ROWS = make_table(row_count=20, missing=True, seed=1).drop(columns="y").replace("west", "unseen")


@pytest.fixture(scope="module")
def finished_project(tmp_path_factory, client):
    project = PipelineProject(tmp_path_factory.mktemp("final"), client)
    TABLE.to_csv(project.directory / "patients.csv", index=False)
    NEW_ROWS.assign(id=range(20)).iloc[:, ::-1].to_csv(project.directory / "new.csv", index=False)
    project.write_file("mine.py", PIPELINE)
    assert project.run(STUDY).failed == 0
    return project


def invoke_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def make_reference(model):
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False, handle_unknown="ignore"), ["ward"]),
        (SimpleImputer(strategy="median"), ["dose", "level"]),
    )
    return make_pipeline(columns, StandardScaler(), model).fit(TABLE.drop(columns="y"), TABLE.y)


def test_the_best_setting_by_the_primary_metric_is_fitted_on_all_rows(finished_project):
    model = fit_best(finished_project.output_directory)
    assert type(model) is Pipeline
    expected = make_reference(LogisticRegression(class_weight="balanced")).predict_proba(NEW_ROWS)
    np.testing.assert_allclose(model.predict_proba(NEW_ROWS), expected)
    refitted = clone(model).fit(TABLE.drop(columns="y"), TABLE.y)
    np.testing.assert_allclose(refitted.predict_proba(NEW_ROWS), expected)


@pytest.mark.parametrize("trainer", ["sbllm", "encoded", "tuned"])
def test_every_kind_of_model_takes_raw_rows_and_predicts_labels(finished_project, trainer):
    model = fit_best(finished_project.output_directory, trainer=trainer)
    inputs = TABLE.drop(columns="y")
    assert model.score(inputs, TABLE.y) > 0.85
    assert (model.classes_[model.predict_proba(inputs).argmax(axis=1)] == model.predict(inputs)).all()


def test_fit_and_predict_write_predictions_for_a_new_file(finished_project, tmp_path):
    path, output = tmp_path / "model.pkl", tmp_path / "predictions.csv"
    fitted = invoke_command("fit", finished_project.output_directory, "--save", path)
    assert "best: linear (class_weight=balanced)\nselected by: balanced_accuracy" in fitted.stdout
    assert "--force" in str(
        invoke_command("fit", finished_project.output_directory, "--save", path).exception
    )

    assert (
        invoke_command("predict", path, finished_project.directory / "new.csv", "--out", output).exit_code
        == 0
    )
    actual, expected = pd.read_csv(output), make_reference(LogisticRegression(class_weight="balanced"))
    assert list(actual) == ["prediction", "probability_=ill", "probability_well"]
    np.testing.assert_allclose(actual.iloc[:, 1:], expected.predict_proba(NEW_ROWS))
    assert set(actual.prediction) == {"'=ill", "well"}  # text, not a spreadsheet formula
    assert actual.prediction.str.lstrip("'").tolist() == expected.predict(NEW_ROWS).tolist()

    NEW_ROWS.drop(columns="dose").to_csv(tmp_path / "short.csv", index=False)
    assert '"dose"' in str(invoke_command("predict", path, tmp_path / "short.csv").exception)
    assert "Cannot load" in str(invoke_command("predict", output, output).exception)


def test_a_saved_model_loads_without_the_files_of_the_study(finished_project, tmp_path):
    fitted = invoke_command(
        "fit", finished_project.output_directory, "--trainer", "tuned", "--save", tmp_path / "m.pkl"
    )
    assert "chosen on all rows: logisticregression__alpha=0.1" in fitted.stdout
    assert "mine" not in sys.modules
    expected = LogisticRegression(alpha=0.1).fit(TABLE[["level"]], TABLE.y).predict_proba(NEW_ROWS[["level"]])
    np.testing.assert_allclose(
        pickle.loads((tmp_path / "m.pkl").read_bytes()).predict_proba(NEW_ROWS), expected
    )


def test_regression_selects_the_least_mse_and_needs_one_dataset(project):
    datasets = {"d": {"source": "data.csv", "target": "y", "scale": ["none", "standard"]}}
    project.run({"trials": 1, "datasets": datasets, "trainers": {"ridge": {"use": Ridge, "alpha": [1, 1e4]}}})
    with pytest.raises(InputError, match="Name a dataset"):
        fit_best(project.output_directory)
    path = project.directory / "model.pkl"
    invoke_command("fit", project.output_directory, "--dataset", "d(scale=none)", "--save", path)
    actual = pd.read_csv(io.StringIO(invoke_command("predict", path, project.directory / "data.csv").stdout))
    table = pd.read_csv(project.directory / "data.csv")
    np.testing.assert_allclose(
        actual.prediction, Ridge().fit(table[["a", "b"]], table.y).predict(table[["a", "b"]])
    )
