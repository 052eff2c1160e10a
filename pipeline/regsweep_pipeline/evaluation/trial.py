"""One trial: fit a setting on every fold, and compute its row of scores."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from regsweep_core.base import NetworkTrainer
from regsweep_core.protocol import FitResult, Predictor, StopReason
from regsweep_core.sklearn_sharing.cache import FitCache
from regsweep_data.dataset import DatasetMetadata, Fold, Partition
from regsweep_pipeline.evaluation.fitting import Fitter, Setting
from regsweep_pipeline.evaluation.fold_results import RESPONSE_METHODS, FoldResults, collect_response_methods
from regsweep_pipeline.evaluation.function_outputs import FUNCTION_COLUMNS
from regsweep_pipeline.evaluation.jackknife import JACKKNIFE_GROUP_COUNT, NO_JACKKNIFE_SCORES
from regsweep_pipeline.evaluation.predictions import TrialPredictions
from regsweep_pipeline.evaluation.scoring import (
    NAN,
    MetricValues,
    Scorer,
    compute_losses,
    divide_loss,
    get_total_weight,
    sum_weights,
)
from regsweep_pipeline.evaluation.splits import BASELINE_SCALARS, SHARED_PER_FOLD, TrialSplits
from regsweep_pipeline.status import Status

SCALARS = (
    "train_error",
    "test_error",
    "train_mse",
    "test_mse",
    "epochs",
    "weight_norm",
    "stopped_at_goal",
    "stopped_flat",
    "fit_seconds",
)
PER_FOLD = ("fold_score", "choice")
# Equal for every study, so that a curve does not depend on the other settings.
CURVE_EPOCHS = tuple(
    sorted({round(step * 10**power) for power in range(6) for step in (1, 1.5, 2, 3, 5, 7, 10)})
)


@dataclass(frozen=True)
class OutputOptions:
    """The optional outputs that a study requests, besides its metrics."""

    curves: bool
    train_scores: bool
    predictions: bool = False
    skipped_candidates: bool = False  # for a trainer with inner tuning
    max_value_count: int = 0  # in a function's return value


@dataclass(slots=True)
class TrialResult:
    status: Status
    row: list[float]  # as `get_column_widths` describes; unless the status is OK, it may omit trailing NaN
    predictions: TrialPredictions | None = None
    nan_reasons: Mapping[str, str] | None = None  # by metric key


def get_column_widths(
    metadata: DatasetMetadata, outputs: OutputOptions, metric_keys: Sequence[str]
) -> dict[str, int]:
    """Return the name and width of each column in a trial's row."""
    if metadata.task == "function":  # its records add a column for each output
        return dict(FUNCTION_COLUMNS)
    fold_count = metadata.fold_count
    widths = dict.fromkeys(SCALARS, 1) | dict.fromkeys(PER_FOLD, fold_count)
    widths |= dict.fromkeys(BASELINE_SCALARS, 1) | dict.fromkeys(SHARED_PER_FOLD, fold_count)
    if outputs.train_scores:
        widths["train_scores"] = 0  # a marker, since NaN cannot show whether they were computed
    if outputs.curves:
        widths |= {"train_curve": len(CURVE_EPOCHS), "test_curve": len(CURVE_EPOCHS), "last_epoch": 1}
    if outputs.skipped_candidates:
        widths["skipped_candidates"] = fold_count
    if metadata.split == "fixed":
        widths["jackknife_score"] = JACKKNIFE_GROUP_COUNT
    for key in metric_keys:
        widths |= get_metric_columns(key, fold_count)
    return widths


def get_metric_columns(key: str, fold_count: int) -> dict[str, int]:
    widths = {key: 1, f"fold_{key}": fold_count, f"baseline_{key}": 1, f"fold_baseline_{key}": fold_count}
    return widths | dict.fromkeys((f"jackknife_{key}", f"jackknife_baseline_{key}"), JACKKNIFE_GROUP_COUNT)


