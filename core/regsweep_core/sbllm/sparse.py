"""An optimization of step 1's matrices when inputs are one-hot, or otherwise nearly always have one value.

Write such an input as x = u + x′, where u is its mode, so that x′ is mostly 0 even after
standardizing. The sums over x′ take only the few non-modal samples, and the terms in u follow from them.
"""

from regsweep_core.linalg.cholesky import UNITS, get_triangle_offset
from regsweep_core.sbllm.state import Columns
from regsweep_core.simd.arrays import Blocks, Labels, Matrix, Vector
from regsweep_core.simd.compiler import compile_inline
from regsweep_core.simd.loops import iterate_spans
from regsweep_core.simd.tiles import Span

SPARSE_COST_RATIO = 8  # a non-modal sample costs about as much as this many in a dense product


@compile_inline
def order_columns(inputs: Matrix, used: Labels, columns: Columns) -> None:
    dense, sparse = 1, len(columns.source)
    for i in used:
        modal_value, votes, non_modal_count = 0.0, 0, 0
        for s in range(len(inputs)):  # Boyer and Moore's majority vote
            modal_value = modal_value if votes else inputs[s, i]
            votes += 1 if inputs[s, i] == modal_value else -1
        if votes > 1:
            for s in range(len(inputs)):
                non_modal_count += inputs[s, i] != modal_value
        if votes > 1 and SPARSE_COST_RATIO * non_modal_count < len(inputs):
            sparse -= 1
            columns.source[sparse], columns.modal_value[sparse] = 1 + i, modal_value
        else:
            columns.source[dense] = 1 + i
            dense += 1
    columns.dense[0] = dense


@compile_inline
def index_non_modal_inputs(x: Blocks, columns: Columns) -> None:
    for b in range(len(x)):
        for s in range(x.shape[2]):
            count = 0
            for p in range(int(columns.dense[0]), x.shape[1]):
                if x[b, 0, s] and x[b, p, s] != columns.modal_value[p]:
                    columns.non_modal[b, s, count] = p
                    count += 1


@iterate_spans(UNITS)
def _add_sample(
    k: Span, systems: Matrix, x: Matrix, s: int, g2: Vector, non_modal: Vector, columns: Columns
) -> None:
    index = 0
    while non_modal[index]:
        p = int(non_modal[index])
        index += 1
        weighted = g2[k] * (x[p, s] - columns.modal_value[p])
        for i in range(int(columns.dense[0])):
            systems[get_triangle_offset(p) + i, k] += weighted * x[i, s]
        for earlier in range(index):
            i = int(non_modal[earlier])
            systems[get_triangle_offset(p) + i, k] += weighted * (x[i, s] - columns.modal_value[i])


@compile_inline
def add_non_modal_terms(
    systems: Matrix, x: Matrix, g2: Matrix, columns: Columns, block: int, sample_g2: Vector
) -> None:
    """Add a block's Σ_s x′_ps x′_is g′² for every sparse input p, where a dense input has x′ = x."""
    for s in range(x.shape[1]):
        non_modal = columns.non_modal[block, s]
        if non_modal[0]:
            for k in range(len(sample_g2)):
                sample_g2[k] = g2[k, s] if k < len(g2) else 0.0
            _add_sample(len(g2) + UNITS - 1, systems, x, s, sample_g2, non_modal, columns)


@iterate_spans(UNITS)
def _add_modal_terms(k: Span, systems: Matrix, modal_value: Vector, dense: int) -> None:
    for p in range(dense, len(modal_value)):
        row = get_triangle_offset(p)
        non_modal_sum = systems[row, k]
        for i in range(p + 1):
            systems[row + i, k] += (
                modal_value[i] * non_modal_sum + modal_value[p] * systems[get_triangle_offset(i), k]
            )


@compile_inline
def add_modal_terms(systems: Matrix, columns: Columns) -> None:
    """Σ x_p x_i = Σ x′_p x′_i + u_i Σ x′_p + u_p Σ x_i, each weighted by g′²; x_0 = 1 gave those sums."""
    _add_modal_terms(systems.shape[1], systems, columns.modal_value, int(columns.dense[0]))
