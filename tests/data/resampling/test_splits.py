import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold, TimeSeriesSplit

from tests.data.helpers import get_error_message, load_rows, load_test_dataset, make_numbered_table

LABELS = np.repeat(["a", "b", "c"], [10, 20, 30])
NUMERIC_TARGETS = np.arange(60) + 0.5


def get_fold_rows(dataset, seed=0, trial=0):
    return [(load_rows(fold.train), load_rows(fold.test)) for fold in dataset.make_folds(seed, trial)]


def count_classes(part):
    return np.bincount(part.labels).tolist()


@given(st.lists(st.integers(6, 25), min_size=2, max_size=4), st.integers(2, 6), st.integers(0, 99))
def test_kfold_tests_each_row_once_and_spreads_each_class_evenly(counts, folds, trial):
    labels = np.repeat(list("abcd")[: len(counts)], counts)
    dataset = make_numbered_table(labels, split={"kind": "kfold", "folds": folds})
    all_rows, pairs = list(range(len(labels))), get_fold_rows(dataset, trial=trial)
    assert sorted(row for _, test in pairs for row in test) == all_rows
    assert all(sorted(train + test) == all_rows for train, test in pairs)
    assert max(len(train) for train, _ in pairs) == dataset.metadata.train_row_count
    assert np.ptp([len(test) for _, test in pairs]) <= 1
    assert (np.ptp([count_classes(fold.test) for fold in dataset.make_folds(0, trial)], axis=0) <= 1).all()


def test_splits_depend_on_seed_and_trial_and_not_on_the_order_of_use():
    dataset = make_numbered_table(LABELS)
    assert get_fold_rows(dataset, 0, 1) != get_fold_rows(dataset, 0, 2) != get_fold_rows(dataset, 1, 2)
    assert (
        load_rows(dataset.make_folds(0, 1)[-1].test) == get_fold_rows(make_numbered_table(LABELS), 0, 1)[9][1]
    )


def test_leave_one_out():
    assert [test for _, test in get_fold_rows(make_numbered_table(LABELS, split="loo"))] == [
        [row] for row in range(60)
    ]


@pytest.mark.parametrize(
    ("split", "train", "test"),
    [
        ({"test": 0.2}, [8, 16, 24], [2, 4, 6]),
        ({"test": 12}, [8, 16, 24], [2, 4, 6]),
        ({"train": 0.5}, [5, 10, 15], [5, 10, 15]),
        ({"train": 6, "test": 18}, [1, 2, 3], [3, 6, 9]),
        ({"train_per_class": 7, "test_per_class": 3}, [7, 7, 7], [3, 3, 3]),
        ({"train_per_class": 7}, [7, 7, 7], [3, 13, 23]),
        ({"test_per_class": 2}, [8, 18, 28], [2, 2, 2]),
    ],
)
def test_holdout_is_stratified(split, train, test):
    dataset = make_numbered_table(LABELS, split={"kind": "holdout", **split})
    [fold] = dataset.make_folds(0, 0)
    assert (count_classes(fold.train), count_classes(fold.test), dataset.metadata.train_row_count) == (
        train,
        test,
        sum(train),
    )
    assert not set(load_rows(fold.train)) & set(load_rows(fold.test))


def test_fraction_is_converted_to_a_count_exactly():
    [(_, test)] = get_fold_rows(
        make_numbered_table(np.arange(100) + 0.5, split={"kind": "holdout", "test": 0.07})
    )
    assert len(test) == 7


@pytest.mark.parametrize("split", ["kfold", "loo", "holdout"])
@pytest.mark.parametrize("target", [LABELS, NUMERIC_TARGETS])
def test_group_stays_on_one_side_of_outer_and_inner_folds(split, target):
    patient = np.sort(np.random.default_rng(0).integers(0, 20, 60))
    dataset = make_numbered_table(target, columns={"patient": patient}, groups="patient", split=split)
    for outer in dataset.make_folds(0, 0):
        assert len(outer.train.inputs) <= dataset.metadata.train_row_count
        for fold in (outer, *outer.make_inner_folds(3)):
            assert len(fold.test.inputs)
            assert not set(patient[load_rows(fold.train)]) & set(patient[load_rows(fold.test)])


