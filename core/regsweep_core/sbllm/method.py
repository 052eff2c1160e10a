"""Steps 2 to 5, and the loop over all steps. Names and numbers are the paper's."""

import math

from regsweep_core.inference import apply_logistic
from regsweep_core.linalg.products import SET, multiply_matrices
from regsweep_core.linalg.vectors import compute_dot, fill_array
from regsweep_core.protocol import StopReason
from regsweep_core.sbllm.initialization import clip_invertible, initialize_fit
from regsweep_core.sbllm.layers import solve_layer_1, solve_layer_2
from regsweep_core.sbllm.state import KernelConfig, Point, Samples, Workspace
from regsweep_core.simd.activation import logistic
from regsweep_core.simd.arrays import Blocks, Labels, Matrix, Vector
from regsweep_core.simd.compiler import Kernel, compile_inline
from regsweep_core.simd.loops import vectorize_loop
from regsweep_core.simd.tiles import Span, Tile
from regsweep_core.training import FitState
from regsweep_core.weights import Weights


@vectorize_loop
def _compute_layer_2_loss(at: Span, nets: Matrix, d_bar: Matrix, f2: Matrix) -> tuple[Tile]:
    """Sum equation (3), and replace the net inputs by its derivative."""
    error = nets[at] - d_bar[at]
    weighted = f2[at] * error
    nets[at] = weighted + weighted
    return (weighted * error,)


@vectorize_loop
def _compute_layer_1_loss(
    at: Span, nets: Matrix, z: Matrix, z_bar: Matrix, gradient: Matrix, scaled: bool
) -> tuple[Tile, Tile]:
    """Add ∂Q¹/∂z to the gradient. Sum equation (2), and the gradient's squares.

    For the logistic, g′ = z (1 - z), g″ = g′ (1 - 2z) and (g⁻¹)′ = 1 / g′, so step 4's formula shortens.
    """
    target, error = z[at], nets[at] - z_bar[at]
    slope = target - target * target
    if scaled:
        sensitivity = gradient[at] + slope * error * ((2.0 - 4.0 * target) * error - 2.0)
        error = slope * error
    else:
        sensitivity = gradient[at] - 2.0 * error / slope
    gradient[at] = sensitivity
    return error * error, sensitivity * sensitivity


@vectorize_loop
def _sum_squared_errors(s: Span, nets: Vector, d: Vector, mask: Vector, logistic_output: bool) -> tuple[Tile]:
    error = ((logistic(nets[s]) if logistic_output else nets[s]) - d[s]) * mask[s]
    return (error * error,)


@compile_inline
def _evaluate_point(
    config: KernelConfig, samples: Samples, point: Point, workspace: Workspace
) -> tuple[float, float, float]:
    """Step 2, with step 4's sensitivities: return Q, the whole network's summed squared error, and ‖∇Q‖²."""
    cost = config.alpha * (compute_dot(point.w1, point.w1) + compute_dot(point.w2, point.w2))  # equation (1)
    squares = slope = 0.0
    w2, h, y = point.w2[:, : len(workspace.h)], workspace.h[1:], workspace.y
    for b in range(len(samples.x)):
        x, z, gradient = samples.x[b], point.z[b], point.gradient[b]
        multiply_matrices(y, w2, z, SET)
        cost += _compute_layer_2_loss(y.size, y, samples.d_bar[b], samples.f2[b])[0]
        multiply_matrices(gradient, w2[:, 1:].T, y, SET)  # ∂Q²/∂z
        multiply_matrices(h, point.w1.T, x, SET)
        sums = _compute_layer_1_loss(
            h.size, h, z[1:], workspace.layer1.z_bar[b], gradient, config.scaled_loss
        )
        cost += sums[0]
        slope += sums[1]
        apply_logistic(h.size, h)
        multiply_matrices(y, w2, workspace.h, SET)
        for j in range(len(y)):
            squares += _sum_squared_errors(y.shape[1], y[j], samples.d[b, j], x[0], config.logistic_output)[0]
    return cost, squares, slope


@vectorize_loop
def _step_z(at: Span, new_z: Matrix, z: Matrix, gradient: Matrix, step_length: float) -> None:
    new_z[at] = clip_invertible(z[at] - step_length * gradient[at])


