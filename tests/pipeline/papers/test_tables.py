import pytest

from regsweep_pipeline.errors import RunError
from regsweep_pipeline.papers.extended_studies import SHORT_FITS_STUDY, UNSCALED_STUDY
from regsweep_pipeline.papers.reproduction import Reproduction
from regsweep_pipeline.papers.tables import ACCURACY_TABLE
from regsweep_pipeline.status import Status
from tests.pipeline.analysis.snapshots import set_status
from tests.pipeline.papers.synthetic_results import (
    make_guijarro_results,
    make_study_results,
    shift_test_scores,
)


def test_errors_are_shown_as_accuracies_below_the_published_row():
    ds = make_guijarro_results(6)
    ds = shift_test_scores(ds, ds.alpha == 0.1, -0.5)  # the best α, but outside the stated grid
    published, ours, original = ACCURACY_TABLE.build_comparison(ds).values[:3].tolist()
    assert published == ["iris", "same", "paper", "84.9", "82.5", "0.004", "94.2", "92.7", ""]
    assert [ours[3], ours[5], ours[6], ours[8]] == ["92.0", "0.012", "95.0", "86.0"]
    assert ours[4].startswith("84.0 (83.")
    assert ours[7].startswith("90.0 (89.")
    assert [*original[2:4], original[4][:6]] == ["original", "85.0", "70.0 ("]
    assert ACCURACY_TABLE.build_summary(ds).loc[0, "original"] == "85.0 / 70.0"


def test_missing_datasets_and_diverged_trials_are_shown():
    ds = set_status(make_guijarro_results(6).sel(dataset=["iris"]), Status.DIVERGED, trial=0)
    table = ACCURACY_TABLE.build_comparison(ds)
    assert table.iloc[1]["test, α = 0"].endswith("1 diverged")
    assert list(table["train, α = 0"][4::2]) == ["not run"] * 4


def test_the_sensitivity_table_shows_each_variants_own_results():
    ds = make_guijarro_results(6).sel(dataset=["henon", "iris"])
    unscaled = shift_test_scores(ds, True, 0.02).sel(dataset=["iris"], trainer=["sbllm"])
    studies = {"guijarro": ds, SHORT_FITS_STUDY: shift_test_scores(ds, True, 0.01), UNSCALED_STUDY: unscaled}
    subsection = Reproduction(studies).sections[1].subsections[-1]
    assert "explored after the results were known" in subsection.heading
    assert subsection.tables[1].frame[["from", "α = 0"]].values.tolist() == [
        ["paper", "84.9 / 82.5"],
        ["headline settings", "92.0 / 84.0"],
        ["noise=0.01, max_epochs=10", "92.0 / 83.0"],
        ["scaled_loss=False", "92.0 / 82.0"],
    ]


def test_fewer_trials_than_published_make_verdicts_provisional():
    assert "6 trials" in Reproduction(make_study_results(6)).trial_count_warning
    assert not Reproduction({"guijarro": make_guijarro_results(10)}).trial_count_warning


def test_a_write_error_names_the_page(tmp_path):
    (tmp_path / "figures").touch()
    reproduction = Reproduction({"guijarro": make_guijarro_results(2).sel(dataset=["henon"])})
    with pytest.raises(RunError, match=r"Cannot write to .*findings\.md"):
        reproduction.write_markdown(tmp_path / "findings.md")
