"""Initialization and stopping rules of the online and batch kernels.

Both minimize J = ½ Σ (t - y)² + ½ λ Σ w², equation (1), where the weights w include the biases.
"""

import math
from typing import NamedTuple

from regsweep_core.backprop.rotation import Rotation, apply_rotation, get_rotation_shapes, invert_rotation
from regsweep_core.linalg.vectors import (
    compute_dot,
    compute_mean_and_std,
    compute_norm,
    prefetch_row,
    scale_array,
)
from regsweep_core.protocol import StopReason
from regsweep_core.simd.activation import scaled_logistic
from regsweep_core.simd.arrays import Matrix, Vector, View
from regsweep_core.simd.compiler import compile_inline, compile_routine
from regsweep_core.simd.sampling import HIDDEN_WEIGHTS, OUTPUT_WEIGHTS, ROW_ORDER, draw_centered, draw_uniform
from regsweep_core.simd.tiles import Tile
from regsweep_core.training import FitState
from regsweep_core.weights import Weights


class KernelConfig(NamedTuple):
    hidden_units: int
    weight_decay: float
    learning_rate: float
    shuffle: bool
    max_epochs: int
    mse_goal: float
    min_change: float
    classification: bool
    seed: int


class Samples(NamedTuple):
    """The training rows, in iteration order."""

    x: Matrix  # rows × inputs, after a first input of 1; may be padded
    t: Matrix  # the targets; standardized for regression
    target_scaling: Matrix  # outputs × 2: the mean and standard deviation used to standardize each
    order: Vector
    rotation: Rotation


def get_sample_shapes(rows: int, inputs: int, outputs: int) -> list[tuple[int, ...]]:
    """Return the shapes of the arrays that follow `x` and `t` in `Samples`."""
    return [(outputs, 2), (rows,), *get_rotation_shapes(rows, inputs)]


@compile_routine
def initialize_fit(
    config: KernelConfig, inputs: Matrix, targets: Matrix, samples: Samples, t: View, weights: Weights
) -> None:
    """Shuffle the rows, and draw initial weights from ±0.5. `t` is `samples.t` as rows × outputs."""
    x, _, target_scaling, order, rotation = samples
    for s in range(len(inputs)):  # Fisher-Yates shuffle
        swap_index = int(draw_uniform(config.seed, ROW_ORDER, s) * (s + 1)) if config.shuffle else s
        order[s] = order[swap_index]
        order[swap_index] = s
    for s in range(len(inputs)):
        x[s, 0] = 1
        row = int(order[s])
        prefetch_row(inputs, int(order[min(s + 4, len(inputs) - 1)]))
        for i in range(inputs.shape[1]):
            x[s, 1 + i] = inputs[row, i]
    for j in range(len(target_scaling)):
        mean, std = (0.0, 1.0) if config.classification else compute_mean_and_std(targets, j)
        target_scaling[j, 0], target_scaling[j, 1] = mean, std
        for s in range(len(inputs)):
            t[s, j] = (targets[int(order[s]), j] - mean) / std

    m = config.hidden_units
    for i in range(len(weights.hidden)):
        for k in range(m):
            weights.hidden[i, k] = 0.5 * draw_centered(config.seed, HIDDEN_WEIGHTS, i * m + k)
    for j in range(len(target_scaling)):
        weights.bias[j] = 0.5 * draw_centered(config.seed, OUTPUT_WEIGHTS, j * (m + 1))
        for k in range(m):
            weights.output[j, k] = 0.5 * draw_centered(config.seed, OUTPUT_WEIGHTS, j * (m + 1) + 1 + k)
    apply_rotation(rotation, x, weights.hidden, len(inputs))


@compile_inline
def compute_output_errors(net: Tile, t: Tile, classification: bool, scale: float) -> tuple[Tile, Tile]:
    """Return t - y and -∂E/∂(net input), for outputs whose net inputs are `scale` times `net`."""
    if classification:
        y = scaled_logistic(net, scale)
        return t - y, (t - y) * (y - y * y)
    error = t - scale * net
    return error, error


@compile_inline
def compute_penalty(config: KernelConfig, weights: Weights) -> float:
    """Return Σ w², or 0 if the stopping rules do not need it."""
    if config.weight_decay <= 0:
        return 0.0
    hidden, output, bias = weights
    return compute_dot(hidden, hidden) + compute_dot(output, output) + compute_dot(bias, bias)


@compile_inline
def finish_epoch(config: KernelConfig, state: FitState, mse: float, penalty: float) -> None:
    """Increment the epoch count and apply the stopping rules. `penalty` is Σ w², scaled like the MSE."""
    cost = mse + config.weight_decay * penalty if config.weight_decay > 0 else mse  # J, scaled alike
    state.epochs += 1
    if state.epochs == 1:
        state.first_mse, state.mse = mse, math.inf
    # Under weight decay the MSE can be stationary while J still decreases, so J must converge too.
    has_converged = abs(mse - state.mse) < config.min_change and (
        config.weight_decay <= 0 or abs(cost - state.cost) < config.min_change
    )
    state.mse, state.cost = mse, cost
    if not mse < math.inf:
        state.stop = StopReason.DIVERGED.value
    elif mse < config.mse_goal:
        state.stop = StopReason.GOAL.value
    elif has_converged:
        state.stop = StopReason.FLAT.value
    elif state.epochs == config.max_epochs:
        state.stop = StopReason.MAX_EPOCHS.value
    if state.stop and mse > 10 * state.first_mse:
        state.stop = StopReason.DIVERGED.value


@compile_inline
def export_weights(state: FitState, samples: Samples, model: Weights) -> float:
    """Undo the rotation and target scaling in `model`. Return its norm before that."""
    target_scaling = samples.target_scaling
    weight_norm = compute_norm(model.hidden, model.output, model.bias)
    if state.stop and not weight_norm < math.inf:
        state.stop = StopReason.DIVERGED.value
    invert_rotation(samples.rotation, model.hidden)
    for j in range(len(target_scaling)):
        scale_array(model.output.shape[1], model.output[j], model.output[j], target_scaling[j, 1])
        model.bias[j] = model.bias[j] * target_scaling[j, 1] + target_scaling[j, 0]
    return weight_norm


@compile_inline
def scale_weights(out: Weights, weights: Weights, factor: float) -> None:
    scale_array(out.hidden.size, out.hidden, weights.hidden, factor)
    scale_array(out.output.size, out.output, weights.output, factor)
    scale_array(out.bias.size, out.bias, weights.bias, factor)
