"""Whatever was edited, run and interrupted before, finishing a study gives what a run from scratch gives."""

import tempfile
import threading

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from regsweep_pipeline.aggregation.layout import begin_run
from regsweep_pipeline.aggregation.snapshot import publish_snapshot
from regsweep_pipeline.execution import dispatch
from regsweep_pipeline.status import Status
from tests.pipeline.project import PipelineProject, drop_timings

EDITS = st.fixed_dictionaries(
    {},
    optional={
        "trials": st.integers(1, 6),
        "levels": st.lists(st.sampled_from([0, 0.3, 1, 1.0, 2.5]), min_size=1, max_size=4),
        "label": st.sampled_from(["a", "b"]),
        "folds": st.sampled_from([2, 3]),
        "data": st.integers(0, 1),
        "helper": st.integers(1, 2),
    },
)
# The number of batches that finish before the run is stopped, and whether it publishes a snapshot.
INTERRUPTIONS = st.none() | st.tuples(st.integers(0, 3), st.booleans())
STEPS = st.lists(st.tuples(EDITS, st.booleans(), INTERRUPTIONS), min_size=2, max_size=3)


def apply_state(project, state):
    project.write_table("data.csv", seed=state["data"])
    project.write_file("helper.py", f"def shift(level):\n    return level * {state['helper']}\n")
    dataset = {"source": "data.csv", "target": "y", "split": {"kind": "kfold", "folds": state["folds"]}}
    trainer = {"use": "model.py:Model", "level": state["levels"]}
    return {"trials": state["trials"], "datasets": {"mine": dataset}, "trainers": {state["label"]: trainer}}


def run_and_interrupt(project, study, fresh, batch_count, publishes):
    plan, stop = project.make_plan(study, fresh), threading.Event()
    completed_counts = set()

    def handle_event(event):
        completed_counts.add(getattr(event, "completed_count", 0))
        if len(completed_counts) > batch_count:
            stop.set()

    with plan.store.acquire_lock():
        begin_run(plan)
        execution = dispatch.execute_plan(plan, project.client, handle_event, stop)
        if publishes:
            result = publish_snapshot(execution)
            assert int((project.open_results().status == Status.PENDING).sum()) == result.pending
    assert project.make_plan(study).pending_count == plan.pending_count - execution.computed_count
    if execution.is_interrupted and fresh:  # the same command resumes
        assert project.make_plan(study, fresh).pending_count == plan.pending_count - execution.computed_count


def check_sequence(client, steps):
    state = {"trials": 4, "levels": [0.3, 1.0], "label": "a", "folds": 2, "data": 0, "helper": 1}
    with tempfile.TemporaryDirectory() as directory:
        project = PipelineProject(directory, client)
        for edit, fresh, interruption in steps:
            state |= edit
            study = apply_state(project, state)
            if interruption is None:
                project.run(study, fresh)
            else:
                run_and_interrupt(project, study, fresh, *interruption)
        project.pop_fit_count()
        expected = project.estimate_cost(study)
        result = project.run(study)
        assert result.computed == expected.new + sum(expected.stale.values())
        assert project.pop_fit_count() == result.computed * state["folds"]
        scratch = xr.load_dataset(project.run(study, out=project.directory / "scratch").snapshot)
        xr.testing.assert_identical(drop_timings(project.open_results()), drop_timings(scratch))
        assert np.all(scratch.status == Status.OK)


@pytest.mark.system
def test_any_history_ends_with_the_results_of_a_run_from_scratch(client, monkeypatch):
    monkeypatch.setattr(dispatch, "_PROGRESS_INTERVAL", 0.001)  # a chance to stop after every batch

    @settings(max_examples=6)
    @given(STEPS)
    def check_steps(steps):
        check_sequence(client, steps)

    check_steps()
