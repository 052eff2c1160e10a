"""Statistics of one setting's stored predictions: its confusion matrix and its curves.

These use only NumPy, because importing `sklearn.metrics` takes longer than a small run's whole report.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from regsweep_pipeline.analysis.grid import Array

MAX_PREDICTIONS = 200_000  # more are subsampled
MAX_FOLDS = 100  # with a ROC curve each
CALIBRATION_BIN_COUNT = 10
CURVE_GRID = np.linspace(0, 1, 101)  # the false positive rates and recalls at which curves are averaged


@dataclass(frozen=True)
class PredictionSample:
    """Test predictions, flattened over trials. Class labels are indices into `classes`."""

    classes: list[object]  # empty for regression
    y_true: Array  # (n,), or (n, outputs) for regression and multi-label targets
    y_pred: Array
    probabilities: Array | None  # (n, classes)
    scores: Array | None  # (n, classes): what scikit-learn's ranking metrics use
    weights: Array
    model_ids: Array  # equal for the predictions of one fitted model: one fold of one trial
    trial_count: int
    total_count: int  # before subsampling

    @classmethod
    def from_dataset(cls, predictions: xr.Dataset) -> Self:
        """Flatten one setting's `open_predictions`, omitting untested rows and failed trials."""
        predictions = predictions.compute(scheduler="synchronous")  # workers may have no access to the store
        is_tested = (predictions["fold"] >= 0) & predictions["is_stored"]
        indices = np.flatnonzero(is_tested.values)
        total_count = len(indices)
        if total_count > MAX_PREDICTIONS:
            indices = np.sort(np.random.default_rng(0).choice(indices, MAX_PREDICTIONS, replace=False))

        def read_variable(name: str) -> Array:
            return predictions[name].values.reshape(is_tested.size, -1)[indices]

        classes = predictions["class"].values.tolist() if "class" in predictions.coords else []
        y_true, y_pred = read_variable("y_true"), read_variable("y_pred")
        if classes and "class" not in predictions["y_true"].dims:
            class_index = pd.Index(classes, dtype=object)
            y_true, y_pred = (
                class_index.get_indexer(pd.Index(y[:, 0], dtype=object)) for y in (y_true, y_pred)
            )
        probabilities = scores = read_variable("y_proba") if "y_proba" in predictions else None
        if "y_score" in predictions and (len(classes) == 2 or probabilities is None):
            scores = read_variable("y_score")
            scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        weights = (
            read_variable("sample_weight")[:, 0] if "sample_weight" in predictions else np.ones(len(indices))
        )
        trials, folds = indices // (is_tested.size // is_tested.sizes["trial"]), read_variable("fold")[:, 0]
        model_ids = trials * (folds.max(initial=0) + 1) + folds
        trial_count = len(np.unique(trials))
        return cls(
            classes, y_true, y_pred, probabilities, scores, weights, model_ids, trial_count, total_count
        )


@dataclass(frozen=True)
class Curve:
    """A curve on CURVE_GRID and its area, each averaged over folds."""

    values: Array
    area: float


def compute_confusion_matrix(sample: PredictionSample, class_indices: Array) -> Array:
    """Return the weights by true class and predicted class. Unlisted classes share the last index."""
    size = min(len(class_indices) + 1, len(sample.classes))
    positions = np.full(len(sample.classes), size - 1)
    positions[class_indices] = np.arange(len(class_indices))
    codes = positions[sample.y_true] * size + positions[sample.y_pred]
    return np.bincount(codes, sample.weights, size * size).reshape(size, size)


def compute_ranking_curves(sample: PredictionSample, class_index: int) -> tuple[Curve, Curve] | None:
    """Return the ROC and precision-recall curves of one class against the rest, or None if undefined.

    Each fold has its own model, whose scores are not comparable with another's. So a curve is computed per
    fold, and the curves are averaged vertically. The areas equal the means of scikit-learn's `roc_auc_score`
    and `average_precision_score`. Folds that lack either class are skipped.
    """
    if sample.scores is None:
        return None
    is_positive, scores = sample.y_true == class_index, sample.scores[:, class_index]
    roc_curves, precision_curves = [], []
    for rows in _iter_two_class_folds(sample, is_positive):
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        is_threshold = np.r_[scores[rows][1:] != scores[rows][:-1], True]
        true_positives = np.cumsum(sample.weights[rows] * is_positive[rows])[is_threshold]
        false_positives = np.cumsum(sample.weights[rows] * ~is_positive[rows])[is_threshold]
        recall = np.r_[0, true_positives / true_positives[-1]]
        false_positive_rate = np.r_[0, false_positives / false_positives[-1]]
        precision = true_positives / (true_positives + false_positives)
        area = float(np.trapezoid(recall, false_positive_rate))
        roc_curves.append(Curve(np.interp(CURVE_GRID, false_positive_rate, recall), area))
        steps = np.searchsorted(recall[1:], np.maximum(CURVE_GRID - 1e-12, 1e-12))
        precision_curves.append(Curve(precision[steps], float(np.diff(recall) @ precision)))
    return (_average_curves(roc_curves), _average_curves(precision_curves)) if roc_curves else None


def _iter_two_class_folds(sample: PredictionSample, is_positive: Array) -> Iterator[Array]:
    """Yield the indices of the rows with a positive weight, for each fold that has both classes."""
    is_weighted = sample.weights > 0
    with_positives, with_negatives = (
        sample.model_ids[is_weighted & mask] for mask in (is_positive, ~is_positive)
    )
    for model_id in np.intersect1d(with_positives, with_negatives)[:MAX_FOLDS]:
        yield np.flatnonzero(is_weighted & (sample.model_ids == model_id))


def _average_curves(curves: list[Curve]) -> Curve:
    return Curve(
        np.mean([curve.values for curve in curves], 0), float(np.mean([curve.area for curve in curves]))
    )


def compute_calibration_curve(sample: PredictionSample, class_index: int) -> tuple[Array, Array, Array]:
    """Return each non-empty bin's mean probability, observed frequency and fraction of the total weight.

    Folds are pooled here: unlike a ranking score, a probability has the same meaning for every model.
    """
    assert sample.probabilities is not None
    probabilities = sample.probabilities[:, class_index]
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BIN_COUNT + 1)[1:-1], probabilities)
    predicted, observed, totals = (
        np.bincount(bins, sample.weights * values)
        for values in (probabilities, sample.y_true == class_index, 1)
    )
    used = totals > 0
    return predicted[used] / totals[used], observed[used] / totals[used], totals[used] / totals.sum()
