import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from tests.data.helpers import load_test_dataset, make_plant_table


@pytest.mark.parametrize(("scale", "scaler"), [("standard", StandardScaler), ("minmax", MinMaxScaler)])
def test_scaling_matches_scikit_learn_on_outer_and_inner_training_rows(scale, scaler):
    raw, scaled = (load_test_dataset("iris", scale=option).make_folds(0, 0)[3] for option in ("none", scale))
    for before, after in [(raw, scaled), (raw.make_inner_folds(3)[1], scaled.make_inner_folds(3)[1])]:
        fitted = scaler().fit(before.train.inputs)
        assert after.train.inputs == pytest.approx(fitted.transform(before.train.inputs))
        assert after.test.inputs == pytest.approx(fitted.transform(before.test.inputs))


def test_constant_column_does_not_amplify_rounding_errors():
    inputs = np.full((30, 1), 0.1)
    fold = load_test_dataset((inputs, np.arange(30) + 0.5), test=(inputs + 1, np.arange(30.0))).make_folds(
        0, 0
    )[0]
    assert not fold.train.inputs.any()
    assert fold.test.inputs == pytest.approx(1)


def test_encoding_and_imputation_are_fitted_on_training_rows():
    train = pd.DataFrame({"x": [1, 2, 9, None], "c": ["b", "a", None, "a"], "y": [0.5, 1, 2, 3]})
    test = pd.DataFrame({"y": [0.5, 1, 2], "c": ["new", None, "b"], "x": [None, 100, 100]})
    dataset = load_test_dataset(train, target="y", test=test, scale="none")
    [fold] = dataset.make_folds(0, 0)
    assert fold.input_names == ("x", "c=a", "c=b", "c=(missing)")
    assert fold.train.inputs.tolist() == [[1, 0, 1, 0], [2, 1, 0, 0], [9, 0, 0, 1], [2, 1, 0, 0]]
    assert fold.test.inputs.tolist() == [[2, 0, 0, 0], [100, 0, 0, 1], [100, 0, 1, 0]]
    assert dataset.metadata.input_count >= 4


@pytest.mark.parametrize(
    "dataset",
    [
        load_test_dataset("ness"),
        load_test_dataset("iris"),
        load_test_dataset("henon", target_noise=0.1),
        load_test_dataset(make_plant_table(), target="species"),
    ],
    ids=["fresh", "classes", "series", "table"],
)
def test_partitions_are_contiguous_read_only_float64(dataset):
    outer = dataset.make_folds(0, 0)[0]
    for part in (
        outer.train,
        outer.test,
        outer.make_inner_folds(2)[0].train,
        outer.make_inner_folds(2)[0].test,
    ):
        assert part.inputs.dtype == part.targets.dtype == np.float64
        assert (part.inputs.shape[1], part.targets.shape[1]) == (
            dataset.metadata.input_count,
            dataset.metadata.output_count,
        )
        if part.labels is not None:
            assert np.array_equal(part.targets, np.identity(dataset.metadata.output_count)[part.labels])
        for array in (part.inputs, part.targets, part.labels):
            assert array is None or (array.flags.c_contiguous and not array.flags.writeable)
