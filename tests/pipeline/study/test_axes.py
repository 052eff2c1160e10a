import numpy as np
import pytest

from regsweep_pipeline.errors import InputError
from regsweep_pipeline.study import axes
from regsweep_pipeline.study.axes import Axis, Choice


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (0.1 + 0.2, 0.3),
        ([1, "a", True, {"none": True}, [1, 2]], Axis((1, "a", True, None, (1, 2)))),
        ({"value": [100, 50]}, (100, 50)),
        ({"value": {"a": 1}}, {"a": 1}),
        ({"none": True}, None),
        ((1, 2), (1, 2)),
        (np.arange(0.5, 0.85, 0.1), Axis((0.5, 0.6, 0.7, 0.8))),
        ({"start": 0, "stop": 0.3, "step": 0.1}, Axis((0.0, 0.1, 0.2, 0.3))),
        ({"start": 9, "stop": 2, "step": -3}, Axis((9, 6, 3))),
        ({"start": 0, "stop": 1, "count": 3}, Axis((0.0, 0.5, 1.0))),
        ({"start": 1e-3, "stop": 1, "count": 4, "log": True}, Axis((0.001, 0.01, 0.1, 1.0))),
        ({"start": 4, "stop": 32, "count": 4, "log": True}, Axis((4, 8, 16, 32))),
        ({"choose": {"start": 1, "stop": 2, "step": 1}, "folds": 3}, Choice((1, 2), 3)),
    ],
)
def test_an_entry_is_parsed_to_canonical_values(entry, expected):
    assert repr(axes.parse_value(entry)) == repr(expected)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ([], "empty list"),
        ({"start": 0, "stop": 1}, "must be { start, stop, step }"),
        ({"start": 0, "stop": 1, "step": 0.1, "log": True}, "must be { start, stop, step }"),
        ({"start": 0, "stop": float("inf"), "step": 1}, "finite"),
        ({"start": 0, "stop": 1, "step": 0}, "never gets from 0 to 1"),
        ({"start": 0, "stop": 1, "step": -1}, "never gets from 0 to 1"),
        ({"start": 0, "stop": 1, "count": 3, "log": True}, "same sign"),
        ({"start": 0, "stop": 1, "count": 2.5}, "an integer"),
        ({"start": 0, "stop": 1, "conut": 2}, 'Did you mean "count"'),
        ({"chose": [1]}, 'Did you mean "choose"'),
        ({"choose": 3}, "must look like"),
        ({"none": False}, "none = true"),
    ],
)
def test_an_invalid_entry_is_refused_with_the_cause(entry, cause):
    with pytest.raises(InputError, match=cause):
        axes.parse_value(entry)


def test_an_axis_is_sorted_and_has_no_duplicates():
    assert axes.sort_axis_values([10, None, 2, (3,), 2, "a", (1, 1)]) == (2, 10, (3,), (1, 1), None, "a")


def test_values_that_would_share_a_label_are_refused():
    with pytest.raises(InputError, match="both read None"):
        axes.sort_axis_values([None, "None"])