def score_metric(
    scorer: Scorer, splits: TrialSplits, predictions: TrialPredictions
) -> tuple[list[float], str]:
    """Return the values of `get_metric_columns`, and the reason if the trial's value is NaN."""
    values = scorer.score_predictions(splits.targets, predictions)
    return _make_metric_row(scorer, values, splits, predictions), values.nan_reason


class TrialRunner:
    """Runs the trials of one dataset and trainer."""

    def __init__(self, fitter: Fitter, outputs: OutputOptions, scorers: Mapping[str, Scorer]) -> None:
        self.fitter, self.outputs, self.scorers = fitter, outputs, scorers
        self.methods = RESPONSE_METHODS if outputs.predictions else collect_response_methods(scorers.values())
        self.class_labels = fitter.dataset.class_labels
        self.checkpoints = CURVE_EPOCHS if outputs.curves else ()
        self.keeps_outputs = bool(scorers) or outputs.predictions
        is_estimator = not isinstance(fitter.trainer, NetworkTrainer)
        self.is_estimator_classifier = is_estimator and self.class_labels is not None
        self.has_fixed_split = fitter.dataset.metadata.split == "fixed"

    def run_trial(self, setting: Setting, splits: TrialSplits) -> TrialResult:
        trial = Trial(self, setting, splits)
        for fold in splits.folds:
            if not trial.run_fold(fold):
                break
        return trial.get_result()


class Trial:
    """One setting's running totals. Folds are added one at a time, so that settings can share them.

    This is the hot path of a sweep of fast models: each function call adds about 1% to an empty trial.
    """

    def __init__(self, runner: TrialRunner, setting: Setting, splits: TrialSplits) -> None:
        self.train_errors = self.train_squares = self.test_errors = self.test_squares = 0.0
        self.epochs = self.weight_norm = self.goal_count = self.flat_count = self.seconds = 0.0
        self.has_diverged = False
        self._runner, self._setting, self._splits = runner, setting, splits
        self._results = None
        if runner.keeps_outputs:
            self._results = FoldResults(runner.scorers, runner.methods, runner.class_labels)
        self._fold_scores: list[float] = []
        self._choices: list[float] = []
        self._skipped_counts: list[float] = []
        self._curves: list[tuple[list[float], list[float], float]] = []

    def run_fold(self, fold: Fold, cache: FitCache | None = None, fit: FitResult | None = None) -> bool:
        """Score the next fold, after fitting it unless `fit` is given.

        Return False if the fit diverged, which ends the trial.
        """
        runner, splits, index = self._runner, self._splits, len(self._fold_scores)
        train, test = fold.train, fold.test
        checkpoints = runner.checkpoints
        start_time = time.perf_counter()
        choice, skipped_count, fit = (
            (0, 0, fit)
            if fit
            else runner.fitter.fit_fold(self._setting, fold, splits.seeds[index], checkpoints, cache)
        )
        self.seconds += time.perf_counter() - start_time
        self.epochs += fit.epochs
        predictor, stop_reason = fit.predictor, fit.stop_reason

        if runner.outputs.train_scores and runner.is_estimator_classifier:
            is_wrong = predictor.find_training_errors(train.inputs, train.labels)  # type: ignore[attr-defined]
            self.train_errors += sum_weights(is_wrong, train.weights)
            self.train_squares = NAN
        elif runner.outputs.train_scores:
            error_sum, square_sum = compute_losses(*predictor.predict_outputs(train.inputs), train)
            self.train_errors += error_sum
            self.train_squares += square_sum
        outputs, labels = predictor.predict_outputs(test.inputs)
        error_sum, square_sum = compute_losses(outputs, labels, test)
        test_loss = square_sum if labels is None else error_sum
        if stop_reason is StopReason.DIVERGED or not math.isfinite(test_loss):
            self.has_diverged = True
            return False

        self.test_errors += error_sum
        self.test_squares += square_sum
        self.weight_norm += fit.weight_norm
        self.goal_count += stop_reason is StopReason.GOAL if stop_reason else NAN
        self.flat_count += stop_reason is StopReason.FLAT if stop_reason else NAN
        self._fold_scores.append(test_loss / splits.summary.fold_test_weights[index])
        self._choices.append(choice)
        self._skipped_counts.append(skipped_count)
        if checkpoints:
            self._curves.append(
                (_compute_curve(fit.history, train), _compute_curve(fit.history, test), fit.epochs)
            )
        if self._results is not None:
            self._results.add_fold(predictor, test, outputs, labels)
        if index == len(splits.seeds) - 1:
            self._last_fit = predictor, outputs, labels
        return True

    def get_result(self) -> TrialResult:
        runner, splits, results = self._runner, self._splits, self._results
        fold_count = len(self._fold_scores)
        if self.has_diverged:
            row = [NAN, NAN, NAN, NAN, self.epochs / (fold_count + 1), NAN, NAN, NAN, self.seconds]
            return TrialResult(Status.DIVERGED, row)
        summary, (predictor, outputs, labels) = splits.summary, self._last_fit
        train_weight, test_weight = summary.train_weight, summary.test_weight
        if not runner.outputs.train_scores:
            self.train_errors = self.train_squares = NAN
        row = [
            self.train_errors / train_weight, self.test_errors / test_weight,
            self.train_squares / train_weight, self.test_squares / test_weight,
            self.epochs / fold_count, self.weight_norm / fold_count,
            self.goal_count / fold_count, self.flat_count / fold_count,
            self.seconds, *self._fold_scores, *self._choices, *summary.row,
        ]  # fmt: skip
        if self._curves:
            train_curves, test_curves, epoch_counts = zip(*self._curves, strict=True)
            row += (*np.sum(train_curves, axis=0) / train_weight, *np.sum(test_curves, axis=0) / test_weight)
            row.append(max(epoch_counts))
        if runner.outputs.skipped_candidates:
            row += self._skipped_counts
        if runner.has_fixed_split:
            row += splits.jackknife.score_losses(outputs, labels) if splits.jackknife else NO_JACKKNIFE_SCORES
        if results is None:
            return TrialResult(Status.OK, row)
        predictions, nan_reasons = results.get_predictions(), {}
        for key, scorer in runner.scorers.items():
            values = results.score_metric(key, splits.targets, predictions)
            row += _make_metric_row(scorer, values, splits, predictions, predictor)
            if values.nan_reason:
                nan_reasons[key] = values.nan_reason
        return TrialResult(Status.OK, row, predictions if runner.outputs.predictions else None, nan_reasons)


