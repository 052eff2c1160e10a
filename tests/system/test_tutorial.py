"""Follow docs/tutorial.md from top to bottom, as a reader would."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd

import regsweep

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def iter_commands(directory):
    """Save each block that is a file, and yield Python's arguments for each step."""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL.read_text("utf-8"), re.M | re.S):
        if file := re.match(r"# (\w+\.\w+)\n", block):
            (directory / file[1]).write_text(block, "utf-8")
        elif language == "sh":
            yield from (["-m", *shlex.split(line)] for line in block.splitlines())
        else:
            assert language == "python"
            yield ["-c", block]  # like a notebook, this has no file that a worker could import


def test_the_tutorial_runs_as_written(tmp_path):
    environment = os.environ | {"PREFECT_HOME": str(tmp_path / "prefect")}
    output = ""
    for arguments in iter_commands(tmp_path):
        process = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, f"{arguments}\n{process.stderr}"
        assert "Warning" not in process.stderr
        output += process.stdout + process.stderr

    assert "The score matches the stored one" in output
    assert "(40, 10)" in output  # the sensitivities
    assert {path.name for path in tmp_path.glob("*.png")} == {"sizes.png", "curves.png"}
    assert regsweep.open_results(tmp_path / "first").test_error.max() < 0.1

    results = regsweep.open_results(tmp_path / "results")
    assert {"balanced_accuracy", "missed_third_error", "test_curve", "chosen_alpha"} <= set(results.data_vars)
    errors = results.test_error.mean(["trainer", "setting", "trial"]).sortby("train_size")
    assert errors[0] > errors[-1]

    assert "Preprocessing: none (linear); standard, keeping NaN (boosting)." in output
    assert "best: linear (logisticregression__class_weight=balanced)" in output
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert len(predictions) == 200
    assert (predictions.prediction == "left").equals(predictions.probability_left > 0.5)
    assert 0.1 < (predictions.prediction == "left").mean() < 0.4

    forecasts = regsweep.open_results(tmp_path / "forecasts")
    assert forecasts.split.item() == "forward"
    assert forecasts.test_mse.sel(trainer="sbllm").max() < forecasts.test_mse.sel(trainer="yesterday").min()
