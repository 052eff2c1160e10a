"""Some trials of one task group of a paper's study (a dataset and a trainer), as a NumPy or a JAX script."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from regsweep_data.resampling.seeding import derive_seed
from tests.benchmarks import peers, peers_numpy


@dataclass
class Timing:
    compiling: float = 0
    training: float = 0
    test_mse: list = field(default_factory=list)  # of trial 0, for each setting


def fit_with_numpy(problems, params):
    started = time.perf_counter()
    if "alpha" in params:
        nets = [
            peers.get_sbllm_network(peers_numpy.fit_sbllm(*problem, params, True)) for problem in problems
        ]
    else:
        nets = [peers_numpy.fit_backprop(*problem, params, True, True).net for problem in problems]
    return nets, 0, time.perf_counter() - started


@cache
def _compile_jax_fit(use_vmap, scaled, penalized):
    import jax

    from tests.benchmarks import peers_jax

    def fit(problem, p):
        if "alpha" in p:
            return peers.get_sbllm_network(peers_jax.fit_sbllm(*problem, p, True, scaled))
        return peers_jax.fit_backprop(*problem, p, True, True, penalized).net

    return jax.jit(jax.vmap(fit, (0, None)) if use_vmap else fit)


def fit_with_jax(problems, params):
    """Both one by one and under `vmap`, and charged only for the faster way."""
    import jax

    from tests.benchmarks import peers_jax

    numbers, timings = peers_jax.get_numeric_params(params), []
    for use_vmap in (False, True)[: len(problems)]:
        fit = _compile_jax_fit(use_vmap, params.get("scaled_loss"), params.get("weight_decay", 0) > 0)
        batches = jax.device_put([peers_jax.stack_trees(problems)] if use_vmap else problems)
        started = time.perf_counter()
        jax.block_until_ready(fit(batches[0], numbers | {"max_epochs": np.float64(1)}))
        compiled = time.perf_counter()
        nets = jax.device_get([fit(batch, numbers) for batch in batches])
        timings.append((time.perf_counter() - compiled, compiled - started))
        if not use_vmap:
            result = nets
    training, compiling = min(timings)
    return result, compiling, training


def time_task_group(fits, dataset, settings, seed, trials):
    """Time the fits and their scoring; splits and initial weights are free."""
    timing, folds = Timing(), defaultdict(list)
    for trial in range(trials):
        for number, fold in enumerate(dataset.make_folds(seed, trial)):
            folds[fold.train.inputs.shape].append((trial, derive_seed(seed, trial, number, "fit"), fold))
    for params in settings:
        first_errors = []
        for same_shape_folds in folds.values():
            if "alpha" in params:
                problems = [
                    peers.build_sbllm_problem(params, fold.train, seed, True)
                    for _, seed, fold in same_shape_folds
                ]
            else:
                problems = [
                    peers.build_backprop_problem(params, fold.train, seed)
                    for _, seed, fold in same_shape_folds
                ]
            nets, compiling, training = fits(problems, params)
            started = time.perf_counter()
            for (trial, _, fold), net in zip(same_shape_folds, nets, strict=True):
                parts = fold.train, fold.test
                errors = [peers_numpy.predict(net, part.inputs, True) - part.targets for part in parts]
                first_errors += [errors[1] ** 2] * (trial == 0)
            timing.compiling += compiling
            timing.training += training + time.perf_counter() - started
        timing.test_mse.append(np.concatenate(first_errors).mean())
    return timing
