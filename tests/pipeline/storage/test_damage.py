"""With any one file deleted or corrupt, a result is right, or is repaired, or is a one-paragraph error."""

import random
import shutil

import pytest

from regsweep_pipeline.aggregation.results import open_results
from regsweep_pipeline.storage.store import DamagedSnapshotError, Store
from tests.pipeline.storage.damage import FAULTS, STUDY, check_faults, damage_file, make_original_project


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return make_original_project(tmp_path_factory.mktemp("original"))


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original.output_directory, tmp_path / "out")


@pytest.mark.system
def test_any_one_damaged_file_gives_the_right_result_or_an_error_and_is_repaired(original, tmp_path):
    check_faults(original, tmp_path, 0, lambda generator: [generator.choice(FAULTS)])


@pytest.mark.parametrize("kind", ["fresh", "done", "generation"])
def test_losing_all_entries_of_one_kind_revives_no_superseded_score(original, out, kind):
    for path in out.glob(f"journal/*.{kind}.json"):
        path.unlink()
    assert original.make_plan(STUDY, out=out).current_snapshot
    assert original.make_plan(STUDY, fresh=True, out=out).pending_count == 2


def test_a_snapshot_without_root_metadata_is_damaged_unless_it_is_being_uploaded(original, out):
    (out / f"runs/{original.run_id}.zarr/zarr.json").unlink()
    with pytest.raises(DamagedSnapshotError, match=original.run_id):
        open_results(out)
    (out / f"runs/{original.run_id}.incomplete").touch()
    assert open_results(out).attrs["run"] < original.run_id


def test_edited_root_metadata_is_damage(original, out):
    path = out / f"runs/{original.run_id}.zarr/zarr.json"
    path.write_text(path.read_text().replace('"trials": 2', '"trials": 3', 1))
    with pytest.raises(DamagedSnapshotError):
        open_results(out)


@pytest.mark.parametrize("fault", ["delete", "flip"])
def test_a_lazy_reader_raises_on_a_chunk_that_is_damaged_later(original, out, monkeypatch, fault):
    monkeypatch.setattr("regsweep_pipeline.aggregation.results._EAGER_BYTES", 0)
    results = open_results(out)
    (chunk,) = out.glob(f"runs/{original.run_id}.zarr/test_mse/c.*")
    damage_file(chunk, fault, random.Random(0))
    with pytest.raises(DamagedSnapshotError):
        results.test_mse.load()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_damaged_report_counts_as_missing(original, out, fault):
    store = Store(out)
    store.write_report(original.run_id, "<html></html>")
    assert store.has_report(original.run_id)
    damage_file(out / f"reports/{original.run_id}.html", fault, random.Random(0))
    assert not store.has_report(original.run_id)