def test_dated_rows_are_split_forward_and_a_date_stays_on_one_side():
    days = np.random.default_rng(0).integers(0, 25, 60)
    dataset = make_numbered_table(NUMERIC_TARGETS, columns={"day": days}, date="day")
    assert (dataset.metadata.split, dataset.metadata.fold_count) == ("forward", 5)
    tested = [row for _, test in get_fold_rows(dataset) for row in test]
    assert len(tested) == len(set(tested))
    for outer in dataset.make_folds(0, 0):
        for fold in (outer, *outer.make_inner_folds(3)):
            assert days[load_rows(fold.train)].max() < days[load_rows(fold.test)].min()


def test_holdout_of_dated_rows_tests_the_latest_and_is_fixed():
    dataset = make_numbered_table(
        NUMERIC_TARGETS, columns={"day": range(60)}, date="day", split={"kind": "holdout", "test": 10}
    )
    assert get_fold_rows(dataset) == [(list(range(50)), list(range(50, 60)))]
    assert dataset.metadata.split == "fixed"


def test_inner_folds_divide_the_training_rows():
    outer = make_numbered_table(LABELS).make_folds(0, 0)[2]
    assert sorted(row for fold in outer.make_inner_folds(4) for row in load_rows(fold.test)) == load_rows(
        outer.train
    )
    assert len(outer.make_inner_folds(1000)) == 54


@pytest.mark.parametrize("target", [LABELS, NUMERIC_TARGETS])
def test_training_sizes_nest_and_share_their_test_rows(target):
    small, medium, full = (
        get_fold_rows(make_numbered_table(target, train_size=size)) for size in (6, 30, None)
    )
    for (a, test_a), (b, test_b), (c, test_c) in zip(small, medium, full, strict=True):
        assert (len(a), len(b)) == (6, 30)
        assert set(a) < set(b) < set(c)
        assert test_a == test_b == test_c


def test_training_size_keeps_every_class_or_the_latest_rows():
    assert count_classes(make_numbered_table(LABELS, train_size=3).make_folds(0, 0)[0].train) == [1, 1, 1]
    dated = make_numbered_table(NUMERIC_TARGETS, columns={"day": range(60)}, date="day", train_size=4)
    assert get_fold_rows(dated)[-1] == ([46, 47, 48, 49], list(range(50, 60)))


def test_subsample_is_stratified_seeded_and_the_same_in_every_trial():
    def get_sampled_rows(trial, **options):
        [(train, test)] = get_fold_rows(
            make_numbered_table(LABELS, samples=30, split="holdout", **options), trial=trial
        )
        return sorted(train + test)

    assert get_sampled_rows(0) == get_sampled_rows(1) != get_sampled_rows(0, sample_seed=1)
    assert pd.Series(LABELS[get_sampled_rows(0)]).value_counts().to_dict() == {"a": 5, "b": 10, "c": 15}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": {"kind": "kfold", "folds": 60}}, '50 rows of class "setosa", too few for 60 folds'),
        ({"split": {"kind": "kfold", "folds": 200}}, "150 rows, too few for 200 folds"),
        ({"split": {"kind": "holdout", "train": 100, "test": 51}}, "100 for training and 51 for testing"),
        ({"split": {"kind": "holdout", "test": 149}}, "only 1 training rows"),
        ({"split": {"kind": "holdout", "train_per_class": 50}}, "too few for the 51 per class"),
        ({"split": "forward"}, "no order in time"),
        ({"train_size": 136}, "only 135 rows"),
        ({"train_size": 2}, "more classes"),
        ({"samples": 151}, "too few for samples = 151"),
    ],
)
def test_protocol_that_needs_more_rows_is_rejected(options, message):
    assert message in get_error_message("iris", **options)


