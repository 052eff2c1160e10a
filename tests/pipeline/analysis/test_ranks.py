import numpy as np
import pytest
from scipy import stats

from regsweep_pipeline.status import Status
from tests.pipeline.analysis.snapshots import make_snapshot, set_status

DATASETS = list("abcdef")


def test_friedman_test_ranks_the_corrected_means():
    ds = make_snapshot(datasets=DATASETS)
    scores = ds.sweep.best().corrected_mean.values
    ranks = ds.sweep.compare(test="friedman")
    np.testing.assert_array_equal(ranks["score"], scores)
    np.testing.assert_array_equal(ranks["rank"], stats.rankdata(scores, axis=1))
    assert ranks.p_value == pytest.approx(stats.friedmanchisquare(*scores.T).pvalue)
    assert ranks.critical_difference == pytest.approx(2.343 * np.sqrt(3 * 4 / 36), rel=1e-3)  # Demšar's q


@pytest.mark.parametrize("metric", [None, "test_mse"])  # the second has no fold scores, and so no correction
def test_larger_grid_of_equal_settings_does_not_rank_higher(metric):
    scores = np.random.default_rng(0).normal(0.3, 0.05, (20, 2, 30, 1, 10))
    trainers = {"large": {"k": range(30)}, "small": {}}
    ds = make_snapshot(scores, trainers=trainers, datasets=list(map(str, range(20))), sizes=(900, 100))
    assert (ds.sweep.best(metric)["mean"].argmin("trainer") == 0).sum() >= 18
    assert ds.sweep.ranks(metric).p_value > 0.05


def test_one_trainers_settings_are_ranked_with_the_diverging_one_last():
    ds = set_status(make_snapshot(datasets=DATASETS), Status.DIVERGED, setting=0, trial=0)
    ranks = ds.sel(trainer="knn").sweep.compare(test="friedman")
    assert ranks.mean_rank.sel(setting=["n=1", "n=5"]).values.tolist() == [2, 1]
    assert ranks.p_value == 2 / 2**6


def test_dataset_that_a_trainer_does_not_run_on_is_excluded_from_the_test():
    complete = make_snapshot(datasets=DATASETS)
    ds = set_status(complete, Status.ABSENT, dataset=0, trainer=0)
    ranks, expected = ds.sweep.ranks(), complete.isel(dataset=slice(1, None)).sweep.ranks()
    assert np.isnan(ranks["rank"].sel(dataset="a", trainer="net"))
    assert (ranks.dataset_count, ranks.p_value) == (5, pytest.approx(expected.p_value.item()))
    absent = ds.sweep.best().sel(dataset="a", trainer="net")
    assert (absent.n, absent.beats_baseline, absent.setting_label) == (0, False, "")


def test_one_dataset_has_ranks_but_no_test():
    ranks = make_snapshot().sweep.ranks()
    assert sorted(ranks.mean_rank.values) == [1, 2, 3]
    assert np.isnan(ranks.p_value)
