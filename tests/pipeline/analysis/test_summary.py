import tracemalloc
from functools import partial

import numpy as np
import pytest
import xarray as xr

from regsweep_pipeline.analysis import grid
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.status import Status
from tests.pipeline.analysis.snapshots import (
    add_metric,
    make_single_trainer_snapshot,
    make_snapshot,
    select_trainer_group,
    set_status,
)


def draw_scores(trial_count, fold_count, setting_count=1):
    return np.random.default_rng(0).uniform(0.2, 0.4, (setting_count, trial_count, fold_count))


def test_the_default_metric_follows_each_datasets_task():
    ds = make_snapshot(datasets=["flowers", "prices"], task=["classification", "regression"])
    summary = ds.sweep.summary()
    assert summary.metric.values.tolist() == ["test_error", "test_mse"]
    np.testing.assert_allclose(summary["mean"], ds.test_mse.mean("trial"))


def test_excluded_trials_are_counted_by_status():
    ds = make_single_trainer_snapshot(draw_scores(7, 5))
    for status, trials in ((Status.DIVERGED, [0]), (Status.FAILED, [1, 2]), (Status.PENDING, [3, 4, 5])):
        ds = set_status(ds, status, trial=trials)
    ds["epochs"][..., 0] = 3  # a diverged trial keeps its epochs
    row = ds.sweep.summary("epochs").squeeze()
    assert [int(row[name]) for name in ("mean", "n", "diverged", "failed", "pending")] == [100, 1, 1, 2, 3]


def test_setting_with_fewer_finished_trials_does_not_win():
    ds = make_single_trainer_snapshot(draw_scores(6, 5, 3) + np.reshape([-0.15, 0, 0.2], (3, 1, 1)))
    best = set_status(ds, Status.DIVERGED, setting=0, trial=[1, 2]).sweep.best().squeeze()
    assert (best.alpha, best.n, best.passed_over, best.optimistic) == (1, 6, 1, True)


def test_there_is_no_best_setting_when_all_diverged():
    best = (
        set_status(make_single_trainer_snapshot(draw_scores(3, 5, 2)), Status.DIVERGED).sweep.best().squeeze()
    )
    assert np.isnan([best["mean"], best.alpha]).all()
    assert (best.setting_label, best.diverged) == ("", 3)


def test_best_is_optimistic_only_when_picked_on_test_scores():
    ds = make_snapshot()
    assert ds.sweep.best().optimistic.values.tolist() == [[True, True, False]]
    assert not ds.sweep.best("train").optimistic.any()


@pytest.mark.parametrize(
    "select",
    [
        lambda ds: ds,
        lambda ds: ds.sel(trainer="net"),
        lambda ds: ds.sel(dataset="b", trainer="net", setting=3),
        lambda ds: ds.isel(setting=[3, 0], dataset=[1]),
        lambda ds: ds.transpose("trial", "fold", "setting", ...),
        lambda ds: ds.chunk(trial=2),
        lambda ds: ds.where(ds.hidden_units == 16),
        lambda ds: select_trainer_group(ds, "net"),
        lambda ds: select_trainer_group(ds, "net").sel(weight_decay=-0.01),
        lambda ds: select_trainer_group(ds, "net").sel(dataset="b", weight_decay=-0.01, hidden_units=16),
    ],
)
def test_every_selection_gives_a_configuration_the_same_statistics(select):
    ds = make_snapshot(datasets=["a", "b"])
    expected = ds.sweep.summary().sel(dataset="b", trainer="net", setting=3)
    selection = select(ds)
    row = selection.sweep.table().query("dataset == 'b' and setting == 'weight_decay=-0.01, hidden_units=16'")
    np.testing.assert_allclose(row[["mean", "low"]], [[expected["mean"], expected["low"]]], strict=True)
    assert set(selection.sweep.summary()["mean"].dims) == set(selection.status.dims) - {"trial"}
    assert set(selection.sweep.best()["mean"].dims) == {"dataset", "trainer"} & set(selection.dims)
    assert np.nanmin(selection.sweep.compare().difference) == 0


def test_one_selected_trial_can_be_summarized():
    ds = make_snapshot().isel(trial=2)
    np.testing.assert_allclose(ds.sweep.summary()["mean"], ds.test_error)