def compute_score(predictor: Predictor, partition: Partition) -> float:
    """Return the error for classification, or the MSE for regression."""
    return divide_loss(_compute_loss(predictor, partition), get_total_weight(partition))


def _compute_loss(predictor: Predictor, partition: Partition) -> float:
    return compute_losses(*predictor.predict_outputs(partition.inputs), partition)[partition.labels is None]


def _compute_curve(history: Sequence[Predictor], partition: Partition) -> list[float]:
    losses: list[float] = []
    for index, predictor in enumerate(history):
        is_repeated = index > 0 and predictor is history[index - 1]
        losses.append(losses[-1] if is_repeated else _compute_loss(predictor, partition))
    return losses or [NAN] * len(CURVE_EPOCHS)


def _make_metric_row(
    scorer: Scorer,
    values: MetricValues,
    splits: TrialSplits,
    predictions: TrialPredictions,
    predictor: Predictor | None = None,
) -> list[float]:
    baseline, jackknife = splits.score_baseline(scorer), splits.jackknife
    row = [values.value, *values.fold_values, baseline.value, *baseline.fold_values]
    if not jackknife:
        return [*row, *NO_JACKKNIFE_SCORES, *NO_JACKKNIFE_SCORES]
    row += jackknife.score_metric(scorer, predictions, predictor)
    return [*row, *jackknife.score_baseline(scorer, splits.baseline_predictions)]
