"""Collects the predictions of one setting's fitted models, fold by fold, and scores them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from regsweep_core.protocol import (
    FloatArray,
    IndexArray,
    Predictor,
    ResponseMethod,
    normalize_outputs,
)
from regsweep_data.dataset import Partition
from regsweep_pipeline.errors import format_exception
from regsweep_pipeline.evaluation.predictions import TrialPredictions, TrialTargets, concatenate_arrays
from regsweep_pipeline.evaluation.scoring import MetricValues, Scorer, average_folds, get_total_weight

RESPONSE_METHODS: tuple[ResponseMethod, ...] = ("predict_proba", "decision_function")


def collect_response_methods(scorers: Iterable[Scorer]) -> tuple[ResponseMethod, ...]:
    return tuple({method: None for scorer in scorers for method in scorer.response_methods})


def make_estimator(predictor: Predictor, class_labels: NDArray[Any] | None) -> Any:
    """Return the fitted model as a scikit-learn estimator that predicts the original labels."""
    estimator = predictor.as_estimator()
    if class_labels is not None and not hasattr(predictor, "predict_scores"):  # a built-in network
        estimator.classes_ = class_labels
    return estimator


class FoldResults:
    """Holds no model, so that memory does not grow with the number of folds."""

    __slots__ = (
        "_class_labels",
        "_errors",
        "_estimator_scores",
        "_fold_weights",
        "_methods",
        "_scorers",
        "_scores",
        "_y_pred",
    )

    def __init__(
        self,
        scorers: Mapping[str, Scorer],
        methods: Collection[ResponseMethod],
        class_labels: NDArray[Any] | None,
    ) -> None:
        self._scorers, self._methods, self._class_labels = scorers, methods, class_labels
        self._y_pred: list[Any] = []
        self._scores: dict[str, list[NDArray[Any]]] = {}
        self._errors: dict[str, str] = {}
        self._estimator_scores: dict[str, list[tuple[float, str]]] = {}
        self._fold_weights: list[float] = []

    def add_fold(
        self, predictor: Predictor, test: Partition, outputs: FloatArray | None, labels: IndexArray | None
    ) -> None:
        """Record a fold, given the result of `predictor.predict_outputs(test.inputs)`."""
        self._y_pred.append(outputs if labels is None else labels)
        if labels is not None:
            for method in self._methods:
                try:
                    if outputs is None:
                        scores = predictor.predict_scores(method, test.inputs)  # type: ignore[attr-defined]
                    else:
                        probabilities = normalize_outputs(outputs) if labels.ndim == 1 else outputs
                        scores = probabilities if method == "predict_proba" else None
                except Exception as error:  # only the metrics that need this output are lost
                    self._errors.setdefault(method, format_exception(error))
                    continue
                if scores is not None:
                    self._scores.setdefault(method, []).append(scores)
        if self._scorers:
            self._fold_weights.append(get_total_weight(test))
            for key, scorer in self._scorers.items():
                if scorer.needs_estimator:
                    result = scorer.score_estimator(make_estimator(predictor, self._class_labels), test)
                    self._estimator_scores.setdefault(key, []).append(result)

    def get_predictions(self) -> TrialPredictions:
        """Return the folds' predictions together. An output that any fold lacks is None."""
        y_pred = concatenate_arrays(self._y_pred)
        if not self._scores:
            return TrialPredictions(y_pred, None, None, self._errors or None)
        complete = {m: concatenate_arrays(s) for m, s in self._scores.items() if len(s) == len(self._y_pred)}
        return TrialPredictions(
            y_pred, complete.get("predict_proba"), complete.get("decision_function"), self._errors
        )

    def score_metric(self, key: str, targets: TrialTargets, predictions: TrialPredictions) -> MetricValues:
        if self._scorers[key].needs_estimator:
            return average_folds(self._estimator_scores[key], self._fold_weights)
        return self._scorers[key].score_predictions(targets, predictions)
