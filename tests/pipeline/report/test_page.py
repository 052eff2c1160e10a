import re
import subprocess
import sys
from html import unescape

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regsweep_pipeline.analysis.tables import build_headline_table
from regsweep_pipeline.report import page
from regsweep_pipeline.status import Status
from tests.pipeline.analysis.snapshots import (
    SPECIAL_CHARACTER_LABELS,
    add_curves,
    make_single_trainer_snapshot,
    make_snapshot,
    make_special_character_snapshot,
    set_status,
)

NOISE = np.random.default_rng(0).uniform(0.2, 0.22, (3, 6, 5))


def extract_text(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def get_verdict(ds):
    return extract_text(re.search(r'<p class="verdict">(.*?)</p>', page.render_report(ds))[1])


def test_the_summary_comes_first():
    sections = re.findall(r'<section id="(\w+)">', page.render_report(make_snapshot()))
    assert sections == ["summary", "plots", "predictions", "tables", "failures", "provenance"]


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ([0.2, 0, 0.2], "It is clearly ahead of the 2 other settings."),
        ([0.2, 0, 0.003], "It is clearly ahead of 1 of the 2 other settings."),
        ([0.003, 0, 0.003], "It is not clearly ahead of any of the 2 other settings."),
    ],
)
def test_the_verdict_says_whether_the_lead_is_significant(gaps, expected):
    scores = NOISE - NOISE.mean((1, 2), keepdims=True) + 0.2 + np.reshape(gaps, (3, 1, 1))
    verdict = get_verdict(make_single_trainer_snapshot(scores))
    assert verdict.startswith("On iris, net with alpha=1 scores best. Its test error is 20.")
    assert verdict.endswith(expected)


def test_the_verdict_leads_with_the_corrected_mean():
    ds = make_single_trainer_snapshot(np.random.default_rng(0).uniform(0.2, 0.5, (8, 2, 5)))
    corrected, uncorrected = (f"{ds.sweep.best()[name].item():.2%}" for name in ("corrected_mean", "mean"))
    assert (
        f"is {corrected}, corrected for selecting the best of 8 settings ({uncorrected} uncorrected)"
        in get_verdict(ds)
    )


def test_the_verdict_counts_wins_over_datasets():
    scores = np.array([NOISE[:2] + np.reshape(gaps, (2, 1, 1)) for gaps in ([0, 0.2], [0.2, 0], [0, 0.2])])
    ds = make_snapshot(scores[:, :, None], datasets=list("abc"), trainers={"one": {}, "two": {}})
    assert (
        get_verdict(ds)
        == "one scores best on 2 of 3 datasets, two on 1. On each, the best is clearly ahead of all the rest."
    )


def test_excluded_trials_are_reported_and_incomplete_settings_do_not_lead():
    ds = make_single_trainer_snapshot(NOISE + np.reshape([0, 0.1, 0.2], (3, 1, 1)))
    ds = set_status(
        set_status(ds, Status.DIVERGED, setting=0, trial=[0, 1]), Status.FAILED, setting=2, trial=0
    )
    ds.attrs["failures"] = [{"message": "ValueError: <message>", "count": 1}]
    text = extract_text(page.render_report(ds))
    assert "net with alpha=1 scores best" in text
    assert "Of 18 trials, 2 diverged and 1 failed." in text
    assert "Passed over: 1 setting with a better mean from fewer trials." in text
    assert "1 trial failed with: ValueError: <message>" in text


@pytest.mark.parametrize("status", [Status.PENDING, Status.FAILED, Status.DIVERGED])
def test_a_run_without_a_score_still_has_a_report_and_figures(status, tmp_path):
    ds = set_status(add_curves(make_snapshot(datasets=["a", "b"], size=[1, 2], family="a")), status)
    assert get_verdict(ds) == "No trial has finished with a score."
    assert page.save_figures(ds, tmp_path)


@pytest.mark.parametrize("value", [0, 1e-300, 1e300, np.inf])
def test_extreme_scores_are_drawn_without_a_warning(value):
    scores = np.full((1, 1, 4, 1, 1), 0.0)
    scores[:, :, 1:] = value
    ds = make_snapshot(
        scores, trainers={"net": {"a": [0, 1], "b": [0, 1]}}, task="regression", split="holdout"
    )
    assert "net with a=0, b=0 scores best" in get_verdict(add_curves(ds))


