import numpy as np
import pytest
from scipy import stats

from regsweep_pipeline.analysis.significance import adjust_holm
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.status import Status
from tests.pipeline.analysis.snapshots import (
    DIMS,
    add_metric,
    make_single_trainer_snapshot,
    make_snapshot,
    select_trainer_group,
    set_status,
)

SCORES = np.random.default_rng(0).uniform(0.2, 0.4, (3, 12, 5)) + np.reshape([0, 0.03, 0.1], (3, 1, 1))


def test_fresh_samples_get_the_paired_t_test():
    values = SCORES[..., :1]
    result = (
        make_single_trainer_snapshot(values, split="fresh").sweep.compare(alpha=0).squeeze().isel(setting=2)
    )
    expected = stats.ttest_rel(values[2].ravel(), values[0].ravel())
    differences = values[2] - values[0]
    assert [result.p_value, result.low, result.high, result.effect_size] == pytest.approx(
        [expected.pvalue, *expected.confidence_interval(), differences.mean() / differences.std(ddof=1)]
    )
    assert not result.approximate


def compute_expected_p_value(differences, variance, degrees_of_freedom):
    return pytest.approx(2 * stats.t.sf(abs(differences.mean()) / np.sqrt(variance), degrees_of_freedom))


def get_p_value(ds, **options):
    return ds.sweep.compare(alpha=0, **options).p_value.squeeze()[1].item()


@pytest.mark.parametrize(
    ("metadata", "fold_count", "test", "factor"),
    [
        ({"split": "kfold"}, 5, "auto", 2.4 / 5),
        ({"split": "kfold"}, 5, "corrected_t", 1 / 60 + 30 / 120),
        ({"split": "holdout"}, 1, "auto", 1 / 12 + 2.4 * 0.9 * 0.2),
        ({"split": "holdout"}, 1, "corrected_t", 1 / 12 + 30 / 120),
        ({"split": "holdout", "sizes": (30, 120)}, 1, "auto", 1 / 12 + 120 / 30),
        ({"split": "random_splitter", "overlapping_tests": False, "sizes": (80, 80)}, 2, "auto", 2.4 / 2),
        ({"split": "random_splitter", "overlapping_tests": True, "sizes": (10, 80)}, 5, "auto", 1 / 60 + 8),
    ],
)
def test_random_splits_are_tested_on_all_their_scores(metadata, fold_count, test, factor):
    scores = SCORES[..., :fold_count]
    differences = scores[1] - scores[0]
    assert get_p_value(
        make_single_trainer_snapshot(scores, **metadata), test=test
    ) == compute_expected_p_value(differences, factor * differences.var(ddof=1), differences.size - 1)


@pytest.mark.parametrize(
    ("split", "test", "inflation"),
    [("loo", "auto", 2.4), ("forward", "auto", 1.6), ("loo", "corrected_t", 1)],
)
def test_fixed_folds_are_averaged_over_trials(split, test, inflation):
    differences = (SCORES[1] - SCORES[0]).mean(0)
    ds = make_single_trainer_snapshot(SCORES, split=split, task="regression")
    ds["train_mse"] = ds.test_mse
    assert get_p_value(ds, test=test) == compute_expected_p_value(
        differences, inflation * differences.var(ddof=1) / 5, 4
    )


@pytest.mark.parametrize(("train_share", "gap_share"), [(0.8, 0.2), (0.1, 0.1), (0, 0)])
def test_leave_one_out_adds_variance_for_a_gap_to_the_training_score(train_share, gap_share):
    differences = (SCORES[1] - SCORES[0]).mean(0)
    ds = make_single_trainer_snapshot(SCORES, split="loo", task="regression")
    ds["train_mse"] = ds.test_mse * np.reshape([1, train_share, 1], (3, 1))
    variance = 2.4 * differences.var(ddof=1) / 5 + 0.5 * (gap_share * SCORES[1].mean()) ** 2
    assert get_p_value(ds) == compute_expected_p_value(differences, variance, 4)


def test_repeating_one_partition_adds_no_degrees_of_freedom():
    ds = make_single_trainer_snapshot(SCORES[:, :1].repeat(10, axis=1))
    assert get_p_value(ds) == pytest.approx(get_p_value(ds.isel(trial=[0])), rel=0.15)


def test_a_constant_score_is_no_sign_of_a_repeated_partition():
    scores = np.stack([SCORES[0], np.full_like(SCORES[0], 0.6)])
    assert get_p_value(make_single_trainer_snapshot(scores)) == pytest.approx(
        get_p_value(make_single_trainer_snapshot(scores[::-1]))
    )


def make_row_score_snapshot(row_scores, **metadata):
    """One trial on one test set, with the jackknife of `row_scores`, on (setting, 20 rows)."""
    ds = make_single_trainer_snapshot(row_scores.mean(1)[:, None, None], sizes=(60, 20), **metadata)
    jackknife = (row_scores.sum(1, keepdims=True) - row_scores) / 19
    return ds.assign(jackknife_score=((*DIMS[:3], "jackknife"), jackknife[None, None]))


def test_single_test_set_is_tested_on_paired_rows():
    rng = np.random.default_rng(0)
    losses = rng.exponential(size=20) + rng.normal([[0], [0.1]], 0.1, (2, 20))
    ds = make_row_score_snapshot(losses, split="fixed", task="regression")
    differences = losses[1] - losses[0]
    variance = differences.var(ddof=1) / 20 * (1 + 0.75 * 20 / 60)
    assert get_p_value(ds) == compute_expected_p_value(differences, variance, 19)
    assert get_p_value(ds) < 0.05 < get_p_value(ds.drop_vars("jackknife_score"))


