"""`regsweep reproduce`, as a user runs it, and its report in a real browser."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
import xarray as xr
from platformdirs import user_cache_dir

from regsweep_pipeline.papers.reproduction import Reproduction
from tests.flows.project import CliProject
from tests.pipeline.papers.synthetic_results import make_study_results
from tests.pipeline.report.browser import CLIPPED_TEXT_SCRIPT, open_page


def make_offline_project(directory):
    project = CliProject(directory)
    project.environment.pop("REGSWEEP_DATA_DIR", None)
    # An empty download cache, with the existing kernel cache.
    project.environment.setdefault("NUMBA_CACHE_DIR", user_cache_dir("regsweep"))
    project.environment["XDG_CACHE_HOME"] = str(directory / "cache")
    return project


def run_reproduce(project, *options):
    process = project.run_command("reproduce", *options)
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    return process


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    project = make_offline_project(tmp_path_factory.mktemp("offline"))
    return project, run_reproduce(project, "--trials", 1)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    project = make_offline_project(tmp_path_factory.mktemp("extended"))
    options = "--extended", "--trials", 1, "--no-prefect", "--markdown", "docs/findings.md"
    return project, run_reproduce(project, *options)


def test_offline_it_runs_the_bundled_datasets_and_lists_the_others(offline):
    project, process = offline
    assert re.search(r"iris +84\.9 / 82\.5 +\d\d\.\d / \d\d\.\d", process.stdout)
    assert re.search(r"6\. α improves.* not run", process.stdout)
    assert all(
        fragment in process.stderr
        for fragment in ("8ox", "forest", "data8OX.txt", "REGSWEEP_DATA_DIR", "provisional")
    )
    assert process.stderr.endswith(f"Report: {project.directory / 'results' / 'reproduction.html'}\n")
    assert project.list_processes() == []


def test_a_second_run_computes_nothing_and_a_dry_run_counts_pending_trials(offline):
    project, _ = offline
    rerun = json.loads(run_reproduce(project, "--trials", 1, "--json").stdout)
    assert (rerun["total"], rerun["computed"], rerun["reused"], rerun["failed"]) == (210, 0, 210, 0)
    assert list(rerun["studies"]) == [
        "hamamoto_ness",
        "guijarro",
        "sensitivity_short_fits",
        "sensitivity_unscaled",
    ]
    assert rerun["verdicts"]["6"] == "not run"
    assert len(rerun["left_out"]) == 13
    for study in rerun["studies"].values():
        assert (xr.open_zarr(study["snapshot"]).sizes["trial"]) == 1

    for options, computed in ((["--trials", 3], 420), (["--trials", 1, "--fresh"], 210)):
        assert (
            json.loads(run_reproduce(project, *options, "--dry-run", "--json").stdout)["computed"] == computed
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--trials", 0], "--trials"), (["--out", "table.csv"], "table.csv"), (["--workers", 0], "workers")],
)
def test_bad_options_are_refused_before_any_work(tmp_path, options, message):
    process = make_offline_project(tmp_path).run_command("reproduce", *options)
    assert process.returncode == 2
    assert message in process.stderr
    assert not (tmp_path / "results").exists()


def test_with_the_data_every_dataset_runs(data_dir, tmp_path):
    counts = json.loads(run_reproduce(CliProject(tmp_path), "--trials", 1, "--no-prefect", "--json").stdout)
    assert (counts["computed"], counts["failed"], counts["left_out"]) == (
        40 + 14 + (16 + 15) * 19 + 4 * 18,
        0,
        [],
    )
    assert "not run" not in counts["verdicts"].values()
    assert Path(counts["report"]).is_file()


def test_the_findings_page_has_every_extended_study_and_figure(extended):
    project, process = extended
    page = (project.directory / "docs" / "findings.md").read_text("utf-8")
    headings = re.findall(r"^### (.*\?)$", page, re.MULTILINE)
    assert len(headings) == 6
    assert all(heading in process.stdout for heading in headings)
    assert not re.search(r"\bnan\b", page)
    assert all(text in page for text in ("a pilot run", "### Sensitivity", "|  |  | original |"))
    linked = {project.directory / "docs" / name for name in re.findall(r"\]\((figures/.*)\)", page)}
    assert len(linked) == 5
    assert linked == set((project.directory / "docs" / "figures").iterdir())
    assert all(ElementTree.parse(path).getroot().tag.endswith("svg") for path in linked)


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("synthetic", [True, False])
def test_the_report_opens_offline_and_fits_the_screen(extended, tmp_path, synthetic, width):
    report = (
        Reproduction(make_study_results()).write_html(str(tmp_path))
        if synthetic
        else extended[0].directory / "results" / "reproduction.html"
    )
    with open_page(Path(report), width) as page:
        for summary in page.locator("summary").all():
            summary.click()
        verdicts = page.locator(".claim .badge").all_inner_texts()
        assert verdicts == ["holds"] * 7 if synthetic else verdicts.count("not run") == 3
        assert page.locator("#extended .verdict-cell").count() == (0 if synthetic else 14 * 4 + 13 * 3)
        assert "Bayes error" in page.locator("svg text").all_text_contents()
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate(CLIPPED_TEXT_SCRIPT) == []
        assert page.evaluate("[...document.links].every(a => !a.hash || document.querySelector(a.hash))")
