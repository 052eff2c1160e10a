import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from regsweep_data import limits
from regsweep_data.dataset import DataError
from regsweep_data.loading import check_dataset_options
from tests.data.helpers import get_error_message, load_test_dataset, make_plant_table


def get_key_components(source, **options):
    dataset = load_test_dataset(source, **options)
    return dataset.content_hash, json.dumps(dataset.protocol, sort_keys=True)


@pytest.mark.parametrize(
    ("source", "first", "second"),
    [
        ("iris", {}, {"scale": "standard", "split": {"folds": 10.0, "kind": "kfold"}, "sample_seed": 0}),
        ("iris", {"split": {"kind": "holdout", "test": 0.2}}, {"split": {"kind": "holdout", "train": 120}}),
        ("ness", {}, {"delta": 2, "dimensions": 2.0, "train_per_class": np.int64(10)}),
        ("henon", {}, {"window": 7, "target_noise": -0.0, "start": 0, "split": "forward"}),
        ("henon", {"rescale": (0, 1), "target_noise": 1}, {"rescale": (0.0, 1.0), "target_noise": 1.0}),
        (
            make_plant_table(),
            {"target": "species", "features": ("mass", "length")},
            {"target": ("Species",), "ignore": ("site", "potted"), "task": "classification"},
        ),
    ],
)
def test_equivalent_options_have_the_same_key(source, first, second):
    assert get_key_components(source, **first) == get_key_components(source, **second)


def test_every_option_that_changes_folds_changes_the_key():
    series = [{}, {"window": 3}, {"samples": 99}, {"start": 1}, {"rescale": (0, 1)}, {"target_noise": 0.1}]
    series += [
        {"scale": "none"},
        {"train_size": 9},
        {"split": "kfold"},
        {"split": {"kind": "forward", "gap": 2}},
        {"split": {"kind": "TimeSeriesSplit", "gap": 3}},
        {"split": {"kind": "TimeSeriesSplit", "gap": 4}},
        {"split": {"kind": "forward", "folds": 3}},
    ]
    ness = [
        {},
        {"delta": 3},
        {"dimensions": 4},
        {"train_per_class": 3},
        {"test_per_class": 3},
        {"scale": "none"},
    ]
    keys = [get_key_components("henon", **options) for options in series] + [
        get_key_components("ness", **options) for options in ness
    ]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "irsi"}, 'Did you mean "iris"?'),
        ({"source": "a.csv", "targt": "y"}, 'has no option "targt". Did you mean "target"?'),
        ({"source": "iris", "window": 3}, 'has no option "window"'),
        ({"source": "iris", "split": {"kind": "kfolds"}}, 'Did you mean "kfold"?'),
        ({"source": "iris", "split": {"kind": "kfold", "fold": 3}}, 'Did you mean "folds"?'),
        ({"source": "iris", "split": {"kind": "loo", "folds": 3}}, 'no option "folds" in a "loo" split'),
        ({"source": "iris", "split": {"folds": 3}}, "with a kind"),
        ({"source": "iris", "split": {"kind": "kfold", "folds": 1}}, "at least 2 folds"),
        (
            {"source": "iris", "split": {"kind": "kfold", "folds": 2.5}},
            "sets split.folds = 2.5, which should",
        ),
        (
            {"source": "iris", "split": {"kind": "holdout", "test": 1.5}},
            "a fraction below 1 or an integer count",
        ),
        ({"source": "iris", "split": {"kind": "kfold", "gap": 1}}, 'no option "gap" in a "kfold" split'),
        ({"source": "iris", "split": "ShufleSplit"}, 'Did you mean "ShuffleSplit"?'),
        ({"source": "iris", "split": {"kind": "KFold", "n_split": 3}}, 'Did you mean "n_splits"?'),
        ({"source": "iris", "split": {"kind": "KFold", "n_splits": 1}}, "cannot create the splitter KFold"),
        ({"source": "iris", "split": 5}, "or a splitter instance"),
        ({"source": "iris", "duplicates": "drop"}, "'auto', 'group' or 'keep'"),
        ({"source": "iris", "positive_class": (1, 2)}, "should be one class label"),
        ({"source": "iris", "scale": "zscore"}, "'standard', 'minmax' or 'none'"),
        ({"source": "iris", "samples": True}, "should be a number"),
        ({"source": "ness", "dimensions": 3}, "multiple of 2"),
        ({"source": "ness", "delta": float("nan")}, "finite"),
        ({"source": "ness", "train_per_class": 10**9}, "1000000000, which exceeds the limit of 10,000,000"),
        ({"source": "ness", "dimensions": 10**5, "test_per_class": 10**6}, "the limit is 100,000,000"),
        ({"source": "lorenz", "samples": 10**9}, "exceeds the limit of 100,000"),
        ({"source": "lorenz", "samples": 10**5, "window": 10**5}, "the limit is 100,000,000"),
        ({"source": "lorenz", "rescale": (1, 0)}, "a lower and a higher"),
        ({"source": "lorenz", "rescale": 1}, "two numbers"),
        ({"source": "a.csv", "features": "x", "ignore": "z"}, 'both "features" and "ignore"'),
        ({"source": "a.csv", "test": "b.csv", "split": "loo"}, 'both "split" and "test"'),
        ({"source": "a.csv", "encoding": "klingon"}, "should be an encoding"),
        ({"source": "a.csv", "separator": "ab"}, "should be one character"),
    ],
)
def test_invalid_option_is_named_without_reading_data(options, message):
    with pytest.raises(DataError) as caught:
        check_dataset_options(options)
    assert message in str(caught.value)


def test_limits_are_checked_before_allocation(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    series = pd.Series(np.arange(50_000) + 0.5)
    words = pd.DataFrame({"word": [f"w{row % 5000}" for row in range(20_000)], "y": series[:20_000]})
    oversized = np.broadcast_to(0.0, (10**9, 3)), np.broadcast_to(0.0, 10**9)
    load_test_dataset(make_plant_table(), target="species")  # import modules before tracing

    tracemalloc.start()
    try:
        assert "500,000,001 bytes" in get_error_message(tmp_path / "huge.csv", target="y")
        assert "the limit is 100,000,000" in get_error_message(series, window=25_000)
        assert "the limit is 10,000" in get_error_message(series, window=1, split="loo")
        with pytest.raises(DataError, match='"word", or more than 1,000 categories'):
            load_test_dataset(words, target="y").check_preprocessing("standard")
        assert '5,000 classes in "word"' in get_error_message(words, target="word")
        assert "1,000,000,000 rows" in get_error_message(oversized)
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()
