"""Time and peak memory of the table reader, against pandas.read_csv: `python -m tests.benchmarks.tables`."""

import argparse
import gc
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from regsweep_data.loading import load_dataset
from regsweep_data.tables.build import read_rows
from regsweep_data.tables.options import TableOptions

READERS = {
    "pandas.read_csv": pd.read_csv,
    "read_rows": lambda path: read_rows(path, TableOptions(target="y"), Path()),
    "load_dataset": lambda path: load_dataset({"source": path, "target": "y"}, Path()),
}


def write_table(path, row_count):
    """Write six float columns, one integer column, one text column and a binary target."""
    random = np.random.default_rng(0)
    columns = {f"x{index}": random.normal(size=row_count).round(4) for index in range(6)}
    columns["count"] = random.integers(0, 100, row_count)
    columns["site"] = random.choice(["north", "south", "east"], row_count)
    pd.DataFrame(columns | {"y": random.choice(["a", "b"], row_count)}).to_csv(path, index=False)


def measure_read(reader_name, path, warmup_path):
    """Return wall seconds, CPU seconds and peak megabytes of one uncached read, after imports."""
    READERS[reader_name](warmup_path)
    gc.collect()
    baseline = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    READERS[reader_name](path)
    wall, cpu = time.perf_counter() - wall_start, time.process_time() - cpu_start
    return wall, cpu, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - baseline) / 1024


def run_benchmark(row_count, repeat_count):
    """Print medians for `row_count` rows and a tenth of them. Each read has its own process."""
    with (
        tempfile.TemporaryDirectory() as directory,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        paths = {count: Path(directory, f"{count}.csv") for count in (100, row_count // 10, row_count)}
        for count, path in paths.items():  # a child process inherits its parent's peak memory
            pool.submit(write_table, path, count).result()
        print(f"{'reader':16}{'rows':>10}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}")
        for name in READERS:
            for count in (row_count // 10, row_count):
                runs = [
                    pool.submit(measure_read, name, paths[count], paths[100]) for _ in range(repeat_count)
                ]
                wall, cpu, memory = map(statistics.median, zip(*(run.result() for run in runs), strict=True))
                print(f"{name:16}{count:10,}{wall:8.3f}{cpu:8.3f}{memory:9.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    run_benchmark(arguments.rows, arguments.repeats)
