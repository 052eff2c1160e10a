"""Step 0: copy the samples into blocks, and initialize z."""

import math

from regsweep_core.linalg.products import SET, multiply_matrices
from regsweep_core.linalg.vectors import compute_mean_and_std, fill_array
from regsweep_core.sbllm.sparse import index_non_modal_inputs, order_columns
from regsweep_core.sbllm.state import KernelConfig, Point, Samples
from regsweep_core.simd.activation import logistic
from regsweep_core.simd.arrays import Labels, Matrix
from regsweep_core.simd.compiler import compile_inline, compile_routine
from regsweep_core.simd.loops import vectorize_loop
from regsweep_core.simd.sampling import HIDDEN_WEIGHTS, NOISE, draw_centered
from regsweep_core.simd.tiles import Span, Tile, clip_above, clip_below

NEGATIVE_TARGET, POSITIVE_TARGET = 0.05, 0.95  # desired outputs for classes: f⁻¹ of 0 and 1 is infinite


@compile_inline
def clip_invertible(z: Tile) -> Tile:
    return clip_above(clip_below(z, 0.001), 0.999)


@vectorize_loop
def _add_activations(at: Span, noise: Matrix, nets: Matrix) -> None:
    noise[at] = clip_invertible(logistic(nets[at]) + noise[at])


@compile_inline
def _choose_target_scaling(config: KernelConfig, targets: Matrix, j: int) -> tuple[float, float]:
    """Return the mean and standard deviation that standardize output `j`: (0, 1) if it is well scaled.

    The paper does not standardize targets. But the bias penalty prevents a fit to targets far from 0, and
    the stopping thresholds are absolute.
    """
    mean, std = compute_mean_and_std(targets, j)
    is_well_scaled = abs(mean) <= 5 * std and 1e-3 <= std <= 1e9
    return (0.0, 1.0) if is_well_scaled or config.classification or config.logistic_output else (mean, std)


@compile_inline
def _copy_samples(config: KernelConfig, inputs: Matrix, targets: Matrix, samples: Samples) -> None:
    x, width = samples.x, samples.x.shape[2]
    for j in range(targets.shape[1]):
        samples.target_scaling[j, 0], samples.target_scaling[j, 1] = _choose_target_scaling(
            config, targets, j
        )
    for b in range(len(x)):
        for s in range(min(width, len(inputs) - b * width)):
            row = b * width + s
            x[b, 0, s] = 1
            for i in range(1, x.shape[1]):
                x[b, i, s] = inputs[row, int(samples.columns.source[i]) - 1]
            for j in range(targets.shape[1]):
                d = (targets[row, j] - samples.target_scaling[j, 0]) / samples.target_scaling[j, 1]
                if config.classification:
                    d = POSITIVE_TARGET if d else NEGATIVE_TARGET
                samples.d[b, j, s] = d
                samples.d_bar[b, j, s] = math.log(d / (1 - d)) if config.logistic_output else d
                samples.f2[b, j, s] = (
                    (d * (1 - d)) ** 2 if config.logistic_output and config.scaled_loss else 1
                )


@compile_routine
def initialize_fit(
    config: KernelConfig,
    inputs: Matrix,
    used: Labels,
    targets: Matrix,
    samples: Samples,
    point: Point,
    nets: Matrix,
) -> None:
    """z = g(w x) + ε, with weights uniform in ±1 and ε in ±η."""
    order_columns(inputs, used, samples.columns)
    _copy_samples(config, inputs, targets, samples)
    index_non_modal_inputs(samples.x, samples.columns)
    units, width = nets.shape
    for i in range(len(point.w1)):
        for k in range(units):
            point.w1[i, k] = draw_centered(
                config.seed, HIDDEN_WEIGHTS, int(samples.columns.source[i]) * units + k
            )
    for b in range(len(samples.x)):
        z = point.z[b][1:]
        fill_array(z.size, z, 0.0)
        for k in range(units):
            for s in range(min(width, len(inputs) - b * width)):
                z[k, s] = config.noise * draw_centered(config.seed, NOISE, k * len(inputs) + b * width + s)
        multiply_matrices(nets, point.w1.T, samples.x[b], SET)
        _add_activations(z.size, z, nets)
