"""A temporary user project, run through the pipeline's stages on a real Dask cluster."""

import threading
from pathlib import Path
from textwrap import dedent

import numpy as np

from regsweep_pipeline.aggregation.layout import begin_run
from regsweep_pipeline.aggregation.results import open_results
from regsweep_pipeline.aggregation.snapshot import publish_snapshot
from regsweep_pipeline.execution.dispatch import execute_plan
from regsweep_pipeline.planning.estimate import estimate_cost
from regsweep_pipeline.planning.plan import make_plan
from regsweep_pipeline.study.schema import Study, coerce_study

# Predicts a constant that depends on its parameter, its helper and its seed, and counts its fits.
MODEL = """
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

import helper


class Model(RegressorMixin, BaseEstimator):
    def __init__(self, level=1.0, random_state=None):
        self.level = level
        self.random_state = random_state

    def fit(self, X, y):
        with Path(__file__).with_name("fits.log").open("a") as log:
            log.write(".")
        self.prediction_ = y.mean() + helper.shift(self.level) + self.random_state % 100 / 1000
        return self

    def predict(self, X):
        return np.full(len(X), self.prediction_)
"""
HELPER = "def shift(level):\n    return level\n"


def make_regression_data(seed=0, rows=30):
    """Return the inputs and target of a small regression."""
    generator = np.random.default_rng(seed)
    inputs = generator.normal(size=(rows, 2))
    return inputs, inputs @ [1.0, -2.0] + generator.normal(size=rows)


def drop_timings(results):
    """Return the variables that must not depend on how or when the trials ran."""
    return results.drop_vars("fit_seconds").drop_attrs()


class PipelineProject:
    def __init__(self, directory, client):
        self.directory, self.client = Path(directory), client
        self.output_directory = self.directory / "out"
        self.events = []
        self.write_file("model.py", MODEL)
        self.write_file("helper.py", HELPER)
        self.write_table("data.csv")

    def write_file(self, name, text):
        (self.directory / name).parent.mkdir(exist_ok=True)
        (self.directory / name).write_text(dedent(text))

    def write_table(self, name, seed=0):
        rows = np.column_stack(make_regression_data(seed))
        np.savetxt(self.directory / name, rows, "%.6f", ",", header="a,b,y", comments="")

    def load_study(self, study):
        if isinstance(study, str):
            self.write_file("study.toml", study)
            return Study.from_file(self.directory / "study.toml")
        return coerce_study({"folder": self.directory, **study})

    def make_plan(self, study, fresh=False, out=None):
        return make_plan(self.load_study(study), out or self.output_directory, fresh)

    def estimate_cost(self, study, fresh=False):
        return estimate_cost(self.make_plan(study, fresh))

    def run(self, study, fresh=False, out=None, client=None):
        plan = self.make_plan(study, fresh, out)
        with plan.store.acquire_lock():
            begin_run(plan)
            self.execution_result = execute_plan(
                plan, client or self.client, self.events.append, threading.Event()
            )
            return publish_snapshot(self.execution_result)

    def open_results(self, **options):
        return open_results(self.output_directory, **options)

    def pop_fit_count(self):
        """Count the fits of `Model` since the last call."""
        log = self.directory / "fits.log"
        count = len(log.read_text()) if log.exists() else 0
        log.unlink(missing_ok=True)
        return count
