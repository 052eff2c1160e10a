"""Latency of short commands, in multiples of importing xarray and distributed."""

import itertools
import statistics
import sys

from tests.benchmarks.commands import REGSWEEP, create_project, measure_command, print_rows

TINY = "trials = 2\n[datasets.iris]\n[trainers.sbllm]\nalpha = [0, 0.004]\n"
BOTH = TINY + '[trainers.backprop]\nupdate = ["online", "batch"]\nmax_epochs = 5\n'
# On our private server, which starts sooner than the one that Prefect would start.
EMPTY_FLOW = """
from contextlib import closing
from regsweep.prefect_runtime.connection import PrefectConnection
with closing(PrefectConnection()) as connection:
    connection.start()
    with connection.connect():
        from prefect import flow
        flow(lambda: None, name="empty")()
"""


def measure_latencies(repeats=7, compile_too=True):
    numbers = itertools.count()
    with create_project(
        tiny_toml=TINY, both_toml=BOTH, wrong_toml=TINY.replace("alpha", "alpah")
    ) as directory:

        def run(study, *options, out=None, **expected):
            return measure_command(
                directory,
                *REGSWEEP,
                "run",
                study,
                "--out",
                out or f"out{next(numbers)}",
                *options,
                **expected,
            )

        run("tiny.toml", out="done")
        commands = {
            "`import xarray, distributed`": lambda: measure_command(
                directory, sys.executable, "-c", "import xarray, distributed"
            ),
            "`--help`": lambda: measure_command(directory, *REGSWEEP, "--help"),
            "an error in the study file": lambda: run("wrong.toml", status=2),
            "`--dry-run`": lambda: run("tiny.toml", "--dry-run", out="done"),
            "a re-run with nothing to do": lambda: run("tiny.toml", out="done"),
            "a tiny run, `--no-prefect`": lambda: run("tiny.toml", "--no-prefect"),
            "a tiny run": lambda: run("tiny.toml"),
            "Prefect alone: an empty flow": lambda: measure_command(
                directory, sys.executable, "-c", EMPTY_FLOW
            ),
        }
        rounds = [[command().wall for command in commands.values()] for _ in range(repeats)]
        seconds = dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))
        if compile_too:
            for name, study in (("SBLLM", "tiny.toml"), ("every kernel", "both.toml")):
                empty = {"NUMBA_CACHE_DIR": str(directory / f"cache{next(numbers)}")}
                seconds[f"a first tiny run, `--no-prefect`, compiling {name}"] = run(
                    study, "--no-prefect", env=empty
                ).wall
    unit = next(iter(seconds.values()))
    return [(name, f"{value:.2f} s", f"{value / unit:.2f}") for name, value in seconds.items()]


if __name__ == "__main__":
    print_rows(("command", "latency", "multiple"), measure_latencies())
