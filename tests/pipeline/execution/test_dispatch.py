import threading
from concurrent.futures import ThreadPoolExecutor

from regsweep_pipeline.errors import RunError
from regsweep_pipeline.execution.dispatch import Dispatcher, execute_plan

STUDY = {
    "trials": 3,
    "datasets": {"table": {"source": "data.csv", "target": "y", "split": {"kind": "holdout", "test": 10}}},
    "trainers": {
        "first": {"use": "model.py:Model", "level": [1, 2]},
        "second": {"use": "model.py:Model", "level": 3},
    },
}


def test_a_group_is_computed_only_after_it_is_enabled(project):
    plan, stop = project.make_plan(STUDY), threading.Event()
    dispatcher = Dispatcher(plan, project.events.append)
    first, second = dispatcher.group_progress
    with plan.store.acquire_lock(), ThreadPoolExecutor() as pool:
        execution = pool.submit(dispatcher.run, lambda: project.client, stop, lambda: None)
        try:
            dispatcher.enable_groups([1])
            assert second.done.wait(120)
            assert (first.computed_count, second.computed_count, first.done.is_set()) == (0, 3, False)
            dispatcher.enable_groups([0])
            assert execution.result(120).computed_count == 9
        finally:
            stop.set()
    assert (first.computed_count, first.done.is_set()) == (6, True)


def test_a_cluster_error_interrupts_the_execution_with_its_message(project):
    def check_cluster():
        raise RunError("sbatch: invalid partition")

    plan = project.make_plan(STUDY)
    result = execute_plan(plan, project.client, project.events.append, threading.Event(), check_cluster)
    assert (result.error_message, result.is_interrupted) == ("sbatch: invalid partition", True)
