"""Back-propagation of several small networks at once, with one fit in each lane of a vector.

A small network's step is a chain of dependent operations on half-empty vectors. Here every array has the
lane as its last axis, and no operation combines two lanes, so a fit's result is independent of the others.
"""

from typing import Annotated, NamedTuple

from regsweep_core.backprop.common import (
    KernelConfig,
    Samples,
    compute_output_errors,
    export_weights,
    finish_epoch,
    initialize_fit,
)
from regsweep_core.inference import apply_logistic
from regsweep_core.protocol import FloatArray
from regsweep_core.simd.arrays import Blocks, Matrix, Vector
from regsweep_core.simd.compiler import Kernel, compile_inline
from regsweep_core.simd.cpu import LANES
from regsweep_core.simd.loops import iterate_spans
from regsweep_core.simd.reductions import sum_columns
from regsweep_core.simd.tiles import Span, Tile, as_tile, span, zeros_like
from regsweep_core.training import FitState
from regsweep_core.weights import Weights


class LaneWeights(NamedTuple):
    """`Weights` without padding, and with the lane as a further axis."""

    hidden: Blocks
    output: Blocks
    bias: Matrix


class Workspace(NamedTuple):
    x: Blocks  # rows × (1 + inputs) × lanes
    t: Blocks  # rows × outputs × lanes
    rate: Vector  # η
    decay: Vector  # the factor that a step applies to the weights
    h: Matrix  # the current row's hidden net inputs, and then their outputs
    output_steps: Matrix  # the current row's -η ∂E/∂(net input)
    squared_error: Vector  # of the current epoch
    squared_norm: Vector  # Σ w²


def get_shapes(rows: int, inputs: int, units: int, outputs: int) -> list[tuple[int, ...]]:
    """Return the shapes of the `Workspace` fields, and of two `LaneWeights`."""
    workspace = [(rows, 1 + inputs), (rows, outputs), (), (), (units,), (outputs,), (), ()]
    weights = [(1 + inputs, units), (outputs, units), (outputs,)]
    return [(*shape, LANES) for shape in (*workspace, *weights, *weights)]


@iterate_spans(4, 1)
def _compute_net_inputs(k: Span, hidden: Blocks, x: Matrix, h: Matrix) -> None:
    lanes = span(0, LANES)
    net = x[0, lanes] * hidden[0][k, lanes]
    for i in range(1, len(x)):
        net += x[i, lanes] * hidden[i][k, lanes]
    h[k, lanes] = net


@iterate_spans(3, 2, 1)
def _step_outputs(
    j: Span,
    weights: LaneWeights,
    out: Matrix,
    decay: Tile,
    t: Matrix,
    workspace: Workspace,
    classes: bool,
) -> None:
    """Compute the steps of outputs `j`, and add their biases' steps to `out`."""
    lanes = span(0, LANES)
    net = weights.bias[j, lanes]
    for k in range(len(workspace.h)):
        net += workspace.h[k, lanes] * weights.output[:, k][j, lanes]
    error, delta = compute_output_errors(net, t[j, lanes], classes, 1.0)
    step = workspace.rate[lanes] * delta
    workspace.output_steps[j, lanes] = step
    out[j, lanes] = decay * out[j, lanes] + step
    workspace.squared_error[lanes] += sum_columns(error * error)


@compile_inline
def _backpropagate_units(k: Span, output: Blocks, out: Blocks, decay: Tile, workspace: Workspace) -> Tile:
    """Add the steps of hidden units k's output weights to `out`, and return those units' own steps δ."""
    lanes = span(0, LANES)
    h = workspace.h[k, lanes]
    backpropagated = zeros_like(h)
    for j in range(len(output)):
        step = workspace.output_steps[j, lanes]
        backpropagated += step * output[j][k, lanes]
        out[j][k, lanes] = step * h + decay * out[j][k, lanes]
    return backpropagated * (h - h * h)


