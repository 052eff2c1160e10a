"""The JAX peer: a whole fit is one compiled `while_loop`, in float64, alone or under `vmap`."""

import os
from functools import partial
from types import SimpleNamespace

os.environ.setdefault("XLA_FLAGS", "--xla_cpu_prefer_vector_width=512")

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve

from tests.benchmarks import peers

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)


def get_numeric_params(params):
    """The parameters that a compiled fit takes as arguments, so that no new value compiles it again."""
    return {name: np.float64(value) for name, value in params.items() if not isinstance(value, str | bool)}


def stack_trees(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def run_online_epoch(_, net, x, t, rate, weight_decay, logistic):
    decay = 1 - rate * weight_decay / len(x)

    def step(carried, sample):
        (w1, w2, b2), squares = carried
        row, target = sample
        h = peers.apply_sigmoid(jnp, row @ w1)
        y = w2 @ h + b2
        y = peers.apply_sigmoid(jnp, y) if logistic else y
        error = target - y
        delta = rate * error * (y * (1 - y) if logistic else 1)
        back = (delta @ w2) * h * (1 - h)
        net = peers.Net(
            decay * w1 + jnp.outer(row, back), decay * w2 + jnp.outer(delta, h), decay * b2 + delta
        )
        return (net, squares + error @ error), None

    return lax.scan(step, (net, 0.0), (x, t))[0]


@partial(jax.jit, static_argnums=(4, 5, 6))
def fit_backprop(net, x, t, p, online, logistic, penalized):
    def epoch(state):
        run = run_online_epoch if online else peers.run_batch_epoch
        net, squares = run(jnp, state.net, x, t, p["learning_rate"], p["weight_decay"], logistic)
        return peers.finish_epoch(jnp, state, net, squares, t.size, p, penalized)

    return lax.while_loop(
        lambda state: ~state.done, epoch, peers.BackpropState(net, 0, np.inf, np.inf, False)
    )


BACKEND = SimpleNamespace(
    xp=jnp,
    solve=lambda a, b: cho_solve((lax.linalg.cholesky(a, symmetrize_input=False), True), b),
    gram=lambda z, weights: (z * weights).T @ z,
    grams=lambda x, slopes: lax.map(lambda slope: (x.T * slope**2) @ x, slopes.T),
    choose=lambda condition, one, other: [
        jnp.where(condition, *pair) for pair in zip(one, other, strict=True)
    ],
)


@partial(jax.jit, static_argnums=(3, 4))
def fit_sbllm(fixed, state, p, logistic, scaled=True):
    epoch = partial(peers.run_sbllm_epoch, BACKEND, fixed, p=p, logistic=logistic, scaled=scaled)
    return lax.while_loop(lambda state: ~state.done, epoch, state)


predict = jax.jit(partial(peers.predict, jnp), static_argnums=2)