def test_leave_one_out_tests_a_pooled_metric_by_its_jackknife_and_not_by_its_folds():
    is_correct = np.ones((2, 1, 20))
    is_correct[1, 0, :2] = 0
    ds = make_single_trainer_snapshot(1 - is_correct, split="loo", sizes=(19, 1)).drop_vars("train_error")
    ds = add_metric(ds, "recall", 1 - ds.fold_score, greater_is_better=1)
    ds["recall"] = ds.recall.copy(data=np.reshape([1, 2 / 4], (1, 1, 2, 1)))  # of the first four rows
    assert np.isnan(get_p_value(ds, metric="recall"))
    jackknife = np.array([[1] * 20, [2 / 3] * 2 + [1 / 3] * 2 + [2 / 4] * 16])
    ds["jackknife_recall"] = (*DIMS[:3], "jackknife"), jackknife[None, None]
    expected = compute_expected_p_value(np.array(0.5), 1.3 * 2.4 * 19 * jackknife[1].var(), 19)
    assert get_p_value(ds, metric="recall") == expected


def test_one_more_error_in_each_fold_is_not_significant():
    scores = np.reshape([0.1, 0.1 + 1 / 75], (2, 1, 1)).repeat(50, 1).repeat(2, 2)
    assert get_p_value(make_single_trainer_snapshot(scores, sizes=(75, 75))) > 0.1


def test_p_holm_corrects_the_comparisons_on_one_dataset():
    result = make_single_trainer_snapshot(SCORES).sweep.compare(alpha=0).squeeze()
    np.testing.assert_allclose(result.p_holm, [np.nan, result.p_value[1], 2 * result.p_value[2]])
    assert (result.test, result.difference[0]) == ("calibrated resampled t", 0)


def test_rank_tests_agree_with_scipy_and_are_approximate_on_reused_rows():
    ds, pooled = make_single_trainer_snapshot(SCORES), SCORES.mean(-1)
    wilcoxon, kruskal = (ds.sweep.compare(alpha=0, test=test).squeeze() for test in ("wilcoxon", "kruskal"))
    assert wilcoxon.p_value[1] == pytest.approx(stats.wilcoxon(pooled[1], pooled[0]).pvalue)
    assert kruskal.p_value[1] == pytest.approx(stats.kruskal(pooled[1], pooled[0]).pvalue)
    assert kruskal.p_overall == pytest.approx(stats.kruskal(*pooled).pvalue)
    assert wilcoxon.approximate
    assert kruskal.approximate


@pytest.mark.parametrize("test", ["auto", "corrected_t", "t", "wilcoxon", "kruskal"])
def test_equal_settings_do_not_differ_and_diverged_ones_are_not_tested(test):
    ds = set_status(make_single_trainer_snapshot(np.full((3, 4, 5), 0.25)), Status.DIVERGED, setting=2)
    result = ds.sweep.compare(alpha=0, test=test).squeeze()
    np.testing.assert_array_equal(result.p_value, [np.nan, 1, np.nan])
    assert result.diverged.values.tolist() == [0, 0, 4]


def test_equal_differences_get_the_sign_test():
    ds = make_single_trainer_snapshot([[[0.1], [0.2]], [[0.2], [0.3]]], split="fresh")
    assert ds.sweep.compare(alpha=0).p_value[0, 0, 1] == 0.5


def test_pairs_exclude_trials_that_either_side_did_not_finish():
    ds = set_status(
        set_status(make_single_trainer_snapshot(SCORES), Status.DIVERGED, setting=0, trial=0),
        Status.FAILED,
        setting=1,
        trial=1,
    )
    result = ds.sweep.compare(alpha=0).squeeze().isel(setting=1)
    assert (result.n, result.diverged, result.failed) == (10, 1, 1)
    assert result.difference == pytest.approx((SCORES[1] - SCORES[0])[2:].mean())


def test_baseline_has_the_same_values_on_the_other_axes():
    net = select_trainer_group(make_snapshot(), "net")
    expected = (net.test_error - net.test_error.sel(weight_decay=0)).mean("trial")
    result = net.sweep.compare(weight_decay=0).difference
    np.testing.assert_allclose(result, expected.transpose(*result.dims), atol=1e-15)


def test_another_trainer_as_the_baseline_is_at_its_best_setting():
    ds = make_snapshot()
    best = ds.sweep.best().sel(trainer="knn").setting_label.item()
    assert (ds.sweep.compare(trainer="knn").baseline.sel(trainer="net") == f"knn {best}").all()


def test_comparison_with_the_best_of_equal_settings_has_few_false_positives():
    values = np.random.default_rng(0).normal(0.3, 0.02, (200, 1, 20, 10, 1))
    ds = make_snapshot(
        values, datasets=list(map(str, range(200))), trainers={"a": {"k": range(20)}}, split="fresh"
    )
    assert (ds.sweep.compare().p_holm < 0.05).any("setting").mean() <= 0.06


def test_holms_correction():
    np.testing.assert_allclose(adjust_holm(np.array([0.04, np.nan, 0.01, 0.03])), [0.06, np.nan, 0.03, 0.06])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weight_decy": 0}, 'Did you mean "weight_decay"'),
        ({"weight_decay": 7}, "No setting has weight_decay = 7"),
        ({"weight_decay": 0, "trainer": "knn"}, "No one setting"),
        ({"test": "wilcox"}, 'Did you mean "wilcoxon"'),
        ({"test": "friedman"}, "at least two datasets"),
    ],
)
def test_invalid_input_is_reported(arguments, message):
    with pytest.raises(InputError, match=message):
        make_snapshot().sweep.compare(**arguments)
