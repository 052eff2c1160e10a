"""An optimization for few rows with many inputs: train in rotated coordinates.

Rotating the inputs and the hidden weights together changes no net input, step or penalty. After the rotation
only the first s + 1 inputs of row s are nonzero, which saves at least half of the products when there are
fewer rows than inputs. It is a sequence of Householder reflections, one per row.
"""

import math
from typing import NamedTuple

from regsweep_core.linalg.products import transpose_matrix
from regsweep_core.simd.arrays import Matrix, Vector, round_up_to_lanes
from regsweep_core.simd.compiler import compile_inline
from regsweep_core.simd.loops import vectorize_loop
from regsweep_core.simd.tiles import Span, zeros_like


class Rotation(NamedTuple):
    reflectors: Matrix  # each reflection's normal, of length √2; none if the fit is not rotated
    columns: Matrix  # buffer for the transposed rows


def should_rotate(rows: int, inputs: int) -> bool:
    return inputs >= 12 and rows <= 1.5 * inputs


def limit_block_rows(block: int, rows: int, inputs: int) -> int:
    """Shrink `block` for a rotated fit, where a block's cost depends on its last row's nonzero inputs."""
    return min(block, max(7, rows // 4)) if should_rotate(rows, inputs) else block


def get_rotation_shapes(rows: int, inputs: int) -> list[tuple[int, ...]]:
    n = 1 + inputs if should_rotate(rows, inputs) else 0
    return [(min(rows, n), n), (n, round_up_to_lanes(rows))]


@compile_inline
def count_nonzero_inputs(rotation: Rotation, rows: int, inputs: int) -> int:
    """Return the number of inputs that can be nonzero in the first `rows` rows."""
    return min(rows, inputs) if len(rotation.reflectors) else inputs


@vectorize_loop
def _apply_reflection(k: Span, vectors: Matrix, normal: Vector, first: int) -> None:
    projection = zeros_like(vectors[0, k])
    for i in range(first, len(normal)):
        projection += normal[i] * vectors[i, k]
    for i in range(first, len(normal)):
        vectors[i, k] -= normal[i] * projection


@compile_inline
def apply_rotation(rotation: Rotation, x: Matrix, hidden: Matrix, rows: int) -> None:
    reflectors, columns = rotation
    transpose_matrix(columns, x[:rows, : len(columns)])
    for s in range(len(reflectors)):
        normal, squares = reflectors[s], 0.0
        for i in range(s, len(normal)):
            squares += columns[i, s] ** 2
        if squares > 1e-200:  # otherwise the row is linearly dependent on earlier rows
            length = math.copysign(math.sqrt(squares), columns[s, s])
            factor = 1 / math.sqrt(squares + length * columns[s, s])
            for i in range(s, len(normal)):
                normal[i] = factor * (columns[i, s] + length * (i == s))
            _apply_reflection(columns.shape[1], columns, normal, s)
            _apply_reflection(hidden.shape[1], hidden, normal, s)
    for s in range(rows):
        for i in range(len(columns)):
            x[s, i] = columns[i, s] if i <= s else 0.0


@compile_inline
def invert_rotation(rotation: Rotation, hidden: Matrix) -> None:
    for s in range(len(rotation.reflectors) - 1, -1, -1):
        _apply_reflection(hidden.shape[1], hidden, rotation.reflectors[s], s)
