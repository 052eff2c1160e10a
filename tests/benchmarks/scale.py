"""Time and the driver's memory from one million to ten million trials, and SBLLM's memory on many rows."""

import sys

from tests.benchmarks.commands import (
    NOOP_MODEL,
    REGSWEEP,
    create_project,
    make_noop_study,
    measure_command,
    print_rows,
)

# Forest's shape, with its 44 indicator columns. Memory does not depend on the values.
LARGE_FIT = """
import sys, numpy as np, regsweep
generator, rows = np.random.default_rng(0), int(sys.argv[1])
X = np.hstack([generator.normal(size=(rows, 10)), np.eye(44)[generator.integers(44, size=rows)]])
regsweep.SBLLMClassifier(hidden_units=100, max_epochs=3).fit(X, X[:, 0] > 0).predict(X)
"""


def measure_commands(settings, trials):
    run = (*REGSWEEP, "run", "study.toml", "--out", "out", "--no-prefect")
    with create_project(noop_py=NOOP_MODEL, study_toml=make_noop_study(settings, trials)) as directory:
        result = {
            "run": measure_command(directory, *run),
            "re-run with nothing to do": measure_command(directory, *run),
        }
        (directory / "study.toml").write_text(make_noop_study(settings, trials + 1))
        result["resume, with one trial of each setting to do"] = measure_command(directory, *run)
        result["summary"] = measure_command(directory, *REGSWEEP, "summary", "out")
        result["report"] = measure_command(directory, *REGSWEEP, "report", "out", "--html", "report.html")
    return result


def measure_scaling(settings=500, trials=(2000, 20_000)):
    small, large = (measure_commands(settings, count) for count in trials)
    for name in small:
        yield (
            name,
            *(f"{result[name].wall:.1f} s, {result[name].megabytes:.0f} MB" for result in (small, large)),
        )


def measure_large_fit(rows=100_000):
    with create_project() as directory:
        measure_command(directory, sys.executable, "-c", LARGE_FIT, "100")  # compiles
        return measure_command(directory, sys.executable, "-c", LARGE_FIT, str(rows)).megabytes


if __name__ == "__main__":
    print_rows(("command", "1,000,000 trials", "10,000,000 trials"), measure_scaling())
    print(f"SBLLM on 100,000 × 54 with 100 hidden units, whole process: {measure_large_fit():.0f} MB")