def test_axis_named_like_a_statistic_gets_an_underscore():
    knn = select_trainer_group(make_snapshot(), "knn")
    assert knn.sweep.summary()["n"].sel(n_=5) == 6
    assert knn.sweep.best().n_ in (1, 5)
    assert knn.sweep.table()["n_"].tolist() == [1, 5]


def test_an_axis_named_metric_does_not_hide_the_metric():
    ds = make_snapshot(trainers={"knn": {"metric": ["l1", "l2"]}})
    for result in (ds.sweep.summary(), ds.sweep.best(), ds.sweep.compare({"metric": "l1"})):
        assert result.metric.item() == "test_error"
        assert set(result.metric_.values.ravel()) <= {"l1", "l2"}


def test_stacked_runs_are_summarized_separately():
    runs = [make_snapshot(seed=seed) for seed in (1, 2)]
    stacked = xr.concat(runs, xr.DataArray(["old", "new"], dims="run"), data_vars="all")
    np.testing.assert_allclose(stacked.sweep.summary()["low"].sel(run="new"), runs[1].sweep.summary()["low"])
    np.testing.assert_allclose(stacked.sweep.best()["mean"].sel(run="old"), runs[0].sweep.best()["mean"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.sweep.summary("test_eror"), 'Did you mean "test_error"'),
        (lambda ds: ds.sweep.summary(level=95), "between 0 and 1"),
        (lambda ds: ds[["test_error"]].sweep.summary(), 'needs "status"'),
        (lambda ds: ds.isel(trial=[]).sweep.summary(), "empty"),
    ],
)
def test_invalid_input_is_reported(call, message):
    with pytest.raises(InputError, match=message):
        call(make_snapshot())


@pytest.mark.parametrize("split", ["kfold", "loo"])
def test_lazy_snapshot_is_read_in_slices(split, tmp_path, monkeypatch):
    ds = make_single_trainer_snapshot(draw_scores(4000, 10, 25), split=split)
    expected = ds.sweep.summary()
    stored = ds[["status", "train_error", "test_error", "fold_score", "fold_train_size", "fold_test_size"]]
    stored.chunk(trial=200).to_zarr(tmp_path, consolidated=False)
    lazy = xr.open_zarr(tmp_path, chunks=None, consolidated=False)
    monkeypatch.setattr(grid, "SLICE_VALUE_COUNT", 1000)
    tracemalloc.start()
    in_slices = lazy.sweep.summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(in_slices["low"], expected["low"])
    assert peak < ds.fold_score.nbytes / 2


def test_primary_metric_drives_each_datasets_selection():
    ds = make_snapshot(datasets=["a", "b"], primary_metric=["gain", "test_error"])
    ds = add_metric(ds, "gain", ds.fold_score, greater_is_better=1)
    best, errors = ds.sweep.best(), ds.test_error.mean("trial")
    assert (
        best.metric[:, 0].values.tolist()
        == ds.sweep.compare().metric.values.tolist()
        == ["gain", "test_error"]
    )
    np.testing.assert_allclose(best["mean"], [errors[0].max("setting"), errors[1].min("setting")])
    assert ds.sweep.compare().difference.sel(dataset="a").max() == 0
    assert ds.sweep.summary("test").metric.values.tolist() == ["test_error"] * 2


def test_metric_without_a_direction_is_summarized_and_tested_but_not_ranked():
    ds = make_snapshot(datasets=["a", "b"])
    ds = add_metric(ds, "rmse", ds.fold_score)
    np.testing.assert_allclose(ds.sweep.summary("rmse")["mean"], ds.test_error.mean("trial"))
    assert ds.sel(trainer="net").sweep.compare(weight_decay=0, metric="rmse").p_value.count() == 8
    assert ds.sweep.compare(trainer="linear", metric="rmse").p_value.count() == 16
    for rank in (ds.sweep.best, ds.sweep.ranks, ds.sweep.compare, partial(ds.sweep.compare, trainer="knn")):
        with pytest.raises(InputError, match=r'Cannot rank by "rmse".*greater_is_better'):
            rank(metric="rmse")
