"""`summary`, `report`, `runs` and `diff`, on a directory with three real runs."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import regsweep
from regsweep.cli import app
from regsweep_pipeline.errors import InputError

LABEL = "=[bold]1+1"


def make_study(alpha, noise):
    x, e = np.random.default_rng(0).normal(size=(2, 100))
    ridge = {"use": "sklearn.linear_model:Ridge", "alpha": alpha}
    table = {"source": (x[:, None], x + noise * e), "split": {"kind": "kfold", "folds": 4}}
    return {"trials": 3, "metrics": ["r2"], "datasets": {LABEL: table}, "trainers": {"ridge": ridge}}


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    """The second run sweeps what the first left at its default, and the third has noisier data."""
    directory = tmp_path_factory.mktemp("results")
    for alpha, noise in ((1.0, 0.1), ([0.1, 1.0, 500.0], 0.1), ([0.1, 1.0, 500.0], 0.5)):
        regsweep.run(make_study(alpha, noise), directory, workers=1, prefect=False)
    return directory


@pytest.fixture(scope="module")
def run_ids(results_directory):
    return [run["run"] for run in json.loads(run_command("runs", results_directory, "--json"))["runs"]]


def run_command(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status
    return result.stdout


def test_summary_prints_a_row_for_each_configuration(results_directory, run_ids):
    table, note = run_command("summary", results_directory).split("\n\n")
    heading, _, *rows = table.splitlines()
    assert "corrected" in note
    assert "r2" in heading
    assert [row.split()[:3] for row in rows] == [[LABEL, "ridge", f"alpha={a}"] for a in (0.1, 1.0, 500.0)]
    assert len(run_command("summary", results_directory, "--run", run_ids[0]).splitlines()) == 3


def test_summary_as_csv_has_the_snapshots_values(results_directory):
    table = pd.read_csv(
        io.StringIO(run_command("summary", results_directory, "--format", "csv", "--metric", "r2", "--best"))
    )
    means = regsweep.open_results(results_directory).r2.mean("trial")
    assert table["mean"].tolist() == [pytest.approx(float(means.max()))]
    assert table.loc[0, ["dataset", "n", "optimistic"]].tolist() == [f"'{LABEL}", 3, True]
    assert table["low"][0] < table["mean"][0]


@pytest.mark.parametrize(
    ("name", "start"), [("a.csv", "dataset,"), ("a.md", "| dataset"), ("a.tex", "\\begin")]
)
def test_output_suffix_selects_the_format(results_directory, tmp_path, name, start):
    run_command("summary", results_directory, "--output", tmp_path / "new" / name)
    assert (tmp_path / "new" / name).read_text().startswith(start)


def test_stacked_runs_keep_each_configurations_values(results_directory, run_ids):
    stacked = regsweep.open_results(results_directory, run="all").sweep.table()
    separate = pd.concat(
        regsweep.open_results(results_directory, run=run).sweep.table().assign(run=run) for run in run_ids
    )
    assert len(stacked.merge(separate, on=["run", "setting", "mean", "low"])) == len(stacked) == 7


def test_report_prints_the_stored_path_and_rewrites_a_deleted_file(results_directory, run_ids):
    path = Path(run_command("report", results_directory, "--run", run_ids[1]).strip())
    page = path.read_text()
    path.unlink()
    assert run_command("report", results_directory / "runs" / f"{run_ids[1]}.zarr").strip() == str(path)
    assert path.read_text() == page


def test_report_writes_a_page_and_figures_elsewhere(results_directory, tmp_path):
    run_command("report", results_directory, "--html", tmp_path / "r.html", "--figures", tmp_path / "figures")
    assert "scores best" in (tmp_path / "r.html").read_text()
    assert {path.suffix for path in (tmp_path / "figures").iterdir()} == {".pdf", ".svg"}


def test_runs_lists_the_history(results_directory, run_ids):
    rows = [row.split() for row in run_command("runs", results_directory).splitlines()[2:]]
    assert [row[0] for row in rows] == run_ids
    assert [row[2:] for row in rows] == [["3", "ok"], ["9", "ok", "study"], ["9", "ok", "data"]]


def test_diff_names_the_change_and_exits_3_on_a_shift(results_directory):
    output = run_command("diff", results_directory, status=3)
    assert f'Dataset "{LABEL}": the data changed.' in output
    assert "shift, p" in output


def test_diff_finds_a_wider_study_identical_where_it_overlaps(results_directory, run_ids):
    diff = json.loads(run_command("diff", results_directory, run_ids[0], run_ids[1], "--json"))
    assert (diff["verdict"], diff["counts"]["identical"], diff["counts"]["added"]) == ("identical", 1, 2)


@pytest.fixture
def first_run_directory(results_directory, run_ids, tmp_path):
    """Another directory, whose only snapshot is the first run's."""
    directory = shutil.copytree(results_directory, tmp_path / "copy")
    for run in run_ids[1:]:
        shutil.rmtree(directory / "runs" / f"{run}.zarr")
    return directory


def test_diff_compares_the_newest_runs_of_two_directories(results_directory, run_ids, first_run_directory):
    diff = json.loads(run_command("diff", first_run_directory, results_directory, "--json", status=3))
    assert diff["before"] == f"{run_ids[0]} in {first_run_directory}"
    assert diff["after"] == f"{run_ids[2]} in {results_directory}"
    snapshot = results_directory / "runs" / f"{run_ids[1]}.zarr"
    assert "1 identical. 2 only in the later run" in run_command("diff", first_run_directory, snapshot)


def test_damaged_snapshot_is_listed_by_runs_and_skipped_by_diff(results_directory, run_ids, tmp_path):
    directory = shutil.copytree(results_directory, tmp_path / "copy")
    (directory / "runs" / f"{run_ids[1]}.zarr" / "zarr.json").write_text("{")
    assert run_command("runs", directory).splitlines()[3].split() == [run_ids[1], "damaged"]
    assert json.loads(run_command("diff", directory, "--json", status=3))["before"] == run_ids[0]


def test_summary_exports_ranks(results_directory):
    assert "& 3.00 \\\\\n\\bottomrule" in run_command(
        "summary", results_directory, "--ranks", "--format", "latex"
    )
    table = pd.read_csv(io.StringIO(run_command("summary", results_directory, "--ranks", "--format", "csv")))
    assert table["rank"].tolist() == table["score"].rank(ascending=False).tolist()


def test_summary_prints_the_variance_shares(results_directory):
    row = run_command("summary", results_directory, "--importance").splitlines()[2]
    assert row.split() == [LABEL, "ridge", "r2", "alpha", "100.0%"]


def test_invalid_input_is_reported(results_directory, run_ids, tmp_path):
    for arguments, message in [
        (["summary", tmp_path], "has no results"),
        (["summary", results_directory, "--metric", "r3"], "have no metric"),
        (["summary", results_directory, "--output", tmp_path / "a.txt"], "needs a format"),
        (["summary", results_directory, "--best", "--ranks"], "Give one of them"),
        (["summary", results_directory, "--importance", "--run", run_ids[0]], "needs a swept parameter"),
        (["diff", results_directory, tmp_path], "has no results"),
        (["diff", results_directory, results_directory, run_ids[0]], "take no run ID"),
        (["report", results_directory, "--html", tmp_path], "Cannot write"),
        (["diff", results_directory, "yesterday"], 'has no run "yesterday"'),
        (["diff", results_directory / "runs" / f"{run_ids[0]}.zarr"], "nothing to compare"),
    ]:
        with pytest.raises(InputError, match=message):
            run_command(*arguments)
