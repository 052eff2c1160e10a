"""Batch back-propagation: a step for each epoch, w ← w - η ∂J/∂w, on all of equation (1).

Vectors run along the hidden units. A *narrow* network has too few to fill them, so there they run along the
rows instead, and the inputs and hidden outputs are held transposed.
"""

import math
from typing import NamedTuple

from regsweep_core.backprop.common import (
    KernelConfig,
    Samples,
    compute_output_errors,
    compute_penalty,
    export_weights,
    finish_epoch,
    initialize_fit,
    scale_weights,
)
from regsweep_core.backprop.rotation import count_nonzero_inputs, limit_block_rows
from regsweep_core.inference import apply_logistic
from regsweep_core.linalg.products import ADD, SET, multiply_matrices, multiply_transposed, transpose_matrix
from regsweep_core.linalg.vectors import fill_array
from regsweep_core.protocol import FloatArray
from regsweep_core.simd.arrays import (
    Blocks,
    Matrix,
    Vector,
    View,
    round_up_to_lanes,
    split_equal_blocks,
)
from regsweep_core.simd.compiler import Kernel, compile_inline
from regsweep_core.simd.cpu import LANES
from regsweep_core.simd.loops import WIDE_SPAN, iterate_spans, vectorize_loop
from regsweep_core.simd.tiles import Span, Tile
from regsweep_core.training import FitState
from regsweep_core.weights import Weights


class Workspace(NamedTuple):
    """Buffers for one block of rows, and for -∂E/∂w summed over all blocks."""

    narrow_x: Blocks  # blocks × inputs × rows; no block unless the network is narrow
    h: Matrix  # rows × hidden units, or its transpose: their outputs, and then their deltas
    output_deltas: Matrix  # outputs × rows
    mask: Vector  # ones for a block, then zeros: a slice of it masks the padding after the last row
    hidden_descent: Matrix
    output_descent: Matrix
    bias_descent: Vector


@compile_inline
def _get_block_rows(workspace: Workspace) -> int:
    return int(workspace.h.shape[1] if len(workspace.narrow_x) else len(workspace.h))


def _is_narrow(rows: int, units: int) -> bool:
    """Compare the padded sizes. By measurement, a sum across vectors costs 16 more rows, or 2 more units."""
    smaller = (round_up_to_lanes(rows) + 16) * units <= rows * (round_up_to_lanes(units) + 2)
    return smaller and units <= 40


