import numpy as np
import pandas as pd
import pytest

from tests.data.helpers import get_error_message, load_test_dataset, make_demand_table


def test_window_contains_only_earlier_rows():
    frame = make_demand_table()
    shuffled = frame.sample(frac=1, random_state=0)
    fold = load_test_dataset(shuffled, target="load", date="day", window=2, scale="none").make_folds(0, 0)[0]
    assert fold.input_names == ("load[t-2]", "temp[t-2]", "load[t-1]", "temp[t-1]")
    assert fold.train.inputs[0].tolist() == frame[["load", "temp"]][:2].to_numpy().ravel().tolist()
    assert fold.train.targets[0, 0] == frame.load[2]


def get_windows(dataset):
    fold = dataset.make_folds(0, 0)[-1]
    return np.vstack([np.c_[part.inputs, part.targets] for part in (fold.train, fold.test)]).tolist()


def test_windows_skip_missing_targets_and_samples_counts_complete_ones():
    series = pd.Series([0, 1, 2, 3, None, 5, 6, 7, 8, 9, None])
    dataset = load_test_dataset(series, window=2, samples=4, scale="none", split="holdout")
    assert get_windows(dataset) == [[0, 1, 2], [1, 2, 3], [5, 6, 7], [6, 7, 8]]
    assert dataset.metadata.notes[0].startswith("3 of 7 windows are left out")
    assert get_windows(load_test_dataset(series, window=2, start=5, scale="none", split="holdout"))[0] == [
        5,
        6,
        7,
    ]


def test_windows_stay_within_their_group():
    frame = pd.DataFrame(
        {"shop": ["a", "b"] * 4, "day": np.repeat(range(4), 2), "y": [0, 10, 1, 11, 2, 12, 3, 13]}
    )
    options = {"target": "y", "groups": "shop", "date": "day", "window": 2, "scale": "none"}
    assert 'needs a "split"' in get_error_message(frame, **options)
    dataset = load_test_dataset(frame, **options, split={"kind": "forward", "folds": 1})
    assert get_windows(dataset) == [[0, 1, 2], [10, 11, 12], [1, 2, 3], [11, 12, 13]]


def test_lagged_classes_are_one_hot_encoded():
    fold = load_test_dataset(
        pd.Series(["dry", "wet", "wet"] * 9, name="sky"), window=1, scale="none"
    ).make_folds(0, 0)[0]
    assert fold.input_names == ("sky[t-1]=dry", "sky[t-1]=wet")
    assert (fold.train.inputs[:2].tolist(), fold.train.labels[:2].tolist()) == ([[1, 0], [0, 1]], [1, 1])


def test_rescale_uses_the_range_of_the_selected_rows():
    series = pd.Series([10.0, 30, 20, 50, 40, 1000])
    dataset = load_test_dataset(
        series, window=1, samples=4, rescale=(0.1, 0.9), scale="none", split="holdout"
    )
    assert np.array(get_windows(dataset)) == pytest.approx(
        np.array([[0.1, 0.5], [0.5, 0.3], [0.3, 0.9], [0.9, 0.7]])
    )


def test_noise_is_added_only_to_training_targets():
    clean, noisy = (load_test_dataset("henon", target_noise=noise).make_folds(0, 0)[-1] for noise in (0, 0.2))
    assert (noisy.train.targets - clean.train.targets).std() == pytest.approx(0.2, rel=0.1)
    assert np.array_equal(noisy.train.inputs, clean.train.inputs)
    assert np.array_equal(noisy.test.targets, clean.test.targets)
    assert np.isin(noisy.make_inner_folds(2)[0].test.targets, noisy.train.targets).all()
    bounded = (
        load_test_dataset("henon", target_noise=1, rescale=(0.05, 0.95)).make_folds(0, 0)[-1].train.targets
    )
    assert (bounded.min(), bounded.max()) == (0.05, 0.95)
