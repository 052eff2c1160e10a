"""Online back-propagation: a step for each row, which carries λ/N of the weight decay.

A step is w ← (1 - η λ/N) w - η ∂E/∂w, where E is the row's share of equation (1). Two rearrangements make it
fast, and change only the rounding:

- The true weights are `state.scale` times the stored ones, so the decay costs one product, not one each.
- A step on row x adds x δ to the hidden weights, and so (x′ · x) δ to the net inputs of a later row x′. The
  steps of a block of rows are therefore kept pending, and reach the weights together as a matrix product.
"""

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
from regsweep_core.linalg.products import ADD, SET, multiply_matrices, multiply_transposed
from regsweep_core.linalg.vectors import prefetch_row, scale_array
from regsweep_core.simd.activation import scaled_logistic
from regsweep_core.simd.arrays import Matrix, Vector, round_up_to_lanes
from regsweep_core.simd.compiler import Kernel, compile_inline
from regsweep_core.simd.cpu import LANES
from regsweep_core.simd.loops import WIDE_SPAN, iterate_spans, vectorize_loop
from regsweep_core.simd.reductions import multiply_row_pairs, sum_vectors
from regsweep_core.simd.tiles import Span, Tile, get_span_start, span, zeros_like
from regsweep_core.training import FitState
from regsweep_core.weights import Weights


class Workspace(NamedTuple):
    h: Matrix  # one row: the current sample's hidden outputs
    mask: Vector  # 1 for a hidden unit, 0 for padding
    output_steps: Matrix  # -η ∂E/∂(net input), in stored units; and that times the weights' scale
    slots: Matrix  # for each row of a block: the next row's net inputs, and then its own pending δ
    inner_products: Matrix  # for each row: the next row's inner products with the rows of this block