NUMBERS = st.sampled_from([-np.inf, -1e9, -3, -1, -1e-3, 0, 1e-12, 1e-3, 0.5, 1, 1 + 1e-12, 64, 1e9, np.inf])
AXES = st.fixed_dictionaries(
    {},
    optional={
        "mean": st.lists(NUMBERS, min_size=1, max_size=14, unique=True),
        "x": st.lists(NUMBERS, min_size=1, max_size=2, unique=True),
        "kind": st.lists(st.sampled_from(["None", "True", "(1, 2)"]), min_size=1, unique=True),
    },
)


@settings(max_examples=10)
@given(
    trainers=st.dictionaries(st.sampled_from("ab"), AXES, min_size=1),
    size=st.sampled_from([[1], [1, 2], ["few", "many"], [np.nan, 2]]),
    protocol=st.sampled_from([("fresh", 1), ("fixed", 1), ("kfold", 2), ("loo", 3)]),
    trials=st.integers(1, 2),
    status=st.sampled_from([Status.PENDING, Status.DIVERGED]),
    selection=st.sampled_from([{"trial": []}, {"dataset": 0}, {"trainer": 0}, {"setting": 0}, {"trial": 0}]),
)
def test_any_study_has_a_report_and_a_headline(trainers, size, protocol, trials, status, selection):
    metadata = {"size": size, "family": "a", "task": ["regression", "classification"][: len(size)]}
    metadata |= {"split": protocol[0], "folds": protocol[1], "datasets": list("ab"[: len(size)])}
    ds = set_status(
        add_curves(make_snapshot(trainers=trainers, trials=trials, **metadata)), status, **selection
    )
    text = extract_text(page.render_report(ds)) + build_headline_table(ds).to_string()
    assert not re.search(r"\bnan\b", text, re.IGNORECASE)


def test_labels_stay_text_in_the_page_and_its_plots():
    html = page.render_report(make_special_character_snapshot())
    assert html.count("<script") == 1
    svg_labels = set(map(unescape, re.findall(r">([^<]*)</text>", html)))
    assert svg_labels >= set(SPECIAL_CHARACTER_LABELS)


def test_the_tables_show_the_most_frequent_tuning_choice():
    ds = make_single_trainer_snapshot(NOISE[:1])
    ds["chosen_kernel"] = (ds.fold_score * 0 + (ds.fold > 0)).assign_attrs(choices=["linear", "rbf"])
    assert "rbf (80%)" in extract_text(page.render_report(ds))


def test_a_large_study_gets_a_page_of_bounded_size(monkeypatch):
    monkeypatch.setattr(page, "MAX_PANELS", 5)
    trainers = {"net": {"a": range(200), "b": range(10)}}
    html = page.render_report(
        make_snapshot(datasets=list(map(str, range(20))), trainers=trainers, trials=2, folds=2)
    )
    assert html.count("<figure") == 5
    assert "best 50 of 2,000 settings" in extract_text(html)
    assert len(html) < 500_000


def test_figures_are_saved_inside_their_directory_for_any_labels(tmp_path):
    ds = make_snapshot(datasets=["../up", "$\\up$"], trainers={"/net": {"a": [1, 2]}})
    paths = page.save_figures(ds, tmp_path / "figures")
    assert sorted(paths) == sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert {path.parent for path in paths} == {tmp_path / "figures"}
    assert [path.read_bytes()[:4] for path in paths] == [b"%PDF", b"<?xm"] * 4


def test_a_single_dataset_report_imports_no_slow_modules():
    script = """
import sys
from tests.pipeline.analysis.snapshots import make_snapshot
assert not {"matplotlib", "scipy.special"} & set(sys.modules)
from regsweep_pipeline.analysis.tables import build_headline_table
from regsweep_pipeline.report import page
page.preload_report_modules(), page.render_report(make_snapshot()), build_headline_table(make_snapshot())
assert not {"matplotlib.pyplot", "scipy.stats", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)