@compile_inline
def _update_z(new_z: Blocks, point: Point, state: FitState) -> None:
    """Step 5, equation (4): Δz = -ρ Q ∇Q / ‖∇Q‖²."""
    step_length = state.step * state.cost / state.slope
    for b in range(len(new_z)):
        _step_z(point.gradient[b].size, new_z[b][1:], point.z[b][1:], point.gradient[b], step_length)


@compile_inline
def _accept_or_reject_step(
    config: KernelConfig, state: FitState, cost: float, mse: float, slope: float
) -> None:
    """Steps 3 and 4: check for convergence, and accept the new z or halve the step."""
    state.epochs += 1
    has_converged = (
        abs(cost - state.cost) < config.min_cost_change or abs(mse - state.mse) < config.min_change
    )
    if cost <= state.cost or state.epochs == 1:
        state.accepted = 1 - state.accepted
        state.cost, state.mse, state.slope = cost, mse, slope
    else:
        state.step /= 2
    if not state.cost + state.mse < math.inf:
        state.stop = StopReason.DIVERGED.value
    elif has_converged or state.slope == 0:
        state.stop = StopReason.FLAT.value
    elif state.epochs == config.max_epochs:
        state.stop = StopReason.MAX_EPOCHS.value


@compile_inline
def _refit_output(
    config: KernelConfig, samples: Samples, w1: Matrix, spare: Point, workspace: Workspace
) -> None:
    """Not in the paper: solve layer 2 on the network's own hidden outputs."""
    for b in range(len(samples.x)):
        h = spare.z[b][1:]
        multiply_matrices(h, w1.T, samples.x[b], SET)
        apply_logistic(h.size, h)
    solve_layer_2(config, samples.d_bar, samples.f2, spare.z, spare.w2, workspace.layer2)


@compile_inline
def _export_weights(model: Weights, w1: Matrix, w2: Matrix, hidden_units: int, samples: Samples) -> float:
    """Write the weights out, with outputs in the targets' own units, and return their norm as trained."""
    target_scaling = samples.target_scaling
    for k in range(hidden_units):
        for i in range(len(w1)):
            model.hidden[int(samples.columns.source[i]), k] = w1[i, k]
        for j in range(len(w2)):
            model.output[j, k] = w2[j, 1 + k] * target_scaling[j, 1]
    for j in range(len(w2)):
        model.bias[j] = w2[j, 0] * target_scaling[j, 1] + target_scaling[j, 0]
    return math.sqrt(compute_dot(w1, w1) + compute_dot(w2, w2))


@Kernel
def run_epochs(
    config: KernelConfig,
    inputs: Matrix,
    used: Labels,
    targets: Matrix,
    samples: Samples,
    points: tuple[Point, Point],
    workspace: Workspace,
    state: FitState,
    curve: Vector,
    model: Weights,
) -> float:
    """`points` holds the last accepted z and the candidate; `state.accepted` indexes the former."""
    if state.epochs == 0:
        initialize_fit(config, inputs, used, targets, samples, points[1], workspace.h[1:])
        state.cost, state.mse, state.step = math.inf, math.inf, config.step
        width = workspace.h.shape[1]
        fill_array(width, workspace.h, 1.0)
        for point in points:
            for b in range(len(point.z)):
                fill_array(width, point.z[b], 1.0)
    for epoch in range(len(curve)):
        candidate = points[1 - state.accepted]
        if state.epochs:
            _update_z(candidate.z, points[state.accepted], state)
        solve_layer_1(config, samples, candidate, workspace, state.epochs > 0)
        solve_layer_2(config, samples.d_bar, samples.f2, candidate.z, candidate.w2, workspace.layer2)
        cost, squares, slope = _evaluate_point(config, samples, candidate, workspace)
        _accept_or_reject_step(config, state, cost, squares / targets.size, slope)
        curve[epoch] = state.mse
        if state.stop:
            break
    accepted, spare = points[state.accepted], points[1 - state.accepted]
    if config.refit_output:
        _refit_output(config, samples, accepted.w1, spare, workspace)
    w2 = spare.w2 if config.refit_output else accepted.w2
    return _export_weights(model, accepted.w1, w2, len(workspace.h) - 1, samples)
