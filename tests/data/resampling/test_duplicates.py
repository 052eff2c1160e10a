import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.model_selection import ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier

from regsweep_data.resampling.duplicates import find_duplicates
from regsweep_data.rows import Rows
from tests.data.helpers import get_error_message, load_test_dataset

RECORD_COUNT = 200


def make_copied_table():
    """Return noise with one to three copies of each record, and each row's record."""
    rng = np.random.default_rng(0)
    records = rng.permutation(np.repeat(np.arange(RECORD_COUNT), np.resize([1, 2, 3, 2], RECORD_COUNT)))
    frame = pd.DataFrame(rng.normal(size=(RECORD_COUNT, 3)), columns=["a", "b", "c"])
    frame.loc[::7, "a"] = np.nan
    frame["y"] = np.resize(["no"] * 4 + ["yes"] * 4, RECORD_COUNT)
    return frame.iloc[records].reset_index(drop=True), records


def compute_neighbor_error(dataset):
    folds = dataset.make_folds(0, 0)
    models = [KNeighborsClassifier(1).fit(fold.train.inputs, fold.train.y) for fold in folds]
    return 1 - np.mean([m.score(f.test.inputs, f.test.y) for m, f in zip(models, folds, strict=True)])


def test_copied_noise_scores_at_chance_unless_duplicates_are_kept():
    frame, _ = make_copied_table()
    grouped, kept = (
        load_test_dataset(frame, target="y"),
        load_test_dataset(frame, target="y", duplicates="keep"),
    )
    assert compute_neighbor_error(grouped) == pytest.approx(0.5, abs=0.1)
    assert compute_neighbor_error(kept) < 0.15
    assert (
        "200 of 400 rows repeat an earlier row. Identical rows stay on one side" in grouped.metadata.notes[-1]
    )
    assert grouped.protocol != kept.protocol


@pytest.mark.parametrize("target", ["y", "c"])
@pytest.mark.parametrize("split", ["kfold", "loo", "holdout"])
def test_identical_rows_stay_on_one_side_of_every_split(split, target):
    frame, records = make_copied_table()
    folds = load_test_dataset(frame, target=target, split=split).make_folds(0, 1)
    for outer in folds[:10]:
        assert len(outer.train_index) + len(outer.test_index) == len(frame)
        pairs = [(fold.train, fold.test) for fold in (outer, *outer.make_inner_folds(3))]
        for train, test in (*pairs, outer.split_validation(0.2)):
            assert len(test.index)
            assert not set(records[train.index]) & set(records[test.index])


@pytest.mark.parametrize(
    ("sizes", "train_count", "test_count"),
    [({"test": 0.25}, 300, 100), ({"train": 51, "test": 99}, 51, 99), ({"train_per_class": 30}, 60, 340)],
)
def test_holdout_sizes_count_rows(sizes, train_count, test_count):
    frame, records = make_copied_table()
    dataset = load_test_dataset(frame, target="y", split={"kind": "holdout", **sizes})
    for trial in range(5):
        [fold] = dataset.make_folds(0, trial)
        assert (len(fold.train_index), len(fold.test_index)) == (train_count, test_count)
        assert not set(records[fold.train_index]) & set(records[fold.test_index])


def make_discrete_samples():
    rng = np.random.default_rng(0)
    bits, level = rng.integers(0, 2, (300, 14)), rng.integers(0, 4, (300, 3))
    ratings = (rng.normal(size=(300, 1)) + 0.6 * rng.normal(size=(300, 6))).round().clip(-2, 2)
    rounded = rng.normal(size=(300, 1)).round(2)
    return {
        "three bits": (bits[:, :3], bits[:, 3]),
        "eight bits that determine the class": (bits[:, :8], bits[:, :8].sum(axis=1) > 4),
        "correlated ratings": (ratings, ratings.sum(axis=1) > 0),
        "dummy-coded categories": (np.eye(4)[level].reshape(300, -1), level.sum(axis=1) > 4),
        "one dummy-coded category": (np.eye(12)[level[:, 0] * 3 + level[:, 1] % 3], level[:, 0] % 2),
        "one rounded input": (rounded, rounded > 0),
        "mostly zeros": (rng.random((300, 40)) < 0.04, bits[:, 0]),
    }


@pytest.mark.parametrize("name", make_discrete_samples())
def test_chance_explains_duplicates_in_independent_discrete_rows(name):
    inputs, labels = make_discrete_samples()[name]
    duplicates = find_duplicates(Rows.from_numeric_arrays(inputs.astype(float), labels))
    assert duplicates.by_chance
    assert duplicates.count == 300 - len(np.unique(np.c_[inputs, labels], axis=0))


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
@pytest.mark.parametrize(("column_count", "value_count"), [(1, 10**9), (4, 10), (20, 2)])
def test_chance_does_not_explain_copies(column_count, value_count, convert):
    rng = np.random.default_rng(0)
    inputs, labels = rng.integers(0, value_count, (200, column_count)), rng.integers(0, 2, 200)
    records = np.r_[:200, :50]
    duplicates = find_duplicates(Rows.from_numeric_arrays(convert(inputs[records]), labels[records]))
    assert not duplicates.by_chance
    assert np.array_equal(duplicates.ids[200:], duplicates.ids[:50])
    assert duplicates.count == 250 - len(np.unique(np.c_[inputs, labels], axis=0))


def test_chance_duplicates_are_split_freely_unless_grouping_is_requested():
    source = make_discrete_samples()["eight bits that determine the class"]
    default, kept = load_test_dataset(source), load_test_dataset(source, duplicates="keep")
    assert default.protocol == kept.protocol
    assert "Chance explains that" in default.metadata.notes[-1]
    fold = load_test_dataset(source, duplicates="group").make_folds(0, 0)[0]
    assert not set(map(bytes, source[0][fold.train_index])) & set(map(bytes, source[0][fold.test_index]))


def test_catalog_datasets_keep_duplicates_by_default():
    assert load_test_dataset("iris", split="loo").metadata.fold_count == 150
    assert load_test_dataset("iris", split="loo", duplicates="group").metadata.fold_count == 149


def test_groups_that_share_a_row_are_merged():
    frame, _ = make_copied_table()
    frame = frame.drop_duplicates().assign(site=np.arange(RECORD_COUNT) // 20)
    frame = pd.concat([frame, frame[:1].assign(site=9)])
    dataset = load_test_dataset(frame, target="y", groups="site", split="loo")
    assert set(frame.site.iloc[dataset.make_folds(0, 0)[0].test_index]) == {0, 9}
    assert "merges 10 groups into 9" in dataset.metadata.notes[-1]


def test_leak_is_reported_where_the_split_is_given():
    frame, records = make_copied_table()
    leaked_count = np.isin(records[300:], records[:300]).sum()
    notes = load_test_dataset(frame[:300], target="y", test=frame[300:]).metadata.notes
    assert f"{leaked_count} test rows are also in the training table" in notes[-1]
    notes = load_test_dataset(frame, target="y", split=ShuffleSplit()).metadata.notes
    assert "ShuffleSplit may put identical rows on both sides" in notes[-1]
    assert "cannot change" in get_error_message(frame, target="y", split=ShuffleSplit(), duplicates="group")


def test_class_of_one_distinct_row_is_rejected_with_the_remedy():
    frame, _ = make_copied_table()
    frame = pd.concat([frame, *[frame[:1].assign(y="rare")] * 12])
    message = get_error_message(frame, target="y")
    assert '1 distinct row of class "rare"' in message
    assert 'duplicates = "keep"' in message
