"""A project whose trials run in the test's process. Storage tests need many runs, and no cluster."""

import math

import numpy as np

from regsweep_pipeline.aggregation.layout import begin_run
from regsweep_pipeline.aggregation.snapshot import publish_snapshot
from regsweep_pipeline.execution.dispatch import ExecutionResult
from regsweep_pipeline.execution.journal_buffer import JournalBuffer
from regsweep_pipeline.execution.messages import Batch, TaskSpec
from regsweep_pipeline.execution.runner_main import load_task_group
from regsweep_pipeline.hashing.importer import LocalModuleImporter
from tests.pipeline.project import PipelineProject


class InProcessProject(PipelineProject):
    """Trials record no dependencies, so a changed file that a model reads goes unnoticed."""

    def __init__(self, directory):
        super().__init__(directory, client=None)

    def run(self, study, fresh=False, out=None):
        plan = self.make_plan(study, fresh, out)
        with plan.store.acquire_lock():
            self.execute_trials(plan)
            return publish_snapshot(ExecutionResult(plan, plan.pending_count))

    def execute_trials(self, plan):
        begin_run(plan)
        buffer = JournalBuffer(plan)
        for index, group in enumerate(plan.grid.groups):
            trials, settings = np.nonzero(plan.get_pending_mask(group.configurations).T)
            if len(trials):
                spec = TaskSpec.from_task_group(group, plan.study.seed, plan.recording_options)
                batch = Batch("", settings, trials, group.columns, math.inf, None, None)
                with LocalModuleImporter(group.all_code.local):
                    loaded = load_task_group(spec, group.dataset.data, lambda: None)
                    buffer.add_records(index, loaded.run_batch(batch, [0]))
        buffer.flush()


def make_study(levels=(1, 2), trainer="model", trials=2, **options):
    """Return a study of the project's `Model`, with one setting for each of `levels`."""
    dataset = {"source": "data.csv", "target": "y", "split": {"kind": "kfold", "folds": 2}}
    trainers = {trainer: {"use": "model.py:Model", "level": list(levels)}}
    return {"trials": trials, "datasets": {"data": dataset}, "trainers": trainers, **options}


def make_model_unrepeatable(project):
    """Make scores depend on the file `offset`, which no key covers."""
    project.write_file("offset", "0")
    project.write_file(
        "helper.py",
        """
        from pathlib import Path

        def shift(level):
            return level + float(Path(__file__).with_name("offset").read_text())
        """,
    )
