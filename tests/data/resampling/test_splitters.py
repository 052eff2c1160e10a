import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as ms

from tests.data.helpers import get_error_message, load_test_dataset

ROWS = np.arange(60)
FRAME = pd.DataFrame({"x": np.sin(ROWS), "site": ROWS % 12, "y": np.resize(["a", "b", "b", "a", "b"], 60)})


class ListSplitter:
    def __init__(self, make_folds):
        self.make_folds = make_folds

    def get_n_splits(self, X, y, groups):
        return 1

    def split(self, X, y, groups):
        return self.make_folds(X)


def get_indices(dataset, trial=0):
    return [(fold.train_index.tolist(), fold.test_index.tolist()) for fold in dataset.make_folds(0, trial)]


@pytest.mark.parametrize(
    ("splitter", "kind", "overlapping"),
    [
        (ms.KFold(3), "splitter", False),
        (ms.StratifiedKFold(4, shuffle=True, random_state=1), "splitter", False),
        (ms.ShuffleSplit(1, random_state=1), "fixed", False),
        (ms.RepeatedKFold(n_splits=2, n_repeats=2, random_state=1), "splitter", True),
        (ms.TimeSeriesSplit(3, gap=2), "splitter", False),
        (ms.GroupKFold(3), "splitter", False),
    ],
    ids=repr,
)
def test_folds_are_the_splitters_own_in_every_trial(splitter, kind, overlapping):
    groups = FRAME.site if isinstance(splitter, ms.GroupKFold) else None
    options = {"ignore": "site"} if groups is None else {"groups": "site"}
    dataset = load_test_dataset(FRAME, target="y", split=splitter, **options)
    expected = [(train.tolist(), test.tolist()) for train, test in splitter.split(FRAME, FRAME.y, groups)]
    assert get_indices(dataset, 0) == get_indices(dataset, 1) == expected
    assert (dataset.metadata.split, dataset.metadata.overlapping_tests) == (kind, overlapping)
    assert dataset.metadata.test_row_count == sum(len(test) for _, test in expected)


def test_splitter_without_random_state_is_seeded_for_each_trial():
    splitter = ms.ShuffleSplit(3, test_size=0.2)
    from_object = load_test_dataset(FRAME, target="y", split=splitter)
    from_name = load_test_dataset(
        FRAME, target="y", split={"kind": "ShuffleSplit", "n_splits": 3, "test_size": 0.2}
    )
    assert get_indices(from_object, 1) == get_indices(from_name, 1) != get_indices(from_name, 2)
    assert from_object.protocol == from_name.protocol
    assert (from_name.metadata.split, splitter.random_state) == ("random_splitter", None)


def test_time_series_split_orders_inner_and_validation_splits_with_its_gap():
    outer = load_test_dataset(FRAME, target="y", split=ms.TimeSeriesSplit(3, gap=2)).make_folds(0, 0)[1]
    pairs = [(fold.train, fold.test) for fold in outer.make_inner_folds(3)]
    assert {
        test.index.min() - train.index.max() for train, test in (*pairs, outer.split_validation(0.2))
    } == {3}


def test_predefined_split_refers_to_table_rows_after_some_are_dropped():
    frame = FRAME.assign(y=FRAME.y.where(ROWS != 4))
    dataset = load_test_dataset(frame, target="y", split=ms.PredefinedSplit(np.where(ROWS % 10 == 9, 0, -1)))
    assert dataset.table_index[dataset.make_folds(0, 0)[0].test_index].tolist() == [9, 19, 29, 39, 49, 59]


def test_custom_splitter_sees_the_table_and_is_not_pickled():
    splitter = ListSplitter(lambda X: [(X["x"] < 0.5, X["x"] >= 0.5)])
    dataset = pickle.loads(pickle.dumps(load_test_dataset(FRAME, target="y", split=splitter)))
    assert get_indices(dataset)[0][1] == ROWS[FRAME.x >= 0.5].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": ms.KFold(3), "groups": "site"}, "puts rows of one group on both sides"),
        ({"split": ms.GroupKFold(3)}, "cannot be split by GroupKFold"),
        ({"split": ms.LeavePOut(5)}, "5,461,512 folds, and the limit is 10,000"),
        ({"split": ms.PredefinedSplit([0, 1])}, "test_fold has 2"),
        ({"split": ms.KFold}, "or a splitter instance"),
        ({"split": ListSplitter(lambda _: [(ROWS[:31], ROWS[30:])])}, "on both sides"),
        ({"split": ListSplitter(lambda _: [(ROWS[:30], ROWS[30:] + 1)])}, "outside 0 to 59"),
        ({"split": ListSplitter(lambda _: [(ROWS, [])])}, "no test rows"),
        ({"split": ListSplitter(lambda _: [])}, "no folds"),
        (
            {"split": ListSplitter(lambda _: [np.split(np.random.default_rng().permutation(60), 2)])},
            "differ from call to call",
        ),
    ],
)
def test_invalid_or_leaking_splitter_is_rejected(options, message):
    assert message in get_error_message(FRAME, target="y", **options)
