"""Random numbers inside kernels: SplitMix64, read at any position, so a draw depends on nothing else."""

import numpy as np

from regsweep_core.simd.compiler import compile_inline

# Independent streams of one seed.
HIDDEN_WEIGHTS, OUTPUT_WEIGHTS, ROW_ORDER, NOISE = range(4)


@compile_inline
def _compute_splitmix(state: np.uint64, position: int) -> np.uint64:
    bits = state + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@compile_inline
def draw_uniform(seed: int, stream: int, position: int) -> float:
    """A number in [0, 1)."""
    bits = _compute_splitmix(_compute_splitmix(np.uint64(seed), stream), position)
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@compile_inline
def draw_centered(seed: int, stream: int, position: int) -> float:
    """A number in [-1, 1)."""
    return 2 * draw_uniform(seed, stream, position) - 1