def get_shapes(rows: int, inputs: int, units: int, outputs: int) -> list[tuple[int, ...]]:
    """Return the shapes of `Samples.x` (with its first row repeated last), `Samples.t` and `Workspace`."""
    width = round_up_to_lanes(units)
    # With few inputs immediate updates are faster, up to more inputs where a vector takes fewer units.
    # The weights, or a block's slots, should fit the L1 cache.
    is_immediate = inputs < 6 or (inputs <= 16 and inputs * width <= 2048 and (LANES == 4 or width >= 128))
    max_block = min(3 * LANES, max(2 * LANES, inputs // 2))
    block = 0 if is_immediate else min(max_block, max(8, 3072 // width, min(12, inputs // 4)))
    block = limit_block_rows(block, rows, inputs)
    workspace = (1, width), (width,), (2, outputs), (block, width), (rows, block)
    return [(rows + 1, round_up_to_lanes(1 + inputs)), (rows, outputs), *workspace]


@compile_inline
def _compute_output_nets(j: Span, weights: Weights, h: Matrix) -> Tile:
    lanes = span(0, LANES)
    total, widest = (
        zeros_like(multiply_row_pairs(h[lanes], weights.output[j, lanes])),
        h.size // WIDE_SPAN * WIDE_SPAN,
    )
    for k in range(0, widest, WIDE_SPAN):
        total += multiply_row_pairs(h[span(k, WIDE_SPAN)], weights.output[j, span(k, WIDE_SPAN)])
    for k in range(widest, h.size, LANES):
        total += multiply_row_pairs(h[span(k, LANES)], weights.output[j, span(k, LANES)])
    return sum_vectors(total) + weights.bias[j]


@iterate_spans(4, 3, 2, 1)
def _step_outputs(
    j: Span,
    config: KernelConfig,
    t: Vector,
    weights: Weights,
    workspace: Workspace,
    old_scale: float,
    new_scale: float,
) -> tuple[Tile]:
    """Compute the steps of outputs `j` as the weights' scale changes, and sum the squared errors."""
    error, delta = compute_output_errors(
        _compute_output_nets(j, weights, workspace.h), t[j], config.classification, old_scale
    )
    rate = config.learning_rate / new_scale
    workspace.output_steps[0, j], workspace.output_steps[1, j] = rate * delta, rate * old_scale * delta
    weights.bias[j] += rate * delta
    return (error * error,)


@compile_inline
def _backpropagate_units(k: Span, output: Matrix, workspace: Workspace) -> Tile:
    """Step the output weights of hidden units k, and return those units' own steps δ."""
    h, steps = workspace.h[k], workspace.output_steps
    weight = output[0, k]
    backpropagated = steps[1, 0] * weight
    output[0, k] = weight + steps[0, 0] * h
    for j in range(1, len(output)):
        weight = output[j, k]
        backpropagated += steps[1, j] * weight
        output[j, k] = weight + steps[0, j] * h
    return backpropagated * (h - h * h)


@vectorize_loop
def _apply_step(k: Span, weights: Weights, workspace: Workspace, x: Vector, x_next: Vector) -> None:
    """Step the weights of hidden units k, and in the same pass find their net inputs for the next row."""
    hidden, delta = weights.hidden, _backpropagate_units(k, weights.output, workspace)
    net = hidden[0, k] + delta
    hidden[0, k] = net
    for i in range(1, len(hidden)):
        weight = hidden[i, k] + x[i] * delta
        hidden[i, k] = weight
        net += x_next[i] * weight
    workspace.h[k] = net


@vectorize_loop
def _enqueue_step(k: Span, output: Matrix, workspace: Workspace, index: int, inner_products: Vector) -> None:
    """Deferred `_apply_step`: append the step of the row at `index` in its block to the pending steps."""
    net = workspace.slots[index, k]
    for earlier in range(index):
        net += inner_products[earlier] * workspace.slots[earlier, k]
    delta = _backpropagate_units(k, output, workspace)
    workspace.slots[index, k] = delta
    workspace.h[k] = net + inner_products[index] * delta


@vectorize_loop
def _activate_hidden(k: Span, workspace: Workspace, scale: float, units: int) -> None:
    h = scaled_logistic(workspace.h[k], scale)
    workspace.h[k] = h * workspace.mask[k] if get_span_start(k) + WIDE_SPAN > units else h


@compile_inline
def _flush_pending_steps(
    hidden: Matrix, slots: Matrix, samples: Samples, applied: int, first: int, last: int
) -> None:
    """Apply the pending steps of rows applied:first, and fill the slots for rows first:last."""
    if applied < first:
        used = count_nonzero_inputs(samples.rotation, first, len(hidden))
        multiply_matrices(hidden[:used], samples.x[applied:first, :used].T, slots, ADD)
    if first < last:
        used = count_nonzero_inputs(samples.rotation, last + 1, len(hidden))
        multiply_matrices(slots[: last - first], samples.x[first + 1 : last + 1, :used], hidden, SET)


@compile_inline
def _initialize_workspace(config: KernelConfig, x: Matrix, weights: Weights, workspace: Workspace) -> None:
    rows, block = workspace.inner_products.shape
    scale_array(x.shape[1], x[rows], x[0], 1.0)
    for first in range(0, rows if block else 0, max(block, 1)):
        last = min(first + block, rows)
        multiply_transposed(workspace.inner_products[first:last], x[first + 1 : last + 1], x[first:last], SET)
    for k in range(config.hidden_units):
        workspace.mask[k] = 1
    multiply_matrices(workspace.h, x[:1, : len(weights.hidden)], weights.hidden, SET)
    _activate_hidden(workspace.h.size, workspace, 1.0, 0)


@compile_inline
def _run_epoch(
    config: KernelConfig, samples: Samples, weights: Weights, workspace: Workspace, state: FitState
) -> float:
    """Update the weights on every row, and return the sum of squared errors before each update."""
    x, t, slots, width = samples.x, samples.t, workspace.slots, workspace.h.size
    rows, outputs = t.shape
    decay = 1 - config.learning_rate * config.weight_decay / rows
    decay = decay or 1e-20  # a factor of exactly 0 could not be divided out; this is within its rounding
    scale, squared_error, first = state.scale, 0.0, 0
    for s in range(rows):
        old_scale, scale = scale, scale * decay
        squared_error += _step_outputs(outputs, config, t[s], weights, workspace, old_scale, scale)[0]
        if len(slots):
            if s == 0 or s == first + len(slots):
                _flush_pending_steps(weights.hidden, slots, samples, first, s, min(s + len(slots), rows))
                first = s
            prefetch_row(x, s + 1 + len(slots))  # the next block reads its rows in parallel
            _enqueue_step(width, weights.output, workspace, s - first, workspace.inner_products[s])
        else:
            _apply_step(width, weights, workspace, x[s], x[s + 1])
        _activate_hidden(width, workspace, scale, config.hidden_units)
        if not 1e-9 < abs(scale) < 1e9:
            scale_weights(weights, weights, scale)
            scale_array(slots.size, slots, slots, scale)
            scale = 1.0
    if len(slots):
        _flush_pending_steps(weights.hidden, slots, samples, first, rows, rows)
    state.scale = scale
    return squared_error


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
        initialize_fit(config, inputs, targets, samples, samples.t, weights)
        _initialize_workspace(config, samples.x, weights, workspace)
        state.scale = 1.0
    for epoch in range(len(curve)):
        curve[epoch] = _run_epoch(config, samples, weights, workspace, state) / targets.size
        penalty = compute_penalty(config, weights) * state.scale**2
        finish_epoch(config, state, curve[epoch], penalty / targets.size)
        if state.stop:
            break
    scale_weights(model, weights, state.scale)
    return export_weights(state, samples, model)