def test_folds_support_slices_and_raise_index_error():
    folds = load_test_dataset("iris").make_folds(0, 0)
    assert len(folds[2:5]) == 3
    with pytest.raises(IndexError):
        folds[10]


@pytest.mark.parametrize("gap", [0, 1, 7])
def test_forward_gap_matches_time_series_split(gap):
    split = {"kind": "forward", "folds": 4, "gap": gap}
    dataset = make_numbered_table(NUMERIC_TARGETS, columns={"day": range(60)}, date="day", split=split)
    expected = TimeSeriesSplit(4, gap=gap).split(NUMERIC_TARGETS)
    assert get_fold_rows(dataset) == [(train.tolist(), test.tolist()) for train, test in expected]


@pytest.mark.parametrize("split", [{"kind": "forward", "folds": 2}, {"kind": "holdout", "train": 20}])
def test_gap_counts_dates_in_outer_inner_and_validation_splits(split):
    days = np.arange(60) // 2
    dataset = make_numbered_table(
        NUMERIC_TARGETS, columns={"day": days}, date="day", split=split | {"gap": 3}
    )
    for outer in dataset.make_folds(0, 0):
        pairs = [(fold.train, fold.test) for fold in (outer, *outer.make_inner_folds(5))]
        for train, test in (*pairs, outer.split_validation(0.2)):
            assert days[load_rows(test)].min() - days[load_rows(train)].max() == 4


def test_gap_needs_a_time_order_and_enough_rows():
    assert "needs a split in time" in get_error_message("iris", split={"kind": "holdout", "gap": 1})
    message = get_error_message("henon", samples=60, split={"kind": "forward", "gap": 10})
    assert "gap = 10, but only 10 rows precede" in message
    assert "with gap = 50" in get_error_message("henon", samples=60, split={"kind": "holdout", "gap": 50})


def make_rare_class_groups(seed):
    """Return 40 groups of unequal size, 10 of which have a minority of rows of class 1."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(40), rng.integers(5, 15, 40))
    labels = np.zeros(len(groups), int)
    for group in rng.choice(40, 10, replace=False):
        labels[np.flatnonzero(groups == group)[: rng.integers(1, 3)]] = 1
    return labels, groups


@pytest.mark.parametrize("seed", range(3))
def test_rare_class_reaches_every_partition_of_groups(seed):
    labels, groups = make_rare_class_groups(seed)
    for split in ({"kind": "kfold", "folds": 10}, {"kind": "holdout", "test": 0.1}):
        dataset = make_numbered_table(labels, columns={"site": groups}, groups="site", split=split)
        for trial in range(5):
            for outer in dataset.make_folds(0, trial):
                tests = [fold.test for fold in (outer, *outer.make_inner_folds(5))]
                assert all(part.labels.any() for part in (*tests, *outer.split_validation(0.1)))


@pytest.mark.parametrize("group_count", [30, 400])
def test_groups_are_balanced_like_stratified_group_kfold_and_vary_between_trials(group_count):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(group_count), rng.integers(1, 20, group_count))
    labels = rng.choice(3, len(groups), p=[0.75, 0.2, 0.05])
    options = {"groups": "site", "task": "classification", "split": {"kind": "kfold", "folds": 5}}
    dataset = make_numbered_table(labels, columns={"site": groups}, **options)

    def compute_imbalance(tests):
        return np.std([np.bincount(labels[test]) / np.bincount(labels) for test in tests], axis=0).mean()

    reference = compute_imbalance(test for _, test in StratifiedGroupKFold(5).split(groups, labels, groups))
    trials = [[fold.test_index for fold in dataset.make_folds(0, trial)] for trial in range(10)]
    assert np.mean([compute_imbalance(tests) for tests in trials]) < reference + 0.005
    assert len({frozenset(test.tobytes() for test in tests) for tests in trials}) == 10
