"""Three chaotic series.

Chaos amplifies rounding errors, so these use only + − × ÷ in a fixed order, which IEEE 754 makes portable.
"""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

State = tuple[float, float, float]


def generate_henon() -> Iterator[float]:
    """Yield x of x′ = 1 − 1.4 x² + y, y′ = 0.3 x, from the origin."""
    x = y = 0.0
    while True:
        yield x
        x, y = 1 - 1.4 * x * x + y, 0.3 * x


def generate_lorenz() -> Iterator[float]:
    """Yield x of the Lorenz system (10, 28, 8/3) from (1, 1, 1), by Runge-Kutta steps of 0.1."""
    step = 0.1

    def compute_slope(offset: float, direction: State) -> State:
        u, v, w = x + offset * direction[0], y + offset * direction[1], z + offset * direction[2]
        return 10 * (v - u), u * (28 - w) - v, u * v - 8 / 3 * w

    x = y = z = 1.0
    while True:
        yield x
        k1 = compute_slope(0, (0, 0, 0))
        k2 = compute_slope(step / 2, k1)
        k3 = compute_slope(step / 2, k2)
        k4 = compute_slope(step, k3)
        x, y, z = (
            value + step / 6 * (a + 2 * b + 2 * c + d)
            for value, a, b, c, d in zip((x, y, z), k1, k2, k3, k4, strict=True)
        )


def generate_mackey_glass() -> Iterator[float]:
    """Yield every 6th time unit of dx/dt = 0.2 x(t−30) / (1 + x(t−30)¹⁰) − 0.1 x, from a history of 0.9."""
    step, delay, stride = 0.01, 3000, 600
    # The delayed term is held over a step, so the equation is linear and Runge-Kutta 4 is one multiplication.
    z = 0.1 * step
    gain = step * (1 - z / 2 + z * z / 6 - z * z * z / 24)
    decay = 1 - 0.1 * gain

    def advance_state(x: float, forcing: float) -> float:
        return decay * x + forcing

    history = np.full(delay + 1, 0.9)
    while True:
        yield from history[:delay:stride].tolist()
        square = history * history
        fourth = square * square
        forcings: list[float] = (gain * 0.2 * history / (1 + fourth * fourth * square))[:delay].tolist()
        states: Iterator[float] = accumulate(forcings, advance_state, initial=float(history[-1]))
        history = np.fromiter(states, float)
