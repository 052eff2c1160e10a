import json
import pickle
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import xarray as xr

from regsweep_pipeline.aggregation.predictions import read_predictions
from regsweep_pipeline.aggregation.results import open_results
from regsweep_pipeline.cluster.connection import ClusterManager
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.status import Status
from tests.pipeline.project import PipelineProject, drop_timings
from tests.pipeline.storage.in_process import InProcessProject

STUDY = """
trials = 3
[datasets.iris]
split = { kind = "kfold", folds = 4 }
params = { max_epochs = 20 }
[datasets.ness]
delta = [3, 2]
test_per_class = 50
[trainers.backprop]
weight_decay = [0, -0.1, -1e300]
update = ["online", "batch"]
[trainers.sbllm]
scaled_loss = [true, false]
"""


@pytest.fixture
def project(tmp_path):
    return InProcessProject(tmp_path)


@pytest.fixture(scope="module")
def finished_project(tmp_path_factory):
    project = InProcessProject(tmp_path_factory.mktemp("finished"))
    project.snapshot = project.run(STUDY).snapshot
    return project


def test_plain_xarray_opens_it_without_a_warning(finished_project):
    script = f"""
import sys, xarray as xr
for group in (None, "backprop"):
    print(xr.open_zarr({finished_project.snapshot!r}, group=group).load().test_error.dims)
assert not [name for name in sys.modules if name.startswith("regsweep")]
"""
    process = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True)
    assert process.stderr == ""
    assert process.stdout.splitlines() == [
        "('dataset', 'trainer', 'setting', 'trial')",
        "('dataset', 'weight_decay', 'update', 'trial')",
    ]


def test_zarr_reads_the_same_without_consolidated_metadata(finished_project):
    for group in (None, "backprop"):
        consolidated, listed = (
            xr.open_zarr(finished_project.snapshot, group=group, chunks=None, consolidated=flag)
            for flag in (True, False)
        )
        xr.testing.assert_identical(listed, consolidated)


def test_pickled_results_hold_no_file_system(finished_project):
    content = pickle.dumps(finished_project.open_results())  # a file system may hold credentials
    assert b"fsspec" not in content
    assert read_predictions(pickle.loads(content), "iris", "sbllm").is_stored.all()


def test_coordinates_describe_every_configuration(finished_project):
    results = finished_project.open_results()
    assert results.dataset.values.tolist() == ["iris", "ness(delta=2)", "ness(delta=3)"]
    np.testing.assert_array_equal(results.delta, [np.nan, 2, 3])
    np.testing.assert_array_equal(results.max_epochs.sel(trainer="sbllm"), [20, np.nan, np.nan])
    assert results.scaled_loss.sel(trainer="sbllm").values.tolist() == ["False", "True", "", "", "", ""]
    assert results.status.sel(trainer="sbllm").isel(dataset=0, trial=0).values.tolist() == [1, 1, 4, 4, 4, 4]
    assert results.status.dtype == np.int8
    assert results.status.flag_meanings == "pending ok diverged failed absent dropped"
    assert all({"long_name", "units"} <= variable.attrs.keys() for variable in results.values())
    assert results.attrs["study"]["trainers"]["sbllm"]["alpha"] == 0.004


def test_a_group_holds_the_same_results_on_named_axes(finished_project):
    root, group = (
        finished_project.open_results().sel(trainer="backprop"),
        finished_project.open_results(trainer="backprop"),
    )
    assert group.weight_decay.values.tolist() == [-1e300, -0.1, 0]
    for setting in root.setting.values:
        point = root.sel(setting=setting)
        named = group.sel(weight_decay=point.weight_decay.item(), update=point["update"].item())
        np.testing.assert_array_equal(named.fold_score, point.fold_score)
    assert finished_project.open_results(trainer="sbllm").sel(scaled_loss=True).sizes["trial"] == 3


def test_scores_are_pooled_over_folds_of_unequal_size(finished_project):
    results = finished_project.open_results(trainer="sbllm")
    assert sorted(results.fold_test_size.sel(dataset="iris", trial=0).values) == [37, 37, 38, 38]
    np.testing.assert_array_equal(results.fold_train_size[1, 0], [20, np.nan, np.nan, np.nan])
    pooled = (results.fold_score * results.fold_test_size).sum("fold") / results.fold_test_size.sum("fold")
    np.testing.assert_allclose(pooled, results.test_error, rtol=1e-14)


def test_divergence_is_a_result_that_is_reused(finished_project):
    diverged = finished_project.open_results(trainer="backprop").sel(weight_decay=-1e300)
    assert (diverged.status == Status.DIVERGED).all()
    assert diverged.test_error.isnull().all()
    assert diverged.fold_score.isnull().all()
    assert finished_project.make_plan(STUDY).pending_count == 0


