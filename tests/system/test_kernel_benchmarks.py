"""The kernels' benchmarks, tiny. JAX stays in child processes, since it objects to a later fork."""

import importlib.util
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

from regsweep_data.loading import load_dataset
from regsweep_data.resampling.seeding import derive_seed
from tests.benchmarks import reproduction, reproduction_peers
from tests.benchmarks.kernels_cases import sample_random_cases
from tests.core.examples import fit, resolve_params

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("jax"), reason="needs jax: run `make bench` once"
)


def test_every_peer_is_checked_and_timed():
    options = "--only", "Random", "--shapes", "1", "--seed", "263", "--seconds", "0.001"
    command = sys.executable, "-W", "error", "-m", "tests.benchmarks.kernels", *options
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert all(f"| {work} |" in table for work in ("online", "batch", "sbllm", "predict"))
    assert "geometric mean" in table


def test_random_shapes_follow_the_seed_and_stay_in_range():
    cases = sample_random_cases(5, 20)
    assert cases == sample_random_cases(5, 20) != sample_random_cases(6, 20)
    assert all(
        10 <= c.rows <= 100_000 and c.inputs <= 200 and c.hidden % 8 and c.outputs <= 10 for c in cases
    )


@pytest.mark.parametrize(
    ("name", "params"),
    [("backprop", {"learning_rate": 0.1, "weight_decay": 0.1}), ("sbllm", {"scaled_loss": False})],
)
def test_the_scripts_score_a_trial_as_we_do(name, params, tmp_path):
    dataset, params = (
        load_dataset({"source": "ness"}, tmp_path),
        resolve_params(name, params | {"max_epochs": 3}),
    )
    (fold,) = dataset.make_folds(0, 0)
    outputs = fit(name, fold.train, derive_seed(0, 0, 0, "fit"), **params).predictor.predict_outputs(
        fold.test.inputs
    )[0]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for fits in reproduction.PEERS.values():
            timing = pool.submit(reproduction_peers.time_task_group, fits, dataset, [params], 0, 2).result()
            assert timing.test_mse == pytest.approx([np.mean((outputs - fold.test.targets) ** 2)])
