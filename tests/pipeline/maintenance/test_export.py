import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from regsweep_pipeline.aggregation.predictions import open_predictions
from regsweep_pipeline.errors import InputError, RunError
from regsweep_pipeline.maintenance.export import export_predictions, export_results
from tests.pipeline.storage.in_process import InProcessProject

STUDY = {
    "trials": 2,
    "metrics": ["accuracy"],
    "datasets": {
        "iris": {"split": {"kind": "kfold", "folds": 3}},
        "half": {"source": "iris", "split": "holdout"},
    },
    "trainers": {
        "=bayes": {"use": "sklearn.naive_bayes:GaussianNB", "var_smoothing": [0.1, 1.0]},
        "failing": {"use": "sklearn.neighbors:KNeighborsClassifier", "n_neighbors": 1000},
    },
}
READERS = {".csv": pd.read_csv, ".parquet": pd.read_parquet}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = InProcessProject(tmp_path_factory.mktemp("export"))
    project.results = project.run(STUDY).results
    project.named_results = project.open_results(trainer="=bayes")
    return project


@pytest.mark.parametrize("suffix", READERS)
@pytest.mark.parametrize("block_rows", [1, 1000])
def test_a_table_has_one_row_per_trial(project, tmp_path, monkeypatch, suffix, block_rows):
    monkeypatch.setattr("regsweep_pipeline.maintenance.export.BLOCK_ROWS", block_rows)
    export_results(project.results, path := tmp_path / f"table{suffix}")
    table = READERS[suffix](path)
    assert table.status.value_counts().to_dict() == {"ok": 8, "failed": 4}
    assert table[table.status == "failed"].failure.str.contains("n_neighbors").all()
    rows = table[table.status == "ok"]
    assert set(rows.trainer) == {"'=bayes" if suffix == ".csv" else "=bayes"}
    for row in rows.itertuples():
        trial = project.named_results.sel(
            dataset=row.dataset, var_smoothing=row.var_smoothing, trial=row.trial
        )
        assert (row.accuracy, row.baseline_error) == (trial.accuracy, trial.baseline_error)


def test_a_table_per_fold_has_no_padding(project, tmp_path):
    export_results(project.named_results, tmp_path / "folds.parquet", "fold")
    table = pd.read_parquet(tmp_path / "folds.parquet").set_index(
        ["dataset", "var_smoothing", "trial", "fold"]
    )
    assert table.fold_accuracy.to_dict() == project.named_results.fold_accuracy.to_series().dropna().to_dict()


def test_a_table_of_predictions_has_the_tested_rows(project, tmp_path):
    predictions = open_predictions(project.output_directory, "half", "=bayes")
    export_predictions(predictions, tmp_path / "predictions.parquet")
    table = pd.read_parquet(tmp_path / "predictions.parquet")
    errors = (table.y_pred != table.y_true).groupby([table.var_smoothing, table.trial]).mean()
    np.testing.assert_allclose(errors, project.named_results.test_error.sel(dataset="half").values.ravel())
    assert (table.filter(like="y_proba_").idxmax(axis=1) == "y_proba_" + table.y_pred).all()


def test_to_netcdf_works_on_results_and_on_what_is_derived_from_them(project, tmp_path):
    results = project.results
    variants = (results, project.named_results, 100 * results[["test_error"]].mean("trial"))
    for number, expected in enumerate((*variants, project.open_results(run="all"))):
        expected.to_netcdf(tmp_path / f"{number}.nc")
        actual = xr.load_dataset(tmp_path / f"{number}.nc")
        xr.testing.assert_equal(actual, expected)
        for name in ("study", "failures"):
            assert json.loads(actual.attrs[name]) == results.attrs[name]


def test_netcdf_files_hold_everything(project, tmp_path):
    export_results(project.results, tmp_path / "results.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "results.nc"), project.results)
    predictions = open_predictions(project.output_directory, "half", "=bayes")
    export_predictions(predictions, tmp_path / "predictions.nc")
    expected = predictions.fillna({"y_pred": "", "y_true": ""})
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "predictions.nc"), expected)


def test_a_bad_target_is_named_and_leaves_no_file(project, tmp_path):
    with pytest.raises(InputError, match=r"\.csv, \.parquet or \.nc"):
        export_results(project.results, tmp_path / "table.xlsx")
    with pytest.raises(InputError, match="curves = true"):
        export_results(project.results, tmp_path / "table.csv", "epoch")
    with pytest.raises(RunError, match="No such file"):
        export_results(project.results, tmp_path / "missing/table.csv")
    assert not list(tmp_path.iterdir())
