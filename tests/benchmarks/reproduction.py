"""Time each paper's whole study against scripts, on 2 cores: `python -m tests.benchmarks.reproduction`.

Ours is one command, which runs the paper's studies on one driver as `regsweep reproduce` does, with its
kernels compiled before. The scripts run a share of the trials in two joblib processes, and are scaled up as
if perfectly balanced. They pay only for compiling, training and scoring.
"""

import argparse
import os
import re
import sys
from itertools import compress

import numpy as np
from joblib import Parallel, delayed

from regsweep_core.protocol import DataShape
from regsweep_core.registry import BUILT_IN_TRAINERS
from regsweep_pipeline.aggregation.results import open_results
from regsweep_pipeline.papers.studies import DESIGNS, read_paper_study
from regsweep_pipeline.planning.plan import make_plan
from regsweep_pipeline.planning.task_grid import build_task_grid
from regsweep_pipeline.status import Status
from tests.benchmarks.commands import create_project, measure_command, print_rows
from tests.benchmarks.reproduction_peers import fit_with_jax, fit_with_numpy, time_task_group

CORES = 2
PEERS = {"JAX": fit_with_jax, "NumPy": fit_with_numpy}
# Each study, with the trials that each peer runs. JAX needs several for `vmap`, unless there are folds.
PAPERS = {
    "Hamamoto": {"hamamoto_ness": {"JAX": 8, "NumPy": 1}, "hamamoto_8ox": {"JAX": 10, "NumPy": 1}},
    "Guijarro-Berdiñas": {"guijarro": {"JAX": 1, "NumPy": 1}},
}
QUICK_PAPERS = {
    "Hamamoto": {"hamamoto_ness": {"JAX": 2}, "hamamoto_8ox": {"JAX": 4}},
    "Guijarro-Berdiñas": {"guijarro": {"NumPy": 1}},
}
# With --quick: our trials, and the step between the peers' settings, which must cost about the same.
QUICK_TRIALS = {"hamamoto_ness": 5, "guijarro": 1}
QUICK_STRIDES = {"guijarro": 6}
RUN_PAPER = """
import pathlib, sys, regsweep
with regsweep.Driver(workers={cores}, prefect={prefect}) as driver:
    for study in map(pathlib.Path, sys.argv[1:]):
        driver.run(study, study.stem)
"""


def time_regsweep(names, prefect, trial_counts):
    """Wall seconds, and for each study trial 0's test MSE of every configuration.

    A study in `trial_counts` runs only that many trials. The rest are added at their measured mean cost.
    """
    files = {f"{name}_toml": (DESIGNS / f"{name}.toml").read_text() for name in names}
    for name in trial_counts.keys() & names:
        files[f"{name}_toml"] = re.sub(
            r"(?m)^trials = \d+", f"trials = {trial_counts[name]}", files[f"{name}_toml"]
        )
    with create_project(paper_py=RUN_PAPER.format(cores=CORES, prefect=prefect), **files) as directory:
        wall = measure_command(directory, sys.executable, "paper.py", *(f"{n}.toml" for n in names)).wall
        for name in trial_counts.keys() & names:
            study = read_paper_study(name)
            trial_seconds = make_plan(study, str(directory / name)).journal_index.seconds.sum()
            wall += (study.trials - trial_counts[name]) * trial_seconds / CORES
        results = [open_results(directory / name).isel(trial=0) for name in names]
        return wall, [each.test_mse.values[each.status.values != Status.ABSENT] for each in results]


def time_script(fits, study, trials, expected, stride):
    """Seconds for the whole study, scaled from every `stride`th setting, and which scores agree."""
    groups = build_task_grid(study).groups
    masks = [np.arange(len(group.settings))[::-1] % stride == 0 for group in groups]
    timings = Parallel(CORES, batch_size=1)(
        delayed(time_task_group)(
            fits,
            group.dataset.data,
            [s.candidates[0] for s in compress(group.settings, mask)],
            study.seed,
            trials,
        )
        for group, mask in zip(groups, masks, strict=True)
    )
    # Long fits can amplify rounding, so a few configurations may differ.
    actual = np.concatenate([timing.test_mse for timing in timings])
    equal = np.isclose(actual, expected[np.concatenate(masks)], rtol=1e-6, atol=0)
    assert equal.mean() > 0.5, f"only {equal.mean():.0%} of the scores agree"
    seconds = sum(
        timing.compiling + timing.training * study.trials / trials / mask.mean()
        for timing, mask in zip(timings, masks, strict=True)
    )
    return seconds / CORES, equal


def measure_paper(paper, quick):
    """Return a table row for each peer."""
    studies = (QUICK_PAPERS if quick else PAPERS)[paper]
    default, scores = time_regsweep(studies, True, QUICK_TRIALS if quick else {})
    ours = [default] if quick else [default, time_regsweep(studies, False, {})[0]]
    rows = []
    for peer in next(iter(studies.values())):
        seconds, agreement, shares = 0.0, [], []
        for (name, trials), expected in zip(studies.items(), scores, strict=True):
            study, stride = read_paper_study(name), QUICK_STRIDES.get(name, 1) if quick else 1
            elapsed, equal = time_script(PEERS[peer], study, trials[peer], expected, stride)
            seconds += elapsed
            agreement.extend(equal)
            shares.append(f"{trials[peer]} of {study.trials}")
        times = " / ".join(f"{each:,.0f}" for each in ours)
        speedups = " / ".join(f"{seconds / each:.1f}×" for each in ours)
        rows.append(
            [paper, times, peer, f"{seconds:,.0f}", speedups, "; ".join(shares), f"{np.mean(agreement):.0%}"]
        )
    return rows


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paper", choices=PAPERS, help="only this one")
    parser.add_argument("--quick", action="store_true", help="one peer per paper, and extrapolate both sides")
    options = parser.parse_args(arguments)
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    os.environ["PJRT_NPROC"] = "1"  # one XLA thread in each process
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    for trainer in BUILT_IN_TRAINERS.values():
        params = trainer.resolve_params({"hidden_units": 4})  # needs the kernels for lanes too
        trainer.warm_up(params, DataShape(1, 1, 1, True), lambda: None)
    ours = "regsweep, s (extrapolated)" if options.quick else "regsweep / with `--no-prefect`, s"
    headings = ["paper", ours, "peer", "peer, s", "speed-up", "peer's trials timed", "scores equal to 1e-6"]
    papers = [options.paper] if options.paper else PAPERS
    print_rows(headings, (row for paper in papers for row in measure_paper(paper, options.quick)))


if __name__ == "__main__":
    main(sys.argv[1:])
