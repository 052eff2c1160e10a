"""The interface between the trial loop and a trainer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.int64]
Params = Mapping[str, Any]
type ResponseMethod = Literal["predict_proba", "decision_function"]


class ParameterError(ValueError):
    """The trainer does not support a parameter's value, or the data's shape."""


class StopReason(IntEnum):
    """Why a fit ended."""

    UNKNOWN = 0  # the trainer does not report it
    MAX_EPOCHS = 1
    GOAL = 2
    FLAT = 3
    DIVERGED = 4


class TrainingData(Protocol):
    """Training rows. Arrays are C-contiguous, read-only, and shared between settings."""

    @property
    def inputs(self) -> Any:
        """Rows × inputs. For a built-in trainer, a finite and scaled float matrix."""

    @property
    def targets(self) -> FloatArray:
        """Rows × outputs: one-hot for classification, otherwise in the target's units."""

    @property
    def labels(self) -> IndexArray | None:
        """Each row's class index, which is a column of `targets`; None for regression."""


class EstimatorData(TrainingData, Protocol):
    """Training rows for a scikit-learn estimator. `inputs` may be a DataFrame or a sparse matrix."""

    @property
    def y(self) -> NDArray[Any]:
        """A new array of the original labels, or of the numeric target."""

    @property
    def weights(self) -> FloatArray | None:
        """Each row's sample weight."""


@dataclass(frozen=True, slots=True)
class DataShape:
    """The size of a fit."""

    row_count: int
    input_count: int
    output_count: int
    is_classification: bool


@dataclass(frozen=True, slots=True)
class FitOptions:
    """How a scikit-learn estimator is fitted on one dataset."""

    class_labels: NDArray[Any] | None = None  # the original labels, by class index; None for regression
    encode_labels: bool = False  # fit on 0, 1, 2, ... instead
    use_weights: bool = False
    fit_params: Params = field(default_factory=dict)
    validation_fraction: float = 0.0  # of the training rows, held out for early stopping


class Predictor(Protocol):
    """A fitted model."""

    def predict_outputs(self, inputs: Any) -> tuple[FloatArray | None, IndexArray | None]:
        """Return outputs shaped like `targets`, and class indices; None for what the model lacks."""

    def as_estimator(self) -> Any:
        """Return the same model as a fitted scikit-learn estimator."""


class ScoringPredictor(Predictor, Protocol):
    """A classifier whose `predict_outputs` returns class indices only."""

    def find_training_errors(self, inputs: Any, labels: IndexArray) -> NDArray[np.bool_]:
        """Return which training rows are misclassified. This is faster than converting to class indices."""

    def predict_scores(self, method: ResponseMethod, inputs: Any) -> NDArray[Any] | None:
        """Return the method's output with one column per class index, or None if the model lacks it.

        For two classes, `decision_function` gives a vector whose positive values favor class index 1.
        """


@dataclass(slots=True)  # not frozen: one is created per fit, and frozen instances cost three times as much
class FitResult:
    """The outcome of training. Divergence is an outcome, not an exception."""

    predictor: Predictor
    stop_reason: StopReason = StopReason.UNKNOWN
    epochs: float = np.nan
    weight_norm: float = np.nan
    history: Sequence[Predictor] = ()  # the model after each requested checkpoint


class Trainer[Data: TrainingData = Any](Protocol):
    """A training method. Only `warm_up` and `fit` may import slow modules."""

    @property
    def defaults(self) -> Params:
        """Every parameter, with its default."""

    @property
    def modules(self) -> Sequence[str]:
        """The modules whose code, with their imports, determines the results."""

    def resolve_params(self, params: Params) -> dict[str, Any]:
        """Validate the values and return a canonical form, equal for 1 and 1.0 or an omitted default."""

    def check_params(self, params: Params, shape: DataShape) -> None:
        """Raise ParameterError if the fit is impossible or exceeds the memory limit."""

    def group_params(self, candidates: Sequence[Params]) -> list[list[int]]:
        """Partition the indices of `candidates` into groups that can share work, each in fitting order."""

    def warm_up(self, params: Params, shape: DataShape, on_compile: Callable[[], None]) -> None:
        """Load the code that the fit needs, calling `on_compile` first if it must be compiled."""

    def fit(self, params: Params, data: Data, seed: int, checkpoints: Sequence[int] = ()) -> FitResult:
        """Train with resolved `params` and a 32-bit `seed`.

        `checkpoints` are ascending epoch counts. They do not affect the result, and one past the last
        epoch gets the final model. A trainer without epochs returns an empty history.
        """


def normalize_outputs(outputs: FloatArray) -> FloatArray:
    """Scale a network's outputs to probabilities that sum to 1. A negative linear output counts as 0."""
    probabilities = np.maximum(outputs, 1e-300)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities
