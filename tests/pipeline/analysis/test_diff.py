import copy
import json

import numpy as np
import pytest

from regsweep_data.rows import Rows
from regsweep_data.sketch import compute_row_sketch
from regsweep_pipeline.analysis.diff import diff_runs
from regsweep_pipeline.status import Status
from tests.pipeline.analysis.snapshots import (
    add_metric,
    make_single_trainer_snapshot,
    make_snapshot,
    set_status,
)

PROTOCOLS = [("fresh", 1), ("holdout", 1), ("fixed", 1), ("kfold", 10), ("loo", 20), ("forward", 5)]


def edit_attribute(ds, path, value):
    ds = ds.copy()
    ds.attrs = copy.deepcopy(ds.attrs)
    table = ds.attrs
    *parents, key = path.split("/")
    for parent in parents:
        table = table[parent]
    table[key] = value
    return ds


def change_cpu(ds):
    return edit_attribute(ds, "hosts", {"two": "Another CPU"})


def change_code(ds):
    return edit_attribute(ds, "fingerprints/trainers/net/code", "c3")


def draw_scores(rng, shape, spread=0.03):
    return 0.2 + rng.normal(0, spread, shape)


def test_fit_time_is_not_compared():
    ds = make_snapshot()
    diff = diff_runs(ds, ds.assign(fit_seconds=ds.fit_seconds * 2))
    assert (diff.verdict, diff.changes, diff.counts["identical"]) == ("identical", (), 9)


def test_systematic_difference_in_the_last_bits_is_rounding():
    ds = make_snapshot()
    assert diff_runs(ds, ds.assign(test_mse=ds.test_mse * (1 + 1e-12))).verdict == "rounding"


def test_shift_is_attributed_to_its_configuration():
    rng = np.random.default_rng(0)
    before, after = draw_scores(rng, (2, 4, 20, 1))
    after[2] += 0.1
    diff = diff_runs(
        make_single_trainer_snapshot(before, split="fresh"),
        change_cpu(make_single_trainer_snapshot(after, split="fresh")),
    )
    assert diff.significant
    assert diff.configurations["verdict"].tolist() == ["noise", "noise", "shift", "noise"]
    first = json.loads(json.dumps(diff.to_json(), allow_nan=False))["moved"][0]
    assert (first["setting"], first["metric"]) == ("alpha=2", "test_error")
    assert first["after"] == pytest.approx(after[2].mean())


@pytest.mark.parametrize(("split", "folds"), PROTOCOLS)
@pytest.mark.parametrize("trials", [1, 2, 3, 30])
def test_undirected_noise_from_another_cpu_raises_no_alarm(split, folds, trials):
    rng = np.random.default_rng(trials)
    before, after = (
        make_single_trainer_snapshot(s, split=split, sizes=(100, 5000))
        for s in draw_scores(rng, (2, 200, trials, folds))
    )
    assert diff_runs(before, change_cpu(after)).verdict == "noise"
    assert diff_runs(before, after).verdict == "noise"  # two CPUs may have one model name


@pytest.mark.parametrize(("split", "folds"), [("fixed", 1), ("loo", 20), ("kfold", 10)])
def test_a_deterministic_trainers_small_move_is_a_shift_unless_only_the_cpu_changed(split, folds):
    scores = draw_scores(np.random.default_rng(0), (1, 1, folds)).repeat(100, axis=1)
    before = make_single_trainer_snapshot(scores, split=split)
    scores[..., 0] += 1 / 30  # one row
    after = make_single_trainer_snapshot(scores, split=split)
    assert diff_runs(before, change_code(after)).verdict == "shift"
    assert diff_runs(before, change_code(change_cpu(after))).verdict == "shift"
    assert diff_runs(before, change_cpu(after)).verdict == "noise"


@pytest.mark.parametrize(("split", "folds"), PROTOCOLS)
@pytest.mark.parametrize("trials", [1, 2])
def test_a_large_shift_is_caught_in_very_few_trials(split, folds, trials):
    scores = draw_scores(np.random.default_rng(0), (2, 3, trials, folds))
    before, after = (
        make_single_trainer_snapshot(s, split=split, sizes=(100, 200)) for s in (scores[0], scores[1] + 0.3)
    )
    assert diff_runs(before, change_code(after)).counts["shift"] == 3


def test_untestable_results_are_reported():
    before, after = (make_single_trainer_snapshot([[[score]]], split="fixed") for score in (0.1, 0.4))
    assert "1 of them had too few repeats" in diff_runs(before, change_cpu(after)).to_markdown()


def test_trials_that_now_diverge_are_a_shift_and_pending_ones_are_not():
    ds = make_snapshot(trials=2)
    diff = diff_runs(ds, set_status(ds, Status.DIVERGED, trainer=0, setting=1))
    assert diff.to_table()[["metric", "after"]].values.tolist() == [["diverged or failed", "100.00%"]]
    assert diff.significant
    assert diff_runs(ds, set_status(ds, Status.PENDING, trainer=0, setting=1)).verdict == "identical"


