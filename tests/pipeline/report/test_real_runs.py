"""Reports on real runs, with stored predictions, baselines and extra metrics."""

import re

import numpy as np
import pandas as pd
import pytest

from regsweep_pipeline.analysis.tables import build_headline_table
from regsweep_pipeline.report import page
from tests.pipeline.report.test_page import extract_text

pytestmark = pytest.mark.system  # these run whole studies

TRAINERS = {
    "bayes": {"use": "sklearn.naive_bayes:GaussianNB"},
    "prior": {"use": "sklearn.dummy:DummyClassifier", "preprocessing": "none"},
}


def run_study(project, labels=("ill", "well"), dataset=None, **study):
    rng = np.random.default_rng(0)
    is_first = np.arange(200) % 4 == 0
    table = pd.DataFrame({"x": rng.normal(2 * is_first), "y": np.where(is_first, *labels)})
    table.to_csv(project.directory / "patients.csv", index=False)
    options = {
        "source": "patients.csv",
        "target": "y",
        "split": {"kind": "kfold", "folds": 5},
        **(dataset or {}),
    }
    project.run({"trials": 2, "datasets": {"patients": options}, "trainers": TRAINERS, **study})
    return project.open_results()


def get_section_text(html, name):
    return extract_text(re.search(rf'<section id="{name}">(.*?)</section>', html, re.DOTALL)[1])


@pytest.mark.parametrize(
    ("labels", "dataset", "positive"),
    [(("ill", "well"), {"positive_class": "ill"}, "ill"), ((1, 2), {}, "1"), ((True, False), {}, "True")],
)
def test_the_report_uses_the_primary_metric_and_the_positive_class(project, labels, dataset, positive):
    ds = run_study(project, labels, dataset, metrics=["roc_auc"])
    html, area = page.render_report(ds), float(ds.roc_auc.sel(trainer="bayes").mean())
    summary = get_section_text(html, "summary")
    assert f"bayes scores best. Its roc auc is {area:.4f}" in summary
    assert f"positive class: {positive}" in summary
    assert "prior 0.5000" in summary
    assert re.search(r"behind, p [<=] 0\.00", summary)
    assert "Baseline: the most frequent class 0.5000 beaten" in summary
    predictions = get_section_text(html, "predictions")
    assert re.findall(r"(\w+), AUC ([\d.]+)", predictions) == [(positive, f"{area:.3f}"), (positive, "0.500")]
    assert re.findall(r"preprocessing: (\w+)", get_section_text(html, "provenance")) == ["standard", "none"]


def test_without_predictions_or_a_useful_model_the_report_says_so(project):
    ds = run_study(project, trainers={"prior": TRAINERS["prior"]}, store_predictions=False)
    html, note = page.render_report(ds), "On patients, nothing beats a baseline that ignores the inputs"
    assert note in get_section_text(html, "summary")
    assert "No predictions are stored" in get_section_text(html, "predictions")
    table = build_headline_table(ds)
    assert table["baseline"].tolist() == ["25.00%"]
    assert table.attrs["notes"][0].startswith(note)


def test_the_reason_for_a_nan_metric_is_shown(project):
    trainers = {"ridge": {"use": "sklearn.linear_model:RidgeClassifier"}}
    html = page.render_report(run_study(project, trainers=trainers, metrics=["accuracy", "neg_log_loss"]))
    assert "Some values of neg_log_loss are NaN" in get_section_text(html, "summary")
    assert re.search("neg_log_loss patients ridge .*predict_proba", get_section_text(html, "failures"))
    assert re.findall(r"(\w+), AUC", get_section_text(html, "predictions")) == ["ill", "well"]
