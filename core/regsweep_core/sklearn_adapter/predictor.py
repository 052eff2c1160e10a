"""A fitted estimator's outputs, validated and aligned with the dataset's classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regsweep_core.protocol import FloatArray, IndexArray, ResponseMethod
from regsweep_core.sklearn_adapter.labels import LabelEncodingClassifier, LabelIndex
from regsweep_core.sklearn_sharing.cache import SharedFit


@dataclass(slots=True)
class EstimatorPredictor:
    """The `ScoringPredictor` of a fitted estimator. Each call gets its own copy of the inputs."""

    estimator: Any
    output_count: int
    label_index: LabelIndex | None  # None for regression
    original_labels: NDArray[Any] | None  # of all classes, if the estimator was fitted on encoded labels
    shared_fit: SharedFit | None = None  # if given, `estimator` supplies only the classes and method names

    def predict_outputs(self, inputs: Any) -> tuple[FloatArray | None, IndexArray | None]:
        if self.label_index:
            return None, self.label_index.encode_labels(self._predict(inputs, 1), "predict() returned")
        return _as_floats(self._predict(inputs, self.output_count)).reshape(-1, self.output_count), None

    def find_training_errors(self, inputs: Any, labels: IndexArray) -> NDArray[np.bool_]:
        assert self.label_index
        return self._predict(inputs, 1) != self.label_index.decode_indices(labels)  # type: ignore[no-any-return]

    def predict_scores(self, method: ResponseMethod, inputs: Any) -> NDArray[Any] | None:
        if self.label_index is None or getattr(self.estimator, method, None) is None:
            return None
        scores = _as_floats(self._call_method(method, inputs))
        classes = np.asarray(getattr(self.estimator, "classes_", np.sort(self.label_index.labels)))
        columns = self.label_index.encode_labels(classes, "classes_ has")
        row_count = inputs.shape[0]
        is_margin = method == "decision_function" and len(columns) == 2
        if scores.shape != (expected := (row_count,) if is_margin else (row_count, len(columns))):
            raise ValueError(f"{method}() returned shape {scores.shape}, expected {expected}")
        if method == "decision_function" and self.output_count == 2 == len(columns):
            return scores if columns[1] == 1 else -scores
        if method == "decision_function" and len(columns) < self.output_count:
            raise ValueError("decision_function() has no value for a class that the training rows lack")
        aligned = np.zeros((row_count, self.output_count), scores.dtype)  # 0 for a class absent in training
        aligned[:, columns] = scores
        return aligned

    def as_estimator(self) -> Any:
        estimator = self.shared_fit.get_estimator() if self.shared_fit else self.estimator
        if self.label_index is None or self.original_labels is None:
            return estimator
        classes = self.original_labels[self.label_index.class_indices]
        return LabelEncodingClassifier.from_fitted(estimator, classes)

    def _call_method(self, method: str, inputs: Any) -> NDArray[Any]:
        if self.shared_fit:  # copy the result, which it may have cached
            return np.array(self.shared_fit.predict_response(method, inputs))
        return np.asarray(getattr(self.estimator, method)(inputs.copy()))

    def _predict(self, inputs: Any, width: int) -> NDArray[Any]:
        """Return a vector if `width` is 1, else rows × `width`."""
        predicted = self._call_method("predict", inputs)
        expected = (inputs.shape[0],) if width == 1 else (inputs.shape[0], width)
        if predicted.shape == expected:
            return predicted
        if predicted.shape != (*expected, 1):
            raise ValueError(f"predict() returned shape {predicted.shape}, expected {expected}")
        return predicted.reshape(expected)


@dataclass(slots=True)
class MultiLabelPredictor(EstimatorPredictor):
    """Its labels, probabilities and decision values have one column per label."""

    def predict_outputs(self, inputs: Any) -> tuple[None, IndexArray]:
        predicted = self._predict(inputs, self.output_count)
        if not np.isin(predicted, (0, 1)).all():
            raise ValueError("predict() returned a value other than 0 and 1 for a multi-label target")
        return None, predicted.astype(np.int64)

    def predict_scores(self, method: ResponseMethod, inputs: Any) -> NDArray[Any] | None:
        if getattr(self.estimator, method, None) is None:
            return None
        scores = np.array(stack_label_scores(self.estimator, getattr(self.estimator, method)(inputs.copy())))
        if scores.shape != (expected := (inputs.shape[0], self.output_count)):
            raise ValueError(f"{method}() returned shape {scores.shape}, expected {expected}")
        return _as_floats(scores)


def stack_label_scores(estimator: Any, response: Any) -> Any:
    """Convert a list with each label's class probabilities, as trees return, to those of the value 1."""
    if not isinstance(response, list):
        return response
    # A label that is constant in the training rows has one class.
    pairs = zip(response, estimator.classes_, strict=True)
    return np.column_stack([scores[:, np.asarray(classes) == 1].sum(axis=1) for scores, classes in pairs])


def _as_floats(values: NDArray[Any]) -> NDArray[Any]:
    """Keep float32, since scikit-learn's log loss clips probabilities according to their dtype."""
    return values if values.dtype in (np.float64, np.float32) else values.astype(np.float64)
