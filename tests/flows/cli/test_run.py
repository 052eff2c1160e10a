"""The `run` and `schedule` commands."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import regsweep
from regsweep.cli import app

RUN = ("run", "study.toml", "--out", "out")


def run_with_import_log(project, *arguments):
    """Run the command, and also return the top-level packages that it imported."""
    completed = project.run_command(*arguments, program=("-X", "importtime", "-m", "regsweep"))
    lines = completed.stderr.splitlines()
    completed.stderr = "\n".join(line for line in lines if not line.startswith("import time:"))
    return completed, {line.split("|")[-1].strip() for line in lines if line.startswith("import time:")}


def test_help_imports_nothing_heavy(project):
    completed, imported = run_with_import_log(project, "--help")
    assert completed.returncode == 0
    assert "schedule" in completed.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "pydantic", "dask", "prefect"}


def test_an_invalid_study_exits_2_before_anything_starts(project):
    project.study.write_text("trails = 3\n" + project.study.read_text())
    completed, imported = run_with_import_log(project, *RUN)
    assert (completed.returncode, completed.stdout) == (2, "")
    assert completed.stderr == 'study.toml: the top level has no key "trails". Did you mean "trials"?'
    assert not imported & {"distributed", "prefect"}
    assert not project.output_directory.exists()


def test_a_run_prints_its_table_and_a_second_starts_nothing(project):
    completed = project.run_command(*RUN, "--no-prefect")
    assert completed.returncode == 0, completed.stderr
    assert "alpha=0.1" in completed.stdout
    assert "6 trials: 6 computed, 0 reused." in completed.stderr
    report = Path(completed.stderr.split("Report:")[1].strip())
    report.unlink()

    second, imported = run_with_import_log(project, *RUN, "--json")
    counts = json.loads(second.stdout)
    assert [counts[name] for name in ("total", "computed", "reused", "failed")] == [6, 0, 6, 0]
    assert [Path(counts["snapshot"])] == list(project.output_directory.glob("runs/*"))
    assert report.exists()
    assert not imported & {"distributed", "prefect"}


def test_dry_run_counts_and_writes_nothing(project):
    counts = project.run("--dry-run")
    assert (counts["snapshot"], counts["computed"], counts["new"]) == (None, 6, 6)
    assert "would compute 6 of 6 trials" in project.log.read_text()
    assert not project.output_directory.exists()


def test_failed_trials_exit_1_and_the_rest_is_published(project):
    project.write_study(alpha=[1, 13])
    counts = project.run("--no-prefect", status=1)
    assert (counts["computed"], counts["failed"]) == (6, 3)
    assert "3 trials failed: ValueError: unlucky" in project.log.read_text()
    assert regsweep.open_results(project.output_directory).test_mse.count() == 3


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ([], "Say when to run"),
        (["--cron", "0 3 * * *", "--every", "1h"], "Say when to run"),
        (["--every", "often"], "--every takes a time"),
        (["--every", "0s"], "--every takes a time"),
        (["--cron", "at three"], "is not a cron line"),
        (["--every", "1h", "--timezone", "Mars/Olympus"], "no time zone"),
        (["--every", "1h", "--trials", "2"], "--trials is for the papers"),
        (["--every", "1h", "--cluster", "nowhere"], "neither a file nor an address"),
    ],
)
def test_an_invalid_schedule_is_refused(project, options, expected_message):
    result = CliRunner().invoke(
        app, ["schedule", str(project.study), "--out", str(project.output_directory), *options]
    )
    assert isinstance(result.exception, regsweep.InputError)
    assert expected_message in str(result.exception)
