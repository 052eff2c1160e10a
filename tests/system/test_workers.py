"""Workers that are killed, join late, differ from the driver or scale adaptively, and a lost scheduler."""

import os
import platform
import shutil
import signal
from pathlib import Path

import regsweep_core
from regsweep_pipeline.aggregation.results import open_results
from tests.benchmarks import driver as benchmark
from tests.flows.project import wait_until
from tests.system.fault_injection import is_running, kill_process_tree


def prepend_python_path(directory):
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))}


def hide_regsweep(fault_project):
    """Return an environment in which importing the pipeline fails, as where it is not installed."""
    (fault_project.server_directory / "bare").mkdir(exist_ok=True)
    (fault_project.server_directory / "bare/regsweep_pipeline.py").write_text(
        "raise ModuleNotFoundError('no regsweep here')"
    )
    return prepend_python_path(fault_project.server_directory / "bare")


def test_killed_local_runners_change_nothing(fault_project):
    fault_project.write_study(trials=20)
    fault_project.set_model_behavior(seconds=0.05)
    driver, killed = fault_project.launch_run(), set()
    for signal_number in (signal.SIGKILL, signal.SIGTERM):
        fault_project.wait_for_calls(count=len(fault_project.read_calls()) + 20)
        runner_pid = next(
            call.runner for call in reversed(fault_project.read_calls()) if call.runner not in killed
        )
        os.kill(runner_pid, signal_number)
        killed.add(runner_pid)
    assert fault_project.wait_for_run(driver)["computed"] == 200
    fault_project.check_results()


def test_killed_and_late_workers_change_nothing(fault_project):
    fault_project.write_study(trials=15)
    fault_project.set_model_behavior(seconds=0.05)
    scheduler = fault_project.start_scheduler(**hide_regsweep(fault_project))
    driver = fault_project.launch_run("--cluster", fault_project.address)
    wait_until(lambda: "waiting for workers" in fault_project.log.read_text())
    first = fault_project.start_worker()  # the only one to hold the data
    fault_project.wait_for_calls(first, count=30)
    first.kill()
    late = fault_project.start_worker("--nthreads", 2)
    assert fault_project.wait_for_run(driver)["computed"] == 150
    assert fault_project.get_worker_pids() == {first.pid, late.pid}
    fault_project.check_results()
    assert (scheduler.poll(), late.poll()) == (None, None)
    wait_until(lambda: not any(is_running(call.runner) for call in fault_project.read_calls()), 30)


def test_a_shared_cluster_drops_a_killed_drivers_work_and_runs_the_next_ones_code(fault_project):
    fault_project.set_model_behavior(faults={(2, 3): "hold the GIL"})
    fault_project.write_study(trials=4)
    fault_project.start_scheduler()
    fault_project.start_worker()
    driver = fault_project.launch_run("--cluster", fault_project.address)
    (hung_call,) = wait_until(
        lambda: [call for call in fault_project.read_calls("began") if call.trial == (2, 3)]
    )
    driver.kill()
    wait_until(lambda: not is_running(hung_call.runner), 30)

    fault_project.write_study(trials=3)
    (fault_project.directory / "jitter.py").write_text("def draw_jitter(*seed):\n    return 0.0\n")
    assert fault_project.run("--cluster", fault_project.address)["computed"] == 30
    assert (open_results(fault_project.output_directory).test_mse.std("setting") < 1e-12).all()


def test_workers_that_differ_are_refused_by_name(fault_project):
    edited, older = fault_project.server_directory / "edited", fault_project.server_directory / "older"
    shutil.copytree(Path(regsweep_core.__file__).parent, edited / "regsweep_core")
    with (edited / "regsweep_core/sklearn_adapter/trainer.py").open("a") as source:
        source.write("\nEDITED = True\n")
    (older / "scikit_learn-0.1.dist-info").mkdir(parents=True)
    (older / "scikit_learn-0.1.dist-info/METADATA").write_text("Name: scikit-learn\nVersion: 0.1\n")
    (other_python := fault_project.server_directory / "other_python").mkdir()
    (other_python / "sitecustomize.py").write_text(
        "import platform\nplatform.python_version = lambda: '3.99.0'\n"
    )
    fault_project.write_study(trials=100)
    fault_project.start_scheduler()
    fault_project.start_worker("--name", "python", **prepend_python_path(other_python))
    fault_project.start_worker("--name", "edited", **prepend_python_path(edited))
    fault_project.start_worker("--name", "older", **prepend_python_path(older))
    fault_project.start_worker("--name", "bare", **hide_regsweep(fault_project))
    fault_project.wait_for_workers(4)
    assert fault_project.run("--cluster", fault_project.address, status=1)["pending"] == 1000
    assert "Every worker was refused." in fault_project.stderr
    assert not fault_project.read_calls("began")

    valid_worker = fault_project.start_worker("--name", "valid")
    fault_project.wait_for_workers(5)
    fault_project.run("--cluster", fault_project.address)
    reasons = {line.split('"')[1]: line for line in fault_project.stderr.splitlines() if "is refused" in line}
    assert reasons.keys() == {"edited", "older", "bare", "python"}
    assert f"Python 3.99.0 and the driver runs Python {platform.python_version()}" in reasons["python"]
    assert "regsweep_core.sklearn_adapter.trainer differs" in reasons["edited"]
    assert "sklearn is 0.1 there" in reasons["older"]
    assert "no regsweep here" in reasons["bare"]
    assert fault_project.get_worker_pids() == {valid_worker.pid}
    fault_project.check_results()


def test_a_lost_scheduler_ends_the_run_and_the_next_resumes(fault_project):
    fault_project.write_study(trials=30)
    fault_project.set_model_behavior(seconds=0.05)
    scheduler = fault_project.start_scheduler()
    fault_project.start_worker()
    driver = fault_project.launch_run("--cluster", fault_project.address)
    wait_until(lambda: len(fault_project.get_stored_trials()) >= 10)
    kill_process_tree(scheduler)
    counts = fault_project.wait_for_run(driver, status=1)
    assert "The connection to the Dask scheduler was lost." in fault_project.stderr
    assert (fault_project.check_results(complete=False).status == 0).sum() == counts["pending"] > 0
    wait_until(lambda: not any(is_running(call.runner) for call in fault_project.read_calls()), 60)

    fault_project.set_model_behavior()
    assert fault_project.run()["computed"] == counts["pending"]
    fault_project.check_results()


ADAPTIVE_SCRIPT = """
import regsweep
from distributed import Client, LocalCluster

if __name__ == "__main__":
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=1, maximum=4)
        regsweep.run("study.toml", "out", cluster=client, prefect=False)
"""


def test_a_users_adaptive_cluster_grows_to_its_maximum(fault_project):
    fault_project.write_study(trials=600)
    fault_project.set_model_behavior(seconds=0.1)
    (fault_project.directory / "script.py").write_text(ADAPTIVE_SCRIPT)
    with fault_project.start_process(program=["script.py"]) as process:
        wait_until(lambda: len(fault_project.get_worker_pids()) == 4)
        fault_project.release_fits()
        assert process.wait(300) == 0, fault_project.log.read_text()
    fault_project.check_results()


def test_the_cluster_benchmark_keeps_every_worker_busy():
    measurement = benchmark.measure_cluster(worker_count=3, thread_count=2, min_seconds=3)
    assert 0.5 < measurement.busy_fraction <= 1  # one worker alone would give a third
    assert benchmark.format_row(measurement)[:3] == ["3", "6", "1 s"]