def _choose_wide_block_rows(rows: int, inputs: int, width: int) -> int:
    """Return the number of rows per block.

    If the weights fit in the L1 cache, a block's hidden outputs are limited to 24 kB of it. Otherwise a block
    is large enough to amortize loading the weights.
    """
    max_rows = 96 if (1 + inputs) * width > 2048 else min(240, max(12, 3072 // (1 + inputs + width)))
    blocks = -(-rows // max_rows)
    min_rows = math.isqrt(5600 // width)  # measured: below this, call overhead exceeds the saving
    return min(-(-rows // blocks), max(limit_block_rows(max_rows, rows, inputs), min_rows))


def get_shapes(rows: int, inputs: int, units: int, outputs: int) -> list[tuple[int, ...]]:
    """Return the shapes of `Samples.x`, `Samples.t` (transposed and padded) and the `Workspace` fields."""
    if _is_narrow(rows, units):
        blocks, block = split_equal_blocks(rows)
        h = (units, block)
    else:
        block = _choose_wide_block_rows(rows, inputs, round_up_to_lanes(units))
        blocks, h = 0, (block, round_up_to_lanes(units))
    workspace = (
        (blocks, 1 + inputs, block),
        h,
        (outputs, round_up_to_lanes(block)),
        (2 * round_up_to_lanes(block),),
    )
    descents = Weights.get_shapes(inputs, units, outputs)
    return [(rows, 1 + inputs), (outputs, rows + round_up_to_lanes(block)), *workspace, *descents]


@vectorize_loop
def _compute_output_deltas(
    s: Span, nets: Vector, bias: float, t: Vector, mask: Vector, config: KernelConfig
) -> tuple[Tile, Tile]:
    """Replace an output's net inputs by -∂E/∂(net input). Sum the squared errors, and the deltas."""
    error, delta = compute_output_errors(nets[s] + bias, t[s], config.classification, 1.0)
    error, delta = error * mask[s], delta * mask[s]
    nets[s] = delta
    return error * error, delta


@iterate_spans(WIDE_SPAN, 2 * LANES, LANES)
def _compute_hidden_deltas(lanes: Span, units: Matrix, a: View, b: Matrix) -> None:
    """Replace hidden outputs by -∂E/∂(net input), where a @ b is -∂E/∂(output)."""
    for row in range(len(units)):
        backpropagated = a[row, 0] * b[0, lanes]
        for j in range(1, len(b)):
            backpropagated += a[row, j] * b[j, lanes]
        h = units[row, lanes]
        units[row, lanes] = backpropagated * (h - h * h)


@vectorize_loop
def _apply_gradient(at: Span, weights: FloatArray, descent: FloatArray, rate: float, decay: float) -> None:
    weights[at] = decay * weights[at] + rate * descent[at]


@compile_inline
def _compute_block_errors(
    config: KernelConfig, samples: Samples, first: int, bias: Vector, workspace: Workspace
) -> float:
    """Replace a block's net outputs by deltas, and return its squared errors."""
    deltas, block = workspace.output_deltas, _get_block_rows(workspace)
    mask, squared_error = workspace.mask[max(0, first + block - len(samples.x)) :], 0.0
    for j in range(len(deltas)):
        t = samples.t[j][first:]
        sums = _compute_output_deltas(deltas.shape[1], deltas[j], bias[j], t, mask, config)
        squared_error += sums[0]
        workspace.bias_descent[j] += sums[1]
    return squared_error


@compile_inline
def _accumulate_wide_block(
    config: KernelConfig, samples: Samples, first: int, weights: Weights, workspace: Workspace, mode: int
) -> float:
    """Propagate a block of rows forward and back, and return their squared errors."""
    last = min(first + len(workspace.h), len(samples.x))
    x = samples.x[first:last, : count_nonzero_inputs(samples.rotation, last, len(weights.hidden))]
    h, deltas = workspace.h[: len(x)], workspace.output_deltas
    multiply_matrices(h, x, weights.hidden, SET)
    apply_logistic(h.size, h)
    multiply_transposed(deltas, weights.output, h, SET)
    squared_error = _compute_block_errors(config, samples, first, weights.bias, workspace)
    multiply_matrices(workspace.output_descent, deltas[:, : len(x)], h, mode)
    _compute_hidden_deltas(h.shape[1], h, deltas.T, weights.output)
    multiply_matrices(workspace.hidden_descent[: x.shape[1]], x.T, h, mode)
    return squared_error


@compile_inline
def _accumulate_narrow_block(
    config: KernelConfig, samples: Samples, first: int, weights: Weights, workspace: Workspace, mode: int
) -> float:
    """Equivalent of `_accumulate_wide_block` with transposed operands."""
    h, deltas = workspace.h, workspace.output_deltas
    used = count_nonzero_inputs(samples.rotation, first + h.shape[1], len(weights.hidden))
    x, output = workspace.narrow_x[first // h.shape[1]][:used], weights.output[:, : len(h)]
    multiply_matrices(h, weights.hidden[:used].T, x, SET)
    apply_logistic(h.size, h)
    multiply_matrices(deltas, output, h, SET)
    squared_error = _compute_block_errors(config, samples, first, weights.bias, workspace)
    multiply_transposed(workspace.output_descent, deltas, h, mode)
    _compute_hidden_deltas(h.shape[1], h, output.T, deltas)
    multiply_transposed(workspace.hidden_descent, x, h, mode)
    return squared_error


@compile_inline
def _initialize_workspace(x: Matrix, workspace: Workspace) -> None:
    blocks, _, block = workspace.narrow_x.shape
    for s in range(block):
        workspace.mask[s] = 1
    for b in range(blocks):
        transpose_matrix(workspace.narrow_x[b], x[b * block : (b + 1) * block])


@Kernel
def run_epochs(
    config: KernelConfig,
    inputs: Matrix,
    targets: Matrix,
    samples: Samples,
    weights: Weights,
    workspace: Workspace,
    state: FitState,
    curve: Vector,
    model: Weights,
) -> float:
    if state.epochs == 0:
        initialize_fit(config, inputs, targets, samples, samples.t.T, weights)
        _initialize_workspace(samples.x, workspace)
    rate = config.learning_rate
    decay = 1 - rate * config.weight_decay
    block = _get_block_rows(workspace)
    last_block = (len(inputs) - 1) // block * block
    for epoch in range(len(curve)):
        squared_error, mode = 0.0, SET
        fill_array(workspace.bias_descent.size, workspace.bias_descent, 0.0)
        for first in range(last_block, -1, -block):  # of a rotated fit, the last block has the most inputs
            if len(workspace.narrow_x):
                squared_error += _accumulate_narrow_block(config, samples, first, weights, workspace, mode)
            else:
                squared_error += _accumulate_wide_block(config, samples, first, weights, workspace, mode)
            mode = ADD
        for j in range(len(weights.output)):
            for padding in range(config.hidden_units, weights.output.shape[1]):
                workspace.output_descent[j, padding] = 0
        _apply_gradient(weights.hidden.size, weights.hidden, workspace.hidden_descent, rate, decay)
        _apply_gradient(weights.output.size, weights.output, workspace.output_descent, rate, decay)
        _apply_gradient(weights.bias.size, weights.bias, workspace.bias_descent, rate, decay)
        curve[epoch] = squared_error / targets.size
        finish_epoch(config, state, curve[epoch], compute_penalty(config, weights) / targets.size)
        if state.stop:
            break
    scale_weights(model, weights, 1.0)
    return export_weights(state, samples, model)