def test_a_shift_in_epochs_alone_is_caught():
    ds = make_snapshot()
    assert set(diff_runs(ds, ds.assign(epochs=ds.epochs * 2)).moved["metric"]) == {"epochs"}


def test_configurations_are_matched_by_value_and_not_by_index():
    full = make_snapshot(datasets=["a", "b"], trials=8)
    subset = full.isel(dataset=[1], trainer=[1, 0], setting=[4, 1], trial=slice(5))
    diff = diff_runs(subset, full)
    assert (diff.verdict, len(diff.configurations), diff.added, diff.removed) == ("identical", 3, 15, 0)


@pytest.mark.parametrize("values", [[1, 2.5], ["1", "None"]])
def test_a_fixed_value_matches_the_same_value_on_a_new_axis(values):
    scores = draw_scores(np.random.default_rng(0), (1, 1, 2, 4, 5))
    before = edit_attribute(
        make_snapshot(scores[:, :, :1], trainers={"net": {}}), "study/trainers/net/depth", 1.0
    )
    diff = diff_runs(before, make_snapshot(scores, trainers={"net": {"depth": values}}))
    assert (diff.verdict, diff.configurations["setting"].tolist(), diff.added) == (
        "identical",
        ["depth=1"],
        1,
    )


def test_runs_without_shared_results_are_reported():
    diff = diff_runs(make_snapshot(datasets=["a"]), make_snapshot(datasets=["b"]))
    assert "no result in common" in diff.to_markdown()
    assert diff.changes == ('Dataset "a" was removed.', 'Dataset "b" was added.')
    assert diff.to_json()["moved"] == []


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        ("fingerprints/datasets/iris/data", "d2", 'Dataset "iris": the data changed.'),
        ("fingerprints/datasets/iris/protocol", "p2", 'Dataset "iris": the protocol changed.'),
        ("fingerprints/trainers/net/code", "c3", 'Trainer "net": its code changed.'),
        ("fingerprints/trainers/net/use", "mine.py:Net", 'Trainer "net" uses mine.py:Net, not net.'),
        ("libraries/numpy", "2.1", "Library numpy: 2.0 → 2.1."),
        ("study/seed", 4, "seed: 0 → 4."),
        ("study/trainers/net/max_epochs", 50, "[trainers.net] max_epochs: unset → 50."),
        ("hosts", {"two": "Another CPU"}, "CPU: Some CPU → Another CPU."),
    ],
)
def test_each_input_change_is_listed(path, value, expected):
    ds = make_snapshot()
    assert diff_runs(ds, edit_attribute(ds, path, value)).changes == (expected,)


def make_table_versions(rows, change):
    """Return runs on rows 0 to 299 of a table and on `rows`, where every error is higher by `change`."""
    table = np.random.default_rng(0).normal(size=(600, 3))
    scores = draw_scores(np.random.default_rng(0), (1, 10, 10), spread=0.07)
    runs = []
    for selected, offset in ((slice(300), 0), (rows, change)):
        ds = make_single_trainer_snapshot(scores + offset, sizes=(270, 30))
        sketch = compute_row_sketch(Rows.from_numeric_arrays(table[selected, :2], table[selected, 2]))
        ds = ds.assign(epochs=ds.epochs * (1 + offset)).assign_attrs(row_sketches={"iris": sketch})
        runs.append(edit_attribute(ds, "fingerprints/datasets/iris/data", str(selected)))
    return runs


@pytest.mark.parametrize(
    ("rows", "change", "expected"),
    [(slice(320), 0.02, "noise"), (slice(320), 0.08, "shift"), (slice(300, 600), 0.08, "noise")],
)
def test_after_new_rows_only_the_score_is_tested_against_their_sampling_error(rows, change, expected):
    diff = diff_runs(*make_table_versions(rows, change))
    assert (diff.verdict, diff.moved["metric"].tolist()) == (expected, ["test_error"])


def test_rows_count_as_independent_if_a_snapshot_has_no_sketch():
    before, after = make_table_versions(slice(320), 0.08)
    del before.attrs["row_sketches"]
    assert diff_runs(before, after).verdict == "noise"


def test_primary_metric_is_tested_after_new_rows():
    before, after = (
        add_metric(ds, "auc", 1 - ds.fold_score - drop, greater_is_better=1).assign_coords(
            primary_metric="auc"
        )
        for ds, drop in zip(make_table_versions(slice(320), 0), (0, 0.2), strict=True)
    )
    diff = diff_runs(before, after)
    assert (diff.verdict, diff.moved["metric"].tolist()) == ("shift", ["auc"])
