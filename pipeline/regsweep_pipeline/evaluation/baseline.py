"""The baseline that ignores the inputs. It equals `DummyClassifier` or `DummyRegressor`, at less cost."""

from typing import Any

import numpy as np
lazy from sklearn.dummy import DummyClassifier, DummyRegressor

from regsweep_core.protocol import FloatArray, IndexArray
from regsweep_data.dataset import Partition


class BaselinePredictor:
    """Predicts the training rows' weighted mean target, or their class frequencies and majority class."""

    def __init__(self, train: Partition) -> None:
        weights = np.ones(len(train.index)) if train.weights is None else train.weights
        self._mean: FloatArray = np.einsum("i,ij->j", weights, train.targets) / (weights.sum() or np.nan)
        self._is_classifier = train.labels is not None
        self._is_multilabel = train.labels is not None and train.labels.ndim == 2

    def predict_outputs(self, inputs: Any) -> tuple[FloatArray, IndexArray | None]:
        row_count = inputs.shape[0]
        outputs = self._mean[None].repeat(row_count, axis=0)
        if self._is_multilabel:
            return outputs, (outputs > 0.5).astype(np.int64)
        return outputs, np.full(row_count, self._mean.argmax()) if self._is_classifier else None

    def as_estimator(self) -> Any:
        if self._is_multilabel:
            model = DummyClassifier(strategy="constant", constant=(self._mean > 0.5).astype(np.int64))
            return model.fit([[0], [0]], [[0] * len(self._mean), [1] * len(self._mean)])
        if self._is_classifier:
            classes = np.arange(len(self._mean))
            return DummyClassifier().fit(classes[:, None], classes, sample_weight=self._mean)
        return DummyRegressor().fit([[0]], self._mean if len(self._mean) == 1 else self._mean[None])
