"""The `sbllm` trainer: its parameters, and the targets that it can fit."""

from typing import Any

import numpy as np

from regsweep_core.base import NetworkTrainer
from regsweep_core.parameters import COUNT, FLAG, NON_NEGATIVE, POSITIVE, Parameter, define_choice_type
from regsweep_core.protocol import DataShape, FitResult, FloatArray, ParameterError, Params
from regsweep_core.simd.arrays import MAX_REUSED_ELEMENTS, round_up_to_lanes
from regsweep_core.training import FitProblem, TrainingLoop
from regsweep_core.weights import Weights
lazy from regsweep_core.sbllm import method, state


class SBLLMTrainer(NetworkTrainer):
    estimator_prefix = "SBLLM"
    summary = "The regularized sensitivity-based linear learning method (Guijarro-Berdiñas et al., 2008)"
    parameters = (
        Parameter("hidden_units", 10, COUNT, "logistic units in the hidden layer"),
        Parameter("alpha", 0.004, NON_NEGATIVE, "α: the penalty on squared weights, biases included"),
        Parameter("scaled_loss", True, FLAG, "weigh errors by the activation's slope; false: the 2006 loss"),
        Parameter("step", 0.05, POSITIVE, "ρ: the first step size, halved after each rejected step"),
        Parameter("noise", 0.1, NON_NEGATIVE, "η: the half-width of the noise on the first hidden targets"),
        Parameter("max_epochs", 100, COUNT, "maximum number of steps, rejected ones included"),
        Parameter("min_cost_change", 1e-9, NON_NEGATIVE, "γ: stop when the cost changes by less than this"),
        Parameter("min_change", 1e-12, NON_NEGATIVE, "γ′: stop when the MSE changes by less than this"),
        Parameter(
            "output",
            "auto",
            define_choice_type("auto", "logistic", "linear"),
            "auto: logistic for classes only",
        ),
        Parameter("refit_output", False, FLAG, "solve layer 2 once more, on the real hidden outputs"),
    )

    def estimate_element_count(self, params: Params, shape: DataShape) -> int:
        hidden = int(params["hidden_units"])
        systems = (
            (min(hidden, 112) // 2 + 24) * shape.input_count**2
            + 2 * hidden**2
            + 4 * hidden * shape.input_count
        )
        return shape.row_count * (2 * shape.input_count + 5 * hidden + 4 * shape.output_count) + systems

    def get_kernels(self, params: Params) -> list[Any]:
        return [method.run_epochs]

    def train_network(self, problem: FitProblem) -> FitResult:
        return SBLLMLoop(problem).train_network()


class SBLLMLoop(TrainingLoop):
    def __init__(self, problem: FitProblem) -> None:
        params, inputs, targets, shape, seed = problem[:5]
        logistic = shape.is_classification if params["output"] == "auto" else params["output"] == "logistic"
        if logistic and not shape.is_classification and not 0 < targets.min() <= targets.max() < 1:
            raise ParameterError(
                f'output = "logistic" needs targets inside (0, 1), but they range from {targets.min():g} to '
                f'{targets.max():g}. Rescale them, or use output = "linear".'
            )
        units, n = params["hidden_units"], 1 + shape.input_count
        per_unit_and_row = n * n // 2 + units * shape.output_count + 100
        operations = round_up_to_lanes(units) * (shape.row_count + n + units // 3) * per_unit_and_row
        super().__init__(problem, logistic, params["max_epochs"], operations)
        self.config = state.KernelConfig(
            params["alpha"],
            params["scaled_loss"],
            params["step"],
            params["noise"],
            params["max_epochs"],
            params["min_cost_change"],
            params["min_change"],
            logistic,
            params["refit_output"],
            shape.is_classification,
            seed,
        )
        # An input that is always 0, as for a category that the rows lack, is left out: its weights are 0.
        used = np.flatnonzero(inputs.any(axis=0))
        self.data = inputs, used, targets
        self.samples, self.points, self.workspace = state.acquire_buffers(
            shape.row_count, len(used), units, shape.output_count
        )

    def run_epochs(self, curve: FloatArray, weights: Weights) -> float:
        weight_norm: float = method.run_epochs(
            self.config, *self.data, self.samples, self.points, self.workspace, self.state, curve, weights
        )
        z, gradient, _, _ = self.points[self.state["accepted"]]
        self.accepted_arrays = (z.copy(), gradient.copy()) if z.size <= MAX_REUSED_ELEMENTS else (z, gradient)
        return weight_norm

    def get_fitted_attributes(self) -> dict[str, Any]:
        z, gradient = (np.hstack(list(blocks)).T[: self.shape.row_count] for blocks in self.accepted_arrays)
        return {"hidden_targets_": z[:, 1:], "sensitivities_": gradient}
