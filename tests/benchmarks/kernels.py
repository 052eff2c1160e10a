"""Time the kernels against their peers on one core: `python -m tests.benchmarks.kernels`.

Times are the least of several runs, per epoch or per prediction. Ours are whole fits through the
trainer, set-up included; the peers get their initial weights, their tables and their compilation for free.
Where JAX is also timed under `vmap`, a network that is small enough is also timed through `fit_many`.
"""

import argparse
import os
import sys
import time
from dataclasses import replace
from statistics import geometric_mean

if __name__ == "__main__":  # before NumPy or JAX starts
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import numpy as np

from regsweep_core.linalg.products import HEIGHT, VECTORS
from regsweep_core.simd.arrays import BufferLayout, Matrix
from regsweep_core.simd.compiler import compile_inline
from regsweep_core.simd.cpu import LANES
from regsweep_core.simd.tiles import span
from tests.benchmarks import kernels_runners as runners
from tests.benchmarks.kernels_cases import list_edge_cases, list_paper_cases, sample_random_cases

CHECKED_EPOCHS = 2
PYTHON_LOOP_ROWS = 1000  # peers that loop over rows in Python are timed on this many, and scaled
WIDTH = VECTORS * LANES


def time_call(run, *arguments):
    start = time.perf_counter()
    result = run(*arguments)
    return time.perf_counter() - start, result


def time_epoch(case, runner, expected, time_budget, min_epochs=1):
    """Check a runner's result, and return its time for one epoch of one fit."""
    result = runner.outputs(runner.run(CHECKED_EPOCHS))
    # A singular system's solution is determined only to about 1e-4, along directions that hardly matter.
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-6 if case.settings.get("alpha", 1) else 1e-4)
    max_epochs = {"predict": 1, "sbllm": 100}.get(case.work, max(case.min_epochs, 10_000 // case.min_epochs))
    epochs, times, spent = min(max_epochs, max(min_epochs, case.min_epochs)), [], 0.0
    while spent < time_budget or not times:
        elapsed = time_call(runner.run, epochs)[0]
        times.append(elapsed / epochs / runner.fits)
        spent += elapsed
        epochs = min(max_epochs, max(epochs, int(epochs * time_budget / 8 / max(elapsed, 1e-6))))
    return min(times)


def measure_case(case, time_budget):
    """Seconds for each implementation that can do the case."""

    def prepare_case(case):
        data = case.generate_data()
        ours = runners.make_regsweep_runner(case, data)
        return data, ours, ours.outputs(ours.run(CHECKED_EPOCHS))

    data, ours, expected = prepare_case(case)
    min_epochs = int(
        np.clip(2e10 / case.count_operations(), 4, 20)
    )  # epochs, to spread our set-up as a real fit does
    times = {"regsweep": time_epoch(case, ours, expected, time_budget, min_epochs)}
    times["JAX"] = time_epoch(case, runners.make_jax_runner(case, data, 1), expected, time_budget)
    if case.work != "predict" and times["JAX"] < 2e-3:  # longer epochs have no overhead left to share
        fits = 32 if times["JAX"] < 1e-4 else 8
        times["JAX vmap"] = time_epoch(case, runners.make_jax_runner(case, data, fits), expected, time_budget)
        if case.trainer.can_use_lanes(case.get_params(1)):
            many = runners.make_regsweep_runner(case, data, 8)
            times["regsweep many"] = time_epoch(case, many, expected, time_budget, min_epochs)
    short = case
    if case.work == "online" and case.rows > PYTHON_LOOP_ROWS:
        short = replace(case, rows=PYTHON_LOOP_ROWS)
        data, _, expected = prepare_case(short)
    for name, make in (("NumPy", runners.make_numpy_runner), ("scikit-learn", runners.make_sklearn_runner)):
        if runner := make(short, data):
            times[name] = time_epoch(short, runner, expected, time_budget) * case.rows / short.rows
    return times


def measure_peak_rate():
    """The most multiply-adds a second that this core does, with every operand in a register."""
    import numba

    @compile_inline
    def run_multiply_adds(numbers: Matrix, iterations: int) -> None:
        rows, columns = span(0, HEIGHT), span(0, WIDTH)
        total, factor = numbers[rows, columns], numbers[0, 0]
        for _ in range(iterations):
            total = total * factor + factor
        numbers[rows, columns] = total

    run, iterations = numba.njit(lambda numbers, iterations: run_multiply_adds(numbers, iterations)), 100_000
    (numbers,) = BufferLayout((HEIGHT, WIDTH)).allocate_buffers()
    return iterations * numbers.size / min(time_call(run, numbers, iterations)[0] for _ in range(50))


def format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def print_table(title, cases, time_budget, peak):
    implementations = ["regsweep", "regsweep many", "JAX", "JAX vmap", "NumPy", "scikit-learn"]
    header = ["work", "rows × inputs × hidden × outputs", *implementations, "speed-up", "time / limit"]
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|---|---|{'--:|' * (len(header) - 2)}")
    speedups, single_speedups = [], []
    for case in cases:
        times = measure_case(case, time_budget)
        ours = min(elapsed for name, elapsed in times.items() if name.startswith("regsweep"))
        peer = min(elapsed for name, elapsed in times.items() if not name.startswith("regsweep"))
        speedups.append(peer / ours)
        single_speedups.append(peer / times["regsweep"])
        cells = [", ".join(filter(None, [case.work, case.name]))]
        cells.append(" × ".join(f"{size:,}" for size in (case.rows, case.inputs, case.hidden, case.outputs)))
        cells += [format_number(1e6 * times[name]) if name in times else "" for name in implementations]
        cells += [f"{speedups[-1]:.1f}×", f"{ours * peak / case.count_operations():.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(
        f"\nAgainst the fastest peer: geometric mean {geometric_mean(speedups):.1f}×, "
        f"minimum {min(speedups):.1f}×. Without `fit_many`: {geometric_mean(single_speedups):.1f}×, "
        f"minimum {min(single_speedups):.1f}×."
    )


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws the random shapes")
    parser.add_argument("--shapes", type=int, default=6, help="random shapes for each kind of work")
    parser.add_argument("--seconds", type=float, default=0.15, help="time budget per measurement")
    parser.add_argument("--only", default="", help="keep cases whose table, work or name has all these words")
    options = parser.parse_args(arguments)
    tables = {
        "The papers' shapes": list_paper_cases(),
        f"Random shapes, seed {options.seed}": sample_random_cases(options.seed, options.shapes),
        "Edge cases": list_edge_cases(),
    }
    peak = measure_peak_rate()
    print("Microseconds for an epoch or a prediction, on one core. The limit is the time that the method's")
    print(f"multiply-adds on dense inputs take at this core's peak of {peak / 1e9:.0f} a nanosecond.")
    for title, cases in tables.items():
        words = options.only.split()
        if cases := [c for c in cases if all(word in f"{title} {c.work} {c.name}" for word in words)]:
            print_table(title, cases, options.seconds, peak)


if __name__ == "__main__":
    main(sys.argv[1:])
