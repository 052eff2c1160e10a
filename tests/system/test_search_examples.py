"""Run the examples of docs/search.md and docs/functions.md, in this process."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

import regsweep
from regsweep.cli import app

pytestmark = pytest.mark.usefixtures("use_empty_directory")


@pytest.fixture
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def run_page(name):
    """Save each block that is a file and run the others. Return what the commands printed."""
    text, output = (Path(__file__).parents[2] / "docs" / name).read_text("utf-8"), ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S):
        if file := re.match(r"# (\w+\.\w+)\n", block):
            Path(file[1]).write_text(block, "utf-8")
        elif language == "python":
            exec(block, {})
        elif language == "sh":
            result = CliRunner().invoke(app, shlex.split(block)[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output
            output += result.output
    return output


def test_the_search_examples_run_as_written(capsys):
    output = run_page("search.md")
    assert "16 of 16 trials" in output
    assert "160 fits" in output
    assert "('dataset', 'setting', 'trial') ('setting',)" in capsys.readouterr().out
    assert (regsweep.open_results("nested").skipped_candidates == 2).all()
    expected_counts = {"random": 40, "nested": 1, "estimators": 6, "benchmark": 6, "topics": 4}
    assert {out: regsweep.open_results(out).counts["ok"] for out in expected_counts} == expected_counts


def test_the_function_examples_run_as_written(capsys):
    run_page("functions.md")
    assert "('dataset', 'step_size', 'noise', 'trial', 'curve_dim_0')" in capsys.readouterr().out
    assert regsweep.open_results("descent").counts["ok"] == 6 * 20
    errors = regsweep.open_results("generated").test_error.mean(["trainer", "setting", "trial"])
    assert errors.sel(dataset="students(degrees=2)") > errors.sel(dataset="students(degrees=30)")
    assert errors.sel(dataset="moons(noise=0.3)") > errors.sel(dataset="moons(noise=0.1)")