def test_scores_depend_on_neither_workers_nor_tiles(finished_project, tmp_path, monkeypatch):
    monkeypatch.setattr("regsweep_pipeline.aggregation.tiles.TILE_VALUES", 700)
    with closing(ClusterManager(workers=2)) as cluster:
        other = PipelineProject(tmp_path, cluster.connect()).run(STUDY).snapshot
    assert xr.open_zarr(other).test_error.chunks[::3] == ((1, 1, 1), (2, 1))
    for trainer in (None, "backprop"):
        xr.testing.assert_identical(
            drop_timings(open_results(other, trainer=trainer)),
            drop_timings(finished_project.open_results(trainer=trainer)),
        )


def test_the_journal_alone_opens_as_its_snapshot_does(finished_project):
    for trainer in (None, "sbllm"):
        unfinished, published = (
            finished_project.open_results(run="unfinished", trainer=trainer),
            finished_project.open_results(trainer=trainer),
        )
        xr.testing.assert_identical(unfinished.drop_attrs(deep=False), published.drop_attrs(deep=False))
        assert unfinished.attrs["study"] == published.attrs["study"]


def test_runs_are_stacked_by_value_not_by_position(project):
    study = {"trials": 1, "datasets": {"ness": {}}, "trainers": {"sbllm": {"alpha": [0.5]}}}
    project.run(study)
    project.run(study | {"trials": 2, "trainers": {"sbllm": {"alpha": [0.1, 0.5]}, "backprop": {}}})
    root = project.open_results(run="all").sel(trainer="sbllm", dataset="ness", trial=0)
    assert root.status.transpose("run", "setting").values.tolist() == [[1, 4], [1, 1]]
    assert root.test_mse[0, 0] == root.test_mse[1, 0]
    named = project.open_results(run="all", trainer="sbllm").sel(dataset="ness", trial=0)
    assert named.test_mse.sel(alpha=0.5).values.tolist() == root.test_mse[:, 0].values.tolist()
    assert named.status.sel(alpha=0.1).values.tolist() == [Status.ABSENT, Status.OK]


def test_a_label_cannot_escape_the_directory_or_shadow_a_name(project):
    labels = [
        "../../../escaped",
        "/tmp/escaped",
        "..",
        "epochs",
        "zarr.json",
        "Twin",
        "twin",
        "</script>",
        "α",
    ]
    trainers = {label: {"use": "sbllm", "hidden_units": size} for size, label in enumerate(labels, 1)}
    before = set(project.directory.iterdir())
    project.run({"trials": 1, "datasets": {"../up": {"source": "ness"}}, "trainers": trainers})
    assert set(project.directory.iterdir()) == before | {project.output_directory}
    assert sorted(path.name for path in project.output_directory.iterdir()) == ["journal", "runs"]
    root = project.open_results()
    for label in labels:
        assert project.open_results(trainer=label).test_mse.item() == root.test_mse.sel(trainer=label).item()


def test_an_axis_with_a_reserved_name_gets_an_underscore(project):
    project.write_file(
        "named.py",
        """
        from sklearn.dummy import DummyClassifier

        def make(method="a", epochs=1):
            return DummyClassifier()
        """,
    )
    trainer = {"use": "named.py:make", "method": ["a", "b"], "epochs": [1, 2]}
    project.run({"trials": 1, "datasets": {"ness": {}}, "trainers": {"named": trainer}})
    assert project.open_results(trainer="named").test_error.dims == ("dataset", "method_", "epochs_", "trial")


def test_opening_results_unpickles_and_imports_nothing_that_they_name(project, monkeypatch):
    study = {
        "datasets": {"d": {"source": "data.csv", "target": "y"}},
        "trainers": {"m": {"use": "model.py:Model"}},
    }
    snapshot = project.run(study | {"trials": 1}).snapshot
    project.write_file("model.py", "raise SystemExit('imported')")
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    assert open_results(snapshot).sweep.summary().n.item() == 1
    assert "model" not in sys.modules


def test_an_error_names_why_results_cannot_be_opened(finished_project, tmp_path):
    with pytest.raises(InputError, match="has no results"):
        open_results(tmp_path)
    with pytest.raises(InputError, match='Did you mean "sbllm"'):
        finished_project.open_results(trainer="sblm")
    with pytest.raises(InputError, match='has no run "yesterday"'):
        finished_project.open_results(run="yesterday")
    newer = tmp_path / "runs" / "20990101T000000.000000Z.zarr"
    newer.mkdir(parents=True)
    (newer / "zarr.json").write_text(json.dumps({"attributes": {"format_version": 99}}))
    with pytest.raises(InputError, match="format version 99"):
        open_results(tmp_path)
