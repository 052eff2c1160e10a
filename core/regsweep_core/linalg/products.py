"""Matrix products on tiles. Unlike BLAS they pack nothing, so they are fast on small matrices too.

`out`, `b` and, for inner products, `a` have rows that are contiguous; vectors run along those rows.
"""

from itertools import product

from regsweep_core.simd.arrays import Matrix, View
from regsweep_core.simd.compiler import compile_routine
from regsweep_core.simd.cpu import LANES, REGISTER_COUNT
from regsweep_core.simd.loops import iterate_spans, iterate_tiles, split_even_runs
from regsweep_core.simd.reductions import multiply_row_pairs, sum_vectors, transpose_tile
from regsweep_core.simd.tiles import Span, get_span_start, prefetch, span, zeros_like

# How a product is written to `out`.
SET = 0
ADD = 1
ADD_UPPER = 2  # add; what lies below the diagonal may be skipped


def _get_max_height(vectors: int) -> int:
    """Return the most rows of sums that leave registers for a row of `b` and one element of `a`."""
    return min(6, (REGISTER_COUNT - vectors - 1) // vectors)


# The largest tiles of sums. Nearly square ones need the fewest loads per product.
VECTORS = REGISTER_COUNT.bit_length() - 2
HEIGHTS = (0, *map(_get_max_height, range(1, VECTORS + 1)))  # by vectors: narrow tiles are taller
HEIGHT = HEIGHTS[VECTORS]
TABLE_VECTORS = min(3, VECTORS)  # with a height of LANES, which divides a block of rows
CACHE_ELEMENTS = 32768  # of `b` at a time: a fraction of the L2 cache
PREFETCH_DISTANCE = 1024  # elements; 512 and 2048 perform the same


@iterate_tiles([(v * LANES, 1 + row) for v, height in enumerate(HEIGHTS) for row in range(height)])
def _multiply_tiles(columns: Span, rows: Span, out: View, a: View, b: View, mode: int) -> None:
    total = out[rows, columns] if mode == ADD else zeros_like(out[rows, columns])
    for k in range(a.shape[1]):
        total += a[rows, k] * b[k, columns]
    out[rows, columns] = total


@compile_routine
def multiply_matrices(out: View, a: View, b: View, mode: int) -> None:
    """a @ b, whose rows are whole vectors."""
    for columns in split_even_runs(out.shape[1] // LANES, VECTORS, LANES):
        for rows in split_even_runs(out.shape[0], HEIGHTS[max(1, columns[2] // LANES)], 1):
            if rows[0] < rows[1] and columns[0] < columns[1]:
                _multiply_tiles(columns, rows, out, a, b, mode)


@iterate_tiles([*product(range(LANES, TABLE_VECTORS * LANES + 1, LANES), (1, LANES))])
def _apply_affine_tiles(columns: Span, rows: Span, out: Matrix, table: Matrix, b: Matrix) -> None:
    total = zeros_like(out[rows, columns]) + b[0, columns]
    prefetch_start = (get_span_start(rows) + LANES) * table.shape[1] + PREFETCH_DISTANCE
    for k in range(table.shape[1]):
        prefetch(table, prefetch_start + k * LANES)  # a little at each step: a burst would stall the sums
        total += table[rows, k] * b[1 + k, columns]
    out[rows, columns] = total


@compile_routine
def apply_affine(out: Matrix, table: Matrix, b: Matrix) -> None:
    """b[0] + table @ b[1:], for rows of a table that may be too large for any cache."""
    whole_rows = len(table) // LANES * LANES
    for columns in split_even_runs(out.shape[1] // LANES, TABLE_VECTORS, LANES):
        for rows in ((0, whole_rows, LANES), (whole_rows, len(table), 1)):
            if rows[0] < rows[1] and columns[0] < columns[1]:
                _apply_affine_tiles(columns, rows, out, table, b)


@iterate_tiles([*product(range(1, HEIGHT + 1), range(1, VECTORS + 1))])
def _multiply_transposed_tiles(rows: Span, columns: Span, out: View, a: View, b: View, mode: int) -> None:
    if mode == ADD_UPPER and get_span_start(rows) >= get_span_start(columns) + VECTORS:
        return
    lanes = span(0, LANES)
    total = multiply_row_pairs(a[rows, lanes], b[columns, lanes])
    for k in range(1, a.shape[1] // LANES):
        lanes = span(k * LANES, LANES)
        total += multiply_row_pairs(a[rows, lanes], b[columns, lanes])
    sums = sum_vectors(total)
    out[rows, columns] = sums if mode == SET else out[rows, columns] + sums


@compile_routine
def multiply_transposed(out: View, a: View, b: View, mode: int) -> None:
    """a @ b.T, where the rows of `a` and `b` are whole vectors."""
    for start, stop, width in split_even_runs(len(b), VECTORS, 1):
        while start < stop:
            end = stop
            if (stop - start) * b.shape[1] > CACHE_ELEMENTS:
                end = min(stop, start + width * (1 + CACHE_ELEMENTS // (width * b.shape[1])))
            for rows in split_even_runs(len(a), HEIGHT, 1):
                if rows[0] < rows[1]:
                    _multiply_transposed_tiles(rows, (start, end, width), out, a, b, mode)
            start = end


@iterate_spans(LANES, 4, 2, 1)
def _transpose_tiles(columns: Span, rows: Span, out: View, a: View) -> None:
    out[columns, rows] = transpose_tile(a[rows, columns])


@iterate_spans(LANES, 2, 1)
def _transpose_rows(rows: Span, out: View, a: View) -> None:
    _transpose_tiles(a.shape[1], rows, out, a)


@compile_routine
def transpose_matrix(out: View, a: View) -> None:
    """Write a.T to the top left of `out`."""
    _transpose_rows(len(a), out, a)
