"""What every setting of one trial shares: its folds, seeds, test targets and baseline."""

import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from regsweep_data.dataset import Dataset, Fold, Partition, Preprocessing
from regsweep_data.resampling.folds import LazyFolds
from regsweep_data.resampling.seeding import derive_seed
from regsweep_pipeline.evaluation.baseline import BaselinePredictor
from regsweep_pipeline.evaluation.fold_results import RESPONSE_METHODS, FoldResults
from regsweep_pipeline.evaluation.jackknife import Jackknife
from regsweep_pipeline.evaluation.predictions import TrialPredictions, TrialTargets, concatenate_arrays
from regsweep_pipeline.evaluation.scoring import (
    NAN,
    MetricValues,
    Scorer,
    compute_losses,
    get_total_weight,
)

BASELINE_SCALARS = ("baseline_error", "baseline_mse")
SHARED_PER_FOLD = ("fold_baseline_score", "fold_train_size", "fold_test_size")
_MAX_CACHED_BYTES = 256 << 20  # arbitrary; larger folds, as under leave-one-out, are prepared on each access


@dataclass(frozen=True, slots=True)
class SplitSummary:
    """A weight is a row count or a sum of sample weights. It is NaN instead of 0, since it is a divisor."""

    train_weight: float
    test_weight: float
    fold_test_weights: list[float]
    row: list[float]  # the values of BASELINE_SCALARS and SHARED_PER_FOLD


@dataclass(frozen=True)
class TrialSplits:
    """One trial's folds. Its other properties are computed on first use."""

    dataset: Dataset
    folds: Sequence[Fold]
    seeds: Sequence[int]
    is_first_trial: bool
    _baseline_values: dict[Scorer, MetricValues] = field(default_factory=dict)

    @functools.cached_property
    def targets(self) -> TrialTargets:
        return collect_targets(fold.test for fold in self.folds)

    @functools.cached_property
    def summary(self) -> SplitSummary:
        error_sum = square_sum = train_weight = 0.0
        train_sizes, test_sizes, fold_weights, fold_scores = [], [], [], []
        for fold in self.folds:
            train, test = fold.train, fold.test
            losses = compute_losses(*BaselinePredictor(train).predict_outputs(test.inputs), test)
            error_sum, square_sum = error_sum + losses[0], square_sum + losses[1]
            train_weight += get_total_weight(train)
            train_sizes.append(len(train.index))
            test_sizes.append(len(test.index))
            fold_weights.append(get_total_weight(test))
            fold_scores.append(losses[test.labels is None] / (fold_weights[-1] or NAN))
        test_weight = sum(fold_weights) or NAN
        row = [error_sum / test_weight, square_sum / test_weight, *fold_scores, *train_sizes, *test_sizes]
        return SplitSummary(
            train_weight or NAN,
            test_weight,
            [weight or NAN for weight in fold_weights],
            list(map(float, row)),
        )

    @functools.cached_property
    def baseline_predictions(self) -> TrialPredictions:
        return self._evaluate_baseline({}).get_predictions()

    @functools.cached_property
    def jackknife(self) -> Jackknife | None:
        return Jackknife(self.dataset, self.folds, self.targets) if self.is_first_trial else None

    def score_baseline(self, scorer: Scorer) -> MetricValues:
        if scorer not in self._baseline_values:
            results = self._evaluate_baseline({"": scorer}) if scorer.needs_estimator else None
            with warnings.catch_warnings(action="ignore"):  # a constant prediction leaves precision undefined
                self._baseline_values[scorer] = (
                    results.score_metric("", self.targets, self.baseline_predictions)
                    if results
                    else scorer.score_predictions(self.targets, self.baseline_predictions)
                )
        return self._baseline_values[scorer]

    def _evaluate_baseline(self, scorers: Mapping[str, Scorer]) -> FoldResults:
        results = FoldResults(scorers, RESPONSE_METHODS, self.dataset.class_labels)
        with warnings.catch_warnings(action="ignore"):
            for fold in self.folds:
                predictor = BaselinePredictor(fold.train)
                results.add_fold(predictor, fold.test, *predictor.predict_outputs(fold.test.inputs))
        return results


def prepare_splits(
    dataset: Dataset, seed: int, trial: int, preprocessing: Preprocessing = "standard"
) -> TrialSplits:
    metadata, base_folds = dataset.metadata, dataset.make_folds(seed, trial)
    folds = LazyFolds(len(base_folds), lambda index: base_folds[index].with_preprocessing(preprocessing))
    size = metadata.fold_count * metadata.row_count * (metadata.input_count + metadata.output_count) * 8
    seeds = [derive_seed(seed, trial, fold, "fit") for fold in range(len(folds))]
    return TrialSplits(dataset, list(folds) if size <= _MAX_CACHED_BYTES else folds, seeds, trial == 0)


def collect_targets(tests: Iterable[Partition]) -> TrialTargets:
    """Concatenate the test partitions' targets, without keeping their inputs in memory."""
    indices, y_true, weights = [], [], []
    for test in tests:
        indices.append(test.index)
        y_true.append((test.targets if test.labels is None else test.labels).copy())
        if test.weights is not None:
            weights.append(test.weights)
    return TrialTargets(
        concatenate_arrays(indices),
        tuple(map(len, indices)),
        concatenate_arrays(y_true),
        concatenate_arrays(weights) if weights else None,
    )
