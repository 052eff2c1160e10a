"""The report in headless Chromium."""

from xml.etree import ElementTree

import pytest

import regsweep
from regsweep_pipeline.report.page import render_report
from tests.pipeline.analysis.snapshots import SPECIAL_CHARACTER_LABELS, make_special_character_snapshot
from tests.pipeline.report.browser import CLIPPED_TEXT_SCRIPT, open_page


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_text(render_report(make_special_character_snapshot()), encoding="utf-8")
    return path


@pytest.mark.parametrize("width", [1280, 360])
def test_labels_are_shown_as_text_and_nothing_overflows(report, width):
    with open_page(report, width) as page:
        for summary in page.locator("summary").all():
            summary.click()
        assert page.locator("h1").inner_text() == make_special_character_snapshot().attrs["name"]
        assert page.locator("img").count() == 0
        assert all(label in page.locator("#summary").inner_text() for label in SPECIAL_CHARACTER_LABELS)
        assert set(SPECIAL_CHARACTER_LABELS) <= set(page.locator("svg text").all_text_contents())
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate(CLIPPED_TEXT_SCRIPT) == []


def test_a_figure_is_saved_as_a_valid_svg_file(report):
    with open_page(report) as page:
        with page.expect_download() as download:
            page.locator("#plots a.save").first.click()
        assert download.value.suggested_filename.endswith(".svg")
        saved = ElementTree.parse(download.value.path())
    assert SPECIAL_CHARACTER_LABELS[0] in [
        text.text for text in saved.iter("{http://www.w3.org/2000/svg}text")
    ]


def test_a_real_runs_report_leads_with_its_best_setting(tmp_path):
    knn = {"use": "sklearn.neighbors:KNeighborsClassifier", "n_neighbors": [1, 5, 100], "p": [1, 2]}
    ds = regsweep.run(
        {"trials": 2, "datasets": {"iris": {}}, "trainers": {"knn": knn}}, tmp_path, prefect=False
    )
    (path,) = (tmp_path / "reports").iterdir()
    with open_page(path) as page:
        verdict = page.locator(".verdict")
        assert ds.sweep.best().setting_label.item() in verdict.inner_text()
        assert verdict.bounding_box()["y"] < 300
        assert page.locator("figure svg").count() == 3 + 4  # of scores, and of predictions
        assert page.evaluate(CLIPPED_TEXT_SCRIPT) == []
