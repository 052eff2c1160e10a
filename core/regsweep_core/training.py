"""The Python loop around a training kernel, which it calls for intervals short enough to interrupt."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from regsweep_core.network import Network
from regsweep_core.protocol import DataShape, FitResult, FloatArray, Params, StopReason
from regsweep_core.weights import Weights

OPERATIONS_PER_CALL = 2e9  # multiply-adds: about 0.05 s with AVX-512, which leaves a margin for slower CPUs
MAX_CURVE_EPOCHS = 10**6  # epochs whose MSE is kept

# Scalar state that persists between kernel calls. Each method uses some of the fields.
FIT_STATE_DTYPE = np.dtype(
    [(name, np.int64) for name in ("epochs", "stop", "accepted")]
    + [(name, np.float64) for name in ("first_mse", "mse", "cost", "scale", "step", "slope")]
)
FitState = Annotated[Any, FIT_STATE_DTYPE]


class FitProblem(NamedTuple):
    """The validated arguments of one fit."""

    params: Params
    inputs: FloatArray
    targets: FloatArray
    shape: DataShape
    seed: int
    checkpoints: Sequence[int]
    create_estimator: Callable[[Params, bool, int], Any]  # takes params, is_classification and seed


def create_state(stop: StopReason = StopReason.UNKNOWN) -> FitState:
    state = np.zeros(1, FIT_STATE_DTYPE)[0]
    state["stop"] = stop.value
    return state


def count_epochs_per_call(operations: int) -> int:
    """`operations` is roughly the number of multiply-adds in an epoch."""
    return 1 + min(int(OPERATIONS_PER_CALL / operations), MAX_CURVE_EPOCHS)


class FitProgress:
    """One fit's state, loss curve and checkpoints, between kernel calls."""

    def __init__(self, problem: FitProblem, logistic_output: bool, max_epochs: int) -> None:
        # The training rows are not kept, since every network refers to this object.
        self.params, _, _, self.shape, self.seed, self._checkpoints, self._create_estimator = problem
        self._logistic_output, self._max_epochs = logistic_output, max_epochs
        self.state, self.epochs = create_state(), 0
        self._curves: list[FloatArray] = []
        self._history: list[Network] = []

    def get_fitted_attributes(self) -> dict[str, Any]:
        """Return the fitted attributes that are specific to this method's estimators."""
        return {}

    def create_weights(self) -> Weights:
        return Weights.create_zeros(
            self.shape.input_count, self.params["hidden_units"], self.shape.output_count
        )

    def count_epochs_to_export(self) -> int:
        """Return the number of epochs until the next checkpoint, or until `max_epochs`."""
        done = len(self._history)
        return min([self._max_epochs, *self._checkpoints[done : done + 1]]) - self.epochs

    def record_epochs(self, curve: FloatArray) -> bool:
        """Add the MSE of each epoch that a kernel call ran. Return whether `record_weights` must follow."""
        if self.epochs < MAX_CURVE_EPOCHS:
            self._curves.append(curve)
        self.epochs += len(curve)
        return bool(self.state["stop"]) or self.count_epochs_to_export() <= 0

    def record_weights(self, weights: Weights, weight_norm: float) -> FitResult | None:
        """Add the network at a checkpoint. If the fit has stopped, return its result."""
        export_estimator = partial(self._export_estimator, self.epochs)
        units, classification = self.params["hidden_units"], self.shape.is_classification
        network = Network(weights, units, self._logistic_output, classification, export_estimator)
        if not (stop := int(self.state["stop"])):
            self._history.append(network)
            return None
        history, self._history = self._history, []  # avoids a reference cycle
        history += [network] * (len(self._checkpoints) - len(history))
        return FitResult(network, StopReason(stop), self.epochs, weight_norm, history)

    def _export_estimator(self, epochs: int, network: Network) -> Any:
        estimator: Any = self._create_estimator(self.params, network.classification, self.seed)
        coefs, intercepts = network.get_layers()
        estimator.__dict__.update(
            coefs_=coefs,
            intercepts_=intercepts,
            out_activation_="logistic" if network.logistic_output else "identity",
            n_features_in_=self.shape.input_count,
            n_outputs_=self.shape.output_count,
            n_iter_=epochs,
            loss_curve_=np.concatenate(self._curves)[: min(epochs, MAX_CURVE_EPOCHS)].tolist(),
            **(self.get_fitted_attributes() if epochs == self.epochs else {}),
        )
        if network.classification:
            estimator.classes_ = np.arange(self.shape.output_count)
        return estimator


class TrainingLoop(FitProgress, ABC):
    """A fit that runs on its own. Its result does not depend on the number of epochs per kernel call."""

    def __init__(self, problem: FitProblem, logistic_output: bool, max_epochs: int, operations: int) -> None:
        super().__init__(problem, logistic_output, max_epochs)
        self._epochs_per_call = count_epochs_per_call(operations)

    @abstractmethod
    def run_epochs(self, curve: FloatArray, weights: Weights) -> float:
        """Train for an epoch per element of `curve`, or until the fit stops.

        Update `state`, write out the weights, and return their norm.
        """

    def train_network(self) -> FitResult:
        while True:
            curve = np.empty(min(self._epochs_per_call, self.count_epochs_to_export()))
            weights = self.create_weights()
            weight_norm = self.run_epochs(curve, weights)
            is_due = self.record_epochs(curve[: self.state["epochs"] - self.epochs])
            if is_due and (result := self.record_weights(weights, weight_norm)):
                return result
