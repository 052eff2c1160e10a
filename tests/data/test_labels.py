import numpy as np
import pytest

from tests.data.helpers import get_error_message, load_test_dataset


@pytest.mark.parametrize(
    ("labels", "requested", "expected"),
    [
        ([1, 2], None, 1),
        ([-1, 1], None, 1),
        ([False, True], None, True),
        ([2, 3], None, None),
        (["ill", "well"], None, None),
        (["ill", "well"], "ill", "ill"),
        ([0, 1], 0, 0),
        ([1, 2], "2", 2),
        ([False, True], "false", False),
    ],
)
def test_positive_class_is_an_original_label_and_no_part_of_the_key(labels, requested, expected):
    source = np.arange(40.0)[:, None] / 3, np.resize(labels, 40)
    dataset, default = load_test_dataset(source, positive_class=requested), load_test_dataset(source)
    assert repr(dataset.metadata.positive_class) == repr(expected)
    assert (dataset.content_hash, dataset.protocol) == (default.content_hash, default.protocol)


@pytest.mark.parametrize(
    ("source", "message"),
    [("ness", 'not a class. Choose from "1", "2"'), ("iris", "3 classes"), ("henon", "a numeric target")],
)
def test_positive_class_must_be_one_of_two_classes(source, message):
    assert message in get_error_message(source, positive_class="setosa")
