import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from regsweep_data.dataset import DataError
from tests.data.helpers import load_test_dataset, make_numbered_table, make_plant_table


def make_incomplete_table():
    frame = make_plant_table()
    frame.loc[::4, "mass"] = np.nan
    return frame


def test_no_preprocessing_returns_the_rows_of_the_table():
    frame = make_incomplete_table().assign(w=np.arange(45) + 0.5, day=np.arange(45)[::-1] * 2)
    frame.loc[7, "species"] = None
    dataset = load_test_dataset(frame, target="species", sample_weight="w", date="day")
    outer = dataset.make_folds(0, 0)[-1].with_preprocessing("none")
    for part in (outer.train, outer.test, outer.make_inner_folds(2)[0].test, *outer.split_validation(0.3)):
        expected = frame.iloc[dataset.table_index[part.index]].reset_index(drop=True)
        pd.testing.assert_frame_equal(part.inputs.reset_index(drop=True), expected.iloc[:, :4])
        assert part.y.tolist() == expected.species.tolist()
        assert part.weights.tolist() == expected.w.tolist()


@pytest.mark.parametrize(("scale", "scaler"), [("standard", StandardScaler), ("minmax", MinMaxScaler)])
def test_keeping_nan_scales_like_scikit_learn(scale, scaler):
    frame = make_incomplete_table()[["length", "mass", "species"]]
    fold = load_test_dataset(frame, target="species", scale=scale).make_folds(0, 0)[0]
    values, with_nan = frame.iloc[:, :2].to_numpy(), fold.with_preprocessing("standard_keep_nan")
    expected = scaler().fit(values[fold.train_index]).transform(values)
    assert np.isnan(with_nan.train.inputs).any()
    assert np.isfinite(fold.train.inputs).all()
    for part in (with_nan.train, with_nan.test):
        np.testing.assert_allclose(part.inputs, expected[part.index], atol=1e-12)


@pytest.mark.parametrize(
    "labels", [["ill", "well"], [1, 2], [-1, 1], [False, True], np.array([3, 7], np.int8)]
)
def test_labels_keep_their_values_and_dtype(labels):
    y = np.resize(labels, 40)
    part = load_test_dataset((np.arange(40.0)[:, None] / 3, y)).make_folds(0, 0)[0].train
    assert part.y.tolist() == y[part.index].tolist()
    assert part.y.dtype == y.dtype or y.dtype.kind == "U"


def test_sparse_inputs_stay_sparse_only_without_preprocessing():
    matrix, y = sparse.random_array((40, 30), density=0.3, rng=0, format="csr"), np.arange(40) % 2
    fold, dense_fold = (load_test_dataset((X, y)).make_folds(0, 0)[0] for X in (matrix, matrix.toarray()))
    assert np.array_equal(fold.test.inputs, dense_fold.test.inputs)
    assert (fold.with_preprocessing("none").test.inputs != matrix[fold.test_index]).nnz == 0

    large = load_test_dataset((sparse.eye_array(20_000, format="csr"), np.arange(20_000) % 2))
    large.check_preprocessing("none")
    with pytest.raises(DataError, match='preprocessing = "none" to keep the matrix sparse'):
        large.check_preprocessing("standard")


def test_free_text_is_rejected_only_by_standard_preprocessing():
    frame = make_plant_table().assign(
        comment=[f"this is plant number {row} of the trial" for row in range(45)]
    )
    dataset = load_test_dataset(frame, target="species")
    dataset.check_preprocessing("none")
    with pytest.raises(DataError, match='free text in "comment"'):
        dataset.check_preprocessing("standard_keep_nan")


def test_validation_rows_are_a_stratified_subset_of_the_training_partition():
    fold = make_numbered_table(
        np.repeat(["a", "b"], [25, 100]), split={"kind": "kfold", "folds": 5}
    ).make_folds(0, 0)[0]
    fit, validation = fold.split_validation(0.1)
    assert np.bincount(validation.labels).tolist() == [2, 8]
    assert sorted([*fit.index, *validation.index]) == fold.train_index.tolist()
    assert np.array_equal(validation.inputs[:, 0], validation.index)
    assert np.array_equal(validation.index, fold.split_validation(0.1)[1].index)


def test_full_fold_trains_on_every_row():
    fold = load_test_dataset("iris", train_size=30).make_full_fold(0)
    assert (len(fold.train.inputs), len(fold.test.inputs)) == (150, 0)
    assert [len(inner.test_index) for inner in fold.make_inner_folds(3)] == [50, 50, 50]
    assert fold.with_preprocessing("none").train.inputs.columns[0] == "sepal_length"
    assert load_test_dataset("ness").make_full_fold(0).train.y.tolist() == [1, 2] * 10


def test_hashes_separate_values_from_labels_and_names():
    def get_hashes(frame):
        dataset = load_test_dataset(frame, target="species")
        return np.array([dataset.content_hash, dataset.label_hash, dataset.raw_input_hash])

    frame = make_plant_table()
    variants = [
        (frame.copy(), [False, False, False]),
        (frame.assign(species=frame.species.str.upper()), [False, True, False]),
        (frame.rename(columns={"mass": "weight"}), [False, False, True]),
        (frame.assign(site=frame.site.str.upper()), [False, False, True]),
        (frame.astype({"site": "category"}), [False, False, True]),
    ]
    for variant, expected in variants:
        assert (get_hashes(variant) != get_hashes(frame)).tolist() == expected
