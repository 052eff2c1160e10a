"""Step 1: find each layer's weights for given z, by solving linear systems."""

from regsweep_core.linalg.cholesky import (
    SystemWorkspace,
    add_samples,
    get_triangle_offset,
    solve_system,
    solve_systems,
)
from regsweep_core.linalg.products import ADD, SET, multiply_transposed
from regsweep_core.linalg.vectors import fill_array, multiply_elements
from regsweep_core.sbllm.sparse import add_modal_terms, add_non_modal_terms
from regsweep_core.sbllm.state import Columns, KernelConfig, Layer1Workspace, Point, Samples, Workspace
from regsweep_core.simd.activation import logit
from regsweep_core.simd.arrays import Blocks, Matrix
from regsweep_core.simd.compiler import compile_inline, compile_routine
from regsweep_core.simd.loops import vectorize_loop
from regsweep_core.simd.tiles import Span, zeros_like


@vectorize_loop
def _compute_loss_weights(
    at: Span, z: Matrix, z_bar: Matrix, g2: Matrix, g2_z_bar: Matrix, scaled: bool
) -> None:
    """z̄ = g⁻¹(z), and the scaling term of equation (2), with g′(z̄) = z (1 - z)."""
    target = z[at]
    inverse = logit(target)
    slope = target - target * target
    weight = slope * slope if scaled else zeros_like(slope) + 1.0
    z_bar[at], g2[at], g2_z_bar[at] = inverse, weight, weight * inverse


@compile_inline
def _add_matrices(
    systems: Matrix, x: Matrix, g2: Matrix, pairs: Matrix, pairs_cached: bool, mode: int
) -> None:
    """A_pi = Σ_s x_is x_ps g′², for all units as one product of the inputs' pairs with the weights."""
    if pairs_cached:
        multiply_transposed(systems, pairs[: get_triangle_offset(len(x))], g2, mode)
        return
    flushed_count = buffered_count = 0
    for p in range(len(x)):
        for i in range(p + 1):
            multiply_elements(x.shape[1], pairs[buffered_count], x[p], x[i])
            buffered_count += 1
            if buffered_count == len(pairs) or i == len(x) - 1:
                multiply_transposed(systems[flushed_count:], pairs[:buffered_count], g2, mode)
                flushed_count, buffered_count = flushed_count + buffered_count, 0


@compile_routine
def _solve_per_unit(
    config: KernelConfig, x: Blocks, z: Blocks, w1: Matrix, workspace: Layer1Workspace, unit: SystemWorkspace
) -> None:
    """Unit by unit, with vectors along the inputs."""
    for k in range(workspace.z_bar.shape[1]):
        for b in range(len(x)):
            z_bar = workspace.z_bar[b][k : k + 1]
            _compute_loss_weights(
                z_bar.size, z[b][1 + k :], z_bar, workspace.g2, workspace.g2_z_bar, config.scaled_loss
            )
            add_samples(unit, x[b], workspace.g2[0], z_bar, b == 0)
        solve_system(w1[:, k : k + 1], unit, config.alpha)


@compile_inline
def _solve_unit_groups(
    config: KernelConfig,
    x: Blocks,
    columns: Columns,
    z: Blocks,
    w1: Matrix,
    workspace: Layer1Workspace,
    reuse_pairs: bool,
) -> None:
    """Groups of units at once, with vectors along the units."""
    units, systems, dense = workspace.z_bar.shape[1], workspace.systems, int(columns.dense[0])
    can_cache_pairs = len(workspace.pairs) == len(x) and workspace.pairs.shape[1] >= get_triangle_offset(
        dense
    )
    for first in range(0, units, len(workspace.g2)):
        count = min(len(workspace.g2), units - first)
        g2, g2_z_bar = workspace.g2[:count], workspace.g2_z_bar[:count]
        # Products overwrite the dense pairs' rows, but not the columns that a short last group leaves unused.
        stale = (
            systems[get_triangle_offset(dense) : get_triangle_offset(len(w1))]
            if count == len(workspace.g2)
            else systems
        )
        fill_array(stale.size, stale, 0.0)
        for b in range(len(x)):
            z_bar = workspace.z_bar[b][first:]
            _compute_loss_weights(g2.size, z[b][1 + first :], z_bar, g2, g2_z_bar, config.scaled_loss)
            mode = ADD if b else SET
            _add_matrices(
                systems,
                x[b][:dense],
                g2,
                workspace.pairs[b if can_cache_pairs else 0],
                can_cache_pairs and reuse_pairs,
                mode,
            )
            multiply_transposed(
                systems[get_triangle_offset(len(w1)) :], x[b], g2_z_bar, mode
            )  # b_pk = Σ_s z̄_ks x_ps g′²
            if dense < len(w1):
                add_non_modal_terms(systems, x[b], g2, columns, b, workspace.sample_g2)
        if dense < len(w1):
            add_modal_terms(systems, columns)
        solve_systems(w1[:, first : first + count], systems, config.alpha, workspace.factor)


@compile_inline
def _should_solve_per_unit(samples: Samples, units: int) -> bool:
    """Measured: faster with many inputs per unit, unless skipping sparse inputs saves more."""
    (blocks, n, width), dense = samples.x.shape, samples.columns.dense[0]
    return bool(n >= min(6 * units, 120) and blocks * width * (n**2 - dense**2) * min(units, 16) <= 8 * n**3)


@compile_inline
def solve_layer_1(
    config: KernelConfig, samples: Samples, point: Point, workspace: Workspace, reuse_pairs: bool
) -> None:
    """Minimize equations (1) and (2). Every hidden unit has a matrix of its own, through g′².

    `reuse_pairs` is true if `workspace` was already used with these inputs.
    """
    if _should_solve_per_unit(samples, len(point.gradient[0])):
        _solve_per_unit(config, samples.x, point.z, point.w1, workspace.layer1, workspace.unit)
    else:
        _solve_unit_groups(
            config, samples.x, samples.columns, point.z, point.w1, workspace.layer1, reuse_pairs
        )


@compile_routine
def solve_layer_2(
    config: KernelConfig, d_bar: Blocks, f2: Blocks, z: Blocks, w2: Matrix, workspace: SystemWorkspace
) -> None:
    """Minimize equations (1) and (3). Outputs share a matrix unless f′² differs between them."""
    varies = config.scaled_loss and config.logistic_output and not config.classification
    outputs_per_system = 1 if varies else len(w2)
    for first in range(0, len(w2), outputs_per_system):
        for b in range(len(z)):  # A_qk = Σ_s z_ks z_qs f′², and b_qj = Σ_s d̄_js z_qs f′²
            add_samples(workspace, z[b], f2[b, first], d_bar[b][first : first + outputs_per_system], b == 0)
        solve_system(w2[first : first + outputs_per_system].T, workspace, config.alpha)
