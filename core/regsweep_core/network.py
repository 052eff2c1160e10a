"""A fitted network with one hidden layer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from regsweep_core.protocol import FloatArray, IndexArray, ParameterError
from regsweep_core.weights import Weights
lazy from regsweep_core import inference

_NO_LABELS = np.empty(0, np.int64)


@dataclass(slots=True)
class Network:
    """The `Predictor` of both built-in trainers. Its outputs are in the targets' own units."""

    weights: Weights
    hidden_units: int
    logistic_output: bool
    classification: bool
    export_estimator: Callable[[Network], Any] | None = None  # supplied by the training loop

    @classmethod
    def from_layers(
        cls,
        coefs: list[FloatArray],
        intercepts: list[FloatArray],
        logistic_output: bool,
        classification: bool,
    ) -> Network:
        (inputs, units), outputs = coefs[0].shape, len(intercepts[1])
        weights = Weights.create_zeros(inputs, units, outputs)
        weights.hidden[0, :units], weights.hidden[1:, :units] = intercepts[0], coefs[0]
        weights.bias[:outputs], weights.output[:, :units] = intercepts[1], coefs[1].T
        return cls(weights, units, logistic_output, classification)

    def get_layers(self) -> tuple[list[FloatArray], list[FloatArray]]:
        """Return `coefs_` and `intercepts_`, laid out as in scikit-learn's MLP."""
        hidden, output = (layer[:, : self.hidden_units] for layer in self.weights[:2])
        bias = self.weights.bias[: len(output)]
        return [hidden[1:].copy(), output.T.copy()], [hidden[0].copy(), bias.copy()]

    def predict_outputs(self, inputs: FloatArray) -> tuple[FloatArray, IndexArray | None]:
        weights = self.weights
        inputs = np.ascontiguousarray(inputs, np.float64)
        rows, n, outputs = len(inputs), len(weights[0]), len(weights[1])
        if inputs.shape != (rows, n - 1):
            raise ParameterError(f"the network takes rows of {n - 1} inputs, not shape {inputs.shape}.")
        y = np.empty((rows, outputs))
        labels = np.empty(rows, np.int64) if self.classification else _NO_LABELS
        block: Any = inference.build_block_layout(rows, n - 1, self.hidden_units, outputs).acquire_buffers(
            False
        )
        inference.predict_outputs(weights, self.logistic_output, inputs, y, labels, block)
        return y, labels if self.classification else None

    def as_estimator(self) -> Any:
        assert self.export_estimator is not None
        return self.export_estimator(self)
