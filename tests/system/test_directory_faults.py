"""A fault in the result directory gives a correct result or a one-paragraph error, and loses nothing."""

import json
import random

import pytest

from regsweep_pipeline.storage.store import Store
from tests.flows.project import wait_until
from tests.pipeline.storage.damage import FAULTS, check_faults, damage_file, make_original_project
from tests.system.fault_injection import read_files, require_programs


def run_and_read_error(fault_project, status, **popen_options):
    """Run the study, and return the one paragraph that it ends with."""
    assert fault_project.run(status=status, **popen_options) is None
    (paragraph,) = (
        line
        for line in fault_project.stderr.splitlines()
        if not line.startswith(("study: ", "Preprocessing: "))
    )
    return paragraph


def test_a_second_run_on_the_directory_is_refused_and_the_first_completes(fault_project):
    fault_project.set_model_behavior(faults={(3, 1): "wait"})
    first, log = fault_project.launch_run(), fault_project.log
    fault_project.wait_for_calls()
    assert run_and_read_error(fault_project, 1).startswith(
        f"Another run is writing to {fault_project.output_directory}."
    )
    fault_project.log = log
    fault_project.release_fits()
    assert fault_project.wait_for_run(first)["computed"] == len(fault_project.read_calls()) == 30
    fault_project.check_results()


@require_programs("unshare", "nsenter")
def test_a_full_disk_stops_the_run_and_the_next_resumes(fault_project):
    fault_project.write_study(trials=60)
    fault_project.set_model_behavior(seconds=0.05)
    disk = fault_project.enter_mount_namespace("mkdir disk; mount -t tmpfs -o size=4m none disk") / "disk"
    fault_project.output_directory = fault_project.directory / "disk/out"
    driver = fault_project.launch_run()
    wait_until(lambda: list(disk.glob("out/journal/*.rows.npz")))
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(5 << 20))
    assert fault_project.wait_for_run(driver, status=1) is None
    assert fault_project.stderr.splitlines()[-1].startswith(
        f"Cannot write to {fault_project.output_directory}: No space left on device."
    )
    assert len(fault_project.read_calls()) < 600

    fault_project.environment["TMPDIR"] = str(fault_project.directory / "disk")
    assert "No space left on device" in run_and_read_error(fault_project, 1)
    (disk / "filler").unlink()
    fault_project.set_model_behavior()
    counts = fault_project.run()
    assert 0 < counts["reused"] < 600
    fault_project.output_directory = disk / "out"
    fault_project.check_results()


@require_programs("unshare", "nsenter")
def test_a_read_only_directory_can_be_read_and_refuses_new_work(fault_project):
    fault_project.run()
    fault_project.clear_calls()
    fault_project.enter_mount_namespace("mount --bind -o ro out out")
    assert fault_project.run()["reused"] == 30
    assert fault_project.run_command("summary", "out").returncode == 0
    fault_project.write_study(trials=4)
    assert run_and_read_error(fault_project, 1).startswith(
        f"Cannot write to {fault_project.output_directory}: Read-only file system."
    )
    assert not fault_project.read_calls()


def test_damaged_journal_files_cost_only_their_own_trials(fault_project):
    fault_project.write_study(trials=16)
    fault_project.set_model_behavior(seconds=0.05)
    fault_project.run()
    truncated, flipped, _, *_ = sorted(fault_project.output_directory.glob("journal/*.rows.npz"))
    truncated.write_bytes(truncated.read_bytes()[:-1])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    kept, before = fault_project.get_stored_trials(), read_files(fault_project.output_directory)
    assert 0 < len(kept) < 160

    fault_project.set_model_behavior()
    fault_project.clear_calls()
    assert fault_project.run()["computed"] == len(fault_project.read_calls()) == 160 - len(kept)
    assert truncated.name in fault_project.stderr
    assert flipped.name in fault_project.stderr
    assert before.items() <= read_files(fault_project.output_directory).items()
    fault_project.check_results()


@pytest.mark.parametrize(("name", "fault"), [("zarr.json", "delete"), ("test_mse/c.*", "flip")])
def test_a_damaged_snapshot_is_an_error_until_the_next_run_replaces_it(fault_project, name, fault):
    fault_project.run()
    (file,) = fault_project.output_directory.glob(f"runs/*/{name}")
    damage_file(file, fault, random.Random(0))
    process = fault_project.run_command("summary", "out")
    (paragraph,) = process.stderr.splitlines()
    assert (process.returncode, "is damaged, or was copied in part" in paragraph) == (2, True)
    assert fault_project.run("--diff")["computed"] == 0
    fault_project.check_results()


def test_every_fault_in_every_kind_of_file_is_detected_and_repaired(tmp_path):
    (tmp_path / "original").mkdir()
    check_faults(make_original_project(tmp_path / "original"), tmp_path, 1, lambda _: FAULTS)


def test_foreign_files_are_not_modified(fault_project):
    for name in ("notes.txt", "figures/one.png", "runs/monday.csv"):
        (fault_project.output_directory / name).parent.mkdir(exist_ok=True)
        (fault_project.output_directory / name).write_text(name)
    before = read_files(fault_project.output_directory)
    assert 'has a "runs" that regsweep did not write' in run_and_read_error(fault_project, 2)
    assert read_files(fault_project.output_directory) == before

    (fault_project.output_directory / "runs").rename(fault_project.output_directory / "my runs")
    before = read_files(fault_project.output_directory)
    fault_project.run()
    for name in ("journal/notes.rows.npz", "runs/.DS_Store", "runs/zzz.zarr", "reports/mine.html"):
        (fault_project.output_directory / name).write_text(name)
        before[fault_project.output_directory / name] = name.encode()
    fault_project.write_study(trials=4)
    assert fault_project.run()["computed"] == 10
    assert before.items() <= read_files(fault_project.output_directory).items()
    assert (
        len([fault_project.check_results(run) for run in Store(fault_project.output_directory).list_runs()])
        == 2
    )


def test_a_directory_of_a_newer_format_is_refused_and_not_modified(fault_project):
    (fault_project.output_directory / "journal").mkdir(parents=True)
    (fault_project.output_directory / "journal/format.json").write_text(json.dumps({"format_version": 99}))
    before = read_files(fault_project.output_directory)
    assert "has format version 99" in run_and_read_error(fault_project, 2)
    process = fault_project.run_command("summary", "out")
    assert (process.returncode, "Upgrade regsweep" in process.stderr) == (2, True)
    assert read_files(fault_project.output_directory) == before
