"""Element-wise operations and reductions over whole arrays."""

import math

from regsweep_core.protocol import FloatArray
from regsweep_core.simd.arrays import CACHE_LINE, Matrix, Vector
from regsweep_core.simd.compiler import compile_inline
from regsweep_core.simd.loops import vectorize_loop
from regsweep_core.simd.tiles import Span, Tile, prefetch


@vectorize_loop
def _sum_products(at: Span, a: FloatArray, b: FloatArray) -> tuple[Tile]:
    return (a[at] * b[at],)


@compile_inline
def compute_dot(a: FloatArray, b: FloatArray) -> float:
    """The sum of the products, for arrays of whole vectors."""
    total: float = _sum_products(a.size, a, b)[0]
    return total


@vectorize_loop
def fill_array(at: Span, out: FloatArray, value: float) -> None:
    out[at] = value


@vectorize_loop
def scale_array(at: Span, out: FloatArray, source: FloatArray, factor: float) -> None:
    out[at] = source[at] * factor


@vectorize_loop
def multiply_elements(at: Span, out: FloatArray, a: FloatArray, b: FloatArray) -> None:
    out[at] = a[at] * b[at]


@compile_inline
def prefetch_row(table: Matrix, row: int) -> None:
    """Start to fetch a row of a table that may be too large for any cache. `row` may be out of bounds."""
    for column in range(0, table.shape[1], CACHE_LINE):
        prefetch(table, row * table.shape[1] + column)


@vectorize_loop
def _sum_scaled_squares(at: Span, a: FloatArray, factor: float) -> tuple[Tile]:
    return ((a[at] * factor) * (a[at] * factor),)


@compile_inline
def compute_norm(hidden: Matrix, output: Matrix, bias: Vector) -> float:
    """Return the L2 norm of all weights, rescaling if their squares overflow (anti-regularization)."""
    for factor in (1.0, 2.0**-600):
        squares = _sum_scaled_squares(hidden.size, hidden, factor)[0]
        squares += (
            _sum_scaled_squares(output.size, output, factor)[0]
            + _sum_scaled_squares(bias.size, bias, factor)[0]
        )
        if squares < math.inf:
            break
    return math.sqrt(squares) / factor


@compile_inline
def compute_mean_and_std(table: Matrix, column: int) -> tuple[float, float]:
    """A column's mean and standard deviation, or 1 in place of 0; safe from overflow at any scale."""
    first, max_deviation = table[0, column], 0.0
    for row in range(len(table)):
        max_deviation = max(max_deviation, abs(table[row, column] - first))
    if max_deviation == 0:
        return first, 1.0
    total = squares = 0.0
    for row in range(len(table)):
        deviation = (table[row, column] - first) / max_deviation
        total += deviation
        squares += deviation * deviation
    shift = total / len(table)
    return first + max_deviation * shift, max_deviation * math.sqrt(squares / len(table) - shift * shift)
