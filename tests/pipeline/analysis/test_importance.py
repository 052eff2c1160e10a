import numpy as np
import pytest

from regsweep_pipeline.errors import InputError
from regsweep_pipeline.status import Status
from tests.pipeline.analysis.snapshots import make_snapshot, select_trainer_group, set_status

TRAINERS = {"net": {"a": [-1, 1], "b": [-1, 1], "constant": [0]}}
A, B = np.array([[-1, -1, 1, 1], [-1, 1, -1, 1]])


def make_factorial_snapshot(means):
    return make_snapshot(np.reshape(means, (1, 1, 4, 1, 1)), trainers=TRAINERS, split="fixed")


def get_shares(ds):
    return ds.sweep.importance().set_index("parameter")["share"].to_dict()


def test_shares_are_the_analysis_of_variance_of_the_grid():
    ds = make_factorial_snapshot(0.5 + 0.01 * (A + 3 * B + 2 * A * B))
    expected = {"b": 9 / 14, "a": 1 / 14, "interactions": 4 / 14}
    assert get_shares(ds) == pytest.approx(expected)
    assert get_shares(select_trainer_group(ds, "net")) == pytest.approx(expected)


def test_missing_setting_does_not_credit_an_irrelevant_parameter():
    ds = set_status(make_factorial_snapshot(0.5 + 0.1 * B), Status.DIVERGED, setting=0)
    assert get_shares(ds) == pytest.approx({"b": 1, "a": 0, "interactions": 0})


def test_each_trainer_has_shares_of_its_own_parameters():
    shares = make_snapshot().sweep.importance()
    assert shares.groupby("trainer")["parameter"].agg(set).to_dict() == {
        "knn": {"n"},
        "net": {"weight_decay", "hidden_units", "interactions"},
    }


def test_equal_scores_have_no_shares():
    ds = make_factorial_snapshot([0.1] * 4)
    assert get_shares(ds) == {}
    with pytest.raises(InputError, match="no variance to plot"):
        ds.sweep.plot_importance()
