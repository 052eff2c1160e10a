import functools
import shutil

import pytest

from regsweep_pipeline.aggregation.predictions import open_predictions
from regsweep_pipeline.errors import InputError, RunError
from regsweep_pipeline.maintenance.prune import prune_runs
from regsweep_pipeline.storage.store import Store
from tests.pipeline.maintenance.interruption import run_until_change
from tests.pipeline.storage.in_process import InProcessProject, make_study

STUDIES = [make_study([1]), make_study([2]), make_study([2, 3])]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Three runs. The last reuses the trials of the second, and none of the first."""
    project = InProcessProject(tmp_path_factory.mktemp("original"))
    for study in STUDIES:
        result = project.run(study)
        result.store.write_report(result.run, "<html></html>")
    return project


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original.output_directory, tmp_path / "out")


def list_file_sizes(directory):
    return {path: path.stat().st_size for path in directory.rglob("*") if path.is_file()}


def test_only_the_named_run_is_deleted_and_a_dry_run_predicts_it(original, out):
    runs, before = Store(out).list_runs(), list_file_sizes(out)
    dry_run = prune_runs(out, runs[:1], dry_run=True)
    assert list_file_sizes(out) == before
    assert prune_runs(out, runs[:1]) == dry_run
    deleted = before.keys() - list_file_sizes(out).keys()
    assert deleted == {path for path in before if runs[0] in str(path) and path.parent.name != "journal"}
    assert dry_run.byte_count == sum(before[path] for path in deleted)
    assert original.make_plan(STUDIES[0], out=out).pending_count == 0


def test_the_journal_keeps_only_what_the_remaining_runs_use(original, out):
    prune_runs(out, Store(out).list_runs()[:2], journal=True)
    assert [original.make_plan(study, out=out).pending_count for study in STUDIES] == [2, 0, 0]
    assert open_predictions(out).is_stored.all()


def test_the_journal_keeps_what_unfinished_work_uses(original, out):
    study = make_study([1, 4])
    original.execute_trials(original.make_plan(study, out=out))
    prune_runs(out, Store(out).list_runs()[:2], journal=True)
    assert original.make_plan(study, out=out).pending_count == 0


def test_an_interruption_leaves_whole_runs_and_the_same_call_finishes(original, tmp_path):
    runs = Store(original.output_directory).list_runs()
    for change_count in range(100):
        out = shutil.copytree(original.output_directory, tmp_path / str(change_count))
        prune = functools.partial(prune_runs, out, runs[:1], journal=True)
        has_finished, store = run_until_change(prune, change_count), Store(out)
        store.read_verified_attrs(store.list_runs()[0])
        assert open_predictions(out, run=store.list_runs()[0]).is_stored.all()
        prune()
        assert store.list_names("runs") == [f"{run}.zarr" for run in runs[1:]]
        assert len(list(out.glob("journal/*.rows.npz"))) == 2
        if has_finished:
            break
    assert 5 < change_count < 99


def test_unknown_ids_the_newest_run_and_a_locked_directory_are_refused(out):
    store, before = Store(out), list_file_sizes(out)
    runs = store.list_runs()
    for names, message in (([runs[0], "../journal"], "has no run"), (runs, "newest run"), ([], "Specify")):
        with pytest.raises(InputError, match=message):
            prune_runs(out, names)
    with store.acquire_lock(), pytest.raises(RunError, match="Another run"):
        prune_runs(out, runs[:1])
    assert list_file_sizes(out) == before


def test_the_newest_run_can_be_deleted_if_it_is_damaged(out):
    runs = Store(out).list_runs()
    (out / f"runs/{runs[-1]}.zarr/zarr.json").unlink()
    prune_runs(out, runs[-1:])
    assert Store(out).list_runs() == runs[:-1]
