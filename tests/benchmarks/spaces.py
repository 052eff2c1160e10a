"""The CPU time of search spaces, functions and generators: `python -m tests.benchmarks.spaces [WORD]`.

Each case runs in a new process on one core, from its start to its report. WORD selects cases by name.
"""

import resource
import sys

from tests.benchmarks.commands import REGSWEEP, create_project, measure_command, print_rows

FILES = {"noop_py": "def call(seed, x, y=0):\n    return {'loss': 0.0}\n"}
LOG_UNIFORM = '{ distribution = "loguniform", low = 0.001, high = 100 }'
FUNCTION = '[trainers.noop]\nfunction = "noop.py:call"\n'
SVM = '[datasets.iris]\nsplit = "holdout"\n[trainers.svm]\nuse = "sklearn.svm:SVC"\n'
SAMPLED = f"C = {LOG_UNIFORM}\ngamma = {LOG_UNIFORM}\nsample_count = "
GENERATED = '[datasets.moons]\ngenerator = "sklearn.datasets:make_moons"\nnoise = 0.2\n[trainers.sbllm]\n'
MULTILABEL = """[datasets.topics]
generator = "sklearn.datasets:make_multilabel_classification"
[trainers.ridge]
use = "sklearn.linear_model:RidgeClassifier"
"""


def format_axis(name, count):
    return f"{name} = {{ start = 1, stop = {count}, step = 1 }}\n"


def format_subgrids(count):
    return SVM + format_axis("C", count) + 'settings = [{ kernel = "linear" }, { gamma = [0.1, 1] }]'


RUNS = {  # by name: the trials and the tables
    "function, 4 calls": (2, FUNCTION + format_axis("x", 2)),
    "function, 100 settings × 10,000 trials": (10_000, FUNCTION + format_axis("x", 100)),
    "function, 100,000 settings × 1 trial": (1, FUNCTION + format_axis("x", 1000) + format_axis("y", 100)),
    "sub-grids, 6 settings": (1, format_subgrids(2)),
    "sub-grids, 900 settings": (1, format_subgrids(300)),
    "random search, 5 settings": (1, SVM + SAMPLED + "5"),
    "random search, 1,000 settings": (1, SVM + SAMPLED + "1000"),
    "nested, 5 candidates": (1, SVM + SAMPLED + "5\nnested = true"),
    "nested, 200 candidates": (1, SVM + SAMPLED + "200\nnested = true"),
    "generator, 2 trials": (2, GENERATED),
    "generator, 1,000 trials": (1000, GENERATED),
    "multi-label, 2 trials": (2, MULTILABEL),
    "multi-label, 100 trials": (100, MULTILABEL),
}
PLANS = {"dry run, 1,000,000 sampled settings": (1, SVM + SAMPLED + "1000000")}
RUN_COMMAND = (*REGSWEEP, "run", "study.toml", "--out", "out", "--no-prefect", "--workers", "1")
RUN_SCRIPT = "import regsweep; regsweep.run('study.toml', 'out', workers=1, prefect=False)"


def measure_study(trial_count, tables, *command):
    """Count the command's descendants, not the whole machine, so that other jobs do not add to it."""
    with create_project(study_toml=f"trials = {trial_count}\n{tables}", **FILES) as directory:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        cost = measure_command(directory, *command)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{seconds:.1f} s, {cost.megabytes:,.0f} MB"


def iter_rows(word):
    for name, study in PLANS.items():
        if word in name:
            yield name, measure_study(*study, *RUN_COMMAND, "--dry-run"), "–"
    for name, study in RUNS.items():
        if word in name:
            yield (
                name,
                measure_study(*study, *RUN_COMMAND),
                measure_study(*study, sys.executable, "-c", RUN_SCRIPT),
            )


if __name__ == "__main__":
    print_rows(["study", "command line", "Python"], iter_rows("".join(sys.argv[1:])))