@iterate_spans(4, 1)
def _apply_step(
    k: Span, weights: LaneWeights, decay: Tile, x: Matrix, x_next: Matrix, workspace: Workspace
) -> None:
    """Step the weights of hidden units k, and in the same pass find their net inputs for the next row."""
    lanes = span(0, LANES)
    delta = _backpropagate_units(k, weights.output, weights.output, decay, workspace)
    net = zeros_like(delta)
    for i in range(len(x)):
        weight = x[i, lanes] * delta + decay * weights.hidden[i][k, lanes]
        weights.hidden[i][k, lanes] = weight
        net += x_next[i, lanes] * weight
    workspace.h[k, lanes] = net


@iterate_spans(4, 1)
def _accumulate_step(k: Span, output: Blocks, steps: LaneWeights, x: Matrix, workspace: Workspace) -> None:
    lanes = span(0, LANES)
    delta = _backpropagate_units(k, output, steps.output, as_tile(1.0), workspace)
    for i in range(len(x)):
        steps.hidden[i][k, lanes] += x[i, lanes] * delta


@iterate_spans(LANES)
def _apply_batch_step(at: Span, weights: FloatArray, steps: FloatArray, decay: Tile) -> None:
    weights[at] = decay * weights[at] + steps[at]
    steps[at] = 0.0


@compile_inline
def _sum_squares(weights: FloatArray) -> Tile:
    total = zeros_like(weights[span(0, LANES)])
    for at in range(0, weights.size, LANES):
        total += weights[span(at, LANES)] * weights[span(at, LANES)]
    return total


@compile_inline
def _run_epoch(
    weights: LaneWeights, batch_steps: LaneWeights, workspace: Workspace, online: bool, classes: bool
) -> None:
    """Step the weights on every row if `online`. Otherwise sum the steps, and apply them at the end."""
    lanes, (units, outputs) = span(0, LANES), (len(workspace.h), len(weights.output))
    x, h, decay = workspace.x, workspace.h, workspace.decay[lanes]
    bias_out, bias_decay = (weights.bias, decay) if online else (batch_steps.bias, zeros_like(decay) + 1.0)
    workspace.squared_error[lanes] = 0.0
    for s in range(len(x)):
        if s == 0 or not online:
            _compute_net_inputs(units, weights.hidden, x[s], h)
        apply_logistic(h.size, h)
        _step_outputs(outputs, weights, bias_out, bias_decay, workspace.t[s], workspace, classes)
        if online:
            _apply_step(units, weights, decay, x[s], x[min(s + 1, len(x) - 1)], workspace)
        else:
            _accumulate_step(units, weights.output, batch_steps, x[s], workspace)
    hidden, output, bias = weights
    if not online:
        _apply_batch_step(hidden.size, hidden, batch_steps.hidden, decay)
        _apply_batch_step(output.size, output, batch_steps.output, decay)
        _apply_batch_step(bias.size, bias, batch_steps.bias, decay)
    workspace.squared_norm[lanes] = _sum_squares(hidden) + _sum_squares(output) + _sum_squares(bias)


@Kernel
def run_epochs(
    fits: Annotated[tuple[tuple[KernelConfig, FitState], ...], LANES],
    online: bool,
    workspace: Workspace,
    weights: LaneWeights,
    batch_steps: LaneWeights,
    curves: Matrix,
) -> int:
    """Train for an epoch per row of `curves`, or until a fit stops. Return the number of epochs.

    A lane whose fit had already stopped is idle.
    """
    target_count = len(workspace.t) * len(weights.output)
    for epoch in range(len(curves)):
        _run_epoch(weights, batch_steps, workspace, online, fits[0][0].classification)
        has_stopped = False
        for lane in range(LANES):
            config, state = fits[lane]
            if not state.stop:
                mse = curves[epoch, lane] = workspace.squared_error[lane] / target_count
                finish_epoch(config, state, mse, workspace.squared_norm[lane] / target_count)
                has_stopped |= state.stop != 0
        if has_stopped:
            return epoch + 1
    return len(curves)


@Kernel
def start_fit(
    config: KernelConfig, inputs: Matrix, targets: Matrix, samples: Samples, weights: Weights
) -> None:
    initialize_fit(config, inputs, targets, samples, samples.t, weights)


@Kernel
def export_fit(state: FitState, samples: Samples, model: Weights) -> float:
    return export_weights(state, samples, model)
