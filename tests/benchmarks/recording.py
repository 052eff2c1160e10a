"""The CPU time that observing dependencies adds to a sweep: `python -m tests.benchmarks.recording`."""

import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from statistics import median

from sklearn.datasets import load_iris

from regsweep_pipeline.hashing.dependencies import Dependency, RecordingOptions, find_changes
from regsweep_pipeline.hashing.recorder import DependencyRecorder
from regsweep_pipeline.hashing.user_code import resolve_reference

MODELS = """
import json, os
from pathlib import Path

from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier

def make_neighbors():
    return KNeighborsClassifier()

def make_forest():
    return RandomForestClassifier(5)

def make_configured_neighbors():
    count = json.loads(Path(__file__).with_name("count.json").read_text())
    return KNeighborsClassifier(count + int(os.getenv("EXTRA_COUNT", 0)))
"""
FIT_COUNTS = {"make_neighbors": 400, "make_forest": 80, "make_configured_neighbors": 400}  # a batch of 1 s
PAIR_COUNT = 7


def measure_cpu_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def measure_model(name, directory):
    """Return the one-time seconds, the time ratio of later batches, and the seconds of a check."""
    reference, options = (
        resolve_reference(f"models.py:{name}", directory),
        RecordingOptions(str(directory), "salt"),
    )
    inputs, labels = load_iris(return_X_y=True)
    with DependencyRecorder(reference.code) as recorder:
        make_model = reference.load_object()

    def run_batch(is_recorded, fit_count=FIT_COUNTS[name]):
        with recorder if is_recorded else nullcontext():
            for _ in range(fit_count):
                make_model().fit(inputs, labels).predict(inputs)
        if is_recorded:
            recorder.collect_dependencies(options)

    run_batch(False, 1)
    first_seconds = measure_cpu_seconds(run_batch, True, 1) - measure_cpu_seconds(run_batch, False, 1)
    ratios = [
        measure_cpu_seconds(run_batch, True) / measure_cpu_seconds(run_batch, False)
        for _ in range(PAIR_COUNT)
    ]
    dependencies = list(map(Dependency.from_json, recorder.collect_dependencies(options)))
    return first_seconds, median(ratios), measure_cpu_seconds(find_changes, dependencies, str(directory))


def main():
    with tempfile.TemporaryDirectory() as name:
        Path(name, "models.py").write_text(MODELS)
        Path(name, "count.json").write_text("5")
        for model in FIT_COUNTS:
            first_seconds, ratio, check_seconds = measure_model(model, Path(name))
            print(
                f"{model}: {ratio - 1:+.1%} per batch, {first_seconds * 1000:.0f} ms once per process, "
                f"{check_seconds * 1000:.0f} ms per plan"
            )


if __name__ == "__main__":
    main()
