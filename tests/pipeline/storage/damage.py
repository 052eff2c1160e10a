"""Damaging one file of a result directory, and checking what readers and the next run make of it."""

import random
import shutil
from contextlib import contextmanager

import xarray as xr

from regsweep_pipeline.aggregation.predictions import open_predictions
from regsweep_pipeline.aggregation.results import open_results
from regsweep_pipeline.errors import InputError
from regsweep_pipeline.storage.store import Store
from tests.pipeline.project import drop_timings
from tests.pipeline.storage.in_process import InProcessProject, make_model_unrepeatable, make_study

STUDY = make_study(levels=[1], store_predictions=True)
FAULTS = ("delete", "truncate", "flip")


def make_original_project(directory):
    """Two runs with different scores under the same keys. The second superseded the first with `fresh`."""
    project = InProcessProject(directory)
    make_model_unrepeatable(project)
    superseded = project.run(STUDY).results
    project.write_file("offset", "5")
    result = project.run(STUDY, fresh=True)
    assert (result.results.test_mse != superseded.test_mse).all()
    project.run_id, project.results = result.run, drop_timings(result.results)
    project.predictions = open_predictions(project.output_directory)
    return project


def damage_file(path, fault, generator):
    content = bytearray(path.read_bytes())
    if fault == "delete":
        path.unlink()
    elif fault == "truncate":
        path.write_bytes(content[: generator.randrange(len(content))])
    else:
        content[generator.randrange(len(content))] ^= 1 << generator.randrange(8)
        path.write_bytes(content)


@contextmanager
def allow_one_paragraph_error():
    try:
        yield
    except InputError as error:
        message = str(error)
    else:
        return
    assert "\n" not in message


def sample_files(out, run, generator):
    """Return the journal's files since the first run, and one of each kind in the newest snapshot."""
    first_run = Store(out).list_runs()[0]
    journal = [path for path in sorted(out.glob("journal/*.*")) if path.name > first_run]
    snapshot = out / "runs" / f"{run}.zarr"
    patterns = ("zarr.json", "*/zarr.json", "*/c.*", "model/*/c.*")
    return journal + [generator.choice(sorted(snapshot.glob(pattern))) for pattern in patterns]


def check_damaged_directory(original, out):
    with allow_one_paragraph_error():
        xr.testing.assert_identical(drop_timings(open_results(out)), original.results)
    with allow_one_paragraph_error():
        xr.testing.assert_equal(open_predictions(out), original.predictions)
    with allow_one_paragraph_error():
        unfinished = open_results(out, "unfinished").test_mse
        xr.testing.assert_equal(unfinished, original.results.test_mse.where(unfinished.notnull()))
    assert original.make_plan(STUDY, fresh=True, out=out).pending_count == 2
    result = original.run(STUDY, out=out)
    result.store.read_verified_attrs(result.run, verify_chunks=True)
    xr.testing.assert_identical(drop_timings(open_results(out)), original.results)
    xr.testing.assert_equal(open_predictions(out), original.predictions)


def check_faults(original, directory, seed, choose_faults):
    generator = random.Random(seed)
    for number, path in enumerate(sample_files(original.output_directory, original.run_id, generator)):
        for fault in choose_faults(generator):
            out = shutil.copytree(original.output_directory, directory / f"{number} {path.name} {fault}")
            damage_file(out / path.relative_to(original.output_directory), fault, generator)
            check_damaged_directory(original, out)
