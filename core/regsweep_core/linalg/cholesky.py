"""Solve (A + α I) w = b by Cholesky's method, for symmetric A that may be singular.

Each diagonal element gains α or a floor, whichever is larger. The floor is far below anything that matters
in a regular system; in a singular one it picks a least-squares solution close to the minimum-norm one.
"""

from typing import NamedTuple

from regsweep_core.linalg.products import ADD, ADD_UPPER, multiply_matrices, multiply_transposed
from regsweep_core.linalg.vectors import fill_array, multiply_elements
from regsweep_core.simd.arrays import Matrix, Vector, View, round_up_to_lanes
from regsweep_core.simd.compiler import compile_inline, compile_routine
from regsweep_core.simd.cpu import LANES
from regsweep_core.simd.tiles import (
    Span,
    Tile,
    as_scalar,
    as_tile,
    clip_below,
    span,
    sqrt,
    zeros_like,
)

UNITS = 2 * LANES  # systems that `solve_systems` factors at once
ROWS = 4  # and rows of each
PANEL = 16  # rows that `solve_system` eliminates between matrix products


class SystemWorkspace(NamedTuple):
    """Buffers to assemble and solve one system."""

    weighted: Matrix  # a block of samples, times their weights
    system: Matrix  # A's upper triangle, padded to whole vectors, then a column for each b
    pivots: Vector
    multipliers: Matrix

    @staticmethod
    def get_shapes(size: int, rhs: int, samples: int) -> list[tuple[int, ...]]:
        return [
            (size, samples),
            (size, round_up_to_lanes(size) + round_up_to_lanes(rhs)),
            (size,),
            (size, PANEL),
        ]


@compile_inline
def _compute_ridge(diagonal: Tile, first_diagonal: Tile, alpha: float) -> Tile:
    # 1e-12 is a hundred times the rounding in a large A. The bias's element bounds it for small columns.
    return clip_below(1e-12 * clip_below(diagonal, first_diagonal), max(alpha, 1e-300))


@compile_inline
def get_triangle_offset(row: int) -> int:
    """Return the offset of `row` when a lower triangle is stored row by row."""
    return row * (row + 1) // 2


@compile_inline
def _get_element_span(column: int) -> Span:
    """Return the span of a row of `factor` that holds element `column` of all its systems."""
    return span(column * UNITS, UNITS)


@compile_inline
def _factor_rows(factor: Matrix, top: int, size: int, first_diagonal: Tile, alpha: float) -> None:
    """Turn ROWS rows of A into those of L, where A = L Lᵀ. A diagonal element becomes its reciprocal."""
    rows = span(top, ROWS)
    for q in range(min(top + ROWS, size)):
        column = _get_element_span(q)
        residual = factor[rows, column]
        for r in range(q):
            residual -= factor[rows, _get_element_span(r)] * factor[q, _get_element_span(r)]
        if q < top:
            factor[rows, column] = residual * factor[q, column]
        else:
            ridge = _compute_ridge(factor[q, column], first_diagonal, alpha)
            factor[rows, column] = residual
            pivot = clip_below(factor[q, column] + ridge, ridge)  # as it is in exact arithmetic
            reciprocal = sqrt(pivot) * (1.0 / pivot)
            factor[rows, column] = residual * reciprocal
            factor[q, column] = reciprocal
            for above in range(top, q):
                factor[above, column] = 0.0


@compile_routine
def solve_systems(solutions: View, systems: Matrix, alpha: float, factor: Matrix) -> None:
    """Solve one system in every column of `systems`: A's lower triangle row by row, then b.

    `factor` is the buffer for L. With b as a last row of A, L gains L⁻¹ b as its last row.
    """
    size = len(solutions)
    for first in range(0, solutions.shape[1], UNITS):
        units = span(first, UNITS)
        for p in range(size + 1):
            for q in range(min(p + 1, size)):
                factor[p, _get_element_span(q)] = systems[get_triangle_offset(p) + q, units]
        for top in range(0, size + 1, ROWS):
            _factor_rows(factor, top, size, systems[0, units], alpha)
        for p in range(size - 1, -1, -1):  # Lᵀ w = L⁻¹ b
            w = factor[size, _get_element_span(p)] * factor[p, _get_element_span(p)]
            solutions[p, units] = w
            for q in range(p - 1, -1, -1):
                factor[size, _get_element_span(q)] -= factor[p, _get_element_span(q)] * w


@compile_inline
def _get_rhs_offset(workspace: SystemWorkspace) -> int:
    return -(-len(workspace.system) // LANES) * LANES


@compile_inline
def add_samples(
    workspace: SystemWorkspace, inputs: Matrix, weights: Vector, targets: Matrix, first: bool
) -> None:
    """Add some samples, which are columns, to the normal equations of a weighted least-squares problem."""
    if first:
        fill_array(workspace.system.size, workspace.system, 0.0)
    for k in range(len(inputs)):
        multiply_elements(inputs.shape[1], workspace.weighted[k], inputs[k], weights)
    multiply_transposed(workspace.system, workspace.weighted, inputs, ADD_UPPER)
    multiply_transposed(workspace.system[:, _get_rhs_offset(workspace) :], workspace.weighted, targets, ADD)


@compile_inline
def _eliminate_panel(system: Matrix, top: int, bottom: int, pivots: Vector, multipliers: Matrix) -> None:
    """Subtract the earlier rows from rows top:bottom. Their `pivots` turn from ridges into reciprocals."""
    if top:
        for q in range(top):
            for at in range(0, bottom - top, LANES):
                multipliers[q, span(at, LANES)] = system[q, span(top + at, LANES)] * -pivots[q]
        multiply_matrices(system[top:bottom, top:], multipliers[:top].T, system[:top, top:], ADD)
    for p in range(top, bottom):
        ridge = pivots[p]
        reciprocal = pivots[p] = 1 / as_scalar(clip_below(as_tile(system[p, p] + ridge), ridge))
        for r in range(p + 1, bottom):
            multiplier = system[p, r] * reciprocal
            for at in range(r // LANES * LANES, system.shape[1], LANES):
                system[r, span(at, LANES)] -= multiplier * system[p, span(at, LANES)]


@compile_routine
def solve_system(solutions: View, workspace: SystemWorkspace, alpha: float) -> None:
    """Solve the system that `add_samples` made, with a column of `solutions` for each b."""
    system, pivots, size, rhs_offset = (
        workspace.system,
        workspace.pivots,
        len(workspace.system),
        _get_rhs_offset(workspace),
    )
    for p in range(size):
        pivots[p] = as_scalar(_compute_ridge(as_tile(system[p, p]), as_tile(system[0, 0]), alpha))
    for top in range(0, size, PANEL):
        _eliminate_panel(system, top, min(top + PANEL, size), pivots, workspace.multipliers)
    for at in range(rhs_offset, system.shape[1], LANES):
        rhs = span(at, LANES)
        for p in range(size - 1, -1, -1):  # back substitution
            known = zeros_like(system[p, rhs])
            for q in range(size - 1, p, -1):
                known += system[p, q] * system[q, rhs]
            system[p, rhs] = (system[p, rhs] - known) * pivots[p]
    for j in range(solutions.shape[1]):
        for p in range(size):
            solutions[p, j] = system[p, rhs_offset + j]
