"""The forward pass of a fitted network. Vectors run along the rows, so a network of any width fills them."""

from functools import lru_cache
from typing import NamedTuple

from regsweep_core.linalg.products import SET, apply_affine, multiply_matrices, transpose_matrix
from regsweep_core.linalg.vectors import fill_array
from regsweep_core.simd.activation import logistic
from regsweep_core.simd.arrays import BufferLayout, Labels, Matrix, Vector, round_up_to_lanes
from regsweep_core.simd.compiler import Kernel, compile_inline
from regsweep_core.simd.loops import WIDE_SPAN, vectorize_loop
from regsweep_core.simd.tiles import Span, clip_below, select_greater, zeros_like
from regsweep_core.weights import Weights

CACHE_ELEMENTS = 2048  # per block; the rest of the L1 cache holds weights and prefetched rows
TRANSPOSE_COST = 7  # measured cost of transposing one element, in multiply-adds


class BlockWorkspace(NamedTuple):
    """Buffers for one block of rows, which are transposed either before the first layer or after it."""

    x: Matrix  # (1 + inputs) × rows, where the first input is 1; empty if after
    nets: Matrix  # rows × hidden units; empty if before
    h: Matrix  # hidden units × rows
    y: Matrix  # outputs × rows
    labels: Vector


@lru_cache(maxsize=64)
def build_block_layout(rows: int, inputs: int, units: int, outputs: int) -> BufferLayout:
    """Lay out a `BlockWorkspace`. The narrower side is transposed, unless padding costs more."""
    max_width = max(1, CACHE_ELEMENTS // (inputs + units + outputs) // WIDE_SPAN) * WIDE_SPAN
    width = max_width if rows > 2 * max_width else round_up_to_lanes(max(rows, 1))
    transpose_inputs = inputs <= round_up_to_lanes(units) and (
        -rows % width
    ) * inputs <= TRANSPOSE_COST * round_up_to_lanes(rows)
    x, nets = (
        (1 + inputs if transpose_inputs else 0, width),
        (0 if transpose_inputs else width, round_up_to_lanes(units)),
    )
    return BufferLayout(x, nets, (units, width), (outputs, width), (width,))


@compile_inline
def _compute_net_inputs(hidden: Matrix, rows: Matrix, block: BlockWorkspace) -> None:
    if len(block.x):
        transpose_matrix(block.x[1:], rows)
        multiply_matrices(block.h, hidden.T, block.x, SET)
    else:
        apply_affine(block.nets, rows, hidden)
        transpose_matrix(block.h, block.nets[:, : len(block.h)])


@vectorize_loop
def apply_logistic(at: Span, units: Matrix) -> None:
    units[at] = logistic(units[at])


@vectorize_loop
def _finish_outputs(s: Span, y: Matrix, labels: Vector, bias: Vector, logistic_output: bool) -> None:
    """Finish the outputs. Labels come from before the logistic, which rounds large values to a tie."""
    largest = y[0, s] + bias[0]
    label = zeros_like(largest)
    for j in range(len(y)):
        net = y[j, s] + bias[j]
        label, largest = select_greater(net, largest, j, label), clip_below(largest, net)
        y[j, s] = logistic(net) if logistic_output else net
    labels[s] = label


@Kernel
def predict_outputs(
    weights: Weights,
    logistic_output: bool,
    inputs: Matrix,
    outputs: Matrix,
    labels: Labels,
    block: BlockWorkspace,
) -> None:
    """Fill `outputs`, and `labels` unless it is empty."""
    h, y, width = block.h, block.y, len(block.labels)
    fill_array(block.x[:1].size, block.x, 1.0)
    for first in range(0, len(inputs), width):
        rows = inputs[first : first + width]
        _compute_net_inputs(weights.hidden, rows, block)
        apply_logistic(h.size, h)
        multiply_matrices(y, weights.output[:, : len(h)], h, SET)
        _finish_outputs(width, y, block.labels, weights.bias, logistic_output)
        transpose_matrix(outputs[first:], y[:, : len(rows)])
        for s in range(len(rows) if len(labels) else 0):
            labels[first + s] = block.labels[s]
